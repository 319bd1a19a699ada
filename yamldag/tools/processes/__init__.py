"""Runs child processes so that none outlives its call's cancellation, or the runner's death.

A tool asks for the run's one supervisor with `await context.shared(supervising)`, and has it `run` a `Command`.
"""

from yamldag.tools.processes.command import Command, Script
from yamldag.tools.processes.pipes import Sink
from yamldag.tools.processes.supervisor import Supervisor, supervising

__all__ = ["Command", "Script", "Sink", "Supervisor", "supervising"]
