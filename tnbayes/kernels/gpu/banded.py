"""`tnbayes.kernels.banded`, with one launch for each panel of 32 rows. A band of width 1 is d separate systems."""

import math

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.backend.cuda import blocks, program
from tnbayes.kernels.banded import jitter


def factorise(band: Array, right: Array, priors: Array, present: Array = None) -> tuple[Array, Array, Array]:
    xp, (n_priors, rank, dim, reach), width = namespace(band), priors.shape, band.shape[2]
    systems, length = (dim, rank) if width == 1 else (1, dim * rank)
    panels = blocks(length, 32)
    tiles = min(panels, blocks(width * rank + 32 - math.gcd(rank, 32), 32))
    root = xp.empty((n_priors, systems, 32 * panels, 32 * tiles))
    half, evidence = xp.empty((n_priors, dim, rank)), xp.empty((n_priors, dim * rank))
    system = xp.ascontiguousarray(band), xp.ascontiguousarray(right), xp.ascontiguousarray(priors, dtype=np.float64)
    present = None if present is None else xp.ascontiguousarray(present)
    sizes, launch = (dim, rank, band.shape[1], width, reach, length), program(xp, __file__, T=band.dtype)
    grid, share = (n_priors * systems, tiles), jitter(band.dtype)
    for panel in range(panels):
        launch("factorise", grid, 256, *system, present, *sizes, share, panel, root, half, evidence)
    return root, half, evidence.sum(axis=1)


def substitute(root: Array, half: Array) -> Array:
    xp, (systems, _, columns) = namespace(root), root.shape
    solution, arrays = xp.empty(half.shape), (xp.ascontiguousarray(root), xp.ascontiguousarray(half))
    launch = program(xp, __file__, T=root.dtype)
    launch("substitute", systems, 1024, *arrays, half.size // systems, columns // 32, solution)
    return solution
