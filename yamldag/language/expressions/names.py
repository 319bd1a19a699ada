"""Rewrites names such as `fetch-data` into ones that Jinja can parse, and maps positions back to the source."""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from yamldag.language.expressions.errors import CodeError, ExpressionError
from yamldag.language.expressions.paths import Key, Read

CONSTANTS = {
    spelling: constant
    for word, constant in (("true", "true"), ("false", "false"), ("none", "none"), ("null", "none"))
    for spelling in (word, word.capitalize())
}
KEYWORDS = frozenset({"and", "or", "not", "in", "is", "if", "else", *CONSTANTS})
RESERVED_ROOTS = frozenset({"inputs", "secrets", "env", "run", "item", "this", "params", "target"})

ALIAS_MARK = "\N{LATIN LETTER ALVEOLAR CLICK}"
ALIAS = re.compile(rf"{ALIAS_MARK}([0-9]+)")
STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# `\w` leaves out combining marks, so every character past ASCII counts as a letter.
LETTER = r"[A-Za-z_]|[^\x00-\x7f\s]"
TOKEN = re.compile(
    rf"{STRING}|[0-9]\w*|(?P<lead>\.|\|\s*+|is\s++(?:not\s++)?)?(?P<word>(?:{LETTER})(?:{LETTER}|[0-9-])*+)", re.DOTALL
)
NODE_FIELD = re.compile(r"\.(?:output|status|error|results)\b")
CALL_OR_ASSIGNMENT = re.compile(r"\s*(?:\(|=(?!=))")
CURLY_QUOTE = re.compile("[\u2018\u2019\u201c\u201d]")
MAX_HYPHENS = 64
LINE_BREAK = re.compile(r"\r\n?|\n")
# How many characters past a line's start are searched. This keeps a huge single line fast.
SEARCH_WINDOW = 10_000


class IdRewriter:
    """Replaces node ids in code with numbered aliases. `ids` lists the original ids by number.

    In an expression every id gets one, so that `a.output + 1` and `b.output + 1` are parsed and compiled once.
    In a template (when `variables` is given), ids that Jinja can parse are kept: they may be tags or variables too.
    """

    def __init__(self, nodes: Container[str], variables: Sequence[Container[str]] = ()) -> None:
        self.nodes = nodes
        self.variables = list(variables)
        self.numbers: dict[str, int] = {}

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(self.numbers)

    def rewrite(self, code: str) -> str:
        return TOKEN.sub(self._token, code)

    def _token(self, match: re.Match[str]) -> str:
        lead, word = match["lead"] or "", match["word"]
        if word is None:
            return match[0]
        if not word.isascii() and (quote := CURLY_QUOTE.search(word)):
            raise CodeError("bad-expression", f"{quote[0]} is a curly quote", "use ' or \"", quote[0])
        if lead and lead != ".":
            name, *subtracted = word.split("-", MAX_HYPHENS)
            return "-".join([lead + CONSTANTS.get(name, name), *self._operands(subtracted)])
        if "-" in word:
            return self._hyphenated(match)
        if lead or (CALL_OR_ASSIGNMENT.match(match.string, match.end()) and not self.variables):
            return match[0]
        return self._name(word)

    def _name(self, word: str) -> str:
        if word in KEYWORDS:
            return CONSTANTS.get(word, word)
        if "-" in word or (word in self.nodes and not (self.variables and word.isascii())):
            return f"{ALIAS_MARK}{self.numbers.setdefault(word, len(self.numbers))}"
        return word

    def _hyphenated(self, match: re.Match[str]) -> str:
        """Decides for each hyphen whether it is part of a name or a minus sign."""
        word, code, end = match["word"], match.string, match.end()
        pieces = word.split("-", MAX_HYPHENS)
        has_keys = code.startswith((".", "["), end)
        operand = next((at for at in range(1, len(pieces)) if self._is_operand(pieces[at:], has_keys)), len(pieces))
        if match["lead"]:
            key = "-".join(pieces[:operand])
            return "-".join([f"['{key}']" if "-" in key else f".{key}", *self._operands(pieces[operand:])])
        if word in self.nodes:
            return self._name(word)
        if NODE_FIELD.match(code, end) and not (self._is_variable(pieces[0]) and operand < len(pieces)):
            # A misspelt id. Keep it in one piece so that the error quotes all of it.
            return self._name(word)
        return "-".join(self._operands(pieces))

    def _is_operand(self, pieces: list[str], has_keys: bool) -> bool:
        """Whether the text after a hyphen can be subtracted. A bare node id can't, nor the `run` of `dry-run`."""
        first, whole = pieces[0], "-".join(pieces)
        if not first or first[0].isdigit() or self._is_variable(first):
            return True
        return has_keys and (whole in self.nodes or whole in RESERVED_ROOTS)

    def _is_variable(self, word: str) -> bool:
        return word == "item" or any(word in group for group in self.variables)

    def _operands(self, pieces: list[str]) -> list[str]:
        """Splits a subtraction into names, taking the longest node id each time."""
        names = []
        while pieces:
            length = next((n for n in range(len(pieces), 1, -1) if "-".join(pieces[:n]) in self.nodes), 1)
            names.append(self._name("-".join(pieces[:length])))
            pieces = pieces[length:]
        return names


def restore_ids(text: str, ids: Sequence[str]) -> str:
    """Replaces each alias in the text with its node id."""
    return ALIAS.sub(lambda alias: ids[int(alias[1])] if int(alias[1]) < len(ids) else alias[0], text)


class NameUse(NamedTuple):
    """One use of a free (unbound) name in rewritten code."""

    root: str
    keys: tuple[Key, ...]
    guarded: bool
    line: int
    called: bool = False
    is_tested: bool = False


class SourceMap:
    """Finds offsets in the original text. Rewriting keeps line numbers, so a search starts at the reported line."""

    def __init__(self, text: str, ids: Sequence[str], start: int = 0) -> None:
        self.text = text
        self.ids = ids
        self.start = start
        self.lines = [0, *(found.end() for found in LINE_BREAK.finditer(text))]

    def offset(self, line: int, *spellings: str) -> int:
        start = self.lines[min(line, len(self.lines)) - 1]
        found = (self.text.find(word, start, start + SEARCH_WINDOW) for word in spellings)
        return self.start + next((at for at in found if at >= 0), start)

    def read(self, use: NameUse) -> Read:
        root = restore_ids(use.root, self.ids)
        whole = ".".join(map(str, (root, *use.keys)))
        return Read((root, *use.keys), use.guarded, self.offset(use.line, whole, f"{root}.", root), use.is_tested)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Converts a CodeError into an ExpressionError with an offset in the original text."""
        try:
            yield
        except CodeError as found:
            word, message = restore_ids(found.highlight, self.ids), restore_ids(str(found), self.ids)
            hint = found.hint and restore_ids(found.hint, self.ids)
            raise ExpressionError(found.code, message, hint, word, self.offset(found.line, word)) from None
