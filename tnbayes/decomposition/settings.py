"""The options of a decomposition, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend import Stream
from tnbayes.decomposition.observations import Observations
from tnbayes.tensor import CPTensor

# With few observed cells for each parameter, half of the starts or more end in a poor local minimum. Unless the user
# says how many to run, several then race, as many as keep a sweep within about a millisecond.
_SCARCE, _RACE_STARTS, _RACE_WORK = 0.08, 48, 2**22


@dataclass
class Settings:
    """The keywords of `parafac` that the solvers read. Sets of modes become tuples, and strengths lists by mode."""

    rank: int
    n_iter_max: int
    init: Any
    tol: Any
    n_starts: Any
    fixed_modes: Any
    non_negative: Any
    unimodal: Any
    simplex: Any
    smoothness: Any
    l1_reg: Any
    l2_reg: Any
    linesearch: bool
    solver: str
    loss: str
    batch_size: int | None
    learning_rate: float
    normalize_factors: bool
    random_state: Any
    verbose: bool | None

    def __post_init__(self) -> None:
        """What can be checked before the data is read."""
        self.rank, self.is_race = checks.integer("rank", self.rank), self.n_starts is None
        self.n_starts = 1 if self.is_race else checks.integer("n_starts", self.n_starts)
        self.n_iter_max = checks.integer("n_iter_max", self.n_iter_max, 0)
        self.tol = checks.positive("tol", 0 if self.tol is None or self.tol is False else self.tol, or_zero=True)
        checks.positive("learning_rate", self.learning_rate)
        checks.choice("solver", self.solver, ("als", "sgd"))
        checks.choice("loss", self.loss, ("gaussian", "poisson", "bernoulli"))
        if self.solver == "als" and (self.loss != "gaussian" or self.batch_size is not None):
            raise ValueError(f"{'batch_size' if self.batch_size else f'loss={self.loss!r}'} needs solver='sgd'.")
        if self.batch_size is not None:
            self.batch_size = checks.integer("batch_size", self.batch_size)
        if isinstance(self.init, str):
            checks.choice("init", self.init, ("svd", "random"))
        else:
            try:
                self.init = CPTensor(self.init)
            except (TypeError, ValueError) as error:
                raise type(error)(f"init must be 'svd', 'random' or a CP tensor. {error}") from None
        self.linesearch = bool(self.linesearch)
        self.stream = Stream.from_seed(self.random_state)

    def resolve(self, data: Observations) -> None:
        """Check the rest against the data."""
        order = len(data.shape)
        for name in ("fixed_modes", "non_negative", "unimodal", "simplex"):
            setattr(self, name, _modes(name, getattr(self, name), order))
        self.free = tuple(mode for mode in range(order) if mode not in self.fixed_modes)
        for name in ("smoothness", "l1_reg", "l2_reg"):
            setattr(self, name, _strengths(name, getattr(self, name), order, self.free))
        signed = () if self.loss == "poisson" else set(range(order)) - {*self.non_negative, *self.simplex}
        self.non_negative = tuple(mode for mode in self.free if mode not in signed)
        self.unimodal, self.simplex = (tuple(set(modes) & set(self.free)) for modes in (self.unimodal, self.simplex))
        shaped = {"unimodal": self.unimodal, "smoothness": any(self.smoothness), "l1_reg": any(self.l1_reg)}
        if self.solver == "sgd" and any(shaped.values()):
            raise ValueError(f"{next(name for name in shaped if shaped[name])} needs solver='als'.")
        if data.dtype.kind == "c" and (any(shaped.values()) or self.non_negative or self.solver == "sgd"):
            raise ValueError("A complex tensor takes solver='als', and no constraint or penalty but l2_reg.")
        if self.is_warm:
            if (self.init.shape, self.init.rank) != (data.shape, self.rank):
                raise ValueError(
                    f"init has shape {self.init.shape} and rank {self.init.rank}, "
                    f"but the fit has shape {data.shape} and rank {self.rank}."
                )
            if self.init.dtype.kind == "c" and data.dtype.kind != "c":
                raise ValueError("init is complex, but the tensor is real. Convert the tensor to a complex type.")
        elif self.is_race and self.solver == "als" and self.n_iter_max and data.scarcity(self.rank)[0] > _SCARCE:
            self.n_starts = min(max(_RACE_WORK // (data.n_stored * self.rank**2), 1), _RACE_STARTS)

    def is_solved_exactly(self, mode: int) -> bool:
        """Whether a mode's update is one linear solve."""
        is_constrained = mode in self.non_negative or mode in self.unimodal
        return self.solver == "als" and not (is_constrained or self.smoothness[mode] or any(self.l1_reg))

    @property
    def is_warm(self) -> bool:
        """Whether the user gave the start."""
        return not isinstance(self.init, str)


def _modes(name: str, value: Any, order: int) -> tuple[int, ...]:
    if value is None or isinstance(value, bool | np.bool_):
        return tuple(range(order)) if value else ()
    if isinstance(value, Mapping):
        value = [mode for mode, chosen in value.items() if chosen]
    if not isinstance(value, Iterable):  # 1 might mean True, or mode 1
        raise TypeError(f"{name} must be True or a list of modes, such as [0, 2]; got {value!r}.")
    return tuple(sorted({_mode(name, mode, order) for mode in value}))


def _strengths(name: str, value: Any, order: int, free: tuple[int, ...]) -> list[float]:
    if isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"{name} must be a number, or a dict such as {{0: 0.1}} from modes to numbers; got {value!r}.")
    given = value if isinstance(value, Mapping) else dict.fromkeys(free, 0 if value is None else value)
    given = {_mode(name, mode, order): checks.positive(name, number, or_zero=True) for mode, number in given.items()}
    return [given.get(mode, 0.0) if mode in free else 0.0 for mode in range(order)]


def _mode(name: str, value: Any, order: int) -> int:
    try:
        return checks.mode(value, order)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
