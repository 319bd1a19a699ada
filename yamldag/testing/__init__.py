"""Workflow tests: `*.test.yaml` files, whose cases run on mocks and virtual time."""

from yamldag.testing.judging import junit_xml
from yamldag.testing.model import Suite, Verdict
from yamldag.testing.reading import check_test_file, load_suites
from yamldag.testing.running import run_case

__all__ = ["Suite", "Verdict", "check_test_file", "junit_xml", "load_suites", "run_case"]
