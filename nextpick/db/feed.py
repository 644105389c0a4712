"""Reading the store's whole state, and what has changed since. Call these within a snapshot."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from nextpick.db import tables
from nextpick.db.database import Change, Head, head_of
from nextpick.db.placements import ALL_ROWS, SAVED_ROWS, Placement
from nextpick.db.reader import Reader
from nextpick.records import Event, Item

PAGE = 1_000  # a loading model gives way to requests between pages
SCANNED_AT_ONCE = 200_000
EVENTS_AT_ONCE = 2_000
# Past these, starting afresh beside the old state is better than making requests wait.
MOST_CHANGES = 50_000
MOST_ROWS = 20_000
MOST_RECOUNTED = 200_000

EVENT = ", ".join(Event._fields).replace("merged_from", "CASE WHEN merged THEN session_id END")
# Whom the trends count an event for. A login does not change that, so it needs no recount.
_PERSON = "COALESCE('s' || CASE WHEN merged OR user_id IS NULL THEN session_id END, 'u' || user_id)"
_IN_RANGE = f"{_PERSON}, {EVENT} FROM events WHERE id > ? AND id <= ?"
as_event = functools.partial(tuple.__new__, Event)  # `Event._make`, in half the time
_ITEMS = "SELECT item_id, listed, available, group_id, attributes, vector, listed_at FROM items"
_SHOWINGS = "SELECT item_id, visitors FROM showings"
_HEAD = f"SELECT {', '.join(tables.head.c.keys())} FROM head"


class Mark(NamedTuple):
    """An entry of the feed. Its time tells it from one that a restored backup has replaced."""

    revision: int = 0
    written_at: float = 0.0


UNKNOWN = Mark(-1)  # no feed leads on from here


class Position(NamedTuple):
    """How much of the store a reader has taken in."""

    mark: Mark
    last_event: int
    learned: int  # events up to this id are in the model, and were never observed


class Traffic(NamedTuple):
    """Events in order of arrival, and who made each."""

    events: Sequence[Event] = ()
    people: Sequence[str] = ()

    @classmethod
    def of(cls, rows: Sequence[tuple[Any, ...]]) -> "Traffic":
        """From rows that end in the person and the event."""
        size = len(Event._fields)
        return cls([as_event(row[-size:]) for row in rows], [row[-size - 1] for row in rows])


@dataclasses.dataclass(slots=True)
class Update:
    start: Position
    end: Position
    head: Head
    events: Sequence[Event] = ()
    people: Sequence[str] = ()
    owners: Sequence[bytes] = ()  # the key of each event's visitor
    marks: list[Mark] = dataclasses.field(default_factory=list)
    items: list[Item] = dataclasses.field(default_factory=list)
    removed_items: Sequence[str] = ()
    former_attributes: list[str] = dataclasses.field(default_factory=list)
    showings: Sequence[tuple[str, int]] = ()
    placements: Sequence[Placement] = ()
    rewritten: set[bytes] = dataclasses.field(default_factory=set)  # keys of visitors
    recounted_items: list[str] = dataclasses.field(default_factory=list)
    recounted: Traffic = dataclasses.field(default_factory=Traffic)

    @property
    def is_complete(self) -> bool:
        return self.end.mark.revision == self.head.revision


class FeedLost(Exception):
    """The feed cannot bring this position up to date."""


class SlowRead(Exception):
    """The update needs a scan, and the caller asked for none."""


def newest_mark(reader: Reader) -> Mark:
    rows = reader.rows("SELECT revision, written_at FROM changes ORDER BY revision DESC LIMIT 1")
    return Mark(*rows[0]) if rows else Mark()


def stored_head(reader: Reader) -> Head:
    return head_of(reader.rows(_HEAD)[0])


def all_items(reader: Reader) -> Iterator[Item]:
    return map(_item, item_rows(reader))


def item_rows(reader: Reader) -> Iterator[tuple[Any, ...]]:
    """Each has the fields of an `Item`, but its attributes as JSON."""
    after = ""
    while rows := reader.rows(f"{_ITEMS} WHERE item_id > ? ORDER BY item_id LIMIT {PAGE}", after):
        yield from rows
        after = rows[-1][0]


def saved_placements(reader: Reader) -> list[Placement]:
    return list(map(Placement.of, reader.rows(SAVED_ROWS)))


def former_attributes(reader: Reader) -> list[str]:
    return [name for (name,) in reader.rows("SELECT name FROM former_attributes")]


def all_showings(reader: Reader) -> Sequence[tuple[str, int]]:
    return reader.rows(f"{_SHOWINGS} WHERE visitors > 0")


def event_pages(reader: Reader, after: int, last: int) -> Iterator[Traffic]:
    query = f"SELECT {_IN_RANGE} ORDER BY id"
    for start in range(after, last, PAGE):
        if rows := reader.rows(query, start, start + PAGE):
            yield Traffic.of(rows)


def read_update(
    reader: Reader, start: Position, most_events: int = EVENTS_AT_ONCE, may_scan: bool = True
) -> Update:
    """What has changed since `start` or, of a backlog of events, only the first of those."""
    head, changes = stored_head(reader), _changes_after(reader, start.mark)
    last = min(head.last_event, start.last_event + most_events)
    update = Update(start, start._replace(last_event=last), head)
    if last > start.last_event:
        query = f"SELECT user_id, session_id, {_IN_RANGE} ORDER BY id"
        rows = reader.rows(query, start.last_event, last)
        update.events, update.people = Traffic.of(rows)
        update.owners = [head.owner_key(row[0], row[1]) for row in rows]
    if last < head.last_event or not changes:
        return update
    update.marks = [Mark(*row[:2]) for row in changes]
    update.end = update.end._replace(mark=update.marks[-1])
    kinds = {kind for _, _, kind, _ in changes}
    if Change.ITEMS in kinds:
        update.items = list(map(_item, _changed_rows(reader, _ITEMS, start)))
        update.former_attributes = former_attributes(reader)
    if Change.REMOVED in kinds:
        payloads = [payload for _, _, kind, payload in changes if kind == Change.REMOVED]
        removed = {item_id for payload in payloads for item_id in orjson.loads(payload)["items"]}
        back = reader.rows("SELECT item_id FROM items WHERE item_id IN ?", list(removed))
        update.removed_items = list(removed.difference(item_id for (item_id,) in back))
    if Change.SHOWINGS in kinds:
        update.showings = _changed_rows(reader, _SHOWINGS, start)
    if Change.PLACEMENTS in kinds:
        update.placements = list(map(Placement.of, _changed_rows(reader, ALL_ROWS, start)))
    if Change.USERS in kinds:
        users = _changed_rows(reader, "SELECT user_id FROM users", start)
        update.rewritten = {head.visitor_key("user", user_id) for (user_id,) in users}
    if Change.VISITORS in kinds:
        payloads = [payload for _, _, kind, payload in changes if kind == Change.VISITORS]
        _add_rewrites(reader, update, payloads, may_scan)
    return update


def _changes_after(reader: Reader, mark: Mark) -> list[tuple[Any, ...]]:
    query = "SELECT revision, written_at, kind, payload FROM changes WHERE revision >= ?"
    rows = reader.rows(f"{query} ORDER BY revision LIMIT {MOST_CHANGES}", mark.revision)
    if len(rows) == MOST_CHANGES:
        raise FeedLost("too much has changed")
    if mark.revision:
        follows = bool(rows) and rows.pop(0)[:2] == mark
    else:
        follows = not rows or rows[0][0] == 1
    if not follows:
        raise FeedLost("the change feed was pruned, or the database was restored")
    if any(kind == Change.RESET for _, _, kind, _ in rows):
        raise FeedLost("the store was reset")
    return rows


def _changed_rows(reader: Reader, select: str, start: Position) -> list[tuple[Any, ...]]:
    # The order keeps the planner on the index.
    query = f"{select} WHERE revision > ? ORDER BY revision LIMIT {MOST_ROWS + 1}"
    if len(rows := reader.rows(query, start.mark.revision)) > MOST_ROWS:
        raise FeedLost("too many items or users have changed")
    return rows


def _add_rewrites(reader: Reader, update: Update, payloads: list[str], may_scan: bool) -> None:
    learned, last = update.end.learned, update.end.last_event
    items: set[str] = set()
    for rewrite in map(orjson.loads, payloads):
        update.rewritten.update(map(bytes.fromhex, rewrite.get("keys", ())))
        if rewrite.get("last", 0) > learned:
            items.update(rewrite["items"])
    if not items:
        return
    if not may_scan:
        raise SlowRead
    update.recounted_items = sorted(items)
    query = f"SELECT {_IN_RANGE} AND item_id IN ? ORDER BY id"
    rows = []
    for start in range(learned, last, SCANNED_AT_ONCE):
        rows += reader.rows(query, start, start + SCANNED_AT_ONCE, update.recounted_items)
        if len(rows) > MOST_RECOUNTED:
            raise FeedLost("too many events need recounting")
    update.recounted = Traffic.of(rows)


def _item(row: Sequence[Any]) -> Item:
    item_id, listed, available, group_id, attributes, *rest = row
    return Item(item_id, bool(listed), bool(available), group_id, orjson.loads(attributes), *rest)
