"""Attribute values as the numbered tokens that the models read."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from nextpick.records import Attributes, Value

BINS = 12
BIN_NAMES = [f"bin {number}" for number in range(BINS)]
MOST_TOKENS = 50_000
MOST_TOKENS_EACH = 32


class Tokenizer:
    def __init__(self, tokens: Sequence[Sequence[str]], edges: dict[str, list[float]]) -> None:
        self.tokens = [(name, text) for name, text in tokens]
        self.edges = edges
        self.numbers = {token: number for number, token in enumerate(self.tokens)}

    @classmethod
    def fit(cls, owners: Sequence[Attributes]) -> "Tokenizer":
        """Keep the values that owners share: a title or a URL relates nothing to anything."""
        numbers = defaultdict(list)
        for attributes in owners:
            for name, value in attributes.items():
                if is_number(value):
                    numbers[name].append(value)
        cuts = np.arange(1, BINS) / BINS
        edges = {n: np.unique(np.quantile(v, cuts)).tolist() for n, v in numbers.items()}
        splitter = cls([], edges)
        counts = Counter(token for owner in owners for token in splitter._split(owner))
        shared = [token for token, count in counts.most_common(MOST_TOKENS) if count > 1]
        return cls(shared, edges)

    def encode(self, attributes: Attributes) -> list[int]:
        known: set[Any] = set(map(self.numbers.get, self._split(attributes)))
        known.discard(None)
        return sorted(known)[:MOST_TOKENS_EACH]

    def to_json(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "edges": self.edges}

    def _split(self, attributes: Attributes) -> list[tuple[str, str]]:
        tokens = []
        for name, value in attributes.items():
            if isinstance(value, str):
                tokens.append((name, value))
            elif isinstance(value, list):
                tokens += ((name, text) for text in dict.fromkeys(value))
            elif not is_number(value):
                tokens.append((name, str(value)))
            elif name in self.edges:
                tokens.append((name, BIN_NAMES[bisect.bisect_left(self.edges[name], value)]))
        return tokens


def is_number(value: Value) -> TypeGuard[float]:
    return isinstance(value, (int, float)) and not isinstance(value, bool)
