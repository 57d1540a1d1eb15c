"""Every kind of fit against brute force, on a grid of levels where each mean over the inputs is a finite sum."""

import itertools
import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel

import tnbayes as tb
from tests.helpers import assert_close
from tnbayes.features import Cosine, Polynomial, QuantizedFourier
from tnbayes.inference import Gibbs, MeanField, Structured

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GENERATOR = np.random.default_rng(0)
LEVELS = [np.linspace(-1, 1, 5), np.array([0, 1, 3, 7.0]), np.array([10, 20, 25.0]), np.array([0, 1.0])]
X = np.column_stack([GENERATOR.choice(own, 400, p=GENERATOR.dirichlet(9 * np.ones(len(own)))) for own in LEVELS])
Y = 5 + X[:, 0] * X[:, 1] + X[:, 2] / 5 + (1 + X[:, 3]) * GENERATOR.exponential(1, 400)
SHARES = [np.unique(column, return_counts=True)[1] / len(X) for column in X.T]
GRID = np.array(list(itertools.product(*LEVELS)))
BRIEF, DRAWS = Gibbs(n_chains=2, warm_up=20, max_iter=40, n_draws=20), 20
QUANTIZED = [{0: QuantizedFourier(4, relative_period=k), 1: QuantizedFourier(8), 2: Cosine(3)} for k in (2, 3)]
MODELS = {
    "gibbs": tb.BTNRegressor(3, inference=BRIEF),
    "float32": tb.BTNRegressor(3, inference=BRIEF, noise="constant", dtype="float32"),
    "als": tb.KernelCPRegressor(3, alpha=0.01, max_iter=10),
    "quantized": tb.KernelCPRegressor(3, QuantizedFourier(4), alpha=0.01, max_iter=10),
    "shared": tb.FeatureLearningRegressor([Cosine(4), Polynomial(4)], 3, 0.01, max_iter=10),
    "shared gibbs": tb.FeatureLearningRegressor([Cosine(4), Polynomial(4)], 3, solver="gibbs", max_iter=20),
    "complex gibbs": tb.FeatureLearningRegressor(QUANTIZED, 3, solver="gibbs", max_iter=20),
    "classifier": tb.BTNClassifier(3, inference=BRIEF),
}


@cache
def fitted(name):
    """A model, and its function on the grid under each draw: (5, 4, 3, 2, draws)."""
    model = MODELS[name].set_params(random_state=0).fit(X, Y > 10 if name == "classifier" else Y)
    posterior = getattr(model._fits[0], "posterior", None)
    f = model.sample_functions(GRID, len(posterior.intercepts)).T if posterior else model.predict(GRID)
    return model, f.reshape(*map(len, LEVELS), -1)


def given(f, kept=()):
    """The mean of f over all other columns, in f's shape."""
    for p in set(range(4)) - set(kept):
        f = np.broadcast_to(np.expand_dims(np.tensordot(SHARES[p], f, (0, p)), p), f.shape)
    return f


def assert_summarises(result, draws, name, coverage=0.95):
    tolerance = 1e-4 if name == "float32" else 1e-9
    assert_close(result.values, draws.mean(axis=-1), tolerance)
    if draws.shape[-1] == 1:
        assert (result.lower, result.upper) == (None, None)
    else:
        bounds = np.quantile(draws, [(1 - coverage) / 2, (1 + coverage) / 2], axis=-1, method="weibull")
        assert_close(np.array([result.lower, result.upper]), bounds, tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_effects_are_the_terms_of_the_anova(name):
    model, f = fitted(name)
    result = model.effect(1, coverage=0.8)
    assert_close(result.points[0], LEVELS[1], 1e-12)
    assert_summarises(result, (given(f, [1]) - given(f))[0, :, 0, 0], name, 0.8)
    pair = given(f, [0, 1]) - given(f, [0]) - given(f, [1]) + given(f)
    assert_summarises(model.effect([1, 0]), pair[:, :, 0, 0].swapaxes(0, 1), name)


@pytest.mark.parametrize("name", MODELS)
def test_sobol_indices_are_shares_of_the_variance(name):
    model, f = fitted(name)

    def share(part):
        return (given(part**2) / given((f - given(f)) ** 2))[0, 0, 0, 0]

    indices = model.sobol_indices()
    assert_summarises(indices.main, np.array([share(given(f, [p]) - given(f)) for p in range(4)]), name)
    assert_summarises(indices.total, np.array([share(f - given(f, {0, 1, 2, 3} - {p})) for p in range(4)]), name)
    assert_close(model.feature_importances_, indices.total.values / indices.total.values.sum(), 1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_shapley_values_are_mean_contributions_over_all_orders(name):
    (model, f), draws = fitted(name), np.zeros((len(GRID), 4, fitted(name)[1].shape[-1]))
    for order in itertools.permutations(range(4)):
        for i, p in enumerate(order):
            draws[:, p] += (given(f, order[: i + 1]) - given(f, order[:i])).reshape(len(GRID), -1) / math.factorial(4)
    result = model.shapley_values(GRID)
    assert result.base == pytest.approx(given(f).mean(), 1e-5 if name == "float32" else 1e-10)
    if name != "classifier":
        assert_close(result.base + result.values.sum(axis=1), model.predict(GRID), 1e-10)
        if draws.shape[-1] > 1:  # what pooling adds to the plain mean goes to the columns by their variances
            gap, variances = model.predict(GRID) - f.mean(axis=-1).ravel(), draws.var(axis=2)
            draws += (gap[:, None] * variances / variances.sum(axis=1, keepdims=True))[:, :, None]
    assert_summarises(result, draws, name)


def test_the_brute_force_case_has_every_part_of_the_noises_mean():
    noise = fitted("gibbs")[0]._fits[0]._noises[0]
    assert min(abs(noise.mean), np.abs(noise.log_factors).max(), np.abs(noise.shifts).max()) > 0


@pytest.mark.parametrize("inference", [MeanField, Structured])
def test_a_variational_posterior_is_explained_to_monte_carlo_error(inference):
    model = tb.BTNRegressor(3, Polynomial(4), inference(max_iter=200), random_state=0).fit(X, Y)
    f = model.sample_functions(GRID, 4000).T.reshape(*map(len, LEVELS), -1)
    draws, result = (given(f, [1]) - given(f))[0, :, 0, 0], model.effect(1)
    expected = [draws.mean(axis=1), *np.quantile(draws, [0.025, 0.975], axis=1)]
    assert np.abs((np.array(result[2:]) - expected) / draws.std(axis=1)).max() < 0.5
    result = model.shapley_values(X)
    assert_close(result.base + result.values.sum(axis=1), model.predict(X), 1e-10)


def test_the_ishigami_function_has_its_known_indices():
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.permutation(np.linspace(-np.pi, np.pi, 1500)) for _ in range(4)])
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2 + generator.normal(0, 0.3, len(x))
    model = tb.BTNRegressor(7, random_state=0).fit(x, y)
    indices = model.sobol_indices()
    assert np.abs(indices.main.values - [0.3139, 0.4424, 0, 0]).max() < 0.01
    assert np.abs(indices.total.values - [0.5576, 0.4424, 0.2437, 0]).max() < 0.01
    assert SelectFromModel(model, threshold=0.01, prefit=True).get_support().tolist() == [True, True, True, False]
    curve = model.effect(1)
    truth = 7 * np.sin(curve.points[0]) ** 2 - 3.5
    assert np.mean((curve.lower < truth) & (truth < curve.upper)) > 0.8
    assert np.max(curve.upper - curve.lower) < 0.6


def test_each_target_is_explained_in_its_own_units():
    both = tb.BTNRegressor(3, inference=BRIEF, random_state=0).fit(X, np.c_[Y, 1e9 - 1e6 * Y])
    alone = fitted("gibbs")[0]
    assert_close(both.effect([0, 1]).values[..., 0], alone.effect([0, 1]).values, 1e-6)
    assert_close(both.sobol_indices().total.upper[:, 0], alone.sobol_indices().total.upper, 1e-6)
    assert np.corrcoef(both.effect(0).values.T)[0, 1] < -0.99
    result = both.shapley_values(X[:5])
    assert_close((result.base + result.values.sum(axis=1)) / both.predict(X[:5]), np.ones((5, 2)), 1e-10)


def test_each_class_has_its_values():
    model = tb.BTNClassifier(3, inference=BRIEF, random_state=0).fit(X, np.digitize(Y, [9, 11]))
    result = model.shapley_values(X[:5])
    assert_close(result.base + result.values.sum(axis=1), model.sample_functions(X[:5], DRAWS).mean(axis=0), 1e-10)
    assert model.feature_importances_.shape == (4,)


def test_shapley_values_come_back_on_the_device_of_the_rows(strict):
    model = fitted("als")[0]
    assert_close(model.shapley_values(strict.asarray(X[:5])).values.get(), model.shapley_values(X[:5]).values, 1e-12)


def test_importances_belong_to_the_latest_fit():
    model = tb.KernelCPRegressor(2, alpha=0.01, max_iter=5, random_state=0)
    assert not hasattr(model, "feature_importances_")
    for method in (lambda: model.effect(0), model.sobol_indices, lambda: model.shapley_values(X)):
        with pytest.raises(NotFittedError):
            method()
    assert [model.fit(X, X[:, p]).feature_importances_.argmax() for p in (0, 2)] == [0, 2]


def test_a_constant_column_and_a_single_column():
    model = tb.BTNRegressor(2, inference=BRIEF, random_state=0).fit(np.c_[X[:, 2], np.ones(len(X))], Y)
    assert_close(model.sobol_indices().main.values, np.array([1.0, 0.0]), 1e-12)
    model = tb.KernelCPRegressor(2, alpha=0.01, random_state=0).fit(X[:, 2:3], Y)
    assert_close(model.shapley_values(LEVELS[2][:, None]).values[:, 0], model.effect(0).values, 1e-10)


def test_bad_arguments_are_named():
    model = tb.KernelCPRegressor(2, alpha=0.01, max_iter=2).fit(pd.DataFrame(X, columns=["ab", "a", "b", "c"]), Y)
    assert model.effect("ab").columns == model.effect(0).columns == ["ab"]
    assert model.effect(pd.Index(["a", "b"])).columns == model.effect(("a", "b")).columns == ["a", "b"]
    for columns in ([], ["a", 1], ["a", "b", "c"]):
        with pytest.raises(ValueError, match="one column or two different"):
            model.effect(columns)
    with pytest.raises(ValueError, match="'z', which X lacks"):
        model.effect("z")
    with pytest.raises(ValueError, match="coverage"):
        model.sobol_indices(coverage=95)


def test_nothing_explains_a_constant_target():
    model = tb.BTNRegressor(2, inference=BRIEF, random_state=0).fit(X, np.c_[0 * Y, 0 * Y - 3, 1e-20 * Y])
    assert model.sobol_indices().total.values.any(axis=0).tolist() == [False, False, True]
