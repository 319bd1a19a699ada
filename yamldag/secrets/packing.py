"""From a live value to what may be shown and stored."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from yamldag.core import limits
from yamldag.core.json_text import write_json
from yamldag.core.numbers import Number, exact, number_text
from yamldag.core.values import Blob, Spelled, to_text, too_large
from yamldag.secrets.blobs import CHUNK, Pointer, write_blob
from yamldag.secrets.matching import MASK, Hit, Span, between
from yamldag.secrets.packed import Mark, Packed, Recipe
from yamldag.secrets.vault import Vault, distinct_keys

SURROGATE = re.compile("[\ud800-\udfff]")
# As JSON, a value takes at most this many bytes for each that `_count` has counted.
WIDEST_JSON = 32
MOST_PARTS_AT_ONCE = 4_000_000
Part = tuple[Any, Recipe | None]


class Packing:
    """The packing of one value."""

    def __init__(self, vault: Vault, folder: Callable[[], Path]) -> None:
        self._vault = vault
        self._hiding = bool(vault)
        self._folder = folder
        self._size = 0
        self._lost = False

    def pack(self, value: Any) -> Packed:
        shown, recipe = self._whole(value)
        return Packed(shown, {**(recipe or {}), "lost": True} if self._lost else recipe)

    def _whole(self, value: Any) -> Part:
        if isinstance(value, bytes):
            return self._file(_slices(value), is_text=False, lazy=len(value) > limits.INLINE_BYTES)
        if isinstance(value, str) and _fills_a_text_file(value):
            return self._file((part.encode() for part in _slices(value)), is_text=True, lazy=True)
        shown, recipe = (value, None) if self._stays_as_it_is(value) else self._part(value)
        if self._size * WIDEST_JSON <= limits.INLINE_BYTES or (isinstance(value, str) and _is_short(value)):
            return shown, recipe
        data = json_bytes(shown)
        if len(data) <= limits.INLINE_BYTES:
            return shown, recipe
        if len(data) > limits.OUTPUT_BYTES:
            raise too_large()
        return write_blob(self._folder(), [data], ".json"), {"file": "json", "content": recipe}

    def _stays_as_it_is(self, value: Any) -> bool:
        """Most values are plain JSON with no secret, which one search of all their text shows cheaply."""
        pending, texts, numbers = [value], [], []
        for each in pending:
            kind = type(each)
            if kind is str:
                texts.append(each)
            elif kind is dict:
                texts += each
                pending += each.values()
            elif kind is list:
                pending += each
            elif kind is Decimal:
                texts.append(number_text(each))
            elif kind is int and each.bit_length() <= 64:
                numbers.append(each)
            elif each is not None and kind is not bool:
                return False
            if len(pending) > MOST_PARTS_AT_ONCE:
                return False
        size = len(pending) + sum(map(len, texts))
        if size > limits.OUTPUT_BYTES or (self._hiding and self._vault.find("\n".join([*texts, *map(repr, numbers)]))):
            return False
        self._size = size
        return True

    def _part(self, value: Any) -> Part:
        if isinstance(value, str):
            return self._text(value)
        self._count(1)
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, list):
            return self._list(value)
        if value is None or isinstance(value, bool):
            return value, None
        if isinstance(value, bytes):
            return self._file(_slices(value), is_text=False, lazy=False)
        if isinstance(value, Blob):
            return self._blob(value)
        return self._number(value)

    def _count(self, size: int) -> None:
        """Keeps a lower bound on the size, so that a value that repeats one large part is refused early."""
        self._size += size
        if self._size > limits.OUTPUT_BYTES:
            raise too_large()

    def _text(self, text: str) -> Part:
        self._count(len(text) or 1)
        if not (self._hiding and (found := self._vault.find(text))):
            return text, None
        pieces = between(text, found)
        return MASK.join(pieces), {"marks": self._marks(map(len, pieces), found)}

    def _number(self, number: Number) -> Part:
        if isinstance(number, int) and number.bit_length() > 64:
            self._count(number.bit_length() // 4)
        elif isinstance(number, Decimal):
            self._count(len(number_text(number)))
        if self._hiding and self._vault.shows_in(number):
            shown, recipe = self._text(to_text(number))
            return shown, {**(recipe or {}), "number": "spelled" if isinstance(number, Spelled) else "json"}
        return (exact(Decimal(number)), {"spelled": number.text}) if isinstance(number, Spelled) else (number, None)

    def _list(self, value: list[Any]) -> Part:
        changed = [(index, part) for index, part in enumerate(map(self._part, value)) if part[1]]
        if not changed:
            return value, None
        shown = list(value)
        for index, part in changed:
            shown[index] = part[0]
        return shown, {"items": [[index, part[1]] for index, part in changed]}

    def _mapping(self, value: dict[str, Any]) -> Part:
        keys, parts = [self._text(key) for key in value], [self._part(each) for each in value.values()]
        if not any(recipe for _, recipe in (*keys, *parts)):
            return value, None
        names = distinct_keys([key for key, _ in keys], value)
        masked = [[name, len(key), how["marks"]] for name, (key, how) in zip(names, keys, strict=True) if how]
        items = [[name, recipe] for name, (_, recipe) in zip(names, parts, strict=True) if recipe]
        return {name: shown for name, (shown, _) in zip(names, parts, strict=True)}, {"keys": masked, "items": items}

    def _blob(self, blob: Blob) -> Part:
        if blob.size > limits.OUTPUT_BYTES:
            raise too_large()
        return self._file(blob.chunks(), blob.is_text, lazy=True)

    def _file(self, chunks: Iterable[bytes], is_text: bool, lazy: bool) -> Part:
        marks: list[Mark] = []
        content = self._masked(_within_limit(chunks), marks) if self._hiding else _within_limit(chunks)
        pointer: Pointer = write_blob(self._folder(), content, ".txt" if is_text else ".bin")
        self._count(len(pointer["$blob"]))
        return pointer, {"file": "text" if is_text else "bytes", "lazy": lazy, "marks": marks}

    def _masked(self, chunks: Iterable[bytes], marks: list[Mark]) -> Iterator[bytes]:
        """The chunks with secrets masked. `marks` grows as they are read."""
        written = 0
        for pieces, found in _scan(chunks, self._vault):
            encoded = [piece.encode(errors="surrogateescape") for piece in pieces]
            marks += self._marks(map(len, encoded), found, written)
            data = MASK.encode().join(encoded)
            written += len(data)
            yield data

    def _marks(self, gaps: Iterable[int], found: list[Span], position: int = 0) -> list[Mark]:
        marks = []
        for gap, span in zip(gaps, found, strict=False):
            position += gap
            marks.append([position, *filter(None, map(self._piece, span))])
            position += len(MASK)
        return marks

    def _piece(self, hit: Hit) -> list[Any] | None:
        if (origin := self._vault.origin(hit.form)) is None:
            self._lost = True
            return None
        length = hit.end - hit.start
        return [*origin] if length == len(hit.form) else [*origin, hit.offset, hit.offset + length, len(hit.form)]


def json_bytes(value: Any) -> bytes:
    # A lone surrogate has no UTF-8, and Python's escape for it is also JSON's.
    return write_json(value, compact=True).encode(errors="backslashreplace")


def _is_short(text: str) -> bool:
    return len(text) <= limits.INLINE_BYTES and len(text.encode(errors="surrogatepass")) <= limits.INLINE_BYTES


def _fills_a_text_file(text: str) -> bool:
    return not _is_short(text) and (text.isascii() or not SURROGATE.search(text))


def _slices(data: Any) -> Iterator[Any]:
    if len(data) > limits.OUTPUT_BYTES:
        raise too_large()
    return (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))


def _within_limit(chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > limits.OUTPUT_BYTES:
            raise too_large()
        yield chunk


def _scan(chunks: Iterable[bytes], vault: Vault) -> Iterator[tuple[list[str], list[Span]]]:
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    window = vault.window()
    for chunk in chunks:
        window.text += decoder.decode(chunk)
        if window.settled >= vault.reach:
            yield window.take(window.settled)
    window.text += decoder.decode(b"", final=True)
    yield window.take(len(window.text))
