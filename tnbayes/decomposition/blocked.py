"""A dense tensor that is never in memory whole: a memory-mapped one, as one block, or a Dask array's blocks."""

import math
from functools import partial
from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.backend.shards import total
from tnbayes.backend.threads import Workers
from tnbayes.decomposition import tiles
from tnbayes.decomposition.observations import NothingObservedError, Observations, Products, is_in_range, sampled_fibres
from tnbayes.decomposition.passes import Alongside, Blocks, Passes, rows_within


class Blocked(Observations):
    """One pass, when it is made, finds the norm, the holes, and the fibres for the start of a fit of this `rank`."""

    def __init__(self, tensor: Any, marks: dict[str, Any], dtype: np.dtype, rank: int, workers: Workers) -> None:
        self.shape, self.dtype, self.xp, self.workers, self.n_stored = tensor.shape, dtype, np, workers, tensor.size
        self._blocks = blocks = Blocks.of(tensor, marks, dtype, workers.count)
        picks = [_picks(self.shape, mode, rank) for mode in range(tensor.ndim)]
        own = blocks.deal(lambda box: tiles.picks_within(picks, box)[1])
        parts = zip(blocks.boxes, total(tiles.survey, blocks.parts, own, blocks.reading), strict=True)
        self._survey = found = tiles.merged(self.shape, picks, dtype, parts)
        if not found.n_observed:
            raise NothingObservedError("tensor")
        mean = found.weight / tensor.size
        norm = found.norm / math.sqrt(mean) or 1.0
        divisor = 1.0 if is_in_range(norm * norm, dtype) else norm / math.sqrt(tensor.size)
        blocks.reading = blocks.reading._replace(divisor=divisor, mean_weight=mean if found.is_weighted else None)
        self.scale, self.units, self.mean_weight = np.array([[divisor / norm], [norm], [mean]])
        self.is_zero, self.n_observed = np.array([found.norm == 0]), np.array([float(found.n_observed)])
        self.is_weighted = found.is_weighted

    def mttkrps(self, width: int, pair_width: int, free: tuple[int, ...]) -> tuple[Products, Products | None, float]:
        widths = [width, pair_width][: 1 + self.is_weighted]
        passes = Passes(self._blocks, [[np.empty((1, n, w), self.dtype) for n in self.shape] for w in widths], free)
        return passes, Alongside(passes) if self.is_weighted else None, 0.0

    def residual(self, factors: list[Array]) -> Array:
        own = self._blocks.deal(partial(rows_within, factors))
        return total(tiles.residual, self._blocks.parts, own, self.scale, self._blocks.reading)

    def unobserved(self) -> list[np.ndarray]:
        return [~seen[None] for seen in self._survey.seen]

    def fibres(self, mode: int, rank: int, tensors: slice) -> Array:
        return self._survey.fibres[mode][None] / self.units[0] / self.mean_weight[0]

    def fingerprint(self) -> list[Any]:
        """The fibres stand for the cells, since a digest of them all would take a pass."""
        return [self.fibres(mode, 0, slice(1)).real.astype(np.float32) for mode in range(len(self.shape))]


def _picks(shape: tuple[int, ...], mode: int, rank: int) -> np.ndarray:
    """The fibres that `Dense` would read."""
    indices = sampled_fibres(shape, mode, rank, np)
    return np.indices(shape[:mode] + shape[mode + 1 :]).reshape(len(shape) - 1, -1) if indices is None else indices
