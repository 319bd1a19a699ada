from xml.etree import ElementTree

import pytest

WORKFLOW = "nodes: {a: {run: touch ran}}"
PASSING = "mocks: {a: {output: 1}}"


@pytest.mark.parametrize("paths", [[], ["w.test.yaml"], ["w.yaml"], [".", "w.test.yaml"]])
def test_each_case_runs_once_however_it_is_named(project, write_case, paths):
    write_case(WORKFLOW, PASSING)
    project.write(".hidden/x.test.yaml", "broken: [")
    result = project.cli("test", *paths)
    assert (result.code, result.out, result.err) == (0, "w.test.yaml\n  ✓ one\n\n1 passed, 0 failed\n", "")


def test_a_failed_case_is_shown_at_its_line(project, write_case):
    write_case(WORKFLOW, f"{PASSING}\nexpect: {{status: failed}}")
    result = project.cli("test")
    assert result.code == 1
    assert "✗ one (w.test.yaml:3)\n      status: expected failed, got succeeded\n" in result.out


@pytest.mark.parametrize(("paths", "cause"), [([], "found no *.test.yaml"), (["nope.test.yaml"], "no such file")])
def test_finding_no_test_is_refused(project, paths, cause):
    result = project.cli("test", *paths)
    assert result.code == 2
    assert cause in result.err


def test_one_broken_file_stops_every_case(project, write_case):
    write_case(WORKFLOW, PASSING)
    project.write("z.test.yaml", "workflow: w.yaml\ncases:\n  x: {mocks: {b: {output: 1}}}")
    result = project.cli("test")
    assert (result.code, result.out) == (2, "")
    assert "z.test.yaml:3:15: error: the workflow has no node or tool 'b'" in result.err


def test_paths_start_from_the_test_file_and_workflows_are_found_in_templates(project):
    project.write("yamldag.yaml", "")
    project.write("tests/data.txt", "hello")
    project.write(
        "templates/w.yaml",
        """
        inputs: {file: {type: string, format: path}}
        nodes:
          a:
            tool: file.read
            args:
              path: $<inputs.file>
        """,
    )
    project.write("tests/w.test.yaml", "workflow: w.yaml\ncases: {reads: {inputs: {file: data.txt}}}")
    assert project.cli("test").code == 0


def test_junit_is_valid_whatever_a_message_holds(project):
    project.write("w.yaml", WORKFLOW)
    project.write(
        "w.test.yaml",
        r"""
        workflow: w.yaml
        cases:
          fine: {mocks: {a: {output: 1}}}
          "<a> & \"b\" \x01":
            mocks: {a: {error: {kind: exit, message: "\0 \e[31m ]]> \uFFFF é 😀"}}}
        """,
    )
    result = project.cli("test", "--junit", "reports/junit.xml")
    root = ElementTree.parse(project.root / "reports/junit.xml").getroot()
    fine, broken = root.iter("testcase")
    assert (result.code, root.get("tests"), root.get("failures"), len(fine)) == (1, "2", "1", 0)
    assert broken.get("name") == r'<a> & "b" \x01'
    assert r"\x00 \x1b[31m ]]> \uffff é 😀" in broken.find("failure").text
    assert "\x1b" not in result.out


def test_a_junit_file_that_cannot_be_written_is_refused(project, write_case):
    write_case(WORKFLOW, PASSING)
    result = project.cli("test", "--junit", "w.yaml/junit.xml")
    assert result.code == 2
    assert "can't be written" in result.err
