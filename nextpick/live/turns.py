"""Long work in a thread, which now and then stands back for the event loop.

Beside a busy thread, the loop waits for the GIL after each system call, and a request has several.
"""

import asyncio
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

WORKING_SECONDS = 0.001
LONGEST_PAUSE = 0.002  # so that the work ends even under overload
REQUEST_TURNS = 6  # of the loop, from reading a request to answering it


def in_turns(loop: asyncio.AbstractEventLoop, parts: Iterable[T]) -> Iterator[T]:
    """Between the parts, it lets the loop answer what has come in. An idle loop costs no wait."""

    def pass_turns(left: int, done: threading.Event) -> None:
        if left:
            loop.call_soon(pass_turns, left - 1, done)
        else:
            done.set()

    resumed = time.perf_counter()
    for part in parts:
        if time.perf_counter() > resumed + WORKING_SECONDS:
            loop.call_soon_threadsafe(pass_turns, REQUEST_TURNS, done := threading.Event())
            done.wait(LONGEST_PAUSE)
            resumed = time.perf_counter()
        yield part
