"""Each place where a reference can stand: the code that reads its variable there, and how its value is shown."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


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
