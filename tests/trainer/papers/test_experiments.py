import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from nextpick.errors import UserError
from nextpick_trainer.data.dataset import build_dataset
from nextpick_trainer.evaluation.tables import Table
from nextpick_trainer.models.gru.config import GruConfig
from nextpick_trainer.models.gru.trainer import GruTrainer
from nextpick_trainer.models.mbccl.config import MbcclConfig
from nextpick_trainer.models.neighbours import NeighboursConfig, find_neighbours
from nextpick_trainer.papers import candidates, merging, variants
from nextpick_trainer.papers.holdout import Holdout
from nextpick_trainer.papers.markdown import as_markdown
from nextpick_trainer.papers.mbccl import validation_split
from tests.trainer.models.mbccl.logs import make_log, random_log


def histories(*rows_of_visitors, rows=6):
    events = [(visitor, row, 0) for visitor, own in enumerate(rows_of_visitors) for row in own]
    return make_log(events, len(rows_of_visitors), rows)


def test_nothing_withheld_is_counted_and_ties_go_against_the_model():
    holdout = Holdout(histories([0, 1], [0, 1], [2, 1], rows=4), "last")
    assert holdout.popular()[0, :4].tolist() == [2, 3, 1, -1]


def test_a_log_with_no_long_history_is_refused():
    with pytest.raises(UserError, match="too small"):
        Holdout(histories([0, 1], [1, 2]), "first-20")


def test_knn_keeps_the_twenty_highest_cosines():
    log = random_log(0, events=600, visitors=40, rows=30)
    neighbours = find_neighbours(log, NeighboursConfig())
    kept = candidates.nearest(neighbours).toarray()
    own = neighbours.links[neighbours.starts[3] : neighbours.starts[4], -1]
    assert (np.count_nonzero(kept, axis=1) == 20).all()
    assert np.array_equal(np.sort(kept[3])[-20:], np.sort(own)[-20:])


@pytest.mark.parametrize("predict_rating", [False, True])
def test_knn_prefers_the_neighbour_of_the_better_rated_item(predict_rating):
    log = histories([0, 1, 5], [0, 1, 5])
    holdout = Holdout(replace(log, rating=np.array([5, 1, 3, 1, 5, 3], np.float32)), "last")
    cosines = sparse.csr_array(([0.5, 0.6], ([2, 3], [0, 1])), (6, 6))
    lists = candidates.knn_lists(holdout, cosines, predict_rating)
    assert lists[:, :3].tolist() == [[2, 3, -1], [3, 2, -1]]


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_roll_out_follows_a_chain_further_than_one_step_sees(cell):
    walks = [(start + np.arange(4 + start % 5)) % 40 for start in range(400)]
    holdout = Holdout(histories(*walks, rows=40), "last")
    config = GruConfig(cell, 16, 16, 0, lookahead=0, batch_events=128, learning_rate=0.02, epochs=6)
    trainer = GruTrainer(holdout.learned, config, torch.device("cpu"), 0)
    trainer.fit(np.zeros(len(holdout.learned), bool), math.inf)
    chain = (holdout.wanted.next_row[:, None] + np.arange(4)) % 40
    rolled, once = (candidates.rnn_lists(holdout, trainer, roll_out) for roll_out in (True, False))
    assert np.array_equal(rolled[:, 0], once[:, 0])
    assert all(len(set(row)) == 20 for row in rolled)
    assert np.mean(rolled[:, :4] == chain) > 0.95 > np.mean(once[:, :4] == chain)


def test_equation_one_as_printed_sorts_by_count_and_only_then_by_diversity():
    log = histories([0, 1, 2, 3, 5], [0, 1, 2, 3, 5], [0, 5], [0, 5], [4, 5])
    kinds = make_log([], 5, 6, row_tokens=np.eye(2)[[0, 0, 0, 1, 0, 0]]).row_tokens
    holdout = Holdout(replace(log, row_tokens=kinds), "last")
    merged = merging.as_printed(holdout, np.array([[[4, 2, -1], [3, 0, 2]]]), 5)
    assert merged.tolist() == [[0, 3, 2, 4, -1]]


def test_an_ablation_removes_only_what_it_names():
    log = random_log(0)
    studies = variants.behaviors(MbcclConfig(), log), variants.attributes(MbcclConfig(), log)
    views = {variant.name: variant.view(log) for study in studies for variant in study}
    assert set(views["without behavior1"].behavior) == {0, 2}
    bare = views["without the item's kind"]
    assert not bare.row_tokens.matrix.nnz and bare.visitor_tokens.matrix.nnz
    assert len(bare) == len(log)


def test_a_shops_names_stay_text_in_the_tables():
    text = as_markdown(Table("Title", ["", "HR"], [["<b>a|b\n\x1b[2J", "1"]]))
    assert text.splitlines()[-1] == r"| \<b\>a\|b  \[2J | 1   |"


def test_visited_first_keeps_the_models_order_within_the_visited_and_the_rest():
    holdout = Holdout(histories([1, 3, 5], [0, 5]), "last")
    lifted = holdout.visited_first(0, np.array([9, -7, 8, -2, 50, 0]))
    assert np.argsort(-lifted).tolist() == [3, 1, 4, 0, 2, 5]


@pytest.mark.parametrize("is_ordered", [False, True])
def test_validation_drops_later_events_only_where_times_tell_an_order(is_ordered):
    random, users, views = np.random.default_rng(0), 500, 20
    walks = (random.integers(40, size=(users, 1)) + np.arange(views)) % 40
    events = pd.DataFrame({"user_id": np.arange(users).repeat(views), "item_id": walks.ravel()})
    events["behavior"] = np.where(events.index % 5 == 1, "purchase", "view")
    events["timestamp"] = events.index if is_ordered else random.permutation(len(events))
    dataset = build_dataset(events)
    holdout = Holdout(dataset.log, "last")
    past, future = validation_split(dataset, holdout)
    assert sorted([*past.arrival, *future.arrival]) == sorted(holdout.learned.arrival)
    assert np.bincount(future.visitor[future.behavior == 0]).max() == 1
    assert future.behavior.any() == is_ordered
