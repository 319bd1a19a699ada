"""Editing a workflow in the browser. The page holds the unsaved text, so the server keeps nothing between requests."""

from yamldag.server.editor.handlers import routes

__all__ = ["routes"]
