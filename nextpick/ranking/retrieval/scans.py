"""Going through every allowed product, where a filter leaves too few for an index to find."""

import numpy as np

from nextpick.ranking.catalog.arrays import FREE, CatalogArrays
from nextpick.ranking.catalog.trends import EVER, FORTNIGHT, SCALE
from nextpick.ranking.kernels.bits import ONE, SPARE, is_set, spell_out
from nextpick.ranking.kernels.compiled import TIE_BREAK, best, kernel, prefetch, prefetch_line
from nextpick.ranking.kernels.matmul import CODES_AT_ONCE, dot_codes
from nextpick.ranking.retrieval.candidates import BANNED, mark_products

# So little is done with a row that memory answers in time only if it is asked this many earlier.
FAR_AHEAD = 160
LANES_EACH = 16  # for each item wanted; with more, a shortlist is shorter and slower to draw up
LOWEST = np.iinfo(np.int32).min


@kernel
def open_products(
    catalog: CatalogArrays, allowed: np.ndarray, size: int, banned: np.ndarray
) -> np.ndarray:
    """Every product that is not banned and has one of the `size` allowed items."""
    leader, marks, grouped = catalog.leader, catalog.marks, catalog.grouped
    # An item with no variants is its own product, which spares two reads from memory.
    lone, variants = np.empty(len(allowed), np.uint64), np.uint64(0)
    for at in range(len(allowed)):
        lone[at] = allowed[at] & ~grouped[at]
        variants |= allowed[at] & grouped[at]
    for item in banned:
        lone[item >> 6] &= ~(ONE << np.uint64(item & 63))
    products = np.empty(size + SPARE, np.int32)
    first = count = end = spell_out(lone, products, 0)
    if variants:
        for at in range(len(allowed)):
            lone[at] = allowed[at] & grouped[at]
        end = spell_out(lone, products, first)
    mark_products(catalog, banned, BANNED)
    for at in range(first, end):
        product = leader[products[at]]
        if marks[product] == FREE:
            products[count], marks[product] = product, BANNED
            count += 1
    mark_products(catalog, banned, FREE)
    for at in range(first, count):
        marks[products[at]] = FREE
    return products[:count]


@kernel
def open_new_products(
    catalog: CatalogArrays, allowed: np.ndarray, banned: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """As `open_products`, among a few `items`, and only those that the model lacks."""
    leader, marks = catalog.leader, catalog.marks
    products, count = np.empty(len(items), np.int32), 0
    mark_products(catalog, banned, BANNED)
    for item in items:
        product = leader[item]
        is_new = catalog.row_of[product] >= len(catalog.vectors)
        if is_new and marks[product] == FREE and is_set(allowed, item):
            products[count], marks[product] = product, BANNED
            count += 1
    mark_products(catalog, banned, FREE)
    mark_products(catalog, products[:count], FREE)
    return products[:count]


@kernel
def nearest(
    catalog: CatalogArrays,
    codes: np.ndarray,
    steps: np.ndarray,
    items: np.ndarray,
    query: np.ndarray,
    count: int,
) -> np.ndarray:
    """Scores every one of `items`. The GRU's vectors in 8 bits are a quarter of the reading."""
    new_vectors, row_of = catalog.new_vectors, catalog.row_of
    scaled, unit = np.zeros(len(query) + -len(query) % CODES_AT_ONCE, np.int16), 1e-30
    for at in range(len(query)):
        unit = max(unit, abs(query[at] * steps[at]) / 2**12)
    for at in range(len(query)):
        scaled[at] = round(query[at] * steps[at] / unit)
    if min(len(items), len(codes)) > LANES_EACH * count > 0:
        items = _shortlist(codes, scaled, items, count)
    scores = np.empty(len(items))
    for place in range(len(items)):
        ahead, row = items[min(place + FAR_AHEAD, len(items) - 1)], items[place]
        prefetch(codes, ahead, ahead + 1)
        if row >= len(codes):
            row = row_of[row]
        if row < len(codes):
            whole = np.int32(0)  # numba would widen it to 64 bits, which halves the SIMD lanes
            for at in range(len(query)):
                whole = np.int32(whole + np.int32(codes[row, at]) * np.int32(scaled[at]))
            scores[place] = whole * unit
        else:
            total = np.float32(0)
            for at in range(len(query)):
                total += new_vectors[row - len(codes), at] * query[at]
            # With no attributes either, nothing speaks for an item: it comes last.
            tie_break = catalog.hashes[row] * TIE_BREAK
            scores[place] = total + tie_break if total else 1e4 * (tie_break - 1)
    return _best_items(items, scores, count)


@kernel
def _shortlist(codes: np.ndarray, weights: np.ndarray, items: np.ndarray, count: int) -> np.ndarray:
    """The best `count` of the items that are rows of `codes`, hardly more, and all that are not."""
    # The zeros that pad `weights` meet the following rows, which the table's last do not have.
    rows = max(len(codes) - (len(weights) - 1) // codes.shape[1], 0)
    scores, last = np.zeros(len(items), np.int32), len(items) - 1
    for first in range(0, len(weights) if rows else 0, CODES_AT_ONCE):
        for place in range(len(items)):
            prefetch_line(codes, items[np.uint64(min(place + FAR_AHEAD, last))], first)
            scores[place] += dot_codes(codes, min(items[place], rows - 1), weights, first)
    # The items are dealt out to lanes. If `count` of the lanes reach a score, so many items do.
    peaks, has_others = np.full(LANES_EACH * count, LOWEST, np.int32), False
    for start in range(0, len(items), len(peaks)):
        dealt, their_scores = items[start : start + len(peaks)], scores[start:]
        for lane in range(len(dealt)):
            score = their_scores[lane]
            peaks[lane] = max(peaks[lane], score if dealt[lane] < rows else np.int32(LOWEST))
            has_others |= dealt[lane] >= rows
    floor, kept, size = _reached_by(peaks, count), np.empty(len(items), np.int32), 0
    for lane in range(len(peaks)):
        for place in range(lane, len(items) if peaks[lane] >= floor else 0, len(peaks)):
            if scores[place] >= floor and items[place] < rows:
                kept[size], size = items[place], size + 1
    for place in range(len(items) if has_others else 0):
        if items[place] >= rows:
            kept[size], size = items[place], size + 1
    return kept[:size]


@kernel
def _reached_by(values: np.ndarray, count: int) -> int:
    """The highest int32 that `count` values reach. Unlike a heap's, these loops are vectorised."""
    floor = LOWEST
    for bit in range(31, -1, -1):
        higher, reaching = np.int32(floor + (1 << bit)), np.int32(0)
        for at in range(len(values)):
            reaching = np.int32(reaching + (values[at] >= higher))
        floor += int(reaching >= count) << bit
    return floor


@kernel
def hottest(
    catalog: CatalogArrays, trends: np.ndarray, products: np.ndarray, count: int
) -> np.ndarray:
    """Those that have drawn most people, of late and ever."""
    heat, hashes, scores = catalog.heat, catalog.hashes, np.zeros(len(products))
    lately, ever = trends[SCALE, FORTNIGHT], trends[SCALE, EVER]
    for place in range(len(products)):
        ahead, item = products[min(place + FAR_AHEAD, len(products) - 1)], products[place]
        prefetch_line(heat, ahead, 0)
        prefetch_line(hashes, ahead, 0)
        while True:
            scores[place] += heat[item, FORTNIGHT] * lately + heat[item, EVER] * ever
            item = catalog.next_variant[item] if is_set(catalog.grouped, item) else item
            if item == products[place]:
                break
        scores[place] = (scores[place] + 1e-9) * (1 + hashes[item] * TIE_BREAK)
    return _best_items(products, scores, count)


@kernel
def _best_items(items: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    chosen = best(scores, count)
    for place in range(len(chosen)):
        chosen[place] = items[chosen[place]]
    return chosen
