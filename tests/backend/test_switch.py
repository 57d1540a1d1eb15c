import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tnbayes as tb
from tests import strict_cupy
from tests.helpers import run_python, table
from tnbayes.backend import require_memory, select, switch


def test_a_block_is_private_to_its_thread_and_a_setting_is_not():
    with ThreadPoolExecutor(1) as pool:
        with tb.use_backend("numpy"):
            assert (tb.get_backend(), pool.submit(tb.get_backend).result()) == ("numpy", "auto")
        tb.set_backend("numpy")
        try:
            assert pool.submit(tb.get_backend).result() == "numpy"
        finally:
            tb.set_backend("auto")


def test_the_environment_sets_the_start_value():
    assert (
        run_python("import tnbayes; print(tnbayes.get_backend())", {**os.environ, "TNBAYES_BACKEND": "numpy"})
        == "numpy"
    )


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="'auto', 'numpy', 'cupy'; got 'gpu'"):
        tb.set_backend("gpu")


def test_without_cupy_auto_falls_back_and_asking_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert select(1e15) is np
    with pytest.raises(RuntimeError, match="cuda12"):
        tb.set_backend("cupy")
    assert tb.get_backend() == "auto"


def test_auto_takes_the_gpu_for_large_jobs_and_gpu_inputs(strict):
    assert (select(1e3), select(1e15), select(1e3, strict.ones(1))) == (np, strict, strict)


def test_a_job_that_cannot_fit_is_refused_with_its_size(xp):
    with pytest.raises(MemoryError, match=r"1,000,000\.0 GB"):
        require_memory(1e15, xp, "This", "")


def test_auto_leaves_a_job_on_the_cpu_if_it_would_not_fit(strict):
    assert select(1e15, n_bytes=1e15) is np
    assert select(1e15, strict.ones(1), n_bytes=1e15) is strict


def test_auto_decomposes_on_the_cpu_what_the_gpu_cannot_hold(strict, monkeypatch):
    monkeypatch.setattr(switch, "GPU_WORK", 0)
    monkeypatch.setattr(switch, "free_bytes", lambda xp: 100)
    assert tb.parafac(np.ones((4, 5, 6)), 1).errors[-1] < 1e-7
    assert not strict_cupy.counts


def test_a_limit_on_the_pool_is_heeded_and_the_error_names_the_cpu(gpu, monkeypatch):
    pool = SimpleNamespace(free_bytes=int, used_bytes=int, get_limit=lambda: 10**8)
    monkeypatch.setattr(gpu, "get_default_memory_pool", lambda: pool)
    with pytest.raises(MemoryError, match=r"GPU memory, and 0\.1 GB are free.*set_backend\('numpy'\)"):
        tb.BTNRegressor(rank=2000).fit(*table()[:2])


def test_auto_falls_back_if_cupy_lacks_a_library(strict, monkeypatch):
    def missing(shape):
        raise ImportError("libcublas.so")

    switch._working.cache_clear()
    monkeypatch.setattr(strict, "ones", missing)
    assert select(1e15) is np
