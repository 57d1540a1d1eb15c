"""The only classes that loading can build."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

# The name in a file, which never changes, and where the class is today. Its module is imported only if it is needed.
CLASSES = {
    "BTNClassifier": "models.btn.BTNClassifier",
    "BTNRegressor": "models.btn.BTNRegressor",
    "FeatureLearningClassifier": "models.feature_learning.FeatureLearningClassifier",
    "FeatureLearningRegressor": "models.feature_learning.FeatureLearningRegressor",
    "KernelCPRegressor": "models.kernel_cp.KernelCPRegressor",
    "Column": "models.columns.Column",
    "Gibbs": "inference.gibbs.Gibbs",
    "MeanField": "inference.variational.MeanField",
    "Structured": "inference.variational.Structured",
    "Blend": "inference.outputs.Blend",
    "Bins": "inference.bins.Bins",
    "Draws": "inference.gibbs_fit.Draws",
    "GibbsFit": "inference.gibbs_fit.GibbsFit",
    "NoiseShape": "inference.noise_shape.NoiseShape",
    "PointFit": "inference.point.PointFit",
    "SharedDraws": "inference.shared_gibbs.SharedDraws",
    "SharedFit": "inference.shared_als.SharedFit",
    "SharedGibbsFit": "inference.shared_gibbs.SharedGibbsFit",
    "VariationalFit": "inference.variational_fit.VariationalFit",
    "Aligned": "features.candidates.Aligned",
    "Candidates": "features.candidates.Candidates",
    "Categorical": "features.categorical.Categorical",
    "Cosine": "features.cosine.Cosine",
    "Fourier": "features.fourier.Fourier",
    "GaussianBasis": "features.gaussian.GaussianBasis",
    "Polynomial": "features.polynomial.Polynomial",
    "QuantizedFourier": "features.quantized.QuantizedFourier",
    "Spline": "features.spline.Spline",
    "Whitened": "features.whitened.Whitened",
    "WithMissing": "features.missing.WithMissing",
    "Laplace": "likelihoods.Laplace",
    "StudentT": "likelihoods.StudentT",
    "CPFit": "decomposition.results.CPFit",
    "CPTensor": "tensor.cp.CPTensor",
    "RankSelection": "decomposition.selection.RankSelection",
    "IndependentNormal": "distributions.independent_normal.IndependentNormal",
    "TensorNormal": "distributions.tensor_normal.TensorNormal",
    "History": "fitting.History",
    "Stream": "backend.random.Stream",
}

# These, dataclasses and named tuples are stored as their constructors' arguments, from which the rest follows.
CONSTRUCTED = {"Bins", "Candidates", "TensorNormal", "Whitened"}

_NAMES = {f"tnbayes.{place}": name for name, place in CLASSES.items()}
_EXTENSIBLE = "features.base.FeatureMap", "inference.base.Inference", "likelihoods.Likelihood", "models.base.Model"


def name_of(cls: type) -> str | None:
    return _NAMES.get(f"{cls.__module__}.{cls.__qualname__}")


def named(name: str) -> Any:
    return _at(CLASSES[name])


def is_users(cls: Any) -> bool:
    """Whether it is a subclass, from outside tnbayes, of a class that is meant to have such."""
    is_foreign = isinstance(cls, type) and not cls.__module__.startswith("tnbayes.")
    return is_foreign and any(issubclass(cls, _at(place)) for place in _EXTENSIBLE)


def users_classes(classes: Iterable[type]) -> dict[str, type]:
    """By the name that a file has for each: without the module, so that a class may move out of a notebook."""
    listed = list(classes) if isinstance(classes, Iterable) else [classes]
    if not all(map(is_users, listed)):
        raise TypeError(
            f"classes must list subclasses of your own of FeatureMap, Likelihood or an estimator, got {classes!r}."
        )
    if len(by_name := {cls.__name__: cls for cls in listed}) < len(set(listed)):
        raise ValueError(f"A file cannot tell apart classes of one name. Rename one of {set(listed)}.")
    return by_name


def _at(place: str) -> Any:
    module, _, name = place.rpartition(".")
    return getattr(import_module(f"tnbayes.{module}"), name)
