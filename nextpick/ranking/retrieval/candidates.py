"""The table of a list's candidates, gathered from what the sources propose under one mask."""

import numpy as np

from nextpick.ranking.catalog.arrays import FREE, CatalogArrays
from nextpick.ranking.catalog.trends import EVER
from nextpick.ranking.kernels.bits import is_set
from nextpick.ranking.kernels.compiled import TIE_BREAK, kernel

# Its rows: the product, the variant to show, and a bit for each source that proposed it.
PRODUCT, VARIANT, SOURCES = range(3)
# In place of those bits, for a product that only fills the list.
FALLBACK = 0
# The columns of `traits`; see `sources.Source`.
TAPERS, KEEPS_VARIANT = range(2)
BANNED = -2


@kernel
def mark_products(catalog: CatalogArrays, items: np.ndarray, mark: int) -> None:
    leader, marks = catalog.leader, catalog.marks
    for item in items:
        marks[leader[item]] = mark


@kernel
def gather(
    catalog: CatalogArrays,
    allowed: np.ndarray,
    banned: np.ndarray,
    proposals: tuple[np.ndarray, ...],
    quotas: np.ndarray,
    traits: np.ndarray,
) -> np.ndarray:
    """[3, candidates]. Each source has a proposal and a quota; the last source is the fallback."""
    leader, marks, grouped = catalog.leader, catalog.marks, catalog.grouped
    most = 0
    for source in range(len(proposals)):
        most += len(proposals[source]) * min(proposals[source].shape[1], quotas[source])
    found, count = np.empty((3, most), np.int32), 0
    mark_products(catalog, banned, BANNED)
    for source in range(len(proposals)):
        lists, keeps_variant = proposals[source], traits[source, KEEPS_VARIANT]
        bit = 1 << source if source < len(proposals) - 1 else FALLBACK
        for which in range(len(lists)):
            quota = 2 * quotas[source] // (which + 2) if traits[source, TAPERS] else quotas[source]
            for at in range(lists.shape[1]):
                item = lists[which, at]
                if quota == 0 or item < 0:
                    break
                # The bits are in the cache, and for most items they spare the reads from memory.
                has_variants, is_allowed = is_set(grouped, item), is_set(allowed, item)
                if not (has_variants or is_allowed):
                    continue
                product = leader[item] if has_variants else item
                place = marks[product]
                if place == FREE:
                    shown = item if is_allowed else -1
                    if has_variants and (shown < 0 or not keeps_variant):
                        shown = _best_variant(catalog, allowed, product)
                    if shown < 0:
                        continue
                    found[PRODUCT, count], found[VARIANT, count] = product, shown
                    found[SOURCES, count], marks[product] = bit, count
                    count += 1
                    quota -= 1
                elif place != BANNED and bit != FALLBACK:
                    quota -= not keeps_variant
                    found[SOURCES, place] |= bit
    mark_products(catalog, banned, FREE)
    candidates = np.empty((3, count), np.int32)
    for place in range(count):
        marks[found[PRODUCT, place]] = FREE
        for row in range(3):
            candidates[row, place] = found[row, place]
    return candidates


@kernel
def _best_variant(catalog: CatalogArrays, allowed: np.ndarray, product: int) -> int:
    """The most visited of the allowed variants, or -1."""
    shown, highest, item = -1, -1.0, product
    while True:
        heat = (catalog.heat[item, EVER] + 1) * (1 + catalog.hashes[item] * TIE_BREAK)
        if heat > highest and is_set(allowed, item):
            shown, highest = item, heat
        item = catalog.next_variant[item]
        if item == product:
            return shown
