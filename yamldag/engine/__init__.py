"""The pure state machines of a run: no clock, no I/O, no expressions. Facts go in and decisions come out."""

from yamldag.engine.flow import Decision, Flow, judge
from yamldag.engine.slots import Slots

__all__ = ["Decision", "Flow", "Slots", "judge"]
