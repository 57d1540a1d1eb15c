"""The GPU benchmark's parts on models. Each yields rows of the table."""

from functools import partial

import numpy as np
from als_speed import tnkm_training
from common import load, synthetic_table
from gpu_common import ON_GPU, TORCH_DEVICE, has, on_cpu, release_memory, row, seconds, seconds_a_sweep, xp
from variational_peers import jax_epoch, torch_epoch
from variational_speed import STEPS, contestants

import tnbayes as tb
from tnbayes.features import QuantizedFourier, Spline
from tnbayes.inference import Gibbs, Structured
from tnbayes.inference.als import Sweeps
from tnbayes.inference.sampler import Sampler


def default_fit(data=None):
    """The whole default fit of 8 columns on the host, in float64. With data, a million rows are airline_us2001."""
    few, many = (20_000, 10**6) if ON_GPU else (100, 200)
    X, y = synthetic_table(few, 8)
    n_classes = 32 if ON_GPU else 3
    classes = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    regressor, classifier = tb.BTNRegressor(random_state=0), tb.BTNClassifier(random_state=0)
    jobs = {f"{few:,} rows": (regressor, X, y), f"{few:,} rows, {n_classes} classes": (classifier, X, classes)}
    jobs[f"{many:,} rows"] = regressor, *synthetic_table(many, 8)
    if data:
        jobs["airline_us2001"] = regressor, *load(data, "airline_us2001")
    on_cpu(regressor.fit)(X[:200], y[:200])  # compiles
    for name, (model, *table) in jobs.items():
        ours = seconds(partial(model.fit, *table), 1)
        note = f"rank {model.rank_}, {model.n_iter_} sweeps"
        peer = seconds(on_cpu(partial(model.fit, *table)), 1, warm_up=False)
        yield row(f"default fit, {name}", ours, {"our CPU path": peer}, note=note)


def variational():
    """An SP-BTN step in float32. Ours is a whole `fit` over its steps; the peers' are their steps alone."""
    builders = {"JAX": partial(jax_epoch, stacked=True)} if has("jax") else {}
    builders |= {"PyTorch": partial(torch_epoch, device=TORCH_DEVICE)} if has("torch") else {}
    for batch, epochs in [(128, 200), (8192, 30)] if ON_GPU else [(16, 2)]:
        shape = (9, 50, 1000, 50) if ON_GPU else (3, 4, 5, 2)
        model, X, y, peers = contestants(shape, "float32", batch, epochs, builders)
        ours = seconds(partial(model.fit, xp.asarray(X), y), 1) / epochs / STEPS
        peers = {f"{name}, {'exact' if exact else 'sampled'}": seconds(f) / STEPS for (name, exact), f in peers.items()}
        yield row(f"SP-BTN step, batch {batch}", ours, peers)


def als(X, y, sweeps, rank=32, dtype="float32"):
    return tb.KernelCPRegressor(rank, Spline(24), 1e-9, max_iter=sweeps, tol=0, dtype=dtype, random_state=0).fit(X, y)


def gibbs(X, y, sweeps, rank=32, dtype="float32"):
    inference = Gibbs(n_chains=1, warm_up=sweeps // 2, max_iter=sweeps, n_draws=sweeps // 2)
    return tb.BTNRegressor(rank, Spline(24), inference, dtype=dtype, random_state=0).fit(X, y)


def sweeps():
    """A sweep over 10 columns with `Spline(24)` at rank 32, in float32. tnkm gets as many rows as it can hold."""
    X, y = synthetic_table(n_rows := 10**7 if ON_GPU else 2000, 10)
    table = xp.asarray(X)
    ours = seconds_a_sweep(Sweeps, "sweep", partial(als, table, y), 12)
    yield row(
        f"ALS sweep, {n_rows:,} rows",
        ours,
        {},
        note=f"set-up {seconds(partial(als, table, y, 1), 1, False) - ours:.1f} s",
    )
    yield row(f"Gibbs sweep, {n_rows:,} rows", seconds_a_sweep(Sampler, "sweep", partial(gibbs, table, y), 30), {})
    if not has("tnkm"):
        return
    from jax.errors import JaxRuntimeError
    from tnkm.features import BSplineFeature

    del table
    release_memory()
    feature = partial(BSplineFeature, k_order=1, n_knots=23)
    while n_rows:
        try:
            peer = seconds(tnkm_training(X[:n_rows], y[:n_rows], feature, 32, "float32", 1), 1)
        except JaxRuntimeError:  # out of memory
            n_rows //= 2
        else:
            ours = seconds_a_sweep(Sweeps, "sweep", partial(als, xp.asarray(X[:n_rows]), y[:n_rows]), 12)
            yield row(f"ALS sweep against tnkm, {n_rows:,} rows", ours, {"tnkm": peer})
            return


def feature_learning(data=None):
    """Five sweeps at M = 64 and rank 20 with six candidates, from the call, on airline_us2001 or a synthetic table."""
    X, y = load(data, "airline_us2001") if data else synthetic_table(10**6 if ON_GPU else 500, 8)
    candidates = [QuantizedFourier(64 if ON_GPU else 4, relative_period=period) for period in (10, 2, 128, 25, 64, 600)]
    model = tb.FeatureLearningRegressor(candidates, 20, 0.01, 0.1, max_iter=5, penalty="l1", tol=0, random_state=0)
    ours = seconds(partial(model.fit, X, y), 1)
    on_cpu(model.fit)(X[:500], y[:500])  # compiles
    peer = seconds(on_cpu(partial(model.fit, X, y)), 1, warm_up=False)
    yield row(f"feature learning, {'airline_us2001' if data else f'{len(y):,} rows'}", ours, {"our CPU path": peer})


def crossover():
    """Where the GPU overtakes all cores of the CPU: whole calls on host arrays, in float64."""
    for n_rows, rank in [(10**4, 31), (10**5, 15), (10**5, 31), (4 * 10**5, 31)] if ON_GPU else [(500, 3)]:
        X, y = synthetic_table(n_rows, 10)
        for name, fit in [("ALS", als), ("Gibbs", gibbs)]:
            yield _both(f"{name}, {n_rows:,} rows, rank {rank}", partial(fit, X, y, 30, rank, "float64"))
    model = on_cpu(gibbs)(X[:2000], y[:2000], 400 if ON_GPU else 20, rank, "float64")
    for n_rows in [10**3, 10**4, 10**5] if ON_GPU else [100]:
        yield _both(f"predict, {n_rows:,} rows", partial(model.predict, X[:n_rows]))
    for rank in [10, 40, 160] if ON_GPU else [2]:
        model = tb.BTNRegressor(rank, inference=Structured(max_iter=40, tol=0), random_state=0)
        yield _both(f"SP-BTN, rank {rank}", partial(model.fit, X[:25600], y[:25600]))
    for n_rows in [10**3, 10**4, 10**5] if ON_GPU else [100]:
        model = tb.FeatureLearningRegressor(alpha=1e-3, max_iter=5, tol=0, random_state=0)
        yield _both(f"feature learning, {n_rows:,} rows", partial(model.fit, X[:n_rows], y[:n_rows]))
    for size in [50, 100, 200, 400] if ON_GPU else [10]:
        tensor = np.random.default_rng(0).normal(size=(size,) * 3)
        yield _both(f"parafac, {size}^3, rank 16", partial(tb.parafac, tensor, 16, n_iter_max=50, tol=0))


def _both(name, function):
    on_gpu, ours = seconds(function, 1), seconds(on_cpu(function), 1)
    with tb.use_backend("auto"):
        return row(
            name,
            on_gpu,
            {"our CPU path": ours},
            note=f"auto: {seconds(function, 1, False) / min(ours, on_gpu):.1f} x best",
        )
