"""The quickest way to insert many events into each database."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nextpick.db import tables
from nextpick.db.database import Write

ROWS_A_STATEMENT = 500
# Every chunk touches the visitors' index all over, so as much of it as possible stays in memory.
SQLITE_CACHE_KIB = 250_000
SQLITE_SORT_KIB = 50_000

_MEET = """INSERT INTO items (item_id, listed, available, attributes, revision)
    SELECT value, false, true, '{{}}', 0 FROM {} WHERE true ON CONFLICT DO NOTHING"""


def insert_events(write: Write, events: pa.Table, first_id: int) -> None:
    # A dump has many empty columns, and each bound cell takes time.
    events = events.select([name for name in events.column_names if pc.count(events[name]).as_py()])
    events = events.append_column("id", pa.array(np.arange(len(events)) + first_id))
    names = ", ".join(f'"{name}"' for name in events.column_names)
    driver: Any = write.connection.connection.driver_connection
    if write.connection.dialect.name == "sqlite":
        driver.execute(f"PRAGMA cache_size = -{SQLITE_CACHE_KIB}")
        row = f"({', '.join('?' * events.num_columns)})"
        for part in events.combine_chunks().to_batches(ROWS_A_STATEMENT):
            cells = np.empty((len(part), part.num_columns), object)
            for place, column in enumerate(part.columns):
                # A null number becomes NaN, which SQLite stores as NULL.
                cells[:, place] = column.to_numpy(zero_copy_only=False)
            statement = f"INSERT INTO events ({names}) VALUES {', '.join([row] * len(part))}"
            driver.execute(statement, cells.ravel().tolist())
    else:
        text = io.BytesIO()
        pyarrow.csv.write_csv(events, text, pyarrow.csv.WriteOptions(include_header=False))
        with driver.cursor().copy(f"COPY events ({names}) FROM STDIN (FORMAT csv)") as copy:
            copy.write(text.getbuffer())


@contextlib.contextmanager
def indexed_afterwards(write: Write) -> Iterator[None]:
    """Sorting once beats inserting all over an index. Readers never see the indexes missing."""
    for index in tables.events.indexes:
        index.drop(write.connection)
    yield
    # SQLite sorts in as much memory again as its cache may take.
    write.connection.exec_driver_sql(f"PRAGMA cache_size = -{SQLITE_SORT_KIB}")
    for index in tables.events.indexes:
        index.create(write.connection)


def meet_items(write: Write, item_ids: Sequence[str]) -> None:
    """Give each item of an event its row, if it has none."""
    is_sqlite = write.connection.dialect.name == "sqlite"
    each = "json_each(?)" if is_sqlite else "json_array_elements_text(%s::json)"
    write.connection.exec_driver_sql(_MEET.format(each), (orjson.dumps(item_ids).decode(),))
