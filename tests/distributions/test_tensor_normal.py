import numpy as np
import pytest
from scipy import stats

import tnbayes as tb
from tests.helpers import assert_close, normal

KINDS = ["f", "d", "fd", "ffd", "dfdf"]  # a full or a diagonal covariance for each mode


def make(xp, kinds, cp_mean=False, seed=0):
    """A distribution and SciPy's dense version of it."""
    shape = (3, 2, 4, 2)[: len(kinds)]
    full = [(root := normal(n, 2 * n, seed=seed)) @ root.T / n for n in shape]
    covariances = [c if kind == "f" else np.diag(c) for c, kind in zip(full, kinds, strict=True)]
    cp = tb.random_cp(shape, 2, random_state=seed)
    mean = (xp.asarray(cp.weights), list(map(xp.asarray, cp.factors))) if cp_mean else xp.asarray(cp.to_tensor())
    dense = tb.kronecker([c if c.ndim == 2 else np.diag(c) for c in covariances])
    return tb.TensorNormal(mean, covariances), stats.multivariate_normal(cp.to_tensor().ravel(), dense)


@pytest.mark.parametrize("cp_mean", [False, True])
@pytest.mark.parametrize("kinds", KINDS)
def test_density_entropy_and_samples_match_scipy(xp, kinds, cp_mean):
    ours, dense = make(xp, kinds, cp_mean)
    x = normal(2, 5, *ours.shape)
    assert_close(ours.log_prob(xp.asarray(x)), dense.logpdf(x.reshape(2, 5, -1)))
    assert_close(ours.log_prob(x[0, 0]), dense.logpdf(x[0, 0].ravel()))
    assert_close(ours.entropy(), dense.entropy())
    samples = tb.to_numpy(ours.sample(20_000, 0))
    assert_close(samples[:3], make(np, kinds)[0].sample(3, 0))
    white = np.linalg.solve(np.linalg.cholesky(dense.cov), (samples.reshape(20_000, -1) - dense.mean).T)
    assert_close(white @ white.T / 20_000, np.eye(len(white)), 0.04)


@pytest.mark.parametrize("cp_means", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("kinds", [("ffdd", "fdfd"), ("d", "f")])
def test_kl_matches_the_dense_formula(xp, kinds, cp_means):
    (q, dense_q), (p, dense_p) = (make(xp, kinds[i], cp_means[i], seed=i) for i in range(2))
    cross_entropy = np.trace(np.linalg.solve(dense_p.cov, dense_q.cov)) / 2 - dense_p.logpdf(dense_q.mean)
    assert_close(tb.kl_divergence(q, p), cross_entropy - dense_q.entropy())


def test_kl_of_cp_means_builds_nothing_dense():
    mean = tb.random_cp((300,) * 6, 2, random_state=0)
    q, p = (tb.TensorNormal(mean, [np.full(300, v), *[np.eye(300)] * 5]) for v in (2.0, 1.0))
    assert tb.kl_divergence(q, p) == pytest.approx(300**6 * (1 - np.log(2)) / 2)


def test_float32_stays_float32():
    ours = tb.TensorNormal(normal(2, 3, dtype="float32"), [np.eye(2), np.ones(3)])
    assert ours.log_prob(ours.sample(2)).dtype == np.float32


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 2], [2, 1]], "not positive definite"),
        ([1, 0], "not positive definite"),
        ([[1, 0.5], [0, 1]], "not symmetric"),
        ([1, np.nan], "finite"),
        (np.eye(3), "shape"),
    ],
)
def test_a_bad_covariance_is_named(xp, covariance, message):
    with pytest.raises(ValueError, match=rf"covariances\[1\].*{message}"):
        tb.TensorNormal(xp.zeros((3, 2)), [np.eye(3), covariance])
