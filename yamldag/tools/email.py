"""The `email` tool: sends one message over SMTP, to all of its recipients or to none."""

import base64
import hashlib
import ipaddress
import mimetypes
import os
import re
import smtplib
import socket
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from email import policy
from email.errors import HeaderParseError
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from yamldag.core import limits
from yamldag.core.errors import CallError, TransientError
from yamldag.core.tool import Args, Context
from yamldag.tools.invoking import Interrupter, in_interruptible_thread
from yamldag.tools.network import certificate_paths, tls_context, unreadable_certificates

# Every server accepts 7-bit text. Headers are encoded here, and must not be parsed and folded a second time.
POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
LINE_BREAK = re.compile(r"[\0\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
LONGEST_PLAIN_HEADER = 900
ADDRESS_FIX = 'write NAME@HOST or "Full Name" <NAME@HOST>, with commas between several'
PORTS = {"smtp": 25, "smtps": 465}
CONNECT_SECONDS = 30
QUIT_SECONDS = 1
URL_FIX = (
    "write smtp://USER:PASSWORD@HOST:587 or smtps://..., with characters such as / and # in a password percent-encoded"
)
OPTIONS_FIX = "the options are starttls=auto, required or off; ca_file=PATH; and server_name=NAME"
SmtpReply = tuple[int, bytes | str]


class OutgoingEmail(NamedTuple):
    id: str
    sender: str
    recipients: list[str]
    data: bytes


def _compose(args: Args, folder: Path, key: str) -> OutgoingEmail:
    senders, recipients = _addresses("from", [args["from"]]), _addresses("to", args["to"])
    if len(senders) > 1:
        raise CallError("args", "from holds several addresses; give one")
    # A repeated call gets the same id, so that mailboxes can detect the duplicate.
    message_id = f"<{hashlib.sha256(key.encode()).hexdigest()[:32]}@{senders[0].domain}>"
    try:
        message = _content(args, folder)
        message.set_raw("From", _format_address(senders[0]))
        message.set_raw("To", ",\n ".join(map(_format_address, recipients)))
        message.set_raw("Subject", _encoded(_one_line("subject", args["subject"]), "Subject"))
        message.set_raw("Date", formatdate(localtime=True))
        message.set_raw("Message-ID", message_id)
        data = message.as_bytes()
    except UnicodeError:
        raise CallError("args", "the email holds text that is not valid Unicode") from None
    return OutgoingEmail(
        message_id, senders[0].addr_spec, list(dict.fromkeys(each.addr_spec for each in recipients)), data
    )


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
    except (ValueError, LookupError, AttributeError, TypeError, HeaderParseError):  # Raised for malformed text.
        raise CallError("args", f"{name} can't be read as addresses: '{text}'; {ADDRESS_FIX}") from None
    if not all(each.username.isascii() for each in found):
        raise CallError("args", f"{name} has an address that is not ASCII before its @: '{text}'; use an ASCII alias")
    is_malformed = any(type(defect).__name__ == "InvalidHeaderDefect" for defect in header.defects)
    if is_malformed or not all(each.username and each.domain for each in found):
        raise CallError("args", f"{name} can't be read as addresses: '{text}'; {ADDRESS_FIX}")
    return found


def _ascii(domain: str) -> str:
    return domain.encode("idna").decode()


def _format_address(address: Address) -> str:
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
    bytes_left = limits.OUTPUT_BYTES
    for given in args["attachments"]:
        path = folder / os.path.expanduser(_one_line("an attachment's name", given))
        data = _read(path, given, bytes_left)
        bytes_left -= len(data)
        maintype, subtype = _media_type(path)
        # Text with no charset counts as ASCII, and its accents are garbled.
        params = {"charset": "utf-8"} if maintype == "text" else None
        message.add_attachment(data, maintype=maintype, subtype=subtype, filename=path.name, params=params)
    return message


def _read(path: Path, given: str, bytes_left: int) -> bytes:
    try:
        if not path.is_file():
            raise CallError("args", f"can't attach '{given}': there is no file {path}; check attachments")
        if path.stat().st_size > bytes_left:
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


class SmtpServer(NamedTuple):
    host: str
    port: int
    starts_in_tls: bool
    user: str
    password: str
    starttls: str
    # The only certificates to trust, if given.
    ca_file: str | None
    # The name that the server's certificate must have.
    server_name: str

    def __str__(self) -> str:
        return f"the mail server {self.host}:{self.port}"


def _parse_server(url: str) -> SmtpServer:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in PORTS and parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            host = parts.hostname.encode("idna").decode()
            port, options = parts.port or PORTS[parts.scheme], dict(parse_qsl(parts.query, keep_blank_values=True))
            starttls, ca_file = options.pop("starttls", "auto").lower(), options.pop("ca_file", None)
            server_name = options.pop("server_name", host).encode("idna").decode()
            # The message quotes nothing: with a ? in a password, the query would hold a part of it.
            if options or starttls not in ("auto", "required", "off") or "" in (ca_file, server_name):
                raise CallError("args", f"smtp has an option that is unknown or has a wrong value; {OPTIONS_FIX}")
            return SmtpServer(host, port, parts.scheme == "smtps", user, password, starttls, ca_file, server_name)
    raise CallError("args", f"smtp can't be read as a server's URL; {URL_FIX}")


def _tls_for(server: SmtpServer, env: Mapping[str, str], folder: Path) -> ssl.SSLContext:
    if server.ca_file is None:
        return tls_context(*certificate_paths(env, folder))
    try:
        context = ssl.create_default_context(cafile=folder / os.path.expanduser(server.ca_file))
    except OSError as error:
        raise unreadable_certificates(f"ca_file in smtp names {server.ca_file}", error) from None
    # The file may hold the server's own certificate, without that of its issuer.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _deliver(mail: OutgoingEmail, server: SmtpServer, tls: ssl.SSLContext, interrupter: Interrupter) -> None:
    try:
        with closing(_SmtpClient(server, interrupter)) as client:
            client.open(tls)
            client.send_envelope(mail)
            interrupter.check()
            client.send_data(mail)
    except smtplib.SMTPResponseException as error:
        raise _reply_error(server, "the connection or login", [(error.smtp_code, error.smtp_error)]) from None
    except ssl.SSLCertVerificationError as error:
        fix = "to trust it add ?ca_file=PATH to smtp, and server_name=NAME if it is for another name than the host's"
        raise _permanent_error(f"the certificate of {server} is not trusted: {error.verify_message}; {fix}") from None
    except OSError as error:
        if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
            raise _permanent_error(f"{server} does not start in TLS; write smtp://, which uses STARTTLS") from None
        raise TransientError(f"no connection to {server}: {_cause(error)}") from None


class _SmtpClient(smtplib.SMTP):
    def __init__(self, server: SmtpServer, interrupter: Interrupter) -> None:
        # By default, smtplib looks this machine's name up in the DNS.
        super().__init__(local_hostname=socket.gethostname().encode("idna").decode())
        self._server = server
        self._host = server.server_name  # starttls() checks the certificate against it.
        interrupter.interrupt = self._abort

    def open(self, tls: ssl.SSLContext) -> None:
        server = self._server
        self.sock = socket.create_connection((server.host, server.port), CONNECT_SECONDS)
        if server.starts_in_tls:
            self.sock = tls.wrap_socket(self.sock, server_hostname=server.server_name)
        self._expect("the connection", self.getreply())
        self.ehlo_or_helo_if_needed()
        if not server.starts_in_tls and server.starttls != "off":
            if self.has_extn("starttls"):
                self.starttls(context=tls)
                self.ehlo_or_helo_if_needed()
            elif server.starttls == "required":
                raise _permanent_error(f"{server} offers no STARTTLS, so nothing was sent; use smtps:// or port 587")
        # From here only the node's timeout applies, since a server may need minutes for a large message. Until here
        # the socket needs its own, because a TLS handshake can't be interrupted.
        self.sock.settimeout(None)
        if server.user:
            self._log_in(self.sock)

    def send_envelope(self, mail: OutgoingEmail) -> None:
        """Nothing is sent unless every recipient is accepted, so that a repeat gives nobody a second copy."""
        self._expect(f"the sender {mail.sender}", self.mail(mail.sender))
        replies = {recipient: self.rcpt(recipient) for recipient in mail.recipients}
        if refused := {recipient: reply for recipient, reply in replies.items() if not _is_success(reply)}:
            raise _reply_error(
                self._server, f"{', '.join(refused)}, so nothing was sent to anyone", [*refused.values()]
            )

    def send_data(self, mail: OutgoingEmail) -> None:
        try:
            reply = self.data(mail.data)
        except smtplib.SMTPDataError as error:
            raise _reply_error(self._server, "the message", [(error.smtp_code, error.smtp_error)]) from None
        except OSError as error:
            message = f"the connection to {self._server} was lost while the message was sent: {_cause(error)}"
            raise CallError("transient", message, maybe_done=True) from None
        if reply[0] // 100 not in (2, 4, 5):
            raise CallError("output", f"{self._server} was sent the message, and neither accepted nor rejected it")
        self._expect("the message", reply)
        with suppress(OSError):
            assert self.sock
            self.sock.settimeout(QUIT_SECONDS)
            self.quit()

    def _log_in(self, connection: socket.socket) -> None:
        server = self._server
        if not isinstance(connection, ssl.SSLSocket) and not _is_loopback(connection):
            if server.starttls == "off":
                raise _permanent_error(
                    f"a password is not sent unencrypted to {server}; remove starttls=off, or the login"
                )
            raise _permanent_error(
                f"{server} offers no STARTTLS, so the password was not sent; use smtps:// or port 587"
            )
        if not self.has_extn("auth"):
            raise _permanent_error(
                f"{server} offers no login; remove the user and password from smtp, or use another port"
            )
        if not (server.user + server.password).isascii():  # smtplib's own login takes only ASCII.
            token = base64.b64encode(f"\0{server.user}\0{server.password}".encode()).decode()
            self._expect("the login", self.docmd("AUTH", f"PLAIN {token}"))
        elif {"PLAIN", "LOGIN", "CRAM-MD5"}.isdisjoint(self.esmtp_features["auth"].upper().split()):
            raise _permanent_error(f"{server} offers no login by password; use a server or port that does")
        else:
            self.login(server.user, server.password)

    def _expect(self, what: str, reply: SmtpReply) -> None:
        if not _is_success(reply):
            raise _reply_error(self._server, what, [reply])

    def _abort(self) -> None:
        if self.sock:
            # An SSLSocket's own shutdown drops its encryption, and a write in progress would continue unencrypted.
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)


def _is_loopback(connection: socket.socket) -> bool:
    return ipaddress.ip_address(connection.getpeername()[0]).is_loopback


def _is_success(reply: SmtpReply) -> bool:
    return reply[0] // 100 == 2


def _reply_error(server: SmtpServer, what: str, replies: list[SmtpReply]) -> CallError:
    code, answer = max(replies, key=lambda reply: reply[0])
    text = " ".join((answer.decode(errors="replace") if isinstance(answer, bytes) else answer).split())
    if server.password:
        text = text.replace(server.password, "***")
    message = f"{server} refused {what}: {code} {text}"
    return CallError("transient", message, code=code) if code // 100 == 4 else _permanent_error(message, code)


def _permanent_error(message: str, code: int | None = None) -> CallError:
    return CallError("tool", message, code=code, retryable=False)


def _cause(error: OSError) -> str:
    return str(error.strerror or error).lower()


async def call(args: Args, context: Context) -> str:
    server = _parse_server(args["smtp"])

    def send(interrupter: Interrupter) -> str:
        mail = _compose(args, context.folder, context.key)
        _deliver(mail, server, _tls_for(server, context.env, context.folder), interrupter)
        return mail.id

    return await in_interruptible_thread(send, context)
