"""What `BTNRegressor` promises with every inference."""

import multiprocessing
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import tnbayes as tb
from tests.helpers import assert_close, normal, rmse, table
from tnbayes.features import Polynomial
from tnbayes.inference import Gibbs, MeanField, Structured

X, Y, _ = table()
X_NEW, Y_NEW, F_NEW = table(2000, seed=1)
BRIEF = {
    "gibbs": Gibbs(warm_up=5, max_iter=10),
    "structured": Structured(max_iter=10),
    "mean_field": MeanField(max_iter=10),
}
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module", params=list(BRIEF))
def model(request):
    return tb.BTNRegressor(inference=request.param, random_state=0).fit(X, Y)


def brief(model):
    return clone(model).set_params(inference=BRIEF[model.inference])


def test_predictions_are_accurate_and_calibrated(model):
    lower, upper = model.predict_interval(X_NEW, coverage=0.9)
    assert rmse(model.predict(X_NEW), F_NEW) < 0.06
    assert 0.86 < np.mean((lower < Y_NEW) & (upper > Y_NEW)) < 0.97


def test_the_prediction_methods_agree(model):
    x = X_NEW[:5]
    (mean, std), distribution = model.predict(x, return_std=True), model.predict_distribution(x)
    assert_close(distribution.mean(), mean)
    assert_close(distribution.std(), std)
    assert_close(distribution.cdf(np.array(model.predict_interval(x, 0.8))), [[0.1] * 5, [0.9] * 5], 1e-7)
    slope = (distribution.cdf(mean + 1e-6) - distribution.cdf(mean - 1e-6)) / 2e-6
    assert_close(np.exp(distribution.logpdf(mean)), slope, 1e-5)
    draws, functions = distribution.rvs(20_000, random_state=0), model.sample_functions(x, 5000)
    assert_close(draws.std(axis=0), std, 0.04)
    assert_close(functions.mean(axis=0), mean, 0.01)
    assert_close(np.sqrt(functions.var(axis=0) + float(model.noise_) ** 2), std, 0.05)
    assert_close(model.sample_functions(x[:2], 5000), functions[:, :2])


def test_coefficients_of_plain_polynomials_are_in_the_users_units(model):
    x = pd.DataFrame(normal(500, 2) * [3, 0.1] + [5, -0.2], columns=["a", "b"])
    y = 7 - 2 * x.a + 30 * x.a * x.b**2 + 0.3 * normal(500)
    fitted = clone(model).set_params(features=Polynomial(3, unit_norm=False)).fit(x, y)
    powers = np.array([fitted.coefficient(index).mean for index in np.ndindex(3, 3)]).reshape(3, 3)
    tolerance = 1e-3 if model.inference == "gibbs" else 1e-9  # coefficients weigh chains alike, and `predict` by row
    assert_close(np.polynomial.polynomial.polyval2d(x.a, x.b, powers), fitted.predict(x), tolerance)
    for index, truth in [((0, 0), 7), ((1, 0), -2), ({"a": 1, "b": 2}, 30), ((2, 2), 0)]:
        mean, std, (lower, upper) = fitted.coefficient(index)
        assert abs(mean - truth) < 4 * std < 5
        assert upper - lower == pytest.approx(3.92 * std, rel=0.2)
    with pytest.raises(ValueError, match="index"):
        fitted.coefficient((0, 3))


@unconverged
@pytest.mark.slow
def test_devices_agree_and_results_come_back_in_kind(model, xp):
    with tb.use_backend("numpy"):
        expected = brief(model).fit(X, Y)
        expected = (*expected.predict_interval(X[:9]), expected.sample_functions(X[:9], 2))
    fitted = brief(model).fit(xp.asarray(X), xp.asarray(Y))
    for kind in (np, xp):
        x = kind.asarray(X[:9])
        for actual, wanted in zip((*fitted.predict_interval(x), fitted.sample_functions(x, 2)), expected, strict=True):
            assert isinstance(actual, kind.ndarray)
            assert_close(actual, wanted, 1e-7)


@pytest.mark.slow
def test_constant_columns_and_a_constant_target_work(model):
    fitted = clone(model).fit(np.c_[X, np.full(len(X), 0.1)], Y)
    assert rmse(fitted.predict(np.c_[X_NEW, np.full(len(X_NEW), 99)]), F_NEW) < 0.06
    for value in (0.0, 3e-7):
        mean, std = clone(model).fit(X, np.full(len(X), value)).predict(X_NEW, return_std=True)
        assert np.allclose(mean, value, rtol=1e-12, atol=1e-15)
        assert np.all((std > 0) & (std < 1e-12))


@pytest.mark.slow
def test_weights_tilt_the_fit_whatever_their_scale(model):
    x, y, weights = np.r_[X, X, X], np.r_[Y, Y + 1, Y + 1e6], np.repeat([3e-9, 1e-9, 0], len(X))
    fitted = clone(model).set_params(noise="constant").fit(x, y, sample_weight=weights)
    assert np.mean(fitted.predict(X_NEW) - F_NEW) == pytest.approx(0.25, abs=0.03)


@unconverged
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fit_works_after_a_fork(model):
    with tb.use_backend("numpy"), multiprocessing.get_context("fork").Pool(1) as pool:
        assert_close(pool.apply(brief(model).fit, (X, Y)).predict(X), brief(model).fit(X, Y).predict(X))


def test_prediction_takes_bounded_memory(model):
    x = normal(200_000, 3)
    model.predict_interval(x[:2])
    tracemalloc.start()
    model.predict(x, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(x) * 8 + 2**24


def test_columns_get_their_own_maps():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    features = {"b": Polynomial(2, unit_norm=False), 2: Polynomial(3, unit_norm=False)}
    fitted = tb.BTNRegressor(features=features, random_state=0).fit(frame, Y)
    assert [feature_map.dim_ for feature_map in fitted.features_[1:]] == [2, 3]
    assert rmse(fitted.predict(frame), Y) < 0.12


def test_integer_labels_are_labels():
    frame = pd.DataFrame(X, columns=[1, 2, 3])
    fitted = tb.BTNRegressor(features={2: Polynomial(2)}, inference="mean_field").fit(frame, Y)
    assert [feature_map.dim_ for feature_map in fitted.features_] == [10, 2, 10]
    assert np.array_equal(fitted.predict(frame[[3, 1, 2]]), fitted.predict(frame))


def test_an_overflow_names_its_row():
    fitted = tb.BTNRegressor(features=Polynomial(5, unit_norm=False), inference="mean_field").fit(X, Y)
    with pytest.raises(FloatingPointError, match="row 1"):
        fitted.predict([[0, 0, 0], [1e200, 0, 0]])


def changed(array, value):
    array = array.copy()
    array[7, ...] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(X, [0, np.inf, 0]), Y), "Column 1 of X.*infinite.*row 7"),
        ((pd.DataFrame(changed(X, [0, -np.inf, 0]), columns=list("abc")), Y), "Column 'b'"),
        ((X, np.ma.masked_equal(changed(Y, -999), -999)), "y holds a missing"),
        ((X, changed(Y, np.nan)), "y holds a missing"),
        ((X, None), "y is None"),
        ((X[:0], Y[:0]), "0 sample"),
        ((X, Y[1:]), "each of the 400 rows"),
        ((X[:, 0], Y), "2D"),
        ((X, Y, -np.ones(400)), "sample_weight"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tb.BTNRegressor().fit(*arguments)


@pytest.mark.parametrize(
    "setting",
    [
        *[{"rank": 0}, {"rank": 2.0}, {"noise": -1}, {"noise": "loud"}, {"inference": "exact"}, {"dtype": "int32"}],
        *[{"features": "cubic"}, {"features": {"z": Polynomial(2)}}, {"n_jobs": 0}, {"random_state": "a"}],
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        tb.BTNRegressor(**setting).fit(X, Y)


def test_misuse_is_named(model):
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 95)
    with pytest.raises(MemoryError, match="GB"):
        clone(model).set_params(rank=10**9).fit(X, Y)
