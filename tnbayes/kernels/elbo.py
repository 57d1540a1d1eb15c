"""The variational step under Gaussian noise: the gradient of the negative ELBO on a batch, then Adam.

The model is `f(x) = b + sum_r c_r prod_p phi_p . W[p, :, r]`, with independent Gaussian weights
`W = prior mean + shift + sqrt(variance) * noise`. Per row of a batch of B, the loss is

    noise_precision / (2 B) * sum_n w_n E (y_n - f(x_n))^2  +  kl_weight * (KL(q || prior) + |c|^2 / 2)

P is the number of columns, d the local dimension, R the rank and M the mean rank.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from tnbayes.backend import Array, Stream, move, namespace
from tnbayes.backend.threads import Workers
from tnbayes.kernels import form
from tnbayes.kernels.formulas import adam, multiply_moments, multiply_moments_back


class Parameters(NamedTuple):
    """Views into one flat vector. Each family leaves the other's fields empty."""

    flat: Array
    intercept: Array  # (1,), b
    weights: Array  # (R,), c
    # Mean field
    shift: Array  # (P, d, R)
    log_variance: Array  # (P, d, R)
    # Structured: the shift is a CP tensor (equation 8 of the BTN paper), the variance an outer product (remark 2).
    column_factor: Array  # (P, M)
    basis_factor: Array  # (d, M)
    component_factor: Array  # (M, R)
    column_log_variance: Array  # (P,)
    basis_log_variance: Array  # (d,)
    component_log_variance: Array  # (R,)

    @classmethod
    def zeros(cls, shape: tuple[int, int, int], mean_rank: int | None, dtype: Any) -> Self:
        """Parameters on the host for weights of shape (P, d, R). `mean_rank=None` is the mean field."""
        (p, d, r), m = shape, mean_rank
        dense = [shape, shape] if m is None else [(0, 0, 0)] * 2
        structured = [(0, 0)] * 3 + [(0,)] * 3 if m is None else [(p, m), (d, m), (m, r), (p,), (d,), (r,)]
        shapes = [(1,), (r,), *dense, *structured]
        return cls._view(np.zeros(sum(map(math.prod, shapes)), dtype), shapes)

    def like(self, flat: Array) -> Self:
        """The same views into another vector."""
        return self._view(flat, [view.shape for view in self[1:]])

    @classmethod
    def _view(cls, flat: Array, shapes: list) -> Self:
        ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
        return cls(flat, *(flat[ends[i] : ends[i + 1]].reshape(shape) for i, shape in enumerate(shapes)))

    def dense(self) -> tuple[Array, Array]:
        """The shift and the variance of every weight, each (P, d, R)."""
        xp = namespace(self.flat)
        if self.shift.size:
            return self.shift, xp.exp(self.log_variance)
        shift = (self.column_factor[:, None] * self.basis_factor) @ self.component_factor
        rows = xp.exp(self.column_log_variance[:, None, None] + self.basis_log_variance[:, None])
        return shift, rows * xp.exp(self.component_log_variance)


class Objective(NamedTuple):
    features: Array  # (N, P, d)
    targets: Array  # (N,)
    row_weights: Array  # (N,)
    prior_mean: Array  # (P, d): every component has the same prior
    prior_precision: Array  # (P, d)
    noise_precision: float
    kl_weight: float


def function_moments(features: Array, mean: Array, variance: Array, weights: Array) -> tuple[Array, Array]:
    """The exact mean and variance of f - b at each row of `features`, (n, P, d), for weights of shape (P, d, R)."""
    product, spread = weights, 0.0
    for p in range(len(mean)):
        phi = features[:, p]
        product, spread = multiply_moments(product, spread, phi @ mean[p], (phi * phi) @ variance[p])
    return product.sum(axis=1), namespace(features).sum(spread, axis=1)


def gradient(q: Parameters, objective: Objective, rows: Array, out: Parameters, noise: Array | None = None) -> Array:
    """Write the loss's gradient on a batch of rows to `out`, and return the batch's weighted squared error.

    The expectation is exact. With `noise`, standard normal and (P, d, R), it is the paper's one-sample estimate.
    """
    xp, (shift, variance) = namespace(q.flat), q.dense()
    mean, phi = objective.prior_mean[:, :, None] + shift, objective.features[rows].transpose(1, 0, 2)
    if noise is None:
        squares = phi * phi
        mu, v = phi @ mean, squares @ variance
    else:
        deviation = xp.sqrt(variance) * noise
        mu = phi @ (mean + deviation)
        v = xp.zeros_like(mu)

    prefixes = [(q.weights, xp.zeros_like(q.weights))]
    for p in range(len(mu)):
        prefixes.append(multiply_moments(*prefixes[p], mu[p], v[p]))
    product, spread = prefixes.pop()
    residual, row_weights = product.sum(axis=1) + q.intercept - objective.targets[rows], objective.row_weights[rows]
    scale = (row_weights * (objective.noise_precision / len(rows)))[:, None]
    d_product, d_spread = scale * residual[:, None], 0.5 * scale
    out.intercept[...] = d_product.sum()
    for p in reversed(range(len(mu))):  # mu and v become their gradients
        d_product, d_spread, mu[p], v[p] = multiply_moments_back(*prefixes[p], mu[p], v[p], d_product, d_spread)
    out.weights[...] = d_product.sum(axis=0) + objective.kl_weight * q.weights

    d_shift = phi.transpose(0, 2, 1) @ mu
    d_log_variance = variance * (squares.transpose(0, 2, 1) @ v) if noise is None else 0.5 * deviation * d_shift
    precision = objective.prior_precision[:, :, None]
    d_shift += objective.kl_weight * precision * shift
    d_log_variance += 0.5 * objective.kl_weight * (precision * variance - 1)
    _pull_back(q, d_shift, d_log_variance, out)
    return (row_weights * (residual * residual + spread.sum(axis=1))).sum()


def _pull_back(q: Parameters, d_shift: Array, d_log_variance: Array, out: Parameters) -> None:
    """The chain rule through `Parameters.dense`."""
    if q.shift.size:
        out.shift[...], out.log_variance[...] = d_shift, d_log_variance
        return
    pairs, d_pairs = q.column_factor[:, None] * q.basis_factor, d_shift @ q.component_factor.T
    out.component_factor[...] = pairs.reshape(-1, pairs.shape[2]).T @ d_shift.reshape(-1, d_shift.shape[2])
    out.column_factor[...] = (d_pairs * q.basis_factor).sum(axis=1)
    out.basis_factor[...] = (d_pairs * q.column_factor[:, None]).sum(axis=0)
    out.column_log_variance[...] = d_log_variance.sum(axis=(1, 2))
    out.basis_log_variance[...] = d_log_variance.sum(axis=(0, 2))
    out.component_log_variance[...] = d_log_variance.sum(axis=(0, 1))


class ArraySteps:
    """Adam steps that update `q` in place. With a `stream`, the gradient is sampled.

    Attributes:
        moments: all the state that the steps have: Adam's two moments, and the next two, laid out like `q.flat`.
        added_gradient: a caller may write the gradient of a further penalty there.
        slowness: a parameter's learning rate is divided by 1 plus this.
    """

    def __init__(self, q: Parameters, stream: Stream | None = None) -> None:
        self._xp, self._q, self._stream = namespace(q.flat), q, stream
        self._gradient = q.like(self._xp.zeros_like(q.flat))
        self.moments = self._xp.zeros((4, len(q.flat)), dtype=q.flat.dtype)
        self.added_gradient, self.slowness = self.moments[2], self.moments[3]

    def __call__(self, objective: Objective, batches: np.ndarray, rates: np.ndarray) -> Array:
        """One step for each row of `batches`. Returns the sum of their squared errors, without synchronising."""
        q, error, noise = self._q, 0.0, None
        shape = (*objective.prior_mean.shape, len(q.weights))
        for rows, rate in zip(move(batches, self._xp), rates.tolist(), strict=True):
            if self._stream is not None:
                noise = self._stream.normal(shape, self._xp, dtype=q.flat.dtype)
                self._stream = self._stream.at(step=self._stream.step + 1)
            error += gradient(q, objective, rows, self._gradient, noise)
            total, own = self._gradient.flat + self.added_gradient, rate / (1 + self.slowness)
            q.flat[...], self.moments[0], self.moments[1] = adam(q.flat, total, self.moments[0], self.moments[1], own)
        return error


def make_steps(
    q: Parameters, shape: tuple[int, int, int], batch_size: int, stream: Stream | None, workers: Workers
) -> Any:
    """The fastest form of `ArraySteps` for the device of `q`, whose weights have shape (P, d, R)."""
    kernel = form("elbo", namespace(q.flat))
    if stream is None and kernel.can_fuse(shape, batch_size):
        return kernel.FusedSteps(q, shape, batch_size, workers)
    return ArraySteps(q, stream)


def can_fuse(shape: tuple[int, int, int], batch_size: int) -> bool:
    """Whether this form has `FusedSteps` for such a model."""
    return False
