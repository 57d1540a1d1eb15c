"""What an inference is given, and what it gives back. The target is standardised on both sides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from tnbayes.backend import Array, Stream, move, require_memory, select
from tnbayes.backend.shards import each
from tnbayes.backend.threads import Workers
from tnbayes.checkpoint import Checkpoint, State
from tnbayes.features import FeatureMap
from tnbayes.fitting import History, Task
from tnbayes.likelihoods import Mixture

type NoiseChoice = float | str | Mixture  # a known standard deviation; "auto", "constant", "varying" or "probit"


@dataclass(frozen=True)
class Problem:
    """The three arrays may be `Sharded`, for the solvers that say so."""

    x: Array  # (N, P), in the user's units
    y: np.ndarray  # (N,), float64
    row_weights: np.ndarray  # (N,), positive, with mean 1
    maps: list[FeatureMap]  # fitted, one per column
    rank: int | None  # None leaves it to the inference
    noise: NoiseChoice
    dtype: np.dtype
    stream: Stream
    workers: Workers
    verbose: bool | None
    start: State | None = None  # the `state` of an earlier fit with these maps, to go on from
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    n_outputs: int = 1  # that share the budget of draws
    task: Task = field(default_factory=Task)

    def placed(self, work: float, n_bytes: float, cure: str) -> Array:
        """The table on the device that suits a job, as for `backend.select`. Each shard chooses for itself."""
        return each(_placed, self.x, work / len(self.x), n_bytes / len(self.x), cure)


def _placed(x: Array, row_work: float, row_bytes: float, cure: str) -> Array:
    xp = select(len(x) * row_work, x, n_bytes=len(x) * row_bytes)
    require_memory(len(x) * row_bytes, xp, "This fit", cure)
    return move(x, xp)


class Fit(ABC):
    """A fitted posterior. It lives on the host, and predicts on the device of its input."""

    posterior: Any
    maps: list[FeatureMap]  # whose weights the posterior is over
    rank: int
    noise_scale: float  # for all but a `Mixture`, the standard deviation
    wild_rows: np.ndarray = np.zeros(0, np.intp)
    history: History
    state: State  # where the solver stopped
    n_draws: int = 200  # that stand for the posterior
    row_cost: int  # the multiply-adds of predicting one row
    row_size: int  # the values held meanwhile

    @abstractmethod
    def predictive(self, x: Array) -> tuple[Array, Array, Array]:
        """The arguments of `Predictive`, for a block of rows."""

    @abstractmethod
    def sample(self, x: Array, stream: Stream, out: Array) -> None:
        """Write draws of f to `out`, (draws, rows). The draws depend on the stream, and not on the rows."""

    @abstractmethod
    def read_out(self, vectors: np.ndarray, constant: float, stream: Stream) -> tuple[float, float, np.ndarray]:
        """The mean, the variance and draws of `constant * b + sum_r c_r prod_p vectors[p] . W[p, :, r]`."""


class Inference(BaseEstimator, ABC):
    """The settings of an algorithm. The constructor only stores them; `run` checks them."""

    @abstractmethod
    def default_features(self, n_columns: int) -> FeatureMap:
        """What `features="auto"` means."""

    @abstractmethod
    def run(self, problem: Problem) -> Fit:
        """Fit, on the device that `backend.select` chooses."""
