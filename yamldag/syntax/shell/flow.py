"""Follows values through a script's variables to the places where bash would treat them as more than text."""

import re
from collections import defaultdict
from enum import Enum, auto

from yamldag.syntax.shell.model import NAME, Expansion, Reference, Script, Word, value_of

VARIABLE = re.compile(NAME)
TARGET = re.compile(r"([^\[=+]*+)(?:\[(.*?)\](?=\+?=|\Z))?(\+?=)?", re.DOTALL)


class Use(Enum):
    NUMBER = auto()
    NAME = auto()
    # Some part of the value is evaluated, as with the `${version%%.*}` of a comparison.
    FRAGMENT = auto()
    CODE = auto()


class Flow:
    """Order and scope are ignored: a variable may hold anything that is assigned to it anywhere."""

    def __init__(self, script: Script) -> None:
        self.integers = {"RANDOM", "SRANDOM", "SECONDS", "OPTIND", "HISTCMD"}
        self.arrays: set[str] = set()
        self.associative: set[str] = set()
        self.name_holders: set[str] = set()
        self._declared: list[tuple[str, Word]] = []
        self._subscripts = list(script.subscripts)
        self._names = list(script.names)
        self._uses = [(Use.NUMBER, word) for word in script.arithmetic] + [(Use.CODE, word) for word in script.prompts]
        self._assigned: defaultdict[str, list[Word]] = defaultdict(list)
        for name, word in script.assignments:
            self.assign(name, word)

    def use(self, use: Use, words: list[Word]) -> None:
        if use is Use.NAME:
            self._names += words
        else:
            self._uses += [(use, word) for word in words]

    def assign(self, name: str, word: Word) -> None:
        self._assigned[name].append(word)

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
        unvisited, followed = self._direct_uses(), set()
        while unvisited:
            use, word = unvisited.pop()
            # Arithmetic reads a variable by its bare name.
            named = VARIABLE.findall(word.text) if use in (Use.NUMBER, Use.FRAGMENT) else []
            for hole in (*word.holes, *map(Expansion, named)):
                if isinstance(hole, Reference):
                    found[hole.at].add(use)
                    continue
                onward = Use.FRAGMENT if hole.altered and use is not Use.CODE else use
                if (key := (onward, hole.variable or hole)) not in followed:
                    followed.add(key)
                    sources = self._assigned[hole.variable] if hole.variable else hole.words
                    unvisited += [(onward, source) for source in sources]
        return found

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


def _split_target(word: Word) -> tuple[Word, Word, Word]:
    """The name, the subscript and the value."""
    match = TARGET.match(word.text)
    assert match  # Every part of the pattern is optional.
    return word.cut(0, match.end(1)), word.cut(*match.span(2)) if match[2] else Word(), word.cut(match.end())
