import numpy as np
from scipy import stats

import tnbayes as tb
from tests.helpers import assert_close, normal
from tnbayes.distributions import Predictive

WEIGHTS = np.random.default_rng(0).dirichlet(np.full(5, 0.3), 200)
MEANS, STDS = 5 * normal(200, 5), np.exp(2 * normal(200, 5, seed=1))  # spiky mixtures, with gaps between their modes


def make(xp):
    return Predictive(*map(xp.asarray, (WEIGHTS, MEANS, STDS)), 7.0, 3.0)


def test_it_matches_scipy(xp):
    ours, parts, y = make(xp), stats.norm(7 + 3 * MEANS, 3 * STDS), 7 + 10 * normal(4, 200)
    mean = (WEIGHTS * parts.mean()).sum(-1)
    assert_close(ours.mean(), mean)
    assert_close(ours.var(), (WEIGHTS * parts.moment(2)).sum(-1) - mean**2)
    for method in ("pdf", "cdf", "sf"):
        assert_close(getattr(ours, method)(y), (WEIGHTS * getattr(parts, method)(y[..., None])).sum(-1))


def test_quantiles_invert_the_cdf_far_into_both_tails(xp):
    ours, q = make(xp), np.array([1e-12, 1e-3, 0.025, 0.3, 0.5])[:, None]
    assert_close(tb.to_numpy(ours.cdf(ours.ppf(q))) / q, np.ones((5, 200)), 1e-6)
    assert_close(tb.to_numpy(ours.sf(ours.ppf(1 - q[1:]))) / q[1:], np.ones((4, 200)), 1e-6)
    np.testing.assert_equal(tb.to_numpy(ours.ppf([[0], [1], [2]]))[:, 0], [-np.inf, np.inf, np.nan])
    assert np.all(tb.to_numpy(ours.logpdf(np.inf)) == -np.inf)


def test_draws_follow_the_cdf(xp):
    ours = make(xp)
    assert stats.kstest(tb.to_numpy(ours.cdf(ours.rvs(50, random_state=0))).ravel(), "uniform").pvalue > 0.01
