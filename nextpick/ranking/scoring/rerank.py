"""The decay and diversity re-rank (Hybrid GRU-Rec eq. 1), mixed with relevance.

value = (1 - strength) * relevance
      + strength * (alpha * decayed popularity + (1 - alpha) * diversity)

Relevance is the root of the chance that a candidate is the one, so a sure list changes least.
"""

import numpy as np

from nextpick.ranking.catalog.arrays import NO_TOKEN, CatalogArrays
from nextpick.ranking.catalog.trends import EVER, FIRST_SEEN, SCALE
from nextpick.ranking.content.reader import UNIT
from nextpick.ranking.kernels.compiled import LOG2_E, TIE_BREAK, best, kernel, quick_exp2
from nextpick.ranking.kernels.matmul import LANES
from nextpick.ranking.retrieval.candidates import FALLBACK, PRODUCT, SOURCES
from nextpick.records import DAY

DECAY_PERIOD = 30 * DAY
# The GRU's vectors are alike where people want both items, so their cosine counts for less.
LEARNED_LIKENESS = 0.25


def pool_size(count: int) -> int:
    """How many of the most relevant candidates the list is chosen from."""
    return 2 * count + 20


@kernel
def rerank(
    catalog: CatalogArrays,
    candidates: np.ndarray,
    relevance: np.ndarray,
    trends: np.ndarray,
    clock: float,
    settings: tuple[float, ...],
    count: int,
    pool: int,
    quotas: np.ndarray,
    quota_sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the chosen candidates, and their scores. `settings` are `Rerank`'s fields."""
    strength, alpha, decay, novelty = settings
    products, heat, events_per_heat = candidates[PRODUCT], catalog.heat, trends[SCALE, EVER]
    variants, odds = catalog.next_variant, np.empty(len(products))
    for place in range(len(products)):
        odds[place] = relevance[place] + catalog.hashes[products[place]] * TIE_BREAK
        if novelty:
            odds[place] -= novelty * np.log1p(
                _events(heat, variants, products[place]) * events_per_heat
            )
        odds[place] -= 1e3 * (candidates[SOURCES, place] == FALLBACK)
    # Fallbacks come after all others, and are weighed among themselves.
    peaks, totals = np.empty(2), np.empty(2)
    for tier in range(2):
        peak, total = -np.inf, np.float32(0)
        for place in range(len(products)):
            if (candidates[SOURCES, place] == FALLBACK) == tier:
                peak = max(peak, odds[place])
        for place in range(len(products) if peak > -np.inf else 0):
            share = quick_exp2(min(odds[place] - peak, 0.0) * LOG2_E)
            total += share if (candidates[SOURCES, place] == FALLBACK) == tier else np.float32(0)
        peaks[tier], totals[tier] = peak, total
    places = best(odds, pool)
    value, popularity = np.empty(len(places)), np.zeros(len(places))
    highest, fading = 1e-9, np.log2(max(1 - decay, 1e-300))
    for at in range(len(places) if strength * alpha else 0):
        product = products[places[at]]
        age = (clock - heat[product, FIRST_SEEN]) * (heat[product, EVER] > 0) / DECAY_PERIOD
        events = _events(heat, variants, product) * events_per_heat
        popularity[at] = np.log1p(events * quick_exp2(fading * max(age, 0.0)))
        highest = max(highest, popularity[at])
    for at in range(len(places)):
        tier = int(candidates[SOURCES, places[at]] == FALLBACK)
        value[at] = (1 - strength) * np.sqrt(np.exp(odds[places[at]] - peaks[tier]) / totals[tier])
        value[at] += strength * alpha * popularity[at] / highest
        value[at] -= candidates[SOURCES, places[at]] == FALLBACK

    chosen, scores = np.empty(min(count, len(places)), np.int32), np.empty(min(count, len(places)))
    likeness, left = np.zeros(len(places)), quota_sizes.copy()
    variety = strength * (1 - alpha)
    compared, meaning = places if variety else places[:0], catalog.meaning
    tokens, lengths = _tokens_across(catalog.tokens, products, compared)
    words, word_lengths = _tokens_across(catalog.words, products, compared)
    for turn in range(len(chosen)):
        winner, top, per_likeness = -1, -np.inf, variety / max(turn, 1)
        for at in range(len(places)):
            score = value[at] + variety - per_likeness * likeness[at]
            if score > top:
                fits = True
                for which in range(quotas.shape[1]):
                    quota = quotas[places[at], which]
                    fits &= quota < 0 or left[quota] > 0
                if fits:
                    winner, top = at, score
        if winner < 0:
            return chosen[:turn], scores[:turn]
        chosen[turn], value[winner] = places[winner], -np.inf
        scores[turn] = min(top, scores[turn - 1]) if turn else top
        for which in range(quotas.shape[1]):
            quota = quotas[places[winner], which]
            if quota >= 0:
                left[quota] -= 1
        if variety and turn + 1 < len(chosen):
            # Likeness is the mean of the cosines that the picked item has the data for.
            has_meaning = meaning.shape[1] > 0 and _has_any(meaning[products[places[winner]]])
            kinds = int(lengths[winner] > 0) + int(word_lengths[winner] > 0) + int(has_meaning)
            if lengths[winner]:
                _add_shared_tokens(likeness, tokens, lengths, winner, kinds)
            if word_lengths[winner]:
                _add_shared_tokens(likeness, words, word_lengths, winner, kinds)
            if has_meaning:
                _add_meanings(likeness, meaning, products, places, winner, kinds)
            if not kinds:
                _add_cosines(likeness, catalog, products, places, winner)
    return chosen, scores


@kernel
def _events(heat: np.ndarray, next_variant: np.ndarray, product: int) -> float:
    total, item = heat[product, EVER], next_variant[product]
    while item != product:
        total, item = total + heat[item, EVER], next_variant[item]
    return total


@kernel
def _tokens_across(
    own: np.ndarray, products: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[most, places and padding], so that one comparison covers many; and each one's norm."""
    most = 0
    tokens = np.full((own.shape[1], len(places) + -len(places) % LANES), NO_TOKEN, np.uint16)
    lengths = np.zeros(len(places))
    for at in range(len(places)):
        count = 0
        while count < own.shape[1] and own[products[places[at]], count] != NO_TOKEN:
            tokens[count, at] = own[products[places[at]], count]
            count += 1
        lengths[at], most = np.sqrt(count), max(most, count)
    return tokens[:most], lengths


@kernel
def _add_shared_tokens(
    likeness: np.ndarray, tokens: np.ndarray, lengths: np.ndarray, picked: int, kinds: int
) -> None:
    """The cosine of attributes, or of words."""
    shared = np.zeros(tokens.shape[1], np.uint16)
    for own in range(len(tokens)):
        token = tokens[own, picked]
        for other in range(len(tokens) if token != NO_TOKEN else 0):
            for at in range(len(shared)):
                shared[at] += tokens[other, at] == token
    for at in range(len(likeness)):
        likeness[at] += shared[at] / (lengths[picked] * max(lengths[at], 1.0) * kinds)


@kernel
def _has_any(values: np.ndarray) -> bool:
    bits = 0
    for value in values:
        bits |= value
    return bits != 0


@kernel
def _add_meanings(
    likeness: np.ndarray,
    meaning: np.ndarray,
    products: np.ndarray,
    places: np.ndarray,
    picked: int,
    kinds: int,
) -> None:
    one = products[places[picked]]
    for at in range(len(places)):
        other, shared = products[places[at]], np.int32(0)
        for which in range(meaning.shape[1]):
            shared = np.int32(
                shared + np.int32(meaning[one, which]) * np.int32(meaning[other, which])
            )
        likeness[at] += max(int(shared), 0) / (UNIT * UNIT * kinds)


@kernel
def _add_cosines(
    likeness: np.ndarray,
    catalog: CatalogArrays,
    products: np.ndarray,
    places: np.ndarray,
    picked: int,
) -> None:
    """Of the GRU's vectors, for a picked item with no attributes or content."""
    vectors, row_of = catalog.vectors, catalog.row_of
    one = row_of[products[places[picked]]]
    for at in range(len(places)):
        other = row_of[products[places[at]]]
        shared = mine = theirs = np.float32(0)
        for which in range(vectors.shape[1] if max(one, other) < len(vectors) else 0):
            shared += vectors[one, which] * vectors[other, which]
            mine += vectors[one, which] * vectors[one, which]
            theirs += vectors[other, which] * vectors[other, which]
        if shared > 0:
            likeness[at] += LEARNED_LIKENESS * shared / np.sqrt(mine * theirs)
