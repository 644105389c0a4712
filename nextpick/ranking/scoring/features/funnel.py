"""Features of what other people did with each candidate once they had met it."""

import numpy as np

from nextpick.ranking.catalog.arrays import CatalogArrays
from nextpick.ranking.kernels.compiled import AHEAD, kernel, prefetch
from nextpick.ranking.scoring.features.history import BEHAVIOR_30D, BEHAVIOR_SLOTS
from nextpick.ranking.scoring.features.scales import compress

# The shares of its people who came back to it, who did so at once, and who began their history
# with it; and how long its people's histories are. All are logarithms.
HABITS = ("revisited", "reloaded", "opens_history", "people_activity")
NAMES = ["converts", *HABITS]
CONVERTS, FIRST_HABIT = 0, 1


@kernel
def converts(
    table: np.ndarray,
    own: np.ndarray,
    catalog: CatalogArrays,
    conversions: np.ndarray,
    products: np.ndarray,
) -> None:
    """How often others went on to the target after doing with it what this visitor has done.

    `own` holds the history's features, which tell what that is.
    """
    for slot in range(BEHAVIOR_SLOTS if len(conversions) else 0):
        for place in range(len(products)):
            if own[BEHAVIOR_30D + 2 * slot, place] > 0:
                row = min(catalog.row_of[products[place]], len(conversions) - 1)
                table[CONVERTS, place] += conversions[row, slot]
    compress(table[CONVERTS], 0.01)


@kernel
def habits(
    table: np.ndarray, catalog: CatalogArrays, by_row: np.ndarray, products: np.ndarray
) -> None:
    for place in range(len(products) if len(by_row) else 0):
        ahead = catalog.row_of[products[min(place + 2 * AHEAD, len(products) - 1)]]
        prefetch(by_row, ahead, ahead + 1)
        row = min(catalog.row_of[products[place]], len(by_row) - 1)
        for habit in range(len(HABITS)):
            table[FIRST_HABIT + habit, place] = by_row[row, habit]
