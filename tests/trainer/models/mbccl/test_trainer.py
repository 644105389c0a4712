import math
import time

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nextpick.errors import UserError
from nextpick_trainer.models.mbccl.config import MbcclConfig
from nextpick_trainer.models.mbccl.trainer import MbcclTrainer
from nextpick_trainer.models.mbccl.validation import Validation
from tests.trainer.models.mbccl.logs import GROUP_ROWS, GROUPS, hit_rate, planted, random_log

LOYAL = [(0, 0)] * 7


def fitted(past, future=None, deadline=math.inf, seed=0, **changes):
    """Without `future`, nothing is learned from the events that a test then ranks."""
    config = MbcclConfig(**{"dimensions": 16, "epochs": 4, "negatives": 32} | changes)
    trainer = MbcclTrainer(config, torch.device("cpu"), seed)
    trainer.fit(past, past.select(past.row < 0) if future is None else future, deadline)
    return trainer


def scores(trainer):
    embeddings = trainer.export()
    return embeddings.users @ embeddings.items.T


def test_it_learns_tastes_that_popularity_misses_and_they_fold_in():
    past, future = planted(LOYAL)
    trainer = fitted(past)
    assert hit_rate(np.bincount(past.row, minlength=past.row_count), past, future) < 0.25
    assert hit_rate(scores(trainer), past, future) > 0.9
    items = trainer.export().items
    folded = items[past.row].reshape(past.visitor_count, len(LOYAL) - 1, -1).mean(1)
    assert hit_rate(folded @ items.T, past, future) > 0.9


def test_the_temporal_module_follows_a_change_of_taste():
    past, future = planted([(0, 0)] * 9 + [(0, 3)] * 3)

    def share_led_by_the_new_taste(temporal):
        found = scores(fitted(past, temporal=temporal))
        found[past.visitor, past.row] = -np.inf
        return np.mean(found.argmax(1) // GROUP_ROWS == future.row // GROUP_ROWS)

    assert share_led_by_the_new_taste(True) > 0.8
    assert share_led_by_the_new_taste(False) < 0.2


def test_a_telling_behavior_outweighs_a_random_one():
    past, future = planted([(1, 0), (2, None), (2, None), (0, 0)] * 3, behaviors=3)
    trainer = fitted(past)
    weights = trainer.export().behavior_weights
    assert hit_rate(scores(trainer), past, future) > 0.8
    assert weights[1] > 1.5 * weights[2]


def test_an_unvisited_item_is_placed_by_its_attributes():
    group = np.arange((GROUPS + 1) * GROUP_ROWS) // GROUP_ROWS
    unvisited = np.flatnonzero(group == GROUPS)[:GROUPS]
    group[unvisited] = np.arange(GROUPS)
    past, _ = planted(LOYAL, row_tokens=np.eye(GROUPS + 1)[group])
    favorite = scores(fitted(past))[:, unvisited].argmax(1)
    assert np.mean(favorite == np.arange(past.visitor_count) % GROUPS) > 0.9


def test_refit_learns_visitors_who_came_after_the_fit():
    log, future = planted(LOYAL)
    trainer = fitted(log.select(log.visitor < 240))
    assert not trainer.export().users[240:].any()
    trainer.refit(log, math.inf)
    assert hit_rate(scores(trainer), log, future.select(future.visitor >= 240)) > 0.9


def test_training_stops_when_validation_does_and_keeps_the_best_state():
    past, future = planted([*LOYAL, (0, 1)])
    trainer = fitted(past, future, epochs=50, patience=2)
    validation = Validation(trainer.objective.has, future, np.random.default_rng(0))
    embeddings = trainer.export()
    kept = validation.gain(embeddings.users[validation.visitors], embeddings.items)
    assert len(trainer.gains) == np.argmax(trainer.gains) + 3
    assert kept == pytest.approx(max(trainer.gains))


def test_a_long_log_gets_fewer_epochs():
    past, future = planted(LOYAL)
    assert len(fitted(past, future, events=3 * len(past) - 1).gains) == 2


def test_a_passed_deadline_leaves_a_finite_model():
    past, future = planted(LOYAL)
    trainer = fitted(past, future, time.monotonic() - 1, epochs=10**6, patience=10**6)
    trainer.refit(past, time.monotonic() - 1)
    assert trainer.gains == [] and np.isfinite(scores(trainer)).all() and scores(trainer).any()


def test_a_seed_fixes_the_model_and_leaves_the_global_generator_alone():
    log, state = random_log(0), torch.get_rng_state()
    first, again, other = (scores(fitted(log, seed=seed, epochs=1)) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.allclose(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_model_with_nan_is_refused():
    log = random_log(0)
    trainer = fitted(log.select(log.visitor > 3), epochs=1)
    trainer.model.ids[-1] = math.nan
    with pytest.raises(UserError, match="NaN"):
        trainer.export()
    with pytest.raises(UserError, match="NaN"):
        trainer.refit(log, math.inf)


@settings(derandomize=True, deadline=None, max_examples=20)
@example((0, 1, 1, 1), True, {})
@example((30, 2, 2, 8), True, {})
@given(
    st.tuples(st.integers(0, 40), st.integers(1, 8), st.integers(1, 8), st.integers(1, 8)),
    st.booleans(),
    st.sampled_from([{}, {"temporal": False}, {"attributes": False}, {"pairing": "cml"}]),
)
def test_any_tiny_log_gives_finite_vectors_and_zeros_for_the_absent(sizes, attributes, changes):
    log = random_log(0, *sizes, attributes)
    late = log.arrival > len(log) // 2
    trainer = fitted(log.select(~late), log.select(late), epochs=1, **changes)
    trainer.refit(log, math.inf)
    found = trainer.export()
    assert found.users.shape == (log.visitor_count, 16) and found.items.shape == (log.row_count, 16)
    assert found.users.dtype == found.items.dtype == np.float32
    assert np.array_equal(found.users.any(1), np.diff(log.starts) > 0)
    assert len(found.behavior_weights) == len(log.behaviors) and found.behavior_weights.min() > 0


@pytest.mark.parametrize("bad", [{"layers": 0}, {"dropout": math.nan}, {"pairing": "other"}])
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        MbcclConfig(**bad)
