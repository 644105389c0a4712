"""Scoring every candidate by every source: a table of [features, candidates]."""

import numpy as np

from nextpick.ranking.compiled import AHEAD, kernel, prefetch, rough_log2
from nextpick.ranking.feature_names import BEHAVIOR_SLOTS, FEATURE_COUNT, FEATURES, LINKS, span_of
from nextpick.ranking.model import Neighbours, Taste
from nextpick.ranking.shelf import FREE, NO_TOKEN, PROFILES, Shelf
from nextpick.ranking.steps import BEHAVIOR, ITEM, TIME
from nextpick.ranking.trends import EVER, FIRST_SEEN, STANDS_IN
from nextpick.records import DAY, HOUR

OWN, TREND, ALIKE, LINKED, GRU, MBCCL, CONTEXT = (
    span_of(group).start
    for group in ("history", "trending", "attributes", "neighbours", "gru", "mbccl", "context")
)
OWN_DAYS, OWN_DWELL, OWN_SINCE_TARGET, OWN_IDLE, OWN_DUE = (
    FEATURES.index(f"own_{name}") for name in ("days", "dwell", "since_target", "idle", "due")
)
LINK_COUNT = len(LINKS)
# The weight of the item so many events back, for the spans "last", "recent" and "long".
RECENT = 24
SPAN_WEIGHTS = (0.5 ** (np.arange(RECENT)[:, None] / [0.01, 1.5, 10])).astype(np.float32).round(6)
# A trend is trusted over its stand-in once it rests on more events than this.
QUIET = 50.0
VISIT_PAUSE = HOUR / 2


@kernel
def describe(
    shelf: Shelf,
    neighbours: Neighbours,
    taste: Taste,
    audience: np.ndarray,
    trends: np.ndarray,
    products: np.ndarray,
    history: np.ndarray,
    query: np.ndarray,
    taste_row: int,
    clock: float,
) -> np.ndarray:
    table = np.zeros((FEATURE_COUNT, len(products)), np.float32)
    recent = np.empty(min(len(history), RECENT), np.int32)  # products, the newest first
    for back in range(len(recent)):
        recent[back] = shelf.leader[int(history[len(history) - 1 - back, ITEM])]
        row = shelf.row_of[recent[back]]
        if row < len(neighbours.starts) - 1:
            prefetch(neighbours.rows, neighbours.starts[row], neighbours.starts[row + 1])
            prefetch(neighbours.links, neighbours.starts[row], neighbours.starts[row + 1])
    for place in range(len(products)):
        product = products[place]
        shelf.marks[product] = place
        prefetch(shelf.heat, product, product + 1)
        prefetch(shelf.tokens, product, product + 1)
        prefetch(shelf.next_variant, product, product + 1)
        prefetch(shelf.hashes, product, product + 1)
        prefetch(shelf.row_of, product, product + 1)
        prefetch(audience, product, product + 1)
    _own_history(table, shelf, history)
    _neighbours(table, shelf, neighbours, recent)
    for product in products:
        shelf.marks[product] = FREE
    _trends(table, shelf, trends, products, clock)
    _attributes(table, shelf, products, recent, history)
    if len(query):
        _gru(table, shelf, audience, products, recent, query)
        _mbccl(table, shelf, taste, products, recent, history, taste_row)
    _context(table, shelf, trends, history, recent, clock)
    return table


@kernel
def _compress(values: np.ndarray, unit: float) -> None:
    """log2(1 + value / unit), in place."""
    scale = np.float32(1 / unit)
    for place in range(len(values)):
        values[place] = rough_log2(np.float32(1) + values[place] * scale)


@kernel
def _own_history(table: np.ndarray, shelf: Shelf, history: np.ndarray) -> None:
    """Ages count back from the visitor's last event, so they keep their order when it is old."""
    leader, marks = shelf.leader, shelf.marks
    # For each candidate: the last day counted, its purchase days, and the newest and oldest's age.
    notes = np.zeros((table.shape[1], 4), np.float32)
    open_interest = 1.0  # halves with each purchase that came after an event
    for back in range(len(history)):
        event = len(history) - 1 - back
        if history[event, BEHAVIOR] == 0:
            open_interest = max(open_interest / 2, 1e-6)
        place = marks[leader[int(history[event, ITEM])]]
        if place == FREE:
            continue
        age = np.float32(history[len(history) - 1, TIME] - history[event, TIME])
        if table[OWN_DAYS, place] == 0:
            table[OWN_IDLE, place] = 27 - rough_log2(age + 30)
        daily = np.exp2(-age / DAY)
        table[OWN, place] += np.exp2(-1.0 * back)
        table[OWN + 1, place] += np.exp2(-back / 12)
        table[OWN + 2, place] += np.exp2(-age / HOUR)
        table[OWN + 3, place] += daily
        table[OWN + 4, place] += np.exp2(-age / (7 * DAY))
        table[OWN + 5, place] += 1
        table[OWN_SINCE_TARGET, place] += open_interest
        if back and history[event + 1, TIME] - history[event, TIME] < VISIT_PAUSE:
            table[OWN_DWELL, place] += (history[event + 1, TIME] - history[event, TIME]) / 300
        if notes[place, 0] != 1 + age // DAY:
            notes[place, 0] = 1 + age // DAY
            table[OWN_DAYS, place] += 1
        slot = min(int(history[event, BEHAVIOR]), BEHAVIOR_SLOTS - 1)
        table[OWN_DAYS + 1 + 2 * slot, place] += daily
        table[OWN_DAYS + 2 + 2 * slot, place] += np.exp2(-age / (30 * DAY))
        if slot == 0 and (notes[place, 1] == 0 or age - notes[place, 3] > DAY / 2):
            if notes[place, 1] == 0:
                notes[place, 2] = age
            notes[place, 1] += 1
            notes[place, 3] = age
    for place in range(len(notes)):
        if notes[place, 1] > 1:
            interval = (notes[place, 3] - notes[place, 2]) / (notes[place, 1] - 1)
            table[OWN_DUE, place] = (notes[place, 2] + DAY) / interval
    for feature in range(OWN, OWN_IDLE):
        _compress(table[feature], 0.1)
    _compress(table[OWN_DUE], 0.1)


@kernel
def _neighbours(
    table: np.ndarray, shelf: Shelf, neighbours: Neighbours, recent: np.ndarray
) -> None:
    leader, marks = shelf.leader, shelf.marks
    starts, rows, links = neighbours
    sums = np.zeros((table.shape[1], 3, LINK_COUNT), np.float32)
    for back in range(len(recent)):
        row = shelf.row_of[recent[back]]
        if row >= len(starts) - 1:
            continue
        for entry in range(starts[row], starts[row + 1]):
            place = marks[leader[rows[entry]]]
            if place != FREE:
                for span in range(3):
                    for link in range(LINK_COUNT):
                        sums[place, span, link] += SPAN_WEIGHTS[back, span] * links[entry, link]
    for span in range(3):
        for link in range(LINK_COUNT):
            values = table[LINKED + span * LINK_COUNT + link]
            for place in range(len(values)):
                values[place] = sums[place, span, link]
            _compress(values, 0.004)


@kernel
def _trends(
    table: np.ndarray, shelf: Shelf, trends: np.ndarray, products: np.ndarray, clock: float
) -> None:
    """Each product's share of the shop's events; a quiet trend leans on a slower one."""
    heat, next_variant = shelf.heat, shelf.next_variant
    for place in range(len(products)):
        item = products[place]
        while True:
            for column in range(FIRST_SEEN):
                table[TREND + column, place] += heat[item, column] * trends[2, column]
            if heat[item, EVER] > 0:
                age = clock - heat[item, FIRST_SEEN]
                table[TREND + FIRST_SEEN, place] = max(age, table[TREND + FIRST_SEEN, place])
            item = next_variant[item]
            if item == products[place]:
                break
    for column in range(FIRST_SEEN):
        shares, slower = table[TREND + column], table[TREND + max(STANDS_IN[column], 0)]
        scale = np.float32(1 / (trends[0, column] * trends[2, column] + QUIET))
        for place in range(len(shares)):
            prior = np.float32(0.3) if column == EVER else np.float32(QUIET) * slower[place]
            shares[place] = (shares[place] + prior) * scale
    for column in range(FIRST_SEEN):
        _compress(table[TREND + column], 1e-9)
    _compress(table[TREND + FIRST_SEEN], HOUR)


@kernel
def _attributes(
    table: np.ndarray, shelf: Shelf, products: np.ndarray, recent: np.ndarray, history: np.ndarray
) -> None:
    """The cosine between weighted tokens, averaged over each span and over recent purchases."""
    tokens, weights, profile = shelf.tokens, shelf.token_weights, shelf.token_marks
    totals = np.zeros(PROFILES, np.float32)
    for back in range(len(recent)):
        energy = np.float32(1e-9)
        for token in tokens[recent[back]]:
            if token != NO_TOKEN:
                energy += weights[token]
        for span in range(PROFILES):
            weight = SPAN_WEIGHTS[back, min(span, 2)]
            totals[span] += weight
            if span < 3 or history[len(history) - 1 - back, BEHAVIOR] == 0:
                for token in tokens[recent[back]]:
                    if token != NO_TOKEN:
                        profile[token, span] += weights[token] * weight / np.sqrt(energy)
    for place in range(len(products) if len(recent) else 0):
        energy = np.float32(1e-9)
        for at in range(tokens.shape[1]):
            token = tokens[products[place], at]
            if token == NO_TOKEN:
                break
            energy += weights[token]
            for span in range(PROFILES):
                table[ALIKE + span, place] += profile[token, span]
        for span in range(PROFILES):
            table[ALIKE + span, place] /= np.sqrt(energy) * totals[span]
    for product in recent:
        for token in tokens[product]:
            for span in range(PROFILES if token != NO_TOKEN else 0):
                profile[token, span] = 0


@kernel
def _gru(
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
    _compress(table[GRU + 3], 1.0)


@kernel
def _mbccl(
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


@kernel
def _context(
    table: np.ndarray,
    shelf: Shelf,
    trends: np.ndarray,
    history: np.ndarray,
    recent: np.ndarray,
    clock: float,
) -> None:
    if not len(history):
        return
    days, visit, last = 1, 0, len(history) - 1
    for event in range(last, 0, -1):
        days += history[event, TIME] // DAY != history[event - 1, TIME] // DAY
        if not visit and history[event, TIME] - history[event - 1, TIME] > VISIT_PAUSE:
            visit = len(history) - event
    mainstream = 0.0
    for product in recent:
        share = (shelf.heat[product, EVER] + 1) / (trends[0, EVER] + 1)
        mainstream += rough_log2(share * 1e9) / len(recent)
    for place in range(table.shape[1]):
        table[CONTEXT, place] = rough_log2(1.0 + len(history))
        table[CONTEXT + 1, place] = rough_log2(1.0 + days)
        table[CONTEXT + 2, place] = rough_log2(1.0 + (visit or len(history)))
        table[CONTEXT + 3, place] = rough_log2(
            1 + max(clock - history[last, TIME], 0) / VISIT_PAUSE
        )
        table[CONTEXT + 4, place] = history[last, BEHAVIOR] == 0
        table[CONTEXT + 5, place] = mainstream
