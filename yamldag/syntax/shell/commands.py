"""What bash's builtins, and the programs that start a second shell, do with their arguments."""

from dataclasses import dataclass, field
from itertools import pairwise

from yamldag.syntax.shell.flow import Flow, Use
from yamldag.syntax.shell.model import HOLE, TOP_LEVEL, Command, Script, Unsafe, Word, altered, whole

DECLARERS = frozenset(("declare", "typeset", "local", "export", "readonly"))
SHELLS = frozenset(("sh", "bash", "dash", "zsh", "ksh", "ash"))
# Programs that run the command in their arguments.
LAUNCHERS = frozenset(
    ("sudo", "doas", "env", "exec", "nohup", "nice", "timeout", "time", "xargs", "find", "setsid", "stdbuf", "flock")
) | {"chroot", "sshpass", "docker", "podman", "kubectl"}
SSH_OPTIONS_WITH_VALUES = "BbcDEeFIiJLlmOoPpQRSWw"


@dataclass(slots=True)
class Arguments:
    """A command's arguments, read as getopt would."""

    flags: set[str] = field(default_factory=set)
    values: dict[str, Word] = field(default_factory=dict)
    operands: list[Word] = field(default_factory=list)


def trace(script: Script) -> dict[int, set[Use]]:
    """How each reference is used, by its position."""
    flow = Flow(script)
    for command in script.commands:
        for word in command.assignments:
            flow.assignment(word)
        name, words = _name_and_arguments(command)
        _trace_builtin(name, words, command, flow)
        flow.use(Use.CODE, _code_for_a_second_shell(command))
        if name == TOP_LEVEL or name in script.functions:
            _pass_arguments(name, _parse(words, "o").operands if name == TOP_LEVEL else words, flow)
    return flow.uses_of_references()


def code_among(texts: list[str]) -> list[int]:
    """The positions of the words of a command that a second shell reads as code."""
    words = [Word(text) for text in texts]
    code = set(_code_for_a_second_shell(Command(words=words)))
    return [index for index, word in enumerate(words) if word in code]


def exports_functions(script: Script) -> bool:
    """Whether a child shell gets functions, which need their values. Raises Unsafe where the values can't follow."""
    exports, printed = False, set()
    for name, words in map(_name_and_arguments, script.commands):
        if name in DECLARERS and "f" in (arguments := _parse(words)).flags:
            if name == "export" or "x" in arguments.flags:
                exports = True
            elif arguments.flags <= {"f", "p"} and name != "readonly":
                printed.update([word.text for word in arguments.operands] or [HOLE])
    for reference in script.references:
        if reference.function != TOP_LEVEL and printed & {reference.function, HOLE}:
            message = f"the function '{reference.function}' is printed for another shell, which won't have this value"
            raise Unsafe(reference.at, message, "pass the value to the function as an argument")
    return exports


def _name_and_arguments(command: Command) -> tuple[str, list[Word]]:
    for index, word in enumerate(command.words):
        if word.text not in ("command", "builtin", "-p", "--"):
            return word.text, command.words[index + 1 :]
    return "", []


def _parse(words: list[Word], with_values: str = "") -> Arguments:
    arguments, rest = Arguments(), iter(words)
    for word in rest:
        if not word.text.startswith(("-", "+")):
            arguments.operands.append(word)
            break
        if word.text == "--":
            break
        for index, letter in enumerate("" if word.text.startswith("--") else word.text[1:], start=2):
            arguments.flags.add(letter)
            if letter in with_values:
                arguments.values[letter] = word.cut(index) if word.text[index:] else next(rest, Word())
                break
    arguments.operands += rest
    return arguments


def _trace_builtin(name: str, words: list[Word], command: Command, flow: Flow) -> None:
    match name:
        case "let":
            flow.use(Use.NUMBER, words)
        case "eval":
            flow.use(Use.CODE, words)
        case "trap":
            flow.use(Use.CODE, _parse(words).operands[:1])
        case "unset":
            flow.use(Use.NAME, words)
        case "test" | "[":
            flow.use(Use.NAME, [word for before, word in pairwise(words) if before.text in ("-v", "-R")])
        case "printf" if "v" in (arguments := _parse(words, "v")).values:
            _store([arguments.values["v"]], altered(arguments.operands), flow)
        case "read":
            _trace_read(_parse(words, "adinNptu"), command, flow)
        case "mapfile" | "readarray":
            _store(_parse(words, "dnOsuCc").operands or [Word("MAPFILE")], altered(command.stdin), flow)
        case _ if name in DECLARERS:
            _trace_declaration(name, _parse(words), flow)


def _store(targets: list[Word], value: Word, flow: Flow) -> None:
    flow.use(Use.NAME, targets)
    for target in targets:
        flow.assign(target.text.partition("[")[0], value)


def _trace_read(arguments: Arguments, command: Command, flow: Flow) -> None:
    targets = [arguments.values["a"]] if "a" in arguments.values else arguments.operands or [Word("REPLY")]
    takes_it_whole = len(targets) == 1 and not arguments.values and command.loop_stdin is None
    lines = [*command.stdin, whole(command.loop_stdin or ())]
    _store(targets, whole(lines) if takes_it_whole else altered(lines), flow)


def _trace_declaration(builtin: str, arguments: Arguments, flow: Flow) -> None:
    kinds = {"i": flow.integers, "a": flow.arrays, "A": flow.associative}
    if builtin != "export":
        kinds["n"] = flow.name_holders
    for word in arguments.operands:
        name = flow.assignment(word, is_declaration=True)
        for flag in arguments.flags & kinds.keys():
            kinds[flag].add(name)


def _pass_arguments(function: str, words: list[Word], flow: Flow) -> None:
    for number, word in enumerate(words, start=1):
        flow.assign(f"{function} {number}", word)
        flow.assign(f"{function} @", altered([word]))


def _code_for_a_second_shell(command: Command) -> list[Word]:
    programs = [word.text.rpartition("/")[2] for word in command.words]
    is_launched = bool(programs) and programs[0] in LAUNCHERS
    for index, (program, following) in enumerate(pairwise([*programs, ""])):
        if index == 0 or is_launched or (following.startswith("-") and following.endswith("c")):
            if program in SHELLS:
                return _code_for_shell(_parse(command.words[index + 1 :], "oO"), command)
            if program == "ssh":
                return _code_for_ssh(_parse(command.words[index + 1 :], SSH_OPTIONS_WITH_VALUES), command)
            if program in ("su", "runuser"):
                return [word for before, word in pairwise(command.words) if before.text in ("-c", "-lc")]
    return []


def _code_for_shell(arguments: Arguments, command: Command) -> list[Word]:
    if "c" in arguments.flags:
        return arguments.operands[:1]
    return command.stdin if "s" in arguments.flags or not arguments.operands else []


def _code_for_ssh(arguments: Arguments, command: Command) -> list[Word]:
    remote = _parse(arguments.operands[1:], SSH_OPTIONS_WITH_VALUES).operands
    programs = {name.rpartition("/")[2] for word in remote for name in word.text.split()}
    return remote + command.stdin if not remote or programs & SHELLS else remote
