import dataclasses

import numpy as np
import pytest
from safetensors.numpy import load_file

from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.data.dataset import build_dataset
from nextpick_trainer.models.mbccl.visitors import graph_visitors
from nextpick_trainer.pipeline import warm_start
from nextpick_trainer.pipeline.assembly import visitor_keys
from nextpick_trainer.pipeline.fitting import WarmStart, fit_model
from nextpick_trainer.pipeline.networks import Budget
from tests.trainer.models.mbccl.logs import make_log


@pytest.mark.parametrize(("most", "held"), [(1, [0]), (3, [0, 3]), (4, [0, 3]), (99, [0, 2, 3])])
def test_the_graph_holds_the_visitors_seen_last(most, held):
    log = make_log([(visitor, 0, 0) for visitor in (0, 2, 2, 3, 0)], visitors=4, rows=1)
    assert graph_visitors(log, most).tolist() == held


def test_a_bounded_graph_keeps_only_its_visitors_and_a_warm_start_finds_them(simulation, tmp_path):
    dataset = build_dataset(simulation.events, simulation.items, simulation.users)
    log, quick = dataset.log, TrainingConfig.quick()
    config = TrainingConfig(
        gru=dataclasses.replace(quick.gru, epochs=1),
        mbccl=dataclasses.replace(quick.mbccl, epochs=1, graph_events=len(log) // 2),
        blend=dataclasses.replace(quick.blend, lists=200, epochs=1),
    )
    fitted = fit_model(dataset, config, "cpu", 0)
    taste, visitors = fitted.model.arrays.taste, fitted.graph_visitors
    numbers, keys = visitor_keys(dataset, np.ones(len(log), bool))
    assert 0 < len(visitors) < len(numbers)
    assert np.array_equal(taste.user_keys, keys[np.isin(numbers, visitors)])
    assert taste.users.any(1).all()

    warm_start.save_weights(tmp_path, dataset, fitted)
    previous = warm_start._renumber(load_file(tmp_path / warm_start.FILE), fitted.model, dataset)
    carried = previous.mbccl["ids"][: log.visitor_count]
    assert np.array_equal(np.flatnonzero(~np.isnan(carried[:, 0])), visitors)
    np.testing.assert_allclose(
        carried[visitors], fitted.weights[1]["ids"][: len(visitors)], atol=2e-3
    )
    warm = fit_model(dataset, config, "cpu", 0, start=WarmStart("", fitted.model, previous, None))
    assert np.array_equal(warm.model.arrays.taste.user_keys, taste.user_keys)


def test_the_blend_gets_time_even_when_counting_has_used_up_the_limit(monkeypatch):
    monkeypatch.setattr("nextpick_trainer.pipeline.networks.time.monotonic", lambda: 0.0)
    budget = Budget(1_000)
    budget.set_aside(2_000)
    assert [budget.until("lists"), budget.until("blend")] == pytest.approx([30, 20])
    assert budget.until("regru") < 0
