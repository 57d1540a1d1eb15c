"""Warnings point at the caller's line."""

import re
import threading
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning, UndefinedMetricWarning
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import tnbayes as tb
from tests.helpers import table
from tnbayes import checks
from tnbayes.backend.threads import Workers
from tnbayes.inference import Gibbs

X, Y, _ = table(60)
FRAME = pd.DataFrame(X, columns=list("abc"))


def assert_warns_at_its_line(call, category, match=None):
    with pytest.warns(category, match=match) as caught:
        call()
    assert {(warning.filename, warning.lineno) for warning in caught} == {(__file__, call.__code__.co_firstlineno)}


def short():
    return tb.KernelCPRegressor(2, alpha=1.0, max_iter=1, tol=1e-12, random_state=0)


@pytest.fixture(scope="module")
def model():
    with pytest.warns(ConvergenceWarning):
        return tb.BTNRegressor(2, inference=Gibbs(warm_up=5, max_iter=10, tol=1e-9), random_state=0).fit(FRAME, Y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: short().fit(X, Y),
        lambda: make_pipeline(short()).fit(X, Y),
        lambda: cross_val_predict(short(), X, Y, cv=2),
        lambda: tb.non_negative_parafac(X.reshape(6, 10, 3), 2, n_iter_max=2),
        lambda: tb.batched_parafac(X.reshape(2, 3, 10, 3), 2, n_iter_max=2),
    ],
)
def test_of_convergence(call):
    assert_warns_at_its_line(call, ConvergenceWarning)


@pytest.mark.parametrize("method", ["predict", "predict_distribution", "shapley_values"])
def test_of_feature_names(model, method):
    assert_warns_at_its_line(lambda: getattr(model, method)(X), UserWarning, "feature names")


def test_explaining_warns_once(model):
    with pytest.warns(UserWarning, match="feature names") as caught:
        model.shapley_values(X)
    assert len(caught) == 1


def test_of_feature_names_on_dask(model):
    assert_warns_at_its_line(lambda: model.predict(da.from_array(X, 20)).compute(), UserWarning, "feature names")


def test_of_a_score(model):
    assert_warns_at_its_line(lambda: model.score(X, Y), UserWarning, "feature names")
    assert_warns_at_its_line(lambda: model.score(FRAME[:1], Y[:1]), UndefinedMetricWarning)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_of_labels():
    model = tb.BTNClassifier(2, inference=Gibbs(warm_up=5, max_iter=10), random_state=0).fit(X, Y > 0)
    assert_warns_at_its_line(lambda: model.score(X, Y[:, None] > 0), DataConversionWarning)
    assert_warns_at_its_line(lambda: model.score(X, Y.argsort() * 1.0), UserWarning, "unique classes")


def test_through_contextlib():
    @contextmanager
    def decorator():
        yield

    assert_warns_at_its_line(lambda: decorator()(checks.warn)("wrapped"), UserWarning)


def test_from_worker_threads():
    together = threading.Barrier(2, timeout=60)

    def item(_):
        together.wait()
        if threading.current_thread() is not caller:
            checks.warn("from a worker")

    caller = threading.current_thread()
    with Workers(2) as workers:
        assert_warns_at_its_line(lambda: workers.map(item, range(2)), UserWarning, "from a worker")


def test_only_checks_imports_the_warnings_module():
    sources = Path(tb.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search("(import|from) warnings", path.read_text())] == ["checks.py"]
