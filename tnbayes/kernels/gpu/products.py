"""Matrix products that a CUDA graph can hold. CuPy refuses to capture a call to cuBLAS."""

import math

from tnbayes.backend import Array, namespace
from tnbayes.backend.cuda import blocks, program

_PROCESSORS = 128  # of a large GPU. Asking the card would make the order of sums depend on it
_LARGE = 2**28  # multiply-adds, above which large tiles pay


class Product:
    """Calling it writes `left @ right` to `out`, for stacks of matrices with any strides and under 2^31 values each.

    Attributes:
        out: (parts, stack, rows, columns). With `split`, a long inner axis is cut into parts, for the reader to add.
    """

    def __init__(self, left: Array, right: Array, *, split: bool = False) -> None:
        xp, (stack, m, k), n = namespace(left), left.shape, right.shape[2]
        rows, columns, warps, depth, span = tiling(stack, m, n, k, left.itemsize, split)
        self.out = xp.empty((blocks(k, span), stack, m, n), dtype=left.dtype)
        names = "LeftZ", "LeftM", "LeftK", "RightZ", "RightK", "RightN"
        sizes = {name: step // left.itemsize for name, step in zip(names, left.strides + right.strides, strict=True)}
        sizes |= {"M": m, "N": n, "K": k, "Rows": rows, "Columns": columns, "Warps": warps, "Depth": depth}
        sizes |= {"LeftPack": _pack(left, m, left.strides[::2]), "RightPack": _pack(right, n, right.strides[:2])}
        self._launch = program(xp, __file__, T=left.dtype, Span=span, **sizes)
        grid = blocks(m, warps * rows) * blocks(n, 32 * columns), stack, len(self.out)
        self._arguments = "product", grid, 32 * warps, _start(left), _start(right), self.out

    def __call__(self) -> None:
        self._launch(*self._arguments)


def tiling(stack: int, m: int, n: int, k: int, itemsize: int, split: bool) -> tuple[int, int, int, int, int]:
    """A thread's rows and columns, a block's warps, and how much of the inner axis a step and a block take."""
    if stack * m * n * k > _LARGE and n > 64:
        rows, columns, deepest = min(8, 10, key=lambda rows: -m % rows), min(32 // itemsize, 4 if n <= 128 else 8), 10
    else:
        rows, columns, deepest = 4, 1 if n <= 32 else 2, 104 // itemsize
    warps = blocks(blocks(m, blocks(m, min(64, 8 * rows) // rows * rows)), rows)
    tiles = stack * blocks(m, warps * rows) * blocks(n, 32 * columns)
    span = blocks(k, max(1, min(16 // warps * _PROCESSORS // tiles, k // 32))) if split else k
    return rows, columns, warps, blocks(span, blocks(span, deepest)), span


def _pack(matrices: Array, length: int, other_strides: tuple[int, ...]) -> int:
    """How many neighbouring values one aligned copy can take, along the outer axis that has this length."""
    is_aligned = math.gcd(matrices.data.ptr, length * matrices.itemsize, *other_strides) % 16 == 0
    return 16 // matrices.itemsize if is_aligned and matrices.itemsize in matrices.strides[1:] else 1


def _start(matrices: Array) -> Array:
    return matrices[0, 0, :1]
