"""The blend in torch: several copies side by side, each blind to its own fold of the lists."""

import numpy as np
import torch
from torch import Tensor, nn

from nextpick.ranking.scoring.blend import Blend
from nextpick.ranking.scoring.features.table import FEATURE_COUNT


class Folds(nn.Module):
    """The copies start alike and see the same batches."""

    def __init__(self, folds: int, direct: np.ndarray, units: tuple[int, int]) -> None:
        super().__init__()

        def copies(weights: Tensor) -> nn.Parameter:
            return nn.Parameter(weights.detach().repeat(folds, 1, 1))

        self.direct = copies(torch.tensor(direct, dtype=torch.float32))
        self.first = copies(nn.Linear(FEATURE_COUNT, units[0]).weight)
        self.first_bias = copies(torch.zeros(units[0], 1))
        self.second = copies(nn.Linear(*units).weight)
        self.second_bias = copies(torch.zeros(units[1], 1))
        self.out = copies(torch.zeros(units[1]))

    def forward(self, features: Tensor, copies: slice = slice(None)) -> Tensor:
        """[lists, candidates, features] -> [copies, lists, candidates]"""
        # With the candidates along the rows' length, the products with one column are quick too.
        columns = features.flatten(0, 1).T.expand(len(self.direct[copies]), -1, -1)
        units = torch.baddbmm(self.first_bias[copies], self.first[copies], columns).relu_()
        units = torch.baddbmm(self.second_bias[copies], self.second[copies], units).relu_()
        scores = torch.baddbmm(self.direct[copies] @ columns, self.out[copies], units)
        return scores.view(-1, *features.shape[:2])

    def export(self, mean: np.ndarray, scale: np.ndarray, bounds: np.ndarray) -> Blend:
        """The first copy, with the standardisation of features folded into its weights."""
        weights = {name: value[0].numpy() for name, value in self.state_dict().items()}
        first = weights["first"] * scale
        return Blend(
            bounds,
            weights["direct"][0] * scale,
            first,
            weights["first_bias"][:, 0] - first @ mean,
            weights["second"],
            weights["second_bias"][:, 0].copy(),
            weights["out"][0],
        )
