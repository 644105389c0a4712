"""Training the GRU and MBCCL: the part of a training that torchrun's processes share."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch

from nextpick.device import choose_device
from nextpick_trainer import distributed
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.data.disk import on_disk
from nextpick_trainer.data.log import Log
from nextpick_trainer.models.gru.trainer import GruTrainer
from nextpick_trainer.models.mbccl.trainer import Embeddings, MbcclTrainer
from nextpick_trainer.models.mbccl.visitors import graph_visitors, log_of
from nextpick_trainer.models.weights import Weights, weights_of

# Each stage's part of a time limit. What one leaves unused goes to those after it.
STAGES = {"gru": 24, "mbccl": 8, "lists": 26, "blend": 22, "again": 2, "regru": 14, "rembccl": 4}
WARM_STAGES = {"gru": 2, "mbccl": 1, "regru": 3, "rembccl": 1}
STAGES_WITHOUT_REFIT = {"gru": 3, "mbccl": 2}
# In a short time the blend gains most. It needs no more in a long one, so then its part shrinks.
ENOUGH_SECONDS = {"lists": 45, "blend": 25, "again": 3}
# Counting a large log can use up the limit. The blend still gets these shares of it: a model
# without one can be worse than the visitor's own history.
LEAST_SHARES = {"lists": 0.03, "blend": 0.02}


class Budget:
    """Divides the time until a deadline among the stages of a training."""

    def __init__(self, deadline: float, stages: Mapping[str, int] = STAGES) -> None:
        self._deadline, self._left = deadline, dict[str, float](stages)
        self._seconds = deadline - time.monotonic()
        a_part = self._seconds / sum(stages.values())
        for stage in stages.keys() & ENOUGH_SECONDS.keys() if 0 < a_part < math.inf else ():
            self._left[stage] = min(stages[stage], ENOUGH_SECONDS[stage] / a_part)

    def until(self, stage: str) -> float:
        now, total = time.monotonic(), sum(self._left.values())
        seconds = (self._deadline - now) * self._left.pop(stage) / total
        if stage in LEAST_SHARES:
            seconds = max(seconds, min(LEAST_SHARES[stage] * self._seconds, ENOUGH_SECONDS[stage]))
        return now + seconds

    def set_aside(self, seconds: float) -> None:
        self._deadline -= seconds


class PreviousWeights(NamedTuple):
    """What a warm training starts from, in the numbering of its own log."""

    gru: Weights
    mbccl: Weights
    seen: np.ndarray  # [events]: those that the weights were learned from
    rows: np.ndarray  # [rows]: each one's number in the live version, or -1


class Share(NamedTuple):
    """What one process trains on: the events of its own visitors."""

    log: Log
    held_out: np.ndarray  # [events]
    previous: PreviousWeights | None  # with MBCCL's ids for `graph_visitors` and the rows
    graph_visitors: np.ndarray  # of all processes
    refits: bool
    config: TrainingConfig
    seed: int


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """The optimisers' decayed sums would slow some CPUs down many times."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Networks:
    """The GRU and MBCCL of one training. Every process makes the same calls."""

    def __init__(self, share: Share, device: str) -> None:
        self._share, self.graph_visitors = share, share.graph_visitors
        self.gru = GruTrainer(share.log, share.config.gru, choose_device(device), share.seed)
        self.mbccl = MbcclTrainer(share.config.mbccl, choose_device(device), share.seed)

    @classmethod
    def start(
        cls,
        log: Log,
        held_out: np.ndarray,
        previous: PreviousWeights | None,
        refits: bool,
        config: TrainingConfig,
        seed: int,
        device: str,
    ) -> "Networks":
        """The leader's networks. It sends the other processes their shares of the log."""
        visitors, lengths = graph_visitors(log, config.mbccl.graph_events), np.diff(log.starts)
        if previous:
            nodes = np.concatenate([visitors, log.visitor_count + np.arange(log.row_count)])
            previous = previous._replace(
                mbccl=previous.mbccl | {"ids": on_disk(previous.mbccl["ids"][nodes])}
            )
        # Dealt out by length, visitors give each process about as many events.
        owner = lengths.argsort(kind="stable").argsort() % distributed.size()

        def share_of(rank: int) -> Share:
            own = (owner == rank).repeat(lengths)
            weights = previous and previous._replace(seen=previous.seen[own])
            return Share(log.select(own), held_out[own], weights, visitors, refits, config, seed)

        return cls(distributed.scatter(share_of), device)

    def fit(self, budget: Budget) -> Embeddings:
        """Learns all but the held-out events."""
        held_out, previous = self._share.held_out, self._share.previous
        if previous is None:
            self.gru.fit(held_out, budget.until("gru"))
        else:
            self.gru.resume(previous.gru)
            self.gru.catch_up(~held_out, ~previous.seen, budget.until("gru"))
        log, kept = log_of(self._share.log, self.graph_visitors)
        past = log.select(~held_out[kept])
        if previous is None:
            self.mbccl.fit(past, log.select(held_out[kept]), budget.until("mbccl"))
        else:
            deadline = budget.until("mbccl")
            self.mbccl.resume(past, previous.mbccl)
            self.mbccl.catch_up(~previous.seen[kept & ~held_out], deadline)
        return self._export()

    def refit(self, budget: Budget) -> Embeddings:
        """Learns the held-out events too."""
        held_out, previous = self._share.held_out, self._share.previous
        if previous is None:
            self.gru.refit(held_out, budget.until("regru"))
        else:
            self.gru.catch_up(np.ones(len(held_out), bool), ~previous.seen, budget.until("regru"))
        log, kept = log_of(self._share.log, self.graph_visitors)
        self.mbccl.refit(log, budget.until("rembccl"), held_out[kept])
        return self._export()

    def weights(self) -> tuple[Weights, Weights]:
        """The GRU's and MBCCL's. MBCCL's ids are those of `graph_visitors`, then of the rows."""
        return weights_of(self.gru.model), weights_of(self.mbccl.model)

    def _export(self) -> Embeddings:
        embeddings = self.mbccl.export()
        self.mbccl.drop_graph()
        return dataclasses.replace(embeddings, visitors=self.graph_visitors)


@flushing_denormals()
def assist(device: str) -> None:
    """All that a process other than the leader does. The leader keeps the time."""
    share, budget = distributed.receive(), Budget(math.inf)
    networks = Networks(share, device)
    networks.fit(budget)
    if share.refits:
        networks.refit(budget)
