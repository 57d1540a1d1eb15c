"""Tensor algebra, with TensorLy's names and conventions. Each function works on the device where its input is."""

from tnbayes.tensor.contraction import contract
from tnbayes.tensor.cp import CPTensor, cp_flip_sign, cp_mode_dot, cp_norm, cp_normalize, cp_to_tensor, random_cp
from tnbayes.tensor.mttkrp import mttkrp
from tnbayes.tensor.products import fold, khatri_rao, kronecker, mode_dot, multi_mode_dot, unfold

__all__ = [
    "CPTensor",
    "contract",
    "cp_flip_sign",
    "cp_mode_dot",
    "cp_norm",
    "cp_normalize",
    "cp_to_tensor",
    "fold",
    "khatri_rao",
    "kronecker",
    "mode_dot",
    "mttkrp",
    "multi_mode_dot",
    "random_cp",
    "unfold",
]
