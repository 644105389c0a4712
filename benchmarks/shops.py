"""The simulated shops of the suite: importing and training one, and timing the other commands."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.commands import Cost, nextpick
from nextpick.db.database import Database
from nextpick.db.visitors import erase_user
from nextpick.settings import Settings
from nextpick_trainer.demo.synthetic import synthetic_events, synthetic_items

HEAVY_USERS, HEAVY_EVENTS = 20, 10_000
LIGHT_USERS = 2_000
MORE_EVENTS = 0.05
EXPORTED_USERS = 20_000


class Size(NamedTuple):
    """The first users have 10,000 events each, the next have one, and the rest 20."""

    items: int
    users: int
    time_limit: int

    @property
    def usual_users(self) -> range:
        return range(HEAVY_USERS + LIGHT_USERS, self.users)

    def lengths(self) -> np.ndarray:
        counts = HEAVY_USERS, LIGHT_USERS, len(self.usual_users)
        return np.repeat([HEAVY_EVENTS, 1, 20], counts)


SIZES = {
    "small": Size(2_000, 10_000, 40),
    "medium": Size(100_000, 50_000, 120),
    "large": Size(1_000_000, 1_000_000, 900),
}
# 100 million events. Only `benchmarks.training` builds it.
LARGEST = Size(200_000, 5_000_000, 1_800)


def build(settings: Settings, size: Size) -> Iterator[tuple[str, Cost]]:
    with tempfile.TemporaryDirectory() as folder:
        old, new, items = write_files(Path(folder), size, MORE_EVENTS)
        training = "train", "--time-limit", size.time_limit
        yield "import", nextpick(settings, "import", "--events", old, "--items", items)
        yield " ".join(map(str, training)), nextpick(settings, *training)
        yield "import 5% more", nextpick(settings, "import", "--events", new)
        with contextlib.closing(Database(settings)) as database, database.write() as write:
            erase_user(write, f"u{size.usual_users[-1]}")
        yield "train again, after an erasure", nextpick(settings, *training)


def write_files(folder: Path, size: Size, more: float) -> tuple[Path, Path, Path]:
    """The events, the share `more` that comes after them, and the items."""
    old, new, items = (folder / f"{name}.parquet" for name in ("old", "new", "items"))
    events = pa.table(synthetic_events(size.items, size.lengths()))
    cut = round(len(events) / (1 + more))
    # With the ids as categories, each row group would hold all of them.
    plain = pa.schema(dict.fromkeys(events.column_names, pa.string()) | {"timestamp": pa.int64()})
    for path, part in (old, events[:cut]), (new, events[cut:]):
        with pq.ParquetWriter(path, plain) as writer:
            for batch in part.to_batches(1_000_000):
                writer.write_batch(batch.cast(plain))
    synthetic_items(size.items).to_parquet(items)
    return old, new, items


def other_commands(
    settings: Settings, size: Size, is_chosen: Callable[[str], object]
) -> Iterator[tuple[str, Cost]]:
    with tempfile.TemporaryDirectory() as folder:
        out, users = Path(folder, "out"), Path(folder, "users.csv")
        exported = size.usual_users[:EXPORTED_USERS]
        users.write_text("user_id\n" + "".join(f"u{number}\n" for number in exported))
        commands = {
            f"export {len(exported):,} users": ("export", "--users", users, "--out", f"{out}.csv"),
            "dump": ("dump", "--out", out),
            "models list": ("models", "list"),
            "migrate": ("migrate",),
            "configure": ("configure",),
            "backup": ("backup", "--out", out),
            "evaluate": ("evaluate", "--time-limit", size.time_limit, "--out", out),
        }
        if settings.database_url:
            del commands["backup"]  # the database's own tools do that
        for name, arguments in commands.items():
            if is_chosen(name):
                yield name, nextpick(settings, *arguments)
                shutil.rmtree(out, ignore_errors=True)
