from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.dates import num2date
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.exceptions import NotFittedError

import tnbayes as tb
from tests.helpers import assert_close
from tnbayes.features import Categorical, Cosine, Polynomial
from tnbayes.inference import Gibbs, MeanField

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GENERATOR, A, B, C = np.random.default_rng(0), r"$\oops{$", "_b", "$5 to $6"
X = pd.DataFrame({A: GENERATOR.uniform(-1, 1, 300), B: GENERATOR.normal(size=300), C: GENERATOR.integers(0, 40, 300)})
Y = (3 * X[A] + X[A] * X[B]).to_numpy() + GENERATOR.normal(0, 0.3, 300)
LABELS = np.array([A, B, C])[np.digitize(Y, [-1, 1])]
BRIEF = Gibbs(n_chains=2, warm_up=20, max_iter=40, n_draws=20)
CANDIDATES = [Cosine(4), Polynomial(4)]


@cache
def fitted(name):
    model, y = {
        "gibbs": (tb.BTNRegressor(3, {C: Categorical()}, BRIEF), Y),
        "targets": (tb.BTNRegressor(3, inference=BRIEF), pd.DataFrame({A: Y, B: -10 * Y})),
        "variational": (tb.BTNRegressor(3, Polynomial(3), MeanField(max_iter=50)), Y),
        "binary": (tb.BTNClassifier(3, inference=BRIEF), LABELS == A),
        "classes": (tb.BTNClassifier(3, inference=BRIEF), LABELS),
        "als": (tb.FeatureLearningRegressor(CANDIDATES, 3, 0.01, max_iter=5), Y),
        "shared": (tb.FeatureLearningClassifier(CANDIDATES, 3, max_iter=20), LABELS),
    }[name]
    return model.set_params(random_state=0).fit(X, y)


def drawn(plot, *arguments, **options):
    """Rendering is what fails on text that is taken for mathematics."""
    ax = Figure(figsize=(3, 3), dpi=40).subplots()
    assert plot(*arguments, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    assert not pyplot.get_fignums()
    return ax


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def widths(ax):
    return np.array([bar.get_width() for bar in ax.patches])


def intervals(collection):
    return np.array(collection.get_segments())[:, :, 0].T


def test_a_curve_and_its_band():
    model = fitted("gibbs")
    ax, result = drawn(tb.plot.effect, model, A, coverage=0.5), model.effect(A, coverage=0.5)
    assert_close(ax.lines[0].get_xydata(), np.c_[result.points[0], result.values])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {*result.lower, *result.upper}
    assert ax.get_xlabel() == A


def test_the_commonest_categories_are_drawn_by_their_effect():
    ax, result = drawn(tb.plot.effect, fitted("gibbs"), C), fitted("gibbs").effect(C)
    shown = np.array(ticks(ax), int)
    assert_close(ax.lines[0].get_xdata(), np.sort(result.values[shown]))
    assert_close(intervals(ax.collections[0]), np.array([result.lower[shown], result.upper[shown]]))
    assert sorted(np.bincount(X[C])[shown]) == sorted(np.bincount(X[C]))[10:]
    assert ax.get_ylabel() == f"{C}, the 30 commonest of 40"


def test_an_interaction_is_hatched_where_its_sign_is_in_doubt():
    ax, result = drawn(tb.plot.interaction, fitted("gibbs"), [A, B]), fitted("gibbs").effect([A, B])
    assert_close(ax.collections[0].get_array().data, result.values.T)
    assert np.array_equal(ax.collections[1].get_array().mask, result.lower.T * result.upper.T > 0)
    assert (ax.get_xlabel(), ax.get_ylabel()) == (A, B)
    assert len(ticks(drawn(tb.plot.interaction, fitted("gibbs"), [A, C]))) == 30


@pytest.mark.parametrize(("name", "output", "k"), [("targets", B, 1), ("classes", C, 0), ("als", None, ...)])
def test_importances_and_shapley_values_of_the_chosen_output(name, output, k):
    model = fitted(name)
    ax, indices = drawn(tb.plot.importances, model, output=output), model.sobol_indices()
    order = X.columns.get_indexer(ticks(ax))
    assert_close(widths(ax), np.r_[indices.total.values[order, k], indices.main.values[order, k]])
    assert ticks(ax)[-1] == A
    ax = drawn(tb.plot.shapley, model, X[:1], output=output)
    order = X.columns.get_indexer([label.split(" = ")[0] for label in ticks(ax)])
    assert_close(widths(ax), model.shapley_values(X[:1]).values[0, order, k])
    assert len(ax.collections) == (name != "als")


def test_bands_follow_a_column_or_the_predictions():
    model, order = fitted("gibbs"), np.argsort(X[A].to_numpy())
    ax = drawn(tb.plot.bands, model, X, Y, column=A)
    assert_close(ax.lines[0].get_xydata(), np.c_[X[A], model.predict(X)][order])
    assert_close(ax.lines[1].get_ydata(), Y[order])
    assert_close(np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]), np.unique(model.predict_interval(X)), 1e-6)
    ax = drawn(tb.plot.bands, fitted("targets"), X, output=B)
    assert_close(ax.lines[0].get_ydata(), np.sort(fitted("targets").predict(X)[:, 1]))


def test_calibration_counts_targets_below_quantiles():
    level, share = drawn(tb.plot.calibration, fitted("gibbs"), X, Y).lines[1].get_xydata()[30]
    assert share == np.mean(fitted("gibbs").predict_distribution(X).ppf(level) >= Y)


@pytest.mark.parametrize(
    ("name", "y", "output", "k"),
    [("binary", LABELS == A, None, 1), ("classes", LABELS, A, 1), ("classes", LABELS, None, slice(None))],
)
def test_calibration_of_classes_is_scikit_learns(name, y, output, k):
    model = fitted(name)
    hits, chances = (y[:, None] == model.classes_)[:, k], model.predict_proba(X)[:, k]
    observed, predicted = calibration_curve(hits.ravel(), chances.ravel(), n_bins=10, strategy="uniform")
    assert_close(
        drawn(tb.plot.calibration, model, X, y, output=output).lines[1].get_xydata(), np.c_[predicted, observed]
    )


@pytest.mark.parametrize(("name", "trace"), [("gibbs", "squared_error"), ("variational", "elbo"), ("als", "objective")])
def test_history_draws_what_the_solver_watched(name, trace):
    lines = drawn(tb.plot.history, fitted(name)).lines
    assert_close(np.array([line.get_ydata() for line in lines]), np.atleast_2d(fitted(name).history_[trace]))


def test_traces_are_the_draws_by_chain():
    lines = np.array([line.get_ydata() for line in drawn(tb.plot.traces, fitted("gibbs"), X[:1]).lines])
    assert lines.shape == (2, 10)
    assert_close(np.sort(lines.ravel()), np.sort(fitted("gibbs").sample_functions(X[:1], 20).ravel()), 1e-10)


def test_lambdas_are_named_by_their_maps():
    ax = drawn(tb.plot.lambdas, fitted("als"))
    assert_close(widths(ax), fitted("als").lambdas_)
    assert ticks(ax) == [repr(candidate) for candidate in CANDIDATES]
    ax = drawn(tb.plot.lambdas, fitted("shared"), output=B)
    assert_close(widths(ax), fitted("shared").lambdas_[2])
    assert intervals(ax.collections[0]).shape == (2, 2)


def test_without_axes_each_picture_gets_its_own():
    assert tb.plot.history(fitted("als")).figure is not tb.plot.history(fitted("als")).figure


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tb.plot.effect(fitted("classes"), A), ValueError, "output must be one of"),
        (lambda: tb.plot.interaction(fitted("als"), A), ValueError, "list of two"),
        (lambda: tb.plot.shapley(fitted("als"), X), ValueError, "one row"),
        (lambda: tb.plot.traces(fitted("als"), X[:1]), ValueError, "Only Gibbs"),
        (lambda: tb.plot.lambdas(fitted("gibbs")), TypeError, "no lambdas"),
        (lambda: tb.plot.bands(fitted("binary"), X), TypeError, "no intervals"),
        (lambda: tb.plot.bands(fitted("gibbs"), X, column=C), ValueError, "categories"),
        (lambda: tb.plot.calibration(fitted("gibbs"), X, Y[:5]), ValueError, "y must hold"),
        (lambda: tb.plot.calibration(fitted("classes"), X, Y), ValueError, "y must hold"),
        (lambda: tb.plot.importances(tb.BTNRegressor()), NotFittedError, "not fitted"),
        (lambda: tb.plot.importances(X), TypeError, "estimator of tnbayes"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_dates_durations_and_missing_values_have_their_places():
    days = (X[A] * 100).round().to_numpy().astype("m8[D]")
    table = pd.DataFrame({"when": np.datetime64("2024-01-01") + days, "wait": days[::-1], B: X[B].where(X[B] > -1)})
    table[C] = np.where(X[C] < 5, None, np.where(X[C] < 20, A, B))
    model = tb.BTNRegressor(3, inference=BRIEF, random_state=0).fit(table, Y)
    ax = drawn(tb.plot.effect, model, "when")
    assert num2date(ax.lines[0].get_xdata()[0]).date() == table["when"].min().date()
    assert {"2024", "Mar"} <= {label.get_text() for label in ax.get_xticklabels()}
    assert drawn(tb.plot.effect, model, "wait").lines[0].get_xdata()[-1] == days.max().astype(int)
    assert drawn(tb.plot.effect, model, B).lines[1].get_ydata()[0] == model.effect(B).values[-1]
    assert set(ticks(drawn(tb.plot.effect, model, C))) == {A, B, "missing"}
    assert ticks(drawn(tb.plot.interaction, model, [B, C])) == [A, B, "missing"]
    assert len(drawn(tb.plot.bands, model, table, Y, column=B).lines[1].get_xdata()) == table[B].count()
    row = table[:1].assign(**{"when": pd.Timestamp("2024-02-03"), "wait": pd.Timedelta("36h"), B: np.nan, C: "new"})
    expected = {"when = 2024-02-03", "wait = 1.5 days", f"{B} = missing", f"{C} = unknown"}
    assert set(ticks(drawn(tb.plot.shapley, model, row))) == expected
