import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from yamldag.core.errors import CallError
from yamldag.core.values import Blob
from yamldag.language.expressions import MissingOutput, parse_text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a.output.items", [1, 2]),
        ("a.output.items.0 + a.output.items[-1]", 3),
        ("a.output[200]", "ok"),
        ("a.output.content-type", "json"),
        ("inputs.dry-run and true", True),
        ("a.output.n-1", 2),
        ("a.output.n-type.output", 2),
        ("a.output.n-fetch-data.output", 1),
        ("a.output.n-inputs.n", -7),
        ("inputs.n-item", 6),
        ("rows.output|length-fetch-data.output", 1),
        ("step-1.output-1", 4),
        ("हिन्दी-नाम.output + loop.output", 15),
        ("'fetch-data.output'", "fetch-data.output"),
        ("[null, none, None, a.error is null, a.error is not None]", [None, None, None, True, False]),
        ("a.output.x.y[0] | default(1)", 1),
        ("a.output.nothing | default(1)", 1),
        ("a.error.message | d('')", ""),
        ("0 | default(1)", 0),
        ("gone.output.x | default(1)", 1),
        ("item | default(gone.output)", 4),
        ("gone.output | default(a.output.x) | default(2)", 2),
        ("([] | first).name | default(1)", 1),
        ("[gone.output is defined, a.output.nothing is defined, env.X is undefined]", [False, True, True]),
        ("gone.output if gone.status == 'success' else 0", 0),
        ("gone.output is defined and gone.output > 1", False),
        ("rows.output | map(attribute='cost', default=0)", [2, 3, 0]),
        ("rows.output | map(attribute='cost') | map('default', 0)", [2, 3, 0]),
        ("rows.output | map(attribute='cost') | select('defined')", [2, 3]),
        ("rows.output | selectattr('cost', 'defined') | sum(attribute='cost')", 5),
        ("big.output | lines", ["one", "two"]),
        ("big", {"output": "one\ntwo\n", "status": "success", "error": None}),
        ("(1, 2) == [1, 2]", True),
        ("{1: (2, range(2))}", {"1": [2, [0, 1]]}),
        ("'v' ~ inputs.version ~ true ~ ['é']", 'v3.10true["é"]'),
        ("[inputs.version, inputs.version | string] | join(' ')", "3.10 3.10"),
        ("'%s %03d %.1f%%' % (true, 7, 2)", "true 007 2.0%"),
        ("[1] * 2 + [3]", [1, 1, 3]),
        ("2 + 3 * 4 - 2 ** 3 // 3", 12),
        ("a.output.text[::-1]", "ih"),
        ("sly.output ~ ''", "<b>$<a.output> {{ 7 * 7 }}"),
        pytest.param(" + ".join(["item"] * 1000), 4000, id="long sum"),
        pytest.param(" or ".join(["false"] * 1000 + ["item"]), 4, id="long or"),
    ],
)
def test_values(evaluate, source, expected):
    assert repr(evaluate(source)) == repr(expected)


@pytest.mark.parametrize(
    "source",
    [
        *("{}", "[{}]", "{{'k': {}}}", "{} == 1", "1 != {}", "{} is none", "not {}", "{} or 1", "1 in [{}]", "-{}"),
        *("{} ~ ''", "{} | length", "{} | to_json", "[1] | join({})", "null | default({})", "1 if {} else 2"),
        *("a.output[{}] | default(1)", "range({})", "[{}] | length", "{}[1:]", "[1] | map('default', {})"),
    ],
)
def test_using_a_missing_value_fails(evaluate, source):
    with pytest.raises(CallError, match=r"a.output has no key 'txet'; did you mean 'text'\? the keys are: n, text"):
        evaluate(source.format("a.output.txet"))
    with pytest.raises(MissingOutput, match=r"gone.output has no value: it was skipped") as caught:
        evaluate(source.format("gone.output"))
    assert caught.value.absent.skipped


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("gone", "gone.output has no value"),
        ("[gone]", "gone.output has no value"),
        ("nobody.output", "nothing is named 'nobody'"),
        ("no-body.output + 1", "nothing is named 'no-body'"),
        ("fetch-data.output.x + 1", "fetch-data.output is a number"),
        ("a.output.items[5]", "its length is 2"),
        ("a.output.keys", "has no key 'keys'"),
        ("a.output.text.upper", "is text"),
        ("''.__class__", "is text"),
        ("rows.output | map(attribute='cost') | length", "an item has no key 'cost'"),
        ("rows.output | map(attribute='__class__')", "no key"),
        ("rows.output | selectattr('cost', 'gt', 1)", "no key 'cost'"),
        ("rows.output | rejectattr('cost')", "no key 'cost'"),
        ("rows.output | sort(attribute='cost')", "no key 'cost'"),
        ("[[] | first]", "no first item"),
        ("1 if false", "else"),
        ("1 / 0", "division by zero"),
        ("1.5 ** 100000", "too large"),
        ("(-1) ** 0.5", "real number"),
        ("'1' + 1", "text + a number"),
        ("'5' * 2", "can't be multiplied"),
        ("2 * '5'", "can't be multiplied"),
        ("'5' > 2", "can't compare text with a number"),
        ("item | length", "a number has no length"),
        ("'a' ~ null", "null"),
        ("1 in null", "got null"),
        ("range", "nothing is named"),
        ("'a' | split(*[1, 2, 3])", "wrong arguments"),
    ],
)
def test_failures_name_the_expression_and_the_cause(evaluate, source, says):
    with pytest.raises(CallError) as caught:
        evaluate(source)
    assert caught.value.kind == "reference"
    assert source in caught.value.message
    assert says in caught.value.message


def test_the_environment_is_not_listed(evaluate):
    with pytest.raises(CallError, match="did you mean 'HOME'") as caught:
        evaluate("env.HOEM")
    assert "PRIVATE" not in caught.value.message


def test_a_blob_stays_unread_at_the_end_of_a_plain_path(parse, scope):
    assert isinstance(parse("big.output").evaluate_lazily(scope), Blob)
    assert parse("big.output").evaluate(scope) == "one\ntwo\n"


def test_values_in_longer_text(parse, scope):
    sources = ("a.output.text", "inputs.dry-run", "inputs.version", "a.output.items")
    assert [parse(source).text(scope) for source in sources] == ["hi", "true", "3.10", json.dumps([1, 2])]


@pytest.mark.parametrize(("source", "says"), [("a.output.nothing", "null"), ("raw.output", "bytes")])
def test_values_refused_in_longer_text(parse, scope, source, says):
    with pytest.raises(CallError, match=says):
        parse(source).text(scope)


def test_threads_share_an_expression():
    (expression,) = parse_text("$<range(500) | sum + item>", ())
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda item: expression.evaluate({"item": item}), range(100)))
    assert totals == [124750 + item for item in range(100)]
