"""Checks against CuPy's own wheel and NVRTC. Neither needs a GPU. Where they are not installed, nothing is checked."""

import inspect
from functools import cache, reduce
from importlib import import_module
from importlib.util import find_spec

NAMES = ["cupy", "cupy.linalg", "cupyx", "cupyx.scipy.special", "cupyx.scipy.linalg", "cupy_backends.cuda.libs.nvrtc"]
MODULES = {name: import_module(name) for name in NAMES} if find_spec("cupy") else {}
nvrtc = MODULES.get(NAMES[-1])
HAS_NVRTC = bool(nvrtc and nvrtc.getVersion())


@cache
def check_call(module, path, n_arguments=0, keywords=()):
    """Raise if CuPy lacks a name, such as "ndarray.sum" in "cupy", or if that does not take such arguments."""
    if not MODULES:
        return
    function = reduce(getattr, path.split("."), MODULES[module])
    if isinstance(function, MODULES["cupy"].ufunc):
        assert set(keywords) <= {"out", "dtype", "casting"}, f"{path} is a ufunc, and does not take {keywords}"
    elif n_arguments or keywords:
        try:
            signature = inspect.signature(function)
        except ValueError:  # compiled, with the signature in the first line of its docstring
            assert all(word in function.__doc__ for word in keywords), f"{path} does not take {keywords}"
        else:
            signature.bind_partial(*range(n_arguments), **dict.fromkeys(keywords))


def compile_text(text, options):
    if HAS_NVRTC:
        program = nvrtc.createProgram(text, "kernel.cu", [], [])
        try:
            nvrtc.compileProgram(program, [*options, "-arch=sm_90"])
        except nvrtc.NVRTCError:
            raise AssertionError(nvrtc.getProgramLog(program)) from None
        finally:
            nvrtc.destroyProgram(program)
