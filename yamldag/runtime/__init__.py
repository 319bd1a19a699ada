"""Carries out what the strands of a run wait for, in one anyio task group."""
