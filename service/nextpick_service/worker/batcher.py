"""Ranking concurrent requests together, with one look at the store for all of them."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from nextpick.live.follower import Follower, View
from nextpick.live.visitors import NOBODY, Who
from nextpick.ranking import pipeline
from nextpick.ranking.query import InvalidQuery, Query, Ranked
from nextpick_service.http.problems import Overloaded
from nextpick_service.monitoring import metrics

LARGEST_BATCH = 64
MOST_WAITING = 4_096
# Seconds of other requests' ranking: past the first, newcomers are refused; past the second, so
# is the one who waited. A short queue is never shed, however slow its requests are.
LONG_WAIT, LONGEST_WAIT = 0.25, 1.0
SHORT_QUEUE = 128
WAITING_PER_BATCH = 256  # in one turn of the loop
INDEXING_SLICE = 0.001  # seconds for each batch, while searches wait for their index


class _Job(NamedTuple):
    who: Who
    query: Query | None  # None only looks
    arrived: float  # by the recommender's `_busy`
    done: asyncio.Future


class Batcher:
    """Serves one model version at a time. An idle one starts at once; nothing waits to fill up."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self._waiting: list[_Job] = []
        self._busy = 0.0  # a clock that stands still while a store is awaited: that is no overload
        self._working: asyncio.Task[None] | None = None

    def recommend(self, who: Who, query: Query) -> asyncio.Future[tuple[View, Ranked]]:
        if len(self._waiting) >= MOST_WAITING or self._has_waited(LONG_WAIT):
            raise Overloaded("too many requests are waiting")
        return self._submit(who, query)

    def view(self, who: Who = NOBODY) -> asyncio.Future[View]:
        """The current shop and this visitor, as a list would see them."""
        return self._submit(who, None)

    def _submit(self, who: Who, query: Query | None) -> asyncio.Future:
        loop = asyncio.get_running_loop()
        job = _Job(who, query, self._busy, loop.create_future())
        self._waiting.append(job)
        # The task starts after the other requests that this turn of the loop has read.
        self._working = self._working or loop.create_task(self._work())
        return job.done

    async def _work(self) -> None:
        try:
            while True:
                await self._let_others_join()
                # Under overload, refusing a turn's newcomers must not take most of the time.
                for _ in range(1 + len(self._waiting) // WAITING_PER_BATCH):
                    batch = self._next_batch()
                    try:
                        await self._answer(batch)
                    except Exception as error:
                        for job in batch:
                            _fail(job, error)
                        self.follower.has_backlog = False
                if not (self._waiting or self.follower.has_backlog):
                    return
                await asyncio.sleep(0)  # lets the answers out
        finally:
            self._working = None

    async def _let_others_join(self) -> None:
        """Requests that are read a turn of the loop later would pay for a batch of their own."""
        joined = 1
        while joined < len(self._waiting) < LARGEST_BATCH:
            joined = len(self._waiting)
            await asyncio.sleep(0)

    def _has_waited(self, seconds: float) -> bool:
        return len(self._waiting) > SHORT_QUEUE and self._busy > self._waiting[0].arrived + seconds

    def _next_batch(self) -> list[_Job]:
        while True:
            is_late = self._has_waited(LONGEST_WAIT)
            batch, self._waiting = self._waiting[:LARGEST_BATCH], self._waiting[LARGEST_BATCH:]
            if not is_late:
                return batch
            for job in batch:
                _fail(job, Overloaded("the request waited too long"))

    async def _answer(self, batch: list[_Job]) -> None:
        started = time.perf_counter()
        view = await self.follower.view([job.who for job in batch])
        seconds = time.perf_counter() - started
        asks, can_search = [], True
        if any(job.query and job.query.words is not None for job in batch):
            can_search = view.live.state.word_index.catch_up(INDEXING_SLICE)
        for job in batch:
            if job.done.done():
                continue
            if job.query is None:
                job.done.set_result(view)
                continue
            if not can_search and job.query.words is not None:
                self._waiting.append(job._replace(arrived=self._busy))
                continue
            try:
                pipeline.check_all_but_filters(view.live.state, job.query)
            except InvalidQuery as error:
                _fail(job, error)
            else:
                asks.append((job, job.query))
        if asks:
            metrics.observe_stage("state", seconds)
            _rank(view, asks)
            self._busy += time.perf_counter() - started - seconds
            _count_lookups(view)


def _rank(view: View, asks: list[tuple[_Job, Query]]) -> None:
    try:
        visited = [(query, view.visitors[job.who]) for job, query in asks]
        lists = pipeline.recommend(view.live.state, visited, metrics.observe_stage)
    except Exception as error:
        if len(asks) == 1:
            _fail(asks[0][0], error)
        else:  # so that one request cannot fail its neighbours
            for ask in asks:
                _rank(view, [ask])
        return
    kinds: Counter[tuple[str, str]] = Counter()
    short = filled = 0
    for (job, query), ranked in zip(asks, lists, strict=True):
        job.done.set_result((view, ranked))
        kinds[query.scenario, ranked.strategy] += 1
        short += len(ranked.item_ids) < query.count
        filled += "fallback" in ranked.reasons
    metrics.batch_size.observe(len(asks))
    for kind, count in kinds.items():
        metrics.series(metrics.lists, *kind).inc(count)
    if short or filled or view.degraded:
        metrics.short_lists.inc(short)
        metrics.fallback_lists.inc(filled)
        metrics.degraded_lists.inc(len(asks) * view.degraded)


def _count_lookups(view: View) -> None:
    asked = len(view.visitors) - (NOBODY in view.visitors)
    cached = 0 if view.degraded else asked - view.from_redis - view.from_database
    found = ("process", cached), ("redis", view.from_redis), ("database", view.from_database)
    for source, count in found:
        if count:
            metrics.series(metrics.visitor_lookups, source).inc(count)


def _fail(job: _Job, error: Exception) -> None:
    if not job.done.done():
        job.done.set_exception(error)
