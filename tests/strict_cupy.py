"""A stand-in for CuPy that computes with NumPy, refuses what CuPy refuses, and counts transfers and synchronisations.

Every name and keyword is checked against CuPy's wheel, where that is installed.
It shows that code keeps host and device arrays apart. It proves nothing about speed, or about a real GPU.
"""

import contextlib
import operator
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special

from tests import cuda_on_cpu, real_cupy

counts = Counter()  # "upload", "download" and "sync"; a download synchronises too

MISSING = {"errstate", "ma", "einsum_path", "multi_dot", "svdvals", "vector_norm", "cho_solve", "cho_factor", "random"}
MISSING |= {"solve_banded", "cholesky_banded", "ndtri_exp", "stdtr", "stdtrit", "vecdot", "matvec"}
SYNCHRONISING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "nanmin", "nanmax", "item", "tolist"}
_linalg_raises = False


def unwrap(value):
    if isinstance(value, ndarray):
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return tuple(map(wrap, value)) if isinstance(value, tuple | list) else value


def on_device(function, name="", module=None):
    def call(*args, **kwargs):
        assert not cuda_on_cpu.captured, "a graph holds kernels only"
        if module:
            is_method = module == "ndarray"
            place = ("cupy", f"ndarray.{name}") if is_method else (module, name)
            real_cupy.check_call(*place, len(args) + is_method, tuple(kwargs))
        if name in SYNCHRONISING or (name == "where" and len(args) == 1):
            counts["sync"] += 1
        with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
            result = function(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
        if name in ("empty", "empty_like") and result.dtype.kind in "fc":
            result.fill(np.nan)
        return result if name in ("item", "tolist") else wrap(result)

    return call


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data):
        self._data = data

    def __getattr__(self, name):
        if name.startswith("_") or name in ("ctypes", "tobytes"):
            raise AttributeError(name)
        value = getattr(self._data, name)
        real_cupy.check_call("cupy", f"ndarray.{name}")
        return on_device(value, name, "ndarray") if callable(value) else wrap(value)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    @property
    def data(self):
        return SimpleNamespace(ptr=self._data.ctypes.data)

    def get(self):
        counts.update(["download", "sync"])
        return self._data.copy()

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return map(wrap, self._data)

    def __getitem__(self, index):
        return wrap(self._data[_index(index)])

    def __setitem__(self, index, value):
        index = _index(index)
        if any(isinstance(part, np.ndarray) for part in index):
            targets = np.arange(self._data.size).reshape(self._data.shape)[index]
            assert np.unique(targets).size == np.size(targets), "assignment to repeated indices is undefined"
        self._data[index] = unwrap(value)


def _index(index):
    parts = unwrap(index if isinstance(index, tuple) else (index,))
    counts["sync"] += any(isinstance(part, np.ndarray) and part.dtype == bool for part in parts)
    return parts


def _synchronising(convert):
    def method(self):
        counts["sync"] += 1
        return convert(self._data)

    return method


for _convert in (float, int, bool, complex):
    setattr(ndarray, f"__{_convert.__name__}__", _synchronising(_convert))
for _name in ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(ndarray, f"__{_name}__", on_device(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "rshift"):
    _operation = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", on_device(_operation))
    setattr(ndarray, f"__r{_name}__", on_device(lambda a, b, operation=_operation: operation(b, a)))
    setattr(ndarray, f"__i{_name}__", on_device(getattr(operator, f"__i{_name}__")))


def asarray(value, dtype=None):
    if isinstance(value, ndarray):
        return wrap(np.asarray(value._data, dtype))
    counts["upload"] += 1
    data = np.array(value, dtype)
    if data.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {data.dtype}")
    return wrap(data)


def _cholesky(matrix):
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        if _linalg_raises:
            raise
        return np.full_like(matrix, np.nan)
    finally:
        counts["sync"] += _linalg_raises


def _solve(matrix, right):
    if matrix.shape[:-1] != right.shape[: matrix.ndim - 1]:
        raise ValueError("cupy.linalg.solve does not broadcast")
    return np.linalg.solve(matrix, right)


@contextlib.contextmanager
def _errstate(*, linalg):
    global _linalg_raises
    before, _linalg_raises = _linalg_raises, linalg == "raise"
    try:
        yield
    finally:
        _linalg_raises = before


def _module(name, source=None, **members):
    def look_up(attribute):
        if attribute.startswith("_") or attribute in MISSING:
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        value = getattr(source, attribute)
        real_cupy.check_call(name, attribute)
        return on_device(value, attribute, name) if callable(value) and not isinstance(value, type) else value

    module = ModuleType(name)
    vars(module).update(members, __getattr__=look_up)
    return module


_runtime = SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (8 * 2**30, 8 * 2**30))
MODULES = {
    module.__name__: module
    for module in [
        _module(
            "cupy",
            np,
            ndarray=ndarray,
            asarray=asarray,
            linalg=_module("cupy.linalg", np.linalg, cholesky=on_device(_cholesky), solve=on_device(_solve)),
            RawModule=cuda_on_cpu.RawModule,
            cuda=SimpleNamespace(
                runtime=_runtime, Stream=cuda_on_cpu.Stream, cublas=cuda_on_cpu.CUBLAS, get_cublas_handle=int
            ),
            get_default_memory_pool=lambda: SimpleNamespace(free_bytes=int, used_bytes=int, get_limit=int),
        ),
        _module("cupyx", errstate=_errstate),
        _module("cupyx.scipy.special", scipy.special),
        _module("cupyx.scipy.linalg", scipy.linalg),
    ]
}
