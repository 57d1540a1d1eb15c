"""A column's distinct values and their counts, in a bounded size. The tallies of parts of a table merge."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.switch import for_sorting
from tnbayes.models.cells import Cells
from tnbayes.models.text import Reading, interpret, is_missing

MOST = 2**17  # distinct values
OTHER = " "  # stands for the texts beyond those. No cell is spelt so


@dataclass(eq=False)
class Tally:
    """Sorted numbers with NaN last, or sorted texts. Of too many, it keeps quantiles, or the most frequent."""

    name: Any
    kind: str
    values: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    is_exact: bool = True
    order: tuple[str, ...] = ()
    readings: dict[Reading, Tally] = field(default_factory=dict)  # of the texts that each fits
    examples: dict[tuple[Reading, ...], str] = field(default_factory=dict)  # as `text.common_reading` takes them

    @classmethod
    def of(cls, name: Any, cells: Cells, weights: np.ndarray | None = None) -> Self:
        """Rows of weight 0 are left out."""
        values = cells.values
        if weights is not None and not weights.all():
            values, weights = values[move(weights > 0, namespace(values))], weights[weights > 0]
        if cells.texts is None:
            return cls(name, cells.kind, *_group_numbers(for_sorting(values), None, weights))
        counts, sums = (np.bincount(values, by, len(cells.texts)) for by in (None, weights))
        texts, counts, sums = (part[counts > 0] for part in (np.array(cells.texts, object), counts, sums))
        tally = cls(name, cells.kind, *_group_texts(texts, counts, sums), cells.order)
        if cells.kind == "text":
            found: dict[Reading, dict[int, float]] = defaultdict(dict)
            for place, text in enumerate(texts.tolist()):
                if not is_missing(text):
                    tally.examples.setdefault(tuple(numbers := interpret(text)), text)
                    for reading, number in numbers.items():
                        found[reading][place] = number
            for reading, by_place in found.items():
                places, x = np.fromiter(by_place, np.intp), np.fromiter(by_place.values(), float)
                tally.readings[reading] = cls(name, reading[0], *_group_numbers(x, counts[places], sums[places]))
        return tally

    @property
    def is_empty(self) -> bool:
        return not self.is_present().any()

    def is_present(self) -> np.ndarray:
        return self.values != "" if self.values.dtype == object else ~np.isnan(self.values)

    def merge(self, other: Tally) -> Tally:
        if self.is_empty and not other.is_empty:
            return other.merge(self)
        is_text = self.values.dtype == object
        if other.is_empty:  # its type was a guess
            other = replace(other, values=np.full(len(other.values), "" if is_text else np.nan, self.values.dtype))
        elif other.kind != self.kind:
            raise TypeError(
                f"Column {self.name!r} holds {self.kind} in some rows and {other.kind} in others. Give it one type."
            )
        parts = (np.concatenate([getattr(t, part) for t in (self, other)]) for part in ("values", "counts", "weights"))
        values, counts, weights, is_exact = (_group_texts if is_text else _group_numbers)(*parts)
        readings = self.readings | other.readings
        readings |= {r: tally.merge(other.readings[r]) for r, tally in self.readings.items() if r in other.readings}
        is_exact, order = is_exact and self.is_exact and other.is_exact, tuple(dict.fromkeys(self.order + other.order))
        examples = self.examples | {key: text for key, text in other.examples.items() if key not in self.examples}
        return Tally(self.name, self.kind, values, counts, weights, is_exact, order, readings, examples)

    __add__ = merge

    def encoded(self, numbers: np.ndarray) -> Tally:
        """With these numbers in the place of its values."""
        return Tally(self.name, self.kind, *_group_numbers(numbers, self.counts, self.weights))

    def as_read(self, reading: Reading) -> Tally:
        """The numbers of a column of text that the reading fits. What it has not counted is missing."""
        numbers = self.readings[reading]
        if not (n_missing := self.counts.sum() - numbers.counts.sum()):
            return numbers
        weight = max(self.weights.sum() - numbers.weights.sum(), 0)
        return numbers.merge(Tally(self.name, "", np.array([np.nan]), np.array([n_missing]), np.array([weight])))

    def stand_in(self) -> np.ndarray:
        """The column's numbers, sorted and without the missing ones. Of a long column, each comes fewer times."""
        values, counts = (part[self.is_present()] for part in (self.values, self.counts))
        if (total := counts.sum()) > MOST:
            counts = np.maximum(np.round(counts * (MOST / total)), 1)
        return np.repeat(values, counts.astype(np.intp))


def _group_numbers(x: Array, counts: np.ndarray | None, weights: np.ndarray | None) -> tuple[Any, Any, Any, bool]:
    """None is 1 for each, which spares the slow `argsort`. Only the groups leave the device."""
    xp = namespace(x)
    if n_missing := int((is_missing := xp.isnan(x)).sum()):  # set apart, since sorts differ in where they put NaN
        gaps: Any = None if weights is None else to_numpy(is_missing)
        *groups, is_exact = _group_numbers(x[~is_missing], *(p if p is None else p[~gaps] for p in (counts, weights)))
        count, weight = (n_missing if part is None else part[gaps].sum() for part in (counts, weights))
        return np.append(groups[0], np.nan), np.append(groups[1], count), np.append(groups[2], weight), is_exact
    if weights is None:
        x = xp.sort(x)
    else:
        x = x[order := xp.argsort(x)]
        counts, weights = (None if part is None else part[to_numpy(order)] for part in (counts, weights))
    is_new = xp.ones(len(x), dtype=bool)
    is_new[1:] = x[1:] != x[:-1]
    starts = xp.flatnonzero(is_new)
    if not (is_exact := len(starts) <= MOST):
        ranks = starts if counts is None else (np.cumsum(counts) - counts)[starts]
        steps = ranks * (MOST - 3) // ranks[-1]
        is_kept = xp.concatenate([is_new[:1], steps[2:] > steps[1:-1], is_new[:1]])  # and the extremes
        starts = starts[is_kept]
    values, starts = to_numpy(x[starts]), to_numpy(starts)
    counts = np.diff(starts, append=len(x)) if counts is None else np.add.reduceat(counts, starts)
    return values, counts, 1.0 * counts if weights is None else np.add.reduceat(weights, starts), is_exact


def _group_texts(texts: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> tuple[Any, Any, Any, bool]:
    places = {text: place for place, text in enumerate(sorted(set(texts.tolist())))}
    inverse = np.fromiter(map(places.__getitem__, texts.tolist()), np.intp, len(texts))
    texts, counts, weights = np.array(list(places), object), *(np.bincount(inverse, by) for by in (counts, weights))
    if len(texts) <= MOST:
        return texts, counts.astype(np.intp), weights, True
    rare = np.argsort(-counts, kind="stable")[MOST - 2 :]
    texts[rare[texts[rare] != ""]] = OTHER
    return *_group_texts(texts, counts, weights)[:3], False
