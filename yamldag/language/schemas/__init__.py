"""Validates and converts values by JSON Schema, and explains what does not fit."""
