"""Every type of column that NumPy, pandas, Polars and Arrow have: a row is read alike in any batch, or the column is
refused by name."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import partial
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.dtypes import StringDType

import tnbayes as tb
from tests.helpers import assert_close
from tnbayes.inference import Gibbs
from tnbayes.models.columns import learn
from tnbayes.models.table import as_table, encode, tally

INTEGERS, FLOATS, BOOLEANS = [1, 2, 7], [0.1, 2.0, 7.5], [False, True, True]
HUGE = [2**60 + 1, 2**60 + 2, 2**61]  # floats do not tell the first two apart
DECIMALS = [Decimal("0.10"), Decimal("2.00"), Decimal("7.50")]
TEXTS, BYTES, UUIDS = ["a", "b", "é"], [b"a", b"b", b"\xff"], [UUID(int=k) for k in INTEGERS]
DATES, TIMES = [dt.date(2024, 2, k) for k in INTEGERS], [dt.time(k, 30) for k in INTEGERS]
MOMENTS = [dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 2, 12), dt.datetime(2024, 7, 1, 0, 0, 1)]
ZONED = [pd.Timestamp(moment, tz="Europe/Oslo") for moment in MOMENTS]
DURATIONS = [dt.timedelta(1), dt.timedelta(1, 1), dt.timedelta(7)]
PERIODS = [pd.Period(f"2024-{k}", "M") for k in INTEGERS]
INTERVALS = [pd.Interval(k, k + 5) for k in (0, 5, 10)]
SPANS = [pd.Interval(moment, moment + dt.timedelta(1)) for moment in ZONED]
OBJECTS = [INTEGERS, FLOATS, BOOLEANS, DECIMALS, TEXTS, BYTES, UUIDS, DATES, TIMES, MOMENTS, ZONED, DURATIONS, PERIODS]
MIXED = [
    ["a", 1, True, 2.5],
    ["a", False, 0.0, DATES[0]],
    ["a", Decimal("1.50"), Decimal("1.5"), 1.5],
    ["a", ZONED[0], ZONED[0].tz_convert("UTC")],
    [np.float32(0.1), "2.5", Fraction(1, 2) * 6, np.int8(4)],
    [1.234, "2,5", "1.500"],
    [DATES[0], MOMENTS[1], "2024-03-01", np.datetime64("2024-04-01")],
    [np.True_, "false"],
]
ARROW = [
    *((INTEGERS, t) for t in (pa.int8(), pa.int64(), pa.uint64())),
    *((FLOATS, t) for t in (pa.float16(), pa.float32(), pa.float64())),
    *((DECIMALS, t(5, 2)) for t in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)),
    *((TEXTS, t) for t in (pa.string(), pa.large_string(), pa.string_view())),
    *((BYTES, t) for t in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))),
    *((DATES, t) for t in (pa.date32(), pa.date64())),
    *((TIMES, t) for t in (pa.time32("s"), pa.time64("ns"))),
    *((MOMENTS, pa.timestamp(unit)) for unit in ("s", "ns")),
    *((DURATIONS, pa.duration(unit)) for unit in ("s", "ns")),
    (ZONED, pa.timestamp("us", "Europe/Oslo")),
    (BOOLEANS, pa.bool_()),
    ([0, 1], pa.bool8()),
    ([value.bytes for value in UUIDS], pa.uuid()),
    (['"a"', '"b"', "{}"], pa.json_()),
]
POLARS = [
    *((INTEGERS, t) for t in (pl.Int8, pl.UInt64, pl.Int128, pl.UInt128)),
    *((FLOATS, t) for t in (pl.Float16, pl.Float32, pl.Float64, pl.Object)),
    *((TEXTS, t) for t in (pl.String, pl.Categorical, pl.Enum(TEXTS), pl.Object)),
    (DECIMALS, pl.Decimal(5, 2)),
    (BOOLEANS, pl.Boolean),
    (BYTES, pl.Binary),
    (DATES, pl.Date),
    (TIMES, pl.Time),
    (MOMENTS, pl.Datetime("ns")),
    (ZONED, pl.Datetime("ms", "Europe/Oslo")),
    (DURATIONS, pl.Duration("ms")),
]
PANDAS = [
    *((INTEGERS, t) for t in (None, "Int8", "UInt64", pd.SparseDtype(float, 1))),
    *((FLOATS, t) for t in ("float16", "float32", "Float32", "Float64", "Sparse[float]")),
    *((BOOLEANS, t) for t in (None, "boolean", pd.SparseDtype(object, False))),
    *((TEXTS, t) for t in (None, "str", "string[python]", "string[pyarrow]", "Sparse[object]")),
    *((MOMENTS, t) for t in (None, "M8[s]", "M8[ns]", "Sparse[M8[ns]]")),
    *((DURATIONS, t) for t in (None, "m8[s]")),
    (ZONED, "datetime64[ns, Europe/Oslo]"),
    (PERIODS, "period[M]"),
    *((values, object) for values in OBJECTS + MIXED),
    *((values, "category") for values in [*OBJECTS, HUGE, INTERVALS, SPANS]),
    *((values, pd.CategoricalDtype(values, ordered=True)) for values in (HUGE, FLOATS, ZONED, INTERVALS)),
    (FLOATS, pd.CategoricalDtype(np.float32(FLOATS).tolist() + FLOATS[:1])),
    ([(1, 2), (1, 3), (2, 1)], "category"),
]


def in_numpy(dtype, gap, cells):
    return np.array([[gap if cell is None else cell] for cell in cells], dtype)


def in_rows(gap, cells):
    return [[gap if cell is None else cell] for cell in cells]


def in_pandas(dtype, cells):
    return pd.DataFrame({"c": pd.Series(cells, dtype=dtype)})


def in_polars(dtype, cells):
    return pl.DataFrame({"c": pl.Series(cells, dtype=dtype)})


def in_arrow(dtype, cells):
    return pa.table({"c": pa.chunked_array([pa.array(part, dtype) for part in (cells[:1], cells[1:])])})


def in_dictionary(dtype, cells):
    places = pa.array([None if cell is None else k for k, cell in enumerate(cells)], pa.int8())
    return pa.table({"c": pa.DictionaryArray.from_arrays(places, pa.array(cells, dtype))})


def in_runs(dtype, cells):
    return pa.table({"c": pa.RunEndEncodedArray.from_arrays(range(1, len(cells) + 1), pa.array(cells, dtype))})


def backed(hold, dtype, cells):
    return pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(hold(dtype, cells)["c"])})


def cut(bins, dtype, cells):
    return pd.DataFrame({"c": pd.cut(pd.Series(cells, dtype=float), bins).astype(dtype)})


def case(values, hold, *arguments):
    """Some distinct values, and what makes a table of a list of them, in which None is a gap."""
    name = " ".join(getattr(part, "__name__", str(part)) for part in (hold, *arguments, *map(type, values[:2])))
    return pytest.param(values, partial(hold, *arguments), id=name)


CASES = [
    *(case(values, in_pandas, dtype) for values, dtype in PANDAS),
    *(case(values, in_polars, dtype) for values, dtype in POLARS),
    *(case(values, hold, dtype) for values, dtype in ARROW for hold in (in_arrow, in_dictionary)),
    *(case(values, backed, hold, dtype) for values, dtype in ARROW for hold in (in_arrow, in_dictionary)),
    case([1, 2**61], cut, [0, 2**60 + 1, 2**61], "category"),
    case([1, 1e17], cut, [0, 10**16, 10**18], "str"),
    *(case(values, in_runs, None) for values in (INTEGERS, TEXTS)),
    *(case([1, 6, 11], cut, bins, t) for bins in ([0, 5, 10, 15], [0, 2.5, 10, np.inf]) for t in ("category", "str")),
    *(case(TEXTS, in_numpy, StringDType(na_object=gap), gap) for gap in (None, np.nan, pd.NA, "unknown", 0)),
    *(case(TEXTS, in_numpy, dtype, "") for dtype in (StringDType(), str)),
    *(case(values, in_numpy, dtype, None) for values, dtype in [(MOMENTS, "M8[ns]"), (DURATIONS, "m8[s]")]),
    *(case(values, in_rows, gap) for values in OBJECTS + MIXED for gap in (None, np.nan)),
]


def learned(table):
    return [learn(tally(as_table(table), 0), 255, False)[0]]


@pytest.mark.parametrize(("values", "hold"), CASES)
def test_a_row_has_the_same_code_in_any_batch(values, hold):
    rows = range(len(values))
    batches = [*([k] for k in rows), *([k, -1] for k in rows), rows[::-1], [-1, *rows], [-1], [-1, -1]]
    cells = [*values, None]
    for trained in (values, cells):
        columns = learned(hold(trained))
        expected = np.r_[encode(columns, as_table(hold(values)))[:, 0], np.nan]
        assert len(set(expected[:-1].tolist())) >= len(set(values))
        assert not columns[0].is_unknown(expected[:-1]).any()
        for batch in batches:
            np.testing.assert_array_equal(
                encode(columns, as_table(hold([cells[k] for k in batch])))[:, 0], expected[batch]
            )


@pytest.mark.parametrize(
    "table",
    [
        in_arrow(pa.null(), [None, None]),
        backed(in_arrow, pa.null(), [None, None]),
        in_polars(pl.Null, [None, None]),
        in_pandas(object, [None, np.nan, pd.NA, pd.NaT, Decimal("NaN"), np.datetime64("NaT", "s")]),
        in_pandas("interval", [None, None]),
    ],
)
def test_a_column_of_gaps_is_missing_whatever_its_type(table):
    for trained in (table, *(in_pandas(None, values) for values in (FLOATS, TEXTS, ZONED))):
        assert np.isnan(encode(learned(trained), as_table(table))).all()


def test_intervals_match_in_every_spelling_and_that_of_older_files():
    (column,) = learned(cut([0, 5, 10], "category", [1, 6, None]))
    assert column.labels == ["(0, 5]", "(5, 10]"]
    for own in (column, replace(column, labels=["(0.0, 5.0]", "(5.0, 10.0]"])):
        for dtype in ("category", "interval", "str", object):
            assert own.encode(cut([0, 5, 10], dtype, [6, 1]).c).tolist() == [1, 0]
            np.testing.assert_array_equal(own.encode(cut([0, 5, 10], dtype, [6, None]).c), [1, np.nan])


def test_equal_values_are_one_category_and_match_its_label():
    (column,) = learned(in_pandas(object, [True, 1, "a", Decimal("1.50"), 1.5]))
    assert column.labels == ["1.50", "True", "a"]
    assert column.encode([1.5, 1, True, "a", "1"]).tolist() == [0, 1, 1, 2, 3]
    assert encode([column], as_table([[True], [1.5]])).tolist() == [[1], [0]]


def test_booleans_among_a_lists_numbers_are_numbers():
    (column,) = learned([[k > 2 and k / 7] for k in range(30)])
    assert (column.kind, column.values[0]) == ("numbers", 0)


@pytest.mark.parametrize("values", [DURATIONS, PERIODS, INTERVALS])
def test_categories_of_pandas_match_their_copy_in_arrow(values):
    frame = in_pandas("category", [*values, None])
    columns, copy = learned(frame), pa.Table.from_pandas(frame)
    np.testing.assert_array_equal(encode(columns, as_table(copy)), encode(columns, as_table(frame)))
    assert not (own := learned(copy))[0].is_unknown(encode(own, as_table(frame))[:3, 0]).any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [tb.BTNRegressor, tb.BTNClassifier])
def test_a_target_that_fit_takes_can_be_scored_and_plotted(estimator):
    x, texts = np.arange(30.0)[:, None], [str(k // 10) for k in range(30)]
    y = backed(in_arrow, pa.string_view(), texts).c
    model = estimator(2, inference=Gibbs(n_chains=1, max_iter=10), random_state=0).fit(x, y)
    assert model.score(x, y) == model.score(x, texts)
    curves = [tb.plot.calibration(model, x, own, ax=Figure().subplots()).lines[1].get_ydata() for own in (y, texts)]
    np.testing.assert_array_equal(*curves)


def test_a_gap_in_another_column_costs_an_integer_no_digits():
    columns = learned(in_pandas("category", HUGE)) + learned(in_pandas(None, INTEGERS))
    for others in (INTEGERS, [1, 2, None]):
        assert encode(columns, as_table(pd.DataFrame({"c": HUGE, "d": others})))[:, 0].tolist() == [0, 1, 2]


def test_a_new_number_among_categories_is_new_alone_too():
    (column,) = learned(in_pandas("category", [0.5, 1.5]))
    assert column.encode([2.5]).tolist() == column.encode([2.5, 0.5])[:1].tolist() == [2]


@pytest.mark.parametrize(
    ("trained", "cell", "number", "other"),
    [
        (["13/02/1970"], "01/02/1970", 31, "02/13/1970"),
        (["1,5"], "1.500", 1500, "2.5"),
        ([1.5], "1.500", 1.5, "2,5"),
    ],
)
def test_no_other_row_changes_how_a_text_is_read(trained, cell, number, other):
    (column,) = learned(in_pandas(None, trained))
    assert column.encode([cell]).tolist() == [number]
    with pytest.raises(ValueError, match=f"Column 'c' is written like .* alone its '{cell}'"):
        column.encode([cell, other])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [tb.BTNRegressor, tb.BTNClassifier])
def test_a_row_has_the_same_prediction_in_any_batch(estimator):
    def table(rows):
        columns = {
            "cut": cut([0, 5, 10, 15], "category", [[1, 6, 11, None][k] for k in rows]),
            "view": backed(in_arrow, pa.string_view(), [[None, *TEXTS][k] for k in rows]),
            "mixed": in_pandas(object, [["a", 1, None, True][k] for k in rows]),
            "nullable": in_pandas("Int8", [[1, None, 2, 7][k] for k in rows]),
        }
        return pd.DataFrame({name: own.c for name, own in columns.items()})

    rows = np.arange(60) % 3
    model = estimator(2, inference=Gibbs(n_chains=1, max_iter=10), random_state=0).fit(table(rows), rows)
    predict = getattr(model, "predict_proba", model.predict)
    expected = predict(table(range(4)))
    for batch in ([0], [1], [2], [3], [2, 1, 0], [0, 3]):
        assert_close(predict(table(batch).iloc[:, ::-1]), expected[batch])


LISTS, RECORDS = [[1], [2], [3]], [{"a": 1}, {"a": 2}, {"a": 3}]
NESTED = [
    *((LISTS, t(pa.int8())) for t in (pa.list_, pa.large_list, pa.list_view, partial(pa.list_, list_size=1))),
    (RECORDS, pa.struct({"a": pa.int8()})),
    (RECORDS, pa.map_(pa.string(), pa.int8())),
]


@pytest.mark.parametrize(
    ("values", "hold", "cause"),
    [
        *((values, partial(in_arrow, dtype), "collections") for values, dtype in NESTED),
        *((values, partial(backed, in_arrow, dtype), "collections") for values, dtype in NESTED),
        *((LISTS, partial(in_polars, dtype), "collections") for dtype in (pl.List(pl.Int8), pl.Array(pl.Int8, 1))),
        (RECORDS, partial(in_polars, None), "collections"),
        ([np.ones(2), np.ones(3)], partial(in_pandas, object), "collections"),
        ([(1, 2), (3, 4)], partial(in_pandas, object), "tuple"),
        ([1j, 2j], partial(in_pandas, complex), "complex"),
        (INTERVALS, partial(in_pandas, "interval"), "Interval.*categorical type"),
        ([(1, 2, 3)], partial(in_arrow, pa.month_day_nano_interval()), "MonthDayNano"),
        ([pd.DateOffset(months=1)], partial(in_pandas, object), "DateOffset"),
    ],
)
def test_what_cannot_be_a_feature_is_refused_by_name(values, hold, cause):
    for cells in (values, [None, *values]):
        with pytest.raises(TypeError, match=f"Column 'c' holds.*{cause}"):
            learned(hold(cells))
        with pytest.raises(TypeError, match=f"Column 'c' holds.*{cause}"):
            encode(learned(in_pandas(None, FLOATS)), as_table(hold(cells)))
