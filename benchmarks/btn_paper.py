"""SP-BTN at the BTN paper's sizes, beside the paper's test RMSE. Split i uses seed i, and no run is dropped."""

import pandas as pd
from common import parser, scores, show, splits, timed

import tnbayes as tb
from tnbayes.features import Polynomial
from tnbayes.inference import Structured

# name: rank and local dimension, mean rank, the paper's RMSE
PAPER = {
    "yacht": (10, 20, 0.506),
    "energy": (10, 20, 0.549),
    "concrete": (10, 20, 5.50),
    "wine": (10, 20, 0.642),
    "protein": (25, 50, 4.25),
}


def summary(folder, name, n_splits):
    size, mean_rank, paper = PAPER[name]
    runs = []
    for seed, (X, y, X_test, y_test) in enumerate(splits(folder, name, n_splits)):
        inference = Structured(mean_rank=mean_rank)
        model = tb.BTNRegressor(size, Polynomial(size), inference, dtype="float32", random_state=seed)
        seconds = timed(model.fit, X, y)[1]
        run = scores(model.predict_distribution(X_test), y_test)
        # 1 would be a model that has collapsed to a constant.
        worst = run["RMSE"] / ((y_test - y.mean()) ** 2).mean() ** 0.5
        runs.append({**run, "seconds": seconds, "ms/epoch": 1e3 * seconds / model.history_.n_iter, "worst": worst})
    runs = pd.DataFrame(runs)
    return {"set": name, "runs": len(runs), "paper's RMSE": paper, **runs.mean(skipna=False), "worst": runs.worst.max()}


if __name__ == "__main__":
    options = parser(__doc__, PAPER).parse_args()
    show([summary(options.data, name, options.splits) for name in options.sets])
    print("worst: the highest ratio, over the runs, of the RMSE to that of the training mean")
