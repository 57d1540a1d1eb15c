"""Every estimator on a table of mixed columns, with missing values and with values that it never saw."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline

import tnbayes as tb
from tests.helpers import assert_close, normal, rmse
from tnbayes.features import Categorical, Cosine, Polynomial, QuantizedFourier, Spline
from tnbayes.features.candidates import Candidates, aligned
from tnbayes.features.missing import WithMissing
from tnbayes.inference import Gibbs, MeanField, Structured

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

EFFECTS = {"red": -1.0, "green": 0.0, "blue": 2.0}
GIBBS = Gibbs(n_chains=2, warm_up=30, max_iter=60)
MODELS = {
    "gibbs": tb.BTNRegressor(5, inference=GIBBS),
    "structured": tb.BTNRegressor(5, inference=Structured(max_iter=600)),
    "mean field": tb.BTNRegressor(5, inference=MeanField(max_iter=600)),
    "als": tb.KernelCPRegressor(5),
    "sgd": tb.KernelCPRegressor(5, solver="sgd"),
    "feature learning": tb.FeatureLearningRegressor(rank=5, max_iter=30),
    "feature learning by gibbs": tb.FeatureLearningRegressor(rank=5, solver="gibbs", max_iter=40),
    "classifier": tb.BTNClassifier(5, inference=GIBBS),
    "feature-learning classifier": tb.FeatureLearningClassifier(rank=5, max_iter=60),
}


def table(n, seed):
    """The rows and the noiseless function, in which a missing income says something."""
    generator = np.random.default_rng(seed)
    size, income, days = generator.uniform(-1, 1, (3, n))
    rows = pd.DataFrame(
        {
            "id": [f"row-{seed}-{k}" for k in range(n)],
            "size": size,
            "colour": generator.choice(list(EFFECTS), n),
            "income": np.where(generator.random(n) < 0.2, np.nan, income),
            "member": generator.random(n) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(100 * days, "D"),
            "constant": 7,
            "empty": None,
        }
    )
    f = size * (1 + rows.member) + rows.colour.map(EFFECTS) + rows.income.fillna(2) + days / 2
    return rows, f.to_numpy()


(X, F), (X_NEW, F_NEW) = table(600, 0), table(200, 1)
Y = F + 0.1 * normal(600)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    model = clone(MODELS[request.param]).set_params(random_state=0)
    return model.fit(X, Y > 0.5 if is_classifier(model) else Y)


def mean(model, rows):
    return model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)


def test_a_raw_table_is_learned(model):
    if is_classifier(model):
        assert model.score(X_NEW, F_NEW > 0.5) > 0.9
    else:
        assert rmse(model.predict(X_NEW), F_NEW) < 0.15


def test_showing_a_model_computes_nothing(model, monkeypatch):
    monkeypatch.setattr(type(model), "_function", function := Mock())
    for shown in (model, make_pipeline(model)):
        assert "n_features_in_" in shown._repr_mimebundle_()["text/html"]
    assert {"predict", "n_features_in_"} <= set(dir(model))
    function.assert_not_called()


def test_columns_are_matched_by_name_in_any_frame(model):
    expected, shuffled = mean(model, X_NEW[:9]), X_NEW[:9].assign(extra=1, empty="late").iloc[:, ::-1]
    assert_close(mean(model, shuffled), expected)
    assert_close(mean(model, pl.from_pandas(shuffled)), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['size'\].*'Size'"):
        model.predict(X_NEW.rename(columns={"size": "Size"}))


@pytest.mark.parametrize(("name", "gap"), [("colour", "mauve"), ("colour", None), ("size", np.nan)])
def test_an_unknown_value_is_averaged_over_the_training_values(model, name, gap):
    rows = X_NEW[:3].assign(**{name: gap})
    every = rows.loc[rows.index.repeat(len(X))].assign(**{name: np.tile(X[name], 3)})
    means = mean(model, every).reshape(3, -1)
    mixed = pd.concat([X_NEW[3:5].astype({name: object}), rows.astype({name: object})])
    assert np.allclose(mean(model, mixed), np.r_[mean(model, X_NEW[3:5]), means.mean(axis=1)], atol=0.05)
    if hasattr(model, "noise_"):
        variance = (model.predict(every, return_std=True)[1].reshape(3, -1) ** 2).mean(axis=1) + means.var(axis=1)
        assert_close(model.predict(rows, return_std=True)[1], variance**0.5, 0.03)
        assert_close(model.sample_functions(rows, 320).std(axis=0), means.std(axis=1), 0.05)
        assert_close(model.sample_functions(mixed, 40)[:, 2:], model.sample_functions(rows, 40))


@pytest.mark.parametrize(
    ("name", "noise"), [("gibbs", "auto"), ("gibbs", "constant"), ("structured", "auto"), ("mean field", "auto")]
)
def test_values_that_are_missing_at_random_get_the_spread_that_they_hide(name, noise):
    x = normal(1000, 2)
    y = x.sum(axis=1) + 0.1 * normal(1000)
    x[::5, 1] = np.nan
    model = clone(MODELS[name]).set_params(rank=2, noise=noise, random_state=0).fit(x, y)
    mean, std = model.predict([[0, 0], [0, np.nan]], return_std=True)
    assert np.abs(mean).max() < 0.3
    assert std[1] == pytest.approx(1, abs=0.15)
    assert std[0] < 0.55


def test_gaps_stay_on_the_device(xp):
    x = np.c_[X["size"], X.income, X.colour.map(EFFECTS)]
    new, model = np.array([[np.nan, 0, 0], [0, np.nan, 2], [0, 0, 5]]), clone(MODELS["gibbs"])
    model.set_params(features={2: Categorical()}, inference__max_iter=10, random_state=0)
    with tb.use_backend("numpy"):
        expected = *model.fit(x, Y).predict(new, return_std=True), model.sample_functions(new, 3)
    model, new = model.fit(xp.asarray(x), Y), xp.asarray(new)
    for actual, wanted in zip((*model.predict(new, True), model.sample_functions(new, 3)), expected, strict=True):
        assert isinstance(actual, xp.ndarray)
        assert_close(actual, wanted, 1e-7)


def test_one_map_for_all_columns_passes_over_categories_unless_they_are_named():
    rows = X[["size", "colour", "member"]]
    ordered = rows.astype({"colour": pd.CategoricalDtype(list(EFFECTS), ordered=True)})
    model = tb.KernelCPRegressor(2, Polynomial(3), 1e-3, max_iter=2)
    assert [type(m) for m in model.fit(ordered, Y).features_] == [Polynomial, Categorical, Categorical]
    assert type(model.set_params(features={"colour": Spline()}).fit(ordered, Y).features_[1]) is Spline
    with pytest.raises(ValueError, match="'colour' holds categories that have no order"):
        model.fit(rows, Y)
    with pytest.raises(ValueError, match="'income' has missing values"):
        model.set_params(features=QuantizedFourier(4)).fit(X, Y)


@pytest.mark.parametrize("source", [Spline(9, degree=2), Polynomial(5), Cosine(6)])
def test_a_missing_value_has_a_function_of_its_own_in_every_form(source):
    present = normal(3000)
    x, feature_map = np.r_[np.nan, present], WithMissing(source.fit(present), present)
    expected = np.pad(source.transform(present), ((1, 0), (0, 1)))
    mean, spread = expected[1:, :-1].mean(axis=0), expected[1:].var(axis=0).sum() ** 0.5
    own = np.eye(10)[-1] if isinstance(source, Spline) else np.r_[mean, spread]
    expected[0] = feature_map.transform(x)[0]
    assert_close(expected[0], own, 1e-3)
    assert expected[0] @ feature_map.constant_ == pytest.approx(1, abs=0.01)
    assert_close(feature_map.transform(x), expected)
    first, coefficients, interval, t = feature_map.pieces(x)
    local = np.einsum("na,nab->nb", np.vander(t, coefficients.shape[1], increasing=True), coefficients[interval])
    assert_close(local, np.take_along_axis(expected, first[interval, None] + np.arange(local.shape[1]), 1), 1e-9)
    candidates = Candidates([aligned(feature_map)])
    values, order, interval, _ = candidates.nodes(x)
    assert_close(values[order * interval[0] :], candidates.transform(np.full(order, np.nan)))
