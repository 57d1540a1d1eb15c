"""Ways to find the posterior of a Bayesian tensor network."""

from tnbayes.inference.base import Inference
from tnbayes.inference.variational import MeanField, Structured

__all__ = ["Inference", "MeanField", "Structured"]
