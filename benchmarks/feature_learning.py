"""The feature-learning model: its speed, its defaults, what it recovers, a million rows, and classification."""

import resource
import warnings
from functools import partial

import numpy as np
import pandas as pd
import plain_feature_learning as plain
from common import load, race, run_parts, scores, timed
from feature_learning_poster import PERIODS, SIZES, poster_model, split
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import tnbayes as tb
from tnbayes.features import Fourier, QuantizedFourier


def speed(folder):
    """Whole fits at the authors' settings. The plain implementation gets the better of one BLAS thread and all."""
    for name, (dim, rank) in SIZES.items():
        X, y, _, _ = split(folder, name, 0)

        def train(X=X, y=y, dim=dim, rank=rank):
            start = plain.random_start(X.shape[1], dim, rank, len(PERIODS), 0)
            plain.train((X - X.min(axis=0)) / np.ptp(X, axis=0), y, PERIODS, *start)

        seconds = []
        for threads in (1, None):
            with threadpool_limits(threads):
                runs = {"plain": train, "ours": partial(poster_model(dim, rank).fit, X, y)}
                seconds.append(race(runs, 2 if name == "wine_all" else 30 if name == "yacht" else 5))
        theirs, ours = pd.DataFrame(seconds).min()
        yield {"set": name, "plain s": theirs, "ours s": ours, "ratio": theirs / ours}


def judge(models, folder, names, n_splits):
    for name in names:
        for label, model in models.items():
            rows = []
            for seed in range(n_splits):
                X, y, X_test, y_test = split(folder, name, seed)
                seconds = timed(model.set_params(random_state=seed).fit, X, y)[1]
                rows.append({"MSE": np.mean((model.predict(X_test) - y_test) ** 2), "seconds": seconds})
                if hasattr(model, "posterior_"):
                    rows[-1]["coverage %"] = scores(model.predict_distribution(X_test), y_test)["coverage %"]
            yield {"set": name, "model": label, **pd.DataFrame(rows).mean()}


MODELS = {"als": tb.FeatureLearningRegressor(), "gibbs": tb.FeatureLearningRegressor(solver="gibbs")}
OTHERS = {"KernelCPRegressor": tb.KernelCPRegressor(), "BTNRegressor": tb.BTNRegressor()}
SMALL = ["yacht", "energy", "concrete", "airfoil"]


def defaults(folder):
    return judge(MODELS, folder, SMALL, 10)


def other_models(folder):
    return judge(OTHERS, folder, SMALL, 10)


def larger_sets(folder):
    return judge(MODELS | OTHERS, folder, ["wine_all", "power"], 1)


def planted_period(_):
    """Noisy products of waves in two columns, whose period is one of six candidates."""
    periods = [3, 5, 7, 12, 24, 60]
    for kind in (Fourier, QuantizedFourier):
        for solver in ("als", "gibbs"):
            shares = []
            for seed in range(12):
                random, planted = np.random.default_rng(seed), seed % len(periods)
                X = random.uniform(0, 200, (500, 2))
                waves = np.sin(2 * np.pi * (X / periods[planted] + random.random(2)))
                y = waves[:, 0] * (1 + waves[:, 1]) + random.normal(0, 0.3, 500)
                candidates = [kind(4, period=period) for period in periods]
                model = tb.FeatureLearningRegressor(candidates, solver=solver, random_state=seed).fit(X, y)
                shares.append(model.lambdas_[planted] ** 2 / np.sum(model.lambdas_**2))
            found = f"{np.sum(np.array(shares) > 0.5)} of {len(shares)}"
            yield {"map": kind.__name__, "solver": solver, "found": found, "least share of |lambda|^2": min(shares)}


def planted_rank(_):
    """Sums of products of smooth random functions of four columns, each product with unit variance."""
    for rank in (1, 2, 4):
        found = []
        for seed in range(4):
            random = np.random.default_rng([rank, seed])
            X = random.uniform(-1, 1, (1500, 4))
            frequencies, phases = random.uniform(1, 3, (4, rank)), random.uniform(0, 2 * np.pi, (4, rank))
            products = np.cos(X[:, :, None] * frequencies + phases).prod(axis=1)
            y = (products / products.std(axis=0)).sum(axis=1) + random.normal(0, 0.1, 1500)
            found.append(tb.FeatureLearningRegressor(solver="gibbs", random_state=seed).fit(X, y).rank_)
        yield {"planted": rank, "rank_": found}


def million_rows(folder):
    """This part comes first, since the memory is the peak of the whole process."""
    X, y = load(folder, "airline_us2001")
    model, seconds = timed(poster_model(64, 20, 6).fit, X, y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    yield {
        "seconds": seconds,
        "peak GB": peak,
        "training MSE / variance": np.mean((model.predict(X) - y) ** 2) / y.var(),
    }


def classification(folder):
    """2,000 training rows, and the others for the test. LightGBM stops early on a tenth of those 2,000."""
    import lightgbm

    for name in ("banana", "magic", "spambase", "pendigits"):
        table = pd.read_csv(folder / "classification" / f"{name}.csv.gz").to_numpy(float)
        X, X_test, y, y_test = train_test_split(table[:, :-1], table[:, -1], train_size=2000, random_state=0)
        model, seconds = timed(tb.FeatureLearningClassifier(random_state=0).fit, X, y)
        trees = lightgbm.LGBMClassifier(n_estimators=2000, learning_rate=0.05, verbose=-1)
        stop = lightgbm.early_stopping(50, verbose=False)
        trees.fit(X[200:], y[200:], eval_X=X[:200], eval_y=y[:200], callbacks=[stop])
        ours, theirs = (log_loss(y_test, fitted.predict_proba(X_test)) for fitted in (model, trees))
        yield {"set": name, "log loss": ours, "LightGBM's": theirs, "seconds": seconds}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The objective was still falling after 10 ")
    parts = [million_rows, speed, defaults, other_models, larger_sets, planted_period, planted_rank, classification]
    run_parts(__doc__, parts)
