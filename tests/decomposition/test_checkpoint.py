import re
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

import tnbayes as tb
from tests.decomposition.cases import observed, planted
from tests.helpers import assert_close, filling_disk
from tnbayes import checkpoint
from tnbayes.decomposition import inputs

X = planted((6, 7, 8, 3), 3, positive=True, noise=0.1)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    return tmp_path / "fit.checkpoint"


def interrupt(tensor, after, **options):
    """Whether the fit lasted long enough to be interrupted."""
    calls = count()
    try:
        tb.parafac(tensor, 4, callback=lambda cp, error: next(calls) == after and 1 / 0, **options)
    except ZeroDivisionError:
        return True
    return False


def assert_identical(ours, theirs):
    assert (ours.errors, ours.stop_reason) == (theirs.errors, theirs.stop_reason)
    assert all(map(np.array_equal, ours.factors, theirs.factors, strict=True))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"linesearch": False},
        {"non_negative": True, "n_starts": 6, "tol": 1e-4},
        {"mask": observed(X.shape, 0.8), "tol": 1e-3},
        {"l1_reg": 0.01, "smoothness": {1: 0.1}},
        {"solver": "sgd", "n_starts": 3, "tol": 1e-2},
    ],
    ids=lambda options: ", ".join(options),
)
def test_a_fit_that_is_broken_again_and_again_ends_as_an_unbroken_one(path, options):
    options = {"n_iter_max": 80, "random_state": 0, **options}
    whole = tb.parafac(X, 4, **options)
    for _ in range(whole.n_iter // 4 - 1):
        assert interrupt(X, 4, checkpoint=path, **options)
    seen = []
    assert_identical(tb.parafac(X, 4, checkpoint=path, callback=lambda *pair: seen.append(pair), **options), whole)
    assert len(seen) < 80 - 4
    assert not path.exists()


def test_a_fit_without_a_seed_keeps_its_own(path):
    options = {"init": "random", "n_iter_max": 30, "non_negative": True, "checkpoint": path}
    interrupt(X, 1, **options)
    contents, first = path.read_bytes(), tb.parafac(X, 4, **options)
    path.write_bytes(contents)
    assert_identical(tb.parafac(X, 4, **options), first)


def test_a_checkpoint_moves_between_devices(path, xp):
    options = {"n_iter_max": 10, "random_state": 0}
    interrupt(xp.asarray(X), 5, checkpoint=path, **options)
    interrupt(xp.asarray(X), 3, checkpoint=path, **options)
    with tb.use_backend("numpy"):
        assert_close(tb.parafac(X, 4, checkpoint=path, **options).errors, tb.parafac(X, 4, **options).errors, 1e-8)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_other_data_or_settings_are_refused(path, monkeypatch, is_mapped):
    monkeypatch.setattr(inputs, "LARGEST_COPY", 0)
    np.save(file := path.with_name("x.npy"), X)
    x, options = np.load(file, mmap_mode="r" if is_mapped else None), {"random_state": 0, "checkpoint": path}
    interrupt(x, 5, **options)
    for tensor, change in [(x[::-1], {}), (x, {"l2_reg": 1}), (x, {"random_state": 1}), (x, {"mask": X > 0.1})]:
        with pytest.raises(ValueError, match="other data or settings"):
            tb.parafac(tensor, 4, **options | change)
    assert_identical(tb.parafac(x, 4, verbose=False, n_jobs=2, **options), tb.parafac(x, 4, random_state=0))


@pytest.mark.parametrize("solver", ["als", "sgd"])
def test_a_fit_outlives_a_full_disk(path, monkeypatch, solver):
    options = {"n_iter_max": 10, "random_state": 0, "solver": solver}
    whole = tb.parafac(X, 4, **options)
    with filling_disk(monkeypatch, path, after=3):
        assert_identical(tb.parafac(X, 4, checkpoint=path, **options), whole)


def test_writing_resumes_and_a_checkpoint_that_cannot_be_removed_costs_no_fit(path):
    def block():
        path.unlink()
        path.mkdir()

    def callback(cp, error):
        is_written.append(path.is_file())
        {2: block, 5: path.rmdir, 8: block}.get(len(is_written), int)()

    is_written, options = [], {"n_iter_max": 10, "random_state": 0}
    with pytest.warns(UserWarning, match="checkpoint") as caught:
        cp = tb.parafac(X, 4, checkpoint=path, callback=callback, **options)
    assert_identical(cp, tb.parafac(X, 4, **options))
    assert is_written[4:7:2] == [False, True]
    assert re.findall(r"not be (\w+)", " ".join(str(w.message) for w in caught)) == ["written", "written", "removed"]


def test_a_failed_write_is_not_tried_again_at_once(path, monkeypatch):
    with checkpoint.Checkpoint(path) as saved:
        monkeypatch.setattr(checkpoint, "INTERVAL", 1e9)
        with pytest.warns(UserWarning, match="could not be written"):
            saved.offer(lambda: path.unlink() or path.mkdir() or {})
        assert not saved.is_due
        path.rmdir()


def test_an_unusable_path_is_refused_before_the_work(tmp_path):
    for path, error in [(tmp_path / "absent" / "fit", FileNotFoundError), (tmp_path, ValueError)]:
        with pytest.raises(error, match=tmp_path.name):
            tb.parafac(X, 4, checkpoint=path, callback=lambda *_: 1 / 0)


def test_a_killed_process_is_resumed(path):
    np.save(file := path.with_name("x.npy"), X)
    code = f"""if 1:
        import os, numpy as np, tnbayes as tb, tnbayes.checkpoint as checkpoint
        checkpoint.INTERVAL, checkpoint.WORK_PER_WRITE, calls = 0, 0, iter(range(99))
        kill = lambda *_: next(calls) == 15 and os.kill(os.getpid(), 9)
        tb.parafac(np.load({str(file)!r}), 4, random_state=0, callback=kill, checkpoint={str(path)!r})
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    seen, whole = [], tb.parafac(X, 4, random_state=0)
    assert_identical(tb.parafac(X, 4, random_state=0, checkpoint=path, callback=lambda *_: seen.append(1)), whole)
    assert len(seen) == whole.n_iter - 14
