"""Probability distributions: over tensors, and over predictions."""

from tnbayes.distributions.independent_normal import IndependentNormal
from tnbayes.distributions.predictive import Predictive
from tnbayes.distributions.tensor_normal import TensorNormal, kl_divergence

__all__ = ["IndependentNormal", "Predictive", "TensorNormal", "kl_divergence"]
