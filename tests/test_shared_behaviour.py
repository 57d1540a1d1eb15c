"""What every estimator promises, on tables that are drawn at random from a seed."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info

import tnbayes as tb
from tests.helpers import assert_close
from tnbayes.inference import Gibbs, MeanField, Structured

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GIBBS = Gibbs(n_chains=2, warm_up=5, max_iter=10, tol=1e-9)
REGRESSORS = {
    "gibbs": tb.BTNRegressor(3, inference=GIBBS),
    "structured": tb.BTNRegressor(3, inference=Structured(max_iter=10)),
    "mean field": tb.BTNRegressor(3, inference=MeanField(max_iter=10)),
    "als": tb.KernelCPRegressor(3, alpha=0.1, max_iter=2),
    "sgd": tb.KernelCPRegressor(3, alpha=0.1, solver="sgd", max_iter=10),
    "feature learning": tb.FeatureLearningRegressor(rank=3, alpha=0.1, max_iter=2),
    "feature learning by gibbs": tb.FeatureLearningRegressor(rank=3, solver="gibbs", max_iter=10, tol=1e-9),
}
MODELS = REGRESSORS | {
    "classifier": tb.BTNClassifier(3, inference=GIBBS),
    "variational classifier": tb.BTNClassifier(3, inference=Structured(max_iter=10)),
    "feature-learning classifier": tb.FeatureLearningClassifier(rank=3, max_iter=10, tol=1e-9),
}


@pytest.fixture(params=MODELS)
def case(request):
    return draw(request.param, list(MODELS).index(request.param))


def draw(name, seed):
    """A model, a table with ties, a skewed column and gaps, a target, and weights."""
    generator, model = np.random.default_rng(seed), clone(MODELS[name]).set_params(random_state=seed)
    x = generator.normal(size=(generator.integers(60, 120), generator.integers(3, 6)))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + generator.normal(0, 0.1, len(x))
    x[:, 0], x[:, 1], x[:10, 2] = x[:, 0].round(), np.exp(x[:, 1]), np.nan
    return model, x, 1 * (y > 0) if is_classifier(model) else y, generator.uniform(0.5, 2, len(x))


def results(model, x):
    """The mean first."""
    if is_classifier(model):
        return model.predict_proba(x)[:, 1], model.sample_functions(x, 2)
    return model.predict(x, return_std=True) if hasattr(model, "noise_") else (model.predict(x),)


def assert_same(first, second, tolerance=None):
    for actual, expected in zip(first, second, strict=True):
        assert_close(actual, expected, tolerance) if tolerance else np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1e3, 1e9), (1e200, 0)])
def test_units_do_not_matter(case, scale, shift):
    model, x, y, weights = case
    expected, other = results(model.fit(x, y, weights), x), x * scale + shift
    if is_classifier(model):
        scale, shift = 1, 0
    mean, *spreads = results(model.fit(other, y * scale + shift, weights * scale), other)
    assert_same([(mean - shift) / scale, *(spread / scale for spread in spreads)], expected, 1e-5)


def test_a_seed_gives_the_same_bits_in_threads_and_after_a_pickle(case):
    model, x, y, _ = case
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda _: clone(model).fit(x, y), range(3)))
    expected = results(model.fit(x, y), x)
    for fitted in (*fits, pickle.loads(pickle.dumps(fits[0]))):
        assert_same(results(fitted, x), expected)
    assert not np.array_equal(results(model.set_params(random_state=99).fit(x, y), x)[0], expected[0])


@pytest.mark.parametrize("kind", [np.int8, np.random.SeedSequence, np.random.default_rng, np.random.RandomState])
def test_any_numpy_seed_is_taken(case, kind):
    model, x, y, _ = case
    assert_same(*(results(model.set_params(random_state=kind(1)).fit(x, y), x) for _ in range(2)))


def test_the_container_does_not_matter_and_is_not_changed(case):
    model, x, y, weights = case
    x = x.astype(np.float32).astype(float)
    expected = results(model.fit(x, y, weights), x)
    for array in (x, y, weights):
        array.flags.writeable = False
    strided = np.repeat(x, 2, axis=1)[:, ::2]
    for table in (np.asfortranarray(x), strided, x.astype(np.float32), x.tolist(), pd.DataFrame(x, dtype="Float64")):
        assert_same(results(model.fit(table, y, weights), table), expected, 1e-9)


def test_a_row_of_weight_zero_is_as_good_as_absent(case):
    model, x, y, weights = case
    expected = results(model.fit(x, y, weights), x)
    model.fit(np.r_[[[np.nan] + [1e6] * (x.shape[1] - 1)], x], np.r_[y[0], y], np.r_[0, weights])
    assert_same(results(model, x), expected)
    assert not model._columns[0].has_missing


def test_a_rows_prediction_does_not_depend_on_the_others(case):
    model, x, y, _ = case
    new = np.where(np.random.default_rng(0).random(x.shape) < 0.2, np.nan, 3 * x)
    expected = results(model.fit(x, y), new)
    assert_same(results(model, new[7:0:-1]), [whole[..., 7:0:-1] for whole in expected], 1e-10)


def test_an_unconverged_fit_says_what_to_change_and_leaves_no_trace(case, capsys):
    model, x, y, _ = case
    model.fit(x, y)  # which loads the libraries
    before = threadpool_info(), np.geterr(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(x, y)
    assert (threadpool_info(), np.geterr(), pickle.dumps(np.random.get_state())) == before  # noqa: NPY002
    assert tuple(capsys.readouterr()) == ("", "")


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.slow
def test_each_of_several_targets_is_fitted_as_if_alone(name, xp):
    model, x, y, weights = draw(name, 0)
    targets = pd.DataFrame({"a": y, "b": 1e6 * y[::-1] + 5, "constant": 2.0})
    together, new = clone(model).fit(x, targets, weights), xp.asarray(np.r_[x[:4], np.nan * x[:1]])
    assert together.predict(new).shape == (5, 3)
    assert clone(model).fit(x, targets[["a"]]).predict(new).shape == (5, 1)
    for k, target in enumerate(targets.values.T):
        model.fit(x, target, weights)
        assert_same([part[:, k] for part in results(together, new)], results(model, new), 1e-10)
        if not hasattr(model, "noise_"):
            assert together.intercept_[k] == model.intercept_
            continue
        assert together.noise_[k] == model.noise_
        assert_close(together.predict_interval(new)[1][:, k], model.predict_interval(new)[1], 1e-10)
        joint, alone = together.predict_distribution(new), model.predict_distribution(new)
        assert_close(joint.logpdf(targets[:5])[:, k], alone.logpdf(target[:5]), 1e-9)
        assert_close(
            joint.rvs(4000, 0)[..., k].mean(axis=0),
            alone.mean(),
            0.1 * float(alone.std().max() / abs(alone.mean()).max()) + 1e-12,
        )
        assert together.sample_functions(new, 2).shape == (2, 5, 3)
