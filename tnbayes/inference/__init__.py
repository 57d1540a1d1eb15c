"""Ways to find the posterior of a Bayesian tensor network."""

from tnbayes.inference.base import Inference
from tnbayes.inference.gibbs import Gibbs
from tnbayes.inference.variational import MeanField, Structured

__all__ = ["Gibbs", "Inference", "MeanField", "Structured"]
