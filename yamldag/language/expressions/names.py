"""Turns names as workflows spell them, such as `fetch-data` or `inputs.dry-run`, into names that Jinja reads."""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from yamldag.language.expressions.errors import ExpressionError, Mistake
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
MOST_HYPHENS = 64


class Renamer:
    """Rewrites code, putting a numbered alias in the place of a node's id. `ids` lists what the aliases stand for.

    In an expression every id gets one, so that `a.output + 1` and `b.output + 1` are parsed and compiled once.
    A template, which has `variables`, keeps the ids that Jinja can read: they may be its own words too.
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
            raise Mistake("bad-expression", f"{quote[0]} is a curly quote", "use ' or \"", quote[0])
        if lead and lead != ".":
            name, *subtracted = word.split("-", MOST_HYPHENS)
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
        """Decide, for each hyphen, whether it joins a name or subtracts."""
        word, code, end = match["word"], match.string, match.end()
        pieces = word.split("-", MOST_HYPHENS)
        has_keys = code.startswith((".", "["), end)
        operand = next((at for at in range(1, len(pieces)) if self._is_operand(pieces[at:], has_keys)), len(pieces))
        if match["lead"]:
            key = "-".join(pieces[:operand])
            return "-".join([f"['{key}']" if "-" in key else f".{key}", *self._operands(pieces[operand:])])
        if word in self.nodes:
            return self._name(word)
        if NODE_FIELD.match(code, end) and not (self._is_variable(pieces[0]) and operand < len(pieces)):
            # A misspelt id, which is reported whole.
            return self._name(word)
        return "-".join(self._operands(pieces))

    def _is_operand(self, pieces: list[str], has_keys: bool) -> bool:
        """Whether what follows a hyphen could be subtracted. A whole node can't be, nor the `run` of `dry-run`."""
        first, whole = pieces[0], "-".join(pieces)
        if not first or first[0].isdigit() or self._is_variable(first):
            return True
        return has_keys and (whole in self.nodes or whole in RESERVED_ROOTS)

    def _is_variable(self, word: str) -> bool:
        return word == "item" or any(word in group for group in self.variables)

    def _operands(self, pieces: list[str]) -> list[str]:
        """Split a subtraction into names, taking the longest id each time."""
        names = []
        while pieces:
            length = next((n for n in range(len(pieces), 1, -1) if "-".join(pieces[:n]) in self.nodes), 1)
            names.append(self._name("-".join(pieces[:length])))
            pieces = pieces[length:]
        return names


def restore(text: str, ids: Sequence[str]) -> str:
    """Put ids back in the place of their aliases."""
    return ALIAS.sub(lambda alias: ids[int(alias[1])] if int(alias[1]) < len(ids) else alias[0], text)


# Carries what Jinja found in rewritten code back to the text that the user wrote.


LINE_BREAK = re.compile(r"\r\n?|\n")
# How far past a line's start a word is looked for, so that one huge line costs no more than many short ones.
REACH = 10_000


class Use(NamedTuple):
    """A free name in rewritten code."""

    root: str
    keys: tuple[Key, ...]
    guarded: bool
    line: int
    called: bool = False
    is_tested: bool = False


class Places:
    """Rewriting keeps every line, so a word is looked for from the start of its line."""

    def __init__(self, text: str, ids: Sequence[str], start: int = 0) -> None:
        self.text = text
        self.ids = ids
        self.start = start
        self.lines = [0, *(found.end() for found in LINE_BREAK.finditer(text))]

    def offset(self, line: int, *spellings: str) -> int:
        start = self.lines[min(line, len(self.lines)) - 1]
        found = (self.text.find(word, start, start + REACH) for word in spellings)
        return self.start + next((at for at in found if at >= 0), start)

    def read(self, use: Use) -> Read:
        root = restore(use.root, self.ids)
        whole = ".".join(map(str, (root, *use.keys)))
        return Read((root, *use.keys), use.guarded, self.offset(use.line, whole, f"{root}.", root), use.is_tested)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turn a Mistake into an error with a place in the text."""
        try:
            yield
        except Mistake as found:
            word, message = restore(found.word, self.ids), restore(str(found), self.ids)
            hint = found.hint and restore(found.hint, self.ids)
            raise ExpressionError(found.code, message, hint, word, self.offset(found.line, word)) from None
