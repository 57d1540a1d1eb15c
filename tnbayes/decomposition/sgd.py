"""Adam on sampled cells, for a batch of fits. Each halves its own learning rate whenever its loss stops falling."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from tnbayes.backend import Array, to_numpy
from tnbayes.checkpoint import Checkpoint, State, restored, stored
from tnbayes.decomposition.results import CONVERGED, DIVERGED, RUNNING, STOPPED, UNSETTLED, Fits, Watch
from tnbayes.decomposition.settings import Settings
from tnbayes.decomposition.starts import Start
from tnbayes.decomposition.stored import Sample, Stored
from tnbayes.kernels import form_for
from tnbayes.kernels.formulas import adam_rates
from tnbayes.kernels.sampled import BERNOULLI, FLOOR, GAUSSIAN, POISSON, Descent

_LOSSES = {"gaussian": GAUSSIAN, "poisson": POISSON, "bernoulli": BERNOULLI}
_DRAWS, _STEPS = 4, 25  # an iteration draws cells this many times, each for this many steps
_PATIENCE = 5  # iterations without progress before the learning rate is halved
_LAST_RATE = 2e-4  # a fit has converged when it stalls at this learning rate, or a sixteenth of the first if less


def fit_sgd(data: Stored, settings: Settings, start: Start, watch: Watch, checkpoint: Checkpoint) -> Fits:
    """Iterate until every fit has ended. An iteration synchronises once, to read each fit's error."""
    xp, fits, loss = data.xp, Fits(start.factors), _LOSSES[settings.loss]
    n, kernel, offsets = len(fits.status), form_for("sampled", data.values), [0, *accumulate(data.shape)]
    gains = _gains(data, loss)
    state, multipliers = _first_state(data, settings, start, gains)
    n_cells = settings.batch_size or _batch_size(data)
    firsts = xp.asarray(offsets[:-1])[:, None, None]

    def draw(part: Stored, members: np.ndarray, n_steps: int, n_cells: int, **address: int) -> Sample:
        indices, a, b, x = part.sample(n_steps, n_cells, settings.stream.at(purpose=2, **address))
        gain = xp.asarray(gains[members[: len(part)] % len(gains)], dtype=data.dtype)[:, None, None]
        # The factor keeps gradients well above Adam's epsilon, however many rows share them.
        return Sample((indices + firsts).astype(np.int32), a * offsets[-1], b * gain * offsets[-1], x * gain)

    def factors_of(state: Descent, members: np.ndarray) -> list[Array]:
        divisors = xp.asarray(multipliers[:, members, None, None], dtype=data.dtype)
        return [state.tables[:, a:b] / d for (a, b), d in zip(pairwise(offsets), divisors, strict=True)]

    is_exact = loss == GAUSSIAN and data.n_stored <= 30 * _DRAWS * _STEPS * n_cells  # a pass costs little then
    members, part, measure = np.arange(n), data, None
    status, least, stalls, halvings = np.full(n, RUNNING), np.full(n, np.inf), np.zeros(n, int), np.zeros(n, int)
    fits.errors, n_halvings = np.zeros(n), max(4, math.ceil(math.log2(settings.learning_rate / _LAST_RATE)))
    n_done = 0
    if (saved := checkpoint.state) is not None:
        fits.resume(saved["fits"])
        n_done, members, status, least, stalls, halvings, fits.errors = restored(saved["tallies"], np)
        part, state = data.take(members), Descent._make(restored(saved["descent"], xp))

    def progress() -> State:
        tallies = n_done, members, status, least, stalls, halvings, fits.errors
        return {"fits": fits.state(), "tallies": stored(tallies), "descent": stored(state)}

    while True:
        n_done += 1
        paced = state._replace(pace=state.pace * xp.asarray(0.5 ** halvings[members, None], dtype=data.dtype))
        for draws in range((n_done - 1) * _DRAWS, n_done * _DRAWS):
            rows, a, b, _ = draw(part, members, _STEPS, n_cells, step=1 + draws)
            rates = adam_rates(settings.learning_rate, draws * _STEPS, _STEPS).astype(data.dtype)
            kernel.descend(paced, rows, a, b, rates, data.workers)
        if is_exact:
            errors = np.sqrt(to_numpy(part.residual(factors_of(state, members))))
        else:
            measure = measure or _estimator(part, loss, draw(part, members, 1, max(2**15, 8 * n_cells)))
            errors = np.sqrt(to_numpy(measure(state.tables)))
        is_running = status[members] == RUNNING
        running, now = members[is_running], errors[is_running]
        fits.log(members, errors)
        has_fallen = now + np.maximum(settings.tol, 1e-4 * now) < least[running]
        least[running[has_fallen]], fits.errors[running] = now[has_fallen], now
        stalls[running] = (stalls[running] + 1) * ~has_fallen
        stalled = running[stalls[running] >= _PATIENCE]
        status[stalled[(halvings[stalled] == n_halvings) & (settings.tol > 0)]] = CONVERGED
        halvings[stalled], stalls[stalled] = np.minimum(halvings[stalled] + 1, n_halvings), 0
        status[running[~np.isfinite(now)]] = DIVERGED
        is_stopped = watch(partial(factors_of, state, members), np.where(is_running, errors, np.nan))
        if is_stopped or n_done == settings.n_iter_max:
            status[status == RUNNING] = STOPPED if is_stopped else UNSETTLED
        if (status[running] != RUNNING).any():
            fits.retire(members, status[members], factors_of(state, members), n_done)
        left = np.flatnonzero(status[members] == RUNNING)
        if len(left) == 0:
            break
        if len(left) <= 0.75 * len(members):
            members, part, index, measure = members[left], part.take(left), xp.asarray(left), None
            state = Descent._make([*(array[index] for array in state[:5]), *state[5:]])
        checkpoint.offer(progress)
    if loss == GAUSSIAN and not is_exact:
        fits.errors = np.sqrt(to_numpy(data.residual(fits.factors)))
    fits.objectives = fits.errors
    return fits


def _gains(data: Stored, loss: int) -> np.ndarray:
    """What multiplies the stored x: to a mean square of 1, to a mean of 1, or back to zeros and ones."""
    xp, size = data.xp, float(math.prod(data.shape))
    if loss == GAUSSIAN:
        return data.scale * math.sqrt(size)
    if loss == POISSON:
        if (data.values < 0).any():
            raise ValueError("loss='poisson' needs counts or rates, but the tensor has negative values.")
        return size / (to_numpy(data.values.sum(axis=1, dtype=np.float64)) + data.is_zero)
    if (xp.abs(xp.abs(data.cells() - 0.5) - 0.5) > 1e-5).any():
        raise ValueError("loss='bernoulli' needs a tensor of zeros and ones.")
    return data.scale * data.units


def _first_state(data: Stored, settings: Settings, start: Start, gains: np.ndarray) -> tuple[Descent, np.ndarray]:
    """Adam's state, with entries of a like size in every mode; and what each factor was multiplied by, (N, fits)."""
    xp, order, size, loss = data.xp, len(data.shape), float(math.prod(data.shape)), _LOSSES[settings.loss]
    typical = np.sqrt(to_numpy(xp.stack([(f * f).mean(axis=(1, 2), dtype=np.float64) for f in start.factors])))
    typical[typical == 0] = 1
    multipliers = (typical.prod(axis=0) * gains / data.scale) ** (1 / order) / typical
    level = np.ones(len(data)) if loss == BERNOULLI else gains / data.scale / math.sqrt(size)  # the data's RMS
    pace = np.isin(range(order), settings.free)[:, None] * (level / math.sqrt(settings.rank)) ** (1 / order)
    unit = data.units * data.scale / gains  # of the steps' x, in the user's
    # The ridges go with a sum of squared errors over the data's. The steps' loss is a mean, times the number of rows.
    share = 0.5 if loss == GAUSSIAN else unit
    decay = 2 * start.ridges(data, settings) * share * (gains / data.scale / multipliers) ** 2 * sum(data.shape) / size
    floor = np.where(np.isin(range(order), settings.non_negative), 0, -np.inf)

    def by_row(by_mode: np.ndarray) -> Array:
        rows = np.repeat(np.broadcast_to(by_mode, multipliers.shape).T, data.shape, axis=1)
        return xp.asarray(np.ascontiguousarray(rows), dtype=data.dtype)

    tables = xp.concatenate(start.factors, axis=1) * by_row(multipliers)[..., None]
    moments = xp.zeros_like(tables), xp.zeros_like(tables)
    return Descent(tables, *moments, by_row(pace), by_row(decay), by_row(floor[:, None])[0], loss), multipliers


def _batch_size(data: Stored) -> int:
    """One to four observed cells for each row, all of which a step must update. Holes are drawn too, and skipped."""
    least, stored = max(256, sum(data.shape)), data.n_stored
    return int(min(np.clip(stored / 32, least, 4 * least) * max(1, stored / data.n_observed.min()), 2**17))


def _estimator(data: Stored, loss: int, cells: Sample) -> Callable[[Array], Array]:
    """The deviance of models on some cells, over that of the model 0 (Gaussian) or of the best constant (others)."""
    xp, kernel = data.xp, form_for("sampled", data.values)
    a, b, x = (array[:, 0].astype(np.float64) for array in cells[1:])

    def deviance(m: Array) -> Array:
        if loss == GAUSSIAN:
            return (a * m * m - 2 * b * m + b * x).sum(axis=1)
        if loss == POISSON:
            return (a * m - b + b * xp.log((x + FLOOR) / (xp.maximum(m, 0) + FLOOR))).sum(axis=1)
        return (a * xp.logaddexp(0, m) - b * m).sum(axis=1)

    mean = xp.clip(b.sum(axis=1, keepdims=True) / xp.maximum(a.sum(axis=1, keepdims=True), 1e-300), 1e-12, None)
    null = deviance([0 * mean, mean, xp.log(mean / xp.maximum(1 - mean, 1e-12))][loss])
    null = xp.where(null > 1e-9 * a.sum(axis=1), null, a.sum(axis=1))  # constant data
    rows = xp.ascontiguousarray(cells.indices[:, 0])
    return lambda tables: xp.maximum(deviance(kernel.model_entries(tables, rows, data.workers)) / null, 0)
