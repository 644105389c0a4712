"""`store.json` of a dump: what a store holds besides its events, items and users."""

from pathlib import Path

import pydantic
import sqlalchemy as sa

from nextpick.db import tables
from nextpick.db.database import Change, Database, Head
from nextpick.db.writes import insert
from nextpick.errors import UserError
from nextpick.records import Rules

STATE_FILE = "store.json"


class State(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", allow_inf_nan=False, ser_json_bytes="hex", val_json_bytes="hex"
    )

    rules: Rules
    clock: float
    secret: bytes = pydantic.Field(min_length=16, max_length=64)  # keys the hashes in `erasures`
    erasures: list[tuple[bytes, float]]
    imported_files: dict[str, float]
    former_attributes: list[str]

    @classmethod
    def of(cls, connection: sa.Connection, head: Head) -> "State":
        erasures = connection.execute(tables.erasures.select())
        files = connection.execute(tables.imported_files.select())
        return cls(
            rules=head.rules,
            clock=head.clock,
            secret=head.secret,
            erasures=[(row.visitor_key, row.erased_at) for row in erasures],
            imported_files={row.checksum: row.first_timestamp for row in files},
            former_attributes=list(connection.scalars(tables.former_attributes.select())),
        )

    @classmethod
    def load(cls, folder: Path) -> "State":
        path = folder / STATE_FILE
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise UserError(f"{folder} is not a whole dump: {error}") from None
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise UserError(f"{path} is damaged: {where} {fault['msg']}") from None

    def adopt_secret(self, database: Database, dry_run: bool) -> None:
        """The dump's erasures hold only under its secret; a store's own hashes, under its own."""
        with database.write() as write:
            if not self.erasures or write.head.secret == self.secret:
                return
            hashed = (tables.erasures, tables.list_packs, tables.exposures)
            if any(write.connection.execute(table.select().limit(1)).first() for table in hashed):
                raise UserError(
                    "the dump's list of erased visitors cannot join a store that has erased or"
                    " served visitors of its own; import the dump into an empty store"
                )
            if not dry_run:
                write.head.secret = self.secret
                write.record(Change.RESET)

    def restore(self, database: Database) -> None:
        with database.write() as write:
            head = write.head
            head.rules, head.clock = self.rules, max(head.clock, self.clock)
            revision = write.record(Change.RESET)
            erasures = [
                {"visitor_key": key, "erased_at": erased_at, "revision": revision}
                for key, erased_at in self.erasures
            ]
            files = [{"checksum": c, "first_timestamp": t} for c, t in self.imported_files.items()]
            names = [{"name": name} for name in self.former_attributes]
            for table, rows in (
                (tables.erasures, erasures),
                (tables.imported_files, files),
                (tables.former_attributes, names),
            ):
                if rows:
                    insert(write, table, rows, replace=False)
