"""A `Design` on each shard of a table. The factors go to the shards, and sums come back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tnbayes.backend import Array, move, namespace
from tnbayes.backend.shards import Sharded, each, gathered, total, within
from tnbayes.backend.threads import Workers
from tnbayes.features import FeatureMap
from tnbayes.inference.design import Design, Network, best_groups
from tnbayes.kernels import form


def design_of(x: Array | Sharded, maps: Sequence[FeatureMap], dtype: Any, rank: int) -> Any:
    """A shard keeps nothing from one call to the next, so it has no use for groups."""
    if isinstance(x, Sharded):
        shards = each(Design, x, maps, dtype)
        return ShardedDesign(shards, dtype, gathered(_widths, shards).max(axis=0).tolist())
    return Design(x, maps, dtype, best_groups(len(maps), rank, namespace(x)))


class ShardedDesign(NamedTuple):
    shards: Sharded
    dtype: Any
    widths: list[int]  # of each column's band
    xp: Any = np  # of the solver. Each shard has its own

    def network(self, rank: int, workers: Workers, *, intercept: bool = False) -> ShardedNetwork:
        return ShardedNetwork(self, rank, intercept)


class ShardedNetwork:
    """With the methods of `Network`."""

    def __init__(self, design: ShardedDesign, rank: int, intercept: bool) -> None:
        self._design, self._function = design, _Function([None] * len(design.widths), rank, intercept)

    def set_factor(self, p: int, factor: np.ndarray) -> None:
        factors = list(self._function.factors)  # calls that are under way hold the old list
        factors[p] = np.array(factor, self._design.dtype)
        self._function = self._function._replace(factors=factors)

    def values(self) -> Sharded:
        return each(self._function.values, self._design.shards)

    def components(self, positions: np.ndarray) -> np.ndarray:
        return gathered(self._function.components, self._design.shards, within(positions, self._design.shards))

    def normal_equations(self, p: int, y: Sharded, weights: Sharded, reach: int = 1) -> tuple[Array, Array]:
        width, kernel = self._design.widths[p], form("normal_equations", np)
        triangles, sides = total(self._function.normal_equations, self._design.shards, p, y, weights, width)
        dim, rank = sides.shape
        size, (r, s) = rank + -rank % kernel.row_padding(sides.dtype), np.triu_indices(rank)
        band, right = (
            kernel.empty(shape, sides.dtype, np) for shape in ((dim, size, max(reach, width), size), (dim, size))
        )
        band[...], right[...] = 0, 0
        band[:, r, :width, s] = band[:, s, :width, r] = triangles
        right[:, :rank] = sides
        return band, right


class _Function(NamedTuple):
    """What travels. Results come back without the padding of a shard's device."""

    factors: list[Any]
    rank: int
    intercept: bool

    def values(self, design: Design) -> Array:
        return self._on(design).values()

    def components(self, design: Design, positions: np.ndarray) -> Array:
        return self._on(design).components(move(positions, design.xp))[:, : self.rank]

    def normal_equations(self, design: Design, p: int, y: Array, weights: Array, width: int) -> tuple[Array, Array]:
        """The band's blocks are symmetric, so their upper triangles do: (R (R + 1) / 2, d, width)."""
        band, right = self._on(design).normal_equations(p, y, weights, width)
        r, s = move(np.triu_indices(self.rank), namespace(band))
        return band[:, r, :, s], right[:, : self.rank]

    def _on(self, design: Design) -> Network:
        network = design.network(self.rank, Workers(1), intercept=self.intercept)
        for p, factor in enumerate(self.factors):
            network.set_factor(p, move(factor, design.xp).copy())  # what arrives may be read-only
        return network


def _widths(design: Design) -> np.ndarray:
    return np.array([[column.coefficients.shape[2] for column in design.columns]])
