"""Fits that go on from a checkpoint, or from an earlier fit."""

import copy
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier

import tnbayes as tb
from tests.helpers import assert_close, filling_disk, rmse, run_python, table
from tnbayes import archive, checkpoint
from tnbayes.features import Fourier, Polynomial, QuantizedFourier, Spline
from tnbayes.inference import Gibbs, MeanField, Structured
from tnbayes.likelihoods import StudentT

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y, F = table(200)
WILD = np.where(np.arange(200) % 70 == 0, 1e4, Y)
GIBBS, QUANTIZED = Gibbs(n_chains=2, warm_up=15, max_iter=80, tol=1e-3, n_draws=16), [QuantizedFourier(4)] * 2
MODELS = {
    "gibbs": (tb.BTNRegressor(inference=GIBBS), WILD),
    "known noise": (tb.BTNRegressor(2, inference=Gibbs(warm_up=5, max_iter=10), noise=0.1), np.c_[Y, F]),
    "student's t": (tb.BTNRegressor(2, inference=Gibbs(n_chains=1, warm_up=10, max_iter=20), noise=StudentT()), Y),
    "mean field with student's t": (tb.BTNRegressor(2, inference=MeanField(max_iter=30), noise=StudentT(scale=0.3)), Y),
    "classes": (tb.BTNClassifier(2, inference=Gibbs(n_chains=2, warm_up=5, max_iter=10)), np.digitize(Y, [-0.5, 0.5])),
    "structured": (tb.BTNRegressor(2, inference=Structured(max_iter=30, gradient="sampled")), Y),
    "mean field classes": (tb.BTNClassifier(2, inference=MeanField(max_iter=30)), Y > 0),
    "als": (tb.KernelCPRegressor(3, max_iter=6), Y),
    "sgd": (tb.KernelCPRegressor(3, solver="sgd", max_iter=20), Y),
    "feature learning": (tb.FeatureLearningRegressor([Fourier(3), Polynomial(3)], 2, beta=0.1, max_iter=4), Y),
    "quantized gibbs": (tb.FeatureLearningRegressor(QUANTIZED, 2, solver="gibbs", max_iter=14), Y),
}
every_model = pytest.mark.parametrize("name", MODELS)


def results(model):
    if is_classifier(model):
        return model.predict_proba(X)
    return np.array(model.predict(X, True) if hasattr(model, "noise_") else model.predict(X))


@pytest.fixture
def copies(monkeypatch, tmp_path):
    """A copy of every checkpoint that is written, and one is written whenever it can be."""
    paths, write = [], archive.write
    monkeypatch.setattr(checkpoint, "INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    monkeypatch.setattr("os.fsync", lambda _: None)

    def copying(path, kind, tree):
        write(path, kind, tree)
        if kind == "checkpoint":
            paths.append(shutil.copy(path, tmp_path / f"copy {len(paths)}"))

    monkeypatch.setattr(archive, "write", copying)
    return paths


@every_model
def test_a_fit_ends_alike_from_any_checkpoint(name, copies, tmp_path, monkeypatch):
    model, y = MODELS[name]
    whole = clone(model).set_params(random_state=0).fit(X, y, checkpoint=tmp_path / "whole")
    assert not (tmp_path / "whole").exists()
    assert np.array_equal(results(whole), results(clone(whole).fit(X, y)))
    monkeypatch.setattr(checkpoint, "INTERVAL", 1e9)
    for path in [*copies[1 :: len(copies) // 7], copies[-1]]:
        resumed = clone(whole).fit(X, y, checkpoint=path)
        assert np.array_equal(results(resumed), results(whole))
        assert all(np.array_equal(trace, whole.history_[key]) for key, trace in resumed.history_.traces.items())


@pytest.mark.parametrize("seed", [None, np.random.default_rng(0)])
def test_a_checkpoint_on_either_device_brings_a_seed_that_is_not_fixed(xp, seed, copies, tmp_path):
    model = tb.BTNRegressor(2, inference=Gibbs(n_chains=2, warm_up=5, max_iter=10), random_state=seed)
    expected = results(model.fit(X, WILD, checkpoint=tmp_path / "whole"))
    assert np.array_equal(results(model.fit(X, WILD, checkpoint=copies[7])), expected)


def test_a_checkpoint_of_another_fit_is_refused_and_kept(copies, tmp_path):
    model = tb.KernelCPRegressor(2, alpha=1.0, max_iter=3, random_state=0).fit(X, Y, checkpoint=tmp_path / "whole")
    others = [clone(model).set_params(**{name: 4}) for name in ("rank", "random_state")]
    for other, data in [*((m, (X, Y)) for m in others), (model, (X[::-1], Y[::-1])), (model, (X, Y, 1 + F**2))]:
        with pytest.raises(ValueError, match="other data or settings"):
            other.fit(*data, checkpoint=copies[2])
    assert copies[2].exists()


@every_model
def test_a_fit_outlives_a_full_disk(name, tmp_path, monkeypatch):
    model, y = MODELS[name]
    model, path = clone(model).set_params(random_state=0), tmp_path / "fit"
    expected = results(model.fit(X, y))
    with filling_disk(monkeypatch, path, after=3):
        model.fit(X, y, checkpoint=path)
    assert np.array_equal(results(model), expected)


def test_a_process_that_is_killed(tmp_path):
    code = f"""
import os, warnings, tnbayes as tb
from tests.helpers import table
from tnbayes import archive, checkpoint
checkpoint.INTERVAL = checkpoint.WORK_PER_WRITE = 0
replace, count = os.replace, iter(range(1000))
os.replace = lambda old, new: (
    os.kill(os.getpid(), 9) if ".fit." in str(old) and next(count) == 17 else replace(old, new)
)
model = tb.BTNRegressor(2, inference=tb.inference.Gibbs(max_iter=30), random_state=0)
model.fit(*table(200)[:2], checkpoint={str(tmp_path / "fit")!r})
"""
    with pytest.raises(AssertionError):
        run_python(code)
    model = tb.BTNRegressor(2, inference=Gibbs(max_iter=30), random_state=0)
    assert (tmp_path / "fit").exists()
    assert np.array_equal(results(clone(model).fit(X, Y, checkpoint=tmp_path / "fit")), results(model.fit(X, Y)))


@pytest.mark.parametrize(
    "model", [tb.KernelCPRegressor(3, alpha=1e-3), tb.FeatureLearningRegressor(QUANTIZED, 2, 1e-3)]
)
def test_sweeps_of_als_add_up(model):
    model = clone(model).set_params(max_iter=3, tol=0, random_state=0, warm_start=True)
    assert_close(model.fit(X, Y).fit(X, Y).predict(X), clone(model).set_params(max_iter=6).fit(X, Y).predict(X))


@every_model
def test_a_warm_start_begins_where_the_last_fit_ended(name, tmp_path):
    model, y = MODELS[name]
    first = clone(model).set_params(random_state=0, warm_start=True).fit(X, y)
    tb.save(first, tmp_path / "model")
    second = copy.deepcopy(first).fit(X, y)
    assert np.array_equal(results(tb.load(tmp_path / "model").fit(X, y)), results(second))
    key = next(key for key in ("objective", "deviance", "squared_error") if key in first.history_.traces)
    if "learning" not in name:  # whose first fit has swept before its record begins
        assert second.history_[key][..., 0].mean() < first.history_[key][..., 0].mean()
    assert not np.array_equal(results(first), results(second))


@pytest.mark.parametrize("model", [tb.BTNRegressor(7), tb.KernelCPRegressor(4, Spline(8), 1e-3)])
@pytest.mark.slow
def test_a_warm_start_learns_rows_beyond_the_first_range(model):
    x, y, f = table(900)
    inside, model = abs(x[:, 0]) < 1.5, clone(model).set_params(random_state=0, warm_start=True)
    before = rmse(model.fit(x[inside], y[inside]).predict(x[~inside]), f[~inside])
    importances = model.feature_importances_
    assert rmse(model.fit(x, y).predict(x[~inside]), f[~inside]) < min(0.06, before)
    assert model.feature_importances_ is not importances
    assert model.effect(0).points[0].max() > 1.9


def test_a_wild_target_does_not_wreck_a_warm_start():
    model = tb.BTNRegressor(random_state=0, warm_start=True).fit(X, Y).fit(X, WILD)
    assert model.wild_rows_.tolist() == [0, 70, 140]
    assert rmse(model.predict(X), F) < 0.1


def test_what_a_warm_start_cannot_take_is_named_and_leaves_the_model():
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0, "p", "q"), "c": 1.0})
    model = tb.BTNClassifier(2, inference=Gibbs(max_iter=10), warm_start=True).fit(frame, Y > 0)
    expected = model.predict_proba(frame)
    for x, y, message in [
        (frame.assign(b="r"), Y > 0, "'b'"),
        (frame.assign(c=Y), Y > 0, "'c'"),
        (frame.assign(a=np.nan), Y > 0, "'a'"),
        (frame, 2 * (Y > 0), "class 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(x, y)
    with pytest.raises(ValueError, match="rank has changed"):
        model.set_params(rank=3).fit(frame, Y > 0)
    assert np.array_equal(model.predict_proba(frame), expected)


def test_a_warm_start_keeps_categories_that_its_rows_lack_and_the_order_of_targets():
    frame = pd.DataFrame({"a": np.where(X[:, 2] > 1, np.nan, X[:, 0]), "b": np.where(X[:, 1] > 0, "p", "q"), "c": None})
    y, rows = pd.DataFrame({"y": Y, "f": F}), (X[:, 1] > 0) & (X[:, 2] <= 1)
    model = tb.KernelCPRegressor(2, alpha=1e-3, max_iter=2, warm_start=True).fit(frame, y).fit(frame[rows], y[rows])
    assert model._columns[1].shares.tolist() == pytest.approx([1, 0])
    assert np.isfinite(model.fit(frame, y).predict(frame)).all()
    with pytest.raises(ValueError, match="in their order"):
        model.fit(frame, y[["f", "y"]])


def test_a_call_that_fails_at_once_does_not_block_its_checkpoints_path(tmp_path):
    with pytest.raises(ValueError, match="max_iter"):
        tb.BTNRegressor(inference=Gibbs(max_iter=5)).fit(X, Y, checkpoint=tmp_path / "fit")
    assert tb.BTNRegressor(1, inference=Gibbs(max_iter=10)).fit(X, Y, checkpoint=tmp_path / "fit").n_iter_ == 10
