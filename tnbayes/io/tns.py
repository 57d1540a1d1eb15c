"""FROSTT's text format for sparse tensors: a line for each entry, with its one-based indices and then its value."""

import gzip
import os
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np
lazy from scipy.sparse import coo_array

from tnbayes import checks

_load = partial(np.loadtxt, ndmin=2, quotechar='"')


def read_tns(path: str | os.PathLike[str], *, shape: Sequence[int] | None = None) -> Any:
    """A `.tns` or `.tns.gz` file, as a `scipy.sparse.coo_array` of float64.

    Spaces or tabs separate the fields, and `#` starts a comment. `shape` defaults to the largest index of each mode.
    Lines that repeat a cell add up.
    """
    path = os.fspath(path)
    try:
        return _read(path, shape)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from None


def _read(path: str, shape: Sequence[int] | None) -> Any:
    first = next(_entries(path), None)
    if first is None:
        raise ValueError(f"{path} holds no entries.")
    width = len(first[1].partition("#")[0].split())
    try:
        with _open(path) as file:
            table = _load(file)
    except ValueError:
        raise ValueError(_first_fault(path, width)) from None
    if width < 3:
        raise ValueError(_message(path, *first, "an entry needs two indices or more, and then a value"))
    indices = table[:, :-1].T
    limits = [2**53] * (width - 1) if shape is None else [checks.integer("each size in shape", size) for size in shape]
    if len(limits) != width - 1:
        raise ValueError(f"shape has {len(limits)} modes, but the entries of {path} have {width - 1} indices.")
    for is_wrong, rule in (
        (indices != np.floor(indices), "indices must be whole numbers"),
        (indices < 1, "indices count from 1"),
        (indices > np.array(limits)[:, None], f"an index is too large{'' if shape is None else f' for shape {shape}'}"),
    ):
        if is_wrong.any():
            raise ValueError(
                _message(path, *next(islice(_entries(path), int(is_wrong.any(axis=0).argmax()), None)), rule)
            )
    sizes = tuple(int(size) for size in (indices.max(axis=1) if shape is None else limits))
    return coo_array((table[:, -1].copy(), tuple(index.astype(np.int64) - 1 for index in indices)), shape=sizes)


def _open(path: str) -> IO[str]:
    """Bytes that are not UTF-8 do no harm in a comment, and elsewhere they are no number."""
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    return opener(path, "rt", encoding="utf-8-sig", errors="replace")


def _entries(path: str) -> Iterator[tuple[int, str]]:
    """The lines that hold an entry, with their numbers."""
    with _open(path) as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if line.partition("#")[0].strip())


def _first_fault(path: str, width: int) -> str:
    """What NumPy could not read, by the file's own line numbers."""
    entries = _entries(path)
    while block := list(islice(entries, 4096)):
        if not _is_readable([line for _, line in block], width):
            number, line = next(e for e in block if e[1].count('"') % 2 or not _is_readable([e[1]], width))
            if line.count('"') % 2:
                return _message(path, number, line, "its quote is not closed")
            if "\0" in line or "\ufffd" in line:
                return f"{path}, line {number}: this is not UTF-8 text. A compressed file's name must end in .gz."
            if _is_readable([line], len(line.partition("#")[0].split())):
                return _message(path, number, line, f"the lines before it have {width} fields")
            return _message(path, number, line, "fields must be plain numbers, with spaces or tabs between them")
    return f"{path} could not be read as a table of numbers."


def _is_readable(lines: list[str], width: int) -> bool:
    try:
        return _load(lines).shape[1] == width
    except ValueError:
        return False


def _message(path: str, number: int, line: str, rule: str) -> str:
    return f"{path}, line {number}, reads {line.strip()[:80]!r}, but {rule}."
