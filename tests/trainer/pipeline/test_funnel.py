import contextlib

import numpy as np
import pandas as pd
import pytest

from nextpick.db.database import Database
from nextpick.ranking.query import Query
from nextpick.records import DAY
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.data.dataset import build_dataset
from nextpick_trainer.data.replay import Replay
from nextpick_trainer.data.unordered import is_unordered, leave_one_out
from nextpick_trainer.demo.simulation import Simulation
from nextpick_trainer.models.funnel import count_conversions, count_habits
from nextpick_trainer.pipeline import run
from nextpick_trainer.pipeline.fitting import fit_model

ITEMS, SELLERS, USERS, VIEWS = 100, 20, 1_200, 20


@pytest.fixture(scope="module")
def undated_events():
    """Views at random times. All items are viewed as often, but only the first ones sell."""
    rng = np.random.default_rng(0)
    item = np.concatenate([rng.choice(ITEMS, VIEWS, replace=False) for _ in range(USERS)])
    times = rng.uniform(0, 9 * DAY, len(item))
    views = pd.DataFrame({"user_id": np.arange(len(item)) // VIEWS, "item_id": item})
    views = views.assign(behavior="view", timestamp=times)
    bought = views[(item < SELLERS) & (rng.random(len(item)) < 0.5)].assign(behavior="purchase")
    bought["timestamp"] = rng.uniform(bought["timestamp"], 9 * DAY)
    return pd.concat([views, bought])


@pytest.fixture(scope="module")
def undated(undated_events):
    return build_dataset(undated_events)


def test_a_conversion_counts_each_person_once_and_only_a_later_target():
    steps = {"ann": "view view purchase purchase", "bob": "purchase view", "cy": "view"}
    rows = [(user, "hat", step) for user, own in steps.items() for step in own.split()]
    rows += [(user, "cap", "view") for user in steps]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "behavior"])
    hat, cap, new = count_conversions(build_dataset(events.assign(timestamp=events.index)).log)
    assert new.tolist() == pytest.approx([1 / 2, 1 / 6, 0, 0])
    # Three viewers lead one to expect half a buyer, and the prior adds one and a half.
    assert [hat[1], cap[1]] == pytest.approx([2.5 / 2 / 6, 1.5 / 2 / 6])


def test_only_a_log_whose_times_tell_no_order_is_taken_for_unordered(undated, simulation):
    rng, events = np.random.default_rng(0), simulation.events
    assert is_unordered(undated.log, rng)
    by_day = events.assign(timestamp=events["timestamp"] // DAY * DAY)
    for each in events, by_day, events[:500].assign(timestamp=rng.random(500)):
        assert not is_unordered(build_dataset(each).log, rng)
    rows = np.tile(np.arange(VIEWS), USERS) + np.repeat(rng.integers(ITEMS, size=USERS), VIEWS)
    walks = pd.DataFrame({"user_id": np.arange(len(rows)) // VIEWS, "item_id": rows})
    assert not is_unordered(build_dataset(walks.assign(behavior="view", timestamp=0)).log, rng)


def test_leave_one_out_withholds_one_target_of_every_buyer_and_loses_no_event(undated):
    moved, held_out = leave_one_out(undated, USERS, np.random.default_rng(0))
    log, before = moved.log, undated.log
    assert log.visitor[held_out].tolist() == sorted({*before.visitor[before.behavior == 0]})
    assert (log.behavior[held_out] == 0).all() and held_out[log.by_time[-held_out.sum() :]].all()
    same = np.argsort(log.arrival), np.argsort(before.arrival)
    assert np.array_equal(moved.item[same[0]], undated.item[same[1]])
    assert np.array_equal(log.row, moved.row_of_item[moved.item])


def test_of_what_a_visitor_has_viewed_what_sells_comes_first_however_long_ago(undated):
    fitted = fit_model(undated, TrainingConfig.quick(), "cpu", 0)
    dataset, log = fitted.dataset, fitted.dataset.log
    replay = Replay(dataset, fitted.model, np.ones(len(log), bool), "cpu")
    replay.advance(len(log))
    sells = np.array([int(item.item_id) < SELLERS for item in dataset.items])
    found = []
    for number in range(200):
        own = slice(log.starts[number], log.starts[number + 1])
        rows, counts = np.unique(log.row[own], return_counts=True)
        if len(unbought := rows[sells[rows] & (counts == 1)]):
            (shown,) = replay.recommend([Query(len(unbought))], replay.visitor(number, own.stop))
            found += np.isin(unbought, shown).tolist()
    assert np.mean(found) > 0.95


def test_the_gate_judges_an_unordered_log_on_the_events_left_out(settings, undated_events, caplog):
    caplog.set_level("INFO")
    with contextlib.closing(Database(settings)) as database:
        Simulation(undated_events, [], {}).store(database)
    for rivals in set(), {"live"}:
        outcome = run.train(settings, TrainingConfig.quick(), deadline=0)
        evaluation = outcome.about["evaluation"]
        assert outcome.promoted and evaluation["lists"] == evaluation["visitors"] > 50
        assert evaluation["rows"].keys() >= {"model", *rivals}
    assert "leave-one-out" in caplog.text


def test_habits_count_each_person_once():
    steps = {"ann": "hat hat hat cap", "bob": "cap hat cap", "cy": "hat"}
    rows = [(user, item, "view") for user, own in steps.items() for item in own.split()]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "behavior"])
    hat, cap, new = 2 ** count_habits(build_dataset(events.assign(timestamp=events.index)).log)
    # Those who revisited, reloaded and opened with it, and the logarithms of their activity.
    of_hat, of_cap = np.array([1, 1, 2, np.log2(5 * 4 * 2)]), np.array([1, 0, 1, np.log2(5 * 4)])
    assert new == pytest.approx((of_hat + of_cap + 1) / 6)
    assert hat == pytest.approx((of_hat + 5 * new) / 8)
    assert cap == pytest.approx((of_cap + 5 * new) / 7)
