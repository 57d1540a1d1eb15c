"""Feature maps: the functions of one column that a model multiplies together."""

from tnbayes.features.base import FeatureMap
from tnbayes.features.categorical import Categorical
from tnbayes.features.cosine import Cosine
from tnbayes.features.fourier import Fourier
from tnbayes.features.gaussian import GaussianBasis
from tnbayes.features.polynomial import Polynomial
from tnbayes.features.quantized import QuantizedFourier
from tnbayes.features.spline import Spline

__all__ = [
    "Categorical",
    "Cosine",
    "FeatureMap",
    "Fourier",
    "GaussianBasis",
    "Polynomial",
    "QuantizedFourier",
    "Spline",
]
