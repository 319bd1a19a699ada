import json
import random
from decimal import Decimal

import pytest
import yaml

from yamldag.core import limits
from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.core.values import to_text
from yamldag.language.document.reader import parse_document, parse_documents, parse_yaml, read_text


def clean(text):
    found = []
    value = parse_document(text, "w.yaml", found).value
    assert found == []
    return value


def diagnostics(text):
    found = []
    try:
        parse_document(text, "w.yaml", found)
    except InvalidWorkflow as error:
        return error.diagnostics
    return found


@pytest.mark.parametrize(
    "text",
    [
        *("no", "on", "NO", "12:30", "2027-01-02", "0755", "1234e56", "+47", "1e3", "0x1F", ".inf", ".nan", "1_000"),
        *("-0", "1.0e999", "007.5", "1.2.3", "٣", "tRue", "9" * 5000),
    ],
    ids=lambda text: text[:12],
)
def test_lookalikes_stay_text(text):
    assert clean(f"a: {text}") == {"a": text}


def test_scalars():
    value = clean("[true, False, TRUE, null, ~, 0, -12, 3.9, 3.10, '5', -0.5]")
    assert value == [True, False, True, None, None, 0, -12, Decimal("3.9"), Decimal("3.1"), "5", Decimal("-0.5")]
    assert list(map(to_text, clean("[3.10, .5, 1.5e3, 0.00000001]"))) == ["3.10", ".5", "1.5e3", "0.00000001"]


def test_keys_are_text_as_typed():
    assert list(clean("on: 1\n3.10: 2\nTrue: 3\n~: 4\n0: 5\n'<<': 6")) == ["on", "3.10", "True", "~", "0", "<<"]


def test_own_keys_beat_merges_and_earlier_merges_beat_later():
    value = clean("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 0\n  <<: [*a, *b]")
    assert value["c"] == {"x": 0, "y": 1, "z": 2}


def test_a_long_chain_of_merges_is_not_nesting():
    chain = "".join(f"n{n}: &n{n} {{<<: *n{n - 1}}}\n" for n in range(1, 150))
    assert clean(f"n0: &n0 {{a: 1}}\n{chain}")["n149"] == {"a": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_as_editors_save_them(tmp_path, encoding):
    bom = "\ufeff" if encoding == "utf-16-be" else ""
    (tmp_path / "w").write_bytes(f"{bom}---\r\na: |\r\n  é\r\n  😀\r\n".encode(encoding))
    assert clean(read_text(tmp_path / "w")) == {"a": "é\n😀\n"}


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "latin").write_bytes(b"a: 1\r\nb: caf\xe9\n")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    expected = {"latin": ("bad-encoding", 2), "huge": ("file-too-large", 1), "absent": ("unreadable-file", 1)}
    for name, outcome in expected.items():
        with pytest.raises(InvalidWorkflow) as caught:
            read_text(tmp_path / name)
        assert [(each.code, each.line) for each in caught.value.diagnostics] == [outcome]


def test_json_files():
    value = {"a": ["😀", "\u2028\x7f", 10**30, "#$<x>"], "k" * 2000: {"<<": None}}
    assert clean(json.dumps(value, indent="\t")) == value
    assert to_text(clean('{"a": 1e3, "b": 3.10}')) == '{"a": 1000, "b": 3.10}'


def test_documents():
    assert [each.value for each in parse_documents("---\n---\na: 1\n---\nb: 2\n---\n", "w", [])] == [{"a": 1}, {"b": 2}]
    assert clean("# nothing\n") is None
    assert clean("a: 1\n---\n") == {"a": 1}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
DEEP_BY_ALIAS = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))
TRAPS = [
    ("a:\n\tb: 1", "tab-indent", 2),
    ("a:\n  b: 1\n\tc: 2", "tab-indent", 3),
    ("a: |\n\tx", "tab-indent", 2),
    ("run: echo note: done", "unquoted-colon", 1),
    ("run: echo note:", "unquoted-colon", 1),
    ('run: curl -H "Accept: text/plain" x', "unquoted-colon", 1),
    ("a: $<x | default({b: 1})>", "unquoted-colon", 1),
    ("- $<x | default({b: 1})>", "unquoted-colon", 1),
    ("a: {{ x }}", "unquoted-braces", 1),
    ("a: {{ x }} items", "unquoted-braces", 1),
    ("a: {{ x | f('a') }}: b", "unquoted-braces", 1),
    ("a: {text: hi {{ x }}}", "unquoted-braces", 1),
    ("cron: */5 * * * *", "unquoted-star", 1),
    ("cron: * * * * *", "unquoted-star", 1),
    ("a: {v: $<x | replace('a', 'b')>}", "reference-cut-apart", 1),
    ("a: [$<x | join(', ')>]", "reference-cut-apart", 1),
    ("a: {v: $<x.output[0]>}", "reference-cut-apart", 1),
    ("a: [$<x.output[0]>]", "reference-cut-apart", 1),
    ("a: [\n  $<x.output['k']>,\n]", "reference-cut-apart", 2),
    ("a: {v: $<[1, 2]>}", "reference-cut-apart", 1),
    ("a: {text: Hello, $<name>}", "reference-cut-apart", 1),
    ("a: Build #$<run.id>", "reference-cut-off", 1),
    ("a: #$<x>", "reference-cut-off", 1),
    ("a:\n  - #$<x>", "reference-cut-off", 2),
    ("a: Fix #12 for $<x>", "reference-cut-off", 1),
    ("a: $<x | default('no #1')>", "reference-cut-off", 1),
    ("a: {v: Build #$<run.id>}\nb: 1", "reference-cut-off", 1),
    ("run: ! grep x f", "yaml-tag", 1),
    ("a: !!str 5", "yaml-tag", 1),
    ("a: &x !Ref {b: 1}", "yaml-tag", 1),
    ("when: !$<a.output>", "yaml-tag", 1),
    ("run: [ -f x ]", "run-is-list", 1),
    ("run: [ ! -f $<a.output> ]", "run-is-list", 1),
    ("run: [ -f x ] && y", "run-is-list", 1),
    ("run: [ -f x ] || exit 1", "run-is-list", 1),
    ("run: [[ -f x ]]", "run-is-list", 1),
    ('run: [[ "$a" == b* ]] && y', "run-is-list", 1),
    ('run: [ "$a" = b ]', "run-is-list", 1),
    ("n:\n  args:\n    run: [ -d x ]", "run-is-list", 3),
    ("a: 1\nb: 2\n'a': 3", "duplicate-key", 3),
    ('{"a": 1,\n"a": 2}', "duplicate-key", 2),
    ("a: {<<: 3}", "bad-merge", 1),
    ("a: *nowhere", "unknown-anchor", 1),
    ("a: &a [*a]", "alias-expansion", 1),
    (LAUGHS, "alias-expansion", 8),
    (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 10_000}]", "alias-expansion", 2),
    ("[" * 1_000_000, "too-deep", 1),
    ("[" * 101 + "]" * 101, "too-deep", 1),
    ("- " * 5000, "too-deep", 1),
    (DEEP_BY_ALIAS, "too-deep", 100),
    ('a: "C:\\Users"', "bad-escape", 1),
    ('{"a": "\\ud83d"}', "bad-escape", 1),
    ("é: 1\nb: \x1b[0m", "bad-character", 2),
    ("a: \ud800", "bad-character", 1),
    ("a: b\u2028c\nd: e", "bad-character", 1),
    ("a:\n    b: 1\n  c: 2", "bad-indent", 3),
    ("a: 'never\nb: 2", "yaml-syntax", 1),
    ("a: [1, 2\nb: 2", "yaml-syntax", 1),
    ('a: "$<x["k"]>"', "yaml-syntax", 1),
    ("a: @x", "yaml-syntax", 1),
    ("a: 1\nb\nc: 2", "yaml-syntax", 2),
    ("a: [?x]", "yaml-syntax", 1),
    ("a: &b:c d", "yaml-syntax", 1),
    ("[a]: 1", "bad-key", 1),
    ("a: 1\n---\nb: 2", "second-document", 2),
]


@pytest.mark.parametrize(("text", "code", "line"), TRAPS, ids=[ascii(text[:40]) for text, _, _ in TRAPS])
def test_a_mistake_gets_one_message_with_a_fix(text, code, line):
    found = diagnostics(text)
    assert [(each.code, each.line) for each in found] == [(code, line)]
    assert found[0].hint


@pytest.mark.parametrize(
    "text",
    [
        "a: b # uses $<a.output>",
        "a: # uses $<a.output>\n  b: 1",
        "#$<x>\na: b\n  #$<y>\n",
        "a: 'Build #$<run.id>'",
        "a: issue#$<x>",
        "a: |\n  Build #$<run.id>",
        "a: [$<x.output>, $<(y > 3)>, $$<z, w>]",
        "a: {v: $<unclosed}",
        "run: [ ls, -l ]",
        "run: [ ls ]",
        "run: [ 'my program' ]",
        "run: [ $<a.output | trim> ]",
        "args: {json: {run: [ a b ]}}",
        "[" * 100 + "]" * 100,
        "- " * 100,
    ],
    ids=lambda text: text[:40],
)
def test_harmless_lookalikes_pass(text):
    assert diagnostics(text) == []


def test_reading_continues_past_recoverable_mistakes():
    found = []
    document = parse_document("a: 1\na: 2\nb: ! grep x\nc: Build #$<run.id>\nrun: [ -f x ]", "w", found)
    assert document.value == {"a": 1, "b": "grep x", "c": "Build #$<run.id>", "run": "[ -f x ]"}
    assert [each.line for each in found] == [2, 3, 4, 5]
    assert "line 1" in found[0].message and "line 2" in found[0].message


def test_references_in_data_are_ordinary_text():
    assert parse_yaml("a: b #$<x>\nrun: [ -f x ]\nc: no") == {"a": "b", "run": ["-f x"], "c": "no"}
    with pytest.raises(ValueError, match=r"line 2.*duplicate key"):
        parse_yaml("a: 1\na: 2")


def random_value(chance, depth=0):
    roll = chance.random()
    if depth < 4 and roll < 0.5:
        parts = [random_value(chance, depth + 1) for _ in range(chance.randrange(4))]
        return parts if roll < 0.25 else {f"k{index}é": part for index, part in enumerate(parts)}
    text = "".join(chance.choices("ab '\"\n#:,[{é😀\\", k=chance.randrange(8)))
    return chance.choice([None, True, chance.randrange(-99, 99), chance.randrange(999) / 8, text])


def test_any_value_survives_being_written_and_read():
    chance = random.Random(1)
    for _ in range(200):
        value = [random_value(chance)]
        assert clean(yaml.safe_dump(value, allow_unicode=True, default_flow_style=chance.random() < 0.5)) == value
        assert clean(json.dumps(value)) == value


def test_any_text_is_read_or_refused_at_a_place_in_it():
    chance = random.Random(2)
    pieces = [*"[]{}\n\t\"'!|>#,?\\é ", ": ", "- ", "a", "run: ", "$<", "&a ", "*a", "<<: ", "---", "\r\n", "\x85", "%"]
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=chance.randrange(12)))
        assert all(1 <= each.line <= text.count("\n") + 1 and each.column >= 1 for each in diagnostics(text)), text
