"""What the solvers know of the data, however it is stored."""

import math
from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any, Protocol, Self

import numpy as np

from tnbayes.backend import Array, Stream
from tnbayes.backend.threads import Workers

SKETCH = Stream((0, 0))  # the SVD start does not depend on the seed


class NothingObservedError(ValueError):
    """Every cell of a tensor is missing."""

    def __str__(self) -> str:
        return f"{self.args[0]} has no observed cell: all are NaN or masked."


class Products(Protocol):
    """MTTKRPs with the matrices in `columns`: see `tnbayes.tensor.tree.DimensionTree`."""

    columns: list[Array]

    def mttkrp(self, mode: int) -> Array: ...

    def forget(self) -> None: ...


class Observations(ABC):
    """One or more tensors of one shape, with a weight w for each cell x. Missing cells have weight 0.

    The solvers fit `scale * x`, whose weighted norm is 1, with weights whose mean over all cells is 1. So nothing in
    them depends on units, and the tensor need not be copied.

    Attributes, the last five on the host and with one entry for each tensor:
        n_stored: the cells of each tensor that a pass reads.
        is_weighted: whether w is anywhere other than 1.
        scale: see above.
        units: a fitted model times this is in the user's units.
        is_zero: whether every observed cell is 0.
        mean_weight: what the user's weights were divided by.
        n_observed: the number of cells with a positive weight.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    xp: ModuleType
    workers: Workers
    n_stored: int
    is_weighted: bool
    scale: np.ndarray
    units: np.ndarray
    is_zero: np.ndarray
    mean_weight: np.ndarray
    n_observed: np.ndarray

    def __len__(self) -> int:
        return len(self.scale)

    def take(self, members: np.ndarray) -> Self:
        """The data of some fits of a batch. Several starts all share the one tensor."""
        return self

    def scarcity(self, rank: int) -> np.ndarray:
        """The share of cells that are missing, times the model's parameters for each observed cell (at most 1)."""
        missing = 1 - self.n_observed / float(math.prod(self.shape))
        return missing * np.minimum(rank * sum(self.shape) / self.n_observed, 1)

    @abstractmethod
    def mttkrps(self, width: int, pair_width: int, free: tuple[int, ...]) -> tuple[Products, Products | None, float]:
        """MTTKRPs of `w x`; if there are weights, those of w less a common weight; and that weight.

        For each mode, the first must be asked for before the second.
        """

    @abstractmethod
    def residual(self, factors: list[Array]) -> Array:
        """`sum w |scale x - model|^2`, in float64, for each of a batch of models. It is the squared relative error."""

    @abstractmethod
    def unobserved(self) -> list[np.ndarray]:
        """For each mode, whether each slice is wholly missing, (tensors, size), on the host."""

    @abstractmethod
    def fibres(self, mode: int, rank: int, tensors: slice) -> Array:
        """(tensors, some, size of the mode): rows whose leading singular vectors are about those of the unfolding."""

    @abstractmethod
    def fingerprint(self) -> list[Any]:
        """Arrays and numbers that, with the attributes, tell this data from any other."""


def is_in_range(squares: Any, dtype: np.dtype) -> bool:
    """Whether data with these sums of squares can be multiplied as it is, without overflow or underflow."""
    limit = 1e40 if np.finfo(dtype).bits == 32 else 1e200
    return bool(np.all((1 / limit < squares) & (squares < limit)))


def sampled_fibres(shape: tuple[int, ...], mode: int, rank: int, xp: ModuleType) -> Array | None:
    """The other modes' indices, (N - 1, some), of the fibres that a dense tensor's start reads; None for all."""
    others, count = shape[:mode] + shape[mode + 1 :], max(8 * rank + 32, 2**19 // shape[mode])
    return random_indices(others, (count,), SKETCH.at(chain=mode), xp) if math.prod(others) > count else None


def random_indices(shape: tuple[int, ...], size: tuple[int, ...], stream: Stream, xp: ModuleType) -> Array:
    """Uniformly random cells of a tensor, (N, *size)."""
    uniform = stream.uniform((len(shape), *size), xp)
    return xp.stack([(u * n).astype(np.int64) for u, n in zip(uniform, shape, strict=True)])
