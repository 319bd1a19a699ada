"""Runs a workflow on the virtual clock, so that sleeps and timeouts are exact and take no time."""

from functools import partial

import anyio

from yamldag.testing.virtual_time import VirtualTimeLoop


def run_on_virtual_clock(workflow, **options):
    """For workflows whose tools are async: the clock does not wait for threads or processes."""
    run = partial(workflow.arun, journal=False, **options)
    return anyio.run(run, backend_options={"loop_factory": lambda: VirtualTimeLoop(lambda: False)})
