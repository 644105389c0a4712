"""Lists to learn from, with the candidates and features that serving would have produced."""

import enum
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from nextpick.ranking import pipeline
from nextpick.ranking.model_parts import Neighbours
from nextpick.ranking.plan import NO_VECTOR
from nextpick.ranking.query import Query
from nextpick.ranking.retrieval.candidates import PRODUCT
from nextpick.ranking.retrieval.retrieve import retrieve
from nextpick.ranking.retrieval.sources import quotas
from nextpick.ranking.scenarios import FOR_YOU
from nextpick.ranking.scoring import score
from nextpick.ranking.scoring.blend import Blend, relevance
from nextpick.ranking.scoring.features.table import FEATURE_COUNT, FEATURES
from nextpick.records import DAY
from nextpick_trainer.data.log import Log
from nextpick_trainer.data.people import is_ordinary, visitor_limit
from nextpick_trainer.data.replay import Replay
from nextpick_trainer.data.requests import Requests, Throttle, find_requests

WIDTH = 48  # candidates kept of each list
MOST_WANTED = 10
HARDEST = 16  # rivals that are always kept; the others are sampled, and weighted up
NO_CANDIDATE = -30.0
AWAY, OWN_COUNT = FEATURES.index("away"), FEATURES.index("own_count")
BUY_AGAIN = Query(scenario="buy_again")
LOOK_WEIGHT = 0.5
# Events that arrive in batches make a visitor look long gone while they are still browsing.
LATE_SHARE = 0.15
LATE_AWAY = 5.0, 14.0
DAYS_AHEAD = 3
AGAIN_LISTS = 8_000
# Lists are asked for as far back as this before the held-out events, which bounds the replay.
EARLIER_EVENTS = 1_000_000
# Without the models: no vectors, and no neighbours.
BLIND = FOR_YOU._replace(
    quotas=quotas(history=40, trending=36),
    neighbours=lambda _: Neighbours.none(),
)


class Examples(NamedTuple):
    features: np.ndarray  # [lists, WIDTH, features] float16
    wanted: np.ndarray  # [lists, WIDTH]: each candidate's weight in the loss
    stands_for: np.ndarray  # [lists, WIDTH]: the log of how many candidates it represents
    visitor: np.ndarray  # [lists]
    blind: np.ndarray  # [lists]: made without the models, which had learned its answer


class Collector:
    def __init__(self, most: int, rng: np.random.Generator) -> None:
        self._rng, self.count = rng, 0
        self._table = Examples(
            np.zeros((most, WIDTH, FEATURE_COUNT), np.float16),
            np.zeros((most, WIDTH), np.float32),
            np.zeros((most, WIDTH), np.float32),
            np.zeros(most, np.int32),
            np.zeros(most, bool),
        )

    def examples(self) -> Examples:
        return Examples(*(column[: self.count] for column in self._table))

    def add(
        self,
        prior: Blend,
        features: np.ndarray,
        is_wanted: np.ndarray,
        weight: float,
        visitor: int,
        blind: bool,
    ) -> None:
        """`features` are [features, candidates], of which some, but not all, are wanted."""
        hits = np.flatnonzero(is_wanted)
        hits = self._rng.permutation(hits)[:MOST_WANTED] if len(hits) > MOST_WANTED else hits
        rivals = np.argsort(-relevance(prior, features))
        rivals = rivals[~is_wanted[rivals]]
        rest, room = rivals[HARDEST:], WIDTH - HARDEST - len(hits)
        step = max(len(rest) / room, 1)
        sampled = rest[((np.arange(min(room, len(rest))) + self._rng.random()) * step).astype(int)]
        kept = np.concatenate([hits, rivals[:HARDEST], sampled])
        table, at = self._table, self.count
        table.features[at] = features[:, np.resize(kept, WIDTH)].T
        table.wanted[at, : len(hits)] = weight
        table.stands_for[at, len(kept) - len(sampled) : len(kept)] = np.log(step)
        table.stands_for[at, len(kept) :] = NO_CANDIDATE
        table.visitor[at], table.blind[at] = visitor, blind
        self.count += 1


class Lesson(enum.IntEnum):
    """What a past list should have held."""

    TARGET = 0
    REPEAT = 1  # for `buy_again`
    # The products that the visitor first looked at that day. Where targets are few, these many more
    # lists teach which unvisited products draw people.
    LOOK = 2


def collect_examples(
    replay: Replay, log: Log, held_out: np.ndarray, lists: int, seed: int, deadline: float
) -> tuple[Examples, Examples]:
    """For `for_you`, and for `buy_again`.

    The models learned all but the held-out events, so only those can show how far to trust them.
    Where they are few, earlier lists teach the history and trend features, blind to the models.
    """
    rng, state = np.random.default_rng(seed), replay.state
    is_target = log.behavior == 0
    first_time = log.is_first(is_target)
    wanted = {
        Lesson.TARGET: is_target if state.rules.repeats else first_time,
        Lesson.REPEAT: is_target & ~first_time,
        Lesson.LOOK: log.is_first() & ~is_target,
    }
    requests, lessons = _choose_requests(log, wanted, held_out, lists, rng)
    is_repeat = lessons == Lesson.REPEAT
    blind = is_repeat | ~held_out[requests.start]
    late = ~blind & (requests.end == requests.start + 1) & (rng.random(len(blind)) < LATE_SHARE)
    known = np.where(late, np.count_nonzero(~held_out), requests.known)

    for_you, again = (Collector(int(which.sum()), rng) for which in (~is_repeat, is_repeat))
    throttle = Throttle(len(known), deadline)
    for at in tqdm(np.argsort(known, kind="stable"), "Past lists", unit="list", disable=None):
        if not throttle.allows(rng):
            continue
        start, end, lesson = requests.start[at], requests.end[at], lessons[at]
        number, query = log.visitor[start], BUY_AGAIN if is_repeat[at] else Query()
        replay.advance(known[at])
        (plan,) = pipeline.make_plans(state, [(query, replay.visitor(number, start))])
        if blind[at] and not is_repeat[at]:
            plan.recipe, plan.vector = BLIND, NO_VECTOR
        retrieve(state, [plan])
        rows = np.unique(log.row[start:end][wanted[lesson][start:end]])
        is_wanted = (replay.row_of[plan.candidates[PRODUCT], None] == rows).any(1)
        if not is_wanted.any():
            continue
        features, weight = score.features(state, plan), min(len(rows), MOST_WANTED) ** -0.5
        if late[at]:
            features[AWAY] = rng.uniform(*LATE_AWAY)
        if lesson == Lesson.LOOK:
            unvisited, weight = features[OWN_COUNT] == 0, LOOK_WEIGHT * weight
            features, is_wanted = features.compress(unvisited, 1), is_wanted[unvisited]
        if is_wanted.any() and not is_wanted.all():
            prior, collector = (
                plan.recipe.blend(state.model.arrays),
                again if is_repeat[at] else for_you,
            )
            collector.add(prior, features, is_wanted, weight, number, blind[at])
    return for_you.examples(), again.examples()


def _choose_requests(
    log: Log,
    wanted: dict[Lesson, np.ndarray],
    held_out: np.ndarray,
    lists: int,
    rng: np.random.Generator,
) -> tuple[Requests, np.ndarray]:
    """The requests, and each one's lesson."""
    teaches = is_ordinary(log)[log.visitor]
    teaches[log.by_time[: -(np.count_nonzero(held_out) + EARLIER_EVENTS)]] = False
    targets, repeats = (
        find_requests(log, wanted[lesson] & teaches, rng, DAYS_AHEAD)
        for lesson in (Lesson.TARGET, Lesson.REPEAT)
    )
    is_seeing = held_out[targets.start]
    seeing = _sample(log, targets.take(is_seeing), lists, rng)
    room = max(lists // 3 - len(seeing.start), 0)
    earlier = _sample(log, targets.take(~is_seeing), room, rng)
    room -= len(earlier.start)
    looks = find_requests(log, wanted[Lesson.LOOK] & teaches & (room > 0), rng)
    opens_day = log.time[looks.start] // DAY > log.time[looks.start - 1] // DAY
    parts = [
        (Lesson.TARGET, seeing),
        (Lesson.TARGET, earlier),
        (Lesson.LOOK, _sample(log, looks.take(opens_day), room, rng)),
        (Lesson.REPEAT, _sample(log, repeats, min(lists, AGAIN_LISTS), rng)),
    ]
    columns = zip(*(part for _, part in parts), strict=True)
    lessons = np.concatenate([np.full(len(part.start), lesson) for lesson, part in parts])
    return Requests(*map(np.concatenate, columns)), lessons


def _sample(log: Log, requests: Requests, most: int, rng: np.random.Generator) -> Requests:
    """Up to `most` at random, in which no visitor has more than the limit."""
    requests = requests.take(rng.permutation(len(requests.start))[:most])
    visitor = pd.Series(log.visitor[requests.start])
    limit = visitor_limit(visitor.value_counts().to_numpy())
    return requests.take(visitor.groupby(visitor).cumcount().to_numpy() < limit)
