"""Plain data and protocols that every other package shares. Standard library only."""

__version__ = "0.1.0"
