"""Whether a CP model deserves trust: its agreement with another, and with the data's own core."""

import math
from typing import Any

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from tnbayes import checks
from tnbayes.backend import Array, move, require_memory, to_numpy
from tnbayes.decomposition.driver import observing
from tnbayes.decomposition.stored import Stored
from tnbayes.tensor import CPTensor, cp_normalize, multi_mode_dot


def factor_match_score(
    a: Any, b: Any, *, consider_weights: bool = True, skip_mode: int | None = None, return_permutation: bool = False
) -> Any:
    """How alike two models' components are, from 0 to 1, whatever their order, signs and scaling between modes.

    A pair scores the product of its columns' absolute cosines and, if `consider_weights`, the ratio of its smaller norm
    to its larger. The result is the mean over the best one-to-one pairing, of as many pairs as the smaller rank. Rows
    that hold NaN, or that a fit had no data for, are left out of both models, and so is `skip_mode`.

    With `return_permutation`, it also returns the component of `b` for each one of `a`, or -1 if there is none.
    """
    models = CPTensor(a), CPTensor(b)
    skipped = None if skip_mode is None else checks.mode(skip_mode, models[0].ndim)
    modes = [mode for mode in range(models[0].ndim) if mode != skipped]
    if models[0].ndim != models[1].ndim or any(models[0].shape[mode] != models[1].shape[mode] for mode in modes):
        raise ValueError(f"a and b must have the same shape, got {models[0].shape} and {models[1].shape}.")
    columns: list[list[np.ndarray]] = [[], []]
    for mode in modes:
        pair = [to_numpy(model.factors[mode]) for model in models]
        known = ~np.isnan(np.hstack(pair)).any(axis=1)
        for fit in (a, b):
            known[fit.unobserved[mode] if hasattr(fit, "unobserved") else []] = False
        for side, factor in zip(columns, pair, strict=True):
            side.append(factor[known].astype(np.promote_types(factor.dtype, np.float64)))
    (left, lefts), (right, rights) = (
        cp_normalize((to_numpy(model.weights), side)) for model, side in zip(models, columns, strict=True)
    )
    scores = math.prod(np.abs(f.conj().T @ g) for f, g in zip(lefts, rights, strict=True))
    larger = np.maximum.outer(left, right)
    if consider_weights:
        scores = scores * np.minimum.outer(left, right) / (larger + (larger == 0))
    scores = np.minimum(scores + (larger == 0), 1)  # two components of zeros are alike
    rows, matches = linear_sum_assignment(scores, maximize=True)
    permutation = np.full(len(left), -1)
    permutation[rows] = matches
    score = float(scores[rows, matches].mean())
    return (score, permutation) if return_permutation else score


def core_consistency(
    cp_tensor: Any, tensor: Any, *, mask: Array | None = None, weights: Array | None = None, absent: str | None = None
) -> float:
    """The core consistency diagnostic (Bro and Kiers 2003), in percent: near 100 for a sound model, and else far less.

    It is `100 (1 - |G - I|^2 / rank)`, where G is the Tucker core that best fits the observed cells with the model's
    factors, and I the superdiagonal core of the model itself. Each component's norm is first spread evenly over the
    modes. If several cores fit equally well, G is the one nearest to I. The keywords are those of `parafac`.
    """
    cp = CPTensor(cp_tensor)
    with observing(tensor, mask, weights, absent, cp.rank, None) as (data, _):
        if cp.shape != data.shape:
            raise ValueError(f"cp_tensor has shape {cp.shape}, but tensor has shape {data.shape}.")
        if cp.dtype.kind == "c" and data.dtype.kind != "c":
            raise ValueError("cp_tensor is complex, but tensor is real. Convert the tensor to a complex type.")
        return consistency(cp, data)


def consistency(cp: CPTensor, data: Stored) -> float:
    """`core_consistency`, worked out in orthonormal bases of the factors, where the fit is well conditioned."""
    xp, wide = data.xp, np.promote_types(data.dtype, np.float64)
    require_memory(64 * cp.rank**cp.ndim, xp, f"The Tucker core of rank {cp.rank}", "Lower the rank.")
    weights, factors = cp_normalize((to_numpy(cp.weights), [to_numpy(factor).astype(wide) for factor in cp.factors]))
    if not np.isfinite(weights).all():
        raise ValueError("cp_tensor holds NaN or infinite values.")
    bases, coordinates, inverses = [], [], []
    for factor in factors:
        factor = factor * (weights / data.units[0]) ** (1 / cp.ndim)
        u, singular, _ = np.linalg.svd(factor, full_matrices=False)
        u = u[:, : max(1, np.sum(singular > 10 * np.finfo(data.dtype).eps * singular[0]))]
        bases.append(move(u, xp, data.dtype))
        coordinates.append(u.conj().T @ factor)
        inverses.append(np.linalg.pinv(coordinates[-1]))
    core = move(CPTensor((None, coordinates)).to_tensor(), xp, data.dtype)

    # Conjugate gradients for the change of the core. Without missing cells or weights, the first step is exact.
    direction = residual = -data.compress(bases, core, with_data=True)
    change, squares = xp.zeros_like(core), [float(xp.vdot(residual, residual).real)]
    while squares[-1] > 1e-10 * squares[0] and len(squares) <= 200:
        image = data.compress(bases, direction, with_data=False)
        if (curvature := float(xp.vdot(direction, image).real)) <= 1e-7 * squares[-1]:
            break  # the observed cells say nothing of this direction
        change, residual = change + squares[-1] / curvature * direction, residual - squares[-1] / curvature * image
        squares.append(float(xp.vdot(residual, residual).real))
        direction = residual + squares[-1] / squares[-2] * direction
    return 100 * (1 - float(np.linalg.norm(multi_mode_dot(to_numpy(change), inverses))) ** 2 / cp.rank)
