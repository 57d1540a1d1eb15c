import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the limits are read)
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from tnbayes.backend import blas_threads
from tnbayes.backend.threads import Workers

# Of three jobs: the first mention of each starts it, and the second ends it.
ORDERS = sorted(order for order in set(permutations("aabbcc")) if "".join(dict.fromkeys(order)) == "abc")


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def three():
    """BLAS has three threads, and no controlling thread."""
    with threadpool_limits(3):
        OpenBLASController.clear_controlling_thread()
        yield
        OpenBLASController.clear_controlling_thread(force=True)


@pytest.fixture
def run():
    """Calls a function in this thread, "a", or in one of two others, which stay alive."""
    with ThreadPoolExecutor(1) as b, ThreadPoolExecutor(1) as c:
        yield lambda name, function: function() if name == "a" else {"b": b, "c": c}[name].submit(function).result()


def steps(run, order, threads):
    """Starts and ends the jobs, and after each step gives the threads that have one running."""
    running, thread = {}, dict(zip("abc", threads, strict=True))
    for job in order:
        if job in running:
            run(thread[job], running.pop(job).__exit__)
        else:
            running[job] = run(thread[job], Workers().__enter__)
        yield {thread[job] for job in running}


@pytest.mark.parametrize("threads", ["aaa", "abc", "bca"])
def test_the_last_of_overlapping_jobs_restores_blas(three, run, threads):
    for order in ORDERS:
        for busy in steps(run, order, threads):
            assert counts() == ({1} if busy else {3})


def test_a_job_that_raises_restores_blas_and_leaves_any_thread_free_to_limit_it(three, run):
    def fail():
        with Workers(2) as workers:
            workers.map(lambda i: 1 / i, range(4))

    with pytest.raises(ZeroDivisionError):
        run("b", fail)
    assert counts() == {3}
    with threadpool_limits(2):
        assert counts() == {2}


def test_a_limit_that_the_user_set_in_another_thread(three, run):
    with threadpool_limits(2):
        assert [counts() for _ in steps(run, "bb", "abc")] == [{1}, {2}]
        job = run("b", Workers().__enter__)
    run("b", job.__exit__)
    assert counts() == {3}


def test_limits_that_are_per_thread(run, monkeypatch):
    class MKL(threading.local):
        internal_api, num_threads = "mkl", 3

        def set_num_threads(self, n_threads):
            self.num_threads = n_threads

    library, together = MKL(), threading.Barrier(2, timeout=60)
    monkeypatch.setattr(blas_threads, "_libraries", lambda: [library])
    for order in ORDERS:
        for busy in steps(run, order, "abb"):
            assert all(run(name, lambda: library.num_threads) == (1 if name in busy else 3) for name in "abc")
    with Workers(2) as workers:
        assert workers.map(lambda _: (together.wait(), library.num_threads)[1], range(2)) == [1, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_blas_restored(three, run):
    job = run("b", Workers().__enter__)
    if not (child := os.fork()):
        os._exit(counts() != {3})
    run("b", job.__exit__)
    assert os.waitpid(child, 0)[1] == 0


def test_map_keeps_order_and_raises_errors():
    with Workers(3) as workers:
        assert workers.map(str, range(50)) == list(map(str, range(50)))
        with pytest.raises(ZeroDivisionError):
            workers.map(lambda i: 1 / (i - 7), range(50))
