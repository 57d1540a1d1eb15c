"""The time, from the call, to reach the error that TensorLy converges to on real tensors; and two uses of the fits.

TensorLy runs from its default start to its default `tol`, or for 1,000 iterations. The target is its last error, on
the observed cells, plus 0.01%. Each library is then timed for just the iterations that it needs to get there. Where
TensorLy's line search gets there too, the faster of its two runs counts. Where our default start settles above the
target, that whole fit counts, and so does a second call with eight starts.
"""

import math
import warnings
from functools import partial

import numpy as np
from common import race, run_parts, timed
from cp_cases import real, with_holes
from tensorly.decomposition import non_negative_parafac_hals, parafac

import tnbayes as tb

COMPLETE = [("amino", 3), ("covid19", 3), ("covid19", 6), ("kinetic", 4), ("chicago_crime", 5), ("chicago_crime", 10)]
COMPLETE += [("indian_pines", 10)]
INCOMPLETE = [("amino", 3), ("birmingham_parking", 3), ("birmingham_parking", 10), ("covid19", 3), ("chicago_crime", 5)]


def error(cp, tensor):
    return math.sqrt(np.nansum((tb.cp_to_tensor(cp) - tensor) ** 2) / np.nansum(tensor**2))


def tensorly_runs(tensor, rank, non_negative):
    """Each way to call TensorLy, its errors by iteration, and the seconds that they all took."""
    mask = ~np.isnan(tensor) if np.isnan(tensor).any() else None
    if non_negative:
        call = partial(non_negative_parafac_hals, tensor, rank, random_state=0)
        (_, errors), seconds = timed(partial(call, n_iter_max=1000, return_errors=True))
        yield call, np.array(errors), seconds
    for linesearch in () if non_negative else (False, True):
        call = partial(parafac, np.nan_to_num(tensor), rank, mask=mask, linesearch=linesearch, random_state=0)
        log = []

        def callback(cp, reported, log=log):  # with a mask, what it reports is not the error of the observed cells
            log.append((reported, 0) if mask is None else timed(error, cp, tensor))

        seconds = timed(partial(call, n_iter_max=1000, callback=callback))[1]
        yield call, np.array(log)[1:, 0], seconds - np.array(log)[:, 1].sum()


def seconds_of(call):
    first = timed(call)[1]
    return first if first > 0.3 else race({"call": call}, repeats=3)["call"]


def seconds_to(target, call, errors, whole):
    """A long run is not repeated: its iterations after the first count pro rata."""
    n = 1 + int(np.argmax(errors <= target))
    if whole < 1:
        return seconds_of(partial(call, n_iter_max=n))
    first = timed(partial(call, n_iter_max=1))[1]
    return first + (whole - first) * (n - 1) / (len(errors) - 1)


def compare(name, tensor, rank, non_negative=False):
    runs = list(tensorly_runs(tensor, rank, non_negative))
    target = 1.0001 * runs[0][1][-1]
    theirs = min(seconds_to(target, *run) for run in runs if run[1].min() <= target)
    ours = 0
    for options in ({}, {"n_starts": 8}):
        call = partial(tb.parafac, tensor, rank, non_negative=non_negative, random_state=0, **options)
        cp = call()
        if cp.errors[-1] <= target:
            n = 1 + int(np.argmax(np.array(cp.errors) <= target))
            while call(n_iter_max=n).errors[-1] > target:  # the warm-up is shorter in a short fit
                n += 1
            ours += seconds_of(partial(call, n_iter_max=n))
            break
        ours += seconds_of(call)
    row = {"tensor": name, "rank": rank, "TensorLy's error": runs[0][1][-1], "our last error": cp.errors[-1]}
    row |= {"second call": bool(options), "our ms": 1e3 * ours}
    return row | {"TensorLy / ours": theirs / ours if cp.errors[-1] <= target else np.nan}


def with_mean(rows):
    mean = np.exp(np.mean(np.log([row["TensorLy / ours"] for row in rows])))
    return [*rows, {"tensor": "geometric mean", "TensorLy / ours": mean}]


def plain(folder):
    return with_mean([compare(name, real(folder, name), rank) for name, rank in COMPLETE])


def non_negative(folder):
    cases = [(name, rank) for name, rank in COMPLETE if name != "covid19"]  # which is centred
    return with_mean([compare(name, real(folder, name), rank, non_negative=True) for name, rank in cases])


def few_holes(folder):
    return with_mean([compare(name, with_holes(real(folder, name), 0.15), rank) for name, rank in INCOMPLETE])


def many_holes(folder):
    return with_mean([compare(name, with_holes(real(folder, name), 0.9), rank) for name, rank in INCOMPLETE])


def amino(folder):
    """The rank, and the concentrations: each compound's scores against its known amounts, up to one scale."""
    file = np.load(folder / "tensors" / "amino.npz")
    selection = tb.select_rank(file["tensor"], range(1, 7), random_state=0)
    print(selection)
    scores, known = tb.non_negative_parafac(file["tensor"], 3).factors[0], file["concentrations"]
    for compound, amounts in zip(("tryptophan", "tyrosine", "phenylalanine"), known.T, strict=True):
        fitted = scores * (amounts @ scores) / (scores**2).sum(axis=0)
        yield {
            "compound": compound,
            "error %": 100 * np.linalg.norm(fitted.T - amounts, axis=1).min() / np.linalg.norm(amounts),
        }


def parking(folder):
    """Completion: 20% of the observed cells are hidden, and predicted."""
    tensor = real(folder, "birmingham_parking")
    hidden = (np.random.default_rng(0).random(tensor.shape) < 0.2) & ~np.isnan(tensor)
    seen = np.where(hidden, np.nan, tensor)
    fits = {"mean of each car park and time of day": lambda: np.nanmean(seen, axis=1, keepdims=True) + 0 * hidden}
    for rank in (5, 10, 20):
        ours = partial(tb.parafac, seen, rank, random_state=0)
        theirs = partial(parafac, np.nan_to_num(seen), rank, mask=~np.isnan(seen), random_state=0)
        fits[f"rank {rank}"] = lambda call=ours: call().to_tensor()
        fits[f"rank {rank}, non-negative"] = lambda call=ours: call(non_negative=True).to_tensor()
        fits[f"rank {rank}, TensorLy"] = lambda call=theirs: call().to_tensor()
    for name, fit in fits.items():
        predicted, seconds = timed(fit)
        yield {"model": name, "RMSE": np.sqrt(np.mean((predicted - tensor)[hidden] ** 2)), "seconds": seconds}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, [plain, non_negative, few_holes, many_holes, amino, parking])
