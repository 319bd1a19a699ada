import csv
import io
import random

import pytest

from yamldag.document import convert_columns, parse_csv, parse_json

ROWS = [{"name": "A", "n": "1"}, {"name": "B", "n": "2"}]


@pytest.mark.parametrize(
    "text",
    [
        "name,n\nA,1\nB,2",
        "\ufeffname;n\r\nA;1\r\n\r\n;\r\nB;2\r\n",
        "name\tn\nA\t1\nB\t2\n",
        "sep=|\nname|n\nA|1\nB|2\n",
        '\n"name", "n"\n"A", "1"\nB,2\n',
        "name,n,,\nA,1,,\nB,2,,\n",
        "Sales report\nname,n\nA,1\nB,2\n",
        "Sales report;\n;\nname;n\nA;1\nB;2\n",
        "Sales report\nMarch\n\nname\tn\nA\t1\nB\t2\n",
    ],
)
def test_csv_as_people_save_it(text):
    assert parse_csv(text) == ROWS


def test_csv_edges():
    assert parse_csv("") == parse_csv("a,b\n") == []
    assert parse_csv("note\nx; y\nz\n") == [{"note": "x; y"}, {"note": "z"}]
    assert parse_csv("a;b, net\nx;1,5\n") == [{"a": "x", "b, net": "1,5"}]
    assert parse_csv(',a\n0,5" disk\n') == [{"": "0", "a": '5" disk'}]
    assert parse_csv(f'a,b\n"{"x" * 200_000}\r\n""",\n') == [{"a": "x" * 200_000 + '\n"', "b": ""}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('a,b\n"1\n1",2\n3\n', "line 4 has 1 cell"),
        ("a;b\n1;2\n1;2;3\n", "line 3 has 3 cells"),
        ("a,a\n1,2\n", "line 1.*duplicate column 'a'"),
        ('a,b\n1,"2\n', "line 2.*never closed"),
        ("name\nSmith, Ann\nDoe, Jo\n", "title"),
        ("amount\n1,5\n2,5\n", "one column"),
        ("Sales, March\nname,n,price\nA,1,2\n", "title"),
    ],
)
def test_csv_that_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        parse_csv(text)


def test_csv_reads_what_the_standard_library_writes():
    chance = random.Random(5)
    for _ in range(300):
        rows = [{name: "x" + "".join(chance.choices(',;\t"\n é', k=3)) for name in "abc"} for _ in range(3)]
        file = io.StringIO()
        writer = csv.DictWriter(file, "abc", delimiter=chance.choice(",;\t"), quoting=chance.choice([0, 1]))
        writer.writeheader()
        writer.writerows(rows)
        assert parse_csv(file.getvalue()) == rows


COLUMNS = {
    "$defs": {"row": {"properties": {"n": {"type": ["number", "null"]}, "ok": {"type": "boolean"}}}},
    "items": {"$ref": "#/$defs/row"},
}


def test_columns_are_converted():
    rows = parse_csv("id,n,ok\n007,1.5,Yes\n,,false\n")
    assert convert_columns(rows, COLUMNS) == [{"id": "007", "n": 1.5, "ok": True}, {"id": "", "n": None, "ok": False}]


@pytest.mark.parametrize("cell", ["1,5", "1.234,50", "1,234", "1 234"])
def test_a_number_with_separators_is_never_guessed(cell):
    with pytest.raises(ValueError, match=f"row 2, column 'n': '{cell}'.*decimal point"):
        convert_columns([{"n": "1"}, {"n": cell}], COLUMNS)


def test_json():
    assert parse_json('\ufeff{"a": [1e3, "\\ud83d\\ude00", "\\\\ud83d"]}\r\n') == {"a": [1000.0, "😀", "\\ud83d"]}


@pytest.mark.parametrize(
    "bad",
    ["NaN", "-Infinity", "1e999", "9" * 5000, '"\\ud83d"', "[" * 100 + "]" * 100, "[" * 99_999, "secret"],
    ids=len,
)
def test_json_that_is_refused(bad):
    with pytest.raises(ValueError, match=r"^line 2, column \d+: ") as caught:
        parse_json(f'["secret",\n{bad}]')
    assert "secret" not in str(caught.value)
