"""Follows values through a script's variables to the places where bash would treat them as more than text."""

import re
from collections import defaultdict
from enum import Enum, auto

from yamldag.language.shell.model import HOLE, NAME, Expansion, Reference, Script, Word, value_of

VARIABLE = re.compile(NAME)
TARGET = re.compile(r"([^\[=+]*+)(?:\[(.*?)\](?=\+?=|\Z))?(\+?=)?", re.DOTALL)


class Use(Enum):
    NUMBER = auto()
    NAME = auto()
    # Some part of the value is evaluated, as with the `${version%%.*}` of a comparison.
    FRAGMENT = auto()
    # Read as a number, for which a leading zero would mean octal.
    DECIMAL = auto()
    # Read from a variable in some other way than as a number.
    TEXT = auto()


# What a value must be for each use, in words and as a pattern.
RULES = {
    Use.NUMBER: ("must be a whole number of up to 64 bits", r"(?a)\s*[-+]?0*(?:[0-9]{1,18}|[0-8][0-9]{18})\s*"),
    Use.NAME: ("must be a plain name of letters, digits and _", r"(?a)\w+"),
    Use.FRAGMENT: ("can't hold [, $, `, = or <(", r"(?:[^\[$`=<>]|[<>](?!\())*+"),
}
# An operand that starts a number, and does not go on one such as 10#, 0x or 1.
OPERAND = re.compile(rf"(?<![\w#\0])(?:\0|{NAME})")


class Flow:
    """Order and scope are ignored: a variable may hold anything that is assigned to it anywhere."""

    def __init__(self, script: Script) -> None:
        self.integers = {"RANDOM", "SRANDOM", "SECONDS", "OPTIND", "HISTCMD"}
        self.arrays: set[str] = set()
        self.associative: set[str] = set()
        self.name_holders: set[str] = set()
        self.exported: set[str] = set()
        self.assigned: defaultdict[str, list[Word]] = defaultdict(list)
        # The arguments of each call of each function.
        self.calls: defaultdict[str, list[list[Word]]] = defaultdict(list)
        self._expansions = script.expansions
        self._declared: list[tuple[str, Word]] = []
        self._subscripts = list(script.subscripts)
        self._names = list(script.names)
        self._uses = [(Use.NUMBER, word) for word in script.arithmetic]
        for name, word in script.assignments:
            self.assign(name, word)

    def use(self, use: Use, words: list[Word]) -> None:
        if use is Use.NAME:
            self._names += words
        else:
            self._uses += [(use, word) for word in words]

    def assign(self, name: str, word: Word) -> None:
        self.assigned[name].append(word)

    def assignment(self, word: Word, is_declaration: bool = False) -> str:
        """Take in `name=value`, `name[i]=value`, `name=(...)` or a lone name, and return the name."""
        name, subscript, value = _split_target(word)
        self._uses.append((Use.NAME, name))
        self._subscripts.append((name.text, subscript))
        self.assign(name.text, value)
        if is_declaration:
            self._declared.append((name.text, value))
            self._uses.append((Use.FRAGMENT, subscript))
        if subscript.text or word.elements is not None:
            self.arrays.add(name.text)
        for element in word.elements or ():
            _, key, keyed = _split_target(element) if element.text.startswith("[") else (name, Word(), element)
            self._subscripts.append((name.text, key))
            self.assign(name.text, keyed)
        return name.text

    def uses_of_references(self) -> dict[int, set[Use]]:
        """How each reference is used, by its position."""
        found: defaultdict[int, set[Use]] = defaultdict(set)
        uses = self._direct_uses()
        uses += [(Use.DECIMAL, word) for use, word in uses if use is Use.NUMBER]
        evaluated = self._follow(uses, found)
        others = {each.variable for each in self._expansions if each not in evaluated and each.variable}
        self._follow([(Use.TEXT, value_of(name)) for name in (others | self.exported) - self.integers], found)
        return found

    def _follow(self, unvisited: list[tuple[Use, Word]], found: dict[int, set[Use]]) -> set[Expansion]:
        """Adds to `found`, and returns the expansions on the way."""
        passed, followed = set(), set()
        while unvisited:
            use, word = unvisited.pop()
            for hole in _operands(word) if use is Use.DECIMAL else _holes(word, use):
                if isinstance(hole, Reference):
                    found[hole.at].add(use)
                    continue
                passed.add(hole)
                # Removing a zero from the whole value would shift the part that is used.
                if hole.is_indirect or (use is Use.DECIMAL and hole.is_sliced):
                    continue
                onward = Use.FRAGMENT if hole.altered and use not in (Use.DECIMAL, Use.TEXT) else use
                if (key := (onward, hole.variable or hole.command or hole)) not in followed:
                    followed.add(key)
                    sources = self.assigned.get(hole.variable, ()) if hole.variable else hole.sources()
                    unvisited += [(onward, source) for source in sources]
        return passed

    def _direct_uses(self) -> list[tuple[Use, Word]]:
        uses = list(self._uses)
        uses += [(Use.NUMBER, value_of(name)) for name in self.integers]
        uses += [(Use.NUMBER, word) for name, word in self._subscripts if name not in self.associative]
        # `declare` reads an array's value again if it looks like a list.
        uses += [(Use.FRAGMENT, word.only_holes()) for name, word in self._declared if name in self.arrays]
        for word in (*self._names, *map(value_of, self.name_holders)):
            name, subscript, rest = _split_target(word)
            uses += [(Use.NAME, name), (Use.NAME, rest)]
            uses.append((Use.FRAGMENT if name.text in self.associative else Use.NUMBER, subscript))
        return uses


def _holes(word: Word, use: Use) -> list[Reference | Expansion]:
    """Arithmetic reads a variable by its bare name too."""
    return [*word.holes, *map(Expansion, VARIABLE.findall(word.text) if use in (Use.NUMBER, Use.FRAGMENT) else [])]


def _operands(word: Word) -> list[Reference | Expansion]:
    return [
        word.cut(*each.span()).holes[0] if each[0] == HOLE else Expansion(each[0])
        for each in OPERAND.finditer(word.text)
    ]


def _split_target(word: Word) -> tuple[Word, Word, Word]:
    """The name, the subscript and the value."""
    match = TARGET.match(word.text)
    assert match  # Every part of the pattern is optional.
    return word.cut(0, match.end(1)), word.cut(*match.span(2)) if match[2] else Word(), word.cut(match.end())
