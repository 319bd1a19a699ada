"""Validates and converts values by JSON Schema, and explains the errors."""
