"""Parses bash, so that references can be bound into a script safely."""
