"""Which array library does the work, transfers between devices, and what must behave alike on both."""

from tnbayes.backend.arrays import Array, as_array, as_float, move, namespace, scipy_module, to_numpy
from tnbayes.backend.memory import require_memory, row_blocks
from tnbayes.backend.random import Seed, Stream
from tnbayes.backend.switch import get_backend, run_once, select, set_backend, use_backend

__all__ = [
    "Array",
    "Seed",
    "Stream",
    "as_array",
    "as_float",
    "get_backend",
    "move",
    "namespace",
    "require_memory",
    "row_blocks",
    "run_once",
    "scipy_module",
    "select",
    "set_backend",
    "to_numpy",
    "use_backend",
]
