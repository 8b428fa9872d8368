"""An Inspect evaluation whose bash tool runs in fumehood. A script stands in for the model."""

import tempfile

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import TaskState, generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox


@scorer(metrics=[accuracy()])
def file_is_sorted() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=await sandbox().read_file("sorted.txt") == target.text)

    return score


task = Task(
    dataset=[Sample("Sort words.txt.", target="a\nb\n", files={"words.txt": "b\na\n"})],
    solver=[use_tools(bash()), generate()],
    scorer=file_is_sorted(),
    sandbox="fumehood",  # Or ("fumehood", "policy.toml").
)

if __name__ == "__main__":
    steps = [
        ModelOutput.for_tool_call("script", "bash", {"command": "sort words.txt > sorted.txt"}),
        ModelOutput.from_content("script", "Done."),
    ]
    for step in steps:
        step.usage = ModelUsage()  # Otherwise Inspect downloads a tokenizer to count them.
    model = get_model("mockllm/model", custom_outputs=steps)
    with tempfile.TemporaryDirectory() as logs:
        (log,) = eval(task, model, log_dir=logs, display="none")
    print(log.status, log.results.scores[0].metrics["accuracy"].value)
