"""Training MBCCL against a deadline."""

import logging
import math
import time
from typing import cast

import numpy as np
import torch

from nextpick.device import training_precision
from nextpick.errors import UserError
from nextpick_trainer import distributed
from nextpick_trainer.data.disk import on_disk, page_out
from nextpick_trainer.data.log import Log
from nextpick_trainer.models.mbccl.config import MbcclConfig
from nextpick_trainer.models.mbccl.export import Embeddings, Exporter
from nextpick_trainer.models.mbccl.graph import Graph
from nextpick_trainer.models.mbccl.model import Mbccl
from nextpick_trainer.models.mbccl.objective import Objective
from nextpick_trainer.models.mbccl.propagation import Propagation
from nextpick_trainer.models.mbccl.validation import Validation
from nextpick_trainer.models.optimizer import Optimizer
from nextpick_trainer.models.weights import Weights, carry_into, weights_of

__all__ = ["Embeddings", "MbcclTrainer"]

REFIT_RATE = 0.5
RESUMED_RATE = 0.25
# The running mean of the weights covers about this last share of the steps, or one epoch.
AVERAGED_SHARE = 0.25
FEWEST_PROPAGATIONS = 4

logger = logging.getLogger(__name__)


class MbcclTrainer:
    """Under torchrun, every log numbers all visitors but has only its own process's events."""

    def __init__(self, config: MbcclConfig, device: torch.device, seed: int) -> None:
        self.config, self.device, self.seed = config, device, seed
        self.random = np.random.default_rng(seed + distributed.rank())
        self.gains: list[float] = []  # on validation, after each epoch

    def fit(self, past: Log, future: Log, deadline: float) -> None:
        """Learns on `past`, and keeps the state that best predicts `future`'s target events.

        `deadline` is a `time.monotonic()` value; there is time left for one export before it.
        """
        self._initialise(past)
        validation = Validation(self.objective.has, future, self.random)
        best, stale, self.gains, validation_seconds = None, 0, [], 0.0
        sums = np.array([self.objective.epoch_events, len(validation.rows)], float)
        epoch_events, validation_events = distributed.total(sums)
        epochs = int(np.clip(self.config.events / max(epoch_events, 1), 1, self.config.epochs))
        with self.optimizer.learning():
            for epoch in range(1, epochs + 1):
                finished = self._train(self.objective.batches(), deadline - validation_seconds)
                # An only epoch has no rival to be compared with.
                if validation_events and (best is not None or (finished and epoch < epochs)):
                    started = time.monotonic()
                    gain = self._summed_gain(validation) / validation_events
                    validation_seconds = time.monotonic() - started
                    logger.info("MBCCL epoch %d: validation NDCG %.4f", epoch, gain)
                    if gain > max(self.gains, default=-1):
                        weights = weights_of(self.model).items()
                        best, stale = {name: on_disk(each.copy()) for name, each in weights}, 0
                    else:
                        stale += 1
                        self._set_rate(self._rate / 2)
                    self.gains.append(gain)
                if not finished or stale == self.config.patience:
                    break
        if best is not None:
            carry_into(self.model, best)

    def resume(self, log: Log, weights: Weights) -> None:
        self._initialise(log)
        carry_into(self.model, weights)
        self._set_rate(RESUMED_RATE)

    def refit(self, log: Log, deadline: float, new: np.ndarray | None = None) -> None:
        """Catches up on another log. By default its `new` events are those that the last lacked."""
        if new is None:
            new = ~np.isin(log.arrival, self.objective.log.arrival)
        self.drop_graph()  # so that two are never held at once
        self._load(log)
        self.catch_up(new, deadline)

    def catch_up(self, new: np.ndarray, deadline: float) -> None:
        """One gentler epoch: the events that are `new`, and as many of the others."""
        self._steps = 0
        self._set_rate(min(self._rate, REFIT_RATE))
        replayed = self.random.random(len(new)) < new.sum() / max(len(new) - new.sum(), 1)
        with self.optimizer.learning():
            self._train(self.objective.batches(new | replayed), deadline)

    def export(self) -> Embeddings:
        """For the log that was last fitted."""
        return self.exporter.embeddings()

    def drop_graph(self) -> None:
        """Frees all but the weights, until the next `refit`."""
        for name in "graph", "objective", "propagation", "exporter":
            vars(self).pop(name, None)
        page_out()

    def _summed_gain(self, validation: Validation) -> float:
        vectors, events = self.exporter.vectors(validation.visitors), len(validation.rows)
        gain = validation.gain(*vectors) if events else 0.0
        return float(distributed.total(np.array([gain * events]))[0])

    def _initialise(self, log: Log) -> None:
        config = self.config
        # Torch's layers take no generator; the global one is put back as it was.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            self.learner = learner = Mbccl(config, log).to(self.device)
        fast = [learner.ids, learner.token_weight, learner.log_importance]
        network = [each for each in learner.parameters() if all(each is not one for one in fast)]
        rate = config.learning_rate
        groups: list[dict] = [
            {"params": [learner.token_weight], "lr": rate, "weight_decay": config.weight_decay},
            {"params": [learner.log_importance], "lr": rate, "weight_decay": 0},
            {"params": network, "lr": config.network_learning_rate, "weight_decay": 0},
        ]
        self.optimizer = Optimizer(learner, groups)
        self.model = cast(Mbccl, self.optimizer.mean)
        learner.noise = torch.Generator(self.device).manual_seed(self.seed + distributed.rank())
        learner.precision = training_precision(self.device)
        self._rate, self._steps = 1.0, 0
        self._load(log)
        self._export_seconds = self.exporter.estimate_seconds()

    def _load(self, log: Log) -> None:
        config = self.config
        self.graph = Graph(log, config.attributes)
        self.objective = Objective(config, log, self.graph, self.random)
        self.propagation = Propagation(self.graph, config, self.device)
        self.exporter = Exporter(self.model, self.graph, self.propagation)

    def _set_rate(self, rate: float) -> None:
        self._rate = rate
        self.optimizer.scale_rates(rate)

    def _train(self, batches: list[np.ndarray], deadline: float) -> bool:
        """Whether all batches ran."""
        learner, propagation, finished = self.learner, self.propagation, True
        # A part of an epoch gets its part of the passes over the graph.
        most = self.config.propagations
        passes = round(most * sum(map(len, batches)) / max(self.objective.epoch_events, 1))
        passes = distributed.broadcast(min(max(passes, FEWEST_PROPAGATIONS), most))
        steps = distributed.in_step(batches)
        shared = math.ceil(len(steps) / passes)
        for number, events in enumerate(steps):
            if distributed.broadcast(time.monotonic() + self._export_seconds >= deadline):
                finished = False
                break
            if number % shared == 0:
                propagation.forward(learner.ids, learner.token_embeddings())
            if events is not None:
                loss = self.objective.loss(learner, propagation, events)
                if not loss.isfinite():
                    raise UserError("MBCCL diverged (NaN); lower mbccl.learning_rate in the config")
                loss.backward()
            if (number + 1) % shared == 0 or number + 1 == len(steps):
                propagation.backward(learner.ids, learner.token_embeddings())
            self._steps += 1
            self.optimizer.step(min(len(steps), AVERAGED_SHARE * self._steps))
        self.optimizer.sweep()
        return finished
