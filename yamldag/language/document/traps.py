"""Text that YAML accepts, but reads as something that its writer did not mean."""

import re
from collections.abc import Iterator

from yamldag.language.document.source import Flaw

# Only text this near is examined, which keeps a huge one-line file quick.
REACH = 2000
QUOTE_IT = "put the whole value in quotes, or write it on the lines below a |"
QUOTED = r"""'[^'\n]*'|"(?:[^"\\\n]|\\.)*\""""
OPENING = re.compile(r"(?<!\$)\$<")
SIMPLE_REFERENCE = re.compile(r"\$<[^'\"()\[\]{}<>]*>")
EXPRESSION_TOKEN = re.compile(rf"{QUOTED}|['\"()\[\]{{}}>]")
# People put a space after the `#` of a comment, and none in `#$<run.id>` or `#general`.
LOST_TEXT = re.compile(r"[ \t]+(?P<lost>#\S*?(?<!\$)\$<.*)| (?P<words>#[^\s#].*?(?<!\$)\$<.*)")
WORD = rf"(?:\$<[^>\n]*>|{QUOTED}|[^\s,'\"\]])++"
SHELL_TEST = re.compile(rf"\[\[ +{WORD}(?: +{WORD})* +\]\]|\[(?: +|(?=-\w )){WORD}(?: +{WORD})+ *\]")


def references(text: str) -> Iterator[tuple[int, int | None]]:
    """Where each `$<...>` starts and ends. One that is never closed has no end, and is the last."""
    end: int | None = 0
    while end is not None and (opening := OPENING.search(text, end)):
        end = _reference_end(text, opening.start())
        yield opening.start(), end


def _reference_end(text: str, start: int) -> int | None:
    if simple := SIMPLE_REFERENCE.match(text, start):
        return simple.end()
    depth = 0
    for match in EXPRESSION_TOKEN.finditer(text, start):
        token = match[0]
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token in ("'", '"') or depth < 0:
            return None
        if token == ">" and depth == 0:
            return match.end()
    return None


def broken_reference(text: str, start: int, end: int) -> Flaw | None:
    """The flaw of the unquoted scalar `text[start:end]`, if YAML ended it inside or just before a reference."""
    if lost := LOST_TEXT.match(text, end, end + REACH):
        return _cut_off(*lost.span(lost.lastindex or 0))
    for opening, closing in references(text[start:end]):
        if closing is None:
            return _cut_inside(text, start + opening, end)
    return None


def _cut_inside(text: str, opening: int, cut: int) -> Flaw | None:
    rest = text[cut : cut + REACH].partition("\n")[0]
    length = _reference_end(text[opening:cut] + rest, 0)
    if length is None:
        return None
    if rest.lstrip().startswith("#"):
        return _cut_off(cut + rest.index("#"), cut + len(rest))
    if rest.startswith(":"):
        return unquoted_colon(cut)
    return cut_apart(opening, opening + length)


def _cut_off(start: int, end: int) -> Flaw:
    message = "YAML reads ' #' as the start of a comment, which cuts off a reference"
    hint = "put the whole value in quotes; if this is a comment, put a space after the #"
    return Flaw(start, "reference-cut-off", message, hint, end=end)


def cut_apart(start: int, end: int) -> Flaw:
    message = "YAML cuts this text and its reference apart: inside { } or [ ], a comma or a bracket ends a value"
    hint = "put the whole value in quotes, or use block style, with one entry a line"
    return Flaw(start, "reference-cut-apart", message, hint, end=end)


def text_after_quote(index: int) -> Flaw:
    """libyaml takes the `#12` of `"Build "#12` for a comment, though YAML wants a space before one."""
    hint = "move it inside the quotes; if this is a comment, put a space before the #"
    return Flaw(index, "yaml-syntax", "the value goes on after its closing quote", hint)


def unquoted_colon(index: int) -> Flaw:
    return Flaw(index, "unquoted-colon", "YAML reads a colon and a space (': ') as the end of a key", QUOTE_IT)


def unquoted_braces(index: int) -> Flaw:
    message = "YAML reads an unquoted '{{' as the start of a mapping"
    hint = "put the whole value in quotes; outside a template, a reference is written $<node.output>"
    return Flaw(index, "unquoted-braces", message, hint, end=index + 2)


def shell_test(text: str, start: int) -> Flaw | None:
    """The flaw of a `run` whose value, at `start`, is a shell test such as `[ -f x ]`."""
    test = SHELL_TEST.match(text, start, start + REACH)
    if not test:
        return None
    message = "YAML reads this [ ... ] as a list, not as a shell test"
    hint = "put the whole command in quotes, as in run: '[ -f x ]'; the words of a list take commas"
    return Flaw(start, "run-is-list", message, hint, end=test.end())


def tag(text: str, start: int) -> Flaw:
    """The flaw of a value with a tag, which is at `start` or after its anchor."""
    written = re.compile(r"!\S{0,60}").search(text, start)
    start, end = written.span() if written else (start, start)
    if end - start == 1:
        return Flaw(start, "yaml-tag", "YAML reads this '!' as a tag, and would drop it", QUOTE_IT)
    hint = "remove the tag, or put the whole value in quotes if the ! is text; a condition is negated with 'not'"
    return Flaw(start, "yaml-tag", "a '!' starts a YAML tag, and tags are not supported", hint, end=end)
