"""What every decomposition goes through: a start, a solver under a progress bar, and the warnings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
lazy import joblib

from tnbayes import checks
from tnbayes.archive import FilePath
from tnbayes.backend import Array, move, to_numpy
from tnbayes.backend.threads import Workers
from tnbayes.checkpoint import Checkpoint, fixed_seed
from tnbayes.decomposition.als import fit_als
from tnbayes.decomposition.inputs import observe
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.results import CONVERGED, UNSETTLED, CPBatch, Fits, present
from tnbayes.decomposition.settings import Settings
from tnbayes.decomposition.sgd import fit_sgd
from tnbayes.decomposition.starts import make_start
from tnbayes.fitting import progress_bar
from tnbayes.tensor import CPTensor


@contextmanager
def observing(
    tensor: Any, mask: Any, weights: Any, absent: str | None, width: int, n_jobs: int | None, **use: Any
) -> Iterator[tuple[Any, ModuleType]]:
    """`observe`, with threads for as long as the block lasts."""
    workers = Workers(n_jobs)
    is_complex = getattr(getattr(tensor, "dtype", None), "kind", "") == "c"  # its products need BLAS's own threads
    with nullcontext() if is_complex and n_jobs is None else workers:
        data, home = observe(tensor, mask, weights, absent, width, workers, **use)
        if data.xp is not np:  # one thread drives a GPU
            data.workers = workers.share(workers.count)
        yield data, home


def decompose(
    data: Observations,
    settings: Settings,
    home: ModuleType,
    callback: Callable[..., Any] | None = None,
    path: FilePath | None = None,
) -> CPBatch:
    """All the fits: one for each tensor, or for each start. `path` is that of a checkpoint."""
    with Checkpoint(path, partial(_digest, data, settings)) as checkpoint:
        settings.stream = checkpoint.stream(settings.stream)
        return _decompose(data, settings, home, callback, checkpoint)


def _digest(data: Observations, settings: Settings) -> str:
    """Of all that decides a fit's course."""
    options = [getattr(settings, name) for name in Settings.__annotations__ if name not in ("verbose", "random_state")]
    options += [settings.is_race, fixed_seed(settings.random_state), data.shape, data.dtype]
    options += [f"{size[0]:.9g}" for size in (data.units, data.mean_weight)]  # their last bits depend on the threads
    arrays = [*data.fingerprint(), *([settings.init.weights, *settings.init.factors] if settings.is_warm else ())]
    return joblib.hash([repr(options), *map(to_numpy, arrays)])


def _decompose(
    data: Any, settings: Settings, home: ModuleType, callback: Callable[..., Any] | None, checkpoint: Checkpoint
) -> CPBatch:
    start = make_start(data, settings)

    def report(factors: list[Array], errors: np.ndarray) -> bool:
        assert callback is not None
        best = int(np.argmin(np.nan_to_num(errors, nan=np.inf)))
        weights, factors, _ = present(data, settings, start, [factor[best : best + 1] for factor in factors])
        answer = callback(CPTensor((move(weights[0], home), [move(f[0], home) for f in factors])), float(errors[best]))
        return answer is True or answer is np.True_

    if settings.n_iter_max == 0 or not settings.free:
        fits = Fits(start.factors)
        fits.errors = fits.objectives = np.sqrt(to_numpy(data.residual(start.factors)))
        fits.status[:] = UNSETTLED if settings.free else CONVERGED
        return CPBatch(data, settings, start, fits, home)
    if callback is not None and settings.loss == "gaussian" and not checkpoint.state:
        report(start.factors, np.sqrt(to_numpy(data.residual(start.factors))))
    with progress_bar(None, " iterations", settings.verbose) as bar:

        def watch(factors: Callable[[], list[Array]], errors: np.ndarray) -> bool:
            if not bar.disable:
                bar.set_postfix_str(f"error {np.fmin.reduce(errors):.6g}", refresh=False)
                bar.update()
            return callback is not None and report(factors(), errors)

        fits = (fit_als if settings.solver == "als" else fit_sgd)(data, settings, start, watch, checkpoint)
    return CPBatch(data, settings, start, fits, home)


def warn_of_unobserved(unobserved: list[np.ndarray], settings: Settings) -> None:
    """Warn of slices without data. `unobserved` is that of `Start`."""
    found = []
    for mode in settings.free:
        if unobserved[mode].any() and not settings.smoothness[mode]:  # smoothness fills them in
            tensors, indices = (np.flatnonzero(unobserved[mode].any(axis=axis)) for axis in (1, 0))
            place = f" in tensors {_listed(tensors)}" if len(unobserved[mode]) > 1 else ""
            found.append(f"slices {_listed(indices)} of mode {mode}{place}")
    if found:
        checks.warn(f"These are wholly missing, so their rows of the factors mean nothing: {'; '.join(found)}.")


def _listed(indices: np.ndarray) -> str:
    return f"[{', '.join(map(str, indices[:8]))}{f' and {len(indices) - 8} more' if len(indices) > 8 else ''}]"
