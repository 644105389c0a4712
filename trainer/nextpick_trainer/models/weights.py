"""A network's weights, carried from one training to the next."""

import numpy as np
import torch
from torch import nn

from nextpick_trainer.data.disk import on_disk

Weights = dict[str, np.ndarray]  # by the parameter's name; NaN where there is nothing to carry
ROWS_AT_ONCE = 65_536


def weights_of(network: nn.Module) -> Weights:
    return {name: each.detach().cpu().numpy() for name, each in network.named_parameters()}


def renumbered(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Row r is `table[places[r]]`, or NaN where that is -1."""
    rows = np.full((len(places), table.shape[1]), np.nan, table.dtype)
    rows[places >= 0] = table[places[places >= 0]]
    return on_disk(rows)


@torch.no_grad()
def carry_into(network: nn.Module, weights: Weights) -> None:
    """What is new keeps its random start."""
    for name, each in network.named_parameters():
        ours, theirs = torch.atleast_1d(each.data), np.atleast_1d(weights[name])
        for first in range(0, len(theirs), ROWS_AT_ONCE):
            part = ours[first : first + ROWS_AT_ONCE]
            earlier = torch.tensor(theirs[first : first + ROWS_AT_ONCE]).to(each)
            torch.where(earlier.isnan(), part, earlier, out=part)
