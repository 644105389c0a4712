"""Item-based kNN: cosine neighbours, and directed co-occurrence beside them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from nextpick.ranking.kernels.compiled import AHEAD, best, kernel, prefetch
from nextpick.ranking.model import Neighbours
from nextpick.ranking.scoring.features.neighbours import LINKS
from nextpick.records import HOUR
from nextpick_trainer.data.disk import spool
from nextpick_trainer.data.log import Log, first_few, grouped
from nextpick_trainer.data.people import within_limit
from nextpick_trainer.models.carried import Carried, Earlier, carry_over, copy_carried

# Items further apart than this in a history are not paired, which keeps the work linear.
REACH = 200
_DISTANCE = np.arange(REACH + 1, dtype=np.float32).clip(1)
NEAR = np.where(_DISTANCE <= 4, _DISTANCE**-2, 0)
FAR = 0.25 * 0.5 ** (_DISTANCE / 8)
# Added to an item's audience, so that a pair seen once is not taken for a certainty.
DOUBT = 5.0
# How the links add up to the strength by which neighbours are kept and ordered.
STRENGTH = np.array([1.0, 0.4, 0.6, 0.3, 0.5, 0.1], np.float32)
LINK_COUNT, TWO_STEPS, COSINE = len(LINKS), LINKS.index("two_steps"), LINKS.index("cosine")
# Neighbours of neighbours reach the pairs that a sparse log has not shown yet.
STEP_WEIGHTS = np.array([1.0, 0.5, 0.6, 0.3, 0, 0], np.float32)
STEP_NEIGHBOURS = 24
ONE = np.float32(1)
ENTRIES = 3_200_000
ROWS_AT_ONCE = 100_000
BASKET_NEIGHBOURS = 32
# An item that fewer have met is no one's neighbour.
FEWEST_PEOPLE = 2


@dataclass(frozen=True)
class NeighboursConfig:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    count: int | None = None  # for each item; by default 32 to 256, fewer in a large catalogue

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise ValueError("count must be at least 1")


def find_neighbours(
    log: Log, config: NeighboursConfig, earlier: Earlier | None = None
) -> Neighbours:
    """A pair that one visitor has shown counts, since a sparse log has few others."""
    first = within_limit(log, log.is_first())
    count = config.count or int(np.clip(ENTRIES // log.row_count, 32, 256))
    visitor = log.visitor[first]
    runs = Runs.of(visitor, visitor, log.row[first], log.row_count)
    carried = carry_over(log, first, earlier)
    return _joined(_parts(runs, count, 1, carried, _steps(runs, carried)))


def find_target_neighbours(log: Log, config: NeighboursConfig) -> Neighbours:
    """None where the target is the only behavior, since they would be the same again."""
    if len(log.behaviors) == 1 or not (is_target := log.behavior == 0).any():
        return Neighbours.none()
    return find_neighbours(log.select(is_target), config)


def _steps(runs: "Runs", carried: Carried) -> Neighbours:
    """Its one link is the chance of a step from an item to each of its neighbours."""

    def chances(part: Neighbours) -> Neighbours:
        weights, sizes = part.links @ STEP_WEIGHTS, np.diff(part.starts)
        owner = np.arange(len(sizes)).repeat(sizes)
        weights /= np.bincount(owner, weights)[owner] + 0.3
        return part._replace(links=weights[:, None])

    return _joined(map(chances, _parts(runs, STEP_NEIGHBOURS, 1, carried)), 1)


def find_baskets(log: Log) -> Neighbours:
    """What is bought in one order or, with no order id, by one visitor with no pause of an hour.

    Everybody is shown these as they are, so a pair needs several buyers.
    """
    bought = within_limit(log, log.behavior == 0)
    visitor, row, order = log.visitor[bought], log.row[bought], log.order[bought]
    opens = (np.diff(visitor, prepend=-1) != 0) | (np.diff(log.time[bought], prepend=0) > HOUR)
    own = np.where(order >= 0, order, -np.cumsum(opens))
    basket = pd.factorize(visitor.astype(np.int64) << 32 | own & 0xFFFFFFFF)[0].astype(np.int32)
    lines = grouped(basket, len(basket))
    everything = np.ones(len(lines), bool)
    lines = lines[first_few(basket[lines], row[lines], log.row_count, everything, 1)]
    runs = Runs.of(visitor[lines], basket[lines], row[lines], log.row_count)
    return _joined(_parts(runs, BASKET_NEIGHBOURS, FEWEST_PEOPLE, carry_over(log, bought, None)))


class Runs(NamedTuple):
    """The distinct rows of each history or basket, in order. A visitor's runs lie together."""

    visitor: np.ndarray
    run: np.ndarray
    row: np.ndarray
    places: np.ndarray  # row r is at `places[starts[r]:starts[r + 1]]`
    starts: np.ndarray
    people: np.ndarray  # [rows]

    @classmethod
    def of(cls, visitor: np.ndarray, run: np.ndarray, row: np.ndarray, rows: int) -> "Runs":
        starts = np.concatenate([[0], np.bincount(row, minlength=rows).cumsum()])
        once = first_few(visitor, row, rows, np.ones(len(row), bool), 1)
        people = np.bincount(row[once], minlength=rows)
        return cls(visitor, run, row, grouped(row, rows), starts, people)


def _parts(
    runs: Runs, count: int, fewest: int, carried: Carried, steps: Neighbours | None = None
) -> Iterator[Neighbours]:
    """`fewest` is how many visitors a pair needs. `steps` lead to neighbours' neighbours."""
    rows = len(runs.people)
    if steps is None:
        steps = Neighbours(np.zeros(rows + 1, np.int64), runs.row[:0], np.zeros((0, 1), np.float32))
    via = steps.starts, steps.rows, steps.links.ravel()
    for first in range(0, rows, ROWS_AT_ONCE):
        last = min(first + ROWS_AT_ONCE, rows)
        yield Neighbours(*_link(*runs, first, last, count, fewest, carried, *via))


def _joined(parts: Iterable[Neighbours], width: int = LINK_COUNT) -> Neighbours:
    """On disk: in a large catalogue the links are half of the model."""
    sizes = [np.zeros(1, np.int64)]
    with spool(np.int32) as rows, spool(np.float32, width) as links:
        for part in parts:
            sizes.append(np.diff(part.starts))
            rows.add(part.rows)
            links.add(part.links)
        return Neighbours(np.concatenate(sizes).cumsum(), rows.array(), links.array())


@kernel
def _link(
    visitor: np.ndarray,
    run: np.ndarray,
    row: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    people: np.ndarray,
    first_item: int,
    last_item: int,
    count: int,
    fewest: int,
    carried: Carried,
    via_starts: np.ndarray,
    via_rows: np.ndarray,
    steps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, items = len(starts) - 1, last_item - first_item
    room = min(count, max(rows, len(carried.number))) * items
    ends, kept_rows = np.zeros(items + 1, np.int64), np.empty(room, np.int32)
    kept_links = np.empty((room, LINK_COUNT), np.float32)
    sums, met = np.zeros((rows, LINK_COUNT), np.float32), np.empty(rows + 1, np.int32)
    strength, rarity = np.empty(rows, np.float32), (people + DOUBT).astype(np.float32) ** -0.5
    # Each visitor has one turn at each item, and counts once for a pair in it.
    turn, last_turn = 0, np.zeros(rows, np.int64)
    for item in range(first_item, last_item):
        found, whose, end = 0, -1, ends[item - first_item]
        if carried.source[item] >= 0:
            size = copy_carried(carried, item, kept_rows[end : end + count], kept_links[end:])
            ends[item - first_item + 1] = end + size
            continue
        # An item's places and neighbours are scattered, so they are asked for ahead.
        for via in via_rows[via_starts[item] : via_starts[item + 1]]:
            prefetch(via_rows, via_starts[via], via_starts[via + 1])
            prefetch(steps, via_starts[via], via_starts[via + 1])
        for entry in range(starts[item], starts[item + 1]):
            place, coming = places[entry], places[min(entry + AHEAD, len(places) - 1)]
            prefetch(row, coming - AHEAD, coming + AHEAD)
            prefetch(run, coming - AHEAD, coming + AHEAD)
            turn += visitor[place] != whose
            whose = visitor[place]
            for side, step in enumerate((1, -1)):
                for distance in range(1, REACH + 1):
                    at = place + step * distance
                    if at < 0 or at >= len(row) or run[at] != run[place]:
                        break
                    other = np.uint32(row[at])  # unsigned, which spares a check for wrapping
                    if last_turn[other] != turn:
                        last_turn[other], met[found] = turn, other
                        found += sums[other, COSINE] == 0
                        sums[other, side] += NEAR[distance]
                        sums[other, 2 + side] += FAR[distance]
                        sums[other, COSINE] += ONE
        for first in range(via_starts[item], via_starts[item + 1]):
            for second in range(via_starts[via_rows[first]], via_starts[via_rows[first] + 1]):
                other, chance = np.uint32(via_rows[second]), steps[first] * steps[second]
                if other != item and chance > 1e-9:
                    met[found] = other
                    found += sums[other, COSINE] + sums[other, TWO_STEPS] == 0
                    sums[other, TWO_STEPS] += chance + chance
        for at in range(found):
            other, total = np.uint32(met[at]), np.float32(0)
            is_shared = people[other] >= FEWEST_PEOPLE and not 0 < sums[other, COSINE] < fewest
            sums[other, COSINE] *= rarity[item] * rarity[other]
            for link in range(TWO_STEPS):
                sums[other, link] *= rarity[item] * rarity[item]
            for link in range(LINK_COUNT):
                total += STRENGTH[link] * sums[other, link]
            strength[at] = total * is_shared
        for at in best(strength[:found], count):
            if strength[at] == 0:
                break
            kept_rows[end] = met[at]
            for link in range(LINK_COUNT):
                kept_links[end, link] = sums[met[at], link]
            end += 1
        ends[item - first_item + 1] = end
        for at in range(found):
            for link in range(LINK_COUNT):
                sums[np.uint32(met[at]), link] = 0
    return ends, kept_rows[: ends[items]], kept_links[: ends[items]]
