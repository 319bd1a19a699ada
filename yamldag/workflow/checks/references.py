"""Every name in a reference means something where it stands."""

from collections.abc import Collection, Mapping

from yamldag.core.diagnostics import closest, shortlist, suggest
from yamldag.language.document.document import Place
from yamldag.language.expressions import Read

NODE_MEMBERS = ("output", "status", "error", "results")
ONLY_IN = {
    "item": "item exists in a node with foreach or matrix, though not in the list itself",
    "this": "this exists inside a node or a named tool",
    "inputs": "inputs belong to a workflow; a named tool takes params, and a rule sees target",
    "params": "params exists inside a named tool; a workflow's are called inputs",
    "target": "target exists inside a rule",
    "this.index": "this.index exists in a node with foreach or matrix",
    "this.output": "this.output exists in poll.until, a named tool's output and a rule's passes",
    "this.previous": "this.previous exists in a node with poll",
    "run.status": "run.status exists under finally",
    "run.error": "run.error exists under finally",
}
FOREIGN_ROOTS = frozenset({"steps", "needs", "nodes", "jobs", "tasks"})
# What other runners call these.
FOREIGN_NAMES = {"ds": "run.date", "ts": "run.time", "execution_date": "run.time", "run_id": "run.id"}
FOREIGN_HOLDERS = {"matrix": "item", "vars": "env"}
FOREIGN_MEMBERS = {
    **dict.fromkeys(("stdout", "out", "return_value"), "'{0}.output'"),
    **dict.fromkeys(("exit_code", "returncode", "rc"), "'{0}.error.code'"),
    **dict.fromkeys(("outcome", "conclusion", "state"), "'{0}.status'"),
    "stderr": "'{0}.error.message'",
    "result": "'{0}.output' or '{0}.status'",
}
UNKNOWN_MEMBER = {
    "inputs": ("unknown-input", "input", "declare it under inputs"),
    "secrets": ("unknown-secret", "secret", "list it under secrets"),
    "params": ("unknown-param", "parameter", "declare it under params"),
}


def check_name(
    read: Read, node_ids: Collection[str], names: Mapping[str, Collection[str] | None], place: Place
) -> bool:
    """Report a wrong name. Gives whether the first word, at least, is known."""
    root = str(read.path[0])
    if root not in node_ids and root not in names:
        _report_root(read, node_ids, names, place)
        return False
    members = names.get(root, NODE_MEMBERS)
    if len(read.path) > 1 and members is not None and read.path[1] not in members:
        _report_member(read, members, root not in names, place)
    return True


def report_final_node(name: str, place: Place, offset: int | None = None) -> None:
    message = f"'{name}' is under finally, which starts only after the other nodes have ended"
    place.error("misplaced-name", message, f"move {name} to nodes, with `join: always`", word=name, offset=offset)


def _report_root(
    read: Read, node_ids: Collection[str], names: Mapping[str, Collection[str] | None], place: Place
) -> None:
    root = str(read.path[0])
    code, message = "unknown-node", f"there is no node '{root}'"
    if root in ONLY_IN:
        code, message, hint = "misplaced-name", f"'{root}' has no meaning here", ONLY_IN[root]
    elif root in FOREIGN_ROOTS and len(read.path) > 1:
        name = str(read.path[1])
        hint = f"{name}.output" if name in node_ids else suggest(name, node_ids, "nodes")
        hint = f"a node is read by its id alone: {hint}"
    elif holder := next((name for name in UNKNOWN_MEMBER if root in (names.get(name) or ())), None):
        hint = f"did you mean '{holder}.{root}'?"
    elif FOREIGN_HOLDERS.get(root) in names and len(read.path) > 1:
        message, hint = f"unknown name '{root}'", f"did you mean '{FOREIGN_HOLDERS[root]}.{read.path[1]}'?"
    elif root in FOREIGN_NAMES and "run" in names:
        hint = f"did you mean '{FOREIGN_NAMES[root]}'?"
    elif match := closest(root, [*shortlist(root, node_ids), *names]):
        hint = f"did you mean '{match}'?"
    elif len(read.path) == 1:
        message, hint = f"unknown name '{root}'", f"text takes quotes, as in '{root}'; a variable is env.{root}"
    else:
        hint = suggest(root, node_ids, "nodes") if node_ids else f"the names here are: {', '.join(names)}"
    place.error(code, message, hint, word=root, offset=read.offset)


def _report_member(read: Read, members: Collection[str], is_node: bool, place: Place) -> None:
    root, member = map(str, read.path[:2])
    code, message = "unknown-member", f"{root} has no '{member}'"
    if f"{root}.{member}" in ONLY_IN:
        code, message, hint = "misplaced-name", f"'{root}.{member}' has no meaning here", ONLY_IN[f"{root}.{member}"]
    elif is_node and member in FOREIGN_MEMBERS:
        hint = f"did you mean {FOREIGN_MEMBERS[member].format(root)}?"
    elif is_node and not closest(member, members):
        hint = f"a node's data is under {root}.output; it also has status, error and, in a loop, results"
    elif root in UNKNOWN_MEMBER and not is_node:
        code, noun, fix = UNKNOWN_MEMBER[root]
        message, hint = f"unknown {noun} '{member}'", suggest(member, members, f"{noun}s")
        hint = hint if hint.endswith("?") else f"{fix}; {hint}"
    else:
        hint = suggest(member, members, f"members of {root}")
    place.error(code, message, hint, word=member, offset=read.offset + len(root) + 1)
