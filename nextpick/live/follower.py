"""A follower keeps a served model current, and never leaves its event loop waiting on a store."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from nextpick.db import feed
from nextpick.db.database import Database
from nextpick.db.histories import Owner
from nextpick.db.reader import DatabaseDown, Reader
from nextpick.live.served_model import Release, ServedModel
from nextpick.live.store_reader import Fetched, StoreReader
from nextpick.live.turns import in_turns
from nextpick.live.visitors import Histories, Who
from nextpick.ranking import pipeline
from nextpick.ranking.catalog.trends import TrendsLost
from nextpick.ranking.visitor.visitor import Visitor
from nextpick.settings import Settings

PATIENCE = 1.0  # seconds that requests wait for the present state, before they take the last known
MOMENT = 0.05  # and for a database that was down at the last try
REBUILD_POLL = 0.02
REBUILD_RETRY = 1.0
EVENTS_BEFORE_SWAP = 500_000

# Builds take turns in one thread, so that each reuses the memory that the one before gave up.
BUILDER = ThreadPoolExecutor(1, "builder")

log = logging.getLogger(__name__)


class View(NamedTuple):
    """What a batch is ranked with."""

    live: ServedModel
    visitors: dict[Who, Visitor]
    degraded: bool
    from_redis: int = 0
    from_database: int = 0


class Follower:
    """`load` a release first. Only one `view` may run at a time."""

    live: ServedModel

    def __init__(self, database: Database, settings: Settings) -> None:
        self.store_reader = StoreReader(database, settings)
        self.database_up = True
        self.has_backlog = False  # each view takes in a part of it
        self._database, self._settings = database, settings
        self._is_embedded = database.is_sqlite and self.store_reader.redis is None
        self._thread = ThreadPoolExecutor(1, "reader")
        self._late: tuple[ServedModel, asyncio.Future[Fetched]] | None = None
        self._behind_since: float | None = None
        self._loading = asyncio.Lock()
        self._rebuild: asyncio.Task[None] | None = None

    async def load(self, release: Release) -> None:
        """Build and warm a state for this release beside the present one, then swap it in."""
        async with self._loading:
            await self._replace(release)

    async def view(self, whos: Sequence[Who]) -> View:
        """The state with every write that was acknowledged so far, and these visitors."""
        asked = {who: who.owners for who in whos}
        owners = {owner for each in asked.values() for owner in each}
        wanted = self.live.visitors.missing(owners)
        while True:
            live = self.live
            fetched = await self._fetch(live, wanted)
            if fetched.is_current:
                self._behind_since = None
                if (missing := live.visitors.missing(owners)) <= wanted:
                    visitors = live.visitors.get(asked, fetched.histories)
                    return View(live, visitors, False, *_count_misses(asked, missing, fetched))
            elif isinstance(fetched.obstacle, DatabaseDown):
                return _last_known_view(live, whos, fetched.histories)
            else:
                self._behind_since = self._behind_since or time.monotonic()
                if time.monotonic() < self._behind_since + PATIENCE:
                    await asyncio.sleep(0 if self.has_backlog else REBUILD_POLL)
                    continue
                if wanted == owners:
                    return _last_known_view(live, whos, fetched.histories)
            wanted = owners  # the update put someone out of the cache, or the cache is behind

    def close(self) -> None:
        if self._rebuild:
            self._rebuild.cancel()
        self._thread.submit(self.store_reader.close)
        self._thread.shutdown(wait=False)

    async def _fetch(self, live: ServedModel, owners: Collection[Owner]) -> Fetched:
        if live.is_ahead:
            live.lose_position()
        if self._late:
            if not self._late[1].done():
                return self._silence()
            (earlier, reading), self._late = self._late, None
            self._take(earlier, reading.result())
        trip = (live.head, live.position, owners)
        if self._is_embedded:  # a read takes less than the way to a thread and back
            with contextlib.suppress(feed.SlowRead):
                return self._take(live, self.store_reader.fetch(*trip, may_scan=False))
        reading = asyncio.wrap_future(self._thread.submit(self.store_reader.fetch, *trip))
        # Waiting in moments, a pause of this process is not taken for the database's silence.
        for _ in range(round(PATIENCE / MOMENT) if self.database_up else 1):
            await asyncio.wait([reading], timeout=MOMENT)
            if reading.done():
                return self._take(live, reading.result())
        self._late = live, reading
        return self._silence()

    def _silence(self) -> Fetched:
        return self._take(self.live, Fetched(obstacle=DatabaseDown(TimeoutError("no answer yet"))))

    def _take(self, live: ServedModel, fetched: Fetched) -> Fetched:
        is_up = not isinstance(fetched.obstacle, DatabaseDown)
        if is_up != self.database_up:
            log.warning("%s", "the database answers again" if is_up else fetched.obstacle)
        self.database_up = is_up
        if fetched.update:
            try:
                live.apply(fetched.update)
            except Exception as error:
                if not isinstance(error, TrendsLost):
                    log.exception("an update failed half-way")
                live.lose_position()
                return Fetched(None, fetched.histories, (), feed.FeedLost("an update failed"))
        self.has_backlog = fetched.obstacle is None and not fetched.is_current
        if isinstance(fetched.obstacle, feed.FeedLost) and self._rebuild is None:
            log.info("reading the store afresh: %s", fetched.obstacle)
            self._rebuild = asyncio.create_task(self._start_afresh(live))
        return fetched

    async def _start_afresh(self, lost: ServedModel) -> None:
        try:
            async with self._loading:
                if self.live is lost:
                    await self._replace(lost.release)
        except Exception:
            log.exception("cannot read the store afresh")
            await asyncio.sleep(REBUILD_RETRY)
        finally:
            self._rebuild = None

    async def _replace(self, release: Release) -> None:
        loop = asyncio.get_running_loop()
        self.live = await loop.run_in_executor(BUILDER, self._build, release, loop)

    def _build(self, release: Release, loop: asyncio.AbstractEventLoop) -> ServedModel:
        with contextlib.closing(Reader(self._database)) as reader:
            with reader.snapshot():
                live = ServedModel(
                    reader, release, self._settings, functools.partial(in_turns, loop)
                )
            pipeline.warm(live.state)
            if hasattr(self, "live") and self.live.state.word_index.is_used:
                live.state.word_index.catch_up()
            with reader.snapshot(), contextlib.suppress(feed.FeedLost, TrendsLost):
                # If this fails, the next view finds out.
                start = live.position
                live.lose_position()
                live.apply(feed.read_update(reader, start, EVENTS_BEFORE_SWAP))
        return live


def _count_misses(
    asked: Mapping[Who, Sequence[Owner]], missing: set[Owner], fetched: Fetched
) -> tuple[int, int]:
    """How many visitors were found in Redis, and how many in the database."""
    misses = (
        [own for owners in asked.values() if (own := missing.intersection(owners))]
        if missing
        else []
    )
    from_redis = sum(own.issubset(fetched.from_redis) for own in misses)
    return from_redis, len(misses) - from_redis


def _last_known_view(live: ServedModel, whos: Sequence[Who], histories: Histories) -> View:
    return View(live, {who: live.visitors.last_known(who, histories) for who in set(whos)}, True)
