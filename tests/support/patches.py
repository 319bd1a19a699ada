"""Patches and planners for tests."""


def scripted(*answers):
    """A planner that gives each list of ops in turn, then nothing."""

    async def planner(request):
        planner.requests.append(request)
        number = len(planner.requests) - 1
        return {"reason": "because", "ops": answers[number]} if number < len(answers) else None

    planner.requests = []
    return planner


def update(node_id, **node):
    return {"op": "update", "id": node_id, "node": node}


def add(node_id, **node):
    return {"op": "add", "id": node_id, "node": node}


def remove(node_id):
    return {"op": "remove", "id": node_id}
