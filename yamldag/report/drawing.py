"""A plan as text, DOT or Mermaid."""

import json
from collections.abc import Iterator
from itertools import pairwise

from yamldag.core.diagnostics import listing
from yamldag.core.durations import format_duration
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
        f"critical path: {path_text(plan.critical_path)}",
        f"work {format_duration(plan.work)}, span {format_duration(plan.span)} (by estimate; 1s where there is none)",
        f"run time at concurrency {plan.concurrency}: {low if low == high else f'{low} to {high}'}",
    ])  # fmt: skip


def _details(node: PlannedNode) -> str:
    after = [f"after {listing(node.needs)}"] if node.needs else []
    origin = [] if node.origin == "template" else [node.origin]
    return "  ".join([*after, *(f"[{' '.join(note.split())}]" for note in (*origin, *node.notes))])


def _label(node: PlannedNode) -> list[str]:
    return [node.id, node.tool, *([] if node.origin == "template" else [node.origin]), *(["finally"] * node.in_finally)]


def _edges(plan: Plan) -> Iterator[tuple[str, str, bool]]:
    critical = set(pairwise(plan.critical_path))
    for node in plan.nodes.values():
        for before in node.needs:
            yield before, node.id, (before, node.id) in critical


def as_dot(plan: Plan) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    lines = [f"digraph {quoted(plan.name)} {{", "  rankdir=LR;", "  node [shape=box, style=rounded];"]
    for node in plan.nodes.values():
        label = quoted("\n".join(_label(node)))
        lines.append(
            f"  {quoted(node.id)} [label={label}{', shape=hexagon' if node.origin.startswith('rule:') else ''}];"
        )
    lines += [
        f"  {quoted(a)} -> {quoted(b)}{' [penwidth=2.5]' if critical else ''};" for a, b, critical in _edges(plan)
    ]
    return "\n".join([*lines, "}"])


def as_mermaid(plan: Plan) -> str:
    # Numbered, since ids such as `end` or `pay@risk` are not valid names there.
    names = {node_id: f"n{number}" for number, node_id in enumerate(plan.nodes)}
    lines = ["flowchart LR"]
    for node in plan.nodes.values():
        label = "<br/>".join("".join(f"#{ord(c)};" if c in '"<>#&`' else c for c in line) for line in _label(node))
        lines.append(
            f'  {names[node.id]}{{{{"{label}"}}}}'
            if node.origin.startswith("rule:")
            else f'  {names[node.id]}["{label}"]'
        )
    lines += [f"  {names[a]} {'==>' if critical else '-->'} {names[b]}" for a, b, critical in _edges(plan)]
    return "\n".join(lines)
