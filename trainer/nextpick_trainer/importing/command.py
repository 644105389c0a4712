"""`nextpick import`."""

import click
import orjson
import pandas as pd

from nextpick.db import tables
from nextpick.db.database import Change, Database
from nextpick.settings import Settings


def _read(path: str) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])


def _attributes(frame: pd.DataFrame) -> list[str]:
    for name, cells in frame.items():
        if cells.str.contains("|", regex=False).any():
            frame[name] = cells.str.split("|")
        elif pd.to_numeric(cells, errors="coerce").count() == cells.count():
            frame[name] = cells.astype(float)
    rows = (frame.iloc[:0] if frame.empty else frame).to_dict("records") or [{}] * len(frame)
    return [orjson.dumps({k: v for k, v in row.items() if v == v}).decode() for row in rows]


@click.command("import")
@click.option("--events")
@click.option("--items")
@click.option("--users")
def import_files(events: str | None, items: str | None, users: str | None) -> None:
    """Store a shop's events, items and users."""
    database = Database(Settings.from_environment())
    with database.write() as write:
        for path, table, kind in (
            (items, tables.items, Change.ITEMS),
            (users, tables.users, Change.USERS),
        ):
            if path:
                frame, key = _read(path), table.c[0].name
                ids, revision = frame.pop(key), write.record(kind)
                fixed = {"revision": revision}
                if kind is Change.ITEMS:
                    fixed |= {"listed": True, "available": True}
                    write.head.catalog_closed = True
                pairs = zip(ids, _attributes(frame), strict=True)
                rows = [{key: i, "attributes": a} | fixed for i, a in pairs]
                write.connection.execute(table.insert().prefix_with("OR REPLACE"), rows)
        if events:
            frame = _read(events)
            frame = frame.astype({c: float for c in ("timestamp", "rating") if c in frame})
            first = write.reserve_events(len(frame), float(frame["timestamp"].max()))
            frame["id"] = range(first, first + len(frame))
            write.connection.execute(tables.events.insert(), frame.to_dict("records"))
            met = {"listed": False, "available": True, "attributes": "{}", "revision": 0}
            rows = [{"item_id": i} | met for i in frame["item_id"].unique()]
            write.connection.execute(tables.items.insert().prefix_with("OR IGNORE"), rows)
            click.echo(f"{len(frame)} events stored")
