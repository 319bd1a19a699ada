"""A rule's `set`."""

from collections.abc import Iterable
from typing import Any

from yamldag.workflow.model import Node
from yamldag.workflow.rules import Rule

CAREFUL = {"idempotent": False, "sensitive": True}


def force(node: Node, rules: Iterable[Rule]) -> None:
    """Put the rules' settings on a node. Raises ValueError where they can't all hold."""
    forced: dict[str, tuple[Any, Rule]] = {}
    for rule in rules:
        for key, value in rule.settings.items():
            earlier, other = forced.setdefault(key, (value, rule))
            if earlier != value and other.id != rule.id:
                raise ValueError(f"{other} and {rule} set different values for {key}")
            # At a resume, a rule's edited version comes first and beats the stored one, unless it is less careful.
            if key in CAREFUL and value == CAREFUL[key]:
                forced[key] = value, rule
    for key, (value, rule) in forced.items():
        if key == "sensitive":
            # What an author has marked sensitive stays so.
            node.secret, node.sensitive = node.secret or value, node.sensitive or value
        else:
            setattr(node, key, value)
        if key == "idempotent" and not value and (node.poll or node.cache is not None):
            raise ValueError(f"{rule} says that the call is not idempotent, which poll and cache need")
