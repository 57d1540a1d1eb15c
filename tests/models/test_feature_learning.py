import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import tnbayes as tb
from benchmarks import plain_feature_learning as plain
from tests import strict_cupy
from tests.helpers import assert_close, normal, rmse, table
from tnbayes import FeatureLearningRegressor as Regressor
from tnbayes.features import Categorical, Cosine, Fourier, Polynomial, QuantizedFourier, Spline

X, Y, _ = table(300)
X_NEW, Y_NEW, F_NEW = table(1000, seed=1)
WEIGHTS = np.exp(normal(300))
PERIODS = (1.5, 3, 8)
QUANTIZED = [QuantizedFourier(4, relative_period=period) for period in PERIODS]
MIXED = [Fourier(6), Polynomial(6), Spline(6)]
families = pytest.mark.parametrize("features", [QUANTIZED, MIXED], ids=["quantized", "mixed"])
solvers = pytest.mark.parametrize("solver", ["als", "gibbs"])
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def brief(features, solver, **settings):
    return Regressor(features, 3, 0.1, solver=solver, max_iter=10, random_state=0, **settings)


def design(maps, x):
    """The N x d^P matrix of all products of features, in the order of the flattened `coef_`."""
    parts = [m.transform(column) for m, column in zip(maps, x.T, strict=True)]
    # The first mode of a quantized column is the lowest bit, and so the slowest index.
    return tb.khatri_rao([(part[:, [0, 2, 1, 3]] if part.dtype == complex else part).T for part in parts]).T


@pytest.fixture(scope="module")
def sampled():
    return Regressor([Cosine(7, decay=0), Cosine(7)], 7, solver="gibbs", random_state=0).fit(X, Y)


@unconverged
@families
@pytest.mark.parametrize("non_negative", [False, True])
@pytest.mark.parametrize("penalty", ["ridge", "l1", "unit_norm"])
def test_the_objective_is_the_stated_one_and_never_rises(features, penalty, non_negative):
    model = Regressor(features, 5, 0.01, 0.3, max_iter=25, penalty=penalty, non_negative=non_negative, tol=0)
    model.set_params(random_state=0).fit(X, Y, WEIGHTS)
    tensor, objective, lambdas = model.coef_.to_tensor().ravel(), model.history_["objective"], model.lambdas_
    f = model.intercept_ + lambdas @ np.array([design(maps, X) @ tensor for maps in model.features_])
    assert_close(model.predict(X), f.real, 1e-8)
    stated = (WEIGHTS / WEIGHTS.mean() @ abs(Y - f) ** 2 + 0.01 * np.linalg.norm(tensor) ** 2) / 2 / Y.var()
    stated += 0.3 * {"ridge": lambdas @ lambdas / 2, "l1": abs(lambdas).sum(), "unit_norm": 0}[penalty]
    assert objective[-1] == pytest.approx(stated, rel=1e-7)
    assert np.all(np.diff(objective) <= 1e-9 * objective[1:])
    assert lambdas.min() >= 0 or not non_negative
    assert np.linalg.norm(lambdas) == pytest.approx(1) or penalty != "unit_norm"


@unconverged
def test_an_epoch_is_that_of_the_plain_implementation():
    y, unit = (Y - Y.mean()) / Y.std(), (X - X.min(axis=0)) / np.ptp(X, axis=0)
    model = Regressor(QUANTIZED, 4, 0.01, 0.1, max_iter=1, penalty="l1", tol=0, random_state=0).fit(X, y)
    factors = np.array(model.coef_.factors)
    factors[0] *= model.coef_.weights
    factors[1::2] = factors[1::2, ::-1]  # its phase turns the sign bit's [1, conj(e)] into [conj(e), 1]
    factors, lambdas = plain.train(unit, y, PERIODS, factors, model.lambdas_, n_epochs=2, n_steps=5000)
    model.set_params(max_iter=3).fit(X, y)
    assert_close(model.lambdas_, lambdas, 1e-6)
    assert_close(model.predict(X), plain.predict(unit, PERIODS, factors, lambdas), 1e-6)


@unconverged
def test_kernel_cp_with_quantized_features_at_full_rank_is_ridge_regression():
    model = tb.KernelCPRegressor(8, QuantizedFourier(4), 3.0, max_iter=200, tol=0, random_state=0).fit(X[:, 1:], Y)
    phi = design(model.features_, X[:, 1:])
    tensor = np.linalg.solve(phi.conj().T @ phi + 3.0 * np.eye(16), phi.conj().T @ (Y - Y.mean()))
    assert_close(model.coef_.to_tensor().ravel(), tensor, 1e-5)
    assert_close(model.predict(X[:, 1:]), Y.mean() + (phi @ tensor).real, 1e-6)


def test_kernel_cp_mixes_quantized_columns_with_others():
    model = tb.KernelCPRegressor(6, {0: QuantizedFourier(8)}, random_state=0).fit(X, Y)
    assert model.coef_.shape == (2, 2, 2, 12, 12)
    assert rmse(model.predict(X_NEW), F_NEW) < 0.15
    for other in (tb.KernelCPRegressor(solver="sgd"), tb.BTNRegressor()):
        with pytest.raises(ValueError, match="QuantizedFourier"):
            other.set_params(features=QuantizedFourier(4)).fit(X, Y)


@pytest.mark.parametrize("penalty", ["auto", "ridge", "l1"])
def test_defaults_learn(penalty):
    assert rmse(Regressor(rank=6, penalty=penalty, random_state=0).fit(X, Y).predict(X_NEW), F_NEW) < 0.12


def test_the_automatic_alpha_follows_the_noise():
    assert rmse(Regressor(rank=6, random_state=0).fit(X, normal(300)).predict(X_NEW), 0) < 0.3


@solvers
@pytest.mark.parametrize("kind", [Fourier, QuantizedFourier])
def test_lambda_picks_out_a_planted_period(solver, kind):
    x = np.random.default_rng(0).uniform(0, 100, (300, 2))
    y = np.sin(2 * np.pi * x[:, 0] / 7) * (1 + np.cos(2 * np.pi * x[:, 1] / 7)) + 0.2 * normal(300)
    model = Regressor([kind(4, period=period) for period in (5, 12, 7, 30)], 3, solver=solver, random_state=0)
    assert np.abs(model.fit(x, y).lambdas_[2]) > 0.99


@unconverged
def test_many_bits_find_the_negative_frequencies():
    x = np.random.default_rng(0).uniform(0, 1, (1000, 2))
    f = np.sin(2 * np.pi * x).prod(axis=1)
    model = Regressor([QuantizedFourier(64, period=1)], 8, 1e-3, max_iter=30, random_state=0)
    assert rmse(model.fit(x, f + 0.05 * normal(1000)).predict(x), f) < 0.05


def test_the_posterior_is_accurate_calibrated_and_consistent(sampled):
    (lower, upper), (mean, std) = sampled.predict_interval(X_NEW, 0.9), sampled.predict(X_NEW, return_std=True)
    assert rmse(mean, F_NEW) < 0.08
    assert 0.86 < np.mean((lower < Y_NEW) & (upper > Y_NEW)) < 0.97
    assert_close(sampled.predict_distribution(X_NEW[:9]).std(), std[:9])
    intercepts, weights, factors, lambdas = sampled.posterior_
    products = [
        np.prod([np.tensordot(m.transform(x), w, 1) for m, x, w in zip(maps, X.T, factors, strict=True)], axis=0)
        for maps in sampled.features_
    ]
    draws = Y.mean() + Y.std() * (intercepts + np.einsum("knrs,rs,ks->ns", products, weights, lambdas))
    assert_close(draws.mean(axis=1), sampled.predict(X), 0.02)
    assert_close(sampled.sample_functions(X, 200).std(axis=0), draws.std(axis=1), 0.1)


@pytest.mark.slow
def test_the_prior_finds_a_planted_rank():
    x = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    y = np.sin(3 * x).prod(axis=1) + np.cos(4 * x).prod(axis=1) + 0.03 * normal(600)
    assert Regressor(solver="gibbs", random_state=0).fit(x, y).rank_ == 2


@unconverged
@solvers
@families
def test_devices_agree(xp, features, solver):
    with tb.use_backend("numpy"):
        expected = brief(features, solver).fit(X, Y).predict(X_NEW[:50])
    actual = brief(features, solver).fit(xp.asarray(X), Y).predict(xp.asarray(X_NEW[:50]))
    assert isinstance(actual, xp.ndarray)
    assert_close(actual, expected, 1e-7)


@unconverged
def test_a_sweep_synchronises_once(strict):
    syncs = []
    for max_iter in (2, 5):
        strict_cupy.counts.clear()
        with tb.use_backend("cupy"):
            Regressor(QUANTIZED, 3, 0.1, max_iter=max_iter, tol=0).fit(X, Y)
        syncs.append(strict_cupy.counts["sync"])
    assert syncs[1] - syncs[0] == 3


@unconverged
@solvers
@pytest.mark.parametrize("features", [QUANTIZED, MIXED, "auto"])
@pytest.mark.slow
def test_units_and_precision_do_not_matter(features, solver):
    expected = brief(features, solver).fit(X, Y).predict(X[:50])
    for scale, shift in [(1e-9, 0), (1e3, 1e9), (1e200, 0)]:
        model = brief(features, solver).fit(X * scale + shift, Y * scale + shift)
        assert_close((model.predict(X[:50] * scale + shift) - shift) / scale, expected, 1e-4)
    assert rmse(brief(features, solver, dtype="float32").fit(X, Y).predict(X[:50]), expected) < 0.1


@unconverged
@solvers
@pytest.mark.parametrize("features", [QUANTIZED, MIXED, "auto"])
def test_degenerate_problems_are_solved(features, solver):
    model = brief(features, solver)
    assert_close(model.fit(X, np.full(300, 3.0)).predict(X), np.full(300, 3.0))
    assert np.isfinite(model.fit(X[:1], Y[:1]).predict(X)).all()
    constant = np.c_[X[:, 0], np.ones(300)]
    assert rmse(model.fit(constant, np.sin(X[:, 0])).predict(constant * [1, 9]), np.sin(X[:, 0])) < 0.15


@unconverged
def test_features_and_factors_that_are_exactly_zero_cause_no_fault():
    cells = np.argwhere(np.ones((5, 6, 4)))
    y = 1.0 * ((cells[:, 0] == 2) & (cells[:, 1] < 3))
    model = Regressor([Categorical(), Spline()], 4, 0.0, max_iter=60, random_state=0)
    assert rmse(model.fit(cells, y).predict(cells), y) < 1e-3


def test_columns_get_their_own_candidates():
    frame = pd.DataFrame({"hour": 24 * normal(300), "size": X[:, 0]})
    y = np.cos(2 * np.pi * frame.hour / 24) * frame["size"] + 0.1 * normal(300, seed=1)
    model = Regressor([{"hour": Fourier(5, period=period)} for period in (10, 24)], 4, random_state=0).fit(frame, y)
    assert abs(model.lambdas_[1]) > 0.99
    assert model.coef_.shape == (5, 12)


def test_a_collapse_is_reported():
    with pytest.warns(ConvergenceWarning, match="Lower beta"):
        model = Regressor(QUANTIZED, 3, 0.1, 1e6, penalty="l1").fit(X, Y)
    assert_close(model.predict(X), np.full(300, Y.mean()))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"features": []}, "no candidates"),
        ({"features": Fourier(4)}, "list of candidates"),
        ({"features": "fourier"}, "list of candidates"),
        ({"features": [Fourier(4), Polynomial(5)]}, "cannot share"),
        ({"features": [QuantizedFourier(4), Polynomial(4)]}, "cannot share"),
        ({"features": [QuantizedFourier(6)]}, "power of two"),
        ({"features": [QuantizedFourier(4, period=-1)]}, "period"),
        ({"solver": "gibbs", "non_negative": True}, "non_negative"),
        ({"solver": "gibbs", "max_iter": 3}, "max_iter"),
        *[({name: -1}, name) for name in ("rank", "alpha", "beta", "max_iter", "tol", "solver", "penalty")],
        ({"non_negative": "yes"}, "non_negative"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Regressor(**setting).fit(X, Y)


@unconverged
def test_misuse_is_named(sampled):
    with pytest.raises(NotFittedError):
        Regressor().predict(X)
    model = pickle.loads(pickle.dumps(sampled)).set_params(solver="als", alpha=1, max_iter=10).fit(X, Y)
    assert not hasattr(model, "posterior_")
    for method in (model.predict_interval, model.predict_distribution, model.sample_functions):
        with pytest.raises(ValueError, match="solver='gibbs'"):
            method(X)
    with pytest.raises(ValueError, match="solver='gibbs'"):
        model.predict(X, return_std=True)
    for solver in ("als", "gibbs"):
        with pytest.raises(MemoryError, match="GB"):
            clone(model).set_params(rank=10**6, solver=solver).fit(X, Y)


@pytest.mark.parametrize("first", [{"a": Fourier(5)}, Fourier(5)])
def test_a_column_that_a_candidate_leaves_out_gets_a_map_of_the_right_size(first):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "b", "c"])
    model = tb.FeatureLearningRegressor([first, {1: Fourier(5)}], 2, 1e-3, tol=0.1, random_state=0)
    assert [feature_map.dim_ for feature_map in model.fit(frame, frame.a).features_[1][:2]] == [5, 5]
