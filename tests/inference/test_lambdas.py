"""Each penalty's solution meets the Karush-Kuhn-Tucker conditions, which for a convex problem prove it optimal."""

import numpy as np
import pytest
from sklearn.linear_model import Lasso

from tests.helpers import assert_close, normal
from tnbayes.inference.lambdas import PENALTIES, Penalty


@pytest.mark.parametrize("non_negative", [False, True])
@pytest.mark.parametrize("kind", PENALTIES)
@pytest.mark.parametrize("likeness", [1, 1e-3, 0])
def test_the_solution_is_optimal(kind, non_negative, likeness):
    for seed, (size, beta) in enumerate([(1, 0.1), (1, 30), (1e-3, 1e-4), (1e4, 1), (1, 1e4), (1, 1e-3)] * 3):
        values = size * normal(200, 6, seed=seed)
        values[:, 3:] = values[:, :3] + likeness * values[:, 3:]
        y = values @ normal(6, seed=seed) / size + normal(200, seed=seed)
        gram, right = values.T @ values, values.T @ y
        lambdas = Penalty(kind, beta, non_negative).minimise(gram, right)
        pull, slack, free = right - gram @ lambdas, 1e-6 * np.abs(right).max(), lambdas != 0
        if kind == "unit_norm":
            assert np.linalg.norm(lambdas) < 1 + 1e-8
            beta = max(0, pull @ lambdas) * (np.linalg.norm(lambdas) > 1 - 1e-8)
        slope, bound = (beta * np.sign(lambdas), beta) if kind == "l1" else (beta * lambdas, 0)
        assert np.all(np.abs(pull - slope)[free] < slack)
        assert np.all((pull if non_negative else np.abs(pull))[~free] < bound + slack)
        assert lambdas.min() >= 0 or not non_negative


@pytest.mark.parametrize("non_negative", [False, True])
def test_l1_is_scikit_learns_lasso(non_negative):
    values, y = normal(50, 8), normal(50)
    lasso = Lasso(4 / 50, fit_intercept=False, positive=non_negative, tol=1e-14).fit(values, y)
    lambdas = Penalty("l1", 4, non_negative).minimise(values.T @ values, values.T @ y)
    assert_close(lambdas, lasso.coef_, 1e-8)
    assert 0 < np.count_nonzero(lambdas) == np.count_nonzero(lasso.coef_) < 8
