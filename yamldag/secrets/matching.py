"""Finding hidden texts inside other text."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from yamldag.secrets.forms import SHORTEST_FORM

MASK = "***"
KEY_WIDTH = 4
HEAD_WIDTH = 32
OPENING_WIDTH = 8
# Base64 is wrapped at 60 columns or more.
WRAP_WIDTH = 60
_FULL_LINE = f"[A-Za-z0-9+/_=-]{{{WRAP_WIDTH}}}"
WRAP = re.compile(rf"\n(?:(?<={_FULL_LINE}\n)|(?<={_FULL_LINE}\r\n))")
LINE = re.compile(r"[^\r\n]+")


class Hit(NamedTuple):
    """The text from `start` to `end` is the part of `form` that begins at `offset`."""

    start: int
    end: int
    form: str
    offset: int = 0


# Hits that follow on from each other and share one mask.
Span = list[Hit]


class Matcher:
    """A growing set of texts to look for. It only ever appends, so one thread may search while another adds."""

    def __init__(self) -> None:
        self._forms: list[str] = []
        self._known: set[str] = set()
        # For each width of key: a form's first characters, to the lengths of the forms that begin so.
        self._lengths: dict[int, dict[str, tuple[int, ...]]] = {width: {} for width in range(1, KEY_WIDTH + 1)}
        self._heads: set[str] = set()
        self._openings: set[str] = set()
        # How much text must follow a position before every hit that starts there can be seen.
        self._reach = 0

    @property
    def reach(self) -> int:
        return self._reach

    def add(self, form: str) -> None:
        if not form or form in self._known:
            return
        size, key = len(form), form[:KEY_WIDTH]
        self._reach = max(self._reach, size + size // 16 + WRAP_WIDTH + 4)
        self._known.add(form)
        self._forms.append(form)
        index = self._lengths[len(key)]
        if size not in (lengths := index.get(key, ())):
            index[key] = tuple(sorted((*lengths, size)))
        if size > HEAD_WIDTH:
            self._heads.add(form[:HEAD_WIDTH])
        if "\n" in form:
            ends = (found.end() for found in re.finditer("\n", form[:-1]))
            self._openings.update(form[max(0, end - OPENING_WIDTH) : end] for end in ends)

    def hits(self, text: str) -> list[Hit]:
        found = self._unbroken(text)
        if len(text) > WRAP_WIDTH and WRAP.search(text):
            joined = self._unbroken(text.replace("\n", "").replace("\r", ""))
            found += _across_lines(text, spans(hit for hit in joined if len(hit.form) >= SHORTEST_FORM))
        return found

    def may_go_on(self, text: str, line_end: int) -> bool:
        """Whether a hit could run through the line break that ends at `line_end`."""
        tail = text[max(0, line_end - OPENING_WIDTH) : line_end]
        return bool(WRAP.match(text, line_end - 1)) or any(tail[at:] in self._openings for at in range(len(tail)))

    def _unbroken(self, text: str) -> list[Hit]:
        # One search for each form runs in C; one look-up for each position costs the same however many there are.
        if len(self._forms) * (len(text) + 60) < 150 * len(text):
            return [hit for form in self._forms if form in text for hit in _occurrences(text, form)]
        return [hit for width, index in self._lengths.items() if index for hit in self._look_up(text, width, index)]

    def _look_up(self, text: str, width: int, index: dict[str, tuple[int, ...]]) -> Iterator[Hit]:
        for start in [at for at in range(len(text) - width + 1) if text[at : at + width] in index]:
            for length in index[text[start : start + width]]:
                if start + length > len(text):
                    break
                if length > HEAD_WIDTH and text[start : start + HEAD_WIDTH] not in self._heads:
                    break
                if (form := text[start : start + length]) in self._known:
                    yield Hit(start, start + length, form)


class TokenMatcher(Matcher):
    """Adds short texts to those of another matcher. They match only as whole tokens: 3600 is not found in 136005."""

    def __init__(self, outer: Matcher) -> None:
        super().__init__()
        self._outer = outer

    @property
    def reach(self) -> int:
        return max(self._reach, self._outer.reach)

    def hits(self, text: str) -> list[Hit]:
        own = [hit for hit in self.own_hits(text) if is_boundary(text, hit.start) and is_boundary(text, hit.end)]
        return own + self._outer.hits(text)

    def own_hits(self, text: str) -> list[Hit]:
        """Also those inside a longer token."""
        return super().hits(text) if self._reach else []

    def may_go_on(self, text: str, line_end: int) -> bool:
        return super().may_go_on(text, line_end) or self._outer.may_go_on(text, line_end)


def is_boundary(text: str, at: int) -> bool:
    """Whether a position is not between two digits or two letters."""
    pair = text[at - 1 : at + 1] if 0 < at < len(text) else ""
    return not (pair.isdigit() or pair.isalpha())


def _occurrences(text: str, form: str) -> Iterator[Hit]:
    """Enough occurrences to cover them all: of those that overlap the last, only the furthest is needed."""
    start = text.find(form)
    while start >= 0:
        end = start + len(form)
        yield Hit(start, end, form)
        furthest = text.rfind(form, start + 1, end + len(form))
        start = furthest if furthest >= 0 else text.find(form, end)


def _across_lines(text: str, joined: list[Span]) -> Iterator[Hit]:
    """Carry hits in the text without its line breaks back to the text, as one hit for each line that they touch."""
    lines = LINE.finditer(text)
    shift = line_end = 0
    for start, end, form, offset in (hit for span in joined for hit in span):
        at = start
        while at < end:
            while line_end <= at:
                line = next(lines)
                shift = line.start() - line_end
                line_end = line.end() - shift
            stop = min(end, line_end)
            yield Hit(at + shift, stop + shift, form, offset + at - start)
            at = stop


def spans(hits: Iterable[Hit], covered: int = 0) -> list[Span]:
    """Hits in order, trimmed so that each character past `covered` is in one at most."""
    found: list[Span] = []
    for hit in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
        if hit.end <= covered:
            continue
        if hit.start >= covered or not found:
            found.append([])
        overlap = max(0, covered - hit.start)
        found[-1].append(Hit(hit.start + overlap, hit.end, hit.form, hit.offset + overlap) if overlap else hit)
        covered = hit.end
    return found


def between(text: str, found: list[Span], start: int = 0, end: int | None = None) -> list[str]:
    """The text before, between and after the spans."""
    pieces = []
    for span in found:
        pieces.append(text[start : span[0].start])
        start = span[-1].end
    pieces.append(text[start:end])
    return pieces
