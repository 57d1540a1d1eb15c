import numpy as np
import pytest

from tests.helpers import assert_close, normal
from tnbayes.features import Polynomial


@pytest.mark.parametrize("dim", [1, 2, 7, 10])
def test_unit_norm_is_equation_11(xp, dim):
    x = 3 + 5 * normal(200) ** 3
    powers = np.vander((x - x.mean()) / x.std() / 2, dim, increasing=True)
    features = Polynomial(dim).fit(xp.asarray(x)).transform(xp.asarray(x))
    assert_close(features, powers / np.linalg.norm(powers, axis=1, keepdims=True))


def test_unit_norm_never_overflows():
    features = Polynomial(75).fit(normal(50)).transform(np.array([-1e300, 1e6, 0]))
    assert_close(np.linalg.norm(features, axis=1), np.ones(3))


def test_plain_polynomials_are_orthonormal_and_read_out_as_powers(xp):
    x = 3 + 5 * normal(200)
    plain = Polynomial(5, unit_norm=False).fit(xp.asarray(x))
    features = plain.transform(xp.asarray(x))
    assert_close(features.T @ features / 200, np.eye(5))
    assert_close(features, np.vander(x, 5, increasing=True) @ [plain.coefficient_readout(k)[0] for k in range(5)])


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_few_distinct_values_give_as_many_functions(levels):
    x = np.arange(60.0) % levels
    features = Polynomial(6, unit_norm=False).fit(x).transform(x)
    assert_close(features.T @ features / 60, np.diag(1.0 * (np.arange(6) < levels)))
