"""What bash's builtins do with their arguments."""

from dataclasses import dataclass, field
from itertools import pairwise

from yamldag.language.shell.flow import Flow, Use
from yamldag.language.shell.model import (
    HOLE,
    TOP_LEVEL,
    Command,
    Expansion,
    Script,
    Unsafe,
    Word,
    altered,
    format_directives,
    formatted,
    whole,
)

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
