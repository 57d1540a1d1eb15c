"""The tensors of the decomposition benchmarks."""

import numpy as np
from tensorly import datasets

import tnbayes as tb


def real(folder, name):
    """A real tensor, as it is stored: two of TensorLy's are in Fortran order."""
    bundled = {
        "covid19": datasets.load_covid19_serology,
        "indian_pines": datasets.load_indian_pines,
        "kinetic": datasets.load_kinetic,
    }
    if name in bundled:
        return bundled[name]().tensor
    if name == "chicago_crime":
        return tb.read_tns(folder / "tensors" / f"{name}.tns.gz").toarray()
    return np.load(folder / "tensors" / f"{name}.npz")["tensor"]


def planted(shape, rank, noise, seed=0, dtype=np.float64):
    """Gaussian factors, and Gaussian noise of a given share of the signal's standard deviation."""
    generator = np.random.default_rng(seed)
    tensor = tb.cp_to_tensor((None, [generator.standard_normal((size, rank), dtype) for size in shape]))
    tensor += noise * rank**0.5 * generator.standard_normal(shape, dtype)
    return tensor


def with_holes(tensor, share, seed=0):
    """NaN in random cells, until about `share` of all are missing."""
    more = 1 - (1 - share) / np.mean(~np.isnan(tensor))
    return np.where(np.random.default_rng(seed).random(tensor.shape) < more, np.nan, tensor)
