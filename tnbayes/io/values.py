"""Values that an archive does not hold as they are: labels, types, random generators and padded arrays."""

import math
import os
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas

from tnbayes.backend import require_memory

_PADDED_TYPES, _LEAST_PADDED = (np.float32, np.float64, np.complex128), 2**12  # values
_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
_PANDAS: dict[str, Callable[[Any], dict[str, Any]]] = {  # the arguments that make each of its labels again
    "Interval": lambda label: {"left": label.left, "right": label.right, "closed": label.closed},
    "Period": lambda label: {"ordinal": label.ordinal, "freq": label.freqstr},
    "Timedelta": lambda label: {"value": label.to_timedelta64()},
    "Timestamp": lambda label: {"ts_input": label.isoformat()},
}


def taken_apart(value: Any) -> tuple[str, Any] | None:
    """The key in `BUILDERS` of a value, and what to give that; or None, if it has none."""
    if type(value).__module__.partition(".")[0] == "pandas":
        name = type(value).__name__
        return ("pandas", (name, *_PANDAS[name](value).items())) if name in _PANDAS else None
    match value:
        case np.ndarray() if value.dtype.kind in "OT":
            return "objects", (value.shape, value.ravel().tolist())
        case np.ndarray():
            return _without_zeros(value)
        case np.dtype() if value.kind in "biufc":
            return "dtype", value.name
        case type() if issubclass(value, np.number) or value is float:
            return "type", np.dtype(value).name
        case str():
            return "str", str.__str__(value)  # of an Enum too
        case bytes():
            return "bytes", value.hex()
        case complex():
            return "complex", (value.real, value.imag)
        case Decimal():
            return "decimal", str(value)
        case datetime() | date() | time():
            return next(t for t in (datetime, date, time) if isinstance(value, t)).__name__, value.isoformat()
        case timedelta():
            return "timedelta", (value.days, value.seconds, value.microseconds)
        case os.PathLike():
            return "path", os.fspath(value)
        case np.random.SeedSequence():
            return "SeedSequence", value.state
        case np.random.BitGenerator() if type(value).__name__ in _GENERATORS:
            return "BitGenerator", value.state
        case np.random.Generator():
            return "Generator", value.bit_generator
        case np.random.RandomState():
            return "RandomState", value.get_state(legacy=False)
    return None


def _without_zeros(array: np.ndarray) -> tuple[str, Any] | None:
    """Fits pad their factors with zeros, to the widest column and the largest rank. A bit stands for each of those."""
    if array.dtype not in _PADDED_TYPES or array.size < _LEAST_PADDED or not array.flags.c_contiguous:
        return None
    words = array.reshape(-1).view(np.uint32 if array.itemsize == 4 else np.uint64)  # so that -0.0 is kept
    if np.count_nonzero(words) > 0.9 * len(words):
        return None
    is_kept = words != 0
    return "padded", (array.dtype, array.shape, np.packbits(is_kept), words[is_kept])


def _padded(dtype: np.dtype, shape: tuple[int, ...], bits: np.ndarray, kept: np.ndarray) -> np.ndarray:
    n_bytes = math.prod(map(int, shape)) * dtype.itemsize
    if kept.dtype.kind != "u" or bits.shape != (-(-(n_words := n_bytes // kept.itemsize) // 8),):
        raise ValueError(f"it declares an array of shape {shape}, and has too few or too many values")
    require_memory(n_bytes + n_words, np, "Loading this file", "Load it on a larger machine.")
    words = np.zeros(n_words, kept.dtype)
    words[np.unpackbits(bits, count=n_words).view(bool)] = kept
    return words.view(dtype).reshape(shape)


def _dtype(name: str) -> np.dtype:
    if (dtype := np.dtype(name)).kind not in "biufc":
        raise ValueError(f"it declares the type {name}")
    return dtype


def _pandas_label(name: str, *arguments: tuple[str, Any]) -> Any:
    if name not in _PANDAS:
        raise ValueError(f"it declares a label of type {name}")
    return getattr(pandas, name)(**dict(arguments))


def _seed_sequence(state: Mapping[str, Any]) -> np.random.SeedSequence:
    if state["pool_size"] > 2**10:
        raise ValueError(f"it declares a seed of {state['pool_size']} words")
    return np.random.SeedSequence(**state)


def _in_state(state: Mapping[str, Any], is_legacy: bool = False) -> Any:
    """NumPy does not check the position in a generator's buffer."""
    name, position = state["bit_generator"], min(state["state"].get("pos", 0), state.get("buffer_pos", 0))
    if name not in _GENERATORS or position < 0 or state["state"].get("pos", 0) > 624:
        raise ValueError("it holds an impossible random generator")
    generator = getattr(np.random, name)(0)
    if is_legacy:
        (generator := np.random.RandomState(generator)).set_state(dict(state))
    else:
        generator.state = state
    return generator


BUILDERS: dict[str, Callable[[Any], Any]] = {
    "objects": lambda parts: np.fromiter(parts[1], object).reshape(parts[0]),
    "pandas": lambda parts: _pandas_label(*parts),
    "padded": lambda parts: _padded(*parts),
    "dtype": _dtype,
    "type": lambda name: _dtype(name).type,
    "str": str,
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "path": Path,
    "SeedSequence": _seed_sequence,
    "BitGenerator": _in_state,
    "Generator": lambda generator: np.random.Generator(generator),  # NumPy loads that module on first use
    "RandomState": lambda state: _in_state(state, is_legacy=True),
}
