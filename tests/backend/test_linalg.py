import numpy as np
import pytest

from tests.helpers import assert_close, normal
from tnbayes.backend.linalg import group_sums, matmul

LAYOUTS = [
    lambda a: a,
    lambda a: a.swapaxes(1, 2).copy().swapaxes(1, 2),
    lambda a: a.repeat(2, axis=1)[:, ::2],
    lambda a: a.repeat(2, axis=2)[:, :, ::2],
    lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    lambda a: a.transpose(1, 2, 0).copy().transpose(2, 0, 1),
]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("m", "k", "n"), [(3, 4, 5), (1, 4, 5), (3, 1, 5), (3, 4, 1), (1, 1, 1)])
def test_matmul_takes_any_strides(xp, m, k, n, dtype):
    a, b = normal(2, m, k, dtype=dtype), normal(2, k, n, dtype=dtype)
    for layout in LAYOUTS:
        left, right = layout(xp.asarray(a)), layout(xp.asarray(b))
        assert_close(matmul(left, right), a @ b)
        assert_close(matmul(left[0], right), a[0] @ b)
        assert_close(matmul(left, right[:1]), a @ b[0])


@pytest.mark.parametrize(("n", "n_groups"), [(0, 3), (5000, 8), (300, 21)])
def test_group_sums(xp, n, n_groups):
    groups, values = np.random.default_rng(0).integers(n_groups, size=n), normal(n)
    expected = [values[groups == group].sum() for group in range(n_groups)]
    assert_close(group_sums(xp.asarray(groups), xp.asarray(values), n_groups).astype(float), expected)
