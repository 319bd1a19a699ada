"""An error in an ordinary file names its true cause."""

import gzip

import pytest


@pytest.mark.parametrize(
    ("data", "keys", "cause"),
    [
        (gzip.compress(b"a\n1\n"), "args: {path: data}", "compressed with gzip"),
        (gzip.compress(b"a\n1\n"), "args: {path: data, encoding: binary}, parse: csv", "compressed with gzip"),
        (b"PK\x03\x04\xff", "args: {path: data}", "Excel workbook"),
        ("a".encode("utf-16"), "args: {path: data}", "is UTF-16 text"),
    ],
    ids=range(4),
)
def test_a_file_that_is_not_utf8_text(project, data, keys, cause):
    project.write("data", data)
    assert cause in project.run(f"nodes: {{a: {{tool: file.read, {keys}}}}}").nodes["a"].error["message"]


def test_csv_options_reach_the_reader(project):
    project.write("data", "Title\n01/02/2027|12.000\n")
    report = project.run("""
        nodes:
          a:
            tool: file.read
            args: {path: data}
            parse:
              csv: {delimiter: '|', decimal: ',', dates: '%d/%m/%Y', columns: [day, total], skip: 1}
            returns: {items: {properties: {day: {format: date}, total: {type: number}}}}
    """)
    assert report.nodes["a"].output == [{"day": "2027-02-01", "total": 12000}]


@pytest.mark.parametrize("option", ["dates: '%d/%M/%Y'", "dates: DD/MM/YYYY", r"delimiter: '\t'", "decimal: ';'"])
def test_a_bad_csv_option_is_found_before_the_run(project, option):
    [problem] = project.problems(f"nodes: {{a: {{run: date, parse: {{csv: {{{option}}}}}}}}}")
    assert problem.code == "bad-value" and problem.hint
