"""What the classifiers share: the labels, and predicting from a probit model of each class."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.inference.base import Fit, Problem
from tnbayes.inference.outputs import DRAWS, probabilities
from tnbayes.inference.probit import LATENT_STD
from tnbayes.models.bayesian import Bayesian
from tnbayes.models.table import check_weights

ClassWeight: TypeAlias = Mapping[Any, float] | str | None


class Classifier(ClassifierMixin, Bayesian):
    class_weight: ClassWeight

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, averaged over the posterior: (rows, classes)."""
        return self._averaged(lambda x: probabilities(self._fits, x, self._stream.at(purpose=3)), X)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`. It is always finite."""
        chances = self.predict_proba(X)
        return namespace(chances).log(chances)

    def predict(self, X: Any) -> Array:
        """The most probable class. Labels that are not numbers come back on the host."""
        best = self.predict_proba(X).argmax(axis=1)
        xp = namespace(best) if self.classes_.dtype.kind in "biuf" else np
        return move(self.classes_, xp)[move(best, xp)]

    def _run(
        self, run: Callable[[Problem], Fit], data: tuple, default_features: Callable[[int], Any], rank: int | None
    ) -> None:
        """Fit to `(X, y, sample_weight)`. `run` gets problems whose targets are -1 and 1, with the noise "probit"."""
        self._forget()
        table, y, sample_weight = data
        if y is not None:
            self.classes_, y = _encode(y)
            sample_weight = self._weights(y, sample_weight)
        rows = self._rows(table, y, sample_weight, default_features)
        if rows.y.min() == rows.y.max():
            raise ValueError(f"y holds only one class, {self.classes_.tolist()[int(rows.y[0])]!r}. Two are needed.")
        self._has_outputs = len(self.classes_) > 2
        fitted = range(len(self.classes_)) if self._has_outputs else [1]
        self._offsets, self._scales = np.zeros(len(fitted)), np.full(len(fitted), 1 / LATENT_STD)
        self._solve(run, rows, rank, ((2.0 * (rows.y == k) - 1, "probit") for k in fitted))
        self.posterior_, self.rank_ = [fit.posterior for fit in self._fits], max(fit.rank for fit in self._fits)

    def _weights(self, y: np.ndarray, sample_weight: Any) -> Any:
        """Each row's own weight times that of its class."""
        if self.class_weight is None:
            return sample_weight
        weights, classes = check_weights(sample_weight, len(y)), self.classes_.tolist()
        weights = np.ones(len(y)) if weights is None else weights
        if not isinstance(self.class_weight, Mapping):
            checks.choice("class_weight, if not a dict by class,", self.class_weight, ("balanced",))
            totals = np.bincount(y, weights)
            return weights / np.where(totals > 0, totals, 1)[y]
        given = {k: checks.positive("class_weight", w, or_zero=True) for k, w in self.class_weight.items()}
        # A fold of a cross-validation may lack a class. A misspelt one also leaves a class without a weight.
        if (strangers := [k for k in given if k not in classes]) and any(k not in given for k in classes):
            raise ValueError(f"class_weight names {strangers[0]!r}, which y lacks. The classes are {classes}.")
        return weights * np.array([given.get(k, 1.0) for k in classes])[y]

    def _row_size(self) -> int:
        return super()._row_size() + 2 * DRAWS


def _encode(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's number among them."""
    labels = y if namespace(y) is np else to_numpy(y)
    is_missing = np.asarray(labels.isna()) if hasattr(labels, "isna") else np.ma.getmask(labels)
    are_categories = str(getattr(labels, "dtype", "")) == "category"
    labels = column_or_1d(np.asarray(labels), warn=True)
    if not np.any(is_missing) and labels.dtype.kind in "fO":
        is_missing = (labels != labels) | np.equal(labels, None) | (labels == np.inf)  # type: ignore[call-overload]
    if np.any(is_missing):
        raise ValueError(
            f"y holds a missing (NaN) or infinite label, first in row {np.flatnonzero(is_missing)[0]}. Drop such rows."
        )
    if labels.dtype.kind == "O" and len(kinds := {isinstance(label, str) for label in labels}) and kinds != {True}:
        if True in kinds:
            raise TypeError("y mixes text with other labels. Convert all of them to text.")
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "fc" and not are_categories:
        check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)
