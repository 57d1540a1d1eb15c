"""What every iterative solver shares: the record of a fit and the progress bar."""

import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from tqdm import tqdm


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


def progress_bar(total: int | None, unit: str, verbose: bool | None) -> Any:
    """A tqdm bar. With `verbose=None` it shows on a terminal or in a notebook, once the work has taken a second."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = watched if verbose is None else bool(verbose)
    return tqdm(total=total, unit=unit, disable=not shown, delay=0 if verbose else 1, leave=bool(verbose))
