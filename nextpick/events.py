"""Checking one posted event, and the ids in it."""

import re
import time
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)

from nextpick.records import CLOCK_TOLERANCE, MAX_ID_LENGTH

EARLIEST = datetime.min.replace(tzinfo=UTC).timestamp()
LARGEST_AMOUNT = 1e15
WITHOUT_NUL = r"^[^\x00]*$"  # PostgreSQL cannot store that character
SECONDS_AS_TEXT = re.compile(r"\d{9,}(\.\d+)?")  # eight digits are an ISO date


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _unix_seconds(value: Any) -> float:
    now = time.time()
    if value is None:
        return now
    if isinstance(value, str):
        value = float(value) if SECONDS_AS_TEXT.fullmatch(value) else _read_iso(value)
    if type(value) not in (int, float) or not value >= EARLIEST:
        raise ValueError("must be Unix seconds or ISO 8601")
    if value > now + CLOCK_TOLERANCE:
        raise ValueError("is more than a day ahead; send Unix seconds, not milliseconds")
    return min(float(value), now)


def _read_iso(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("must be Unix seconds or ISO 8601") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


Name = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=WITHOUT_NUL)
]
Id = Annotated[Name, BeforeValidator(_integer_as_text, json_schema_input_type=Name | int)]
Amount = Annotated[float, Field(ge=-LARGEST_AMOUNT, le=LARGEST_AMOUNT)]
Timestamp = Annotated[
    float, BeforeValidator(_unix_seconds), WithJsonSchema({"type": ["number", "string", "null"]})
]


class Strict(BaseModel):
    """Refuses unknown fields, and converts nothing: "10" is not a number."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class PostedEvent(Strict):
    """What a visitor did. It needs a `user_id`, a `session_id` or both."""

    user_id: Id | None = None
    session_id: Id | None = None
    item_id: Id
    behavior: Annotated[Id, AfterValidator(str.lower)]
    """Any name that the shop uses, such as view, cart or purchase."""
    timestamp: Timestamp = Field(default_factory=time.time)
    """Unix seconds or ISO 8601 (UTC unless it has an offset). The default is now."""
    event_id: Id | None = None
    """Makes a retry safe: a repeated one is counted as a duplicate."""
    order_id: Id | None = None
    rating: Amount | None = None
    value: Amount | None = None
    """Revenue."""
    recommendation_id: Id | None = None
    """Of the list that led to this event."""

    @model_validator(mode="after")
    def _has_visitor(self) -> Self:
        if self.user_id is None and self.session_id is None:
            raise ValueError("needs a user_id or a session_id")
        return self
