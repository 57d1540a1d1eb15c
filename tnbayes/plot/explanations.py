"""Pictures of what the columns do."""

from typing import Any

import numpy as np

from tnbayes.plot.axes import (
    MOST_LABELS,
    PLAIN,
    as_text,
    axes,
    chosen_output,
    column_name,
    draw_intervals,
    label_ticks,
    one_row,
    place,
)
lazy from tnbayes.models.explained import pair_points

_MOST_BARS = 20


def effect(model: Any, column: Any, *, coverage: float = 0.95, output: Any = None, ax: Any = None) -> Any:
    """A column's effect with its credible interval: a curve, or a point for each of the 30 commonest categories."""
    chosen = chosen_output(model, output)
    result, ax = model.effect([column], coverage=coverage), axes(ax)
    (own,), parts = _columns(model, result), [chosen.of(part) for part in result[2:]]
    shown = _shown(own, own.values)
    values, lower, upper = _taken(parts, shown)
    if own.is_categorical:
        order = np.arange(len(values)) if own.is_ordered else np.argsort(values)
        positions = label_ticks(ax.yaxis, result.points[0][shown][order])
        ax.plot(values[order], positions, "o")
        draw_intervals(ax, positions, *_taken([lower, upper], order))
        ax.set_ylabel(column_name(own) + _note(len(shown), len(own.values), "commonest"), **PLAIN)
    else:
        positions = place(ax.xaxis, own, own.values[shown])
        (line,) = ax.plot(positions, values, marker="o" * (len(values) <= MOST_LABELS), markersize=4)
        if lower is not None:
            ax.fill_between(positions, lower, upper, color=line.get_color(), alpha=0.25, linewidth=0)
        if len(shown) < len(own.values):
            missing, *bounds = _taken(parts, -1)
            ax.legend([ax.axhline(missing, color="C1", linestyle="--")], ["missing"])
            if lower is not None:
                ax.axhspan(*bounds, color="C1", alpha=0.15, linewidth=0)
    (ax.axvline if own.is_categorical else ax.axhline)(0, color="grey", linewidth=0.8, zorder=0)
    (ax.xaxis if own.is_categorical else ax.yaxis).set_label_text(f"effect on {chosen.name}", **PLAIN)
    return ax


def interaction(model: Any, columns: Any, *, coverage: float = 0.95, output: Any = None, ax: Any = None) -> Any:
    """What two columns add beyond their own effects. It is hatched where the credible interval includes 0."""
    chosen = chosen_output(model, output)
    result = model.effect(columns, coverage=coverage)
    if len(result.columns) != 2:
        raise ValueError(f"columns must be a list of two, got {columns!r}. For one, use plot.effect.")
    ax, positions, shown = axes(ax), [], []
    for axis, own in zip((ax.xaxis, ax.yaxis), _columns(model, result), strict=True):
        grid = pair_points(own)
        shown.append(_shown(own, grid))
        positions.append(_edges(place(axis, own, grid[shown[-1]])))
    values, lower, upper = _taken([chosen.of(part) for part in result[2:]], np.ix_(*shown))
    size = np.abs(values).max() or 1
    mesh = ax.pcolormesh(*positions, values.T, cmap="RdBu_r", vmin=-size, vmax=size)
    if lower is not None:
        doubtful = np.ma.masked_where((lower > 0) | (upper < 0), values)
        ax.pcolor(*positions, doubtful.T, hatch="///", facecolor="none", edgecolor="0.7", linewidth=0)
    ax.figure.colorbar(mesh, ax=ax).set_label(f"interaction's effect on {chosen.name}", **PLAIN)
    return ax


def importances(model: Any, *, coverage: float = 0.95, output: Any = None, ax: Any = None) -> Any:
    """The total and main Sobol indices of the 20 most important columns, with their credible intervals."""
    chosen = chosen_output(model, output)
    indices, ax = model.sobol_indices(coverage=coverage), axes(ax)
    order = np.argsort(chosen.of(indices.total.values))[-_MOST_BARS:]
    positions = label_ticks(ax.yaxis, [column_name(model._columns[p]) for p in order])
    for shares, shift, label in ((indices.total, 0.2, "with its interactions"), (indices.main, -0.2, "alone")):
        values, lower, upper = _taken([chosen.of(part) for part in shares], order)
        ax.barh(positions + shift, values, 0.4, label=label)
        draw_intervals(ax, positions + shift, lower, upper)
    ax.set_xlabel(f"share of the explained variance of {chosen.name}", **PLAIN)
    ax.set_ylabel(_note(len(order), len(indices.columns), "largest").strip(", "))
    ax.legend(loc="lower right")
    return ax


def shapley(model: Any, X: Any, *, coverage: float = 0.95, output: Any = None, ax: Any = None) -> Any:
    """The 20 largest Shapley values of a table of one row, with their credible intervals."""
    chosen, x = chosen_output(model, output), one_row(model, X)
    result, ax = model.shapley_values(X, coverage=coverage), axes(ax)
    parts, base = _taken([chosen.of(part) for part in result[2:]], 0), float(chosen.of(result.base))
    order = np.argsort(np.abs(parts[0]))[-_MOST_BARS:]
    values, lower, upper = _taken(parts, order)
    labels = [
        f"{column_name(own)} = {'unknown' if own.is_unknown(code)[0] else as_text(own.decode(code)[0])}"
        for own, code in ((model._columns[p], x[:, p].astype(np.float64)) for p in order)
    ]
    positions = label_ticks(ax.yaxis, labels)
    ax.barh(positions, values, color=np.where(values > 0, "C3", "C0"))
    draw_intervals(ax, positions, lower, upper)
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set_xlabel(f"{chosen.name}: from {base:.4g} on average to {base + parts[0].sum():.4g}", **PLAIN)
    ax.set_ylabel(_note(len(order), x.shape[1], "largest").strip(", "))
    return ax


def _columns(model: Any, result: Any) -> list:
    by_name = {column.name: column for column in model._columns}
    return [by_name[name] for name in result.columns]


def _shown(column: Any, codes: np.ndarray) -> np.ndarray:
    """The positions of the values that have a place on the column's axis."""
    if column.is_categorical:
        return np.sort(np.argsort(-column.shares, kind="stable")[:MOST_LABELS])
    return np.flatnonzero(~np.isnan(codes))


def _taken(parts: list, index: Any) -> list:
    return [None if part is None else part[index] for part in parts]


def _edges(centres: np.ndarray) -> np.ndarray:
    first, last = np.diff(centres)[[0, -1]] if len(centres) > 1 else (1, 1)
    return np.r_[centres[0] - first / 2, (centres[1:] + centres[:-1]) / 2, centres[-1] + last / 2]


def _note(shown: int, count: int, which: str) -> str:
    return f", the {shown} {which} of {count}" if shown < count else ""
