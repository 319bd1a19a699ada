"""Runs child processes so that none outlives its call's cancellation, or the runner."""
