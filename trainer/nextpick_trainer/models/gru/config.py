"""The GRU's settings."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np


class Sizes(NamedTuple):
    width: int
    hidden: int
    dropout: float
    batch_events: int
    item_dropout: float
    id_rate: float  # of the learning rate: a row-wise step follows the gradient closely


@dataclass(frozen=True)
class GruConfig:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    cell: Literal["gru", "lstm"] = "gru"  # only a GRU can be served
    # What is None is chosen from the log's size; see `sized_for`.
    width: int | None = None
    hidden: int | None = None
    dropout: float | None = None
    item_dropout: float | None = None
    lookahead: float = 0.3  # the weight of the item after next, and so on, in the loss
    negatives: int = 1024
    batch_events: int | None = None
    learning_rate: float = 0.005
    weight_decay: float = 0.1
    epochs: int = 40
    patience: int = 3

    def __post_init__(self) -> None:
        sizes = self.width, self.hidden, self.negatives, self.batch_events, self.epochs
        if any(n is not None and n <= 0 for n in (*sizes, self.patience, self.learning_rate)):
            raise ValueError("sizes, counts and the learning rate must be above 0")
        if not all(0 <= (n or 0) < 1 for n in (self.dropout, self.item_dropout, self.lookahead)):
            raise ValueError("dropout and lookahead must be at least 0 and below 1")

    def sized_for(self, events: int, rows: int) -> Sizes:
        """Many events for each item can teach a wide model; few call for more dropout.

        In a small catalogue wide vectors cost little, so there they need fewer events.
        """
        density = max(events / rows, 1)
        is_long = events >= 300_000  # a shorter log is learned by heart in a few epochs
        is_rich = is_long and density >= 40
        item_dropout = 0 if is_long else 0.1
        is_wide = is_rich or (events >= 100_000 and rows <= 60_000)
        width = self.width or (128 if is_wide else 64)
        dropout = float(np.interp(math.log10(density), [1.2, 2.5], [0.4, 0.12]))
        return Sizes(
            width,
            self.hidden or self.width or (128 if is_rich else 64),
            dropout if self.dropout is None else self.dropout,
            self.batch_events or (2_048 if is_long else 1_024),
            item_dropout if self.item_dropout is None else self.item_dropout,
            0.7 if is_long else 0.35,
        )
