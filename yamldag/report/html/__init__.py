"""Runs and plans as HTML: whole pages for a file, and the views that the server puts in its own pages."""

from yamldag.report.html.rendering import SCRIPT, STYLE, policy_hash, templates_in
from yamldag.report.html.views import graph_page, graph_view, node_detail, run_page, run_view

__all__ = [
    "SCRIPT",
    "STYLE",
    "graph_page",
    "graph_view",
    "node_detail",
    "policy_hash",
    "run_page",
    "run_view",
    "templates_in",
]
