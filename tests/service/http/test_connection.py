"""The limits of a connection, over real sockets. Its seconds are counted by the test."""

import asyncio
import contextlib
import http.client
import json
import logging
import socket
import threading

import pytest
import uvicorn

from nextpick.keys import admin_key
from nextpick_service.app import create_app
from nextpick_service.http import bodies, connection
from nextpick_service.worker import upkeep
from tests.servers import HOST, eventually

VERSION = b"HTTP/1.1\r\nHost: shop\r\n"
LIVE = b"GET /health/live " + VERSION
LARGE_FILE = b"GET /docs/assets/swagger-ui-bundle.js %s\r\n" % VERSION


class Client:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((HOST, port), timeout=30)
        self.file = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def answer(self) -> tuple[int, dict]:
        status = int(self.file.readline().split()[1])
        headers = http.client.parse_headers(self.file)
        assert headers["x-request-id"]
        return status, json.loads(self.file.read(int(headers["content-length"])))

    def ask(self, request: bytes) -> int:
        self.send(request)
        return self.answer()[0]


class Worker:
    def __init__(self, settings, stack: contextlib.ExitStack) -> None:
        options = {"http": connection.Connection, "ws": "none", "log_config": None}
        self.server = uvicorn.Server(uvicorn.Config(create_app(settings), HOST, 0, **options))
        self.thread = threading.Thread(target=self.server.run)
        self.thread.start()
        stack.callback(self.thread.join)
        stack.callback(setattr, self.server, "should_exit", True)
        eventually(lambda: self.server.started, 180)
        [listener] = self.server.servers
        self.loop, self.port = listener.get_loop(), listener.sockets[0].getsockname()[1]
        self.key, self.stack = admin_key(settings).encode(), stack

    def connect(self, first_bytes: bytes = b"") -> Client:
        client = Client(self.port)
        self.stack.callback(client.socket.close)
        self.stack.callback(client.file.close)
        client.send(first_bytes)
        return client

    def post(self, path: bytes, length: int | None, more: bytes = b"") -> bytes:
        size = b"Transfer-Encoding: chunked" if length is None else b"Content-Length: %d" % length
        return b"POST %s %sX-API-Key: %s\r\n%s\r\n%s\r\n" % (path, VERSION, self.key, size, more)

    def wait(self, seconds: int) -> int:
        """Let these seconds pass; returns the number of connections that are then open."""

        async def count() -> int:
            for _ in range(30):  # what was sent is taken in first
                await asyncio.sleep(0.001)
            for _ in range(seconds):
                await connection.enforce_limits()
            return len(connection._open)

        return asyncio.run_coroutine_threadsafe(count(), self.loop).result()


@pytest.fixture
def worker(settings, patient, monkeypatch, caplog):
    monkeypatch.setattr(upkeep, "enforce_limits", lambda: asyncio.sleep(0))
    with contextlib.ExitStack() as stack:
        yield Worker(settings, stack)
    assert not [r.getMessage() for r in caplog.get_records("call") if r.exc_info]
    assert not connection._open


def test_each_limit_of_a_head_is_allowed_and_one_more_is_refused(worker):
    cases = [
        (64 * 1024, 431, lambda n: (LIVE + b"Cookie: ").ljust(n - 4, b"x") + b"\r\n\r\n"),
        (200, 431, lambda n: LIVE + b"a: b\r\n" * (n - 1) + b"\r\n"),
        (16 * 1024, 414, lambda n: b"GET %s %s\r\n" % (b"/health/live?".ljust(n, b"x"), VERSION)),
    ]
    for limit, status, request in cases:
        client = worker.connect()
        assert [client.ask(request(n)) for n in (limit, limit, limit + 1)] == [200, 200, status]
        assert client.file.read() == b""


def test_what_never_ends_is_refused_without_waiting_for_its_end(worker):
    chunked = worker.post(b"/events", None)
    for status, start, repeated in [
        (431, LIVE, b"a: " + b"x" * 65_000 + b"\r\n"),
        (431, LIVE, b"a:b\r\n"),
        (431, b"", b"\r\n"),
        (414, b"GET /", b"x"),
        (431, chunked + b"1;", b"x"),
        (431, chunked + b"0\r\n", b"trailer: x\r\n"),
        (413, chunked, b"1000\r\n" + b" " * 4096 + b"\r\n"),
        (400, b"", b"\x16\x03\x01"),
        (400, b"CONNECT /health/live %s\r\n" % VERSION, b"x"),
    ]:
        client = worker.connect(start + repeated * (9 * 2**20 // len(repeated)))
        assert client.answer()[0] == status
    assert worker.wait(11) == 0


def test_a_silent_a_halting_and_an_idle_client_each_have_their_deadline(worker):
    silent, halting, idle = worker.connect(), worker.connect(LIVE), worker.connect()
    assert idle.ask(LIVE + b"\r\n") == 200
    assert worker.wait(20) == 3
    halting.send(b"a: b\r\n")
    assert worker.wait(1) == 1
    assert silent.file.read() == b""
    assert halting.answer() == (408, {"detail": "the request's head came too slowly"})
    assert idle.ask(LIVE + b"\r\n") == 200
    assert [worker.wait(75), worker.wait(1)] == [1, 0]


def test_a_slow_upload_is_taken_and_a_stalled_or_dripping_one_is_not(worker):
    piece = b" " * 16 * 1024 * 5
    head = worker.post(b"/recommend", 2 + 4 * len(piece)) + b"{}"
    slow, stalled, dripping = (worker.connect(head) for _ in range(3))
    stalled.send(3 * piece)
    for _ in range(2):
        assert worker.wait(5) == 3
        slow.send(piece)
        dripping.send(b" ")
    assert worker.wait(5) == 1
    assert stalled.answer()[0] == dripping.answer()[0] == 408
    assert slow.ask(2 * piece) == 200


def test_a_connection_outlives_a_refused_body_but_not_for_ever(worker):
    client = worker.connect(b"POST /events %sContent-Length: 4\r\n\r\n{}" % VERSION)
    assert client.answer()[0] == 401
    assert client.ask(b"  " + LIVE + b"\r\n") == 200
    assert client.ask(b"POST /events %sContent-Length: 2\r\n\r\n" % VERSION) == 401
    client.send(b"{}")
    assert [worker.wait(75), worker.wait(1)] == [1, 0]


def test_stalled_uploads_give_their_room_to_a_large_write(worker, monkeypatch):
    size, body = 2**18, b'{"events": []}'
    monkeypatch.setattr(bodies, "MOST_BODY_BYTES", 4 * size)
    request = worker.post(b"/events", 2 * size) + body.ljust(2 * size)
    stalled = [worker.connect(request[:-size]) for _ in range(4)]
    eventually(lambda: worker.server.config.app._bodies._bytes == 4 * size)
    monkeypatch.setattr(bodies, "SLOW_UPLOAD_SECONDS", 600)
    assert worker.connect().ask(request) == 503
    monkeypatch.setattr(bodies, "SLOW_UPLOAD_SECONDS", 0)
    assert worker.connect().ask(request) == 200
    statuses = [client.ask(request[-size:]) for client in reversed(stalled)]
    assert set(statuses) == {200, 503}
    eventually(lambda: worker.server.config.app._bodies._bytes == 0)


def test_pipelined_requests_are_all_answered_in_order(worker):
    asks = [(worker.post(b"/recommend", 2) + b"{}", 200), (b"GET /items/a %s\r\n" % VERSION, 401)]
    asks = [*asks * 300, (worker.post(b"/recommend", 200_000) + b"{}".ljust(200_000), 200)]
    client = worker.connect(b"".join(request for request, _ in asks) + b"nonsense")
    assert [client.answer()[0] for _ in asks] == [status for _, status in asks]


def test_a_refused_head_request_gets_no_body_and_a_last_request_a_closed_connection(worker):
    client = worker.connect(b"HEAD /items/a %s\r\n" % VERSION)
    assert b" 401 " in client.file.readline() and http.client.parse_headers(client.file)
    assert client.ask(worker.post(b"/recommend", 2, b"Connection: close\r\n") + b"{}") == 200
    assert client.file.read() == b""


def test_a_client_that_asks_and_never_reads_holds_little_and_is_dropped(worker):
    client = worker.connect()
    client.socket.settimeout(0.3)
    with pytest.raises(TimeoutError):  # the worker stops reading
        for _ in range(64):
            client.send(LARGE_FILE * 20_000)
    eventually(lambda: worker.wait(1) and next(iter(connection._open)).seconds_left() < 28)
    assert next(iter(connection._open)).buffered_bytes() < 2**20
    assert [worker.wait(20), worker.wait(11)] == [1, 0]


def test_past_the_limit_on_buffers_those_who_hold_most_are_dropped(worker, monkeypatch):
    monkeypatch.setattr(connection, "MOST_BUFFERED_BYTES", 100_000)
    modest = worker.connect(LIVE)
    for _ in range(5):
        worker.connect(LIVE + b"a: " + b"x" * 40_000)
    assert worker.wait(1) == 3
    assert modest.ask(b"\r\n") == 200


def test_a_crowd_of_silent_connections_keeps_nobody_out(worker, monkeypatch):
    monkeypatch.setattr(connection, "_most_open", 20)
    regular = worker.connect()
    assert regular.ask(LIVE + b"\r\n") == 200
    for _ in range(100):
        worker.connect()
    assert worker.connect().ask(LIVE + b"\r\n") == regular.ask(LIVE + b"\r\n") == 200
    assert worker.wait(0) <= 20


def test_a_slow_answer_has_no_deadline_and_is_not_dropped_for_a_newcomer(worker, monkeypatch):
    monkeypatch.setattr(connection, "_most_open", 1)
    body = b'{"events": [{"user_id": "u1", "item_id": "i1", "behavior": "view"}]}'
    with worker.server.config.app.context.database.write():
        waiting = worker.connect(worker.post(b"/events", len(body)) + body)
        assert worker.wait(100) == 1
        assert worker.connect().answer()[0] == 503
    assert waiting.answer()[1]["accepted"] == 1


def test_stalled_clients_do_not_hold_up_the_exit(worker, caplog):
    caplog.set_level(logging.INFO, "uvicorn.error")
    worker.connect(), worker.connect(worker.post(b"/events", 9)), worker.connect(LARGE_FILE * 50)
    eventually(lambda: worker.wait(1) and any(c._unsent_bytes for c in list(connection._open)))
    worker.server.should_exit = True
    eventually(lambda: "Waiting for connections" in caplog.text)
    assert worker.wait(4) == 0
    worker.thread.join()


def test_an_offer_of_http_2_does_not_lose_the_body(worker):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    client = worker.connect()
    for _ in range(2):
        client.send(worker.post(b"/recommend", 12, offer) + b'{"count": 0}')
        status, answer = client.answer()
        assert status == 422 and "count" in answer["detail"]
