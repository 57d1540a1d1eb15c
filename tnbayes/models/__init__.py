"""The scikit-learn estimators."""

from tnbayes.models.btn import BTNClassifier, BTNRegressor
from tnbayes.models.feature_learning import FeatureLearningClassifier, FeatureLearningRegressor
from tnbayes.models.kernel_cp import KernelCPRegressor

__all__ = [
    "BTNClassifier",
    "BTNRegressor",
    "FeatureLearningClassifier",
    "FeatureLearningRegressor",
    "KernelCPRegressor",
]
