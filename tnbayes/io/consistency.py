"""Whether a loaded model's parts fit one another. The kernels check no bounds, so this comes before any of them."""

from typing import Any

import numpy as np

from tnbayes.features import Categorical, FeatureMap, QuantizedFourier, Spline
from tnbayes.features.candidates import Aligned, Candidates
from tnbayes.features.missing import WithMissing
from tnbayes.features.whitened import Whitened
from tnbayes.inference.bins import N_BINS
from tnbayes.inference.gibbs_fit import GibbsFit
from tnbayes.inference.point import PointFit
from tnbayes.inference.shared_als import SharedFit
from tnbayes.inference.shared_gibbs import SharedGibbsFit
from tnbayes.inference.variational_fit import VariationalFit

_REAL, _ANY = (np.float32, np.float64), (np.float64, np.complex128)


def check(estimator: Any) -> None:
    """Of a model or a feature map. Raises a `ValueError`, or whatever else a missing or mistyped part causes."""
    if hasattr(estimator, "_fits"):
        _check_model(estimator)
    elif hasattr(estimator, "dim_") and not isinstance(estimator, QuantizedFourier):
        _require(np.shape(estimator.constant_) == (estimator.dim_,), "feature maps")  # before anything takes that size


def _check_model(model: Any) -> None:
    columns, n_outputs = model._columns, len(model._fits)
    _require(len(columns) == model.n_features_in_ > 0 and len(model._labels) in (0, len(columns)), "columns")
    _require(n_outputs == 1 or (n_outputs > 1 and model._has_outputs), "outputs")
    _shaped("outputs", (n_outputs,), model._offsets, model._scales)
    if hasattr(model, "classes_"):
        _require(model.classes_.shape == (n_outputs if model._has_outputs else 2,), "classes")
    for column in columns:
        _shaped("columns", (max(1, len(column.values)),), column.values, column.shares)
    by_column = [own for own in getattr(model, "_gap_variances", ()) if own is not None]
    _shaped("variances", (len(columns),), *by_column)
    checked: set[tuple[int, int]] = set()  # outputs share their maps
    for fit in model._fits:
        maps = _check_fit(fit)
        _require(len(maps) == len(columns), "feature maps")
        for p, feature_map in enumerate(maps):
            if (p, id(feature_map)) not in checked:
                checked.add((p, id(feature_map)))
                _check_map(feature_map, columns[p].values)


def _check_fit(fit: Any) -> list[Any]:
    """Returns its maps."""
    draws: tuple[int, ...]
    is_shared, lambdas = isinstance(fit, SharedFit | SharedGibbsFit), None
    maps = fit.maps
    if isinstance(fit, GibbsFit):
        weights, factors, draws = fit.posterior.weights, fit.posterior.factors, (len(fit.posterior.intercepts),)
        lambdas = fit.posterior.lambdas if is_shared else None
        _require(len(fit.posterior) == 3 + is_shared, "draws")
        _check_chains(fit)
    elif isinstance(fit, VariationalFit):
        weights, factors, draws = fit.weights, fit.mean, ()
        _shaped("variances", factors.shape, fit.variance)
        _shaped("noise", (2, fit.noise_mixture.shape[-1]), fit.noise_mixture)
        _require(fit.posterior.shape == (*factors.shape[1:], len(factors)), "posterior")
    else:
        _require(isinstance(fit, PointFit | SharedFit), "fits")
        weights, factors, draws, lambdas = fit.weights, fit.factors, (), fit.lambdas if is_shared else None
        if sweeps := fit.state.get("sweeps"):
            _shaped("state", factors.shape, sweeps["factors"], types=_ANY)
            _shaped("state", weights.shape, sweeps["weights"], types=_ANY)
    _require(all(isinstance(own, FeatureMap) and isinstance(own, Candidates) == is_shared for own in maps), "maps")
    n_modes, rank = sum(own.n_modes for own in maps) if is_shared else len(maps), max(1, len(weights))
    shape = n_modes, max(own.dim_ for own in maps), rank, *draws
    _shaped("factors", shape, factors, types=_ANY if is_shared else _REAL)
    _shaped("weights", shape[2:], weights, types=_ANY if is_shared else _REAL)
    _require(factors.size > 0 and factors.flags.c_contiguous and weights.flags.c_contiguous, "factors")
    for own in maps if is_shared else ():
        _shaped("lambdas", (len(own.maps), *draws), lambdas)
    _require(fit.row_size > 0 and fit.row_cost > 0, "sizes")
    return maps


def _check_chains(fit: Any) -> None:
    (intercepts, _, factors, *_), table = fit.posterior, (len(fit.maps), N_BINS)
    _shaped("draws", (len(intercepts) // len(fit._noises) * len(fit._noises),), intercepts)
    for edges in (fit._bins and fit._bins.edges, fit.state["edges"]):
        _require(edges is None or (len(edges) == table[0] and all(len(own) < N_BINS for own in edges)), "bins")
    for noise in fit._noises:
        _shaped("noise", (len(noise.weights),), noise.weights, noise.means, noise.stds)
        by_bin = [array for array in (noise.log_factors, noise.shifts) if array is not None]
        _shaped("noise", table, *by_bin)
        _require(fit._bins is not None or not by_bin, "bins")
    for chain in (sampler["chain"] for sampler in fit.state["samplers"]):
        dim = factors.shape[1] * (2 if factors.dtype.kind == "c" else 1)
        _shaped("state", (len(factors), dim, len(chain["weights"])), chain["shift"])


def _check_map(feature_map: Any, values: np.ndarray) -> None:
    """No value's window may reach outside the map's functions. A trial on a column's `values` checks the rest."""
    if isinstance(feature_map, Candidates):
        for candidate in feature_map.maps:
            _require(not isinstance(candidate, Candidates), "candidates")
            _require(candidate.dim_ == 2**feature_map.n_modes or not feature_map.is_quantized, "candidates")
            _check_sizes(candidate)
        with np.errstate(all="ignore"):
            feature_map.transform(values[[0, -1]])
        return
    _check_sizes(feature_map)
    with np.errstate(all="ignore"):
        first, window = feature_map.window(feature_map.standardise(values))
    fits = window.shape == (len(values), feature_map.width_) and first.min() >= 0
    _require(fits and first.max() + feature_map.width_ <= feature_map.dim_, "feature maps")


def _check_sizes(feature_map: Any) -> None:
    dim, width = feature_map.dim_, feature_map.width_
    is_sound = isinstance(dim + width, int | np.integer) and 0 < width <= dim
    if isinstance(feature_map, Spline):
        n_intervals = len(feature_map.knots_) - 1
        is_sound &= dim == n_intervals + width and feature_map.coefficients_.shape == (n_intervals, *[width - 1] * 2)
    elif isinstance(feature_map, Categorical):
        is_sound &= dim - len(feature_map.categories_) == (1 if feature_map.amplitude is None else 2)
        is_sound &= width == (1 if feature_map.amplitude is None else dim)
    elif isinstance(feature_map, Aligned | Whitened | WithMissing):
        source, is_longer = feature_map.source, isinstance(feature_map, WithMissing)
        is_sound &= dim == source.dim_ + is_longer and (not is_longer or width - source.width_ in (0, 1))
        _check_sizes(source)
    _require(is_sound, "feature maps")


def _shaped(what: str, shape: tuple[int, ...], *arrays: Any, types: tuple[type, ...] = _REAL) -> None:
    _require(all(isinstance(a, np.ndarray) and a.shape == shape and a.dtype in types for a in arrays), what)


def _require(is_met: Any, what: str) -> None:
    if not is_met:
        raise ValueError(f"its {what} do not fit the rest of the model")
