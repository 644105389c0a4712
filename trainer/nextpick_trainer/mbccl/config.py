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
    "graph_share": (0, 100),
    "initial_weight": (0, 100),
    "final_weight": (0, 100),
    "temperature": (0.01, 100),
    "contrast_size": (2, 8192),
    "negatives": (1, 65536),
    "hardness": (0, 10),
    "auxiliary_weight": (0, 100),
    "learning_rate": (1e-6, 1),
    "network_learning_rate": (1e-6, 1),
    "weight_decay": (0, 10),
    "batch_size": (1, 1 << 20),
    "propagations": (1, math.inf),
    "epochs": (1, math.inf),
    "patience": (1, math.inf),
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
    graph_share: float = 0.3  # of a visitor's graph embedding, beside their temporal one

    pairing: Pairing = "collaborative"
    initial_weight: float = 0.01  # lambda 1
    final_weight: float = 0.05  # lambda 2
    temperature: float = 0.5
    contrast_size: int = 64  # visitors, and as many items, contrasted in a batch

    negatives: int = 512  # shared by a batch
    hardness: float = 1.0  # how much more a high-scoring negative counts; 0 is plain BPR
    auxiliary_weight: float = 0.3  # of another behavior's event in BPR; the target's is 1

    learning_rate: float = 0.02  # of the embeddings
    network_learning_rate: float = 0.005
    weight_decay: float = 0.1
    batch_size: int = 2048
    propagations: int = 32  # passes over the whole graph in an epoch, at most one a batch
    epochs: int = 20
    patience: int = 3

    def __post_init__(self) -> None:
        for name, (least, most) in BOUNDS.items():
            if not least <= getattr(self, name) <= most:
                raise ValueError(f"{name} must be from {least} to {most}")
        if self.pairing not in get_args(Pairing):
            raise ValueError(f"pairing must be one of {', '.join(get_args(Pairing))}")
