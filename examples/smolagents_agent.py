"""A smolagents CodeAgent whose code runs in fumehood. A script stands in for the model."""

from smolagents import ChatMessage, CodeAgent, MessageRole, Model, tool

from fumehood import Policy
from fumehood.integrations.smolagents import FumehoodExecutor


@tool
def population(city: str) -> int:
    """Look up how many people live in a city.

    Args:
        city: The city's name.
    """
    return {"Avalon": 120_000, "Brigadoon": 800}[city]


class ScriptedModel(Model):
    def __init__(self, *steps: str) -> None:
        super().__init__()
        self._steps = iter(steps)

    def generate(self, messages: object, **options: object) -> ChatMessage:
        return ChatMessage(MessageRole.ASSISTANT, f"<code>{next(self._steps)}</code>")


if __name__ == "__main__":
    model = ScriptedModel(
        "sizes = [population(city) for city in ('Avalon', 'Brigadoon')]",
        "final_answer(sum(sizes))",
    )
    executor = FumehoodExecutor(Policy(timeout=10))
    with CodeAgent([population], model, executor=executor, verbosity_level=-1) as agent:
        print(agent.run("How many people live in Avalon and Brigadoon?"))
