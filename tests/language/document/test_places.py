import datetime
import json
import random
from pathlib import Path

import pytest
import yaml

from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.language.document.document import Document, Place
from yamldag.language.document.reader import parse_document, parse_documents


def report(text, at, **how):
    found = []
    Place(parse_document(text, "w.yaml", found), at, found).error("code", "message", **how)
    [only] = found
    return only


def marked(found):
    return found.line, found.column, found.source_line[found.column - 1 :][: found.width]


@pytest.mark.parametrize(
    ("text", "at", "how", "expected"),
    [
        ("é😀: [1, two]\r\n", ("é😀", 1), {}, (1, 9, "two")),
        ("a:\r\n  b: 1\r\n", ("a", "b"), {"key": True}, (2, 3, "b")),
        ("a:\n  b:\n", ("a", "b"), {}, (2, 3, "b")),
        ("a:\n  b: 1\n", ("a", "absent"), {}, (1, 1, "a")),
        ("needs: x\n", ("needs", 0), {}, (1, 8, "x")),
        ("rules: {k: v}\n", ("rules", 0, "k"), {}, (1, 12, "v")),
        ("n:\n  args: {cwd: x}\n  run: cat $<a>\n", ("n", "args", "run"), {"highlight": "a"}, (3, 14, "a")),
        ("x: &x {k: v}\ny: {<<: *x}\n", ("y", "k"), {}, (1, 11, "v")),
        ("x: &x {k: v}\ny: {<<: *x}\n", ("y", "k"), {"key": True}, (1, 8, "k")),
        ("x: &x {k: v}\ny: {<<: *x, k: w}\n", ("y", "k"), {"key": True}, (2, 13, "k")),
        ("x: &w w w\ny: *w\n", ("y",), {"highlight": "w", "offset": 2}, (1, 9, "w")),
        ("a: | # x\n  x\n\n  y x\n", ("a",), {"highlight": "x", "offset": 4}, (4, 5, "x")),
        ("a: >-\n  one\n  two\n", ("a",), {"highlight": "two"}, (3, 3, "two")),
        ("a: 'it''s s'\n", ("a",), {"highlight": "s", "offset": 5}, (1, 11, "s")),
        ('a: "\\n\\x20\\u00e9 n"\n', ("a",), {"highlight": "n"}, (1, 18, "n")),
        ("a: text\n", ("a",), {"highlight": "absent"}, (1, 4, "text")),
        ('{\n\t"\\ud83d\\ude00": "\\ud83d\\ude00 x"}', ("😀",), {"highlight": "x"}, (2, 32, "x")),
    ],
)
def test_where_a_diagnostic_points(text, at, how, expected):
    assert marked(report(text, at, **how)) == expected


def test_a_highlight_is_found_in_any_style_of_scalar():
    chance = random.Random(3)
    for _ in range(300):
        before, after = ("".join(chance.choices(["x ", "\n", "'", '"', "é", "\\", "\t", " W "], k=9)) for _ in "ab")
        text = yaml.safe_dump({"a": f"{before} W! {after}"}, default_style=chance.choice([None, *"'\"|>"]), width=12)
        found = report(text, ("a",), highlight="W", offset=len(before) + 1)
        assert found.source_line[found.column - 1 :].startswith("W!"), text


def test_a_one_line_file_gives_a_bounded_source_line():
    text = json.dumps({"a": "x" * 50_000, "b": 1})
    assert len(report(text, ("a",)).source_line) <= 500
    assert (report(text, ("b",)).column, report(text, ("b",)).source_line) == (len(text) - 1, "")


def test_lines_count_from_the_top_of_a_file_of_several_documents():
    second = parse_documents("---\n---\na: 1\n---\na:\n  b: 2\n", "w", [])[1]
    assert (Place(second, (), []) / "a" / "b").line == 6


def test_a_scalar_is_given_as_typed():
    document = parse_document("a: [TRUE, ~, 3.10, 7, false]\nb:\n", "w", [])
    assert [document.typed(("a", index)) for index in range(6)] == ["TRUE", "~", "3.10", "7", "false", None]
    assert [document.typed(at) for at in (("b",), ("a",), ("c",))] == ["", None, None]


def test_a_python_value_is_copied_and_its_diagnostics_name_the_path():
    given = {"a": ({1: Path("p")}, datetime.date(2027, 1, 2)), "b": []}
    document, found = Document.from_value(given, "api"), []
    assert document.value == {"a": [{"1": "p"}, "2027-01-02"], "b": []}
    assert document.value["b"] is not given["b"]
    Place(document, ("a", 0), found).warn("code", "odd")
    assert str(found[0]) == "api:1:1: warning: odd (at a[0]) [code]"


def test_a_python_value_that_is_not_json_is_refused():
    cycle = []
    cycle.append(cycle)
    for bad in (float("nan"), b"x", {1}, object(), cycle):
        with pytest.raises(InvalidWorkflow, match=r"at a\.b"):
            Document.from_value({"a": {"b": bad}}, "api")
