"""The time of an ALS sweep against TensorLy's and pyttb's, and of the algebra against TensorLy's.

A sweep's time is that of a whole call from a given start, over its sweeps: checks and set-up count on every side.
"""

import math
import warnings
from functools import cache, partial

import numpy as np
import pyttb
import tensorly as tl
from common import race, run_parts, timed
from cp_cases import planted, with_holes
from tensorly.decomposition import parafac

import tnbayes as tb

# shape, rank, precision, order in memory
SMALL = [
    ((10, 10, 10), 3, "float64", "C"),
    ((5, 201, 61), 3, "float64", "F"),
    ((8, 9, 10, 11), 5, "float32", "C"),
    ((6, 6, 6, 6, 6), 4, "float64", "C"),
    ((50, 50, 50), 10, "float64", "C"),
    ((60, 60, 60), 64, "float32", "C"),
    ((3, 150, 150), 30, "float64", "C"),
    ((145, 145, 200), 20, "float64", "F"),
    ((20000, 20, 10), 16, "float64", "C"),
    ((400, 400, 4), 8, "float32", "C"),
    ((40, 40, 40, 40), 32, "float64", "C"),
    ((20, 20, 20, 20, 20), 8, "float32", "F"),
]
LARGE = [
    ((256, 256, 256), 3, "float32", "C"),
    ((300, 300, 300), 8, "float64", "C"),
    ((300, 300, 300), 32, "float64", "F"),
    ((70, 80, 60, 90), 16, "float32", "C"),
    ((30, 30, 30, 30, 30), 64, "float64", "C"),
    ((500, 500, 500), 16, "float32", "C"),
    ((500, 500, 500), 64, "float64", "C"),
]


@cache
def machine(dtype):
    """The multiply-adds a second of a large matrix product, and the bytes a second of a matrix-vector product."""
    square, tall = np.ones((2000, 2000), dtype), np.ones((50_000, 1000), dtype)
    seconds = race({"product": lambda: square @ square, "read": lambda: tall @ tall[0]}, repeats=3)
    return 2000**3 / seconds["product"], tall.nbytes / seconds["read"]


def sweep(shape, rank, dtype, order):
    tensor = np.asarray(planted(shape, 2 * rank, 0.5, dtype=dtype), order=order)
    start = tb.random_cp(shape, rank, random_state=0, normalise_factors=False, dtype=dtype)
    n = int(np.clip(2e9 // (tensor.size * max(rank, 16)), 6, 100))
    calls = {
        "ours": partial(tb.parafac, tensor, rank, init=start, n_iter_max=n, tol=0),
        "TensorLy": partial(parafac, tensor, rank, init=tuple(start), n_iter_max=n, tol=0),  # it then skips the error
    }
    if dtype == "float64":  # pyttb has no other precision
        calls["pyttb"] = partial(
            pyttb.cp_als, pyttb.tensor(tensor), rank, 0, n, init=pyttb.ktensor(start.factors), printitn=0
        )
    seconds = race(calls, repeats=5 if tensor.size < 1e6 else 2 if tensor.size < 1e7 else 1)
    ours, (rate, bandwidth) = seconds.pop("ours") / n, machine(dtype)
    floor = len(shape) / (len(shape) - 1) * max(tensor.size * rank / rate, tensor.nbytes / bandwidth)
    row = {"shape": "x".join(map(str, shape)), "rank": rank, "type": f"{dtype} {order}", "our ms": 1e3 * ours}
    return (
        row | {f"{peer} / ours": time / n / ours for peer, time in seconds.items()} | {"% of peak": 100 * floor / ours}
    )


def with_means(rows):
    ratios = {key: [row[key] for row in rows if key in row] for key in ("TensorLy / ours", "pyttb / ours")}
    return [*rows, {"shape": "geometric mean"} | {key: np.exp(np.log(r).mean()) for key, r in ratios.items()}]


def small(folder):
    return with_means([sweep(*case) for case in SMALL])


def large(folder):
    return with_means([sweep(*case) for case in LARGE])


def holes(folder):
    """With 15% of the cells missing. TensorLy imputes them, and we solve each row's own system, at rank^2 a cell."""
    for shape, rank in (((100, 100, 100), 5), ((100, 100, 100), 20), ((40, 40, 40), 20), ((100, 100, 100), 48)):
        tensor, start = planted(shape, rank, 0.5), tb.random_cp(shape, rank, random_state=0, normalise_factors=False)
        options = {"mask": ~np.isnan(with_holes(tensor, 0.15)), "init": tuple(start), "n_iter_max": 20}
        calls = {
            "ours": partial(tb.parafac, tensor, rank, tol=0, **options),
            "theirs": partial(parafac, tensor, rank, tol=1e-99, **options),  # with tol=0, it imputes a slower way
        }
        seconds = race(calls, repeats=2)
        yield {"shape": "x".join(map(str, shape)), "rank": rank, "TensorLy / ours": seconds["theirs"] / seconds["ours"]}


def batched(folder):
    """1,000 tensors of 16^3 at rank 4, each library with its defaults."""
    for noise in (0.1, 0):
        tensors, results = np.stack([planted((16, 16, 16), 4, noise, seed) for seed in range(1000)]), {}
        calls = {
            "ours": lambda t=tensors, r=results: r.update(ours=tb.batched_parafac(t, 4).final_errors),
            "loop": lambda t=tensors, r=results: r.update(loop=[parafac(x, 4, return_errors=True)[1][-1] for x in t]),
        }
        seconds = race(calls, repeats=1)
        row = {"noise": noise, "our ms": 1e3 * seconds["ours"], "TensorLy / ours": seconds["loop"] / seconds["ours"]}
        yield row | {"our mean error": np.mean(results["ours"]), "TensorLy's": np.mean(results["loop"])}


def sparse(folder):
    tensor = tb.read_tns(folder / "tensors" / "us_flights_od.tns.gz")
    theirs = pyttb.sptensor(np.stack(tensor.coords, axis=1), tensor.data[:, None], tensor.shape)
    start = tb.random_cp(tensor.shape, 16, random_state=0, normalise_factors=False)
    calls = {
        "ours": partial(tb.parafac, tensor, 16, init=start, n_iter_max=20, tol=0),
        "pyttb": partial(pyttb.cp_als, theirs, 16, 0, 20, init=pyttb.ktensor(start.factors), printitn=0),
    }
    ours, theirs = race({"ours": calls["ours"]}, repeats=3)["ours"], timed(calls["pyttb"])[1]
    yield {"our ms": 1e3 * ours / 20, "pyttb / ours": theirs / ours}


def algebra(folder):
    """TensorLy's time over ours."""
    rows = {}
    for shape, rank in (((6, 7, 8), 3), ((40, 50, 60), 10), ((200, 150, 100), 32)):
        tensor, (weights, factors) = planted(shape, rank, 1), tb.random_cp(shape, rank, random_state=0)
        pair, flat, matrices = (weights, factors), tb.unfold(tensor, 1), [factor.T.copy() for factor in factors]
        cases = {
            "unfold": (tl.unfold, tensor, 1),
            "fold": (tl.fold, flat, 1, shape),
            "mode_dot": (tl.tenalg.mode_dot, tensor, matrices[1], 1),
            "multi_mode_dot": (tl.tenalg.multi_mode_dot, tensor, matrices),
            "khatri_rao": (tl.tenalg.khatri_rao, factors[:2]),
            "kronecker": (tl.tenalg.kronecker, [factor[:40] for factor in factors[:2]]),
            "mttkrp": (tl.tenalg.unfolding_dot_khatri_rao, tensor, pair, 1),
            "cp_to_tensor": (tl.cp_to_tensor, pair),
            "cp_norm": (tl.cp_norm, pair),
            "cp_normalize": (tl.cp_normalize, pair),
            "cp_flip_sign": (tl.cp_tensor.cp_flip_sign, (weights, list(factors))),
            "cp_mode_dot": (partial(tl.cp_mode_dot, copy=True), pair, matrices[1], 1),
            "random_cp": (tl.random.random_cp, shape, rank),
        }
        for name, (theirs, *arguments) in cases.items():
            calls = {"ours": partial(getattr(tb, name), *arguments), "theirs": partial(theirs, *arguments)}
            seconds = race(calls, repeats=300 if math.prod(shape) < 1e6 else 30)
            rows.setdefault(name, {"function": name})["x".join(map(str, shape))] = seconds["theirs"] / seconds["ours"]
    return rows.values()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, [small, large, holes, batched, sparse, algebra])
