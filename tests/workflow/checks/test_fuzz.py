"""Whatever is typed, loading gives a workflow or diagnostics. FUZZ_ROUNDS asks for a longer search."""

import json
import os
import random
import re

import pytest
from support.golden import CASES, ROOT, read_cases

import yamldag

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
TOKEN = re.compile(r"\w+|\s+|.")
PUNCTUATION = [
    *"[]{}()<>'\"|.,:#&*!?-~%\\/$\n\t \0é😀",
    "$<",
    "{{",
    "}}",
    "{%",
    "%}",
    ": ",
    "\n  ",
    "<<: ",
    "[0]",
    "[-1]",
]
WORDS = [
    *("a", "a.output", "a.results", "a.error", "item", "this", "inputs", "env", "run", "secrets", "range", "not", "if"),
    *("else", "is", "in", "defined", "default", "map", "join", "zip", "null", "true", "0", "-1", "1e999", "9" * 400),
    *("{}", "[]", "''", "foreach", "matrix", "returns", "fallback", "items", "type", "$ref", "anyOf", "properties"),
]
UNITS = [
    "ms",
    "s",
    "m",
    "h",
    "d",
    "/",
    ".",
    " ",
    "-",
    "0",
    "5",
    "1e9",
    "9" * 400,
    "inf",
    "nan",
    "none",
    "٣",
    "²",
    "min",
]


def samples():
    cases = [case for path in sorted(CASES.glob("*.txt")) for case in read_cases(path)]
    shipped = [path.read_text() for path in sorted((ROOT / "templates").glob("*.yaml")) if ".test" not in path.name]
    return [case.files["w.yaml"] for case in cases if "w.yaml" in case.files] + shipped * 5


SAMPLES = samples()


def soup(rng, pieces):
    return "".join(rng.choices(pieces, k=rng.randint(1, 7)))


def reference(rng):
    code = soup(rng, [*PUNCTUATION, *WORDS, *WORDS, *[" ", ".", " | "] * 12])
    places = [
        {"run": f"echo $<{code}>"},
        {"run": "echo", "when": code, "foreach": f"$<{rng.choice(WORDS)}>"},
        {"tool": "template", "args": {"text": f"{{{{ {code} }}}}"}},
        {"tool": "http", "args": {"url": code, "body": f"$<{code}>"}},
        {"tool": "python", "args": {"call": code + rng.choice(["", ".py:f"])}},
    ]
    return json.dumps({"nodes": {"a": {"run": "echo", "foreach": [{"a": 1}]}, "b": rng.choice(places)}})


def duration(rng):
    node = {"tool": "sleep", "args": {"for": soup(rng, UNITS)}, rng.choice(["timeout", "cache"]): soup(rng, UNITS)}
    return json.dumps({"pools": {"p": {"rate": soup(rng, UNITS)}}, "nodes": {"a": node}})


def document(rng):
    tokens = TOKEN.findall(rng.choice(SAMPLES))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 2)] = [rng.choice(rng.choice([PUNCTUATION, WORDS, tokens]))]
    return "".join(tokens)


@pytest.mark.parametrize("make", [reference, duration, document])
def test_any_text_gives_only_diagnostics(project, make):
    rng = random.Random(make.__name__)
    for _ in range(ROUNDS):
        text = make(rng)
        try:
            found = yamldag.load(project.write("w.yaml", text.encode())).warnings
        except yamldag.InvalidWorkflow as refusal:
            found = refusal.diagnostics
            assert any(each.severity == "error" for each in found), text
        except Exception as crash:
            pytest.fail(f"{crash!r} from {text!r}")
        assert all(each.line >= 1 and each.column >= 1 and each.message for each in found), text
