"""From the `email` tool's arguments to the bytes of a message."""

import hashlib
import mimetypes
import os
import re
from email import policy
from email.errors import HeaderParseError
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.tool import Args

# Seven bits pass every server. Headers are encoded here, and must not be parsed and folded a second time.
POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
LINE_BREAK = re.compile(r"[\0\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
LONGEST_PLAIN_HEADER = 900
ADDRESS_FIX = 'write NAME@HOST or "Full Name" <NAME@HOST>, with commas between several'


class Letter(NamedTuple):
    id: str
    sender: str
    recipients: list[str]
    data: bytes


def compose(args: Args, folder: Path, key: str) -> Letter:
    senders, recipients = _addresses("from", [args["from"]]), _addresses("to", args["to"])
    if len(senders) > 1:
        raise CallError("args", "from holds several addresses; give one")
    # A repeat of the call has the same id, by which mailboxes know it for a copy.
    message_id = f"<{hashlib.sha256(key.encode()).hexdigest()[:32]}@{senders[0].domain}>"
    try:
        message = _content(args, folder)
        message.set_raw("From", _written(senders[0]))
        message.set_raw("To", ",\n ".join(map(_written, recipients)))
        message.set_raw("Subject", _encoded(_one_line("subject", args["subject"]), "Subject"))
        message.set_raw("Date", formatdate(localtime=True))
        message.set_raw("Message-ID", message_id)
        data = message.as_bytes()
    except UnicodeError:
        raise CallError("args", "the email holds text that is not valid Unicode") from None
    return Letter(message_id, senders[0].addr_spec, list(dict.fromkeys(each.addr_spec for each in recipients)), data)


def _one_line(name: str, text: str) -> str:
    if LINE_BREAK.search(text):
        raise CallError("args", f"{name} holds a line break, which a header can't; remove it, as with | trim")
    return text


def _addresses(name: str, texts: list[str]) -> list[Address]:
    found = [address for text in texts for address in _parsed(name, _one_line(name, text).strip(", "))]
    if not found:
        raise CallError("args", f"{name} holds no address; {ADDRESS_FIX}")
    return found


def _parsed(name: str, text: str) -> list[Address]:
    try:
        header = POLICY.header_factory("to", text)
        found = [Address(each.display_name, each.username, _ascii(each.domain)) for each in header.addresses]
    except (ValueError, LookupError, AttributeError, TypeError, HeaderParseError):  # The parser trips on odd text.
        raise CallError("args", f"{name} can't be read as addresses: '{text}'; {ADDRESS_FIX}") from None
    if not all(each.username.isascii() for each in found):
        raise CallError("args", f"{name} has an address that is not ASCII before its @: '{text}'; use an ASCII alias")
    is_garbled = any(type(defect).__name__ == "InvalidHeaderDefect" for defect in header.defects)
    if is_garbled or not all(each.username and each.domain for each in found):
        raise CallError("args", f"{name} can't be read as addresses: '{text}'; {ADDRESS_FIX}")
    return found


def _ascii(domain: str) -> str:
    return domain.encode("idna").decode()


def _written(address: Address) -> str:
    name = address.display_name
    return str(address) if _is_plain(name) else f"{_encoded(name, 'From')} <{address.addr_spec}>"


def _is_plain(text: str) -> bool:
    """Text that looks like an encoded word is encoded itself, so that the reader sees it as it was given."""
    return text.isascii() and text.isprintable() and "=?" not in text and len(text) <= LONGEST_PLAIN_HEADER


def _encoded(text: str, header: str) -> str:
    return text if _is_plain(text) else Header(text, "utf-8", header_name=header).encode()


def _content(args: Args, folder: Path) -> EmailMessage:
    message = EmailMessage(POLICY)
    if "text" not in args:
        message.set_content(args["html"], subtype="html")
    else:
        message.set_content(args["text"])
        if "html" in args:
            message.add_alternative(args["html"], subtype="html")
    room = limits.OUTPUT_BYTES
    for given in args["attachments"]:
        path = folder / os.path.expanduser(_one_line("an attachment's name", given))
        data = _read(path, given, room)
        room -= len(data)
        maintype, subtype = _media_type(path)
        # Text with no charset counts as ASCII, and its accents are garbled.
        params = {"charset": "utf-8"} if maintype == "text" else None
        message.add_attachment(data, maintype=maintype, subtype=subtype, filename=path.name, params=params)
    return message


def _read(path: Path, given: str, room: int) -> bytes:
    try:
        if not path.is_file():
            raise CallError("args", f"can't attach '{given}': there is no file {path}; check attachments")
        if path.stat().st_size > room:
            size = f"{limits.OUTPUT_BYTES // limits.MIB} MiB"
            raise CallError("args", f"with '{given}' the attachments are larger than {size}; send a link instead")
        return path.read_bytes()
    except OSError as error:
        raise CallError("args", f"can't attach '{given}': {str(error.strerror).lower()}") from None


def _media_type(path: Path) -> list[str]:
    media_type, compression = mimetypes.guess_type(path)
    # A message or multipart can't be sent in base64, as every attachment is.
    if not media_type or compression or media_type.startswith(("message/", "multipart/")):
        media_type = "application/octet-stream"
    return media_type.split("/")
