"""`tnbayes.kernels.banded` as a left-looking Cholesky factorisation within the band, in panels one vector high."""

import math

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.banded import jitter
from tnbayes.kernels.cpu.jit import brief_kernel, inner, kernel
from tnbayes.kernels.cpu.products import negative_panel_product
from tnbayes.kernels.cpu.simd import aligned_empty, full, lanes_of, load, padded, store, total


def factorise(band: Array, right: Array, priors: Array, present: Array = None) -> tuple[Array, Array, Array]:
    (n_priors, rank, dim, _), width = priors.shape, band.shape[2]
    size = padded(rank, np.float64)
    # Row (i, r) of U starts at column (i, 0). One vector of padding keeps rows from evicting each other from the cache.
    root = aligned_empty((n_priors, dim, size, width * size + padded(1, np.float64)), np.float64)
    half, evidence = np.empty((n_priors, dim, rank)), np.empty(n_priors)
    system = band.astype(np.float64, copy=False), right.astype(np.float64, copy=False), np.ascontiguousarray(priors)
    present = np.zeros((dim, rank)) if present is None else np.ascontiguousarray(present)
    rest = np.empty((dim + width) * size)  # what the forward substitution has left of the right side
    for boost in (1, 30, 1e3, 3e4):  # with nearly no noise, rounding can outweigh the usual jitter
        _factorise(*system, present, boost * jitter(band.dtype), rest, root, half, evidence)
        if math.isfinite(sum(evidence.tolist())):
            break
    return root, half, evidence


def substitute(root: Array, half: Array) -> Array:
    dim, size, length = root.shape
    solution = np.zeros(dim * size + length)
    _substitute(root, half, solution)
    return solution[: dim * size].reshape(dim, size)[:, : half.shape[1]]


@kernel
def _factorise(
    band: Array,
    right: Array,
    priors: Array,
    present: Array,
    jitter: float,
    rest: Array,
    root: Array,
    half: Array,
    evidence: Array,
) -> None:
    (n_priors, rank, dim, reach), size, width, lanes = priors.shape, root.shape[2], band.shape[2], lanes_of(root)
    for h in range(n_priors):
        rest[:], energy = 0, 0.0
        for i in range(dim):
            for r in range(rank):
                pull = priors[h, r, i, 0] * present[i, r]
                for j in range(1, reach):
                    pull += priors[h, r, i, j] * present[i + j, r] if i + j < dim else 0
                    pull += priors[h, r, i - j, j] * present[i - j, r] if j <= i else 0
                rest[i * size + r], energy = right[i, r] - pull, energy + pull * present[i, r]
        evidence[h] = -0.5 * energy
        for i in range(dim):
            u, used = root[h, i], min(width, dim - i)
            for r in range(size):
                for j in range(used):
                    for s in range(0, size, lanes):
                        store(u, (r, j * size + s), load(band, (i, r, j, s)))
                u[r, r] = u[r, r] * (1 + jitter) if r < rank else 1
                for j in range(min(reach, used) if r < rank else 0):
                    u[r, j * size + r] += priors[h, r, i, j]
            for r in range(0, size, lanes):
                for back in range(min(width, i + 1)):  # earlier block rows, and the finished part of this one
                    above, end = root[h, i - back, : rank if back else r, back * size + r :], min(used, width - back)
                    negative_panel_product(above[:, :lanes].T, above, u[r:, r : end * size], True)
                evidence[h] += _panel(u, r, min(r + lanes, rank), used * size, rest[i * size :], half[h, i])


@inner
def _panel(u: Array, start: int, stop: int, length: int, rest: Array, half: Array) -> float:
    """Finish rows `start:stop` of a block row and their forward substitution. Returns their part of the evidence."""
    squares, determinant = 0.0, 1.0
    for r in range(start, stop):
        pivot = u[r, r]
        for above in range(start, r):
            pivot -= u[above, r] * u[above, r]
        inverse = 1 / math.sqrt(pivot)
        half[r] = solved = rest[r] * inverse
        for s in range(start, length, lanes_of(u)):
            row = load(u, (r, s))
            for above in range(start, r):
                row -= u[above, r] * load(u, (above, s))
            row *= inverse
            store(u, (r, s), row)
            store(rest, s, load(rest, s) - row * solved)
        squares, determinant = squares + solved * solved, determinant * inverse
    return 0.5 * squares + math.log(determinant)


@brief_kernel
def _substitute(root: Array, half: Array, solution: Array) -> None:
    (dim, size, length), lanes = root.shape, lanes_of(root)
    for i in range(dim - 1, -1, -1):
        for r in range(half.shape[1] - 1, -1, -1):
            known = full(root, 0)  # entries left of the diagonal meet parts of the solution that are still 0
            for s in range(min(length - lanes, (dim - i) * size) - lanes, r - r % lanes - 1, -lanes):
                known += load(root, (i, r, s)) * load(solution, i * size + s)
            solution[i * size + r] = (half[i, r] - total(known)) / root[i, r, r]
