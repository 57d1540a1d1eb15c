"""Tests that take `xp` run on NumPy, on the strict stand-in for CuPy, and on CuPy itself where there is a GPU."""

import sys
from importlib import import_module

import pytest
from opt_einsum.backends import dispatch

import tnbayes as tb
from tests import strict_cupy


def has_gpu():
    try:
        with tb.use_backend("cupy"):
            return True
    except RuntimeError:
        return False


@pytest.fixture
def strict(monkeypatch):
    """The stand-in, installed as `cupy`."""
    for name, module in strict_cupy.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    # opt_einsum remembers functions by the name of their module.
    monkeypatch.setattr(dispatch, "_cached_funcs", dict(dispatch._cached_funcs))
    strict_cupy.counts.clear()
    return strict_cupy.MODULES["cupy"]


@pytest.fixture(params=["numpy", "strict", *["cupy"] * has_gpu()])
def xp(request):
    module = request.getfixturevalue("strict") if request.param == "strict" else import_module(request.param)
    with tb.use_backend(module.__name__):
        yield module
