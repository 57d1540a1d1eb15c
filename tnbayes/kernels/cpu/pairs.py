"""Complex numbers in SIMD vectors, with real and imaginary parts in neighbouring lanes, as NumPy stores them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from tnbayes.kernels.cpu.jit import inner


def _shuffle(source: Callable[[int, int], int]) -> Any:
    """Lane i becomes lane `source(i, lanes)` of the vector followed by its negative."""

    @intrinsic
    def shuffle(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            lanes = ir.VectorType(ir.IntType(32), vector.lanes)([source(i, vector.lanes) for i in range(vector.lanes)])
            return builder.shuffle_vector(arguments[0], builder.fneg(arguments[0]), lanes)

        return vector(vector), emit

    return shuffle


_real_parts, _imaginary_parts = _shuffle(lambda i, _: i & ~1), _shuffle(lambda i, _: i | 1)
times_i = _shuffle(lambda i, lanes: i - 1 if i % 2 else lanes + i + 1)


@inner
def times(a: Any, b: Any, is_complex: bool) -> Any:
    return _real_parts(a) * b + _imaginary_parts(a) * times_i(b) if is_complex else a * b
