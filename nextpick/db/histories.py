"""Reading all that ranking needs to know of some users and sessions."""

import dataclasses
from collections.abc import Iterable
from typing import Literal, NamedTuple

import orjson

from nextpick.db.feed import EVENT
from nextpick.db.reader import Reader
from nextpick.records import Attributes, Event

_EVENTS = {
    "user": f"SELECT user_id, {EVENT} FROM events WHERE user_id IN ?",
    "session": f"SELECT session_id, {EVENT} FROM events WHERE session_id IN ? AND user_id IS NULL",
}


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
        for row in reader.rows(query, list(by_id)):
            by_id[row[0]].events.append(Event._make(row[1:]))
        if kind == "user":
            users = "SELECT user_id, attributes FROM users WHERE user_id IN ?"
            for user_id, attributes in reader.rows(users, list(by_id)):
                by_id[user_id].attributes = orjson.loads(attributes)
    return found
