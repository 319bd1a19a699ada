"""What reading a script finds in it."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Self

# Each place where a reference can stand: the code that reads its variable there, and how its value is shown.


@dataclass(frozen=True, slots=True, eq=False)
class Quoting:
    # V stands for the variable's name.
    code: str
    show: Callable[[str], str]
    # Whether quote marks are ordinary characters here.
    is_text: bool = False
    # Of a here-document: what ends it, and whether the author quoted that, so that nothing in it is expanded.
    delimiter: str | None = None
    is_literal: bool = False

    @property
    def is_bare(self) -> bool:
        return self is BARE or self is BARE_BESIDE_SYNTAX


def _escaper(characters: str) -> Callable[[str], str]:
    table = {ord(character): "\\" + character for character in characters}
    return lambda value: value.translate(table)


_escape_in_double_quotes = _escaper('\\$`"')
escape_in_here_document = _escaper("\\$`")


def _double_quoted(value: str) -> str:
    return value if re.fullmatch(r"\w[\w.-]*", value) else f'"{_escape_in_double_quotes(value)}"'


def _single_quoted(value: str) -> str:
    return "'" + SINGLE.show(value) + "'"


def _show_in_ansi_c(value: str) -> str:
    return f"'{_single_quoted(value)}$'" if "'" in value or "\\" in value else value


def _show_in_here_document(delimiter: str, strips_tabs: bool, value: str) -> str:
    # An empty substitution keeps a line from reading as the end of the document, or as indentation.
    return "\n".join(
        f"$(){line}" if line == delimiter or (strips_tabs and line.startswith("\t")) else line
        for line in escape_in_here_document(value).split("\n")
    )


def here_document(delimiter: str, strips_tabs: bool, quoted_as: str | None = None) -> Quoting:
    show = partial(_show_in_here_document, delimiter, strips_tabs)
    return Quoting("${V}", show, is_text=True, delimiter=quoted_as or delimiter, is_literal=quoted_as is not None)


BARE = Quoting('"${V}"', shlex.quote)
# Where even a simple word could read as syntax, as the 2 of `2>file` does.
BARE_BESIDE_SYNTAX = Quoting('"${V}"', _single_quoted)
# The whole right side of =~, which is a regular expression only while it is unquoted.
REGEX = Quoting("${V}", _escaper(" \t\n'\"`;&<>"))
# A whole command that is marked with `| code`.
STATEMENTS = Quoting('eval "${V}"', lambda value: f"eval {shlex.quote(value)}")
DOUBLE = Quoting("${V}", _escape_in_double_quotes, is_text=True)
SINGLE = Quoting("'\"${V}\"'", lambda value: value.replace("'", "'\\''"))
ANSI_C = Quoting("'\"${V}\"$'", _show_in_ansi_c)
# Arithmetic, a subscript, or the default of a quoted ${x:-...}: nothing is split or matched there.
ENCLOSED = Quoting("${V}", _double_quoted)
PATTERN = Quoting('"${V}"', _double_quoted)
# In "${x/a/...}", bash 5.2 reads an unquoted & as the match, and bash 3.2 keeps quote marks as text.
REPLACEMENT = Quoting('${V+"${V}"}', _double_quoted)


# Stands for a reference in a script's text, and for any expansion in a word's. No script can hold one of its own.
HOLE = "\0"
NAME = "[A-Za-z_][A-Za-z0-9_]*"
# Outside a function, `$1` is what `set` was given, just as inside one it is what the function was given.
TOP_LEVEL = "set"
# The script's own standard input is tracked as a variable with this name.
STDIN = "standard input"
# Commands that pass on the characters of their arguments, or of their input.
PATH_FILTERS = frozenset(("basename", "dirname", "realpath"))
LINE_FILTERS = frozenset(("tee", "sort", "uniq", "head", "tail", "tac", "envsubst"))
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
DIRECTIVE = r"%[-+ #0-9.]*([a-zA-Z%])"


class Unsafe(Exception):
    """The script can't be given its values exactly. `at` is a position in its text."""

    def __init__(self, at: int, message: str, hint: str) -> None:
        super().__init__(message)
        self.at = at
        self.message = message
        self.hint = hint


@dataclass(frozen=True, slots=True)
class ScriptReference:
    at: int
    quoting: Quoting
    function: str
    # The same for references to the same value.
    label: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Expansion:
    """Text that comes from a variable, from other words, or from a command's output."""

    variable: str | None = None
    words: Sequence["Word"] = ()
    command: "Command | None" = None
    # Whether only some part of the text may arrive.
    altered: bool = False
    # Whether that part is chosen by its place or by a pattern, as in `${day:0:2}`.
    is_sliced: bool = False
    # "lines" or "fields", if it arrives one such piece at a time.
    split: str = ""
    # Whether backslash escapes in it are interpreted, as by `echo -e`.
    escapes: bool = False
    # Whether it passes through a file, a function or a filter. Such text is followed only into other programs.
    is_indirect: bool = False
    # Whether it lands at an unknown place in other text, as a replacement of sed does.
    is_unplaced: bool = False
    # Whether it is a `<(...)`, and so the name of a file that holds the text.
    is_file: bool = False

    def sources(self) -> Sequence["Word"]:
        return self.command.printed() if self.command else self.words


@dataclass(frozen=True, slots=True, eq=False)
class Word:
    """A word less its quotes. Each HOLE in `text` has its entry in `holes`."""

    text: str = ""
    holes: tuple[ScriptReference | Expansion, ...] = ()
    # Of `name=(a b)`, whose text is `name=`.
    elements: tuple["Word", ...] | None = None

    @classmethod
    def of(cls, expansion: Expansion) -> Self:
        return cls(HOLE, (expansion,))

    @property
    def variable(self) -> str | None:
        """The variable, if the word is nothing but `$name` or `${name}`."""
        if self.text != HOLE or isinstance(hole := self.holes[0], ScriptReference):
            return None
        return hole.variable or (hole.words[0].variable if len(hole.words) == 1 else None)

    def cut(self, start: int, end: int | None = None) -> Self:
        text = self.text[start:end]
        first = self.text.count(HOLE, 0, start)
        return type(self)(text, self.holes[first : first + text.count(HOLE)])

    def split(self, separator: str | None = None) -> list[Self]:
        """As `str.split`, but the separator is a regular expression."""
        if separator is None:
            return [self.cut(*each.span()) for each in re.finditer(r"\S+", self.text)]
        edges = [0, *(edge for each in re.finditer(separator, self.text) for edge in each.span()), len(self.text)]
        return [self.cut(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def only_holes(self) -> Self:
        return type(self)(HOLE * len(self.holes), self.holes)


def whole(words: Sequence[Word]) -> Word:
    return Word.of(Expansion(words=words))


def altered(words: Sequence[Word], split: str = "") -> Word:
    return Word.of(Expansion(words=words, altered=True, split=split))


def value_of(variable: str) -> Word:
    return Word.of(Expansion(variable))


def joined(words: Sequence[Word], separator: str | Word) -> Word:
    between = Word(separator) if isinstance(separator, str) else separator
    parts = [part for word in words for part in (between, word)][1:]
    return Word("".join(part.text for part in parts), tuple(hole for part in parts for hole in part.holes))


def file_variable(path: Word) -> str:
    """What a script writes to a file is tracked as a variable with this name."""
    names = (each.label if isinstance(each, ScriptReference) else Word.of(each).variable for each in path.holes)
    return "< " + re.sub(HOLE, lambda _: f"${{{next(names)}}}", path.text.removeprefix("./"))


def contents_of(path: Word) -> Word:
    if path.text == HOLE and isinstance(path.holes[0], Expansion) and path.holes[0].is_file:
        return path
    return Word.of(Expansion(file_variable(path), is_indirect=True))


@dataclass(slots=True, eq=False)
class Command:
    """A simple command, or a compound one such as a loop, which has `members` in place of words."""

    assignments: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    members: list["Command"] = field(default_factory=list)
    parent: "Command | None" = None
    function: str = TOP_LEVEL
    # What is known to reach its standard input. A here-document is added once its body has been read.
    stdin: list[Word] = field(default_factory=list)
    # The standard input of the loop around it.
    loop_stdin: list[Word] | None = None
    # Whether its output goes to a pipe or a file, and so is no part of its parent's.
    is_redirected: bool = False

    def input(self) -> list[Word]:
        if self.stdin:
            return self.stdin
        inherited = self.parent.input() if self.parent else [value_of(STDIN)]
        return [Word.of(Expansion(words=inherited, is_indirect=True))]

    def printed(self) -> list[Word]:
        """The texts that it is known to write out."""
        if not self.words:
            return self._printed_by_members()
        name, arguments = self.words[0].text, self.words[1:]
        if name == "echo":
            flags = list(takewhile(lambda word: re.fullmatch("-[neE]+", word.text), arguments))
            line = joined(arguments[len(flags) :], " ")
            return [_with_escapes(line) if any("e" in flag.text for flag in flags) else line]
        if name == "printf":
            return [] if not arguments or arguments[0].text == "-v" else [formatted(arguments)]
        if name == "cat":
            files = [contents_of(each) for each in arguments if each.text != "-"]
            return files if files and len(files) == len(arguments) else [*files, *self.input()]
        if name == "sed" and self.is_redirected:
            inserted = Expansion(words=[each for each in arguments if each.text.startswith("s")], is_unplaced=True)
            return [Word.of(Expansion(words=[*self.input(), Word.of(inserted)], is_indirect=True))]
        if name in PATH_FILTERS:
            sources = arguments
        elif name in LINE_FILTERS or (name == "tr" and not any(re.match(r"-\w*[dc]", each.text) for each in arguments)):
            sources = self.input()
        else:
            sources = [value_of(f"{name} output")]
        return [Word.of(Expansion(words=sources, is_indirect=True, split="lines" if name in ("head", "tail") else ""))]

    def _printed_by_members(self) -> list[Word]:
        parts = []
        for member in self.members:
            if not member.is_redirected and (printed := member.printed()):
                ends_line = not member.words or member.words[0].text != "printf"
                parts += [whole(printed), Word("\n" if ends_line else "")]
        return [joined(parts[:-1], "")] if parts else []


def unescaped(text: str) -> str:
    """With the backslash escapes of `$'...'`, `echo -e` and `printf` interpreted."""

    def character(escape: re.Match[str]) -> str:
        if escape[1] in ESCAPES:
            return ESCAPES[escape[1]]
        code = int(escape[1][1:], 16) if escape[1].startswith("x") else int(escape[1], 8)
        return chr(code) if code else " "

    return re.sub(r"""\\([ntr\\'"]|x[0-9a-fA-F]{1,2}|0?[0-7]{1,3})""", character, text)


def _with_escapes(word: Word) -> Word:
    return Word.of(Expansion(words=[Word(unescaped(word.text), word.holes)], escapes=True))


def format_directives(arguments: list[Word]) -> Iterator[tuple[Word, str, Word]]:
    """For printf's arguments: the text before each directive, its letter, and its argument."""
    template, *values = arguments[1:] if arguments[0].text == "--" and arguments[1:] else arguments
    letters = [each[1] for each in re.finditer(DIRECTIVE, template.text)]
    texts, rest = template.split(DIRECTIVE), iter(values)
    taken = sum(letter != "%" for letter in letters)
    for _ in range(max(1, -(-len(values) // taken)) if taken else 1):
        for text, letter in zip(texts, [*letters, ""], strict=True):
            yield text, letter, Word(letter) if letter in ("%", "") else next(rest, Word())


def formatted(arguments: list[Word]) -> Word:
    """What printf writes."""
    parts = []
    for text, letter, value in format_directives(arguments):
        parts.append(_with_escapes(text) if text.holes else Word(unescaped(text.text)))
        parts.append(Word("0") if letter == "q" else _with_escapes(value) if letter == "b" else value)
    return joined(parts, "")


@dataclass(frozen=True, slots=True)
class Rewrite:
    start: int
    end: int
    text: str


@dataclass(slots=True)
class Script:
    references: list[ScriptReference] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)
    # Uses that the grammar itself shows, whatever the command.
    arithmetic: list[Word] = field(default_factory=list)
    names: list[Word] = field(default_factory=list)
    prompts: list[Word] = field(default_factory=list)
    subscripts: list[tuple[str, Word]] = field(default_factory=list)
    assignments: list[tuple[str, Word]] = field(default_factory=list)
    # The words after `for x in` and inside `name=( )`.
    list_items: list[Word] = field(default_factory=list)
    # Each reading of a variable with `$`.
    expansions: list[Expansion] = field(default_factory=list)
    # The position of each `[[ ]]` and `(( ))` that stops the script, when it is false, only through `set -e`.
    assertions: list[int] = field(default_factory=list)


# A position in a script's text, and the record of what has been found so far.


# Each level costs several of Python's frames.
DEEPEST = 50


class Cursor:
    def __init__(self, text: str, labels: Mapping[int, str]) -> None:
        self._labels = labels
        self.text = text
        self.at = 0
        self.end = len(text)
        self.script = Script()
        self.function = TOP_LEVEL
        self._depth = 0

    def peek(self) -> str:
        return self.text[self.at] if self.at < self.end else ""

    def sees(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.at, self.end)

    def take(self, pattern: re.Pattern[str]) -> str:
        found = match[0] if (match := self.sees(pattern)) else ""
        self.at += len(found)
        return found

    def next(self) -> str:
        character = self.peek()
        self.at += len(character)
        return character

    def skip(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.at, self.end)
        self.at += len(literal) if found else 0
        return found

    def close(self, closer: str, opened_at: int) -> None:
        if not self.skip(closer):
            raise self.unclosed(closer, opened_at)

    def unclosed(self, closer: str, opened_at: int) -> Unsafe:
        line = self.text.count("\n", 0, opened_at) + 1
        message = f"what opens on line {line} of the script is never closed by {closer}"
        return Unsafe(opened_at, message, f"add the missing {closer}")

    def reference(self, at: int, quoting: Quoting) -> ScriptReference:
        self.script.references.append(ScriptReference(at, quoting, self.function, self._labels.get(at, "")))
        return self.script.references[-1]

    def rewrite(self, start: int, end: int, text: str) -> None:
        self.script.rewrites.append(Rewrite(start, end, text))

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > DEEPEST:
            raise Unsafe(self.at, f"the script nests more than {DEEPEST} levels deep", "move a part into a function")
        yield
        self._depth -= 1

    @contextmanager
    def within(self, start: int, end: int) -> Iterator[None]:
        """Read a stretch whose end bash finds before it looks inside, then come back."""
        outer = self.at, self.end
        self.at, self.end = start, end
        yield
        self.at, self.end = outer


class Draft:
    """A word that is being read."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._holes: list[ScriptReference | Expansion] = []

    def add(self, piece: str | Word | ScriptReference | Expansion) -> None:
        if isinstance(piece, str):
            self._texts.append(piece)
        elif isinstance(piece, Word):
            self._texts.append(piece.text)
            self._holes.extend(piece.holes)
        else:
            self._texts.append(HOLE)
            self._holes.append(piece)

    def word(self) -> Word:
        return Word("".join(self._texts), tuple(self._holes))
