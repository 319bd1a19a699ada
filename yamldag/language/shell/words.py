"""Reads words: quotes, escapes, and everything that starts with a dollar sign."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace

from yamldag.language.shell import model as q
from yamldag.language.shell.model import (
    HOLE,
    NAME,
    Cursor,
    Draft,
    Expansion,
    Quoting,
    ScriptReference,
    Unsafe,
    Word,
    altered,
    unescaped,
)

Piece = str | Word | ScriptReference | Expansion
SPECIAL = frozenset("\\'\"`$\0")
BARE_TEXT = re.compile(r"""[^ \t\n|&;()<>\\'"`$\0]+""")
ENCLOSED_TEXT = re.compile(r"""[^()\[\]{}/<>\\'"`$\0]+""")
QUOTED_TEXT = re.compile(r"""[^\\"`$\0]+""")
SINGLE_TEXT = re.compile(r"[^'\0]+")
ANSI_C_TEXT = re.compile(r"(?:[^'\\\0]|\\[^\0])++")
BACKTICK_TEXT = re.compile(r"(?:[^`\\]|\\.)*+", re.DOTALL)
TRICKY_IN_BACKTICKS = re.compile(r"\\|(?<![^\s;&|()])(?:#|case\s)|(?<!<)<<(?!<)")
PROCESS_SUBSTITUTION = re.compile(r"[<>]\(")
SHORT_PARAMETER = re.compile(rf"{NAME}|[0-9@*#?$!-]")
PARAMETER_PREFIX = re.compile(r"[#!](?=[\w@*\0])")
PARAMETER = re.compile(rf"{NAME}|[0-9]+|[@*#?$!-]")
OPERATOR = re.compile(r":?[-=+?]|/[/#%]?|##?|%%?|\^\^?|,,?|[:@*]")
BRACE_RANGE = re.compile(r"\{[\w\0-]*+\.\.[\w\0.-]*+\}")
OPENERS = {")": "(", "]": "["}


class WordReader(Cursor, ABC):
    @abstractmethod
    def substitution(self, closer: str) -> Expansion:
        """Read commands up to and including `closer`, which is empty for the end of the text."""

    def word(self, is_regex: bool = False) -> Word:
        """An unquoted word. Parentheses belong to it in a regular expression or a pattern such as @(a|b)."""
        draft, start, depth = Draft(), self.at, 0
        while character := self.peek():
            if text := self.take(BARE_TEXT):
                self._refuse_brace_range(text)
                draft.add(text)
            elif character in SPECIAL:
                draft.add(self._special(q.BARE))
            elif not is_regex and self.take(PROCESS_SUBSTITUTION):
                draft.add(replace(self.substitution(")"), is_file=True))
            elif depth or (is_regex and character in "(|") or self._opens_pattern_list(start):
                depth += (character == "(") - (character == ")")
                draft.add(self.next())
            else:
                break
        return draft.word()

    def quoted_text(self, quoting: Quoting, closer: str = "") -> Word:
        """The inside of double quotes or, with no `closer`, of a here-document."""
        draft, start = Draft(), self.at
        while (character := self.peek()) and character != closer:
            draft.add(self.take(QUOTED_TEXT) or (self.next() if character == '"' else self._special(quoting)))
        self.close(closer, start)
        return draft.word()

    def enclosed(self, closer: str, quoting: Quoting, or_until: str = "") -> Word:
        """Text up to and including the bracket that closes it, or else up to `or_until`."""
        draft, start, depth = Draft(), self.at, 0
        with self.nested():
            while (character := self.peek()) and (depth or character not in (closer, or_until)):
                depth += (character == OPENERS.get(closer)) - (character == closer)
                if character in SPECIAL:
                    draft.add(self._special(quoting))
                elif quoting is q.BARE and self.take(PROCESS_SUBSTITUTION):
                    draft.add(self.substitution(")"))
                else:
                    draft.add(self.take(ENCLOSED_TEXT) or self.next())
        if not or_until:
            self.close(closer, start)
        return draft.word()

    def arithmetic(self) -> None:
        """What follows `((`."""
        start = self.at
        self.script.arithmetic.append(self.enclosed(")", q.ENCLOSED))
        if not self.skip(")"):
            hint = "end arithmetic with )), or write ( ( with a space to start a subshell"
            raise Unsafe(start, "(( opens arithmetic in the script, but no )) closes it", hint)

    def _opens_pattern_list(self, word_start: int) -> bool:
        return self.peek() == "(" and self.at > word_start and self.text[self.at - 1] in "@*+?!"

    def _refuse_brace_range(self, text: str) -> None:
        if "{" not in text:
            return
        start = self.at - len(text) + text.rindex("{")
        if (found := BRACE_RANGE.match(self.text, start, self.end)) and HOLE in found[0]:
            hint = "count with $(seq 1 $<...>), or with for ((i = 1; i <= $<...>; i++))"
            raise Unsafe(self.text.index(HOLE, start), "bash expands {a..b} before it sees any value", hint)

    def _special(self, quoting: Quoting) -> Piece:
        character = self.next()
        if character == HOLE:
            beside_syntax = quoting is q.BARE and self.peek() in ("<", ">", "=", ",", "}")
            return self.reference(self.at - 1, q.BARE_BESIDE_SYNTAX if beside_syntax else quoting)
        if character == "\\":
            escaped = self._escaped()
            # In double quotes and here-documents, a backslash stays unless it guards a special character.
            is_special = escaped in "$`\\" or (escaped == '"' and quoting.delimiter is None)
            return escaped if is_special or not quoting.is_text else character + escaped
        if character == "'":
            return self._single_quoted(SINGLE_TEXT, q.SINGLE, quoting)
        if character == '"':
            return self.quoted_text(q.DOUBLE, '"')
        return self._backticks() if character == "`" else self._dollar(quoting)

    def _escaped(self) -> str:
        if self.peek() == HOLE:
            hint = "write \\\\ for a backslash before the value, or $$< for a literal $<"
            raise Unsafe(self.at, "a backslash stands right before a reference", hint)
        return self.next().strip("\n")

    def _single_quoted(self, plain_text: re.Pattern[str], quoting: Quoting, outer: Quoting) -> Word:
        draft, start = Draft(), self.at
        while self.peek() not in ("'", ""):
            if text := self.take(plain_text):
                draft.add(unescaped(text) if quoting is q.ANSI_C else text)
            elif self.skip("\\"):
                self._escaped()
            elif outer is q.BARE:
                draft.add(self._special(quoting))
            else:
                message = "a value can't be passed exactly in single quotes inside ${...} or arithmetic"
                raise Unsafe(self.at, message, "remove the single quotes around the reference")
        self.close("'", start)
        return draft.word()

    def _backticks(self) -> Expansion:
        start = self.at
        inside = self.take(BACKTICK_TEXT)
        self.close("`", start)
        if HOLE in inside:
            if TRICKY_IN_BACKTICKS.search(inside):
                message = "a value can't be passed exactly in backticks with a backslash, comment, case or <<"
                raise Unsafe(self.text.index(HOLE, start), message, "write $(...) instead of the backticks")
            # A value could not be shown between backticks without a second layer of escapes.
            self.rewrite(start - 1, start, "$( " if inside.startswith("(") else "$(")
            self.rewrite(self.at - 1, self.at, ")")
        elif "\\" in inside:
            return Expansion()
        with self.within(start, self.at - 1):
            return self.substitution("")

    def _dollar(self, quoting: Quoting) -> Piece:
        start = self.at - 1
        if self.skip("(("):
            self.arithmetic()
            return Expansion()
        if self.skip("["):
            self.script.arithmetic.append(self.enclosed("]", q.ENCLOSED))
            return Expansion()
        if self.skip("("):
            return self.substitution(")")
        if self.skip("{"):
            return self._parameter(quoting)
        if not quoting.is_text and self.skip("'"):
            return self._single_quoted(ANSI_C_TEXT, q.ANSI_C, quoting)
        name = self.take(SHORT_PARAMETER)
        if self.peek() in (HOLE, "`"):
            # What is written in place of these must not join on to the dollar sign or the name.
            self.rewrite(start, self.at, f"${{{name}}}" if name else "\\$")
        return self._reading(self._variable(name)) if name else "$"

    def _reading(self, variable: str) -> Expansion:
        self.script.expansions.append(Expansion(variable))
        return self.script.expansions[-1]

    def _variable(self, name: str) -> str:
        return f"{self.function} {name.replace('*', '@')}" if name.isdigit() or name in ("@", "*") else name

    def _parameter(self, outer: Quoting) -> Expansion:
        """What follows `${`."""
        prefix, name = self.take(PARAMETER_PREFIX), self._variable(self.take(PARAMETER))
        subscript = self.enclosed("]", q.ENCLOSED) if self.skip("[") else Word()
        self.script.subscripts.append((name, subscript))
        if self.peek() == HOLE:
            hint = "assign it first, as in name=$<...>, and then write ${!name}"
            raise Unsafe(self.at, "a reference can't be part of a variable's name inside ${...}", hint)
        operator = self.take(OPERATOR)
        operand = self._operand(operator, outer)
        itself = Word.of(self._reading(name))
        if prefix == "!" and operator not in ("@", "*") and subscript.text not in ("@", "*"):
            self.script.names.append(itself)
        if operator == ":":
            self.script.arithmetic.append(operand)
        elif operator.endswith("="):
            self.script.assignments.append((name, operand))
        elif operator == "@" and operand.text == "P":
            self.script.prompts.append(itself)
        return Expansion() if prefix else _result(itself, operator, operand)

    def _operand(self, operator: str, outer: Quoting) -> Word:
        """The rest of a `${...}`. Of a pattern and its replacement, the replacement."""
        if operator == ":":
            return self.enclosed("}", q.ENCLOSED)
        if operator.endswith(("-", "=", "+", "?")):
            return self.enclosed("}", q.ENCLOSED if outer.is_text else outer)
        pattern, replacement = (q.BARE, q.BARE) if outer is q.BARE else (q.PATTERN, q.REPLACEMENT)
        if not operator.startswith("/"):
            return self.enclosed("}", pattern)
        self.enclosed("}", pattern, or_until="/")
        self.skip("/")
        return self.enclosed("}", replacement)


def _result(variable: Word, operator: str, operand: Word) -> Expansion:
    """What can come out of a `${...}`."""
    if not operator or operator.endswith("?"):
        return Expansion(words=[variable])
    if operator.endswith("+"):
        return Expansion(words=[operand])
    if operator.endswith(("-", "=")) or operator.startswith("/"):
        return Expansion(words=[altered([variable]), operand])
    return (
        Expansion()
        if (operator, operand.text) == ("@", "Q")
        else Expansion(words=[variable], altered=True, is_sliced=True)
    )
