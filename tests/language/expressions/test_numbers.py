"""Exact arithmetic, and the order of texts that look like numbers."""

import decimal
import random
from decimal import Decimal

import pytest

from yamldag.core.errors import CallError
from yamldag.core.values import to_text


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("0.1 + 0.2", "0.3"),
        ("0.1 + 0.2 == 0.3", "true"),
        ("(19.99 * 100) | int", "1999"),
        ("[0.1, 0.2, 19.70] | sum", "20.00"),
        ("[19.90, -19.90, 1_000.50, 5e-9, 1e3]", "[19.90, -19.90, 1000.50, 0.000000005, 1000]"),
        ("0.0000001 * 0.01 ~ ''", "0.000000001"),
        ("[2 / 3, 6 / 2, 100 / 0.1, 10.00 / 4]", f"[0.{'6' * 33}7, 3, 1000, 2.50]"),
        ("[-7.5 // 2, -7.5 % 2, 7.5 % -2, 0.3 % 0.1]", "[-4, 0.5, -0.5, 0.0]"),
        ("[1.1 ** 2, 2 ** -2, 0.0 ** 0, 2 ** 2.0, (2 ** 0.5) | round(4)]", "[1.21, 0.25, 1, 4, 1.4142]"),
        ("((1 + 0.05 / 12) ** 360) | round(6)", "4.467744"),
        (f"[-(0.{'7' * 40}), -0.{'7' * 40} | abs]", f"[-0.{'7' * 40}, 0.{'7' * 40}]"),
        ("[0.00 * -1, -0.001 | round(2), '%.2f' % -0.001]", '[0.00, 0.00, "0.00"]'),
        ("[2.675, -2.675, 1.005, 5] | map('round', 2)", "[2.68, -2.68, 1.01, 5.00]"),
        ("[2.5 | round, 2.5 | round(0, 'even'), 1250 | round(-2), 0.1 | round(9)]", "[3, 2, 1300, 0.100000000]"),
        ("[19.99 | round(2, 'floor'), 1.10 | round(2, 'ceil'), -1.001 | round(2, 'floor')]", "[19.99, 1.10, -1.01]"),
        ("['19.90', ' 100 ', '5e-05', 5] | map('float')", "[19.90, 100, 0.00005, 5.0]"),
        ("'%.2f %s %d' | format(2.675, 0.00000001, 3.0)", "2.68 0.00000001 3"),
        ("'%.2f' % 12345678901234567.89", "12345678901234567.89"),
        ("[0.3 is divisibleby(0.1), -3.0 is odd, 1.5 is float, 1.5 is number]", "[true, true, true, true]"),
        ("[1.50, 1.5, 1] | unique", "[1.50, 1]"),
        ("[[1.50] | tojson, [1.50] | to_yaml, [[1.50]] | to_csv]", '["[1.50]", "- 1.50\\n", "1.50\\n"]'),
        ("['[1.50]' | from_json, '1.50' | from_yaml, {1.50: 1}]", '[[1.50], 1.50, {"1.50": 1}]'),
        ("[1.5 | strftime('%S.%f'), '2027-01-02' | date_add(hours=1.5)]", '["01.500000", "2027-01-02T01:30:00"]'),
    ],
)
def test_results(evaluate, source, text):
    with decimal.localcontext(prec=3, rounding=decimal.ROUND_DOWN, capitals=0):
        assert to_text(evaluate(source)) == text


@pytest.mark.parametrize(
    ("source", "says"),
    [
        *((f"1.5 {sign} 0.0", "division by zero") for sign in ("/", "//", "%")),
        ("0.0 ** -1", "division by zero"),
        ("9.9 ** 1e300", "too large"),
        ("1.5 | round(2, 'up')", "common, floor, ceil, even"),
        ("1.5 | round(0.5)", "whole number"),
        ("-'1.5'", "a number is needed"),
        ("1.5 < '2'", "can't compare a number with text"),
    ],
)
def test_failures(evaluate, source, says):
    with pytest.raises(CallError, match=says):
        evaluate(source)


def test_a_template_calculates_exactly_in_long_loops(render):
    text = """{% macro vat(net, rate=0.19) %}{{ (net * (1 + rate)) | round(2) }}{% endmacro %}{{ vat(42.50) }}
    {%- set v = namespace(debt=1000) %}
    {%- for _ in range(360) %}{% set v.debt = v.debt * (1 + 0.05 / 12) %}{% endfor %} {{ v.debt | round(2) }}"""
    assert render(text) == "50.58 4467.74"


def test_formats_are_pythons_wherever_a_float_is_exact(evaluate):
    chance = random.Random(1)
    for _ in range(500):
        # With this many places, the last of which is 5, no precision below meets a half.
        number = chance.choice([-1, 1]) * (chance.randrange(2**30) * 2 + 1) / 2 ** chance.randint(20, 45)
        flags = "".join(chance.sample("0 +-", chance.randint(0, 2))) + chance.choice(["", "3", "14"])
        pattern = f"%{flags}{chance.choice(['', '.0', '.2', '.7'])}{chance.choice('feEgG')}"
        if float(pattern % number):
            assert evaluate("item[0] % item[1]", item=[pattern, Decimal(number)]) == pattern % number


@pytest.mark.parametrize(
    "source",
    [
        *(f"'9.50' {sign} '100.00'" for sign in ("<", "<=", ">", ">=")),
        *(f"['9.50', '100.00'] | {name}" for name in ("sort", "sort(reverse=true)", "min", "max")),
        *(f"[{{'n': '9'}}, {{'n': '10'}}] | {name}(attribute='n')" for name in ("sort", "min", "max")),
        "['-1', '-2', ''] | sort",
        "'1' < '2' < '10'",
        "'1.5' < '1.50'",
        "['9'] | select('gt', '10')",
        "[['a', '9'], ['a', '10']] | sort",
        "{'a': '9', 'b': '10'} | dictsort(by='value')",
    ],
)
def test_text_is_not_put_in_an_order_that_its_numbers_contradict(evaluate, source):
    with pytest.raises(CallError, match=r"are text.*\| float"):
        evaluate(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("['010', '002', 'b', 'A'] | sort", ["002", "010", "A", "b"]),
        ("['1.50', '1.5'] | sort", ["1.5", "1.50"]),
        ("['9', '10', '99'] | max", "99"),
        ("'2027-01-09' < '2027-01-10' <= '2027-01-10'", True),
        ("['9.50', '100.00'] | map('float') | max", 100),
        ("['aB3x', 'Ab3X', 'aB3x'] | unique", ["aB3x", "Ab3X"]),
        ("['a', 'A'] | unique(case_sensitive=false)", ["a"]),
        ("[{'k': 'a'}, {'k': 'A'}] | groupby('k') | map(attribute='grouper')", ["A", "a"]),
    ],
)
def test_allowed_text_orderings(evaluate, source, expected):
    assert evaluate(source) == expected
