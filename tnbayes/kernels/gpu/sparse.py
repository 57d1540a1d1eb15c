"""`tnbayes.kernels.sparse`, over tiles of equally many entries, so that long and short slices cost alike."""

from typing import Any

from tnbayes.backend import Array, namespace
from tnbayes.backend.cuda import blocks, program
from tnbayes.kernels.sparse import group

__all__ = ["group", "mttkrp", "squared_residual"]

_THREADS = 2**20  # a few for each place on a large GPU


def mttkrp(starts: Array, rows: Array, values: Array, table: Array, out: Array, workers: Any) -> None:
    xp, (n, n_modes), (size, rank), full = namespace(table), rows.shape, out.shape, 16 // out.itemsize
    wide = full if rank % full == 0 else 1
    packs, launch = rank // wide, program(xp, __file__, T=out.dtype, Wide=wide, Modes=n_modes)
    height = 32 * blocks(n * packs + 1, 32 * _THREADS)
    sums, grid = xp.empty((n // height + 1 + size, rank), dtype=out.dtype), blocks((n // height + 1) * packs, 128)
    launch("tile_sums", grid, 128, starts, size, rows, values, n, table, packs, height, sums)
    launch("add_tiles", blocks(out.size, 64), 64, starts, size, sums, rank, height, out)


def squared_residual(rows: Array, values: Array, base: float, scale: float, table: Array, workers: Any) -> Array:
    xp, (order, n) = namespace(table), rows.shape
    out, launch = (
        xp.empty((2, min(4096, blocks(n + 1, 32)))),
        program(xp, __file__, T=values.dtype, Wide=1, Modes=order - 1),
    )
    entries = rows, values, n, len(values) - 1, float(base), float(scale)
    launch("squared_residual", out.shape[1], 256, *entries, xp.ascontiguousarray(table), table.shape[1], out)
    return out.sum(axis=1)
