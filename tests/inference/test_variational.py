import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import tnbayes as tb
from tests import strict_cupy
from tests.helpers import assert_close, normal, rmse, table
from tnbayes.features import Polynomial
from tnbayes.features.base import evaluate
from tnbayes.features.whitened import whitened
from tnbayes.inference import MeanField, Structured
from tnbayes.inference.rollback import Rollback
from tnbayes.inference.variational_start import structured_start

families = pytest.mark.parametrize("family", [MeanField, Structured])
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def model(inference, **settings):
    return tb.BTNRegressor(**{"features": Polynomial(10), "inference": inference, "random_state": 0, **settings})


@families
@pytest.mark.parametrize("seed", range(3))
def test_a_pure_interaction_does_not_collapse(family, seed):
    X = normal(1500, 5, seed=seed)
    f = X[:, :3].prod(axis=1)
    fitted = model(family(), random_state=seed).fit(X[:1000], f[:1000] + 0.1 * normal(1000))
    assert rmse(fitted.predict(X[1000:]), f[1000:]) < 0.15


@unconverged
@families
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.slow
def test_a_hundred_columns_train(family, dtype):
    X = normal(2500, 100)
    f = X @ normal(100) / 10
    fitted = model(family(max_iter=500), dtype=dtype).fit(X[:2000], f[:2000] + 0.1 * normal(2000))
    assert rmse(fitted.predict(X[2000:]), f[2000:]) < 0.35 * f.std()


@unconverged
def test_the_sampled_gradient_learns_too():
    X, y, f = table()
    assert rmse(model(Structured(gradient="sampled", max_iter=600), rank=4).fit(X, y).predict(X), f) < 0.15


@families
def test_one_column_gives_the_conjugate_posterior(family):
    """With one component and an orthonormal basis, both families hold the exact posterior."""
    x = normal(30, 1)
    y = x[:, 0] ** 3 + normal(30)
    plain = Polynomial(4, unit_norm=False)
    fitted = model(family(prior_scale=0.7, tol=1e-5), rank=1, features=plain, noise=1.5).fit(x, y)
    phi, fit = fitted.features_[0].transform(x[:, 0]) * fitted._fits[0].weights, fitted._fits[0]
    precision = phi.T @ phi / fit.noise_scale**2 + np.eye(4) / 0.7**2
    right = phi.T @ ((y - y.mean()) / y.std() - fit.intercept) / fit.noise_scale**2 + np.eye(4)[0] / 0.7**2
    assert fitted.noise_ == pytest.approx(1.5)
    assert_close(fit.mean.ravel(), np.linalg.solve(precision, right), 0.01)
    assert_close(fit.variance.ravel(), np.diag(np.linalg.inv(precision)), 0.01)


@unconverged
def test_the_structured_posterior_and_its_elbo():
    X, y, _ = table(128)
    fitted = model(Structured(mean_rank=4, prior_scale=0.5, max_iter=3000), rank=2, features=Polynomial(5), noise=0.3)
    q = fitted.fit(X, y).posterior_
    assert isinstance(q, tb.TensorNormal)
    assert q.shape == (5, 2, 3)
    prior_mean = (None, [factor[:, 4:] for factor in q.mean.factors])
    kl = tb.kl_divergence(q, tb.TensorNormal(prior_mean, [np.full(5, 0.25), np.ones(2), np.ones(3)]))
    mean, std = fitted.predict(X, return_std=True)
    log_likelihood = -0.5 * np.mean(((y - mean) ** 2 + std**2) / 0.09 - 1 + np.log(2 * np.pi * 0.09 / y.var()))
    elbo = log_likelihood - (kl + fitted._fits[0].weights @ fitted._fits[0].weights / 2) / 128
    assert fitted.history_["elbo"][-1] == pytest.approx(elbo, abs=2e-3)


@unconverged
@families
@pytest.mark.slow
def test_a_high_rank_trains_as_well_as_a_low_one(family):
    X, y, f = table(2000, 6, noise=0.03)
    low, high = (model(family(max_iter=150), rank=rank, dtype="float32").fit(X, y).predict(X) for rank in (10, 500))
    assert rmse(high, f) < 1.5 * rmse(low, f)


def test_halving_the_kl_weight_is_like_doubling_the_rows():
    X, y, _ = table(60)
    settings = {"rank": 1, "features": Polynomial(4, unit_norm=False), "noise": 0.5}
    half, twice = (
        model(MeanField(prior_scale=0.5, kl_weight=1 / n, tol=1e-5), **settings).fit(X[rows, :1], y[rows])
        for n, rows in [(2, np.arange(60)), (1, np.arange(120) % 60)]
    )
    assert_close(half.coefficient(3)[:2], twice.coefficient(3)[:2], 0.02)


@pytest.mark.parametrize("mean_rank", [2, 40])
def test_the_structured_mean_reaches_every_column(mean_rank):
    X = normal(600, 6)
    fitted = model(Structured(mean_rank=mean_rank), features=Polynomial(3, unit_norm=False)).fit(X, X[:, 5])
    assert rmse(fitted.predict(X), X[:, 5]) < 0.02


def test_the_structured_start_spans_columns_of_few_values():
    """The rarest level lies where high powers dominate, so whitening spreads its function over many."""
    levels = np.random.default_rng(0).choice([8.0, 16, 32], (5000, 2), p=[0.48, 0.39, 0.13])
    features = evaluate([whitened(Polynomial(50).fit(x), x) for x in levels.T], levels, np.float64)
    q = structured_start(features, 1, 6, np.random.default_rng(0)).parameters
    terms = np.einsum("npk,pm,km->npm", features, q.column_factor, q.basis_factor)
    assert [np.linalg.matrix_rank(own, 10) for own in terms.transpose(1, 0, 2)] == [3, 3]


@unconverged
def test_without_a_tolerance_every_epoch_runs():
    assert model(Structured(max_iter=8000, tol=0), rank=1).fit(normal(20, 2), normal(20)).n_iter_ == 8000


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        fitted = model(Structured(max_iter=3)).fit(*table()[:2])
    assert (fitted.history_.converged, fitted.history_.n_iter) == (False, 3)


@families
def test_a_round_that_goes_astray_is_taken_back(family, monkeypatch):
    restore, calls = Rollback.restore, []
    monkeypatch.setattr(Rollback, "restore", lambda self: calls.append(None) or restore(self))
    X, y, f = table(n_columns=8)
    assert rmse(model(family(learning_rate=1.0), dtype="float32").fit(X, y).predict(X), f) < 0.2
    assert calls


@families
@pytest.mark.slow
def test_outliers_in_several_columns_at_once_do_not_wreck_a_large_basis(family):
    z = normal(4000, 6)
    X = np.exp(1.2 * z[:, :1] + 0.5 * z)
    y = np.sin(np.log(X[:, 0])) + 0.3 * np.log(X[:, 1]) + 0.2 * normal(4000)
    fitted = model(family(), features=Polynomial(60), dtype="float32").fit(X[:3000], y[:3000])
    assert rmse(fitted.predict(X[3000:]), y[3000:]) < 0.3


def test_whitening_bounds_the_leverage_of_rare_values():
    for x in (np.r_[np.arange(200_000) % 2, 0.4], np.exp(normal(200_000) / 3)):
        lengths = (whitened(Polynomial(30).fit(x), x).transform(x) ** 2).sum(axis=1)
        assert lengths.max() < 30


@families
def test_whitening_keeps_the_meaning_of_coefficients(family):
    X, y, _ = table()
    white = model(family(), rank=1, features=Polynomial(6)).fit(X[:, :1], y)
    phi = white.features_[0].source.transform(X[:, 0])
    assert np.ptp(white.predict(X[:, :1]) - phi @ [white.coefficient([k]).mean for k in range(6)]) < 1e-9


def test_a_divergence_is_an_error():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        model(Structured(learning_rate=1e6), dtype="float32").fit(*table()[:2])


@unconverged
def test_steps_never_synchronise(emulated):
    syncs = []
    for batch_size in (40, 20):  # the same 100 rounds, of 1 step and of 2
        strict_cupy.counts.clear()
        with tb.use_backend("cupy"):
            model(Structured(batch_size=batch_size, max_iter=10), rank=2).fit(*table()[:2])
        syncs.append(strict_cupy.counts["sync"])
    assert syncs[0] == syncs[1] < 120


@pytest.mark.parametrize(
    "setting",
    [
        {"mean_rank": 0},
        {"batch_size": 0},
        {"learning_rate": -1},
        {"max_iter": 0},
        {"prior_scale": 0},
        {"kl_weight": 0},
        {"gradient": "x"},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        model(Structured(**setting)).fit(*table()[:2])
