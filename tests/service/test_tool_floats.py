"""A hand-written Tool gets floats wherever it gets a fraction."""

from yamldag import Param, Tool


def test_callbacks_and_context_get_floats(project):
    def settle(args):
        if isinstance(args["amount"], float):
            args["fee"] = args["amount"] * 0.5

    async def charge(args, context):
        return [args["fee"], context.idempotent, context.returns["items"]["maximum"] * 0.5]

    params = {"amount": Param({"type": "number"}), "fee": Param({"type": "number"})}
    tool = Tool("charge", "", charge, params, idempotent=lambda args: args["amount"] * 1.0 < 9, settle=settle)
    text = "nodes:\n  a: {tool: charge, args: {amount: 2.5}, returns: {items: {maximum: 99.5}}}\n"
    assert project.run(text, [tool]).nodes["a"].output == [1.25, True, 49.75]
