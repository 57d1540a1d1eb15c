import numpy as np
import pytest

import tnbayes as tb
from tests.decomposition.cases import X, error, observed, planted, slow_als
from tests.helpers import assert_close, normal

SEEN = observed(X.shape, 0.3)


@pytest.mark.parametrize("solver", ["als", "sgd"])
def test_hidden_values_never_matter(solver):
    forms = [
        (np.where(SEEN, X, np.nan), {}),
        (np.where(SEEN, X, -999), {"mask": SEEN}),
        (np.where(SEEN, X, np.inf), {"mask": SEEN.astype(float)}),
        (np.where(SEEN, X, 1e300), {"weights": SEEN}),
        (np.ma.masked_array(np.where(SEEN, X, 7), ~SEEN), {}),
    ]
    first, *others = (tb.parafac(t, 2, solver=solver, random_state=0, **options).to_tensor() for t, options in forms)
    assert_close(first, X, 1e-5)
    assert all(np.array_equal(other, first) for other in others)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(("shape", "rank"), [((6, 7, 8), 3), ((5, 4, 6, 3), 2), ((70, 9), 2)])
def test_weighted_sweeps_solve_each_rows_least_squares(xp, dtype, shape, rank):
    tensor, weights = normal(*shape, dtype=dtype), observed(shape, 0.2) * (0.5 + normal(*shape, seed=1) ** 2)
    start = [normal(size, rank, seed=mode, dtype=dtype) for mode, size in enumerate(shape)]
    options = {"init": (None, start), "n_iter_max": 3, "tol": 0, "linesearch": False, "l2_reg": 0.3}
    cp = tb.parafac(xp.asarray(np.asfortranarray(tensor)), rank, weights=xp.asarray(weights), **options)
    assert_close(cp.to_tensor(), slow_als(tensor, weights, start, 3, 0.3), 1e-3 if dtype == "float32" else 1e-9)
    assert cp.errors[-1] == pytest.approx(error(cp, tensor, weights), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("missing", [0.02, 0.5])
def test_few_holes_and_many_give_the_same_least_squares(xp, dtype, missing):
    tensor, seen = np.asfortranarray(normal(9, 10, 11, dtype=dtype)), observed((9, 10, 11), missing)
    start = [normal(size, 5, seed=mode, dtype=dtype) for mode, size in enumerate(tensor.shape)]
    cp = tb.parafac(xp.asarray(tensor), 5, mask=seen, init=(None, start), n_iter_max=2, tol=0)
    assert_close(cp.to_tensor(), slow_als(tensor, 1.0 * seen, start, 2), 1e-3 if dtype == "float32" else 1e-9)


@pytest.mark.parametrize("solver", ["als", "sgd"])
def test_the_error_is_that_of_the_observed_cells(solver):
    tensor = planted(noise=0.2)
    cp = tb.parafac(tensor, 2, mask=SEEN, solver=solver, random_state=0)
    assert cp.errors[-1] == pytest.approx(error(cp, tensor, SEEN), rel=1e-9)


def test_the_weights_units_do_not_matter_and_they_broadcast():
    tensor, weights = planted(noise=0.2).astype("float32"), np.arange(1.0, 9)
    full, tiny = (tb.parafac(tensor, 2, weights=w).to_tensor() for w in (weights + 0 * X, 1e-60 * weights))
    assert_close(tiny, full)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_tenth_of_the_cells_is_enough(seed, positive):
    tensor = planted((20, 20, 20), 3, seed, positive=positive)
    assert error(tb.parafac(tensor, 3, mask=observed(tensor.shape, 0.9, seed), random_state=seed), tensor) < 1e-4


@pytest.mark.parametrize("options", [{}, {"non_negative": [1], "n_starts": 2}, {"solver": "sgd"}])
def test_a_wholly_missing_slice_is_reported(options):
    tensor = planted(positive=True)
    tensor[:, 4] = np.nan
    with pytest.warns(UserWarning, match=r"slices \[4\] of mode 1"):
        cp = tb.parafac(tensor, 2, random_state=0, **options)
    assert [slices.tolist() for slices in cp.unobserved] == [[], [4], []]
    assert not cp.factors[1][4].any()
    assert error(cp, tensor) < 1e-4


def test_a_row_with_fewer_cells_than_components_stays_bounded():
    truth = planted((12, 12, 12), 4)
    tensor = truth.copy()
    tensor[0].flat[2:] = np.nan
    model = tb.parafac(tensor, 4, random_state=0).to_tensor()
    assert_close(model[1:], truth[1:], 1e-6)
    assert np.abs(model[0]).max() < 2 * np.abs(truth).max()
