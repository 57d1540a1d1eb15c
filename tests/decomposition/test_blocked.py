"""Memory-mapped tensors and Dask arrays, against the same fits in memory."""

import gc
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import tnbayes as tb
from tests.decomposition.cases import observed, planted
from tests.helpers import LOOPBACK, assert_close
from tnbayes.decomposition import inputs, passes, tiles

SHAPE = 9, 10, 11
X = planted(SHAPE, 3, positive=True, noise=0.1)
SEEN = observed(SHAPE, 0.2)
HOLES = np.where(SEEN & (np.arange(11) < 8), X, np.nan)
HOLES[0, :, 8:] = X[0, :, 8:]  # some tiles and chunks have no observed cell
OPTIONS = {"n_iter_max": 6, "tol": 0, "random_state": 0}
CHUNKS = (4, 0, 5), (10,), (1, 7, 3)

CASES = {
    "plain": (X, {}),
    "fortran": (np.asfortranarray(X), {"non_negative": True}),
    "integers": ((100 * X).astype(">i2"), {"n_starts": 3}),
    "booleans": (X > 0.4, {"init": "random"}),
    "matrix": (X[0], {"l2_reg": 0.1}),
    "order 5": (planted((4, 5, 3, 6, 2), 3, noise=0.1), {"fixed_modes": [2]}),
    "complex": (X + 1j * X[::-1], {}),
    "complex, with holes": (HOLES + 1j * X[::-1], {"n_starts": 1}),
    "huge": (1e200 * X, {}),
    "tiny, with holes": (1e-200 * HOLES, {}),
    "holes": (HOLES, {"n_starts": 2}),
    "mask": (np.where(SEEN, X, np.inf), {"mask": SEEN.astype(int), "n_starts": 1}),
    "weights": (X, {"weights": 1e-3 * np.arange(1, 11)[:, None], "l2_reg": 1e-4}),
}


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    def mapped(array, tile=150):
        monkeypatch.setattr(inputs, "LARGEST_COPY", 0)
        monkeypatch.setattr(tiles, "TILE", tile)
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", array)
        return np.load(path, mmap_mode="r")

    return mapped


def assert_same_fit(tensor, expected, options, tolerance=1e-8):
    ours, theirs = (tb.parafac(x, 3, **OPTIONS | options) for x in (tensor, expected))
    assert_close(ours.errors, theirs.errors, tolerance)
    for pair in zip(ours.factors, theirs.factors, strict=True):
        assert pair[0].dtype == pair[1].dtype
        assert_close(*pair, tolerance)


@pytest.mark.parametrize("share", [0, 100])
@pytest.mark.parametrize("case", CASES)
def test_a_mapped_tensor_gives_the_fit_in_memory(mapped, monkeypatch, case, share):
    monkeypatch.setattr(passes, "FILE_SHARE", share)
    tensor, options = CASES[case]
    assert_same_fit(mapped(tensor), tensor, options | {"n_jobs": 2})


def test_views_masked_arrays_and_float32(mapped):
    view = np.asarray(mapped(X)).transpose(1, 2, 0)[::-1, ::2]
    assert_same_fit(view, view.copy(), {})
    assert_same_fit(np.ma.array(mapped(X), mask=~SEEN), np.ma.array(X, mask=~SEEN), {"n_starts": 1})
    assert_same_fit(mapped(X.astype(np.float32)), X.astype(np.float32), {}, 1e-2)


def test_the_start_reads_the_same_random_fibres(mapped):
    tensor = planted((90, 80, 100), 3, noise=0.1)
    assert_same_fit(mapped(tensor, 10**5), tensor, {"n_iter_max": 1})


def test_faults_are_reported_as_in_memory(mapped):
    with pytest.raises(ValueError, match="infinite"):
        tb.parafac(mapped(np.where(SEEN, X, np.inf)), 2)
    with pytest.raises(ValueError, match="tensor has no observed cell"):
        tb.parafac(mapped(X * np.nan), 2)
    with pytest.warns(UserWarning, match=r"slices \[4\] of mode 1"):
        tb.parafac(mapped(X), 2, mask=np.arange(10)[:, None] != 4, **OPTIONS)
    assert not tb.parafac(mapped(0 * X), 2).to_tensor().any()


@pytest.mark.parametrize("hole", [0, np.nan])
def test_a_mapped_tensor_is_not_copied(mapped, hole):
    tensor = (100 * planted((200, 210, 220), 3)).astype(np.float16)
    tensor[0, 0, 0] = hole
    tensor = mapped(tensor, 2**16)
    tb.parafac(tensor[:9], 3, **OPTIONS)  # compile first
    tracemalloc.start()
    tb.parafac(tensor, 3, **OPTIONS | {"n_iter_max": 2, "n_jobs": 1})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32e6  # of which the start's fibres take 25 MB. A float32 copy takes 37 MB


def test_passes_are_few(mapped, monkeypatch):
    calls, over_tiles = [], tiles._over_tiles
    monkeypatch.setattr(tiles, "_over_tiles", lambda *arguments: calls.append(1) or over_tiles(*arguments))
    monkeypatch.setattr(passes, "FILE_SHARE", 100)
    cp = tb.parafac(mapped(HOLES), 3, **OPTIONS)
    assert len(calls) == 1 + 1.5 * OPTIONS["n_iter_max"]
    calls.clear()
    assert_close(tb.project(cp, mapped(X)), tb.project(cp, X), 1e-8)
    assert len(calls) == 2


@pytest.mark.parametrize("case", ["fortran", "integers", "holes", "mask", "weights"])
def test_a_dask_array_gives_the_fit_in_memory(client, monkeypatch, case):
    monkeypatch.setattr(passes, "BLOCK_SHARE", 100 * (case != "integers"))
    tensor, options = CASES[case]
    assert_same_fit(da.from_array(tensor, CHUNKS), tensor, options | {"n_iter_max": 3})


def test_a_dask_mask_may_have_other_chunks_and_nothing_stays_on_the_cluster(client):
    gc.disable()
    try:
        cp = tb.parafac(da.from_array(X, CHUNKS), 3, mask=da.from_array(SEEN, 6), n_starts=1, **OPTIONS)
        client.submit(int).result()  # futures are released in the client's loop
        assert len(client.futures) <= 1
    finally:
        gc.enable()
    assert_close(cp.errors, tb.parafac(X, 3, mask=SEEN, n_starts=1, **OPTIONS).errors, 1e-8)


def test_a_lost_worker_changes_no_bit():
    layout = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp://", "silence_logs": 50}
    with LocalCluster(**layout, **LOOPBACK) as cluster, Client(cluster) as client:
        tensor, errors = da.from_array(X, CHUNKS), []

        def lose_one(cp, error):
            errors.append(error)
            if len(errors) == 2:
                client.sync(cluster.workers[0].close)  # which hands nothing over

        whole, hurt = tb.parafac(tensor, 3, **OPTIONS), tb.parafac(tensor, 3, callback=lose_one, **OPTIONS)
        assert len(client.nthreads()) == 1
    assert all(map(np.array_equal, whole.factors, hurt.factors, strict=True))


def test_the_rest_refuse_a_dask_array_and_compute_nothing():
    tensor = da.from_array(X, 5).map_blocks(lambda block: 1 / 0, meta=X[:0, :0, :0])
    cp, vector = tb.random_cp(SHAPE, 2), np.ones(9)
    for call in (
        lambda: tb.parafac(tensor, 2, solver="sgd"),
        lambda: tb.parafac(X, 2, mask=tensor),
        lambda: tb.parafac([tensor[0], tensor[1]], 2),
        lambda: tb.batched_parafac(tensor, 2),
        lambda: tb.select_rank(tensor, [1, 2]),
        lambda: tb.core_consistency(cp, tensor),
        lambda: tb.mttkrp(tensor, cp, 0),
        lambda: tb.unfold(tensor, 0),
        lambda: tb.mode_dot(tensor, vector, 0),
        lambda: tb.multi_mode_dot(tensor, [vector], modes=[0]),
        lambda: tb.khatri_rao([tensor[0], tensor[1]]),
        lambda: tb.contract("ijk->i", tensor),
        lambda: tb.CPTensor((None, [tensor[0]])),
        lambda: tb.TensorNormal(X, [np.eye(n) for n in SHAPE]).log_prob(tensor),
    ):
        with pytest.raises(TypeError, match="Dask"):
            call()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        tb.parafac(tensor[tensor[:, 0, 0] > 0], 2)
