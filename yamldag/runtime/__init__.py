"""Runs a loaded workflow: the session, the scheduler, and the life of each node."""
