"""Dense tensors, read where they lie unless they have holes or weights."""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np

from tnbayes.backend import Array, Stream, namespace, require_memory, to_numpy
from tnbayes.backend.threads import Workers
from tnbayes.decomposition.observations import Products, random_indices, sampled_fibres
from tnbayes.decomposition.stored import Sample, Stored, divide
from tnbayes.kernels import form_for
from tnbayes.tensor import multi_mode_dot
from tnbayes.tensor.sparse import Entries, SparseProducts
from tnbayes.tensor.tree import DimensionTree, memory_order


class Dense(Stored):
    """`tensors` is (B, ...), and `weights` broadcasts to that. Both are kept flat, in the tensors' order in memory."""

    def __init__(self, tensors: Array, weights: Array | None, workers: Workers) -> None:
        tensors, self._axes = memory_order(tensors)
        self._layout = tuple(tensors.shape[1 + mode] for mode in self._axes)

        def flat(array: Array) -> Array:
            return array.transpose(0, *(1 + mode for mode in self._axes)).reshape(len(tensors), -1)

        self._is_one_mask = len(tensors) == 1 and (weights is None or weights.dtype == bool)
        if weights is not None:
            weights = flat(weights)
        super().__init__(tensors.shape[1:], flat(tensors), weights, 0, workers)

    def products(self, width: int, free: tuple[int, ...]) -> Products:
        return DimensionTree(self.shaped(self.values), self._axes, width, free, self.workers)

    def weight_products(self, width: int, free: tuple[int, ...]) -> tuple[Products, float]:
        # A hole costs some five times what a cell of a dense pass does, and listing it as much as 400 columns.
        are_few = self._is_one_mask and (1 - self.n_observed[0] / self.values.size) * (5 + 400 / width) < 1.5
        if are_few and self._holes is not None:
            return SparseProducts(self._holes, 0, width, self.workers), float(1 / self.mean_weight[0])
        weights = self.xp.asarray(self.weights, dtype=self.dtype)
        return DimensionTree(self.shaped(weights), self._axes, width, free, self.workers), 0.0

    @cached_property
    def _holes(self) -> Entries | None:
        """The missing cells, with minus the others' weight; unless a slice is so empty that the two would cancel."""
        xp = self.xp
        stored = xp.unravel_index(xp.flatnonzero(self.weights == 0), self._layout)
        indices = xp.stack([stored[self._axes.index(mode)].astype(np.int32) for mode in range(len(self.shape))])
        holes = Entries(self.shape, indices, xp.full((1, indices.shape[1]), -1 / self.mean_weight[0], self.dtype))
        fullest = (
            int(xp.diff(slices.starts).max()) * size for slices, size in zip(holes.slices, self.shape, strict=True)
        )
        return holes if max(fullest) < 0.99 * self.values.size else None

    def residual(self, factors: list[Array]) -> Array:
        factors = [factors[mode] for mode in self._axes]
        return squared_residual(self.values, self.weights, self.scale, factors, self.workers)

    def unobserved(self) -> list[np.ndarray]:
        if self.weights is None:
            return [np.zeros((len(self), size), bool) for size in self.shape]
        seen, axes = self.shaped(self.weights > 0), set(range(1, len(self.shape) + 1))
        return [~to_numpy(seen.any(axis=tuple(axes - {axis}))) for axis in sorted(axes)]

    def fibres(self, mode: int, rank: int, tensors: slice) -> Array:
        fibres = self.xp.moveaxis(self.shaped(self.values[tensors]), 1 + mode, -1)
        if (indices := sampled_fibres(self.shape, mode, rank, self.xp)) is not None:
            fibres = fibres[:, *indices]
        out = self.xp.empty(fibres.shape, np.promote_types(self.dtype, np.float64))
        scale = self.xp.asarray(self.scale[tensors]).reshape(-1, *[1] * (fibres.ndim - 1))
        return self.xp.multiply(fibres, scale, out=out).reshape(len(out), -1, self.shape[mode])

    def fingerprint(self) -> list[Any]:
        return [self.values, self.weights, self._axes]

    def sample(self, n_steps: int, n_cells: int, stream: Stream) -> Sample:
        xp, size = self.xp, math.prod(self.shape)
        if n_cells >= size:
            cells = xp.tile(xp.arange(size), (n_steps, 1))
        else:
            cells = random_indices((size,), (n_steps, n_cells), stream, xp)[0]
        strides = {mode: math.prod(self._layout[at + 1 :]) for at, mode in enumerate(self._axes)}
        indices = xp.stack([cells // math.prod(self.shape[m + 1 :]) % n for m, n in enumerate(self.shape)])
        if self._axes != tuple(sorted(self._axes)):  # the same cells, whatever the order in memory
            cells = sum(index * strides[mode] for mode, index in enumerate(indices))
        b = xp.take(self.values, cells, axis=1)
        a = xp.ones_like(b) if self.weights is None else xp.take(self.weights, cells, axis=1)
        return Sample(indices, a / cells.shape[1], b / cells.shape[1], b if self.weights is None else divide(b, a))

    def split(self, share: float, stream: Stream) -> tuple[Stored, Stored]:
        require_memory(6 * self.values.nbytes, self.xp, "Holding cells out", "Use float32, or a part of the tensor.")
        held, tensors = stream.uniform((1, *self.shape), self.xp) < share, self.shaped(self.cells())
        weights = True if self.weights is None else self.shaped(self.weights)
        weights = weights > 0 if self._is_one_mask else weights * self.mean_weight[0]
        return Dense(tensors, weights * ~held, self.workers), Dense(tensors, weights * held, self.workers)

    def compress(self, bases: list[Array], core: Array, with_data: bool) -> Array:
        data = multi_mode_dot(self.shaped(self.values)[0], bases, transpose=True) * self.scale[0] if with_data else 0
        if self.weights is not None:
            core = multi_mode_dot(multi_mode_dot(core, bases) * self.shaped(self.weights)[0], bases, transpose=True)
        return core - data

    def shaped(self, flat: Array) -> Array:
        return flat.reshape(len(flat), *self._layout).transpose(0, *(1 + np.argsort(self._axes)).tolist())


def squared_residual(values: Array, weights: Array | None, scale: Any, factors: list[Array], workers: Workers) -> Array:
    """`Observations.residual` of contiguous `values` and `weights`, with the factors in their order in memory."""
    xp, layout = namespace(values), [factor.shape[1] for factor in factors]
    cut = min(range(1, len(layout)), key=lambda cut: math.prod(layout[:cut]) + 2 * math.prod(layout[cut:]))
    left, right = khatri_rao(factors[:cut]), khatri_rao(factors[cut:])
    shape = len(values), left.shape[1], right.shape[1]
    values, weights = values.reshape(shape), None if weights is None else weights.reshape(shape)
    scale, kernel = xp.asarray(scale, dtype=left.real.dtype), form_for("contractions", left)
    return kernel.squared_residual(values, weights, scale, left, right.transpose(0, 2, 1), workers)


def khatri_rao(factors: list[Array]) -> Array:
    """Of a batch of factors, (B, size, rank) each."""
    xp, (n, _, rank) = namespace(*factors), factors[0].shape

    def times(left: Array, right: Array) -> Array:
        out = xp.empty((n, left.shape[1], right.shape[1], rank), left.dtype)
        form_for("khatri_rao", out).khatri_rao(left, right, out)
        return out.reshape(n, -1, rank)

    return reduce(times, map(xp.ascontiguousarray, factors))
