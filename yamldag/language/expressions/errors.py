"""How an expression fails: while it is parsed, or while it is evaluated."""

from yamldag.core.errors import CallError
from yamldag.core.values import Absent


class ExpressionError(Exception):
    """A mistake found while parsing. `word` and `offset` locate it in the text that was given."""

    def __init__(self, code: str, message: str, hint: str | None = None, word: str = "", offset: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.word = word
        self.offset = offset
        # For a mistake in a file that a template includes: that file's name, and the error as placed in it.
        self.included: tuple[str, ExpressionError] | None = None


class Mistake(Exception):
    """An error in rewritten code, of which only the line is known."""

    def __init__(self, code: str, message: str, hint: str | None, word: str = "", line: int = 1) -> None:
        super().__init__(message)
        self.code = code
        self.hint = hint
        self.word = word
        self.line = line


class MissingOutput(CallError):
    """An expression read the output of a node that has none."""

    def __init__(self, message: str, absent: Absent) -> None:
        super().__init__("reference", message)
        self.absent = absent


class Fault(Exception):
    """Why an evaluation can't go on. Whoever began it adds the place."""

    def __init__(self, cause: str, absent: Absent | None = None) -> None:
        super().__init__(cause)
        self.absent = absent

    def at(self, place: str) -> CallError:
        message = f"{place}: {self}"
        return MissingOutput(message, self.absent) if self.absent else CallError("reference", message)
