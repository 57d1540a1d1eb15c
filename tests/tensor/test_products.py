import numpy as np
import pytest
import tensorly as tl
from tensorly import tenalg

import tnbayes as tb
from tests.helpers import assert_close, normal
from tnbayes.tensor.contraction import _plan


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 5), (2, 7, 1, 3), (3, 2, 4, 2, 5)])
def test_mode_operations_match_tensorly(xp, shape, order, dtype):
    tensor = np.asarray(normal(*shape, dtype=dtype), order=order)
    weights, factors = normal(3, dtype=dtype).real, [normal(n, 3, seed=m, dtype=dtype) for m, n in enumerate(shape)]
    x, cp = xp.asarray(tensor), (xp.asarray(weights), [xp.asarray(factor) for factor in factors])
    for mode, factor in enumerate(factors):
        pairs = [
            (tb.unfold(x, mode), tl.unfold(tensor, mode)),
            (tb.fold(tb.unfold(x, mode), mode, shape), tensor),
            (tb.mode_dot(x, cp[1][mode], mode, transpose=True), tenalg.mode_dot(tensor, factor, mode, transpose=True)),
            (tb.mode_dot(x, cp[1][mode][:, 0], mode), tenalg.mode_dot(tensor, factor[:, 0], mode)),
            (
                tb.mttkrp(x, cp, mode),
                tl.unfold(tensor, mode) @ tenalg.khatri_rao(factors, skip_matrix=mode).conj() * weights,
            ),
            (tb.khatri_rao(cp[1], cp[0], skip_matrix=mode), tenalg.khatri_rao(factors, skip_matrix=mode) * weights),
            (tb.kronecker(cp[1], mode, reverse=True), tenalg.kronecker(factors, mode, reverse=True)),
            (
                tb.multi_mode_dot(x, cp[1], skip=mode, transpose=True),
                tenalg.multi_mode_dot(tensor, factors, skip=mode, transpose=True),
            ),
        ]
        for actual, expected in pairs:
            assert isinstance(actual, xp.ndarray)
            assert actual.dtype == dtype
            assert_close(actual, expected)
    assert_close(x, tensor, 1e-300)


def test_multi_mode_dot_mixes_vectors_and_matrices():
    tensor, operands = normal(3, 4, 5, 6), [normal(6), normal(9, 3), normal(4)]
    expected = np.einsum("ijkl,l,ai,j->ak", tensor, *operands)
    assert_close(tb.multi_mode_dot(tensor, operands, modes=[3, 0, 1]), expected)


def test_small_integers_do_not_overflow():
    assert tb.khatri_rao([np.full((1, 1), 200, np.uint8)] * 2).item() == 40_000.0


def test_contract_matches_einsum_and_reuses_its_plan(xp):
    operands = normal(4, 5, 6), normal(5, 3), normal(6, 3)
    _plan.cache_clear()
    for _ in range(2):
        assert_close(tb.contract("ijk,jr,kr->ir", *map(xp.asarray, operands)), np.einsum("ijk,jr,kr->ir", *operands))
    assert _plan.cache_info().hits == 1


def test_contract_keeps_to_its_memory_limit():
    subscripts, operands = "ab,ac,ad,bc,bd,cd->", [normal(10, 10, seed=seed) for seed in range(6)]
    shapes = ((10, 10),) * 6
    assert _plan(subscripts, shapes, 100)[1] <= 100 < _plan(subscripts, shapes, 10**6)[1]
    assert_close(tb.contract(subscripts, *operands, memory_limit=800), np.einsum(subscripts, *operands))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tb.unfold(normal(2, 3), 2), ValueError, "mode 2"),
        (lambda: tb.fold(normal(2, 3), 0, (3, 2)), ValueError, "unfolding"),
        (lambda: tb.mode_dot(normal(2, 3), normal(4, 2), 1), ValueError, "size 3"),
        (lambda: tb.khatri_rao([normal(2, 3), normal(2, 1)]), ValueError, "same number of columns"),
        (lambda: tb.mttkrp(normal(2, 3), tb.random_cp((2, 4), 1), 0), ValueError, "shape"),
        (lambda: tb.kronecker([normal(100, 100)] * 4), MemoryError, "GB"),
        (lambda: tb.contract("i,j,k->ijk", *[normal(10**5)] * 3), MemoryError, "GB"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
