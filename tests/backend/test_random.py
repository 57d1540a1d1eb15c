import numpy as np
import pytest
from scipy import stats

import tnbayes as tb
from tnbayes.backend import Stream

STREAM = Stream.from_seed(1).at(chain=2, step=3, purpose=4)


def test_a_shard_on_any_device_reads_the_bits_of_numpys_philox(xp):
    whole = STREAM.uniform((50,))
    for start in (0, 1, 7, 12):
        assert np.array_equal(tb.to_numpy(STREAM.uniform((3, 7), xp, start=start)).ravel(), whole[start : start + 21])


def test_addresses_are_independent():
    streams = [STREAM, STREAM.at(chain=3), STREAM.at(step=4), STREAM.at(purpose=5), Stream.from_seed(2)]
    assert np.abs(np.corrcoef([stream.normal((10_000,)) for stream in streams]) - np.eye(5)).max() < 0.04


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda xp: STREAM.normal((5000,), xp), stats.norm()),
        (lambda xp: STREAM.truncated_normal(xp.full(5000, -1.0)), stats.truncnorm(-1, np.inf)),
        (lambda xp: STREAM.truncated_normal(xp.full(5000, 9.0)), stats.truncnorm(9, np.inf)),
        (lambda xp: STREAM.truncated_normal(xp.full(5000, 80.0)), stats.truncnorm(80, np.inf)),
    ],
)
def test_transforms_have_their_distribution(xp, draw, expected):
    assert stats.kstest(tb.to_numpy(draw(xp)), expected.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    "kind", [int, np.int32, np.random.default_rng, np.random.RandomState, np.random.SeedSequence, np.random.PCG64]
)
def test_every_numpy_seed_type_repeats(kind):
    assert Stream.from_seed(kind(5)) == Stream.from_seed(kind(5)) != Stream.from_seed(kind(6))


@pytest.mark.parametrize("seed", [-1, 1.5, "a"])
def test_a_bad_seed_is_named(seed):
    with pytest.raises((TypeError, ValueError), match="random_state"):
        Stream.from_seed(seed)
