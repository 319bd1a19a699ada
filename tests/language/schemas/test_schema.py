import copy
import random
import subprocess
import sys
from decimal import Decimal

import pytest

from yamldag.core.time import DURATION_HINT
from yamldag.core.values import Blob, ParameterizedText
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_document
from yamldag.language.schemas.schema import Schema, format_schema
from yamldag.language.schemas.subschema import Mismatch
from yamldag.language.schemas.user_schema import check_schema

TEXT, WHOLE, NUMBER, FLAG = ({"type": name} for name in ("string", "integer", "number", "boolean"))
TEXTS = {"type": "array", "items": TEXT}
DURATION = {"type": ["number", "string"], "format": "duration"}
RETRY = {"anyOf": [WHOLE, {"type": "object", "properties": {"times": WHOLE}, "additionalProperties": False}]}


def conform(schema, text, **how):
    found = []
    document = parse_document(text, "w", found)
    before = copy.deepcopy(document.value)
    value = Schema(schema).conform(document.value, Place(document, (), found), defer=lambda text: "$<" in text, **how)
    assert document.value == before
    return value, found


def under_key(schema):
    return {"$defs": {"flag": FLAG}, "properties": {"a": schema}}


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (FLAG, "YES", True),
        (FLAG, "'false'", False),
        ({"$ref": "#/$defs/flag"}, "oFF", False),
        (WHOLE, "'5'", 5),
        (WHOLE, "0755", 755),
        (WHOLE, "'5.0'", 5),
        (NUMBER, "1e3", 1000),
        ({"const": 1}, "'1'", 1),
        (TEXT, "3.10", "3.10"),
        (TEXT, "True", "True"),
        (TEXT, "~", "~"),
        (TEXTS, "TRUE", ["TRUE"]),
        (TEXTS, "[1, null, x]", ["1", "null", "x"]),
        (TEXTS, "$<x>", "$<x>"),
        ({"type": ["boolean", "string"]}, "yes", "yes"),
        ({"anyOf": [TEXTS, TEXT]}, "5", "5"),
        ({"oneOf": [TEXTS, {"type": "object"}]}, "5", ["5"]),
        ({"type": "array", "items": under_key(FLAG)}, "{a: no}", [{"a": False}]),
        ({"additionalProperties": TEXT}, "{x: 1, y: }", {"x": "1", "y": ""}),
        ({"patternProperties": {"^n": WHOLE}}, "{n: '1', m: '1'}", {"n": 1, "m": "1"}),
        (RETRY, "'2'", 2),
        (RETRY, "{times: '2'}", {"times": 2}),
        (RETRY, "{times: $<n>}", {"times": "$<n>"}),
        (DURATION, "1.50", Decimal("1.50")),
    ],
)
def test_conversion(schema, text, expected):
    value, found = conform(under_key(schema), f"a: {text}")
    assert (found, value["a"], type(value["a"])) == ([], expected, type(expected))


@pytest.mark.parametrize("schema", [TEXT, TEXTS, RETRY, {"type": "object"}])
def test_an_empty_optional_section_is_dropped(schema):
    assert conform(under_key(schema), "a:") == ({}, [])
    assert conform(under_key(schema), '{"a": null}') == ({}, [])


@pytest.mark.parametrize(
    ("schema", "text", "code", "words"),
    [
        (WHOLE, "'1.5'", "wrong-type", "a: expected a whole number (integer), got '1.5'"),
        (NUMBER, "nan", "wrong-type", "expected a number"),
        (NUMBER, "1e999", "wrong-type", "expected a number"),
        (TEXTS, "[echo a: b]", "wrong-type", "put it in quotes"),
        ({**WHOLE, "minimum": 1}, "'0'", "bad-value", "expected at least 1, got 0"),
        ({"enum": ["stop", "degrade"]}, "degrad", "bad-value", "did you mean 'degrade'?"),
        ({**TEXT, "format": "date"}, "2027-02-30", "bad-value", "a date"),
        (DURATION, "5 mins", "bad-value", DURATION_HINT),
        (DURATION, "-1", "bad-value", DURATION_HINT),
        ({"anyOf": [DURATION, {"const": "none"}]}, "never", "bad-value", "a duration or 'none'"),
        ({"$ref": "#/$defs/flag", "x-hint": "say yes"}, "maybe", "wrong-type", "say yes"),
        (RETRY, "{time: 2}", "unknown-key", "did you mean 'times'?"),
        (RETRY, "[1]", "wrong-type", "or a mapping"),
        ({"required": ["b"]}, "{}", "missing-key", "'b' is missing"),
        ({"propertyNames": {"pattern": "^[a-z]+$"}}, "{B: 1}", "bad-key", "'B'"),
        ({"if": {"required": ["b"]}, "then": {"required": ["c"]}}, "{b: 1}", "missing-key", "'c'"),
        ({"oneOf": [WHOLE, NUMBER]}, "1", "bad-value", "'oneOf'"),
        ({"not": TEXT}, "x", "bad-value", "'not'"),
    ],
)
def test_a_mismatch_is_reported_once(schema, text, code, words):
    _, [found] = conform(under_key(schema), f"a: {text}")
    assert found.code == code
    assert words in str(found)


def test_unknown_keys():
    schema = {
        "properties": {"nodes": {}},
        "required": ["nodes"],
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
        "x-aliases": {"steps": "nodes", "on": "write a schedule"},
    }
    _, found = conform(schema, "x-a: 1\nsteps: 1\non: 1\nzzz: $<x>", what="argument")
    assert [(each.line, each.column, each.message, each.hint) for each in found] == [
        (2, 1, "unknown argument 'steps'", "did you mean 'nodes'?"),
        (3, 1, "unknown argument 'on'", "write a schedule"),
        (4, 1, "unknown argument 'zzz'", "the arguments are: nodes"),
    ]


def never_read():
    raise AssertionError("the blob was read")


@pytest.mark.parametrize("schema", [{}, True, TEXT, {**TEXT, "format": "path"}, {**TEXTS, "type": ["string", "array"]}])
def test_bytes_and_blobs_pass_untouched(schema):
    for value in (b"\xff", ParameterizedText("x", {}), Blob(never_read, 9, is_text=True)):
        assert Schema(schema).accept(value) is value


def test_bytes_and_blobs_keep_their_identity_inside_a_converted_value():
    bound, blob = ParameterizedText("x", {}), Blob(never_read, 9, is_text=False)
    result = Schema({"items": {**TEXT, "minLength": 1}}).accept([bound, 5, b"x"])
    assert result == ["x", "5", b"x"] and result[0] is bound
    assert Schema({"anyOf": [TEXT, TEXTS]}).accept(blob) is blob
    assert Schema(under_key(WHOLE)).accept({"a": "1", "b": blob}) == {"a": 1, "b": blob}


def test_a_blob_is_read_where_the_schema_looks_inside_text():
    with pytest.raises(Mismatch, match="at most 2 characters"):
        Schema({"maxLength": 2}).accept(Blob(lambda: iter([b"abc"]), 3, is_text=True))


def test_a_whole_decimal_becomes_an_integer():
    assert type(Schema(WHOLE).accept(Decimal("5.0"))) is int


def test_only_accept_fills_defaults():
    schema = {"properties": {"a": {"default": {}, "properties": {"b": {"default": [1]}}}}}
    assert Schema(schema).accept({}) == {"a": {"b": [1]}}
    assert conform(schema, "{}") == ({}, [])


@pytest.mark.parametrize(("schema", "value"), [(TEXT, None), (NUMBER, float("nan")), (WHOLE, True), (FLAG, 1)])
def test_accept_refuses(schema, value):
    with pytest.raises(Mismatch, match="expected"):
        Schema(schema).accept(value)


def test_check_converts_nothing_and_quotes_no_long_value():
    schema = Schema({"items": under_key(WHOLE)})
    with pytest.raises(Mismatch, match=r"at \[1\]\.a: expected a whole number.*got '5'"):
        schema.check([{"a": 1}, {"a": "5"}])
    with pytest.raises(Mismatch, match="got text of 600 characters"):
        schema.check([{"a": "secret" * 100}])


@pytest.mark.parametrize("schema", [{"$ref": "other.json"}, {"items": {"$ref": "#/absent"}}, {"type": "text"}])
def test_an_unchecked_schema_that_is_unusable_is_a_mismatch(schema):
    with pytest.raises(Mismatch):
        Schema(schema).accept([1])


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (TEXT, "007", "007"),
        (TEXT, "[a] # b", "[a] # b"),
        ({}, "5", "5"),
        (WHOLE, "007", 7),
        (FLAG, "No", False),
        ({"type": ["integer", "null"]}, "null", None),
        (TEXTS, "[a, 3.10]", ["a", "3.10"]),
        (TEXTS, "a: #b", ["a: #b"]),
        (TEXTS, "", []),
        ({"type": "array", "items": WHOLE}, "5", [5]),
        ({"type": "array"}, "{a: 1}", [{"a": 1}]),
        ({"type": "object"}, '{"a": 1e3}', {"a": 1000}),
        ({"type": "object"}, "a: no", {"a": "no"}),
    ],
)
def test_from_text(schema, text, expected):
    assert Schema(schema).from_text(text) == expected


@pytest.mark.parametrize(
    ("schema", "text"), [(TEXTS, "[a, b"), (NUMBER, "inf"), (WHOLE, ""), ({"type": "object"}, "x")]
)
def test_from_text_refuses(schema, text):
    with pytest.raises(Mismatch):
        Schema(schema).from_text(text)


def test_a_part_of_a_shipped_schema():
    assert format_schema("workflow#/$defs/node").accept({"run": "x", "idempotent": "yes"})["idempotent"] is True


def random_schema(rng, depth=0):
    def inner():
        return random_schema(rng, depth + 1)

    leaves = [TEXT, WHOLE, NUMBER, FLAG, DURATION, True, False, {"enum": ["a", 1, None]}, {"minimum": 2}]
    makers = [
        lambda: {"type": "array", "items": inner()},
        lambda: {"properties": {"a": inner()}, "additionalProperties": inner(), "required": rng.choice([[], ["a"]])},
        lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): [inner(), inner()]},
        lambda: {"not": inner()},
    ]
    return rng.choice(makers)() if depth < 3 and rng.random() < 0.6 else rng.choice(leaves)


def test_conform_reports_exactly_when_its_result_does_not_fit():
    rng = random.Random(4)
    values = ["a", "1", "'1'", "yes", "3.10", "~", "true", "[1, a]", "{a: 1}", "{a: , b: [no]}", "[{a: '2'}]"]
    for _ in range(1500):
        schema = random_schema(rng)
        value, found = conform(schema, rng.choice(values))
        try:
            Schema(schema).check(value)
        except Mismatch:
            assert found
        else:
            assert not found
            assert Schema(schema).accept(value) == value


def checked(text):
    found = []
    document = parse_document(text, "w", found)
    return check_schema(document.value, Place(document, (), found)), found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("type: null", {"type": "null"}),
        ("type: [string, null]", {"type": ["string", "null"]}),
        ("{minimum: '5', required: id, x-note: 1}", {"minimum": 5, "required": ["id"], "x-note": 1}),
        ("{type: string, enum: [3.10, True, 1]}", {"type": "string", "enum": ["3.10", "True", "1"]}),
        ("{type: integer, default: $<x>}", {"type": "integer", "default": "$<x>"}),
        ("default: null", {"default": None}),
        ("additionalProperties: no", {"additionalProperties": False}),
        ("properties: {type: {type: string, default: 1}}", {"properties": {"type": {**TEXT, "default": "1"}}}),
        ("items: {$ref: '#'}", {"items": {"$ref": "#"}}),
    ],
)
def test_a_users_schema_is_converted(text, expected):
    assert checked(text) == (expected, [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("type: strng", "did you mean 'string'?"),
        ("type: int", "integer"),
        ("properties: {a: string}", "{type: string}"),
        ("items: [{type: string}]", "a schema is a mapping"),
        ("pattern: '('", "regular expression"),
        ("patternProperties: {'[': {}}", "regular expression"),
        ("required: true", "unless it has a default"),
        ("$ref: other.json", "must be local"),
        ("$ref: #/$defs/a", "with the quotes"),
        ("$ref: '#/$defs/absent'", "names nothing"),
        ("anyOf: [{$ref: '#'}]", "leads back to itself"),
        ("items: {type: integer, default: x}", "expected a whole number"),
    ],
)
def test_an_unusable_schema_is_reported(text, words):
    schema, [found] = checked(text)
    assert schema == {}
    assert words in str(found)


def test_a_typo_in_a_keyword_or_a_format_gets_a_suggestion():
    schema, found = checked("type: string\nformat: datetime\nitems: {minimun: 1}")
    assert schema["type"] == "string"
    assert [(each.severity, each.hint) for each in found] == [
        ("warning", "did you mean 'date-time'?"),
        ("error", "did you mean 'minimum'?"),
    ]


def test_long_decimals_are_checked_exactly():
    schema = Schema({"multipleOf": Decimal("0.01"), "maximum": Decimal(f"{10**40}.25")})
    schema.check(Decimal(f"{10**40}.25"))
    with pytest.raises(Mismatch, match="expected at most"):
        schema.check(Decimal(f"{10**40}.26"))
    with pytest.raises(Mismatch, match="expected a multiple"):
        schema.check(Decimal(f"{10**39}.251"))


@pytest.mark.parametrize(("method", "is_imported"), [("$<a.output>", False), ("{a: 1}", True)])
def test_jsonschema_is_imported_only_for_an_invalid_file(tmp_path, method, is_imported):
    nodes = f"  a: {{run: echo GET}}\n  b:\n    tool: http\n    args:\n      url: http://x\n      method: {method}\n"
    (tmp_path / "w.yaml").write_text(f"nodes:\n{nodes}")
    command = [sys.executable, "-X", "importtime", "-m", "yamldag", "validate", "w.yaml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode != 0, " jsonschema\n" in result.stderr) == (is_imported, is_imported)
