"""From a data set to a model: fit the sources, fit the blend on what they missed, refit."""

import logging
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nextpick.errors import UserError
from nextpick.ranking.model import Model
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.content.rows import read_catalogue
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.disk import all_on_disk, page_out
from nextpick_trainer.data.log import Log
from nextpick_trainer.data.people import counted_events, start_of_newest, within_limit
from nextpick_trainer.data.replay import Replay
from nextpick_trainer.data.unordered import is_unordered, leave_one_out
from nextpick_trainer.models.blend.examples import Examples, collect_examples
from nextpick_trainer.models.blend.fitting import fit_blend
from nextpick_trainer.models.carried import Earlier
from nextpick_trainer.models.mbccl.trainer import Embeddings
from nextpick_trainer.models.weights import Weights
from nextpick_trainer.pipeline.assembly import assemble, with_trends
from nextpick_trainer.pipeline.indexing import add_untuned_indexes
from nextpick_trainer.pipeline.networks import (
    STAGES,
    STAGES_WITHOUT_REFIT,
    WARM_STAGES,
    Budget,
    Networks,
    PreviousWeights,
    flushing_denormals,
)
from nextpick_trainer.pipeline.new_items import choose_new_rows, replay_with_new_rows

FEWEST_EVENTS = 20
HELD_OUT_TARGETS = 40_000
HELD_OUT_SHARE = 0.02, 0.2
# A log this long costs more to count than its new events do to learn, so a warm start counts it
# once. It holds out only this share, and leaves that to the next training instead of a refit.
LONG_LOG, LONG_LOG_HELD_OUT = 2_000_000, 0.002
# Of a time limit its networks then get the new events' share of the log, but at least this.
LEAST_TIME_SHARE = 0.02
# Of the visitors with held-out events, so many are kept from the blend, for the release gate.
CHECK_SHARE, CHECK_VISITORS = 0.12, 1_000

logger = logging.getLogger(__name__)


class WarmStart(NamedTuple):
    """The version that a warm training goes on from. Its blends are kept."""

    version: str
    model: Model
    earlier: PreviousWeights
    # If it learned from someone who was erased since: the store's revision before that.
    before_erasure: int | None


@dataclass(frozen=True)
class Fitted:
    dataset: Dataset  # as it was learned: leave-one-out moves events
    model: Model
    checkpoint: Model  # as it was before the refit
    held_out: np.ndarray  # [events]: those that the checkpoint's sources did not learn
    checks: np.ndarray  # [visitors]: those whose lists its blend did not learn either
    examples: Examples | None  # what the blend learned from, if it was fitted
    weights: tuple[Weights, Weights]  # the GRU's and MBCCL's
    graph_visitors: np.ndarray  # those whose ids are among MBCCL's weights
    content: list[str]  # lines that say which texts and vectors were used
    is_refitted: bool  # or else the model differs from the checkpoint only in its trends


def hold_out(log: Log, seen: np.ndarray | None = None) -> np.ndarray:
    """The newest events: enough of them to teach the blend, but a small part of the log.

    After a warm start they come after what was `seen`, and are at most half of the rest.
    """
    counted = within_limit(log)
    targets = max(int(counted[log.behavior == 0].sum()), 1)
    count = round(np.count_nonzero(counted) * np.clip(HELD_OUT_TARGETS / targets, *HELD_OUT_SHARE))
    if seen is not None:
        counted = within_limit(log, ~seen)
        count = min(count, np.count_nonzero(counted) // 2)
        if len(log) > LONG_LOG:
            count = min(count, round(LONG_LOG_HELD_OUT * len(log)))
    held_out = np.zeros(len(log), bool)
    held_out[log.by_time[start_of_newest(log, counted, count) :]] = True
    return held_out if seen is None else held_out & _after(log, seen)


def _after(log: Log, seen: np.ndarray) -> np.ndarray:
    """Marks what came after the `seen` events. Their newest visitor, who may be long after all
    others, is left out altogether."""
    after = ~np.isin(log.visitor, log.visitor[log.by_time[seen[log.by_time]][-1:]])
    last_seen = np.flatnonzero((seen & after)[log.by_time]).max(initial=-1)
    after[log.by_time[: last_seen + 1]] = False
    return after


@flushing_denormals()
def fit_model(
    dataset: Dataset,
    config: TrainingConfig,
    device: str,
    seed: int,
    deadline: float = np.inf,
    start: WarmStart | None = None,
) -> Fitted:
    """`deadline` is a `time.monotonic()` value; when it comes, the best model so far is taken."""
    log, earlier = dataset.log, start.earlier if start else None
    if len(log) < FEWEST_EVENTS or log.row_count < 2:
        raise UserError(
            f"the log is too small to learn from: {len(log)} events on {log.row_count} items, "
            f"where {FEWEST_EVENTS} on 2 are the least. Without a model, trending is served"
        )
    if config.gru.cell != "gru":
        raise UserError("only a GRU can be served; gru.cell = 'lstm' is for `nextpick reproduce`")
    dataset, content = read_catalogue(
        dataset, config.text, start.model if start else None, deadline
    )
    log = dataset.log
    if start is None and is_unordered(log, rng := np.random.default_rng(seed)):
        logger.info("the log's times show no order, so the blend learns by leave-one-out")
        dataset, held_out = leave_one_out(dataset, HELD_OUT_TARGETS, rng)
        log = dataset.log
    else:
        held_out = hold_out(log, earlier.seen if earlier else None)
    refits = start is None or len(log) <= LONG_LOG
    counted = counted_events(log)
    earlier = earlier and earlier._replace(seen=earlier.seen[counted])
    networks = Networks.start(
        log.select(counted), held_out[counted], earlier, refits, config, seed, device
    )
    kept = None
    if start and earlier and not refits:
        kept = Earlier(start.model.arrays.neighbours, earlier.rows, start.earlier.seen)
        now, share = time.monotonic(), max(1 - earlier.seen.mean(), LEAST_TIME_SHARE)
        budget = Budget(now + share * (deadline - now), STAGES_WITHOUT_REFIT)
    else:
        budget = Budget(deadline, WARM_STAGES if start else STAGES)

    def assembled(events: np.ndarray, embeddings: Embeddings) -> Model:
        return assemble(dataset, events, networks.gru, embeddings, config.neighbours, kept)

    logger.info("fitting the GRU and MBCCL")
    embeddings = networks.fit(budget)
    logger.info("counting neighbours and trends")
    began = time.monotonic()
    checkpoint = assembled(~held_out, embeddings)
    del embeddings
    checkpoint.check()
    page_out()
    budget.set_aside(time.monotonic() - began)  # for the final model
    tested = len(np.unique(log.visitor[held_out & (log.behavior == 0)]))
    share = min(1 if start else CHECK_SHARE, CHECK_VISITORS / max(tested, 1))
    checks = np.random.default_rng(seed).random(log.visitor_count) < share
    blends: dict[str, Any]
    if start:
        examples, live = None, start.model.arrays
        blends = {"blend": live.blend, "blend_again": live.blend_again}
        knows_new_items = start.model.knows_new_items
    else:
        add_untuned_indexes(checkpoint, seed)
        is_new = choose_new_rows(dataset, held_out, seed)
        knows_new_items = is_new is not None
        if is_new is None:
            replay = Replay(dataset, checkpoint, ~held_out, device)
        else:
            replay = replay_with_new_rows(dataset, checkpoint, ~held_out, is_new, device, seed)
        blends, examples = _fit_blends(replay, log, held_out, checks, config, seed, budget)
        del replay
        examples = all_on_disk(examples)
    if refits:
        logger.info("fitting the GRU and MBCCL to the newest events")
        embeddings = networks.refit(budget)
        logger.info("counting neighbours and trends again")
        model = assembled(np.ones(len(log), bool), embeddings)
    else:
        model = with_trends(checkpoint, dataset, held_out)  # they share their indexes too
    for each in checkpoint, model:
        each.arrays, each.knows_new_items = each.arrays._replace(**blends), knows_new_items
    model.check()
    page_out()
    weights, visitors = networks.weights(), networks.graph_visitors
    return Fitted(
        dataset, model, checkpoint, held_out, checks, examples, weights, visitors, content, refits
    )


def _fit_blends(
    replay: Replay,
    log: Log,
    held_out: np.ndarray,
    checks: np.ndarray,
    config: TrainingConfig,
    seed: int,
    budget: Budget,
) -> tuple[dict[str, Any], Examples]:
    priors, settings = replay.state.model.arrays, config.blend
    logger.info("replaying past lists")
    fresh, again = collect_examples(
        replay, log, held_out, settings.lists, seed, budget.until("lists")
    )
    logger.info("fitting the blend")
    blend = fit_blend(fresh, checks, priors.blend, settings, seed, budget.until("blend"))
    repeat = fit_blend(again, checks, priors.blend_again, settings, seed, budget.until("again"))
    return {"blend": blend, "blend_again": repeat}, fresh
