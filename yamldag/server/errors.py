"""Refusals that have an HTTP status of their own."""

from yamldag.core.errors import Refused


class NotFound(Refused):
    pass


class Conflict(Refused):
    """The request is well formed, but the run is in no state for it."""


class Unavailable(Refused):
    """The same request may work later."""
