"""Takes a client's request, passes it on to its server, and streams the reply back.

The other side of a route's socket is client.cjs.
"""

import asyncio
import json
import logging
import math
import os
import re
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from dsh_assertions import ModelError
from dsh_assertions.trace import MASK

from ..secrets.masking import is_secret_name
from .access import MODEL_PATHS, ForbiddenError, Headers, origin_of, proxy_for, tls_for
from .parameters import Rewrite, rewrite_for, rewritten
from .rate_limits import BUSY_STATUSES, Limiter, Ticket, back_off, retry_after
from .routes import Exchange, ReplyReader, Reused, Route, code_of

_OF_ONE_HOP = {"host", "connection", "keep-alive", "transfer-encoding", "content-length", "date"}
_OF_ONE_HOP |= {"accept-encoding", "proxy-authorization", "proxy-connection", "te", "upgrade"}
_MOST_REFUSAL_BYTES = 2**20
_INVALID = (400, 422)
# Many servers close an idle connection after 5 s, and a request sent just then would be lost.
_KEEP_ALIVE_SECONDS = 4
_CONNECT_SECONDS = 10
_MODEL_NAME = re.compile(rb'"model":\s*"[^"]*"')
_ENVELOPE = "dsh-evals-envelope"
_ENVELOPE_KEYS = ("token", "url", "caller")
_MOST_REQUEST_BYTES = 2**28
_LOG = logging.getLogger(__name__)
_LOG.addHandler(logging.NullHandler())  # A client that is ended in mid-request is no news.


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: Headers = field(repr=False)
    body: bytes = field(repr=False)
    caller: str = ""

    @property
    def is_for_a_model(self) -> bool:
        named = bool(self.caller) or urlsplit(self.url).path.endswith(MODEL_PATHS)
        return self.method == "POST" and named


class Client(Protocol):
    """Receives the status, the headers and the body of the reply to a request."""

    async def begin(self, status: int, headers: Headers) -> None: ...

    async def write(self, chunk: bytes) -> None: ...

    def cut(self) -> None:
        """Break off a reply that has begun, so that it does not look whole."""


@dataclass(frozen=True)
class _Refusal:
    """Holds an error reply, from the endpoint or from the gateway itself."""

    status: int
    headers: Headers
    body: bytes
    error: ModelError

    @classmethod
    def ours(cls, status: int, code: str, message: str) -> "_Refusal":
        body = json.dumps({"error": {"message": message}}).encode()
        error = ModelError(code=code, message=message)
        return cls(status, [("Content-Type", "application/json")], body, error)


@dataclass
class _Endpoint:
    """One model at one URL with one set of credentials, which is what a provider limits."""

    limiter: Limiter = field(default_factory=Limiter)
    last_refusal: _Refusal | None = None
    rewrites: dict[bool, list[Rewrite]] = field(default_factory=dict)
    """What it needs changed in a request, by the route's `may_relax`."""


class Forwarder:
    """The HTTP server and client of a gateway. It lives on the gateway's event loop."""

    def __init__(self) -> None:
        self.held: set[Exchange] = set()
        """The requests that a rate limit holds back now."""
        self._endpoints: dict[tuple[object, ...], _Endpoint] = {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            skip_auto_headers=["Content-Type"],
        )

    async def listen(
        self, route: Route, listener: socket.socket
    ) -> Callable[[], Coroutine[Any, Any, None]]:
        """Serve a route's HTTP requests on `listener`. Return a function that stops serving."""
        http = web.Server(
            partial(self._handle, route),
            handler_cancellation=True,
            access_log=None,
            logger=_LOG,
            auto_decompress=False,
        )
        # From Python 3.13, `create_unix_server` looks up the address, which is gone by now.
        accepting = await asyncio.get_running_loop().create_server(http, sock=listener.dup())

        async def hang_up() -> None:
            accepting.close()
            for connection in http.connections:
                if connection.transport:
                    connection.transport.abort()
            await http.shutdown()

        return hang_up

    async def post(
        self, route: Route, url: str, headers: Headers, body: bytes
    ) -> tuple[Exchange, bytes]:
        reply = _Collected()
        exchange = await self._forward(route, Request("POST", url, headers, body), reply)
        return exchange, bytes(reply.body)

    async def close(self) -> None:
        await self._session.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _handle(self, route: Route, incoming: web.BaseRequest) -> web.StreamResponse:
        if not (envelope := _parse_envelope(incoming.headers.get(_ENVELOPE, ""), route.token)):
            raise web.HTTPForbidden(text="This route is for one client only.")
        body = await incoming.clone(client_max_size=_MOST_REQUEST_BYTES).read()
        headers = [pair for pair in incoming.headers.items() if pair[0].lower() != _ENVELOPE]
        request = Request(incoming.method, envelope["url"], headers, body, envelope["caller"])
        reply = _Streamed(incoming)
        await self._forward(route, request, reply)
        return reply.response

    async def _forward(self, route: Route, request: Request, client: Client) -> Exchange:
        """Send a request on with its real keys, give `client` the reply, and return its record.

        The client may instead get a recorded reply, or a refusal that says what went wrong. A
        request to a model is also added to the route's log.
        """
        exchange = Exchange(request.caller, url=request.url)
        if request.is_for_a_model:
            exchange.request = route.parsed(request.body)
            route.exchanges.append(exchange)
        try:
            url, headers = route.access.authorize(request.url, _passed_on(request.headers))
            # An MCP server may also take JSON at /messages.
            names_a_model = exchange.request and (exchange.caller or "model" in exchange.request)
            replayer = route.replayer if names_a_model else None
            recorded = await replayer(exchange) if replayer else None
            with_keys = replace(request, url=url, headers=headers)
            sender = _Sender(self._session, route, with_keys, exchange, client)
            if isinstance(recorded, Reused):
                await _reuse(recorded, exchange, client)
                return exchange
            if recorded:
                refusal: _Refusal | None = _Refusal.ours(400, recorded.code, recorded.message)
            elif request.is_for_a_model:
                credentials = (value for name, value in headers if is_secret_name(name))
                model = _MODEL_NAME.search(request.body)
                name = (request.url, model and model[0], *credentials)
                endpoint = self._endpoints.setdefault(name, _Endpoint())
                refusal = await self._with_accepted_parameters(endpoint, sender)
            else:
                refusal = await sender.run(Limiter())
        except ForbiddenError as error:
            refusal = _Refusal.ours(403, "AUTH", str(error))
        finally:
            exchange.end = time.time()
        if refusal:
            exchange.error = refusal.error
            await client.begin(refusal.status, refusal.headers)
            await client.write(refusal.body)
        return exchange

    async def _with_accepted_parameters(
        self, endpoint: _Endpoint, sender: "_Sender"
    ) -> _Refusal | None:
        """Send a model request, and again with each change of parameters that a refusal asks for.

        Return the last refusal, or None if the client was sent a reply. A change is kept for later
        requests only if the endpoint then accepts the request.
        """
        route, exchange = sender.route, sender.exchange
        rewrites = endpoint.rewrites.get(route.may_relax, [])
        while True:
            exchange.sent = exchange.request and rewritten(exchange.request, rewrites)
            if rewrites and exchange.sent:
                body = json.dumps(exchange.sent, separators=(",", ":")).encode()
                sender.request = replace(sender.request, body=body)
            if route.timeouts.rate_limit:
                refusal = await self._within_rate_limit(route, exchange, endpoint, sender.run)
            else:
                refusal = await sender.run(Limiter())
            if not refusal:
                if rewrites:
                    endpoint.rewrites[route.may_relax] = rewrites
                return None
            words = refusal.error.message if refusal.status in _INVALID else ""
            if not (asked := rewrite_for(words, exchange.sent or {}, may_relax=route.may_relax)):
                return refusal
            rewrites = [*rewrites, asked]

    async def _within_rate_limit(
        self,
        route: Route,
        exchange: Exchange,
        endpoint: _Endpoint,
        send: Callable[[Limiter], Awaitable[_Refusal | None]],
    ) -> _Refusal | None:
        """Repeat `send` while a rate limit refuses it, until the time for waiting is over.

        Return the last refusal, or None if the client was sent a reply. Waits are noted in
        `exchange`. A caller that has waited in vain does not wait again until one of its requests
        gets through.
        """
        limiter, since, refusals = endpoint.limiter, time.monotonic(), 0
        longest_wait = 0 if exchange.caller in route.given_up else route.timeouts.rate_limit
        while True:
            if refusals or not limiter.is_open:
                exchange.held_since = time.time()
                self.held.add(exchange)
                try:
                    if refusals > 1 and limiter.has_succeeded_since(since):
                        # The endpoint may refuse only this request. Let the others go ahead.
                        await asyncio.sleep(back_off(time.monotonic() - since))
                    may_send = await limiter.wait_for_turn(since, longest_wait)
                finally:
                    self.held.discard(exchange)
                    exchange.held.append((exchange.held_since, time.time()))
                    exchange.held_since = None
                if not may_send:
                    break
            refusal = await send(limiter)
            if not (refusal and refusal.status in BUSY_STATUSES and refusal.error.code != "QUOTA"):
                route.given_up.discard(exchange.caller)
                return refusal
            endpoint.last_refusal, refusals = refusal, refusals + 1
            if time.monotonic() >= limiter.deadline(since, longest_wait):
                break
        route.given_up.add(exchange.caller)
        last = endpoint.last_refusal or _Refusal.ours(504, "TIMEOUT", "the endpoint is too busy")
        waited = f"{last.error.message} (waited {route.timeouts.rate_limit:g} s for the endpoint)"
        error = ModelError(code=last.error.code, message=waited)
        return _Refusal(last.status, last.headers, last.body, error)


@dataclass
class _Sender:
    """Sends one request to its server and streams the reply back. `run` can be repeated."""

    session: aiohttp.ClientSession
    route: Route
    request: Request
    exchange: Exchange
    client: Client
    _deadline: float | None = None
    _ticket: Ticket = field(init=False)

    async def run(self, limiter: Limiter) -> _Refusal | None:
        """Send the request to its server once, and stream the reply to the client.

        Return None if the client was sent a reply, even one that broke off. Otherwise return the
        refusal, which the client has not been sent. `limiter` is told how the request went.
        """
        request, variables = self.request, self.route.variables
        silence = self.route.timeouts.silence if request.is_for_a_model else None
        self._ticket, self._deadline, has_begun = limiter.send(), _after(silence), False
        self.exchange.status = None
        try:
            sending = self.session.request(
                request.method,
                URL(request.url, encoded=True),
                headers=request.headers,
                data=request.body or None,
                allow_redirects=False,  # The key would go along.
                proxy=proxy_for(request.url, variables),
                ssl=tls_for(variables) if request.url.startswith("https:") else True,
            )
            async with await asyncio.wait_for(sending, self._time_left()) as reply:
                self.exchange.status = reply.status
                headers = [(n, self._without_keys(v)) for n, v in _passed_back(reply)]
                if reply.status >= 400:
                    return await self._refusal(reply, headers, limiter)
                has_begun, self.exchange.content_type = True, reply.content_type
                await self.client.begin(reply.status, headers)
                await self._stream(reply, limiter, silence)
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError, ValueError) as error:
            refusal = self._failure(error, silence, limiter)
            if not has_begun:
                return refusal
            self.exchange.error = refusal.error
            self.client.cut()
        finally:
            limiter.ended(self._ticket)
        return None

    async def _stream(
        self, reply: aiohttp.ClientResponse, limiter: Limiter, silence: float | None
    ) -> None:
        reader = ReplyReader(self.exchange) if self.request.is_for_a_model else None
        while chunk := await asyncio.wait_for(_next_chunk(reply.content), self._time_left()):
            # Read first, so that the counts are logged by the time the client has them.
            if reader and reader.feed(chunk):
                self._deadline = _after(silence)
                limiter.replying(self._ticket)
            chunk = self._error_without_keys(chunk)
            self.exchange.reply += chunk if reader else b""
            await self.client.write(chunk)
        if reader and reader.finish():
            limiter.replying(self._ticket)

    async def _refusal(
        self, reply: aiohttp.ClientResponse, headers: Headers, limiter: Limiter
    ) -> _Refusal:
        body = b""
        while len(body) < _MOST_REFUSAL_BYTES and not reply.content.at_eof():
            body += await asyncio.wait_for(reply.content.readany(), self._time_left())
        words, seconds = (
            self._without_keys(body.decode(errors="replace")),
            retry_after(reply.headers),
        )
        longest_wait = self.route.timeouts.rate_limit
        code = code_of(reply.status, words, says_when=(seconds or math.inf) <= longest_wait)
        if reply.status in BUSY_STATUSES and code != "QUOTA":
            limiter.refused(self._ticket, seconds and min(seconds, longest_wait))
        error = ModelError(code=code, message=f"{reply.status} {words.strip()[:2000]}".strip())
        return _Refusal(reply.status, headers, words.encode(), error)

    def _failure(self, error: Exception, silence: float | None, limiter: Limiter) -> _Refusal:
        """Return the gateway's error reply for a request that timed out or lost its connection.

        A time-out before any content also lowers how many requests `limiter` allows at once.
        """
        host, has_content = urlsplit(self.request.url).netloc, bool(self.exchange.first_chunk)
        if silence and self._time_left() == 0:
            if not has_content:  # The server may have a queue, which fewer requests would shorten.
                limiter.cap_below(limiter.in_flight)
            what = "went silent in mid-reply for" if has_content else "began no reply within"
            return _Refusal.ours(504, "TIMEOUT", f"{host} {what} {silence:g} s")
        what = f"the reply of {host} was cut off" if has_content else f"no reply from {host}"
        # An error of a proxy would quote the proxy's URL, with its password.
        cause = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        if isinstance(reason := getattr(error, "os_error", None), ConnectionError) and reason.errno:
            cause = os.strerror(reason.errno)
        return _Refusal.ours(502, "TRANSPORT", self._without_keys(f"{what}: {cause}"))

    def _time_left(self) -> float | None:
        return self._deadline and max(self._deadline - time.monotonic(), 0)

    def _without_keys(self, text: str) -> str:
        """Return a server's text with the route's keys masked, so that no client sees them."""
        for key in sorted(self.route.access.keys, key=len, reverse=True):
            text = text.replace(key, MASK)
        return text

    def _error_without_keys(self, chunk: bytes) -> bytes:
        """Mask the keys in a streamed chunk that holds an error. Other chunks stay as they are."""
        if b'"error"' not in chunk:  # In the model's own text, the quotes would be escaped.
            return chunk
        return self._without_keys(chunk.decode("latin-1")).encode("latin-1")


async def _next_chunk(content: aiohttp.StreamReader) -> bytes:
    """Return the next bytes of a reply, or none at its end.

    If the connection was cut, the bytes that had arrived are returned before the error is raised.
    """
    # Once the connection is cut, each public way to read raises at once.
    if content.exception() and (unread := content._read_nowait(-1)):
        return unread
    return await content.readany()


async def _reuse(reply: Reused, exchange: Exchange, client: Client) -> None:
    """Send `client` a recorded reply, and note it in `exchange` as if it were newly written."""
    exchange.status, exchange.content_type, exchange.reused = 200, reply.content_type, reply.written
    exchange.reply += reply.body
    reader = ReplyReader(exchange)
    reader.feed(reply.body)
    reader.finish()
    await client.begin(200, [("Content-Type", reply.content_type)])
    await client.write(reply.body)


def _after(seconds: float | None) -> float | None:
    return seconds and time.monotonic() + seconds


def _passed_on(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _OF_ONE_HOP]


def _passed_back(reply: aiohttp.ClientResponse) -> Headers:
    """Return the reply's headers for the client, without the encoding of the unpacked body."""
    headers = _passed_on(list(reply.headers.items()))
    return [(name, value) for name, value in headers if name.lower() != "content-encoding"]


def _parse_envelope(header: str, token: str) -> dict[str, str] | None:
    """Parse the header with a request's `token`, real `url` and `caller`, and return those.

    Return None if the header is malformed or its token is wrong.
    """
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        envelope = {name: str(json.loads(unquote(header))[name]) for name in _ENVELOPE_KEYS}
        if secrets.compare_digest(envelope["token"], token) and origin_of(envelope["url"])[1]:
            return envelope
    return None


class _Streamed:
    """Sends a reply to the client on the socket, chunk by chunk."""

    def __init__(self, incoming: web.BaseRequest) -> None:
        self._incoming = incoming
        self.response = web.StreamResponse()

    async def begin(self, status: int, headers: Headers) -> None:
        self.response = web.StreamResponse(status=status, headers=headers)
        await self._send(self.response.prepare(self._incoming))

    async def write(self, chunk: bytes) -> None:
        await self._send(self.response.write(chunk))

    def cut(self) -> None:
        if transport := self._incoming.transport:
            transport.close()

    async def _send(self, sending: Coroutine[Any, Any, object]) -> None:
        try:
            await sending
        except ConnectionError:  # The client has hung up, which is no fault of the endpoint's.
            raise asyncio.CancelledError from None


class _Collected:
    """Keeps a reply for a caller in this process."""

    def __init__(self) -> None:
        self.body = bytearray()

    async def begin(self, status: int, headers: Headers) -> None:
        """Do nothing, since the exchange already records the status."""

    async def write(self, chunk: bytes) -> None:
        self.body += chunk

    def cut(self) -> None:
        """Do nothing, since the exchange already records the error."""
