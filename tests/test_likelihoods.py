import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.base import clone

import tnbayes as tb
from tests.helpers import assert_close, rmse, table
from tnbayes.features import Polynomial
from tnbayes.inference import MeanField
from tnbayes.likelihoods import Laplace, Likelihood, StudentT

X, _, F = table(1500)
NOISE = stats.t(3).rvs(1500, random_state=0)
inferences = pytest.mark.parametrize("inference", ["gibbs", "structured"])


class Like(Likelihood):
    def __init__(self, name="logistic"):
        self.name = name

    def logpdf(self, z):
        return getattr(stats, self.name).logpdf(z)


def fit(y, noise, inference="gibbs"):
    return tb.BTNRegressor(4, inference=inference, noise=noise, random_state=0).fit(X[: len(y)], y)


@pytest.mark.parametrize(
    ("likelihood", "exact"),
    [(StudentT(df), stats.t(df)) for df in (1, 4, 30)] + [(Laplace(), stats.laplace), (Like(), stats.logistic)],
)
def test_the_mixture_has_the_density(likelihood, exact):
    (weights, stds), z = likelihood._mixture().likely(), exact.ppf(np.geomspace(1e-3, 0.5, 50))
    assert stats.norm.pdf(z[:, None], 0, stds) @ weights == pytest.approx(exact.pdf(z), rel=0.03)


@inferences
@pytest.mark.parametrize("unit", [1, 1e-9])
@pytest.mark.slow
def test_the_scale_and_the_tails_are_found(inference, unit):
    y = unit * (F + 0.2 * NOISE)
    model = fit(y[:1000], StudentT(3), inference)
    assert (model.noise.scale, model.noise_.df) == (None, 3)
    assert model.noise_.scale == pytest.approx(0.2 * unit, rel=0.1)
    log_density = model.predict_distribution(X[1000:]).logpdf(y[1000:])
    assert log_density.mean() > stats.t.logpdf(y[1000:], 3, unit * F[1000:], 0.2 * unit).mean() - 0.05


@inferences
@pytest.mark.parametrize("likelihood", [StudentT(), Laplace(scale=0.1)])
def test_a_wild_target_has_no_say(inference, likelihood):
    y = F[:500] + 0.1 * NOISE[:500]
    y[7] = 1e20
    assert rmse(fit(y, likelihood, inference).predict(X[500:]), F[500:]) < 0.1


@pytest.mark.slow
def test_fill_values_spoil_neither_the_rank_nor_the_intervals_at_gaps():
    x, y = np.where((np.arange(600)[:, None] < 60) & [True, False, False], np.nan, X[:600]), F[:600] + 0.1 * NOISE[:600]
    y[:5] = 9999
    model = tb.BTNRegressor(noise=StudentT(), random_state=0).fit(x, y)
    assert model.rank_ > 1
    assert np.ptp(model.predict_interval(x[:60]), axis=0).max() < 5


def test_a_given_scale_is_kept_for_each_target():
    model = fit(np.c_[F, 5 * F][:200], Laplace(scale=0.3))
    assert [own.scale for own in model.noise_] == pytest.approx([0.3, 0.3])
    assert clone(model).set_params(noise__scale=2).noise.scale == 2


def test_a_variational_line_is_that_of_maximum_likelihood():
    x, y = X[:, 0], 2 * X[:, 0] + NOISE
    model = tb.BTNRegressor(1, Polynomial(2, unit_norm=False), MeanField(), StudentT(3), random_state=0)
    model.fit(x[:, None], y)
    best = optimize.minimize(lambda a: -stats.t.logpdf(y, 3, a[0] + a[1] * x, a[2]).mean(), [0, 1, 1])
    assert_close([model.coefficient(0).mean, model.coefficient(1).mean, model.noise_.scale], best.x, 0.005)
    assert -0.02 < model.history_["elbo"][-5:].mean() - np.log(model._scales[0]) + best.fun < 0.002


def test_your_own_is_saved(tmp_path):
    model = fit(F[:100] + NOISE[:100], Like())
    tb.save(model, tmp_path / "model")
    loaded = tb.load(tmp_path / "model", classes=[Like])
    assert vars(loaded.noise_) == vars(model.noise_)
    assert np.array_equal(loaded.predict_interval(X[:5]), model.predict_interval(X[:5]))


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (Like("uniform"), "symmetric"),
        (Like("gumbel_r"), "symmetric"),
        (Like("semicircular"), "tails"),
        (StudentT(0), "df"),
        (Laplace(scale=-1), "scale"),
        (stats.t(3), "Likelihood"),
    ],
)
def test_a_bad_likelihood_is_named(noise, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(F, noise)
