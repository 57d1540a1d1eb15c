"""Checkpoints: the state of a long job in a file, from which a later run of the same job goes on."""

import copy
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from tnbayes import archive, checks
from tnbayes.backend import Seed, Stream, move, namespace, to_numpy

type State = dict[str, Any]
"""Numbers and host arrays, in dicts, lists and tuples."""

INTERVAL = 10.0  # seconds between two writes, at least
WORK_PER_WRITE = 20  # and at least this many times as long as the last write took


@dataclass
class _File:
    path: Path
    job: str
    states: dict[str, State]
    due: float
    is_failing: bool = False


class Checkpoint:
    """A `with` block around a job. The file is read on entry, and removed when the job has ended well.

    A path that cannot be written is refused on entry. Later, the job is worth more than its checkpoint: it goes on,
    with a warning.

    Args:
        path: None keeps nothing.
        job: gives a digest of the data and settings. The progress of another job is refused, and left as it is.
    """

    def __init__(self, path: archive.FilePath | None = None, job: Callable[[], str] = str) -> None:
        self._name, self._file = "", None
        if path is not None:
            self._file = _File(Path(path), job(), {}, 0.0)

    def __enter__(self) -> Self:
        if (file := self._file) is not None:
            if file.path.exists():
                found = archive.read(file.path, "checkpoint")
                if found["states"] and found["job"] != file.job:
                    raise ValueError(
                        f"The checkpoint {str(file.path)!r} is that of other data or settings. "
                        "Delete it, or give another path."
                    )
                file.states = found["states"]
            self._write(file)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None and self._file:
            try:
                self._file.path.unlink(missing_ok=True)
            except OSError as failure:
                checks.warn(f"The fit has ended, but its checkpoint could not be removed: {failure}.")

    def stream(self, fresh: Stream) -> Stream:
        """The random stream that the job began with. Without a seed, the `fresh` one differs in each run."""
        seed = self.part("seed")
        seed.offer(lambda: seed.state or {"key": fresh.key}, is_last=True)
        return Stream(seed.state["key"]) if seed.state else fresh

    def part(self, name: object) -> Self:
        """The checkpoint of one part of the job, in the same file."""
        part = copy.copy(self)
        part._name = f"{self._name}/{name}"
        return part

    @property
    def state(self) -> State | None:
        """What this part last offered, in this run or an earlier one."""
        return self._file.states.get(self._name) if self._file else None

    @property
    def is_due(self) -> bool:
        return self._file is not None and time.monotonic() >= self._file.due

    def offer(self, state: Callable[[], State], *, is_last: bool = False) -> None:
        """Write the state if that is due. A part's last one is kept in any case, and goes into later writes."""
        if self._file and ((is_due := self.is_due) or is_last):
            self._file.states[self._name] = state()
            if is_due:
                self._try_to_write(self._file)

    def _try_to_write(self, file: _File) -> None:
        """One warning for each run of failures."""
        try:
            self._write(file)
        except (OSError, ValueError, MemoryError) as failure:
            if not file.is_failing:
                checks.warn(
                    f"The checkpoint {str(file.path)!r} could not be written. The fit goes on, and will try again. "
                    f"{type(failure).__name__}: {failure}"
                )
            file.is_failing = True
        else:
            file.is_failing = False

    def _write(self, file: _File) -> None:
        start = time.monotonic()
        try:
            archive.write(file.path, "checkpoint", {"job": file.job, "states": file.states})
        finally:
            file.due = start + max(INTERVAL, WORK_PER_WRITE * (time.monotonic() - start))


def fixed_seed(random_state: Seed) -> tuple[int, int] | None:
    """What a job's digest holds of its seed. A generator has moved on when the call is made again, so it is None."""
    return Stream.from_seed(random_state).key if isinstance(random_state, Integral | np.random.SeedSequence) else None


def state_of(holder: Any, names: Iterable[str]) -> State:
    """Copies of some attributes."""
    return {name: stored(getattr(holder, name)) for name in names}


def restore(holder: Any, state: State, xp: ModuleType) -> None:
    for name, value in state.items():
        setattr(holder, name, restored(value, xp))


def stored(value: Any) -> Any:
    """A copy whose arrays are on the host."""
    if isinstance(value, dict):
        return {name: stored(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [stored(item) for item in value]
    return (
        np.array(to_numpy(value)) if isinstance(value, np.ndarray | np.generic) or namespace(value) is not np else value
    )


def restored(value: Any, xp: ModuleType) -> Any:
    """A copy of a stored value, whose arrays are on a device."""
    if isinstance(value, list | tuple):
        return [restored(item, xp) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    return value.copy()[()] if xp is np else move(value, xp)  # a scalar on the host, which a shard on a GPU can take
