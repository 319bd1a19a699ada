from decimal import Decimal

import pytest

from yamldag.core.errors import CallError

REFUSED = "limit|too deeply|too long"
WIDE = "('x' | center(1000000))"


@pytest.mark.parametrize(
    "source",
    [
        "range(10 ** 9)",
        "range(10 ** 30) | length",
        "9 ** (9 ** 9)",
        "10 ** 4000 * 10 ** 4000",
        "[0] * 10 ** 9",
        "[[0] * 10000] * 10000",
        f"[{WIDE}] * 1000",
        "'%999999999d' % 1",
        "'%.999999999f' | format(1)",
        "'x' | center(10 ** 9)",
        "'x' | indent(10 ** 9)",
        f"{WIDE} | replace(' ', '\n') | indent(1000, blank=true)",
        "[1] | batch(10 ** 9, 0)",
        "[1] | slice(10 ** 9)",
        "1 | round(-999999999)",
        "[1] | to_json(10 ** 9)",
        f"range(1000) | join({WIDE})",
        f"{WIDE} | replace('', {WIDE})",
        f"{WIDE} | replace(' ', 'x') | wordwrap(1, wrapstring={WIDE})",
        "range(200000) | map('center', 1000000)",
        "'x' | matches('(x{9999}){9999}')",
        f"'{'a' * 60}!' | matches('^(a|aa)+$')",
    ],
    ids=lambda source: source[:40],
)
def test_runaway_expressions_are_refused(evaluate, source):
    with pytest.raises(CallError, match=REFUSED):
        evaluate(source)


@pytest.mark.parametrize(
    "text",
    [
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
        "{% for i in range(1000) %}" + "x" * 1_000_000 + "{% endfor %}",
        "{% set x = 'x' %}" + "{% set x = x ~ x %}" * 60,
        "{% set x = 'x' %}" + "{% set x %}{{ x }}{{ x }}{% endset %}" * 60,
        "{% set x = [1] %}" + "{% set x = x + x %}" * 60,
        "{% set x = [1] %}" + "{% set x = [x, x] %}" * 60,
        "{% set x = 9 %}" + "{% set x = x * x %}" * 60,
        "{% set x = '\"' %}" + "{% set x = x | to_json %}" * 60,
    ],
    ids=lambda text: text[:60],
)
def test_runaway_templates_are_refused(render, text, monkeypatch):
    # A smaller budget runs out sooner, by the same charges.
    monkeypatch.setattr("yamldag.language.jinja.values.MAX_STEPS", 200_000)
    with pytest.raises(CallError, match=REFUSED):
        render(text)


def test_a_large_range_works(evaluate):
    assert len(evaluate("range(200000)")) == 200_000


def test_a_large_report_works(render):
    table = [{"id": number, "name": "x", "cost": Decimal("1.5")} for number in range(200_000)]
    text = "{% for row in table %}{{ loop.index }} {{ row.id }} {{ row.name | upper }} {{ row.cost * 2 }}\n{% endfor %}"
    assert render(text, table=table).endswith("200000 199999 X 3.0\n")


def test_more_data_allows_more_work(render):
    text = "{% for i in range(60) %}{% for x in table %}{% endfor %}{% endfor %}done"
    assert render(text, table=[0] * 87_000) == "done"
