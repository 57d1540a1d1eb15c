"""One column as the user holds it, brought to numbers or to text."""

import datetime as dt
import math
import unicodedata
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np

from tnbayes.backend import Array, namespace

EPOCH, DAY = np.datetime64(0, "D"), np.timedelta64(1, "D")
_PLAIN = {float, int, np.float64, type(None)}


class Cells(NamedTuple):
    """Numbers with NaN for missing or, for text and categories, each row's place in `texts`, with "" for missing.

    The kinds are "numbers", "booleans", "dates", "dates with a time zone", "durations", "text" and "categories". Times
    are in days, and dates count them from 1970.
    """

    kind: str
    values: Array
    texts: list[str] | None = None
    order: tuple[str, ...] = ()  # of ordered categories


def read(name: Any, column: Any, *, as_text: bool = False) -> Cells:
    """`column` is a series, an array or a list. `as_text` spells out whatever it holds, but keeps its kind."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return _of_array(name, column if hasattr(column, "dtype") else np.array(column, object), as_text)
    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        order = tuple(map(_text, getattr(dtype, "categories", ())))
        return _of_objects(name, series.to_list(), True)._replace(kind="categories", order=order)
    # As an array, integers with gaps would lose digits, and NumPy has none of 128 bits.
    if as_text or dtype.is_nested() or dtype in (nw.Int128, nw.UInt128):
        return _of_objects(name, series.to_list(), as_text)
    if getattr(dtype, "time_zone", None):
        naive = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _of_array(name, naive.to_numpy(), False)._replace(kind="dates with a time zone")
    return _of_array(name, series.to_numpy(), False)


def is_missing_value(value: Any) -> bool:
    return value is None or ((value == value) is not True and (value == value) is not np.True_)  # pandas's NA equals NA


def measure(value: Any) -> tuple[str, float]:
    """The kind of one value and its number. A missing value has the kind "", and text has no number."""
    if isinstance(value, str | bytes | UUID):
        return "text", math.nan
    if is_missing_value(value):
        return "", math.nan
    if isinstance(value, bool | np.bool_):
        return "booleans", float(value)
    if isinstance(value, dt.datetime):
        kind = "dates with a time zone" if value.tzinfo else "dates"
        return kind, (value if value.tzinfo else value.replace(tzinfo=dt.UTC)).timestamp() / 86400
    if isinstance(value, dt.date | np.datetime64):
        return "dates", float((np.datetime64(value) - EPOCH) / DAY)
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value, None) - dt.datetime.min
    if isinstance(value, dt.timedelta | np.timedelta64):
        return "durations", float(np.timedelta64(value) / DAY)
    if hasattr(value, "start_time"):  # a period of pandas
        return measure(value.start_time)
    return ("numbers", float(value)) if isinstance(value, Real | Decimal) else ("other", math.nan)


def _of_array(name: Any, array: Array, as_text: bool) -> Cells:
    if np.ma.isMaskedArray(array) or as_text or array.dtype.kind not in "biufMm":
        return _of_objects(name, list(array) if array.dtype.kind in "Mm" else array.tolist(), as_text)
    if array.dtype.kind in "Mm":
        return Cells("dates", (array - EPOCH) / DAY) if array.dtype.kind == "M" else Cells("durations", array / DAY)
    return Cells("booleans" if array.dtype.kind == "b" else "numbers", namespace(array).asarray(array, np.float64))


def _of_objects(name: Any, values: list, as_text: bool) -> Cells:
    if not as_text and set(map(type, values)) <= _PLAIN:
        return Cells("numbers", np.array(values, np.float64))
    cure = "Each cell of the argument must be a string, a number, a boolean or a time."
    try:
        distinct = {value: place for place, value in enumerate(dict.fromkeys(values))}
    except TypeError as error:
        raise TypeError(f"Column {name!r} holds collections ({error}). {cure}") from None
    places = np.fromiter(map(distinct.__getitem__, values), np.intp, len(values))
    measures = [measure(value) for value in distinct]
    kinds = {kind for kind, _ in measures} - {""}
    if "other" in kinds and not as_text:
        value = next(value for value in distinct if measure(value)[0] == "other")
        raise TypeError(f"Column {name!r} holds {value!r} ({type(value).__name__}). {cure}")
    kind = "text" if len(kinds) > 1 else next(iter(kinds), "numbers")
    if as_text or kind == "text":
        return Cells(kind, places, [_text(value) for value in distinct])
    return Cells(kind, np.array([number for _, number in measures])[places])


def _text(value: Any) -> str:
    """One spelling for what is the same to a reader: 1 and 1.0, any run of spaces, an accent composed or not."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return unicodedata.normalize("NFC", " ".join(value.split()))
    kind, number = measure(value)
    return "" if not kind else str(int(value) if kind == "numbers" and number.is_integer() else value)
