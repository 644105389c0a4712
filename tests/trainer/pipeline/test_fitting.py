import dataclasses
import random
import time

import numpy as np
import pandas as pd
import pytest
import torch

from nextpick.ranking import pipeline
from nextpick.ranking.query import Query, Rerank
from nextpick.ranking.scoring.blend import Blend
from nextpick.ranking.scoring.features.table import FEATURES
from nextpick.ranking.state import RankingState
from nextpick.ranking.visitor.gru import LONGEST_WINDOW
from nextpick.records import DAY, Event, Item, Rules
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.data.dataset import build_dataset
from nextpick_trainer.data.replay import Replay
from nextpick_trainer.models.gru.config import GruConfig
from nextpick_trainer.models.gru.loss import LogPartition
from nextpick_trainer.models.gru.recurrence import run_gru
from nextpick_trainer.models.gru.trainer import GruTrainer
from nextpick_trainer.models.gru.windows import Windows
from nextpick_trainer.models.mbccl.trainer import Embeddings
from nextpick_trainer.models.neighbours import NeighboursConfig, find_baskets, find_neighbours
from nextpick_trainer.pipeline import indexing
from nextpick_trainer.pipeline.assembly import assemble
from nextpick_trainer.pipeline.fitting import fit_model

ITEMS, STEPS = 200, 8
COLUMNS = ["user_id", "item_id", "behavior", "timestamp"]


@pytest.fixture(scope="module")
def walks():
    """Everybody walks one shuffled ring of items from their own start: all are as popular."""
    rng = random.Random(0)
    ring = rng.sample([f"i{number}" for number in range(ITEMS)], ITEMS)
    rows = [
        (f"u{user}", ring[(user + step) % ITEMS], "purchase", 1e9 + step * DAY + rng.random())
        for user in range(1_000)
        for step in range(STEPS)
    ]
    return ring, build_dataset(pd.DataFrame(rows, columns=COLUMNS))


@pytest.fixture(scope="module")
def fitted(walks):
    return fit_model(walks[1], TrainingConfig.quick(), "cpu", seed=0)


def next_item_found(walks, model, count):
    ring, dataset = walks
    log = dataset.log
    replay, hits = Replay(dataset, model, np.ones(len(log), bool), "cpu"), 0
    replay.advance(len(log))
    for user in range(ITEMS):
        ask = Query(count, rerank=Rerank(strength=0)), replay.visitor(user, log.starts[user + 1])
        hits += ring[(user + STEPS) % ITEMS] in pipeline.recommend(replay.state, [ask])[0].item_ids
    return hits / ITEMS


@pytest.mark.parametrize(
    ("feature", "count", "least", "most"),
    [
        ("events_ever", 5, 0, 0.4),
        ("gru", 2, 0.9, 1),
        ("near_after_last", 1, 1, 1),
        ("cosine_long", 2, 0.9, 1),
        ("mbccl", 5, 0.8, 1),
    ],
)
def test_each_model_learns_a_pattern_that_popularity_misses(
    walks, fitted, feature, count, least, most
):
    alone = fitted.model.arrays._replace(blend=Blend.linear({feature: 1}))
    model = dataclasses.replace(fitted.model, arrays=alone)
    assert least <= next_item_found(walks, model, count) <= most


def test_the_blend_leaves_its_prior_and_finds_the_pattern(walks, fitted):
    assert len(fitted.model.arrays.blend.out)
    assert next_item_found(walks, fitted.model, 1) >= 0.95


def test_a_view_bans_nothing_where_the_model_knows_only_purchases(fitted):
    state = RankingState(fitted.model, Rules(), "cpu")
    state.put_items([Item("i1"), Item("i2")])
    visitor = state.visitor([Event(1, "i1", "view", 1e9), Event(2, "i2", "purchase", 1e9)])
    assert len(visitor.history) == 2
    assert pipeline.recommend(state, [(Query(), visitor)])[0].item_ids == ["i1"]


def test_the_checkpoint_knows_nothing_of_the_held_out_events(walks, fitted):
    log = walks[1].log
    assert fitted.checkpoint.clock <= log.time[fitted.held_out].min()
    assert fitted.checkpoint.arrays.items.audience.sum() == np.count_nonzero(~fitted.held_out)
    assert fitted.model.arrays.items.audience.sum() == len(log)


def test_one_seed_gives_one_model(walks, fitted):
    again = fit_model(walks[1], TrainingConfig.quick(), "cpu", seed=0).model.named_arrays()
    for name, array in fitted.model.named_arrays().items():
        assert np.array_equal(array, again[name]), name


def test_with_no_time_left_the_counts_still_give_a_useful_model(walks):
    model = fit_model(walks[1], TrainingConfig(), "cpu", 0, deadline=time.monotonic()).model
    assert next_item_found(walks, model, 5) >= 0.9
    assert model.arrays.blend.direct[FEATURES.index("gru")] == 0


def test_the_index_is_tuned_until_lists_agree_with_exact_search(walks, fitted, monkeypatch):
    monkeypatch.setattr(indexing, "EXACT_ROWS", 0)
    monkeypatch.setattr("nextpick.ranking.retrieval.vectors.FEW_ITEMS", 0)
    model = dataclasses.replace(fitted.model, indexes={})
    found = indexing.add_indexes(model, walks[1], seed=0)
    assert found["agreement"] >= 0.95
    assert model.indexes.keys() == {"gru", "mbccl"}
    assert next_item_found(walks, model, 1) >= 0.95


def test_the_served_gru_equals_the_trained_one(simulation):
    events = simulation.events.assign(rating=simulation.events["value"])
    dataset = build_dataset(events, simulation.items, simulation.users)
    log, everything = dataset.log, np.ones(len(dataset.log), bool)
    trainer = GruTrainer(log, GruConfig(width=16, hidden=24, epochs=1), torch.device("cpu"), 0)
    trainer.fit(~everything, np.inf)
    sizes = log.visitor_count, log.row_count
    taste = Embeddings(
        np.arange(sizes[0]), *(np.ones((size, 2), np.float32) for size in sizes), np.ones(4)
    )
    model = assemble(dataset, everything, trainer, taste, NeighboursConfig())
    replay, windows = Replay(dataset, model, everything, "cpu"), Windows(log, trainer.ratings)
    for number in range(20):
        size = min(log.starts[number + 1] - log.starts[number], LONGEST_WINDOW - 1)
        batch = windows.batch(log.starts[[number]], np.array([size]), trainer.device)
        expected = trainer.model(batch, trainer.model.item_vectors(batch.row[0])[None])[0]
        for seen in (0, 1, size):
            served = replay.state.visitors.query(replay.visitor(number, log.starts[number] + seen))
            np.testing.assert_allclose(served, expected[seen], atol=2e-3)


def test_the_fused_partition_has_the_plain_ones_value_and_gradients():
    torch.manual_seed(0)
    queries, items = torch.randn(5, 4, requires_grad=True), torch.randn(7, 4, requires_grad=True)
    weights, left_out, mix = torch.randn(7), torch.tensor([0, 9, 34]), torch.randn(5)
    logits = (queries @ items.T + weights).flatten().index_fill(0, left_out, -torch.inf)
    plain, fused = (
        logits.view(5, 7).logsumexp(1),
        LogPartition.apply(queries, items, weights, left_out),
    )
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(v @ mix, [queries, items]) for v in (fused, plain))
    )


def test_the_compiled_recurrence_has_torchs_states_and_gradients():
    torch.manual_seed(0)
    cell, mix = torch.nn.GRU(5, 19, batch_first=True), torch.randn(3, 7, 19)
    inputs, start = torch.randn(3, 7, 5).requires_grad_(), torch.randn(3, 19).requires_grad_()
    plain, compiled = cell(inputs, start[None])[0], run_gru(cell, inputs, start)[:, 1:]
    leaves = [inputs, start, *cell.parameters()]
    results = ([s, *torch.autograd.grad((s * mix).sum(), leaves)] for s in (compiled, plain))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def links_of(dataset, table, item_id):
    names = [item.item_id for item in dataset.items]
    entries = slice(*table.starts[names.index(item_id) :][:2])
    return dict(zip((names[r] for r in table.rows[entries]), table.links[entries], strict=True))


def test_co_occurrence_has_a_direction_and_cosine_has_none():
    rows = [(user, item, "view", time) for user in "uv" for time, item in enumerate("aab")]
    dataset = build_dataset(pd.DataFrame(rows, columns=COLUMNS))
    table = find_neighbours(dataset.log, NeighboursConfig())
    forward, backward = links_of(dataset, table, "a")["b"], links_of(dataset, table, "b")["a"]
    assert forward[0] == backward[1] > 0 == forward[1] == backward[0]
    assert forward[-1] == backward[-1] > 0


def test_a_basket_is_one_order_or_else_one_visitors_hour():
    ordered = [("a", 0, "o1"), ("b", 1, "o2"), ("c", DAY, "o1")]
    loose = [("a", 0, None), ("d", 600, None), ("e", DAY, None)]
    buyers = {"u": ordered, "v": ordered, "w": loose, "x": loose}
    rows = [(user, *line) for user, lines in buyers.items() for line in lines]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "order_id"])
    dataset = build_dataset(events.assign(behavior="purchase"))
    assert links_of(dataset, find_baskets(dataset.log), "a").keys() == {"c", "d"}


def test_variants_are_learned_as_one_product():
    rows = [
        ("u", "s", "view", 0),
        ("v", "m", "view", 0),
        ("w", "m", "view", 0),
        ("w", "x", "view", 1),
    ]
    dataset = build_dataset(
        pd.DataFrame(rows, columns=COLUMNS), [Item(n, group_id="g") for n in "sm"]
    )
    assert [item.item_id for item in dataset.items] == ["m", "x", "s"]
    assert dataset.log.row.tolist() == [0, 0, 0, 1]
