"""The maps of the feature-learning model."""

from functools import reduce

import numpy as np
import pytest

from tests.helpers import assert_close, normal
from tnbayes.features import Categorical, Cosine, Fourier, GaussianBasis, Polynomial, QuantizedFourier, Spline
from tnbayes.features.candidates import Candidates, aligned

X = np.exp(normal(300))


@pytest.mark.parametrize("dim", [2, 4, 64])
def test_the_modes_multiply_out_to_the_unquantized_map(xp, dim):
    maps = [QuantizedFourier(dim, period=7).fit(xp.asarray(X)), QuantizedFourier(dim, relative_period=1.5).fit(X)]
    modes = Candidates(maps).transform(xp.asarray(X))
    for k, period in enumerate([7, 1.5 * np.ptp(X)]):
        expected = np.exp(2j * np.pi * np.outer(X - X.min(), np.fft.fftfreq(dim, 1 / dim)) / period)
        pairs = modes[:, k].transpose(1, 0, 2)
        assert_close(reduce(lambda a, b: (b[:, :, None] * a[:, None]).reshape(300, -1), pairs), expected)
        assert_close(maps[k].transform(xp.asarray(X)), expected)


def test_it_spans_the_real_fourier_features():
    waves, real = QuantizedFourier(8, period=3).fit(X).transform(X), Fourier(7, period=3).fit(X).transform(X)
    assert_close((waves @ np.linalg.lstsq(waves, real)[0]).real, real)


def test_cosines_have_the_stated_spectrum_and_level_off(xp):
    even = np.linspace(0, 1, 321)
    cosine, heights = Cosine(5, decay=2, amplitude=3).fit(xp.asarray(even)), np.arange(1, 5) ** -2.0
    expected = np.cos(np.outer(np.pi * (0.05 + 0.9 * even), range(5)))
    expected[:, 1:] *= 3 * heights / np.sqrt(heights @ heights / 2)
    assert_close(cosine.transform(xp.asarray(even)), expected)
    assert_close(cosine.transform(np.array([-1e9, 1e9])), cosine.transform(np.array([-0.06, 1.06])))


@pytest.mark.parametrize("count", [1, 2, 5])
def test_few_distinct_values_get_a_cosine_each(count):
    levels = np.repeat(np.arange(count) ** 3.0, [200] + [1] * (count - 1))
    features = Cosine().fit(levels).transform(levels)
    assert features.shape[1] == np.linalg.matrix_rank(features) == count


@pytest.mark.parametrize("spec", [Spline(9), Spline(9, degree=3), Polynomial(9), GaussianBasis(14), Categorical()])
def test_an_aligned_map_starts_with_the_constant_and_spans_the_same(spec):
    x = X.round(1)
    source, rotated = spec.fit(x).transform(x), aligned(spec).transform(x)
    assert np.all(rotated[:, 0] == 1)
    assert_close(rotated @ np.linalg.lstsq(rotated, source)[0], source, 0.02)


@pytest.mark.parametrize(
    ("feature_map", "message"),
    [
        (QuantizedFourier(12), "power of two"),
        (QuantizedFourier(1), "at least 2"),
        (QuantizedFourier(4, period=0), "period must be finite and positive"),
        (QuantizedFourier(4, relative_period=-1), "relative_period must be finite and positive"),
        (QuantizedFourier(4, period=1, relative_period=2), "not both"),
        (Cosine(decay=-1), "decay"),
        (Cosine(amplitude=0), "amplitude"),
    ],
)
def test_a_bad_setting_is_named(feature_map, message):
    with pytest.raises(ValueError, match=message):
        feature_map.fit(X)
