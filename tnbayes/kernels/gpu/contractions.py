"""`tnbayes.kernels.contractions`: large products by cuBLAS, and the passes that memory limits in one launch each."""

from typing import Any

from tnbayes.backend import Array, namespace, row_blocks
from tnbayes.backend.cuda import blocks, program
from tnbayes.backend.linalg import matmul
from tnbayes.kernels.contractions import empty

__all__ = ["contract_partial", "contract_tensor", "empty", "squared_residual", "sum_of_squares"]

_THREADS = 2**18  # that keep a large GPU's memory busy


def contract_tensor(tensors: Array, factor: Array, out: Array, workers: Any) -> None:
    n, before, _, after = tensors.shape
    if after == 1:
        matmul(tensors[..., 0], factor, out[:, :, 0])
    elif before == 1:
        matmul(tensors[:, 0].swapaxes(1, 2), factor, out[:, 0])
    elif n == 1 and after >= 16:
        matmul(tensors[0].swapaxes(1, 2), factor, out[0])
    else:
        _contract("contract_tensor", tensors, factor, out)


def contract_partial(partial: Array, factor: Array, out: Array, workers: Any) -> None:
    _contract("contract_partial", partial, factor, out)


def sum_of_squares(values: Array, workers: Any) -> Array:
    return _squares(namespace(values).ascontiguousarray(values), None, None, 0, None)


def squared_residual(
    values: Array, weights: Array | None, scale: Array, left: Array, right: Array, workers: Any
) -> Array:
    width, rows = values.shape[2], row_blocks(values.shape[1], len(left) * values.shape[2], namespace(values))
    return sum(_squares(values, weights, scale, part.start * width, matmul(left[:, part], right)) for part in rows)


def _contract(name: str, source: Array, factor: Array, out: Array) -> None:
    (_, before, size, after), rank, full = source.shape[:4], out.shape[3], 16 // out.itemsize
    wide = full if rank % full == 0 else 1
    n = out.size // wide
    warps = 1 if n >= _THREADS or size < 32 else 8 if 8 * n >= _THREADS or size < 256 else 32
    launch, block = program(namespace(out), __file__, T=out.dtype, Wide=wide, Warps=warps), max(256, 32 * warps)
    launch(name, blocks(n, block // warps), block, source, factor, before, size, after, rank // wide, n, out)


def _squares(values: Array, weights: Array | None, scale: Array | None, start: int, model: Array | None) -> Array:
    xp, cells = namespace(values), values if model is None else model
    count, n, stride = len(cells), cells.size // len(cells), values.size // len(values) * (len(values) > 1)
    out = xp.empty((count, min(blocks(n + 1, 4096), blocks(2048, count))))
    launch = program(xp, __file__, T=values.dtype, Wide=1, Warps=1)
    launch("squares", out.shape, 256, values, weights, scale, stride, start, model, n, out)
    return out.sum(axis=1)
