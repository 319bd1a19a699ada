"""Calls on a Dask cluster. Only a request and its answer cross; the engine, rules and journal stay with the run."""
