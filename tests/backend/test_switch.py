import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tnbayes as tb
from tests.helpers import run_python
from tnbayes.backend import require_memory, select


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
