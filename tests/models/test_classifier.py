from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.dtypes import StringDType
from scipy.special import ndtr
from sklearn.exceptions import DataConversionWarning

import tnbayes as tb
from tests.helpers import assert_close, normal, rmse, table
from tnbayes.features import Cosine
from tnbayes.inference import Gibbs, MeanField, Structured

X, _, F = table(600)
X_NEW, _, F_NEW = table(500, seed=1)
IS_ONE = 2 * F + normal(600) > 0
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def small(**settings):
    return tb.FeatureLearningClassifier([Cosine(5, decay=0), Cosine(5)], 3, random_state=0, **settings)


def test_probabilities_are_near_the_true_ones():
    model = small().fit(X, np.where(IS_ONE, "yes", "no"))
    chances = model.predict_proba(X_NEW)
    assert model.classes_.tolist() == ["no", "yes"]
    assert rmse(chances[:, 1], ndtr(2 * F_NEW)) < 0.08
    assert_close(chances.sum(axis=1), np.ones(500))
    assert np.array_equal(model.predict(X_NEW) == "yes", chances[:, 1] > 0.5)
    assert_close(model.predict_proba(X_NEW[:3]), chances[:3])


@pytest.mark.slow
def test_separable_classes_and_a_class_of_one_row():
    y = np.digitize(X[:300, 0], [-0.7, 0.7])
    y[0] = 3
    model = small(max_iter=200).fit(X[:300], y)
    assert model.score(X_NEW, np.digitize(X_NEW[:, 0], [-0.7, 0.7])) > 0.95
    assert np.isfinite(np.log(model.predict_proba(100 * X_NEW))).all()
    assert model.lambdas_.shape == (4, 2)


def test_a_weight_counts_a_row_that_many_times():
    y = np.arange(600) % 2
    model = small().fit(X, y, sample_weight=1 + 3 * y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.03)


@unconverged
@pytest.mark.parametrize(
    "labels",
    [
        IS_ONE,
        IS_ONE.tolist(),
        np.where(IS_ONE, 1.0, -1.0),
        np.where(IS_ONE, 5, 2).astype(object),
        pd.Series(IS_ONE, dtype="boolean"),
        pd.Series(np.where(IS_ONE, "b", "a"), dtype="category"),
        pd.Series(np.where(IS_ONE, "b", "a"), dtype="string"),
        pl.Series(np.where(IS_ONE, "b", "a"), dtype=pl.Categorical),
        pl.Series(IS_ONE),
        pd.Series(pd.cut(1 * IS_ONE, 2)),
        pd.Series(IS_ONE + 0.5, dtype="category"),
        [date(2024, 1, 1 + is_one) for is_one in IS_ONE.tolist()],
    ],
)
def test_the_type_of_the_labels_does_not_matter(labels):
    model = small(max_iter=10)
    assert_close(model.fit(X, 1 * IS_ONE).predict_proba(X[:9]), model.fit(X, labels).predict_proba(X[:9]))
    assert model.classes_.tolist() == sorted(set(labels))
    assert model.score(X, labels) == np.mean((model.predict_proba(X)[:, 1] > 0.5) == IS_ONE)


def in_numpy(gap, cells):
    return np.array([gap if cell is None else cell for cell in cells], StringDType(na_object=gap))


def in_arrow(dtype, cells):
    return pa.chunked_array([cells], dtype)


def in_dictionary(dtype, cells):
    return pa.chunked_array([pa.array(cells, dtype).dictionary_encode()])


def in_pandas(hold, cells):
    return pd.Series(pd.arrays.ArrowExtensionArray(hold(cells)))


IN_ARROW = [
    partial(hold, t) for hold in (in_arrow, in_dictionary) for t in (pa.string(), pa.large_string(), pa.string_view())
]


@unconverged
@pytest.mark.parametrize(
    "hold",
    [
        *(partial(in_numpy, gap) for gap in (None, np.nan, pd.NA, "unknown", 0)),
        *IN_ARROW,
        *(partial(in_pandas, hold) for hold in IN_ARROW),
        partial(pd.array, dtype="string_view[pyarrow]"),
    ],
)
def test_labels_of_every_string_type_are_text(hold):
    cells = np.where(IS_ONE[:40], "b", "a").tolist()
    model = small(max_iter=10).fit(X[:40], hold(cells))
    np.testing.assert_array_equal(model.classes_, np.array(["a", "b"], object), strict=True)
    assert model.score(X[:40], hold(cells)) == model.score(X[:40], cells)
    with pytest.raises(ValueError, match=r"missing.*row 39"):
        model.fit(X[:40], hold([*cells[1:], None]))


@unconverged
@pytest.mark.parametrize("dtype", ["str", "category", "string_view[pyarrow]"])
def test_labels_may_be_a_frame_of_one_column(dtype):
    with pytest.warns(DataConversionWarning):
        model = small(max_iter=10).fit(X[:4], pd.DataFrame({"y": ["a", "b"] * 2}, dtype=dtype))
    assert model.classes_.tolist() == ["a", "b"]


@unconverged
def test_devices_agree(xp):
    with tb.use_backend("numpy"):
        expected = small(max_iter=10).fit(X, IS_ONE)
    model = small(max_iter=10).fit(xp.asarray(X), xp.asarray(IS_ONE))
    assert_close(model.predict_proba(xp.asarray(X[:20])), expected.predict_proba(X[:20]), 1e-7)
    assert np.array_equal(model.predict(xp.asarray(X[:20])).tolist(), expected.predict(X[:20]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "y is None"),
        (np.ones(600), "one class"),
        (F, "continuous"),
        (np.r_[IS_ONE[1:], np.nan], "missing.*row 599"),
        (["a", "b", None] * 200, "missing.*row 2"),
        (["a", "b", np.nan] * 200, "missing.*row 2"),
        ([b"a", b"b", np.nan] * 200, "missing.*row 2"),
        (np.array(["a", pd.NA, "b"] * 200, dtype=object), "missing.*row 1"),
        (pd.Series(["a", pd.NA, "b"] * 200, dtype="string"), "missing.*row 1"),
        (pl.Series(["a", "b", None] * 200), "missing.*row 2"),
        (np.array(["a", 1] * 300, dtype=object), "mixes text"),
        (IS_ONE[1:], "each of the 600 rows"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small().fit(X, labels)


@pytest.mark.parametrize(("rank", "inference"), [("auto", "gibbs"), (3, "gibbs"), (3, "structured"), (3, "mean_field")])
def test_every_inference_classifies(rank, inference):
    model = tb.BTNClassifier(rank, inference=inference, random_state=0).fit(X, IS_ONE)
    chances = model.predict_proba(X_NEW)
    assert rmse(chances[:, 1], ndtr(2 * F_NEW)) < 0.1
    assert_close(np.exp(model.predict_log_proba(X_NEW)), chances)
    assert_close(ndtr(model.sample_functions(X_NEW[:20], 2000)).mean(axis=0), chances[:20, 1], 0.02)


@unconverged
@pytest.mark.parametrize(
    "inference", [Gibbs(warm_up=20, max_iter=40), Structured(max_iter=300), MeanField(max_iter=300)]
)
def test_every_inference_takes_separable_classes_and_a_class_of_one_row(inference):
    y = np.where(X[:200, 0] > 0, "right", "left")
    y[0] = "odd"
    model = tb.BTNClassifier(3, inference=inference, random_state=0).fit(X[:200], y)
    assert model.score(X_NEW, np.where(X_NEW[:, 0] > 0, "right", "left")) > 0.95
    assert np.isfinite(model.predict_log_proba(100 * X_NEW)).all()
    assert model.sample_functions(X_NEW, 2).shape == (2, 500, 3)


@unconverged
def test_class_weights_multiply_the_rows_weights():
    y, weights = np.where(F > 0.8, "rare", "common"), np.exp(normal(600))
    ratio = weights[y == "common"].sum() / weights[y == "rare"].sum()
    expected = small(max_iter=10).fit(X, y, weights * np.where(y == "rare", ratio, 1)).predict_proba(X_NEW)
    for class_weight in ("balanced", {"rare": ratio}, {"rare": 2 * ratio, "common": 2, "in another fold": 1}):
        assert_close(
            small(max_iter=10, class_weight=class_weight).fit(X, y, weights).predict_proba(X_NEW), expected, 1e-7
        )
    for class_weight in ("equal", {"Rare": 2}, {"rare": -1}):
        with pytest.raises(ValueError, match="class_weight"):
            small(class_weight=class_weight).fit(X, y)


@pytest.mark.parametrize("noise", [0.0, 2.0])
@pytest.mark.parametrize("inference", [Gibbs(n_chains=2), "structured", "mean_field"])
@pytest.mark.slow
def test_many_classes_are_calibrated_whether_clear_or_noisy(noise, inference):
    x = normal(3000, 2)
    angles = np.arange(6) * np.pi / 3
    y = (x @ [np.cos(angles), np.sin(angles)] + noise * normal(3000, 6)).argmax(axis=1)
    model = tb.BTNClassifier(3, inference=inference, random_state=0).fit(x[:700], y[:700])
    chances = model.predict_proba(x[700:])
    assert chances.max(axis=1).mean() == pytest.approx(np.mean(chances.argmax(axis=1) == y[700:]), abs=0.03)
    assert (model._blend.sharpness > 0.5) == (noise == 0)
    assert model.predict_proba(100 * x).min() >= 0.5 / 703


def test_a_lazy_frame_is_named():
    with pytest.raises(TypeError, match="collect"):
        small().fit(pl.DataFrame(X).lazy(), IS_ONE)
