"""Feature maps: the functions of one column that a model multiplies together."""

from tnbayes.features.base import FeatureMap
from tnbayes.features.polynomial import Polynomial

__all__ = ["FeatureMap", "Polynomial"]
