"""Knowing the memory of a training first, and learning from less rather than being killed."""

import contextlib
import dataclasses
import functools
import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nextpick.cores import cgroups
from nextpick.errors import UserError
from nextpick.ranking.content.words import SAMPLED_OWNERS, find_free_text
from nextpick.ranking.scoring.features.table import FEATURE_COUNT
from nextpick.records import Item
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.data.dataset import find_owners, id_codes
from nextpick_trainer.data.items import ItemTable
from nextpick_trainer.data.people import visitor_limit
from nextpick_trainer.data.snapshot import Snapshot

MEMINFO = Path("/proc/meminfo")
# A cgroup's limit, and the line of its memory.stat for what cannot be paged out; v2, then v1.
CGROUP_FILES = {"memory.max": "anon", "memory.limit_in_bytes": "total_rss"}
# Bytes that a training adds to a process that has read the log, from its measured peaks.
FIXED_BYTES = 500e6
BYTES_AN_EVENT, BYTES_A_VISITOR, BYTES_AN_ITEM, BYTES_OF_CONTENT = 5, 50, 150, 1_700
# The peak is in sorting or counting the log, in MBCCL's graph, or in replaying a model.
SORTING_BYTES_AN_EVENT = 50
GRAPH_BYTES_AN_EVENT, GRAPH_BYTES_A_NODE, GRAPH_BYTES_A_SEAT, SEATS_A_NODE = 150, 1_000, 800, 3
MODEL_BYTES_AN_ITEM, BYTES_A_LIST = 1_200, 100 * FEATURE_COUNT
SHRINK = 0.8  # each try keeps this share of the events of the one before
FEWEST_EVENTS = 10_000

logger = logging.getLogger(__name__)


def free_bytes() -> float:
    """The least that the machine and its cgroups have left. It is only known on Linux."""
    free = [math.inf]
    with contextlib.suppress(OSError):
        free.append(1024 * _figure(MEMINFO, "MemAvailable:"))
    for group in cgroups("memory"):
        for name, held in CGROUP_FILES.items():
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                free.append(int((group / name).read_text()) - _figure(group / "memory.stat", held))
    return min(free)


def needed_bytes(
    events: int, visitors: int, items: int, config: TrainingConfig, has_content: bool = False
) -> float:
    in_graph = min(events, config.mbccl.graph_events)
    nodes = items + visitors * in_graph / max(events, 1)
    graph = GRAPH_BYTES_AN_EVENT * in_graph + GRAPH_BYTES_A_NODE * nodes
    graph += GRAPH_BYTES_A_SEAT * min(SEATS_A_NODE * nodes, in_graph)  # a node's, in one behavior
    model = MODEL_BYTES_AN_ITEM * items + BYTES_A_LIST * min(config.blend.lists, events)
    held = BYTES_AN_EVENT * events + BYTES_A_VISITOR * visitors + BYTES_AN_ITEM * items
    held += BYTES_OF_CONTENT * items * has_content
    return FIXED_BYTES + held + max(SORTING_BYTES_AN_EVENT * events, graph, model)


def _has_content(items: Sequence[Item], config: TrainingConfig) -> bool:
    """Whether a sample of the items has texts or vectors to be read."""
    sample = list(items[:: len(items) // SAMPLED_OWNERS + 1])
    named = config.text.attributes
    fields = find_free_text([item.attributes for item in sample]) if named is None else named
    return bool(fields) or any(item.vector for item in sample)


def fit_in_memory(snapshot: Snapshot, config: TrainingConfig) -> tuple[Snapshot, str | None]:
    """The snapshot or, if that would not fit, its newest part and what was left out.

    First the oldest events go, with the unlisted items that only they name. If the catalogue
    alone is too large, so do the listed items with no event left, which are then served as new.
    """
    events, free = snapshot.events, free_bytes()
    owner, item, item_ids = find_owners(events)[0] + 1, *id_codes(events, "item_id")
    counts = np.bincount(owner)
    has_content = _has_content(snapshot.items, config)
    need = functools.partial(needed_bytes, config=config, has_content=has_content)
    needed = need(len(events), int((counts > 0).sum()), len(snapshot.items))
    logger.info("training needs about %.1f GB more, and %.1f GB are free", needed / 1e9, free / 1e9)
    if needed <= free:
        return snapshot, None

    by_time = events["timestamp"].to_numpy().argsort(kind="stable")
    by_time = by_time[
        (counts <= visitor_limit(counts))[owner[by_time]]
    ]  # no crawler takes the room
    on_offer = {entry.item_id for entry in snapshot.items if entry.listed and entry.available}
    if need(0, 0, len(on_offer)) - FIXED_BYTES > SHRINK * (free - FIXED_BYTES):
        on_offer = set()
    is_extra = np.array([name not in on_offer for name in item_ids.to_pylist()] + [False])
    while True:
        visited = pd.unique(item[by_time])
        items = len(on_offer) + int(is_extra[visited].sum())
        if need(len(by_time), len(pd.unique(owner[by_time])), items) <= free:
            break
        if len(by_time) < FEWEST_EVENTS:
            raise UserError(
                f"training needs about {needed / 1e9:.1f} GB more memory, and {free / 1e9:.1f} GB "
                "are free: too little even for the newest events"
            )
        by_time = by_time[-int(SHRINK * len(by_time)) :]
    kept = on_offer | set(item_ids.take(visited[visited >= 0]).to_pylist())
    kept |= {entry.group_id for entry in snapshot.items if entry.item_id in kept and entry.group_id}
    newest = dataclasses.replace(
        snapshot,
        events=events.take(np.sort(by_time)),
        items=ItemTable.of(entry for entry in snapshot.items if entry.item_id in kept),
    )
    left_out = (
        f"the whole log needs about {needed / 1e9:.1f} GB more memory, and {free / 1e9:.1f} GB are "
        f"free, so only the newest {len(by_time):,} of {len(events):,} events and "
        f"{len(newest.items):,} of {len(snapshot.items):,} items are learned"
    )
    logger.warning(left_out)
    return newest, left_out


def _figure(path: Path, name: str) -> int:
    match = re.search(rf"^{name}\s+(\d+)", path.read_text(), re.MULTILINE)
    if not match:
        raise OSError(f"{path} has no {name}")
    return int(match[1])
