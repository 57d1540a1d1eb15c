"""Compiled kernels on disk. A file that cannot be read, trusted or written costs a compilation, and nothing more.

Numba's own cache has an index of numbered files for each function. Two processes can give one number to different
signatures, and a short file or a full disk raises an error. Here each signature and target has a file of its own, which
is replaced whole, and holds a checksum and its key.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from tnbayes import archive


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


# Numba notices a change to the function's own file only. A kernel takes in code and constants from all of `kernels`.
_SOURCES = _digest([path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py"))])


class KernelCache(FunctionCache):
    """Raises `RuntimeError` if none of Numba's cache folders can be written."""

    def __init__(self, function: Callable[..., Any], vector_bytes: int) -> None:
        super().__init__(function)
        self._settings = vector_bytes, int(numba.config.OPT), numba.config.BOUNDSCHECK
        libraries = [library.__version__ for library in (llvmlite, numba, np)]
        self._version = _SOURCES, self._impl.locator.get_source_stamp(), libraries

    def _load_overload(self, signature: Any, context: Any) -> Any:
        path, key = self._entry(signature, context.codegen())
        try:
            found, code = archive.read(path, "kernel")
        except OSError, ValueError:
            return None
        return self._impl.rebuild(context, pickle.loads(code)) if found == key else None

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            path, key = self._entry(signature, compiled.codegen)
            code = np.frombuffer(dumps(self._impl.reduce(compiled)), np.uint8)
            with suppress(OSError, ValueError):
                self._impl.locator.ensure_cache_path()
                archive.write(path, "kernel", (key, code))

    def _entry(self, signature: Any, codegen: Any) -> tuple[Path, str]:
        """The file and its key. The file's name leaves out the version, so that a new one replaces the old."""
        name = f"{self._impl.filename_base}.{_digest((self._index_key(signature, codegen), self._settings))}.kernel"
        return Path(self.cache_path, name), _digest((name, self._version))
