"""The ways in which a secret gets written down.

Journals of format 1 hold a form's name in place of its text, so a name must keep its meaning.
"""

import json
import re
from binascii import b2a_base64
from collections.abc import Iterator

# A shorter derived form would turn up in harmless text by chance.
SHORTEST_FORM = 6
NEEDS_NO_ESCAPE = re.compile(r"[A-Za-z0-9_.-]*")
WORD_CHARACTER = re.compile(r"\w")
Forms = Iterator[tuple[str, str]]


def forms_of(secret: str) -> dict[str, str]:
    """Each form's name and text, the plainest first."""
    derived = list(_encodings(secret))
    if (stripped := secret.strip()) != secret:
        derived += [(f"stripped {name}", text) for name, text in (("plain", stripped), *_encodings(stripped))]
    if "\n" in stripped or "\r" in stripped:
        derived += substantial_lines(stripped)
    return {"plain": secret} | {name: text for name, text in derived if len(text) >= SHORTEST_FORM}


def substantial_lines(text: str) -> Forms:
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if len(line) >= SHORTEST_FORM and WORD_CHARACTER.search(line):
            yield f"line {number}", line


def _encodings(text: str) -> Forms:
    data = _bytes_of(text)
    if not NEEDS_NO_ESCAPE.fullmatch(text):
        yield from _url_forms(data)
        yield from _literal_forms(text, data)
        yield from _markup_forms(text)
        yield from _quoted_forms(text)
    for name, encoded in _base64_forms(data):
        yield name, encoded
        if "+" in encoded or "/" in encoded:
            yield f"{name} url-safe", encoded.replace("+", "-").replace("/", "_")
        if not encoded.isalnum():
            yield f"{name} url", encoded.replace("+", "%2B").replace("/", "%2F").replace("=", "%3D")


def _bytes_of(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # As a process receives it.
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def _base64_forms(data: bytes) -> Forms:
    whole = b2a_base64(data, newline=False).decode()
    yield "base64", whole
    yield "base64 unpadded", whole.rstrip("=")
    # Inside longer data, the characters at each edge also depend on the neighbours, so they are left off.
    for shift in range(3):
        encoded = b2a_base64(bytes(shift) + data).decode()
        yield f"base64 at {shift}", encoded[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6]


def _url_forms(data: bytes) -> Forms:
    from urllib.parse import quote, quote_plus

    for name, text in (
        ("url", quote(data, safe="")),
        ("url path", quote(data)),
        ("url form", quote_plus(data)),
        ("url component", quote(data, safe="!*'()")),
        ("url whole", quote(data, safe="!*'()/?:@&=+$,;%")),
    ):
        yield name, text
        yield f"{name} lower", re.sub("%..", lambda escape: escape[0].lower(), text)


def _literal_forms(text: str, data: bytes) -> Forms:
    in_json = json.dumps(text)[1:-1]
    yield "json", in_json
    yield "json unicode", json.dumps(text, ensure_ascii=False)[1:-1]
    yield "json slashes", in_json.replace("/", "\\/")
    yield "json twice", json.dumps(in_json)[1:-1]
    yield "json in html", re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", in_json)
    # Python escapes a single quote only where the text around it holds a double one too.
    yield "repr", repr(text)[1:-1]
    yield "repr quotes", repr(text + '"')[1:-2]
    yield "repr bytes", repr(data)[2:-1]
    yield "repr bytes quotes", repr(data + b'"')[2:-2]


def _markup_forms(text: str) -> Forms:
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    yield "xml", escaped
    yield "html", escaped.replace('"', "&quot;").replace("'", "&#x27;")
    yield "html decimal", escaped.replace('"', "&#34;").replace("'", "&#39;")
    yield "html mixed", escaped.replace('"', "&quot;").replace("'", "&#39;")


def _quoted_forms(text: str) -> Forms:
    yield "shell here-document", re.sub(r"[$`\\]", r"\\\g<0>", text)
    yield "shell single", text.replace("'", "'\\''")
    yield "shell shlex", text.replace("'", "'\"'\"'")
    yield "shell double", re.sub(r'[$`"\\]', r"\\\g<0>", text)
    yield "shell bare", re.sub(r"""[ !"$&'()*,;<>?[\\\]^`{|}]""", r"\\\g<0>", text)
    yield "sql", text.replace("'", "''")
    yield "csv", text.replace('"', '""')
