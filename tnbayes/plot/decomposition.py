"""Pictures of CP models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tnbayes.backend import to_numpy
from tnbayes.decomposition.selection import SOUND_AGREEMENT, SOUND_CONSISTENCY, RankSelection
from tnbayes.plot.axes import MOST_LABELS, subplots
from tnbayes.tensor import CPTensor, cp_flip_sign, cp_normalize


def components(cp_tensor: Any, *, mode_names: Sequence[str] | None = None, ticks: Sequence[Any] | None = None) -> Any:
    """A panel for each mode, with a line for each component. The first mode carries their sizes and signs.

    `ticks` has an item for each mode: the rows' positions, their labels, or None. Wholly missing slices are left as
    gaps, and complex factors are drawn as magnitudes.
    """
    cp = CPTensor(cp_tensor)
    names = [f"mode {mode}" for mode in range(cp.ndim)] if mode_names is None else list(mode_names)
    ticks = [None] * cp.ndim if ticks is None else list(ticks)
    if len(names) != cp.ndim or len(ticks) != cp.ndim:
        raise ValueError(f"mode_names and ticks must have an item for each of the {cp.ndim} modes.")
    for mode, (given, size) in enumerate(zip(ticks, cp.shape, strict=True)):
        if given is not None and len(given) != size:
            raise ValueError(f"ticks[{mode}] has {len(given)} items, but that mode has {size} rows.")
    factors = [to_numpy(factor) for factor in cp.factors]
    weights, shown = cp_normalize(cp_flip_sign((to_numpy(cp.weights), [np.nan_to_num(factor) for factor in factors])))
    shown[0] = shown[0] * weights
    figure, panels = _panels(cp.ndim)
    for mode, (panel, rows) in enumerate(zip(panels, shown, strict=True)):
        rows = np.where(np.isnan(factors[mode]), np.nan, np.abs(rows) if np.iscomplexobj(rows) else rows)
        rows[cp_tensor.unobserved[mode] if hasattr(cp_tensor, "unobserved") else []] = np.nan
        positions = np.arange(len(rows)) if ticks[mode] is None else np.asarray(ticks[mode])
        if positions.dtype.kind not in "iufM":
            step = -(-len(rows) // MOST_LABELS)
            labels, positions = [str(label) for label in positions[::step]], np.arange(len(rows))
            panel.set_xticks(positions[::step], labels, rotation=90, fontsize="small", parse_math=False)
        elif positions.dtype.kind in "iu":
            panel.xaxis.get_major_locator().set_params(integer=True)
        lines = panel.plot(positions, rows, marker="o" if len(rows) <= MOST_LABELS else "", markersize=4)
        for component, line in enumerate(lines):  # the ten colours repeat
            line.set_linestyle(["-", "--", ":", "-."][component // 10 % 4])
        panel.set_xlabel(str(names[mode]), parse_math=False)
    panels[0].set_ylabel("loading")
    figure.legend(lines, range(cp.rank), title="component", loc="outside right upper", ncols=-(-cp.rank // 12))
    return figure


def rank_selection(selection: RankSelection) -> Any:
    """The errors, core consistency and agreement between starts of `select_rank`, by rank."""
    if not isinstance(selection, RankSelection):
        raise TypeError(f"selection must be a result of select_rank, got {type(selection).__name__}.")
    table = {key: np.array([row[key] for row in selection.table]) for key in selection.table[0]}
    ranks, is_amiss = table["rank"], table["degenerate"] | ~table["converged"]
    figure, (errors, core, agreement) = _panels(3)
    errors.plot(ranks, table["error"], "o-", label="fitted cells")
    errors.plot(ranks, table["held_out_error"], "s--", label="held-out cells", fillstyle="none")
    if is_amiss.any():
        errors.plot(ranks[is_amiss], table["error"][is_amiss], "kx", markersize=11, label="degenerate or unconverged")
    errors.set(
        ylabel="relative error", yscale="log" if table["error"].max() > 10 * table["error"].min() > 0 else "linear"
    )
    core.plot(ranks, np.maximum(table["core_consistency"], 0), "o-")
    core.axhline(SOUND_CONSISTENCY, color="grey", linestyle=":")
    core.set(ylabel="core consistency, % (0 if negative)", ylim=(-5, 105))
    agreement.plot(ranks, table["agreement"], "o-")
    agreement.axhline(SOUND_AGREEMENT, color="grey", linestyle=":")
    agreement.set(ylabel="agreement between starts", ylim=(-0.05, 1.05))
    for panel in (errors, core, agreement):
        panel.axvline(selection.best_rank, color="grey", alpha=0.3, linewidth=8, zorder=0, label="chosen rank")
        panel.set(xlabel="rank", xticks=ranks[:: -(-len(ranks) // 12)])
    errors.legend(fontsize="small")
    return figure


def _panels(count: int) -> tuple[Any, Any]:
    figure, panels = subplots(1, count, figsize=(3.6 * count + 1, 3.6), squeeze=False)
    return figure, panels[0]
