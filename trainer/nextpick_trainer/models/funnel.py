"""Counting what people did with each product once they had met it. Each person counts once."""

import numpy as np

from nextpick.ranking.kernels.compiled import kernel
from nextpick.ranking.scoring.features.funnel import HABITS
from nextpick.ranking.scoring.features.history import BEHAVIOR_SLOTS
from nextpick.ranking.scoring.features.trending import PRIOR_TARGETS
from nextpick_trainer.data.log import Log

PRIOR_PEOPLE = 5  # a product's habits lean on the shop's with the weight of so many people
REVISITED, RELOADED, OPENS, ACTIVITY = range(len(HABITS))


def count_conversions(log: Log) -> np.ndarray:
    """[rows + 1, slots]: the share of the people with each behavior who gave the target later.

    After the target itself, that is a repeat. The last row is the whole shop's, on which a product
    with few people leans.
    """
    slot = np.minimum(log.behavior, BEHAVIOR_SLOTS - 1)
    is_first = np.zeros(len(log), bool)
    for each in range(BEHAVIOR_SLOTS):
        is_first |= log.is_first(slot == each)
    people, converted = _count(log.visitor, log.row, slot, is_first, log.row_count + 1)
    usual = converted.sum(0) / people.sum(0).clip(1)
    return (usual * (converted + PRIOR_TARGETS) / (people * usual + PRIOR_TARGETS)).astype("f4")


@kernel
def _count(
    visitor: np.ndarray, row: np.ndarray, slot: np.ndarray, is_first: np.ndarray, rows: int
) -> np.ndarray:
    counts, later_buyer = np.zeros((2, rows, BEHAVIOR_SLOTS), np.int32), np.full(rows, -1)
    for event in range(len(row) - 1, -1, -1):
        if is_first[event]:
            counts[0, row[event], slot[event]] += 1
            counts[1, row[event], slot[event]] += later_buyer[row[event]] == visitor[event]
        if slot[event] == 0:
            later_buyer[row[event]] = visitor[event]
    return counts


def count_habits(log: Log) -> np.ndarray:
    """[rows + 1, len(HABITS)]. The last row is the whole shop's."""
    people, sums = _count_habits(log.starts, log.row, log.row_count + 1)
    usual = (sums.sum(0) + 1) / (people.sum() + 1)
    return np.log2((sums + PRIOR_PEOPLE * usual) / (people[:, None] + PRIOR_PEOPLE), dtype="f4")


@kernel
def _count_habits(starts: np.ndarray, row: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    people, sums = np.zeros(rows), np.zeros((rows, len(HABITS)))
    met_by = np.full(rows, -1, np.int32)
    revisited_by, reloaded_by = met_by.copy(), met_by.copy()
    for visitor in range(len(starts) - 1):
        first, end = starts[visitor], starts[visitor + 1]
        activity = min(np.log2(1 + end - first), 10)
        for event in range(first, end):
            own = row[event]
            if met_by[own] != visitor:
                met_by[own] = visitor
                people[own] += 1
                sums[own, OPENS] += event == first
                sums[own, ACTIVITY] += activity
                continue
            sums[own, REVISITED] += revisited_by[own] != visitor
            revisited_by[own] = visitor
            if row[event - 1] == own:
                sums[own, RELOADED] += reloaded_by[own] != visitor
                reloaded_by[own] = visitor
    return people, sums
