"""Numbers, dates and booleans that are held as text.

A reading is one way of writing them, named by its kind and an example. A column is read in a way that fits all of it.
"""

import datetime as dt
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from tnbayes.models.cells import measure

type Reading = tuple[str, str]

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
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}'", "-  ")
_NUMBER = re.compile(r"([-+]?)([$€£¥]?) ?([-+]?)([\d.,][\d., ]*?)([eE][-+]?\d+)? ?([%$€£¥]?)")
_STYLES = {  # the pattern, and what makes it plain
    _PLAIN: (re.compile(r"(\d+|[1-9]\d{0,2}( \d{3})+)(\.\d*)?|\.\d+"), str.maketrans("", "", " ")),
    "1,234.5": (re.compile(r"(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+"), str.maketrans("", "", ",")),
    "1.234,5": (re.compile(r"(\d+|[1-9]\d{0,2}([. ]\d{3})+)(,\d+)?"), str.maketrans(",", ".", ". ")),
}
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: str(month) for month, name in enumerate(_NAMES.split(), 1) for size in (3, 4, None)}
_DATES = {
    style: re.compile(pattern + r"(?:[t ](?P<hour>\d\d?)(?P<rest>:.+))?")
    for style, pattern in {
        "2024-12-31": r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        "31/12/2024": r"(?P<day>\d\d?)([-/.])(?P<month>\d\d?)\2(?P<year>\d{4})",
        "12/31/2024": r"(?P<month>\d\d?)([-/.])(?P<day>\d\d?)\2(?P<year>\d{4})",
        "31 Dec 2024": r"(?P<day>\d\d?)[- ](?P<month>[a-z]+)[- ](?P<year>\d{4})",
        "Dec 31, 2024": r"(?P<month>[a-z]+) (?P<day>\d\d?),? (?P<year>\d{4})",
    }.items()
}
_YEAR = re.compile(r"\b\d{4}[-/.]\d|[-/. ]\d{4}(\b|t)")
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
    for style, pattern in _DATES.items() if not found and _YEAR.search(lower) else ():
        if match := pattern.fullmatch(lower):
            year, month, day, hour, rest = match.group("year", "month", "day", "hour", "rest")
            time = f"T{hour:0>2}{rest.replace(' utc', 'z').upper()}" if hour else ""
            with suppress(ValueError):
                moment = dt.datetime.fromisoformat(f"{year}-{_MONTHS.get(month, month):0>2}-{day:0>2}{time}")
                kind, number = measure(moment)
                found[kind, style] = number
    return found


def resembles_a_value(text: str) -> bool:
    """Whether a reader would take it for a number, with or without a unit, or for a date or a time."""
    return len(text) <= _LONGEST and bool(_RESEMBLES.fullmatch(text) or interpret(text))


def preferred(readings: Collection[Reading], usual: Collection) -> Reading | None:
    """Of several, `usual` goes first, and then the one that Python, pandas and Polars take."""
    return next(iter([r for r in readings if r == usual] or [r for r in readings if r[1].startswith(_PLAIN)]), None)


def common_reading(name: Any, examples: dict[tuple[Reading, ...], str], usual: Collection = ()) -> Reading | None:
    """The reading that fits a whole column, given one of its texts for each set of readings that fits any."""
    common = [reading for reading in next(iter(examples), ()) if all(reading in fitting for fitting in examples)]
    if reading := preferred(common, usual):
        return reading
    if len(common) > 1:
        raise ValueError(
            f"Column {name!r} holds text such as {examples[min(examples, key=len)]!r}, which may be written like "
            f"{common[0][1]} or like {common[1][1]}. Convert it to {common[0][0]}."
        )
    return common[0] if common else None
