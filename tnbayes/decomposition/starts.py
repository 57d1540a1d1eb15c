"""Where a fit starts."""

import math
from typing import NamedTuple

import numpy as np

from tnbayes.backend import Array, Stream, move, namespace, require_memory, row_blocks, to_numpy
from tnbayes.decomposition.observations import SKETCH, Observations
from tnbayes.decomposition.settings import Settings

_OVERSAMPLING = 8


class Start(NamedTuple):
    """The first factors of a batch of fits, for data of norm 1."""

    factors: list[Array]  # (fits, size, rank) for each mode
    units: np.ndarray  # (N, fits), on the host: a factor times this is in the user's units
    unobserved: list[np.ndarray]  # as `Observations.unobserved`

    def ridges(self, data: Observations, settings: Settings) -> np.ndarray:
        """`l2_reg` in the solvers' units, (N, fits)."""
        return (np.sqrt(settings.l2_reg)[:, None] * self.units / data.units) ** 2 / data.mean_weight


def make_start(data: Observations, settings: Settings) -> Start:
    """`init` for each tensor; or for one tensor, `init` and then random starts."""
    xp, n, rank, free = data.xp, len(data) * settings.n_starts, settings.rank, settings.free
    by_row = rank + 1 if data.is_weighted and settings.solver == "als" else 0
    n_bytes = n * rank * (sum(data.shape) * (8 + by_row) + rank * len(data.shape)) * data.dtype.itemsize
    require_memory(n_bytes, xp, f"A fit of rank {rank} to shape {data.shape}", "Lower rank or n_starts.")
    factors = [xp.empty((n, size, rank), data.dtype) for size in data.shape]
    units, carrier = np.ones((len(factors), n)), (free or (0,))[0]
    for mode, factor in enumerate(factors if settings.n_starts > settings.is_warm else ()):
        factor[...] = random_columns(settings.n_starts, data, settings, mode, settings.stream)
    if settings.is_warm:
        units[:] = _copy_given(factors, data, settings, carrier)
    else:
        if settings.init == "svd":
            _start_from_svd(factors, data, settings)
        units[list(free) or 0] = data.units ** (1 / max(1, len(free)))
        factors[carrier] /= rank  # a start that is too large would be cut to zero by a constraint
    unobserved = data.unobserved()
    for mode in free:
        if mode in settings.non_negative:
            factors[mode] = xp.abs(factors[mode])
        if unobserved[mode].any():
            factors[mode] *= xp.asarray(~unobserved[mode])[:, :, None]
    if not settings.is_warm:
        for mode in settings.fixed_modes:  # all starts share it
            factors[mode][len(data) :] = factors[mode][:1]
    return Start(factors, units, unobserved)


def random_columns(n: int, data: Observations, settings: Settings, mode: int, stream: Stream) -> Array:
    """(n, size, rank): uniform in (0, 1), then scaled to unit length."""
    xp, shape = data.xp, (n, data.shape[mode], settings.rank)
    draw = stream.at(purpose=1, chain=mode).uniform
    source = np if math.prod(shape) < 2**16 else xp  # the same values either way
    columns = move(draw(shape, source), xp)
    if data.dtype.kind == "c":
        columns = columns + 1j * (move(draw(shape, source, start=2**40), xp) - 0.5)
    return (columns / xp.linalg.norm(columns, axis=1, keepdims=True)).astype(data.dtype)


def _copy_given(factors: list[Array], data: Observations, settings: Settings, carrier: int) -> np.ndarray:
    """Write the user's start into the first fit of each tensor, and its fixed factors into all. Returns the units."""
    xp, wide = data.xp, np.promote_types(data.dtype, np.float64)
    given = [move(factor, xp, wide) for factor in settings.init.factors]
    last = (settings.free or (0,))[-1]
    given[last] = given[last] * move(settings.init.weights, xp, wide)
    sizes = to_numpy(xp.stack([xp.linalg.norm(factor, axis=0) for factor in given]))
    if not np.isfinite(sizes).all():
        raise ValueError("init holds NaN or infinite values.")
    units = np.repeat(np.where(sizes.any(axis=1), sizes.max(axis=1), 1)[:, None], len(data), axis=1)
    divisors = units.copy()
    units[carrier] *= data.units / units.prod(axis=0)
    # A start in other units than the data's is brought to their scale; the first update would do so only roughly.
    size = np.linalg.norm(sizes.prod(axis=0)) / data.units
    keep = ((size > 1e-3) & (size < 1e3)) | (settings.loss == "bernoulli") | (not settings.n_iter_max * settings.free)
    divisors[carrier] = np.where(keep, units[carrier], divisors[carrier])
    for mode, factor in enumerate(factors):
        fits = slice(None if mode in settings.fixed_modes else len(data))
        factor[fits] = given[mode] / xp.asarray(divisors[mode])[:, None, None]
    return units


def _start_from_svd(factors: list[Array], data: Observations, settings: Settings) -> None:
    """Write singular vectors into the first fit of each tensor."""
    modes = list(range(len(factors)))
    if settings.n_iter_max and settings.free and settings.is_solved_exactly(first := settings.free[0]):
        modes.remove(first)  # its start does not matter
        factors[first][: len(data)] = data.shape[first] ** -0.5

    def fill(tensors: slice) -> None:
        for mode in modes:
            fibres = data.fibres(mode, settings.rank, tensors)
            _set_singular_vectors(factors[mode][tensors], fibres)

    data.workers.map(fill, row_blocks(len(data), data.n_stored, data.xp))


def _set_singular_vectors(factor: Array, fibres: Array) -> None:
    """Replace the first columns by the fibres' leading singular vectors, as many as they have."""
    xp, (_, size, rank) = namespace(factor), factor.shape
    columns, width, basis = fibres.transpose(0, 2, 1), rank + _OVERSAMPLING, None
    if min(columns.shape[1:]) > max(3 * width, 100):  # subspace iteration (Halko, Martinsson and Tropp 2011)
        basis = move(SKETCH.uniform((size, width)) - 0.5, xp)
        for _ in range(2):
            basis = xp.linalg.qr(columns @ (fibres.conj() @ basis))[0]
        fibres = fibres @ basis.conj()
    is_tall = basis is None and size > fibres.shape[1]  # the smaller Gram matrix then gives the right vectors
    gram = fibres.conj() @ columns if is_tall else fibres.transpose(0, 2, 1) @ fibres.conj()
    squares, vectors = xp.linalg.eigh(gram)
    squares, vectors = squares[:, ::-1][:, None, :rank], vectors[:, :, ::-1][:, :, :rank]
    if is_tall:
        vectors = columns @ (vectors / xp.sqrt(xp.maximum(squares, 1e-200)))
    elif basis is not None:
        vectors = basis @ vectors
    lean = (vectors * (2 + xp.sqrt(xp.arange(size) / size))[:, None]).sum(axis=1, keepdims=True)
    vectors = vectors * xp.sign(lean + (lean == 0)).conj()  # libraries differ in the signs that they pick
    first = factor[:, :, : vectors.shape[2]]
    first[...] = xp.where(squares > 1e-11 * squares[:, :, :1], vectors, first)
