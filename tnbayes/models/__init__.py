"""The scikit-learn estimators."""

from tnbayes.models.btn import BTNRegressor

__all__ = ["BTNRegressor"]
