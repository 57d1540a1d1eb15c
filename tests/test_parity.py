"""Every solver, sampler and model gives the CPU's results on CuPy: on a GPU if there is one, and on the stand-in."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from sklearn.base import clone, is_classifier

import tnbayes as tb
from tests import strict_cupy
from tests.helpers import assert_close, normal, rmse, slow, table
from tnbayes.features import Categorical, FeatureMap, Fourier, GaussianBasis, Polynomial, QuantizedFourier, Spline
from tnbayes.inference import Gibbs, MeanField, Structured
from tnbayes.likelihoods import StudentT

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class OnlyNumPy(FeatureMap):
    def basis(self, u):
        return np.column_stack([np.ones(len(u)), np.abs(u), np.sin(u)])


X, Y, _ = table(150, 6)
X[:, 3] = X[:, 3].round()
MAPS = dict(enumerate([Spline(8), Polynomial(4), Fourier(4), Categorical(), OnlyNumPy(3), GaussianBasis(5)]))
QUANTIZED = [QuantizedFourier(4, relative_period=period) for period in (2, 5)]
SWEEPS = {"n_chains": 2, "warm_up": 10, "max_iter": 20}
MODELS = {
    "gibbs": tb.BTNRegressor(3, MAPS, Gibbs(**SWEEPS)),
    "mean field": tb.BTNRegressor(3, MAPS, MeanField(batch_size=50, max_iter=5)),
    "structured": tb.BTNRegressor(3, MAPS, Structured(mean_rank=4, batch_size=50, max_iter=5)),
    "sampled gradient": tb.BTNRegressor(3, MAPS, Structured(gradient="sampled", max_iter=5)),
    "student's t by gibbs": tb.BTNRegressor(3, MAPS, Gibbs(**SWEEPS), StudentT()),
    "student's t by mean field": tb.BTNRegressor(3, MAPS, MeanField(batch_size=50, max_iter=5), StudentT()),
    "als": tb.KernelCPRegressor(3, MAPS, 1e-3, max_iter=8),
    "sgd": tb.KernelCPRegressor(3, MAPS, 1e-3, solver="sgd", max_iter=8),
    "quantized als": tb.KernelCPRegressor(3, QuantizedFourier(4), 1e-3, max_iter=4),
    "feature learning": tb.FeatureLearningRegressor([Fourier(9), Polynomial(9)], 3, 1e-3, max_iter=4),
    "quantized feature learning": tb.FeatureLearningRegressor(QUANTIZED, 3, 1e-3, max_iter=4),
    "feature learning by gibbs": tb.FeatureLearningRegressor(QUANTIZED, 3, solver="gibbs", max_iter=10),
    "classifier": tb.FeatureLearningClassifier([Fourier(3), Polynomial(3)], 3, max_iter=10),
    "classes by gibbs": tb.BTNClassifier(3, MAPS, Gibbs(**SWEEPS)),
    "classes by mean field": tb.BTNClassifier(3, MAPS, MeanField(batch_size=50, max_iter=5)),
}
SLOW = {"student's t by gibbs", "feature learning by gibbs", "classifier", "classes by gibbs"}  # on the stand-in

TENSOR = tb.random_cp((9, 40, 6, 5), 3, full=True, random_state=0) + 0.001 * normal(9, 40, 6, 5)
HOLES = np.where(normal(9, 40, 6, 5, seed=1) > 1, np.nan, TENSOR)
DECOMPOSITIONS = {
    "plain": (TENSOR, {}),
    "fortran order": (np.asfortranarray(TENSOR[0]), {"rank": 4}),
    "matrix of high rank": (normal(80, 70), {"rank": 66}),
    "complex": (normal(6, 7, 8, dtype=complex), {}),
    "holes and starts": (HOLES, {"n_starts": 2}),
    "non-negative": (TENSOR, {"non_negative": True, "l2_reg": 1e-6}),
    "non-negative at a high rank": (abs(normal(40, 36, 3)), {"rank": 34, "non_negative": [1]}),
    "l1 with holes": (HOLES[0], {"l1_reg": 0.01}),
    "unimodal and smooth": (TENSOR[0], {"unimodal": [1], "smoothness": {0: 1.0}, "simplex": [2]}),
    "sgd": (TENSOR, {"solver": "sgd", "n_iter_max": 1}),
    "sparse": (coo_array(TENSOR * (np.median(TENSOR) < TENSOR)), {"rank": 4}),
    "sparse with holes": (coo_array(np.nan_to_num(HOLES)), {"absent": "missing"}),
}


def results(model, xp):
    target = np.digitize(Y, [-0.5, 0.5]) if is_classifier(model) else Y
    x, y, weights = (xp.asarray(part) for part in (X, target, np.exp(0.3 * normal(len(Y)))))
    with tb.use_backend(xp.__name__):
        model, new = clone(model).set_params(random_state=0).fit(x, y, weights), 1.1 * x[:20]
        if is_classifier(model):
            return [model.predict_proba(new)]
        if not hasattr(model, "posterior_"):
            return [model.predict(new)]
        return [*model.predict(new, return_std=True), *model.predict_interval(new), model.sample_functions(new, 3)]


@pytest.mark.parametrize("name", [slow(name) if name in SLOW else name for name in MODELS])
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


@pytest.mark.parametrize("name", DECOMPOSITIONS)
def test_decompositions_agree(gpu, name):
    tensor, options = DECOMPOSITIONS[name]
    options = {"rank": 3, "n_iter_max": 6, "tol": 0, "random_state": 0, **options}
    actual = tb.parafac(gpu.asarray(tensor) if isinstance(tensor, np.ndarray) else tensor, **options)
    with tb.use_backend("numpy"):
        expected = tb.parafac(tensor, **options)
    assert isinstance(actual.weights, gpu.ndarray) == isinstance(tensor, np.ndarray)
    assert_close(actual.to_tensor(), expected.to_tensor(), 1e-8)
    assert actual.errors == pytest.approx(expected.errors, abs=1e-8)


@pytest.mark.parametrize("kind", ["dense", "holes", "sparse"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_exact_decomposition_is_found_and_truly_reported(gpu, kind, dtype):
    exact = tb.CPTensor((None, [normal(size, 2, dtype=dtype) for size in (7, 8, 9)])).to_tensor()
    tensors = {"dense": exact, "holes": np.where(normal(7, 8, 9) > 1, np.nan, exact), "sparse": coo_array(exact)}
    fit = tb.parafac(tensors[kind], 2, random_state=0)
    assert_close(fit.to_tensor(), exact, 1e-5)
    assert fit.errors[-1] < 1e-5


def test_batches_agree(gpu):
    tensors, options = normal(5, 6, 7, 8), {"n_iter_max": 6, "tol": 0, "random_state": 0}
    actual = tb.batched_parafac(gpu.asarray(tensors), 4, **options)
    with tb.use_backend("numpy"):
        for ours, expected in zip(actual, tb.batched_parafac(tensors, 4, **options), strict=True):
            assert_close(ours.to_tensor(), expected.to_tensor(), 1e-8)


@pytest.mark.parametrize("name", [name for name in DECOMPOSITIONS if name != "sgd"])
def test_a_decompositions_sweep_synchronises_once(emulated, name):
    (tensor, options), syncs = DECOMPOSITIONS[name], []
    for sweeps in (2, 3):
        strict_cupy.counts.clear()
        with tb.use_backend("cupy"):
            tb.parafac(tensor, **{"rank": 3, "n_iter_max": sweeps, "tol": 0, "random_state": 0, **options})
        syncs.append(strict_cupy.counts["sync"])
    assert syncs[1] - syncs[0] <= 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("middle", [np.arange(1.0, 6), np.eye(5) + 0.3], ids=["diagonal", "full"])
def test_tensor_normal_agrees(gpu, middle, dtype):
    covariances = [np.eye(3) + 0.5, middle, np.eye(8) + 0.1]
    both = [tb.TensorNormal(xp.asarray(normal(3, 5, 8, dtype=dtype)), covariances) for xp in (gpu, np)]
    draws = [distribution.sample(7, random_state=0) for distribution in both]
    assert isinstance(draws[0], gpu.ndarray)
    assert_close(*draws)
    assert_close(both[0].log_prob(draws[0]), both[1].log_prob(draws[1]))
