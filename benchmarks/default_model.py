"""`BTNRegressor()` on the standard splits, and side by side with an exact GP, NGBoost and LightGBM on the first few."""

import numpy as np
import pandas as pd
import peers
from common import parser, scores, show, splits, timed
from scipy.stats import gmean

SETS = ["yacht", "energy", "concrete", "wine", "kin8nm", "power", "naval", "protein"]
SMALL = 2000  # rows: larger sets get no exact GP, and their peers run on one split


def runs(options, name):
    for split, (X, y, X_test, y_test) in enumerate(splits(options.data, name, options.splits)):
        models = {"tnbayes": peers.ours}
        if shared := split < (options.peer_splits if len(y) < SMALL else min(1, options.peer_splits)):
            models |= {"NGBoost": peers.ngboost, "LightGBM": peers.lightgbm}
            models |= {"exact GP": peers.exact_gp} if len(y) < SMALL else {}
        for model, fit in models.items():
            predictor, seconds = timed(fit, X, y)
            yield {
                "set": name,
                "model": model,
                "shared": shared,
                **scores(predictor(X_test), y_test),
                "seconds": seconds,
            }


def means(table):
    groups = table.drop(columns="shared").groupby(["set", "model"], sort=False)
    return groups.mean().assign(splits=groups.size()).reset_index()


if __name__ == "__main__":
    arguments = parser(__doc__, [*SETS, "wine-unique"])
    arguments.add_argument("--peer-splits", type=int, default=3, help="splits of the small sets that the peers run on")
    options = arguments.parse_args()
    peers.ours(np.eye(20), np.arange(20.0))(np.eye(20))  # compile
    table = pd.DataFrame([run for name in options.sets for run in runs(options, name)])
    show(means(table[table.model == "tnbayes"]))
    if options.peer_splits:
        show(shared := means(table[table.shared]))
        seconds = shared[shared.set.isin(SETS)].pivot(index="set", columns="model", values="seconds")
        print(f"NGBoost's time over ours, geometric mean: {gmean(seconds.NGBoost / seconds.tnbayes):.2f}x")
