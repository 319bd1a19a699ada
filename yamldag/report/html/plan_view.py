"""A graph before it runs."""

from markupsafe import Markup

from yamldag.report.html.layout import MOST_CARDS, Card, Layout
from yamldag.report.html.rendering import page, render
from yamldag.report.plan import Plan, PlannedNode

FOLDED_TOOLS = ("workflow", "agent")
LOOP_NOTES = ("foreach", "matrix", "each item")
CAPTION_NOTES = (*LOOP_NOTES, "when", "poll")


def graph_view(plan: Plan) -> Markup:
    nodes = list(plan.nodes.values())[:MOST_CARDS]
    return render("plan", plan=plan, nodes=nodes, layout=Layout(list(map(_card, nodes)), plan.critical_path))


def graph_page(plan: Plan) -> str:
    return page(plan.name, "graph", graph_view(plan))


def _card(node: PlannedNode) -> Card:
    label = node.origin.removeprefix("rule:") if node.origin.startswith("rule:") else node.id
    keys = (note.partition(":")[0] for note in node.notes)
    caption = " · ".join([node.tool, *(key for key in keys if key in CAPTION_NOTES)])
    is_folded = node.tool in FOLDED_TOOLS or any(note in LOOP_NOTES for note in node.notes)
    return Card(node.id, label, caption, "planned", node.origin, node.needs, node.in_finally, is_folded)
