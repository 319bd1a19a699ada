"""Follows values through a script's variables to the places where bash would treat them as more than text."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from yamldag.language.shell.model import (
    HOLE,
    NAME,
    TOP_LEVEL,
    Command,
    Expansion,
    Script,
    ScriptReference,
    Unsafe,
    Word,
    altered,
    format_directives,
    formatted,
    value_of,
    whole,
)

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
                if isinstance(hole, ScriptReference):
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


def _holes(word: Word, use: Use) -> list[ScriptReference | Expansion]:
    """Arithmetic reads a variable by its bare name too."""
    return [*word.holes, *map(Expansion, VARIABLE.findall(word.text) if use in (Use.NUMBER, Use.FRAGMENT) else [])]


def _operands(word: Word) -> list[ScriptReference | Expansion]:
    return [
        word.cut(*each.span()).holes[0] if each[0] == HOLE else Expansion(each[0])
        for each in OPERAND.finditer(word.text)
    ]


def _split_target(word: Word) -> tuple[Word, Word, Word]:
    """The name, the subscript and the value."""
    match = TARGET.match(word.text)
    assert match  # Every part of the pattern is optional.
    return word.cut(0, match.end(1)), word.cut(*match.span(2)) if match[2] else Word(), word.cut(match.end())


# What bash's builtins do with their arguments.


DECLARERS = frozenset(("declare", "typeset", "local", "export", "readonly"))
# jq's options that take a name and a value.
TWO_VALUES = frozenset(("arg", "argjson", "slurpfile", "rawfile"))


@dataclass(slots=True)
class Arguments:
    """A command's arguments, read as getopt would. Options are named without their dashes."""

    flags: set[str] = field(default_factory=set)
    values: list[tuple[str, Word]] = field(default_factory=list)
    operands: list[Word] = field(default_factory=list)

    def given(self, options: str) -> list[Word]:
        return [value for option, value in self.values if option in options.split()]


def trace(script: Script) -> Flow:
    flow = Flow(script)
    for command in script.commands:
        for word in command.assignments:
            name = flow.assignment(word)
            if command.words:
                flow.exported.add(name)
        name, words = name_and_arguments(command)
        _trace_builtin(name, words, command, flow)
        if name == TOP_LEVEL or name in script.functions:
            _pass_arguments(name, parse_options(words, "o").operands if name == TOP_LEVEL else words, flow)
    return flow


def exports_functions(script: Script) -> bool:
    """Whether a child shell gets functions, which need their values. Raises Unsafe where the values can't follow."""
    exports, printed = False, set()
    for name, words in map(name_and_arguments, script.commands):
        if name in DECLARERS and "f" in (arguments := parse_options(words)).flags:
            if name == "export" or "x" in arguments.flags:
                exports = True
            elif arguments.flags <= {"f", "p"} and name != "readonly":
                printed.update([word.text for word in arguments.operands] or [HOLE])
    for reference in script.references:
        if reference.function != TOP_LEVEL and printed & {reference.function, HOLE}:
            message = f"the function '{reference.function}' is printed for another shell, which won't have this value"
            raise Unsafe(reference.at, message, "pass the value to the function as an argument")
    return exports


def name_and_arguments(command: Command) -> tuple[str, list[Word]]:
    for index, word in enumerate(command.words):
        if word.text not in ("command", "builtin", "-p", "--"):
            return word.text, command.words[index + 1 :]
    return "", []


def parse_options(
    words: list[Word], with_values: str = "", attached: str = "", permutes: bool = False, last: str = ""
) -> Arguments:
    """`with_values` names the options that take a value, and `last` those after which no option follows.

    The letters in `attached` take only the rest of their word. With `permutes`, options may follow operands.
    """
    arguments, rest, names = Arguments(), iter(words), with_values.split()
    for word in rest:
        if word.text == "--":
            break
        if word.text == "-" or not word.text.startswith("-" if permutes else ("-", "+")):
            arguments.operands.append(word)
            if permutes:
                continue
            break
        if word.text.startswith("--"):
            name, equals, _ = word.text[2:].partition("=")
            arguments.flags.add(name)
            if equals or name in names:
                arguments.values.append((name, word.cut(len(name) + 3) if equals else next(rest, Word())))
            if name in TWO_VALUES and name in names:
                next(rest, None)
            continue
        for index, letter in enumerate(word.text[1:], start=2):
            arguments.flags.add(letter)
            if letter in names or letter in attached:
                is_attached = word.text[index:] or letter in attached
                arguments.values.append((letter, word.cut(index) if is_attached else next(rest, Word())))
                break
        if arguments.given(last):
            break
    arguments.operands += rest
    return arguments


def _trace_builtin(name: str, words: list[Word], command: Command, flow: Flow) -> None:
    match name:
        case "let":
            flow.use(Use.NUMBER, words)
        case "unset":
            flow.use(Use.NAME, words)
        case "test" | "[":
            flow.use(Use.NAME, [word for before, word in pairwise(words) if before.text in ("-v", "-R")])
        case "printf" if (arguments := parse_options(words, "v")).operands:
            _store(arguments.given("v"), altered([formatted(arguments.operands)]), flow)
            directives = format_directives(arguments.operands)
            flow.use(Use.DECIMAL, [value for _, letter, value in directives if letter in ("d", "i", "u")])
        case "read":
            _trace_read(parse_options(words, "a d i n N p t u"), command, flow)
        case "mapfile" | "readarray":
            targets = parse_options(words, "d n O s u C c").operands or [Word("MAPFILE")]
            _store(targets, altered(command.input(), "lines"), flow)
        case _ if name in DECLARERS:
            _trace_declaration(name, parse_options(words), flow)


def _store(targets: list[Word], value: Word, flow: Flow) -> None:
    flow.use(Use.NAME, targets)
    for target in targets:
        flow.assign(target.text.partition("[")[0], value)


def _trace_read(arguments: Arguments, command: Command, flow: Flow) -> None:
    targets = arguments.given("a") or arguments.operands or [Word("REPLY")]
    takes_it_whole = len(targets) == 1 and not arguments.values and command.loop_stdin is None
    lines = [*command.input(), *(command.loop_stdin or ()), whole(command.parent.stdin if command.parent else ())]
    split = "" if arguments.given("d N") else "lines"
    _store(targets, Word.of(Expansion(words=lines, altered=not takes_it_whole, split=split)), flow)


def _trace_declaration(builtin: str, arguments: Arguments, flow: Flow) -> None:
    kinds = {"i": flow.integers, "a": flow.arrays, "A": flow.associative}
    if builtin != "export":
        kinds["n"] = flow.name_holders
    for word in arguments.operands:
        name = flow.assignment(word, is_declaration=True)
        if builtin == "export" or "x" in arguments.flags:
            flow.exported.add(name)
        for flag in arguments.flags & kinds.keys():
            kinds[flag].add(name)


def _pass_arguments(function: str, words: list[Word], flow: Flow) -> None:
    flow.calls[function].append(words)
    for number, word in enumerate(words, start=1):
        flow.assign(f"{function} {number}", word)
        flow.assign(f"{function} @", altered([word]))
