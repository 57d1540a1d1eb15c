from functools import cache

import numpy as np
import pandas as pd
import pytest

import tnbayes as tb
from tests.helpers import assert_close
from tnbayes.inference import Gibbs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GENERATOR = np.random.default_rng(0)
CITY, DAY, SIZE = GENERATOR.integers(0, 3, 600), GENERATOR.integers(0, 20, 600), GENERATOR.uniform(0, 1, 600)
IS_MISSING = GENERATOR.random(600) < 0.2
X = pd.DataFrame(
    {
        "city": np.array(["Bern", "Łódź", "Oslo"])[CITY],
        "day": np.datetime64("2024-03-01") + DAY.astype("m8[D]"),
        "size": np.where(IS_MISSING, np.nan, SIZE),
    }
)
TERMS = np.c_[CITY, DAY / 10, np.where(IS_MISSING, 3, SIZE)]
Y = TERMS.sum(axis=1) + GENERATOR.exponential(0.05, 600)
MODELS = {
    "gibbs": tb.BTNRegressor(4, inference=Gibbs(n_chains=2, warm_up=40, max_iter=80, n_draws=20)),
    "als": tb.KernelCPRegressor(4, max_iter=30),
    "shared": tb.FeatureLearningRegressor(rank=4, max_iter=30),
}


@cache
def fitted(name):
    return MODELS[name].set_params(random_state=0).fit(X, Y)


@pytest.mark.parametrize("name", MODELS)
def test_effects_come_in_the_users_labels_and_units(name):
    city, day, size = (fitted(name).effect(column) for column in X)
    means = TERMS.mean(axis=0)
    assert city.points[0].tolist() == ["Bern", "Oslo", "Łódź"]
    assert city.values == pytest.approx([0, 2, 1] - means[0], abs=0.1)
    assert np.array_equal(day.points[0], np.unique(X["day"]))
    assert day.values == pytest.approx(np.arange(20) / 10 - means[1], abs=0.1)
    assert size.values == pytest.approx(np.nan_to_num(size.points[0], nan=3) - means[2], abs=0.1)
    assert np.isnan(size.points[0][-1])
    assert np.abs(fitted(name).shapley_values(X).values - (TERMS - means)).mean() < 0.03


@pytest.mark.parametrize("name", MODELS)
def test_an_unknown_value_gets_nothing(name):
    rows = X[:4].assign(city=["Rome", None, "Oslo", "Oslo"], day=[*X["day"][:3], pd.NaT])
    result = fitted(name).shapley_values(rows[["size", "day", "city"]])
    assert result.columns == list(X)
    assert np.argwhere(result.values == 0).tolist() == [[0, 0], [1, 0], [3, 1]]
    assert result.values[:2, 1:] == pytest.approx((TERMS - TERMS.mean(axis=0))[:2, 1:], abs=0.1)
    assert_close(result.base + result.values.sum(axis=1), fitted(name).predict(rows), 1e-10)
