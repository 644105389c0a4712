"""Removing versions that are old, or that learned from a visitor who was erased since."""

import time
from collections.abc import Callable, Collection

import sqlalchemy as sa

from nextpick.artifacts.manifest import Manifest
from nextpick.artifacts.store import KEPT_VERSIONS, Artifacts
from nextpick.db import experiments, tables
from nextpick.db.database import Database, read_head
from nextpick.records import DAY

# Without a delay, a shop that erases someone every day could never roll back.
ERASURE_GRACE = 7 * DAY


def erasure_test(database: Database, grace: float = 0) -> Callable[[Manifest], bool]:
    """Tells whether a version may hold a visitor erased at least `grace` seconds ago."""
    latest = sa.select(sa.func.max(tables.erasures.c.revision))
    if grace:
        latest = latest.where(tables.erasures.c.erased_at <= time.time() - grace)
    with database.read() as connection:
        revision = connection.scalar(latest)
        store_id = read_head(connection).store_id

    def holds_erased(manifest: Manifest) -> bool:
        # Another store's revisions cannot be compared with ours, so assume the worst.
        learned = manifest.about["revision"] if manifest.about.get("store_id") == store_id else 0
        return revision is not None and learned < revision

    return holds_erased


def prune(
    artifacts: Artifacts,
    database: Database,
    keep: Collection[str] = (),
    newest: int = KEPT_VERSIONS,
    grace: float = ERASURE_GRACE,
) -> list[str]:
    """Returns the removed versions; never the live one, one in `keep`, or one in an experiment."""
    with database.read() as connection:
        tried = [version for each in experiments.running(connection) for version in each.versions]
    return artifacts.prune([*keep, *tried], newest, erasure_test(database, grace))
