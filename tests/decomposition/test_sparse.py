import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import sparse
from scipy.sparse import coo_array, csr_matrix

import tnbayes as tb
from tests.decomposition.cases import X, error, observed, planted
from tests.helpers import assert_close, normal

FEW = {"n_iter_max": 8, "tol": 0, "init": "random", "random_state": 0, "n_starts": 2, "l2_reg": 0.1}


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(9, 8), (6, 7, 8), (4, 5, 3, 4, 3)])
@pytest.mark.parametrize("absent", [None, "missing"])
def test_sweeps_are_those_of_the_dense_tensor(xp, dtype, shape, absent):
    stored = observed(shape, 0.4)
    tensor = normal(*shape, dtype=dtype) * stored
    cp, dense = (
        tb.parafac(coo_array(tensor), 3, absent=absent, **FEW),
        tb.parafac(tensor, 3, mask=stored if absent else None, **FEW),
    )
    assert cp.dtype == dtype
    assert_close(cp.to_tensor(), dense.to_tensor(), 2e-3 if dtype == "float32" else 1e-8)
    assert cp.errors[-1] == pytest.approx(error(cp, tensor, stored if absent else 1), rel=1e-5)


def test_stored_entries_may_be_missing_or_weighted_among_zeros(xp):
    tensor = coo_array(np.where(observed(X.shape, 0.1, seed=1), X, np.nan) * observed(X.shape, 0.4))
    weights, dense_weights = 0.5 + normal(tensor.nnz) ** 2, np.ones(X.shape)
    dense_weights[tensor.coords] = weights
    dense = tb.parafac(tensor.toarray(), 2, weights=dense_weights, **FEW)
    assert_close(tb.parafac(tensor, 2, weights=weights, **FEW).to_tensor(), dense.to_tensor(), 1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_slice_of_holes_among_zeros_does_no_harm(dtype):
    tensor = X.astype(dtype)
    tensor[2] = np.nan
    with pytest.warns(UserWarning, match=r"slices \[2\] of mode 0"):
        assert error(tb.parafac(coo_array(tensor), 2), tensor) < 1e-5


def test_every_kind_of_sparse_array_gives_the_same_fit():
    matrix = np.round(5 * normal(9, 8)) * observed((9, 8), 0.4)
    coo, order = coo_array(matrix), np.random.default_rng(0).permutation(2 * np.count_nonzero(matrix))
    halves = coo_array((np.r_[coo.data - 1, 1 + 0 * coo.data][order], np.tile(coo.coords, 2)[:, order]), matrix.shape)
    before, expected = halves.data.copy(), tb.parafac(matrix, 2, **FEW).to_tensor()
    for tensor in (csr_matrix(matrix.astype(int)), sparse.COO.from_numpy(matrix), halves):
        assert_close(tb.parafac(tensor, 2, **FEW).to_tensor(), expected, 1e-8)
    assert np.array_equal(halves.data, before)


def test_a_stored_zero_is_observed_and_a_fill_value_of_nan_means_missing():
    tensor = X * (np.arange(8) != 3)
    holes = np.where(observed(X.shape, 0.3), tensor, np.nan)
    assert_close(
        tb.parafac(sparse.COO.from_numpy(holes, fill_value=np.nan), 2, random_state=0).to_tensor(), tensor, 1e-6
    )
    with pytest.raises(ValueError, match="fill_value"):
        tb.parafac(sparse.COO.from_numpy(X, fill_value=1.0), 2)


def test_entries_on_the_device_stay_there(strict):
    host = coo_array(X)
    tensor = SimpleNamespace(coords=map(strict.asarray, host.coords), data=strict.asarray(host.data), shape=X.shape)
    cp = tb.parafac(tensor, 2)
    assert isinstance(cp.weights, strict.ndarray)
    assert_close(cp.to_tensor(), X, 1e-6)


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_memory_follows_the_entries_not_the_shape(absent):
    small, shape = planted((4, 4, 4, 4, 4), positive=True), (10_000,) * 5  # more cells than an int64 counts
    tensor = coo_array((small.ravel()[::-1], 2400 * np.indices(small.shape).reshape(5, -1)[:, ::-1]), shape)
    tb.parafac(coo_array(X), 2, absent=absent)  # compile first
    tracemalloc.start()
    with pytest.warns(UserWarning, match="wholly missing") if absent == "missing" else np.errstate():
        cp = tb.parafac(tensor, 2, absent=absent, random_state=0, n_starts=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e7
    assert_close(cp.entries(np.stack(tensor.coords, axis=1)), tensor.data, 1e-4)


def test_no_entries_are_zeros_or_an_error():
    assert not tb.parafac(coo_array((3, 4, 5)), 2).to_tensor().any()
    with pytest.raises(ValueError, match="no observed cell"):
        tb.parafac(coo_array((3, 4, 5)), 2, absent="missing")
    with pytest.raises(ValueError, match="each stored entry"):
        tb.parafac(coo_array(X), 2, mask=X > 0)
