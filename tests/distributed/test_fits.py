"""Estimators on Dask collections, against the same estimators in memory."""

import copy

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone

import tnbayes as tb
from tests import strict_cupy
from tests.helpers import LOOPBACK, assert_close, normal, rmse, slow, table
from tnbayes.backend import shards
from tnbayes.distributed import futures
from tnbayes.features import QuantizedFourier, Spline
from tnbayes.inference import Gibbs
from tnbayes.inference.sampler import Sampler
from tnbayes.likelihoods import StudentT
from tnbayes.models import tally

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y, F = table(600)
ALS = tb.KernelCPRegressor(3, Spline(8), 1e-3, max_iter=4, random_state=0)
BRIEF = Gibbs(n_chains=2, warm_up=8, max_iter=14)


def awkward_frame():
    """Sorted by the target. One category, and all missing values of a column, lie in a single partition."""
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y, kind=np.where(X[:, 0] > 0, "p", "q"))
    frame = frame.sort_values("y", ignore_index=True).assign(weight=np.exp(normal(600)) * (np.arange(600) % 50 > 0))
    frame.loc[590:, "kind"], frame.loc[5:40, "b"] = "rare", np.nan
    return frame


FRAME, INPUTS = awkward_frame(), ["a", "b", "c", "kind"]


def partitioned(frame, ends=(0, 0, 1, 130, 130, 585)):
    parts = [frame[low:high] for low, high in zip((0, *ends), (*ends, len(frame)), strict=True)]
    return dd.from_map(lambda i: parts[i], range(len(parts)), meta=frame[:0])


@pytest.mark.parametrize("settings", [{}, slow({"alpha": "auto", "features": "auto"})], ids=["given", "auto"])
def test_als_matches_on_awkward_partitions(client, settings):
    lazy, model = partitioned(FRAME), clone(ALS).set_params(**settings)
    spread = clone(model).fit(lazy[INPUTS], lazy.y, lazy.weight.values)
    local = model.fit(FRAME[INPUTS], FRAME.y, FRAME.weight)
    assert_close(spread.history_["objective"], local.history_["objective"], 1e-8)
    assert_close(spread.predict(lazy[INPUTS[::-1]]).compute(), local.predict(FRAME[INPUTS]), 1e-8)
    assert spread.score(lazy[INPUTS], lazy.y) == pytest.approx(local.score(FRAME[INPUTS], FRAME.y))


@pytest.mark.slow
def test_a_table_that_is_too_long_to_tally_exactly(client, monkeypatch):
    for module, name in ((tally, "MOST"), (shards, "STAND_IN_SIZE"), (futures, "_MOST_ROWS")):
        monkeypatch.setattr(module, name, 50)
    x, y = da.from_array(X, (170, 2)), da.from_array(np.c_[Y, -Y], (250, 1))
    spread = clone(ALS).set_params(warm_start=True).fit(x, y)
    assert rmse(spread.predict(X)[:, 0], F) < 0.15
    local = copy.deepcopy(spread).fit(X, np.c_[Y, -Y])  # so with the same encoding
    assert_close(spread.fit(x, np.c_[Y, -Y]).predict(x).compute(), local.predict(X), 1e-8)


def test_a_likelihood_draws_the_same_first_sweeps(client):
    lazy, model = partitioned(FRAME), tb.BTNRegressor(2, inference=BRIEF, noise=StudentT(), random_state=0)
    spread = clone(model).fit(lazy[INPUTS], lazy.y).predict(FRAME[INPUTS], True)
    assert_close(spread, model.fit(FRAME[INPUTS], FRAME.y).predict(FRAME[INPUTS], True), 1e-6)


@pytest.mark.slow
def test_gibbs_draws_the_same_first_sweeps(client):
    """Sums differ by rounding only, which a sampler needs many more sweeps to amplify."""
    frame = pd.concat([FRAME, FRAME[300:400]], ignore_index=True)  # copies, in another shard
    frame.loc[[77, 333], "y"] = 1e5
    lazy, model = partitioned(frame), tb.BTNRegressor(3, inference=Gibbs(warm_up=15, max_iter=30), random_state=0)
    spread = clone(model).fit(lazy[INPUTS], lazy.y, lazy.weight)
    local = model.fit(frame[INPUTS], frame.y, frame.weight)
    assert {77, 333} <= set(spread.wild_rows_) == set(local.wild_rows_)
    for method, arguments in {"predict": [True], "predict_interval": [0.8]}.items():
        actual = dask.compute(*getattr(spread, method)(lazy[INPUTS], *arguments))
        assert_close(np.array(actual), np.array(getattr(local, method)(frame[INPUTS], *arguments)), 1e-5)
    assert_close(spread.sample_functions(lazy[INPUTS], 3).compute(), local.sample_functions(frame[INPUTS], 3), 1e-5)
    actual, expected = spread.predict_distribution(lazy[INPUTS]), spread.predict_distribution(frame[INPUTS])
    assert_close(actual.logpdf(lazy.y).compute(), expected.logpdf(frame.y))
    assert_close(actual.ppf(0.3).compute(), expected.ppf(0.3))


@pytest.mark.slow
def test_classes_that_each_lie_in_few_partitions(client):
    frame = FRAME.assign(label=np.array(["low", "mid", "top"])[np.arange(600) // 250])
    lazy, model = partitioned(frame), tb.BTNClassifier(2, inference=BRIEF, class_weight="balanced", random_state=0)
    spread, local = clone(model).fit(lazy[INPUTS], lazy.label), model.fit(frame[INPUTS], frame.label)
    assert_close(spread.predict_proba(lazy[INPUTS]).compute(), local.predict_proba(frame[INPUTS]), 1e-6)
    assert spread.predict(lazy[INPUTS]).compute().tolist() == local.predict(frame[INPUTS]).tolist()


@pytest.mark.parametrize("shuffle", [None, slow("disk"), slow("p2p")])
def test_rows_and_targets_stay_together(client, tmp_path, shuffle):
    partitioned(FRAME, (100, 200, 400)).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy = lazy.shuffle("c", npartitions=3, shuffle_method=shuffle) if shuffle else lazy
    model = tb.BTNRegressor(3, inference=Gibbs(n_chains=1, max_iter=10), noise=0.1).fit(lazy[["a", "c"]], lazy.y)
    assert (expected := model.score(FRAME, FRAME.y)) > 0.3
    assert model.score(lazy[["a", "c"]], lazy.y) == pytest.approx(expected)
    densities = model.predict_distribution(lazy[["a", "c"]]).logpdf(y=lazy.y).compute()
    assert_close(np.sort(densities), np.sort(model.predict_distribution(FRAME).logpdf(FRAME.y)))


def test_a_target_from_another_source_is_matched_by_position(client, tmp_path):
    partitioned(FRAME, (100, 200, 400)).to_parquet(tmp_path)
    kept, y = dd.read_parquet(tmp_path).persist(), dd.read_parquet(tmp_path).y  # Dask reads that in fewer partitions
    expected = clone(ALS).fit(FRAME[INPUTS], FRAME.y).score(FRAME, FRAME.y)
    assert clone(ALS).fit(kept[INPUTS], y).score(kept[INPUTS], y) == pytest.approx(expected)


@pytest.mark.parametrize("reorder", [lambda f: f.sort_values("kind"), lambda f: f.set_index("weight", drop=False)])
def test_arrays_that_would_be_sorted_apart_are_refused(client, reorder):
    lazy = reorder(dd.from_pandas(FRAME.sample(frac=1, random_state=0, ignore_index=True), npartitions=3))
    model = clone(ALS).fit(FRAME[["a", "c"]], FRAME.y)
    for call in (clone(ALS).fit, model.score):
        with pytest.raises(ValueError, match="persist"):
            call(lazy[["a", "c"]], lazy.y.values)
    kept, both = lazy.persist(), lazy[["a", "c", "y"]].values
    for x, y in ((kept[["a", "c"]].values, kept.y.values), (both[:, :2], both[:, 2])):
        assert_close(clone(ALS).fit(x, y).history_["objective"], model.history_["objective"], 1e-8)


def test_no_row_reaches_the_client(client, monkeypatch):
    gather, sizes = Client.gather, []
    monkeypatch.setattr(
        Client, "gather", lambda *a, **k: (r := gather(*a, **k), sizes.append(dask.sizeof.sizeof(r)))[0]
    )
    for module, name in ((tally, "MOST"), (shards, "STAND_IN_SIZE"), (tb.inference.copies, "_MOST_SHARDED_ROWS")):
        monkeypatch.setattr(module, name, 100)
    x, y, _ = table(40_000)
    tb.BTNRegressor(2, Spline(6), BRIEF).fit(da.from_array(x, (9000, 3)), da.from_array(y, 9000))
    assert max(sizes) < len(y)  # bytes


@pytest.mark.slow
def test_workers_use_their_own_backend(client, strict, monkeypatch):
    model = tb.BTNRegressor(2, Spline(6), BRIEF, warm_start=True, random_state=0).fit(X, Y)
    expected = copy.deepcopy(model).fit(X, Y).predict(X)
    monkeypatch.setattr("tnbayes.backend.switch._default", "cupy")
    monkeypatch.setattr(
        futures.Futures, "regrouped", lambda self, *_: self
    )  # the stand-in's arrays cannot be serialised
    with tb.use_backend("numpy"):
        assert_close(model.fit(da.from_array(X, -1), Y).predict(X), expected, 1e-6)
    assert strict_cupy.counts["upload"] > 100


@pytest.mark.parametrize(
    "model",
    [
        tb.BTNRegressor(inference="structured"),
        tb.BTNClassifier(inference="mean_field"),
        tb.KernelCPRegressor(solver="sgd"),
        tb.KernelCPRegressor(features=QuantizedFourier(4)),
        tb.FeatureLearningRegressor(),
        tb.FeatureLearningClassifier(),
    ],
    ids=repr,
)
def test_other_inferences_refuse(client, model):
    with pytest.raises(TypeError, match="Dask input needs"):
        model.fit(da.from_array(X), 1 * (Y > 0))


def test_bad_input_is_named(client):
    x, fitted = da.from_array(X, (200, 3)), clone(ALS).fit(X, Y)
    with pytest.raises(ValueError, match="each of the 600 rows"):
        clone(ALS).fit(x, Y[1:])
    with pytest.raises(ValueError, match=r"(?s)y holds a missing.*row 5.*begins at row 400"):
        clone(ALS).fit(x, np.where(np.arange(600) == 405, np.nan, Y))
    with pytest.raises(ValueError, match="y holds a missing"):
        clone(ALS).fit(x, np.ma.masked_greater(Y, 1))
    with pytest.raises(ValueError, match="at least one row"):
        clone(ALS).fit(x[:0], Y[:0])
    with pytest.raises(ValueError, match="2 features"):
        fitted.predict(x[:, :2])
    for gathers in (lambda: fitted.shapley_values(x), lambda: clone(ALS).fit(X, da.from_array(Y))):
        with pytest.raises(TypeError, match="compute"):
            gathers()


def test_without_a_cluster_a_model_predicts_but_does_not_fit():
    x = da.from_array(X, (200, 3))
    assert_close(clone(ALS).fit(X, Y).predict(x).compute(), clone(ALS).fit(X, Y).predict(X))
    with pytest.raises(RuntimeError, match="Client"):
        clone(ALS).fit(x, Y)


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(monkeypatch):
    model, x = (
        tb.BTNRegressor(3, inference=Gibbs(n_chains=2, warm_up=10, max_iter=20), random_state=0),
        da.from_array(X, 150),
    )
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, cluster.get_client():
        expected, sweep, calls = clone(model).fit(x, Y).predict(X, True), Sampler.sweep, []
        victim = cluster.workers[0].process.process

        def killing(self, keep):
            calls.append(None)
            if len(calls) == 29:
                psutil.Process(victim.pid).kill()
            sweep(self, keep)

        monkeypatch.setattr(Sampler, "sweep", killing)
        assert np.array_equal(model.fit(x, Y).predict(X, True), expected)
        assert not victim.is_alive()
