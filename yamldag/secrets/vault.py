"""What a run must hide."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from yamldag.core import limits
from yamldag.core.numbers import Number, number_text
from yamldag.core.values import Blob, Spelled, to_text
from yamldag.secrets.forms import forms_of, substantial_lines
from yamldag.secrets.matching import MASK, Matcher, Span, between, spans
from yamldag.secrets.streams import MaskedStream, Window

# Inside a sensitive list or mapping, shorter values are flags and counts that every other output has too.
SHORTEST_PART = 4
# A longer sensitive text is hidden block by block, which bounds how much a stream must hold back.
BLOCK = 16 * 1024


class Vault:
    """Named secrets, which can be put back where they were masked, and sensitive values, which can't."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._forms = {name: forms_of(secret) for name, secret in secrets.items() if secret}
        self._origins: dict[str, tuple[str, str]] = {}
        self._named = Matcher()
        self._matcher = Matcher()
        for name, forms in self._forms.items():
            for form, text in forms.items():
                self._origins.setdefault(text, (name, form))
                self._named.add(text)
                self._matcher.add(text)
        self._concealed: set[str] = set()

    def __bool__(self) -> bool:
        return self._matcher.reach > 0

    def conceal(self, value: Any, *, derived: bool = False) -> None:
        """From now on, hide a sensitive value too. Text that was `derived` around a named secret needs nothing more."""
        shortest = SHORTEST_PART if isinstance(value, list | dict) else 1
        for text in _texts(value):
            if (
                len(text) < shortest
                or text.isspace()
                or text in self._concealed
                or (derived and self._named.hits(text))
            ):
                continue
            self._concealed.add(text)
            for form in _sensitive_forms(text):
                self._matcher.add(form)

    def mask(self, text: str) -> str:
        found = self.find(text)
        return MASK.join(between(text, found)) if found else text

    def mask_value(self, value: Any) -> Any:
        """The value with its text, keys and numbers masked. Whatever hides nothing is the same object."""
        if not self or value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, Number):
            return self.mask(to_text(value)) if self.shows_in(value) else value
        if isinstance(value, list):
            items = [self.mask_value(each) for each in value]
            return value if _same(items, value) else items
        if isinstance(value, dict):
            keys, items = [self.mask_value(key) for key in value], [self.mask_value(each) for each in value.values()]
            unchanged = _same(keys, value) and _same(items, value.values())
            return value if unchanged else dict(zip(distinct_keys(keys, value), items, strict=True))
        return self._mask_data(value) if isinstance(value, bytes | Blob) else value

    def stream(self) -> MaskedStream:
        return MaskedStream(self._matcher)

    def window(self, text: str = "") -> Window:
        return Window(self._matcher, text)

    @property
    def reach(self) -> int:
        """How far a secret may run on from where it starts."""
        return self._matcher.reach

    def find(self, text: str) -> list[Span]:
        hits = self._matcher.hits(text) if self._matcher.reach else None
        return spans(hits) if hits else []

    def shows_in(self, number: Number) -> bool:
        return bool(self.find(number_text(number)) or (isinstance(number, Spelled) and self.find(number.text)))

    def origin(self, text: str) -> tuple[str, str] | None:
        """The secret's name and the form's, for a hidden text; None for a sensitive value."""
        return self._origins.get(text)

    def forms(self, name: str) -> Mapping[str, str] | None:
        return self._forms.get(name)

    def _mask_data(self, value: bytes | Blob) -> Any:
        text = _text_of(value)
        if (masked := self.mask(text)) is text:
            return value
        return masked if isinstance(value, Blob) and value.is_text else masked.encode(errors="surrogateescape")


def distinct_keys(shown: list[str], original: Iterable[str]) -> list[str]:
    """Number the masked keys that would otherwise fall together. A key that hides nothing stays as it is."""
    pairs = list(zip(shown, original, strict=False))
    taken = {key for key, before in pairs if key is before}
    keys, count = [], 1
    for key, before in pairs:
        candidate = key
        while key is not before and candidate in taken:
            count += 1
            candidate = f"{key} ({count})"
        taken.add(candidate)
        keys.append(candidate)
    return keys


def _same(these: Iterable[Any], those: Iterable[Any]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


def _text_of(value: bytes | Blob) -> str:
    return (value if isinstance(value, bytes) else b"".join(value.chunks())).decode(errors="surrogateescape")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, bytes | Blob):
        yield _text_of(value)
    elif isinstance(value, Number) and not isinstance(value, bool):
        yield from (number_text(value), to_text(value))


def _sensitive_forms(text: str) -> Iterator[str]:
    if len(text) <= BLOCK:
        yield from forms_of(text).values()
        return
    yield from (line for _, line in substantial_lines(text) if len(line) <= BLOCK)
    for start in (*range(0, len(text) - BLOCK, BLOCK), len(text) - BLOCK):
        block = text[start : start + BLOCK]
        # Every encoding of a very large value would take many times its memory.
        yield from forms_of(block).values() if start < limits.INLINE_BYTES else (block,)
