"""Refusing jobs that cannot fit, and cutting rows into blocks that do."""

from types import ModuleType

import numpy as np

_ALWAYS_FITS = 2**26  # bytes: asking the system would cost more than the job
_BLOCK_VALUES = {"numpy": 2**18, "cupy": 2**25}  # about a core's cache; enough to fill a GPU


def require_memory(n_bytes: float, xp: ModuleType, what: str, cure: str) -> None:
    """Raise `MemoryError` at once if the device of `xp` has less than `n_bytes` free."""
    if n_bytes < _ALWAYS_FITS:
        return
    if xp is np:
        import psutil

        free = psutil.virtual_memory().available
    else:
        free = xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes()
    if n_bytes > free:
        raise MemoryError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB of {'memory' if xp is np else 'GPU memory'}, "
            f"and {free / 1e9:,.1f} GB are free. {cure}"
        )


def row_blocks(n_rows: int, values_per_row: int, xp: ModuleType) -> list[slice]:
    """Slices of the rows whose working arrays have a bounded size."""
    step = max(16, _BLOCK_VALUES[xp.__name__] // values_per_row)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
