import csv
import io
import random
import shlex
from decimal import Decimal

import pytest
import yaml

from yamldag.core.errors import CallError


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("""'\ufeff{"a": [1]}' | from_json""", {"a": [1]}),
        ("{'é': (null, true)} | to_json", '{"é": [null, true]}'),
        ("'<' | tojson", '"\\u003c"'),
        ("'a: [1]' | from_yaml", {"a": [1]}),
        ("{'b': ['no', '1234e56', 1], 'a': 'x'} | to_yaml", "b:\n- 'no'\n- '1234e56'\n- 1\na: x\n"),
        ("'x' | to_yaml", "x\n"),
        ("rows.output | to_csv", "id,team,cost\n1,red,2\n2,blue,3\n3,red,\n"),
        ("[[-5, '-5.5', '-1+2', '=A1', ' @x', '+1', true]] | to_csv", "-5,-5.5,'-1+2,'=A1,' @x,'+1,true\n"),
        ("[{'=h': null}] | to_csv", '\'=h\n""\n'),
        ("[] | to_csv", ""),
        (r"'a\r\n\nb\u2028c\n' | lines", ["a", "", "b\u2028c"]),
        ("'' | lines", []),
        ("[' a  b' | split, 'a,b,c' | split(',', 1)]", [["a", "b"], ["a", "b,c"]]),
        (r"['v12' | matches('\\d+$'), 'v12' is matches('^1')]", [True, False]),
        ("['ab', 'b'] | select('matches', '^a')", ["ab"]),
        ("[[1, [2, [3]]] | flatten, [1, [2, [3]]] | flatten(1)]", [[1, 2, 3], [1, 2, [3]]]),
        ("[1, 2] | zip(['a', 'b', 'c'])", [[1, "a"], [2, "b"]]),
        ("['a b', 1] | quote", "'a b' 1"),
        ("'2027-03-01' | date_add(days=-1)", "2027-02-28"),
        ("'2027-01-31' | date_add(months=1, years=1)", "2028-02-29"),
        ("'2027-01-02T23:00:00+05:30' | date_add(hours=2)", "2027-01-03T01:00:00+05:30"),
        ("'2027-01-02T00:00:00Z' | date_add(weeks=1)", "2027-01-09T00:00:00Z"),
        ("['2027-01-02' | strftime('%d/%m'), 0 | strftime('%Y')]", ["02/01", "1970"]),
        ("[' 007\n', '3.0', 2.0, '1e3', '9007199254740993'] | map('int')", [7, 3, 2, 1000, 9007199254740993]),
        ("['ff' | int(base=16), 'x' | int(5), '-.5' | float, 2.6 | round | int]", [255, 5, Decimal("-0.5"), 3]),
        ("rows.output | groupby('team') | first", ["blue", [{"id": 2, "team": "blue", "cost": 3}]]),
        ("rows.output | groupby('team') | map(attribute='list') | map('length')", [1, 2]),
        ("rows.output | map(attribute='team') | unique | reverse", ["blue", "red"]),
        ("(rows.output | max(attribute='id')).id", 3),
        ("[{'b': 1, 'a': 2} | items, {'b': 1, 'a': 2} | dictsort]", [[["b", 1], ["a", 2]], [["a", 2], ["b", 1]]]),
        ("[range(3) | batch(2), range(3) | slice(2, 0)]", [[[0, 1], [2]], [[0, 1], [2, 0]]]),
        ("[[1], [2]] | sum(start=[])", [1, 2]),
        ("[true | upper, 12 | replace(1, false), '%(k)s' | format(k=[true])]", ["TRUE", "false2", "[true]"]),
        ("{'q': 'a b', 'all': true} | urlencode", "q=a+b&all=true"),
        (r"['a\nb' | indent(1), 'a' | center(3), 'a b' | wordwrap(1)]", ["a\n b", " a ", "a\nb"]),
    ],
)
def test_results(evaluate, source, expected):
    assert repr(evaluate(source)) == repr(expected)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        *((f"{text} | int", "needs a number") for text in ("'abc'", "''", "'1_0'", "null", "[]")),
        *((f"{text} | float", "needs a number") for text in ("'abc'", "'nan'", "'inf'", "'1,5'")),
        ("'1e999' | float", "needs a number"),
        ("3.5 | int", "fraction"),
        ("'3.5' | int", "fraction"),
        ("'{' | from_json", "as JSON"),
        ("'[NaN]' | from_json", "not a JSON number"),
        ("a.output | from_json", "already a mapping"),
        ("raw.output | to_json", "bytes"),
        ("[{}, []] | to_csv", "one kind"),
        ("null | upper", "null"),
        ("[null] | join", "null"),
        ("null | map('upper')", "a list is needed"),
        ("['1'] | sum", "a number . text"),
        ("'soon' | date_add(days=1)", "not a date"),
        ("'2027-01-02' | date_add(day=1)", "the units are"),
        ("'2027-01-02' | date_add(days=1e9)", "too large"),
        ("'a' | matches('(')", "not a valid regular expression"),
        ("'%d' % 'x'", "needs a number"),
        ("'%9s' is odd", "a number is needed"),
        ("[1] | map('$' ~ 'get')", "no filter"),
    ],
)
def test_failures(evaluate, source, says):
    with pytest.raises(CallError, match=says):
        evaluate(source)


def awkward_texts():
    choose = random.Random(2)
    pieces = [*"aé \n\r\t'\",;:#-~$`\\\x85\u2028😀", "no", "null", "0755", "1e3", "12:30", "2027-01-02", "<<", "..."]
    return ["".join(choose.choices(pieces, k=choose.randint(0, 3))) for _ in range(500)]


def test_yaml_and_json_round_trip(evaluate):
    value = {text: [text, 10**20, Decimal("0.50"), None, True] for text in awkward_texts()}
    assert yaml.safe_load(evaluate("item | to_yaml", item=value)) == value
    assert evaluate("item | to_json | from_json", item=value) == value


def test_csv_round_trips(evaluate):
    rows = [[f"x{text}", "y"] for text in awkward_texts()]
    assert list(csv.reader(io.StringIO(evaluate("item | to_csv", item=rows), newline=""))) == rows


def test_quoted_words_round_trip(evaluate):
    assert shlex.split(evaluate("item | map('quote') | join(' ')", item=awkward_texts())) == awkward_texts()
