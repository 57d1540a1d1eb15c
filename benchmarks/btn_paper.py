"""Every experiment of the BTN paper, beside the paper's results. Split i uses seed i, and no run is dropped.

Finished runs are kept in a folder, so the command can be stopped and started again.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import load, parser, scores, show, splits, timed
from joblib import Memory
from matplotlib.figure import Figure
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import tnbayes as tb
from tnbayes.features import Polynomial
from tnbayes.inference import MeanField, Structured

# By set: the rank, the local dimension, the mean rank, and the paper's RMSE.
TABLE_1 = {
    "yacht": (10, 10, 20, 0.506),
    "energy": (10, 10, 20, 0.549),
    "concrete": (10, 10, 20, 5.50),
    "wine": (10, 10, 20, 0.642),
}
TABLE_2 = {"protein": (25, 25, 50, 4.25), "naval": (25, 25, 50, 0.0), "sgemm": (30, 30, 30, 19.36)}
TABLE_3 = {"protein": (1000, 50, 50, 3.94), "naval": (1000, 50, 50, 0.0), "sgemm": (1000, 50, 50, 4.79)}
# Where the defaults are not used. As in the paper, these were chosen on validation rows.
SETTINGS_2 = {"sgemm": {"learning_rate": 0.002, "max_iter": 500, "tol": 0}}
SETTINGS_3 = {
    "protein": {"batch_size": 256, "kl_weight": 0.1, "max_iter": 80, "tol": 0},
    "naval": {"batch_size": 256, "kl_weight": 0.1, "max_iter": 80, "tol": 0},
    "sgemm": {"batch_size": 512, "kl_weight": 0.01, "max_iter": 80, "tol": 0},
}


def model(rank, dim, inference, seed=0):
    return tb.BTNRegressor(rank, Polynomial(dim), inference, dtype="float32", random_state=seed)


def split(folder, name, seed):
    """Table 1's sets have standard 90/10 splits. The others train on a random 80%, and are tested on another 10%."""
    if name in TABLE_1:
        return list(splits(folder, name, seed + 1))[seed]
    X, y = load(folder, name)
    test, _, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 10, len(y) // 5])
    return X[train], y[train], X[test], y[test]


def run(folder, name, btn):
    X, y, X_test, y_test = split(folder, name, btn.random_state)
    btn, seconds = timed(clone(btn).fit, X, y)
    result = scores(btn.predict_distribution(X_test), y_test)
    # 1 would be a model that has collapsed to a constant.
    worst = result["RMSE"] / np.sqrt(np.mean((y_test - y.mean()) ** 2))
    return result | {"seconds": seconds, "epochs": btn.n_iter_, "worst": worst}


def training_fit(btn, X, y):
    """The time, the error of the standardised target, and the ELBO a row: that of all rows, not of the last batches."""
    btn, seconds = timed(clone(btn).fit, X, y)
    mean, std = btn.predict(X, return_std=True)
    squares = np.mean((y - mean) ** 2)
    elbo = btn.history_["elbo"][-1] - np.log((squares + np.mean(std**2) - btn.noise_**2) / btn.noise_**2) / 2
    return {"seconds": seconds, "training MSE": squares / y.var(), "ELBO": elbo, "epochs": btn.n_iter_}


def table(options, sets, n_splits, whiten, settings):
    for name, (rank, dim, mean_rank, paper) in sets.items():
        for is_whitened in whiten if name in (options.sets or sets) else ():
            own = settings.get(name, {}) | ({"max_iter": 2} if options.quick else {})
            inference = Structured(mean_rank=mean_rank, whiten=is_whitened, **own)
            models = [model(rank, dim, inference, seed) for seed in range(1 if options.quick else n_splits)]
            runs = pd.DataFrame([options.kept(run)(options.data, name, btn) for btn in models])
            summary = {**runs.mean(skipna=False), "RMSE's error": runs.RMSE.sem(), "worst": runs.worst.max()}
            yield {"set": name, "whiten": is_whitened, "runs": len(runs), "paper's RMSE": paper, **summary}


def table_1(options):
    return table(options, TABLE_1, 20, [True, False], {})


def table_2(options):
    return table(options, TABLE_2, 5, [True], SETTINGS_2)


def table_3(options):
    return table(options, TABLE_3, 1, [True], SETTINGS_3)


def toy(options):
    """The coefficient of x^3 from 20 rows, beside the linear model's posterior under a flat prior."""
    runs = []
    for seed in range(3 if options.quick else 100):
        generator = np.random.default_rng(seed)
        x = generator.uniform(-4, 4, 20)
        y = x**3 + generator.normal(0, 3, 20)
        for name, rank, inference in [("SP-BTN", 2, Structured(mean_rank=10)), ("MF-BTN", 5, MeanField())]:
            btn = tb.BTNRegressor(rank, Polynomial(4, unit_norm=False), inference, random_state=seed)
            runs.append((name, *options.kept(_cubic)(btn, x, y)))
        (mean, *_), covariance = np.polyfit(x, y, 3, cov=True)
        exact = stats.t(16, mean, covariance[0, 0] ** 0.5)
        runs.append(("exact linear model", mean, exact.std(), *exact.interval(0.95)))
    runs = pd.DataFrame(runs, columns=["model", "mean", "std", "lower", "upper"])
    runs["coverage %"] = 100.0 * ((runs.lower < 1) & (runs.upper > 1))
    return runs.drop(columns=["lower", "upper"]).groupby("model", sort=False).mean().reset_index().to_dict("records")


def _cubic(btn, x, y):
    mean, std, interval = btn.fit(x[:, None], y).coefficient([3])
    return mean, std, *interval


def figure_1(options):
    """All of california at d = 75 and R = 20."""
    (X, y), rows, limit = load(options.data, "california"), [], {"max_iter": 2 if options.quick else None}
    for mean_rank in [None, 2, 5, 10, 20, 40, 70, 100, 150][: 3 if options.quick else None]:
        inference = MeanField(**limit) if mean_rank is None else Structured(mean_rank=mean_rank, **limit)
        count = 2 * 75 * 20 * 8 if mean_rank is None else (75 + 20 + 8) * (mean_rank + 1)
        result = options.kept(training_fit)(model(20, 75, inference), X, y)
        rows.append({"mean rank": mean_rank or "mean field", "parameters": count, **result})
    figure, structured = Figure(figsize=(8, 3), layout="constrained"), pd.DataFrame(rows[1:])
    for axes, key in zip(figure.subplots(1, 2), ["training MSE", "ELBO"], strict=True):
        axes.plot(structured.parameters, structured[key], "o-", label="SP-BTN")
        axes.axhline(rows[0][key], color="C1", linestyle=":")
        axes.plot(rows[0]["parameters"], rows[0][key], "s", label="MF-BTN")
        axes.set(xlabel="parameters", ylabel=key, xscale="log")
    axes.legend()
    figure.savefig(options.out / "btn_figure_1.png", dpi=90)
    return rows


def natural(options):
    """How soon whitened steps reach the ELBO that Adam converges to in the paper's basis: the median of three splits.

    The fit is run afresh for ever more epochs until it gets there, and that last run is timed.
    """
    for name, (rank, dim, mean_rank, _) in (TABLE_1 | {"protein": TABLE_2["protein"]}).items():
        for family in (Structured(mean_rank=mean_rank), MeanField()):
            seeds = range(1 if options.quick else 3)
            runs = [options.kept(_race)(options.data, name, model(rank, dim, family, seed)) for seed in seeds]
            yield {"set": name, "family": type(family).__name__, **pd.DataFrame(runs).median()}


def _race(folder, name, btn):
    X, y, *_ = split(folder, name, btn.random_state)
    clone(btn).set_params(inference__max_iter=1).fit(X, y)  # compiles
    adam, settled = (training_fit(clone(btn).set_params(inference__whiten=whiten), X, y) for whiten in (False, True))
    for epochs in np.unique(np.ceil(adam["epochs"] * 1.25 ** np.arange(-20.0, 5))).astype(int).tolist():
        ours = training_fit(clone(btn).set_params(inference__max_iter=epochs, inference__tol=0), X, y)
        if ours["ELBO"] >= adam["ELBO"]:
            break
    speed_up = adam["seconds"] / ours["seconds"] if ours["ELBO"] >= adam["ELBO"] else 0.0
    return {
        "Adam's ELBO": adam["ELBO"],
        "its seconds": adam["seconds"],
        "times sooner": speed_up,
        "our final ELBO": settled["ELBO"],
    }


def literal(options):
    """The paper's own recipe. A run has failed if it is no better than a linear regression."""
    for name in TABLE_1:
        runs = pd.DataFrame(
            options.kept(_literal_runs)(options.data, name, *((2, 100) if options.quick else (20, 50_000)))
        )
        kept = runs[runs.linear > runs.RMSE]
        yield {
            "set": name,
            "RMSE": runs.RMSE.mean(skipna=False),
            "failed": len(runs) - len(kept),
            "RMSE of the others": kept.RMSE.mean(),
        }


def _literal_runs(folder, name, n_splits, n_steps):
    from btn_literal import predictions
    from sklearn.linear_model import LinearRegression

    parts, runs = list(splits(folder, name, n_splits)), []
    for predicted, (X, y, X_test, y_test) in zip(predictions(parts, 10, 20, n_steps), parts, strict=True):
        both = {"RMSE": predicted, "linear": LinearRegression().fit(X, y).predict(X_test)}
        runs.append({key: np.sqrt(np.mean((values - y_test) ** 2)) for key, values in both.items()})
    return runs


if __name__ == "__main__":
    parts = {part.__name__: part for part in (toy, figure_1, natural, table_1, literal, table_2, table_3)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--sets", nargs="+", help="of the tables")
    arguments.add_argument("--quick", action="store_true", help="one split and a few epochs: a check that it all runs")
    arguments.add_argument("--out", type=Path, default=Path("btn_paper"), help="the folder for the runs and the figure")
    options = arguments.parse_args()
    options.kept = Memory(options.out, verbose=0).cache
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in options.parts:
        print(f"\n{name}")
        show(list(parts[name](options)))
