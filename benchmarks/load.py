"""A load generator on bare sockets: an HTTP library would cost more than the service does."""

import math
import re
import selectors
import socket
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import click
import numpy as np
import orjson

from tests.servers import HOST

LENGTH = re.compile(rb"content-length: (\d+)")


class Request(NamedTuple):
    method: str
    path: str
    body: Any = None

    def encoded(self, key: str) -> bytes:
        body = b"" if self.body is None else orjson.dumps(self.body)
        head = f"{self.method} {self.path} HTTP/1.1\r\nHost: {HOST}\r\nX-API-Key: {key}\r\n"
        kind = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        return (head + kind).encode() + body


class Timing(NamedTuple):
    per_second: float
    p50: float  # milliseconds
    p90: float
    p99: float
    slowest: float

    @classmethod
    def of(cls, latencies: list[float], seconds: float) -> "Timing":
        return cls(len(latencies) / seconds, *np.percentile(latencies, [50, 90, 99, 100]) * 1e3)


def drive(
    port: int, requests: Iterator[bytes], seconds: float, connections: int, rate: float = math.inf
) -> Timing:
    """At a fixed rate a latency counts from when its request was due, however late it left."""
    idle = [socket.create_connection((HOST, port)) for _ in range(connections)]
    latencies: list[float] = []
    sent: dict[Any, tuple[float, bytearray]] = {}
    with selectors.DefaultSelector() as selector:
        for connection in idle:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            selector.register(connection, selectors.EVENT_READ)
        upcoming, began = next(requests, None), time.perf_counter()
        while sent or (upcoming and time.perf_counter() < began + seconds):
            now, due = time.perf_counter(), began + (len(latencies) + len(sent)) / rate
            if idle and upcoming and due <= now < began + seconds:
                sent[idle[-1]] = now if math.isinf(rate) else due, bytearray()
                idle.pop().sendall(upcoming)
                upcoming = next(requests, None)
                continue
            for ready, _ in selector.select(0.05 if math.isinf(rate) else 0):
                if _is_answered(ready.fileobj, sent[ready.fileobj][1]):
                    latencies.append(time.perf_counter() - sent.pop(ready.fileobj)[0])
                    idle.append(ready.fileobj)
    seconds = time.perf_counter() - began
    for connection in idle:
        connection.close()
    return Timing.of(latencies, seconds)


def _is_answered(connection: Any, received: bytearray) -> bool:
    if not (more := connection.recv(1 << 20)):
        raise click.ClickException("the server hung up")
    received += more
    end = received.find(b"\r\n\r\n")
    if end < 0 or len(received) < end + 4 + int(LENGTH.search(received)[1]):
        return False
    if not received.startswith(b"HTTP/1.1 200") or b'"degraded":true' in received:
        raise click.ClickException(f"a request failed: {bytes(received[:600])!r}")
    return True
