"""The live catalogue: item numbers, variants, and which items a request allows."""

import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nextpick.ranking.catalog.arrays import FREE, NO_TOKEN, PROFILES, WORD_WEIGHT, CatalogArrays
from nextpick.ranking.catalog.attributes import AttributeTable
from nextpick.ranking.catalog.filters import Viewed
from nextpick.ranking.catalog.groups import Groups
from nextpick.ranking.catalog.trends import COLUMNS
from nextpick.ranking.content.updates import read_content
from nextpick.ranking.kernels.bits import count_bits, only_those, to_bits
from nextpick.ranking.kernels.compiled import kernel
from nextpick.ranking.kernels.ids import UNKNOWN
from nextpick.ranking.model import Model
from nextpick.ranking.query import Filter
from nextpick.records import EMPTY_MARKS, Attributes, Item

NO_ITEMS = np.empty(0, np.int32)
PUT_AT_ONCE = 128  # about a millisecond, after which a loading model can give way to requests


def item_hash(item_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(item_id.encode(), digest_size=8).digest()) >> 1


class Allowed(NamedTuple):
    bits: np.ndarray
    size: int

    @classmethod
    def of(cls, bits: np.ndarray) -> "Allowed":
        return cls(bits, count_bits(bits))

    def has(self, item: int) -> bool:
        return bool(self.bits.item(item >> 6) >> (item & 63) & 1)


class Catalog:
    """Numbers start with the model's items. No result may depend on those of later ones."""

    def __init__(self, model: Model) -> None:
        known = model.arrays.items
        self._model = model
        self.size = self.trained = model.item_ids.size
        self._trained_ids = model.item_ids
        self._later_ids: list[str] = []
        self._later_numbers: dict[str, int] = {}
        # In a cycle, a replaced model would wait for a full collection to be freed.
        self.attributes = AttributeTable(functools.partial(Catalog.known, weakref.proxy(self)))
        self.closed = False
        self.described = NO_ITEMS  # new items with attributes or content that the model can read
        self.epoch = 0  # counts the changes to new items' vectors
        # Items whose attributes were set since the search index read them, once there is one.
        self.rewritten: set[int] | None = None
        # Stored are the items that the database has; the model may know others.
        self.listed, self.available, self._stored, self._is_parent = np.zeros((4, 0), bool)
        self._is_described, self._text_hashes = np.zeros(0, bool), np.zeros(0, np.int64)
        self.listed_at = np.zeros(0)
        self._groups = Groups(self.trained)
        self._inherited: dict[int, tuple[str, ...]] = {}  # names of attributes, by variant
        self._open: Allowed | None = None
        self.arrays = CatalogArrays(
            leader=NO_ITEMS,
            next_variant=NO_ITEMS,
            grouped=np.zeros(0, np.uint64),
            row_of=known.row_of,
            hashes=known.hashes,
            heat=np.zeros((0, COLUMNS)),
            tokens=np.zeros((0, 0), np.uint16),
            token_weights=known.token_weights,
            words=np.zeros((0, model.content.most_words), np.uint16),
            meaning=np.zeros((0, model.content.width), np.int8),
            vectors=known.vectors,
            new_vectors=known.vectors[:0],
            marks=NO_ITEMS,
            token_marks=np.zeros((len(known.token_weights), PROFILES), np.float32),
            word_marks=np.pad(
                model.content.lexicon.word_weights[:, None], ((0, 0), (WORD_WEIGHT, 0))
            ),
        )
        self._grow()

    def numbers(self, item_ids: Sequence[str]) -> np.ndarray:
        """An id that is new gets the next number."""
        return self._look_up(item_ids, self._number)

    def meet(self, item_ids: Sequence[str]) -> np.ndarray:
        """The numbers of the items of stored events. A new one is available, but not listed."""
        items = self.numbers(item_ids)
        if not self._stored[items].all():
            new = np.flatnonzero(~self._stored[items]).tolist()
            self.put(Item(item_ids[place], listed=False) for place in new)
        return items

    def products(self, ids: Sequence[str]) -> np.ndarray:
        """As `known`, but a group's id stands for its product even if no item has that id."""

        def later(name: str) -> int:
            variants = self._groups.variants.get(name)
            return self._later_numbers.get(
                name, self.arrays.leader[variants[0]] if variants else UNKNOWN
            )

        return _found(self._look_up(ids, later))

    def last_viewed(self, item_ids: Sequence[str]) -> Viewed:
        """What a relative filter compares with."""
        return self.products(item_ids[-1:]) if item_ids else None

    def known(self, item_ids: Sequence[str]) -> np.ndarray:
        """The numbers of those that have one."""
        return _found(self._look_up(item_ids, self._later_number))

    def ids(self, items: np.ndarray) -> list[str]:
        item_ids = self._trained_ids.spell(items)
        if self._later_ids and "" in item_ids:
            later = self._later_ids
            pairs = zip(item_ids, items.tolist(), strict=True)
            return [name or later[item - self.trained] for name, item in pairs]
        return item_ids

    def id_of(self, item: int) -> str:
        return self.ids(np.array([item], np.int32))[0]

    def with_hashes(self, hashes: Sequence[int]) -> np.ndarray:
        wanted, by_hash = np.array(hashes, np.int64), self._model.arrays.items.by_hash
        places = np.searchsorted(self.arrays.hashes[: self.trained], wanted, sorter=by_hash)
        old = by_hash[places[places < self.trained]].astype(np.int32)
        items = np.concatenate([old, np.arange(self.trained, self.size, dtype=np.int32)])
        return items[np.isin(self.arrays.hashes[items], wanted)]

    def put(self, items: Iterable[Item]) -> None:
        epoch, unread, groups = self.epoch, iter(items), self._groups
        regrouped: set[str] = set()
        while latest := {entry.item_id: entry for entry in itertools.islice(unread, PUT_AT_ONCE)}:
            columns = zip(*latest.values(), strict=True)
            item_ids, listed, available, group_ids, attributes, vectors, listed_at = columns
            numbers = self.numbers(item_ids)
            self.listed[numbers], self.available[numbers] = listed, available
            self._stored[numbers], self.listed_at[numbers] = True, [t or 0 for t in listed_at]
            # An earlier release stored such ids.
            self.available[self.known([*EMPTY_MARKS & latest.keys()])] = False
            named = [None if group in EMPTY_MARKS else group for group in group_ids]
            regrouped |= groups.move(self.arrays, zip(numbers.tolist(), named, strict=True))
            namesakes = groups.variants.keys() & latest.keys()
            regrouped |= namesakes
            own = dict(zip(numbers.tolist(), attributes, strict=True))
            self._set_attributes(own, namesakes)
            self._describe(own, dict(zip(numbers.tolist(), vectors, strict=True)))
        if regrouped:
            found = self._namesakes(regrouped)
            groups.link(self.arrays, found.items())
            for group, item in found.items():
                if item is not None:
                    self._is_parent[item] = group in groups.parents
        if epoch != self.epoch:
            self.described = np.flatnonzero(self._is_described).astype(np.int32)
        self._open = None

    def remove(self, item_ids: Sequence[str]) -> None:
        """For items of which nothing but the id was stored. A later event brings one back."""
        items = self.known(item_ids)
        self.available[items] = self._stored[items] = False
        self._open = None

    def is_described(self, items: np.ndarray) -> np.ndarray:
        return self._is_described[items]

    def set_closed(self, closed: bool) -> None:
        if closed != self.closed:
            self.closed, self._open = closed, None

    def allowed(
        self,
        conditions: Filter | None = None,
        only: Sequence[str] | None = None,
        viewed: Viewed = None,
    ) -> Allowed:
        if self._open is None:
            offered = self.available & (self.listed | (not self.closed))
            if self._groups.parents:
                _withhold_parents(offered, self._is_parent, self.arrays.next_variant)
            self._open = Allowed.of(to_bits(offered))
        if not conditions and only is None:
            return self._open
        bits = self.attributes.filters.narrow(self._open.bits, conditions or {}, viewed)
        if only is not None:
            bits = only_those(bits, self.known(only))
        return Allowed.of(bits)

    def vector(self, row: int) -> np.ndarray:
        """The GRU's, or for a new item that of its attributes and content."""
        arrays, rows = self.arrays, len(self.arrays.vectors)
        return arrays.vectors[row] if row < rows else arrays.new_vectors[row - rows]

    def vectors(self, items: np.ndarray) -> np.ndarray:
        """Those of their products."""
        arrays, known = self.arrays, len(self.arrays.vectors)
        rows = arrays.row_of.take(arrays.leader.take(items))
        if rows.max(initial=-1) < known:
            return arrays.vectors.take(rows, 0)
        return np.array(list(map(self.vector, rows.tolist())), np.float32)

    def directions(self, items: np.ndarray) -> np.ndarray:
        """The unit vectors of their products; zero where the model knows nothing of one."""
        vectors = self.vectors(items)
        return vectors / np.sqrt(np.square(vectors).sum(1, keepdims=True) + 1e-12)

    def _look_up(self, item_ids: Sequence[str], later: Callable[[str], int]) -> np.ndarray:
        items = self._trained_ids.find(item_ids)
        if UNKNOWN in items.tolist():
            places = np.flatnonzero(items == UNKNOWN)
            items[places] = [later(item_ids[place]) for place in places.tolist()]
        return items

    def _later_number(self, item_id: str) -> int:
        return self._later_numbers.get(item_id, UNKNOWN)

    def _number(self, item_id: str) -> int:
        if (item := self._later_numbers.get(item_id)) is None:
            item = self._later_numbers[item_id] = self.size
            self._later_ids.append(item_id)
            self.size += 1
            if item == len(self.listed):
                self._grow()
                self._open = None
            self.arrays.hashes[item] = item_hash(item_id)
        return item

    def _namesakes(self, groups: Collection[str]) -> dict[str, int | None]:
        """The item that has each group's id."""
        items = self._look_up(list(groups), self._later_number).tolist()
        return {g: None if i == UNKNOWN else i for g, i in zip(groups, items, strict=True)}

    def _set_attributes(self, own: dict[int, Attributes], parents: Iterable[str]) -> None:
        """Variants inherit what they lack, so those of `parents` are set again, and join `own`."""
        table, group_of = self.attributes, self._groups.group_of
        for item in itertools.chain(*(self._groups.variants[group] for group in parents)):
            if item not in own:
                inherited = self._inherited.get(item, ())
                own[item] = {n: v for n, v in table.get(item).items() if n not in inherited}
        of_parents = {
            group: own[item] if item in own else table.get(item)
            for group, item in self._namesakes({group_of[i] for i in own if i in group_of}).items()
            if item is not None and item not in group_of
        }
        for item, attributes in own.items() if of_parents or self._inherited else ():
            self._inherited.pop(item, None)
            if parents_own := of_parents.get(group_of.get(item, "")):
                self._inherited[item] = tuple(parents_own.keys() - attributes.keys())
                own[item] = {**parents_own, **attributes}
        items = np.fromiter(own, np.int32)
        table.put(items, list(own.values()))
        if self.rewritten is not None:
            self.rewritten.update(own)

    def _describe(self, own: dict[int, Attributes], vectors: dict[int, bytes | None]) -> None:
        model, items = self._model, np.fromiter(own, np.int32)
        tokens = list(map(model.item_tokenizer.encode, own.values()))
        if (lacking := max(map(len, tokens)) - self.arrays.tokens.shape[1]) > 0:
            wider = np.pad(self.arrays.tokens, ((0, 0), (0, lacking)), constant_values=NO_TOKEN)
            self.arrays = self.arrays._replace(tokens=wider)
        arrays, most = self.arrays, self.arrays.tokens.shape[1]
        padded = np.array([each + [NO_TOKEN] * (most - len(each)) for each in tokens], np.uint16)
        is_changed, arrays.tokens[items] = (arrays.tokens[items] != padded).any(1), padded
        if model.content.reads_anything:
            is_changed |= read_content(model.content, arrays, self._text_hashes, own, vectors)
        for at in np.flatnonzero(is_changed & (items >= self.trained)):
            item = items[at]
            words, meaning = arrays.words[item], arrays.meaning[item]
            vector = model.vector_of_new(tokens[at], words, meaning)
            arrays.new_vectors[item - len(arrays.vectors)] = vector
            self._is_described[item] = vector.any() or (words != NO_TOKEN).any()
            self.epoch += 1

    def _grow(self) -> None:
        count, arrays = self.size, self.arrays
        capacity = (count + count // 8 + 1_024) // 64 * 64

        def padded(array: np.ndarray, value: int = 0, size: int = capacity) -> np.ndarray:
            grown = np.zeros((size, *array.shape[1:]), array.dtype)  # costs nothing until written
            if value:
                grown[:] = value
            grown[: len(array)] = array
            return grown

        def numbered(array: np.ndarray) -> np.ndarray:
            return np.concatenate([array, np.arange(len(array), capacity, dtype=np.int32)])

        self.arrays = arrays._replace(
            leader=numbered(arrays.leader),
            next_variant=numbered(arrays.next_variant),
            grouped=padded(arrays.grouped, size=capacity // 64),
            row_of=numbered(arrays.row_of),
            hashes=padded(arrays.hashes),
            heat=padded(arrays.heat),
            tokens=padded(arrays.tokens, NO_TOKEN),
            words=padded(arrays.words, NO_TOKEN),
            meaning=padded(arrays.meaning),
            new_vectors=padded(arrays.new_vectors, size=capacity - len(arrays.vectors)),
            marks=padded(arrays.marks, FREE),
        )
        self.listed, self.available = padded(self.listed), padded(self.available)
        self._stored, self._is_parent = padded(self._stored), padded(self._is_parent)
        self._is_described = padded(self._is_described)
        self._text_hashes = padded(self._text_hashes)
        self.listed_at = padded(self.listed_at)
        self.attributes.resize(capacity)


def _found(items: np.ndarray) -> np.ndarray:
    return items[items != UNKNOWN] if UNKNOWN in items.tolist() else items


@kernel
def _withhold_parents(offered: np.ndarray, is_parent: np.ndarray, next_variant: np.ndarray) -> None:
    """A parent is on offer only while one of its variants is."""
    for item in range(len(offered)):
        if is_parent[item] and offered[item]:
            variant = next_variant[item]
            while not offered[variant]:
                variant = next_variant[variant]
            offered[item] = variant != item
