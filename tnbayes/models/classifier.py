"""What the classifiers share: the labels, and predicting from a probit model of each class."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.inference.base import Fit, Problem
from tnbayes.inference.outputs import ClassFits
from tnbayes.models.base import Model
from tnbayes.models.table import check_rows


class Classifier(ClassifierMixin, Model):
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, averaged over the posterior: (rows, classes)."""
        return self._by_block(lambda x: (self._fit.probabilities(x),), self._table(X))[0]

    def predict(self, X: Any) -> Array:
        """The most probable class. Labels that are not numbers come back on the host."""
        best = self.predict_proba(X).argmax(axis=1)
        xp = namespace(best) if self.classes_.dtype.kind in "biuf" else np
        return move(self.classes_, xp)[move(best, xp)]

    def _run(
        self, run: Callable[[Problem], Fit], data: tuple, default_features: Callable[[int], Any], rank: int | None
    ) -> None:
        """Fit to `(X, y, sample_weight)`. `run` is as for `ClassFits`."""
        self._forget()
        table, y, sample_weight = data
        if y is not None:
            self.classes_, y = _encode(y)
        rows = check_rows(self, table, y, sample_weight)
        if rows.y.min() == rows.y.max():
            raise ValueError(f"y holds only one class, {self.classes_.tolist()[int(rows.y[0])]!r}. Two are needed.")
        self._solve(lambda problem: ClassFits(run, problem, len(self.classes_)), rows, default_features, rank, "probit")


def _encode(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's number among them."""
    labels = y if namespace(y) is np else to_numpy(y)
    is_missing = np.asarray(labels.isna()) if hasattr(labels, "isna") else np.ma.getmask(labels)
    labels = column_or_1d(labels, warn=True)
    if not np.any(is_missing) and labels.dtype.kind in "fO":
        is_missing = (labels != labels) | np.equal(labels, None)  # type: ignore[call-overload]
    if np.any(is_missing):
        raise ValueError(
            f"y holds a missing (NaN) label, first in row {np.flatnonzero(is_missing)[0]}. Drop such rows."
        )
    if labels.dtype.kind == "O" and len(kinds := {isinstance(label, str) for label in labels}) and kinds != {True}:
        if True in kinds:
            raise TypeError("y mixes text with other labels. Convert all of them to text.")
        labels = np.array(labels.tolist())
    check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)
