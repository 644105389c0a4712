"""The catalogue's attributes by column, and the caps on them."""

import functools
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from nextpick.ranking.catalog.column import Column, elements_of
from nextpick.ranking.catalog.filters import Filters
from nextpick.ranking.query import InvalidQuery
from nextpick.records import Attributes, Value


class AttributeTable:
    def __init__(self, numbers: Callable[[Sequence[str]], np.ndarray]) -> None:
        """`numbers` looks up the ids that a filter names."""
        self.columns: dict[str, Column] = {}
        self._numbers = numbers
        self._declared: set[str] = set()
        # Of each item's attributes. In a list, the garbage collector would go through them all.
        self._names = np.empty(0, object)
        self.resize(0)

    def resize(self, capacity: int) -> None:
        before, self._names = self._names, np.empty(capacity, object)
        self._names[: len(before)] = before
        for column in self.columns.values():
            column.resize(capacity)
        # No cycle, so that a replaced table is freed at once.
        by_name = functools.partial(AttributeTable.column, weakref.proxy(self))
        self.filters = Filters(by_name, self._numbers, capacity)

    def declare(self, name: str) -> None:
        """Makes a filter on this name valid, even while no item has it."""
        self._declared.add(name)
        self._column_for(name)

    def put(self, items: np.ndarray, attributes: Sequence[Attributes]) -> None:
        """These replace all that the items had."""
        values: defaultdict[str, dict[int, Value | None]] = defaultdict(dict)
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        for item, own in zip(items.tolist(), attributes, strict=True):
            for name in self._names[item] or ():
                values[name][item] = None
            for name, value in own.items():
                values[name][item] = value
            self._names[item] = shared.setdefault(names := tuple(own), names)
        for name, by_item in values.items():
            column = self._column_for(name)
            # A change of stock alone leaves every filter's mask as it is.
            if column.assign(np.fromiter(by_item, np.int32), by_item.values()):
                self.filters.forget()
            if not len(column):
                del self.columns[name]
                if name in self._declared:
                    self._column_for(name)

    def get(self, item: int, names: Iterable[str] | None = None) -> dict[str, Value]:
        """Those of `names` that the item has; by default all."""
        named = (self._names[item] or ()) if names is None else names
        return {n: value for n in named if (value := self.column(n).value(item)) is not None}

    def _column_for(self, name: str) -> Column:
        if name not in self.columns:
            self.columns[name] = Column(len(self._names))
        return self.columns[name]

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise InvalidQuery(f"no item has the attribute {name!r}")
        return self.columns[name]

    def quotas(
        self, items: np.ndarray, cap: Mapping[str, int], taken: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The quotas that each item draws on, and what the `taken` items have left of each.

        The first is [items, most], padded with -1.
        """
        tables, left = [], np.empty(0, np.int32)
        for name, most in cap.items():
            elements = self.column(name).elements(np.concatenate([taken, items]))
            distinct, quotas = np.unique(elements, return_inverse=True)
            quotas = quotas.reshape(elements.shape)
            used = np.bincount(quotas[: len(taken)].ravel(), minlength=len(distinct))
            tables.append(np.where(elements, len(left) + quotas, -1)[len(taken) :])
            left = np.append(left, (most - used).astype(np.int32))
        return np.concatenate(tables, 1, dtype=np.int32), left

    def under_cap(self, bits: np.ndarray, cap: Mapping[str, int], taken: np.ndarray) -> np.ndarray:
        """Those of `bits` that the cap has room for, beside the `taken` items."""
        for name, most in cap.items():
            column = self.column(name)
            values = (column.values[code] for code in column.codes(taken).tolist())
            used = Counter((type(v) is bool, v) for value in values for v in elements_of(value))
            if full := [value for (_, value), count in used.items() if count >= most]:
                bits = bits & column.bits(~column.any_of(full))
        return bits
