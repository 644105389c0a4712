"""Features of the visitor alone, which are the same for every candidate of a list."""

import numpy as np

from nextpick.ranking.catalog.arrays import FREE, CatalogArrays
from nextpick.ranking.catalog.trends import EVER, TOTAL
from nextpick.ranking.kernels.compiled import (
    kernel,
    rough_log2,
)
from nextpick.ranking.scoring.features.history import BEHAVIOR_SLOTS
from nextpick.ranking.scoring.features.scales import (
    VISIT_PAUSE,
)
from nextpick.ranking.visitor.gru import BEHAVIOR, ITEM, TIME
from nextpick.records import DAY

NAMES = [
    *("events", "days", "visit_length", "away", "last_is_target", "mainstream", "returning"),
    *(f"visitor_behavior{slot}" for slot in range(BEHAVIOR_SLOTS)),
    *(f"visitor_converts{slot}" for slot in range(BEHAVIOR_SLOTS)),
]
EVENTS, DAYS, VISIT_LENGTH, AWAY, LAST_IS_TARGET, MAINSTREAM, RETURNING, PRODUCTS = range(8)
CONVERTS = PRODUCTS + BEHAVIOR_SLOTS


@kernel
def situation(
    table: np.ndarray,
    catalog: CatalogArrays,
    trends: np.ndarray,
    history: np.ndarray,
    recent: np.ndarray,
    clock: float,
) -> None:
    if not len(history):
        return
    days, visit, last = 1, 0, len(history) - 1
    for event in range(last, 0, -1):
        days += int(history[event, TIME]) // DAY != int(history[event - 1, TIME]) // DAY
        if not visit and history[event, TIME] - history[event - 1, TIME] > VISIT_PAUSE:
            visit = len(history) - event
    mainstream = np.float32(0)
    for product in recent:
        share = (catalog.heat[product, EVER] + 1) / (trends[TOTAL, EVER] + 1)
        mainstream += rough_log2(share * 1e9) / np.float32(len(recent))
    for place in range(table.shape[1]):
        table[EVENTS, place] = rough_log2(1.0 + len(history))
        table[DAYS, place] = rough_log2(1.0 + days)
        table[VISIT_LENGTH, place] = rough_log2(1.0 + (visit or len(history)))
        table[AWAY, place] = rough_log2(1 + max(clock - history[last, TIME], 0) / VISIT_PAUSE)
        table[LAST_IS_TARGET, place] = history[last, BEHAVIOR] == 0
        table[MAINSTREAM, place] = mainstream


@kernel
def own_funnel(table: np.ndarray, catalog: CatalogArrays, history: np.ndarray) -> None:
    """To how many products the visitor gave each behavior, and how many of those the target later.

    For the target itself, that is the share of products that had no other behavior before it.
    """
    leader, marks = catalog.leader, catalog.marks
    products, converted = np.zeros(BEHAVIOR_SLOTS), np.zeros(BEHAVIOR_SLOTS)
    returns = 0
    for event in range(len(history)):
        product = leader[int(history[event, ITEM])]
        slot = min(int(history[event, BEHAVIOR]), BEHAVIOR_SLOTS - 1)
        done = 0 if marks[product] == FREE else marks[product]  # a bit for each slot
        returns += done != 0
        products[slot] += not done >> slot & 1
        if slot == 0 and not done & 1:
            converted[0] += done == 0
            for earlier in range(1, BEHAVIOR_SLOTS):
                converted[earlier] += done >> earlier & 1
        marks[product] = done | 1 << slot
    for event in range(len(history)):
        marks[leader[int(history[event, ITEM])]] = FREE
    table[RETURNING] = rough_log2((returns + 0.5) / (len(history) + 2))
    for slot in range(BEHAVIOR_SLOTS):
        table[PRODUCTS + slot] = rough_log2(1 + products[slot])
        table[CONVERTS + slot] = rough_log2((converted[slot] + 0.2) / (products[slot] + 2))
