"""An epoch of SP-BTN against the same model in JAX and in PyTorch; then start-up times.

Our time is that of a whole `fit` (checks, features, hyperparameters and all) over its epochs. The peers' is that of
their steps alone, with the faster of the exact and the sampled gradient.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
from common import race, show, synthetic_table, timed
from scipy.stats import gmean
from variational_peers import jax_epoch, torch_epoch

import tnbayes as tb
from tnbayes.features import Polynomial
from tnbayes.features.base import evaluate
from tnbayes.inference import Structured
from tnbayes.inference.variational_start import structured_start
from tnbayes.kernels.elbo import Objective
from tnbayes.kernels.formulas import adam_rates

# P, d, R, M_R. The last two played no part in tuning the kernel.
SHAPES = [(8, 10, 10, 20), (8, 75, 20, 70), (9, 25, 25, 50), (9, 50, 1000, 50), (14, 30, 30, 30), (30, 6, 100, 12)]
BATCH, STEPS = 128, 100


def contestants(shape, dtype, batch, epochs, peers):
    """Our model, its table, and for each peer a function that runs an epoch."""
    n_columns, dim, rank, mean_rank = shape
    generator = np.random.default_rng(0)
    X, y = synthetic_table(batch * STEPS, n_columns)
    inference = Structured(mean_rank=mean_rank, batch_size=batch, max_iter=epochs, tol=0)
    model = tb.BTNRegressor(rank, Polynomial(dim), inference, dtype=dtype, random_state=0, verbose=False)

    features = evaluate([Polynomial(dim).fit(x) for x in X.T], X, dtype)
    start = structured_start(features, rank, mean_rank, generator).parameters
    start = start.like(start.flat.astype(dtype))
    prior = np.full((n_columns, dim), 0.5, dtype)
    objective = Objective(features, y.astype(dtype), np.ones(len(y), dtype), prior, 1 / prior, 1.0, 1 / len(y))
    epoch = generator.permutation(len(y)).reshape(STEPS, batch), adam_rates(1e-3, 0, STEPS)
    variants = [(name, exact) for name in peers for exact in (True, False)]
    return (
        model,
        X,
        y,
        {(name, exact): partial(peers[name](start, objective, exact), *epoch) for name, exact in variants},
    )


def compare(shape, dtype):
    epochs = 200 if shape[2] < 1000 else 20
    model, X, y, peers = contestants(shape, dtype, BATCH, epochs, {"JAX": jax_epoch, "PyTorch": torch_epoch})
    seconds = race({("ours", True): partial(model.fit, X, y), **peers}, repeats=3)
    ours = seconds["ours", True] / model.history_.n_iter
    ratios = {f"{name} / ours": min(seconds[name, True], seconds[name, False]) / ours for name in ("JAX", "PyTorch")}
    return {"P, d, R, M_R": shape, "our us/step": 1e6 * ours / STEPS, **ratios}


def start_up():
    fit = "import numpy as np, tnbayes as tb; X = np.random.rand(300, 4); tb.BTNRegressor({}).fit(X, np.sin(X.sum(1)))"
    jobs = {"import": "import tnbayes"}
    for name, settings in [("default", ""), ("SP-BTN", "inference='structured'")]:
        jobs |= {f"first {name} fit ever": fit.format(settings), f"{name} fit in a later process": fit.format(settings)}
    with tempfile.TemporaryDirectory() as cache:
        run = partial(subprocess.run, check=True, env={**os.environ, "NUMBA_CACHE_DIR": cache})
        return [
            {"process": name, "seconds": timed(run, [sys.executable, "-c", code])[1]} for name, code in jobs.items()
        ]


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    dtype = arguments.parse_args().dtype
    os.environ["JAX_ENABLE_X64"] = str(dtype == "float64")
    warnings.filterwarnings("ignore", "The elbo had not levelled off")
    show(rows := [compare(shape, dtype) for shape in SHAPES])
    print(f"Geometric mean against JAX: {gmean([row['JAX / ours'] for row in rows]):.1f}x")
    show(start_up())
