"""Products of hundreds of factors, against exact answers."""

from fractions import Fraction

import numpy as np
import pytest

from tests.helpers import assert_close
from tnbayes.explanations.anova import sobol
from tnbayes.explanations.function import Function, Marginal, Products
from tnbayes.explanations.shapley import shapley
from tnbayes.features import Categorical
from tnbayes.kernels import form
from tnbayes.kernels import shapley as array_form
from tnbayes.kernels.draws import Windows


def of_coins(factors, weight=1.0):
    """One product over fair coins, whose sides have the (P, 2) factors."""
    sides, count = np.array([0.0, 1.0]), len(factors)
    maps, marginals = [Categorical().fit(sides)] * count, [Marginal(sides, np.full(2, 0.5))] * count
    factors = np.pad(factors, ((0, 0), (0, 1)))[:, :, None, None]
    return Function(np.zeros(1), [Products(maps, factors, np.array([[weight]]), marginals)])


@pytest.mark.parametrize("count", [9, 64, 100, 200])
def test_shapley_values_match_rational_arithmetic(count):
    factors = np.random.default_rng(0).integers(-4, 17, (count, 2)) / 4
    factors[0] = 0, 2  # nothing may divide by a factor
    factors[1] = -1, 1  # or by a mean
    values = shapley(of_coins(factors), np.zeros((1, count)), np.ones((1, count), bool))[0, :, 0]
    lines = [(Fraction((a + b) / 2), Fraction((a - b) / 2)) for a, b in factors]
    for p in (0, 1, count - 1):
        polynomial = [lines[p][1]]
        for mean, slope in lines[:p] + lines[p + 1 :]:
            polynomial = [mean * a + slope * b for a, b in zip([*polynomial, 0], [0, *polynomial], strict=True)]
        assert values[p] == pytest.approx(float(sum(a / (k + 1) for k, a in enumerate(polynomial))), rel=1e-10, abs=0)


@pytest.mark.parametrize(("size", "spread"), [(1, 0.5), (100, 0.5), (0.01, 0.5), (1, 2**-30)])
def test_sobol_indices_neither_overflow_nor_cancel(size, spread):
    f = of_coins(np.tile(size * (1 + np.array([-spread, spread])), (100, 1)), float(size) ** -100)
    variance = np.expm1(100 * np.log1p(spread**2))
    expected = np.array([spread**2, spread**2 * (1 + spread**2) ** 99]) / variance
    assert_close(sobol(f, slice(None))[:, :, 0] / expected[:, None], np.ones((2, 100)), 1e-10)


@pytest.mark.parametrize(("count", "n_draws"), [(1, 1), (3, 1), (3, 19), (11, 8)])
def test_the_kernel_matches_its_array_form(count, n_draws):
    generator, widths = np.random.default_rng(0), tuple(1 + p % 3 for p in range(count))
    windows = Windows(generator.integers(0, 3, (7, count)), generator.normal(size=(7, count, max(widths))), widths)
    factors, means, weights = (generator.normal(size=(*shape, 5, n_draws)) for shape in ((count, 5), (count,), ()))
    weights[1, :16] = 0
    arguments = windows, generator.random((7, count)) < 0.8, factors, means, weights
    assert_close(form("shapley", np).shapley_draws(*arguments), array_form.shapley_draws(*arguments), 1e-12)
