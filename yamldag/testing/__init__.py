"""Workflow tests: `*.test.yaml` files, whose cases run on mocks and virtual time."""

from yamldag.testing.judging import CaseVerdict, junit_xml
from yamldag.testing.reading import Suite, check_test_file, load_suites
from yamldag.testing.running import run_case

__all__ = ["CaseVerdict", "Suite", "check_test_file", "junit_xml", "load_suites", "run_case"]
