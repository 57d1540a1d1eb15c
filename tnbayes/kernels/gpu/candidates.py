"""`tnbayes.kernels.candidates`. The design is written out, a block of rows at a time, for cuBLAS to square."""

import numpy as np

from tnbayes.backend import Array, move, namespace, row_blocks
from tnbayes.backend.cuda import Program, blocks, program
from tnbayes.backend.linalg import matmul
from tnbayes.kernels.normal_equations import Rows


def mode_products(features: Array, factors: Array, skip: int = -1) -> Array:
    xp, dtype = namespace(factors), factors.dtype
    out = xp.empty((len(features), factors.shape[2]), dtype=dtype)
    arrays = _real(features.astype(dtype, copy=False)), _real(factors)
    _program(out)("mode_products", blocks(out.size, 256), 256, *arrays, len(out), *factors.shape, skip, _real(out))
    return out


def column_products(rows: Rows, tables: Array, skip: int, shard: slice, out: Array) -> None:
    out, table = out[shard], (rows.slot[shard], rows.t[shard], move(rows.order, namespace(out), np.int64))
    sizes, grid = (len(out), len(rows.order)), blocks(out.size, 256)
    launch = _program(out, int(rows.order.max()))
    launch("column_products", grid, 256, *table, *sizes, _real(tables), out.size // len(out), skip, _real(out))


def gram(rows: Rows, own: Array, features: Array, others: Array, y: Array, weights: Array) -> Array:
    xp, (_, n_candidates, rank), dim, parts = (
        namespace(own),
        others.shape,
        features.shape[1],
        own.itemsize // y.itemsize,
    )
    size, functions = parts * (dim * rank + 1), 2 if dim <= 2 else 8
    sums = xp.zeros((size, size))
    for block in row_blocks(len(y), blocks(size, 4), xp):
        n = block.stop - block.start
        count = blocks(n, max(1024, 16 * size))  # products, which cuBLAS runs side by side
        design = xp.empty((count * blocks(n, count), size), dtype=y.dtype)
        design[n:] = 0
        table = rows.slot[block], rows.t[block], n
        arrays = map(_real, (own, features, others[block], y[block], weights[block]))
        grid = blocks(n * rank, 256), blocks(dim, functions)
        _program(own, int(rows.order[0]), functions)(
            "design", grid, 256, *table, *arrays, dim, n_candidates, rank, design
        )
        design = design.reshape(count, -1, size)
        sums += matmul(design.swapaxes(1, 2), design).sum(axis=0, dtype=np.float64)
    return xp.ascontiguousarray(sums[: size - parts + 1, : size - parts + 1])


def _program(out: Array, order: int = 1, functions: int = 2) -> Program:
    real = np.finfo(out.dtype).dtype
    return program(
        namespace(out), __file__, T=real, Parts=out.itemsize // real.itemsize, Order=order, Functions=functions
    )


def _real(array: Array) -> Array:
    return namespace(array).ascontiguousarray(array).view(np.finfo(array.dtype).dtype)
