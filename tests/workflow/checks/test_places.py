"""A diagnostic names the file, line and words that its author typed."""

import pytest

WITH_A_TEMPLATE = "nodes:\n  a: {run: echo}\n  page: {tool: template, args: {file: pages/main.j2}}"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("file", ["main.j2", "part.j2"])
@pytest.mark.parametrize(
    ("line", "column", "code"),
    [("{{ a.output | uper }}", 15, "unknown-filter"), ("x {{ a.outptu }}", 8, "unknown-member")],
)
def test_a_mistake_in_a_template_is_shown_in_its_own_file(project, line_end, file, line, column, code):
    project.write("pages/main.j2", "{% include 'part.j2' %}")
    project.write(f"pages/{file}", line_end.join(["one", "two", line]).encode())
    [found] = project.problems(WITH_A_TEMPLATE)
    assert (found.file, found.line, found.column, found.code) == (f"pages/{file}", 3, column, code)
    assert found.source_line == line


@pytest.mark.parametrize(("written", "name"), [("2xx", "expect"), ("[2xx]", "expect[0]"), ("[1, 2xx]", "expect[1]")])
def test_an_index_is_shown_only_if_it_was_typed(project, written, name):
    [found] = project.problems(f"nodes:\n  a: {{run: echo, args: {{expect: {written}}}}}")
    assert found.message.startswith(f"{name}: ")


def test_text_right_after_a_closing_quote_is_not_dropped_as_a_comment(project):
    [found] = project.problems('nodes:\n  a:\n    run: "echo Build "#12')
    assert (found.code, found.line, found.column) == ("yaml-syntax", 3, 23)
    assert project.problems('nodes:\n  a:\n    run: "echo Build" #12') == []
