"""The live catalogue: item numbers, variants, and which items a request allows."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nextpick.ranking.attributes import AttributeTable, to_bits
from nextpick.ranking.model import Model
from nextpick.ranking.query import Filter
from nextpick.ranking.shelf import FREE, NO_TOKEN, PROFILES, Shelf
from nextpick.ranking.trends import COLUMNS
from nextpick.records import Item

NO_ITEMS = np.empty(0, np.int32)


def item_hash(item_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(item_id.encode(), digest_size=8).digest()) >> 1


class Allowed(NamedTuple):
    bits: np.ndarray
    size: int

    @classmethod
    def of(cls, bits: np.ndarray) -> "Allowed":
        return cls(bits, int(np.bitwise_count(bits).sum()))

    def has(self, item: int) -> bool:
        return bool(int(self.bits[item >> 6]) >> (item & 63) & 1)


class Catalog:
    """Numbers start with the model's items. No result may depend on those of later ones."""

    def __init__(self, model: Model) -> None:
        known = model.arrays.items
        self._model = model
        self.ids = list(model.item_ids)
        self.numbers = {item_id: number for number, item_id in enumerate(self.ids)}
        self.attributes = AttributeTable()
        self.closed = False
        self.described = NO_ITEMS  # new items with attributes that the model knows
        self.epoch = 0  # counts the changes to new items' vectors
        self.listed, self.available = np.zeros((2, 0), bool)
        self._groups: dict[str, list[int]] = {}
        self._group_of: dict[int, str] = {}
        self._open: Allowed | None = None
        self._by_hash = np.argsort(known.hashes).astype(np.int32)
        self.shelf = Shelf(
            leader=NO_ITEMS,
            next_variant=NO_ITEMS,
            row_of=known.row_of,
            hashes=known.hashes,
            heat=np.zeros((0, COLUMNS)),
            tokens=np.zeros((0, 0), np.uint16),
            token_weights=known.token_weights,
            vectors=known.vectors,
            new_vectors=known.vectors[:0],
            marks=NO_ITEMS,
            token_marks=np.zeros((len(known.token_weights), PROFILES), np.float32),
        )
        self._grow()

    def number(self, item_id: str) -> int:
        """An item that is met for the first time is available, but not listed."""
        if (item := self.numbers.get(item_id)) is None:
            item = self.numbers[item_id] = len(self.ids)
            self.ids.append(item_id)
            if item == len(self.listed):
                self._grow()
            self.shelf.hashes[item] = item_hash(item_id)
            self.available[item] = True
            self._open = None
        return item

    def known(self, item_ids: Iterable[str]) -> list[int]:
        return [item for name in item_ids if (item := self.numbers.get(name)) is not None]

    def with_hashes(self, hashes: Sequence[int]) -> np.ndarray:
        wanted, trained = np.array(hashes, np.int64), len(self._by_hash)
        places = np.searchsorted(self.shelf.hashes[:trained], wanted, sorter=self._by_hash)
        old = self._by_hash[places[places < trained]]
        items = np.concatenate([old, np.arange(trained, len(self.ids), dtype=np.int32)])
        return items[np.isin(self.shelf.hashes[items], wanted)]

    def put(self, items: Iterable[Item]) -> None:
        regrouped: set[str | None] = set()
        epoch = self.epoch
        for entry in items:
            count = len(self.ids)
            item = self.number(entry.item_id)
            self.listed[item], self.available[item] = entry.listed, entry.available
            self.attributes.put(item, entry.attributes, replaces=item < count)
            self._describe(item, self._model.item_tokenizer.encode(entry.attributes))
            if (before := self._group_of.get(item)) != entry.group_id:
                self._move(item, before, entry.group_id)
                regrouped |= {before, entry.group_id}
        for group in self._groups.keys() & regrouped:
            self._link(self._groups[group])
        if epoch != self.epoch:
            new = np.arange(len(self._by_hash), len(self.ids), dtype=np.int32)
            self.described = new[self.is_described(new)]
        self._open = None

    def is_described(self, items: np.ndarray) -> np.ndarray:
        return (items >= len(self._by_hash)) & (self.shelf.tokens[items, 0] != NO_TOKEN)

    def set_closed(self, closed: bool) -> None:
        if closed != self.closed:
            self.closed, self._open = closed, None

    def allowed(
        self, conditions: Filter | None = None, only: Sequence[str] | None = None
    ) -> Allowed:
        if self._open is None:
            self._open = Allowed.of(to_bits(self.available & (self.listed | (not self.closed))))
        if not conditions and only is None:
            return self._open
        bits = self.attributes.narrow(self._open.bits, conditions or {})
        if only is not None:
            named = np.zeros(len(self.listed), bool)
            named[self.known(only)] = True
            bits = bits & to_bits(named)
        return Allowed.of(bits)

    def matching(self, items: np.ndarray, conditions: Filter) -> np.ndarray:
        """Which of these allowed items pass a filter."""
        words = self.allowed(conditions).bits[items >> 6]
        return (words >> (items & 63).astype(np.uint64) & 1).astype(bool)

    def direction(self, items: Sequence[int]) -> np.ndarray:
        """The sum of the items' unit vectors; zero if the model knows nothing of them."""
        shelf = self.shelf
        rows, total = len(shelf.vectors), np.zeros(shelf.vectors.shape[1], np.float32)
        for row in shelf.row_of[shelf.leader[list(items)]].tolist():
            vector = shelf.vectors[row] if row < rows else shelf.new_vectors[row - rows]
            total += vector / np.sqrt(vector @ vector + 1e-12)
        return total

    def _describe(self, item: int, tokens: list[int]) -> None:
        if (lacking := len(tokens) - self.shelf.tokens.shape[1]) > 0:
            wider = np.pad(self.shelf.tokens, ((0, 0), (0, lacking)), constant_values=NO_TOKEN)
            self.shelf = self.shelf._replace(tokens=wider)
        shelf = self.shelf
        padded = tokens + [NO_TOKEN] * (shelf.tokens.shape[1] - len(tokens))
        if item >= len(self._by_hash) and shelf.tokens[item].tolist() != padded:
            vector = self._model.arrays.items.token_vectors[tokens].sum(0)
            shelf.new_vectors[item - len(shelf.vectors)] = vector / max(len(tokens), 1) ** 0.5
            self.epoch += 1
        shelf.tokens[item] = padded

    def _move(self, item: int, before: str | None, after: str | None) -> None:
        if before is not None:
            self._groups[before].remove(item)
            if not self._groups[before]:
                del self._groups[before]
            del self._group_of[item]
            self._link([item])
        if after is not None:
            self._groups.setdefault(after, []).append(item)
            self._group_of[item] = after

    def _link(self, variants: list[int]) -> None:
        """The leader lends the product its row, so a variant that the model knows is preferred."""
        trained, shelf = len(self._by_hash), self.shelf
        ring = sorted(variants, key=lambda item: (min(item, trained), shelf.hashes[item]))
        shelf.leader[ring] = ring[0]
        shelf.next_variant[ring] = ring[1:] + ring[:1]

    def _grow(self) -> None:
        count, shelf = len(self.ids), self.shelf
        capacity = (count + count // 8 + 1_024) // 64 * 64

        def padded(array: np.ndarray, value: int = 0, size: int = capacity) -> np.ndarray:
            grown = np.full((size, *array.shape[1:]), value, array.dtype)
            grown[: len(array)] = array
            return grown

        def numbered(array: np.ndarray) -> np.ndarray:
            return np.concatenate([array, np.arange(len(array), capacity, dtype=np.int32)])

        self.shelf = shelf._replace(
            leader=numbered(shelf.leader),
            next_variant=numbered(shelf.next_variant),
            row_of=numbered(shelf.row_of),
            hashes=padded(shelf.hashes),
            heat=padded(shelf.heat),
            tokens=padded(shelf.tokens, NO_TOKEN),
            new_vectors=padded(shelf.new_vectors, size=capacity - len(shelf.vectors)),
            marks=padded(shelf.marks, FREE),
        )
        self.listed, self.available = padded(self.listed), padded(self.available)
        self.attributes.resize(capacity)
