"""A tensor of independent Gaussians."""

from dataclasses import dataclass

from tnbayes import checks
from tnbayes.backend import Array, Seed, Stream, namespace


@dataclass(frozen=True, eq=False)
class IndependentNormal:
    """Every entry has a mean and a variance of its own."""

    mean: Array
    variance: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def sample(self, n: int = 1, random_state: Seed = None) -> Array:
        """`n` draws, stacked along a new first axis."""
        noise = Stream.from_seed(random_state).normal((checks.integer("n", n), *self.shape), namespace(self.mean))
        return self.mean + self.variance**0.5 * noise.astype(self.mean.dtype, copy=False)

    def __repr__(self) -> str:
        return f"IndependentNormal(shape={self.shape})"
