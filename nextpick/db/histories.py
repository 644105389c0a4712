"""Reading all that ranking needs to know of some users and sessions."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable
from typing import Literal, NamedTuple

import orjson

from nextpick.db.feed import EVENT, as_event
from nextpick.db.reader import Reader
from nextpick.records import Attributes, Event

_EVENTS = {
    "user": f"SELECT user_id, {EVENT} FROM events WHERE user_id IN ?",
    "session": f"SELECT session_id, {EVENT} FROM events WHERE session_id IN ? AND user_id IS NULL",
}
_OWNER, _REST = operator.itemgetter(0), operator.itemgetter(slice(1, None))


class Owner(NamedTuple):
    """Every event has exactly one: its user or, failing that, its session."""

    kind: Literal["user", "session"]
    id: str


@dataclasses.dataclass(slots=True)
class History:
    events: list[Event]
    attributes: Attributes | None = None

    @property
    def is_empty(self) -> bool:
        return not self.events and not self.attributes


def read_histories(reader: Reader, owners: Iterable[Owner]) -> dict[Owner, History]:
    """An owner of whom nothing is stored gets an empty history."""
    found = {owner: History([]) for owner in owners}
    for kind, query in _EVENTS.items():
        by_id = {owner.id: history for owner, history in found.items() if owner.kind == kind}
        if not by_id:
            continue
        for owner_id, rows in itertools.groupby(reader.rows(query, list(by_id)), _OWNER):
            by_id[owner_id].events += map(as_event, map(_REST, rows))
        if kind == "user":
            users = "SELECT user_id, attributes FROM users WHERE user_id IN ?"
            for user_id, attributes in reader.rows(users, list(by_id)):
                by_id[user_id].attributes = orjson.loads(attributes)
    return found
