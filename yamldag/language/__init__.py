"""The workflow language: YAML, schemas, expressions, and how values are bound into text."""
