from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class BlendConfig:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    lists: int = 50_000  # past requests to learn from, at most
    units: tuple[int, int] = (32, 16)
    learning_rate: float = 0.008
    weight_decay: float = 0.5
    epochs: int = 30
    patience: int = 3

    def __post_init__(self) -> None:
        if min(self.lists, *self.units, self.learning_rate, self.epochs, self.patience) <= 0:
            raise ValueError("sizes, counts and the learning rate must be above 0")
