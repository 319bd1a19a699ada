import random
import sqlite3
from contextlib import closing

import pytest

from yamldag.core.errors import CallError
from yamldag.language.binding.sql import compile_query
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_document
from yamldag.language.expressions import parse_text


def compiled(text):
    place = Place(parse_document("query: x", "flow.yaml", []), ("query",), [])
    return compile_query(parse_text(text, {"x"}), place), place.found


def bind(text, x):
    binder, found = compiled(text)
    assert not found
    return binder({"x": x})


@pytest.mark.parametrize(
    ("text", "x", "shown", "values"),
    [
        ("SELECT $<x>", "it's", "SELECT 'it''s'", ["it's"]),
        ("SELECT '$<x>'", 5, "SELECT '5'", ["5"]),
        ("SELECT 'a''%$<x>$<x>%', $<x>", "b", "SELECT 'a''%bb%', 'b'", ["a'%bb%", "b"]),
        ("SELECT $<x>", None, "SELECT NULL", [None]),
        ("SELECT $<x>", b"\x01", "SELECT X'01'", [b"\x01"]),
        ("SELECT $<x>", {"a": [True]}, """SELECT '{"a": [true]}'""", ['{"a": [true]}']),
        ("SELECT 1-$<x>", -1, "SELECT 1- -1", [-1]),
        ("SELECT a IN $<x>", [1, "b"], "SELECT a IN (1, 'b')", [1, "b"]),
        ("SELECT a not in ( $<x> )", [], "SELECT a NOT IN ()", []),
        ("SELECT a IN ($<x>)", 1, "SELECT a IN (1)", [1]),
        ("SELECT a = ANY($<x>)", [1], "SELECT a = ANY(ARRAY[1])", [[1]]),
        ("SELECT date '$<x>'", "2027-01-02", "SELECT CAST('2027-01-02' AS date)", ["2027-01-02"]),
        ("SELECT 1 -- it's $<x>\n/* $<x> */", "\nDROP", "SELECT 1 -- it's  \n/*   */", []),
        ("SELECT a IS DISTINCT FROM $<x>", 1, "SELECT a IS DISTINCT FROM 1", [1]),
        ("SELECT substring(a FROM $<x>)", 1, "SELECT substring(a FROM 1)", [1]),
        ("SELECT '?%s:a--', $$it's$$, $<x>", 1, "SELECT '?%s:a--', $$it's$$, 1", [1]),
    ],
)
def test_references_become_parameters(text, x, shown, values):
    bound = bind(text, x)
    assert (bound, bound.data["values"]) == (shown, values)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("$<x>", "whole statement"),
        ("SELECT 1; $<x>", "whole statement"),
        ("SELECT * FROM $<x>", "name of a table"),
        ("INSERT INTO '$<x>' VALUES (1)", "name of a table"),
        ("SELECT t.$<x> FROM t", "name of a table"),
        ("SELECT * FROM orders_$<x>", "longer word"),
        ('SELECT "$<x>"', "quoted name"),
        ("SELECT `a$<x>`", "quoted name"),
        ("DO $body$ SELECT $<x> $body$", "dollar-quoted"),
        ("SELECT E'\\'$<x>'", "prefix"),
        ("SELECT 'a $<x>", "never closed"),
    ],
)
def test_a_place_that_takes_no_parameter_is_refused(text, words):
    (problem,) = compiled(text)[1]
    assert problem.severity == "error"
    assert words in problem.message
    assert problem.hint


@pytest.mark.parametrize(
    ("clause", "severities"),
    [
        ("ORDER BY $<x>", ["error"]),
        ("ORDER BY coalesce(a, 0), $<x> DESC LIMIT 3", ["error"]),
        ("ORDER BY $<x> = a, coalesce(a, $<x>), ARRAY[a, $<x>, 1] LIMIT 1, $<x>", []),
        ("GROUP BY $<x>", ["warning"]),
    ],
)
def test_a_reference_is_refused_as_a_sort_column(clause, severities):
    assert [problem.severity for problem in compiled(f"SELECT a FROM t {clause}")[1]] == severities


def test_a_list_among_other_entries_is_refused():
    with pytest.raises(CallError, match="join them"):
        bind("SELECT a IN (1, $<x>)", [2])


def test_any_text_comes_back_as_itself():
    chance = random.Random(7)
    pieces = ["'", '"', "--", "/*", "*/", ";", "?", "$1", "%s", ":a", "\\", "\n", "é", "$<x>", " OR 1=1"]
    with closing(sqlite3.connect(":memory:")) as database:
        for _ in range(300):
            x = "".join(chance.choices(pieces, k=chance.randrange(6)))
            bound = bind("SELECT $<x>, '$<x>', '<''$<x>>' /* $<x> */, $<x> IN $<[x]>", x)
            row = (x, x, f"<'{x}>", 1)
            assert database.execute(bound.data["sqlite"], bound.data["values"]).fetchall() == [row]
            assert database.execute(str(bound)).fetchall() == [row]
