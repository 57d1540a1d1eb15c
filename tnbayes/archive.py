"""A tree of plain values and arrays in one file, which is replaced whole or not at all, and whose reading runs no code.

The file holds a prefix (`_PREFIX`), a JSON header with the tree and each array's type and shape, the arrays' bytes one
after another, and the CRC-32 of those. Nothing is compressed, so the file's size bounds what reading it allocates.
"""

import errno
import json
import math
import os
import re
import secrets
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tnbayes.backend import namespace, require_memory, to_numpy

type FilePath = str | os.PathLike[str]

VERSION = 1
_MAGIC = b"\x89tnbayes"
_PREFIX = struct.Struct("<8sIQI")  # the magic, the version, and the header's length and CRC-32
_CHECKSUM = struct.Struct("<I")
_MAX_HEADER = 2**26  # bytes; parsed, it takes up to 30 times that
_MAX_DEPTH = 64
_DTYPE = re.compile(r"[<>|]([biufcSU][1-9]\d*|[mM]8(\[\d*[A-Za-z]+\])?)")  # none that holds pointers or has no size


def write(path: FilePath, kind: str, tree: Any) -> None:
    """Store nested dicts, lists and tuples of None, bool, int, float, str, NumPy scalars and NumPy or CuPy arrays."""
    found: dict[int, tuple[int, Any]] = {}
    encoded = _encode(tree, found, 0)
    arrays = [to_numpy(array) for _, array in found.values()]
    layouts = [(array.dtype.str, array.shape, "F" if array.flags.fnc else "C") for array in arrays]
    header = json.dumps({"kind": kind, "arrays": layouts, "tree": encoded}, separators=(",", ":")).encode()
    if len(header) > _MAX_HEADER:
        raise ValueError(
            f"A file holds at most {_MAX_HEADER >> 20} MiB outside its arrays; this needs {len(header):,}."
        )
    with _replacing(path) as file:
        file.write(_PREFIX.pack(_MAGIC, VERSION, len(header), zlib.crc32(header)) + header)
        checksum = 0
        for data in map(_bytes, arrays):
            file.write(data)
            checksum = zlib.crc32(data, checksum)
        file.write(_CHECKSUM.pack(checksum))


def read(path: FilePath, kind: str) -> Any:
    """The tree that `write` stored under the same `kind`, with its arrays on the host."""
    path = os.fspath(path)
    _require_plain_file(path)
    with open(path, "rb") as file:
        text = _header(file, path)
        with interpreting(path):
            header = json.loads(text)
            found, layouts = header["kind"], header["arrays"]
            n_bytes = sum(_size(*layout) for layout in layouts)
        if n_bytes + _CHECKSUM.size != (left := os.fstat(file.fileno()).st_size - file.tell()):
            raise _damaged(path, f"it declares {n_bytes + _CHECKSUM.size:,} bytes after its header, and has {left:,}")
        if found != kind:
            raise ValueError(f"{path} holds a tnbayes {found!s:.40}, not a {kind}.")
        require_memory(n_bytes, np, f"Reading {path}", "Read it on a larger machine.")
        with interpreting(path):
            arrays, checksum = [np.empty(shape, dtype, order) for dtype, shape, order in layouts], 0
            for data in map(_bytes, arrays):
                file.readinto(data)
                checksum = zlib.crc32(data, checksum)
        if file.read() != _CHECKSUM.pack(checksum):
            raise _damaged(path, "its arrays fail their checksum")
    with interpreting(path):
        return _decode(header["tree"], arrays, 0)


@contextmanager
def interpreting(path: FilePath) -> Iterator[None]:
    """Around making sense of contents that have passed their checksum. What fails there is not damage."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(
            f"{os.fspath(path)} cannot be read, though no checksum fails ({type(error).__name__}: {error!s:.300}). "
            "Unless another program wrote it, the fault is in tnbayes: keep the file, and report this error."
        ) from error


def _damaged(path: str, cause: str) -> ValueError:
    return ValueError(f"{path} is damaged or cut off: {cause}.")


def _header(file: BinaryIO, path: str) -> bytes:
    prefix = file.read(_PREFIX.size)
    if not prefix or not _MAGIC.startswith(prefix[: len(_MAGIC)]):
        raise ValueError(f"{path} is not a tnbayes file{'' if prefix else ': it is empty'}.")
    if len(prefix) == _PREFIX.size:
        _, version, length, checksum = _PREFIX.unpack(prefix)
        if version > VERSION:
            raise ValueError(f"{path} was written by a newer tnbayes, in layout {version}. Upgrade tnbayes to read it.")
        if version == VERSION and length <= _MAX_HEADER and zlib.crc32(header := file.read(length)) == checksum:
            return header
    raise _damaged(path, "its header fails its checksum")


def _size(dtype: str, shape: list[int], order: str) -> int:
    if not _DTYPE.fullmatch(dtype) or len(shape) > 64 or not all(type(n) is int and 0 <= n < 2**48 for n in shape):
        raise ValueError(f"it declares an array of {dtype!s:.20} and shape {shape}")
    return np.dtype(dtype).itemsize * math.prod(shape)


def _bytes(array: np.ndarray) -> memoryview:
    """A view, if the array is contiguous. The order in memory is kept, since the rounding of products depends on it."""
    return array.ravel("F" if array.flags.fnc else "C").view(np.uint8).data


def _encode(node: Any, arrays: dict[int, tuple[int, Any]], depth: int) -> Any:
    """JSON for the node. `arrays` numbers the arrays by their identity, so that one met twice is stored once."""
    kind = type(node)
    if depth > _MAX_DEPTH:
        raise ValueError(f"A file holds at most {_MAX_DEPTH} levels of nesting.")
    if kind is int and abs(node) > 2**53:
        return {"int": hex(node)}
    if node is None or kind in (bool, int, float, str):
        return node
    if kind in (list, tuple):
        items = [_encode(item, arrays, depth + 1) for item in node]
        return items if kind is list else {"tuple": items}
    if kind is dict:
        return {"dict": [[_encode(part, arrays, depth + 1) for part in pair] for pair in node.items()]}
    if kind is np.str_:  # an empty one has no size
        return str(node)
    if kind in (np.memmap, namespace(node).ndarray) or isinstance(node, np.generic):
        if not _DTYPE.fullmatch(node.dtype.str):
            raise TypeError(f"A file cannot hold an array of {node.dtype}.")
        number, _ = arrays.setdefault(id(node), (len(arrays), node))
        return {"scalar" if isinstance(node, np.generic) else "array": number}
    raise TypeError(f"A file cannot hold a {kind.__name__}.")


def _decode(node: Any, arrays: list[np.ndarray], depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError(f"it has more than {_MAX_DEPTH} levels of nesting")
    match node:
        case None | int() | float() | str():
            return node
        case list():
            return [_decode(item, arrays, depth + 1) for item in node]
        case {"dict": list(pairs)}:
            return {_decode(key, arrays, depth + 1): _decode(value, arrays, depth + 1) for key, value in pairs}
        case {"tuple": list(items)}:
            return tuple(_decode(items, arrays, depth))
        case {"array": int(number)}:
            return arrays[number]
        case {"scalar": int(number)}:
            return arrays[number][()]
        case {"int": str(digits)}:
            return int(digits, 16)
    raise ValueError("it holds a value of no known kind")


def _require_plain_file(path: FilePath) -> None:
    """Or none. A pipe would block the reader, and the writer would replace a device."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{os.fspath(path)} is a {'directory' if os.path.isdir(path) else 'stream'}, not a file.")


@contextmanager
def _replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole. Links and permissions count as they do for `open`."""
    _require_plain_file(path)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name:.40}.{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                if not os.access(target, os.W_OK):
                    raise OSError(errno.EACCES, os.strerror(errno.EACCES))
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
