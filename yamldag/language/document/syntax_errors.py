"""Turns libyaml's complaints into a cause and a fix."""

import re
from dataclasses import dataclass
from typing import Any

from yamldag.core import limits
from yamldag.language.document.source import Flaw, Source
from yamldag.language.expressions.scanner import reference_spans

# Text that YAML accepts, but reads as something that its writer did not mean.


# Only text this near is examined, which keeps a huge one-line file quick.
REACH = 2000
QUOTE_IT = "put the whole value in quotes, or write it on the lines below a |"
QUOTED = r"""'[^'\n]*'|"(?:[^"\\\n]|\\.)*\""""
# People put a space after the `#` of a comment, and none in `#$<run.id>` or `#general`.
LOST_TEXT = re.compile(r"[ \t]+(?P<lost>#\S*?(?<!\$)\$<.*)| (?P<words>#[^\s#].*?(?<!\$)\$<.*)")
WORD = rf"(?:\$<[^>\n]*>|{QUOTED}|[^\s,'\"\]])++"
SHELL_TEST = re.compile(rf"\[\[ +{WORD}(?: +{WORD})* +\]\]|\[(?: +|(?=-\w )){WORD}(?: +{WORD})+ *\]")


def broken_reference(text: str, start: int, end: int) -> Flaw | None:
    """The flaw of the unquoted scalar `text[start:end]`, if YAML ended it inside or just before a reference."""
    if lost := LOST_TEXT.match(text, end, end + REACH):
        return _cut_off(*lost.span(lost.lastindex or 0))
    for opening, closing in reference_spans(text[start:end]):
        if closing is None:
            return _cut_inside(text, start + opening, end)
    return None


def _cut_inside(text: str, opening: int, cut: int) -> Flaw | None:
    rest = text[cut : cut + REACH].partition("\n")[0]
    _, length = next(reference_spans(text[opening:cut] + rest))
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


# The indentation, list dashes, key and anchor that may come before a line's value.
BEFORE_VALUE = re.compile(rf" *(?:- +)*(?:(?P<key>{QUOTED}|[^\s'\"\[{{*#][^:]*): +)?(?:&\S+ +)?")
FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
ODD_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
NO_BREAK_SPACE = re.compile(r"^[ -]*+(?:[\w.-]++:)?\xa0", re.MULTILINE)
INDENT_HINT = "line it up with the keys or items beside it, using spaces"


@dataclass(frozen=True, slots=True)
class Scene:
    """Where the parser gave up, and what it said. `start` is where the thing that it was reading began."""

    text: str
    index: int
    start: int
    problem: str
    context: str
    line_start: int
    line: str
    key: str | None
    value_start: int

    @property
    def value(self) -> str:
        return self.line[self.value_start - self.line_start :]


def too_deep(index: int) -> Flaw:
    message = f"this is nested more than {limits.NESTING} levels deep"
    return Flaw(index, "too-deep", message, "flatten the structure")


def forbidden_character(text: str) -> Flaw:
    match = FORBIDDEN.search(text)
    index = match.start() if match else 0
    code = ord(text[index])
    hint = "save the file as UTF-8" if code == 0 else f'remove it, or write it in double quotes as "\\u{code:04x}"'
    return Flaw(index, "bad-character", f"YAML does not allow the character U+{code:04X}", hint)


def explain_syntax_error(source: Source, error: Any) -> Flaw:
    scene = _scene(source, error)
    causes = (_depth, _tab, _odd_line_break, _shell_test, _tag, _braces, _star, _escape, _unclosed_quote)
    more_causes = (_missing_colon, _colon, _after_quote, _reference, _bracket, _special_start, _indentation)
    for cause in (_code_fence, _no_break_space, *causes, *more_causes):
        if flaw := cause(scene):
            return flaw
    message = f"this is not valid YAML: {scene.problem} {scene.context}".rstrip()
    return Flaw(scene.index, "yaml-syntax", message, "check the indentation, and put text with symbols in quotes")


def _scene(source: Source, error: Any) -> Scene:
    text = source.text
    index = min(error.problem_mark.index, len(text))
    start = error.context_mark.index if error.context_mark else index
    line_start, line_end = source.line_bounds(index)
    line_start = max(line_start, index - REACH)
    line = text[line_start : min(line_end, index + REACH)]
    before = BEFORE_VALUE.match(line)
    key, length = (before["key"], before.end()) if before else (None, 0)
    return Scene(text, index, start, error.problem, error.context or "", line_start, line, key, line_start + length)


def _depth(scene: Scene) -> Flaw | None:
    return too_deep(scene.index) if "nesting depth" in scene.problem else None


def _tab(scene: Scene) -> Flaw | None:
    if not scene.text.startswith("\t", scene.index):
        return None
    return Flaw(scene.index, "tab-indent", "YAML does not allow a tab as indentation", "replace tabs with spaces")


def _code_fence(scene: Scene) -> Flaw | None:
    if not scene.line.startswith("```"):
        return None
    return Flaw(scene.line_start, "yaml-syntax", "this line is a Markdown code fence, not YAML", "remove the ``` lines")


def _no_break_space(scene: Scene) -> Flaw | None:
    """YAML gives up on the line that has one, or on the next that is not blank."""
    above = scene.text[: scene.line_start].rstrip().rfind("\n") + 1
    match = NO_BREAK_SPACE.search(scene.text, above, scene.line_start + len(scene.line))
    if not match:
        return None
    message = "this is a no-break space (U+00A0), which YAML does not read as a space"
    return Flaw(match.end() - 1, "bad-character", message, "replace it with an ordinary space")


def _odd_line_break(scene: Scene) -> Flaw | None:
    match = ODD_LINE_BREAK.search(scene.text, min(scene.line_start, max(scene.start - 1, 0)), scene.index)
    if not match:
        return None
    message = f"YAML reads the invisible character U+{ord(match[0]):04X} as a line break"
    return Flaw(match.start(), "bad-character", message, "remove it")


def _shell_test(scene: Scene) -> Flaw | None:
    return shell_test(scene.text, scene.value_start) if scene.key == "run" else None


def _tag(scene: Scene) -> Flaw | None:
    is_tag = re.search(r"\btag\b", f"{scene.context} {scene.problem}") and scene.text.startswith("!", scene.start)
    return tag(scene.text, scene.start) if is_tag else None


def _braces(scene: Scene) -> Flaw | None:
    if scene.value.startswith("{{"):
        return unquoted_braces(scene.value_start)
    if "flow" in scene.context and scene.text.startswith("{{", scene.index):
        return unquoted_braces(scene.index)
    return None


def _star(scene: Scene) -> Flaw | None:
    if "scanning an alias" not in scene.context:
        return None
    hint = 'put the whole value in quotes, as in "*/5 * * * *"'
    return Flaw(scene.start, "unquoted-star", "YAML reads an unquoted '*' as the start of an alias", hint)


def _escape(scene: Scene) -> Flaw | None:
    if "parsing a quoted scalar" not in scene.context:
        return None
    index = scene.text.rfind("\\", scene.start, scene.index + 1)
    hint = "use single quotes, where a backslash is only a backslash, or double the backslash"
    return Flaw(index, "bad-escape", "inside double quotes a backslash starts an escape, and this is not one", hint)


def _unclosed_quote(scene: Scene) -> Flaw | None:
    if "scanning a quoted scalar" not in scene.context:
        return None
    return Flaw(scene.start, "yaml-syntax", "this quote is never closed", "add the closing quote")


def _missing_colon(scene: Scene) -> Flaw | None:
    if "simple key" not in scene.context:
        return None
    hint = "write key: value, with a space after the colon; indent a line that goes on from the one above"
    return Flaw(scene.start, "yaml-syntax", "expected a key, but this line has no ': '", hint)


def _colon(scene: Scene) -> Flaw | None:
    if "mapping values" not in scene.problem:
        return None
    if scene.key and scene.index >= scene.value_start:
        return unquoted_colon(scene.index)
    message = "this line goes on from the text above it, so YAML does not expect a ': ' in it"
    hint = "fix the indentation or a missing ': ' on the line above; if this is text, put the whole value in quotes"
    return Flaw(scene.index, "yaml-syntax", message, hint)


def _after_quote(scene: Scene) -> Flaw | None:
    if not scene.value.startswith(("'", '"')) or scene.index <= scene.value_start:
        return None
    hint = "put the whole value in the other kind of quotes, or write it on the lines below a |"
    return Flaw(scene.index, "yaml-syntax", "the value goes on after its closing quote", hint)


def _reference(scene: Scene) -> Flaw | None:
    for start, end in reference_spans(scene.line):
        if end and start < scene.index - scene.line_start <= end and re.search(r"[,\[{]", scene.line[start:end]):
            return cut_apart(scene.line_start + start, scene.line_start + end)
    return None


def _bracket(scene: Scene) -> Flaw | None:
    if "flow mapping" not in scene.context and "flow sequence" not in scene.context:
        return None
    opening, closing = "{}" if "mapping" in scene.context else "[]"
    hint = "close the bracket, put commas between entries, and put text with brackets or ': ' in quotes"
    if scene.start < scene.line_start:
        line = scene.text.count("\n", 0, scene.index) + 1
        message = f"this '{opening}' is still open at line {line}, where a ',' or '{closing}' is missing"
        return Flaw(scene.start, "yaml-syntax", message, hint)
    return Flaw(scene.index, "yaml-syntax", f"expected ',' or '{closing}' here", hint)


def _special_start(scene: Scene) -> Flaw | None:
    first = scene.value[:1]
    if not first or first not in "@`%&|>[{,?-" or scene.index < scene.value_start:
        return None
    if not scene.key and first not in "@`":
        return None
    message = f"'{first}' has a meaning in YAML at the start of a value, and the rest does not fit it"
    return Flaw(scene.value_start, "yaml-syntax", message, QUOTE_IT)


def _indentation(scene: Scene) -> Flaw | None:
    if "parsing a block" not in scene.context or scene.text[scene.line_start : scene.index].strip():
        return None
    return Flaw(scene.index, "bad-indent", "the indentation of this line does not match the lines above", INDENT_HINT)
