"""How an event becomes a step of the GRU. Training and serving both follow this file."""

import numpy as np

# Upper edges, in seconds, of the pauses that the GRU tells apart.
PAUSE_EDGES = np.array([0.5, 10, 30, 90, 300, 1_800, 21_600, 129_600, 604_800, 2_592_000])
# One more for longer pauses, and one for a visitor's first event.
PAUSES = len(PAUSE_EDGES) + 2
RESTART = 64
LONGEST_WINDOW = 2 * RESTART


def window_start(events: int) -> int:
    """Where the GRU starts reading a history.

    It moves only at fixed counts, so that a cached state and a replay read the same events.
    """
    return max(events // RESTART - 1, 0) * RESTART
