"""Playing a log to the ranking pipeline as live traffic, to ask for lists as of its past."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpick.ranking import pipeline
from nextpick.ranking.catalog.trends import Trends
from nextpick.ranking.model import Model
from nextpick.ranking.plan import Recipe
from nextpick.ranking.query import Query
from nextpick.ranking.scenarios import FOR_YOU
from nextpick.ranking.state import RankingState
from nextpick.ranking.visitor.visitor import Visitor
from nextpick.records import Event
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.disk import page_out

UNMET = -1
KEPT_VISITORS = 20_000


class Progress(NamedTuple):
    """A visitor, and the positions up to which they hold their events."""

    visitor: Visitor
    end: int  # in the log
    negative_end: int  # in the data set's negative events


class Replay:
    """The model may number items in its own way, so they are matched by id."""

    def __init__(
        self,
        dataset: Dataset,
        model: Model,
        learned: np.ndarray,
        device: str,
        order: np.ndarray | None = None,
        uncounted: np.ndarray | None = None,
    ) -> None:
        """The model learned the events marked in `learned`. They arrive in `order`, or by time.

        The trends never hear of the rows marked in `uncounted`.
        """
        self.dataset, self._learned, self._uncounted = dataset, learned, uncounted
        self.order = dataset.log.by_time if order is None else order
        self.state = RankingState(model, dataset.rules, device, fresh_trends=True)
        pipeline.warm(self.state)
        self._numbers = np.full(len(dataset.items), UNMET, np.int32)
        # The log's row of each of the catalogue's items.
        self.row_of = np.full(model.item_ids.size + len(dataset.items), UNMET, np.int32)
        self._known = 0
        self._visitors: dict[int, Progress] = {}
        # Any other item is unknown until its first event.
        self._offer(np.flatnonzero(dataset.items.listed))
        page_out()

    def advance(self, known: int) -> None:
        """Lets the trends and the clock know the first `known` events. They cannot go back."""
        if known > 0 == self._known:
            self._begin(known)
        if known > self._known:
            new, self._known = self.order[self._known : known], known
            self._offer(self.dataset.item[new])
            self.state.trends.add(self.state.catalog.arrays, *self._columns(new))

    def _begin(self, known: int) -> None:
        """Like a service, it goes on from the model's trends, if it can; else it counts its own."""
        state, learned = self.state, int(self._learned.sum())
        has_model_trends = learned <= known and self._learned[self.order[:learned]].all()
        self._known = learned if has_model_trends else known
        is_known = np.zeros(len(self.order), bool)
        is_known[self.order[: self._known]] = True
        self._offer(np.flatnonzero(np.bincount(self.dataset.item[is_known])))
        if has_model_trends:
            heat = state.model.arrays.items.heat
            state.trends = Trends(state.catalog.arrays, heat, state.model.clock)
            return
        for part in self.dataset.log.by_visitors(is_known):
            state.trends.add(state.catalog.arrays, *self._columns(part))
            state.trends.people.forget_pairs()

    def _columns(self, positions: np.ndarray) -> tuple[np.ndarray, ...]:
        if self._uncounted is not None:
            positions = positions[~self._uncounted[self.dataset.log.row[positions]]]
        log, items = self.dataset.log, self._numbers[self.dataset.item[positions]]
        return items, log.visitor[positions], log.behavior[positions] == 0, log.time[positions]

    def visitor(self, number: int, end: int) -> Visitor:
        """With their events before position `end` of the log. Valid until they are asked again."""
        dataset, progress = self.dataset, self._visitors.get(number)
        negative = self._negative_before(number, end)
        if progress and progress.end <= end:
            visitor, unread = progress.visitor, np.arange(progress.end, end)
            negative = range(progress.negative_end, negative.stop)
        else:
            own = np.arange(dataset.log.starts[number], end)
            is_learned = self._learned[own]
            visitor = self.state.visitor(
                self._events(own[is_learned]),
                dataset.visitor_ids[number],
                bool(dataset.is_user[number]),
                dataset.visitor_attributes[number],
            )
            unread = own[~is_learned]
        self.state.extend(visitor, self._events(unread) + self._negative_events(negative))
        if len(self._visitors) >= KEPT_VISITORS:
            self._visitors.clear()
        self._visitors[number] = Progress(visitor, end, negative.stop)
        return visitor

    def recommend(
        self, queries: Sequence[Query], visitor: Visitor, recipe: Recipe = FOR_YOU
    ) -> list[np.ndarray]:
        """Each list, as the log's rows. `recipe` takes the place of the one that is served."""
        plans = pipeline.make_plans(self.state, [(query, visitor) for query in queries])
        for plan in plans:
            plan.recipe = recipe if plan.recipe is FOR_YOU else plan.recipe
        lists = pipeline.carry_out(self.state, plans)
        return [self.row_of[self.state.catalog.known(ranked.item_ids)] for ranked in lists]

    def _offer(self, items: np.ndarray) -> None:
        """What is sold out or dropped today was on offer then."""
        if len(unmet := items[self._numbers[items] == UNMET]):
            entries = self.dataset.items[unmet := np.unique(unmet)]
            self.state.put_items(dataclasses.replace(entries, available=np.ones(len(unmet), bool)))
            self._numbers[unmet] = self.state.catalog.known(entries.ids.tolist())
            self.row_of[self._numbers[unmet]] = self.dataset.row_of_item[unmet]

    def _events(self, positions: np.ndarray) -> list[Event]:
        if not len(positions):
            return []
        dataset, log = self.dataset, self.dataset.log
        self._offer(dataset.item[positions])
        columns = log.arrival, log.behavior, log.time, log.rating, dataset.quantity
        item_ids = dataset.items.ids.take(dataset.item[positions]).tolist()
        return [
            Event(arrival, item_id, log.behaviors[behavior], *rest)
            for item_id, arrival, behavior, *rest in zip(
                item_ids, *(column[positions].tolist() for column in columns), strict=True
            )
        ]

    def _negative_before(self, number: int, end: int) -> range:
        """The visitor's negative events that came before their event at position `end`."""
        log, negative = self.dataset.log, self.dataset.negative
        first, last = negative.visitor.searchsorted(np.array([number, number + 1], np.int32))
        if first < last and end < log.starts[number + 1]:
            times, arrivals = negative.time[first:last], negative.arrival[first:last]
            is_tied = (times == log.time[end]) & (arrivals < log.arrival[end])
            last = first + np.count_nonzero((times < log.time[end]) | is_tied)
        return range(first, last)

    def _negative_events(self, positions: range) -> list[Event]:
        dataset, negative = self.dataset, self.dataset.negative
        if positions:
            self._offer(negative.item[positions])
        return [
            Event(
                int(negative.arrival[at]),
                dataset.items[negative.item[at]].item_id,
                dataset.rules.negative[negative.behavior[at]],
                float(negative.time[at]),
                quantity=float(negative.quantity[at]),
            )
            for at in positions
        ]
