"""Explains YAML mistakes with a cause and a fix: libyaml's errors, and valid YAML that is probably not meant."""

import re
from dataclasses import dataclass
from typing import Any

from yamldag.core import limits
from yamldag.language.document.source import Source, TextError
from yamldag.language.expressions.scanner import reference_spans

# How many characters around an error are examined, so that a huge one-line file stays quick.
SCAN_LIMIT = 2000
QUOTE_VALUE_HINT = "put the whole value in quotes, or write it on the lines below a |"
QUOTED = r"""'[^'\n]*'|"(?:[^"\\\n]|\\.)*\""""
# People put a space after the `#` of a comment, and none in `#$<run.id>` or `#general`.
LOST_TEXT = re.compile(r"[ \t]+(?P<lost>#\S*?(?<!\$)\$<.*)| (?P<words>#[^\s#].*?(?<!\$)\$<.*)")
WORD = rf"(?:\$<[^>\n]*>|{QUOTED}|[^\s,'\"\]])++"
SHELL_TEST = re.compile(rf"\[\[ +{WORD}(?: +{WORD})* +\]\]|\[(?: +|(?=-\w )){WORD}(?: +{WORD})+ *\]")
# The indentation, list dashes, key and anchor that may come before a line's value.
BEFORE_VALUE = re.compile(rf" *(?:- +)*(?:(?P<key>{QUOTED}|[^\s'\"\[{{*#][^:]*): +)?(?:&\S+ +)?")
FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
ODD_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
NO_BREAK_SPACE = re.compile(r"^[ -]*+(?:[\w.-]++:)?\xa0", re.MULTILINE)
INDENT_HINT = "line it up with the keys or items beside it, using spaces"


def broken_reference(text: str, start: int, end: int) -> TextError | None:
    """Returns an error if YAML ended the unquoted scalar `text[start:end]` inside or just before a reference."""
    if lost := LOST_TEXT.match(text, end, end + SCAN_LIMIT):
        return _truncated_reference(*lost.span(lost.lastindex or 0))
    for opening, closing in reference_spans(text[start:end]):
        if closing is None:
            return _error_inside_reference(text, start + opening, end)
    return None


def _error_inside_reference(text: str, opening: int, cut: int) -> TextError | None:
    rest = text[cut : cut + SCAN_LIMIT].partition("\n")[0]
    _, length = next(reference_spans(text[opening:cut] + rest))
    if length is None:
        return None
    if rest.lstrip().startswith("#"):
        return _truncated_reference(cut + rest.index("#"), cut + len(rest))
    if rest.startswith(":"):
        return unquoted_colon(cut)
    return split_reference(opening, opening + length)


def _truncated_reference(start: int, end: int) -> TextError:
    message = "YAML reads ' #' as the start of a comment, which cuts off a reference"
    hint = "put the whole value in quotes; if this is a comment, put a space after the #"
    return TextError(start, "reference-cut-off", message, hint, end=end)


def split_reference(start: int, end: int) -> TextError:
    message = "YAML cuts this text and its reference apart: inside { } or [ ], a comma or a bracket ends a value"
    hint = "put the whole value in quotes, or use block style, with one entry a line"
    return TextError(start, "reference-cut-apart", message, hint, end=end)


def text_after_quote(index: int) -> TextError:
    """Returns the error for `"Build "#12`. libyaml reads a comment there, though YAML requires a space first."""
    hint = "move it inside the quotes; if this is a comment, put a space before the #"
    return TextError(index, "yaml-syntax", "the value continues after its closing quote", hint)


def unquoted_colon(index: int) -> TextError:
    return TextError(
        index, "unquoted-colon", "YAML reads a colon and a space (': ') as the end of a key", QUOTE_VALUE_HINT
    )


def unquoted_braces(index: int) -> TextError:
    message = "YAML reads an unquoted '{{' as the start of a mapping"
    hint = "put the whole value in quotes; outside a template, a reference is written $<node.output>"
    return TextError(index, "unquoted-braces", message, hint, end=index + 2)


def shell_test(text: str, start: int) -> TextError | None:
    """Returns an error if the value of a `run`, at `start`, is a shell test such as `[ -f x ]`."""
    test = SHELL_TEST.match(text, start, start + SCAN_LIMIT)
    if not test:
        return None
    message = "YAML reads this [ ... ] as a list, not as a shell test"
    hint = "put the whole command in quotes, as in run: '[ -f x ]'; the words of a list take commas"
    return TextError(start, "run-is-list", message, hint, end=test.end())


def tag(text: str, start: int) -> TextError:
    """Returns the error for a YAML tag, which is at `start` or after the anchor there."""
    written = re.compile(r"!\S{0,60}").search(text, start)
    start, end = written.span() if written else (start, start)
    if end - start == 1:
        return TextError(start, "yaml-tag", "YAML reads this '!' as a tag, and would drop it", QUOTE_VALUE_HINT)
    hint = "remove the tag, or put the whole value in quotes if the ! is text; a condition is negated with 'not'"
    return TextError(start, "yaml-tag", "a '!' starts a YAML tag, and tags are not supported", hint, end=end)


@dataclass(frozen=True, slots=True)
class ParserFailure:
    """libyaml's error with the text around it. `start` is the start of the construct that it was parsing."""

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


def too_deep(index: int) -> TextError:
    message = f"this is nested more than {limits.NESTING} levels deep"
    return TextError(index, "too-deep", message, "flatten the structure")


def forbidden_character(text: str) -> TextError:
    match = FORBIDDEN.search(text)
    index = match.start() if match else 0
    code = ord(text[index])
    hint = "save the file as UTF-8" if code == 0 else f'remove it, or write it in double quotes as "\\u{code:04x}"'
    return TextError(index, "bad-character", f"YAML does not allow the character U+{code:04X}", hint)


def explain_syntax_error(source: Source, error: Any) -> TextError:
    """Returns the first known cause that matches libyaml's error, or else libyaml's own message."""
    failure = _failure_of(source, error)
    causes = (_depth, _tab, _odd_line_break, _shell_test, _tag, _braces, _star, _escape, _unclosed_quote)
    more_causes = (_missing_colon, _colon, _after_quote, _reference, _bracket, _special_start, _indentation)
    for cause in (_code_fence, _no_break_space, *causes, *more_causes):
        if explained := cause(failure):
            return explained
    message = f"this is not valid YAML: {failure.problem} {failure.context}".rstrip()
    return TextError(
        failure.index, "yaml-syntax", message, "check the indentation, and put text with symbols in quotes"
    )


def _failure_of(source: Source, error: Any) -> ParserFailure:
    text = source.text
    index = min(error.problem_mark.index, len(text))
    start = error.context_mark.index if error.context_mark else index
    line_start, line_end = source.line_bounds(index)
    line_start = max(line_start, index - SCAN_LIMIT)
    line = text[line_start : min(line_end, index + SCAN_LIMIT)]
    before = BEFORE_VALUE.match(line)
    key, length = (before["key"], before.end()) if before else (None, 0)
    return ParserFailure(
        text, index, start, error.problem, error.context or "", line_start, line, key, line_start + length
    )


def _depth(failure: ParserFailure) -> TextError | None:
    return too_deep(failure.index) if "nesting depth" in failure.problem else None


def _tab(failure: ParserFailure) -> TextError | None:
    if not failure.text.startswith("\t", failure.index):
        return None
    return TextError(
        failure.index, "tab-indent", "YAML does not allow a tab as indentation", "replace tabs with spaces"
    )


def _code_fence(failure: ParserFailure) -> TextError | None:
    if not failure.line.startswith("```"):
        return None
    return TextError(
        failure.line_start, "yaml-syntax", "this line is a Markdown code fence, not YAML", "remove the ``` lines"
    )


def _no_break_space(failure: ParserFailure) -> TextError | None:
    """Looks on the previous non-blank line too, since the parser may fail only after it."""
    above = failure.text[: failure.line_start].rstrip().rfind("\n") + 1
    match = NO_BREAK_SPACE.search(failure.text, above, failure.line_start + len(failure.line))
    if not match:
        return None
    message = "this is a no-break space (U+00A0), which YAML does not read as a space"
    return TextError(match.end() - 1, "bad-character", message, "replace it with an ordinary space")


def _odd_line_break(failure: ParserFailure) -> TextError | None:
    match = ODD_LINE_BREAK.search(failure.text, min(failure.line_start, max(failure.start - 1, 0)), failure.index)
    if not match:
        return None
    message = f"YAML reads the invisible character U+{ord(match[0]):04X} as a line break"
    return TextError(match.start(), "bad-character", message, "remove it")


def _shell_test(failure: ParserFailure) -> TextError | None:
    return shell_test(failure.text, failure.value_start) if failure.key == "run" else None


def _tag(failure: ParserFailure) -> TextError | None:
    is_tag = re.search(r"\btag\b", f"{failure.context} {failure.problem}") and failure.text.startswith(
        "!", failure.start
    )
    return tag(failure.text, failure.start) if is_tag else None


def _braces(failure: ParserFailure) -> TextError | None:
    if failure.value.startswith("{{"):
        return unquoted_braces(failure.value_start)
    if "flow" in failure.context and failure.text.startswith("{{", failure.index):
        return unquoted_braces(failure.index)
    return None


def _star(failure: ParserFailure) -> TextError | None:
    if "scanning an alias" not in failure.context:
        return None
    hint = 'put the whole value in quotes, as in "*/5 * * * *"'
    return TextError(failure.start, "unquoted-star", "YAML reads an unquoted '*' as the start of an alias", hint)


def _escape(failure: ParserFailure) -> TextError | None:
    if "parsing a quoted scalar" not in failure.context:
        return None
    index = failure.text.rfind("\\", failure.start, failure.index + 1)
    hint = "use single quotes, where a backslash is only a backslash, or double the backslash"
    return TextError(
        index, "bad-escape", "inside double quotes a backslash starts an escape, and this is not one", hint
    )


def _unclosed_quote(failure: ParserFailure) -> TextError | None:
    if "scanning a quoted scalar" not in failure.context:
        return None
    return TextError(failure.start, "yaml-syntax", "this quote is never closed", "add the closing quote")


def _missing_colon(failure: ParserFailure) -> TextError | None:
    if "simple key" not in failure.context:
        return None
    hint = "write key: value, with a space after the colon; indent a line that continues the one above"
    return TextError(failure.start, "yaml-syntax", "expected a key, but this line has no ': '", hint)


def _colon(failure: ParserFailure) -> TextError | None:
    if "mapping values" not in failure.problem:
        return None
    if failure.key and failure.index >= failure.value_start:
        return unquoted_colon(failure.index)
    message = "this line continues the text above it, so YAML does not expect a ': ' in it"
    hint = "fix the indentation or a missing ': ' on the line above; if this is text, put the whole value in quotes"
    return TextError(failure.index, "yaml-syntax", message, hint)


def _after_quote(failure: ParserFailure) -> TextError | None:
    if not failure.value.startswith(("'", '"')) or failure.index <= failure.value_start:
        return None
    hint = "put the whole value in the other kind of quotes, or write it on the lines below a |"
    return TextError(failure.index, "yaml-syntax", "the value continues after its closing quote", hint)


def _reference(failure: ParserFailure) -> TextError | None:
    for start, end in reference_spans(failure.line):
        if end and start < failure.index - failure.line_start <= end and re.search(r"[,\[{]", failure.line[start:end]):
            return split_reference(failure.line_start + start, failure.line_start + end)
    return None


def _bracket(failure: ParserFailure) -> TextError | None:
    if "flow mapping" not in failure.context and "flow sequence" not in failure.context:
        return None
    opening, closing = "{}" if "mapping" in failure.context else "[]"
    hint = "close the bracket, put commas between entries, and put text with brackets or ': ' in quotes"
    if failure.start < failure.line_start:
        line = failure.text.count("\n", 0, failure.index) + 1
        message = f"this '{opening}' is still open at line {line}, where a ',' or '{closing}' is missing"
        return TextError(failure.start, "yaml-syntax", message, hint)
    return TextError(failure.index, "yaml-syntax", f"expected ',' or '{closing}' here", hint)


def _special_start(failure: ParserFailure) -> TextError | None:
    first = failure.value[:1]
    if not first or first not in "@`%&|>[{,?-" or failure.index < failure.value_start:
        return None
    if not failure.key and first not in "@`":
        return None
    message = f"'{first}' has a meaning in YAML at the start of a value, and the rest does not fit it"
    return TextError(failure.value_start, "yaml-syntax", message, QUOTE_VALUE_HINT)


def _indentation(failure: ParserFailure) -> TextError | None:
    if "parsing a block" not in failure.context or failure.text[failure.line_start : failure.index].strip():
        return None
    return TextError(
        failure.index, "bad-indent", "the indentation of this line does not match the lines above", INDENT_HINT
    )
