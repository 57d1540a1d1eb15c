"""scikit-learn's callbacks."""

import pickle
import threading
from collections import Counter

import dask.array as da
import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback, ProgressBar, ScoringMonitor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_callback_support

import tnbayes as tb
from tests.helpers import table
from tnbayes.features import Cosine, Polynomial, Spline
from tnbayes.inference import Gibbs, MeanField, Structured

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y, _ = table(90)
GIBBS, CANDIDATES = Gibbs(n_chains=2, warm_up=10, max_iter=20, tol=1e-9), [Cosine(3), Cosine(3, decay=0)]
MODELS = {
    "gibbs": tb.BTNRegressor(2, Spline(5), GIBBS),
    "mean field": tb.BTNRegressor(2, Polynomial(3), MeanField(max_iter=8)),
    "structured": tb.BTNClassifier(2, Polynomial(3), Structured(mean_rank=3, max_iter=8)),
    "probit": tb.BTNClassifier(2, Spline(5), GIBBS),
    "als": tb.KernelCPRegressor(2, Cosine(3), max_iter=8, tol=0),
    "sgd": tb.KernelCPRegressor(2, Cosine(3), 0.1, "sgd", max_iter=8),
    "shared als": tb.FeatureLearningRegressor(CANDIDATES, 2, beta=0.1, max_iter=8, tol=0),
    "shared gibbs": tb.FeatureLearningRegressor(CANDIDATES, 2, solver="gibbs", max_iter=20, tol=1e-9),
    "shared probit": tb.FeatureLearningClassifier(CANDIDATES, 2, max_iter=20, tol=1e-9),
}
each_model = pytest.mark.parametrize("name", MODELS)


class Watch(FitCallback):
    """Notes each task's end, and asks to stop at one step."""

    def __init__(self, stop_at=None):
        self.stop_at, self.paths, self.models, self.threads, self.n_teardowns = stop_at, [], [], set(), 0

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.paths.append(path(context))
        self.models.append(fitted_estimator)
        self.threads.add(threading.get_ident())
        return context.task_name in ("sweep", "round") and context.task_id == self.stop_at

    def teardown(self, estimator, context):
        self.n_teardowns += 1


class Propagated(AutoPropagatedCallbackMixin, Watch):
    _max_propagation_depth = None


def path(context):
    return (*path(context.parent), context.task_name) if context else ()


def fitted(name, *callbacks, y=None, **settings):
    model = clone(MODELS[name]).set_params(random_state=0, **settings).set_callbacks(*callbacks)
    return model.fit(X, (Y > 0 if is_classifier(model) else Y) if y is None else y)


def predicted(model):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def attributes(model):
    return {name for name in vars(model) if name.endswith("_")}


@each_model
def test_scikit_learns_check(name):
    check_callback_support(name, MODELS[name])


@each_model
def test_every_step_is_seen_and_watching_changes_nothing(name):
    model, plain = fitted(name, watch := Watch()), fitted(name)
    step = "round" if "epoch" in model.history_.traces else "sweep"
    assert watch.paths == [("fit", "output", step)] * model.n_iter_ + [("fit", "output"), ("fit",)]
    assert np.array_equal(predicted(model), predicted(plain))
    for whole in (watch.models[-3], watch.models[-1]):
        assert np.array_equal(predicted(whole), predicted(plain))
        assert attributes(whole) == attributes(plain)


@each_model
@pytest.mark.filterwarnings("error")
def test_a_stopped_fit_is_the_model_that_the_hook_saw_at_that_step(name):
    with pytest.warns(ConvergenceWarning):
        n_iter = fitted(name, watch := Watch()).n_iter_
    model = fitted(name, Watch(stop_at=n_iter - 2))
    assert (model.n_iter_, model.history_.converged) == (n_iter - 1, False)
    assert model.history_.stop_reason == "A callback stopped the fit."
    assert np.array_equal(predicted(model), predicted(watch.models[n_iter - 2]))
    assert not np.array_equal(predicted(model), predicted(watch.models[-1]))


@each_model
def test_a_fit_that_is_stopped_at_once_predicts_and_goes_on(name):
    model = fitted(name, watch := Watch(stop_at=0), warm_start=True)
    is_gibbs, before = "r_hat" in model.history_.traces, predicted(model)
    assert model.n_iter_ == (10 + 4 if is_gibbs else 1)  # the warm-up and four draws
    assert [own is not None for own in watch.models[:-2]] == [False] * (model.n_iter_ - 1) + [True]
    stale = model.feature_importances_
    model.set_callbacks(watch := Watch()).fit(X, Y > 0 if is_classifier(model) else Y)
    assert not np.array_equal(predicted(model), before)
    assert np.array_equal(watch.models[-3].feature_importances_, model.feature_importances_)
    assert not np.array_equal(model.feature_importances_, stale)


@pytest.mark.parametrize(("name", "y"), [("als", np.c_[Y, -Y, Y**2]), ("structured", np.digitize(Y, [-0.5, 0.5]))])
def test_each_output_is_a_task_that_stops_alone(name, y):
    model = fitted(name, watch := Watch(stop_at=2), y=y)
    assert [len(own) for own in watch.paths] == [3, 3, 3, 2] * 3 + [1]
    assert watch.models[:-1] == [None] * 12
    assert np.array_equal(predicted(watch.models[-1]), predicted(model))


def test_hooks_run_in_the_callers_thread_when_chains_do_not(monkeypatch):
    monkeypatch.setattr("tnbayes.inference.ensemble._THREAD_WORK", 0)
    model = fitted("gibbs", watch := Watch(), n_jobs=2)
    assert watch.threads == {threading.get_ident()}
    assert np.array_equal(predicted(model), predicted(fitted("gibbs", n_jobs=2)))


@pytest.mark.parametrize("name", ["gibbs", "mean field", "als", "sgd", "shared als"])
def test_hooks_get_a_model_on_any_device(name, xp):
    model = fitted(name, watch := Watch(stop_at=1))
    assert np.array_equal(predicted(watch.models[-3]), predicted(model))


@pytest.mark.parametrize("name", ["gibbs", "mean field", "als"])
def test_a_hooks_error_ends_the_fit_and_a_checkpoint_resumes_it(name, tmp_path, monkeypatch):
    class Failing(Watch):
        def on_fit_task_begin(self, estimator, context):
            if context.task_id == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr("tnbayes.checkpoint.Checkpoint.is_due", True)
    model = clone(MODELS[name]).set_params(random_state=0).set_callbacks(failing := Failing())
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, checkpoint=tmp_path / "fit")
    assert failing.n_teardowns == 1
    model.set_callbacks(watch := Watch()).fit(X, Y, checkpoint=tmp_path / "fit")
    assert len(watch.paths) == model.n_iter_ - 3 + 2
    assert np.array_equal(predicted(model), predicted(fitted(name)))


def test_a_monitor_scores_with_the_weights_and_survives_pickling():
    monitor, weights = ScoringMonitor(scoring_train="r2"), np.arange(1, 91)
    model = pickle.loads(pickle.dumps(clone(MODELS["als"]).set_callbacks(monitor).fit(X, Y, weights)))
    whole, *sweeps = (row["r2"] for row in monitor.get_logs().train_scores)
    assert len(sweeps) == 8
    assert whole == sweeps[-1] == r2_score(Y, model.predict(X), sample_weight=weights)


def test_a_hooks_model_can_be_saved_and_fitted_again(tmp_path):
    fitted("gibbs", watch := Watch(stop_at=0))
    tb.save(watch.models[-3], tmp_path / "model")
    assert np.array_equal(predicted(tb.load(tmp_path / "model")), predicted(watch.models[-3]))
    watch.models[-3].set_callbacks().fit(X, Y)
    assert watch.n_teardowns == 1


def test_held_out_rows_are_routed_to_a_monitor():
    held, model = {"X_val": X[60:], "y_val": Y[60:]}, clone(MODELS["gibbs"])
    with pytest.raises(TypeError, match=r"'X_val'.*enable_metadata_routing"):
        model.fit(X, Y, **held)
    with config_context(enable_metadata_routing=True):
        with pytest.raises(TypeError, match="unexpected argument"):
            model.fit(X, Y, **held)
        monitor = ScoringMonitor(scoring_val=get_scorer("r2")).set_on_fit_task_end_request(X_val=True, y_val=True)
        pipeline = make_pipeline(model.set_callbacks(monitor).set_fit_request(sample_weight=True))
        pipeline.fit(X[:60], Y[:60], sample_weight=np.arange(1, 61), **held)
    assert monitor.get_logs().val_scores[0]["score"] == model.score(X[60:], Y[60:])


def test_callbacks_reach_a_model_in_a_pipeline_in_a_search(capsys):
    pipeline = make_pipeline(StandardScaler(), clone(MODELS["als"]).set_callbacks(own := Watch(stop_at=4)))
    search = GridSearchCV(pipeline, {"kernelcpregressor__rank": [1, 2]}, cv=2, error_score="raise")
    search.set_callbacks(outer := Propagated(), ProgressBar(max_propagation_depth=None)).fit(X, Y)
    assert search.best_estimator_[-1].n_iter_ == 5
    for watch in (own, outer):
        assert Counter(names[-2:] for names in watch.paths)["output", "sweep"] == 5 * 5
    assert (own.n_teardowns, outer.n_teardowns) == (5, 1)
    assert capsys.readouterr().out.count("KernelCPRegressor - output #0") == 5


def test_a_monitor_hears_from_a_search_in_two_processes():
    model = clone(MODELS["als"]).set_callbacks(monitor := ScoringMonitor(scoring_train="r2"))
    GridSearchCV(model, {"rank": [1]}, cv=2, n_jobs=2, refit=False, error_score="raise").fit(X, Y)
    assert len(monitor.get_logs().train_scores) == 2 * (8 + 1)


@pytest.mark.parametrize(
    ("name", "settings"), [("gibbs", {"inference__n_chains": 1, "inference__warm_up": 5}), ("als", {"alpha": 0.1})]
)
def test_a_fit_on_dask_is_watched_and_stopped(name, settings, client):
    x, y = da.from_array(X, (45, 3)), da.from_array(Y, 45)
    watch, monitor = Watch(stop_at=1), ScoringMonitor(scoring_train="r2")
    watch.lock = threading.Lock()  # which cannot travel
    model = clone(MODELS[name]).set_params(random_state=0, **settings).set_callbacks(watch, monitor).fit(x, y)
    assert model.predict(x).compute() == pytest.approx(predicted(fitted(name, Watch(stop_at=1), **settings)))
    assert monitor.get_logs().train_scores[0]["r2"] == pytest.approx(model.score(X, Y))
