import asyncio
import email
import email.policy
import socket
import ssl

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

import yamldag

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


class Mailbox:
    """An SMTP server on loopback that lives for one run."""

    def __init__(self, tls):
        self.tls = tls
        self.received, self.logins, self.refusals = [], [], {}
        self.answers = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        assert envelope.content.isascii()
        self.received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients = envelope.rcpt_tos
        answer = self.answers.pop(0) if self.answers else "250 OK"
        if answer == "hang up":
            server.transport.abort()
        if answer == "stall":
            await asyncio.sleep(60)
        return answer

    def authenticate(self, server, session, envelope, mechanism, login):
        encrypted = server.transport.get_extra_info("ssl_object") is not None
        self.logins.append((login.login.decode(), login.password.decode(), encrypted))
        return AuthResult(success=login.password != b"wrong", handled=False)

    def send(self, start="smtp://", starttls=False, node=None, options="", **args):
        def connection():
            settings = {"authenticator": self.authenticate, "auth_require_tls": False, "hostname": "mail.test"}
            return SMTP(self, tls_context=self.tls if starttls else None, **settings)

        async def run():
            tls = self.tls if start.startswith("smtps") else None
            async with await asyncio.get_running_loop().create_server(connection, "127.0.0.1", 0, ssl=tls) as server:
                url = f"{start}127.0.0.1:{server.sockets[0].getsockname()[1]}{options}"
                return (await workflow(url, node, **args).arun()).nodes["n"]

        return asyncio.run(run())


def workflow(url, node=None, **args):
    args = {"smtp": url, "from": "bot@shop.test", "to": "a@shop.test", "text": "hello", **args}
    return yamldag.load({"nodes": {"n": {"tool": "email", "args": args, **(node or {})}}})


@pytest.fixture
def mailbox(project, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    monkeypatch.setenv("SSL_CERT_FILE", str(project.write("authority.pem", authority.cert_pem.bytes())))
    return Mailbox(tls)


def test_a_whole_message(project, mailbox):
    project.write("out/März.csv", b"a,b\n\xff")
    args = {"from": "Büro Süd <bot@shop.test>", "to": ['"Sales, East" <a@shop.test>, b@bücher.test', "a@shop.test"]}
    node = mailbox.send(text="Grüße\n.\nend", html="<b>$<'<i>'></b>", attachments=["out/März.csv"], **args)
    (message,) = mailbox.received
    assert node.output == message["Message-ID"]
    assert mailbox.recipients == ["a@shop.test", "b@xn--bcher-kva.test"]
    assert (message["From"], message["To"].addresses[0].display_name) == (args["from"], "Sales, East")
    assert message.get_body(["plain"]).get_content().splitlines() == ["Grüße", ".", "end"]
    assert message.get_body(["html"]).get_content().strip() == "<b>&lt;i&gt;</b>"
    (attachment,) = message.iter_attachments()
    assert (attachment.get_filename(), attachment.get_payload(decode=True)) == ("März.csv", b"a,b\n\xff")
    assert attachment.get_content_charset() == "utf-8"


@pytest.mark.parametrize("subject", ["", "日本語 ünd " * 20 + "more", "=?utf-8?q?a=0ABcc:_c@shop.test?=", "x" * 2000])
def test_a_subject_arrives_as_given(mailbox, subject):
    mailbox.send(subject=subject, text=None, html="<p>only</p>")
    assert (mailbox.received[0]["Subject"], mailbox.received[0].get_content_type()) == (subject, "text/html")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"subject": "a\nBcc: c@shop.test"}, "line break"),
        ({"to": "a@shop.test\rb@shop.test"}, "line break"),
        ({"from": "a\u2028<a@shop.test>"}, "line break"),
        ({"to": "=?utf-8?q?a=0Ab?= <a@shop.test>"}, "addresses"),
        ({"to": "nobody"}, "addresses"),
        ({"to": "a@shop.test b@shop.test"}, "addresses"),
        ({"to": "a@shop.test; b@shop.test"}, "addresses"),
        ({"to": ""}, "no address"),
        ({"attachments": ["gone.pdf"]}, "gone.pdf"),
    ],
)
def test_bad_arguments_send_nothing(mailbox, args, words):
    error = mailbox.send(**args).error
    assert (error["kind"], mailbox.received) == ("args", [])
    assert words in error["message"]


@pytest.mark.parametrize(("scheme", "starttls"), [("smtp", True), ("smtps", False), ("smtp", False)])
@pytest.mark.parametrize(("written", "password"), [("p%2Fw", "p/w"), ("p%C3%A4ss", "päss")])
def test_logging_in(mailbox, scheme, starttls, written, password):
    assert mailbox.send(f"{scheme}://me%40shop.test:{written}@", starttls).status == "success"
    assert mailbox.logins == [("me@shop.test", password, starttls or scheme == "smtps")]


def test_no_password_in_the_clear_to_another_host(mailbox, monkeypatch):
    monkeypatch.setattr("yamldag.tools.email._is_loopback", lambda connection: False)
    assert "STARTTLS" in mailbox.send("smtp://me:sesame@").error["message"]
    assert mailbox.logins == mailbox.received == []
    assert mailbox.send("smtp://me:sesame@", starttls=True).status == "success"


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_certificates_are_checked(mailbox, monkeypatch, scheme):
    monkeypatch.delenv("SSL_CERT_FILE")
    error = mailbox.send(f"{scheme}://me:sesame@", starttls=scheme == "smtp").error
    assert (error["kind"], mailbox.logins) == ("tool", [])
    assert "not trusted" in error["message"]


def test_a_wrong_password(mailbox):
    error = mailbox.send("smtp://me:wrong@", starttls=True).error
    assert (error["kind"], error["code"]) == ("tool", 535)
    assert "wrong" not in error["message"]


def test_a_retry_after_4xx_keeps_the_message_id(mailbox):
    mailbox.answers = ["451 later"]
    node = mailbox.send(node={"retry": {"delay": "1ms"}})
    assert [message["Message-ID"] for message in mailbox.received] == [node.output] * 2
    assert mailbox.send().output != node.output


@pytest.mark.parametrize(
    ("answer", "kind", "in_doubt"),
    [("554 no", "tool", False), ("hang up", "transient", True), ("stall", "timeout", True)],
)
def test_what_is_never_repeated(mailbox, answer, kind, in_doubt):
    mailbox.answers = [answer]
    for seconds in (0.5, 3, 30):  # On a slow machine, a short timeout can expire before the message is sent.
        error = mailbox.send(node={"retry": 2, "timeout": seconds if answer == "stall" else 30}).error
        if mailbox.received:
            break
    assert (error["kind"], error["in_doubt"], len(mailbox.received)) == (kind, in_doubt, 1)


@pytest.mark.parametrize(("answer", "kind"), [("550 unknown", "tool"), ("450 full", "transient")])
def test_one_refused_recipient_stops_the_message(mailbox, answer, kind):
    mailbox.refusals["b@shop.test"] = answer
    error = mailbox.send(to="a@shop.test, b@shop.test").error
    assert (error["kind"], error["in_doubt"], mailbox.received) == (kind, False, [])
    assert "b@shop.test" in error["message"]


def test_no_connection_is_transient(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = workflow(f"smtp://127.0.0.1:{unused.getsockname()[1]}").run().nodes["n"].error
    assert (error["kind"], error["in_doubt"]) == ("transient", False)


@pytest.mark.parametrize("answer", ["queued", "25"])
def test_a_garbled_answer_to_the_message_is_in_doubt(mailbox, answer):
    mailbox.answers = [answer]
    assert mailbox.send(node={"retry": 2}).error["in_doubt"]
    assert len(mailbox.received) == 1


def test_a_250_before_the_message_is_not_a_delivery(mailbox, monkeypatch):
    monkeypatch.setattr(SMTP, "smtp_DATA", lambda server, argument: server.push("250 OK"))
    node = mailbox.send()
    assert (node.status, mailbox.received) == ("failed", [])


def test_a_stalled_tls_handshake_is_given_up(mailbox, monkeypatch):
    async def stall(server, argument):
        await server.push("220 go ahead")
        await asyncio.sleep(60)

    monkeypatch.setattr(SMTP, "smtp_STARTTLS", stall)
    monkeypatch.setattr("yamldag.tools.email.CONNECT_SECONDS", 0.3)
    error = mailbox.send(starttls=True, node={"timeout": "50s"}).error
    assert (error["kind"], error["in_doubt"]) == ("transient", False)


@pytest.fixture
def relay(project):
    """Its certificate is in relay.pem, and is not for the address by which it is reached."""
    certificate, tls = trustme.CA().issue_cert("relay.test"), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(tls)
    project.write("relay.pem", certificate.cert_chain_pems[0].bytes())
    return Mailbox(tls)


@pytest.mark.parametrize("start", ["smtp://me:pw@", "smtps://me:pw@"])
def test_a_relays_own_certificate_can_be_trusted(relay, start):
    starttls = start.startswith("smtp:")
    for options in ("", "?ca_file=relay.pem", "?server_name=relay.test"):
        assert "is not trusted" in relay.send(start, starttls, options=options).error["message"]
    assert relay.send(start, starttls, options="?ca_file=relay.pem&server_name=relay.test").error is None
    assert (len(relay.received), relay.logins) == (1, [("me", "pw", True)])


def test_starttls_can_be_declined_or_required(relay, monkeypatch):
    assert "offers no STARTTLS" in relay.send(options="?starttls=required").error["message"]
    assert relay.send(starttls=True, options="?starttls=off").error is None
    monkeypatch.setattr("yamldag.tools.email._is_loopback", lambda connection: False)
    assert "remove starttls=off" in relay.send("smtp://me:pw@", True, options="?starttls=off").error["message"]
    assert (len(relay.received), relay.logins) == (1, [])


@pytest.mark.parametrize("options", ["?starttls=requierd", "?tls=on", "?ca_file=", "?ca_file=absent.pem"])
def test_a_wrong_option_sends_nothing(relay, options):
    assert (relay.send(options=options).error["kind"], relay.received) == ("args", [])


def test_a_declared_certificate_file_is_used(mailbox, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    assert mailbox.send(starttls=True, node={"env": {"SSL_CERT_FILE": "authority.pem"}}).error is None
