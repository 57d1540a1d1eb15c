"""What every iterative solver shares: the record of a fit, and the reports of its progress."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from tqdm import tqdm

STOPPED = "A callback stopped the fit."


@dataclass(frozen=True)
class History:
    """How a fit went.

    Attributes:
        n_iter: passes over the data.
        converged: whether the solver's criterion was met.
        stop_reason: why it stopped; if it did not converge, what to change.
        traces: quantities recorded along the way, by name. `history["elbo"]` reads one.
    """

    n_iter: int
    converged: bool
    stop_reason: str
    traces: dict[str, np.ndarray] = field(repr=False)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.traces[name]


class Task:
    """A solver's main loop, as callbacks see it. This one has none.

    Attributes:
        is_watched: whether there are callbacks.
        is_stopped: whether one has asked the loop to stop.
    """

    is_watched = is_stopped = False

    def loop(self, step_name: str, most_steps: int, fit: Callable[[], Any]) -> AbstractContextManager:
        """A block around the loop. After a step, `fit` gives the solver's result so far, or None if it has none."""
        return nullcontext()

    def step(self) -> AbstractContextManager:
        """A block around each step, in the thread that runs the loop."""
        return nullcontext()


def progress_bar(total: int | None, unit: str, verbose: bool | None) -> Any:
    """A tqdm bar. With `verbose=None` it shows on a terminal or in a notebook, once the work has taken a second."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = watched if verbose is None else bool(verbose)
    return tqdm(total=total, unit=unit, disable=not shown, delay=0 if verbose else 1, leave=bool(verbose))
