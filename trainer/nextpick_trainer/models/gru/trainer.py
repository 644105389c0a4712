"""Fitting the GRU, with early stopping on held-out events."""

import copy
import logging
import math
import time
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from nextpick.device import training_precision
from nextpick.errors import UserError
from nextpick_trainer import distributed
from nextpick_trainer.data.log import Log
from nextpick_trainer.models.gru.config import GruConfig
from nextpick_trainer.models.gru.loss import met_among, next_item_loss
from nextpick_trainer.models.gru.model import NextItemModel
from nextpick_trainer.models.gru.negatives import Negatives
from nextpick_trainer.models.gru.windows import Batch, Windows, blocks, rating_scale
from nextpick_trainer.models.layers import as_matrix
from nextpick_trainer.models.optimizer import Optimizer
from nextpick_trainer.models.weights import Weights, carry_into

VALIDATION_EVENTS = 6_000
VALIDATION_RIVALS = 20_000
# The running mean of the weights covers the shorter of these.
AVERAGING_EPOCHS, AVERAGING_STEPS = 2.0, 400
# A batch meets few rows of a large catalogue. Lest they be forgotten between two meetings, they
# decay by a whole step only once there has been an event for every so many rows.
ROWS_PER_STEP_EVENT = 40
# Epochs of the refit, for each epoch of the fit and for the share of events that it adds.
REFIT_EFFORT = 3.5
REFIT_REPLAY = 3  # other visitors, for each who has new events
# An epoch must gain this share on validation for each million events, but within these bounds.
# A smaller gain is kept, but is not worth waiting for.
LEAST_PROGRESS, PROGRESS_BOUNDS = 0.005, (0.002, 0.03)
# Patience also ends after so many events: an epoch of a long log tells as much as many short ones.
PATIENT_EVENTS = 250_000
# After a warm start: passes over the new events, and the share of the learning rate.
CATCH_UP_PASSES = 2
CATCH_UP_RATE = 0.15
# An item whose events are all new moves so many times faster: it has everything still to learn.
NEWCOMER_RATE = 25
FEWEST_STEPS = 100  # before them, the scores still follow the random start
ROWS_AT_ONCE = 65_536

logger = logging.getLogger(__name__)


class TrainingEvents(NamedTuple):
    """The events that a stage learns from: the start of each visitor's history."""

    ends: np.ndarray  # [visitors]: the position after their last
    row_events: np.ndarray  # [rows]: over all processes


class GruTrainer:
    """Trains on `log`, which under torchrun is this process's visitors.

    `held_out` marks events at the ends of their histories.
    """

    def __init__(self, log: Log, config: GruConfig, device: torch.device, seed: int) -> None:
        self.log, self.config, self.device = log, config, device
        self.rng = np.random.default_rng(seed + distributed.rank())
        self.ratings = rating_scale(log)
        self.windows = Windows(log, self.ratings)
        self.events = int(distributed.total(np.array([len(log)]))[0])
        sizes = config.sized_for(self.events, log.row_count)
        self.batch_events = sizes.batch_events
        torch.manual_seed(seed)
        self.learner = NextItemModel(log, config, sizes).to(device)
        if distributed.rank():  # all start from the same weights, but drop out on their own
            torch.manual_seed(seed + distributed.rank())
        group = {
            "params": [each for each in self.learner.parameters() if each is not self.learner.ids],
            "lr": config.learning_rate,
            "betas": (0.9, 0.98),
            "weight_decay": config.weight_decay,
        }
        ids_time = min(1, ROWS_PER_STEP_EVENT * self.batch_events / log.row_count)
        self.optimizer = Optimizer(self.learner, [group], ids_time)
        self.model = cast(NextItemModel, self.optimizer.mean)
        self.optimizer.row_rates = self.model.ids.new_full((log.row_count,), sizes.id_rate)
        self.learner.precision = training_precision(device)
        self.steps, self._is_cut_short = 0, False
        self.best_epoch, self.held_out_share = 0, 0.0

    def fit(self, held_out: np.ndarray, deadline: float) -> None:
        """Learns from the events that are not `held_out`, until those stop gaining."""
        learned = ~held_out
        training = self._training_events(learned)
        self.held_out_share = 1 - training.row_events.sum() / max(self.events, 1)
        checks = self._validation_batches(held_out & (training.row_events > 0)[self.log.row])
        rivals = np.sort(
            self.rng.permutation(np.flatnonzero(training.row_events))[:VALIDATION_RIVALS]
        )
        best, kept, stale = 0.0, None, 0
        patience = min(self.config.patience, PATIENT_EVENTS / max(self.events, 1))
        least_progress = self._least_progress()
        with self.optimizer.learning():
            for epoch in range(1, self.config.epochs + 1):
                self._epoch(training, learned, deadline)
                gain = self._gain(checks, torch.from_numpy(rivals).to(self.device))
                if gain is None:  # with nothing to validate on, the latest is the best
                    self.best_epoch = epoch
                else:
                    logger.info("GRU epoch %d: validation NDCG %.4f", epoch, gain)
                    stale = 0 if gain > best * (1 + least_progress) else stale + 1
                    if gain > best:
                        kept = None  # so that two copies are never held
                        best, self.best_epoch = gain, epoch
                        kept = copy.deepcopy(self.model.state_dict())
                if stale >= patience or _has_passed(deadline):
                    break
        if kept is not None:
            self.model.load_state_dict(kept)

    def refit(self, new: np.ndarray, deadline: float) -> None:
        """Brings the model up to date with the `new` events, which `fit` held out."""
        if _has_passed(deadline):  # items that only those name must not get an untrained id
            return
        training = self._training_events(np.ones(len(new), bool))
        active_share = self._active_share(new)
        covered = float(np.clip((1 + REFIT_REPLAY) * active_share, 1e-9, 1))
        fewest = 2 if self.events * covered < PATIENT_EVENTS else 1
        passes = round(self.best_epoch * REFIT_EFFORT * self.held_out_share / covered)
        replayed_share = REFIT_REPLAY * active_share / max(1 - active_share, 1e-9)
        self._revisit(training, new, replayed_share, max(fewest, passes), deadline)

    def resume(self, weights: Weights) -> None:
        carry_into(self.model, weights)
        self.optimizer.scale_rates(CATCH_UP_RATE)

    def catch_up(self, learned: np.ndarray, new: np.ndarray, deadline: float) -> None:
        """Goes over the windows with `new` events, and over as many others, lest it forget those.

        It reads only the events marked in `learned`.
        """
        new = new & learned
        training = self._training_events(learned)
        newness = self._row_events(new) / training.row_events.clip(1)
        self.optimizer.row_rates = self.model.ids.new_tensor(1 + NEWCOMER_RATE * newness**2)
        self._revisit(training, new, self._active_share(new), CATCH_UP_PASSES, deadline)

    @property
    def trust(self) -> float:
        """1, unless a time limit has left it so few steps that its scores mean little."""
        return min(self.steps / FEWEST_STEPS, 1) if self._is_cut_short else 1

    def item_vectors(self) -> np.ndarray:
        """The vectors that are served: [rows, width]."""
        vectors = np.empty(tuple(self.model.ids.shape), np.float32)
        for rows in torch.arange(len(vectors)).split(ROWS_AT_ONCE):
            vectors[rows.numpy()] = self.model.item_vectors(rows.to(self.device)).cpu().numpy()
        return vectors

    def _active_share(self, new: np.ndarray) -> float:
        """The share of the visitors who have `new` events, over all processes."""
        counts = len(np.unique(self.log.visitor[new])), np.count_nonzero(np.diff(self.log.starts))
        active, everyone = distributed.total(np.array(counts))
        return float(active / max(everyone, 1))

    def _revisit(
        self, training: TrainingEvents, new: np.ndarray, share: float, passes: int, deadline: float
    ) -> None:
        """Each pass has the windows with `new` events, and a random `share` of the visitors."""
        lengths = np.diff(self.log.starts)
        with self.optimizer.learning():
            for _ in range(passes):
                replayed = self.rng.random(len(lengths)) < share
                self._epoch(training, new | replayed.repeat(lengths), deadline)
                if _has_passed(deadline):
                    break

    def _least_progress(self) -> float:
        """The GRU names only unvisited items, so its gain counts for the targets among those."""
        is_target = self.log.behavior == 0
        counts = np.count_nonzero(is_target), np.count_nonzero(is_target & self.windows.wanted)
        targets, unvisited = distributed.total(np.array(counts)) + 1
        cost = self.events / 1e6 * targets / unvisited
        return float(np.clip(LEAST_PROGRESS * cost, *PROGRESS_BOUNDS))

    def _training_events(self, learned: np.ndarray) -> TrainingEvents:
        log = self.log
        ends = log.starts[1:] - np.bincount(log.visitor[~learned], minlength=log.visitor_count)
        return TrainingEvents(ends, self._row_events(learned))

    def _row_events(self, among: np.ndarray) -> np.ndarray:
        counts = np.zeros(self.log.row_count, np.int64)
        for block in blocks(self.log):
            counts += np.bincount(self.log.row[block][among[block]], minlength=len(counts))
        return distributed.total(counts)

    def _epoch(self, training: TrainingEvents, among: np.ndarray, deadline: float) -> None:
        """One pass over the windows that hold an event `among` those marked."""
        for model in self.learner, self.model:
            model.known.copy_(torch.from_numpy(training.row_events > 0))
        negatives = Negatives(training.row_events, self.config.negatives)
        epoch_steps = training.row_events.sum() / (self.batch_events * distributed.size())
        plan = self.windows.plan(self.batch_events, self.rng, among, training.ends)
        for windows in distributed.in_step(plan):
            if _has_passed(deadline):
                self._is_cut_short = True
                break
            if windows and (batch := self.windows.batch(*windows, self.device)).wanted.any():
                sample, log_weights = (
                    torch.from_numpy(each).to(self.device) for each in negatives.draw(self.rng)
                )
                loss = next_item_loss(
                    self.learner, batch, sample, log_weights, self.config.lookahead
                )
                (loss / self.batch_events).backward()
            self.steps += 1
            self.optimizer.step(
                min(AVERAGING_EPOCHS * epoch_steps, AVERAGING_STEPS, self.steps / 5)
            )
        self.optimizer.sweep()
        if not all(weights.sum().isfinite() for weights in self.model.parameters()):
            raise UserError("the GRU diverged (NaN); lower gru.learning_rate in the config")

    def _validation_batches(self, among: np.ndarray) -> list[Batch]:
        chosen, events = [], 0
        for starts, sizes in self.windows.plan(self.batch_events, self.rng, among):
            batch = self.windows.batch(starts, sizes, self.device, among)
            if wanted := int(batch.wanted.sum()):
                chosen.append(batch)
                events += wanted
            if events * distributed.size() >= VALIDATION_EVENTS:
                break
        return chosen

    @torch.no_grad()
    def _gain(self, batches: list[Batch], rivals: Tensor) -> float | None:
        """NDCG with no cut-off: it ranks models as NDCG@10 does, with less noise."""
        precision, sums = self.learner.precision, np.zeros(2)
        vectors = self.model.item_vectors(rivals).to(precision)
        for batch in batches:
            items = self.model.item_vectors(batch.row.flatten()).unflatten(0, batch.row.shape)
            queries = self.model(batch, items)[:, :-1][batch.wanted]
            scores = (as_matrix(queries, precision) @ vectors.T)[: len(queries)]
            scores.view(-1).index_fill_(0, met_among(batch, rivals), -math.inf)
            own = (queries * items[batch.wanted]).sum(1, keepdim=True)
            ahead = scores.float().ge_(own).sum(1)
            sums += float((1 / torch.log2(ahead + 2)).sum()), len(ahead)
        gain, events = distributed.total(sums)
        return gain / events if events else None


def _has_passed(deadline: float) -> bool:
    return distributed.broadcast(time.monotonic() > deadline)
