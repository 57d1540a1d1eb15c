"""Every solver, sampler and model gives the CPU's results on CuPy: on a GPU if there is one, and on the stand-in."""

import numpy as np
import pytest
from sklearn.base import clone

import tnbayes as tb
from tests import strict_cupy
from tests.helpers import assert_close, normal, rmse, table
from tnbayes.features import Categorical, FeatureMap, Fourier, GaussianBasis, Polynomial, Spline
from tnbayes.inference import Gibbs, MeanField, Structured

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class OnlyNumPy(FeatureMap):
    def basis(self, u):
        return np.column_stack([np.ones(len(u)), np.abs(u), np.sin(u)])


X, Y, _ = table(150, 6)
X[:, 3] = X[:, 3].round()
MAPS = dict(enumerate([Spline(8), Polynomial(4), Fourier(4), Categorical(), OnlyNumPy(3), GaussianBasis(5)]))
SWEEPS = {"n_chains": 2, "warm_up": 10, "max_iter": 20}
MODELS = {
    "gibbs": tb.BTNRegressor(3, MAPS, Gibbs(**SWEEPS)),
    "mean field": tb.BTNRegressor(3, MAPS, MeanField(batch_size=50, max_iter=5)),
    "structured": tb.BTNRegressor(3, MAPS, Structured(mean_rank=4, batch_size=50, max_iter=5)),
    "sampled gradient": tb.BTNRegressor(3, MAPS, Structured(gradient="sampled", max_iter=5)),
    "als": tb.KernelCPRegressor(3, MAPS, 1e-3, max_iter=8),
    "sgd": tb.KernelCPRegressor(3, MAPS, 1e-3, solver="sgd", max_iter=8),
}


def results(model, xp):
    x, y, weights = (xp.asarray(part) for part in (X, Y, np.exp(0.3 * normal(len(Y)))))
    with tb.use_backend(xp.__name__):
        model, new = clone(model).set_params(random_state=0).fit(x, y, weights), 1.1 * x[:20]
        if not hasattr(model, "predict_interval"):
            return [model.predict(new)]
        return [*model.predict(new, return_std=True), *model.predict_interval(new), model.sample_functions(new, 3)]


@pytest.mark.parametrize("name", MODELS)
def test_models_agree_and_stay_on_the_device(gpu, name):
    for actual, expected in zip(results(MODELS[name], gpu), results(MODELS[name], np), strict=True):
        assert isinstance(actual, gpu.ndarray)
        assert_close(actual, expected, 1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_default_fits_agree_statistically(gpu, dtype):
    if gpu.ndarray is strict_cupy.ndarray:
        pytest.skip("too slow without a GPU")
    (x, y, _), (new, _, f) = table(1000), table(500, seed=1)
    y[:10] = 1e4
    fits = {}
    for backend in ("numpy", "cupy"):
        with tb.use_backend(backend):
            model = tb.BTNRegressor(inference=Gibbs(n_chains=2), dtype=dtype, random_state=0).fit(x, y)
            fits[backend] = mean, _ = model.predict(new, return_std=True)
        assert rmse(mean, f) < 0.04
        assert set(range(10)) <= set(model.wild_rows_)
    assert rmse(fits["cupy"][0], fits["numpy"][0]) < 0.25 * fits["numpy"][1].mean()
    assert fits["cupy"][1].mean() == pytest.approx(fits["numpy"][1].mean(), rel=0.05)


@pytest.mark.parametrize("name", ["structured", "als"])
def test_a_seed_gives_the_same_bits(gpu, name):
    first, second = (tb.to_numpy(results(MODELS[name], gpu)[0]) for _ in range(2))
    assert np.array_equal(first, second)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tensor_normal_agrees(gpu, dtype):
    covariances = [np.eye(4) + 0.5, np.arange(1.0, 6), np.eye(3) + 0.1]
    both = [tb.TensorNormal(xp.asarray(normal(4, 5, 3, dtype=dtype)), covariances) for xp in (gpu, np)]
    draws = [distribution.sample(7, random_state=0) for distribution in both]
    assert isinstance(draws[0], gpu.ndarray)
    assert_close(*draws)
    assert_close(both[0].log_prob(draws[0]), both[1].log_prob(draws[1]))
