"""`BTNClassifier()` on raw tables, beside LightGBM and NGBoost. The test rows are a fifth, or adult's own."""

import numpy as np
import pandas as pd
import worker
from common import parser, show, timed
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import tnbayes as tb

SETS = ["banana", "spambase", "magic", "adult", "pendigits"]
ADULT_TRAINING_ROWS = 32_561


def ours(X, y, inference="gibbs"):
    return tb.BTNClassifier(inference=inference, random_state=0, verbose=False).fit(X, y).predict_proba


def lightgbm(X, y):
    """Up to 2,000 trees, stopped early on a tenth of the rows."""
    import lightgbm

    X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=0)
    settings = {"objective": "multiclass", "num_class": y.max() + 1} if y.max() > 1 else {"objective": "binary"}
    held = {"valid_sets": [lightgbm.Dataset(X_held, y_held)], "callbacks": [lightgbm.early_stopping(50, verbose=False)]}
    model = lightgbm.train({**settings, "verbose": -1}, lightgbm.Dataset(X, y), 2000, **held)
    return lambda X: p if (p := model.predict(X)).ndim == 2 else np.c_[1 - p, p]


def ngboost(X, y):
    """With its defaults. Categories are given as their codes, which is quicker than as indicators."""

    def coded(X):
        return X.apply(lambda column: column.cat.codes if column.dtype == "category" else column).to_numpy(float)

    predict = worker.call("ngboost_classifier", coded(X), y)
    return lambda X: predict(coded(X))


MODELS = {
    "tnbayes": ours,
    "structured": lambda X, y: ours(X, y, "structured"),
    "mean field": lambda X, y: ours(X, y, "mean_field"),
    "LightGBM": lightgbm,
    "NGBoost": ngboost,
}


def calibration_error(chances, y):
    """The mean gap between the confidence in the likeliest class and its accuracy, over 10 bins of equal counts."""
    gaps = (chances.max(axis=1) - (chances.argmax(axis=1) == y))[np.argsort(chances.max(axis=1))]
    return sum(abs(part.sum()) for part in np.array_split(gaps, 10)) / len(y)


def runs(folder, name, models):
    table = pd.read_csv(folder / "classification" / f"{name}.csv.gz")
    y = np.unique(table.pop(table.columns[-1]), return_inverse=True)[1]
    X = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    test, train = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    if name == "adult":
        train, test = np.split(np.arange(len(y)), [ADULT_TRAINING_ROWS])
    for model in models:
        predict, seconds = timed(MODELS[model], X.iloc[train], y[train])
        chances, predicting = timed(predict, X.iloc[test])
        yield {
            "set": name,
            "model": model,
            "log loss": log_loss(y[test], chances),
            "calibration error": calibration_error(chances, y[test]),
            "accuracy": np.mean(chances.argmax(axis=1) == y[test]),
            "fit, s": seconds,
            "predict, s": predicting,
        }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=SETS)
    arguments.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options = arguments.parse_args()
    for model in options.models:  # compile and import
        MODELS[model](X := pd.DataFrame(np.random.default_rng(0).normal(size=(60, 15))), np.arange(60) % 2)(X)
    show([run for name in options.sets for run in runs(options.data, name, options.models)])
