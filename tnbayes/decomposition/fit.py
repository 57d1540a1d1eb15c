"""The functions that fit a CP model."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
lazy from sklearn.exceptions import ConvergenceWarning

from tnbayes import checks
from tnbayes.archive import FilePath
from tnbayes.backend import Array, Seed, move, namespace
from tnbayes.decomposition.driver import decompose, observing, warn_of_unobserved
from tnbayes.decomposition.observations import NothingObservedError
from tnbayes.decomposition.results import CPBatch
from tnbayes.decomposition.settings import Settings
from tnbayes.tensor import CPTensor

type Modes = bool | Collection[int] | None
type Strength = float | Mapping[int, float]


def parafac(
    tensor: Any,
    rank: int,
    *,
    n_iter_max: int = 10_000,
    init: Any = "svd",
    tol: float | None = 1e-8,
    n_starts: int | None = None,
    mask: Array | None = None,
    weights: Array | None = None,
    absent: str | None = None,
    fixed_modes: Collection[int] | None = None,
    non_negative: Modes = False,
    unimodal: Modes = False,
    simplex: Modes = False,
    smoothness: Strength = 0.0,
    l1_reg: Strength = 0.0,
    l2_reg: Strength = 0.0,
    linesearch: bool = True,
    solver: str = "als",
    loss: str = "gaussian",
    batch_size: int | None = None,
    learning_rate: float = 0.05,
    normalize_factors: bool = False,
    return_errors: bool = False,
    callback: Callable[[CPTensor, float], Any] | None = None,
    checkpoint: FilePath | None = None,
    random_state: Seed = None,
    verbose: bool | None = None,
    n_jobs: int | None = None,
) -> Any:
    """The CP decomposition: `rank` outer products whose sum is closest to the observed cells of `tensor`.

    Args:
        tensor: an array of order 2 or more, which may be masked, sparse, memory-mapped or Dask's. NaN marks a missing
            cell.
        n_iter_max: the most iterations: sweeps of ALS, or rounds of SGD steps.
        init: "svd", "random" or a CP tensor.
        tol: ALS stops once sweeps change the relative error by less. With 0 or None, either solver runs all iterations.
        n_starts: fit this many starts side by side, `init` and random ones, and return the best. By default there is
            one, or up to 48 for a small tensor with few observed cells for each parameter.
        mask: 1 for observed cells and 0 for missing ones.
        weights: what each cell's loss is multiplied by. For a sparse tensor, this and `mask` are per stored entry.
        absent: whether the cells that a sparse tensor does not store are "zero" (the default) or "missing".
        fixed_modes: the modes whose factors stay as in `init`.
        non_negative, unimodal, simplex: True, or the modes whose columns are not negative; rise and then fall; or are
            not negative and sum to 1.
        smoothness: a penalty on the differences between neighbouring rows, for all modes or by mode. It is unit-free,
            and averages over about `sqrt(smoothness)` rows to each side.
        l1_reg: an L1 penalty, for all modes or by mode. It is unit-free: an entry is set to zero if its slice of the
            component is smaller than about `l1_reg` times a typical slice of the data.
        l2_reg: adds this times the sum of the factors' squares to the sum of squared errors, in the data's units.
        linesearch: extrapolate each update along its last move. False gives plain ALS.
        solver: "als", or "sgd" for Adam on sampled cells.
        loss: for SGD, "gaussian"; "poisson", where the model is the rate; or "bernoulli", where it is the log-odds.
        batch_size, learning_rate: for SGD, the cells in a step and the first step size, relative to the factors.
        normalize_factors: return columns of unit length and their weights, in place of weights of 1.
        return_errors: return `(cp, cp.errors)`.
        callback: called as `callback(cp, error)` at the start and after each iteration. Returning True stops the fit.
        checkpoint: a file that holds the fit's state while it runs. The same call, made again, goes on from there.
        verbose: whether to show a progress bar; by default, for long fits on a terminal or in a notebook.
        n_jobs: CPU threads; by default, all cores.

    Returns:
        A `CPFit`: a `CPTensor` with `errors`, `converged`, `stop_reason` and `degenerate`.
    """
    settings = Settings(**{name: value for name, value in locals().items() if name in Settings.__annotations__})
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (cp, error), got {callback!r}.")
    width, als_rank = settings.rank * settings.n_starts, settings.rank if solver == "als" else None
    with observing(tensor, mask, weights, absent, width, n_jobs, als_rank=als_rank) as (data, home):
        settings.resolve(data)
        fits = decompose(data, settings, home, callback, checkpoint)
    best = int(np.argmin(fits.objectives))
    cp = fits[best]
    warn_of_unobserved(fits.unobserved, settings)
    if fits.is_amiss[best]:
        checks.warn(cp.stop_reason, ConvergenceWarning)
    return (cp, cp.errors) if return_errors else cp


def non_negative_parafac(tensor: Any, rank: int, **options: Any) -> Any:
    """`parafac` with `non_negative=True`."""
    return parafac(tensor, rank, **{"non_negative": True, **options})


def batched_parafac(
    tensors: Any,
    rank: int,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    n_jobs: int | None = None,
    **options: Any,
) -> CPBatch:
    """`parafac` of each dense tensor along the first axis, all at once. Each fit stops on its own.

    It takes the options of `parafac`, except `n_starts`, `callback`, `checkpoint` and `return_errors`. The result is
    a sequence of what `parafac` returns, and also holds all the `factors` and `weights` stacked.
    """
    if "n_starts" in options:
        raise TypeError("batched_parafac runs one start for each tensor, and takes no n_starts.")
    settings = settings_from("batched_parafac", rank, {**options, "n_starts": 1})
    with observing(tensors, mask, weights, None, settings.rank, n_jobs, batched=True) as (data, home):
        settings.resolve(data)
        fits = decompose(data, settings, home)
    warn_of_unobserved(fits.unobserved, settings)
    if len(amiss := np.flatnonzero(fits.is_amiss)):
        checks.warn(
            f"{len(amiss)} of {len(fits)} fits are unconverged or degenerate: see the result's `converged` and "
            f"`degenerate`. The first is tensors[{amiss[0]}]. {fits[amiss[0]].stop_reason}",
            ConvergenceWarning,
        )
    return fits


def project(cp_tensor: Any, new_tensor: Any, mode: int = 0, **options: Any) -> Array:
    """The factor of `mode` that best fits new slices, with the model's weights and other factors held.

    `new_tensor` has any size in that mode, and the result is (size, rank). One slice without that axis gives (rank,).
    Missing cells are skipped, and a wholly missing slice gives NaN. `options`, such as `mask`, go to `parafac`.
    """
    if refused := [key for key in ("simplex", "return_errors", "init", "fixed_modes") if key in options]:
        raise TypeError(f"project takes no {refused[0]}: it returns the one free factor, at the scale of the data.")
    weights, factors = cp = CPTensor(cp_tensor)
    mode, shape = checks.mode(mode, cp.ndim), tuple(np.shape(new_tensor))
    if is_single := len(shape) == cp.ndim - 1:
        axis = (*[slice(None)] * mode, None)
        new_tensor = (new_tensor if hasattr(new_tensor, "shape") else np.asarray(new_tensor))[axis]
        for key in ("mask", "weights"):  # as in broadcasting, its axes are the slice's last ones
            if options.get(key) is not None:
                cells = options[key] if hasattr(options[key], "shape") else np.asarray(options[key])
                options[key] = cells[(None,) * (len(shape) - cells.ndim)][axis]
    given, shape = shape, tuple(np.shape(new_tensor))
    if len(shape) != cp.ndim or shape[:mode] + shape[mode + 1 :] != cp.shape[:mode] + cp.shape[mode + 1 :]:
        raise ValueError(f"new_tensor must have the model's shape, {cp.shape}, in all but mode {mode}; got {given}.")
    others = [other for other in range(cp.ndim) if other != mode]
    factors[others[0]] = factors[others[0]] * weights
    factors[mode] = namespace(weights).zeros((shape[mode], cp.rank), cp.dtype)
    try:
        fit = parafac(new_tensor, cp.rank, **{"tol": 1e-12, **options}, init=(None, factors), fixed_modes=others)
    except NothingObservedError:
        blank = np.nan * factors[mode]
        return move(blank[0] if is_single else blank, namespace(new_tensor))
    scores = fit.factors[mode] * fit.weights
    scores[namespace(scores).asarray(fit.unobserved[mode])] = np.nan
    return scores[0] if is_single else scores


def settings_from(caller: str, rank: int, options: dict[str, Any]) -> Settings:
    """Settings from some of `parafac`'s keywords, and its defaults for the rest."""
    keywords = inspect.signature(parafac).parameters
    defaults = {name: keywords[name].default for name in Settings.__annotations__ if name != "rank"}
    if unknown := sorted(options.keys() - defaults.keys()):
        raise TypeError(f"{caller}() got an unexpected keyword argument {unknown[0]!r}")
    return Settings(rank=rank, **defaults | options)
