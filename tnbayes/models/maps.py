"""Which feature map each column gets."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tnbayes.features import Categorical, FeatureMap, QuantizedFourier
from tnbayes.features.missing import WithMissing
from tnbayes.models.columns import Column
from tnbayes.models.table import column_index


class Choice(NamedTuple):
    """The map for one column, and whether the user named that column."""

    feature_map: FeatureMap
    is_named: bool

    def fit(self, column: Column, stand_in: np.ndarray, categorical: Categorical) -> FeatureMap:
        """A fitted copy. A map that is meant for all columns leaves those without quantities to `categorical`."""
        spec, is_nominal = self.feature_map, column.kind == "categories" and not column.is_ordered
        if column.kind in ("categories", "booleans", "nothing") and not isinstance(spec, Categorical):
            if self.is_named and is_nominal:
                raise ValueError(
                    f"Column {column.name!r} holds categories that have no order, so its map cannot be {spec!r}. "
                    "Leave it out of features, or make it an ordered categorical column."
                )
            spec = spec if self.is_named and column.kind != "nothing" else categorical
        fitted = copy.deepcopy(spec).fit(stand_in)
        if not column.has_missing or isinstance(spec, Categorical):  # whose last function is for NaN
            return fitted
        if isinstance(spec, QuantizedFourier):
            raise ValueError(
                f"Column {column.name!r} has missing values, which QuantizedFourier cannot take. Give it Fourier."
            )
        return WithMissing(fitted, stand_in)


def choose(model: Any, features: Any, default: FeatureMap) -> list[Choice]:
    """For each column. "auto", and a column that a mapping leaves out, get `default`."""

    def checked(spec: Any, is_named: bool) -> Choice:
        if isinstance(spec, str) and spec == "auto":
            return Choice(default, False)
        if not isinstance(spec, FeatureMap):
            raise TypeError(
                f"features must be 'auto', a feature map such as Polynomial(10), or a dict of them; got {spec!r}."
            )
        return Choice(spec, is_named)

    if not isinstance(features, Mapping):
        return [checked(features, False)] * model.n_features_in_
    named = {column_index(model, column, "features"): checked(spec, True) for column, spec in features.items()}
    return [named.get(p, Choice(default, False)) for p in range(model.n_features_in_)]
