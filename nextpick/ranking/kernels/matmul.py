"""Products of small matrices, and of 8-bit codes, written in LLVM's vector instructions.

BLAS spends most of its time getting ready for such sizes: a list's products take 7 µs here, 17 µs
in BLAS and 22 µs in plain loops, of about 170 µs for the whole request. Each sum is also taken in
one fixed order, so a row's result does not depend on the rows beside it.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from nextpick.ranking.kernels.compiled import kernel

LANES = 32  # columns that are kept in registers
ROWS = 4
CODES_AT_ONCE = 64


def _block(rows: int, lanes: int) -> Callable[..., None]:
    """`add_matmul` for `rows` by `lanes` of the result. LLVM fits the vectors to the machine."""

    def typed(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> tuple[Any, Any]:
        assert all(
            each.dtype == numba.float32 and each.layout == "C" for each in (left, right, out)
        )
        return numba.void(left, right, out, numba.int64, numba.int64), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, (row, column) = signature.args[:3], arguments[3:]
        arrays = [
            context.make_array(k)(context, builder, a)
            for k, a in zip(kinds, arguments[:3], strict=True)
        ]
        vector, word, flag = ir.VectorType(ir.FloatType(), lanes), ir.IntType(64), ir.IntType(32)
        own_rows = [builder.add(row, word(number)) for number in range(rows)]

        def cell(which: int, *at: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], at)

        def cells(which: int, row: Any) -> Any:
            return builder.bitcast(cell(which, row, column), vector.as_pointer())

        sums = [
            cgutils.alloca_once_value(builder, builder.load(cells(2, r), align=4)) for r in own_rows
        ]
        with cgutils.for_range(builder, builder.extract_value(arrays[1].shape, 0)) as loop:
            factors = builder.load(cells(1, loop.index), align=4)
            for own, total in zip(own_rows, sums, strict=True):
                one = builder.insert_element(
                    vector(None), builder.load(cell(0, own, loop.index)), flag(0)
                )
                spread = builder.shuffle_vector(one, one, ir.VectorType(flag, lanes)(None))
                term = builder.fmul(spread, factors, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for own, total in zip(own_rows, sums, strict=True):
            builder.store(builder.load(total), cells(2, own), align=4)

    typed.__name__ = typed.__qualname__ = f"block_{rows}_{lanes}"
    return intrinsic(typed)


_rows_of_lanes, _lanes, _cell = _block(ROWS, LANES), _block(1, LANES), _block(1, 1)


@kernel
def add_matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """`out += left @ right`, for contiguous float32. Fastest with a multiple of LANES columns."""
    rows, columns = out.shape
    for column in range(0, columns - LANES + 1, LANES):
        for row in range(0, rows - ROWS + 1, ROWS):
            _rows_of_lanes(left, right, out, row, column)
        for row in range(rows - rows % ROWS, rows):
            _lanes(left, right, out, row, column)
    for column in range(columns - columns % LANES, columns):
        for row in range(rows):
            _cell(left, right, out, row, column)


def _typed_dot(_: Any, codes: Any, row: Any, weights: Any, first: Any) -> tuple[Any, Any]:
    """`codes[row] @ weights`, over CODES_AT_ONCE columns from `first`: int8 by int16, in int32.

    It takes half the time of numba's own loop, which a scan runs for every allowed item.
    """
    assert (codes.dtype, weights.dtype) == (numba.int8, numba.int16)
    assert codes.layout == weights.layout == "C"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), CODES_AT_ONCE)

        def widened(kind: Any, value: Any, *at: Any) -> Any:
            array = context.make_array(kind)(context, builder, value)
            start = cgutils.get_item_pointer(context, builder, kind, array, at)
            narrow = ir.VectorType(context.get_data_type(kind.dtype), CODES_AT_ONCE)
            cells = builder.load(builder.bitcast(start, narrow.as_pointer()), align=1)
            return builder.sext(cells, wide)

        table, row, vector, first = arguments
        terms = builder.mul(widened(codes, table, row, first), widened(weights, vector, first))
        name, kind = (
            f"llvm.vector.reduce.add.v{wide.count}i32",
            ir.FunctionType(wide.element, [wide]),
        )
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [terms])

    return numba.int32(codes, numba.int64, weights, numba.int64), generate


dot_codes: Callable[..., int] = intrinsic(_typed_dot)
