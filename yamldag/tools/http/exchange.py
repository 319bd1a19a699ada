"""Sends a request and follows its redirects. A failure says whether the request may have taken effect."""

import os
from functools import partial
from typing import Any
from urllib.parse import urljoin, urlsplit

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from yamldag.core import limits
from yamldag.core.errors import CallError, Kind
from yamldag.core.http_status import kind_of_status, retry_after
from yamldag.core.tool import Args, Context
from yamldag.tools.http.body import decode_body, read_body, read_error_body
from yamldag.tools.http.connection import Client
from yamldag.tools.http_messages import Request, parse_url, url_label

READS = ("GET", "HEAD", "OPTIONS")
REDIRECTS = (301, 302, 303, 307, 308)
MOST_REDIRECTS = 10
# Any other header may be a credential, whatever it is called.
HARMLESS_HEADERS = frozenset(
    ("accept", "accept-encoding", "accept-language", "cache-control", "idempotency-key", "range", "user-agent")
) | {"traceparent", "tracestate"}
# Far more is masked than shown, so that a secret which ends in the shown part is whole when it is masked.
TAIL_MASKED_BYTES = 256 * 1024
TAIL_CHARACTERS = 500


class Exchange:
    """One call: its request, any redirects, and what a failure on the way means."""

    def __init__(self, args: Args, context: Context) -> None:
        self._args = args
        self._context = context
        self._redirected = False
        # Those that this call's redirects have set.
        self._cookies: aiohttp.CookieJar | None = None

    async def complete(self, client: Client, request: Request) -> dict[str, Any]:
        try:
            for _ in range(MOST_REDIRECTS + 1):
                async with await client.send(self._with_cookies(request), self._context) as response:
                    if response.status in (self._args.get("expect") or range(200, 300)):
                        return await self._output(response)
                    if response.status not in REDIRECTS or "Location" not in response.headers:
                        raise await self._unexpected(response)
                    self._redirected = True
                    request = self._follow(request, response)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise self._broken(error) from None
        raise self._error("tool", f"was redirected more than {MOST_REDIRECTS} times", code=response.status)

    def _follow(self, request: Request, response: aiohttp.ClientResponse) -> Request:
        method, _, headers, body = request
        status = response.status
        try:
            url, _ = parse_url(urljoin(str(request.url), response.headers["Location"]))
        except ValueError:
            raise self._error("tool", "was redirected to something that is no http URL", code=status) from None
        if status == 301 and method not in READS:
            cause = f"answered 301: it has moved to {self._label_of_redirect(url)}; put the new address in url"
            raise self._error("tool", cause, code=status)
        if cookies := response.headers.getall("Set-Cookie", None):
            if self._cookies is None:
                self._cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False)  # `unsafe` allows IP addresses.
            self._cookies.update_cookies_from_headers(cookies, request.url)
        if (status == 303 and method != "HEAD") or (status == 302 and method == "POST"):
            method, body = "GET", None
            headers = CIMultiDict(pair for pair in headers.items() if not pair[0].lower().startswith("content-"))
        if not _is_same_server(request.url, url):
            if body is not None:
                cause = f"was redirected to {url.origin()}, and a body is not sent on to another host"
                raise self._error("tool", f"{cause}; if you trust it, put the new address in url", code=status)
            headers = CIMultiDict(pair for pair in headers.items() if pair[0].lower() in HARMLESS_HEADERS)
        return Request(method, url, headers, body)

    def _label_of_redirect(self, url: URL) -> str:
        """The new address of a secret URL is as secret, though masking may not recognise it."""
        return f"{url.origin()}/***" if self._secret_path() else url_label(str(url), self._context)

    def _secret_path(self) -> str | None:
        path = urlsplit(self._args["url"].strip()).path
        return path if len(path) > 1 and path not in self._context.mask(self._args["url"]) else None

    def _with_cookies(self, request: Request) -> Request:
        if self._cookies is None or not (cookies := self._cookies.filter_cookies(request.url)):
            return request
        headers = request.headers.copy()
        given = (pair.strip() for header in headers.getall("Cookie", ()) for pair in header.split(";"))
        kept = [pair for pair in given if pair and pair.partition("=")[0] not in cookies]
        # filter_cookies drops the quotes of a value, but the server expects it back as it was set.
        as_set = {(each.key, each.value): each.coded_value for each in self._cookies}
        added = [f"{name}={as_set.get((name, each.value), each.coded_value)}" for name, each in cookies.items()]
        headers["Cookie"] = "; ".join([*kept, *added])
        return request._replace(headers=headers)

    async def _output(self, response: aiohttp.ClientResponse) -> dict[str, Any]:
        data = await read_body(response, self._context, limits.OUTPUT_BYTES)
        content_type = response.content_type if "Content-Type" in response.headers else None
        decode = partial(decode_body, data, content_type, response.charset, self._args.get("encoding"))
        try:
            body = await self._context.in_thread(decode) if len(data) > limits.MIB else decode()
        except (ValueError, RecursionError) as error:
            why = str(error)
            if isinstance(error, UnicodeError):
                why = f"it is not {self._args.get('encoding') or 'UTF-8'}; set encoding, such as cp1252 or binary"
            cause = f"answered {response.status} with a body that is not valid {content_type} ({why})"
            raise self._error("output", cause + self._tail(data), code=response.status, maybe_done=True) from None
        headers: dict[str, Any] = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
        # A cookie may hold commas, so this header alone can't be joined (RFC 9110, 5.3).
        if len(cookies := response.headers.getall("Set-Cookie", [])) > 1:
            headers["set-cookie"] = cookies
        return {"status": response.status, "headers": headers, "body": body}

    async def _unexpected(self, response: aiohttp.ClientResponse) -> CallError:
        status, expected = response.status, self._args.get("expect")
        cause = f"answered {status} {response.reason or ''}".rstrip()
        if expected:
            cause += f", not {' or '.join(map(str, expected))}"
        return self._error(
            kind_of_status(status),
            cause + self._tail(await read_error_body(response, self._context)),
            code=status,
            maybe_done=status < 300 or (status >= 500 and status != 503) or (status in REDIRECTS and self._writes),
            retry_after=retry_after(response.headers.get("Retry-After", "")),
        )

    def _broken(self, error: Exception) -> CallError:
        """aiohttp's messages are not used, because they quote the URL."""
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = getattr(error.certificate_error, "verify_message", "not valid")
            fix = "to trust a private authority, set SSL_CERT_FILE"
            return self._error("tool", f"met a TLS certificate that failed its check ({cause}); {fix}")
        if isinstance(error, aiohttp.ClientSSLError):
            return self._error("tool", "could not set up TLS; check that the server speaks https on that port")
        if isinstance(error, aiohttp.ClientConnectorError):
            whom = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or "no route"
            return self._error("transient", f"could not connect{whom}: {cause.lower()}")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            status = error.status
            return self._error(kind_of_status(status), f"was refused by the proxy with {status}", code=status)
        if isinstance(error, aiohttp.InvalidURL):
            return self._error("args", "has a host name that is not valid")
        if isinstance(error, aiohttp.ClientConnectionError | OSError):
            return self._error("transient", "got no answer: the connection was closed", maybe_done=True)
        return self._error("transient", "got an answer that was broken or cut short", maybe_done=True)

    @property
    def _writes(self) -> bool:
        return self._args["method"] not in READS or not self._context.idempotent

    def _error(self, kind: Kind, cause: str, *, maybe_done: bool = False, **facts: Any) -> CallError:
        # A server may redirect a write because it has carried it out.
        maybe_done = maybe_done or (self._redirected and self._writes)
        message = f"{self._args['method']} {url_label(self._args['url'], self._context)} {cause}"
        return CallError(
            kind, message, maybe_done=maybe_done, retryable=None if kind == "transient" else False, **facts
        )

    def _tail(self, data: bytes) -> str:
        text = self._context.mask(data[-TAIL_MASKED_BYTES:].decode(errors="replace")).strip()
        # An error page often quotes the path, which for a secret URL is the secret part.
        if path := self._secret_path():
            text = text.replace(path, "***")
        if len(text) > TAIL_CHARACTERS:
            text = "..." + text[-TAIL_CHARACTERS:]
        return f": {text}" if text else ""


def _is_same_server(old: URL, new: URL) -> bool:
    """A move from http to https on one host counts as the same server, since the certificate proves the host."""
    is_upgrade = (old.scheme, new.scheme) == ("http", "https")
    return old.host == new.host and (is_upgrade or (old.scheme, old.port) == (new.scheme, new.port))
