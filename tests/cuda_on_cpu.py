"""The stand-in's `RawModule`, graphs and cuBLAS. A kernel's text is compiled as C++ and run on the CPU.

Where CuPy and NVRTC are installed, with or without a GPU, NVRTC must accept the text too.
"""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests import real_cupy

COMPILER = shutil.which("g++")
HEADER = Path(__file__).with_suffix(".h").read_text("utf-8")
captured = []  # the launches of the graph that is being captured, if any


class RawModule:
    folder = None  # for compiled texts; conftest.py sets it

    def __init__(self, *, code, options):
        self._code, self._options = code, options

    def compile(self):
        names = re.findall(r"^KERNEL\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", self._code, re.M)
        text = "\n".join([HEADER, self._code, *(f"EXPORT({name})" for name in names)])
        library = self.folder / f"{hashlib.sha1(f'{text}{real_cupy.HAS_NVRTC}'.encode()).hexdigest()}.so"
        if not library.exists():
            real_cupy.compile_text(self._code, self._options)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                flags = ["-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "-fno-strict-aliasing"]
                subprocess.run([COMPILER, *flags, "-xc++", "-", "-o", f"{scratch}/a"], input=text.encode(), check=True)
                os.replace(f"{scratch}/a", library)
        self._library = ctypes.PyDLL(str(library))  # which keeps the GIL: the fibres are shared

    def get_function(self, name):
        codes, run = ctypes.create_string_buffer(1024), getattr(self._library, f"launch_{name}")
        getattr(self._library, f"describe_{name}")(codes)
        run.restype = ctypes.c_bool

        def launch(grid, block, arguments):
            shape = (*grid, 1, 1)[:3] + block
            assert all(
                type(n) is int and 0 < n < top for n, top in zip(shape, (2**31, 2**16, 2**16, 1025), strict=True)
            )
            assert block[0] % 32 == 0
            packed = b"".join(_pack(name, *pair) for pair in zip(arguments, codes.value.decode().split(), strict=True))

            def now(alive=arguments):
                assert run((ctypes.c_uint * 4)(*shape), packed), f"{name} shuffles with a part of a warp"

            (captured[-1].append if captured else lambda call: call())(now)

        return launch


def _pack(name, argument, code):
    if code.startswith("*"):
        if argument is None:
            return bytes(8)
        data = argument._data
        assert (data.flags.c_contiguous, data.dtype) == (True, code[1:]), f"{name} takes {code}, got {data.dtype}"
        return np.uint64(data.ctypes.data).tobytes()
    assert type(argument) in (int, float) or isinstance(argument, np.generic)
    assert np.asarray(argument).dtype == code, f"{name} takes {code}, got {argument!r}"
    return np.asarray(argument).tobytes()


class Stream:
    def __init__(self, *, non_blocking):
        assert non_blocking

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def begin_capture(self):
        captured.append([])

    def end_capture(self):
        launches = captured.pop()
        return SimpleNamespace(launch=lambda: [launch() for launch in launches])


def _gemm(dtype, handle, turn_a, turn_b, m, n, k, alpha, a, lda, a_step, b, ldb, b_step, beta, c, ldc, c_step, count):
    def read(address, rows, columns, leading, step, is_turned=False):
        rows, columns = (columns, rows) if is_turned else (rows, columns)
        assert leading >= rows
        first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)
        strides = np.multiply((step, 1, leading), dtype.itemsize)
        matrices = np.lib.stride_tricks.as_strided(first, (count, rows, columns), strides)
        return matrices.mT if is_turned else matrices

    assert not captured
    assert [read(scalar, 1, 1, 1, 0)[0, 0, 0] for scalar in (alpha, beta)] == [1, 0]
    with np.errstate(all="ignore"):
        read(c, m, n, ldc, c_step)[...] = read(a, m, k, lda, a_step, turn_a) @ read(b, k, n, ldb, b_step, turn_b)


CUBLAS = SimpleNamespace(
    **{f"{name}gemmStridedBatched": partial(_gemm, np.dtype(code)) for name, code in zip("sdcz", "fdFD", strict=True)}
)
