"""The catalogue as columns. An item is a Python object only while it is read."""

import functools
import itertools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpick.ranking.catalog.catalog import item_hash
from nextpick.records import Attributes, Item
from nextpick_trainer.data.disk import Spool, spool

TEXT = pa.large_string()
AT_ONCE = 2_048
PLAIN = pa.schema(
    {"id": TEXT, "listed": pa.bool_(), "available": pa.bool_(), "group_id": TEXT}
    | {"text_size": pa.int64(), "vector_size": pa.int64(), "listed_at": pa.float64()}
)

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Packed(Sequence[T]):
    """Values of any length, as bytes on disk. A selection shares those bytes."""

    data: np.ndarray
    bounds: np.ndarray  # [values, 2]
    decode: Callable[[memoryview], T]

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, slice | np.ndarray):
            return Packed(self.data, self.bounds[which], self.decode)
        return self.decode(self.data.data[slice(*self.bounds[which].tolist())])

    def __iter__(self) -> Iterator[T]:
        data, decode = self.data.data, self.decode
        for first in range(0, len(self), AT_ONCE):
            for start, end in zip(*self.bounds[first : first + AT_ONCE].T.tolist(), strict=True):
                yield decode(data[start:end])


@dataclass(frozen=True, eq=False)
class ItemTable(Sequence[Item]):
    """A slice or an array of places selects another table."""

    ids: pa.Array
    listed: np.ndarray
    available: np.ndarray
    group_ids: pa.Array
    attributes: Packed[Attributes]
    vectors: Packed[bytes | None]
    listed_at: pa.Array

    @classmethod
    def of(cls, items: Iterable[Item]) -> "ItemTable":
        rows = ((*item[:4], json.dumps(dict(item.attributes)), *item[5:]) for item in items)
        return cls.of_rows(rows, _attributes)

    @classmethod
    def of_rows(
        cls, rows: Iterable[tuple[Any, ...]], decode: Callable[[memoryview], Attributes]
    ) -> "ItemTable":
        """Each has the fields of an `Item`, but its attributes as JSON, which `decode` reads."""
        pages, unread = [PLAIN.empty_table()], iter(rows)
        with spool(np.uint8) as texts, spool(np.uint8) as vectors:
            while page := list(itertools.islice(unread, AT_ONCE)):
                ids, listed, available, groups, jsons, embeddings, times = zip(*page, strict=True)
                flags = np.array([listed, available], bool)  # SQLite gives numbers
                sizes = _pack(texts, map(str.encode, jsons)), _pack(vectors, embeddings)
                pages.append(pa.table([ids, *flags, groups, *sizes, times], schema=PLAIN))
            plain = [column.combine_chunks() for column in pa.concat_tables(pages).columns]
            item_ids, *both_flags, group_ids, text_sizes, vector_sizes, listed_at = plain
            is_listed, is_available = (each.to_numpy(zero_copy_only=False) for each in both_flags)
            attributes = Packed(texts.array(), _bounds(text_sizes), decode)
            own_vectors = Packed(vectors.array(), _bounds(vector_sizes), _vector)
        return cls(item_ids, is_listed, is_available, group_ids, attributes, own_vectors, listed_at)

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return np.fromiter(map(item_hash, self.ids.tolist()), np.int64, len(self))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Any) -> Any:
        columns = [getattr(self, name) for name in COLUMNS]
        if isinstance(which, slice):
            return ItemTable(*(column[which] for column in columns))
        if isinstance(which, np.ndarray):
            return ItemTable(
                *(c.take(which) if isinstance(c, pa.Array) else c[which] for c in columns)
            )
        item_id, listed, available, group_id, *packed, listed_at = (c[which] for c in columns)
        plain = item_id.as_py(), bool(listed), bool(available), group_id.as_py()
        return Item._make((*plain, *packed, listed_at.as_py()))

    def __iter__(self) -> Iterator[Item]:
        for first in range(0, len(self), AT_ONCE):
            columns = (getattr(self, name)[first : first + AT_ONCE] for name in COLUMNS)
            yield from map(Item, *(c if isinstance(c, Packed) else c.tolist() for c in columns))


COLUMNS = [field.name for field in fields(ItemTable)]


def places_of(ids: pa.Array, among: pa.Array | Collection[str]) -> np.ndarray:
    """The place of each id, or -1. One more -1 at the end answers for the code -1."""
    among = among if isinstance(among, pa.Array) else pa.array(list(among), TEXT)
    places = pc.index_in(ids, among, skip_nulls=True).fill_null(-1)
    return np.append(places.to_numpy(), np.int32(-1))


def _attributes(data: memoryview) -> Attributes:
    """Not with orjson, which `check-device` must do without."""
    return json.loads(str(data, "utf-8"))


def _pack(file: Spool, values: Iterable[bytes | None]) -> list[int]:
    """Returns their sizes."""
    given = [value or b"" for value in values]
    file.add(np.frombuffer(b"".join(given), np.uint8))
    return list(map(len, given))


def _vector(data: memoryview) -> bytes | None:
    return bytes(data) or None


def _bounds(sizes: pa.Array) -> np.ndarray:
    ends = sizes.to_numpy().cumsum()
    return np.column_stack([ends - sizes.to_numpy(), ends])
