"""The Numba forms of the decomposition's kernels against their array forms, at sizes that leave ragged edges."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

from tests.helpers import assert_close, normal
from tnbayes import kernels
from tnbayes.backend.threads import Workers
from tnbayes.kernels import contractions, factor_update, sparse, unimodal

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture
def workers():
    with Workers(3) as workers:
        yield workers


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 5, 300, 1), (2, 3, 70, 3), (1, 1, 67, 4100), (40, 9, 33, 70)])
@pytest.mark.parametrize("rank", [3, 16, 41])
def test_contractions(dtype, shape, rank, workers):
    (n, before, size, after), results = shape, []
    tensors, factor = normal(*shape, dtype=dtype), normal(n, size, rank, dtype=dtype)
    partials = tensors[..., : 1 + 2**20 // (n * before * size * rank), None] * factor[:, None, :, None, ::-1]
    for form in (kernels.form("contractions", np), contractions):
        first, second = (
            np.full((n, before, after, rank), np.nan, dtype),
            np.full_like(partials[:, :, 0], np.nan, order="C"),
        )
        form.contract_tensor(tensors, factor, first, workers)
        form.contract_partial(np.ascontiguousarray(partials), factor, second, workers)
        values, right = tensors.reshape(n, -1, after), normal(n, rank, after, dtype=dtype)
        left, scale = np.tile(factor, (1, before, 1)), np.full(n, 0.5, dtype)
        weights = (values > -1) * np.float32(2)
        plain = form.squared_residual(values[:1], None, scale[:1], left, right, workers)
        weighted = form.squared_residual(values * weights, weights.astype(dtype), scale, left, right, workers)
        results.append([first, second, plain, weighted, form.sum_of_squares(tensors.reshape(n, -1), workers)])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual.astype(dtype), expected)


@pytest.mark.parametrize(("n", "size", "rank"), [(1, 1, 1), (3, 70, 5), (1, 3000, 19), (200, 40, 9)])
@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize(("passes", "non_negative"), [(0, False), (2, False), (2, True)])
def test_factor_update(dtype, n, size, rank, by_row, passes, non_negative, workers):
    others, results = normal(n, 4 * rank, rank, dtype=dtype), []
    for form in (kernels.form("factor_update", np), factor_update):
        pairs = np.empty((n, 4 * rank, rank * (rank + 1) // 2), dtype)
        form.pair_products(others, pairs)
        rows = (0.5 + normal(size, 4 * rank, dtype=dtype) ** 2) @ pairs if by_row else None
        grams, terms = np.stack([others.mT @ others] * 3), np.abs(normal(2, n, rank, dtype=dtype))
        arrays = normal(n, size, rank, dtype=dtype), grams, np.zeros((n, 5)), np.full(n, 9.0), *terms
        state, kept = (
            factor_update.Update(*arrays, 1, passes, non_negative, True),
            normal(n, size, rank, seed=2, dtype=dtype),
        )
        form.update(state, normal(n, size, rank, seed=1, dtype=dtype), rows, workers)
        form.extrapolate(state, kept, np.resize([0.5, -1, 0], n))
        results.append([pairs, state.factor, kept, grams[1], *state.sums.T.astype(dtype)])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("rank", [3, 16, 70])
def test_sparse(dtype, rank, workers):
    generator, results = np.random.default_rng(0), []
    rows = (generator.integers(3, 9, (4, 30_000)) + 10 * np.arange(4)[:, None]).astype(
        np.int32
    )  # some slices are empty
    values, table = 1 + generator.random((2, 30_000), dtype), normal(40, rank, dtype=dtype)
    for form in (kernels.form("sparse", np), sparse):
        slices, out = form.group(rows, values, 2, 20, 10), np.full((10, rank), np.nan, dtype)
        form.mttkrp(slices.starts, slices.rows, slices.values[1], table, out, workers)
        residual = form.squared_residual(rows, values, 0.5, 2.0, table.astype(float), workers)
        results.append([*(array.astype(float) for array in slices), out, residual])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("size", [1, 2, 23])
def test_unimodal_regression_is_the_best_pair_of_isotonic_ones(dtype, size):
    values, weights = normal(20, size, dtype=dtype), 0.1 + normal(20, size, seed=1, dtype=dtype) ** 2

    def best(y, w, floor):
        def rising(y, w):
            return np.maximum(isotonic_regression(y, weights=w).x, floor) if len(y) else y

        fits = [np.r_[rising(y[:k], w[:k]), rising(y[k:][::-1], w[k:][::-1])[::-1]] for k in range(size)]
        return min(fits, key=lambda fit: w @ (fit - y) ** 2)

    forms, cut = (kernels.form("unimodal", np), unimodal), np.full(20, 0.3)
    for form, floor in product(forms, (0, -np.inf)):
        expected = np.array([best(y, w, floor) for y, w in zip(values, weights, strict=True)])
        assert_close(form.unimodal(values, weights, 0 * cut, floor == 0), expected)
    assert_close(*(form.unimodal(values, weights, cut, False) for form in forms))
