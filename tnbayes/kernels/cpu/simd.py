"""Explicit SIMD vectors for Numba.

The loops of a CP model run over 10 to 50 components. That is too short for LLVM's vectoriser and for a BLAS call, but
it is one to three vector registers. A `Vector` supports arithmetic, with vectors and with numbers.
"""

import ctypes
import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from tnbayes.kernels.cpu.jit import FAST_MATH, VECTOR_BYTES

_I32 = ir.IntType(32)


def lane_count(dtype: Any) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def padded(size: int, dtype: Any) -> int:
    """`size`, rounded up to whole vectors."""
    return size + -size % lane_count(dtype)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


class Vector(types.Type):
    def __init__(self, dtype: Any, registers: int = 1) -> None:
        self.dtype, self.lanes = dtype, registers * VECTOR_BYTES * 8 // dtype.bitwidth
        self.llvm = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def emit_repeat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_I32, lanes)(None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return emit_repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_address(context: Any, builder: Any, kind: Any, array: Any, index: Sequence[Any]) -> Any:
    """The address of `array[index]`. Missing indices are 0. There is no bounds check, and no negative index."""
    array, start = context.make_array(kind)(context, builder, array), cgutils.intp_t(0)
    strides = cgutils.unpack_tuple(builder, array.strides)
    if kind.layout == "C":
        strides[-1] = cgutils.intp_t(kind.dtype.bitwidth // 8)
    offset = reduce(builder.add, map(builder.mul, index, strides, strict=False), start)
    address = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
    return builder.bitcast(address, Vector(kind.dtype).llvm.as_pointer())


def _indices(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    kind, value = signature.args[1], arguments[1]
    pairs = (
        zip(cgutils.unpack_tuple(builder, value), kind, strict=True)
        if isinstance(kind, types.BaseTuple)
        else [(value, kind)]
    )
    return [context.cast(builder, *pair, types.intp) for pair in pairs]


def _access(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The address of a load or store, and the mask of the lanes that lie within the array's last axis."""
    emit_keep_loops(builder)
    kind, lanes = signature.args[0], Vector(signature.args[0].dtype).lanes
    index = _indices(context, builder, signature, arguments)
    length = builder.extract_value(context.make_array(kind)(context, builder, arguments[0]).shape, kind.ndim - 1)
    room = builder.trunc(builder.sub(length, index[-1]) if len(index) == kind.ndim else length, _I32)
    mask = builder.icmp_signed("<", ir.VectorType(_I32, lanes)(list(range(lanes))), emit_repeat(builder, room, lanes))
    return emit_address(context, builder, kind, arguments[0], index), mask


def emit_keep_loops(builder: Any) -> None:
    """Stop LLVM from unrolling this function's loops. They are short, and unrolled they run out of registers."""
    builder.function.attributes.add("optsize")


def loader(registers: int) -> Any:
    """`load` for a vector of several registers, which share one address calculation."""

    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        """The vector that starts at `array[index]`. The last axis must be contiguous, and must hold all of it."""
        vector = Vector(array.dtype, registers)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _access(context, builder, signature, arguments)[0]
            return builder.load(builder.bitcast(address, vector.llvm.as_pointer()), align=1)

        return vector(array, index), emit

    return load


load = loader(1)


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """The inverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _access(context, builder, signature, arguments)[0]
        builder.store(arguments[2], builder.bitcast(address, value.llvm.as_pointer()), align=1)

    return (types.none(array, index, value), emit) if value.dtype == array.dtype else None


@intrinsic
def load_part(typing: Any, array: Any, index: Any, fill: Any = 0.0) -> Any:
    """`load` for a last axis of any length: lanes past its end hold `fill`."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _access(context, builder, signature, arguments)
        name = f"llvm.masked.load.{vector.suffix}.p0"
        rest = _as_vector(context, builder, arguments[2], types.float64, vector)
        return emit_call(builder, name, vector.llvm, address, _I32(1), mask, rest)

    return vector(array, index, types.float64), emit


@intrinsic
def store_part(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """`store` for a last axis of any length: lanes past its end are dropped."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _access(context, builder, signature, arguments)
        emit_call(builder, f"llvm.masked.store.{vector.suffix}.p0", ir.VoidType(), arguments[2], address, _I32(1), mask)

    return types.none(array, index, vector), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start bringing `array[index]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = emit_address(context, builder, array, arguments[0], _indices(context, builder, signature, arguments))
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(2), _I32(1))

    return types.none(array, index), emit


@intrinsic
def full(typing: Any, like: Any, value: Any) -> Any:
    """A number in every lane, in the type of a vector or the precision of an array."""
    vector = like if isinstance(like, Vector) else Vector(like.dtype)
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
        result = emit_call(builder, f"llvm.vector.reduce.fadd.{vector.suffix}", number, number(-0.0), arguments[0])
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
                return getattr(builder, instruction)(*operands, flags=FAST_MATH)
            power = emit_call(builder, f"llvm.pow.{vector.suffix}", vector.llvm, *operands)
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
            return emit_call(builder, f"llvm.{name}.{vector.suffix}", vector.llvm, *operands)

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
