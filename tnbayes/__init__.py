"""Bayesian tensor networks and CP tensors, on NumPy and CuPy."""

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

# The solvers and estimators bring in libraries that are slow to load.
lazy from tnbayes import features, inference, likelihoods, plot
lazy from tnbayes.decomposition import (
    batched_parafac,
    core_consistency,
    factor_match_score,
    non_negative_parafac,
    parafac,
    project,
    select_rank,
)
lazy from tnbayes.io import load, read_tns, save
lazy from tnbayes.models import (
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
