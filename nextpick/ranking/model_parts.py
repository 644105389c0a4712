"""The tables that a model is made of. Their field names are keys in its stored file."""

from typing import NamedTuple

import numpy as np


class Neighbours(NamedTuple):
    """Each row's related rows. Row r's are `rows[starts[r]:starts[r + 1]]`, strongest first."""

    starts: np.ndarray
    rows: np.ndarray
    links: np.ndarray  # [neighbours, len(LINKS)]

    @classmethod
    def none(cls) -> "Neighbours":
        return cls(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros((0, 0), np.float32))


class Items(NamedTuple):
    """What the model knows of each item. Row r is item r; other variants follow the last row."""

    row_of: np.ndarray  # [items]
    hashes: np.ndarray  # [items]
    by_hash: np.ndarray  # [items] int64: the order that sorts them
    heat: np.ndarray  # [items, columns]: the trends at the model's clock
    vectors: np.ndarray  # [rows, width]: the GRU's
    audience: np.ndarray  # [rows]: visitors that the models learned from
    token_vectors: np.ndarray  # [tokens, width]
    token_weights: np.ndarray  # [tokens]: rarer is heavier
    # [rows + 1, behavior slots]: the chance of the target after each; new items take the last row.
    conversions: np.ndarray = np.zeros((0, 0), np.float32)
    habits: np.ndarray = np.zeros((0, 0), np.float32)  # [rows + 1, len(HABITS)], likewise


class Codes(NamedTuple):
    """The GRU's and MBCCL's item vectors in 8 bits. Reading memory is most of a request's time."""

    gru: np.ndarray  # [rows, width]
    gru_steps: np.ndarray  # [width]: what one step of a code is worth
    taste: np.ndarray
    taste_steps: np.ndarray

    @classmethod
    def of(cls, gru: np.ndarray, taste: np.ndarray) -> "Codes":
        def coded(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            steps = np.maximum(vectors.max(0, initial=0), -vectors.min(0, initial=0)) / 127 + 1e-12
            return np.nan_to_num(vectors / steps, copy=False).round().astype(np.int8), steps

        return cls(*coded(gru), *coded(taste))


class Taste(NamedTuple):
    """MBCCL's embeddings."""

    items: np.ndarray  # [rows, width]
    users: np.ndarray  # [users, width]
    user_keys: np.ndarray  # [users], ascending: see `visitor.taste_key`
    behavior_weights: np.ndarray  # [behaviors]
