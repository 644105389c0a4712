import contextlib
import dataclasses

import numpy as np
import pytest

from nextpick import cores
from nextpick.db.database import Database
from nextpick.errors import UserError
from nextpick.records import Item
from nextpick.settings import Settings
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.data.snapshot import read_snapshot
from nextpick_trainer.pipeline import memory_limit, run

CONFIG = TrainingConfig.quick()
HELD = 5_000_000


@pytest.fixture(params=["0::/shop", "4:memory:/shop"], ids=["cgroup v2", "cgroup v1"])
def leave_free(request, tmp_path, monkeypatch):
    """Puts this process in a make-believe container with so many bytes left."""
    is_v2 = request.param.startswith("0")
    group = tmp_path / "cgroups" / ("shop" if is_v2 else "memory/shop")
    group.mkdir(parents=True)
    (tmp_path / "memberships").write_text(request.param)
    (group / "memory.stat").write_text(f"file 9\n{'anon' if is_v2 else 'total_rss'} {HELD}\n")
    monkeypatch.setattr(cores, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cores, "CGROUPS", tmp_path / "cgroups")
    monkeypatch.setattr(memory_limit, "FEWEST_EVENTS", 100)
    limit = group / ("memory.max" if is_v2 else "memory.limit_in_bytes")
    return lambda free: limit.write_text(f"{int(free) + HELD}\n")


@pytest.fixture(scope="module")
def snapshot(trained_home):
    with contextlib.closing(Database(Settings(trained_home))) as database:
        return read_snapshot(database)


def need(snapshot, share=1.0):
    events = int(share * len(snapshot.events))
    return memory_limit.needed_bytes(events, 300, len(snapshot.items), CONFIG, has_content=True)


def test_a_log_that_fits_is_learned_whole(snapshot, leave_free):
    leave_free(need(snapshot))
    assert memory_limit.fit_in_memory(snapshot, CONFIG) == (snapshot, None)


def test_in_a_small_container_the_newest_events_are_learned_and_it_is_said(
    settings, simulation, snapshot, leave_free, monkeypatch
):
    monkeypatch.setattr("nextpick_trainer.data.disk.SMALLEST", 1)  # as in a large shop
    with contextlib.closing(Database(settings)) as database:
        # Out of order, so that the newest are not simply the last.
        dataclasses.replace(simulation, events=simulation.events[::-1]).store(database)
    leave_free(need(snapshot, 0.5))
    about = run.train(settings, CONFIG, deadline=0).about
    assert 0.35 < about["log"]["events"] / len(simulation.events) < 0.55
    assert f"the newest {about['log']['events']:,} of" in about["left_out"]
    assert about["cut_offs"]["checkpoint"] > np.median(simulation.events["timestamp"])


def test_a_catalogue_that_is_too_large_loses_its_unvisited_items(snapshot, leave_free):
    leave_free(need(snapshot))
    unvisited = [Item(f"more{number}") for number in range(10_000)]
    larger = dataclasses.replace(snapshot, items=[*snapshot.items, *unvisited])
    fitted, _ = memory_limit.fit_in_memory(larger, CONFIG)
    assert len(fitted.events) == len(snapshot.events) and len(fitted.items) <= len(snapshot.items)


def test_the_items_texts_count(snapshot, leave_free):
    leave_free(need(snapshot) - 1)
    bare = dataclasses.replace(snapshot, items=[Item(item.item_id) for item in snapshot.items])
    assert memory_limit.fit_in_memory(snapshot, CONFIG)[1]
    assert not memory_limit.fit_in_memory(bare, CONFIG)[1]


def test_with_no_room_for_any_model_training_stops_with_the_cause(snapshot, leave_free):
    leave_free(1_000)
    with pytest.raises(UserError, match="GB more memory"):
        memory_limit.fit_in_memory(snapshot, CONFIG)
