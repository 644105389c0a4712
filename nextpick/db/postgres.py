"""Connections to PostgreSQL that cannot wait for ever."""

from typing import Any

import psycopg
import sqlalchemy as sa

CONNECT_SECONDS = 3
# A client that vanishes inside a write would otherwise keep every other writer waiting.
ABANDONED_SECONDS = 60


class ImpatientConnection(psycopg.Connection):
    """Hangs up on a frozen server, which the server's and TCP's timeouts both miss."""

    answer_seconds: float | None = None

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        options.setdefault("timeout", self.answer_seconds)
        try:
            return super().wait(gen, *args, **options)
        except psycopg.Error:
            if self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError("the server did not answer in time") from None


def engine(url: sa.URL, lock_seconds: float, answer_seconds: float | None) -> sa.Engine:
    options = f"-c lock_timeout={int(lock_seconds * 1000)}"
    if answer_seconds:
        options += f" -c idle_in_transaction_session_timeout={ABANDONED_SECONDS}s"
    made = sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": CONNECT_SECONDS, "options": options},
        hide_parameters=True,
        pool_pre_ping=True,
        pool_timeout=lock_seconds,
    )

    @sa.event.listens_for(made, "do_connect")
    def connect(_dialect: Any, _record: Any, args: Any, parameters: Any) -> ImpatientConnection:
        connection = ImpatientConnection.connect(*args, **parameters)
        connection.answer_seconds = answer_seconds
        return connection

    return made
