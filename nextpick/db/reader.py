"""The reads on a request's path. They use the driver itself: SQLAlchemy would cost more."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import orjson
import sqlalchemy as sa

from nextpick.db.database import Database
from nextpick.errors import UserError


class DatabaseDown(UserError):
    """The database refused, or did not answer in time."""

    def __init__(self, error: BaseException) -> None:
        cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
        super().__init__(f"cannot use the database: {cause}")


class Reader:
    """One connection, made again after a failure. For one thread at a time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._failures = (database.engine.dialect.loaded_dbapi.Error, sa.exc.SQLAlchemyError)
        self._cursor: Any = None

    def rows(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """`?` marks a parameter, and `IN ?` one that is a list."""
        is_sqlite = self._database.is_sqlite
        if is_sqlite and parameters:
            parameters = tuple(
                orjson.dumps(p).decode() if type(p) is list else p for p in parameters
            )
        try:
            cursor = self._cursor or self._connect()
            cursor.execute(_in_dialect(sql, is_sqlite), parameters)
            return cursor.fetchall() if sql.startswith("SELECT") else []
        except self._failures as error:
            self.close()
            raise DatabaseDown(error) from None

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        """Every read within sees the same state."""
        self.rows("BEGIN" if self._database.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
        finally:
            if self._cursor is not None:
                self.rows("COMMIT")

    def close(self) -> None:
        if self._cursor is not None:
            self._cursor.connection.close()
            self._cursor = None

    def _connect(self) -> Any:
        pooled = self._database.engine.raw_connection()
        connection: Any = pooled.driver_connection
        pooled.detach()
        if not self._database.is_sqlite:
            connection.autocommit = True
        self._cursor = connection.cursor()
        return self._cursor


@functools.cache
def _in_dialect(sql: str, is_sqlite: bool) -> str:
    if is_sqlite:
        return sql.replace("IN ?", "IN (SELECT value FROM json_each(?))")
    return sql.replace("IN ?", "= ANY(?)").replace("?", "%s")
