from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class GruConfig:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    cell: Literal["gru", "lstm"] = "gru"  # only a GRU can be served
    width: int = 64
    hidden: int = 64
    dropout: float | None = None  # by default, chosen from the number of events for each item
    lookahead: float = 0.3  # the weight of the item after next, and so on, in the loss
    negatives: int = 1024
    batch_events: int = 1024
    learning_rate: float = 0.004
    weight_decay: float = 0.1
    epochs: int = 40
    patience: int = 3

    def __post_init__(self) -> None:
        sizes = self.width, self.hidden, self.negatives, self.batch_events, self.epochs
        if min(*sizes, self.patience, self.learning_rate) <= 0:
            raise ValueError("sizes, counts and the learning rate must be above 0")
        if not (0 <= (self.dropout or 0) < 1 and 0 <= self.lookahead < 1):
            raise ValueError("dropout and lookahead must be at least 0 and below 1")
