"""The CP tensor: a weighted sum of outer products, held as its factors."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from numbers import Number
from operator import mul
from typing import Any, Self

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, Seed, Stream, as_float, move, namespace, require_memory, row_blocks, to_numpy
from tnbayes.tensor.products import khatri_rao, mode_operand


class CPTensor(tuple):
    """The pair `(weights, factors)` for `T[i, j, ...] = sum_r weights[r] factors[0][i, r] factors[1][j, r] ...`.

    `weights=None` means ones. `+`, `-`, scaling by a number, `inner`, `norm` and `entries` work on the factors alone.
    """

    __array_ufunc__ = None  # so that `numpy_scalar * cp` comes to __rmul__

    def __new__(cls, cp_tensor: Any) -> Self:
        try:
            weights, factors = cp_tensor
            factors = list(factors)
        except TypeError, ValueError:
            raise TypeError("A CP tensor is a pair (weights, factors); weights may be None.") from None
        factors = [as_float("factors", factor) for factor in factors]
        if not factors or any(factor.ndim != 2 or factor.shape[1] != factors[0].shape[1] for factor in factors):
            raise ValueError(
                f"factors must be matrices with one column per component, got shapes {[f.shape for f in factors]}."
            )
        rank, xp = checks.integer("rank", factors[0].shape[1]), namespace(weights, *factors)
        weights = xp.ones(rank, dtype=factors[0].dtype) if weights is None else as_float("weights", weights)
        if weights.shape != (rank,):
            raise ValueError(f"weights must have shape ({rank},), one per component; got {weights.shape}.")
        return super().__new__(cls, (xp.asarray(weights), [xp.asarray(factor) for factor in factors]))

    @property
    def weights(self) -> Array:
        return self[0]

    @property
    def factors(self) -> list[Array]:
        return self[1]

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    @property
    def ndim(self) -> int:
        return len(self.factors)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(self.weights.dtype, *(factor.dtype for factor in self.factors))

    def to_tensor(self) -> Array:
        """The dense tensor."""
        shape, (weights, factors) = self.shape, self
        n_bytes = math.prod(shape) * self.dtype.itemsize
        require_memory(n_bytes, namespace(weights), f"A dense tensor of shape {shape}", "Look up entries instead.")
        if self.ndim == 1:
            return factors[0] @ weights
        cut = min(range(1, self.ndim), key=lambda cut: math.prod(shape[:cut]) + math.prod(shape[cut:]))
        return (khatri_rao(factors[:cut], weights) @ khatri_rao(factors[cut:]).T).reshape(shape)

    def entries(self, indices: Any) -> Array:
        """The entries at `indices`, whose last axis holds one index per mode."""
        xp, indices = namespace(self.weights), to_numpy(indices)  # checked on the host: CuPy wraps bad indices
        if indices.dtype.kind not in "iu" or indices.shape[-1:] != (self.ndim,):
            raise ValueError(f"indices must be integers of shape (..., {self.ndim}), got shape {indices.shape}.")
        if np.any((indices >= self.shape) | (indices < np.negative(self.shape))):
            raise IndexError(f"indices must lie within the tensor's shape, {self.shape}.")
        flat = move(indices.reshape(-1, self.ndim), xp)
        values = xp.empty(len(flat), dtype=self.dtype)
        for rows in row_blocks(len(flat), self.rank, xp):
            values[rows] = math.prod(f[flat[rows, mode]] for mode, f in enumerate(self.factors)) @ self.weights
        return values.reshape(indices.shape[:-1])[()]

    def inner(self, other: Any) -> Array:
        """`sum(conj(self) * other)` for another CP tensor."""
        other = self._same_shape(other)
        return self._wide_inner(other).astype(np.result_type(self.dtype, other.dtype))

    def norm(self) -> Array:
        """The Frobenius norm."""
        xp = namespace(self.weights)
        return xp.sqrt(xp.maximum(self._wide_inner(self).real, 0)).astype(np.finfo(self.dtype).dtype)

    def _wide_inner(self, other: CPTensor) -> Array:
        """In double precision: components may cancel, and squares leave the range of float32."""
        pairs = zip(self.factors, other.factors, strict=True)
        grams = math.prod(_wide(mine).conj().T @ _wide(theirs) for mine, theirs in pairs)
        return self.weights.conj() @ grams @ other.weights

    def __add__(self, other: Any) -> CPTensor:
        if isinstance(other, int) and other == 0:  # the start value of sum()
            return self
        other = self._same_shape(other)
        xp = namespace(self.weights)
        factors = [xp.concatenate(pair, axis=1) for pair in zip(self.factors, other.factors, strict=True)]
        return CPTensor((xp.concatenate([self.weights, other.weights]), factors))

    def __mul__(self, scalar: Any) -> CPTensor:
        if not isinstance(scalar, Number) and getattr(scalar, "shape", None) != ():
            raise TypeError(f"A CP tensor can only be multiplied by a number, got {type(scalar).__name__}.")
        scalar = scalar.item() if isinstance(scalar, np.generic) else scalar  # keeps float32 from being promoted
        return CPTensor((self.weights * scalar, self.factors))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> CPTensor:
        return self * -1

    def __sub__(self, other: Any) -> CPTensor:
        return self + -CPTensor(other)

    def __truediv__(self, scalar: Any) -> CPTensor:
        return self * (1 / scalar)

    def __repr__(self) -> str:
        return f"CPTensor(shape={self.shape}, rank={self.rank}, dtype={self.dtype})"

    def _same_shape(self, other: Any) -> CPTensor:
        other = CPTensor(other)
        if other.shape != self.shape:
            raise ValueError(f"The CP tensors must have the same shape, got {self.shape} and {other.shape}.")
        return other


def _trusted(weights: Array, factors: list[Array]) -> CPTensor:
    """Without the checks, which cost as much as the arithmetic on small factors."""
    return tuple.__new__(CPTensor, (weights, factors))


def _wide(array: Array) -> Array:
    return array.astype(np.promote_types(array.dtype, np.float64), copy=False)


def cp_to_tensor(cp_tensor: Any) -> Array:
    """The dense tensor."""
    return CPTensor(cp_tensor).to_tensor()


def cp_norm(cp_tensor: Any) -> Array:
    """The Frobenius norm, from the factors' Gram matrices."""
    return CPTensor(cp_tensor).norm()


def cp_normalize(cp_tensor: Any) -> CPTensor:
    """The same tensor with columns of unit length and non-negative weights. A column of zeros gets weight 0."""
    weights, factors = CPTensor(cp_tensor)
    xp = namespace(weights)
    factors = [factors[0] * weights, *factors[1:]]
    norms = [xp.linalg.norm(_wide(factor), axis=0).astype(factor.real.dtype) for factor in factors]
    return CPTensor((math.prod(norms), [f / (norm + (norm == 0)) for f, norm in zip(factors, norms, strict=True)]))


def cp_flip_sign(cp_tensor: Any, mode: int = 0, func: Callable[..., Array] | None = None) -> CPTensor:
    """The same tensor with its signs moved into `mode`.

    The weights and, in every other mode, `func(factor, axis=0)` (by default the columns' means) become non-negative.
    """
    weights, factors = CPTensor(cp_tensor)
    xp, mode = namespace(weights), checks.mode(mode, len(factors))

    leans = [weights if m == mode else func(f, axis=0) if func else f.sum(axis=0) for m, f in enumerate(factors)]
    phases = [xp.sign(lean + (lean == 0)) for lean in leans]
    flipped = [f * (reduce(mul, phases) if m == mode else phases[m].conj()) for m, f in enumerate(factors)]
    return _trusted(xp.abs(weights), flipped)


def cp_mode_dot(cp_tensor: Any, matrix_or_vector: Array, mode: int, keep_dim: bool = False) -> CPTensor | Array:
    """The mode-n product, as a CP tensor. A vector removes the mode, unless `keep_dim` leaves it with size 1."""
    weights, factors = CPTensor(cp_tensor)
    mode = checks.mode(mode, len(factors))
    product = mode_operand(matrix_or_vector, mode, len(factors[mode])) @ factors[mode]
    if product.ndim == 2 or keep_dim:
        return CPTensor((weights, [*factors[:mode], product.reshape(-1, len(weights)), *factors[mode + 1 :]]))
    others = factors[:mode] + factors[mode + 1 :]
    return CPTensor((weights * product, others)) if others else weights @ product


def random_cp(
    shape: Sequence[int],
    rank: int,
    full: bool = False,
    orthogonal: bool = False,
    random_state: Seed = None,
    normalise_factors: bool = True,
    *,
    dtype: Any = np.float64,
) -> CPTensor | Array:
    """A CP tensor on the host, with factors uniform in (0, 1) or else `orthogonal`; `full` returns it dense."""
    rank, generator = checks.integer("rank", rank), np.random.default_rng(Stream.from_seed(random_state).key)
    factors = [generator.random((checks.integer("each size in shape", size), rank)) for size in shape]
    if orthogonal:
        if rank > min(shape):
            raise ValueError(f"Orthogonal factors need a rank of at most min(shape) = {min(shape)}, got {rank}.")
        factors = [np.linalg.qr(factor)[0] for factor in factors]
    if not factors:
        raise ValueError("shape must have at least one mode.")
    weights = np.ones(rank)
    for factor in factors if normalise_factors and not full else ():
        norms = np.sqrt(np.einsum("ir,ir->r", factor, factor))
        factor /= norms
        weights *= norms
    cp = CPTensor((weights.astype(dtype), [factor.astype(dtype, copy=False) for factor in factors]))
    return cp.to_tensor() if full else cp
