"""What a model remembers of each column: how to turn it into numbers, and how those were distributed."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tnbayes.backend import Array, namespace, to_numpy
from tnbayes.features import Categorical
from tnbayes.models import text
from tnbayes.models.cells import EPOCH, Cells, quantity, read, spelling
from tnbayes.models.tally import MOST, OTHER, Tally

POOLED = "(other)"
_MOST_VALUES = 256  # in the distribution of a column that is not categorical
_FEW = 10  # so many distinct texts can be categories, whatever they look like and however rare they are
_JUDGED = 1000  # texts
_NUMBER = re.compile(r"-?([1-9]\d*|(0|[1-9]\d*)\.\d*[1-9])")  # as a float or an integer is spelt, bar 0


@dataclass(eq=False)
class Column:
    """Numbers are their own codes. A category's code is its place in `labels`, and that of any other comes next.

    Attributes:
        kind: one of `Cells`, "percentages", or "nothing" if every value was missing. Text is never left as such.
        values, shares: the training distribution of the codes, in order, with NaN last.
        is_constant: whether the features were fitted to a single value.
        learns_missing: whether enough values were missing to learn what that means.
        reading: how the column was written, if as text.
    """

    name: Any
    kind: str
    is_categorical: bool = False
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    shares: np.ndarray = field(default_factory=lambda: np.zeros(0))
    labels: list[str] = field(default_factory=list)
    is_ordered: bool = False
    learns_missing: bool = False
    is_constant: bool = False
    reading: tuple[str, ...] = ()

    @cached_property
    def has_missing(self) -> bool:
        return bool(np.isnan(self.values).any())

    def encode(self, values: Any) -> Array:
        """The codes, as float64, of a series, an array or a list."""
        cells = read(self.name, values, as_text=self.kind == "categories")
        if self.kind == "nothing":
            return namespace(cells.values).full(len(cells.values), np.nan)
        if cells.texts is not None:
            codes = self._of_labels if self.kind == "categories" else self._of_texts
            return np.array(codes(cells.texts, cells), np.float64)[cells.values]
        if not self._takes(cells.kind, cells.values) and not namespace(cells.values).isnan(cells.values).all():
            raise self._retyped(cells.kind)
        return cells.values

    def decode(self, codes: Array) -> np.ndarray:
        """The user's values. Categories come as text, and dates with a time zone in UTC."""
        codes = to_numpy(codes)
        if self.kind in ("categories", "booleans"):
            labels = [*self.labels, POOLED] if self.kind == "categories" else [False, True]
            return np.array([*labels, None], object)[np.where(np.isnan(codes), -1, codes).astype(np.intp)]
        if self.kind == "durations" or self.kind.startswith("dates"):
            durations = np.round(codes * 86400e3).astype("m8[ms]")
            return durations if self.kind == "durations" else EPOCH + durations
        return codes

    def is_unknown(self, x: Array) -> Array:
        """Which codes training has taught the model nothing about."""
        is_missing = namespace(x).isnan(x)
        if self.kind == "nothing":
            return ~is_missing
        is_new = self._indicators.places(x) == self._indicators.dim_ - 1 if self.is_categorical else is_missing
        return is_new & ~is_missing if self.learns_missing else is_new

    def is_new(self, x: Array) -> Array:
        """Which codes the features have no function for."""
        if self.is_constant and not self.is_categorical:
            return namespace(x).where(x != x, not self.has_missing, x != float(self.values[0]))
        return self.is_unknown(x) & ~((x != x) & self.has_missing)

    def redistributed(self, tally: Tally) -> Column:
        """With the distribution of other codes, none of them new. What those lack of the old kinds has a share of 0."""
        own, shares = _distribution(tally, self.is_categorical)
        old = self.values if self.is_categorical or self.is_constant else self.values[np.isnan(self.values)]
        if self.is_categorical:  # a code may have come in another precision
            own = np.r_[old[~np.isnan(old)], np.nan][self._indicators.places(own)] if self.kind != "nothing" else own
        values = np.union1d(old, own)
        return replace(self, values=values, shares=np.bincount(values.searchsorted(own), shares, len(values)))

    def quantiles(self, n: int) -> np.ndarray:
        """The middle code of each of n equally likely strata."""
        return _strata(self.values, self.shares, n)

    @cached_property
    def _indicators(self) -> Categorical:
        return Categorical().fit(self.values[~np.isnan(self.values)])

    @cached_property
    def _codes(self) -> dict[str, float]:
        """A file may hold a label in another spelling."""
        return {"": math.nan} | {spelling(label): code for code, label in enumerate(self.labels)}

    @cached_property
    def _codes_by_quantity(self) -> dict[Any, float]:
        return {key: code for code, label in enumerate(self.labels) if (key := quantity(label)) is not None}

    def _code(self, label: str, kind: str) -> float:
        """A value that is not text also matches the label of an equal one."""
        if label in self._codes or kind == "text":
            return self._codes.get(label, len(self.labels))
        return self._codes_by_quantity.get(quantity(label), len(self.labels))

    def _takes(self, kind: str, x: Array) -> bool:
        if (self.kind, kind) == ("booleans", "numbers"):
            return bool(((x == 0) | (x == 1) | (x != x)).all())
        return kind == self.kind or (self.kind, kind) == ("numbers", "booleans")

    def _of_labels(self, texts: list[str], cells: Cells) -> list[float]:
        codes = [self._code(label, kind) for label, (kind, _) in zip(texts, cells.measures, strict=True)]
        # A batch may hold only those categories that look like numbers, and be read as numbers.
        is_foreign = (
            cells.kind not in ("text", "categories") and any(texts) and not any(c < len(self.labels) for c in codes)
        )
        if is_foreign and self.labels and not any(map(_NUMBER.fullmatch, self.labels)):
            raise self._retyped(cells.kind)
        return codes

    def _of_texts(self, texts: list[str], cells: Cells) -> list[float]:
        """Only what is text is read. A number or a time among it counts as it would alone."""
        written = []
        for cell, (kind, number) in zip(texts, cells.measures, strict=True):
            if kind == "text":
                written.append(cell)
            elif kind and not self._takes(kind, np.float64(number)):
                raise self._retyped(repr(cell))
        numbers = self._read(written)
        return [
            numbers.get(cell, math.nan) if kind == "text" else number
            for cell, (kind, number) in zip(texts, cells.measures, strict=True)
        ]

    def _read(self, texts: list[str]) -> dict[str, float]:
        """The number of each text that is not missing. The others in its batch may not change it."""
        numbers = {cell: text.interpret(cell) for cell in texts if not text.is_missing(cell)}
        if not numbers:
            return {}
        examples = {tuple(found): cell for cell, found in reversed(numbers.items())}
        reading = text.common_reading(self.name, examples, self.reading)
        if reading is None or reading[0] != self.kind:
            raise self._retyped(f"text such as {_misfits(list(numbers))}")
        for cell, found in numbers.items():
            if (
                reading != self.reading
                and (own := text.preferred(found, self.reading))
                and found[own] != found[reading]
            ):
                raise ValueError(
                    f"Column {self.name!r} is written like {reading[1]}, but alone its {cell!r} would be read like "
                    f"{own[1]}. Convert it to {self.kind}."
                )
        return {cell: found[reading] for cell, found in numbers.items()}

    def _retyped(self, found: str) -> TypeError:
        return TypeError(f"Column {self.name!r} holds {found}, where {self.kind} are expected. Convert it to those.")


def learn(tally: Tally, most_categories: int, is_coded: bool) -> tuple[Column, np.ndarray]:
    """The column, and a stand-in for it to fit feature maps on. `is_coded` makes categories of its numbers."""
    column = Column(tally.name, tally.kind)
    if tally.is_empty or (tally.kind == "text" and not tally.examples):
        return Column(tally.name, "nothing", True, np.array([np.nan]), np.ones(1)), np.zeros(1)
    if reading := text.common_reading(tally.name, tally.examples):
        column.kind, column.reading, tally = reading[0], reading, tally.as_read(reading)
    elif tally.values.dtype == object:
        _refuse_unread_values(tally)
        column.kind, column.labels, column.is_ordered = "categories", _labels(tally, most_categories), bool(tally.order)
        codes = {"": math.nan} | {label: code for code, label in enumerate(column.labels)}
        tally = tally.encoded(np.array([codes.get(label, len(column.labels)) for label in tally.values], np.float64))
    column.is_categorical = is_coded or column.kind in ("categories", "booleans")
    if column.is_categorical and not tally.is_exact:
        raise ValueError(
            f"Column {tally.name!r} has over {MOST:,} distinct values, too many for Categorical. Pool some."
        )
    column.values, column.shares = _distribution(tally, column.is_categorical)
    n = int(tally.is_present().sum())
    column.learns_missing = bool(tally.counts[n:].sum() >= min(_FEW, tally.counts.sum() / _FEW))
    column.is_constant = n == 1
    return column, tally.stand_in()


def _distribution(tally: Tally, is_categorical: bool) -> tuple[np.ndarray, np.ndarray]:
    values, shares, n = tally.values, tally.weights / tally.weights.sum(), int(tally.is_present().sum())
    if len(values) <= _MOST_VALUES or is_categorical:
        return values, shares
    points, counts = np.unique(_strata(values[:n], shares[:n], _MOST_VALUES - 1), return_counts=True)
    return np.r_[points, values[n:]], np.r_[counts / counts.sum() * shares[:n].sum(), shares[n:]]


def _labels(tally: Tally, most: int) -> list[str]:
    """The categories that are not pooled. Many that occur once are identifiers, from which nothing carries over."""
    is_label = tally.is_present() & (tally.values != OTHER)
    labels, counts = tally.values[is_label], tally.counts[is_label]
    if np.sum(counts == 1) > _FEW:
        labels, counts = labels[counts > 1], counts[counts > 1]
    places = {label: place for place, label in enumerate(tally.order)}
    kept = labels[np.argsort(-counts, kind="stable")[:most]].tolist()
    return sorted(kept, key=lambda label: (places.get(label, 0), label.zfill(20) if label.isdecimal() else label))


def _refuse_unread_values(tally: Tally) -> None:
    if tally.kind != "text":
        return
    texts = [cell for cell in tally.values[:: len(tally.values) // _JUDGED + 1] if not text.is_missing(cell)]
    if sum(map(text.resembles_a_value, texts)) > max(_FEW, len(texts) / 2):
        raise ValueError(
            f"Column {tally.name!r} looks like numbers or dates, but holds text such as "
            f"{_misfits(list(tally.examples.values()))}. Convert it to numbers or dates, with a missing value for what "
            "is unknown. If it holds codes, give it a categorical type."
        )


def _misfits(texts: list[str]) -> str:
    """A text that no reading fits, or else two that none fits both of."""
    examples = {frozenset(text.interpret(cell)): cell for cell in reversed(texts)}
    if frozenset() in examples:
        return repr(examples[frozenset()])
    pairs = (f"{b!r} and {a!r}" for one, a in examples.items() for other, b in examples.items() if not one & other)
    return next(pairs, repr(texts[0]))


def _strata(values: np.ndarray, shares: np.ndarray, n: int) -> np.ndarray:
    below = np.cumsum(shares)
    return values[np.searchsorted(below, (np.arange(n) + 0.4863) / n * below[-1])]  # off the ties that rounding decides
