import random
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from yamldag.core.errors import CallError
from yamldag.language.binding.paths import compile_url
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_document
from yamldag.language.expressions import parse_text


def compiled(text):
    place = Place(parse_document(f"url: {text}", "flow.yaml", []), ("url",), [])
    return compile_url(parse_text(text, {"a", "x"}), place)


@pytest.mark.parametrize(
    ("text", "a", "x", "url"),
    [
        ("$<x>", "", "http://h/a b/../c?d=%2F", "http://h/a b/../c?d=%2F"),
        ("$<a>/$<x>", "http://h/v1", "a/b?c#d é%", "http://h/v1/a%2Fb%3Fc%23d%20%C3%A9%25"),
        ("$<a>$<x>", "http://h/?q=", "a&b", "http://h/?q=a%26b"),
        ("http://h?a=$<a>&x=$<x>", "/..", "..", "http://h?a=%2F..&x=.."),
        ("http://h/../$<x>", "", "../b", "http://h/../..%2Fb"),
        ("http://h/$<a>/$<x>", "...", True, "http://h/.../true"),
        ("http://h/$<x>", "", "%2e%2e", "http://h/%252e%252e"),
        ("https://$<a>.shop.example:$<x>/", "eu-1", 8443, "https://eu-1.shop.example:8443/"),
        ("http://$<x>/to/me@there", "", "h:80", "http://h:80/to/me@there"),
        ("http://$<a>:$<x>", "[::1]", 80, "http://[::1]:80"),
        ("postgresql://$<a>:$<x>@h/db", "m:e", "p@ss/#", "postgresql://m%3Ae:p%40ss%2F%23@h/db"),
        ("$<a>://me:$<x>@h", "smtp", "a b", "smtp://me:a%20b@h"),
        ("sqlite:///$<a>/$<x>.db", "/run 1", "a?b", "sqlite:///%2Frun%201/a%3Fb.db"),
        ("sqlite:///../data/$<x>?mode=$<a>", "../..", "sub/f", "sqlite:///../data/sub%2Ff?mode=..%2F.."),
    ],
)
def test_a_value_is_encoded_for_its_part_of_the_url(text, a, x, url):
    assert compiled(text)({"a": a, "x": x}) == url


@pytest.mark.parametrize(
    ("text", "a", "x", "words"),
    [
        ("https://$<x>.shop.example/", "", "other.example/", "host or port"),
        ("https://$<x>.shop.example/", "", "other.example#", "host or port"),
        ("https://$<x>.shop.example/", "", "other.example\\", "host or port"),
        ("https://$<x>.shop.example/", "", "[::1]", "host or port"),
        ("https://me@shop.example:$<x>/", "", "1@other.example", "host or port"),
        ("$<a>$<x>", "https://shop.example", "/orders", "put a / before it"),
        ("http://h/a/$<x>/b", "", "..", "only dots"),
        ("http://h/a/$<x>?b", "", ".", "only dots"),
        ("http://h/a/$<a>$<x>", ".", ".", "only dots"),
        ("http://h/a/%2E$<x>", "", ".", "only dots"),
        ("http://h/a/$<x>.$<a>", "", "", "only dots"),
        ("$<a>$<x>", "http://h/a/.", ".", "only dots"),
        ("http://h/$<x>", "", "\ud800", "Unicode"),
        ("sqlite:///data/$<x>.db", "", "../other", "leads outside"),
        ("sqlite:///$<a>/$<x>.db", "/run", "../other", "leads outside"),
        ("$<a>/$<x>.db", "sqlite:////run", "../other", "leads outside"),
        ("sqlite:///$<x>", "", "a\0", "NUL"),
    ],
)
def test_a_value_that_changes_the_target_is_refused(text, a, x, words):
    with pytest.raises(CallError, match=words) as caught:
        compiled(text)({"a": a, "x": x})
    assert caught.value.kind == "args"


def test_any_value_arrives_whole_in_its_own_part():
    rng, binder = random.Random(1), compiled("https://me:$<x>@shop.example/a/v$<x>/b?q=$<x>&r=1#$<x>")
    for _ in range(1000):
        x = "".join(rng.choices("/\\?#&=@:%2e.+ \n\0[é😀", k=rng.randint(1, 8)))
        url = urlsplit(binder({"x": x}))
        assert (url.hostname, unquote(url.password), unquote(url.fragment)) == ("shop.example", x, x)
        assert [unquote(step) for step in url.path.split("/")] == ["", "a", f"v{x}", "b"]
        assert parse_qsl(url.query) == [("q", x), ("r", "1")]
