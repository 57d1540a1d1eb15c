"""What the benchmarks share: the data folder's layout, scores, and timing."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from worker import clock


def parser(description, sets=()):
    """A command line with a data folder and a choice of data sets."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the data folder that docs/benchmarks.md describes")
    if sets:
        arguments.add_argument("--sets", nargs="+", default=list(sets))
        arguments.add_argument("--splits", type=int, default=20, help="use at most this many splits of each set")
    return arguments


def load(folder, name):
    table = pd.read_csv(folder / "regression" / f"{name}.csv.gz").to_numpy(float)
    return table[:, :-1], table[:, -1]


def splits(folder, name, limit=1):
    """`(X_train, y_train, X_test, y_test)` for a set's standard splits or, if it has none, one random 90/10 split.

    "NAME-unique" is NAME without the rows that repeat an earlier one.
    """
    name, _, variant = name.partition("-")
    X, y = load(folder, name)
    kept = ~pd.DataFrame(np.c_[X, y]).duplicated().to_numpy() if variant == "unique" else np.ones(len(y), bool)
    path = folder / "regression" / f"{name}.splits.npz"
    tests = np.load(path)["test"] if path.exists() else [np.random.default_rng(0).permutation(len(y))[: len(y) // 10]]
    for test in tests[:limit]:
        is_test = np.isin(np.arange(len(y)), test)
        yield X[kept & ~is_test], y[kept & ~is_test], X[kept & is_test], y[kept & is_test]


def synthetic_table(n_rows, n_columns, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, n_columns))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * generator.normal(size=n_rows)


def scores(distribution, y):
    """Of a predictive distribution with the methods of `scipy.stats`."""
    return {
        "RMSE": np.sqrt(np.mean((distribution.mean() - y) ** 2)),
        "NLL": -np.mean(distribution.logpdf(y)),
        "coverage %": 100 * np.mean(np.abs(distribution.cdf(y) - 0.5) < 0.475),
    }


def timed(function, *arguments):
    start = clock()
    result = function(*arguments)
    return result, clock() - start


def race(functions, repeats):
    """The best time of each function, after one call to warm it up. They run in turn, so that noise hits all alike."""
    rounds = [{name: timed(function)[1] for name, function in functions.items()} for _ in range(repeats + 1)]
    return pd.DataFrame(rounds[1:]).min().to_dict()


def show(rows):
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format), flush=True)


def run_parts(description, parts):
    """A command whose `--parts` are functions from the data folder to the rows of a table."""
    arguments, parts = parser(description), {part.__name__: part for part in parts}
    arguments.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = arguments.parse_args()
    for name in options.parts:
        print(f"\n{name}")
        show(list(parts[name](options.data)))
