"""Plain columns, which suit both eyes and `grep`."""

from yamldag.cli.terminal import ESCAPE_SEQUENCE

WIDEST = 48


def table(header: list[str], rows: list[list[str]]) -> str:
    every = [header, *rows]
    widths = [min(WIDEST, max(map(_width, column))) for column in zip(*every, strict=True)]
    return "".join(
        "  ".join([cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]).rstrip()
        + "\n"
        for row in every
    )


def _width(cell: str) -> int:
    return len(ESCAPE_SEQUENCE.sub("", cell) if "\x1b" in cell else cell)
