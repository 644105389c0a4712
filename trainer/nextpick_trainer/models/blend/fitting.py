"""Fitting the blend: a listwise softmax, which leaves the prior as far as validation allows."""

import copy
import math
import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from nextpick.ranking.scoring.blend import Blend
from nextpick.ranking.scoring.features.table import FEATURE_COUNT, rows_of
from nextpick_trainer.models.blend.config import BlendConfig
from nextpick_trainer.models.blend.examples import Examples
from nextpick_trainer.models.blend.network import Folds

FEWEST_LISTS = 100
# With fewer lists than this, one fold is too noisy a judge: copies take turns.
PLENTY = 7_000
FOLDS = 5
COPIES = 3  # each is judged by one fold, and learns the others
# More epochs must lower the mean loss by this, over the root of the number of visitors: what a few
# people's lists teach in small steps is true of them and of their days, but hardly of others.
LEAST_GAIN = 0.5
BATCH = 128
# So small a network cannot learn this many visitors by heart, so it needs no trial.
MANY_VISITORS, USUAL_EPOCHS = 2_000, 12
# An epoch of a small log is too short to tell whether learning has stopped.
ROUND_LISTS = 3_000
LEAST_SPREAD = 0.05
# With fewer lists than this to show their worth, the models must earn more than LOW_TRUST.
PROOF = 2_000
LOW_TRUST = 0.1
# A blend of so few lists is noisy: adding this much of the prior's history rule again steadies it.
KEPT_PRIOR = 0.35


def _mask(groups: tuple[str, ...]) -> np.ndarray:
    mask = np.zeros(FEATURE_COUNT, bool)
    for group in groups:
        mask[rows_of(group)] = True
    return mask


OF_MODELS = _mask(("gru", "mbccl", "neighbours", "funnel"))


def fit_blend(
    examples: Examples,
    checks: np.ndarray,
    prior: Blend,
    config: BlendConfig,
    seed: int,
    deadline: float,
    without: tuple[str, ...] = (),
) -> Blend:
    """Leaves out the held-out lists of the visitors in `checks`, and the features `without`."""
    trust = 1.0 - _mask(without).astype(np.float32)
    lists = np.flatnonzero(examples.blind | ~checks[examples.visitor])
    if len(lists) < FEWEST_LISTS:
        return prior._replace(direct=prior.direct * trust)
    seeing = ~examples.blind[lists]
    trainer = BlendTrainer(examples, lists, prior, config, seed)
    if len(np.unique(examples.visitor[lists[seeing]])) >= MANY_VISITORS:
        return trainer.fit(trust, min(USUAL_EPOCHS, config.epochs), deadline)
    if not 2 <= np.count_nonzero(seeing) < PROOF:
        return trainer.fit(trust, trainer.trial(trust, _part_way(deadline, 0.5)).epochs, deadline)
    low_trust = np.where(OF_MODELS, LOW_TRUST * trust, trust)
    bold = trainer.trial(trust, _part_way(deadline, 0.4))
    wary = trainer.trial(low_trust, _part_way(deadline, 0.7))
    gains = (wary.losses - bold.losses)[seeing & np.isfinite(wary.losses)]
    if len(gains) and gains.mean() > 2 * gains.std() / math.sqrt(len(gains)):
        return trainer.fit(trust, bold.epochs, deadline)
    blend = trainer.fit(low_trust, wary.epochs, deadline)
    kept = KEPT_PRIOR * min(PROOF / len(lists), 1) * trust * _mask(("history",))
    return blend._replace(direct=blend.direct + kept * prior.direct)


def _part_way(deadline: float, share: float) -> float:
    return (1 - share) * time.monotonic() + share * deadline


class Trial(NamedTuple):
    epochs: int  # after which the held-out lists did best
    losses: np.ndarray  # [lists]: then, where they were held out; else NaN


class BlendTrainer:
    """`trust` scales each feature, and so how fast its weights can grow."""

    def __init__(
        self, examples: Examples, lists: np.ndarray, prior: Blend, config: BlendConfig, seed: int
    ) -> None:
        self.examples, self.lists, self.config, self.seed = examples, lists, config, seed
        self.prior, rng = prior, np.random.default_rng(seed)
        self.folds = COPIES if len(lists) < PLENTY else 1
        self.fold = rng.integers(FOLDS, size=examples.visitor.max() + 1)[examples.visitor]
        figures = self._statistics(rng.permutation(lists))
        if len(seeing := lists[~examples.blind[lists]]):
            figures[:, OF_MODELS] = self._statistics(rng.permutation(seeing))[:, OF_MODELS]
        self.visitors = len(np.unique(examples.visitor[seeing if len(seeing) >= PROOF else lists]))
        self.mean, self.spread, self.bounds = figures[0], figures[1].clip(LEAST_SPREAD), figures[2:]

    def trial(self, trust: np.ndarray, deadline: float) -> Trial:
        """Cross-validates by visitor, to find how long learning pays."""
        rng, scale = np.random.default_rng(self.seed), trust / self.spread
        learner, optimizer = self._start(self.folds)
        average = copy.deepcopy(learner).requires_grad_(False)
        taught = self.lists if self.folds > 1 else self.lists[self.fold[self.lists] != 0]
        best, steps = Trial(0, self._validate(average, scale)), 0
        for epoch in tqdm(range(1, self.config.epochs + 1), "Blend", unit="epoch", disable=None):
            batches = _epoch(taught, rng)
            for batch in batches:
                if time.monotonic() > deadline:
                    break
                held = torch.from_numpy(self.fold[batch]) == torch.arange(self.folds)[:, None]
                _step(optimizer, self._losses(learner, batch, scale) * ~held)
                steps += 1
                with torch.no_grad():
                    for mean, latest in zip(
                        average.parameters(), learner.parameters(), strict=True
                    ):
                        mean.lerp_(latest, 1 / min(len(batches), 1 + steps / 5))
            losses = self._validate(average, scale)
            gains = (best.losses - losses)[np.isfinite(losses)]
            if gains.sum() > len(gains) * LEAST_GAIN / math.sqrt(self.visitors):
                best = Trial(epoch, losses)
            if epoch - best.epochs >= self.config.patience or time.monotonic() > deadline:
                break
        return best

    def fit(self, trust: np.ndarray, epochs: int, deadline: float) -> Blend:
        """Learns from every list. The rate falls to zero by the last step, or by the deadline."""
        rng, scale = np.random.default_rng(self.seed), trust / self.spread
        (learner, optimizer), began = self._start(1), time.monotonic()
        batches = [each for _ in range(epochs) for each in _epoch(self.lists, rng)]
        for step, batch in enumerate(batches):
            spent = (time.monotonic() - began) / max(deadline - began, 1e-9)
            if (left := 1 - max(step / len(batches), spent)) <= 0:
                break
            optimizer.param_groups[0]["lr"] = self.config.learning_rate * min(2 * left, 1)
            _step(optimizer, self._losses(learner, batch, scale))
        return learner.export(self.mean, scale, self.bounds.copy())

    def _start(self, copies: int) -> tuple[Folds, torch.optim.Optimizer]:
        config = self.config
        torch.manual_seed(self.seed)
        learner = Folds(copies, self.prior.direct * self.spread, config.units)
        return learner, torch.optim.AdamW(
            learner.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
        )

    def _losses(
        self, network: Folds, lists: np.ndarray, scale: np.ndarray, copies: slice = slice(None)
    ) -> Tensor:
        """[copies, lists]"""
        features, wanted, stands_for, _, blind = (torch.from_numpy(c[lists]) for c in self.examples)
        visible = torch.from_numpy(np.stack([scale, scale * ~OF_MODELS]))[blind.long(), None]
        standard = features.float().sub_(torch.from_numpy(self.mean)).mul_(visible)
        scores = network(standard, copies) + stands_for
        return -(scores.log_softmax(2) * wanted).sum(2)

    def _validate(self, network: Folds, scale: np.ndarray) -> np.ndarray:
        """Each list's loss under the copy that does not learn it."""
        results = np.full(len(self.lists), np.nan)
        for fold in range(self.folds):
            places = np.flatnonzero(self.fold[self.lists] == fold)
            for first in range(0, len(places), BATCH):
                part = places[first : first + BATCH]
                results[part] = self._losses(
                    network, self.lists[part], scale, slice(fold, fold + 1)
                )[0]
        return results

    def _statistics(self, lists: np.ndarray) -> np.ndarray:
        values = torch.from_numpy(self.examples.features[lists[:4_000]]).flatten(0, 1).float()
        return torch.stack([values.mean(0), values.std(0), values.amin(0), values.amax(0)]).numpy()


def _epoch(lists: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    passes = math.ceil(ROUND_LISTS / len(lists))
    order = np.concatenate([rng.permutation(lists) for _ in range(passes)])
    return np.array_split(order, math.ceil(len(order) / BATCH))


def _step(optimizer: torch.optim.Optimizer, losses: Tensor) -> None:
    optimizer.zero_grad()
    (losses.sum() / BATCH).backward()
    optimizer.step()
