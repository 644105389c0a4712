import contextlib
import dataclasses
import shutil
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from nextpick.artifacts import Artifacts, pruning
from nextpick.db.database import Database
from nextpick.db.visitors import erase_user
from nextpick.db.writes import put_items
from nextpick.ranking import pipeline
from nextpick.ranking.model import Model
from nextpick.ranking.query import Query
from nextpick.ranking.retrieval.search import open_searcher
from nextpick.ranking.scoring.blend import Blend
from nextpick.ranking.state import RankingState
from nextpick.records import DAY, Item, Rules
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.data.snapshot import read_snapshot
from nextpick_trainer.demo.simulation import Simulation
from nextpick_trainer.pipeline import fitting, indexing, run, warm_start
from nextpick_trainer.pipeline.fitting import fit_model, hold_out
from nextpick_trainer.pipeline.schedule import is_due
from tests.trained import END

QUICK = TrainingConfig.quick()


@pytest.fixture
def database(trained_home, settings):
    shutil.copytree(trained_home, settings.home)
    with contextlib.closing(Database(settings)) as database:
        yield database


@pytest.fixture
def add_events(database, simulation):
    """New visitors look at one old item, and then buy one that is new."""

    def add_events(visitors, when=END):
        pairs = [(f"new{n}", *step) for n in range(visitors) for step in enumerate(("i1", "novel"))]
        events = simulation.events[:0].from_records(pairs, columns=["user_id", "step", "item_id"])
        events["behavior"] = np.array(["view", "purchase"])[events.pop("step")]
        Simulation(events.assign(timestamp=when + events.index), [], {}).store(database)

    return add_events


def start_of(settings, database, config=QUICK, seed=0, seconds=np.inf):
    snapshot = read_snapshot(database)
    dataset, head = snapshot.dataset(None), snapshot.head
    fresh = warm_start.Lineage.new(dataset, head, config, seed, seconds)
    return dataset, warm_start.find_start(
        Artifacts(settings), database, dataset, head, fresh, QUICK.text
    )[0]


def gru_alone(model, item_id):
    alone = model.arrays._replace(blend=Blend.linear({"gru": 1}))
    state = RankingState(dataclasses.replace(model, arrays=alone), Rules(), "cpu")
    state.put_items(map(Item, model.item_ids.spell(np.arange(model.item_ids.size))))
    return pipeline.recommend(state, [(Query(item_ids=[item_id]), state.visitor([]))])[0].item_ids


def test_a_warm_training_learns_the_new_events_and_keeps_the_rest(settings, add_events):
    artifacts = Artifacts(settings)
    first = artifacts.manifest(artifacts.live())
    add_events(250)
    outcome = run.train(settings, QUICK)
    assert outcome.about["started"] == f"from version {first.version}"
    assert outcome.about["lineage"] == first.about["lineage"]
    before, after = (Model.load(artifacts.fetch(v)) for v in (first.version, outcome.version))
    assert "novel" in gru_alone(after, "i1")[:3]
    kept = [{*gru_alone(before, f"i{n}")} & {*gru_alone(after, f"i{n}")} for n in range(7, 147, 10)]
    assert np.mean(list(map(len, kept))) > 6
    assert np.array_equal(before.arrays.blend.direct, after.arrays.blend.direct)


def test_weights_follow_their_items_and_visitors_into_a_new_numbering(
    settings, database, add_events
):
    add_events(5)
    with database.write() as write:  # two products become one, which moves every later row
        put_items(write, [{"item_id": name, "group_id": "both"} for name in ("i0", "i10")])
    dataset, start = start_of(settings, database)
    old = start.model
    saved = load_file(Artifacts(settings).fetch(start.version) / warm_start.FILE)
    names = [item.item_id for item in dataset.items[: dataset.log.row_count]]
    known = [name != "novel" for name in names]
    rows = old.arrays.items.row_of[old.item_ids.find(names)]
    assert (rows != np.arange(len(rows)))[known].any()
    learned = known & (old.arrays.items.audience[rows] > 0)
    assert np.array_equal(start.earlier.gru["ids"][learned], saved["gru.ids"][rows[learned]])
    assert np.isnan(start.earlier.gru["ids"][names.index("novel")]).all()
    is_carried = ~np.isnan(start.earlier.mbccl["ids"][: dataset.log.visitor_count, 0])
    assert is_carried.tolist() == [name.startswith("u") for name in dataset.visitor_ids]


@pytest.mark.parametrize("when", [END, END - 40 * 86_400])
def test_nothing_that_the_live_version_saw_is_held_out(settings, database, add_events, when):
    add_events(100, when)
    dataset, start = start_of(settings, database)
    held_out = hold_out(dataset.log, start.earlier.seen)
    assert held_out.sum() == (100 if when == END else 0)
    assert (dataset.log.arrival[held_out] > start.model.last_event).all()
    fitted = fit_model(dataset, QUICK, "cpu", 0, start=start)
    assert np.array_equal(fitted.held_out, held_out)
    audience = fitted.checkpoint.arrays.items.audience
    assert audience.sum() == np.count_nonzero(dataset.log.select(~held_out).is_first())


def test_in_a_long_log_the_held_out_events_are_left_to_the_next_training(
    settings, database, add_events, monkeypatch
):
    monkeypatch.setattr(fitting, "LONG_LOG", 0)
    add_events(250)
    outcome = run.train(settings, QUICK)
    model = Model.load(Artifacts(settings).fetch(outcome.version))
    (novel,) = model.item_ids.find(["novel"])
    assert outcome.promoted and 200 < model.arrays.items.audience[novel] < 250
    assert outcome.about["cut_offs"]["checkpoint"] < model.clock == END + 497
    add_events(1, END + 500)
    dataset, start = start_of(settings, database)
    held_out = round(fitting.LONG_LOG_HELD_OUT * outcome.about["log"]["events"])
    assert np.count_nonzero(~start.earlier.seen) == held_out + 2
    assert start.earlier.seen[dataset.log.by_time[:-100]].all()


def erase(database, *user_ids):
    for user_id in user_ids:
        with database.write() as write:
            erase_user(write, user_id)


@pytest.fixture
def a_day_later(monkeypatch):
    def wait():
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + DAY)

    return wait


def test_erasing_those_whom_the_model_never_learned_forces_nothing(
    settings, database, add_events, a_day_later
):
    a_day_later()
    erase(database, "never seen")
    assert not is_due(Artifacts(settings), database, 0)
    add_events(5)
    erase(database, "new0")
    assert start_of(settings, database)[1].before_erasure is None


def test_an_erasure_forces_a_fresh_start_a_day_after_the_last_and_is_not_forgotten_meanwhile(
    settings, database, add_events, a_day_later
):
    artifacts = Artifacts(settings)
    add_events(5)
    erase(database, "u3")
    outcome = run.train(settings, QUICK)
    assert outcome.promoted and outcome.about["started"].startswith("from version")
    assert pruning.erasure_test(database)(artifacts.manifest(outcome.version))
    assert not is_due(artifacts, database, 0)
    a_day_later()
    assert is_due(artifacts, database, 0)
    add_events(5)
    with pytest.raises(warm_start.MustStartAfresh, match="erased"):
        start_of(settings, database)


def test_a_warm_start_fills_the_live_indexes_with_its_own_vectors(settings, database, monkeypatch):
    monkeypatch.setattr(indexing, "EXACT_ROWS", 0)
    folder = Artifacts(settings).fetch(Artifacts(settings).live())
    live, model = Model.load(folder), Model.load(folder)
    indexing.add_untuned_indexes(live, 0)
    items = live.arrays.items
    model.arrays = model.arrays._replace(items=items._replace(vectors=items.vectors[::-1].copy()))
    assert indexing.refill_indexes(model, live)
    before, after = (
        open_searcher(each.searched["gru"], each.indexes["gru"], "cpu").search(
            items.vectors[:50], 1
        )
        for each in (live, model)
    )
    assert np.mean(after == len(items.vectors) - 1 - before) > 0.9


@pytest.mark.parametrize(
    ("visitors", "changes", "cause"),
    [
        (0, {}, "no event is new"),
        (5, {"seed": 1}, "have changed"),
        (5, {"config": TrainingConfig()}, "have changed"),
        (2_000, {}, "has grown"),
    ],
)
def test_other_causes_for_a_fresh_start(settings, database, add_events, visitors, changes, cause):
    if visitors:
        add_events(visitors)
    with pytest.raises(warm_start.MustStartAfresh, match=cause):
        start_of(settings, database, **changes)


def test_an_old_lineage_new_attributes_or_a_held_version_end_warm_starts(
    settings, database, add_events, simulation, monkeypatch
):
    add_events(5)
    with (
        monkeypatch.context() as patch,
        pytest.raises(warm_start.MustStartAfresh, match="days old"),
    ):
        patch.setattr(warm_start, "MOST_DAYS", 0)
        start_of(settings, database)
    with database.write() as write:
        put_items(
            write, [{"item_id": i.item_id, "attributes": {"a": "b"}} for i in simulation.items]
        )
    with pytest.raises(warm_start.MustStartAfresh, match="attribute values are new"):
        start_of(settings, database)
    Artifacts(settings).record_training({"result": "held"})
    with pytest.raises(warm_start.MustStartAfresh, match="held the last version"):
        start_of(settings, database)


def test_with_few_new_events_the_gate_still_sees_a_broken_model(settings, add_events, monkeypatch):
    def ruined(*arguments):
        fitted = fit_model(*arguments)
        worst = Blend.linear({"own_7d": -1.0, "events_ever": -1.0})
        fitted.model.arrays = fitted.model.arrays._replace(blend=worst)
        return fitted

    add_events(2)
    monkeypatch.setattr(run, "fit_model", ruined)
    outcome = run.train(settings, QUICK)
    assert outcome.about["started"].startswith("from version") and not outcome.promoted
