"""CPU threads for kernels that release the GIL.

Each job has a pool of its own, so jobs may run in several threads at once and after a fork. Numba's own thread pools
abort the process in one case or the other.
"""

import copy
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Self

lazy from joblib import cpu_count

from tnbayes import checks
from tnbayes.backend import blas_threads


class Workers:
    """A `with` block in which `map` runs on `n_jobs` threads and BLAS on one, so that the two do not compete."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.count = thread_count(n_jobs)
        self._pool = ThreadPoolExecutor(max(1, self.count - 1), "tnbayes", blas_threads.join)
        self._interrupted = threading.Event()

    @property
    def is_interrupted(self) -> bool:
        """Whether an item has raised an error, Ctrl-C included. A long item should then return."""
        return self._interrupted.is_set()

    def share(self, n_items: int) -> Self:
        """These workers, as seen from inside one of `n_items` items that run side by side."""
        part = copy.copy(self)
        part.count = -(-self.count // n_items)
        return part

    def __enter__(self) -> Self:
        blas_threads.hold(self)
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._interrupted.set()
            self._pool.shutdown(cancel_futures=True)
        finally:
            blas_threads.release(self)

    def map[Result](self, function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """`function` of each item, in order. The calling thread takes a share of the items."""
        pending = list(enumerate(items))[::-1]
        if len(pending) == 1:
            return [function(pending[0][1])]
        results: list[Any] = [None] * len(pending)

        def work() -> None:
            while True:
                try:
                    index, item = pending.pop()
                except IndexError:
                    return
                try:
                    results[index] = function(item)
                except BaseException:
                    pending.clear()
                    self._interrupted.set()
                    raise

        def help_out() -> list[tuple[str, type[Warning]]]:
            with checks.deferred_warnings.set([]):
                work()
                return checks.deferred_warnings.get()

        helpers = [self._pool.submit(help_out) for _ in range(min(self.count, len(pending)) - 1)]
        deferred = []
        work()
        for helper in helpers:
            if not helper.cancel():  # one that has not started may be queued behind this very call
                deferred += helper.result()
        for message, category in deferred:
            checks.warn(message, category)
        return results


def thread_count(n_jobs: int | None) -> int:
    """None is every core, within the limit that joblib or the user sets in OMP_NUM_THREADS; -1 is every core."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        return min(_cores(), int(limit) or 1) if limit.isdigit() else _cores()
    if checks.integer("n_jobs", n_jobs, -(2**31)) == 0:
        raise ValueError("n_jobs must not be 0: give a number of threads, or None for all cores.")
    return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


@cache
def _cores() -> int:
    return cpu_count()
