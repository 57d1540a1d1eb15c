"""The figures of docs/explanations.md. Needs `shap` and LightGBM."""

from functools import cache

import lightgbm
import numpy as np
import shap
from common import race, run_parts, splits, synthetic_table, timed

import tnbayes as tb


def ishigami(_):
    """Sobol indices from 2,000 noisy rows, over ten seeds."""
    truth = np.array([[0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]])
    errors, covered = [], []
    for seed in range(10):
        generator = np.random.default_rng(seed)
        # Evenly spaced columns: the indices are those of the training rows' distribution, which is then the uniform.
        x = np.column_stack([generator.permutation((np.arange(2000) + 0.5) / 1000 - 1) * np.pi for _ in range(3)])
        y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2 + generator.normal(0, 0.5, len(x))
        values, lower, upper = np.stack(tb.BTNRegressor(random_state=seed).fit(x, y).sobol_indices()[1:], axis=1)
        errors.append(np.abs(values - truth))
        covered.append(((lower <= truth) & (truth <= upper))[truth > 0])
    yield {"mean error": np.mean(errors), "largest error": np.max(errors), "covered %": 100 * np.mean(covered)}


def correlated(folder):
    """Predictions where the columns are shuffled apart, in standard deviations of the target from its mean."""
    for name in ("concrete", "california", "protein", "naval"):
        X, y, X_test, model, trees = fitted(folder, name)
        apart = np.random.default_rng(0).permuted(X, axis=0)
        ours, theirs = ((own.predict(apart) - y.mean()) / y.std() for own in (model, trees))
        plain = model.sample_functions(X_test, len(model.posterior_.intercepts)).mean(axis=0)
        gaps, result = np.abs(model.predict(X_test) - plain) / y.std(), model.shapley_values(X_test[:200])
        yield {
            "set": name,
            "base": (result.base - y.mean()) / y.std(),
            "spread": ours.std(),
            "largest": np.abs(ours).max(),
            "LightGBM's spread": theirs.std(),
            "correlation with TreeExplainer": np.corrcoef(
                result.values.ravel(), shap.TreeExplainer(trees).shap_values(X_test[:200]).ravel()
            )[0, 1],
            "pooling gap, median": np.median(gaps),
            "99%": np.quantile(gaps, 0.99),
        }


def speed(folder):
    """Milliseconds: for each of 300 rows, or for a call."""
    for name in ("concrete", "california", "100 columns"):
        yield {"set": name, **milliseconds(*fitted(folder, name))}


def milliseconds(X, y, X_test, model, trees):
    rows, background = np.resize(X_test, (300, X.shape[1])), shap.maskers.Independent(X, max_samples=100)
    explainer, agnostic = shap.TreeExplainer(trees), shap.Explainer(model.predict, background)
    by_row = race({"ours": lambda: model.shapley_values(rows), "TreeExplainer": lambda: explainer(rows)}, 2)
    agnostic(rows[:1], silent=True)  # compiles
    calls = {
        "one row": lambda: model.shapley_values(rows[:1]),
        "effect": lambda: model.effect(0),
        "pair": lambda: model.effect([0, 1]),
        "sobol_indices": model.sobol_indices,
    }
    return {
        "trees": trees.best_iteration_,
        **{name: 1000 * seconds / len(rows) for name, seconds in by_row.items()},
        "model-agnostic": 1000 * timed(lambda: agnostic(rows[1:3], silent=True))[1] / 2,
        **{name: 1000 * seconds for name, seconds in race(calls, 2).items()},
    }


@cache
def fitted(folder, name):
    """Default fits. LightGBM stops early on a tenth of the training rows."""
    if name == "100 columns":
        X, y = synthetic_table(2300, 100)
        X, y, X_test = X[:2000], y[:2000], X[2000:]
    else:
        X, y, X_test, _ = next(splits(folder, name))
    held = np.random.default_rng(0).random(len(y)) < 0.1
    trees = lightgbm.LGBMRegressor(n_estimators=5000, learning_rate=0.05, verbose=-1, random_state=0)
    trees.fit(
        X[~held], y[~held], eval_X=X[held], eval_y=y[held], callbacks=[lightgbm.early_stopping(50, verbose=False)]
    )
    return X, y, X_test, tb.BTNRegressor(random_state=0).fit(X, y), trees


if __name__ == "__main__":
    run_parts(__doc__, [ishigami, correlated, speed])
