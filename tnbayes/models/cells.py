"""One column as the user holds it, brought to numbers or to text."""

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np

from tnbayes.backend import Array, namespace

EPOCH, DAY = np.datetime64(0, "D"), np.timedelta64(1, "D")
_PLAIN = {float, int, np.float64, type(None)}
_INTERVAL = re.compile(r"[(\[]-?(inf|\d[\d.e+-]*), -?(inf|\d[\d.e+-]*)[)\]]")
_WHOLE_FLOAT = re.compile(r"(?<![\d.])(\d+\.0|\d(\.\d+)?e\+\d\d)(?=[,)\]])")
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_DURATION = re.compile(r"(?:(-?\d{1,8}) days?,? \+?)?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")


class Cells(NamedTuple):
    """Numbers with NaN for missing or, for text and categories, each row's place in `texts`, with "" for missing.

    The kinds are "numbers", "booleans", "dates", "dates with a time zone", "durations", "text" and "categories". Times
    are in days, and dates count them from 1970.
    """

    kind: str
    values: Array
    texts: list[str] | None = None
    order: tuple[str, ...] = ()  # of ordered categories
    measures: Sequence[tuple[str, float]] = ()  # of the value behind each text


def read(name: Any, column: Any, *, as_text: bool = False) -> Cells:
    """`column` is a series, an array or a list. `as_text` spells out whatever it holds, but keeps its kind."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return _of_array(name, column if hasattr(column, "dtype") else np.array(column, object), as_text)
    dtype, native = series.dtype, series.to_native()
    if dtype in (nw.Categorical, nw.Enum):
        order = tuple(map(spelling, getattr(dtype, "categories", ())))
        return _of_categories(name, series)._replace(kind="categories", order=order)
    # As an array, integers with gaps would lose digits, and NumPy has none of 128 bits.
    is_array = dtype.is_numeric() or dtype.is_temporal() or dtype == nw.Boolean or array_kind(native) in "biufMm"
    if as_text or not is_array or dtype in (nw.Int128, nw.UInt128):
        return _of_objects(name, series.to_list(), as_text)
    if getattr(dtype, "time_zone", None):
        naive = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _of_array(name, naive.to_numpy(), False)._replace(kind="dates with a time zone")
    return _of_array(name, series.to_numpy(), False)


def array_kind(column: Any) -> str:
    """NumPy's letter for its type, or "?" if it has none."""
    return getattr(getattr(column, "dtype", None), "kind", "?")


def as_list(array: Array) -> list:
    """Of an array of one axis. What a `StringDType` declares as missing becomes None, even if that is a string."""
    if not hasattr(array.dtype, "na_object"):
        return list(array) if array.dtype.kind in "Mm" else array.tolist()
    marks = {gap} if isinstance(gap := array.dtype.na_object, str) else set()
    return [cell if isinstance(cell, str) and cell not in marks else None for cell in array.tolist()]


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


def spelling(value: Any) -> str:
    """One text for what is the same to a reader: 1 and 1.0, any run of spaces, an accent composed or not."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", " ".join(value.split()))
    else:
        kind, number = measure(value)
        text = "" if not kind else str(int(value) if kind == "numbers" and number.is_integer() else value)
    if _INTERVAL.fullmatch(text):  # beside a missing value, pandas turns (0, 5] into (0.0, 5.0]
        return _WHOLE_FLOAT.sub(lambda end: str(int(Decimal(end[0]))), text)
    return text


def quantity(text: str) -> Decimal | dt.timedelta | None:
    """What equal values' spellings share: "True" and "1", "1.50" and "1.5", "0 days 01:00:00" and "1:00:00"."""
    if match := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return dt.timedelta(days, seconds, minutes=minutes, hours=hours)
    text = {"False": "0", "True": "1"}.get(text, text)
    return Decimal(text) if _DECIMAL.fullmatch(text) else None


def _of_categories(name: Any, series: nw.Series) -> Cells:
    values = getattr(getattr(series.to_native(), "type", None), "value_type", None)
    if getattr(values, "extension_name", "").startswith("pandas."):  # Arrow alone shows intervals as records
        decoded = []
        for chunk in series.to_native().chunks:
            categories = chunk.dictionary.to_pandas().tolist()
            decoded += [None if k is None else categories[k] for k in chunk.indices.to_pylist()]
        return _of_objects(name, decoded, True)
    if series.implementation.is_pandas() and (native := series.to_native()).dtype.name == "category":
        used = native.array.remove_unused_categories()  # its values would change their type beside a missing one
        cells = _of_objects(name, [*used.categories.tolist(), None], True)
        return cells._replace(values=cells.values[used.codes])
    return _of_objects(name, series.to_list(), True)


def _of_array(name: Any, array: Array, as_text: bool) -> Cells:
    if np.ma.isMaskedArray(array) or as_text or array.dtype.kind not in "biufMm":
        return _of_objects(name, as_list(array), as_text)
    if array.dtype.kind in "Mm":
        return Cells("dates", (array - EPOCH) / DAY) if array.dtype.kind == "M" else Cells("durations", array / DAY)
    return Cells("booleans" if array.dtype.kind == "b" else "numbers", namespace(array).asarray(array, np.float64))


def _of_objects(name: Any, values: list, as_text: bool) -> Cells:
    types = set(map(type, values))
    if not as_text and types <= _PLAIN:
        return Cells("numbers", np.array(values, np.float64))
    cure = "Each cell of the argument must be a string, a number, a boolean or a time."
    try:
        distinct = list(dict.fromkeys(values))
    except TypeError as error:
        raise TypeError(f"Column {name!r} holds collections ({error}). {cure}") from None
    measures = [measure(value) for value in distinct]
    kinds = {kind for kind, _ in measures} - {""}
    if "other" in kinds and not as_text:
        value = next(value for value in distinct if measure(value)[0] == "other")
        raise TypeError(
            f"Column {name!r} holds {value!r} ({type(value).__name__}). {cure} "
            "If these are categories, give the column a categorical type."
        )
    kind = "text" if len(kinds) > 1 else next(iter(kinds), "numbers")
    if not as_text and kind != "text":
        return Cells(kind, np.array([number for _, number in measures])[_places(values, distinct)])
    if kinds == {"text"} or types <= _PLAIN | {str}:
        places = _places(values, distinct)
    else:  # equal values may be spelt differently, as True and 1 are, and the first must not speak for the others
        merged = str if as_text else str | Real | Decimal  # in training, equal numbers are one category
        keys = [value if isinstance(value, merged) else (type(value), str(value)) for value in values]
        by_key: dict = {}
        for key, value in zip(keys, values, strict=True):
            by_key.setdefault(key, value)
        places, distinct = _places(keys, by_key), list(by_key.values())
        measures = [measure(value) for value in distinct]
    return Cells(kind, places, [spelling(value) for value in distinct], measures=measures)


def _places(values: list, distinct: Iterable) -> np.ndarray:
    places = {value: place for place, value in enumerate(distinct)}
    return np.fromiter(map(places.__getitem__, values), np.intp, len(values))
