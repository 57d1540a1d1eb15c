import gzip

import numpy as np
import pytest

import tnbayes as tb

CLEAN = "1 1 1 1.5\n2 3 1 -2\n1 2 4 3e2\n"
EXPECTED = np.zeros((2, 3, 4))
EXPECTED[[0, 1, 0], [0, 2, 1], [0, 0, 3]] = 1.5, -2, 300


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(" ", "\t").rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\ufeff# größe\n\n  " + CLEAN.replace("\n", "  # a note\n \n"),
        CLEAN.replace("1 1 1 1.5", "1.0 1 1e0 1\n1 1 1 0.5"),
    ],
)
@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz"])
def test_files_as_people_save_them(tmp_path, text, name):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    assert np.array_equal(tb.read_tns(tmp_path / name).toarray(), EXPECTED)


def test_a_given_shape_keeps_empty_slices(tmp_path):
    (path := tmp_path / "x.tns").write_text("2 1 7")
    assert tb.read_tns(str(path), shape=(3, 2)).toarray().tolist() == [[0, 0], [7, 0], [0, 0]]
    for shape, message in [((1, 2), "line 1.*too large"), ((2, 2, 2), "shape has 3 modes")]:
        with pytest.raises(ValueError, match=message):
            tb.read_tns(path, shape=shape)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"# note\n{CLEAN}\n1 1 5\n", "line 6, reads '1 1 5', but the lines before it have 4 fields"),
        (f"i j k value\n{CLEAN}", "line 1.*plain numbers"),
        (CLEAN * 2000 + "1 1 1 1,5", "line 6001.*plain numbers"),
        (f"\n{CLEAN}1 0 1 5", "line 5.*count from 1"),
        (f"{CLEAN}1 1.5 1 5", "line 4.*whole numbers"),
        (f"{CLEAN}1 nan 1 5", "line 4.*whole numbers"),
        (f"{CLEAN}1 inf 1 5", "line 4.*too large"),
        ("1 2\n", "two indices"),
        ("# nothing\n", "no entries"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0), r"end in \.gz"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_line_is_named(tmp_path, content, message):
    (tmp_path / "x.tns").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=message):
        tb.read_tns(tmp_path / "x.tns")


def test_an_open_quote_and_a_cut_off_archive_are_named(tmp_path):
    (tmp_path / "a.tns").write_bytes(b'1 1 1 "2\n2 2 2 3\n')
    with pytest.raises(ValueError, match=r"line 1.*quote"):
        tb.read_tns(tmp_path / "a.tns")
    (tmp_path / "a.tns.gz").write_bytes(gzip.compress(b"1 1 1 2\n" * 100)[:-10])
    with pytest.raises(ValueError, match=r"a\.tns\.gz is not a whole gzip file"):
        tb.read_tns(tmp_path / "a.tns.gz")
