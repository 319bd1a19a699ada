import textwrap

import pytest

from yamldag.testing import load_suites, run_case


@pytest.fixture
def write_case(project):
    """Write a workflow, and a test file with one case whose first line is line 4."""

    def write(workflow, case):
        project.write("w.yaml", workflow)
        body = textwrap.indent(textwrap.dedent(case).strip("\n"), "    ")
        return project.write("w.test.yaml", f"workflow: w.yaml\ncases:\n  one:\n{body}\n")

    return write


@pytest.fixture
def account(write_case):
    """Run one case, and return its failure message, which is empty if it passed."""

    def run(workflow, case):
        [suite] = load_suites([write_case(workflow, case)])
        return run_case(suite.loaded, suite.cases[0]).details

    return run
