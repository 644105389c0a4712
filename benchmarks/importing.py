"""Import against each database's own bulk loader: time and peak memory, as JSON lines.

    python -m benchmarks.importing --events 1000000 10000000 --database sqlite postgresql

It needs the programs `sqlite3` and `psql`, and starts a PostgreSQL server of its own.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import sqlalchemy as sa

from nextpick.db import tables
from nextpick.db.database import Database
from nextpick.settings import Settings
from tests.servers import Postgres, environment, program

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
    started = time.perf_counter()
    process = subprocess.Popen(command, env=environment(settings), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    with contextlib.closing(Database(settings)) as database, database.read() as connection:
        stored = connection.scalar(sa.select(sa.func.count()).select_from(tables.events))
    if status or stored != expected:
        sys.exit(f"{command[0]} ended with status {status}, and stored {stored} of {expected}")
    return {
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),  # without a server's
        "peak_mb": round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)),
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
        # In another process: on Linux a child's peak memory starts at its parent's.
        subprocess.run(
            [sys.executable, "-m", __spec__.name, "--write", name, "--events", str(count)],
            check=True,
        )
        ours, theirs = (Settings(folder / home, server and server.fresh_url()) for home in "ab")
        command = [sys.executable, "-m", "nextpick", "import", "--events", f"{folder}/events.csv"]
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
    parser.add_argument("--write", type=Path, help="only write the log into this folder")
    arguments = parser.parse_args()
    if arguments.write:
        return write_logs(arguments.events[0], arguments.write)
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
