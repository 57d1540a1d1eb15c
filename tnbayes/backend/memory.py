"""Refusing jobs that cannot fit, and cutting rows into blocks that do."""

from types import ModuleType

import numpy as np
lazy import psutil

lazy from tnbayes.backend import cgroups

_ALWAYS_FITS = 2**26  # bytes: asking the system would cost more than the job
_BLOCK_VALUES = {"numpy": 2**18, "cupy": 2**25}  # about a core's cache; enough to fill a GPU


def require_memory(n_bytes: float, xp: ModuleType, what: str, cure: str) -> None:
    """Raise `MemoryError` at once if the device of `xp` has less than `n_bytes` free."""
    if n_bytes >= _ALWAYS_FITS and n_bytes > (free := free_bytes(xp)):
        kind, way_out = ("memory", "") if xp is np else ("GPU memory", " Or use the CPU: set_backend('numpy').")
        raise MemoryError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB of {kind}, and {free / 1e9:,.1f} GB are free. {cure}{way_out}"
        )


def free_bytes(xp: ModuleType) -> float:
    """Within a container's limit or, on a GPU, any limit that the user has set on CuPy's pool."""
    if xp is np:
        return min(psutil.virtual_memory().available, cgroups.free_bytes())
    pool = xp.get_default_memory_pool()
    return min(xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes(), (pool.get_limit() or np.inf) - pool.used_bytes())


def row_blocks(n_rows: int, values_per_row: int, xp: ModuleType) -> list[slice]:
    """Slices of the rows whose working arrays have a bounded size."""
    step = max(16, _BLOCK_VALUES[xp.__name__] // values_per_row)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
