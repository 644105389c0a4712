"""What every request passes first: the key, the limits, metrics and the log.

It is plain ASGI, and calls the two busiest routes itself. That shortcut is written by hand for a
measured reason: through FastAPI's routing, dependencies and middleware, a list took the worker 49%
more CPU time under load (311 against 207 µs, at 5,000 items), and 38% more when asked for alone.
"""

import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Response
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from nextpick.keys import Keys, Role
from nextpick.settings import Settings
from nextpick_service.browser import routes as browser
from nextpick_service.browser.origins import PREFLIGHT, cors_headers
from nextpick_service.browser.rate_limit import RateLimit
from nextpick_service.context import Call, Context
from nextpick_service.http.access import admit, write_key, write_key_in
from nextpick_service.http.bodies import Bodies, parse_json
from nextpick_service.http.connection import SEND_WHOLE, Header
from nextpick_service.http.problems import EXPECTED, JSON, problem_response
from nextpick_service.monitoring.requests import OTHER_ROUTE, new_request_id, record_answer
from nextpick_service.routes import segment

# A body with the key inside is read for anyone. Segment's own limit for a batch is 500 KB.
LARGEST_BODY_WITH_KEY = 512 * 2**10
PLAIN_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")

Headers = dict[bytes, bytes]
Shortcut = tuple[type[BaseModel], Callable[[Any, Call], Awaitable[Response]]]


class Middleware:
    """The ASGI app that uvicorn serves. It wraps the FastAPI app."""

    context: Context  # set as the app starts

    def __init__(self, api: FastAPI, settings: Settings, shortcuts: Mapping[str, Shortcut]) -> None:
        self.api, self.keys = api, Keys(settings)
        self._shortcuts, self._origins = shortcuts, settings.origins
        self._rate_limit = RateLimit(settings.browser_rate)
        # What anyone can send takes no room from the shop's own requests.
        self._bodies, self._browser_bodies = Bodies(), Bodies(browser.LARGEST_BODY)
        self._bodies_with_key = Bodies(LARGEST_BODY_WITH_KEY)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.api(scope, receive, send)
        started, headers = time.perf_counter(), dict(scope["headers"])
        reply = _Reply(send, scope.get(SEND_WHOLE), headers.get(b"x-request-id"))
        fault = None
        try:
            if scope["path"] in segment.PATHS:
                await self._serve_segment(scope, headers, receive, reply)
            else:
                await self._serve(scope, headers, receive, reply)
        except ClientDisconnect:
            return None
        except Exception as error:
            fault = None if isinstance(error, EXPECTED) else error
            if not reply.status:
                await reply.answer(problem_response(error))
        if (route := scope["path"]) not in browser.ROUTES:
            route = getattr(scope.get("route"), "path_format", OTHER_ROUTE)
        seconds = time.perf_counter() - started
        record_answer(reply.request_id, scope["method"], route, reply.status, seconds, fault)

    async def _serve(
        self, scope: Scope, headers: Headers, receive: Receive, reply: "_Reply"
    ) -> None:
        method, path, offered = scope["method"], scope["path"], headers.get(b"x-api-key")
        # A secret key gets no CORS, so that it cannot be made to work in a page.
        if (
            b"origin" in headers
            and path in browser.ROUTES
            and self.keys.role_of(offered or b"") <= Role.BROWSER
        ):
            reply.headers = cors_headers(headers, self._origins)
            if method == "OPTIONS":
                return await reply.answer(Response(status_code=204, headers=PREFLIGHT))
        call = scope["call"] = Call(self.context, admit(self.keys, offered, method, path))
        if not call.role or method not in ("POST", "PUT", "PATCH"):
            return await self.api(scope, receive, reply.send)
        if is_browser := call.role is Role.BROWSER:
            self._rate_limit.count(scope)
        bodies, body = self._browser_bodies if is_browser else self._bodies, bytearray()
        try:
            await bodies.read(receive, int(headers.get(b"content-length", 0)), body)
            content = parse_json(body or b"{}")
            if is_browser:
                await reply.answer(
                    await browser.ROUTES[path](content, call, self.keys.token_secret)
                )
            elif method == "POST" and (shortcut := self._shortcuts.get(path)):
                schema, route = shortcut
                await reply.answer(await route(schema.model_validate(content), call))
            else:
                del content  # FastAPI parses the body again
                await self._route(scope, body, receive, reply)
        finally:
            bodies.release(body)

    async def _serve_segment(
        self, scope: Scope, headers: Headers, receive: Receive, reply: "_Reply"
    ) -> None:
        """Segment's clients may gzip a body, and some send their key only inside it."""
        method, path = scope["method"], scope["path"]
        offered = headers.get(b"x-api-key") or write_key(headers.get(b"authorization", b""))
        role = admit(self.keys, offered, method, path) if offered else None
        bodies, body = self._bodies if role else self._bodies_with_key, bytearray()
        try:
            await bodies.read(receive, int(headers.get(b"content-length", 0)), body)
            if headers.get(b"content-encoding") == b"gzip":
                bodies.decompress(body)
            role = role or admit(self.keys, write_key_in(body), method, path)
            parse_json(body or b"{}")
            scope["call"] = Call(self.context, role)
            await self._route(scope, body, receive, reply)
        finally:
            bodies.release(body)

    async def _route(
        self, scope: Scope, body: bytearray, receive: Receive, reply: "_Reply"
    ) -> None:
        unread: list[Message] = [{"type": "http.request", "body": bytes(body) or b"{}"}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        # Every body is JSON, whatever it claims: `curl -d` calls it a form.
        scope["headers"] = [JSON, *(header for header in scope["headers"] if header[0] != JSON[0])]
        await self.api(scope, receive_again, reply.send)


class _Reply:
    """Sends an answer with its request's id and any headers of CORS, and notes its status."""

    __slots__ = ("_send", "_send_whole", "headers", "request_id", "status")

    def __init__(
        self, send: Send, send_whole: Callable[..., bool] | None, offered_id: bytes | None
    ) -> None:
        self._send, self._send_whole = send, send_whole
        self.status = 0
        self.headers: Sequence[Header] = ()
        if offered_id and PLAIN_REQUEST_ID.fullmatch(offered_id):
            self.request_id = offered_id
        else:
            self.request_id = new_request_id()

    def send(self, message: Message) -> Awaitable[None]:
        if not self.status:
            message["headers"] = self._start(message["status"], message.get("headers", ()))
        return self._send(message)

    async def answer(self, response: Response) -> None:
        status = response.status_code
        headers = self._start(status, response.raw_headers)
        if not (self._send_whole and self._send_whole(status, headers, response.body)):
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": response.body})

    def _start(self, status: int, headers: Sequence[Header]) -> list[Header]:
        self.status = status
        return [*headers, *self.headers, (b"x-request-id", self.request_id)]
