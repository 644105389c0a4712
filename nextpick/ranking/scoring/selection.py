"""The selection stage: the ways to make a list out of scored candidates.

Each tells whether the list is finished. If not, it has prepared the plan for another round.
"""

from collections.abc import Mapping

import numpy as np

from nextpick.ranking.catalog.catalog import NO_ITEMS, Allowed
from nextpick.ranking.kernels.compiled import best
from nextpick.ranking.plan import Plan, Recipe, Round, depth_for
from nextpick.ranking.query import BY_RELEVANCE, Rerank
from nextpick.ranking.retrieval.candidates import FALLBACK, PRODUCT, SOURCES, VARIANT
from nextpick.ranking.scoring.rerank import pool_size, rerank
from nextpick.ranking.scoring.score import boost_of
from nextpick.ranking.state import RankingState

NO_CAPS = np.empty((0, 0), np.int32), NO_ITEMS
# These bound what one request can cost.
CAPPED_POOL = 1_024  # candidates that one round checks against a cap
MOST_EFFORT = 80  # the sum of a list's depths, after which a cap leaves it short
QUEUE_STEPS = 20  # items of a queue that are chosen one at a time; the rest follow the last of them
KEPT_FOR_BOOSTS = 64
ROUND_STEPS = 10  # of those steps, how many one round takes with the GRU alone
STEP_POOL = 48  # the most relevant candidates, which those steps choose from
STEP_WEIGHT = 0.5  # of the change in the GRU's log-odds since the round was scored
ORDER_STEP = 0.02  # log-odds between the neighbours of a fixed order


def reranked(state: RankingState, plan: Plan) -> bool:
    """By relevance, decayed popularity and diversity."""
    return _select(state, plan, *choose(state, plan, plan.count, plan.query.rerank, plan.query.cap))


def by_relevance(state: RankingState, plan: Plan) -> bool:
    return _select(state, plan, *choose(state, plan, plan.count, BY_RELEVANCE, plan.query.cap))


def in_order(state: RankingState, plan: Plan, shuffles: bool = False) -> bool:
    """As they were proposed. With `shuffles`, those that fill the page go by relevance."""
    free = plan.relevance[: plan.count if shuffles else 0]
    behind = np.arange(1, len(plan.relevance) - len(free) + 1, dtype=np.float32)
    plan.relevance = np.concatenate([free, (free.min() if len(free) else 0) - ORDER_STEP * behind])
    return by_relevance(state, plan)


def rolled_out(recipe: Recipe, state: RankingState, plan: Plan) -> bool:
    """A queue, in which each item is the best by `recipe` once those before it were seen.

    The first two are chosen by all the sources and features. Between later rounds, only the GRU
    hears of each item. A cap changes what is allowed at every step, so each is then a round.
    """
    if not len(plan.vector):
        return by_relevance(state, plan)
    steps, cap = min(plan.count, QUEUE_STEPS - len(plan.taken)), plan.query.cap
    if steps > 1 and plan.rounds and not cap:
        chosen = _stepped(state, plan, min(steps, ROUND_STEPS))
    else:
        chosen = choose(state, plan, 1 if steps > 0 else plan.count, BY_RELEVANCE, cap)
    if _select(state, plan, *chosen):
        odds = np.exp(-0.1 * np.arange(len(plan.places) + 1))
        plan.scores = np.sqrt(odds / odds.sum())[:-1]
        return True
    if steps > 0:
        _look_at(state, plan, plan.taken[-1:])
        plan.recipe = recipe
    if len(plan.taken) < QUEUE_STEPS:
        plan.count, plan.depth = min(plan.count, 1 if cap else ROUND_STEPS), 1
    return False


def _stepped(state: RankingState, plan: Plan, count: int) -> tuple[np.ndarray, np.ndarray]:
    """As `choose`, but each choice moves the GRU's query, and that the odds of the next."""
    odds = plan.relevance - 1e3 * (plan.candidates[SOURCES] == FALLBACK)
    pool = best(odds, STEP_POOL)
    variants = plan.candidates[VARIANT].take(pool)
    pulls = STEP_WEIGHT * state.catalog.vectors(variants)
    odds, chosen = odds[pool] - pulls @ plan.vector, [0][: len(pool)]
    while len(chosen) < min(count, len(pool)):
        odds[last := chosen[-1]] = -np.inf
        _look_at(state, plan, variants[last : last + 1])
        chosen.append(int((odds + pulls @ plan.vector).argmax()))
    return pool[chosen], np.zeros(len(chosen))


def _look_at(state: RankingState, plan: Plan, items: np.ndarray) -> None:
    plan.visitor = state.visitors.looking_at(plan.visitor, items, state.clock)
    plan.vector = state.visitors.query(plan.visitor)


def choose(
    state: RankingState, plan: Plan, count: int, settings: Rerank, cap: Mapping[str, int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the chosen candidates, and their scores."""
    candidates, relevance, pool, caps = plan.candidates, plan.relevance, pool_size(count), NO_CAPS
    if cap:
        checked = _most_relevant(plan, CAPPED_POOL)
        candidates, relevance, pool = candidates.take(checked, 1), relevance[checked], len(checked)
        caps = state.catalog.attributes.quotas(candidates[VARIANT], cap, plan.taken)
    weights = tuple(
        map(float, (settings.strength, settings.alpha, settings.decay, settings.novelty))
    )
    now = state.trends.now, state.trends.clock
    places, scores = rerank(
        state.catalog.arrays, candidates, relevance, *now, weights, count, pool, *caps
    )
    return checked[places] if cap else places, scores


def _select(state: RankingState, plan: Plan, places: np.ndarray, scores: np.ndarray) -> bool:
    plan.places, plan.scores = places, scores
    lacking = plan.query.count - len(plan.taken) - len(plan.places)
    # Retrieval finds more than the list needs, or else all that is allowed.
    is_all = len(plan.places) == len(plan.relevance) or not len(plan.places)
    is_finished = not lacking or is_all or plan.effort >= MOST_EFFORT
    if plan.rounds or not is_finished:
        plan.rounds += (
            Round(plan.candidates, plan.relevance, plan.features, plan.places, plan.scores),
        )
        if is_finished:
            _join_rounds(plan)
        else:
            _prepare_round(state, plan, lacking)
    return is_finished


def _prepare_round(state: RankingState, plan: Plan, lacking: int) -> None:
    """What was chosen is banned, and so is all that the cap has no more room for."""
    chosen = plan.candidates[VARIANT, plan.places]
    plan.taken, plan.banned = np.append(plan.taken, chosen), np.append(plan.banned, chosen)
    if plan.lifts and plan.boosted is None:  # finding them takes a scan for each boost
        kept = plan.candidates[VARIANT, _most_relevant(plan, KEPT_FOR_BOOSTS + lacking)]
        plan.boosted = kept[boost_of(plan, kept) > sum(min(w, 0) for _, w in plan.lifts)]
    if plan.query.cap:
        bits = state.catalog.attributes.under_cap(plan.allowed.bits, plan.query.cap, plan.taken)
        plan.allowed = Allowed.of(bits)
    plan.effort += plan.depth
    plan.count, plan.depth = lacking, depth_for(lacking)


def _join_rounds(plan: Plan) -> None:
    """The candidates become the chosen of every round, and then the others of the first."""
    rounds, first = plan.rounds, plan.rounds[0]
    chosen = np.concatenate([each.candidates[PRODUCT, each.places] for each in rounds])
    others = np.flatnonzero((first.candidates[PRODUCT] != chosen[:, None]).all(0))
    parts = *rounds, first._replace(places=others)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name).take(part.places, -1) for part in parts], -1)

    plan.candidates, plan.relevance = joined("candidates"), joined("relevance")
    plan.features = joined("features") if plan.query.explain else None
    plan.places, plan.taken = np.arange(len(chosen)), NO_ITEMS
    plan.scores = np.minimum.accumulate(np.concatenate([each.scores for each in rounds]))


def _most_relevant(plan: Plan, count: int) -> np.ndarray:
    return np.sort(np.argsort(-plan.relevance, kind="stable")[:count])
