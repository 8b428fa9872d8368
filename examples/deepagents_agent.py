"""A deep agent whose shell and files are in fumehood. A script stands in for the model."""

from typing import Self

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from fumehood.integrations.deepagents import FumehoodSandbox


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools: object, **options: object) -> Self:
        return self


def call(name: str, **arguments: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])


steps = [
    call("write_file", file_path="/tmp/answer.py", content="print(6 * 7)"),
    call("execute", command="python answer.py"),
    AIMessage("Done."),
]
with FumehoodSandbox() as backend:
    agent = create_deep_agent(ScriptedModel(messages=iter(steps)), backend=backend)
    state = agent.invoke({"messages": [("user", "Write a script, and run it.")]})
print(state["messages"][-2].content.splitlines()[0])
