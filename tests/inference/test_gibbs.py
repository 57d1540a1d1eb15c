"""What the default model promises, on tables whose truth is known."""

import _thread

import numpy as np
import pytest
from scipy import signal
from sklearn.exceptions import ConvergenceWarning

import tnbayes as tb
from tests import strict_cupy
from tests.helpers import assert_close, normal, rmse, table
from tnbayes.features import Categorical
from tnbayes.inference import Gibbs
from tnbayes.inference.bins import Bins
from tnbayes.inference.diagnostics import effective_sample_size, r_hat
from tnbayes.inference.gibbs_fit import left_out
from tnbayes.inference.sampler import Sampler

X, Y, F = table(600)
X_NEW, Y_NEW, F_NEW = table(2000, seed=1)
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit(x, y, **settings):
    return tb.BTNRegressor(random_state=0, **settings).fit(x, y)


def coverage(model, x, y):
    lower, upper = model.predict_interval(x)
    return np.mean((lower < y) & (y < upper))


@pytest.fixture(scope="module")
def clean():
    return fit(X, Y)


@pytest.mark.parametrize("rank", [1, 3, 6])
@pytest.mark.slow
def test_the_rank_is_found(rank):
    x = np.random.default_rng(rank).uniform(-1, 1, (2000, 5))
    parts = np.einsum("npk,pkr->pnr", np.cos(x[..., None] * [0, 1.5, 3] + [0, 1, 2]), normal(5, 3, rank)).prod(0)
    f = (parts / parts.std(axis=0)).sum(axis=1)
    model = fit(x, f / f.std() + 0.1 * normal(2000))
    assert abs(model.rank_ - rank) <= 1
    assert model.noise_ == pytest.approx(0.1, rel=0.1)


def test_the_rank_grows_when_the_data_asks():
    cells = np.argwhere(np.ones((130, 130)))
    values = (normal(130, 24) @ normal(24, 130)).ravel()
    model = fit(cells[100:], values[100:] + 0.1 * normal(16_800), features=Categorical())
    assert model.rank_ > 15
    assert rmse(model.predict(cells[:100]), values[:100]) < 0.5


@pytest.mark.slow
def test_irrelevant_columns_switch_off(clean):
    model = fit(np.c_[X, normal(600, 15)], Y)
    assert rmse(model.predict(np.c_[X_NEW, normal(2000, 15)]), Y_NEW) < 1.05 * rmse(clean.predict(X_NEW), Y_NEW)


@pytest.mark.parametrize(
    ("rows", "errors"), [([5], 1e6), ([5], -1e12), ([5], 9.97e36), (np.arange(30), 10 * normal(30)), (np.arange(30), 3)]
)
@pytest.mark.slow
def test_wild_targets_are_set_aside(clean, rows, errors):
    y = Y.copy()
    y[rows] += errors
    model = fit(X, y)
    assert rmse(model.predict(X_NEW), F_NEW) < 1.3 * rmse(clean.predict(X_NEW), F_NEW)
    assert set(np.flatnonzero(np.abs(y - Y) > 1)) <= set(model.wild_rows_) <= set(rows)
    assert not len(clean.wild_rows_)


@pytest.mark.slow
def test_rare_extreme_targets_that_the_inputs_explain_are_fitted():
    is_rare, is_rare_new = np.arange(600) < 18, np.arange(2000) < 100
    model = fit(np.c_[X, is_rare], Y + 200 * is_rare)
    assert np.mean(model.predict(np.c_[X_NEW, is_rare_new])[:100] - F_NEW[:100]) == pytest.approx(200, rel=0.02)


@pytest.mark.slow
def test_a_fill_value_does_not_wipe_out_its_column():
    assert rmse(fit(np.r_[X, [[1e20, 0, 0]]], np.r_[Y, 0]).predict(X_NEW), F_NEW) < 0.08


@pytest.mark.slow
def test_uneven_weights_keep_the_noise():
    model = tb.BTNRegressor(random_state=0).fit(X[:200], Y[:200], np.exp(normal(200)))
    assert 0.09 < np.median(model.predict(X_NEW, return_std=True)[1]) < 0.2


@pytest.mark.slow
def test_copied_rows_are_no_proof_of_no_noise():
    rows, y = np.random.default_rng(0).integers(200, size=200), F + 0.5 * normal(600)
    assert fit(X[rows], y[rows]).noise_ == pytest.approx(0.5, rel=0.25)
    assert fit(np.r_[X, X], np.r_[y, y]).noise_ == pytest.approx(0.5, rel=0.1)


def test_repeated_measurements_all_count():
    x = np.arange(3000.0)[:, None] % 3
    y = 1.0 * (np.random.default_rng(0).random(3000) < 0.05 + 0.4 * x[:, 0])
    assert_close(fit(x, y).predict(x[:3]), y.reshape(-1, 3).mean(axis=0), 0.02)


@pytest.mark.parametrize("settings", [{"dtype": "float32"}, {"noise": 1e-9}, {}])
@pytest.mark.slow
def test_exact_targets_are_fitted_closely(settings):
    assert rmse(fit(X, X[:, 0], **settings).predict(X_NEW), X_NEW[:, 0]) < 0.01


@unconverged
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_float32_reaches_faint_noise_at_a_high_rank(seed):
    """Rounding then makes the equations indefinite, and the jitter that mends them must not pull the factors away."""
    random = np.random.default_rng(seed)
    x = random.integers(4, size=(20_000, 6))
    f = np.exp(np.sin(0.3 * x @ random.normal(size=6)) + 0.3 * x[:, 0])
    settings = {"inference": Gibbs(n_chains=1, max_iter=200), "noise": "constant", "dtype": "float32"}
    assert fit(x, f + 1e-3 * random.normal(size=len(f)), rank=63, **settings).noise_ < 4e-3


def test_bin_edges_do_not_depend_on_units():
    x, between = X.round(), np.array([[-0.5, 0.5, 1.5], [1.5, -1.5, 0.5]])
    assert np.array_equal(Bins.of(x, 3)(between), Bins.of(0.1 * x + 0.3, 3)(0.1 * between + 0.3))


def test_noise_that_varies_is_followed():
    def spread(x):
        return 0.03 * np.exp(x[:, 0] + 1)

    model, y_new = fit(X, F + spread(X) * normal(600)), F_NEW + spread(X_NEW) * normal(2000)
    quiet, loud, std = X_NEW[:, 0] < -1, X_NEW[:, 0] > 1, model.predict(X_NEW, return_std=True)[1]
    assert np.median(std[loud]) > 4 * np.median(std[quiet])
    assert min(coverage(model, X_NEW[rows], y_new[rows]) for rows in (quiet, loud)) > 0.9


@pytest.mark.parametrize("noise", ["auto", "varying"])
@pytest.mark.slow
def test_skewed_noise_leaves_the_mean_unbiased(noise):
    skewed = np.exp(normal(2000))  # its median is 1, and its mean 1.65
    model = fit(X_NEW, F_NEW + skewed, noise=noise)
    assert np.mean(model.predict(X) - F) == pytest.approx(skewed.mean(), abs=0.12)


def test_leaving_a_row_out_matches_a_linear_model_fitted_without_it():
    x, y, precision = X[:30], Y[:30], np.linspace(0.5, 2, 30)

    def posterior(weights):
        covariance = np.linalg.inv(np.eye(3) + x.T * weights @ x)
        return x @ covariance @ x.T @ (weights * y), np.diag(x @ covariance @ x.T)

    mean, variance = posterior(precision)
    refitted = np.array([np.array(posterior(precision * (np.arange(30) != n)))[:, n] for n in range(30)])
    assert_close(np.c_[left_out(mean, variance, y - mean, precision)], refitted)


@pytest.mark.slow
def test_a_target_that_is_mostly_zero_keeps_its_mean():
    random, chance = np.random.default_rng(0), 0.05 * (X_NEW[:, 0] + 2)
    y = (random.random(2000) < chance) * random.exponential(10, 2000)
    assert rmse(fit(X_NEW, y).predict(X), 0.5 * (X[:, 0] + 2)) < 0.5  # predicting 0 gives 1.15


def test_uncertainty_grows_beyond_the_training_range(clean):
    x = np.c_[[1.0, 2.5, 4, 10, 1e3, 1e300], np.ones((6, 2))]
    mean, std = clean.predict(x, return_std=True)
    assert np.isfinite([mean, std]).all()
    assert np.all(np.diff(std) > 0)
    inside = X[:, 1] < 1.6
    assert coverage(fit(X[inside], Y[inside]), X[~inside], Y[~inside]) > 0.9


def test_categorical_columns_complete_a_tensor():
    cells = np.random.default_rng(0).permutation(np.argwhere(np.ones((12, 13, 14))))
    values = tb.CPTensor((None, [normal(n, 3) for n in (12, 13, 14)])).entries(cells)
    noisy = values + 0.1 * normal(len(cells))
    model = fit(cells[:900], noisy[:900], features=Categorical())
    assert rmse(model.predict(cells[900:]), values[900:]) < 0.08
    assert 0.92 < coverage(model, cells[900:], noisy[900:]) < 0.98
    seen, unseen = model.predict([[0, 0, 0], [99, 0, 0]], return_std=True)[1]
    assert unseen > 3 * seen


@pytest.mark.parametrize("settings", [{"dtype": "float32"}, {"noise": 0.1}, {"noise": "constant"}, {"rank": 2}])
@pytest.mark.slow
def test_settings_keep_the_accuracy(settings):
    model = fit(X, Y, **settings)
    assert rmse(model.predict(X_NEW), F_NEW) < 0.05
    assert model.noise_ == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("n_rows", [1, 2, 5])
@pytest.mark.slow
def test_tiny_tables_fit(n_rows):
    assert np.isfinite(fit(X[:n_rows], Y[:n_rows]).predict_interval(X_NEW[:9])).all()


def test_the_record_and_the_warning(clean):
    assert clean.history_["r_hat"].shape == clean.history_["effective_sample_size"].shape == (256,)
    assert np.median(clean.history_["r_hat"]) < 1.2
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = fit(X, Y, inference=Gibbs(warm_up=20, max_iter=110, tol=1e-4, n_draws=40))
    assert model.n_iter_ <= 110
    assert model.posterior_.weights.shape[1] == 40


def test_diagnostics_of_known_chains():
    independent = normal(4, 2000, 30)
    sticky = signal.lfilter([1], [1, -0.8], independent, axis=1)
    assert np.mean(effective_sample_size(independent)) == pytest.approx(8000, rel=0.1)
    assert np.mean(effective_sample_size(sticky)) == pytest.approx(8000 * 0.2 / 1.8, rel=0.1)
    assert r_hat(sticky).max() < 1.02 < 1.3 < r_hat(independent + np.arange(4)[:, None, None]).min()


@unconverged
def test_threads_do_not_change_the_result():
    one, three = (fit(X, Y, inference=Gibbs(warm_up=10, max_iter=20), n_jobs=n).predict(X) for n in (1, 3))
    assert_close(one, three)


@unconverged
def test_a_sweep_never_synchronises(emulated, monkeypatch):
    sweep, syncs = Sampler.sweep, []

    def counted(self, keep):
        before = strict_cupy.counts["sync"]
        sweep(self, keep)
        syncs.append(strict_cupy.counts["sync"] - before)

    monkeypatch.setattr(Sampler, "sweep", counted)
    with tb.use_backend("cupy"):
        fit(X, Y, rank=2, inference=Gibbs(n_chains=2, warm_up=10, max_iter=20), n_jobs=1)
    assert syncs == [0] * 30


def test_ctrl_c_stops_every_chain(monkeypatch):
    sweep, calls = Sampler.sweep, []

    def interrupted(self, keep):
        calls.append(None)
        if len(calls) == 5:
            _thread.interrupt_main()
        sweep(self, keep)

    monkeypatch.setattr(Sampler, "sweep", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(X, Y, inference=Gibbs(warm_up=5000, max_iter=10_000), n_jobs=2)
    assert len(calls) < 500


@pytest.mark.parametrize("setting", [{"n_chains": 0}, {"warm_up": 0}, {"max_iter": 1}, {"tol": 0}, {"n_draws": 0}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fit(X, Y, inference=Gibbs(**setting))
