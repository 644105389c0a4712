"""The table of every feature of every candidate: [features, candidates].

Each group names its features, and its kernel fills those rows. A model stores the names, so
features may be added or moved.
"""

import numpy as np

from nextpick.ranking.catalog.arrays import FREE, CatalogArrays
from nextpick.ranking.kernels.compiled import kernel, prefetch
from nextpick.ranking.model_parts import Codes, Neighbours
from nextpick.ranking.scoring.features import (
    attributes,
    content,
    context,
    funnel,
    gru,
    mbccl,
    trending,
)
from nextpick.ranking.scoring.features import history as history_features
from nextpick.ranking.scoring.features import neighbours as neighbour_features
from nextpick.ranking.scoring.features.neighbours import (
    AMONG_TARGETS,
    FROM_TARGETS,
    linked_to_targets,
)
from nextpick.ranking.scoring.features.scales import SPAN_LENGTH
from nextpick.ranking.visitor.gru import ITEM

GROUPS = {
    "history": history_features.NAMES,
    "trending": trending.NAMES,
    "attributes": attributes.NAMES,
    "content": content.NAMES,
    "neighbours": neighbour_features.NAMES,
    "gru": gru.NAMES,
    "mbccl": mbccl.NAMES,
    "funnel": funnel.NAMES,
    "context": context.NAMES,
}
FEATURES = [name for names in GROUPS.values() for name in names]
FEATURE_COUNT = len(FEATURES)


def rows_of(group: str) -> slice:
    first = FEATURES.index(GROUPS[group][0])
    return slice(first, first + len(GROUPS[group]))


HISTORY, TRENDING, ATTRIBUTES, CONTENT, NEIGHBOURS, GRU, MBCCL, FUNNEL, CONTEXT = map(
    rows_of, GROUPS
)


@kernel
def feature_table(
    catalog: CatalogArrays,
    neighbours: Neighbours,
    target_neighbours: Neighbours,
    codes: Codes,
    behavior_weights: np.ndarray,
    audience: np.ndarray,
    conversions: np.ndarray,
    habits: np.ndarray,
    trends: np.ndarray,
    products: np.ndarray,
    history: np.ndarray,
    query: np.ndarray,
    taste: np.ndarray,
    clock: float,
) -> np.ndarray:
    table = np.zeros((FEATURE_COUNT, len(products)), np.float32)
    recent = np.empty(min(len(history), SPAN_LENGTH), np.int32)  # products, the newest first
    for back in range(len(recent)):
        recent[back] = catalog.leader[int(history[len(history) - 1 - back, ITEM])]
        row = catalog.row_of[recent[back]]
        prefetch(codes.taste, row, row + 1)
        prefetch(catalog.tokens, recent[back], recent[back] + 1)
        prefetch(catalog.heat, recent[back], recent[back] + 1)
        if row < len(neighbours.starts) - 1:
            prefetch(neighbours.rows, neighbours.starts[row], neighbours.starts[row + 1])
            prefetch(neighbours.links, neighbours.starts[row], neighbours.starts[row + 1])
    for place in range(len(products)):
        product = products[place]
        prefetch(catalog.heat, product, product + 1)
        prefetch(catalog.tokens, product, product + 1)
        prefetch(catalog.next_variant, product, product + 1)
        prefetch(catalog.hashes, product, product + 1)
        prefetch(catalog.row_of, product, product + 1)
        prefetch(audience, product, product + 1)
    _mark_variants(catalog, products, True)
    history_features.own_history(table[HISTORY], catalog, history)
    links = table[NEIGHBOURS]
    neighbour_features.linked(links, catalog, neighbours, recent)
    if len(query) and len(target_neighbours.rows):
        linked_to_targets(links[FROM_TARGETS:], catalog, neighbours, history)
        linked_to_targets(links[AMONG_TARGETS:], catalog, target_neighbours, history)
    _mark_variants(catalog, products, False)
    trending.shares_and_age(table[TRENDING], catalog, trends, products, clock)
    attributes.alike(table[ATTRIBUTES], catalog, products, recent, history)
    content.by_content(table[CONTENT], catalog, products, recent)
    if len(query):
        funnel.converts(table[FUNNEL], table[HISTORY], catalog, conversions, products)
        funnel.habits(table[FUNNEL], catalog, habits, products)
        gru.by_gru(table[GRU], catalog, codes, audience, products, recent, query)
        mbccl.by_mbccl(
            table[MBCCL], catalog, codes, behavior_weights, products, recent, history, taste
        )
    context.situation(table[CONTEXT], catalog, trends, history, recent, clock)
    context.own_funnel(table[CONTEXT], catalog, history)
    return table


@kernel
def _mark_variants(catalog: CatalogArrays, products: np.ndarray, with_place: bool) -> None:
    """Marking them all spares each reader the way over the leader."""
    marks, next_variant = catalog.marks, catalog.next_variant
    for place in range(len(products)):
        item = products[place]
        while True:
            marks[item], item = place if with_place else FREE, next_variant[item]
            if item == products[place]:
                break
