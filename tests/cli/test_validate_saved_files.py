"""Files as people save and paste them give the clean file's result, or a message that names the cause."""

import pytest

from yamldag.document import parse_output

TOTALS = {"items": {"required": ["order"], "properties": {"total": {"type": "number"}}}}


@pytest.mark.parametrize(
    ("text", "words", "place"),
    [
        ("```yaml\nnodes: {a: {run: echo}}\n```\n", "code fence", (1, 1)),
        ("name:\xa0x\n\nnodes: {a: {run: echo}}\n", "no-break space", (1, 6)),
        ("nodes:\n  a:\n    run: echo\n    timeout:\xa05\n    retry: 1\n", "no-break space", (4, 13)),
    ],
)
def test_what_came_along_with_pasted_yaml_is_named(project, text, words, place):
    [found] = project.problems(text)
    assert words in found.message and (found.line, found.column) == place


@pytest.mark.parametrize(
    ("text", "words"),
    [("[1,\n]", "trailing comma"), ("// note\n[]", "no comments"), ("```json\n[]\n```", "code fence")],
)
def test_what_json_does_not_allow_is_named(text, words):
    with pytest.raises(ValueError, match=words):
        parse_output("json", text, None)


def parse_csv(text, schema=None):
    return parse_output("csv", text, schema)


def test_spaces_after_a_delimiter_are_data_unless_the_header_has_them_too():
    assert parse_csv('id, status, note\n1, paid, " a, b"\n2, open, c\n') == [
        {"id": "1", "status": "paid", "note": " a, b"},
        {"id": "2", "status": "open", "note": "c"},
    ]
    assert parse_csv("id,status\n1, paid\n") == [{"id": "1", "status": " paid"}]


def test_a_declared_column_is_found_in_any_case_unless_two_would_do():
    assert parse_csv("ORDER,Total,Note\n1,2.5,x\n", TOTALS) == [{"order": "1", "total": 2.5, "Note": "x"}]
    assert parse_csv("Total,TOTAL\n1,2\n", TOTALS) == [{"Total": "1", "TOTAL": "2"}]


@pytest.mark.parametrize(
    "keys",
    ["foreach: a, b", "matrix:\n      os: linux, macos", "tags: payment, eu", "parse: {csv: {columns: 'a, b'}}"],
    ids=["foreach", "matrix", "tags", "columns"],
)
def test_a_list_without_its_brackets_is_not_one_item(project, keys):
    [found] = project.problems(f"nodes:\n  a:\n    run: date\n    {keys}\n")
    assert found.severity == "error" and "[a, b]" in found.hint


@pytest.mark.parametrize("number", ["1,080.25", "120,50", "1.234.567"])
def test_a_number_with_separators_in_an_input_gets_its_fix(project, number):
    [found] = project.problems(f"inputs:\n  n:\n    type: number\n    default: {number}\nnodes: {{a: {{run: date}}}}")
    assert "decimal point" in found.hint
