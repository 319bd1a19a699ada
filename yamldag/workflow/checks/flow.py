"""Checks control flow: nodes that can never run, conditions that never hold, and ineffective failure handling."""

import re
from itertools import product

from yamldag.core.diagnostics import suggest
from yamldag.language.expressions import Expression
from yamldag.language.expressions.paths import format_path
from yamldag.workflow.checks.inference import TypeInference, fallback_of
from yamldag.workflow.model import CompiledWorkflow, Node, Reference, Section

STOPS_THE_RUN = ("stop", "fail_fast")
# Limits for large graphs: conditions per node, and compared pairs in total.
TRACKED_CONDITIONS = 32
COMPARED_CONDITIONS = 1000
NODE_STATUSES = ("success", "degraded", "failed", "skipped", "canceled", "undone")
RUN_STATUSES = ("succeeded", "partial_success", "failed", "canceled")
STATUS_COMPARISON = r"""(?<![\w.-]){}\.status>?\s*[=!]=\s*['"](\w+)['"]"""
ORDER_COMPARISON = r"(?:^|\b(?:and|or|not) )\(?{}\s*[<>]=?\s*-?[0-9]"


def check_never_runs(workflow: CompiledWorkflow) -> None:
    _check_joins(workflow)
    for section in (workflow.main, workflow.final):
        if sum(bool(node.when) for node in section.nodes.values()) > 1:
            _check_conditions(section)


def _check_conditions(section: Section) -> None:
    finder = _ExclusionFinder()
    # For each node, the nodes whose `when` must have been true if it succeeded.
    conditions: dict[str, list[Node]] = {}
    for node in map(section.nodes.__getitem__, section.graph.order):
        needs_all = node.join == "all_succeeded" or (node.join == "any_succeeded" and len(node.needs) == 1)
        before: list[Node] = []
        for name in node.needs if needs_all else ():
            added = [condition for condition in conditions.get(name, ()) if condition not in before]
            if pair := finder.pair(before, added):
                message = f"{node.id} can never run: it needs both {pair}, whose conditions exclude each other"
                hint = "add `join: none_failed`, and read a skipped node's output with | default(...)"
                node.entry.place.error("exclusive-branches", message, hint, key=True)
                break  # Record nothing for it, since its dependants would only repeat the error.
            before = (before + added)[:TRACKED_CONDITIONS]
        else:
            # `this` differs from node to node.
            own = [node] if node.when and all(read.path[0] != "this" for read in node.when.reads) else []
            if pair := finder.pair(before, own):
                _report(node, f"the conditions of {pair} exclude each other", "add `join: none_failed`, or change one")
            else:
                conditions[node.id] = own + before


class _ExclusionFinder:
    def __init__(self) -> None:
        self._results: dict[tuple[str, str], bool] = {}

    def pair(self, some: list[Node], others: list[Node]) -> str | None:
        """Returns "A and B" for a node from each list whose conditions exclude each other."""
        for first, second in product(some, others):
            if first.when and second.when and self._excludes(first.when, second.when):
                return f"{first.id} and {second.id}"
        return None

    def _excludes(self, first: Expression, second: Expression) -> bool:
        key = first.source, second.source
        if key not in self._results and len(self._results) < COMPARED_CONDITIONS:
            paths = {read.path for read in first.reads}
            if first.source != second.source and any(read.path in paths for read in second.reads):
                from yamldag.language.jinja.exclusion import exclude_each_other

                self._results[key] = exclude_each_other(first, second)
        return self._results.get(key, False)


def _check_joins(workflow: CompiledWorkflow) -> None:
    any_joins = [node for node in workflow.main.nodes.values() if node.join in ("any_failed", "any_succeeded")]
    if not any_joins:
        return
    survivable = _survivable(workflow.main)
    handlers = {node.id: node for node in any_joins if node.join == "any_failed" and node.needs}
    for node in any_joins:
        if not node.needs:
            more = f", or move {node.id} under finally" if node.join == "any_failed" else ""
            _report(node, f"join: {node.join} depends on the nodes before it, and it has none", f"add needs{more}")
        elif node.id in handlers and survivable.isdisjoint(node.needs):
            cause = f"a failure of {node.needs[0]} stops the run before anything else starts"
            _report(node, cause, f"move {node.id} under finally")
    for node in workflow.main.nodes.values():
        if node.join == "all_succeeded":
            _check_success_and_failure(node, handlers)


def _survivable(section: Section) -> set[str]:
    """Returns the nodes that can fail or be canceled without stopping the run."""
    found: set[str] = set()
    for node_id in section.graph.order:
        node = section.nodes[node_id]
        if node.on_failure not in STOPS_THE_RUN or not found.isdisjoint(node.needs):
            found.add(node_id)
    return found


def _check_success_and_failure(node: Node, handlers: dict[str, Node]) -> None:
    needs = set(node.needs)
    for handler in filter(None, map(handlers.get, node.needs)):
        if all(each in needs for each in handler.needs):
            cause = f"it needs both {handler.needs[0]} and {handler.id}, which runs only after a failure"
            _report(node, cause, "add `join: any_succeeded` to run after either")
            return


def _report(node: Node, cause: str, hint: str) -> None:
    node.entry.place.warn("never-runs", f"{node.id} can never run: {cause}", hint, key=True)


def check_fallback_gap(inference: TypeInference) -> None:
    """Warns about a fallback that lacks a key which another node reads."""
    fallbacks = {
        node.id: fallback_of(node)
        for node in inference.nodes.values()
        if node.fallback and node.on_failure == "degrade" and not node.loop
    }
    if not fallbacks:
        return
    references = [(node, reference) for node in inference.nodes.values() for reference in node.references]
    # If a node's status is read anywhere, that may keep its readers from running.
    watched = {each.read.path[0] for _, each in references if each.read.path[1:2] != ("output",)}
    for reader, (read, place, expression) in references:
        root, keys = str(read.path[0]), read.path[2:]
        if root in fallbacks and root not in watched and not reader.when and expression and expression.is_path:
            taken = fallbacks[root].follow(keys)[1]
            if taken < len(keys) == inference.success_type(inference.nodes[root]).follow(keys)[1]:
                key = str(keys[taken])
                message = f"the fallback of {root} has no '{key}', so {reader.id} fails when {root} degrades"
                hint = f"give the fallback the shape of the output, or write {format_path(read.path)} | default(...)"
                place.warn("fallback-gap", message, hint, highlight=key, offset=read.offset + len(root))


def check_unreached_failure(workflow: CompiledWorkflow) -> None:
    """Warns about a node that reads another's `.status` or `.error` but does not run after its failure."""
    for section in (workflow.main, workflow.final):
        for node in section.nodes.values():
            for read, place, _ in node.references if _stops_at_failure(node) else ():
                other = section.nodes.get(str(read.path[0]))
                if other and read.path[1:2] in (("status",), ("error",)) and other.on_failure != "degrade":
                    name = f"{other.id}.{read.path[1]}"
                    message = f"{node.id} reads {name}, but does not run once {other.id} has failed"
                    hint = f"add `join: any_failed` or `join: always` to {node.id}"
                    place.warn("unreached-failure", message, hint, highlight=name, offset=read.offset)


def _stops_at_failure(node: Node) -> bool:
    return node.join in ("all_succeeded", "none_failed") or (node.join == "any_succeeded" and len(node.needs) == 1)


def check_default_retry(workflow: CompiledWorkflow) -> None:
    """Warns if `defaults.retry` has no effect, since it covers only idempotent nodes."""
    if not workflow.source.get("defaults", {}).get("retry"):
        return
    nodes = workflow.nodes.values()
    if not any(
        node.retry is None and node.idempotent is not False and not node.base.callee.tool.role for node in nodes
    ):
        (workflow.place / "defaults" / "retry").warn(
            "unused-default-retry",
            "defaults.retry applies to no node: it covers only idempotent ones with no retry of their own",
            "mark nodes that are safe to repeat with `idempotent: true`, or give a node its own `retry`",
            key=True,
        )


def check_status_names(inference: TypeInference) -> None:
    """Reports a comparison with a status that does not exist, such as another runner's."""
    for node in inference.nodes.values():
        if node.when:
            for reference in node.references:
                root = reference.read.path[0]
                if reference.read.path[1:] == ("status",) and (root == "run" or root in inference.nodes):
                    _check_comparisons(reference, str(root))


def _check_comparisons(reference: Reference, root: str) -> None:
    expression, statuses = reference.expression, RUN_STATUSES if root == "run" else NODE_STATUSES
    if expression is None:
        return
    matches = list(re.finditer(STATUS_COMPARISON.format(re.escape(root)), expression.source))
    # Beside a real status, as in `== 'failed' or ... == 'timeout'`, the condition may well be right.
    report = reference.place.warn if any(match[1] in statuses for match in matches) else reference.place.error
    for match in matches:
        if (status := match[1]) not in statuses:
            meant = statuses[0] if status.lower().startswith("succe") else status
            hint, offset = suggest(meant, statuses, "statuses"), expression.offset + match.start(1)
            report("unknown-status", f"{root}.status is never '{status}'", hint, highlight=status, offset=offset)


def check_text_order(inference: TypeInference) -> None:
    """Warns about a condition that orders a command's text output against a number."""
    for node in inference.nodes.values():
        for read, place, expression in node.references if node.when or node.poll else ():
            if expression and not expression.is_path and (source := inference.at(read.path, node).unparsed):
                path = format_path(read.path)
                if re.search(ORDER_COMPARISON.format(re.escape(path)), expression.source):
                    message = f"{path} is text, which can't be compared with a number"
                    hint = f"set `parse: json` on {source}, or write {path} | int"
                    place.warn("reference-type", message, hint, highlight=path, offset=read.offset)
