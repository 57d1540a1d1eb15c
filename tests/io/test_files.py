import datetime as dt
import enum
import json
import pickle
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.dtypes import StringDType
from sklearn.base import clone
from sklearn.callback import CallbackSupportMixin, ScoringMonitor
from sklearn.pipeline import make_pipeline

import tnbayes as tb
from tests.helpers import assert_close, run_python, table
from tests.io.specimens import FOLDER, NEW_TABLE, NUMBERS, TABLE, Y, results, specimens
from tnbayes import archive
from tnbayes.features import FeatureMap, Spline
from tnbayes.inference import Gibbs
from tnbayes.io import classes, files, objects

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
KEPT = sorted(FOLDER.glob("*.tnb"))


class Hinges(FeatureMap):
    def basis(self, u):
        return np.c_[np.ones(len(u)), np.maximum(u[:, None] - np.linspace(-1, 1, self.dim_ - 1), 0)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tnb"


@pytest.fixture
def again(path):
    return lambda obj, **options: tb.save(obj, path) or tb.load(path, **options)


def stored_fields(obj):
    """The name of all that a file would hold, with each array's number of axes."""
    records = objects.pack(obj)[1]

    def names(node, place):
        match node:
            case dict():
                return {place}.union(*(names(item, f"{place}.{key}") for key, item in node.items()))
            case list(items) | ("tuple", items):
                return {place}.union(*(names(item, f"{place}[]") for item in items))
            case ("record", number) if isinstance(array := records[number].get("value"), np.ndarray):
                return {place, f"{place}, of {array.ndim} axes"}
        return {place}

    return set().union(*(names(record["fields"], record["class"]) for record in records if "fields" in record))


@pytest.mark.parametrize("kept", KEPT, ids=lambda path: path.stem)
def test_every_format_gives_what_it_gave(kept):
    loaded = tb.load(kept)
    for name, expected in json.loads(kept.with_suffix(".json").read_text()).items():
        for pair in zip(results(loaded[name]), expected, strict=True):
            assert_close(*pair, 1e-5 if name == "classes" else 1e-9)  # that one is in float32


def test_what_is_stored_has_not_changed():
    advice = (
        "What save stores has changed. Add a function to tnbayes.io.files.MIGRATIONS that brings older files up to "
        "date, and run `python -m tests.io.specimens` to keep a file of the new format."
    )
    assert len(KEPT) == 1 + len(files.MIGRATIONS), advice
    for kept in KEPT:
        old = tb.load(kept)
        assert stored_fields({name: specimens()[name] for name in old}) == stored_fields(old), advice


def test_the_specimens_hold_every_class_and_public_ones_can_be_stored():
    assert {record["class"] for record in objects.pack(specimens())[1]} == {*classes.CLASSES, "array"}
    public = [getattr(module, name) for module in (tb, tb.features, tb.inference) for name in module.__all__]
    left_out = {cls.__name__ for cls in public if isinstance(cls, type) and not classes.name_of(cls)}
    assert left_out <= {"FeatureMap", "Inference"}


def whole(value):
    """Every attribute, however deep, short of caches. Unlike a file, it holds all that a constructor leaves."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    found = [type(value), [*map(whole, value)] if isinstance(value, list | tuple) else None]
    if not type(value).__module__.startswith("tnbayes"):
        return found if found[1] is not None else repr(value).split(" at 0x")[0]
    own = getattr(value, "__dict__", {}).items()
    return found, {k: whole(v) for k, v in own if not isinstance(getattr(type(value), k, None), cached_property)}


def test_everything_comes_back_and_gives_the_same_bits(again):
    for name, specimen in specimens().items():
        loaded = again(specimen)
        assert whole(loaded) == whole(specimen), name
        assert results(loaded) == results(specimen), name
    model = specimens()["gibbs"]
    loaded = again(model)
    assert loaded.posterior_ is loaded._fits[0].posterior
    assert np.array_equal(loaded.sample_functions(NEW_TABLE, 3), model.sample_functions(NEW_TABLE, 3))
    assert np.array_equal(loaded.feature_importances_, model.feature_importances_)
    assert "BTNRegressor.feature_importances_" not in stored_fields(model)
    assert again(specimens()["parafac"]).stop_reason == specimens()["parafac"].stop_reason


def test_an_array_is_never_taken_for_a_tag_and_its_contents(again):
    for array in (np.ones(2), np.eye(2), np.array(["record", "0"]), np.array(["tuple", "ab"]), np.array(2)):
        np.testing.assert_array_equal(again(array), array, strict=True)


def test_files_move_between_devices(again, xp):
    model = clone(specimens()["sgd"]).fit(xp.asarray(NUMBERS), Y)
    cp = tb.parafac(xp.asarray(Y.reshape(3, 4, 5)), 2, n_iter_max=2)
    loaded, loaded_cp, normal = again([model, cp, tb.TensorNormal(cp, [xp.ones(n) for n in cp.shape])])
    assert np.array_equal(tb.to_numpy(loaded.predict(xp.asarray(NUMBERS))), model.predict(NUMBERS))
    assert type(loaded_cp.weights) is type(normal.covariances[0]) is np.ndarray
    assert all(np.array_equal(a, tb.to_numpy(b)) for a, b in zip(loaded_cp.factors, cp.factors, strict=True))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["", "\0é"], object),
        np.array(["no", "yes"], StringDType(na_object=np.nan)),
        np.array([-(2**62), 2**62]),
        np.array([1.0, 2.0], np.float32),
        np.array(["2020-01-01", "2021-01-01"], "M8[ns]"),
        np.array(list(enum.StrEnum("Answer", "no yes")), object),
    ],
)
def test_labels_keep_their_type(again, labels):
    model = clone(specimens()["mean field"]).fit(NUMBERS, labels[1 * (Y > 1)])
    np.testing.assert_array_equal(again(model).predict(NUMBERS), model.predict(NUMBERS), strict=True)


def test_column_names_of_any_usual_type_are_matched(again):
    day = pd.Timestamp("2020-02-29 12:00")
    names = [day, day.tz_localize("Europe/Paris"), day.date(), day.time(), day - day, Decimal("1.5"), b"\xff", ("a", 1)]
    names += [2.5, 7, "\udc80", dt.datetime(1999, 1, 1), dt.timedelta(3), pd.Interval(0, 1), day.to_period("M")]
    X = pd.DataFrame(table(60, len(names))[0], columns=pd.Index(names, dtype=object, tupleize_cols=False))
    model = tb.KernelCPRegressor(1, {day: Spline(4)}, 1.0, max_iter=2).fit(X, Y)
    assert np.array_equal(again(model).predict(X.iloc[:, ::-1]), model.predict(X))


def test_every_kind_of_seed_goes_on_as_it_would_have(again):
    generators = [getattr(np.random, name)(1) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")]
    seeds = [2**100, np.int32(3), [1, 2], np.random.SeedSequence(5).spawn(2)[1], np.random.RandomState(1)]
    for seed in [*seeds, *generators, *map(np.random.Generator, generators), np.random.RandomState(generators[1])]:
        tb.random_cp((3,), 1, random_state=seed)
        loaded = again(tb.BTNRegressor(random_state=seed)).random_state
        assert type(loaded) is type(seed)
        assert np.array_equal(*(tb.random_cp((3,), 1, True, random_state=s) for s in (loaded, seed)))


def test_a_users_map_is_built_only_if_it_is_given(path):
    model = tb.KernelCPRegressor(2, Hinges(4), 0.1, max_iter=2).fit(NUMBERS, Y)
    tb.save(model, path)
    with pytest.raises(ValueError, match=r"load\(path, classes=\[Hinges\]\)"):
        tb.load(path)
    assert np.array_equal(tb.load(path, classes=[Hinges]).predict(NUMBERS), model.predict(NUMBERS))
    with pytest.raises(TypeError, match="classes must list"):
        tb.load(path, classes=[Path])
    with pytest.raises(ValueError, match="one name"):
        tb.save([model, type("Hinges", (FeatureMap,), {})(2)], path)


def test_numpys_strings_come_back_as_objects(again):
    assert again(np.array([["é", None]], StringDType(na_object=None))).tolist() == [["é", None]]


def test_callbacks_are_left_out_even_in_mid_fit(again):
    class Watched(Hinges, CallbackSupportMixin):
        def fit(self, x):
            self._init_callback_context()
            return super().fit(x)

    watched = Watched(3).set_callbacks(ScoringMonitor(scoring_train="r2"))
    watched._parent_callback_ctx = Watched(3).fit(Y)._callback_fit_ctx  # as under a search
    assert vars(again(watched.fit(Y), classes=[Watched])).keys() == vars(Hinges(3).fit(Y)).keys()


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    tb.save([1], path)
    (hinges := Hinges(3)).bend = lambda u: u
    (loop := []).append(loop)
    with pytest.raises(TypeError, match=r"obj\.features\['a'\]\.bend is a function"):
        tb.save(tb.BTNRegressor(features={"a": hinges}), path)
    with pytest.raises(TypeError, match="obj is a Pipeline"):
        tb.save(make_pipeline(tb.BTNRegressor()), path)
    with pytest.raises(TypeError, match="object first"):
        tb.save(path, tb.BTNRegressor())
    with pytest.raises(ValueError, match="contains itself"):
        tb.save(loop, path)
    assert tb.load(path) == [1]


def test_neither_padding_nor_rows_reach_the_file(again, path):
    X, y, _ = table(3000, 4)
    X[:, 1:] = X[:, 1:] > 0
    model = tb.BTNRegressor(2, Spline(60), Gibbs(max_iter=20, n_draws=40), random_state=0).fit(X, y)
    factors = model.posterior_.factors
    assert again(model).posterior_.factors.tobytes() == factors.tobytes()
    assert path.stat().st_size < len(pickle.dumps(model)) - 0.6 * factors.nbytes
    contents = path.read_bytes()
    assert sum(value.tobytes() in contents for value in np.r_[X[:, 0], y]) < 256 + 60  # quantiles of one column
    arrays = [record["value"] for record in objects.pack(model)[1] if isinstance(record.get("value"), np.ndarray)]
    assert not any(len(X) in array.shape for array in arrays)


def test_newer_formats_are_refused_and_older_ones_migrated(path, monkeypatch):
    def rename(records):
        records[-1]["fields"]["smoothness"] = records[-1]["fields"].pop("degree")

    tb.save(Spline(degree=3), path)
    with monkeypatch.context() as later:
        later.setattr(files, "MIGRATIONS", [*files.MIGRATIONS, rename])
        assert tb.load(path).smoothness == 3
        tb.save(Spline(), path)
    with pytest.raises(ValueError, match="newer tnbayes"):
        tb.load(path)


@pytest.mark.parametrize(
    ("root", "record"),
    [
        (None, {"class": "pathlib.Path", "fields": {}}),
        (None, {"class": "Spline", "fields": {"basis": 1}}),
        (None, {"class": "Spline", "fields": {"dim": ("record", 0)}}),
        (None, {"class": "CPTensor", "fields": {"weights": np.ones(3), "factors": [np.ones((4, 2))]}}),
        (None, {"class": "TensorNormal", "fields": {"mean": np.ones(3), "covariances": [np.eye(2)]}}),
        (("eval", "1"), None),
        (("padded", [("dtype", "f8"), [10**13], np.ones(1, np.uint8), np.ones(1, np.uint64)]), None),
        (("SeedSequence", {"entropy": 1, "pool_size": 10**10}), None),
        (("BitGenerator", {"bit_generator": "MT19937", "state": {"key": [1] * 624, "pos": 10**8}}), None),
    ],
)
def test_senseless_contents_are_refused(path, root, record):
    archive.write(path, files._KIND, {"format": 1, "root": root, "records": [record] if record else []})
    with pytest.raises(ValueError, match=r"model\.tnb cannot be read"):
        tb.load(path)


@pytest.mark.parametrize("place", ["archive._size", "archive._decode", "io.objects._build", "io.objects.check"])
@pytest.mark.parametrize("fault", [ValueError("ours"), KeyError("ours")], ids=repr)
def test_a_fault_of_ours_is_not_called_damage(path, monkeypatch, place, fault):
    tb.save(Spline().fit(Y), path)
    monkeypatch.setattr(f"tnbayes.{place}", Mock(side_effect=fault))
    with pytest.raises(ValueError, match=r"ours.*the fault is in tnbayes") as caught:
        tb.load(path)
    assert "is damaged" not in str(caught.value)
    assert caught.value.__cause__ is fault


def misfits(records):
    """Copies of the records, each with one array cut or lengthened, or one size or list changed."""
    for number, record in enumerate(records):
        changes = []
        if isinstance(array := record.get("value"), np.ndarray):
            for axis in np.flatnonzero(array.shape):
                changes += [{"value": array.take(range(array.shape[axis] + n), axis, mode="wrap")} for n in (-1, 1)]
        for name, value in record.get("fields", {}).items():
            if name in ("dim_", "width_", "n_modes_", "n_features_in_", "_columns", "_fits", "maps", "columns"):
                value = list(value[1]) if isinstance(value, tuple) else value
                others = [value[:-1], value * 2] if isinstance(value, list) else [value - 1, value + 1]
                changes += [{"fields": record["fields"] | {name: other}} for other in others]
        for change in changes:
            yield [*records[:number], record | change, *records[number + 1 :]]


@pytest.mark.parametrize("name", ["gibbs", "structured", "als", "candidates", "quantized"])
def test_parts_that_do_not_fit_never_reach_a_kernel(name, monkeypatch):
    """Each is refused, or else gets through the array forms, which do check bounds and shapes."""
    monkeypatch.setattr(tb.kernels, "find_spec", lambda name: None)
    tb.kernels.form.cache_clear()
    X = NUMBERS[:4] if name == "quantized" else TABLE
    (root, records), n_refused = objects.pack(specimens()[name]), 0
    try:
        for changed in misfits(records):
            try:
                with archive.interpreting("file"):
                    model = objects.unpack(root, changed, {})
            except ValueError:
                n_refused += 1
            else:
                assert np.isfinite(model.predict(X)).all()
    finally:
        tb.kernels.form.cache_clear()
    assert n_refused > 30


def test_a_cp_tensor_loads_without_the_heavy_libraries(path):
    tb.save(specimens()["cp"], path)
    code = (
        f"import sys, tnbayes as tb; tb.load({str(path)!r}); print({{'sklearn', 'numba', 'pandas'}} & set(sys.modules))"
    )
    assert run_python(code) == "set()"
