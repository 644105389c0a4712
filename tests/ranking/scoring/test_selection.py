from collections import Counter

import pytest

from nextpick.ranking import pipeline
from nextpick.ranking.query import BY_RELEVANCE, Boost, Query
from nextpick.ranking.retrieval import vectors
from nextpick.records import Item


@pytest.mark.parametrize("scenario", ["for_you", "up_next", "similar", "trending"])
def test_a_capped_list_is_short_only_if_nothing_else_fits(state, simulation, ask, scenario):
    state.put_items(item._replace(attributes={"kind": "usual"}) for item in simulation.items)
    state.put_items(Item(f"x{n}", attributes={"kind": "usual"}) for n in range(3_000))
    state.put_items(Item(f"rare{n}", attributes={"kind": [f"{n // 3}"]}) for n in range(12))
    for count, expected in (7, 7), (30, 10):
        ranked = ask("u1", scenario=scenario, item_ids=["i7"], count=count, cap={"kind": 2})
        kinds = Counter(str(state.attributes(item, ["kind"])) for item in ranked.item_ids)
        assert (len(ranked.item_ids), max(kinds.values()), ranked.more) == (expected, 2, True)
        assert ranked.scores == sorted(ranked.scores, reverse=True)


def test_a_long_queue_takes_a_bounded_number_of_rounds(state, histories):
    query = Query(120, "up_next", boost=[Boost({"brand": "Dune"}, 3)], explain=True)
    (plan,) = pipeline.make_plans(state, [(query, state.visitor(histories["u1"]))])
    (ranked,) = pipeline.carry_out(state, [plan])
    assert len({*ranked.item_ids}) == len(ranked.explanations) == 120
    assert [len(each.places) for each in plan.rounds] == [1, 10, 9, 100]


def test_the_later_items_of_a_queue_follow_from_those_before(ask):
    def overtaken(user):
        queue = ask(user, scenario="up_next").item_ids
        return queue[1:] != ask(user, item_ids=queue[:1], count=9, rerank=BY_RELEVANCE).item_ids

    assert any(overtaken(f"u{number}") for number in range(10))


def test_a_trace_finds_every_item_of_a_queue(state, histories):
    query, visitor = Query(5, "up_next", cap={"brand": 1}), state.visitor(histories["u1"])
    (ranked,) = pipeline.recommend(state, [(query, visitor)])
    positions = [pipeline.trace(state, query, visitor, item).position for item in ranked.item_ids]
    assert positions == [1, 2, 3, 4, 5]


def test_new_items_that_are_ruled_out_leave_their_place_to_others(state, simulation, monkeypatch):
    monkeypatch.setattr(vectors, "FEW_ITEMS", 0)
    twin = next(item for item in simulation.items if item.item_id == "i9")
    state.put_items(twin._replace(item_id=f"size{n}", group_id="sizes") for n in range(9))
    state.put_items(twin._replace(item_id=f"gone{n}", available=False) for n in range(9))
    state.put_items(twin._replace(item_id=f"seen{n}") for n in range(9))
    state.put_items([Item("new", attributes={"category": twin.attributes["category"]})])
    query = Query(10, "similar", ["i9"], exclude=[f"seen{n}" for n in range(9)])
    stage = pipeline.trace(state, query, state.visitor([]), "new").stage
    assert stage in ("listed", "outranked", "rerank")
