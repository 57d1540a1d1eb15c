"""Holding BLAS to one thread while jobs run, in whichever threads they start and end."""

import os
import threading
from dataclasses import dataclass, field
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController


@dataclass
class _Limit:
    """On one library, in the whole process or in one thread. The first job sets it, and the last one lifts it."""

    library: Any
    original: int
    jobs: set[object] = field(default_factory=set)

    def lift(self) -> None:
        if self.library.num_threads == 1:  # or someone has since chosen another number, which stands
            _set(self.library, self.original)


_lock = threading.Lock()
_limits: dict[tuple[Any, int | None], _Limit] = {}


def hold(job: object) -> None:
    """Until `release(job)`, which the same thread must call."""
    with _lock:
        for library in _libraries():
            scope = library, threading.get_ident() if _is_per_thread(library) else None
            _limits.setdefault(scope, _Limit(library, library.num_threads)).jobs.add(job)
            _set(library, 1)


def release(job: object) -> None:
    with _lock:
        for scope, limit in list(_limits.items()):
            limit.jobs.discard(job)
            if not limit.jobs:
                _limits.pop(scope).lift()


def join() -> None:
    """In a new worker thread, which per-thread limits have not reached. Its own end with it."""
    if _limits:
        for library in filter(_is_per_thread, _libraries()):
            _set(library, 1)


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (a controller sees only the libraries loaded before it)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _is_per_thread(library: Any) -> bool:
    """Whether threadpoolctl's limit reaches only the thread that sets it."""
    return library.internal_api == "mkl" or (library.internal_api == "openblas" and library.threading_layer == "openmp")


def _set(library: Any, n_threads: int) -> None:
    """threadpoolctl heeds only the first thread to limit OpenBLAS's shared pool, its "controlling thread".

    Another thread may end the last job, and the user's threads must be heeded after it. So none stays in control.
    """
    if library.num_threads == n_threads:
        return
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(n_threads)
    clear(force=True)


def _forget_jobs() -> None:
    """In a forked child, whose parent's jobs are not running."""
    global _lock
    _lock = threading.Lock()
    while _limits:
        (_, thread), limit = _limits.popitem()
        if thread in (None, threading.get_ident()):
            limit.lift()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_jobs)
