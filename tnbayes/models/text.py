"""Numbers, dates and booleans that are held as text.

A reading is one way of writing them, named by its kind and an example. A column is read in a way that fits all of it.
"""

import datetime as dt
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, TypeAlias

from tnbayes.models.cells import measure

Reading: TypeAlias = tuple[str, str]

_MISSING = {
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "missing",
    "\\n",
    "?",
    ".",
    "-",
    "--",
}
_MISSING |= {"\N{EN DASH}", "\N{EM DASH}"}
_PLAIN = "1234.5"
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019'", "-     ")
_NUMBER = re.compile(r"([-+]?)([$€£¥]?) ?([-+]?)([\d.,][\d., ]*?)([eE][-+]?\d+)? ?([%$€£¥]?)")
_STYLES = {  # the pattern, and what makes it plain
    _PLAIN: (re.compile(r"(\d+|[1-9]\d{0,2}( \d{3})+)(\.\d*)?|\.\d+"), str.maketrans("", "", " ")),
    "1,234.5": (re.compile(r"(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+"), str.maketrans("", "", ",")),
    "1.234,5": (re.compile(r"(\d+|[1-9]\d{0,2}([. ]\d{3})+)(,\d+)?"), str.maketrans(",", ".", ". ")),
}
_DATE = re.compile(r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?:[T ](\d\d?)(:.+))?")
_RESEMBLES = re.compile(
    r"[^\w]*[\d.,' ]*\d[^\w]*[^\W\d]{0,5}[^\w]*|(\d{4}|\d\d?)([-/.]\d\d?[-/.]\d{1,4}\b.*|:\d\d\b.*)|\d{4}[-/]\d\d"
    r"|(?=.*\d).*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b\W+(\d\d?\w{0,2}\W+)?\d{2,4}\b.*",
    re.IGNORECASE,
)
_LONGEST = 64  # characters. Longer text is neither, and would only slow the patterns down


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def interpret(text: str) -> dict[Reading, float]:
    """The text's number under each reading that fits it."""
    if (lower := text.lower()) in ("true", "false"):
        return {("booleans", "true"): float(lower == "true")}
    if len(text) > _LONGEST:
        return {}
    found: dict[Reading, float] = {}
    if match := _NUMBER.fullmatch(text.translate(_SIGNS)):
        sign, before, late_sign, digits, exponent, after = match.groups("")
        kind, size = ("percentages", 100) if after == "%" else ("numbers", 1)
        for style, (pattern, to_plain) in _STYLES.items():
            if not (sign and late_sign) and pattern.fullmatch(digits):
                found[kind, style + before + after] = (
                    float(sign + late_sign + digits.translate(to_plain) + exponent) / size
                )
    if match := _DATE.fullmatch(text):
        a, _, b, c, hour, rest = match.groups()
        time = f"T{hour:0>2}{rest.replace(' UTC', 'Z')}" if hour else ""
        orders = {"2024-12-31": (a, b, c)} if len(a) == 4 else {"31/12/2024": (c, b, a), "12/31/2024": (c, a, b)}
        for style, (year, month, day) in orders.items():
            with suppress(ValueError):
                kind, number = measure(dt.datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{time}"))
                found[kind, style] = number
    return found


def resembles_a_value(text: str) -> bool:
    """Whether a reader would take it for a number, with or without a unit, or for a date or a time."""
    return len(text) <= _LONGEST and bool(_RESEMBLES.fullmatch(text) or interpret(text))


def common_reading(name: Any, examples: dict[tuple[Reading, ...], str], usual: Collection = ()) -> Reading | None:
    """The reading that fits a whole column, given one of its texts for each set of readings that fits any.

    Of several, `usual` goes first, and then the one that Python, pandas and Polars take.
    """
    common = [reading for reading in next(iter(examples), ()) if all(reading in fitting for fitting in examples)]
    if preferred := [r for r in common if r == usual] or [r for r in common if r[1].startswith(_PLAIN)]:
        return preferred[0]
    if len(common) > 1:
        raise ValueError(
            f"Column {name!r} holds text such as {examples[min(examples, key=len)]!r}, which may be written like "
            f"{common[0][1]} or like {common[1][1]}. Convert it to {common[0][0]}."
        )
    return common[0] if common else None
