"""The default model on planted ranks, corrupted tables, skewed targets, extrapolation and a tensor with holes."""

import numpy as np
import pandas as pd
import peers
from common import load, run_parts, scores, splits

import tnbayes as tb
from tnbayes.features import Categorical


def planted(folder):
    """Sums of equally large products of random cubics: 2,000 rows, 5 columns, noise 0.1 of the signal."""
    for rank in range(1, 9):
        found = []
        for seed in range(5):
            random = np.random.default_rng([rank, seed, 2000])
            X = random.uniform(-1, 1, (2000, 5))
            parts = np.einsum("npk,pkr->pnr", X[..., None] ** np.arange(4), random.normal(size=(5, 4, rank))).prod(0)
            f = (parts / parts.std(axis=0)).sum(axis=1)
            model = tb.BTNRegressor(random_state=seed).fit(X, f / f.std() + 0.1 * random.normal(size=2000))
            found.append(model.rank_)
        yield {"rank": rank, "found": found, "within one": np.mean(np.abs(np.array(found) - rank) <= 1)}


def corrupted(folder):
    """Concrete, 20 splits. The test rows stay clean."""
    errors = []
    for split, (X, y, X_test, y_test) in enumerate(splits(folder, "concrete", 20)):
        random = np.random.default_rng(split)
        order, idle = random.permutation(len(y)), random.normal(size=(len(y) + len(y_test), 30))
        cases = {
            "clean": (X, y, X_test),
            "30 columns of noise": (np.c_[X, idle[: len(y)]], y, np.c_[X_test, idle[len(y) :]]),
            "one target of 1e6": (X, np.where(order == 0, 1e6, y), X_test),
            "5% off by N(0, 10 sd)": (X, y + (order < len(y) / 20) * random.normal(0, 10 * y.std(), len(y)), X_test),
            "5% off by +3 sd": (X, y + (order < len(y) / 20) * 3 * y.std(), X_test),
        }
        errors.append({name: scores(peers.ours(X, y)(test), y_test)["RMSE"] for name, (X, y, test) in cases.items()})
    errors = pd.DataFrame(errors).mean()
    return [{"case": name, "RMSE": error, "rise %": 100 * (error / errors.clean - 1)} for name, error in errors.items()]


def skewed(folder):
    X, y, X_test, y_test = next(splits(folder, "airline_nyc2013"))
    distribution = peers.ours(X, y)(X_test)
    error = distribution.mean() - y_test
    yield {"bias": error.mean(), "its standard error": error.std() / len(error) ** 0.5, **scores(distribution, y_test)}


def extrapolation(folder):
    """Each column's top tenth in turn is the test set; a column whose top value holds more is left out."""
    for name in ("yacht", "concrete"):
        X, y = load(folder, name)
        tops = [top for x in X.T if (top := x > np.quantile(x, 0.9)).any()]
        for model, fit in {"tnbayes": peers.ours, "exact GP": peers.exact_gp}.items():
            runs = pd.DataFrame([scores(fit(X[~top], y[~top])(X[top]), y[top]) for top in tops])
            yield {
                "set": name,
                "model": model,
                "columns": len(tops),
                **runs.mean(),
                "worst %": runs["coverage %"].min(),
            }


def completion(folder):
    """birmingham_parking, with a random fifth of its observed cells hidden."""
    tensor = np.load(folder / "tensors" / "birmingham_parking.npz")["tensor"]
    cells, values = np.argwhere(~np.isnan(tensor)), tensor[~np.isnan(tensor)]
    hidden = np.random.default_rng(0).random(len(values)) < 0.2
    for model, predictor in {
        "tnbayes": peers.ours(cells[~hidden], values[~hidden], features=Categorical()),
        "LightGBM": peers.lightgbm(cells[~hidden], values[~hidden]),
    }.items():
        yield {"model": model, **scores(predictor(cells[hidden]), values[hidden])}


if __name__ == "__main__":
    run_parts(__doc__, [planted, corrupted, skewed, extrapolation, completion])
