"""The decay and diversity re-rank (Hybrid GRU-Rec eq. 1), mixed with relevance.

value = (1 - strength) * relevance
      + strength * (alpha * decayed popularity + (1 - alpha) * diversity)

Relevance is the root of the chance that a candidate is the one, so a sure list changes least.
"""

import numpy as np

from nextpick.ranking.candidates import FALLBACK, PRODUCT, SOURCES
from nextpick.ranking.compiled import TIE_BREAK, best, kernel
from nextpick.ranking.shelf import NO_TOKEN, Shelf
from nextpick.ranking.trends import EVER, FIRST_SEEN
from nextpick.records import DAY

DECAY_PERIOD = 30 * DAY


def pool_size(count: int) -> int:
    """How many of the most relevant candidates the list is chosen from."""
    return 2 * count + 20


@kernel
def rerank(
    shelf: Shelf,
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
    products, heat, events_per_heat = candidates[PRODUCT], shelf.heat, trends[2, EVER]
    variants, odds = shelf.next_variant, np.empty(len(products))
    for place in range(len(products)):
        odds[place] = relevance[place] + shelf.hashes[products[place]] * TIE_BREAK
        if novelty:
            odds[place] -= novelty * np.log1p(
                _events(heat, variants, products[place]) * events_per_heat
            )
        odds[place] -= 1e3 * (candidates[SOURCES, place] == FALLBACK)
    # Fallbacks come after all others, and are weighed among themselves.
    peaks, totals = np.full(2, -np.inf), np.zeros(2)
    for place in range(len(products)):
        tier = int(candidates[SOURCES, place] == FALLBACK)
        peaks[tier] = max(peaks[tier], odds[place])
    for place in range(len(products)):
        tier = int(candidates[SOURCES, place] == FALLBACK)
        totals[tier] += np.exp(odds[place] - peaks[tier])
    places = best(odds, pool)
    value, popularity = np.empty(len(places)), np.zeros(len(places))
    highest = 1e-9
    for at in range(len(places) if strength * alpha else 0):
        product = products[places[at]]
        age = (clock - heat[product, FIRST_SEEN]) * (heat[product, EVER] > 0) / DECAY_PERIOD
        events = _events(heat, variants, product) * events_per_heat
        popularity[at] = np.log1p(events * (1 - decay) ** max(age, 0.0))
        highest = max(highest, popularity[at])
    for at in range(len(places)):
        tier = int(candidates[SOURCES, places[at]] == FALLBACK)
        value[at] = (1 - strength) * np.sqrt(np.exp(odds[places[at]] - peaks[tier]) / totals[tier])
        value[at] += strength * alpha * popularity[at] / highest
        value[at] -= candidates[SOURCES, places[at]] == FALLBACK

    chosen, scores = np.empty(min(count, len(places)), np.int32), np.empty(min(count, len(places)))
    likeness, left = np.zeros(len(places)), quota_sizes.copy()
    variety = strength * (1 - alpha)
    for turn in range(len(chosen)):
        winner, top = -1, -np.inf
        for at in range(len(places)):
            score = value[at] + variety * (1 - likeness[at] / max(turn, 1))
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
            _add_likeness(likeness, shelf, products, places, products[places[winner]])
    return chosen, scores


@kernel
def _events(heat: np.ndarray, next_variant: np.ndarray, product: int) -> float:
    total, item = heat[product, EVER], next_variant[product]
    while item != product:
        total, item = total + heat[item, EVER], next_variant[item]
    return total


@kernel
def _add_likeness(
    likeness: np.ndarray, shelf: Shelf, products: np.ndarray, places: np.ndarray, picked: int
) -> None:
    """The cosine to `picked`: of attributes where it has any, else of the GRU's vectors."""
    tokens, marks, vectors, row_of = shelf.tokens, shelf.token_marks, shelf.vectors, shelf.row_of
    own = 0
    while own < tokens.shape[1] and tokens[picked, own] != NO_TOKEN:
        marks[tokens[picked, own], 0] = 1
        own += 1
    for at in range(len(places)):
        product = products[places[at]]
        shared = mine = theirs = np.float32(0)
        if own:
            mine = np.float32(own)
            for which in range(tokens.shape[1]):
                if tokens[product, which] == NO_TOKEN:
                    break
                shared += marks[tokens[product, which], 0]
                theirs += np.float32(1)
        elif max(row_of[picked], row_of[product]) < len(vectors):
            one, other = row_of[picked], row_of[product]
            for which in range(vectors.shape[1]):
                shared += vectors[one, which] * vectors[other, which]
                mine += vectors[one, which] * vectors[one, which]
                theirs += vectors[other, which] * vectors[other, which]
        if shared > 0:
            likeness[at] += shared / np.sqrt(mine * theirs)
    for which in range(own):
        marks[tokens[picked, which], 0] = 0
