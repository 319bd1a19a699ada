"""Binding values into a URL, so that each stays inside the part where its reference stands."""

import re
from itertools import accumulate
from urllib.parse import quote, unquote

from yamldag.core.errors import CallError
from yamldag.core.values import Binder, Scope
from yamldag.language.binding.path import Parts, check_path
from yamldag.language.document.document import Place
from yamldag.language.expressions import Expression

BEFORE_THE_PATH = re.compile(r"(?:[^/?#]*://)?[^/?#]*")
BEFORE_THE_QUERY = re.compile(r"[^?#]*")
UP_TO_AN_AT = re.compile(r"[^/?#]*@")
HOST_CHARACTERS = re.compile(r"[\w.:-]*")
IPV6_HOST = re.compile(r"\[[0-9A-Fa-f:.]+\](?::[0-9]+)?")
SQLITE = re.compile(r"\s*sqlite:(?:///?)?", re.IGNORECASE)


def compile_url(parts: Parts, place: Place) -> Binder:
    """What a reference may hold depends on the values before it, so nothing is reported at `place`."""
    parts = [part for part in parts if part != ""]
    # The author's own text after each part shows whether that part is still in the user or password.
    following = ["".join(part for part in parts[index + 1 :] if isinstance(part, str)) for index in range(len(parts))]

    def bind(scope: Scope) -> str:
        texts: list[str] = []
        for part, after in zip(parts, following, strict=True):
            texts.append(part if isinstance(part, str) else _written(part, scope, texts, after))
        url = "".join(texts)
        _check_segments(parts, texts, url)
        if scheme := SQLITE.match(url):
            _check_file(parts, texts, scheme.end())
        return url

    return bind


def _written(reference: Expression, scope: Scope, texts: list[str], after: str) -> str:
    value, before = reference.text(scope), "".join(texts)
    if not texts:
        return value
    if not BEFORE_THE_PATH.fullmatch(before) or UP_TO_AN_AT.match(after) or SQLITE.match(before):
        return _encoded(reference, value)
    is_whole_host = before.endswith(("//", "@")) and after[:1] in ("", ":", "/", "?", "#")
    if HOST_CHARACTERS.fullmatch(value) or (is_whole_host and IPV6_HOST.fullmatch(value)):
        return value
    raise CallError(
        "args",
        f"$<{reference.source}> stands in the URL's host or port, and its value has characters that don't belong "
        "there; put a / before it, or build the whole URL in one reference, such as $<base ~ path>",
    )


def _encoded(reference: Expression, value: str) -> str:
    try:
        return quote(value, safe="", errors="surrogateescape")
    except UnicodeEncodeError:
        raise CallError("args", f"$<{reference.source}> is not valid Unicode, so it can't go in a URL") from None


def _check_segments(parts: Parts, texts: list[str], url: str) -> None:
    """Encoding does not help a segment of dots: servers decode it and then climb."""
    path = BEFORE_THE_QUERY.findall(url)[0]
    for part, start in zip(parts[1:], accumulate(map(len, texts)), strict=False):
        if isinstance(part, str) or start > len(path):
            continue
        segment = path[path.rfind("/", 0, start) + 1 :].partition("/")[0]
        if unquote(segment.strip()) in (".", ".."):
            raise CallError(
                "args",
                f"$<{part.source}> makes '{segment.strip()}' a step of the URL's path, which would lead elsewhere; "
                "give a name that is not only dots",
            )


def _check_file(parts: Parts, texts: list[str], start: int) -> None:
    """Hold the file that is named from `start` up to the query to the rule for paths."""
    end = len(BEFORE_THE_QUERY.findall("".join(texts))[0])
    inside = [
        (part, unquote(text[max(0, start - at) : end - at]))
        for part, text, at in zip(parts, texts, accumulate(map(len, texts), initial=0), strict=False)
        if at < end and (at >= start or at + len(text) > start)
    ]
    check_path([part for part, _ in inside], [text for _, text in inside])
