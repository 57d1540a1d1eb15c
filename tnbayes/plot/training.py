"""Pictures of how a fit went."""

from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.plot.axes import PLAIN, axes, chosen_output, draw_intervals, label_ticks, one_row
lazy from tnbayes.explanations.shapley import shapley


def history(model: Any, *, output: Any = None, ax: Any = None) -> Any:
    """What the solver watched: the objective, the ELBO, or each chain's squared error on the training rows."""
    chosen = chosen_output(model, output)
    record, ax = model._fits[chosen.position].history.traces, axes(ax)
    name = next(name for name in ("elbo", "objective", "squared_error") if name in record)
    lines = np.atleast_2d(record[name])
    _chains(ax, record.get("epoch", np.arange(1, lines.shape[1] + 1)), lines)
    ax.set_xlabel("epoch" if "epoch" in record else "sweep")
    ax.set_ylabel({"elbo": "ELBO", "squared_error": "mean squared error, standardised"}.get(name, name))
    if lines.min() > 0 and lines.max() > 10 * lines.min():
        ax.set_yscale("log")
    return ax


def traces(model: Any, X: Any, *, output: Any = None, ax: Any = None) -> Any:
    """Each chain's kept draws of the function, at a table of one row. Chains that agree overlap."""
    chosen, x = chosen_output(model, output), one_row(model, X)
    k, record = chosen.position, model._fits[chosen.position].history.traces
    if "r_hat" not in record:
        raise ValueError("Only Gibbs sampling has chains. For other solvers, use plot.history.")
    f = model._function(k)
    draws = model._offsets[k] + model._scales[k] * (f.mean() + shapley(f, *model._with_stand_ins(x))[0].sum(axis=0))
    lines, ax = draws.reshape(len(record["squared_error"]), -1), axes(ax)
    _chains(ax, np.arange(1, lines.shape[1] + 1), lines)
    ax.set_xlabel("kept draw")
    ax.set_ylabel(chosen.name, **PLAIN)
    return ax


def lambdas(model: Any, *, coverage: float = 0.95, output: Any = None, ax: Any = None) -> Any:
    """The weight of each candidate of a feature-learning model, with its credible interval after Gibbs sampling."""
    chosen = chosen_output(model, output)
    if not hasattr(model, "lambdas_"):
        raise TypeError(f"{type(model).__name__} has no lambdas. The feature-learning models do.")
    values, ax = np.atleast_2d(model.lambdas_)[chosen.position], axes(ax)
    positions = label_ticks(ax.yaxis, [_described(maps) for maps in model.features_], longest=200)
    ax.barh(positions, values)
    if posterior := getattr(model._fits[chosen.position], "posterior", None):
        tail = (1 - checks.probability("coverage", coverage)) / 2
        draw_intervals(ax, positions, *np.quantile(posterior.lambdas, [tail, 1 - tail], axis=1, method="weibull"))
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set(xlabel="lambda", ylim=(len(values) - 0.5, -0.5))
    return ax


def _chains(ax: Any, steps: np.ndarray, lines: np.ndarray) -> None:
    drawn = ax.plot(steps, lines.T, linewidth=1)
    ax.locator_params("x", integer=True)
    if len(drawn) > 1:
        ax.legend(drawn, range(len(drawn)), title="chain", ncols=2)


def _described(maps: list) -> str:
    """A candidate, by the distinct maps that the user gave it."""
    names = []
    for feature_map in maps:
        while hasattr(feature_map, "source"):
            feature_map = feature_map.source
        names.append(repr(feature_map))
    return "\n".join(dict.fromkeys(names))
