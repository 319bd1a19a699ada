"""Finds the position of each value in a program such as Python, SQL or sed, and what it may hold there.

The text is split into strings, comments and code, and no further. Shell text is read by the bash parser instead.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from yamldag.core.json_text import read_json
from yamldag.language.shell.model import HOLE

LINE_BREAKS = ("\n", "\r")
NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"
SQL_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?"
REGULAR_EXPRESSION = "a regular expression"
REGEX_CHARACTERS = tuple("\\*[]^$")
EXTENDED_REGEX_CHARACTERS = (*REGEX_CHARACTERS, *"+?(){}|")
# The text before a / that opens a regular expression and is not a division.
BEFORE_AN_OPERAND = re.compile(
    r"(?:\A|[\n(,=:\[!&|?{};~<>]|\b(?:return|if|unless|while|split|grep|and|or|not))[ \t]*\Z"
)
WORD_OR_CHARACTER = re.compile(r"\w+|.", re.DOTALL)
SQL_NAME_KEYWORDS = (
    "select|by|from|join|into|update|table|database|schema|index|view|exists|user|role|owner to|truncate|column|analyze"
)
PERL_DELIMITER = r"([/|!#~%:'\"])"
SED_GAP = re.compile(r"[\s;,!{}$~+]+|[0-9]+|[IM=dDgGhHlnNpPqQxzF]")
SED_BRACKETS = r"\[\^?\]?(?:\[:\w+:\]|[^\]\n])*+\]"
SED_LINE = re.compile(r"([aic])(?:\\.|[^\n])*|([#rRwWe])[^\n]*|[:btT][^\n;]*", re.DOTALL)


class SyntaxPosition(NamedTuple):
    """A syntactic position, such as inside a string. `rule` completes the message "in <description> it ..."."""

    description: str
    rule: str
    accepts: Callable[[str], object]
    # Whether a backslash before a dot makes it an ordinary character.
    is_regex: bool = False


def matching(description: str, rule: str, pattern: str) -> SyntaxPosition:
    return SyntaxPosition(description, rule, re.compile(pattern).fullmatch)


def without(description: str, *texts: str) -> SyntaxPosition:
    names = list(dict.fromkeys("a line break" if text.isspace() and text != " " else text for text in texts))
    names = ["a space" if name == " " else name for name in names]
    rule = f"can't hold {', '.join(names[:-1])}{' or ' if names[:-1] else ''}{names[-1]}"
    return SyntaxPosition(description, rule, lambda value: not any(text in value for text in texts))


def both(first: SyntaxPosition, second: SyntaxPosition) -> SyntaxPosition:
    rule = f"{first.rule}, and {second.rule}"
    return first._replace(rule=rule, accepts=lambda value: first.accepts(value) and second.accepts(value))


def in_regex(*forbidden: str) -> SyntaxPosition:
    """A position in a regular expression. A dot is allowed in a version or host name, but 1.5 would match 125."""
    dots = matching(
        "",
        "can hold a dot only inside a name or a version such as 1.2.3",
        r"(?s)(?![-+]?[0-9]+\.[0-9]+\Z)(?:[^.]|(?<=\w)\.(?=\w))*",
    )
    return both(without(REGULAR_EXPRESSION, *forbidden), dots)._replace(is_regex=True)


def plain_word(description: str) -> SyntaxPosition:
    return matching(description, "can hold only letters, digits and _ @ % + = : , . / -", r"[\w@%+=:,./-]*")


def _is_json(value: str) -> bool:
    try:
        read_json(value)
    except ValueError:
        return False
    return True


NUMBER_IN_CODE = matching("the code", "must be a number", NUMBER)
DIGITS_IN_CODE = matching("the code", "must be digits", "[0-9]+")
NAME_IN_CODE = matching("a name in the code", "can hold only letters, digits and _", r"\w+")
JSON_IN_CODE = SyntaxPosition("the code", "must be a number or other JSON", _is_json)
UNCLEAR = matching("text whose quoting is unclear", "can hold only letters, digits and _ . -", r"[\w.-]*")
WHOLE_PROGRAM = matching("place of the whole text", "would be run", f"(?:{NUMBER})?")


@dataclass(frozen=True, slots=True)
class LiteralSyntax:
    """A kind of string, comment or regular expression. With no `closer`, group 1 of `opener` closes it."""

    opener: str
    description: str = "a string"
    closer: str = ""
    forbidden: tuple[str, ...] = ()
    # A pattern for escape sequences, which neither close it nor start an interpolation.
    escape: str = ""
    # The delimiters of interpolated code.
    interpolation: tuple[str, str] | None = None
    is_operand: bool = False
    # A second part directly after the closer, like the replacement in Perl's s/a/b/.
    second_part: "LiteralSyntax | None" = None


@dataclass(frozen=True, slots=True)
class Language:
    name: str
    # The hint that says how to pass a value as data.
    advice: str
    literals: tuple[LiteralSyntax, ...] = ()
    # Gives the position of a value outside any literal, from the text before it.
    in_code: Callable[[str], SyntaxPosition] = lambda before: NUMBER_IN_CODE
    # A pattern for the calls that run a string as code.
    evaluators: str = r"\b(?:system|exec|eval|popen|execute|shell_exec|passthru|shell script)"
    # A pattern for syntax that the scanner can't follow.
    unreadable: str = r"(?!)"

    def positions(self, text: str) -> list[SyntaxPosition]:
        """Returns the position of each HOLE in the text."""
        if text.strip() == HOLE:
            return [WHOLE_PROGRAM]
        found = _sed_positions(text, self is EXTENDED_SED) if self.name == "sed" else _Scanner(text, self).scan()
        return found + [UNCLEAR] * (text.count(HOLE) - len(found))


class _UnclearQuoting(Exception):
    """The scanner can't tell what is quoted from here on."""


class _Scanner:
    def __init__(self, text: str, language: Language) -> None:
        self._text = text
        self._at = 0
        self._language = language
        self._openers = [(re.compile(each.opener), each) for each in language.literals]
        self._unreadable = re.compile(language.unreadable)
        self._found: list[SyntaxPosition] = []

    def scan(self) -> list[SyntaxPosition]:
        try:
            self._code("")
        except (_UnclearQuoting, RecursionError):
            # An unclosed quote may mean that earlier quotes were paired wrongly too.
            if self._at >= len(self._text):
                return [both(UNCLEAR, each) if "code" in each.description else UNCLEAR for each in self._found]
        return self._found

    def _skip(self, text: str) -> bool:
        found = bool(text) and self._text.startswith(text, self._at)
        self._at += len(text) if found else 0
        return found

    def _before(self) -> str:
        return self._text[max(0, self._at - 200) : self._at]

    def _code(self, closer: str) -> None:
        depth, opener = 0, {")": "(", "}": "{"}.get(closer)
        while self._at < len(self._text):
            if not depth and self._skip(closer):
                return
            if self._unreadable.match(self._text, self._at):
                raise _UnclearQuoting
            if self._text[self._at] == HOLE:
                self._found.append(self._position_in_code())
                self._at += 1
            elif not self._take_literal(is_interpolated=bool(opener)):
                token = WORD_OR_CHARACTER.match(self._text, self._at)
                assert token
                depth += (token[0] == opener) - (token[0] == closer)
                self._at = token.end()
        if closer:
            raise _UnclearQuoting

    def _position_in_code(self) -> SyntaxPosition:
        before = self._before()
        position = self._language.in_code(before)
        # Two minus signs are a comment or a decrement.
        return both(position, matching("", "can't be negative", "(?s)(?!-).*")) if before.endswith("-") else position

    def _take_literal(self, is_interpolated: bool) -> bool:
        for pattern, literal in self._openers:
            if not (opening := pattern.match(self._text, self._at)):
                continue
            before = self._before()
            if (literal.is_operand and not BEFORE_AN_OPERAND.search(before)) or (
                is_interpolated and literal.closer == "\n"
            ):
                continue
            self._at, closer = opening.end(), literal.closer or opening[1]
            if literal is DOLLAR_QUOTED and re.search(r"(?i)\b(?:do|as|plpgsql)\s*\Z", before):
                self._function_body(closer)
                return True
            is_run = literal.description == "a string" and bool(
                re.search(rf"(?:{self._language.evaluators})(?!\w)[^,;\n]*\Z", before)
            )
            self._literal(literal, closer, is_run)
            if literal.second_part:
                self._literal(
                    literal.second_part,
                    closer,
                    bool(re.match(rf".*{re.escape(closer)}[a-z]*e\b", self._text[self._at :])),
                )
            return True
        return False

    def _function_body(self, closer: str) -> None:
        first = len(self._found)
        self._code(closer)
        self._found[first:] = [both(each, without("", "$")) for each in self._found[first:]]

    def _literal(self, literal: LiteralSyntax, closer: str, is_run: bool) -> None:
        start, escape = self._at, re.compile(literal.escape or "(?!)", re.DOTALL)
        while not self._skip(closer):
            if self._at >= len(self._text):
                if closer == "\n":
                    return
                raise _UnclearQuoting
            if escaped := escape.match(self._text, self._at):
                # After a backslash, a value's first character would be an escape.
                self._found += [matching("an escape sequence", "must be empty", "")] * escaped[0].count(HOLE)
                self._at = escaped.end()
            elif literal.interpolation and self._skip(literal.interpolation[0]):
                self._code(literal.interpolation[1])
            else:
                if self._text[self._at] == HOLE:
                    self._found.append(_position_in(literal, closer, is_run, self._text[start : self._at]))
                self._at += 1


def _position_in(literal: LiteralSyntax, closer: str, is_run: bool, before: str) -> SyntaxPosition:
    if is_run:
        return plain_word("a string that is run as code")
    if literal.description == "a client command":
        is_quoted = before.count("'") % 2 or before.count('"') % 2
        if is_quoted and not re.search(r"(?i)\A(?:!|sh|sy)|[`|]|\bprogram\b", before):
            return without(literal.description, "'", '"', "\\", "|", *LINE_BREAKS)
        return plain_word(literal.description)
    if literal.description == REGULAR_EXPRESSION:
        return in_regex(*literal.forbidden, closer)
    if len(closer) == 1 or literal.closer == "\n\\.":
        return without(literal.description, *literal.forbidden, *([closer] if len(closer) == 1 else []))
    # A part of a longer closer could join up with the text beside the value.
    edge = re.escape("".join(sorted({closer[0], closer[-1]})))
    ends = matching("", f"can't start or end with {closer[0]}", rf"(?s)(?![{edge}]).*(?<![{edge}])")
    return both(without(literal.description, closer, *literal.forbidden), ends)


def _string(opener: str, *forbidden: str, interpolation: tuple[str, str] | None = None) -> LiteralSyntax:
    """Describes a string with backslash escapes."""
    return LiteralSyntax(opener, forbidden=("\\", *forbidden), escape=r"\\.", interpolation=interpolation)


def _comment(opener: str) -> LiteralSyntax:
    return LiteralSyntax(
        opener, "a comment", "\n", (*LINE_BREAKS, "\u2028", "\u2029") if opener == "//" else LINE_BREAKS
    )


BLOCK_COMMENT = LiteralSyntax(r"/\*", "a comment", "*/", ("/*",))
REGEX = LiteralSyntax(
    "(/)",
    REGULAR_EXPRESSION,
    forbidden=(*EXTENDED_REGEX_CHARACTERS, *LINE_BREAKS),
    escape=r"\\.|\[[^\]\0\n]*\]",
    is_operand=True,
)
DOLLAR_QUOTED = LiteralSyntax(r"(\$(?:[A-Za-z_]\w*)?\$)", forbidden=("$",))


def _in_sql(before: str) -> SyntaxPosition:
    if re.search(rf"(?i)(?:[a-z_]\w*\.?|(?<!distinct )\b(?:{SQL_NAME_KEYWORDS})\s+)\Z", before):
        return matching(NAME_IN_CODE.description, f"{NAME_IN_CODE.rule} and .", r"\w+(?:\.\w+)*")
    if re.search(r"(?i)\bin\s*\(\s*\Z", before):
        return matching("the code", "must be numbers with commas between", rf"{SQL_NUMBER}(?:, *{SQL_NUMBER})*")
    return matching("the code", "must be a number or a boolean", f"{SQL_NUMBER}|true|false")


def _in_jq(before: str) -> SyntaxPosition:
    return NAME_IN_CODE if re.search(r"\.\w*\Z", before) else JSON_IN_CODE


def _in_code_with_json(before: str) -> SyntaxPosition:
    return DIGITS_IN_CODE if re.search(r"[\w.]\Z", before) else JSON_IN_CODE


PYTHON = Language(
    "Python",
    "pass it as an argument and read sys.argv[1], or set it under env and read os.environ",
    (
        _comment("#"),
        *(
            replace(
                _string(rf"(?i:r?[ft]r?)({quotes})", "{", "}", *breaks, interpolation=("{", "}")), escape=r"\\[^{]|\{\{"
            )
            for quotes, breaks in (("'''|\"\"\"", ("\r",)), ("['\"]", LINE_BREAKS))
        ),
        _string("('''|\"\"\")", "\r"),
        _string("(['\"])", *LINE_BREAKS),
    ),
    _in_code_with_json,
    r"\b(?:os\.system|popen|getoutput|getstatusoutput|exec|eval|execute|executescript|subprocess\.\w+(?=\(\s*\w*\Z))",
)
JAVASCRIPT = Language(
    "JavaScript",
    "pass it as an argument and read process.argv, or set it under env and read process.env",
    (
        _comment("//"),
        _comment(r"\A#!"),
        BLOCK_COMMENT,
        _string("(['\"])", *LINE_BREAKS),
        _string("(`)", "$", "{", "\r", interpolation=("${", "}")),
        REGEX,
    ),
    _in_code_with_json,
    r"\b(?:exec|execSync|eval|Function)",
)
AWK = Language(
    "awk",
    'set it under env and read ENVIRON["NAME"]',
    (
        _comment("#"),
        replace(_string(r'(")(?=[^"\n]*"\s*\|\s*getline)', *"\n`$;&|<>()' *?"), description="a command"),
        _string('(")', *LINE_BREAKS),
        REGEX,
    ),
    evaluators=r"\bsystem|\bprintf?\b[^;\n|]*\|(?!\|)",
)
JQ = Language(
    "jq",
    "pass it with --arg name $<...>, and read $name",
    (_comment("#"), replace(_string('(")', interpolation=("\\(", ")")), escape=r"\\[^(]")),
    _in_jq,
    r"(?!)",
)
POSTGRESQL = Language(
    "SQL",
    "use the sql tool, or pass it with psql -v name=$<...> and write :'name' in SQL on standard input",
    (
        _comment("--"),
        BLOCK_COMMENT,
        LiteralSyntax(r"(?i)\bstdin\b[^;\n\0]*;[ \t]*(?=\n)", "the data of COPY", "\n\\.", ("\\",)),
        LiteralSyntax(r"\\", "a client command", "\n"),
        _string("[eE](')"),
        LiteralSyntax("(')"),
        LiteralSyntax('(")', "a quoted name"),
        DOLLAR_QUOTED,
    ),
    _in_sql,
    r"(?i:\b(?:execute|program|do(?=\s*\Z)))",
)
SQLITE = Language(
    "SQL",
    "use the sql tool, which binds it as a parameter",
    (
        _comment("--"),
        BLOCK_COMMENT,
        LiteralSyntax(r"(?m)^\.(?=\w)", "a client command", "\n"),
        LiteralSyntax("(')"),
        LiteralSyntax('(["`])', "a quoted name"),
        LiteralSyntax(r"\[", "a quoted name", "]"),
    ),
    _in_sql,
    r"(?!)",
)
MYSQL = Language(
    "SQL",
    "write it to a file and read that with LOAD DATA, or use a driver from the python tool",
    (_comment(r"--\s|#"), BLOCK_COMMENT, _string("(['\"])"), LiteralSyntax("(`)", "a quoted name")),
    _in_sql,
    r"(?i:\b(?:prepare|system))",
    r"\\!",
)
SED = Language("sed", "use the replace filter, or set it under env and use perl -pe 's/\\Q$ENV{OLD}\\E/$ENV{NEW}/'")
EXTENDED_SED = replace(SED)


def _scripting_language(name: str, advice: str, sigils: str, *literals: LiteralSyntax, unreadable: str) -> Language:
    """Describes a language whose double quotes interpolate after any of `sigils`, and whose backticks run commands."""
    command = replace(_string("(`)", *"\n$@#{};&|<>()'\" *?"), description="a command")
    quoted = (_string("(')"), _string('(")', *sigils, interpolation=("#{", "}") if "#" in sigils else None))
    return Language(name, advice, (*literals, _comment(r"(?<!\$)#"), *quoted, command), unreadable=unreadable)


PERL_REGEX = replace(REGEX, forbidden=(*REGEX.forbidden, "@", "#"))
PERL = _scripting_language(
    "Perl",
    "set it under env and read $ENV{NAME}, or pass it as an argument and read $ARGV[0]",
    "$@",
    replace(
        PERL_REGEX,
        opener=rf"(?<![$@%-])(?:s|tr|y){PERL_DELIMITER}",
        is_operand=False,
        second_part=replace(_string("", "$", "@"), description="a replacement"),
    ),
    replace(PERL_REGEX, opener=rf"(?<![$@%])(?:m|qr){PERL_DELIMITER}", is_operand=False),
    PERL_REGEX,
    unreadable=r"(?<![$@%{])\b(?:q[qwxr]?\s*[^\w\s=]|(?:s|m|tr|y)[{(\[<,])|<<~?[\w'\"]|\$['\"`]|[@$]\{[\[\\]",
)
RUBY = _scripting_language(
    "Ruby",
    "set it under env and read ENV['NAME'], or pass it as an argument and read ARGV",
    "#{$@",
    PERL_REGEX,
    unreadable=r"%[qQwWirx]?[{(\[<|/]|<<[~-]?[A-Z'\"]|[$?]['\"`]",
)


def other_language(name: str) -> Language:
    """Describes an unlisted language: it assumes common quoting, and forbids all commonly special characters."""
    special = (*"'\"`$@#{}[]()", *LINE_BREAKS)
    literals = (_comment("#"), _comment("//"), BLOCK_COMMENT, _string("(['\"])", *special))
    return Language(name, "set it under env, and read the variable in the program", literals, unreadable="<<|`")


def _sed_positions(text: str, is_extended: bool) -> list[SyntaxPosition]:
    """Returns the position of each HOLE in a sed script, stopping at syntax that it can't parse."""
    found: list[SyntaxPosition] = []
    special = EXTENDED_REGEX_CHARACTERS if is_extended else REGEX_CHARACTERS

    def add(part: str, position: SyntaxPosition) -> None:
        for hole in re.finditer(rf"(\\*){HOLE}", part):
            found.append(DIGITS_IN_CODE if len(hole[1]) % 2 else position)

    at = 0
    while at < len(text):
        if text[at] == HOLE:
            found.append(DIGITS_IN_CODE)
            at += 1
        elif opening := re.compile(r"([sy\\])([^\n\\\0])|/").match(text, at):
            command, delimiter = opening[1], opening[2] or "/"
            end = re.escape(delimiter)
            first, second = rf"((?:\\.|{SED_BRACKETS}|[^\n{end}])*+){end}", rf"((?:\\.|[^\n{end}])*+){end}"
            pattern = {"s": rf"{first}{second}([\w\0]*)", "y": f"{second}{second}()"}.get(command, f"{first}()()")
            if not (parts := re.compile(pattern, re.DOTALL).match(text, opening.end())):
                break
            regex = in_regex(delimiter, "\n", *special)
            if command == "y":
                regex = without("a list of characters", delimiter, "\n", "\\")
            elif delimiter == "." or any(HOLE in each for each in re.findall(rf"\\.|{SED_BRACKETS}", parts[1])):
                regex = both(regex, without("", "."))._replace(is_regex=False)
            # An empty regular expression means the one that was used last.
            add(parts[1], both(regex, matching("", "can't be empty", "(?s).+")) if parts[1] == HOLE else regex)
            replacement = without("a replacement", delimiter, "\\", "&", "\n")
            add(parts[2], both(replacement, plain_word("")) if "e" in parts[3] else replacement)
            add(parts[3], matching("the flags", "can hold only digits, g and I", "[0-9gI]*"))
            # The flag w takes the rest of the line as a file name.
            at = parts.start(3) + parts[3].index("w") if "w" in parts[3] and HOLE not in parts[3] else parts.end()
        elif line := SED_LINE.match(text, at):
            is_text = line[1] or line[2] not in (None, "e")
            add(line[0], without("a line of text", "\\", "\n") if is_text else plain_word("a command or label"))
            at = line.end()
        elif gap := SED_GAP.match(text, at):
            at = gap.end()
        else:
            break
    return found
