"""MBCCL's settings."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

Pairing = Literal["collaborative", "cml", "s-mbrec"]

BOUNDS = {
    "dimensions": (2, 1024),
    "layers": (1, 8),
    "heads": (1, 32),
    "head_width": (1, 256),
    "time_dimensions": (2, 256),
    "history": (1, 500),
    "dropout": (0, 0.95),
    "initial_weight": (0, 100),
    "final_weight": (0, 100),
    "temperature": (0.01, 100),
    "contrast_size": (2, 8192),
    "negatives": (1, 65536),
    "hardness": (0, 10),
    "auxiliary_share": (0, 1),
    "learning_rate": (1e-6, 1),
    "network_learning_rate": (1e-6, 1),
    "weight_decay": (0, 10),
    "batch_size": (1, 1 << 20),
    "propagations": (1, math.inf),
    "epochs": (1, math.inf),
    "events": (1, math.inf),
    "patience": (1, math.inf),
    "graph_events": (1, 500_000_000),
}


@dataclass(frozen=True)
class MbcclConfig:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    dimensions: int = 64
    layers: int = 2
    transform: bool = True  # eq. 5
    attributes: bool = True  # eq. 2 and 13-15
    temporal: bool = True  # eq. 7-12
    heads: int = 2
    head_width: int = 16
    time_dimensions: int = 16
    history: int = 10  # interactions in each behavior's initial and final window
    dropout: float = 0.2

    pairing: Pairing = "collaborative"
    initial_weight: float = 0.02  # lambda 1
    final_weight: float = 0.1  # lambda 2
    temperature: float = 0.5
    contrast_size: int = 64  # visitors, and as many items, contrasted in a batch

    negatives: int = 256  # for each event
    hardness: float = 1.0  # how much more a high-scoring negative counts; 0 is plain BPR
    auxiliary_share: float = 0.3  # of the other behaviors' events, ranked in each epoch

    learning_rate: float = 0.02  # of the embeddings
    network_learning_rate: float = 0.005
    weight_decay: float = 0.1
    batch_size: int = 2048
    propagations: int = 32  # passes over the whole graph in an epoch, at most one a batch
    epochs: int = 20
    events: int = 800_000  # the most that all epochs may rank, but one epoch always runs
    patience: int = 1
    # The graph holds the visitors seen last, up to so many events. The others are folded in.
    graph_events: int = 2_000_000

    @classmethod
    def paper(cls) -> "MbcclConfig":
        """The paper's settings for Tmall. It trains many times slower than the default."""
        return cls(
            dimensions=32,
            layers=3,
            heads=6,
            dropout=0.7,
            initial_weight=0.1,
            final_weight=0.5,
            contrast_size=128,
            hardness=0,
            auxiliary_share=0,
            learning_rate=1e-3,
            network_learning_rate=1e-3,
            weight_decay=0,
            batch_size=128,
            propagations=1024,
            epochs=200,
            events=10**12,
            patience=3,
        )

    def __post_init__(self) -> None:
        for name, (least, most) in BOUNDS.items():
            if not least <= getattr(self, name) <= most:
                raise ValueError(f"{name} must be from {least} to {most}")
        if self.pairing not in get_args(Pairing):
            raise ValueError(f"pairing must be one of {', '.join(get_args(Pairing))}")
