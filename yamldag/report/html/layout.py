"""Positions a graph's cards and edges. Waves are columns, and a very tall wave wraps into several."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from math import ceil, sqrt
from statistics import median_low
from typing import NamedTuple

from yamldag.core.graph import Graph

MAX_CARDS = 5_000
MAX_EDGES = 8_000
DENSE_FROM = 120
MARGIN = 16
HEADING_HEIGHT = 34


class Card(NamedTuple):
    id: str
    label: str
    caption: str
    state: str
    origin: str
    needs: Sequence[str]
    in_finally: bool
    # Whether it is a loop, a child workflow or an agent, and in a run how many nodes inside it are in each state.
    is_folded: bool = False
    inside: Mapping[str, int] = {}
    in_doubt: bool = False

    @property
    def mark(self) -> str:
        """Who added it, if not the workflow's author: `rule`, `model` or `patch`."""
        return "" if self.origin == "template" else self.origin.partition(":")[0]


class Size(NamedTuple):
    width: int
    height: int
    row_gap: int
    wave_gap: int
    label_characters: int


NORMAL = Size(172, 48, 20, 44, 18)
DENSE = Size(124, 22, 6, 44, 13)


class Position(NamedTuple):
    number: int
    row: int
    x: int
    y: int


class Edge(NamedTuple):
    source: int
    target: int
    path: str
    is_critical: bool


class Layout:
    def __init__(self, cards: Sequence[Card], critical_path: Sequence[str] = ()) -> None:
        self.cards = {card.id: card for card in cards}
        self.is_dense = len(cards) >= DENSE_FROM
        self.size = DENSE if self.is_dense else NORMAL
        self.positions: dict[str, Position] = {}
        self.headings: list[tuple[int, str]] = []
        self._critical = set(pairwise(critical_path))
        self._needs = {card.id: [each for each in card.needs if each in self.cards] for card in cards}
        self._next_x = MARGIN
        main, final = self._waves(in_finally=False), self._waves(in_finally=True)
        self._rows = min(max(map(len, main + final), default=1), max(20, ceil(sqrt(2 * len(cards)))))
        for number, wave in enumerate(main + final, 1):
            self._place(wave, f"Wave {number}" if number <= len(main) else "Finally")
        self.width = max(self._next_x - self.size.wave_gap, 0) + MARGIN
        self.height = self._top_of(self._rows) - self.size.row_gap + MARGIN
        self.edges = list(islice(self._edges(), MAX_EDGES))
        self.edges_left_out = sum(map(len, self._needs.values())) - len(self.edges)

    def _waves(self, in_finally: bool) -> list[list[str]]:
        section = {name: needs for name, needs in self._needs.items() if self.cards[name].in_finally == in_finally}
        return Graph({name: [each for each in needs if each in section] for name, needs in section.items()}).waves

    def _place(self, wave: list[str], heading: str) -> None:
        """Places each card as near as possible to the rows of its predecessors, so that few edges cross."""
        self.headings.append((self._next_x, heading))
        wanted = {name: self._wanted_row(name) for name in wave}
        ordered = sorted(wave, key=wanted.__getitem__) if len(wave) <= self._rows else wave
        for first in range(0, len(ordered), self._rows):
            column, row = ordered[first : first + self._rows], -1
            for index, name in enumerate(column):
                row = min(max(row + 1, wanted[name]), self._rows - len(column) + index)
                self.positions[name] = Position(len(self.positions), row, self._next_x, self._top_of(row))
            self._next_x += self.size.width + self.size.row_gap
        self._next_x += self.size.wave_gap - self.size.row_gap

    def _wanted_row(self, name: str) -> int:
        return median_low([self.positions[each].row for each in self._needs[name] if each in self.positions] or [0])

    def _top_of(self, row: int) -> int:
        return HEADING_HEIGHT + row * (self.size.height + self.size.row_gap)

    def _edges(self) -> Iterator[Edge]:
        for name, target in self.positions.items():
            for before in self._needs[name]:
                source = self.positions[before]
                yield Edge(source.number, target.number, self._path(source, target), (before, name) in self._critical)

    def _path(self, source: Position, target: Position) -> str:
        width, height, row_gap, bend, _ = self.size
        x, y, end_y = source.x + width, source.y + height // 2, target.y + height // 2
        if target.x - x == bend:
            return f"M{x} {y}{_curve(bend, end_y - y)}"
        # An edge that passes other columns keeps to the lane between two rows, so it never runs behind a card.
        lane = source.y + height + row_gap // 2 if target.row >= source.row else source.y - row_gap // 2
        return f"M{x} {y}{_curve(row_gap, lane - y)}H{target.x - bend}{_curve(bend, end_y - lane)}"


def _curve(across: int, down: int) -> str:
    return f"c{across // 2} 0 {across // 2} {down} {across} {down}"
