"""Reading tables: every way of holding the same data gives the same codes, or an error that names the column."""

import datetime as dt
import pickle
from decimal import Decimal
from functools import reduce
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tnbayes as tb
from tests.helpers import assert_close, normal
from tnbayes.models import tally as tally_module
from tnbayes.models.columns import learn
from tnbayes.models.table import as_table, encode, tally

NAN = np.nan


def tallies(table, weights=None):
    return (tally(table, p, weights) for p in range(table.data.shape[1]))


def learned(table, weights=None):
    return [learn(own, 255, False)[0] for own in tallies(as_table(table), weights)]


def frame(values):
    return pl.DataFrame({"c": values}) if isinstance(values, pl.Series) else pd.DataFrame({"c": values})


def codes(values, fitted_on=None):
    columns = learned(frame(values if fitted_on is None else fitted_on))
    return encode(pickle.loads(pickle.dumps(columns)), as_table(frame(values)))[:, 0]


def test_integers_wider_than_numpys_are_numbers():
    np.testing.assert_array_equal(codes(pl.Series([2**100, -3, None], dtype=pl.Int128)), [2.0**100, -3, NAN])


@pytest.mark.parametrize(
    "values",
    [
        [1200.5, -3, None],
        pd.array([1200.5, -3, None], "Float32"),
        pd.array([1200.5, -3, None], "double[pyarrow]"),
        pd.arrays.SparseArray([1200.5, -3, NAN]),
        pd.Series([1200.5, -3, pd.NA], dtype=object),
        [Decimal("1200.5"), Decimal(-3), None],
        pl.Series([Decimal("1200.5"), Decimal(-3), None]),
        pl.Series([1200.5, -3.0, None]),
        pl.Series(["1200.5", " -3", "n/a"]),
        [1200.5, "-3 ", "?"],
        ["1.2005e3", "\N{MINUS SIGN}3", ""],
        ["1200,5", "-3", "NULL"],
        ["1.200,5", "-3,0", "-"],
        ["1,200.5", "-3", None],
        ["1\N{NO-BREAK SPACE}200,5", "-3", NAN],
        ["1'200.5", "-3", "#N/A"],
        ["$1,200.50", "-$3.00", "NA"],
        ["1.200,50 €", "-3,00 €", "NA"],
        ["120050%", "-300 %", "NA"],
    ],
)
def test_numbers_are_read_however_they_are_held(values):
    np.testing.assert_array_equal(codes(values), [1200.5, -3, NAN])


@pytest.mark.parametrize(
    "values",
    [
        [True, False, None],
        pd.array([True, False, None], "boolean"),
        pl.Series([True, False, None]),
        ["TRUE", "false", "n/a"],
        pd.array([1, 0, None], "Int8"),
    ],
)
def test_booleans(values):
    np.testing.assert_array_equal(codes(values, [True, False]), [1, 0, NAN])


NOON = pd.Series(pd.to_datetime(["1970-01-14 12:00", "1969-12-31 00:00", None]))


@pytest.mark.parametrize(
    "values",
    [
        NOON,
        NOON.astype("M8[s]"),
        NOON.astype(object),
        NOON.dt.to_period("h"),
        NOON.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        NOON.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").astype(object),
        NOON - pd.Timestamp(0),
        (NOON - pd.Timestamp(0)).astype(object),
        pl.Series(NOON),
        pl.Series(NOON).dt.replace_time_zone("UTC").dt.convert_time_zone("America/Lima"),
        pl.Series(NOON - pd.Timestamp(0)),
        ["1970-01-14T12:00:00", "1969-12-31", "NaT"],
        ["1970-01-14 13:00+01:00", "1969-12-31T00:00Z", None],
        ["14 January 1970 12:00", "31-Dec-1969", ""],
        ["Jan 14, 1970 12:00", "DEC 31 1969", ""],
        ["14.1.1970 12:00", "31.12.1969", ""],
        ["01/14/1970 12:00", "12/31/1969 0:00", ""],
    ],
)
def test_times_are_days(values):
    np.testing.assert_allclose(codes(values), [13.5, -1, NAN], rtol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        ["é", "b", None, "b"],
        ["e\N{COMBINING ACUTE ACCENT}", " b", "", "b "],
        pd.array(["é", "b", None, "b"], "string"),
        pd.array(["é", "b", None, "b"], "string[pyarrow]"),
        pd.Categorical(["é", "b", None, "b"], ["unused", "é", "b"]),
        ["b c", "a\N{NO-BREAK SPACE}b", " ", "a \tb"],
        ["é".encode(), b"b", None, b"b"],
        [UUID(int=2), UUID(int=1), None, UUID(int=1)],
        pd.Categorical([10, 9, None, 9]),
        pl.Series(["é", "b", None, "b"]),
        pl.Series(["é", "b", None, "b"], dtype=pl.Categorical),
        pd.Categorical(["high", "low", None, "low"], ["low", "high"], ordered=True),
        pl.Series(["high", "low", None, "low"], dtype=pl.Enum(["low", "high"])),
    ],
)
def test_categories(values):
    np.testing.assert_array_equal(codes(values), [1, 0, NAN, 0])


def test_arrays_and_lists_are_tables_too():
    rows = [[1.5, "b", True], [NAN, "a", False]]
    masked = np.ma.masked_equal([[1.5, 1, 1], [-9, 0, 0]], -9)
    for table in (rows, np.array(rows, object), np.array(rows), masked):
        np.testing.assert_array_equal(encode(learned(table), as_table(table)), [[1.5, 1, 1], [NAN, 0, 0]])


def test_codes_decode_to_the_users_values():
    day = dt.date(2024, 2, 29)
    table = pl.DataFrame({"a": ["y", "x"], "b": [True, False], "c": [day, None], "d": [dt.time(6), dt.time(0)]})
    expected = [["y", "x"], [True, False], [dt.datetime(2024, 2, 29), None], [dt.timedelta(hours=6), dt.timedelta()]]
    assert [column.decode(column.encode(table[column.name])).tolist() for column in learned(table)] == expected


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_array_of_floats_is_not_copied(xp, dtype):
    x = xp.asarray(np.where(normal(50, 3) > 1, NAN, normal(50, 3)).astype(dtype))
    assert encode(learned(x), as_table(x)) is x


MANY = [str(k / 8) for k in range(40)]


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([*MANY, "<0.1"], "'<0.1'"),
        ([*MANY, "twelve"], "'twelve'"),
        ([*MANY, "1,5"], "'1,5'"),
        ([*MANY, "12%"], "'12%'"),
        ([f"{k} kg" for k in MANY], "'0.0 kg'"),
        ([f"{'$€'[k % 2]}{k}" for k in range(40)], "'€1'"),
        ([f"Mon {k} March 2024" for k in range(1, 30)], "'Mon 1 March 2024'"),
        ([f"1/{k}/24" for k in range(1, 30)], "'1/1/24'"),
        ([f"10:{k}" for k in range(10, 30)], "'10:10'"),
        (["12", "1,500"], "'1,500'"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024'"),
        ([[1], [2]], "collections"),
        ([1j, 2j], "complex"),
        (["1", "1e999"], "infinite"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(values, shown):
    with pytest.raises((ValueError, TypeError), match=f"Column 'c'.*{shown}"):
        codes(values)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ([1.5, 2], ["a", "b"]),
        ([1.5, 2], ["1", "2%"]),
        ([1.5, 2], NOON),
        (["a", "b"], [0, 1]),
        (["1%", "2%"], [1, 2]),
        ([True, False], [1, 2]),
        (NOON, [1.5, 2]),
        (NOON.dt.tz_localize("UTC"), NOON),
    ],
)
def test_a_retyped_column_is_named_unless_it_is_empty(trained, given):
    with pytest.raises(TypeError, match="Column 'c' holds"):
        codes(given, trained)
    for empty in ([NAN], [None], pl.Series([None]), pl.Series([None], dtype=pl.String)):
        assert np.isnan(codes(empty, trained)).all()


def test_a_later_batch_is_read_as_the_training_rows_were():
    assert codes(["1.500"], ["1,5", "2"]) == [1500]
    assert codes(["01/02/1970"], ["13/02/1970"]) == [31]
    assert codes([2, 7], ["1", "2", "3+"]).tolist() == [1, 3]


def test_a_column_of_missing_values_takes_anything_later():
    for empty in ([NAN], [None], ["n/a", ""]):
        assert np.isnan(codes(NOON, empty)).all()


def test_a_few_missing_values_teach_nothing():
    for n_missing, is_unknown in [(0, True), (9, True), (10, False)]:
        (column,) = learned(frame(np.r_[normal(500), np.full(n_missing, NAN)]))
        assert column.is_unknown(np.array([0, NAN])).tolist() == [False, is_unknown]


def test_identifiers_and_rare_categories_are_pooled():
    assert learned(frame([f"id-{k:x}" for k in range(5000)]))[0].labels == []
    (column,) = learned(frame([f"shop {k}" for k in range(300) for _ in range(2 + (k >= 45))]))
    assert set(column.labels) == {f"shop {k}" for k in range(45, 300)}
    assert column.encode(["shop 3", "new"]).tolist() == [255, 255]
    assert column.shares[-1] == pytest.approx(90 / 855)


def test_the_distribution_is_weighted_and_bounded():
    (column,) = learned(frame(["a", "b", None, "c"]), np.array([1.0, 2, 5, 0]))
    assert column.labels == ["a", "b"]
    assert_close(column.shares, np.array([1, 2, 5]) / 8)
    x = np.r_[normal(9000), np.full(1000, NAN)]
    (column,) = learned(frame(x), np.where(x > 0, 3.0, 1))
    assert len(column.values) == 256
    assert column.shares[column.values > 0].sum() == pytest.approx(
        3 * np.sum(x > 0) / (10_000 + 2 * np.sum(x > 0)), abs=0.004
    )


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 7)])
def test_missing_values_are_counted_last_wherever_a_sort_puts_them(xp, monkeypatch, weights):
    def argsort(x):
        return xp.asarray(np.lexsort((tb.to_numpy(x), ~np.isnan(tb.to_numpy(x)))))

    monkeypatch.setattr(xp, "argsort", argsort)
    monkeypatch.setattr(xp, "sort", lambda x: x[argsort(x)])
    counted = tally(as_table(xp.asarray([[2], [-NAN], [1], [NAN], [2], [-NAN]])), 0, weights)
    np.testing.assert_array_equal(counted.values, [1, 2, NAN])
    assert counted.counts.tolist() == [1, 2, 3]
    assert counted.weights.tolist() == ([1, 2, 3] if weights is None else [3, 6, 12])


def mixed(n):
    generator, x = np.random.default_rng(0), normal(n)
    return pd.DataFrame(
        {
            "number": np.where(x > 1, NAN, np.where(x > 0, 0, normal(n, seed=1))),
            "written": [f"{value:.6f}".replace(".", ",") if value < 1 else "n/a" for value in x],
            "late": [None] * (n // 2) + list(generator.choice(["u", "v"], n - n // 2)),
            "name": [f"id-{k}" if k % 3 else "ab"[k % 2] for k in range(n)],
        }
    )


def merged(table, weights):
    parts = [tallies(as_table(table.iloc[rows]), weights[rows]) for rows in np.array_split(np.arange(len(table)), 7)]
    return [reduce(tally_module.Tally.merge, column) for column in zip(*parts, strict=True)]


def test_tallies_of_parts_merge_into_that_of_the_whole():
    table, weights = mixed(700), np.exp(normal(700))
    for parts, whole in zip(merged(table, weights), tallies(as_table(table), weights), strict=True):
        (column, stand_in), (expected, exact) = learn(parts, 255, False), learn(whole, 255, False)
        assert (column.kind, column.labels, column.reading) == (expected.kind, expected.labels, expected.reading)
        np.testing.assert_array_equal(column.values, expected.values)
        assert_close(column.shares, expected.shares)
        x = column.encode(table[column.name])
        assert stand_in.tolist() == exact.tolist() == np.sort(x[x == x]).tolist()


def test_a_long_columns_stand_in_is_bounded_and_keeps_its_distribution(monkeypatch):
    monkeypatch.setattr(tally_module, "MOST", 500)
    table = mixed(14_000)
    for own in merged(table, np.ones(len(table))):
        column, stand_in = learn(own, 255, False)
        x = np.sort((x := column.encode(table[column.name]))[x == x])
        assert len(own.values) <= 500 >= len(stand_in) / 2
        assert (stand_in[0], stand_in[-1]) == (x[0], x[-1])
        assert_close(
            np.searchsorted(stand_in, x, "right") / len(stand_in), np.searchsorted(x, x, "right") / len(x), 0.02
        )
    assert column.labels == ["a", "b"]
    with pytest.raises(ValueError, match=r"'number' has over .* distinct values"):
        learn(next(tallies(as_table(table))), 255, True)
