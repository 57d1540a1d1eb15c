"""The tensor-variate Gaussian (equations 6, 7 and 10 of the BTN paper)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, Seed, Stream, as_float, move, namespace, require_memory
from tnbayes.backend.linalg import cholesky, solve_lower
from tnbayes.tensor import CPTensor, mode_dot


class TensorNormal:
    """A Gaussian tensor X with `X.ravel() ~ N(mean.ravel(), kron(*covariances))`. That matrix is never formed.

    Args:
        mean: a dense tensor of any order, or a CP tensor.
        covariances: one per mode: a positive definite matrix, or a vector of variances for a diagonal one.
    """

    def __init__(self, mean: Any, covariances: Sequence[Array]) -> None:
        is_cp = hasattr(mean, "factors") or (isinstance(mean, tuple) and len(mean) == 2 and _holds_factors(mean[1]))
        self.mean = CPTensor(mean) if is_cp else as_float("mean", mean)
        self.shape: tuple[int, ...] = self.mean.shape
        if len(covariances) != len(self.shape) or not self.shape:
            raise ValueError(f"covariances must hold one per mode of the mean {self.shape}, got {len(covariances)}.")
        parts = [self.mean.weights, *self.mean.factors] if is_cp else [self.mean]
        xp = namespace(*parts)
        if self.mean.dtype.kind == "c" or not all(xp.isfinite(part).all() for part in parts):
            raise ValueError("mean must be real and finite.")
        self.covariances = [move(as_float("covariances", covariance), xp) for covariance in covariances]
        self._roots = [
            _root(covariance, mode, self.shape[mode]).astype(self.mean.dtype)
            for mode, covariance in enumerate(self.covariances)
        ]

    def sample(self, n: int = 1, random_state: Seed = None) -> Array:
        """`n` draws, stacked along a new first axis: the mean plus white noise times each mode's Cholesky factor."""
        xp, shape = namespace(*self._roots), (checks.integer("n", n), *self.shape)
        require_memory(24 * math.prod(shape), xp, f"Drawing {n} tensors of shape {self.shape}", "Draw fewer at once.")
        noise = Stream.from_seed(random_state).normal(shape, xp, dtype=self.mean.dtype)
        return _dense(self.mean) + _transform(noise, self._roots)

    def log_prob(self, x: Array) -> Array:
        """The log density of a tensor, or of each in a stack with any leading axes."""
        x = as_float("x", x)
        if x.shape[-len(self.shape) :] != self.shape:
            raise ValueError(f"The shape of x must end in {self.shape}, got {x.shape}.")
        white = _transform(move(x, namespace(*self._roots)) - _dense(self.mean), self._inverse_roots())
        distance = (white**2).sum(axis=tuple(range(-len(self.shape), 0)))
        log_prob = -0.5 * (distance + self._log_det() + math.prod(self.shape) * math.log(2 * math.pi))
        return log_prob if namespace(x) is namespace(log_prob) else move(log_prob, namespace(x))

    def entropy(self) -> Array:
        """The differential entropy, in nats."""
        return 0.5 * (self._log_det() + math.prod(self.shape) * math.log(2 * math.pi * math.e))

    def __repr__(self) -> str:
        return f"TensorNormal(shape={self.shape})"

    def _inverse_roots(self) -> list[Array]:
        xp = namespace(*self._roots)
        return [1 / r if r.ndim == 1 else solve_lower(r, xp.eye(len(r), dtype=r.dtype)) for r in self._roots]

    def _log_det(self) -> Array:
        xp = namespace(*self._roots)
        logs = (xp.log(root if root.ndim == 1 else xp.diagonal(root)).mean() for root in self._roots)
        return 2.0 * math.prod(self.shape) * sum(logs)


def kl_divergence(q: TensorNormal, p: TensorNormal) -> Array:
    """KL(q || p) in closed form. If both means are CP tensors, no dense tensor is built."""
    if not (isinstance(q, TensorNormal) and isinstance(p, TensorNormal)):
        raise TypeError(f"q and p must be TensorNormal, got {type(q).__name__} and {type(p).__name__}.")
    if q.shape != p.shape:
        raise ValueError(f"q and p must have the same shape, got {q.shape} and {p.shape}.")
    whiteners = p._inverse_roots()
    # tr(Sp^-1 Sq) is a product over modes of |Lp^-1 Lq|^2. A diagonal Lq scales the columns of Lp^-1.
    trace = math.prod(
        ((whitener * root if root.ndim == 1 else _times(whitener, root, -2)) ** 2).sum()
        for whitener, root in zip(whiteners, q._roots, strict=True)
    )
    if isinstance(q.mean, CPTensor) and isinstance(p.mean, CPTensor):
        weights, factors = q.mean - p.mean
        distance = CPTensor((weights, [_times(w, f, -2) for w, f in zip(whiteners, factors, strict=True)])).norm() ** 2
    else:
        distance = (_transform(_dense(q.mean) - _dense(p.mean), whiteners) ** 2).sum()
    return 0.5 * (trace + distance - float(math.prod(q.shape)) + p._log_det() - q._log_det())


def _holds_factors(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(getattr(factor, "ndim", 0) == 2 for factor in value)


def _root(covariance: Array, mode: int, size: int) -> Array:
    """The Cholesky factor of a mode's covariance; for a diagonal one, the standard deviations."""
    xp, name = namespace(covariance), f"covariances[{mode}]"
    if covariance.shape not in ((size,), (size, size)):
        raise ValueError(f"{name} must have shape ({size},) or ({size}, {size}), got {covariance.shape}.")
    if covariance.dtype.kind == "c" or not xp.isfinite(covariance).all():
        raise ValueError(f"{name} must be real and finite.")
    variances = covariance if covariance.ndim == 1 else xp.diagonal(covariance)
    if not (variances > 0).all():
        raise ValueError(f"{name} is not positive definite: every variance must be above 0.")
    deviations = xp.sqrt(variances)
    if covariance.ndim == 1:
        return deviations
    rounding = math.sqrt(np.finfo(covariance.dtype).eps) * deviations[:, None] * deviations
    if (xp.abs(covariance - covariance.T) > rounding).any():
        raise ValueError(f"{name} is not symmetric, so not a positive definite covariance.")
    root = cholesky(covariance)
    if root is None:
        raise ValueError(f"{name} is not positive definite. If it is only singular, add a little to its diagonal.")
    return root


def _dense(mean: Any) -> Array:
    return mean.to_tensor() if isinstance(mean, CPTensor) else mean


def _times(matrix: Array, tensor: Array, axis: int) -> Array:
    """The product along a negative axis with a matrix, or with a diagonal matrix given as a vector."""
    return mode_dot(tensor, matrix, axis) if matrix.ndim == 2 else tensor * matrix.reshape(-1, *[1] * (-axis - 1))


def _transform(tensor: Array, matrices: Sequence[Array]) -> Array:
    """The product with one matrix along each of the tensor's last axes."""
    for axis, matrix in enumerate(matrices, -len(matrices)):
        tensor = _times(matrix, tensor, axis)
    return tensor
