"""Reports references written in another runner's or the shell's syntax, which would stay literal text."""

import re
from collections.abc import Collection

from yamldag.language.document.document import Place
from yamldag.language.expressions import ExpressionError
from yamldag.language.expressions.scanner import split_references
from yamldag.workflow.model import CompiledWorkflow, Node, Output

FOREIGN = re.compile(
    r"(?:\$?\{\{-?|\$\{)\s*(?:(?:steps|needs)\.)?(?P<path>(?P<root>[^\s.{}$<>|\[]+)\.(?P<member>\w+)[^{}]{0,200}?)\s*\}\}?"
)
NODE_MEMBERS = frozenset({"output", "outputs", "status", "error", "results"})
# Other programs have templates of their own with such names, so these only warn.
OWN_ROOTS = frozenset({"inputs", "secrets", "item", "params"})

# Patterns of specific other runners, each with the yamldag equivalent.
OTHER_RUNNERS = {
    r"\$\{\{\s*matrix\.([\w-]+)\s*\}\}": r"$<item.\1>",
    r"\$\{\{\s*(?:env|vars)\.(\w+)\s*\}\}": r"$<env.\1>",
    r"\$\{\{\s*github\.run_id\s*\}\}": "$<run.id>",
    r"\{\{\s*ds\s*\}\}": "$<run.date>",
    r"\{\{\s*ts\s*\}\}": "$<run.time>",
    r"\{\{\s*\w+\.xcom_pull\((?:task_ids=)?['\"]([\w-]+)['\"]\)\s*\}\}": r"$<\1.output>",
}

# `Outer$Inner.class`, `~$report.xlsx` and `$RECYCLE.BIN` are ordinary file names.
SHELL_VARIABLE = re.compile(
    r"\$\{(?P<braced>[A-Za-z_]\w*)(?::?[-=?][^}]*)?\}"
    r"|(?<!~)\$(?!RECYCLE\.BIN)(?P<bare>[A-Z_][A-Z0-9_]+\b|(?<![^/:]\$)[a-z_]\w*(?=[/:]|\Z))"
)
HOME = re.compile(r"\$(?:HOME|\{HOME\})(?:/|\Z)")


def check_path_variables(path: str, place: Place) -> None:
    """Reports a shell variable in a path: `$HOME/out` would be a folder named `$HOME`."""
    for name, spelling in _shell_variables(path):
        _report_variable(name, spelling, place)


def check_env_variables(variable: str, value: str, place: Place) -> None:
    """Reports a shell variable in a search path, or a leading `$HOME`. Elsewhere a `$` may be intended."""
    for name, spelling in _shell_variables(value):
        is_search_path = variable == "PATH" or (name == variable and variable.endswith("PATH"))
        if is_search_path or (name == "HOME" and HOME.match(value)):
            _report_variable(name, spelling, place)


def _shell_variables(text: str) -> list[tuple[str, str]]:
    try:
        pieces = [piece for piece in split_references(text) if isinstance(piece, str)] if "$" in text else []
    except ExpressionError:  # It is reported when the text is compiled.
        return []
    return [(each["braced"] or each["bare"], each[0]) for piece in pieces for each in SHELL_VARIABLE.finditer(piece)]


def _report_variable(name: str, spelling: str, place: Place) -> None:
    message = f"no shell reads this text, so {spelling} would not be expanded"
    place.error("shell-variable", message, f"write $<env.{name}>, or $<'$'> for a dollar sign", highlight=spelling)


def check_spelling(text: str, node_ids: Collection[str], place: Place) -> None:
    if "{" not in text:
        return
    for match in FOREIGN.finditer(text):
        is_node = match["root"] in node_ids and match["member"] in NODE_MEMBERS
        if is_node or match["root"] in OWN_ROOTS:
            path = re.sub(r"\.outputs\b", ".output", match["path"], count=1) if is_node else match["path"]
            _report(match, f"$<{path}>", place, is_sure=is_node)
    for pattern, ours in OTHER_RUNNERS.items() if "{{" in text else ():
        for match in re.finditer(pattern, text):
            _report(match, match.expand(ours), place, is_sure=False)


def _report(match: re.Match[str], ours: str, place: Place, is_sure: bool) -> None:
    report = place.error if is_sure else place.warn
    message = f"{match[0]} is not a reference, and would stay as it is"
    report("reference-spelling", message, f"write {ours}", highlight=match[0], offset=match.start())


def check_unused_inputs(workflow: CompiledWorkflow) -> None:
    """Warns about an input that nothing reads, often because it was written as `$DAY`."""
    # The nodes that a planner adds may read any of them.
    if not workflow.inputs or "planner" in workflow.source or not workflow.main.nodes:
        return
    unused = dict(workflow.inputs)
    readers: list[Node | Output | CompiledWorkflow] = [*workflow.nodes.values(), *workflow.results, workflow]
    for reader in readers:
        for read, _, _ in reader.references:
            if read.path[0] == "inputs":
                if len(read.path) > 1:
                    unused.pop(str(read.path[1]), None)
                if len(read.path) == 1 or not unused:
                    return
    for name, declared in unused.items():
        hint = f"read it as $<inputs.{name}>, or remove it"
        declared.place.warn("unused-input", f"nothing reads the input '{name}'", hint, key=True)
