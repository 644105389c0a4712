"""Explanations of why an item is in a list, and traces of why one is not."""

import functools

import numpy as np

from nextpick.ranking.catalog.catalog import Catalog
from nextpick.ranking.catalog.filters import JOINS
from nextpick.ranking.plan import Plan
from nextpick.ranking.query import BY_RELEVANCE, Explanation, Trace
from nextpick.ranking.retrieval import sources
from nextpick.ranking.retrieval.candidates import PRODUCT, SOURCES, VARIANT
from nextpick.ranking.scenarios import SCENARIOS
from nextpick.ranking.scoring.blend import relevance
from nextpick.ranking.scoring.features.scales import LONG, SPAN_LENGTH, SPAN_WEIGHTS
from nextpick.ranking.scoring.features.table import FEATURE_COUNT, GROUPS, rows_of
from nextpick.ranking.scoring.score import boost_of
from nextpick.ranking.scoring.selection import choose, reranked
from nextpick.ranking.search.matching import NO_MATCH
from nextpick.ranking.state import RankingState
from nextpick.ranking.visitor.gru import ITEM

BANS = {
    "disliked": "the visitor disliked or returned this product, and has only viewed it since",
    "repeat": "the visitor already has the target behavior on it, and repeats are off",
    "item_ids": "it, or a variant of it, is in item_ids",
    "excluded": "it, or a variant of it, is in exclude",
    "earlier_page": "it, or a variant of it, was on an earlier page",
}
PARTS = [name for name in GROUPS if name != "context"]
# [features, 1 + parts]: the first column blurs nothing.
IS_BLURRED = np.zeros((FEATURE_COUNT, 1 + len(PARTS)), bool)
for _column, _group in enumerate(PARTS, 1):
    IS_BLURRED[rows_of(_group), _column] = True
CAPPED = Trace("cap", "better items used up the cap on one of its attribute values")


def explanations(state: RankingState, plan: Plan) -> list[Explanation]:
    """A part is the log-odds that an item would lose if one source took it for an average one."""
    assert plan.features is not None
    places = plan.places
    if not len(places):
        return []
    shown, means = plan.features[:, None, places], plan.features.mean(1)[:, None, None]
    blurred = np.where(IS_BLURRED[..., None], means, shown).reshape(FEATURE_COUNT, -1)
    odds = relevance(plan.recipe.blend(state.model.arrays), np.ascontiguousarray(blurred))
    odds = odds.reshape(-1, len(places))
    parts = dict(zip(PARTS, odds[0] - odds[1:], strict=True))
    if plan.matches is not None:
        parts["words"] = plan.matches[plan.candidates[VARIANT, places]]
    if plan.lifts:
        parts["boost"] = boost_of(plan, plan.candidates[VARIANT, places])
    causes = _causes(state, plan, plan.candidates[PRODUCT, places])
    values = np.array([*parts.values()], float).T.round(4).tolist()
    proposers = plan.candidates[SOURCES, places].tolist()
    return [
        Explanation([*_labels(bits)], dict(zip(parts, own, strict=True)), cause)
        for bits, own, cause in zip(proposers, values, causes, strict=True)
    ]


@functools.cache
def _labels(bits: int) -> list[str]:
    return [sources.SOURCES[name].label or name for name in sources.proposers(bits)]


def _causes(state: RankingState, plan: Plan, products: np.ndarray) -> list[str | None]:
    """For each: itself if it was visited; else the recent item that leads to it most strongly."""
    catalog, neighbours = state.catalog, plan.recipe.neighbours(state.model.arrays)
    leader, row_of = catalog.arrays.leader, catalog.arrays.row_of
    visited = plan.visitor.history[-plan.recipe.reach :, ITEM].astype(np.int32)
    own = dict(zip(leader[visited].tolist(), visited.tolist(), strict=True))
    recent = visited[::-1][: SPAN_LENGTH if len(plan.vector) else 0]
    pulls = 0.01 * catalog.directions(recent) @ catalog.directions(products).T
    rows = row_of[leader[recent]].clip(max=len(neighbours.starts) - 1)
    starts = neighbours.starts[rows]
    sizes = neighbours.starts.take(rows + 1, mode="clip") - starts
    backs = np.arange(len(recent)).repeat(sizes)
    entries = np.arange(len(backs)) + (starts + sizes - sizes.cumsum())[backs]
    places, hits = np.nonzero(leader[neighbours.rows[entries]] == products[:, None])
    np.add.at(pulls, (backs[hits], places), neighbours.links[entries[hits]].sum(1))
    pulls *= SPAN_WEIGHTS[: len(recent), LONG, None]
    # No item pulls where the first row, of zeros, is the strongest.
    strongest = np.append(-1, recent)[np.vstack([np.zeros(len(products)), pulls]).argmax(0)]
    causes = np.array([*map(own.get, products.tolist(), strongest.tolist())], np.int32)
    item_ids = iter(catalog.ids(causes[causes >= 0]))
    return [next(item_ids) if item >= 0 else None for item in causes.tolist()]


def trace(state: RankingState, plan: Plan, item_id: str) -> Trace:
    """What became of an item in a plan that was carried out."""
    catalog, query, scenario = state.catalog, plan.query, SCENARIOS[plan.query.scenario]
    if not len(known := catalog.known([item_id])):
        return Trace("unknown", "no event or catalogue write has named this item")
    item = int(known[0])
    if barred := _barred(catalog, plan, item):
        return barred
    product = catalog.arrays.leader[item]
    found = np.flatnonzero(plan.candidates[PRODUCT] == product)
    is_listed = len(found) and found[0] in plan.places
    if not is_listed and any(product in each.candidates[PRODUCT] for each in plan.rounds):
        # The rounds' relevances cannot be compared, so there is no rank to give.
        if not plan.allowed.has(item):
            return CAPPED
        return Trace("outranked", "it was a candidate, but each step of the list chose another")
    if not len(found):
        if scenario.absent:
            return Trace(*scenario.absent)
        return Trace(
            "not_a_candidate", f"it is allowed, but not among the {len(plan.relevance)} candidates"
        )
    place, shown = found[0], plan.places.tolist()
    if place in shown and (variant := plan.candidates[VARIANT, place]) != item:
        return Trace("variant", f"its group is represented by {catalog.id_of(variant)!r}")
    if place in shown:
        return Trace("listed", "it is in the list", shown.index(place) + 1)
    settings = query.rerank if scenario.select is reranked else BY_RELEVANCE
    if query.cap and place in choose(state, plan, query.count, settings, None)[0]:
        return CAPPED
    if plan.likely_new and place in choose(state, plan, plan.count, settings, None)[0]:
        return Trace("outranked", "this list gave its place to a new product on trial")
    rank = f"{(plan.relevance > plan.relevance[place]).sum() + 1} of {len(plan.relevance)}"
    if place in choose(state, plan, query.count, BY_RELEVANCE, query.cap)[0]:
        return Trace("rerank", f"it is {rank} by relevance, but the re-rank preferred others")
    return Trace("outranked", f"it is {rank} by relevance, and the list holds {len(shown)}")


def _barred(catalog: Catalog, plan: Plan, item: int) -> Trace | None:
    if not catalog.available[item]:
        return Trace("unavailable", "it is marked as not available, or was deleted")
    if not catalog.allowed().has(item):
        if catalog.listed[item] or not catalog.closed:
            return Trace("unavailable", "none of its variants is available")
        return Trace("not_in_catalogue", "the imported catalogue does not list it")
    last = catalog.last_viewed(plan.query.item_ids)
    for name, condition in (plan.query.filter or {}).items():
        if not catalog.allowed({name: condition}, viewed=last).has(item):
            which = (
                f"it does not pass {name} in" if name in JOINS else f"its {name!r} does not pass"
            )
            return Trace("filter", f"{which} the filter")
    if not catalog.allowed(only=plan.query.only).has(item):
        return Trace("only", "it is not in only")
    if plan.matches is not None and plan.matches[item] == NO_MATCH:
        return Trace("no_match", "its text does not match the query")
    leader = catalog.arrays.leader
    for cause, items in plan.bans.items():
        if leader[item] in leader[items]:
            return Trace(cause, BANS[cause])
    return None
