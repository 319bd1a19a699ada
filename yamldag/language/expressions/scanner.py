"""Finds where references and template tags begin and end."""

import re
from collections.abc import Callable, Iterator

from yamldag.language.expressions.errors import ExpressionError
from yamldag.language.expressions.names import STRING

OPENER = re.compile(r"\$?\$<")
OPENER_OR_STRING = re.compile(rf"\$<|{STRING}", re.DOTALL)
REFERENCE_TOKEN = re.compile(rf"""{STRING}|\$<|['"()\[\]{{}}>]""", re.DOTALL)
TAG_TOKEN = re.compile(rf"""{STRING}|%}}|['"()\[\]{{}}]""", re.DOTALL)
TEMPLATE_OPENER = re.compile(r"(?P<raw>\{%[-+]?\s*raw\s*-?%\})|\{[{%#]|\$?\$<")
END_OF_RAW = re.compile(r"\{%[-+]?\s*endraw\s*[-+]?%\}")
END_OF_COMMENT = re.compile(r"#\}")
DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1, "%}": -1}
LITERAL_HINT = "for a literal $< write $$<"


def split_references(text: str) -> Iterator[str | tuple[int, int]]:
    """Yields each non-empty literal piece, and the span of the code inside each `$<...>`."""
    literal: list[str] = []
    position = 0
    while opener := OPENER.search(text, position):
        literal.append(text[position : opener.start()])
        position = opener.end()
        if opener[0] == "$$<":
            literal.append("$<")
            continue
        if any(literal):
            yield "".join(literal)
        literal.clear()
        end = reference_end(text, position)
        yield position, end
        position = end + 1
    if rest := "".join(literal) + text[position:]:
        yield rest


def reference_spans(text: str) -> Iterator[tuple[int, int | None]]:
    """Yields the start and end of each `$<...>`, valid or not. An unclosed one has no end, and is the last."""
    position = 0
    while opener := OPENER.search(text, position):
        position = opener.end()
        if opener[0] == "$<":
            try:
                position = _closing_bracket(text, position) + 1
            except ExpressionError:
                yield opener.start(), None
                return
            yield opener.start(), position


def reference_end(text: str, start: int) -> int:
    """Returns the index of a reference's `>`, given the index just past its `$<`. Raises ExpressionError."""
    end = _closing_bracket(text, start)
    if not text[start:end].strip():
        hint = f"name a value, as in $<inputs.day>; {LITERAL_HINT}"
        raise ExpressionError("bad-reference", "this reference is empty", hint, "$<", start - 2)
    if text[end - 1].isspace():
        hint = f"remove the space, or put a comparison in brackets, as in $<(a.output > 3)>; {LITERAL_HINT}"
        message = "a reference ends at its first >, and this one has a space before it"
        raise ExpressionError("bad-reference", message, hint, ">", end)
    return end


def _closing_bracket(text: str, start: int) -> int:
    """Returns the index of the first `>` outside quotes and brackets."""
    depth = 0
    for token in REFERENCE_TOKEN.finditer(text, start):
        mark = token[0]
        if mark == ">" and depth <= 0:
            return token.start()
        if mark in ("'", '"'):
            raise _unclosed(start, f"a {mark} after it is never closed; end the reference with >")
        if mark == "$<" and depth <= 0:
            raise _unclosed(start, "end it with > before the next $<; inside a reference, names need no $< >")
        depth += DEPTH_CHANGE.get(mark, 0)
    raise _unclosed(start, "a bracket in it is never closed" if depth > 0 else "end the reference with >")


def _unclosed(start: int, fix: str) -> ExpressionError:
    return ExpressionError("unclosed-reference", "this $< is not closed", f"{fix}; {LITERAL_HINT}", "$<", start - 2)


def references_to_brackets(text: str, start: int, end: int, on_string: Callable[[re.Match[str]], str]) -> str:
    """Returns `text[start:end]` with each `$<...>` replaced by parentheses."""
    pieces = []
    while token := OPENER_OR_STRING.search(text, start, end):
        pieces.append(text[start : token.start()])
        start = token.end()
        if token[0] == "$<":
            close = reference_end(text, start)
            pieces.append(f"({text[start:close]})")
            start = close + 1
        else:
            pieces.append(on_string(token))
    return "".join(pieces) + text[start:end]


def template_to_jinja(text: str, rewrite: Callable[[str], str]) -> str:
    """Converts a template to plain Jinja with the same line numbers, passing all code through `rewrite`."""
    pieces = []
    position = 0
    while opener := TEMPLATE_OPENER.search(text, position):
        literal = text[position : opener.start()]
        if opener[0] == "$<" and literal.endswith("{"):
            # Otherwise this `{` would join the `{{` that replaces the reference.
            literal = literal[:-1] + "{{ '{' }}"
        piece, position = _convert_construct(text, opener, rewrite)
        pieces += [literal, piece]
    return "".join(pieces) + text[position:]


def _convert_construct(text: str, opener: re.Match[str], rewrite: Callable[[str], str]) -> tuple[str, int]:
    """Returns the Jinja for the tag, comment or reference that starts at `opener`, and its end index."""
    mark, start = opener[0], opener.end()
    if mark == "$$<":
        return "$<", start
    if mark == "$<":
        end = reference_end(text, start)
        return f"{{{{ ({rewrite(text[start:end])}) }}}}", end + 1
    if mark == "{#" or opener["raw"]:
        closer = (END_OF_RAW if opener["raw"] else END_OF_COMMENT).search(text, start)
        end = closer.end() if closer else len(text)
        return text[opener.start() : end], end
    end = _tag_end(text, opener)
    code = references_to_brackets(text, start, end, lambda string: string[0])
    return mark + rewrite(code) + text[end : end + 2], end + 2


def _tag_end(text: str, opener: re.Match[str]) -> int:
    closer = "}}" if opener[0] == "{{" else "%}"
    depth = 0
    for token in TAG_TOKEN.finditer(text, opener.end()):
        if depth <= 0 and text.startswith(closer, token.start()):
            return token.start()
        if token[0] in ("'", '"'):
            break
        depth += DEPTH_CHANGE.get(token[0], 0)
    hint = f"close its quotes and brackets and end it with {closer}; literal text goes in {{% raw %}}...{{% endraw %}}"
    raise ExpressionError("bad-template", f"this {opener[0]} is not closed", hint, opener[0], opener.start())
