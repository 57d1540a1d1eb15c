"""The guard under a container's limit, on mock folders."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import tnbayes as tb
from tests.helpers import table
from tnbayes.backend import cgroups, memory

MB = 10**6
UNLIMITED = {1: 2**63 - 4096, 2: "max"}


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture
def mount(tmp_path, monkeypatch, version):
    """Puts the process in the group `own`, with the group `root` mounted. The result makes a group's files."""
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    point = tmp_path / "sys fs"

    def mount(own, root="/"):
        member, kind = ("4:cpu,memory", "cgroup none rw,cpu,memory") if version == 1 else ("0:", "cgroup2 none rw")
        (tmp_path / "cgroup").write_text(f"9:name=systemd:/other\n{member}:{own}\n3:pids:/other\n")
        escaped = str(point).replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text(
            f"27 1 8:1 / {tmp_path} rw - ext4 /dev/sda1 rw\n"
            f"39 27 0:35 / {tmp_path} rw - cgroup cgroup rw,pids\n"
            f"40 27 0:36 {root} {escaped} ro,nosuid shared:9 - {kind}\n"
        )
        return group

    def group(path, limit=None, used=0, cache=0, tmpfs=0, **stat):
        names = ("limit_in_bytes", "usage_in_bytes") if version == 1 else ("max", "current")
        total, all_cache = ("total_", "total_cache") if version == 1 else ("", "file")
        stat |= {f"{total}active_file": cache // 4, f"{total}inactive_file": cache - cache // 4}
        stat |= {all_cache: cache + tmpfs}
        files = dict(zip(names, (limit or UNLIMITED[version], used + cache + tmpfs), strict=True))
        files["stat"] = "\n".join(f"{name} {value}" for name, value in stat.items())
        (folder := point / path).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (folder / f"memory.{name}").write_text(f"{value}\n")
        return folder

    return mount


def test_a_fit_beyond_the_limit_is_refused_with_its_size(mount):
    mount("/")(".", 300 * MB, used=200 * MB)
    with pytest.raises(MemoryError, match=r"would need [\d.,]+ GB of memory, and 0\.1 GB are free"):
        tb.BTNRegressor(rank=2000).fit(*table()[:2])


def test_page_cache_is_free_and_tmpfs_is_not(mount):
    mount("/")(".", 1000, used=100, cache=800, tmpfs=50)
    assert cgroups.free_bytes() == 850


def test_the_tightest_ancestor_counts_and_changes_are_seen(mount):
    group = mount("/pods/pod:1/job")
    group("pods/other", 1)
    for path in ("pods", "pods/pod:1", "pods/pod:1/job"):
        group(path, used=100)
    assert cgroups.free_bytes() == math.inf
    group("pods/pod:1/job", 500, used=100)
    assert cgroups.free_bytes() == 400
    group("pods", 1000, used=900)
    assert cgroups.free_bytes() == 100
    group("pods", 1000, used=1001)
    assert cgroups.free_bytes() == 0


@pytest.mark.parametrize(
    ("own", "root", "free"),
    [
        ("/docker/a", "/docker/a", 500),
        ("/docker/a/job", "/docker/a", 200),
        (r"/a\x2db", r"/a\134x2db", 500),
        ("/docker/b", "/docker/a", math.inf),
        ("/../b", "/", math.inf),
    ],
)
def test_a_mount_of_part_of_the_tree(mount, own, root, free):
    group = mount(own, root)
    group(".", 500)
    group("job", 200)
    assert cgroups.free_bytes() == free


@pytest.mark.parametrize("version", [1])
def test_a_limit_above_the_mount(mount):
    mount("/pod/job", "/pod/job")(".", used=100, hierarchical_memory_limit=500)
    assert cgroups.free_bytes() == 400


def test_missing_and_strange_files(mount):
    folder = mount("/")(".", 500, used=100)
    (folder / "memory.stat").unlink()
    assert cgroups.free_bytes() == 400
    for path in folder.iterdir():
        path.write_text("")
    assert cgroups.free_bytes() == math.inf


def test_without_control_groups_the_host_decides(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=123))
    assert memory.free_bytes(np) == 123
