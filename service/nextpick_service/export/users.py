"""Whom to make lists for, a page at a time."""

import contextlib
import csv
import gzip
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter, ValidationError

from nextpick.db.database import Database
from nextpick.db.reader import Reader
from nextpick.errors import UserError
from nextpick.events import Id
from nextpick.formulas import unguard

PAGE = 256
COLUMN = "user_id"
GUARDED_COLUMN = "user_id:text"  # as `nextpick dump` heads ids that it kept from being formulas

_NEXT = "SELECT DISTINCT user_id FROM {} WHERE user_id > ? ORDER BY user_id LIMIT ?"
_NEXT_USERS = (
    f"SELECT user_id FROM ({_NEXT.format('events')}) AS seen "
    f"UNION SELECT user_id FROM ({_NEXT.format('users')}) AS described ORDER BY user_id LIMIT ?"
)
_ID = TypeAdapter(Id, config={"strict": True})


def every_user(database: Database) -> Iterator[list[str]]:
    """Those with events, or with attributes."""
    with contextlib.closing(Reader(database)) as reader:
        after = ""
        while rows := reader.rows(_NEXT_USERS, after, PAGE, after, PAGE, PAGE):
            yield [user_id for (user_id,) in rows]
            after = rows[-1][0]


@contextlib.contextmanager
def users_in(path: Path) -> Iterator[Iterator[list[str]]]:
    """Each once, in the file's order. The whole file is checked first, and waits on disk."""
    with contextlib.closing(sqlite3.connect("")) as spool:
        spool.execute("CREATE TABLE users (user_id TEXT UNIQUE)")
        try:
            spool.executemany("INSERT OR IGNORE INTO users VALUES (?)", _checked(path))
        except (OSError, EOFError, ValueError, csv.Error, pa.ArrowException) as error:
            raise UserError(f"cannot read {path}: {error}") from None
        rows = spool.execute("SELECT user_id FROM users ORDER BY rowid")
        yield iter(lambda: [user_id for (user_id,) in rows.fetchmany(PAGE)], [])


def _checked(path: Path) -> Iterator[tuple[str]]:
    for number, value in enumerate(_values(path), 1):
        try:
            yield (_ID.validate_python(value),)
        except ValidationError:
            fault = f"its {COLUMN} must be an integer, or text of 1 to 256 characters"
            raise ValueError(f"record {number}: {fault}") from None


def _values(path: Path) -> Iterator[Any]:
    name = path.name.lower()
    if name.endswith(".parquet"):
        with pq.ParquetFile(path) as table:
            if COLUMN not in table.schema_arrow.names:
                raise ValueError(f"it has no column {COLUMN}")
            for batch in table.iter_batches(columns=[COLUMN]):
                yield from batch.column(0).to_pylist()
        return
    opener: Any = gzip.open if name.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        if name.removesuffix(".gz").endswith((".jsonl", ".ndjson")):
            for record in map(orjson.loads, filter(str.strip, file)):
                yield record.get(COLUMN) if isinstance(record, dict) else None
        else:
            yield from _csv_values(file)


def _csv_values(file: IO[str]) -> Iterator[str | None]:
    rows = csv.reader(file, strict=True)
    header = next(rows, [])
    is_guarded = GUARDED_COLUMN in header
    if COLUMN not in header and not is_guarded:
        raise ValueError(f"its first line must name the column {COLUMN}, with commas between names")
    place = header.index(GUARDED_COLUMN if is_guarded else COLUMN)
    for row in filter(None, rows):
        if len(row) != len(header):
            raise ValueError(f"line {rows.line_num} has {len(row)} cells, not {len(header)}")
        yield unguard(row[place]) if is_guarded else row[place]
