"""Alternating least squares for a batch of fits, each of which stops on its own."""

import math
from functools import partial

import numpy as np

from tnbayes.backend import Array, namespace, to_numpy
from tnbayes.checkpoint import Checkpoint, State, restored, stored
from tnbayes.decomposition.monitor import CYCLE, RECORD, judge
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.penalties import WarmUp
from tnbayes.decomposition.results import CONVERGED, RUNNING, STOPPED, UNSETTLED, Fits, Watch
from tnbayes.decomposition.revival import merge_twins, revive
from tnbayes.decomposition.settings import Settings
from tnbayes.decomposition.starts import Start
from tnbayes.decomposition.sweep import Sweep

_REVIVALS = 20


def fit_als(data: Observations, settings: Settings, start: Start, watch: Watch, checkpoint: Checkpoint) -> Fits:
    """Sweep until every fit has ended. A sweep synchronises once, to read a few numbers for each fit."""
    xp, fits, eps = data.xp, Fits(start.factors), float(np.finfo(data.dtype).eps)
    n, cycle, warm_up = len(fits.status), CYCLE if settings.linesearch else 1, WarmUp(data, settings)
    can_revive = len(settings.free) > 1 and not any(settings.l1_reg + settings.l2_reg)  # penalties may rightly kill
    final = np.zeros(n, RECORD)
    final["data_norm"], final["kept_objective"] = ~data.is_zero, np.inf
    final["warm_up"], final["revivals"] = warm_up.lengths, _REVIVALS * can_revive
    ridges = start.ridges(data, settings)

    # These shrink to the fits in hand, as others end.
    members, records, part, n_left, audits, sweep = np.arange(n), final.copy(), data, n, 0, None
    factors, kept = [factor.copy() for factor in start.factors], [factor.copy() for factor in start.factors]
    n_done, grams = 0, None
    if (saved := checkpoint.state) is not None:
        fits.resume(saved["fits"])
        n_done, n_left, audits, members = saved["counts"]
        final, records = (array.view(RECORD) for array in restored(saved["records"], np))
        part, (factors, kept, grams) = data.take(members), restored(saved["arrays"], xp)

    def state() -> State:
        return {
            "fits": fits.state(),
            "counts": (n_done, n_left, audits, members),
            "records": stored([final.view(np.uint8), records.view(np.uint8)]),
            "arrays": stored([factors, kept, sweep and sweep.grams]),
        }

    while n_left:
        n_done += 1
        sweep = sweep or Sweep(part, settings, factors, xp.asarray(ridges[:, members, None]))
        if grams is not None:  # computed afresh, they round otherwise
            sweep.grams[...], grams = grams, None
        sweep(*warm_up.at(n_done, members))
        if audits and len(due := np.flatnonzero(records["needs_audit"] & (records["status"] == RUNNING))):
            sweep.sums[xp.asarray(due), 4] = residuals(part, factors, due)
        errors, sums = np.empty(len(members)), to_numpy(sweep.sums)
        ended, audits, revivals = judge(records, sums, n_done, cycle, settings.tol, eps, errors)
        fits.log(members, errors)
        if ended and settings.non_negative:
            is_stuck = (records["status"] == CONVERGED) & (records["revivals"] > 0) & (errors > 1e-6 + 100 * eps)
            again = merge_twins(factors, np.flatnonzero(is_stuck), settings)
            records["status"][again], records["needs_revival"][again] = RUNNING, True
            records["revivals"][again] -= 1
            ended, revivals = ended - len(again), revivals + len(again)
        best = partial(_best, factors, kept, records)
        if (is_stopped := watch(best, errors)) or n_done == settings.n_iter_max:
            records["status"][records["status"] == RUNNING], ended = STOPPED if is_stopped else UNSETTLED, n_left
            factors = best()
        elif settings.is_race and n_left < n and n_done % cycle == 0:
            ended += _drop_losers(fits, final, records, n_done)
        if ended:
            done = fits.retire(members, records["status"], factors, n_done)
            final[members[done]], n_left = records[done], n_left - ended
            if n_left == 0:
                break
        if cycle > 1 and n_done % cycle == 0:
            sweep.jump(kept, xp.asarray(records["momentum"].copy()))
        if revivals:
            seen = [~slices[members % len(slices)] for slices in start.unobserved]
            revive(part, settings, factors, records["needs_revival"], seen, n_done)
            sweep = None
        if n_left <= 0.75 * len(members):
            left = np.flatnonzero(records["status"] == RUNNING)
            members, records, part, index, sweep = members[left], records[left], part.take(left), xp.asarray(left), None
            factors, kept = [factor[index] for factor in factors], [factor[index] for factor in kept]
        if n_done % CYCLE == 0:
            if sweep:  # so that a fit takes one course, whether or not it is resumed from here
                sweep.forget()
            checkpoint.offer(state)

    squared = final["squared_error"].copy()
    if len(inexact := np.flatnonzero(squared * math.sqrt(eps) < 5 * final["noise"])):
        squared[inexact] = to_numpy(residuals(data, fits.factors, inexact))
    fits.errors, fits.objectives = np.sqrt(squared), final["objective"] - final["squared_error"] + squared
    return fits


def residuals(data: Observations, factors: list[Array], chosen: np.ndarray) -> Array:
    """The squared relative errors of some of the fits, computed afresh."""
    if len(chosen) < len(factors[0]):
        index = data.xp.asarray(chosen)
        factors = [factor[index] for factor in factors]
    return data.take(chosen).residual(factors)


def _best(factors: list[Array], kept: list[Array], records: np.ndarray) -> list[Array]:
    """The factors whose errors were reported."""
    xp = namespace(*factors)
    is_worse = xp.asarray(records["is_worse"].copy())[:, None, None]
    return [xp.where(is_worse, *pair) for pair in zip(kept, factors, strict=True)]


def _drop_losers(fits: Fits, final: np.ndarray, records: np.ndarray, n_done: int) -> int:
    """Stop the starts that, in twice its sweeps, have not beaten one that converged. Returns how many."""
    to_beat = final["objective"][(fits.status == CONVERGED) & (2 * fits.n_iter <= n_done)].min(initial=np.inf)
    losers = (records["status"] == RUNNING) & (records["objective"] > to_beat) & ~records["is_worse"]
    records["status"][losers] = STOPPED
    return int(losers.sum())
