"""Bayesian tensor networks and CP tensors, on NumPy and CuPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tnbayes.backend import get_backend, set_backend, to_numpy, use_backend
from tnbayes.distributions import TensorNormal, kl_divergence
from tnbayes.tensor import (
    CPTensor,
    contract,
    cp_flip_sign,
    cp_mode_dot,
    cp_norm,
    cp_normalize,
    cp_to_tensor,
    fold,
    khatri_rao,
    kronecker,
    mode_dot,
    mttkrp,
    multi_mode_dot,
    random_cp,
    unfold,
)

if TYPE_CHECKING:
    from tnbayes import features, inference, likelihoods, plot
    from tnbayes.decomposition import (
        batched_parafac,
        core_consistency,
        factor_match_score,
        non_negative_parafac,
        parafac,
        project,
        select_rank,
    )
    from tnbayes.io import load, read_tns, save
    from tnbayes.models import (
        BTNClassifier,
        BTNRegressor,
        FeatureLearningClassifier,
        FeatureLearningRegressor,
        KernelCPRegressor,
    )

__version__ = "0.1.0"

__all__ = [
    "BTNClassifier",
    "BTNRegressor",
    "CPTensor",
    "FeatureLearningClassifier",
    "FeatureLearningRegressor",
    "KernelCPRegressor",
    "TensorNormal",
    "batched_parafac",
    "contract",
    "core_consistency",
    "cp_flip_sign",
    "cp_mode_dot",
    "cp_norm",
    "cp_normalize",
    "cp_to_tensor",
    "factor_match_score",
    "features",
    "fold",
    "get_backend",
    "inference",
    "khatri_rao",
    "kl_divergence",
    "kronecker",
    "likelihoods",
    "load",
    "mode_dot",
    "mttkrp",
    "multi_mode_dot",
    "non_negative_parafac",
    "parafac",
    "plot",
    "project",
    "random_cp",
    "read_tns",
    "save",
    "select_rank",
    "set_backend",
    "to_numpy",
    "unfold",
    "use_backend",
]


def __getattr__(name: str) -> Any:
    """Import the solvers and estimators on first use: the libraries that they bring in are slow to load."""
    if name in ("features", "inference", "likelihoods", "plot"):
        return import_module(f"tnbayes.{name}")
    if name in __all__:
        home = "models" if name.endswith(("Regressor", "Classifier")) else "decomposition"
        return getattr(import_module(f"tnbayes.{'io' if name in ('load', 'read_tns', 'save') else home}"), name)
    raise AttributeError(f"module 'tnbayes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
