"""What a worker does between requests."""

import asyncio
import gc
import logging
import multiprocessing
import random
import signal
import weakref
from collections.abc import Awaitable, Callable

from nextpick.db.database import Change
from nextpick.db.retention import expire
from nextpick.db.visitors import finish_erasures
from nextpick.keys import Keys
from nextpick.memory import return_freed_memory
from nextpick.records import HOUR
from nextpick_service.attribution import recorder
from nextpick_service.attribution.reporting import catch_up
from nextpick_service.context import Context
from nextpick_service.http.connection import enforce_limits
from nextpick_service.http.middleware import Middleware
from nextpick_service.http.problems import EXPECTED
from nextpick_service.monitoring import metrics

log = logging.getLogger(__name__)


class Upkeep:
    """The chores that a worker repeats in the background."""

    def __init__(self, context: Context, middleware: Middleware) -> None:
        self._context, self._middleware = context, middleware
        self._follower = context.recommender.follower
        self._last_live = self._follower.live

    def start(self) -> list[asyncio.Task[None]]:
        """Each chore has a task of its own, so that a store that hangs holds up no other."""
        chores: list[tuple[Callable[[], Awaitable[object]], float]] = [
            (self.follow_feed, 0.25),
            (self._context.models.check, 1),
            (self._context.models.report_training, 5),
            (self._context.models.forget_pruned, 60),
            (self._context.experiments.refresh, 1),
            (self._context.experiments.follow_feed, 0.25),
            (self._context.recorder.store, recorder.EVERY_SECONDS),
            (self._match_events, 60),
            (self._finish_erasures, 60),
            (self._reread_keys, 1),
            (self._free_after_swap, 1),
            (enforce_limits, 1),
            (metrics.restore_files, metrics.RESTORE_SECONDS),
            (self._try_writing, 2),
            (_stop_if_orphaned, 1),
        ]
        tasks = [asyncio.create_task(_repeat(chore, seconds, seconds)) for chore, seconds in chores]
        # Workers that start together do not all do this at the same moment.
        return [*tasks, asyncio.create_task(_repeat(self._expire, random.uniform(60, 600), HOUR))]

    async def follow_feed(self) -> None:
        """An idle worker stays current too: it has no backlog, and forgets the erased at once."""
        await self._context.recommender.view()
        metrics.cache_bytes.set(self._follower.live.visitors.nbytes)
        is_up = self._follower.database_up and not self._context.writer.is_failing
        metrics.store_up.labels("database").set(is_up)
        if redis := self._follower.store_reader.redis:
            metrics.store_up.labels("redis").set(redis.is_up)

    async def _try_writing(self) -> None:
        """On a full disk only writes fail, and only a write shows that there is room again."""
        if self._context.writer.is_failing and self._follower.database_up:
            await self._context.writer.run(lambda write: write.record(Change.ITEMS))

    async def _match_events(self) -> None:
        await catch_up(self._context)

    async def _finish_erasures(self) -> None:
        """Those whose worker died before it could answer."""
        await asyncio.to_thread(finish_erasures, self._context.database)

    async def _reread_keys(self) -> None:
        """While a key file is being replaced or is faulty, the keys from before stay valid."""
        self._middleware.keys = await asyncio.to_thread(Keys, self._context.settings)

    async def _free_after_swap(self) -> None:
        """In a thread, since giving a large model's memory back would stop the loop."""
        if self._last_live is not self._follower.live:
            retired, self._last_live = [self._last_live], self._follower.live
            remains = weakref.ref(retired[0].state)
            await asyncio.to_thread(retired.clear)
            if remains():  # as through an error's traceback; full collections are otherwise rare
                gc.collect()
            await asyncio.to_thread(return_freed_memory)

    async def _expire(self) -> None:
        if deleted := await asyncio.to_thread(expire, self._context.database):
            log.info("deleted %d events that were past their retention period", deleted)


async def _stop_if_orphaned() -> None:
    """A worker that outlived a killed parent would keep the port from its successor."""
    parent = multiprocessing.parent_process()
    if parent and not parent.is_alive():
        signal.raise_signal(signal.SIGTERM)


async def _repeat(chore: Callable[[], Awaitable[object]], first: float, seconds: float) -> None:
    await asyncio.sleep(first)
    reported = None
    while True:
        try:
            await chore()
            reported = None
        except Exception as error:
            if str(error) != reported:
                reported = str(error)
                is_foreseen = isinstance(error, EXPECTED)
                log.warning("%s failed: %s", chore.__name__, error, exc_info=not is_foreseen)
        await asyncio.sleep(seconds)
