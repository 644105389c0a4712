"""Features from the GRU's and MBCCL's vectors."""

import numpy as np

from nextpick.ranking.compiled import AHEAD, kernel, prefetch, rough_log2
from nextpick.ranking.features.layout import (
    GRU,
    MBCCL,
    SPAN_WEIGHTS,
    compress,
)
from nextpick.ranking.model import Taste
from nextpick.ranking.shelf import Shelf
from nextpick.ranking.steps import BEHAVIOR


@kernel
def by_gru(
    table: np.ndarray,
    shelf: Shelf,
    audience: np.ndarray,
    products: np.ndarray,
    recent: np.ndarray,
    query: np.ndarray,
) -> None:
    vectors, new_vectors, row_of = shelf.vectors, shelf.new_vectors, shelf.row_of
    last, lately = np.zeros(len(query), np.float32), np.zeros(len(query), np.float32)
    weight = np.float32(1e-9)
    for back in range(min(len(recent), 8)):
        row = row_of[recent[back]]
        vector = vectors[row] if row < len(vectors) else new_vectors[row - len(vectors)]
        energy = np.float32(1e-9)
        for at in range(len(query)):
            energy += vector[at] * vector[at]
        scale = np.float32(1) / np.sqrt(energy)
        weight += SPAN_WEIGHTS[back, 1]
        for at in range(len(query)):
            last[at] += vector[at] * scale * SPAN_WEIGHTS[back, 0]
            lately[at] += vector[at] * scale * SPAN_WEIGHTS[back, 1]
    highest = np.float32(-np.inf)
    for place in range(len(products)):
        ahead = row_of[products[min(place + AHEAD, len(products) - 1)]]
        prefetch(vectors, ahead, ahead + 1)
        row = row_of[products[place]]
        vector = vectors[row] if row < len(vectors) else new_vectors[row - len(vectors)]
        logit = like_last = like_lately = energy = np.float32(0)
        for at in range(len(query)):
            logit += vector[at] * query[at]
            like_last += vector[at] * last[at]
            like_lately += vector[at] * lately[at]
            energy += vector[at] * vector[at]
        scale = np.float32(1) / np.sqrt(energy + np.float32(1e-9))
        table[GRU, place], highest = logit, max(highest, logit)
        table[GRU + 1, place] = like_last * scale
        table[GRU + 2, place] = like_lately * scale / weight
        table[GRU + 3, place] = audience[row] if row < len(audience) else 0
    total = np.float32(0)
    for place in range(len(products)):
        total += np.exp(table[GRU, place] - highest)
    spread, last_audience = np.log(total), np.float32(0)
    if len(recent) and row_of[recent[0]] < len(audience):
        last_audience = rough_log2(1 + audience[row_of[recent[0]]])
    for place in range(len(products)):
        table[GRU, place] -= highest + spread
        table[GRU + 4, place], table[GRU + 5, place] = spread, last_audience
    compress(table[GRU + 3], 1.0)


@kernel
def by_mbccl(
    table: np.ndarray,
    shelf: Shelf,
    taste: Taste,
    products: np.ndarray,
    recent: np.ndarray,
    history: np.ndarray,
    taste_row: int,
) -> None:
    """Standardised within the list: their scale changes from one training to the next."""
    items, row_of = taste.items, shelf.row_of
    folded = np.zeros(items.shape[1], np.float32)
    for back in range(len(recent)):
        row = row_of[recent[back]]
        if row < len(items):
            behavior = int(history[len(history) - 1 - back, BEHAVIOR])
            weight = SPAN_WEIGHTS[back, 2] * taste.behavior_weights[behavior]
            for at in range(len(folded)):
                folded[at] += weight * items[row, at]
    learned = taste.users[taste_row] if taste_row >= 0 else folded
    for place in range(len(products)):
        ahead = row_of[products[min(place + AHEAD, len(products) - 1)]]
        prefetch(items, ahead, ahead + 1)
        row = row_of[products[place]]
        if row < len(items):
            own = lately = np.float32(0)
            for at in range(len(folded)):
                own += items[row, at] * learned[at]
                lately += items[row, at] * folded[at]
            table[MBCCL, place], table[MBCCL + 1, place] = own, lately
    for feature in range(MBCCL, MBCCL + 2):
        values, mean, variance = table[feature], np.float32(0), np.float32(1e-12)
        for place in range(len(values)):
            mean += values[place] / np.float32(len(values))
        for place in range(len(values)):
            values[place] -= mean
            variance += values[place] * values[place] / np.float32(len(values))
        for place in range(len(values)):
            values[place] /= np.sqrt(variance)
