"""Features of what the visitor has done with each candidate."""

import numpy as np

from nextpick.ranking.catalog.arrays import FREE, CatalogArrays
from nextpick.ranking.kernels.compiled import (
    kernel,
    quick_exp2,
    rough_log2,
)
from nextpick.ranking.scoring.features.scales import (
    VISIT_PAUSE,
    compress,
)
from nextpick.ranking.visitor.gru import BEHAVIOR, ITEM, TIME
from nextpick.records import DAY, HOUR

BEHAVIOR_SLOTS = 4  # rarer behaviors are counted with the last
NAMES = [
    *("own_last", "own_recent", "own_1h", "own_1d", "own_7d", "own_count", "own_days"),
    *(f"own_behavior{slot}_{span}" for slot in range(BEHAVIOR_SLOTS) for span in ("1d", "30d")),
    *("own_dwell", "own_since_target", "own_idle", "own_due", "own_newest", "own_oldest"),
]
OWN_LAST, OWN_RECENT, OWN_1H, OWN_1D, OWN_7D, OWN_COUNT, OWN_DAYS = range(7)
BEHAVIOR_1D, BEHAVIOR_30D = map(NAMES.index, ("own_behavior0_1d", "own_behavior0_30d"))
OWN_DWELL, OWN_SINCE_TARGET, OWN_IDLE, OWN_DUE, OWN_NEWEST, OWN_OLDEST = range(
    NAMES.index("own_dwell"), len(NAMES)
)
# What is noted of each candidate on the way back through the history.
DAY_COUNTED, PURCHASE_DAYS, NEWEST_PURCHASE, OLDEST_PURCHASE = range(4)


@kernel
def own_history(table: np.ndarray, catalog: CatalogArrays, history: np.ndarray) -> None:
    """Ages count back from the visitor's last event, so they keep their order when it is old."""
    marks = catalog.marks
    notes = np.zeros((table.shape[1], 4), np.float32)
    open_interest = 1.0  # halves with each purchase that came after an event
    for back in range(len(history)):
        event = len(history) - 1 - back
        if history[event, BEHAVIOR] == 0:
            open_interest = max(open_interest / 2, 1e-6)
        place = marks[int(history[event, ITEM])]
        if place == FREE:
            continue
        age = np.float32(history[len(history) - 1, TIME] - history[event, TIME])
        if table[OWN_DAYS, place] == 0:
            table[OWN_IDLE, place] = 27 - rough_log2(age + 30)
            table[OWN_NEWEST, place] = 1 / (1 + back)
        table[OWN_OLDEST, place] = 1 / (1 + event)
        daily = quick_exp2(-age / DAY)
        table[OWN_LAST, place] += quick_exp2(-1.0 * back)
        table[OWN_RECENT, place] += quick_exp2(-back / 12)
        table[OWN_1H, place] += quick_exp2(-age / HOUR)
        table[OWN_1D, place] += daily
        table[OWN_7D, place] += quick_exp2(-age / (7 * DAY))
        table[OWN_COUNT, place] += 1
        table[OWN_SINCE_TARGET, place] += open_interest
        if back and history[event + 1, TIME] - history[event, TIME] < VISIT_PAUSE:
            table[OWN_DWELL, place] += (history[event + 1, TIME] - history[event, TIME]) / 300
        if notes[place, DAY_COUNTED] != 1 + int(age) // DAY:
            notes[place, DAY_COUNTED] = 1 + int(age) // DAY
            table[OWN_DAYS, place] += 1
        slot = min(int(history[event, BEHAVIOR]), BEHAVIOR_SLOTS - 1)
        table[BEHAVIOR_1D + 2 * slot, place] += daily
        table[BEHAVIOR_30D + 2 * slot, place] += quick_exp2(-age / (30 * DAY))
        if slot == 0 and (
            notes[place, PURCHASE_DAYS] == 0 or age - notes[place, OLDEST_PURCHASE] > DAY / 2
        ):
            if notes[place, PURCHASE_DAYS] == 0:
                notes[place, NEWEST_PURCHASE] = age
            notes[place, PURCHASE_DAYS] += 1
            notes[place, OLDEST_PURCHASE] = age
    for place in range(len(notes)):
        if notes[place, PURCHASE_DAYS] > 1:
            interval = (notes[place, OLDEST_PURCHASE] - notes[place, NEWEST_PURCHASE]) / (
                notes[place, PURCHASE_DAYS] - 1
            )
            table[OWN_DUE, place] = (notes[place, NEWEST_PURCHASE] + DAY) / interval
    for feature in range(OWN_IDLE):
        compress(table[feature], 0.1)
    compress(table[OWN_DUE], 0.1)
