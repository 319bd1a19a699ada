"""Hands a message to an SMTP server."""

import base64
import ipaddress
import smtplib
import socket
import ssl
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from yamldag.core.errors import CallError, TransientError
from yamldag.tools.blocking import Brake
from yamldag.tools.email.letter import Letter

PORTS = {"smtp": 25, "smtps": 465}
CONNECT_SECONDS = 30
GOODBYE_SECONDS = 1
URL_FIX = "write smtp://USER:PASSWORD@HOST:587 or smtps://..., with signs such as / and # in a password percent-encoded"
Reply = tuple[int, bytes | str]


class Server(NamedTuple):
    host: str
    port: int
    starts_in_tls: bool
    user: str
    password: str

    def __str__(self) -> str:
        return f"the mail server {self.host}:{self.port}"


def read_server(url: str) -> Server:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in PORTS and parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            host = parts.hostname.encode("idna").decode()
            return Server(host, parts.port or PORTS[parts.scheme], parts.scheme == "smtps", user, password)
    raise CallError("args", f"smtp can't be read as a server's URL; {URL_FIX}")


def deliver(letter: Letter, server: Server, brake: Brake) -> None:
    try:
        with closing(_Client(server, brake)) as client:
            client.open()
            client.address(letter)
            brake.check()
            client.hand_over(letter)
    except smtplib.SMTPResponseException as error:
        raise _refusal(server, "the connection or login", [(error.smtp_code, error.smtp_error)]) from None
    except ssl.SSLCertVerificationError as error:
        fix = "check the host's name, or name your own authority's file in SSL_CERT_FILE"
        raise _lasting(f"the certificate of {server} is not trusted: {error.verify_message}; {fix}") from None
    except OSError as error:
        if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
            raise _lasting(f"{server} does not start in TLS; write smtp://, which uses STARTTLS") from None
        raise TransientError(f"no connection to {server}: {_cause(error)}") from None


class _Client(smtplib.SMTP):
    def __init__(self, server: Server, brake: Brake) -> None:
        # Left to itself, smtplib looks this machine's name up in the DNS.
        super().__init__(local_hostname=socket.gethostname().encode("idna").decode())
        self._server = server
        self._host = server.host
        brake.interrupt = self._hang_up

    def open(self) -> None:
        server = self._server
        self.sock = socket.create_connection((server.host, server.port), CONNECT_SECONDS)
        if server.starts_in_tls:
            self.sock = ssl.create_default_context().wrap_socket(self.sock, server_hostname=server.host)
        self._expect("the connection", self.getreply())
        self.ehlo_or_helo_if_needed()
        if not server.starts_in_tls and self.has_extn("starttls"):
            self.starttls(context=ssl.create_default_context())
            self.ehlo_or_helo_if_needed()
        # From here the node's timeout rules: a server may take minutes over a large message. It can't rule earlier,
        # since nothing can hang up during a TLS handshake.
        self.sock.settimeout(None)
        if server.user:
            self._log_in(self.sock)

    def address(self, letter: Letter) -> None:
        """Nothing is sent unless every recipient is accepted, so that a repeat gives nobody a second copy."""
        self._expect(f"the sender {letter.sender}", self.mail(letter.sender))
        replies = {recipient: self.rcpt(recipient) for recipient in letter.recipients}
        if refused := {recipient: reply for recipient, reply in replies.items() if not _is_yes(reply)}:
            raise _refusal(self._server, f"{', '.join(refused)}, so nothing was sent to anyone", [*refused.values()])

    def hand_over(self, letter: Letter) -> None:
        try:
            reply = self.data(letter.data)
        except smtplib.SMTPDataError as error:
            raise _refusal(self._server, "the message", [(error.smtp_code, error.smtp_error)]) from None
        except OSError as error:
            message = f"the connection to {self._server} was lost while the message was sent: {_cause(error)}"
            raise CallError("transient", message, maybe_done=True) from None
        if reply[0] // 100 not in (2, 4, 5):
            raise CallError("output", f"{self._server} was sent the message, and answered neither yes nor no")
        self._expect("the message", reply)
        with suppress(OSError):
            assert self.sock
            self.sock.settimeout(GOODBYE_SECONDS)
            self.quit()

    def _log_in(self, connection: socket.socket) -> None:
        server = self._server
        if not isinstance(connection, ssl.SSLSocket) and not _is_loopback(connection):
            raise _lasting(f"{server} offers no STARTTLS, so the password was not sent; use smtps:// or port 587")
        if not self.has_extn("auth"):
            raise _lasting(f"{server} offers no login; remove the user and password from smtp, or use another port")
        if not (server.user + server.password).isascii():  # smtplib's own login takes only ASCII.
            token = base64.b64encode(f"\0{server.user}\0{server.password}".encode()).decode()
            self._expect("the login", self.docmd("AUTH", f"PLAIN {token}"))
        elif {"PLAIN", "LOGIN", "CRAM-MD5"}.isdisjoint(self.esmtp_features["auth"].upper().split()):
            raise _lasting(f"{server} offers no login by password; use a server or port that does")
        else:
            self.login(server.user, server.password)

    def _expect(self, what: str, reply: Reply) -> None:
        if not _is_yes(reply):
            raise _refusal(self._server, what, [reply])

    def _hang_up(self) -> None:
        if self.sock:
            # An SSLSocket's own shutdown drops its encryption, and a write in progress would go on without it.
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)


def _is_loopback(connection: socket.socket) -> bool:
    return ipaddress.ip_address(connection.getpeername()[0]).is_loopback


def _is_yes(reply: Reply) -> bool:
    return reply[0] // 100 == 2


def _refusal(server: Server, what: str, replies: list[Reply]) -> CallError:
    code, answer = max(replies, key=lambda reply: reply[0])
    text = " ".join((answer.decode(errors="replace") if isinstance(answer, bytes) else answer).split())
    if server.password:
        text = text.replace(server.password, "***")
    message = f"{server} refused {what}: {code} {text}"
    return CallError("transient", message, code=code) if code // 100 == 4 else _lasting(message, code)


def _lasting(message: str, code: int | None = None) -> CallError:
    return CallError("tool", message, code=code, retryable=False)


def _cause(error: OSError) -> str:
    return str(error.strerror or error).lower()
