import ast
import re

import pytest
from support.golden import CASES, NEWCOMERS, PAGE, REGENERATE, ROOT, TOPICS, page, play, read_cases

CODES = [case for name in TOPICS for case in read_cases(CASES / name)]
MISTAKES = read_cases(NEWCOMERS)
# What makes a diagnostic, with the position of the code among its arguments.
MAKERS = {
    **dict.fromkeys(("error", "warn", "report", "ExpressionError", "Mistake"), 0),
    **dict.fromkeys(("Flaw", "_at", "Problem", "_expected", "InputProblem"), 1),
    "diagnostic": 2,
    "Diagnostic": 4,
}
# A model gets the messages of these, without the code.
TOLD_TO_A_MODEL = ["model-limit"]
CODE = re.compile(r"[a-z]+(?:-[a-z]+)*")


def codes_in_the_source():
    for path in (ROOT / "yamldag").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            for value in code_expressions(node):
                if (
                    isinstance(value, ast.Constant)
                    and CODE.fullmatch(str(value.value))
                    and isinstance(value.value, str)
                ):
                    yield value.value


def code_expressions(node):
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            given = node.args[MAKERS[name] :][:1] if name in MAKERS else []
            return [*given, *(each.value for each in node.keywords if each.arg == "code")]
        case ast.Assign(targets=[ast.Tuple(elts=[ast.Name(id="code"), *_])], value=ast.Tuple(elts=[first, *_])):
            return [first]
        case ast.Constant(value=str(text)) if text.startswith("unknown-") and text != "unknown-":
            return [node]
    return []


def reported(case):
    return re.findall(r"(?m)^\S.* \[([a-z-]+)\]$", case.output)


@pytest.mark.parametrize("case", CODES + MISTAKES, ids=lambda case: case.name)
def test_the_output_is_as_recorded(case, tmp_path):
    assert play(case, tmp_path).output == case.output, f"if the change is meant, run {REGENERATE}"


def test_every_code_has_one_pair_that_shows_it():
    names = [case.name for case in CODES]
    assert sorted(set(codes_in_the_source()) - set(names)) == [], f"add a case under {CASES}, and run {REGENERATE}"
    assert len(names) == len(set(names))
    assert [case.name for case in CODES if set(reported(case)) != {case.name}] == TOLD_TO_A_MODEL


def test_the_page_is_current():
    assert PAGE.read_text() == page(), f"run {REGENERATE}"


def test_a_newcomers_mistake_is_reported_once_with_its_fix():
    assert len(MISTAKES) >= 30
    assert [case.name for case in MISTAKES if len(reported(case)) != 1 or "hint: " not in case.output] == []
