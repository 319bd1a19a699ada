import base64
import json
import random
import stat
import tracemalloc
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import pytest

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.json_text import read_json, write_json
from yamldag.core.values import Blob, Spelled
from yamldag.secrets import Keyring, Lost, MissingKey, Store, StoredValue, Vault, adopt, peek

SECRETS = {"WORD": "hunter2 é/'x", "OVERLAP": "é/'x-and-more", "PIN": "471108", "KEY": "first line\nsecond line"}
FORMS = [
    form
    for secret in SECRETS.values()
    for form in (secret, quote(secret), json.dumps(secret)[1:-1], base64.b64encode(secret.encode()).decode())
]
LOOKALIKES = ["***", "*", " (2)", "$blob", "\n", "é", "😀", "hunter", "hunter2 é/'x-and-more"]


def store_in(folder, secrets=SECRETS, vault=None, key="a" * 64):
    def make():
        folder.mkdir(exist_ok=True)
        return folder

    return Store(vault or Vault(secrets), make, Keyring({"YAMLDAG_KEY": key}))


def journaled(packed):
    return StoredValue(*read_json(write_json(packed, ensure_ascii=True), check=False))


def blob_of(data, is_text=False, step=7):
    return Blob(lambda: (data[at : at + step] for at in range(0, len(data), step)), len(data), is_text)


def exactly(value):
    """A form that tells apart what `==` does not: types, spellings and the order of keys."""
    if isinstance(value, Blob):
        assert value.size == len(b"".join(value.chunks()))
        return exactly(value.load())
    if isinstance(value, dict):
        return "mapping", [(key, exactly(each)) for key, each in value.items()]
    if isinstance(value, list):
        return [exactly(each) for each in value]
    return type(value), getattr(value, "text", value)


def random_text(rng):
    wrapped = base64.encodebytes(rng.randbytes(rng.randrange(80)) + SECRETS["KEY"].encode() + b"...").decode()
    return "".join(rng.choices([*FORMS, *LOOKALIKES, wrapped], k=rng.randrange(6)))


def random_value(rng, depth=0):
    makers = [
        lambda: random_text(rng) + rng.choice(["", "\ud800", "\udc80"]),
        lambda: rng.randbytes(3) + random_text(rng).encode() + rng.randbytes(3),
        lambda: blob_of(random_text(rng).encode() * 9, rng.random() < 0.5, rng.randint(1, 99)),
        lambda: rng.choice(
            [None, True, 7, 471108, -4711089, Decimal("471108.5"), Spelled("3.10"), Spelled("4.71108e5")]
        ),
        lambda: rng.choice([Spelled("471108.10"), {"$blob": "/none", "bytes": 3}, {"lost": True}]),
        lambda: [random_value(rng, depth + 1) for _ in range(rng.randrange(5))],
        lambda: {random_text(rng): random_value(rng, depth + 1) for _ in range(rng.randrange(5))},
    ]
    return rng.choice(makers[:5] if depth > 2 else makers + makers[5:] * 2)()


@pytest.mark.parametrize("seed", range(200))
def test_any_value_comes_back_exactly_and_nothing_stored_holds_a_secret(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "INLINE_BYTES", 300 if seed % 2 else limits.MIB)
    value = random_value(random.Random(seed))
    first, second = tmp_path / "first", tmp_path / "second"
    packed = journaled(adopt(journaled(store_in(first).pack(value)), store_in(second).folder))
    stored = [write_json(packed, ensure_ascii=True).encode(), *(path.read_bytes() for path in tmp_path.glob("*/*"))]
    assert not [form for form in FORMS for data in stored if form.encode() in data]
    assert not [form for form in FORMS if form in repr(peek(packed))]
    for path in first.glob("*"):
        path.unlink()
    assert exactly(store_in(second).unpack(packed)[0]) == exactly(value)


@pytest.mark.parametrize(
    "value", [None, True, 3, Decimal("2.5"), "text", [1, {"$blob": "/none", "bytes": 1}], "x" * limits.MIB], ids=type
)
@pytest.mark.parametrize("secrets", [{}, SECRETS])
def test_a_plain_value_is_itself_and_makes_no_folder(value, secrets):
    packed = Store(Vault(secrets), lambda: pytest.fail("made a folder")).pack(value)
    assert packed.shown is value
    assert packed.recipe is None
    assert packed.restorable


def test_bytes_go_to_one_private_file_named_by_its_content(tmp_path):
    shown = store_in(tmp_path).pack({"a": b"\xff\0", "b": [b"\xff\0"]}).shown
    (path,) = tmp_path.iterdir()
    assert shown == {"a": {"$blob": str(path), "bytes": 2}, "b": [{"$blob": str(path), "bytes": 2}]}
    assert path.read_bytes() == b"\xff\0"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_large_text_is_measured_in_bytes_and_shown_in_a_file(tmp_path):
    text = "é" * (limits.MIB // 2) + "471108"
    store = store_in(tmp_path)
    packed = store.pack(text)
    assert Path(packed.shown["$blob"]).read_text("utf-8") == peek(packed) == text.replace("471108", "***")
    assert store.unpack(packed)[0] == text


def test_a_large_collection_is_a_json_file(tmp_path):
    value = list(range(200_000))
    packed = store_in(tmp_path, {}).pack(value)
    assert json.loads(Path(packed.shown["$blob"]).read_bytes()) == value == peek(packed)


def test_a_blob_is_streamed(tmp_path):
    chunk = b"1108" + b"." * (limits.MIB - 6) + b"47"
    store = store_in(tmp_path, {"PIN": "471109"})
    tracemalloc.start()
    packed = store.pack(Blob(lambda: (chunk for _ in range(24)), 24 * limits.MIB, True))
    size = sum(map(len, store.unpack(packed)[0].chunks()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (size, packed.shown["bytes"]) == (24 * limits.MIB, 24 * limits.MIB)
    assert peak < 12 * limits.MIB


@pytest.mark.parametrize(
    "value", ["é" * 1_500_000, bytes(3_000_000), ["x" * 10**6] * 10**6, blob_of(bytes(3_000_000))], ids=type
)
def test_a_value_past_the_limit_fails_and_leaves_no_file(value, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 2 * limits.MIB)
    with pytest.raises(CallError, match="larger than"):
        store_in(tmp_path).pack(value)
    assert not list(tmp_path.iterdir())


def test_a_secret_that_spans_two_chunks_of_a_blob_is_found(tmp_path):
    store = store_in(tmp_path)
    packed = store.pack(blob_of(b"pin: 471108.", is_text=True))
    assert (peek(packed), store.unpack(packed)[0]) == ("pin: ***.", "pin: 471108.")


def test_an_echo_of_a_sensitive_value_comes_back_with_its_masks(tmp_path):
    vault = Vault({})
    vault.conceal("one-time-code")
    value = ["got one-time-code", b"one-time-code"]
    echo = journaled(store_in(tmp_path, vault=vault).pack(value))
    assert peek(echo) == ["got ***", b"***"]
    restored, masks = store_in(tmp_path, {}).unpack(echo)
    assert (restored, masks.mask("a one-time-code")) == (value, "a ***")


def test_without_a_keyring_a_sensitive_value_is_lost(tmp_path):
    store = Store(Vault({}), lambda: tmp_path)
    packed = store.pack("one-time-code", sensitive=True)
    assert (peek(packed), packed.restorable) == ("***", False)
    with pytest.raises(Lost, match="sensitive"):
        store.unpack(packed)


@pytest.mark.parametrize("secrets", [{"PIN": "new"}, {}])
def test_a_changed_or_unset_secret_changes_no_stored_value(tmp_path, secrets):
    value, vault = store_in(tmp_path, secrets).unpack(store_in(tmp_path).pack("pin=471108"))
    assert (value, vault.mask(value)) == ("pin=471108", "pin=***")


def test_another_key_and_a_changed_ciphertext_are_told_apart(tmp_path):
    packed = store_in(tmp_path).pack("pin=471108")
    with pytest.raises(MissingKey, match="YAMLDAG_KEY"):
        store_in(tmp_path, key="b" * 64).unpack(packed)
    packed.recipe["encrypted"][1] = base64.b64encode(base64.b64decode(packed.recipe["encrypted"][1])[::-1]).decode()
    with pytest.raises(Lost, match="damaged"):
        store_in(tmp_path).unpack(packed)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_blob_that_is_gone_or_changed_is_lost(tmp_path, damage):
    store = store_in(tmp_path)
    packed = store.pack(blob_of(b"data"))
    damage(Path(packed.shown["$blob"]))
    for step in (store.unpack, lambda each: adopt(each, store.folder), peek):
        with pytest.raises(Lost):
            step(packed)
