"""Import against each database's own bulk loader: time and peak memory, as JSON lines.

    python -m benchmarks.importing --events 1000000 10000000 --database sqlite postgresql

It needs Linux and the programs `sqlite3` and `psql`, and starts a PostgreSQL server of its own.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from pathlib import Path

import duckdb
import sqlalchemy as sa

from benchmarks.commands import NEXTPICK, measured
from nextpick.db import tables
from nextpick.db.database import Database
from nextpick.settings import Settings
from tests.servers import Postgres, program

COLUMNS = "id, user_id, item_id, behavior, timestamp"
# sqlite3 cannot load NULL, so its table lacks the columns, and their indexes, that stay empty.
SQLITE_LOAD = """
DROP TABLE events;
CREATE TABLE events (id INTEGER PRIMARY KEY, user_id TEXT, item_id TEXT NOT NULL,
    behavior TEXT NOT NULL, timestamp DOUBLE NOT NULL);
CREATE INDEX events_by_user ON events (user_id) WHERE user_id IS NOT NULL;
.import --csv --skip 1 {path} events
"""


def write_logs(count: int, folder: Path) -> None:
    """Twenty events a user, spread over the whole log: the worst order for the users' index."""
    log = f"""
        SELECT n AS id, 'u' || hash(n) % {count // 20} AS user_id,
            'i' || hash(n, 1) % 100000 AS item_id,
            ['view', 'view', 'view', 'cart', 'purchase'][1 + n % 5] AS behavior,
            1700000000 + n AS timestamp
        FROM range(1, {count + 1}) rows(n)"""
    duckdb.sql("SET enable_progress_bar = false")
    duckdb.sql(f"COPY ({log}) TO '{folder / 'numbered.csv'}'")
    duckdb.sql(f"COPY (SELECT * EXCLUDE id FROM ({log})) TO '{folder / 'events.csv'}'")


def measure(command: list[str], settings: Settings, expected: int) -> dict[str, float]:
    cost = measured(settings, *command)
    with contextlib.closing(Database(settings)) as database, database.read() as connection:
        stored = connection.scalar(sa.select(sa.func.count()).select_from(tables.events))
    if stored != expected:
        sys.exit(f"{command[0]} stored {stored} of {expected}")
    return {
        "seconds": round(cost.seconds, 1),
        "cpu_seconds": round(cost.cpu_seconds, 1),
        "peak_mb": round(cost.peak_mb),
    }


def bulk_command(settings: Settings, folder: Path) -> list[str]:
    Database(settings).close()
    path = folder / "numbered.csv"
    if settings.database_url:
        copy = f"\\copy events ({COLUMNS}) FROM '{path}' CSV HEADER"
        return [program("psql", "apt install postgresql"), settings.database_url, "-c", copy]
    script = folder / "load.sql"
    script.write_text(SQLITE_LOAD.format(path=path))
    sqlite = program("sqlite3", "apt install sqlite3")
    return [sqlite, str(settings.home / "nextpick.db"), f".read {script}"]


def run(count: int, server: Postgres | None, steps: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_logs(count, folder)
        ours, theirs = (Settings(folder / home, server and server.fresh_url()) for home in "ab")
        command = [*NEXTPICK, "import", "--events", f"{folder}/events.csv"]
        plan = {"bulk": (bulk_command(theirs, folder), theirs)}
        plan["import"] = plan["again"] = (command, ours)
        return {step: measure(*plan[step], count) for step in steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000])
    parser.add_argument(
        "--database", nargs="+", choices=["sqlite", "postgresql"], default=["sqlite"]
    )
    parser.add_argument("--again", action="store_true", help="also import the same file twice")
    arguments = parser.parse_args()
    steps = ["bulk", "import", "again"] if arguments.again else ["bulk", "import"]
    for kind in arguments.database:
        with (
            Postgres("--shared_buffers=1GB")
            if kind == "postgresql"
            else contextlib.nullcontext() as server
        ):
            for count in arguments.events:
                result = {"database": kind, "events": count} | run(count, server, steps)
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
