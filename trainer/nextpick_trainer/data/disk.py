"""Arrays in temporary files, which the system can page out rather than kill the trainer.

The files have no name, so they go when their arrays do, however the process ends.
"""

import contextlib
import mmap
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa

from nextpick.errors import UserError
from nextpick.memory import return_freed_memory

SMALLEST = 1 << 20  # bytes; a smaller array is not worth a file

Arrays = TypeVar("Arrays", bound=tuple)

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def on_disk(array: np.ndarray) -> np.ndarray:
    if array.nbytes < SMALLEST or _map_of(array) in _maps:
        return array
    with spool(array.dtype, *array.shape[1:]) as rows:
        rows.add(array)
        return rows.array()


def all_on_disk(arrays: Arrays) -> Arrays:
    """The same named tuple, with its arrays and those of the tuples in it on disk."""
    parts = (all_on_disk(part) if isinstance(part, tuple) else on_disk(part) for part in arrays)
    return type(arrays)(*parts)


class Spool:
    """An array that is written in parts, so that it is never in memory as a whole."""

    def __init__(self, file: IO[bytes], dtype: Any, row_shape: tuple[int, ...]) -> None:
        self._file, self._empty = file, np.empty((0, *row_shape), dtype)

    def add(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, self._empty.dtype).data)

    def array(self) -> np.ndarray:
        if not self._file.tell():
            return self._empty
        whole = np.frombuffer(mapped(self._file), self._empty.dtype)
        whole = whole.reshape(-1, *self._empty.shape[1:])
        return whole.copy() if whole.nbytes < SMALLEST else whole


@contextlib.contextmanager
def spool(dtype: Any, *row_shape: int) -> Iterator[Spool]:
    with scratch_file() as file:
        yield Spool(file, dtype, row_shape)


def mapped(file: IO[bytes]) -> mmap.mmap:
    """All that was written. It outlives the file's closing."""
    file.flush()
    _maps.add(pages := mmap.mmap(file.fileno(), 0))
    return pages


def adopt(array: np.ndarray) -> None:
    """Lets `page_out` reach the file that this array maps. Nothing may write to that."""
    if (pages := _map_of(array)) is not None:
        _maps.add(pages)


def page_out() -> None:
    """Gives back what the last stage read or freed. A later one reads in only what it needs."""
    for pages in _maps if hasattr(mmap, "MADV_DONTNEED") else ():
        pages.madvise(mmap.MADV_DONTNEED)
    pa.default_memory_pool().release_unused()
    return_freed_memory()


@contextlib.contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        raise UserError(
            f"cannot keep the log in {tempfile.gettempdir()}: {error.strerror}; "
            "make room there, or set TMPDIR to another folder"
        ) from None


def _map_of(array: np.ndarray) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None
