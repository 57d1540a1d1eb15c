"""`tnbayes.kernels.elbo`, fused. Vector lanes hold components, and threads share out blocks of them.

A step has five phases. `_forward` and `_backward` work on one thread's blocks; the others are serial.
Under Kronecker variances, v is a number u per row and column times a number per component: it needs no matrix product.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tnbayes.backend import Array
from tnbayes.backend.threads import Workers
from tnbayes.kernels import formulas
from tnbayes.kernels.cpu.jit import inner, kernel
from tnbayes.kernels.cpu.products import matmul
from tnbayes.kernels.cpu.simd import (
    aligned_zeros,
    exp,
    full,
    lane_count,
    lanes_of,
    load,
    load_part,
    padded,
    store,
    store_part,
    total,
)
from tnbayes.kernels.elbo import Objective, Parameters

adam = inner(formulas.adam)
multiply_moments = inner(formulas.multiply_moments)
multiply_moments_back = inner(formulas.multiply_moments_back)

_WORK_PER_THREAD = 1_000_000  # vector multiply-adds in a step: with fewer, waking a thread costs more than it saves
_BURST_WORK = 1_000_000_000  # of the steps in one call: Ctrl-C is heard between calls
_IDLE = -30.0  # the log variance in lanes past the last component: at 0, their products overflow on wide tables


class _Space(NamedTuple):
    """B rows, L lanes, K blocks of W components, T threads. A last axis of d or M is padded to whole vectors."""

    phi: Array  # (P, B, d)
    shift: Array  # (K, P d, W)
    mu: Array  # (K, B, P, W); `_backward` leaves its gradient there
    sums: Array  # (T, B, 2, L): each thread's part of the mean and variance of f
    d_f: Array  # (B, 2): the gradients in those two
    prefixes: Array  # (T, P, 2, L)
    scratch: Array  # (T, 2, max(P d, M), W)
    # Mean field only
    squares: Array  # (P, B, d)
    v: Array  # (K, B, P, W), like mu
    # Structured only
    pairs: Array  # (P d, M): column factor times basis factor
    d_pairs: Array  # (T, P d, M)
    transposed: Array  # (T, W, M): a block of the component factor
    row_variance: Array  # (P, d)
    u: Array  # (B, P): phi^2 . row_variance
    d_u: Array  # (T, B, P, L), to be summed over lanes


def can_fuse(shape: tuple[int, int, int], batch_size: int) -> bool:
    return True


class FusedSteps:
    """The Numba form of `ArraySteps`, for the exact gradient."""

    def __init__(self, q: Parameters, shape: tuple[int, int, int], batch_size: int, workers: Workers) -> None:
        (p, d, r), b, m, dtype = shape, batch_size, len(q.component_factor), q.flat.dtype
        lanes, wide_d, wide_m = lane_count(dtype), padded(d, dtype), padded(m, dtype)
        width = min(padded(r, dtype), 2 * lanes)
        blocks, work = -(-r // width), p * (2 * b * d + 3 * d * m + 16 * b) * r // lanes
        t = max(1, min(workers.count, blocks, work // _WORK_PER_THREAD))
        odd = p | 1  # rows a power of two apart would evict each other from the cache
        shapes = _Space(
            phi=(p, b, wide_d),
            shift=(blocks, p * d, width),
            mu=(blocks, b, odd, width),
            sums=(t, b, 2, lanes),
            d_f=(b, 2),
            prefixes=(t, p, 2, lanes),
            scratch=(t, 2, max(p * d, m), width),
            squares=(p, 0 if m else b, wide_d),
            v=(blocks, 0 if m else b, odd, width),
            pairs=(p * d, wide_m),
            d_pairs=(t, p * d, wide_m),
            transposed=(t, width, wide_m),
            row_variance=(p, wide_d),
            u=(b, p),
            d_u=(t, b, p, lanes),
        )
        self._space = _Space(*(aligned_zeros(shape, dtype) for shape in shapes))
        self._q, self._gradient, self._workers = q, q.like(np.zeros_like(q.flat)), workers
        self._burst = max(1, _BURST_WORK // max(1, work))
        self.moments = aligned_zeros((4, padded(len(q.flat), dtype)), dtype)
        self.added_gradient, self.slowness = self.moments[2:, : len(q.flat)]

    def __call__(self, objective: Objective, batches: np.ndarray, rates: np.ndarray) -> float:
        q, out, space, threads = self._q, self._gradient, self._space, range(len(self._space.sums))
        if len(threads) == 1:
            bursts = [slice(first, first + self._burst) for first in range(0, len(rates), self._burst)]
            return sum(_steps(q, objective, space, out, self.moments, batches[i], rates[i]) for i in bursts)
        error = 0.0
        for rows, rate in zip(batches, rates, strict=True):
            _prepare(q, objective, space, rows)
            self._workers.map(partial(_forward, q, objective, space), threads)
            error += _residuals(q, objective, space, out, rows)
            self._workers.map(partial(_backward, q, objective, space, out), threads)
            _finish(q, objective, space, out, self.moments, rate)
        return error


@kernel
def _steps(
    q: Parameters, objective: Objective, space: _Space, out: Parameters, moments: Array, batches: Array, rates: Array
) -> float:
    error, thread = 0.0, np.intp(0)
    for step in range(len(batches)):
        _prepare(q, objective, space, batches[step])
        _forward(q, objective, space, thread)
        error += _residuals(q, objective, space, out, batches[step])
        _backward(q, objective, space, out, thread)
        _finish(q, objective, space, out, moments, rates[step])
    return error


@kernel
def _prepare(q: Parameters, objective: Objective, space: _Space, rows: Array) -> None:
    """Gather the batch, and compute what all components share."""
    (n_columns, dim), mean_rank, lanes = objective.prior_mean.shape, len(q.component_factor), lanes_of(q.flat)
    for p in range(n_columns if mean_rank else 0):
        for k in range(0, dim, lanes):
            store(space.row_variance, (p, k), exp(load_part(q.basis_log_variance, k) + q.column_log_variance[p]))
        for k in range(dim):
            for m in range(0, mean_rank, lanes):
                pair = load_part(q.column_factor, (p, m)) * load_part(q.basis_factor, (k, m))
                store(space.pairs, (p * dim + k, m), pair)
    for k in range(0, dim, lanes):
        for n in range(len(rows)):  # a tight loop, so that many cache misses are under way at once
            for p in range(n_columns):
                store(space.phi, (p, n, k), load_part(objective.features, (rows[n], p, k)))
    for p in range(n_columns):
        for n in range(len(rows)):
            u = full(q.flat, 0)
            for k in range(0, dim, lanes):
                phi = load(space.phi, (p, n, k))
                if mean_rank:
                    u += phi * phi * load(space.row_variance, (p, k))
                else:
                    store(space.squares, (p, n, k), phi * phi)
            space.u[n, p] = total(u)


@kernel
def _forward(q: Parameters, objective: Objective, space: _Space, thread: int) -> None:
    """This thread's part of the mean and variance of f."""
    n_columns, structured, width = len(objective.prior_mean), len(q.component_factor) > 0, space.mu.shape[3]
    sums, zero = space.sums[thread], full(q.flat, 0)
    for n in range(len(sums)):
        store(sums, (n, 0), zero)
        store(sums, (n, 1), zero)
    for block in range(thread, len(space.mu), len(space.sums)):
        _project(q, objective, space, thread, block)
        for j in range(0, width, lanes_of(q.flat)):
            weights = load_part(q.weights, block * width + j)
            variance = exp(load_part(q.component_log_variance, block * width + j, _IDLE))
            for n in range(len(sums)):
                product, spread = weights, zero
                for p in range(n_columns):
                    v = variance * space.u[n, p] if structured else load(space.v, (block, n, p, j))
                    product, spread = multiply_moments(product, spread, load(space.mu, (block, n, p, j)), v)
                store(sums, (n, 0), load(sums, (n, 0)) + product)
                store(sums, (n, 1), load(sums, (n, 1)) + spread)


@inner
def _project(q: Parameters, objective: Objective, space: _Space, thread: int, block: int) -> None:
    """mu and v of one block."""
    (n_columns, dim), mean_rank, lanes = objective.prior_mean.shape, len(q.component_factor), lanes_of(q.flat)
    shift, scratch, width = space.shift[block], space.scratch[thread, 0], space.mu.shape[3]
    if mean_rank:
        for j in range(0, width, lanes):
            for m in range(mean_rank):
                store(scratch, (m, j), load_part(q.component_factor, (m, block * width + j)))
        matmul(space.pairs[:, :mean_rank], scratch, shift, False)
    for p in range(n_columns):
        if not mean_rank:
            for j in range(0, width, lanes):
                for k in range(dim):
                    store(shift, (p * dim + k, j), load_part(q.shift, (p, k, block * width + j)))
                    store(scratch, (k, j), exp(load_part(q.log_variance, (p, k, block * width + j), _IDLE)))
            matmul(space.squares[p, :, :dim], scratch, space.v[block, :, p], False)
        for j in range(0, width, lanes):
            for k in range(dim):
                store(scratch, (k, j), load(shift, (p * dim + k, j)) + objective.prior_mean[p, k])
        matmul(space.phi[p, :, :dim], scratch, space.mu[block, :, p], False)


@kernel
def _residuals(q: Parameters, objective: Objective, space: _Space, out: Parameters, rows: Array) -> float:
    """The loss's gradients in the mean and variance of f. Returns the batch's weighted squared error."""
    error = d_intercept = 0.0
    for n in range(len(rows)):
        product = spread = full(q.flat, 0)
        for thread in range(len(space.sums)):
            product += load(space.sums, (thread, n, 0))
            spread += load(space.sums, (thread, n, 1))
        residual, weight = total(product) + q.intercept[0] - objective.targets[rows[n]], objective.row_weights[rows[n]]
        scale = weight * objective.noise_precision / len(rows)
        space.d_f[n, 0], space.d_f[n, 1] = scale * residual, 0.5 * scale
        d_intercept += scale * residual
        error += weight * (residual * residual + total(spread))
    out.intercept[0] = d_intercept
    return error


@kernel
def _backward(q: Parameters, objective: Objective, space: _Space, out: Parameters, thread: int) -> None:
    """The gradients that belong to this thread's components, and its part of the shared ones."""
    (n_columns, dim), structured, width = objective.prior_mean.shape, len(q.component_factor) > 0, space.mu.shape[3]
    prefixes, d_u, zero, half_kl = space.prefixes[thread], space.d_u[thread], full(q.flat, 0), 0.5 * objective.kl_weight
    trace = zero
    for p in range(n_columns):
        for k in range(0, dim, lanes_of(q.flat)):
            trace += load_part(objective.prior_precision, (p, k)) * load(space.row_variance, (p, k))
    for block in range(thread, len(space.mu), len(space.sums)):
        mu, vs = space.mu[block], space.v[block]
        for j in range(0, width, lanes_of(q.flat)):
            r, is_first = block * width + j, block == thread and j == 0
            weights, variance = load_part(q.weights, r), exp(load_part(q.component_log_variance, r, _IDLE))
            d_weights, d_variance = objective.kl_weight * weights, full(mu, half_kl * total(trace))
            for n in range(len(mu)):
                product, spread = weights, zero
                for p in range(n_columns):
                    store(prefixes, (p, 0), product)
                    store(prefixes, (p, 1), spread)
                    v = variance * space.u[n, p] if structured else load(vs, (n, p, j))
                    product, spread = multiply_moments(product, spread, load(mu, (n, p, j)), v)
                d_product, d_spread = full(mu, space.d_f[n, 0]), full(mu, space.d_f[n, 1])
                for i in range(n_columns):
                    p = n_columns - 1 - i
                    v = variance * space.u[n, p] if structured else load(vs, (n, p, j))
                    d_product, d_spread, d_mu, d_v = multiply_moments_back(
                        load(prefixes, (p, 0)), load(prefixes, (p, 1)), load(mu, (n, p, j)), v, d_product, d_spread
                    )
                    store(mu, (n, p, j), d_mu)
                    if structured:
                        d_variance += d_v * space.u[n, p]
                        store(d_u, (n, p), d_v * variance + (zero if is_first else load(d_u, (n, p))))
                    else:
                        store(vs, (n, p, j), d_v)
                d_weights += d_product
            store_part(out.weights, r, d_weights)
            store_part(out.component_log_variance, r, variance * d_variance - half_kl * n_columns * dim)
        _project_back(q, objective, space, out, thread, block)


@inner
def _project_back(q: Parameters, objective: Objective, space: _Space, out: Parameters, thread: int, block: int) -> None:
    """The chain rule through `_project`, with the KL term's gradient."""
    (n_columns, dim), mean_rank, lanes = objective.prior_mean.shape, len(q.component_factor), lanes_of(q.flat)
    d_shift, scratch, width = space.scratch[thread, 0], space.scratch[thread, 1], space.mu.shape[3]
    r, kl_weight = block * width, objective.kl_weight
    for p in range(n_columns):
        matmul(space.phi[p, :, :dim].T, space.mu[block, :, p], d_shift[p * dim :], False)
        if not mean_rank:
            matmul(space.squares[p, :, :dim].T, space.v[block, :, p], scratch, False)
        for j in range(0, width, lanes):
            for k in range(dim):
                i, pull = p * dim + k, kl_weight * objective.prior_precision[p, k]
                store(d_shift, (i, j), load(d_shift, (i, j)) + pull * load(space.shift, (block, i, j)))
                if not mean_rank:
                    variance = exp(load_part(q.log_variance, (p, k, r + j), _IDLE))
                    d_log_variance = variance * (load(scratch, (k, j)) + 0.5 * pull) - 0.5 * kl_weight
                    store_part(out.shift, (p, k, r + j), load(d_shift, (i, j)))
                    store_part(out.log_variance, (p, k, r + j), d_log_variance)
    if mean_rank:
        matmul(space.pairs[:, :mean_rank].T, d_shift, scratch, False)
        transposed, used = space.transposed[thread], min(width, len(q.weights) - r)
        for m in range(mean_rank):
            for j in range(0, width, lanes):
                store_part(out.component_factor, (m, r + j), load(scratch, (m, j)))
            for j in range(used):
                transposed[j, m] = q.component_factor[m, r + j]
        matmul(d_shift[: n_columns * dim, :used], transposed, space.d_pairs[thread], block != thread)


@kernel
def _finish(q: Parameters, objective: Objective, space: _Space, out: Parameters, moments: Array, rate: float) -> None:
    """The gradients of what all components share, then Adam."""
    if len(q.component_factor):
        _shared_gradients(q, objective, space, out)
    for i in range(0, len(q.flat), lanes_of(q.flat)):
        gradient, own = load_part(out.flat, i) + load(moments, (2, i)), rate / (1 + load(moments, (3, i)))
        value, first, second = adam(load_part(q.flat, i), gradient, load(moments, (0, i)), load(moments, (1, i)), own)
        store_part(q.flat, i, value)
        store(moments, (0, i), first)
        store(moments, (1, i), second)


@inner
def _shared_gradients(q: Parameters, objective: Objective, space: _Space, out: Parameters) -> None:
    (n_columns, dim), rank, lanes = objective.prior_mean.shape, len(q.weights), lanes_of(q.flat)
    zero, half_kl, variance_sum = full(q.flat, 0), 0.5 * objective.kl_weight, 0.0
    for r in range(rank):
        variance_sum += math.exp(q.component_log_variance[r])
    for p in range(n_columns):
        for n in range(len(space.u)):  # u becomes its gradient
            d_u = zero
            for thread in range(len(space.sums)):
                d_u += load(space.d_u, (thread, n, p))
            space.u[n, p] = total(d_u)
        column_sum = zero
        for k in range(0, dim, lanes):
            d_variance = half_kl * variance_sum * load_part(objective.prior_precision, (p, k))
            for n in range(len(space.u)):
                phi = load(space.phi, (p, n, k))
                d_variance += phi * (phi * space.u[n, p])
            d_log_variance = d_variance * load(space.row_variance, (p, k))
            column_sum += d_log_variance
            earlier = load_part(out.basis_log_variance, k) if p else zero
            store_part(out.basis_log_variance, k, earlier + d_log_variance - half_kl * rank)
        out.column_log_variance[p] = total(column_sum) - half_kl * dim * rank

        for m in range(0, len(q.component_factor), lanes):
            column, d_column = load_part(q.column_factor, (p, m)), zero
            for k in range(dim):
                d_pair = zero
                for thread in range(len(space.sums)):
                    d_pair += load(space.d_pairs, (thread, p * dim + k, m))
                d_column += d_pair * load_part(q.basis_factor, (k, m))
                earlier = load_part(out.basis_factor, (k, m)) if p else zero
                store_part(out.basis_factor, (k, m), earlier + d_pair * column)
            store_part(out.column_factor, (p, m), d_column)
