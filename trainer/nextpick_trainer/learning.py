"""From a data set to a model: fit the sources, fit the blend on what they missed, refit."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nextpick.device import choose_device
from nextpick.errors import UserError
from nextpick.ranking.model import Model
from nextpick_trainer.assembly import assemble
from nextpick_trainer.blend.examples import Examples, collect_examples
from nextpick_trainer.blend.fitting import fit_blend
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.dataset import Dataset
from nextpick_trainer.gru.trainer import GruTrainer
from nextpick_trainer.log import Log
from nextpick_trainer.mbccl.trainer import MbcclTrainer
from nextpick_trainer.replay import Replay

FEWEST_EVENTS = 20
HELD_OUT_TARGETS = 40_000
HELD_OUT_SHARE = 0.02, 0.2
# Of the visitors with held-out events, so many are kept from the blend, for the release gate.
CHECK_SHARE, CHECK_VISITORS = 0.12, 1_000
# Each stage's part of a time limit. What one leaves unused goes to those after it.
STAGES = {"gru": 36, "mbccl": 14, "lists": 14, "blend": 8, "again": 2, "regru": 18, "rembccl": 6}


@dataclass(frozen=True)
class Learned:
    model: Model
    checkpoint: Model  # as it was before the refit
    held_out: np.ndarray  # [events]: those that the checkpoint's sources did not learn
    checks: np.ndarray  # [visitors]: those whose lists its blend did not learn either
    examples: Examples  # what the blend learned from


class Budget:
    def __init__(self, deadline: float) -> None:
        self._deadline, self._left = deadline, dict(STAGES)

    def until(self, stage: str) -> float:
        now, total = time.monotonic(), sum(self._left.values())
        return now + (self._deadline - now) * self._left.pop(stage) / total


def hold_out(log: Log) -> np.ndarray:
    """The newest events: enough of them to teach the blend, but a small part of the log."""
    share = np.clip(HELD_OUT_TARGETS / np.count_nonzero(log.behavior == 0), *HELD_OUT_SHARE)
    held_out = np.zeros(len(log), bool)
    held_out[log.by_time[round(len(log) * (1 - share)) :]] = True
    return held_out


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """The optimisers' decayed sums would slow some CPUs down many times."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@flushing_denormals()
def learn(
    dataset: Dataset, config: TrainingConfig, device: str, seed: int, deadline: float = np.inf
) -> Learned:
    """`deadline` is a `time.monotonic()` value; when it comes, the best model so far is taken."""
    log = dataset.log
    if len(log) < FEWEST_EVENTS or log.row_count < 2:
        raise UserError(
            f"the log is too small to learn from: {len(log)} events on {log.row_count} items, "
            f"where {FEWEST_EVENTS} on 2 are the least. Without a model, trending is served"
        )
    if config.gru.cell != "gru":
        raise UserError("only a GRU can be served; gru.cell = 'lstm' is for `nextpick reproduce`")
    held_out, budget = hold_out(log), Budget(deadline)
    tested = len(np.unique(log.visitor[held_out & (log.behavior == 0)]))
    share = min(CHECK_SHARE, CHECK_VISITORS / max(tested, 1))
    checks = np.random.default_rng(seed).random(log.visitor_count) < share

    gru = GruTrainer(log, config.gru, choose_device(device), seed)
    gru.fit(log, held_out, budget.until("gru"))
    mbccl = MbcclTrainer(config.mbccl, choose_device(device), seed)
    mbccl.fit(log.select(~held_out), log.select(held_out), budget.until("mbccl"))
    checkpoint = assemble(dataset, ~held_out, gru, mbccl.export(), config.neighbours)
    checkpoint.check()

    replay, priors = Replay(dataset, checkpoint, ~held_out, device), checkpoint.arrays
    fresh, again = collect_examples(
        replay, log, held_out, config.blend.lists, seed, budget.until("lists")
    )
    blends: dict[str, Any] = {
        "blend": fit_blend(fresh, checks, priors.blend, config.blend, seed, budget.until("blend")),
        "blend_again": fit_blend(
            again, checks, priors.blend_again, config.blend, seed, budget.until("again")
        ),
    }
    checkpoint.arrays = checkpoint.arrays._replace(**blends)

    gru.refit(log, budget.until("regru"))
    mbccl.refit(log, budget.until("rembccl"))
    model = assemble(dataset, np.ones(len(log), bool), gru, mbccl.export(), config.neighbours)
    model.arrays = model.arrays._replace(**blends)
    model.check()
    return Learned(model, checkpoint, held_out, checks, fresh)
