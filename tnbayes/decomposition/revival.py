"""Second chances for components that do no work: dead ones, and twins of another."""

import math

import numpy as np

from tnbayes.backend import Array, namespace, to_numpy
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.settings import Settings
from tnbayes.decomposition.starts import random_columns
from tnbayes.kernels.factor_update import DEAD

_TWINS = 1 - 1e-8  # the cosine between two components


def merge_twins(factors: list[Array], chosen: np.ndarray, mode: int) -> np.ndarray:
    """In some fits, add each twin to its first sibling and leave it dead. Returns those fits that had any.

    Under non-negativity, two components that share one pattern can be a resting point while another goes unfitted.
    """
    if not len(chosen):
        return chosen
    xp = namespace(*factors)
    own = [factor[xp.asarray(chosen)].astype(np.float64) for factor in factors]
    grams = [factor.transpose(0, 2, 1) @ factor for factor in own]
    sizes = xp.sqrt(xp.diagonal(products := math.prod(grams), axis1=1, axis2=2))
    are_twins = xp.triu(products > _TWINS * sizes[:, :, None] * sizes[:, None], 1)
    fits, firsts, seconds = np.nonzero(to_numpy(are_twins))
    for fit, second, first in zip(fits.tolist(), seconds.tolist(), firsts.tolist(), strict=True):
        factor = factors[mode][int(chosen[fit])]
        if not are_twins[fit, :first, second].any():
            factor[:, first] += own[mode][fit, :, first] * (sizes[fit, second] / sizes[fit, first])
            factor[:, second] = 0
    return chosen[np.unique(fits)]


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
