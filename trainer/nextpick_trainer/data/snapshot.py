"""Reading one consistent state of the store for training."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from nextpick.db import feed
from nextpick.db.database import Database, Head
from nextpick.db.reader import Reader
from nextpick.records import Attributes, Item
from nextpick_trainer.data.dataset import Dataset, build_dataset
from nextpick_trainer.data.disk import mapped, on_disk, page_out, scratch_file
from nextpick_trainer.data.items import ItemTable

PAGE = 100_000
IDS = "user_id", "session_id", "item_id", "behavior", "order_id"
NUMBERS = {"id": pa.int64(), "rating": pa.float32(), "quantity": pa.float32()}
SCHEMA = pa.schema(NUMBERS | dict.fromkeys(IDS, pa.large_string()) | {"timestamp": pa.float64()})
# SQLite prints 15 digits of a number, too few for a time, so that comes as two integers.
TICKS = 2**32  # in a second
SECONDS = "CAST(timestamp AS BIGINT)"
FRACTION = f"CAST((timestamp - {SECONDS}) * {TICKS} AS BIGINT)"
OPTIONAL = "rating", "quantity", "user_id", "session_id", "order_id"
OF_PAGE = "FROM events WHERE id > ? AND id <= ?"
# The database joins a page's values into one string, each followed by NUL, which no text holds.
JOINED_IN_SQLITE = "CAST(group_concat(coalesce({}, '') || char(0), '') AS BLOB)"
JOINED_IN_POSTGRESQL = (
    "string_agg(convert_to(coalesce(CAST({} AS text), ''), 'UTF8') || decode('00', 'hex'), '')"
)


@dataclass(frozen=True)
class Snapshot:
    head: Head
    events: pa.Table  # in order of arrival, on disk; ids are coded as integers
    items: Sequence[Item]
    users: dict[str, Attributes]

    def dataset(self, target: str | None, usual_target: str | None = None) -> Dataset:
        """`usual_target` is the live version's."""
        rules, is_closed = self.head.rules, self.head.catalog_closed
        return build_dataset(
            self.events, self.items, self.users, rules, target, usual_target, is_closed
        )


def read_snapshot(database: Database) -> Snapshot:
    joined = JOINED_IN_SQLITE if database.is_sqlite else JOINED_IN_POSTGRESQL
    with contextlib.ExitStack() as held:
        files = [held.enter_context(scratch_file()) for _ in SCHEMA]
        with contextlib.closing(Reader(database)) as reader, reader.snapshot():
            head = feed.stored_head(reader)
            writers = [
                pa.ipc.new_stream(file, pa.schema([field]))
                for file, field in zip(files, SCHEMA, strict=True)
            ]
            for start in range(0, head.last_event, PAGE):
                page = _read_page(reader, joined, start, start + PAGE)
                for at, writer in enumerate(writers):
                    writer.write_table(page.select([at]))
            for writer in writers:
                writer.close()
            users = reader.rows("SELECT user_id, attributes FROM users")
            items = ItemTable.of_rows(feed.item_rows(reader), orjson.loads)
        events = pa.table(list(map(_column, files)), SCHEMA.names)
    return Snapshot(head, events, items, {name: orjson.loads(text) for name, text in users})


def _read_page(reader: Reader, joined: str, *bounds: int) -> pa.Table:
    """Most logs leave several columns empty, and those are not asked for."""
    counted = ", ".join(f"count({name})" for name in ("*", *OPTIONAL))
    ((size, *counts),) = reader.rows(f"SELECT {counted} {OF_PAGE}", *bounds)
    empty = [name for name, count in zip(OPTIONAL, counts, strict=True) if not count]
    names = [name for name in (*NUMBERS, *IDS) if name not in empty]
    selected = ", ".join(map(joined.format, [*names, SECONDS, FRACTION]))
    *texts, seconds, ticks = map(_split, reader.rows(f"SELECT {selected} {OF_PAGE}", *bounds)[0])
    times = pc.add(seconds.cast(pa.float64()), pc.divide(ticks.cast(pa.float64()), TICKS))
    page = pa.table([*texts, times, *[pa.nulls(size)] * len(empty)], [*names, "timestamp", *empty])
    return page.select(SCHEMA.names).cast(SCHEMA).sort_by("id")


def _split(joined: bytes | None) -> pa.Array:
    """No id is empty, so an empty text stands for NULL."""
    whole = pa.array([joined or b""], pa.large_binary())
    texts = pc.split_pattern(whole, b"\0").flatten()[:-1].cast(pa.large_string())
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _column(file: IO[bytes]) -> pa.Array | pa.ChunkedArray:
    """Ids are coded one column at a time, so that only one column's texts are ever mapped."""
    page_out()
    (column,) = pa.ipc.open_stream(pa.py_buffer(mapped(file))).read_all().columns
    if column.type != pa.large_string():
        return column
    coded = column.dictionary_encode().combine_chunks()
    codes = on_disk(coded.indices.fill_null(-1).to_numpy())
    return pa.DictionaryArray.from_arrays(codes, coded.dictionary, mask=codes < 0)
