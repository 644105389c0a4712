"""Starting a training from the live version: whether it may, and what is kept for that."""

import dataclasses
import hashlib
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from safetensors.numpy import load_file, save_file

from nextpick.artifacts import Artifacts
from nextpick.db.database import Database, Head
from nextpick.errors import UserError
from nextpick.ranking.catalog.tokens import Tokenizer
from nextpick.ranking.model import FORMAT, Model
from nextpick.records import DAY
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.content.config import TextConfig
from nextpick_trainer.content.rows import is_outdated
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.disk import adopt, page_out
from nextpick_trainer.data.log import Tokens
from nextpick_trainer.models.weights import renumbered
from nextpick_trainer.pipeline.assembly import visitor_keys
from nextpick_trainer.pipeline.erasures import FRESH_START_PAUSE, holds_erased
from nextpick_trainer.pipeline.fitting import Fitted, WarmStart
from nextpick_trainer.pipeline.networks import PreviousWeights

FILE = "learners.safetensors"
UNLEARNED = "unlearned_events"  # their ids, in that file; a version that lacks it has none
# The blend is fitted only afresh, and only that forgets the events that have expired.
MOST_GROWTH = 0.25
MOST_DAYS = 7
MOST_NEW_ATTRIBUTES = 0.1  # of the values that items and users hold
MORE_TIME = 1.5


class MustStartAfresh(UserError):
    """Says why."""


class Lineage(NamedTuple):
    """The last training that started afresh. Warm ones pass it on in their manifests."""

    recipe: str
    at: float
    last_event: int
    events: int
    time_limit: float | None

    @classmethod
    def new(
        cls, dataset: Dataset, head: Head, config: TrainingConfig, seed: int, seconds: float
    ) -> "Lineage":
        log = dataset.log
        width, hidden, *_ = config.gru.sized_for(len(log), log.row_count)
        meanings = log.behaviors, head.rules.repeats, head.rules.negative, head.rules.ignored
        recipe = orjson.dumps(
            [dataclasses.replace(config, shop=None), seed, width, hidden, meanings, FORMAT]
        )
        limit = None if math.isinf(seconds) else seconds
        return cls(
            hashlib.sha256(recipe).hexdigest(), time.time(), head.last_event, len(log), limit
        )


def load_model(folder: Path) -> Model:
    """Loading reads all of it, and a training needs little of that."""
    model = Model.load(folder)
    adopt(model.arrays.items.vectors)
    page_out()
    return model


def save_weights(folder: Path, dataset: Dataset, fitted: Fitted) -> None:
    """Visitors go in the order of the model's own, so that no id has to be kept."""
    gru, mbccl = fitted.weights
    log, visitors = dataset.log, fitted.graph_visitors
    unlearned = fitted.held_out & (not fitted.is_refitted)
    by_key = np.searchsorted(visitors, visitor_keys(dataset, ~unlearned, visitors)[0])
    kept = np.concatenate([by_key, len(visitors) + np.arange(log.row_count)])
    arrays = {UNLEARNED: log.arrival[unlearned]}
    arrays |= {f"gru.{name}": array for name, array in gru.items()}
    arrays |= {f"mbccl.{name}": array for name, array in mbccl.items()}
    halved = {"gru.ids": gru["ids"], "mbccl.ids": mbccl["ids"][kept]}
    save_file(
        arrays | {name: ids.astype(np.float16) for name, ids in halved.items()}, folder / FILE
    )


def find_start(
    artifacts: Artifacts,
    database: Database,
    dataset: Dataset,
    head: Head,
    fresh: Lineage,
    text: TextConfig,
) -> tuple[WarmStart, Lineage]:
    """`fresh` is what a fresh start would record. Raises a `UserError` that says why not."""
    if (version := artifacts.live()) is None:
        raise MustStartAfresh("no version is live")
    manifest = artifacts.manifest(version)
    if FILE not in manifest.files:
        raise MustStartAfresh(f"the live version has no {FILE}")
    lineage = _lineage(manifest.about, dataset, head, fresh)
    is_tainted = holds_erased(database, manifest)
    if is_tainted and fresh.at >= lineage.at + FRESH_START_PAUSE:
        raise MustStartAfresh("the live version may have learned from a visitor who was erased")
    if (artifacts.last_training() or {}).get("result") == "held":
        raise MustStartAfresh("the release gate held the last version back")
    folder = artifacts.fetch(version)
    model = load_model(folder)
    if is_outdated(model.content, dataset, text):
        raise MustStartAfresh("many of the items' texts or vectors are new")
    earlier = _renumber(load_file(folder / FILE), model, dataset)
    revision = manifest.about["revision"] if is_tainted else None
    return WarmStart(version, model, earlier, revision), lineage


def _lineage(about: dict[str, Any], dataset: Dataset, head: Head, fresh: Lineage) -> Lineage:
    if about["store_id"] != head.store_id or about["last_event"] > head.last_event:
        raise MustStartAfresh(
            "the live version was learned from another database, or a later state"
        )
    lineage, arrival = Lineage(**about["lineage"]), dataset.log.arrival
    allowed, was_allowed = (each.time_limit or math.inf for each in (fresh, lineage))
    causes = {
        "no event is new": arrival.max() <= about["last_event"],
        "the config, seed, behaviors, model size or model format have changed": lineage.recipe
        != fresh.recipe,
        "there is more time than the live version had": allowed > MORE_TIME * was_allowed,
        f"the log has grown by over {MOST_GROWTH:.0%} since the last fresh start": (
            np.count_nonzero(arrival > lineage.last_event) > MOST_GROWTH * lineage.events
        ),
        f"the last fresh start is over {MOST_DAYS} days old": fresh.at
        > lineage.at + MOST_DAYS * DAY,
    }
    for cause, holds in causes.items():
        if holds:
            raise MustStartAfresh(cause)
    return lineage


def _renumber(saved: dict[str, np.ndarray], model: Model, dataset: Dataset) -> PreviousWeights:
    log, taste = dataset.log, model.arrays.taste
    seen = (log.arrival <= model.last_event) & ~np.isin(log.arrival, saved.get(UNLEARNED, ()))
    gru, mbccl = (
        {name.removeprefix(part): array for name, array in saved.items() if name.startswith(part)}
        for part in ("gru.", "mbccl.")
    )
    items = model.item_ids.find(dataset.items.ids[: log.row_count].tolist())
    rows = np.where(items < 0, -1, model.arrays.items.row_of[items])
    visitors = np.full(log.visitor_count, -1)
    numbers, keys = visitor_keys(dataset, seen)
    _, ours, theirs = np.intersect1d(keys, taste.user_keys, return_indices=True)
    visitors[numbers[ours]] = theirs
    of_items = _token_places(model.item_tokenizer, dataset.item_tokenizer, log.row_tokens)
    of_users = _token_places(model.user_tokenizer, dataset.user_tokenizer, log.visitor_tokens)

    # An item that had no events has an id vector that was never trained.
    trained = np.where(model.arrays.items.audience[rows] > 0, rows, -1)
    tables = {"ids": trained, "item_attributes.table": of_items, "user_attributes.table": of_users}
    gru |= {name: renumbered(gru[name], places) for name, places in tables.items()}
    tables = {"ids": _joined(visitors, rows, len(taste.users))}
    if len(mbccl["token_weight"]):
        tables["token_weight"] = _joined(of_users, of_items, len(model.user_tokenizer.tokens))
    mbccl |= {name: renumbered(mbccl[name], places) for name, places in tables.items()}
    return PreviousWeights(gru, mbccl, seen, rows)


def _token_places(before: Tokenizer, now: Tokenizer, held: Tokens) -> np.ndarray:
    places = np.array([before.numbers.get(token, -1) for token in now.tokens], int)
    if np.count_nonzero(places[held.matrix.indices] < 0) > MOST_NEW_ATTRIBUTES * held.matrix.nnz:
        raise MustStartAfresh("many attribute values are new")
    return places


def _joined(first: np.ndarray, second: np.ndarray, first_size: int) -> np.ndarray:
    """Places in two tables, as places in the one that holds both."""
    return np.concatenate([first, np.where(second < 0, -1, second + first_size)])
