"""The neighbours that a warm start keeps from the live version, rather than count them again."""

from typing import NamedTuple

import numpy as np

from nextpick.ranking.kernels.compiled import kernel
from nextpick.ranking.model_parts import Neighbours
from nextpick_trainer.data.log import Log

# A row is counted again whenever its audience passes a power of this.
GROWTH = 1.25
NO_LINKS = np.zeros((0, 0), np.float32)


class Earlier(NamedTuple):
    """What the live version counted."""

    table: Neighbours  # in its own numbering
    rows: np.ndarray  # [rows]: each one's number there, or -1
    seen: np.ndarray  # [events]: those that it was counted from


class Carried(NamedTuple):
    source: np.ndarray  # [rows]: the earlier row whose neighbours it keeps, or -1
    number: np.ndarray  # [earlier rows]: each one's row now, or -1
    table: Neighbours


def carry_over(log: Log, first: np.ndarray, earlier: Earlier | None) -> Carried:
    """`first` marks the events that count. Nothing is kept of a table that has no rows."""
    source = np.full(log.row_count, -1, np.int32)
    if earlier is None or not len(earlier.table.rows):
        return Carried(source, source[:0], Neighbours(source[:0].astype(int), source[:0], NO_LINKS))
    number = np.full(len(earlier.table.starts) - 1, -1, np.int32)
    number[earlier.rows[earlier.rows >= 0]] = np.flatnonzero(earlier.rows >= 0)
    row, is_new = log.row[first], ~earlier.seen[first]
    now, added = (np.bincount(rows, minlength=log.row_count) for rows in (row, row[is_new]))
    before, after = (np.log(people + 0.5) // np.log(GROWTH) for people in (now - added, now))
    is_kept = before == after
    # What leads up to a newcomer must come to list it, however many people it had before.
    is_newcomer = (added > 1) & (2 * added > now)
    is_kept[row[np.flatnonzero(is_new & is_newcomer[row]) - 1]] = False
    source[is_kept] = earlier.rows[is_kept]
    return Carried(source, number, earlier.table)


@kernel
def copy_carried(carried: Carried, row: int, rows: np.ndarray, links: np.ndarray) -> int:
    """Fills in the row's strongest neighbours that are still rows, and returns how many."""
    table, source, size = carried.table, carried.source[row], 0
    for at in range(table.starts[source], table.starts[source + 1]):
        other = carried.number[table.rows[at]]
        if other >= 0 and size < len(rows):
            rows[size] = other
            for link in range(links.shape[1]):
                links[size, link] = table.links[at, link]
            size += 1
    return size
