"""The events that a batcher has taken and not yet sent."""

import logging
from collections import deque

from nextpick.client.calls import MOST_BYTES, MOST_ENTRIES, Call, Calls, ClientError, stamped
from nextpick.client.shapes import Event

log = logging.getLogger("nextpick.client")


class Backlog:
    """Any thread may add; one at a time may send."""

    def __init__(self, calls: Calls, size: int, most_waiting: int) -> None:
        if not 1 <= size <= most_waiting:
            raise ValueError("size must be from 1 to most_waiting")
        self.is_closed = False
        self._calls, self._size, self._most_waiting = calls, size, most_waiting
        self._events: deque[bytes] = deque()

    def add(self, event: Event) -> bool:
        """Returns whether this event has filled a batch."""
        if self.is_closed:
            raise ClientError("the batcher is closed")
        if len(self._events) >= self._most_waiting:
            raise ClientError(f"{len(self._events):,} events are waiting; this one was not taken")
        if len(content := stamped(event)) > MOST_BYTES:  # it would hold up those behind it
            raise ValueError("the event is too large to send")
        self._events.append(content)
        return len(self._events) == self._size

    def send(self) -> Call[None]:
        """An event leaves only once the service has answered for it."""
        left = len(self._events)
        while count := min(left, self._size, MOST_ENTRIES):
            batch = [self._events[at] for at in range(count)]
            result = yield from self._calls.send_events(batch)
            for _ in batch:
                self._events.popleft()
            left -= count
            for rejection in result.rejected:
                log.warning("an event was rejected: %s", rejection.reason)

    def report(self, error: ClientError) -> None:
        log.warning("%d events are still waiting: %s", len(self._events), error)
