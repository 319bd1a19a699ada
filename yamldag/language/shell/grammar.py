"""Reads commands: as much of bash's grammar as decides where a word starts and ends, and what it is used for."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from yamldag.language.shell import model as q
from yamldag.language.shell.model import (
    HOLE,
    NAME,
    Command,
    Draft,
    Expansion,
    Quoting,
    Script,
    Unsafe,
    Word,
    altered,
    contents_of,
    escape_in_here_document,
    file_variable,
    here_document,
    value_of,
)
from yamldag.language.shell.words import WordReader

# Reads here-documents. A quoted one expands no variable, so one that holds a reference is rewritten as unquoted.


DELIMITER_PART = re.compile(r"""'([^']*)'|"([^"\\]*)"|\\([^\n])|([^ \t\n|&;()<>'"\\`]+)""")
DELIMITER = re.compile(rf"(?:{DELIMITER_PART.pattern})++(?![\"'\\`(])")
LINE = re.compile(r"[^\n]*")
CONTINUED_LINE = re.compile(r"(?:[^\n\\]|\\.?)*+", re.DOTALL)
DELIMITER_HINT = "use a fixed word, as in <<EOF"


@dataclass(frozen=True, slots=True)
class HereDocument:
    """One whose `<<` has been read, and whose body starts on the next line."""

    start: int
    spelling: str
    strips_tabs: bool
    feeds: list[Word]

    @property
    def delimiter(self) -> str:
        return DELIMITER_PART.sub(r"\1\2\3\4", self.spelling)

    def feed(self, body: Word) -> None:
        self.feeds.append(Word(re.sub(r"(?m)^\t+", "", body.text), body.holes) if self.strips_tabs else body)


def read_opening(reader: WordReader, strips_tabs: bool, feeds: list[Word]) -> HereDocument:
    start, spelling = reader.at, reader.take(DELIMITER)
    if HOLE in spelling:
        raise Unsafe(start + spelling.index(HOLE), "a reference can't be a here-document's delimiter", DELIMITER_HINT)
    if not spelling or re.search(r"""\$['"{\[]""", spelling):
        raise Unsafe(start, "a here-document in the script has no plain delimiter", DELIMITER_HINT)
    return HereDocument(start, spelling, strips_tabs, feeds)


def read_body(reader: WordReader, document: HereDocument, in_substitution: bool) -> None:
    start, delimiter = reader.at, document.delimiter
    is_quoted = delimiter != document.spelling
    end = _find_last_line(reader, document, LINE if is_quoted else CONTINUED_LINE, in_substitution)
    if not is_quoted:
        with reader.within(start, end):
            document.feed(reader.quoted_text(here_document(delimiter, document.strips_tabs)))
    elif HOLE in (body := reader.text[start:end]):
        if not re.fullmatch(r"\w+", delimiter):
            delimiter = _unused_delimiter(body)
        reader.rewrite(document.start, document.start + len(document.spelling), delimiter)
        quoting = here_document(delimiter, document.strips_tabs, quoted_as=document.delimiter)
        document.feed(_escape_body(reader, start, body, quoting))
        if reader.at > end:
            reader.rewrite(end, reader.at, delimiter)
    else:
        document.feed(Word(body))
    reader.skip("\n")


def _find_last_line(reader: WordReader, document: HereDocument, line_pattern: re.Pattern[str], nested: bool) -> int:
    """Move past the delimiter, and return where its line starts. Bash lets the end of the text stand for it."""
    delimiter = document.delimiter
    while reader.peek():
        start, line = reader.at, reader.take(line_pattern).replace("\\\n", "")
        line = line.lstrip("\t") if document.strips_tabs else line
        if line == delimiter:
            return start
        if nested and line.startswith(delimiter) and ")" in line:
            message = f"versions of bash disagree on whether a line with '{delimiter}' and ) ends a here-document"
            raise Unsafe(start, message, "put the ) on a line of its own, or choose another delimiter")
        reader.skip("\n")
    return reader.at


def _unused_delimiter(body: str) -> str:
    lines, number = set(body.split()), zlib.crc32(body.encode(errors="replace"))
    while f"END_{number}" in lines:
        number += 1
    return f"END_{number}"


def _escape_body(reader: WordReader, at: int, body: str, quoting: Quoting) -> Word:
    for text in re.finditer(f"[^{HOLE}]+", body):
        reader.rewrite(at + text.start(), at + text.end(), escape_in_here_document(text[0]))
    return Word(body, tuple(reader.reference(at + hole.start(), quoting) for hole in re.finditer(HOLE, body)))


WORD_END = r"(?![^ \t\n|&;()<>])"
BLANKS = re.compile(r"(?:[ \t]|\\\n)*+")
COMMENT = re.compile(r"#[^\n]*")
KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|for|select|do|done|case|function|coproc|time(?: +-p)?|!|\{|\}|\[\[)"
    + WORD_END
)
IN = re.compile("in" + WORD_END)
ESAC = re.compile("esac" + WORD_END)
END_OF_CONDITION = re.compile(r"\]\]" + WORD_END)
END_OF_BRANCH = re.compile(r";;&?|;&")
END_OF_SEQUENCE = re.compile(rf"\)|{END_OF_BRANCH.pattern}|{ESAC.pattern}|\Z")
PIPE = re.compile(r"\|(?!\|)&?")
SEPARATOR = re.compile(r"&&|\|\||;|&(?!>)")
REDIRECTION = re.compile(rf"(?:[0-9]*+|\{{{NAME}\}})(<<<|<<-?|&>>?|[<>]&|>>|>\||<>|[<>](?!\())")
EMPTY_PARENTHESES = re.compile(r"\([ \t]*\)")
SUBSCRIPTED = re.compile(rf"{NAME}\[")
ASSIGNMENT = re.compile(rf"{NAME}(?:\[.*\])?\+?=", re.DOTALL)
STATUS_IS_USED = re.compile(r"(?:[ \t]|\\\n)*(?:&&|\|\|)|(?:[\s;]|#[^\n]*)*+\Z")
END_OF_BRACES = re.compile(r"(?:[\s;]|#[^\n]*)*+\}")
COMPARISONS = frozenset(("-eq", "-ne", "-lt", "-le", "-gt", "-ge"))


def read_script(text: str, labels: Mapping[int, str] | None = None) -> Script:
    """Raises Unsafe. Each HOLE in the text is a reference; those in comments are left out of the result."""
    parser = Parser(text, labels or {})
    parser.substitution("")
    return parser.script


def first_assertion(text: str) -> int | None:
    """The line of the first [[ ]] or (( )) that relies on `set -e` to stop the script."""
    try:
        positions = read_script(text).assertions
    except Unsafe:
        positions = [each.start(1) for each in re.finditer(r"(?m)^[ \t]*(\[\[|\(\()(?!.*(?:&&|\|\|))", text)]
    return text.count("\n", 0, min(positions)) + 1 if positions else None


@dataclass(slots=True)
class Level:
    """The state of one script or substitution."""

    is_parenthesised: bool = False
    awaiting_bodies: list[HereDocument] = field(default_factory=list)
    # For each open {, the function that was being read before it.
    braces: list[str] = field(default_factory=list)
    # For each open loop, its standard input.
    loops: list[list[Word]] = field(default_factory=list)
    declared_function: str | None = None
    # The open compound commands, below one that stands for the whole.
    compounds: list[Command] = field(default_factory=lambda: [Command()])
    # What a pipe brings to the next command.
    piped: list[Word] = field(default_factory=list)
    # How many conditions of if, while and until are open, and whether ! stands before the next command.
    conditions: int = 0
    is_negated: bool = False


class Parser(WordReader):
    def __init__(self, text: str, labels: Mapping[int, str]) -> None:
        super().__init__(text, labels)
        self._level = Level()

    def substitution(self, closer: str) -> Expansion:
        start, outer = self.at, self._level
        self._level = Level(is_parenthesised=bool(closer))
        self._sequence()
        if not closer and self.peek():
            raise self._unexpected()
        self.close(closer, start)
        if closer and self._level.awaiting_bodies:
            hint = "put the ) after the here-document's last line"
            raise Unsafe(start, "a here-document starts inside $(...) but its body is outside", hint)
        everything, self._level = self._level.compounds[0], outer
        return Expansion(command=everything)

    def _sequence(self) -> None:
        """Read commands up to whatever closes them."""
        last = Command()
        with self.nested():
            while self._skip_lines() and not self.sees(END_OF_SEQUENCE):
                if self.take(PIPE):
                    last.is_redirected = True
                    self._level.piped = [Word.of(Expansion(command=last))]
                elif not self.take(SEPARATOR):
                    last = self._command() or last

    def _begin(self) -> Command:
        level = self._level
        command = Command(parent=level.compounds[-1], function=self.function, stdin=level.piped)
        level.compounds[-1].members.append(command)
        level.piped, level.is_negated = [], False
        return command

    def _open_compound(self) -> Command:
        self._level.compounds.append(self._begin())
        return self._level.compounds[-1]

    def _close_compound(self) -> Command:
        compounds = self._level.compounds
        command = compounds.pop() if len(compounds) > 1 else Command()
        while self._skip_blanks() and self._take_redirection(command):
            pass
        return command

    def _command(self) -> Command | None:
        """Read one command, or a keyword that leads up to one."""
        start = self.at
        if keyword := self.take(KEYWORD):
            return self._after_keyword(keyword)
        if self.skip("(("):
            self.arithmetic()
            self._note_assertion(start)
            return self._begin()
        if self.skip("("):
            self._level.declared_function = None
            self._open_compound()
            self._sequence()
            self.close(")", start)
            return self._close_compound()
        return self._simple_command(self._begin())

    def _note_assertion(self, start: int) -> None:
        level = self._level
        ends_function = level.braces and level.braces[-1] != self.function and self.sees(END_OF_BRACES)
        if not (level.conditions or level.is_negated or ends_function or self.sees(STATUS_IS_USED)):
            self.script.assertions.append(start)

    def _after_keyword(self, keyword: str) -> Command | None:
        level = self._level
        if keyword in ("while", "until", "for", "select"):
            level.loops.append(self._open_compound().stdin)
        if keyword in ("if", "elif", "while", "until"):
            level.conditions += 1
        match keyword:
            case "if":
                self._open_compound()
            case "then" | "do":
                level.conditions = max(0, level.conditions - 1)
            case "!":
                level.is_negated = True
            case "fi":
                return self._close_compound()
            case "done" if level.loops:
                level.loops.pop()
                return self._close_compound()
            case "{":
                body = self._open_compound()
                if level.declared_function:
                    body.is_redirected = True
                    output = Word.of(Expansion(command=body))
                    self.script.assignments.append((f"{level.declared_function} output", output))
                level.braces.append(self.function)
                self.function, level.declared_function = level.declared_function or self.function, None
            case "}" if level.braces:
                self.function = level.braces.pop()
                return self._close_compound()
            case "function":
                self._declare_function(self._next_word())
            case "for" | "select":
                self._loop_header()
            case "case":
                self._open_compound()
                self._case()
                return self._close_compound()
            case "[[":
                start = self.at
                self._condition()
                self._note_assertion(start)
                return self._begin()
        return None

    def _simple_command(self, command: Command) -> Command | None:
        if self._level.loops:
            command.loop_stdin = self._level.loops[-1]
        while self._skip_blanks():
            if self._take_redirection(command):
                continue
            if len(command.words) == 1 and self.sees(EMPTY_PARENTHESES):
                self._declare_function(command.words[0])
                command.words.clear()
                return None
            if self.peek() in "\n;&|)":
                break
            self._argument(command)
        if command.words and command.words[0].text == "tee":
            copy = Word.of(Expansion(command=command))
            self.script.assignments += [(file_variable(path), copy) for path in command.words[1:]]
        self.script.commands.append(command)
        return command

    def _argument(self, command: Command) -> None:
        start = self.at
        word = self._subscripted_word() if not command.words and self.sees(SUBSCRIPTED) else self._required_word()
        if word.text.endswith("=") and self.skip("("):
            word = replace(word, elements=self._elements())
        is_assignment = not command.words and ASSIGNMENT.match(self.text, start, self.at)
        (command.assignments if is_assignment else command.words).append(word)

    def _subscripted_word(self) -> Word:
        """A word such as `a[i + 1]=x`, whose subscript may hold spaces."""
        draft = Draft()
        for piece in (self.take(SUBSCRIPTED) or self.next(), self.enclosed("]", q.BARE), "]", self.word()):
            draft.add(piece)
        return draft.word()

    def _elements(self) -> tuple[Word, ...]:
        start, elements = self.at, []
        while self._skip_lines() and self.peek() != ")":
            elements.append(self._subscripted_word() if self.peek() == "[" else self._required_word())
        self.close(")", start)
        self.script.list_items += [each for each in elements if not each.text.startswith("[")]
        return tuple(elements)

    def _take_redirection(self, command: Command) -> bool:
        if redirection := self.sees(REDIRECTION):
            self.at = redirection.end()
            self._redirection(redirection[1], redirection[0].removesuffix(redirection[1]), command)
        return bool(redirection)

    def _redirection(self, operator: str, descriptor: str, command: Command) -> None:
        self._skip_blanks()
        if operator in ("<<", "<<-"):
            self._level.awaiting_bodies.append(read_opening(self, operator == "<<-", command.stdin))
            return
        target = self._required_word()
        if operator == "<<<":
            command.stdin.append(target)
        elif operator == "<":
            command.stdin.append(contents_of(target))
        elif ">" in operator and descriptor in ("", "1"):
            command.is_redirected = True
            self.script.assignments.append((file_variable(target), Word.of(Expansion(command=command))))
        if operator == ">&":
            # Bash expands this word a second time unless it is a number.
            self.script.arithmetic.append(target.only_holes())

    def _declare_function(self, name: Word) -> None:
        self._skip_blanks()
        self.take(EMPTY_PARENTHESES)
        self.script.functions.add(name.text)
        self._level.declared_function = name.text

    def _loop_header(self) -> None:
        self._skip_blanks()
        if self.skip("(("):
            self.arithmetic()
            return
        name = self._required_word()
        if name.holes:
            raise Unsafe(self.at - 1, "a loop's variable needs a fixed name", "write it as in: for name in $<...>")
        self._skip_lines()
        if not self.take(IN):
            self.script.assignments.append((name.text, value_of(f"{self.function} @")))
            return
        while self._skip_blanks() and self.peek() not in "\n;":
            # An unquoted variable is split, so the loop gets only parts of it.
            is_split = self.peek() in "$`"
            word = self._required_word()
            self.script.list_items.append(word)
            self.script.assignments.append((name.text, altered([word], "fields") if is_split else word))

    def _case(self) -> None:
        start = self.at
        self._next_word()
        self._skip_lines()
        self.close("in", start)
        while self._skip_lines() and not self.sees(ESAC):
            self.skip("(")
            self._next_word()
            while self._skip_blanks() and self.skip("|"):
                self._next_word()
            self.close(")", start)
            self._sequence()
            self.take(END_OF_BRANCH)
        self.close("esac", start)

    def _condition(self) -> None:
        start, previous = self.at, Word()
        while self._skip_lines() and not self.sees(END_OF_CONDITION):
            word_start = self.at
            word = self.word(is_regex=previous.text == "=~")
            if self.at == word_start:
                self.next()
            elif previous.text == "=~" and self.text[word_start : self.at] == HOLE:
                self.script.references.pop()
                word = Word(HOLE, (self.reference(word_start, q.REGEX),))
            if word.text in COMPARISONS:
                self.script.arithmetic.append(previous)
            elif previous.text in COMPARISONS:
                self.script.arithmetic.append(word)
            elif previous.text in ("-v", "-R"):
                self.script.names.append(word)
            previous = word
        self.close("]]", start)

    def _next_word(self) -> Word:
        self._skip_blanks()
        return self._required_word()

    def _required_word(self) -> Word:
        start, word = self.at, self.word()
        if self.at == start:
            raise self._unexpected()
        return word

    def _unexpected(self) -> Unsafe:
        line = self.text.count("\n", 0, self.at) + 1
        found = f"'{self.peek()}'" if self.peek().strip() else "the end of the line"
        hint = "fix the syntax there, or quote the character if it is meant as text"
        return Unsafe(self.at, f"bash does not expect {found} on line {line} of the script", hint)

    def _skip_blanks(self) -> bool:
        """Move past blanks and a comment, and say whether any text is left."""
        self.take(BLANKS)
        self.take(COMMENT)
        return self.at < self.end

    def _skip_lines(self) -> bool:
        """Move past line ends too, and the here-documents that follow them."""
        while self._skip_blanks() and self.skip("\n"):
            documents, self._level.awaiting_bodies = self._level.awaiting_bodies, []
            for document in documents:
                read_body(self, document, self._level.is_parenthesised)
        return self.at < self.end
