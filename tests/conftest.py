"""Tests that take `xp` run on NumPy, on the strict stand-in for CuPy, and on CuPy itself where there is a GPU.

The stand-in runs the kernels' array forms, which are quick. Tests that take `gpu` run the CUDA forms: on the stand-in,
which emulates them, and on a GPU.
"""

import gc
import sys
from importlib import import_module
from importlib.util import find_spec

import pytest
from opt_einsum.backends import dispatch

import tnbayes as tb
from tests import cuda_on_cpu, strict_cupy
from tests.helpers import LOOPBACK
from tnbayes import kernels


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that has been imported


def has_gpu():
    try:
        with tb.use_backend("cupy"):
            return True
    except RuntimeError:
        return False


@pytest.fixture
def emulated(monkeypatch, pytestconfig):
    """The stand-in, installed as `cupy`."""
    if not cuda_on_cpu.COMPILER:
        pytest.skip("the stand-in for CuPy needs g++")
    cuda_on_cpu.RawModule.folder = pytestconfig.cache.mkdir("kernels")
    for name, module in strict_cupy.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    # opt_einsum remembers functions by the name of their module.
    monkeypatch.setattr(dispatch, "_cached_funcs", dict(dispatch._cached_funcs))
    strict_cupy.counts.clear()
    kernels.form.cache_clear()
    return strict_cupy.MODULES["cupy"]


@pytest.fixture
def strict(emulated, monkeypatch):
    """The same, with the array forms."""
    monkeypatch.setattr(kernels, "find_spec", lambda name: ".gpu." not in name and find_spec(name))
    return emulated


def backend(request):
    module = (
        import_module(request.param) if request.param in ("numpy", "cupy") else request.getfixturevalue(request.param)
    )
    with tb.use_backend(module.__name__):
        yield module


ON_GPU = ["cupy"] * has_gpu()
xp = pytest.fixture(backend, name="xp", params=["numpy", "strict", *ON_GPU])
gpu = pytest.fixture(backend, name="gpu", params=["emulated", *ON_GPU])
any_form = pytest.fixture(backend, name="any_form", params=["numpy", "strict", "emulated", *ON_GPU])


@pytest.fixture(scope="session")
def cluster():
    """Two workers of one thread. They run in this process, but all that travels is serialised."""
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, protocol="tcp://", **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with cluster.get_client() as client:
        yield client
