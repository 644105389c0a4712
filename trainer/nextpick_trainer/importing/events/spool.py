"""Rows that wait on disk between the steps, so that memory does not grow with the log."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa


class Spool:
    def __init__(self, path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self.path, self.schema, self.rows = path, schema, 0
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                self.rows += len(batch)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self.path)) as file:
            yield from pa.ipc.open_stream(file)
