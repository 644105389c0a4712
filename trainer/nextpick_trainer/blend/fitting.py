"""Fitting the blend: a listwise softmax, starting from the prior."""

import copy
import math
import time

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from nextpick.ranking.blend import Blend
from nextpick.ranking.feature_names import FEATURE_COUNT, span_of
from nextpick_trainer.blend.config import BlendConfig
from nextpick_trainer.blend.examples import Examples

FEWEST_LISTS = 200
FEWEST_CHECKS = 300
BATCH = 128
LEAST_SPREAD = 0.05
OF_MODELS = np.zeros(FEATURE_COUNT, bool)
for _group in ("gru", "mbccl", "neighbours"):
    OF_MODELS[span_of(_group)] = True


class Network(nn.Module):
    def __init__(self, direct: np.ndarray, units: tuple[int, int]) -> None:
        super().__init__()
        self.direct = nn.Parameter(torch.tensor(direct))
        self.first, self.second = nn.Linear(FEATURE_COUNT, units[0]), nn.Linear(*units)
        # What the first layer adds when the models' features are absent; serving never needs it.
        self.blind = nn.Parameter(torch.zeros(units[0]))
        self.out = nn.Parameter(torch.zeros(units[1]))

    def forward(self, features: Tensor, blind: Tensor) -> Tensor:
        """[lists, candidates, features] -> [lists, candidates]"""
        units = (self.first(features) + blind[:, None, None] * self.blind).relu_()
        return features @ self.direct + self.second(units).relu_() @ self.out


def fit_blend(
    examples: Examples,
    checks: np.ndarray,
    prior: Blend,
    config: BlendConfig,
    seed: int,
    deadline: float,
    without: tuple[str, ...] = (),
) -> Blend:
    """The lists of the visitors marked in `checks` decide how far to leave the prior.

    `without` names groups of features to leave out.
    """
    is_check, seeing = checks[examples.visitor], ~examples.blind
    muted = np.zeros(FEATURE_COUNT, bool)
    for group in without:
        muted[span_of(group)] = True
    prior = prior._replace(direct=prior.direct * ~muted)
    if np.count_nonzero(~is_check) < FEWEST_LISTS or not is_check.any():
        return prior
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    mean, spread, bounds = _statistics(examples, rng)
    scale = np.where(muted, 0, 1 / spread).astype(np.float32)
    learner = Network(prior.direct * spread, config.units)
    average = copy.deepcopy(learner).requires_grad_(False)
    optimizer = torch.optim.AdamW(
        learner.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    visible = torch.from_numpy(np.stack([scale, scale * ~OF_MODELS]))

    def loss(network: Network, lists: np.ndarray) -> Tensor:
        features, wanted, stands_for, _, blind = (torch.from_numpy(c[lists]) for c in examples)
        standard = features.float().sub_(torch.from_numpy(mean)).mul_(visible[blind.long(), None])
        scores = network(standard, blind.float()) + stands_for
        return -(scores.log_softmax(1) * wanted).sum()

    enough = np.count_nonzero(is_check & seeing) >= FEWEST_CHECKS
    checked = np.flatnonzero(is_check & seeing if enough else is_check)
    batches = np.array_split(checked, len(checked) // 1024 + 1)
    lowest, kept, stale = sum(float(loss(average, b)) for b in batches), None, 0
    lists, steps = np.flatnonzero(~is_check), 0
    horizon = 2 * len(lists) / BATCH
    for _ in tqdm(range(config.epochs), "Blend", unit="epoch", disable=None):
        for batch in np.array_split(rng.permutation(lists), math.ceil(len(lists) / BATCH)):
            if time.monotonic() > deadline:
                break
            optimizer.zero_grad()
            (loss(learner, batch) / BATCH).backward()
            optimizer.step()
            steps += 1
            share = 1 / min(horizon, 1 + steps / 5)
            with torch.no_grad():
                torch._foreach_lerp_([*average.parameters()], [*learner.parameters()], share)
        stale += 1
        if (now := sum(float(loss(average, b)) for b in batches)) < lowest:
            lowest, kept, stale = now, copy.deepcopy(average), 0
        if stale >= config.patience or time.monotonic() > deadline:
            break
    return prior if kept is None else _export(kept, mean, scale, bounds)


def _statistics(examples: Examples, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each feature's mean, spread and range, among the lists in which it is present."""

    def of(lists: np.ndarray) -> np.ndarray:
        values = examples.features[rng.permutation(lists)[:4_000]].reshape(-1, FEATURE_COUNT)
        values = torch.from_numpy(values).float()
        return torch.stack([values.mean(0), values.std(0), values.amin(0), values.amax(0)]).numpy()

    figures = of(np.arange(len(examples.blind)))
    if len(seeing := np.flatnonzero(~examples.blind)):
        figures[:, OF_MODELS] = of(seeing)[:, OF_MODELS]
    return figures[0], figures[1].clip(LEAST_SPREAD), figures[2:].copy()


def _export(network: Network, mean: np.ndarray, scale: np.ndarray, bounds: np.ndarray) -> Blend:
    """With the standardisation folded into the weights."""
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
    first = weights["first.weight"] * scale
    return Blend(
        bounds,
        weights["direct"] * scale,
        first,
        weights["first.bias"] - first @ mean,
        weights["second.weight"],
        weights["second.bias"],
        weights["out"],
    )
