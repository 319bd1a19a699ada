"""Asks a planner for patches, before a run and after a failure. They are loaded and validated like any patch."""
