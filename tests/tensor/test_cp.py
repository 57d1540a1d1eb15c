import pickle

import numpy as np
import pytest
import tensorly as tl

import tnbayes as tb
from tests.helpers import assert_close, normal


def make(xp, dtype=float, seed=0, shape=(4, 5, 6)):
    weights, factors = normal(3, seed=seed, dtype=dtype), [normal(n, 3, seed=seed, dtype=dtype) for n in shape]
    return tb.CPTensor((xp.asarray(weights), [xp.asarray(f) for f in factors])), tl.cp_to_tensor((weights, factors))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_operations_match_the_dense_tensor(xp, dtype):
    (a, dense_a), (b, dense_b) = make(xp, dtype), make(xp, dtype, seed=1)
    matrix = normal(2, 5, dtype=dtype)
    pairs = [
        (sum([np.float64(2) * a, -b / 4]).to_tensor(), 2 * dense_a - dense_b / 4),
        (tb.cp_to_tensor(tb.cp_normalize(a)), dense_a),
        (tb.cp_to_tensor(tb.cp_flip_sign(a, 1)), dense_a),
        (a.inner(b), np.vdot(dense_a, dense_b)),
        (a.entries([[0, 1, 2], [3, -1, 5]]), dense_a[[0, 3], [1, -1], [2, 5]]),
        (tb.cp_mode_dot(a, xp.asarray(matrix), 1).to_tensor(), tl.tenalg.mode_dot(dense_a, matrix, 1)),
        (tb.cp_mode_dot(a, xp.asarray(matrix[0]), 1).to_tensor(), tl.tenalg.mode_dot(dense_a, matrix[0], 1)),
        (a.to_tensor(), dense_a),  # last: nothing above has changed it
    ]
    for actual, expected in pairs:
        assert actual.dtype == dtype
        assert_close(actual, expected)
    assert_close(tb.cp_norm(a), np.linalg.norm(dense_a))
    assert tb.cp_norm(a).dtype.kind == "f"


def test_normal_forms_match_tensorlys():
    cp = make(np)[0]
    for ours, theirs in [(tb.cp_normalize, tl.cp_normalize), (tb.cp_flip_sign, tl.cp_tensor.cp_flip_sign)]:
        expected = theirs((cp.weights.copy(), [factor.copy() for factor in cp.factors]))
        assert_close(np.vstack([ours(cp).weights, *ours(cp).factors]), np.vstack([expected.weights, *expected.factors]))


def test_zero_and_zero_mean_columns_survive_normal_forms():
    cp = tb.CPTensor((None, [[[1, 0], [2, 0]], [[1, 3], [-1, 4]]]))
    for form in (tb.cp_flip_sign, tb.cp_normalize):
        assert_close(form(cp).to_tensor(), cp.to_tensor())


def test_tensorly_and_pickle_accept_it():
    cp, dense = make(np)
    assert_close(tl.cp_to_tensor(pickle.loads(pickle.dumps(cp))), dense)
    assert_close(tb.cp_to_tensor(tl.cp_tensor.CPTensor(cp)), dense)


def test_a_huge_tensor_is_never_built():
    cp = tb.CPTensor((None, [np.ones((1000, 1))] * 8))
    assert ((cp + cp).norm(), cp.entries([999] * 8)) == pytest.approx((2e12, 1))
    with pytest.raises(MemoryError, match="GB"):
        cp.to_tensor()


@pytest.mark.parametrize("scale", [1e-25, 1, 1e20])
def test_float32_norms_neither_cancel_nor_overflow(scale):
    cp, dense = make(np, "float32")
    assert_close((scale * cp).norm() / scale, np.linalg.norm(dense))
    assert_close(tb.cp_normalize(scale * cp).to_tensor() / scale, dense)
    assert (scale * cp - scale * cp).norm() / scale < 1e-6


def test_random_cp():
    cp = tb.random_cp((4, 5), 3, orthogonal=True, random_state=0, dtype="float32")
    assert_close(cp.factors[1].T @ cp.factors[1], np.eye(3))
    assert_close(
        tb.random_cp((4, 5), 3, full=True, random_state=1), tb.random_cp((4, 5), 3, random_state=1).to_tensor()
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tb.random_cp((2, 3), 0), ValueError, "rank must be at least 1"),
        (lambda: tb.random_cp((2, 3), 2.0), TypeError, "rank must be an integer"),
        (lambda: tb.CPTensor((None, [normal(2, 3), normal(2, 2)])), ValueError, "one column per component"),
        (lambda: tb.CPTensor((normal(2), [normal(2, 3)])), ValueError, "weights"),
        (lambda: make(np)[0] + make(np, shape=(4, 5))[0], ValueError, "same shape"),
        (lambda: make(np)[0].entries([4, 0, 0]), IndexError, "within"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
