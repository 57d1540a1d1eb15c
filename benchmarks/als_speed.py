"""An ALS sweep of `KernelCPRegressor` against tnkm's, at the same rank, dimension and precision.

Our time is that of a whole `fit` over its sweeps. tnkm's is that of `train_als`, compiled beforehand, over its sweeps.
"""

import os
import warnings
from functools import partial

import numpy as np
from common import load, parser, race, show

import tnbayes as tb
from tnbayes.features import Polynomial, Spline

# set, local dimension, rank
SHAPES = [("protein", 25, 25), ("concrete", 10, 10), ("yacht", 6, 4), ("kin8nm", 12, 30), ("power", 40, 8)]


def tnkm_training(X, y, feature, rank, dtype, sweeps):
    import jax
    import jax.numpy as jnp
    from tnkm.features import ProductFeatures
    from tnkm.models import CPKM
    from tnkm.optim import train_als

    peer = CPKM(ProductFeatures(feature(k_col=p) for p in range(X.shape[1])), rank=rank, seed=0)
    data = jnp.asarray((X - X.min(axis=0)) / np.ptp(X, axis=0), dtype), jnp.asarray((y - y.mean()) / y.std(), dtype)

    def train():
        train_als(peer, *data, n_epoch=sweeps, gamma_w=1e-3, reg_mode="tensor")
        jax.block_until_ready(peer.params)

    return train


def compare(X, y, dim, rank, basis, dtype):
    from tnkm.features import BSplineFeature, PolyFeature

    if basis == "quadratic splines":
        mine, theirs = Spline(dim, degree=2), partial(BSplineFeature, k_order=2, n_knots=dim - 2)
    else:
        mine, theirs = Polynomial(dim, unit_norm=False), partial(PolyFeature, dim)
    sweeps = 1 if len(y) * (dim * rank) ** 2 > 5e8 else 20
    train = tnkm_training(X, y, theirs, rank, dtype, sweeps)
    model = tb.KernelCPRegressor(
        rank, mine, 1e-9, max_iter=50 if sweeps == 1 else 200, tol=0, dtype=dtype, random_state=0, verbose=False
    )
    seconds = race({"ours": partial(model.fit, X, y), "tnkm": train}, repeats=2)
    ours = seconds["ours"] / model.n_iter_
    return {"basis": basis, "our ms/sweep": 1e3 * ours, "tnkm / ours": seconds["tnkm"] / sweeps / ours}


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    options = arguments.parse_args()
    os.environ["JAX_ENABLE_X64"] = str(options.dtype == "float64")
    warnings.filterwarnings("ignore", "The objective was still falling")
    show(
        [
            {"set": name, "d": dim, "R": rank, **compare(*load(options.data, name), dim, rank, basis, options.dtype)}
            for name, dim, rank in SHAPES
            for basis in ("quadratic splines", "polynomials")
        ]
    )
