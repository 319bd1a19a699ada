"""A reference in another runner's spelling would reach the tool as literal text."""

import re
from collections.abc import Collection

from yamldag.document import Place

FOREIGN = re.compile(
    r"(?:\$?\{\{-?|\$\{)\s*(?:(?:steps|needs)\.)?(?P<path>(?P<root>[^\s.{}$<>|\[]+)\.(?P<member>\w+)[^{}]{0,200}?)\s*\}\}?"
)
NODE_MEMBERS = frozenset({"output", "outputs", "status", "error", "results"})
# Other programs have templates of their own with such names, so these only warn.
OWN_ROOTS = frozenset({"inputs", "secrets", "item", "params"})

# What only one other runner writes, with our spelling.
HABITS = {
    r"\$\{\{\s*matrix\.([\w-]+)\s*\}\}": r"$<item.\1>",
    r"\$\{\{\s*(?:env|vars)\.(\w+)\s*\}\}": r"$<env.\1>",
    r"\$\{\{\s*github\.run_id\s*\}\}": "$<run.id>",
    r"\{\{\s*ds\s*\}\}": "$<run.date>",
    r"\{\{\s*ts\s*\}\}": "$<run.time>",
    r"\{\{\s*\w+\.xcom_pull\((?:task_ids=)?['\"]([\w-]+)['\"]\)\s*\}\}": r"$<\1.output>",
}


def check_spelling(text: str, node_ids: Collection[str], place: Place) -> None:
    if "{" not in text:
        return
    for match in FOREIGN.finditer(text):
        is_node = match["root"] in node_ids and match["member"] in NODE_MEMBERS
        if is_node or match["root"] in OWN_ROOTS:
            path = re.sub(r"\.outputs\b", ".output", match["path"], count=1) if is_node else match["path"]
            _report(match, f"$<{path}>", place, is_sure=is_node)
    for habit, ours in HABITS.items() if "{{" in text else ():
        for match in re.finditer(habit, text):
            _report(match, match.expand(ours), place, is_sure=False)


def _report(match: re.Match[str], ours: str, place: Place, is_sure: bool) -> None:
    report = place.error if is_sure else place.warn
    message = f"{match[0]} is not a reference, and would stay as it is"
    report("reference-spelling", message, f"write {ours}", word=match[0], offset=match.start())
