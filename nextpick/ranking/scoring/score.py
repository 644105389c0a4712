"""The scoring stage: it gives each candidate its features, and from those its relevance."""

import numpy as np

from nextpick.ranking.exploration import lift_liked
from nextpick.ranking.kernels.bits import are_set
from nextpick.ranking.plan import NO_VECTOR, Plan
from nextpick.ranking.retrieval.candidates import PRODUCT, SOURCES, VARIANT
from nextpick.ranking.retrieval.sources import EXPLORATION, HISTORY
from nextpick.ranking.scoring.blend import relevance, relevance_with_new
from nextpick.ranking.scoring.features.table import feature_table
from nextpick.ranking.state import RankingState

IGNORED_COST = 8  # log-odds, for a new product that has failed its trial


def score(state: RankingState, plan: Plan) -> None:
    catalog, table = state.catalog, features(state, plan)
    blend = plan.recipe.blend(state.model.arrays)
    if len(catalog.described) and plan.recipe.lifts_new and not state.model.knows_new_items:
        is_new = catalog.is_described(plan.candidates[PRODUCT])
        plan.relevance = relevance_with_new(blend, table, is_new)
    else:
        plan.relevance = relevance(blend, table)
    if plan.query.explain:
        plan.features = table
    if plan.liked_new:
        lift_liked(plan)
    if state.trials.is_ignored is not None and plan.recipe.quotas[EXPLORATION]:
        is_own = plan.candidates[SOURCES] & 1 << HISTORY > 0
        is_ignored = state.trials.is_ignored.take(plan.candidates[PRODUCT])
        plan.relevance[is_ignored & ~is_own] -= IGNORED_COST
    if plan.matches is not None:
        plan.relevance += plan.matches[plan.candidates[VARIANT]]
    if plan.lifts:
        plan.relevance += boost_of(plan, plan.candidates[VARIANT])


def boost_of(plan: Plan, items: np.ndarray) -> np.ndarray:
    """What the boosts add to each item's log-odds."""
    return np.sum([are_set(bits, items) * log_weight for bits, log_weight in plan.lifts], 0)


def features(state: RankingState, plan: Plan) -> np.ndarray:
    arrays, visitor = state.model.arrays, plan.visitor
    return feature_table(
        state.catalog.arrays,
        plan.recipe.neighbours(arrays),
        arrays.target_neighbours,
        arrays.codes,
        arrays.taste.behavior_weights,
        arrays.items.audience,
        arrays.items.conversions,
        arrays.items.habits,
        state.trends.now,
        plan.candidates[PRODUCT],
        visitor.history[-plan.recipe.reach :],
        plan.vector,
        arrays.taste.users[visitor.taste_row] if visitor.taste_row >= 0 else NO_VECTOR,
        state.trends.clock,
    )
