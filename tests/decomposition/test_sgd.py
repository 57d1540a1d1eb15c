import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import coo_array
from scipy.special import expit

import tnbayes as tb
from tests.decomposition.cases import P, error, observed, planted
from tests.helpers import assert_close

SHAPE = (12, 13, 14)
GENERATOR = np.random.default_rng(0)
DATA = {
    "gaussian": planted(SHAPE, noise=0.3) * observed(SHAPE, 0.3, seed=5),
    "poisson": GENERATOR.poisson(4 * planted(SHAPE, positive=True)),
    "bernoulli": GENERATOR.random(SHAPE) < expit(planted(SHAPE)),
}
LOSSES = {  # with their derivatives
    "gaussian": lambda m, x: ((m - x) ** 2, 2 * (m - x)),
    "poisson": lambda m, x: (m - x * np.log(m + 1e-9), 1 - x / (m + 1e-9)),
    "bernoulli": lambda m, x: (np.logaddexp(0, m) - x * m, expit(m) - x),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("form", ["dense", "weighted", "sparse", "sparse and weighted"])
def test_scipy_can_hardly_lower_the_loss(loss, form):
    x, cuts = DATA[loss], np.cumsum(SHAPE)[:-1]
    weights = np.where(x != 0, 3 * observed(SHAPE, 0.2), 1) if "weighted" in form else np.ones(SHAPE)

    def objective(flat):
        factors = np.split(flat.reshape(-1, 2), cuts)
        values, slopes = LOSSES[loss](tb.cp_to_tensor((None, factors)), x)
        gradient = np.vstack([tb.mttkrp(weights * slopes, (None, factors), mode) for mode in range(3)])
        return (weights * values).sum() + 2 * flat @ flat, gradient.ravel() + 4 * flat

    tensor, given = (coo_array(x), weights[x != 0]) if "sparse" in form else (np.asfortranarray(x), weights)
    cp = tb.parafac(
        tensor, 2, solver="sgd", loss=loss, weights=given if "weighted" in form else None, l2_reg=2, random_state=0
    )
    flat = np.vstack(cp.factors).ravel()
    best = minimize(objective, flat, jac=True, bounds=[(0 if loss == "poisson" else None, None)] * len(flat))
    assert cp.converged
    assert objective(flat)[0] - best.fun < 0.05 * len(flat)  # fitting the noise alone gains half a unit a parameter


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("convert", [np.asarray, coo_array])
def test_devices_agree_over_the_first_steps(strict, loss, convert):
    options = {"solver": "sgd", "loss": loss, "n_iter_max": 1, "tol": 0, "random_state": 0, "batch_size": 64}
    host = tb.parafac(convert(DATA[loss]), 2, **options)
    with tb.use_backend("cupy"):
        device = tb.parafac(convert(DATA[loss]), 2, **options)
    assert_close(device.to_tensor(), host.to_tensor(), 1e-6)
    assert device.errors == pytest.approx(host.errors)


@pytest.mark.parametrize(("scale", "dtype"), [(1e-9, "float32"), (1e9, "float64")])
@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_units_do_not_matter(scale, dtype, loss):
    cp = tb.parafac((scale * P).astype(dtype), 2, solver="sgd", loss=loss, simplex=[0], n_starts=2, random_state=0)
    assert cp.dtype == dtype
    assert_close(cp.factors[0].sum(axis=0), np.ones(2))
    assert error(cp, scale * P) < 3e-3


def test_a_large_tensor_is_watched_on_a_sample_and_its_last_error_is_exact():
    tensor = planted((70, 70, 70), noise=0.3)
    cp = tb.parafac(tensor, 2, solver="sgd", batch_size=100, random_state=0)
    assert cp.errors[-1] == pytest.approx(error(cp, tensor), rel=1e-9)
    assert cp.errors[-2] == pytest.approx(cp.errors[-1], rel=0.05)
    assert cp.errors[-1] < 1.01 * tb.parafac(tensor, 2).errors[-1]
