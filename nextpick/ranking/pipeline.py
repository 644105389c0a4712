"""The ranking pipeline. HTTP, export, evaluation and the blend's training all come through here.

plan (what is allowed) -> retrieve (candidates) -> score (features, blend) -> select (the list)
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from nextpick.ranking import explain, exploration, pins
from nextpick.ranking.catalog.catalog import NO_ITEMS
from nextpick.ranking.plan import FROM_GRU, Lift, Plan, depth_for
from nextpick.ranking.query import InvalidQuery, Query, Ranked, Trace
from nextpick.ranking.retrieval import candidates
from nextpick.ranking.retrieval.retrieve import retrieve
from nextpick.ranking.retrieval.scans import open_new_products
from nextpick.ranking.retrieval.sources import EXPLORATION, SOURCES, proposers
from nextpick.ranking.scenarios import ABOUT_ITEMS, SCENARIOS
from nextpick.ranking.scoring.score import score
from nextpick.ranking.state import RankingState
from nextpick.ranking.visitor.visitor import Visitor
from nextpick.records import Event, Item, Rules

CAP_DEPTH = 4  # a cap rules many candidates out, so it gets this multiple of the quotas

Asks = Sequence[tuple[Query, Visitor]]
OnStage = Callable[[str, float], None]  # is told each stage's name and seconds


def recommend(state: RankingState, asks: Asks, on_stage: OnStage | None = None) -> list[Ranked]:
    timer = StageTimer()
    plans = make_plans(state, asks)
    timer.finish("plan")
    lists = carry_out(state, plans, timer)
    if on_stage:
        for stage, seconds in timer.seconds.items():
            on_stage(stage, seconds)
    return lists


class StageTimer:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._began = time.perf_counter()

    def finish(self, stage: str) -> None:
        began, self._began = self._began, time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0) + self._began - began


def make_plans(state: RankingState, asks: Asks) -> list[Plan]:
    """Decides what is allowed, and where each visitor stands."""
    state.trials.refresh()
    plans = [_plan(state, query, visitor) for query, visitor in asks]
    waiting = [plan for plan in plans if plan.vector is FROM_GRU]
    if state.stepper:
        viewing = [plan.visitor for plan in waiting if "item_ids" in plan.bans]
        state.visitors.step_together(viewing, state.stepper)
    for plan in waiting:
        plan.vector = state.visitors.query(plan.visitor)
    return plans


def carry_out(
    state: RankingState, plans: Sequence[Plan], timer: StageTimer | None = None
) -> list[Ranked]:
    """Most lists take one round. A queue, or a list that a cap has left short, takes more."""
    timer, unfinished = timer or StageTimer(), plans
    while unfinished:
        retrieve(state, unfinished)
        timer.finish("retrieve")
        for plan in unfinished:
            score(state, plan)
        timer.finish("blend")
        unfinished = [p for p in unfinished if not SCENARIOS[p.query.scenario].select(state, p)]
        timer.finish("rerank")
    for plan in plans:
        if len(plan.likely_new):
            exploration.give_place(plan, EXPLORATION)
    lists = [_answer(state, plan) for plan in plans]
    timer.finish("rerank")
    return lists


def trace(state: RankingState, query: Query, visitor: Visitor, item_id: str) -> Trace:
    """Ranks as `recommend` does, and says at which stage the item dropped out."""
    (plan,) = make_plans(state, [(query, visitor)])
    (ranked,) = carry_out(state, [plan])
    found = explain.trace(state, plan, item_id)
    return pins.corrected(state.catalog, plan, ranked, item_id, found) if plan.pinned else found


def check(state: RankingState, query: Query) -> None:
    """Raises InvalidQuery for a request that makes no sense, with no ranking."""
    check_all_but_filters(state, query)
    last = state.catalog.last_viewed(query.item_ids)
    for conditions in (query.filter or {}, *(boost.filter for boost in query.boost)):
        state.catalog.attributes.filters.masks(conditions, last)


def check_all_but_filters(state: RankingState, query: Query) -> None:
    """Enough before `recommend`, which works the filters out, and raises for a faulty one."""
    if query.scenario in ABOUT_ITEMS and not query.item_ids:
        raise InvalidQuery(f"the scenario {query.scenario} needs item_ids")
    if (query.scenario == "search") != (query.words is not None):
        raise InvalidQuery("the scenario search needs a query, and no other scenario takes one")
    if query.cap:
        state.check_fields(list(query.cap))


def warm(state: RankingState | None = None) -> None:
    """Compiles the kernels and touches the model, so that no request has to."""
    blank, now = RankingState(None, Rules(), "cpu"), state.clock if state else 0.0
    blank.put_items([Item("any", attributes={"price": 1}), Item("variant", group_id="any")])
    blank.put_items(Item(str(number), attributes={"price": 1}) for number in range(64))
    crowd = [Event(0, "any", "view", now)] * 1_000
    blank.observe(crowd, range(len(crowd)))
    blank.recount(["any"], crowd, range(len(crowd)))
    open_new_products(blank.catalog.arrays, blank.catalog.allowed().bits, NO_ITEMS, NO_ITEMS)
    rebuffed = blank.visitor([Event(0, "1", "dislike", now)])
    recommend(blank, [(Query(filter={"price": 1}, cap={"price": 1}), rebuffed)])
    for each in (state, blank) if state and state.catalog.size else (blank,):
        item_id = each.catalog.id_of(0)
        visitor = each.visitor([Event(0, item_id, "view", now)])
        recommend(each, [(Query(item_ids=[item_id]), visitor), (Query(only=[item_id]), visitor)])


def _plan(state: RankingState, query: Query, visitor: Visitor) -> Plan:
    catalog, scenario = state.catalog, SCENARIOS[query.scenario]
    viewed = catalog.products(query.item_ids) if query.item_ids else NO_ITEMS
    bans = {"disliked": state.visitors.hidden(visitor)}
    if not (scenario.repeats or (state.rules.repeats if query.repeats is None else query.repeats)):
        bans["repeat"] = visitor.bought
    if len(viewed):
        bans["item_ids"] = viewed
    if query.exclude:
        bans["excluded"] = catalog.products(query.exclude)
    if len(query.served):
        bans["earlier_page"] = catalog.with_hashes(query.served)
    last = viewed if len(query.item_ids) == 1 else catalog.last_viewed(query.item_ids)
    allowed = catalog.allowed(query.filter, query.only, last)
    banned = np.concatenate([*bans.values()])
    depth = max(depth_for(query.count), CAP_DEPTH if query.cap else 1)
    lifts = [
        Lift(catalog.attributes.filters.narrow(allowed.bits, b.filter, last), math.log(b.weight))
        for b in query.boost
    ]
    plan = Plan(
        query, scenario.recipe, allowed, bans, banned, visitor, visitor, query.count, depth, lifts
    )
    scenario.subject(state, plan, viewed)
    if query.pins:
        pins.reserve(catalog, plan, allowed)
    return plan


def _answer(state: RankingState, plan: Plan) -> Ranked:
    products, variants, sources = plan.candidates.take(plan.places, 1)
    item_ids = state.catalog.ids(variants)
    ranked = Ranked(
        plan.strategy,
        item_ids,
        plan.scores.tolist(),
        list(map(_reason, itertools.repeat(plan.recipe.reason), sources.tolist())),
        state.catalog.arrays.hashes.take(variants).tolist(),
        len(plan.relevance) > len(plan.places),
        explain.explanations(state, plan) if plan.query.explain else None,
        exploration.seen_new_products(state, products, item_ids),
    )
    return pins.insert(state.catalog, plan, ranked) if plan.pinned else ranked


@functools.cache
def _reason(same_for_all: str | None, sources: int) -> str:
    own = SOURCES[proposers(sources)[0]].reason
    return own if sources == candidates.FALLBACK else same_for_all or own
