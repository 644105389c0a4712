"""Small compiled pieces that the stages of ranking share."""

import contextlib
import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable)

# An item's hash times this is below 1e-9: it settles ties alike in every process.
TIE_BREAK = 1e-28
CACHE_LINE = 64
LOG2_E = 1.442695
# How many rows a loop asks for before it needs them.
AHEAD = 12


def kernel(function: Function, is_long: bool = False) -> Function:
    """Compile to machine code, once per installation. Sums may be reordered for SIMD.

    Only a long one lets go of the GIL: while a model loads in another thread, getting that back
    takes longer than a request's kernels do.
    """
    reordering = {"reassoc", "contract", "nsz", "arcp"}
    compiled: Any = numba.njit(
        cache=bool(CACHE_FOLDER), nogil=is_long, fastmath=reordering, error_model="numpy"
    )
    return compiled(function)


def _cache_folder() -> str:
    """numba sees a change only in a kernel's own file, not in what it takes from the others."""
    here = Path(__file__).parents[1]
    sources = b"".join(path.read_bytes() for path in sorted(here.rglob("*.py")))
    name = f"kernels-{zlib.crc32(sources):08x}"
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    parents = os.environ.get("NUMBA_CACHE_DIR"), here / "__pycache__", Path(user_cache, "nextpick")
    for parent in map(str, filter(None, parents)):
        with contextlib.suppress(OSError):
            (folder := Path(parent, name)).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return ""  # with a read-only install and home, each start compiles afresh


numba.config.CACHE_DIR = CACHE_FOLDER = _cache_folder()  # type: ignore[attr-defined]


def _ask_for_line(builder: Any, array: Any, offset: Any) -> None:
    flag, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
    load = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    address = builder.gep(builder.bitcast(array.data, pointer), [offset])
    builder.call(load, [address, flag(0), flag(3), flag(1)])  # read, keep nearest, data


def _prefetch(_: Any, table: Any, first: Any, last: Any) -> tuple[Any, Any]:
    """Start loading `table[first:last]` into the cache: rows are scattered, and waits add up."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(table)(context, builder, arguments[0])
        stride = builder.extract_value(array.strides, 0)
        start, stop = (builder.mul(stride, row) for row in arguments[1:])
        with cgutils.for_range_slice(builder, start, stop, start.type(CACHE_LINE)) as (offset, _):
            _ask_for_line(builder, array, offset)

    return numba.void(table, numba.int64, numba.int64), generate


def _prefetch_line(_: Any, table: Any, row: Any, byte: Any) -> tuple[Any, Any]:
    """The same for the one line with this byte of a row. A loop would slow a scan by a quarter."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(table)(context, builder, arguments[0])
        start = builder.mul(builder.extract_value(array.strides, 0), arguments[1])
        _ask_for_line(builder, array, builder.add(start, arguments[2]))

    return numba.void(table, numba.int64, numba.int64), generate


prefetch: Callable[[np.ndarray, Any, Any], None] = intrinsic(_prefetch)  # type: ignore[assignment]
prefetch_line: Callable[..., None] = intrinsic(_prefetch_line)


@kernel
def rough_log2(value: float | np.float32) -> np.float32:
    """Within 0.09 of log2, never falling, and vectorised: the float's own bits, rescaled."""
    return np.float32(np.float32(value).view(np.int32)) * np.float32(2.0**-23) - np.float32(127)


@kernel
def quick_exp2(power: float | np.float32) -> np.float32:
    """Within 1e-5 of 2 ** power, for powers up to 0: unlike the C library's, it is vectorised."""
    f = np.float32
    limited = max(f(power), f(-100))
    whole = np.int32(limited - f(0.5))
    x = limited - f(whole)
    series = f(0.2402265) + x * (f(0.0555041) + x * (f(0.0096181) + x * f(0.0013334)))
    return (f(1) + x * (f(0.6931472) + x * series)) * np.int32((whole + 127) << 23).view(np.float32)


@kernel
def best(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest scores, highest first."""
    size = min(count, len(scores))
    places, heap = np.empty(size, np.int32), np.empty(size)  # the lowest kept score is on top
    for at in range(size):
        places[at], heap[at] = -1, -np.inf
    for at in range(len(scores) + size if size else 0):
        # After the scores, `size` more turns move the top behind the shrinking heap.
        if at < len(scores):
            if scores[at] <= heap[0]:
                continue
            place, score = at, np.float64(scores[at])
        else:
            size -= 1
            place, score = places[size], heap[size]
            places[size] = places[0]
        node = 0
        while 2 * node + 1 < size:
            child = 2 * node + 1
            child += child + 1 < size and heap[child + 1] < heap[child]
            if heap[child] >= score:
                break
            places[node], heap[node] = places[child], heap[child]
            node = child
        if size:
            places[node], heap[node] = place, score
    return places
