"""Plain data, protocols and helpers that the other packages share."""

__version__ = "0.1.0"
