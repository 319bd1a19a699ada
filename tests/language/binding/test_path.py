import posixpath
import random

import pytest

from yamldag.core.errors import CallError
from yamldag.language.binding.paths import compile_path
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_document
from yamldag.language.expressions import parse_text


def compiled(text):
    place = Place(parse_document(f"path: {text}", "flow.yaml", []), ("path",), [])
    return compile_path(parse_text(text, {"a", "x"}), place), place.found


def bind(text, **values):
    binder, found = compiled(text)
    assert not found
    return binder(values)


@pytest.mark.parametrize(
    ("text", "x", "path"),
    [
        ("$<x>", "../../any", "../../any"),
        ("$<x>/../f", "/top", "/top/../f"),
        ("data/$<x>", "sub/f", "data/sub/f"),
        ("data/$<x>", "sub/../f", "data/sub/../f"),
        ("data/$<x>", "/top/f", "data//top/f"),
        ("data/$<x>", "..f", "data/..f"),
        ("report-$<x>.md", 3, "report-3.md"),
        ("../common/$<x>", "f", "../common/f"),
        ("$<a>/$<x>", "f", "../run/f"),
        ("~/$<x>", "f", "~/f"),
    ],
)
def test_values_that_stay_inside(text, x, path):
    assert bind(text, a="../run", x=x) == path


@pytest.mark.parametrize(
    ("text", "a", "x"),
    [
        ("data/$<x>", "", "../f"),
        ("data/$<x>", "", "sub/../../data-other/f"),
        ("data/$<x>/f", "", ".."),
        ("data/.$<x>/f", "", "."),
        ("data/$<a>$<x>/f", ".", "."),
        ("data/$<x>/../f", "", ""),
        ("report-$<x>.md", "", "/../../f"),
        ("../common/$<x>", "", "../f"),
        ("$<a>/$<x>", "/run", "../f"),
        ("$<a>$<x>", "", "/top"),
        ("~$<x>", "", "/f"),
    ],
)
def test_values_that_escape_the_folder(text, a, x):
    with pytest.raises(CallError, match=r"\$<x> leads outside") as caught:
        bind(text, a=a, x=x)
    assert caught.value.kind == "args"


@pytest.mark.parametrize("text", ["$<x>", "data/$<x>"])
def test_nul_is_refused(text):
    with pytest.raises(CallError, match="NUL"):
        bind(text, x="a\0b")


def test_a_path_that_climbs_whatever_the_value_is_a_validation_error():
    _, found = compiled("data/$<x>/../../f")
    assert [each.code for each in found] == ["path-climbs"]


def test_no_values_lead_out_of_the_folder():
    rng, (binder, _), outcomes = random.Random(1), compiled("/top/data/$<a>.$<x>"), set()
    for _ in range(3000):
        try:
            path = binder({name: "".join(rng.choices([".", "/", "../", "d"], k=rng.randrange(5))) for name in "ax"})
        except CallError:
            outcomes.add("refused")
        else:
            outcomes.add("/".join(posixpath.normpath(path).split("/")[:3]))
    assert outcomes == {"refused", "/top/data"}
