"""What the flags of `nextpick import` ask for."""

import datetime
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Subject = Literal["events", "items", "users"]
SUBJECTS: tuple[Subject, ...] = ("events", "items", "users")
TYPES = ("text", "number", "boolean", "list")
ORDERS = {"day-first": "%d %m %Y", "month-first": "%m %d %Y", "year-first": "%Y %m %d"}
PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
DATE_FORMATS = (*ORDERS, *PER_SECOND, "spreadsheet")


def tidy(text: str) -> str:
    """Without the spaces around it, and with accents as keyboards give them."""
    return unicodedata.normalize("NFC", text.strip())


def tidy_behavior(text: str) -> str:
    return tidy(text).lower()


class ColumnFlag(NamedTuple):
    """`--column [SUBJECT.]OURS=THEIRS`; an empty THEIRS says that there is no such column."""

    subject: str | None
    ours: str
    theirs: str

    @property
    def position(self) -> int | None:
        return int(self.theirs) if self.theirs.isdecimal() and len(self.theirs) < 6 else None

    def __str__(self) -> str:
        return f"--column {self.subject + '.' if self.subject else ''}{self.ours}={self.theirs}"


@dataclass(frozen=True)
class Options:
    columns: tuple[ColumnFlag, ...] = ()
    behavior: str | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    thresholds: Mapping[float, str] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    timezone: datetime.tzinfo = datetime.UTC
    date_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    sheets: tuple[str, ...] = ()
    partial: bool = False
    yes: bool = False
    dry_run: bool = False
