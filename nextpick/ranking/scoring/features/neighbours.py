"""Features of how strongly the visitor's latest items are linked to each candidate."""

import numpy as np

from nextpick.ranking.catalog.arrays import FREE, CatalogArrays
from nextpick.ranking.kernels.compiled import (
    kernel,
)
from nextpick.ranking.model_parts import Neighbours
from nextpick.ranking.scoring.features.scales import (
    LAST,
    LONG,
    RECENT,
    SPAN_WEIGHTS,
    SPANS,
    compress,
)
from nextpick.ranking.visitor.gru import BEHAVIOR, ITEM

LINKS = ("near_after", "near_before", "far_after", "far_before", "two_steps", "cosine")
LINK_COUNT = len(LINKS)
# The visitor's latest target events are linked to a candidate through everybody's events, and
# through the target events alone.
TARGET_LINKS = ("far_after", "two_steps", "cosine")
TARGET_COLUMNS = np.array([LINKS.index(link) for link in TARGET_LINKS])
NAMES = [
    *(f"{link}_{span}" for span in SPANS for link in LINKS),
    *(f"{link}_{way}" for way in ("from_targets", "among_targets") for link in TARGET_LINKS),
]
FROM_TARGETS = len(SPANS) * LINK_COUNT
AMONG_TARGETS = FROM_TARGETS + len(TARGET_LINKS)
LATEST_TARGETS = 12
AT_ONCE = 64


@kernel
def linked(
    table: np.ndarray, catalog: CatalogArrays, neighbours: Neighbours, recent: np.ndarray
) -> None:
    marks, (starts, rows, links) = catalog.marks, neighbours
    sums = np.zeros((table.shape[1], len(SPANS), LINK_COUNT), np.float32)
    hits = np.empty((AT_ONCE, 2), np.uint64)
    for back in range(len(recent)):
        row = catalog.row_of[recent[back]]
        if row >= len(starts) - 1:
            continue
        last, lately, ever = (
            SPAN_WEIGHTS[back, LAST],
            SPAN_WEIGHTS[back, RECENT],
            SPAN_WEIGHTS[back, LONG],
        )
        for first in range(starts[row], starts[row + 1], AT_ONCE):
            # Which are candidates cannot be foreseen, so they are picked out without a branch.
            count = 0
            for entry in range(first, min(first + AT_ONCE, starts[row + 1])):
                mark = marks[np.uint32(rows[np.uint64(entry)])]
                hits[count, 0], hits[count, 1] = entry, mark
                count += mark != FREE
            for hit in range(count):
                at, place = hits[hit, 0], hits[hit, 1]
                for link in range(LINK_COUNT):
                    strength = links[at, link]
                    if last:
                        sums[place, LAST, link] += last * strength
                    sums[place, RECENT, link] += lately * strength
                    sums[place, LONG, link] += ever * strength
    for span in range(len(SPANS)):
        for link in range(LINK_COUNT):
            values = table[span * LINK_COUNT + link]
            for place in range(len(values)):
                values[place] = sums[place, span, link]
            compress(values, 0.004)


@kernel
def linked_to_targets(
    table: np.ndarray, catalog: CatalogArrays, neighbours: Neighbours, history: np.ndarray
) -> None:
    marks, (starts, rows, links), seeds = catalog.marks, neighbours, 0
    for event in range(len(history) - 1, -1, -1):
        if history[event, BEHAVIOR] != 0:
            continue
        row = catalog.row_of[catalog.leader[int(history[event, ITEM])]]
        if row < len(starts) - 1:
            for entry in range(starts[row], starts[row + 1]):
                place = marks[np.uint32(rows[entry])]
                for link in range(len(TARGET_COLUMNS) if place != FREE else 0):
                    table[link, place] += links[entry, TARGET_COLUMNS[link]]
        seeds += 1
        if seeds == LATEST_TARGETS:
            break
    for link in range(len(TARGET_COLUMNS)):
        compress(table[link], 0.004)
