"""One step of an agent: run the code that a model wrote, with tools that it cannot misuse."""

from fumehood import Policy, Sandbox

ORDERS = {"A-17": 40, "B-23": 900}

# In a real agent, this comes from the model.
CODE = """
outcomes = {}
for order in ("A-17", "B-23"):
    try:
        outcomes[order] = call_tool("refund", order=order, amount=call_tool("total", order=order))
    except ToolDenied as denial:
        outcomes[order] = str(denial)
outcomes
"""


def total(order):
    return ORDERS[order]


async def refund(order, amount):
    return f"refunded {amount}"


def approve(name, arguments):
    """A person could be asked here."""
    return arguments["amount"] <= 100


order_id = {"pattern": "[A-Z]-[0-9]+"}
policy = Policy(
    tools={
        "total": {"arguments": {"order": order_id}},
        "refund": {
            "arguments": {"order": order_id, "amount": {"min": 1}},
            "max_calls": 2,
            "approve": True,
        },
    },
)

with Sandbox(policy, tools={"total": total, "refund": refund}, approve=approve) as box:
    result = box.run(CODE)

for order, outcome in result.value.items():
    print(f"{order}: {outcome}")
