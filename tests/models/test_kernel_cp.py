import numpy as np
import pytest

import tnbayes as tb
from tests import strict_cupy
from tests.helpers import assert_close, normal, rmse, table
from tnbayes.features import Categorical, Fourier, GaussianBasis, Polynomial, Spline

X, Y, _ = table()
X_NEW, _, F_NEW = table(1000, seed=1)
WEIGHTS = np.exp(normal(400))
solvers = pytest.mark.parametrize("solver", ["als", "sgd"])
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def design(model, x):
    """The N x d^P matrix of all products of features."""
    return tb.khatri_rao([m.transform(column).T for m, column in zip(model.features_, x.T, strict=True)]).T


@solvers
def test_defaults_learn(solver):
    assert rmse(tb.KernelCPRegressor(solver=solver, random_state=0).fit(X, Y).predict(X_NEW), F_NEW) < 0.12


@solvers
def test_the_automatic_penalty_follows_the_noise(solver):
    model = tb.KernelCPRegressor(solver=solver, random_state=0)
    assert rmse(model.fit(X, Y + 0.5 * normal(400)).predict(X_NEW), F_NEW) < 0.3
    assert rmse(model.fit(X, normal(400)).predict(X_NEW), 0) < 0.3


@unconverged
@pytest.mark.parametrize("alpha", [0, 1e-3, 10])
@pytest.mark.parametrize("features", [Polynomial(4), Spline(7), Fourier(5), GaussianBasis(6), {0: Categorical()}])
def test_the_als_objective_is_the_stated_one_and_never_rises(features, alpha):
    x = X.round(1)
    model = tb.KernelCPRegressor(9, features, alpha, max_iter=40, tol=0, random_state=0).fit(x, Y, WEIGHTS)
    tensor, objective = model.coef_.to_tensor().ravel(), model.history_["objective"]
    assert_close(model.predict(x), model.intercept_ + design(model, x) @ tensor, 1e-7)
    stated = WEIGHTS / WEIGHTS.mean() @ (Y - model.predict(x)) ** 2 / 2 + alpha / 2 * tensor @ tensor
    assert objective[-1] == pytest.approx(stated / Y.var(), rel=1e-6)
    assert np.all(np.diff(objective) <= 1e-9 * objective[1:])


@unconverged
@solvers
def test_at_full_rank_it_is_ridge_regression(solver):
    settings = {"tol": 0, "max_iter": 300 if solver == "als" else 3000, "random_state": 0}
    model = tb.KernelCPRegressor(5, GaussianBasis(4), 3.0, solver, **settings).fit(X[:, 1:], Y)
    phi = np.c_[np.ones(400), design(model, X[:, 1:])]
    expected = phi @ np.linalg.solve(phi.T @ phi + 3.0 * np.diag([0] + [1] * 16), phi.T @ Y)
    assert_close(model.predict(X[:, 1:]), expected, 1e-6 if solver == "als" else 0.01)


@unconverged
@solvers
def test_devices_agree(xp, solver):
    model = tb.KernelCPRegressor(3, Spline(8), solver=solver, max_iter=8, random_state=0)
    with tb.use_backend("numpy"):
        expected = model.fit(X, Y).predict(X_NEW)
    assert_close(model.fit(xp.asarray(X), Y).predict(xp.asarray(X_NEW)), expected, 1e-8)


@unconverged
def test_a_sweep_synchronises_once(strict):
    syncs = []
    for max_iter in (2, 5):
        strict_cupy.counts.clear()
        with tb.use_backend("cupy"):
            tb.KernelCPRegressor(3, alpha=0.1, max_iter=max_iter, tol=0).fit(X, Y)
        syncs.append(strict_cupy.counts["sync"])
    assert syncs[1] - syncs[0] == 3


@solvers
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.slow
def test_degenerate_problems_are_solved(solver, dtype):
    model = tb.KernelCPRegressor(solver=solver, dtype=dtype, random_state=0)
    assert_close(model.fit(X, np.full(400, 3.0)).predict(X), np.full(400, 3.0))
    assert rmse(model.fit(X[:, :1], np.sin(X[:, 0])).predict(X[:, :1]), np.sin(X[:, 0])) < 0.03
    assert rmse(model.fit(np.c_[X, np.ones(400), X], Y).predict(np.c_[X, np.ones(400), X]), Y) < 0.12


@pytest.mark.parametrize("setting", [{"rank": 0}, {"alpha": -1}, {"solver": "newton"}, {"max_iter": 0}, {"tol": -1}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        tb.KernelCPRegressor(**setting).fit(X, Y)
