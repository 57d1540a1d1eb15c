import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorly as tl
from sklearn.exceptions import ConvergenceWarning
from tensorly.decomposition import parafac as tensorly_parafac

import tnbayes as tb
from tests import strict_cupy
from tests.decomposition.cases import P, X, error, observed, planted
from tests.helpers import assert_close, normal

PLAIN = {"tol": 0, "linesearch": False}


@pytest.mark.parametrize(
    ("shape", "rank", "options"),
    [
        ((9, 7), 3, {}),
        ((6, 7, 8), 3, {"l2_reg": 0.7}),
        ((3, 30, 30), 12, {}),
        ((5, 4, 6, 3), 4, {"fixed_modes": [0, 2]}),
        ((4, 3, 4, 3, 5), 3, {}),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_plain_sweeps_are_tensorlys(xp, shape, rank, options, order):
    tensor, start = (
        np.asarray(normal(*shape), order=order),
        (None, [normal(n, rank, seed=m) for m, n in enumerate(shape)]),
    )
    expected, errors = tensorly_parafac(
        tensor, rank, n_iter_max=5, init=start, tol=1e-99, return_errors=True, **options
    )
    cp = tb.parafac(xp.asarray(tensor), rank, n_iter_max=5, init=start, **PLAIN, **options)
    assert isinstance(cp.factors[0], xp.ndarray)
    assert_close(cp.to_tensor(), tl.cp_to_tensor(expected), 1e-8)
    assert_close(np.array(cp.errors), errors, 1e-8)


def test_the_svd_start_is_tensorlys_and_needs_no_seed():
    tensor = normal(9, 10, 11)
    cp, again = (tb.parafac(tensor, 3, n_iter_max=4, **PLAIN) for _ in range(2))
    assert_close(cp.to_tensor(), tl.cp_to_tensor(tensorly_parafac(tensor, 3, n_iter_max=4, tol=0)), 1e-8)
    assert np.array_equal(cp.to_tensor(), again.to_tensor())


def test_the_svd_start_of_a_large_tensor_spans_its_factors():
    cp = tb.random_cp((300, 80, 70), 3, random_state=0)
    start = tb.parafac(cp.to_tensor(), 3, n_iter_max=0)
    for found, true in zip(start.factors, cp.factors, strict=True):
        assert_close(found @ np.linalg.lstsq(found, true)[0], true, 1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_defaults_recover_a_planted_model(xp, dtype):
    truth = tb.CPTensor((None, [normal(n, 3, dtype=dtype) for n in (6, 7, 8)]))
    tensor = truth.to_tensor()
    cp = tb.parafac(xp.asarray(tensor), 3)
    assert cp.converged
    assert cp.dtype == dtype
    assert cp.errors[-1] == pytest.approx(error(cp, tensor), abs=3e-7)
    assert cp.errors[-1] < 1e-5
    assert tb.factor_match_score(cp, truth) > 0.9999


@pytest.mark.parametrize(
    "options",
    [{}, {"non_negative": True}, {"n_starts": 3, "mask": observed((8, 9, 10), 0.3)}, {"smoothness": {1: 0.5}}],
)
def test_devices_agree_over_a_fit(strict, options):
    tensor = planted((8, 9, 10), 3, positive=True, noise=0.1)
    host, device = (
        tb.parafac(t, 3, random_state=0, n_iter_max=16, tol=0, **options) for t in (tensor, strict.asarray(tensor))
    )
    assert_close(device.to_tensor(), host.to_tensor(), 1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"weights": 1 + P, "unimodal": [1], "l1_reg": 0.01}, {"solver": "sgd", "batch_size": 4}]
)
def test_an_iteration_synchronises_once(strict, options):
    def synchronisations(n):
        strict_cupy.counts.clear()
        tb.parafac(strict.asarray(P), 2, n_iter_max=n, tol=0, random_state=0, **options)
        return strict_cupy.counts["sync"]

    assert synchronisations(4) - synchronisations(2) == 2


def test_jumps_save_sweeps_and_never_raise_the_error():
    tensor = planted((12, 13, 14), 5, positive=True, noise=0.02)
    fast, plain = tb.parafac(tensor, 5), tb.parafac(tensor, 5, linesearch=False)
    assert fast.n_iter < plain.n_iter / 3
    assert fast.errors[-1] <= plain.errors[-1] + 1e-7
    assert np.diff(fast.errors).max() < 1e-12
    for n in range(1, fast.n_iter, 3):  # some of these end on a jump that is taken back
        cut = tb.parafac(tensor, 5, n_iter_max=n, tol=0)
        assert cut.errors[-1] == pytest.approx(error(cut, tensor), rel=1e-9)


@pytest.mark.parametrize(
    ("tensor", "rank"),
    [
        (np.ones((6, 7, 8)), 3),
        (np.zeros((6, 7, 8)), 3),
        (planted(rank=1), 3),
        (normal(32, 3, 3), 10),
        (np.eye(3)[None], 5),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rank_that_is_too_high_still_fits_exactly(xp, tensor, rank, dtype):
    cp = tb.parafac(xp.asarray(tensor, dtype=dtype), rank, random_state=0)
    assert cp.converged
    assert_close(cp.to_tensor(), tensor, 1e-4 if dtype == "float32" else 1e-7)


@pytest.mark.parametrize("non_negative", [False, True])
@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e-9, "f8"), (1e-200, "f8"), (1e200, "f8"), (1, "u1"), (1, ">f8"), (1, "f4"), (1e-30, "f4"), (1e30, "f4")],
)
def test_units_and_types_do_not_matter(scale, dtype, non_negative):
    tensor = np.round(P * 100)
    expected = tb.parafac(tensor, 2, non_negative=non_negative).errors[-1]
    cp = tb.parafac((tensor * scale).astype(dtype), 2, non_negative=non_negative)
    assert cp.dtype == (np.float32 if dtype == "f4" else np.float64)
    assert cp.errors[-1] == pytest.approx(expected, rel=1e-4)
    assert cp.errors[-1] == pytest.approx(error((cp.weights.astype(float) / scale, cp.factors), tensor), rel=1e-4)


def test_any_strides_work_and_inputs_are_untouched():
    tensor, start = planted((6, 7, 8), noise=0.1), tb.random_cp((6, 7, 8), 2, random_state=0)
    expected, before = tb.parafac(tensor, 2, init=start).to_tensor(), pickle.dumps(start)
    shuffled = np.ascontiguousarray(tensor.transpose(1, 2, 0)).transpose(2, 0, 1)
    for view in (shuffled, np.repeat(tensor, 2, axis=1)[:, ::2], tensor[::-1].copy()[::-1], tensor.tolist()):
        assert_close(tb.parafac(view, 2, init=start).to_tensor(), expected, 1e-8)
        assert np.array_equal(view, tensor)
    assert pickle.dumps(start) == before


def test_a_memory_mapped_tensor_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", planted((150, 160, 170), 3))
    tensor = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert peak_bytes(tensor, 3) < tensor.nbytes / 2


def peak_bytes(tensor, rank, **options):
    tb.parafac(tensor, rank, n_iter_max=4, tol=0, **options)  # compile first
    tracemalloc.start()
    tb.parafac(tensor, rank, n_iter_max=4, tol=0, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_the_workspace_is_a_few_times_the_tensor():
    lopsided, cube = normal(3, 150, 150), normal(40, 40, 40)
    assert peak_bytes(lopsided, 30) < 3 * lopsided.nbytes
    assert peak_bytes(cube, 20, mask=observed(cube.shape, 0.2)) < 7 * cube.nbytes


@pytest.mark.parametrize("fixed", [[2], [-1, 0], [0, 1, 2]])
@pytest.mark.parametrize("options", [{}, {"normalize_factors": True, "n_starts": 2}, {"solver": "sgd"}])
def test_fixed_modes_stay_to_the_bit(fixed, options):
    truth = tb.random_cp((6, 7, 8), 2, random_state=0) * 1e-9
    start = [f if m in np.mod(fixed, 3) else f + 0.1 for m, f in enumerate(truth.factors)]
    cp = tb.parafac(truth.to_tensor(), 2, init=(truth.weights, start), fixed_modes=fixed, random_state=0, **options)
    assert all(np.array_equal(cp.factors[mode], start[mode]) for mode in fixed)
    assert error(cp, truth.to_tensor()) < 1e-4


def test_a_start_in_other_units_is_no_worse():
    start = tb.random_cp(P.shape, 2, random_state=0, dtype="float32")
    for scale in (1e-9, 1e9):
        assert tb.non_negative_parafac((scale * P).astype("float32"), 2, init=start).errors[-1] < 1e-4


@pytest.mark.parametrize("linesearch", [False, True])
def test_a_callback_sees_each_model_and_can_stop_the_fit(linesearch):
    tensor, seen = planted(noise=0.1), []

    def callback(cp, reported):
        seen.append(reported)
        assert reported == pytest.approx(error(cp, tensor), rel=1e-8)
        return len(seen) == 10

    cp, errors = tb.parafac(tensor, 2, tol=0, linesearch=linesearch, callback=callback, return_errors=True)
    assert errors == cp.errors == pytest.approx(seen[1:])
    assert (cp.n_iter, cp.converged, cp.stop_reason) == (9, False, "The callback stopped the fit.")


def test_the_result_is_a_tensorly_cp_tensor_with_its_largest_component_first():
    plain, normalised = tb.parafac(X, 2), pickle.loads(pickle.dumps(tb.parafac(X, 2, normalize_factors=True)))
    assert plain.weights.tolist() == [1, 1]
    assert normalised.converged
    assert normalised.weights[0] > normalised.weights[1]
    assert_close(np.linalg.norm(normalised.factors[1], axis=0), np.ones(2))
    assert_close(tl.cp_to_tensor(normalised), tl.cp_to_tensor(plain))


@pytest.mark.parametrize("seed", [lambda: 3, lambda: np.random.default_rng(3), lambda: np.random.RandomState(3)])
def test_a_seed_gives_the_same_bits(seed):
    first, second, other = (tb.parafac(X, 2, init="random", random_state=s).errors for s in (seed(), seed(), 4))
    assert first == second != other


@pytest.mark.filterwarnings("ignore:.*degenerate")
def test_several_starts_return_the_best_and_the_first_is_init():
    tensor, options = normal(8, 8, 8), {"init": "random", "n_iter_max": 40, "tol": 0, "l2_reg": 1e-3}
    gains = [
        tb.parafac(tensor, 4, random_state=seed, **options).errors[-1]
        - tb.parafac(tensor, 4, random_state=seed, n_starts=8, **options).errors[-1]
        for seed in range(5)
    ]
    assert min(gains) > -1e-5
    assert max(gains) > 1e-3


def test_an_unconverged_fit_warns_at_the_users_line():
    with pytest.warns(ConvergenceWarning, match="n_iter_max") as caught:
        cp = tb.non_negative_parafac(P, 2, n_iter_max=3)
    assert (caught[0].filename, cp.converged, len(cp.errors)) == (__file__, False, 3)


def test_a_degenerate_fit_is_reported():
    a, b = normal(5, 1), normal(5, 1, seed=1)
    tensor = tb.cp_to_tensor((None, [np.c_[b, a, a], np.c_[a, b, a], np.c_[a, a, b]]))  # rank 3, but a limit of rank 2
    with pytest.warns(ConvergenceWarning, match="degenerate"):
        assert tb.parafac(tensor, 2).degenerate
    assert not tb.parafac(tensor, 2, l2_reg=0.1).degenerate


def test_threads_do_not_change_the_result_or_outlive_an_interrupt():
    tensor = planted((3000, 30, 20), 24, noise=0.3)
    with ThreadPoolExecutor(3) as pool:
        fits = pool.map(lambda n: tb.parafac(tensor, 24, n_iter_max=3, tol=0, random_state=0, n_jobs=n), (1, 2, 3))
        first, *others = (fit.to_tensor() for fit in fits)
    for other in others:
        assert_close(other, first, 1e-9)

    def interrupt(cp, error):
        if error < 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tb.parafac(tensor, 24, callback=interrupt, n_jobs=2)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tnbayes")]


def test_verbose_shows_the_error(capsys):
    tb.parafac(X, 2)
    assert capsys.readouterr().err == ""
    tb.parafac(X, 2, verbose=1)
    assert "error" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tensor", "options", "kind", "message"),
    [
        (X, {"rank": 2.0}, TypeError, "rank must be an integer"),
        (X, {"rank": 0}, ValueError, "rank must be at least 1"),
        (X, {"rank": 10**6}, MemoryError, "GB"),
        (X[0, 0], {}, ValueError, "at least 2 axes"),
        (X[:0], {}, ValueError, "empty"),
        (X.astype(str), {}, TypeError, "numbers"),
        ([[1, 2], [3]], {}, ValueError, "rectangular"),
        (X * np.inf, {}, ValueError, "infinite"),
        (X * np.nan, {}, ValueError, "no observed cell"),
        (X, {"mask": X[0].T > 0}, ValueError, "mask has shape"),
        (X, {"mask": P}, ValueError, "weights"),
        (X, {"weights": X}, ValueError, "not negative"),
        (X, {"absent": "missing"}, ValueError, "sparse"),
        (X, {"init": "nvecs"}, ValueError, "init must be one of"),
        (X, {"init": tb.random_cp((6, 7, 8), 3)}, ValueError, "rank 3"),
        (X, {"init": tb.random_cp((6, 7, 8), 2) * np.nan}, ValueError, "init holds NaN"),
        (X, {"init": tb.random_cp((6, 7, 8), 2).factors}, TypeError, "init must be"),
        (X, {"fixed_modes": [3]}, ValueError, "fixed_modes: mode 3"),
        (X, {"non_negative": 1}, TypeError, "list of modes"),
        (X, {"smoothness": [0.1, 0, 0]}, TypeError, "dict"),
        (X, {"l2_reg": -1}, ValueError, "l2_reg"),
        (X, {"tol": -1}, ValueError, "tol"),
        (X, {"callback": 1}, TypeError, "callback"),
        (X, {"loss": "poisson"}, ValueError, "needs solver='sgd'"),
        (X, {"solver": "sgd", "unimodal": True}, ValueError, "unimodal needs solver='als'"),
        (X, {"solver": "sgd", "loss": "poisson"}, ValueError, "negative"),
        (P, {"solver": "sgd", "loss": "bernoulli"}, ValueError, "zeros and ones"),
        (X * 1j, {"non_negative": True}, ValueError, "complex"),
    ],
)
def test_bad_input_is_named(tensor, options, kind, message):
    with pytest.raises(kind, match=message):
        tb.parafac(tensor, **{"rank": 2, **options})
