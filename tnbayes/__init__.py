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
    from tnbayes import features, inference
    from tnbayes.models import BTNRegressor, KernelCPRegressor

__version__ = "0.1.0"

__all__ = [
    "BTNRegressor",
    "CPTensor",
    "KernelCPRegressor",
    "TensorNormal",
    "contract",
    "cp_flip_sign",
    "cp_mode_dot",
    "cp_norm",
    "cp_normalize",
    "cp_to_tensor",
    "features",
    "fold",
    "get_backend",
    "inference",
    "khatri_rao",
    "kl_divergence",
    "kronecker",
    "mode_dot",
    "mttkrp",
    "multi_mode_dot",
    "random_cp",
    "set_backend",
    "to_numpy",
    "unfold",
    "use_backend",
]


def __getattr__(name: str) -> Any:
    """Import the estimators and their parts on first use: they bring in scikit-learn, which is slow to load."""
    if name in ("features", "inference"):
        return import_module(f"tnbayes.{name}")
    if name in __all__:
        return getattr(import_module("tnbayes.models"), name)
    raise AttributeError(f"module 'tnbayes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
