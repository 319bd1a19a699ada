"""Verdicts as JUnit XML, which CI systems read."""

import re
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from yamldag.testing.model import Verdict

# XML has no way to write these, not even as character references.
NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(verdicts: Mapping[str, Sequence[Verdict]]) -> bytes:
    """`verdicts` go by test file."""
    root = Element("testsuites", _totals("yamldag", [verdict for each in verdicts.values() for verdict in each]))
    for file, of_file in verdicts.items():
        suite = SubElement(root, "testsuite", _totals(file, of_file))
        suite.extend([_test_case(file, verdict) for verdict in of_file])
    indent(root)
    text = NOT_XML.sub(lambda match: ascii(match[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _totals(name: str, verdicts: Sequence[Verdict]) -> dict[str, str]:
    return {
        "name": name,
        "tests": str(len(verdicts)),
        "failures": str(sum(bool(verdict.failures) for verdict in verdicts)),
        "errors": "0",
        "time": f"{sum(verdict.seconds for verdict in verdicts):.3f}",
    }


def _test_case(file: str, verdict: Verdict) -> Element:
    element = Element("testcase", name=verdict.case.name, classname=file, file=file, time=f"{verdict.seconds:.3f}")
    if verdict.failures:
        SubElement(element, "failure", message=" ".join(verdict.failures[0].split())).text = verdict.account
    return element
