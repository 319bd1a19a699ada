"""A rule, from its document."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from yamldag.language.document.document import Place
from yamldag.language.expressions import Expression
from yamldag.language.schemas.schema import format_shape
from yamldag.workflow import fields
from yamldag.workflow.compiler import Inheritance
from yamldag.workflow.model import Entry, Mention, Node
from yamldag.workflow.nodes import NodeContext, compile_node, report_unknown_pool
from yamldag.workflow.scope import RUN_FACTS, Names, Site, Surroundings
from yamldag.workflow.selectors import Selector
from yamldag.workflow.sensitivity import mark_node

EFFECTS = ("check", "after", "deny", "set", "max_calls")
RULE_NAMES: Names = {"target": ("id", "tool", "tags", "args"), "run": RUN_FACTS, "secrets": None, "env": None}


@dataclass(slots=True, eq=False)
class Rule:
    id: str
    # Its id, unless it is the stored version of a rule that has since been edited.
    label: str
    description: str
    path: Path
    place: Place
    match: Selector
    exception: Selector | None
    when: Expression | None
    check: Node | None
    check_passes: Expression | None
    after: Selector | None
    after_passes: Expression | None
    deny: str | None
    settings: Mapping[str, Any]
    max_calls: int | None
    mentions: Sequence[Mention]
    # Equal for two rules that do the same.
    meaning: str

    @property
    def asks_a_person(self) -> bool:
        return bool(self.check and self.check.base.callee.tool.role == "approval")

    def __str__(self) -> str:
        about = f"{self.description.rstrip('.')}; " if self.description else ""
        return f"the rule {self.label} ({about}{self.place.document.name})"


class Guard(NamedTuple):
    """A rule on one node."""

    rule: Rule
    # Whose arguments it judges: an index into the node's chain of tools.
    layer: int
    # Whether the rule's `except` holds but for an id that is known only at run time.
    may_be_excepted: bool = False


def read_rule(place: Place, path: Path, project: Inheritance, around: Surroundings) -> Rule | None:
    """None if it has errors, which are reported."""
    source, whole = fields.conform(format_shape("rule"), place.document.value, place)
    if not whole:
        return None
    if not any(source.get(key) not in (None, {}) for key in EFFECTS):
        place.error("empty-rule", "this rule does nothing", f"give it one of: {', '.join(EFFECTS)}")
    site = Site(around, RULE_NAMES)
    judging = site.widened(this=("output",))

    def condition(holder: Mapping[str, Any], key: str, at: Place, where: Site) -> Expression | None:
        return where.condition(holder[key], at / key) if key in holder else None

    rule_id = source.get("id", path.stem)
    check = _check(source["check"], place / "check", rule_id, project, around) if "check" in source else None
    bodies = [use.callee.body.source for use in check.use.chain() if use.callee.body] if check else []
    return Rule(
        id=rule_id,
        label=rule_id,
        description=" ".join(source.get("description", "").split()),
        path=path,
        place=place,
        match=Selector(source.get("match", {}), place / "match"),
        exception=Selector(source["except"], place / "except") if source.get("except") else None,
        when=condition(source, "when", place, site),
        check=check,
        check_passes=condition(source.get("check", {}), "passes", place / "check", judging),
        after=_after(source["after"], place / "after") if "after" in source else None,
        after_passes=condition(source.get("after", {}), "passes", place / "after", judging),
        deny=source.get("deny"),
        settings=_settings(source.get("set", {}), place / "set", project),
        max_calls=int(source["max_calls"]) if "max_calls" in source else None,
        mentions=[*site.mentions, *([*check.mentions, *check.tool_mentions()] if check else ())],
        meaning=repr([{key: value for key, value in source.items() if key != "description"}, bodies]),
    )


def _check(source: Mapping[str, Any], place: Place, rule_id: str, project: Inheritance, around: Surroundings) -> Node:
    entry = Entry({key: value for key, value in source.items() if key != "passes"}, place, f"rule:{rule_id}")
    context = NodeContext(around, project.catalogue, {**RULE_NAMES, "this": ("key",)}, (), (), {}, project.pools)
    check = compile_node("check", entry, context)
    mark_node(check, {})
    return check


def _after(source: Mapping[str, Any], place: Place) -> Selector:
    selector = Selector(source, place)
    if not selector.text:
        place.error("empty-rule", "after selects no node", "give it tool, tags or id", key=True)
    elif selector.needs_full_id:
        (place / "id").error("bad-id", "after selects whole nodes", "write a node's own id, with no / or [")
    return selector


def _settings(source: Mapping[str, Any], place: Place, project: Inheritance) -> dict[str, Any]:
    settings = fields.settings(source, place)
    if "pool" in settings:
        if settings["pool"] not in project.pools:
            report_unknown_pool(settings["pool"], project.pools, place / "pool")
        settings["pool"] = project.pools.get(settings["pool"])
    return settings
