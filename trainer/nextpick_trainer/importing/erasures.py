"""The visitors who were erased, whom a file must not bring back."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
import sqlalchemy as sa

from nextpick.db import tables
from nextpick.db.database import Head


class Erasures:
    def __init__(self) -> None:
        self._times: dict[bytes, float] = {}
        self._revision = -1

    def __bool__(self) -> bool:
        return bool(self._times)

    def refresh(self, connection: sa.Connection, head: Head) -> None:
        """Called under the write lock, so that an erasure during the import holds too."""
        erasures = tables.erasures.c
        query = sa.select(erasures.visitor_key, erasures.erased_at)
        for key, erased_at in connection.execute(query.where(erasures.revision > self._revision)):
            self._times[key] = erased_at
        self._revision, self._head = head.revision, head

    def times(self, kind: Literal["user", "session"], ids: Iterable[str]) -> np.ndarray:
        """When each was last erased; minus infinity for the others."""
        keys = (self._head.visitor_key(kind, visitor_id) for visitor_id in ids)
        return np.array([self._times.get(key, -math.inf) for key in keys], float)
