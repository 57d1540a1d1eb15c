"""The default model on a million rows and on sgemm, and the speed of prediction."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import peers
from common import load, race, run_parts, scores, splits, timed

import tnbayes as tb
from tnbayes.inference import Gibbs


def measure(label, fit, X, y, X_test, y_test):
    predictor, seconds = timed(fit, X, y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # on Linux
    row = {"model": label, "rows": len(y), "seconds": seconds, "us/row": 1e6 * seconds / len(y), "peak MB": peak}
    return row | scores(predictor(X_test), y_test)


def in_new_process(*arguments):
    """So that the peak memory is this fit's, with the interpreter and the libraries."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(measure, *arguments).result()


def million(folder):
    """airline_us2001: its first 100,000 rows and all of it, each with a random hundredth held out."""
    X, y = load(folder, "airline_us2001")
    for n in (100_000, len(y)):
        test = np.random.default_rng(0).random(n) < 0.01
        data = X[:n][~test], y[:n][~test], X[:n][test], y[:n][test]
        yield in_new_process("tnbayes", peers.ours, *data)
        yield in_new_process("LightGBM", peers.lightgbm, *data)


def sgemm(folder):
    data = next(splits(folder, "sgemm"))
    yield in_new_process("tnbayes", peers.ours, *data)
    yield in_new_process("LightGBM", peers.lightgbm, *data)


def sgemm_high_rank(folder):
    fit = partial(peers.ours, rank=511, inference=Gibbs(n_chains=1), noise="constant")
    yield in_new_process("tnbayes, rank 511", fit, *next(splits(folder, "sgemm")))


def prediction(folder):
    for name in ("concrete", "power"):
        X, y, X_test, _ = next(splits(folder, name))
        model, ngboost = tb.BTNRegressor(random_state=0).fit(X, y), peers.ngboost(X, y)
        for n in (1, 100_000):
            rows = X_test[np.random.default_rng(0).integers(len(X_test), size=n)]
            calls = {"ours": partial(model.predict, rows, True), "NGBoost": partial(ngboost, rows)}
            seconds = race(calls | {"interval": partial(model.predict_interval, rows)}, repeats=2)
            ratio = seconds["NGBoost"] / seconds["ours"]
            milliseconds = {"predict ms": 1e3 * seconds["ours"], "predict_interval ms": 1e3 * seconds["interval"]}
            yield {"set": name, "rows": n, **milliseconds, "NGBoost / predict": ratio}


if __name__ == "__main__":
    run_parts(__doc__, [prediction, million, sgemm, sgemm_high_rank])
