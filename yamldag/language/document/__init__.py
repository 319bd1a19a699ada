"""Reads, locates, edits and writes YAML, JSON and CSV text."""
