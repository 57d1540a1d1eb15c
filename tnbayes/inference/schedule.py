"""The course of a mini-batch optimisation: its batches, its learning rate, and when it stops."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tnbayes.checkpoint import State, restore, state_of
from tnbayes.fitting import History, progress_bar
from tnbayes.inference.base import Problem
from tnbayes.kernels.formulas import adam_rates

_DEFAULT_STEPS, _DEFAULT_EPOCHS = 300_000, 20  # with max_iter=None, the limit is the larger of the two
_WARM_UP_STEPS, ROUND_STEPS = 3000, 200
_COURSE = "_end", "_steps", "_converged", "_epochs", "_queue", "scores", "n_tried"


def rate_share(n_columns: int) -> float:
    """The share of the learning rate to use. A step moves all factors at once, so on a wide table each moves less."""
    return min(1, math.sqrt(10 / n_columns))


@dataclass
class Schedule:
    """Rounds of Adam steps: a warm-up, a climb at the full learning rate, and a cool-down in which it falls to 0.

    The climb ends when the score over its latest fifth is less than `tol` above that over the fifth before. The
    cool-down takes the last quarter of all steps; if the limit of `max_iter` forces it, the fit has not converged.

    Attributes:
        resumed: the solver's state in the problem's checkpoint, if that has one.
        n_tried: the steps so far, with those that were run again.
    """

    problem: Problem
    batch_size: int
    learning_rate: float
    max_iter: int | None
    tol: float

    def __post_init__(self) -> None:
        self.n_rows, self.n_tried, self.resumed = len(self.problem.x), 0, None
        limit = -(-(self.max_iter or _DEFAULT_EPOCHS) * self.n_rows // self.batch_size)
        self._end = limit if self.max_iter else max(limit, _DEFAULT_STEPS)
        self._round = max(1, min(ROUND_STEPS, self._end // 100))
        self._warm_up = 0 if self.problem.start else min(_WARM_UP_STEPS, self._end // 4)
        self._steps, self._converged = 0, False
        self._epochs: list[float] = []
        self.scores: list[float] = []
        self._generator, self._queue = self.problem.stream.at(purpose=1).host(), np.empty(0, np.intp)
        if progress := self.problem.checkpoint.state:
            restore(self, progress["course"], np)
            self._generator.bit_generator.state, self.resumed = progress["generator"], progress["solver"]

    @property
    def warmth(self) -> float:
        """From 0 to 1 over the warm-up, and 1 after it."""
        return min(1.0, (self._steps + 1) / (self._warm_up + 1))

    def rounds(self, solver_state: Callable[[], State], fit: Callable[[], Any]) -> Iterator[tuple[np.ndarray, ...]]:
        """Each round's batches and rates. Append its score to `scores`: a round without one is run again.

        `fit` is as for `Task.loop`.
        """

        def progress() -> State:
            course, generator = state_of(self, _COURSE), self._generator.bit_generator.state
            return {"course": course, "generator": generator, "solver": solver_state()}

        task, most_rounds = self.problem.task, -((self._steps - self._end) // self._round)
        with progress_bar(self.max_iter, "epoch", self.problem.verbose) as bar, task.loop("round", most_rounds, fit):
            while self._steps < self._end and not task.is_stopped:
                with task.step():
                    yield from self._next_round()
                    bar.update(int(self._epochs[-1]) - bar.n)
                    self.problem.checkpoint.offer(progress)
        self.problem.checkpoint.offer(progress, is_last=True)

    def _next_round(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        n_steps = min(self._round, self._end - self._steps)
        while len(self.scores) == len(self._epochs):
            self.shuffle()
            rows, self._queue = np.split(self._queue, [n_steps * self.batch_size])
            cooling = np.minimum(1, 4 * (1 - (self._steps + np.arange(n_steps)) / self._end))
            yield rows.reshape(n_steps, -1), cooling * adam_rates(self.learning_rate, self._steps, n_steps)
            self.n_tried += n_steps
        self._steps += n_steps
        self._epochs.append(self._steps * self.batch_size / self.n_rows)
        if not self._converged and 4 * self._steps <= 3 * self._end and self._has_levelled():
            self._converged, self._end = True, self._steps * 4 // 3

    def shuffle(self) -> None:
        """Have the next round's rows ready. Called while a GPU works on the present round, it costs nothing.

        Batches run on across the end of an epoch, so that all have the same size.
        """
        if (short := self._round * self.batch_size - len(self._queue)) > 0:
            epochs = np.tile(np.arange(self.n_rows), (-(-short // self.n_rows), 1))
            self._queue = np.concatenate([self._queue, self._generator.permuted(epochs, axis=1, out=epochs).ravel()])

    def history(self, score: str, **traces: np.ndarray) -> History:
        n_iter = min(self.max_iter or np.inf, np.ceil(self._epochs[-1]))
        reason = f"The {score} has levelled off."
        if not self._converged:
            reason = f"The {score} had not levelled off after {n_iter:.0f} epochs. Raise max_iter or tol."
        traces = {"epoch": np.array(self._epochs), score: np.array(self.scores), **traces}
        return History(int(n_iter), self._converged, reason, traces)

    def _has_levelled(self) -> bool:
        window = max(5, ROUND_STEPS * 2 // self._round, len(self.scores) // 5)
        if not self.tol or self._steps - 2 * window * self._round < self._warm_up:
            return False
        return bool(np.mean(self.scores[-window:]) - np.mean(self.scores[-2 * window : -window]) < self.tol)
