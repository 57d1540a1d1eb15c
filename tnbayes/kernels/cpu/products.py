"""Matrix products of small blocks, for which a BLAS call costs too much.

Each takes `(left, right, out, add)`, and sets `out` to the product or, with `add`, adds it. `left` has any strides;
the rows of the others are contiguous, and those of `out` are a whole number of vectors long.
"""

from functools import partial
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import inner
from tnbayes.kernels.cpu.simd import (
    VECTOR_BYTES,
    Vector,
    emit_address,
    emit_call,
    emit_keep_loops,
    emit_repeat,
    lanes_of,
)


def _tile(height: int, width: int, negate: bool) -> Any:
    """The part of a product, `height` rows by `width` vectors, whose sums stay in registers."""

    @intrinsic
    def tile(typing: Any, left: Any, right: Any, out: Any, row: Any, column: Any, add: Any) -> Any:
        vector = Vector(out.dtype)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emit_keep_loops(builder)
            n_rows, depth = cgutils.unpack_tuple(
                builder, context.make_array(left)(context, builder, arguments[0]).shape
            )
            a, b, c = (partial(emit_address, context, builder, signature.args[i], arguments[i]) for i in range(3))
            last = builder.sub(n_rows, n_rows.type(1))
            rows = [builder.add(arguments[3], n_rows.type(i)) for i in range(height)]
            rows = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in rows]  # repeat the last row
            columns = [builder.add(arguments[4], n_rows.type(j * vector.lanes)) for j in range(width)]
            sums = [((i, j), cgutils.alloca_once_value(builder, vector.llvm(None))) for i in rows for j in columns]
            with builder.if_then(arguments[5]):
                for index, running in sums:
                    builder.store(builder.load(c(index), align=1), running)
            with cgutils.for_range(builder, depth) as loop:
                for (i, j), running in sums:
                    number = builder.load(builder.bitcast(a([i, loop.index]), vector.llvm.element.as_pointer()))
                    lanes = builder.load(b([loop.index, j]), align=1)
                    terms = emit_repeat(builder, number, vector.lanes), builder.fneg(lanes) if negate else lanes
                    name = f"llvm.fmuladd.{vector.suffix}"
                    builder.store(emit_call(builder, name, vector.llvm, *terms, builder.load(running)), running)
            for index, running in sums:
                builder.store(builder.load(running), c(index), align=1)

        return types.none(left, right, out, types.intp, types.intp, types.boolean), emit

    return tile


def _product(wide_height: int, narrow_height: int, negate: bool = False) -> Any:
    wide, narrow = _tile(wide_height, 2, negate), _tile(narrow_height, 1, negate)

    def product(left: Array, right: Array, out: Array, add: bool) -> None:
        width, pair = out.shape[1], 2 * lanes_of(out)
        for column in range(0, width - pair + 1, pair):
            for row in range(0, len(left), wide_height):
                wide(left, right, out, row, column, add)
        if width % pair:
            for row in range(0, len(left), narrow_height):
                narrow(left, right, out, row, width - width % pair, add)

    return inner(product, f"_{wide_height}_{negate}")


matmul = _product(5, 10)  # ten sums keep two multiply-add units busy

# For a `left` that is a whole number of vectors high.
panel_product = _product(VECTOR_BYTES // 8, VECTOR_BYTES // 8)
negative_panel_product = _product(VECTOR_BYTES // 8, VECTOR_BYTES // 8, negate=True)
