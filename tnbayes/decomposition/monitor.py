"""What ALS decides after each sweep, for each fit: its error, its next jump, and whether it has converged.

After each cycle of sweeps, all factors jump further along their last move (Nesterov's acceleration, as Mitchell, Ye and
De Sterck 2020 apply it to ALS). A cycle that ends worse than the one before is taken back, so the error never rises.

The updates give the error as a difference of norms, which loses half of the digits. Where that is too few, as it soon
is in float32, the monitor asks for an audit: a pass over the data that sums the residuals themselves.
"""

import math

import numpy as np

from tnbayes.decomposition.results import CONVERGED, DIVERGED, RUNNING
from tnbayes.kernels.cpu.jit import brief_kernel

CYCLE = 2  # sweeps. A jump voids the dimension tree's partial results, which cost least to lose after two

RECORD = np.dtype(
    [
        ("data_norm", float),  # squared: 1, or 0 for a tensor of zeros
        ("squared_error", float),  # of the best model so far,
        ("objective", float),  # that with the penalties,
        ("noise", float),  # and how far rounding may have moved both
        ("kept_squared_error", float),  # the same three at the end of the last good cycle
        ("kept_objective", float),
        ("kept_noise", float),
        ("progress", float),  # of the last good cycle
        ("streak", float),  # good cycles, on which the momentum builds
        ("momentum", float),  # of the jump that starts the cycle; -1 returns to the kept factors
        ("warm_up", np.int64),  # sweeps during which the objective itself changes
        ("revivals", np.int64),  # how many more times dead components may be drawn again
        ("status", np.int64),
        ("is_worse", bool),  # whether the kept factors are better than those in hand
        ("is_slow", bool),  # whether a cycle's progress is lost in the noise
        ("needs_audit", bool),
        ("needs_revival", bool),
    ],
    align=True,
)


@brief_kernel
def judge(
    fits: np.ndarray, sums: np.ndarray, n_done: int, cycle: int, tol: float, eps: float, errors: np.ndarray
) -> tuple[int, int, int]:
    """Update the records from a sweep's `sums`: the three of `Update`, the penalties, and the audit's result.

    Writes the relative `errors`. Returns how many fits have just ended, need an audit, and need a revival.
    """
    ended = audits = revivals = 0
    for b, fit in enumerate(fits):
        fit.needs_revival = False
        if fit.status != RUNNING:
            errors[b], fit.momentum = math.nan, 0
            continue
        noise = 4 * eps * max(sums[b, 1], 1)
        squared_error = sums[b, 4] if fit.needs_audit else abs(fit.data_norm + sums[b, 0])
        fit.squared_error, fit.objective = squared_error, squared_error + sums[b, 3]
        fit.noise = 0 if fit.needs_audit else noise
        fit.is_worse = fit.momentum > 0 and not fit.objective <= fit.kept_objective
        if fit.is_worse:
            fit.squared_error, fit.objective, fit.noise = fit.kept_squared_error, fit.kept_objective, fit.kept_noise
        errors[b] = math.sqrt(fit.squared_error)

        if not math.isfinite(fit.objective):
            fit.status = DIVERGED
        elif n_done % cycle == 0 and fit.is_worse:
            fit.momentum, fit.streak = -1, fit.streak / 2
        elif n_done % cycle == 0 and n_done > fit.warm_up:
            progress, enough = fit.kept_objective - fit.objective, tol * (2 * math.sqrt(fit.objective) + tol)
            if sums[b, 2] > 0 and fit.revivals > 0 and errors[b] > 1e-6 + 100 * eps:
                fit.needs_revival, fit.revivals = True, fit.revivals - 1
            elif tol > 0 and fit.momentum <= 0 and progress + fit.noise + fit.kept_noise <= enough:
                fit.status = CONVERGED  # on plain sweeps only: a jump may land as far past the best point as before it
            if progress < 0.1 * fit.progress:  # plain sweeps are doing well, and a jump would overshoot
                fit.streak = 0
            fit.progress = progress
            jumps = cycle > 1 and progress > enough and not fit.needs_revival
            fit.momentum, fit.streak = 1.2 * fit.streak / (fit.streak + 2) * jumps, fit.streak + 1
            fit.kept_squared_error, fit.kept_objective, fit.kept_noise = fit.squared_error, fit.objective, fit.noise
            fit.is_slow = progress < 4 * noise and (tol > 0 or jumps)

        is_lost = fit.squared_error < 30 * noise or (fit.is_slow and (n_done + 1) % cycle == 0)
        fit.needs_audit = fit.status == RUNNING and is_lost
        ended, audits, revivals = (
            ended + (fit.status != RUNNING),
            audits + fit.needs_audit,
            revivals + fit.needs_revival,
        )
    return ended, audits, revivals
