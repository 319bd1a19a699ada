"""A plan as text, DOT or Mermaid."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from yamldag.core.diagnostics import listing
from yamldag.core.json_text import write_json
from yamldag.core.time import format_duration
from yamldag.report.plan import Plan, PlannedNode

WIDEST_COLUMN = 40
SHOWN_STEPS = 24


def path_text(path: list[str]) -> str:
    half = SHOWN_STEPS // 2
    return " -> ".join(
        path if len(path) <= SHOWN_STEPS else [*path[:half], f"({len(path) - 2 * half} more)", *path[-half:]]
    )


def as_text(plan: Plan) -> str:
    id_width = min(WIDEST_COLUMN, max(map(len, plan.nodes), default=0))
    tool_width = min(WIDEST_COLUMN, max((len(node.tool) for node in plan.nodes.values()), default=0))
    lines = [f"{plan.name}: {len(plan.nodes)} nodes in {len(plan.waves)} waves"]
    for title, waves in (("wave", plan.waves), ("finally, wave", plan.final_waves)):
        for number, wave in enumerate(waves, 1):
            lines.append(f"{title} {number}")
            for node in map(plan.nodes.__getitem__, wave):
                lines.append(f"  {node.id:{id_width}}  {node.tool:{tool_width}}  {_details(node)}".rstrip())
    low, high = map(format_duration, plan.bounds)
    return "\n".join([
        *lines,
        "",
        *guard_lines(plan.guards),
        f"critical path: {path_text(plan.critical_path)}",
        f"work {format_duration(plan.work)}, span {format_duration(plan.span)} (by estimate; 1s where there is none)",
        f"run time at concurrency {plan.concurrency}: {low if low == high else f'{low} to {high}'}",
    ])  # fmt: skip


def guard_lines(guards: dict[str, list[str]]) -> Iterator[str]:
    by_rules = defaultdict(list)
    for node, rules in guards.items():
        by_rules[", ".join(rules)].append(node)
    for names, nodes in by_rules.items():
        yield f"{listing(nodes)} {'is' if len(nodes) == 1 else 'are'} guarded by {names}"


def _details(node: PlannedNode) -> str:
    named = [
        f"{each} (rule {node.ruled[each]})" if each in node.ruled and "@" not in each else each for each in node.needs
    ]
    after = [f"after {listing(named)}"] if named else []
    origin = [] if node.origin == "template" else [node.origin]
    return "  ".join([*after, *(f"[{' '.join(note.split())}]" for note in (*origin, *node.notes))])


def _label(node: PlannedNode) -> list[str]:
    return [node.id, node.tool, *([] if node.origin == "template" else [node.origin]), *(["finally"] * node.in_finally)]


def _edges(plan: Plan) -> Iterator[tuple[str, str, bool, str | None]]:
    """Each edge, whether it is on the critical path, and the rule that added it."""
    critical = set(pairwise(plan.critical_path))
    for node in plan.nodes.values():
        for before in node.needs:
            yield before, node.id, (before, node.id) in critical, node.ruled.get(before)


def as_dot(plan: Plan) -> str:
    def quoted(text: str) -> str:
        return write_json(text)

    lines = [f"digraph {quoted(plan.name)} {{", "  rankdir=LR;", "  node [shape=box, style=rounded];"]
    for node in plan.nodes.values():
        label = quoted("\n".join(_label(node)))
        lines.append(
            f"  {quoted(node.id)} [label={label}{', shape=hexagon' if node.origin.startswith('rule:') else ''}];"
        )
    for before, after, critical, rule in _edges(plan):
        looks = ["penwidth=2.5"] * critical + ([f"style=dashed, label={quoted(rule)}"] if rule else [])
        lines.append(f"  {quoted(before)} -> {quoted(after)}" + (f" [{', '.join(looks)}];" if looks else ";"))
    return "\n".join([*lines, "}"])


def as_mermaid(plan: Plan) -> str:
    # Numbered, since ids such as `end` or `pay@risk` are not valid names there.
    names = {node_id: f"n{number}" for number, node_id in enumerate(plan.nodes)}
    lines = ["flowchart LR"]
    for node in plan.nodes.values():
        label = "<br/>".join(map(_for_mermaid, _label(node)))
        lines.append(
            f'  {names[node.id]}{{{{"{label}"}}}}'
            if node.origin.startswith("rule:")
            else f'  {names[node.id]}["{label}"]'
        )
    for before, after, critical, rule in _edges(plan):
        arrow = f'-.->|"{_for_mermaid(rule)}"|' if rule else "==>" if critical else "-->"
        lines.append(f"  {names[before]} {arrow} {names[after]}")
    return "\n".join(lines)


def _for_mermaid(text: str) -> str:
    return "".join(f"#{ord(character)};" if character in '"<>#&`|' else character for character in text)
