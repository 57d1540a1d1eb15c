import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the limits are read)
from threadpoolctl import threadpool_info, threadpool_limits

from tnbayes.backend.threads import Workers


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_last_of_overlapping_jobs_restores_blas():
    with threadpool_limits(2):
        first, second = Workers().__enter__(), Workers().__enter__()
        first.__exit__()
        assert blas_threads() == {1}
        second.__exit__()
        assert blas_threads() == {2}


def test_map_keeps_order_and_raises_errors():
    with Workers(3) as workers:
        assert workers.map(str, range(50)) == list(map(str, range(50)))
        with pytest.raises(ZeroDivisionError):
            workers.map(lambda i: 1 / (i - 7), range(50))
