"""What the classifiers share: the labels, and predicting from a probit model of each class."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.arrays import is_dask
from tnbayes.backend.shards import each, gathered, total
from tnbayes.inference.base import NoiseChoice
from tnbayes.inference.outputs import best_blend, probabilities
from tnbayes.inference.probit import LATENT_STD
from tnbayes.models.bayesian import Bayesian
from tnbayes.models.cells import array_kind, as_list, is_missing_value
from tnbayes.models.lazy import scored, takes_dask
from tnbayes.models.rows import Rows, Source

type ClassWeight = Mapping[Any, float] | str | None

_FEW_LABELS = 20  # so few may well be mostly distinct; scikit-learn's number


class Classifier(ClassifierMixin, Bayesian):
    class_weight: ClassWeight

    @takes_dask()
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, averaged over the posterior: (rows, classes)."""
        return self._averaged(lambda x: probabilities(self._fits, x, self._stream.at(purpose=3), self._blend), X)

    @takes_dask()
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`. It is always finite."""
        chances = self.predict_proba(X)
        return namespace(chances).log(chances)

    @takes_dask()
    def predict(self, X: Any) -> Array:
        """The most probable class. Labels that are not numbers come back on the host."""
        best = self.predict_proba(X).argmax(axis=1)
        xp = namespace(best) if self.classes_.dtype.kind in "biuf" else np
        return move(self.classes_, xp)[move(best, xp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Of Dask collections, the labels and predictions are fetched."""
        given = scored(self, X, y, sample_weight)  # scikit-learn's metric refuses labels such as intervals and dates
        is_right = to_numpy(given["y_pred"]) == _labels(given["y_true"], len(given["y_pred"]))
        return float(np.average(is_right, weights=given.get("sample_weight")))

    def _read_target(self, source: Source, is_warm: bool) -> None:
        labels = source.checked(_labels, source.y, source.n_rows)
        classes = np.unique(gathered(np.unique, labels))
        if not is_warm:
            self.classes_ = classes
        elif new := [label for label in classes.tolist() if label not in self.classes_.tolist()]:
            raise ValueError(f"y holds the class {new[0]!r}, which the first fit did not see. Set warm_start=False.")
        source.y = each(np.searchsorted, self.classes_, labels)
        if self.class_weight is not None:
            source.weigh(each(operator.getitem, self._class_weights(source), source.y))

    def _targets(self, rows: Rows, y: Any, is_warm: bool) -> list[Callable[[], tuple[Any, NoiseChoice]]]:
        if len(present := np.unique(gathered(np.unique, rows.y))) == 1 and not is_warm:
            raise ValueError(f"y holds only one class, {self.classes_.tolist()[present[0]]!r}. Two are needed.")
        self._has_outputs = len(self.classes_) > 2
        fitted = range(len(self.classes_)) if self._has_outputs else [1]
        self._offsets, self._scales = np.zeros(len(fitted)), np.full(len(fitted), 1 / LATENT_STD)

        def target(k: int) -> tuple[Any, str]:
            return each(_signs, rows.y, k), "probit"

        return [partial(target, k) for k in fitted]

    def _present_posterior(self, rows: Rows) -> None:
        self.posterior_, self.rank_ = [fit.posterior for fit in self._fits], max(fit.rank for fit in self._fits)
        self._blend = best_blend(self._fits, rows.x, rows.y, rows.weights, self._stream.at(purpose=3))

    def _class_weights(self, source: Source) -> np.ndarray:
        classes = self.classes_.tolist()
        if not isinstance(self.class_weight, Mapping):
            checks.choice("class_weight, if not a dict by class,", self.class_weight, ("balanced",))
            totals = total(np.bincount, source.y, source.weights, len(classes))
            return 1 / np.where(totals > 0, totals, 1)
        given = {k: checks.positive("class_weight", w, or_zero=True) for k, w in self.class_weight.items()}
        # A fold of a cross-validation may lack a class. A misspelt one also leaves a class without a weight.
        if (strangers := [k for k in given if k not in classes]) and any(k not in given for k in classes):
            raise ValueError(f"class_weight names {strangers[0]!r}, which y lacks. The classes are {classes}.")
        return np.array([given.get(k, 1.0) for k in classes])

    def _row_size(self) -> int:
        return super()._row_size() + 2 * max(fit.n_draws for fit in self._fits)


def _signs(y: np.ndarray, k: int) -> np.ndarray:
    return 2.0 * (y == k) - 1


def as_labels(labels: Any) -> np.ndarray:
    """An array on the host, whatever holds them."""
    frame = nw.from_native(labels, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and frame.shape[1] == 1:
        return as_labels(frame[:, 0].to_native())[:, None]
    if hasattr(labels, "to_pylist") and labels.null_count:  # Arrow's own array fills the gaps of a dictionary
        return np.fromiter(labels.to_pylist(), object)
    if array_kind(labels) == "O" and hasattr(labels.dtype, "pyarrow_dtype"):  # pandas makes no array of a view type
        return np.fromiter(labels.tolist(), object)
    return to_numpy(labels)


def _labels(y: Any, n_rows: int) -> np.ndarray:
    labels = y if namespace(y) is np and not is_dask(y) else to_numpy(y)
    is_missing = np.asarray(labels.isna()) if hasattr(labels, "isna") else np.ma.getmask(labels)
    if isinstance(labels, list | tuple) and np.asarray(labels).dtype.kind in "SU":
        labels = np.array(labels, object)  # or NaN would become text
    are_categories = str(getattr(labels, "dtype", "")) == "category"
    if (labels := as_labels(labels)).shape[1:] == (1,):  # scikit-learn's own warning would point here
        checks.warn("A column-vector y was passed when a 1d array was expected. Use y.ravel().", DataConversionWarning)
    labels = column_or_1d(labels)
    if labels.dtype.kind == "T":
        labels = np.array(as_list(labels), object)
    if not np.any(is_missing) and labels.dtype.kind == "f":
        is_missing = ~np.isfinite(labels)
    elif not np.any(is_missing) and labels.dtype.kind == "O":
        is_missing = np.array([not isinstance(label, str) and is_missing_value(label) for label in labels])
    if np.any(is_missing):
        raise ValueError(
            f"y holds a missing (NaN) or infinite label, first in row {np.flatnonzero(is_missing)[0]}. Drop such rows."
        )
    if labels.dtype.kind == "O" and len(kinds := {isinstance(label, str) for label in labels}) and kinds != {True}:
        if True in kinds:
            raise TypeError("y mixes text with other labels. Convert all of them to text.")
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "fc" and not are_categories:
        if (kind := type_of_target(labels, input_name="y")) == "continuous":
            raise ValueError(f"Unknown label type: {kind}. A classifier needs discrete classes: use a regressor.")
        if len(labels) > _FEW_LABELS and len(np.unique(labels)) > round(len(labels) / 2):
            checks.warn("The number of unique classes is greater than 50% of the number of samples. Is y a quantity?")
    if len(labels) != n_rows:
        raise ValueError(f"y must hold one label for each of the {n_rows} rows of X, got {len(labels)}.")
    return labels
