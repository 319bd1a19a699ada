"""Asking a planner for patches: before a run, and after a failure. Its answers go through admission like any other."""
