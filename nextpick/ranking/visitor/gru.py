"""The GRU, one event at a time. Training encodes its events by the same constants."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from nextpick.ranking.kernels.compiled import kernel, prefetch
from nextpick.ranking.kernels.matmul import add_matmul

# The columns of a history: float64, since float32 cannot hold a Unix time to the second.
ITEM, BEHAVIOR, TIME, RATING, ARRIVAL, QUANTITY = range(6)
# Upper edges, in seconds, of the pauses that the GRU tells apart.
PAUSE_EDGES = np.array([0.5, 10, 30, 90, 300, 1_800, 21_600, 129_600, 604_800, 2_592_000])
# One more for longer pauses, and one for a visitor's first event.
PAUSES = len(PAUSE_EDGES) + 2
RESTART = 64
LONGEST_WINDOW = 2 * RESTART
# What a step leaves of each of the decayed sums of items that bypass the cell.
POOL_DECAYS = np.array([0.5 ** (1 / 2), 0.5 ** (1 / 16)], np.float32)
POOLS = len(POOL_DECAYS)
# Item vectors are scaled to one length. One shorter than this says nothing, and stays short.
SHORTEST_ITEM = 1e-3


class Gru(NamedTuple):
    behaviors: np.ndarray  # [behaviors, width]
    pauses: np.ndarray  # [PAUSES, width]
    rating: np.ndarray  # [1, width]
    rating_scale: np.ndarray  # [1, 2]: mean and spread
    user_tokens: np.ndarray  # [tokens, hidden]
    from_input: np.ndarray  # [width, 3 * hidden]: the reset, update and new gates, as in torch
    from_state: np.ndarray  # [hidden, 3 * hidden]
    biases: np.ndarray  # [2, 3 * hidden]
    head: np.ndarray  # [hidden, width]
    inner: np.ndarray  # [hidden + width, 2 * width]
    inner_bias: np.ndarray  # [1, 2 * width]
    outer: np.ndarray  # [2 * width, width]
    extras: np.ndarray  # [2 + POOLS, width]: the head's bias, and the shortcuts' weights


@register_jitable
def window_start(events: int) -> int:
    """Where the GRU starts reading a history.

    It moves only at fixed counts, so that a cached state and a replay read the same events.
    """
    return max(events // RESTART - 1, 0) * RESTART


@kernel
def _affine(inputs: np.ndarray, matrix: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for at in range(len(bias)):
            out[row, at] = bias[at]
    add_matmul(inputs, matrix, out)


@kernel
def _tanh(value: float) -> np.float32:
    """A continued fraction, within 1e-4: unlike the C library's, it is vectorised."""
    f = np.float32
    x = min(max(f(value), f(-4.97)), f(4.97))
    s = x * x
    return (
        x
        * (f(135135) + s * (f(17325) + s * (f(378) + s)))
        / (f(135135) + s * (f(62370) + s * (f(3150) + s * f(28))))
    )


@kernel
def step_gates(
    heard: np.ndarray, recalled: np.ndarray, before: np.ndarray, after: np.ndarray
) -> None:
    """One step, from the products of the input and the state. Leaves the gates in `heard`."""
    hidden, half = len(before), np.float32(0.5)
    for at in range(2 * hidden):
        heard[at] = half + half * _tanh(half * (heard[at] + recalled[at]))
    update, new, echo = heard[hidden:], heard[2 * hidden :], recalled[2 * hidden :]
    for at in range(hidden):
        new[at] = _tanh(new[at] + heard[at] * echo[at])
    for at in range(hidden):
        after[at] = new[at] + update[at] * (before[at] - new[at])


@kernel
def advance(
    gru: Gru,
    vectors: np.ndarray,
    new_vectors: np.ndarray,
    row_of: np.ndarray,
    history: np.ndarray,
    first: int,
    before: np.ndarray,
) -> np.ndarray:
    """Read `history[first:]`. A memory is the hidden state, the pools, and the next query."""
    hidden, width = gru.head.shape
    memory = np.zeros(hidden + (POOLS + 1) * width, np.float32)
    state, pools, query = (
        memory[:hidden].reshape(1, hidden),
        memory[hidden:-width].reshape(POOLS, width),
        memory[-width:],
    )
    signals = np.empty((len(history) - first, width), np.float32)
    joined = np.zeros(hidden + width, np.float32)
    item = joined[hidden:]
    for at in range(len(before)):
        memory[at] = before[at]
    for step in range(first, len(history)):
        row = row_of[int(history[step, ITEM])]
        prefetch(vectors, row, row + 1)
    for step in range(first, len(history)):
        row = row_of[int(history[step, ITEM])]
        vector = vectors[row] if row < len(vectors) else new_vectors[row - len(vectors)]
        energy = np.float32(0)
        for at in range(width):
            energy += vector[at] * vector[at]
        scale = np.float32(1 / np.sqrt(energy / width + 1e-6))
        pause = PAUSES - 1
        if step:
            pause = 0
            for edge in PAUSE_EDGES:
                pause += edge < history[step, TIME] - history[step - 1, TIME]
        rating = (history[step, RATING] - gru.rating_scale[0, 0]) / gru.rating_scale[0, 1]
        liking = np.float32(0 if np.isnan(rating) else min(max(rating, -3), 3))
        behavior = int(history[step, BEHAVIOR])
        for at in range(width):
            item[at] = vector[at] * scale
            context = gru.behaviors[behavior, at] + gru.pauses[pause, at]
            signals[step - first, at] = item[at] + context + liking * gru.rating[0, at]
        for pool in range(POOLS):
            for at in range(width):
                pools[pool, at] = pools[pool, at] * POOL_DECAYS[pool] + item[at]
    heard = np.empty((len(signals), 3 * hidden), np.float32)
    recalled, units = np.empty((1, 3 * hidden), np.float32), np.empty((1, 2 * width), np.float32)
    _affine(signals, gru.from_input, gru.biases[0], heard)
    for step in range(len(heard)):
        _affine(state, gru.from_state, gru.biases[1], recalled)
        step_gates(heard[step], recalled[0], state[0], state[0])
    for at in range(hidden):
        joined[at] = state[0, at]
    _affine(joined.reshape(1, -1), gru.inner, gru.inner_bias[0], units)
    for at in range(2 * width):
        units[0, at] = max(units[0, at], np.float32(0))
    _affine(state, gru.head, gru.extras[0], query.reshape(1, -1))
    add_matmul(units, gru.outer, query.reshape(1, -1))
    for at in range(width):
        query[at] += item[at] * gru.extras[1, at]
    steps = len(history) - window_start(len(history))
    for pool in range(POOLS):
        decay = POOL_DECAYS[pool]
        scale = np.float32(np.sqrt((1 - decay) / (1 - decay ** (steps + 1))))
        for at in range(width):
            query[at] += pools[pool, at] * scale * gru.extras[2 + pool, at]
    return memory
