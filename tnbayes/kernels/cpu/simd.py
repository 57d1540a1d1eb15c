"""Explicit SIMD vectors for Numba, and the small matrix product built on them.

The loops of a CP model run over 10 to 50 components. That is too short for LLVM's vectoriser and for a BLAS call, but
it is one to three vector registers. A `Vector` supports arithmetic, with vectors and with numbers.
"""

import math
import operator
import zlib
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from tnbayes.backend import Array

VECTOR_BYTES = 64 if "+avx512f" in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten()) else 32

_FLAGS = ("contract", "reassoc", "nsz", "arcp")  # not "nnan" or "ninf": a divergence must stay visible
_I32 = ir.IntType(32)


# Without Numba's runtime, array views carry no reference count and so cost nothing.
_OPTIONS: dict[str, Any] = {"fastmath": set(_FLAGS), "error_model": "numpy", "_nrt": False}

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the result on disk if any cache folder can be written."""
    function.__qualname__ += f"_{_SOURCES:08x}"  # Numba notices a change to the function's own file only
    try:
        return njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inner(function: Callable[..., Any]) -> Any:
    """Make a function callable from kernels."""
    return register_jitable(**_OPTIONS)(function)


def lane_count(dtype: Any) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def padded(size: int, dtype: Any) -> int:
    """`size`, rounded up to whole vectors."""
    return size + -size % lane_count(dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(shape)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, VECTOR_BYTES * 8 // dtype.bitwidth
        self.llvm = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_I32, lanes)(None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return _repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Sequence[Any]) -> Any:
    """The address of `array[index]`. Missing indices are 0. There is no bounds check, and no negative index."""
    array, start = context.make_array(kind)(context, builder, array), cgutils.intp_t(0)
    strides = cgutils.unpack_tuple(builder, array.strides)
    if kind.layout == "C":
        strides[-1] = cgutils.intp_t(kind.dtype.bitwidth // 8)
    offset = reduce(builder.add, map(builder.mul, index, strides), start)
    address = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
    return builder.bitcast(address, Vector(kind.dtype).llvm.as_pointer())


def _access(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The address of a load or store, and the mask of the lanes that lie within the array's last axis."""
    _keep_loops(builder)
    kind, lanes = signature.args[0], Vector(signature.args[0].dtype).lanes
    index = (
        cgutils.unpack_tuple(builder, arguments[1])
        if isinstance(signature.args[1], types.BaseTuple)
        else arguments[1:2]
    )
    length = builder.extract_value(context.make_array(kind)(context, builder, arguments[0]).shape, kind.ndim - 1)
    room = builder.trunc(builder.sub(length, index[-1]) if len(index) == kind.ndim else length, _I32)
    mask = builder.icmp_signed("<", ir.VectorType(_I32, lanes)(list(range(lanes))), _repeat(builder, room, lanes))
    return _address(context, builder, kind, arguments[0], index), mask


def _keep_loops(builder: Any) -> None:
    """Stop LLVM from unrolling this function's loops. They are short, and unrolled they run out of registers."""
    builder.function.attributes.add("optsize")


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`. The last axis must be contiguous, and must hold the whole vector."""
    return Vector(array.dtype)(array, index), lambda *site: site[1].load(_access(*site)[0], align=1)


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """The inverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _access(context, builder, signature, arguments)[0], align=1)

    return types.none(array, index, Vector(array.dtype)), emit


@intrinsic
def load_part(typing: Any, array: Any, index: Any, fill: Any = 0.0) -> Any:
    """`load` for a last axis of any length: lanes past its end hold `fill`."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _access(context, builder, signature, arguments)
        name = f"llvm.masked.load.{vector.suffix}.p0"
        rest = _as_vector(context, builder, arguments[2], types.float64, vector)
        return _call(builder, name, vector.llvm, address, _I32(1), mask, rest)

    return vector(array, index, types.float64), emit


@intrinsic
def store_part(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """`store` for a last axis of any length: lanes past its end are dropped."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _access(context, builder, signature, arguments)
        _call(builder, f"llvm.masked.store.{vector.suffix}.p0", ir.VoidType(), arguments[2], address, _I32(1), mask)

    return types.none(array, index, vector), emit


@intrinsic
def full(typing: Any, like: Any, value: Any) -> Any:
    """A number in every lane, in the precision of an array or vector."""
    vector = Vector(like.dtype)
    return vector(like, value), lambda context, builder, _, args: _as_vector(context, builder, args[1], value, vector)


@intrinsic
def lanes_of(typing: Any, like: Any) -> Any:
    """The number of lanes in the precision of an array, as a compile-time constant."""
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, Vector(like.dtype).lanes)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = vector.llvm.element
        result = _call(builder, f"llvm.vector.reduce.fadd.{vector.suffix}", number, number(-0.0), arguments[0])
        result.fastmath.add("reassoc")
        return result

    return vector.dtype(vector), emit


def _define_operator(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, (left, right), strict=True)
            operands = [_as_vector(context, builder, *pair, vector) for pair in pairs]
            if instruction != "pow":
                return getattr(builder, instruction)(*operands, flags=_FLAGS)
            power = _call(builder, f"llvm.pow.{vector.suffix}", vector.llvm, *operands)
            power.fastmath.update(("nsz", "ninf"))  # lets LLVM turn `x ** 0.5` into a square root
            return power

        return vector(left, right), emit

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None

    for python_operator in operators:
        overload(python_operator, strict=False, jit_options={"_nrt": False})(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
_define_operator("pow", operator.pow)


@intrinsic
def exp(typing: Any, vector: Any) -> Any:
    """e^x as 2^n e^r, with a Taylor series for |r| <= log(2) / 2. It saturates near the ends of the type's range."""
    info, bits = np.finfo(str(vector.dtype)), vector.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def call(name: str, *operands: Any) -> Any:
            operands = tuple(vector.llvm(x) if isinstance(x, float) else x for x in operands)
            return _call(builder, f"llvm.{name}.{vector.suffix}", vector.llvm, *operands)

        x, limit = arguments[0], (info.maxexp - 3) * math.log(2)
        for beyond, bound in ((">", vector.llvm(limit)), ("<", vector.llvm(-limit))):
            x = builder.select(builder.fcmp_ordered(beyond, x, bound), bound, x)
        n = call("rint", builder.fmul(x, vector.llvm(1 / math.log(2))))
        r, series = call("fmuladd", n, -math.log(2), x), vector.llvm(None)
        for k in range(bits // 5 + 1, -1, -1):
            series = call("fmuladd", series, r, 1 / math.factorial(k))
        integers = ir.VectorType(ir.IntType(bits), vector.lanes)
        exponent = builder.add(builder.fptosi(n, integers), integers(info.maxexp - 1))
        return builder.fmul(series, builder.bitcast(builder.shl(exponent, integers(info.nmant)), vector.llvm))

    return vector(vector), emit


def _tile(height: int, width: int) -> Any:
    """The part of `matmul`, `height` rows by `width` vectors, whose sums stay in registers."""

    @intrinsic
    def tile(typing: Any, left: Any, right: Any, out: Any, row: Any, column: Any, add: Any) -> Any:
        vector = Vector(out.dtype)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            _keep_loops(builder)
            n_rows, depth = cgutils.unpack_tuple(
                builder, context.make_array(left)(context, builder, arguments[0]).shape
            )
            a, b, c = (partial(_address, context, builder, signature.args[i], arguments[i]) for i in range(3))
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
                    terms = _repeat(builder, number, vector.lanes), builder.load(b([loop.index, j]), align=1)
                    name = f"llvm.fmuladd.{vector.suffix}"
                    builder.store(_call(builder, name, vector.llvm, *terms, builder.load(running)), running)
            for index, running in sums:
                builder.store(builder.load(running), c(index), align=1)

        return types.none(left, right, out, types.intp, types.intp, types.boolean), emit

    return tile


_wide_tile, _narrow_tile = _tile(5, 2), _tile(10, 1)  # ten sums keep two multiply-add units busy


@inner
def matmul(left: Array, right: Array, out: Array, add: bool) -> None:
    """Set `out` to `left @ right`, or add that to it. `out` is a whole number of vectors wide."""
    width, pair = out.shape[1], 2 * lanes_of(out)
    for column in range(0, width - pair + 1, pair):
        for row in range(0, len(left), 5):
            _wide_tile(left, right, out, row, column, add)
    if width % pair:
        for row in range(0, len(left), 10):
            _narrow_tile(left, right, out, row, width - width % pair, add)
