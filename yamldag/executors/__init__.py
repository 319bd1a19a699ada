"""Runs tool calls on a Dask cluster. Scheduling, rules and the journal stay in the run's process."""
