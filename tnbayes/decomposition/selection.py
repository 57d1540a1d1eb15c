"""Choosing the rank."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from sklearn.exceptions import ConvergenceWarning

from tnbayes import checks
from tnbayes.backend import Array, move, to_numpy
from tnbayes.decomposition.diagnostics import consistency, factor_match_score
from tnbayes.decomposition.driver import decompose, observing, warn_of_unobserved
from tnbayes.decomposition.fit import settings_from
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.results import CPFit
from tnbayes.fitting import progress_bar

SOUND_CONSISTENCY = 90.0  # percent: Bro and Kiers's "very trilinear"
SOUND_AGREEMENT = 0.9
_SAME_ERROR = 1.01  # held-out errors within this ratio are a tie


@dataclass(frozen=True, repr=False)
class RankSelection:
    """What `select_rank` found. Printing it shows the table.

    Attributes:
        models: the best start of each rank, fitted to all observed cells.
        table: a dict for each rank, ready for `pandas.DataFrame`: "rank"; "converged"; "error" and "held_out_error",
            both relative; "agreement", the median factor match score of the other starts with the best; and the best
            start's "core_consistency" and whether it is "degenerate".
    """

    best_rank: int
    models: dict[int, CPFit]
    table: list[dict[str, Any]]

    def __repr__(self) -> str:
        cells = [
            [f"{value:.4g}" if isinstance(value, float) else str(value) for value in row.values()] for row in self.table
        ]
        lines = [list(self.table[0]), *cells]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = ["  ".join(map(str.rjust, line, widths, strict=True)) for line in lines]
        return "\n".join([*text, f"best_rank = {self.best_rank}"])


def select_rank(
    tensor: Any,
    ranks: Iterable[int],
    *,
    n_starts: int = 5,
    holdout: float = 0.1,
    mask: Array | None = None,
    weights: Array | None = None,
    absent: str | None = None,
    verbose: bool | None = None,
    n_jobs: int | None = None,
    **options: Any,
) -> RankSelection:
    """Fit each of the `ranks` from several starts, with and without a `holdout` share of the cells, and pick one.

    The best of some ranks is the smallest whose held-out error is within 1% of their least. A fit that is not
    degenerate is stable if the starts' agreement is 0.9 or more, and consistent if its core consistency is 90% or more.

    1. If the held-out error stops falling at a rank that is stable or consistent, that is the choice.
    2. On real data it often falls on and on, as components fit artefacts. The choice is then the best rank that is
       both, unless the best stable one has under half its error: collinear components are seldom consistent.

    `options` go to `parafac`.
    """
    if not isinstance(ranks, Iterable):
        raise TypeError(f"ranks must list the ranks to try, such as range(1, 6); got {ranks!r}.")
    ranks = sorted({checks.integer("each of ranks", rank) for rank in ranks})
    if not ranks or checks.positive("holdout", holdout) >= 1:
        raise ValueError("ranks must not be empty, and holdout must be a share of the cells, between 0 and 1.")
    if options.get("loss", "gaussian") != "gaussian" or not isinstance(options.get("init", ""), str):
        raise ValueError("select_rank needs loss='gaussian', and init='svd' or 'random'.")
    options |= {"n_starts": checks.integer("n_starts", n_starts), "verbose": False}
    all_settings, models, table = [settings_from("select_rank", rank, options) for rank in ranks], {}, []
    with (
        observing(tensor, mask, weights, absent, ranks[-1] * n_starts, n_jobs) as (data, home),
        progress_bar(len(ranks), "rank", verbose) as bar,
    ):
        if holdout * data.n_observed[0] < 5 or (1 - holdout) * data.n_observed[0] < 5:
            raise ValueError(f"{data.n_observed[0]:.0f} observed cells are too few to hold out {holdout:.0%} of them.")
        train, test = data.split(holdout, all_settings[0].stream.at(purpose=4))
        for settings in all_settings:
            settings.resolve(data)
            fits, trained = decompose(data, settings, home), decompose(train, settings, data.xp)
            best, *others = fits.ranked()
            models[settings.rank] = best
            scores = [factor_match_score(best, other) for other in others]
            row = {"rank": best.rank, "converged": best.converged, "error": best.errors[-1]}
            row["held_out_error"] = _error(trained.ranked()[0], test)
            row["agreement"] = float(np.median(scores)) if scores else np.nan
            try:
                row["core_consistency"] = consistency(best, data)
            except MemoryError:  # the core has rank^order entries
                row["core_consistency"] = np.nan
            table.append(row | {"degenerate": best.degenerate})
            bar.update()
    best_rank = _choose(table, floor=1e-6 + 1e3 * float(np.finfo(data.dtype).eps))
    warn_of_unobserved(fits.unobserved, settings)
    if models[best_rank].degenerate or (settings.tol and not models[best_rank].converged):
        checks.warn(f"At the chosen rank, {best_rank}: {models[best_rank].stop_reason}", ConvergenceWarning)
    return RankSelection(best_rank, models, table)


def _error(cp: CPFit, data: Observations) -> float:
    shared = (move(cp.weights, data.xp, np.float64) / data.units[0]) ** (1 / cp.ndim)
    factors = [(factor * shared).astype(data.dtype)[None] for factor in cp.factors]
    return float(np.sqrt(to_numpy(data.residual(factors))[0]))


def _choose(table: list[dict[str, Any]], floor: float) -> int:
    """`floor` is an error that counts as none."""

    def smallest_of_best(rows: list[dict[str, Any]]) -> dict[str, Any]:
        least = min(row["held_out_error"] for row in rows)
        return next(row for row in rows if row["held_out_error"] <= max(_SAME_ERROR * least, floor))

    best = smallest_of_best(table)
    stable = [row for row in table if not row["degenerate"] and not row["agreement"] < SOUND_AGREEMENT]
    consistent = [row for row in table if not row["degenerate"] and row["core_consistency"] >= SOUND_CONSISTENCY]
    if best["held_out_error"] <= floor or (best is not table[-1] and best in stable + consistent):
        return best["rank"]
    bold = smallest_of_best(stable or table[:1])
    wary = smallest_of_best([row for row in stable if row in consistent] or [bold])
    return (bold if 2 * bold["held_out_error"] < wary["held_out_error"] else wary)["rank"]
