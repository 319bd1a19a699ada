"""From a test file to a suite. Like validation, this runs nothing."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow, closest, in_reading_order, suggest
from yamldag.core.errors import CallError
from yamldag.core.values import kind_of, preview, to_text
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_yaml
from yamldag.language.expressions import YAML_READER, Expression
from yamldag.language.schemas.schema import anchor_paths, format_shape
from yamldag.runtime.inputs import BadInputs, resolve_inputs
from yamldag.service.loading import admit_source
from yamldag.testing.model import Answer, Case, Expected, Suite
from yamldag.testing.names import Names
from yamldag.testing.scripting import names_brought_by
from yamldag.workflow import fields
from yamldag.workflow.loader import Admitted
from yamldag.workflow.project import find_root
from yamldag.workflow.scope import RUN_FACTS, Site, Surroundings
from yamldag.workflow.shelf import Shelf
from yamldag.workflow.sources import Sources, absolute, shown_path

Written = Mapping[str, Any]


def check_test_file(path: Path, shelf: Shelf) -> list[Diagnostic]:
    """What is wrong with a test file. If its workflow has errors, those are given too."""
    found: list[Diagnostic] = []
    read_suite(path, shelf, found)
    return in_reading_order(found)


def read_suite(path: Path, shelf: Shelf, found: list[Diagnostic]) -> Suite | None:
    """Adds what is wrong to `found`; the suite is fit to run only if none of that is an error."""
    try:
        place = shelf.place_of(path, found)
        source = _conform(place)
        workflow_path = _find_workflow(source.get("workflow"), path.parent, place / "workflow", shelf.sources)
        if workflow_path is None:
            return None
        admitted = admit_source(workflow_path, shelf)
    except InvalidWorkflow as problem:
        found += problem.diagnostics
        return None
    reader = _CaseReader(admitted, path.parent, shelf.sources)
    written = source["cases"] if isinstance(source.get("cases"), dict) else {}
    cases = [reader.case(name, each, place / "cases" / name) for name, each in written.items()]
    return Suite(shown_path(path), admitted, cases)


def _conform(place: Place) -> Written:
    written = place.document.value
    if not isinstance(written, dict):
        what = "empty" if written is None else kind_of(written)
        place.error(
            "not-a-mapping", f"a test is a mapping, but this file is {what}", "give it `workflow:` and `cases:`"
        )
        return {}
    source: Written = format_shape("test").conform(written, place)
    return source


def _find_workflow(name: Any, folder: Path, place: Place, sources: Sources) -> Path | None:
    if not isinstance(name, str):
        return None
    choices = [absolute(each / name) for each in (folder, find_root(folder, sources.has) / "templates")]
    if path := next(filter(sources.has, choices), None):
        return path
    near = closest(choices[0].name, [each.name for choice in choices for each in choice.parent.glob("*.y*ml")])
    hint = f"did you mean '{near}'?" if near else "the path starts from the test file's folder"
    place.error("missing-file", f"there is no workflow at {shown_path(choices[0])}", hint)
    return None


class _CaseReader:
    def __init__(self, admitted: Admitted, folder: Path, sources: Sources) -> None:
        self._workflow = admitted.workflow
        self._secrets = admitted.demands.declared_secrets
        self._names = Names(admitted.workflow)
        self._around = Surroundings(folder, sources, lambda path, place: None)

    def case(self, name: str, written: Any, place: Place) -> Case:
        source = fields.fitting_keys(format_shape("test#/$defs/case"), written)
        _check_keys(source.get("secrets", {}), self._secrets, "secret", place / "secrets")
        # Where a key was dropped for its error, the inputs that seem missing may be in it.
        inputs_are_known = "inputs" in source or source == written
        patches = [each for each, _ in _listed(source.get("planner", []), place)]
        self._names.scripted = set(names_brought_by(patches))
        return Case(
            name,
            place,
            self._inputs(source.get("inputs", {}), place / "inputs") if inputs_are_known else {},
            _moment(source["now"], place / "now") if "now" in source else None,
            _variables(source.get("env", {})),
            _variables(source.get("secrets", {})),
            {key: self._mock(key, each, place / "mocks" / key) for key, each in source.get("mocks", {}).items()},
            self._expected(source.get("expect") or {"status": "succeeded"}, place / "expect"),
            source.get("ask"),
            patches,
        )

    def _inputs(self, written: Written, place: Place) -> Written:
        workflow, inputs = self._workflow, dict(written)
        if self._around.folder != workflow.folder:
            anchor_paths(inputs, {name: each.schema for name, each in workflow.inputs.items()}, self._around.folder)
        with suppress(CallError):  # Defaults may read the run, so they wait for it.
            try:
                resolve_inputs(workflow, inputs, {YAML_READER: parse_yaml})
            except BadInputs as bad:
                for name, code, message, hint in bad.problems:
                    fix = "give it under this case's inputs" if code == "missing-input" else hint
                    (place / name).error(code, message, fix, key=code != "bad-input")
        return inputs

    def _mock(self, key: str, written: Any, place: Place) -> list[Answer]:
        self._names.check_call(key, place)
        return [_answer(each, where) for each, where in _listed(written, place)]

    def _expected(self, source: Written, place: Place) -> Expected:
        nodes, outputs, calls = (source.get(key, {}) for key in ("nodes", "outputs", "calls"))
        for key in nodes:
            self._names.check_node(key, place / "nodes" / key)
        for key in calls:
            self._names.check_call(key, place / "calls" / key)
        _check_keys(outputs, self._workflow.outputs, "output", place / "outputs")
        that = [self._condition(each, where) for each, where in _listed(source.get("that", []), place / "that")]
        calls = {key: each if isinstance(each, list) else [each] for key, each in calls.items()}
        return Expected(source.get("status"), nodes, outputs, calls, that)

    def _condition(self, written: str, place: Place) -> Expression:
        workflow = self._workflow
        nodes = workflow.nodes
        names = {
            "inputs": workflow.inputs,
            "outputs": workflow.outputs,
            "secrets": self._secrets,
            "run": (*RUN_FACTS, "status", "error"),
            "env": None,
            "nodes": None,
        }
        free = {name: members for name, members in names.items() if name not in nodes}
        return Site(self._around, free, nodes).condition(written, place)


def _listed(written: Any, place: Place) -> list[tuple[Any, Place]]:
    if isinstance(written, list):
        return [(each, place / index) for index, each in enumerate(written)]
    return [(written, place)]


def _check_keys(keys: Iterable[str], known: Iterable[str], noun: str, place: Place) -> None:
    for key in keys:
        if key not in known:
            message = f"the workflow has no {noun} '{key}'"
            (place / key).error(f"unknown-{noun}", message, suggest(key, known, f"{noun}s"), key=True)


def _answer(written: Written, place: Place) -> Answer:
    error = written.get("error")
    if error and "output" in written:
        hint = "to fail and then succeed, write a list: [{error: transient}, {output: 1}]"
        (place / "error").error("bad-mock", "an answer has an output or an error, not both", hint, key=True)
    after = fields.duration(written.get("after", 0), place / "after")
    return Answer(written.get("output"), {"kind": error} if isinstance(error, str) else error, after)


def _moment(text: str, place: Place) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.astimezone()
    except (ValueError, OverflowError):
        place.error("bad-value", f"{preview(text)} is no time", "write it as 2027-01-04T07:00:00Z or 2027-01-04")
        return None


def _variables(written: Written) -> dict[str, str | None]:
    return {name: None if value is None else to_text(value) for name, value in written.items()}
