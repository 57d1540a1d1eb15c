import json
import os
import pickle
import stat
import subprocess
import sys
import zlib

import numpy as np
import pytest

from tnbayes import archive


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.tnb"


def test_plain_values_come_back_with_their_types(path):
    tree = {
        "numbers": [0, True, -(7**900), 2**53 + 1, 0.1, -0.0, 5e-324, np.inf, -np.inf, np.nan, None],
        ("a", 1): ((), [], {}, {"tuple": [1]}),
        3: '$_"\\ é 漢 \0 \udc80',
        None: [np.float32(0.1), np.float64(2), np.int8(-3), np.True_, np.datetime64("2020-02-29")],
    }
    archive.write(path, "test", tree)
    assert repr(archive.read(path, "test")) == repr(tree)


def test_arrays_come_back_bit_for_bit_in_their_order(path):
    cube = np.random.default_rng(0).normal(size=(3, 4, 5))
    arrays = [cube, cube.T, cube[::-1, 1, ::2], cube.astype(">f4"), cube > 0, cube * 1j, np.zeros((0, 3)), np.array(2)]
    arrays += [np.array(["é", ""]), np.array(["2020", "NaT"], "M8[ns]"), np.broadcast_to(1, 3), cube]
    archive.write(path, "test", arrays)
    loaded = archive.read(path, "test")
    for old, new in zip(arrays, loaded, strict=True):
        assert (new.dtype, new.shape, new.flags.fnc) == (old.dtype, old.shape, old.flags.fnc)
        assert new.tobytes() == old.tobytes()
        assert (new.flags.writeable, new.flags.aligned) == (True, True)
    assert loaded[0] is loaded[-1]


def test_arrays_come_back_on_the_host(path, xp):
    archive.write(path, "test", [xp.arange(4.0)])
    np.testing.assert_array_equal(archive.read(path, "test")[0], np.arange(4.0), strict=True)


@pytest.mark.parametrize("value", [object(), {1}, np.array([None]), np.zeros(1, "f4,f4"), np.ma.zeros(2)])
def test_what_would_not_come_back_is_refused(path, value):
    with pytest.raises(TypeError, match="cannot hold"):
        archive.write(path, "test", [value])
    assert not os.listdir(path.parent)


def test_every_cut_and_every_changed_byte_is_noticed(path):
    archive.write(path, "test", {"a": np.arange(3.0), "b": 12})
    whole = path.read_bytes()
    cuts = [whole[:n] for n in range(len(whole))]
    flips = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    for contents in [*cuts, *flips, whole + b"\n"]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"fit\.tnb (is damaged or cut off|is not a tnbayes file|was .* newer)"):
            archive.read(path, "test")


def test_other_files_are_named_for_what_they_are(path, monkeypatch):
    np.savez(npz := path.with_suffix(".npz"), a=np.ones(2))
    for contents in (pickle.dumps([1]), npz.read_bytes(), b"a,b\n1,2\n", b""):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="not a tnbayes file"):
            archive.read(path, "model")
    with pytest.raises(ValueError, match="is a directory"):
        archive.read(path.parent, "model")
    archive.write(path, "checkpoint", 1)
    with pytest.raises(ValueError, match="holds a tnbayes checkpoint, not a model"):
        archive.read(path, "model")
    monkeypatch.setattr(archive, "VERSION", 0)
    with pytest.raises(ValueError, match=r"newer.*Upgrade"):
        archive.read(path, "checkpoint")


@pytest.mark.parametrize(
    ("layout", "tree"),
    [
        (["<f8", [10**7, 10**7], "C"], "0"),
        (["<U0", [10**12], "C"], "0"),
        (["<f8", [-1, 0], "C"], "0"),
        (["|O", [0], "C"], "0"),
        (["<f8", [0], "C"], '{"array": 1}'),
        (["<f8", [0], "C"], '{"call": "print"}'),
        pytest.param(["<f8", [0], "C"], "[" * 100 + "]" * 100, id="deep"),
        pytest.param(["<f8", [0], "C"], "[" * 10**6 + "]" * 10**6, id="deeper"),
    ],
)
def test_absurd_headers_are_refused(path, layout, tree):
    header = f'{{"kind": "test", "arrays": [{json.dumps(layout)}], "tree": {tree}}}'.encode()
    path.write_bytes(archive._PREFIX.pack(archive._MAGIC, 1, len(header), zlib.crc32(header)) + header + bytes(4))
    with pytest.raises(ValueError, match=r"it declares|cannot be read"):
        archive.read(path, "test")


@pytest.mark.parametrize(
    ("mishap", "leftovers"),
    [
        ("os.fsync = lambda _: os.kill(os.getpid(), 9)", 1),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))", 0),
    ],
)
def test_a_kill_or_a_full_disk_leaves_the_old_file(path, mishap, leftovers):
    archive.write(path, "test", "old")
    code = (
        f"import os, resource; from tnbayes import archive; {mishap}; archive.write({str(path)!r}, 'test', 'a' * 9999)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode != 0
    assert archive.read(path, "test") == "old"
    assert len(os.listdir(path.parent)) == 1 + leftovers


def test_links_permissions_and_errors_are_as_with_open(path):
    (plain := path.with_name("plain")).touch()
    archive.write(path, "test", 1)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    archive.write(link, "test", 2)
    assert (archive.read(path, "test"), stat.S_IMODE(path.stat().st_mode)) == (2, 0o600)
    with pytest.raises(FileNotFoundError, match=r"nowhere/a\.tnb"):
        archive.write(path.parent / "nowhere" / "a.tnb", "test", 1)
