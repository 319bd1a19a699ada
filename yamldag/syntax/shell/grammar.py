"""Reads commands: as much of bash's grammar as decides where a word starts and ends, and what it is used for."""

import re
from dataclasses import dataclass, field, replace

from yamldag.syntax.shell import quoting as q
from yamldag.syntax.shell.cursor import Draft
from yamldag.syntax.shell.here_documents import HereDocument, read_body, read_opening
from yamldag.syntax.shell.model import NAME, Command, Expansion, Script, Unsafe, Word, altered, value_of, whole
from yamldag.syntax.shell.words import WordReader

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
COMPARISONS = frozenset(("-eq", "-ne", "-lt", "-le", "-gt", "-ge"))


def read_script(text: str) -> Script:
    """Raises Unsafe. Each HOLE in the text is a reference; those in comments are left out of the result."""
    parser = Parser(text)
    parser.substitution("")
    return parser.script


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


class Parser(WordReader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._level = Level()

    def substitution(self, closer: str) -> Expansion:
        start, outer = self.at, self._level
        self._level = Level(is_parenthesised=bool(closer))
        last = self._sequence()
        if not closer and self.peek():
            raise self._unexpected()
        self.close(closer, start)
        if closer and self._level.awaiting_bodies:
            hint = "put the ) after the here-document's last line"
            raise Unsafe(start, "a here-document starts inside $(...) but its body is outside", hint)
        self._level = outer
        return Expansion(words=last.printed())

    def _sequence(self) -> Command:
        """Read commands up to whatever closes them, and return the last."""
        last, piped = Command(), Command()
        with self.nested():
            while self._skip_lines() and not self.sees(END_OF_SEQUENCE):
                if self.take(PIPE):
                    piped = last
                elif self.take(SEPARATOR):
                    piped = Command()
                elif command := self._command():
                    command.stdin.append(whole(piped.printed()))
                    last, piped = command, Command()
        return last

    def _command(self) -> Command | None:
        """Read one command, or a keyword that leads up to one."""
        start = self.at
        if keyword := self.take(KEYWORD):
            return self._after_keyword(keyword)
        if self.skip("(("):
            self.arithmetic()
        elif self.skip("("):
            self._level.declared_function = None
            self._sequence()
            self.close(")", start)
        else:
            return self._simple_command(Command())
        return Command()

    def _after_keyword(self, keyword: str) -> Command | None:
        level = self._level
        if keyword in ("while", "until", "for", "select"):
            level.loops.append([])
        match keyword:
            case "done" if level.loops:
                return self._simple_command(Command(stdin=level.loops.pop()))
            case "{":
                level.braces.append(self.function)
                self.function, level.declared_function = level.declared_function or self.function, None
            case "}" if level.braces:
                self.function = level.braces.pop()
            case "function":
                self._declare_function(self._next_word())
            case "for" | "select":
                self._loop_header()
            case "case":
                self._case()
            case "[[":
                self._condition()
        return None

    def _simple_command(self, command: Command) -> Command | None:
        if self._level.loops:
            command.loop_stdin = self._level.loops[-1]
        while self._skip_blanks():
            if redirection := self.sees(REDIRECTION):
                self.at = redirection.end()
                self._redirection(redirection[1], command)
            elif len(command.words) == 1 and self.sees(EMPTY_PARENTHESES):
                self._declare_function(command.words[0])
                return None
            elif self.peek() in "\n;&|)":
                break
            else:
                self._argument(command)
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
        return tuple(elements)

    def _redirection(self, operator: str, command: Command) -> None:
        self._skip_blanks()
        if operator in ("<<", "<<-"):
            self._level.awaiting_bodies.append(read_opening(self, operator == "<<-", command.stdin))
            return
        is_substitution = self.peek() == "<"
        target = self._required_word()
        if operator == "<<<" or (operator == "<" and is_substitution):
            command.stdin.append(target)
        elif operator == ">&":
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
            self.script.assignments.append((name.text, altered([word]) if is_split else word))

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
