"""More of `simd` and `jit`, for the CP kernels: partial vectors of several registers, maxima, and choice by type."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from tnbayes.kernels.cpu.jit import FAST_MATH
from tnbayes.kernels.cpu.simd import Vector, emit_address, emit_call, emit_keep_loops, emit_repeat, full

_I32 = ir.IntType(32)


def partial_access(registers: int) -> tuple[Any, Any]:
    """`load_part` and `store_part` for a vector of several registers. The index names every axis."""

    def locate(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> tuple[Any, Any]:
        emit_keep_loops(builder)
        vector, index = Vector(kind.dtype, registers), cgutils.unpack_tuple(builder, index)
        length = builder.extract_value(context.make_array(kind)(context, builder, array).shape, kind.ndim - 1)
        room = emit_repeat(builder, builder.trunc(builder.sub(length, index[-1]), _I32), vector.lanes)
        mask = builder.icmp_signed("<", room.type(list(range(vector.lanes))), room)
        return builder.bitcast(emit_address(context, builder, kind, array, index), vector.llvm.as_pointer()), mask

    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        vector = Vector(array.dtype, registers)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address, mask = locate(context, builder, array, *arguments)
            name = f"llvm.masked.load.{vector.suffix}.p0"
            return emit_call(builder, name, vector.llvm, address, _I32(1), mask, vector.llvm(None))

        return vector(array, types.UniTuple(types.intp, array.ndim)), emit

    @intrinsic
    def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address, mask = locate(context, builder, array, *arguments[:2])
            name = f"llvm.masked.store.{value.suffix}.p0"
            emit_call(builder, name, ir.VoidType(), arguments[2], address, _I32(1), mask)

        return types.none(array, types.UniTuple(types.intp, array.ndim), Vector(array.dtype, registers)), emit

    return load, store


@intrinsic(prefer_literal=True)
def local_integers(typing: Any, count: Any) -> Any:
    """Room on the stack for a constant number of integers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, cgutils.intp_t, size=count.literal_value)

    return types.CPointer(types.intp)(count), emit


@intrinsic
def _larger(typing: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), arguments[1], arguments[0])

    return left(left, right), emit


@overload(max, strict=False, jit_options={"_nrt": False})
def _max(left: Any, right: Any) -> Any:
    """`max(vector, vector or number)`, lane by lane. A NaN on the left stays."""
    if not isinstance(left, Vector):
        return None
    if isinstance(right, Vector):
        return lambda left, right: _larger(left, right)
    return lambda left, right: _larger(left, full(left, right))


def by_type(special: Any, *, when: Callable[..., bool]) -> Callable[[Any], Any]:
    """Make a function callable from kernels, which call `special` in its place `when` their argument types say so."""

    def register(general: Any) -> Any:
        options = {"_nrt": False, "fastmath": set(FAST_MATH), "error_model": "numpy"}
        overload(general, strict=False, jit_options=options)(lambda *kinds: special if when(*kinds) else general)
        return general

    return register
