"""What the pictures share: new axes, users' text, and the choice of an output."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.dates import ConciseDateFormatter
lazy from sklearn.utils.validation import check_is_fitted

from tnbayes.backend import to_numpy

MOST_LABELS = 30  # on an axis of categories
PLAIN = {"parse_math": False, "usetex": False}  # for users' text, in which $ and _ mean nothing
_DAY = np.timedelta64(1, "D")


class Output(NamedTuple):
    """One target or class of a model."""

    position: int
    is_one_of_several: bool
    name: str

    def of(self, result: Any) -> Any:
        """Its part of a result, on the host."""
        if result is None:
            return None
        return to_numpy(result)[..., self.position] if self.is_one_of_several else to_numpy(result)


def chosen_output(model: Any, output: Any) -> Output:
    check_model(model)
    is_classifier = hasattr(model, "classes_")
    labels = model.classes_.tolist() if is_classifier else model._target_names or list(range(len(model._fits)))
    labels = labels[-len(model._fits) :]
    if output not in labels and (output is not None or len(labels) > 1):
        raise ValueError(f"output must be one of {labels}, got {output!r}.")
    position = 0 if output is None else labels.index(output)
    name = f"probit of {labels[position]}" if is_classifier else str(labels[position])
    if not is_classifier and not model._target_names:
        name = f"target {position}" if model._has_outputs else "target"
    return Output(position, model._has_outputs, name)


def check_model(model: Any) -> None:
    if not hasattr(model, "sobol_indices"):
        raise TypeError(f"model must be an estimator of tnbayes, got {type(model).__name__}.")
    check_is_fitted(model)


def one_row(model: Any, X: Any) -> np.ndarray:
    if len(x := model._table(X)) != 1:
        raise ValueError(f"X must have one row, such as X[:1]; got {len(x)}.")
    return to_numpy(x)


def subplots(*grid: int, **options: Any) -> tuple[Any, Any]:
    try:
        make = pyplot.subplots
    except ImportError as error:
        raise ImportError("Plots need matplotlib: install tnbayes with the extra [plot].") from error
    return make(*grid, layout="constrained", **options)


def axes(ax: Any) -> Any:
    return subplots()[1] if ax is None else ax


def draw_intervals(ax: Any, positions: np.ndarray, lower: Any, upper: Any) -> None:
    if lower is not None:
        ax.hlines(positions, lower, upper, color="black", linewidth=1)


def label_ticks(axis: Any, labels: Iterable[Any], longest: int = 40) -> np.ndarray:
    """Put the labels at 0, 1, ..., and return those positions."""
    texts = [as_text(label) for label in labels]
    texts = [text if len(text) <= longest else text[: longest - 1] + "…" for text in texts]
    axis.set_ticks(range(len(texts)), texts, fontsize="small", rotation=90 * (axis.axis_name == "x"), **PLAIN)
    return np.arange(len(texts))


def as_text(value: Any) -> str:
    if value is None or value != value:
        return "missing"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    if isinstance(value, np.timedelta64):
        return f"{value / _DAY:.6g} days"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def column_name(column: Any) -> str:
    return f"column {column.name}" if isinstance(column.name, int) else str(column.name)


def place(axis: Any, column: Any, codes: np.ndarray) -> np.ndarray:
    """Label an axis for a column, and return the positions on it of some encoded values."""
    axis.set_label_text(column_name(column), **PLAIN)
    if column.is_categorical:
        distinct, inverse = np.unique(codes, return_inverse=True)
        return label_ticks(axis, column.decode(distinct))[inverse]
    points = column.decode(codes)
    if points.dtype.kind == "m":  # matplotlib has no axis for durations
        axis.set_label_text(f"{column_name(column)}, in days", **PLAIN)
        return points / _DAY
    axis.update_units(points)
    if points.dtype.kind == "M":
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
    return np.asarray(axis.convert_units(points), float)
