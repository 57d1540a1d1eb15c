"""Compiling and launching CUDA kernels, through CuPy."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

_TYPES = {"f4": "float", "f8": "double", "u1": "unsigned char", "i4": "int", "i8": "long long"}


class Program:
    """The kernels of a `.cu` file. `program("name", grid, block, *arguments)` launches one on the current stream.

    A kernel takes an array as a pointer, None as a null one, an int as `Size` and a float as `double`. No kernel adds
    floating-point numbers atomically, so every result repeats to the bit.
    """

    def __init__(self, xp: ModuleType, text: str) -> None:
        module = xp.RawModule(code=text, options=("--std=c++17",))
        module.compile()  # now, and not in the middle of a graph's capture
        self._kernel = cache(module.get_function)

    def __call__(self, name: str, grid: int | tuple[int, ...], block: int, *arguments: Any) -> None:
        self._kernel(name)(grid if isinstance(grid, tuple) else (grid,), (block,), arguments)


@lru_cache(maxsize=256)
def program(xp: ModuleType, module_file: str, preamble: str = "", **constants: Any) -> Program:
    """The `.cu` file beside a module, compiled for some integer constants and dtypes. CuPy caches it on disk."""
    lines = [
        f"typedef {_TYPES[value.str[1:]]} {name};"
        if isinstance(value, np.dtype)
        else f"constexpr int {name} = {value:d};"
        for name, value in constants.items()
    ]
    shared, own = (Path(file).with_suffix(".cu").read_text("utf-8") for file in (__file__, module_file))
    return Program(xp, "\n".join([*lines, shared, preamble, own]))


def blocks(n_items: int, size: int) -> int:
    """How many blocks of a size hold all items."""
    return -(-n_items // size)


def repeat(xp: ModuleType, launches: Sequence[Callable[[], None]], times: int) -> None:
    """Run some launches many times over, as a CUDA graph. They must not allocate, or call a library."""
    with xp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            for launch in launches:
                launch()
        finally:
            graph = stream.end_capture()
    for _ in range(times):
        graph.launch()
