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
from tnbayes.inference import Gibbs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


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


@pytest.mark.parametrize("kind", [ImportError, OSError, RuntimeError, MemoryError, Exception])
def test_auto_falls_back_if_the_gpu_is_unusable(strict, monkeypatch, kind):
    """CuPy raises these for a missing library, a bad driver, a full card, and a card that NVRTC cannot compile for."""

    def unusable(shape):
        raise kind("the cause")

    switch._working.cache_clear()
    monkeypatch.setattr(strict, "ones", unusable)
    assert select(1e15) is np
    with pytest.raises(RuntimeError, match="the cause"):
        tb.set_backend("cupy")


@pytest.mark.parametrize("solver", ["als", "sgd"])
def test_auto_fits_on_the_cpu_if_the_gpu_has_no_room_to_work(strict, monkeypatch, solver):
    monkeypatch.setattr(switch, "GPU_WORK", 0)
    monkeypatch.setattr(switch, "free_bytes", lambda xp: 10**8)
    tb.KernelCPRegressor(2, alpha=1e-3, solver=solver, max_iter=2, tol=0).fit(*table()[:2])
    assert not strict_cupy.counts


@pytest.mark.parametrize("method", ["predict", "predict_interval", "sample_functions"])
def test_auto_predicts_on_the_cpu_if_the_gpu_runs_out_of_memory(strict, monkeypatch, method):
    def out_of_memory(*arguments, **keywords):
        attempts.append(arguments)
        raise MemoryError

    (X, y, _), attempts = table(), []
    predict = getattr(tb.BTNRegressor(2, inference=Gibbs(warm_up=5, max_iter=10)).fit(X, y), method)
    expected = predict(X)
    monkeypatch.setattr(switch, "GPU_WORK", 0)
    monkeypatch.setattr(strict, "empty", out_of_memory)
    np.testing.assert_array_equal(predict(X), expected)
    assert attempts
    with tb.use_backend("cupy"), pytest.raises(MemoryError):
        predict(X)
