"""Second chances for components that do no work: dead ones, and twins of another."""

import math

import numpy as np

from tnbayes.backend import Array, namespace, to_numpy
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.settings import Settings
from tnbayes.decomposition.starts import random_columns
from tnbayes.kernels.factor_update import DEAD

_TWINS = 1 - 1e-8  # the cosine between two components


def merge_twins(factors: list[Array], chosen: np.ndarray, settings: Settings) -> np.ndarray:
    """In some fits, add each twin to its first sibling and leave it dead. Returns those fits that had any.

    Twins are parallel in all modes but one, so their sum is one component. Under non-negativity, they can be a resting
    point while another pattern goes unfitted.
    """
    modes = [mode for mode in settings.free if mode not in settings.unimodal and len(chosen)]
    return np.unique(np.concatenate([chosen[:0], *(_merge(factors, chosen, mode) for mode in modes)]))


def _merge(factors: list[Array], chosen: np.ndarray, mode: int) -> np.ndarray:
    xp = namespace(*factors)
    own = [factor[xp.asarray(chosen)].astype(np.float64) for factor in factors]
    products = math.prod(factor.transpose(0, 2, 1) @ factor for other, factor in enumerate(own) if other != mode)
    sizes = xp.sqrt(xp.diagonal(products, axis1=1, axis2=2))
    are_twins = to_numpy(xp.triu(products > _TWINS * sizes[:, :, None] * sizes[:, None], 1))
    for fit, first, second in np.argwhere(are_twins).tolist():
        if not are_twins[fit, :first, second].any():
            factor = factors[mode][int(chosen[fit])]
            factor[:, first] += factor[:, second] * (sizes[fit, second] / sizes[fit, first])
            factor[:, second] = 0
    return chosen[are_twins.any(axis=(1, 2))]


def revive(
    data: Observations, settings: Settings, factors: list[Array], chosen: np.ndarray, seen: list[np.ndarray], step: int
) -> None:
    """Give dead components new directions. They are zero in the mode that is next, so the model is unchanged."""
    xp = data.xp
    squares = math.prod((abs(factor) ** 2).sum(axis=1) for factor in factors)
    dead = ((squares < DEAD) & xp.asarray(chosen.copy())[:, None])[:, None]
    for mode in settings.free:
        fresh = random_columns(1, data, settings, mode, settings.stream.at(step=step)) ** 3  # peaked, so not all alike
        fresh = fresh * xp.asarray(seen[mode][:, :, None] & (mode != settings.free[0]))
        factors[mode][...] = xp.where(dead, fresh, factors[mode])
