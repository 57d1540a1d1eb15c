"""Pictures of predictions and of how far they can be trusted."""

from typing import Any

import numpy as np

from tnbayes.backend import to_numpy
from tnbayes.models.classifier import as_labels
from tnbayes.plot.axes import PLAIN, Output, axes, check_model, chosen_output, place
lazy from tnbayes.models.table import column_index

_BINS = 10


def bands(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    column: Any = None,
    coverage: float = 0.95,
    output: Any = None,
    ax: Any = None,
) -> Any:
    """A regressor's predictive mean and interval at the rows of X, and their targets if given.

    Rows go along a numeric `column`, by default the only one. With several and none named, they go by their prediction.
    """
    chosen, distribution = chosen_output(model, output), _distribution(model, X)
    mean, lower, upper = (chosen.of(part) for part in (distribution.mean(), *distribution.interval(coverage)))
    targets = None if y is None else chosen.of(_targets(y, distribution))
    if column is None and (model.n_features_in_ > 1 or model._columns[0].is_categorical):
        ax, order, positions = axes(ax), np.argsort(mean), np.arange(len(mean))
        ax.set_xlabel("rows, in the order of their predictions")
    else:
        p = 0 if column is None else column_index(model, column, "column")
        if model._columns[p].is_categorical:
            raise ValueError(f"column must hold numbers or dates, and {column!r} holds categories.")
        ax, codes = axes(ax), to_numpy(model._table(X))[:, p]
        order = np.argsort(codes)[: np.count_nonzero(~np.isnan(codes))]
        positions = place(ax.xaxis, model._columns[p], codes[order])
    (line,) = ax.plot(positions, mean[order], label="mean", zorder=3)
    label = f"{100 * coverage:g}% interval"
    ax.fill_between(positions, lower[order], upper[order], color=line.get_color(), alpha=0.3, linewidth=0, label=label)
    if targets is not None:
        ax.plot(positions, targets[order], "k.", markersize=np.clip(60 / len(order) ** 0.5, 1, 5), label="observed")
    ax.set_ylabel(chosen.name, **PLAIN)
    ax.legend(loc="upper left")
    return ax


def calibration(model: Any, X: Any, y: Any, *, output: Any = None, ax: Any = None) -> Any:
    """Predicted probabilities against observed shares, on held-out rows. A calibrated model follows the diagonal.

    For a regressor, they are those of the target lying below each predictive quantile. For a classifier, they are the
    probabilities of the class in ten bins of equal width, with 95% Wilson intervals; `output=None` pools many classes.
    """
    check_model(model)
    if hasattr(model, "classes_"):
        is_pooled = output is None and model._has_outputs
        return _class_calibration(model, X, y, None if is_pooled else chosen_output(model, output), ax)
    chosen, distribution = chosen_output(model, output), _distribution(model, X)
    levels, ranks = np.linspace(0, 1, 101), np.sort(chosen.of(distribution.cdf(_targets(y, distribution))))
    ax = _diagonal(ax, "level of the predictive quantile", f"share of {chosen.name} at or below it")
    ax.plot(levels, np.searchsorted(ranks, levels, side="right") / len(ranks))
    margin = 1.96 * np.sqrt(levels * (1 - levels) / len(ranks))
    ax.fill_between(levels, levels - margin, levels + margin, color="0.85", zorder=0, label="95% range, if calibrated")
    ax.legend(loc="upper left")
    return ax


def _class_calibration(model: Any, X: Any, y: Any, chosen: Output | None, ax: Any) -> Any:
    chances, labels = to_numpy(model.predict_proba(X)), as_labels(y).ravel()
    hits = labels.astype(object)[:, None] == model.classes_.astype(object)
    if len(labels) != len(chances) or not hits.any(axis=1).all():
        raise ValueError(f"y must hold one of {model.classes_.tolist()} for each of the {len(chances)} rows of X.")
    name = "each class"
    if chosen:
        k = chosen.position - len(model._fits)
        chances, hits, name = chances[:, k], hits[:, k], model.classes_[k]
    *_, bins, counts = np.unique_all(np.minimum(chances.ravel() * _BINS // 1, _BINS - 1))
    predicted, observed = (np.bincount(bins, part.ravel()) / counts for part in (chances, hits))
    pull = 1.96**2 / counts
    centre, margin = observed + pull / 2, np.sqrt(pull * observed * (1 - observed) + pull**2 / 4)
    ax = _diagonal(ax, f"predicted probability of {name}", "observed share")
    (line,) = ax.plot(predicted, observed, "o-", markersize=4)
    ax.vlines(predicted, (centre - margin) / (1 + pull), (centre + margin) / (1 + pull), color=line.get_color())
    return ax


def _diagonal(ax: Any, x_label: str, y_label: str) -> Any:
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
    ax.set_xlabel(x_label, **PLAIN)
    ax.set_ylabel(y_label, **PLAIN)
    return ax


def _distribution(model: Any, X: Any) -> Any:
    if not hasattr(model, "predict_distribution"):
        raise TypeError(f"{type(model).__name__} gives no intervals for its predictions. BTNRegressor does.")
    return model.predict_distribution(X)


def _targets(y: Any, distribution: Any) -> np.ndarray:
    targets, shape = as_labels(y).astype(np.float64), distribution.mean().shape
    if targets.shape not in (shape, (*shape, 1)) or not np.isfinite(targets).all():
        raise ValueError(f"y must hold finite numbers in the predictions' shape, {shape}; got shape {targets.shape}.")
    return targets.reshape(shape)
