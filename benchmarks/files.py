"""The sizes of saved models, and the times of `save` and `load` beside pickle's and joblib's."""

import os
import pickle
import tempfile
from pathlib import Path

import joblib
import numpy as np
from common import race, show, synthetic_table

import tnbayes as tb


def models():
    X, y = synthetic_table(2000, 10)
    yield "BTNRegressor, 10 numbers", tb.BTNRegressor(random_state=0).fit(X, y)
    yield "the same, structured", tb.BTNRegressor(inference="structured", random_state=0).fit(X, y)
    yield "KernelCPRegressor", tb.KernelCPRegressor(random_state=0).fit(X, y)
    X, y = synthetic_table(5000, 40)
    X[:, 10:] = X[:, 10:] > 0
    yield "BTNRegressor, 10 numbers and 30 flags", tb.BTNRegressor(random_state=0).fit(X, y)
    model = tb.BTNClassifier(random_state=0)
    yield "BTNClassifier, 10 numbers, 4 classes", model.fit(X[:, :10], np.digitize(y, [-1, 0, 1]))
    yield "CP tensor, 3 x 100,000 x 32", tb.random_cp((100_000,) * 3, 32, random_state=0)


def synced(dump):
    """As durable as `save`."""

    def write(obj, path):
        with open(path, "wb") as file:
            dump(obj, file)
            file.flush()
            os.fsync(file.fileno())

    return write


def unpickle(path):
    with open(path, "rb") as file:
        return pickle.load(file)


WAYS = {
    "ours": (tb.save, tb.load),
    "pickle": (synced(lambda obj, file: pickle.dump(obj, file, 5)), unpickle),
    "joblib": (synced(joblib.dump), joblib.load),
}


def measure(obj, folder):
    saves = race({name: lambda n=name: WAYS[n][0](obj, folder / n) for name in WAYS}, 5)
    loads = race({name: lambda n=name: WAYS[n][1](folder / n) for name in WAYS}, 5)
    return {
        **{f"MB, {name}": (folder / name).stat().st_size / 1e6 for name in ("ours", "pickle")},
        **{f"save ms, {name}": 1e3 * seconds for name, seconds in saves.items()},
        **{f"load ms, {name}": 1e3 * seconds for name, seconds in loads.items()},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        show([{"object": name, **measure(obj, Path(folder))} for name, obj in models()])
