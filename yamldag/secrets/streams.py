"""Masking text that arrives in pieces."""

from yamldag.secrets.matching import MASK, Hit, Matcher, Span, between, spans

LONGEST_LINE = 16 * 1024


class Window:
    """Text that has arrived and is not yet known to be free of the start of a secret."""

    def __init__(self, matcher: Matcher, text: str = "") -> None:
        self.text = text
        self._matcher = matcher
        # Hits that reach into `text` from before it, and how much of `text` an earlier mask already stands for.
        self._carried: set[Hit] = set()
        self._covered = 0

    @property
    def settled(self) -> int:
        """Up to here, no later text can change what is hidden."""
        return max(0, len(self.text) - self._matcher.reach)

    def take(self, end: int) -> tuple[list[str], list[Span]]:
        """Remove the text up to `end`. Give its harmless pieces, and the spans that lie between them."""
        hits = [*self._carried, *self._matcher.hits(self.text)]
        found = [span for span in spans(hits, self._covered) if span[0].start < end]
        pieces = between(self.text, found, self._covered, end)
        self._covered = max(0, (found[-1][-1].end if found else self._covered) - end)
        self._carried = {hit._replace(start=hit.start - end, end=hit.end - end) for hit in hits if hit.end > end}
        self.text = self.text[end:]
        return pieces, found


class MaskedStream:
    """Turns text that is cut anywhere into whole masked lines."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._window = Window(matcher)
        self._unfinished = ""

    def feed(self, text: str) -> list[str]:
        window = self._window
        window.text += text
        if "\n" not in text and window.settled < LONGEST_LINE:
            return []
        return self._lines(self._safe_end())

    def close(self) -> list[str]:
        lines = self._lines(len(self._window.text))
        last, self._unfinished = self._unfinished, ""
        return [*lines, last] if last else lines

    def _safe_end(self) -> int:
        """A line goes out as soon as it ends, unless a secret may go on in the next."""
        text, settled = self._window.text, self._window.settled
        end = text.rfind("\n") + 1
        while end > settled and self._matcher.may_go_on(text, end):
            end = text.rfind("\n", 0, end - 1) + 1
        return max(end, settled)

    def _lines(self, end: int) -> list[str]:
        pieces, _ = self._window.take(end)
        *whole, rest = (self._unfinished + MASK.join(pieces)).split("\n")
        *cut, self._unfinished = _cut(rest)
        return [part for line in whole for part in _cut(line.removesuffix("\r"))] + cut


def _cut(line: str) -> list[str]:
    if len(line) <= LONGEST_LINE:
        return [line]
    return [line[at : at + LONGEST_LINE] for at in range(0, len(line), LONGEST_LINE)]
