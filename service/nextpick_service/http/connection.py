"""One HTTP connection: uvicorn's, with limits on what a client may make it hold or wait for.

uvicorn bounds neither a request's head nor the time that it takes to arrive. The deadlines here
count calls of `enforce_limits`, so a request needs no timer, and a pause of this process is not
held against its clients.
"""

import heapq
import math
import resource
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, Literal

import httptools
from fastapi import HTTPException
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from nextpick_service.http.problems import Overloaded, problem_response
from nextpick_service.monitoring.requests import OTHER_ROUTE, new_request_id, record_answer

LONGEST_URL = 16 * 2**10
LARGEST_HEAD = 64 * 2**10  # the request line and the headers; also a chunk's header, and trailers
MOST_HEADERS = 200
MOST_CONNECTIONS = 5_000
OTHER_FILES = 200  # that a worker may need for its stores and models
MOST_BUFFERED_BYTES = 128 * 2**20  # of heads, pipelined requests and unsent answers

HEAD_SECONDS = 20
BODY_SECONDS = 10  # that a body may lag behind the slowest upload
SLOWEST_UPLOAD = 16 * 2**10  # bytes a second
ANSWER_SECONDS = 30  # in which a client takes nothing of its answer
# Longer than load balancers keep an idle connection, so that it is they who close it.
IDLE_SECONDS = 75
CLOSING_SECONDS = 3  # after a refusal, and for each of the above once the worker is stopping

# One read can hold thousands of requests or chunks, so it is parsed in slices, in short turns.
SLICE = 4 * 2**10
TURN_SECONDS = 0.001

# A request's scope has `Connection._send_whole` under this key.
SEND_WHOLE: Any = "send_whole"

Header = tuple[bytes, bytes]

_open: dict["Connection", None] = {}  # oldest first
_queued: deque["Connection"] = deque()  # for a turn at parsing; each turn of the loop gives one
_most_open = MOST_CONNECTIONS


def reserve_files() -> None:
    """Raise the limit on open files, and allow no more connections than it has room for."""
    global _most_open
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # A connection may be sending a static file, which takes a second descriptor.
    wanted = 2 * MOST_CONNECTIONS + OTHER_FILES
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files), hard))
    _most_open = (files - OTHER_FILES) // 2


async def enforce_limits() -> None:
    """To be called once a second."""
    for connection in list(_open):
        connection.count_second()
    excess = sum(map(Connection.buffered_bytes, _open)) - MOST_BUFFERED_BYTES
    if excess > 0:
        for connection in sorted(_open, key=Connection.buffered_bytes, reverse=True):
            excess -= connection.buffered_bytes()
            connection.drop()
            if excess <= 0:
                break


def _make_room() -> None:
    """Drop the clients that have been waited for longest: a tenth, so that the search is rare."""
    waited_for = [connection for connection in _open if connection.seconds_left() < math.inf]
    for connection in heapq.nlargest(len(_open) // 10 + 1, waited_for, key=Connection.staleness):
        connection.drop()


def _encoded(status: int, headers: Iterable[Header], body: bytes | memoryview) -> bytes:
    return STATUS_LINE[status] + b"\r\n".join([*map(b": ".join, headers), b"", body])


class _Flow(FlowControl):
    """uvicorn's flow control, which reads nothing more while earlier bytes are not parsed."""

    is_held = False

    def hold(self, is_held: bool) -> None:
        self.is_held = is_held
        if is_held:
            self._transport.pause_reading()
        elif not self.read_paused:
            self._transport.resume_reading()

    def resume_reading(self) -> None:
        if self.read_paused:
            self.read_paused = False
            self.hold(self.is_held)


class Connection(HttpToolsProtocol):
    """A client's connection. `cycle` is its newest request, and `pipeline` those that wait."""

    flow: _Flow
    url = b""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.flow, self.headers = _Flow(transport), []
        self._awaited: Literal["request", "head", "body", "close"] = "head"
        self._answering: RequestResponseCycle | None = None
        self._unparsed = b""
        self._head_bytes = self._body_bytes = self._unsent_bytes = 0
        self._seconds_to_receive: float = HEAD_SECONDS
        self._seconds_to_send: float = ANSWER_SECONDS
        self._longest_wait = math.inf
        if len(_open) >= _most_open:
            _make_room()
        _open[self] = None
        if len(_open) > _most_open:
            self._refuse(Overloaded("too many connections are open"))

    def connection_lost(self, exc: Exception | None) -> None:
        _open.pop(self, None)
        self._abandon_request()  # uvicorn tells only the newest of pipelined requests
        self._unparsed = b""
        self.pipeline.clear()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self._longest_wait = CLOSING_SECONDS
        super().shutdown()

    def data_received(self, data: bytes | memoryview) -> None:
        if len(data) <= SLICE and not (self._unparsed or self._head_bytes or self.pipeline):
            self._parse(data)
        else:
            self._unparsed += data
            self._take_turn()

    def on_headers_complete(self) -> None:
        if len(self.url) > LONGEST_URL or len(self.headers) > MOST_HEADERS:
            raise self._too_large()
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.scope[SEND_WHOLE] = self._send_whole  # type: ignore[literal-required]
            self._awaited, self._seconds_to_receive = "body", BODY_SECONDS
            self._head_bytes = self._body_bytes = 0
            if not self.pipeline:
                self._answering = self.cycle

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if not self.cycle.response_complete:  # the rest of a refused body earns no time
            self._body_bytes += len(body)
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._awaited == "body":
            self._awaited, self._seconds_to_receive = "request", IDLE_SECONDS
            self._head_bytes = 0
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            self._answering = self.pipeline[-1][0]
            super().on_response_complete()
            if self._unparsed and not self.pipeline:
                self._queue_for_turn()
        elif not self.transport.is_closing():
            self._answering = None
            self.flow.resume_reading()  # uvicorn would also set a timer

    def seconds_left(self) -> float:
        """How long the client may keep this worker waiting; infinite while it is the other way."""
        if self._unsent_bytes:
            return self._seconds_to_send
        is_our_turn = self._answering and (self._awaited != "body" or self.pipeline)
        return math.inf if is_our_turn else self._seconds_to_receive

    def staleness(self) -> tuple[float, bool]:
        """The seconds that the client has used up. Among equals, one without a request is worse."""
        allowed = {"head": HEAD_SECONDS, "body": BODY_SECONDS}.get(self._awaited, IDLE_SECONDS)
        used = (ANSWER_SECONDS if self._unsent_bytes else allowed) - self.seconds_left()
        return used, self._awaited == "head"

    def buffered_bytes(self) -> int:
        pipelined = len(self.pipeline) * SLICE  # about what a parsed request takes
        return self._head_bytes + len(self._unparsed) + pipelined + self._unsent_bytes

    def count_second(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent != self._unsent_bytes:
            self._unsent_bytes, self._seconds_to_send = unsent, ANSWER_SECONDS
        if self._awaited == "body":
            earned, self._body_bytes = self._body_bytes / SLOWEST_UPLOAD, 0
            self._seconds_to_receive = min(self._seconds_to_receive + earned, BODY_SECONDS)
        if (left := self.seconds_left()) == math.inf:
            return
        if (left := min(left, self._longest_wait) - 1) < 0:
            self._expire()
        elif unsent:
            self._seconds_to_send = left
        else:
            self._seconds_to_receive = left

    def drop(self) -> None:
        _open.pop(self, None)
        self._abandon_request()
        self.transport.abort()

    def _send_whole(self, status: int, headers: list[Header], body: bytes) -> bool:
        """One system call, where ASGI's two messages take two. It leaves rare cases to those.

        The headers are not checked, and must give the body's length.
        """
        cycle = self._answering
        if not (cycle and cycle.keep_alive) or self.flow.write_paused:
            return False
        if cycle.scope["method"] == "HEAD":
            return False
        cycle.response_started = cycle.response_complete = True
        self.transport.write(_encoded(status, cycle.default_headers + headers, body))
        self.on_response_complete()
        return True

    def _expire(self) -> None:
        has_begun = self._awaited == "body" or (self._awaited == "head" and self._head_bytes)
        if has_begun and not (self._unsent_bytes or self.transport.is_closing()):
            self._refuse(HTTPException(408, f"the request's {self._awaited} came too slowly"))
        self.drop()

    def _queue_for_turn(self) -> None:
        if not _queued:
            self.loop.call_soon(self._give_turn)
        _queued.append(self)

    def _give_turn(self) -> None:
        first = _queued.popleft()
        if _queued:
            self.loop.call_soon(self._give_turn)
        first._take_turn()

    def _take_turn(self) -> None:
        """Parse what has arrived, but nothing behind a request that is not begun yet."""
        end, at, data = time.perf_counter() + TURN_SECONDS, 0, memoryview(self._unparsed)
        while at < len(data) and not self.pipeline and not self.transport.is_closing():
            if time.perf_counter() > end:
                self._queue_for_turn()
                break
            size = min(SLICE, LARGEST_HEAD - self._head_bytes)
            self._parse(data[at : at + size])
            at += size
        self._unparsed = self._unparsed[at:]
        if not self.transport.is_closing():
            self.flow.hold(bool(self._unparsed))

    def _parse(self, data: bytes | memoryview) -> None:
        if self._awaited == "request":
            self._awaited, self._seconds_to_receive = "head", HEAD_SECONDS
        elif self._awaited == "close":
            return
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            cause, invalid = error.__context__, HTTPException(400, "this is not valid HTTP")
            self._refuse(cause if isinstance(cause, HTTPException) else invalid)
        else:
            if self._head_bytes and (
                self._head_bytes >= LARGEST_HEAD or len(self.headers) > MOST_HEADERS
            ):
                self._refuse(self._too_large())

    def _decline_upgrade(self, rest: bytes | memoryview) -> None:
        """Java's client offers HTTP/2 with each request, and the parser then skips the body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            return self._refuse(HTTPException(400, "this is not a proxy"))
        headers = b"".join(b"%s:%s\r\n" % pair for pair in self.headers if pair[0] != b"upgrade")
        head = b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, headers)
        self.parser, self._head_bytes = httptools.HttpRequestParser(self), 0
        self._parse(head + rest)

    def _too_large(self) -> HTTPException:
        if len(self.url) > LONGEST_URL:
            return HTTPException(414, "the URL is over the limit of 16 KiB")
        if len(self.headers) > MOST_HEADERS:
            return HTTPException(431, f"there are more than {MOST_HEADERS} headers")
        return HTTPException(431, "the headers are over the limit of 64 KiB")

    def _refuse(self, error: Exception) -> None:
        """Answer, and close a little later: closing on unread bytes could destroy the answer."""
        is_in_body = self._awaited == "body"
        self._awaited, self._seconds_to_receive = "close", CLOSING_SECONDS
        self._head_bytes, self.headers = 0, []
        if is_in_body and self.pipeline:
            return self.drop()
        if self._answering and not is_in_body:  # the requests before this one get their answers
            self.cycle.keep_alive = False
            return None
        self._abandon_request()
        if not (is_in_body and self.cycle.response_started):
            response, request_id = problem_response(error), new_request_id()
            headers = (
                *response.raw_headers,
                (b"x-request-id", request_id),
                (b"connection", b"close"),
            )
            self.transport.write(_encoded(response.status_code, headers, response.body))
            record_answer(request_id, None, OTHER_ROUTE, response.status_code, 0)
        self.transport.write_eof()
        self.flow.resume_reading()

    def _abandon_request(self) -> None:
        if self._answering:
            self._answering.disconnected = True
            self._answering.message_event.set()
            self._answering = None
