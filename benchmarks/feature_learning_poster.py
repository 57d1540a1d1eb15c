"""The two figures of the FL poster, at its authors' settings.

Each finished restart is kept in build/feature_learning_poster/, so an interrupted run resumes. Delete that to rerun.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import load, parser, show, timed
from sklearn.model_selection import RepeatedKFold, cross_val_score

import tnbayes as tb
from tnbayes.features import Fourier, Polynomial, QuantizedFourier

PERIODS = [10, 2, 128, 25, 64, 600, 2000, 1024]
SIZES = {"airfoil": (4, 51), "energy": (4, 15), "yacht": (2, 6), "concrete": (8, 10), "wine_all": (16, 25)}  # M, R
ROOT = Path(__file__).parents[1]


def split(folder, name, seed):
    """A random 80/20 split, with the target standardised on its training rows."""
    X, y = load(folder, name)
    test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 5])
    y = (y - y[train].mean()) / y[train].std()
    return X[train], y[train], X[test], y[test]


def poster_model(dim, rank, count=8, seed=0):
    candidates = [QuantizedFourier(dim, relative_period=period) for period in PERIODS[:count]]
    return tb.FeatureLearningRegressor(candidates, rank, 0.01, 0.1, max_iter=10, penalty="l1", tol=0, random_state=seed)


def restart(folder, name, seed):
    """Cross-validation scores each period on three folds, twice, and refits the best. It uses the same fast solver."""
    (dim, rank), (X, y, X_test, y_test) = SIZES[name], split(folder, name, seed)
    folds, singles, search_seconds, refits = RepeatedKFold(n_splits=3, n_repeats=2, random_state=seed), {}, 0, {}

    def judge(model):
        return timed(model.fit, X, y)[1], np.mean((model.predict(X_test) - y_test) ** 2)

    for count, period in enumerate(PERIODS, 1):
        features = QuantizedFourier(dim, relative_period=period)
        single = tb.KernelCPRegressor(rank, features, 0.01, max_iter=10, tol=0, random_state=seed)
        errors, seconds = timed(lambda m: -cross_val_score(m, X, y, cv=folds, scoring="neg_mean_squared_error"), single)
        singles[errors.mean()], search_seconds = single, search_seconds + seconds
        if (best := min(singles)) not in refits:
            refits[best] = judge(singles[best])
        results = {"CV": np.add(refits[best], [search_seconds, 0]), "FL": judge(poster_model(dim, rank, count, seed))}
        for model, (seconds, error) in results.items():
            yield {"set": name, "model": model, "candidates": count, "seconds": seconds, "MSE": error}


def plot_restarts(plt, results):
    names = results["set"].unique()
    figure, axes = plt.subplots(2, len(names), figsize=(2.4 * len(names), 4.4), sharex=True, squeeze=False)
    for name, column in zip(names, axes.T, strict=True):
        for ax, quantity in zip(column, ("seconds", "MSE"), strict=True):
            for model, label, colour in (("FL", "feature learning", "C3"), ("CV", "cross-validation", "C0")):
                groups = results[(results["set"] == name) & (results.model == model)].groupby("candidates")[quantity]
                mean, std = groups.mean(), groups.std()
                ax.plot(mean, color=colour, label=label)
                ax.fill_between(mean.index, mean - std, mean + std, color=colour, alpha=0.2, linewidth=0)
            ax.set_ylim(bottom=0)
        column[0].set_title(name)
        column[1].set(xlabel="candidates", xticks=[2, 4, 6, 8])
    axes[0, 0].set_ylabel("training time (s)")
    axes[1, 0].set_ylabel("test MSE")
    axes[0, 0].legend(fontsize="small")
    return figure


def plot_approximations(plt):
    x = np.linspace(0, 1, 400)
    y = np.sin(18 * x) * np.exp(-1.5 * x) + 2 * x**2
    figure, axes = plt.subplots(1, 3, figsize=(10, 2.9), sharey=True)
    for ax, dim in zip(axes, (5, 9, 13), strict=True):
        ax.plot(x, y, color="0.8", linewidth=5, label="function")
        maps = {"polynomial": Polynomial(dim, unit_norm=False), "Fourier": Fourier(dim, relative_period=1.25)}
        for label, features in maps.items():
            fitted = tb.KernelCPRegressor(1, features, 1e-9, random_state=0).fit(x[:, None], y).predict(x[:, None])
            ax.plot(x, fitted, label=f"{label}, RMSE {np.std(fitted - y):.3f}")
        ax.set(title=f"{dim} functions", xlabel="x")
        ax.legend(fontsize="small", loc="upper left")
    return figure


if __name__ == "__main__":
    import matplotlib.pyplot as plt

    arguments = parser(__doc__, SIZES)
    arguments.set_defaults(splits=10)
    options, kept = arguments.parse_args(), ROOT / "build" / "feature_learning_poster"
    kept.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "The objective was still falling")
    poster_model(4, 4).fit(*split(options.data, "yacht", 0)[:2])  # loads the kernels
    files = {(name, seed): kept / f"{name}-{seed}.csv" for name in options.sets for seed in range(options.splits)}
    for (name, seed), path in files.items():
        if not path.exists():
            pd.DataFrame(restart(options.data, name, seed)).to_csv(path, index=False)
    results = pd.concat(map(pd.read_csv, files.values()))
    means = results[results.candidates == 8].pivot_table(["MSE", "seconds"], "set", "model")
    means.columns = map(" ".join, means.columns)
    show(means.assign(speedup=means["seconds CV"] / means["seconds FL"]).reset_index())
    plt.rcParams["figure.constrained_layout.use"] = True
    for name, figure in {"candidates": plot_restarts(plt, results), "approximation": plot_approximations(plt)}.items():
        figure.savefig(ROOT / "docs" / "images" / f"feature-learning-{name}.png", dpi=80)
