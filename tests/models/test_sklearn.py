"""scikit-learn's contract."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

import tnbayes as tb
from tests.helpers import table
from tnbayes import models
from tnbayes.features import Cosine, Polynomial, Spline
from tnbayes.inference import Gibbs, MeanField, Structured

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GIBBS, STEPS = Gibbs(n_chains=1, warm_up=5, max_iter=10), {"max_iter": 30, "learning_rate": 0.05}
CANDIDATES = [Cosine(3), Cosine(3, decay=0)]
MODELS = [
    tb.BTNRegressor(2, Spline(5), GIBBS, "constant"),
    tb.BTNRegressor(2, Polynomial(3), MeanField(**STEPS)),
    tb.BTNRegressor(2, Polynomial(3), Structured(mean_rank=3, **STEPS)),
    tb.BTNClassifier(2, Spline(5), GIBBS),
    tb.BTNClassifier(2, Polynomial(3), MeanField(**STEPS)),
    tb.KernelCPRegressor(2, Cosine(3), 0.1, max_iter=5),
    tb.KernelCPRegressor(2, Cosine(3), 0.1, "sgd", max_iter=100),
    tb.FeatureLearningRegressor(CANDIDATES, 2, 0.1, max_iter=5),
]
SLOW_MODELS = [
    tb.BTNClassifier(2, Polynomial(3), Structured(mean_rank=3, **STEPS)),
    tb.FeatureLearningRegressor(CANDIDATES, 2, solver="gibbs", max_iter=10),
    tb.FeatureLearningClassifier(CANDIDATES, 2, max_iter=10),
]
EXPECTED = {
    "check_sample_weight_equivalence_on_dense_data": "Weights are relative: they are scaled to average 1, so that "
    "their unit does not set the amount of evidence. Repeated rows do add evidence."
}


@parametrize_with_checks(MODELS, expected_failed_checks=lambda model: EXPECTED)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(SLOW_MODELS, expected_failed_checks=lambda model: EXPECTED)
def test_estimator_checks_on_the_slower_models(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=f"{name}-{check_name}")
        for name in models.__all__
        for estimator, check in estimator_checks_generator(getattr(tb, name)())
        if (check_name := check.func.__name__) not in EXPECTED
    ],
)
@pytest.mark.slow
def test_estimator_checks_on_the_default_settings(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [*(MODELS[k] for k in (1, 3, 5, 7)), SLOW_MODELS[-1]])
@pytest.mark.slow
def test_a_grid_search_over_a_pipeline_in_two_processes_finds_what_single_fits_do(model):
    x, y, _ = table(90)
    x, y = pd.DataFrame({"a": x[:, 0], "b": np.where(x[:, 1] > 0, "up", None)}), y > 0 if is_classifier(model) else y
    pipeline = make_pipeline(FunctionTransformer(), clone(model).set_params(random_state=0))
    nested = [name for name in pipeline.get_params() if name.endswith(("features__dim", "inference__max_iter"))]
    grid = {name: [12] for name in nested} | {f"{pipeline.steps[1][0]}__rank": [1, 3]}
    halves = [(np.arange(60), np.arange(60, 90))]
    search = pickle.loads(
        pickle.dumps(GridSearchCV(pipeline, grid, n_jobs=2, cv=halves, error_score="raise").fit(x, y))
    )
    for settings, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True):
        assert score == pytest.approx(clone(pipeline).set_params(**settings).fit(x[:60], y[:60]).score(x[60:], y[60:]))
    assert np.array_equal(search.predict(x), pipeline.set_params(**search.best_params_).fit(x, y).predict(x))
