"""One whole training: read the store, learn, publish, and make the version live."""

import contextlib
import logging
import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nextpick.artifacts import Artifacts, StoreUnavailable
from nextpick.db.database import Database
from nextpick.db.retention import expire
from nextpick.db.trainer_lock import trainer_lock
from nextpick.db.writes import store_rules
from nextpick.device import require_device, run_on
from nextpick.errors import UserError
from nextpick.settings import Settings
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.disk import page_out
from nextpick_trainer.data.snapshot import read_snapshot
from nextpick_trainer.evaluation.summary import attributes_used
from nextpick_trainer.pipeline import warm_start
from nextpick_trainer.pipeline.fitting import fit_model
from nextpick_trainer.pipeline.indexing import add_indexes, refill_indexes
from nextpick_trainer.pipeline.memory_limit import fit_in_memory
from nextpick_trainer.pipeline.release_gate import ReleaseGate, gate_seconds
from nextpick_trainer.pipeline.results import record_result, record_start, recording_failure
from nextpick_trainer.pipeline.schedule import prune_or_warn

# Indexing and publishing take about this many times as long as reading the log did. They follow
# the catalogue, so only the reading of so many events an item counts.
EXPORT_PER_READING, EVENTS_AN_ITEM = 2.0, 100
EXPORT_SECONDS = 0.7

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    version: str
    promoted: bool
    about: dict[str, Any]  # as in the version's manifest


def train(
    settings: Settings,
    config: TrainingConfig | None = None,
    target: str | None = None,
    seed: int = 0,
    deadline: float = math.inf,
    afresh: bool = False,
) -> Outcome:
    """`deadline` is a `time.monotonic()` value."""
    config, artifacts = config or TrainingConfig(), Artifacts(settings, patient=True)
    with contextlib.ExitStack() as held:
        with recording_failure(Artifacts(settings)):
            require_device(settings.device)  # fails now, rather than after reading the log
            database = held.enter_context(contextlib.closing(Database(settings)))
            held.enter_context(trainer_lock(settings, database))
            record_start(Artifacts(settings))
            if config.shop is not None:
                store_rules(database, config.shop)
            expire(database)
            outcome = _publish(
                settings, database, artifacts, config, target, seed, deadline, afresh
            )
            if outcome.promoted:
                artifacts.promote(outcome.version)
            detail = "; ".join(outcome.about["gate"]["reasons"])
            record_result(artifacts, "promoted" if outcome.promoted else "held", detail)
        prune_or_warn(artifacts, database)
    return outcome


def _publish(
    settings: Settings,
    database: Database,
    artifacts: Artifacts,
    config: TrainingConfig,
    target: str | None,
    seed: int,
    deadline: float,
    afresh: bool,
) -> Outcome:
    began = time.monotonic()
    logger.info("reading the log")
    snapshot = read_snapshot(database)
    head, stored_events = snapshot.head, len(snapshot.events)
    snapshot, left_out = fit_in_memory(snapshot, config)
    dataset = snapshot.dataset(target, live_target(artifacts))
    del snapshot
    page_out()
    reading = (time.monotonic() - began) * min(
        EVENTS_AN_ITEM * len(dataset.items) / stored_events, 1
    )
    reserve = EXPORT_SECONDS + EXPORT_PER_READING * reading
    reserve += gate_seconds(dataset, deadline - began)
    start, lineage = None, warm_start.Lineage.new(dataset, head, config, seed, deadline - began)
    try:
        if afresh:
            raise warm_start.MustStartAfresh("--afresh was given")
        start, lineage = warm_start.find_start(
            artifacts, database, dataset, head, lineage, config.text
        )
        started = f"from version {start.version}"
        if start.before_erasure is not None:
            started += "; an erasure will make it start afresh a day after the last fresh start"
    except StoreUnavailable:
        raise
    except UserError as obstacle:
        started = f"afresh: {obstacle}"
    fitted = run_on(
        settings.device,
        lambda device: fit_model(dataset, config, device, seed, deadline - reserve, start),
    )
    model, dataset = fitted.model, fitted.dataset
    model.store_id, model.last_event = head.store_id, head.last_event
    logger.info("indexing")
    index = refill_indexes(model, start.model) if start else None
    index = index or add_indexes(model, dataset, seed)
    page_out()
    logger.info("judging the version")
    gate = ReleaseGate(dataset, fitted, settings.device, seed)
    verdict = gate.decide(artifacts, deadline - EXPORT_SECONDS)
    about = {
        "store_id": head.store_id,
        "revision": head.revision,
        "last_event": head.last_event,
        "stored_events": stored_events,
        "left_out": left_out,
        "target": model.target,
        "seed": seed,
        "started": started,
        "lineage": lineage._asdict(),
        "log": _describe(dataset),
        "content": fitted.content,
        "attributes": attributes_used(model, dataset.items),
        "cut_offs": {"checkpoint": fitted.checkpoint.clock, "model": model.clock},
        "index": index,
        "gate": {"passed": verdict.passed, "reasons": verdict.reasons},
        "evaluation": verdict.evaluation,
    }
    if start and start.before_erasure is not None:
        # It inherits what was learned from them, so it is pruned and retrained as its parent is.
        about |= {"revision": start.before_erasure, "stored_events": None}
    logger.info("publishing")
    page_out()
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        page_out()
        warm_start.save_weights(Path(folder), dataset, fitted)
        version = artifacts.publish(Path(folder), about)
    return Outcome(version, verdict.passed, about)


def _describe(dataset: Dataset) -> dict[str, float]:
    log = dataset.log
    is_target = log.behavior == 0
    repeats = 1 - np.count_nonzero(log.is_first(is_target)) / np.count_nonzero(is_target)
    sizes = {"events": len(log), "visitors": log.visitor_count, "products": log.row_count}
    return sizes | {"repeat_share": round(float(repeats), 4)}


def live_target(artifacts: Artifacts) -> str | None:
    """None if no version is live, or if it is damaged."""
    try:
        return artifacts.manifest(live).about.get("target") if (live := artifacts.live()) else None
    except StoreUnavailable:
        raise
    except UserError:
        return None
