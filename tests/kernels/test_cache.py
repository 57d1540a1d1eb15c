"""Kernels on disk, and the target that they are compiled for."""

import errno
import os
import platform
import shutil
from pathlib import Path

import numba
import pytest

import tnbayes as tb
from tests.helpers import run_python
from tnbayes.kernels.cpu import cache, jit


def half(x):
    return x / 2


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: sorted(path for path in tmp_path.rglob("*") if path.is_file())


def compiles(x=3):
    """Whether a new process would compile the kernel, and not load it."""
    kernel = jit.kernel(half)
    assert kernel(x) == x / 2
    return bool(kernel.stats.cache_misses)


def test_a_damaged_file_is_compiled_again_and_replaced(files):
    assert compiles()
    (path,) = files()
    whole, middle = path.read_bytes(), path.stat().st_size // 2
    for damaged in (b"", whole[:30], whole[:-1], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        path.write_bytes(damaged)
        assert compiles()
        assert not compiles()


def test_a_kernel_is_never_taken_for_another(files):
    assert compiles(3)
    (first,) = files()
    assert compiles(3.5)
    (second,) = set(files()) - {first}
    shutil.copy(first, second)
    assert compiles(3.5)


def test_writers_that_overlap_keep_each_other_s_kernels(files, monkeypatch):
    def overtaken(*paths):
        monkeypatch.setattr(os, "replace", replace)
        assert compiles(3)
        assert compiles(3.5)
        replace(*paths)

    replace = os.replace
    monkeypatch.setattr(os, "replace", overtaken)
    assert compiles(3)
    assert (compiles(3), compiles(3.5), len(files())) == (False, False, 2)


@pytest.mark.parametrize(
    ("call", "number"), [("os.fsync", errno.ENOSPC), ("os.replace", errno.EACCES), ("os.makedirs", errno.EROFS)]
)
def test_a_cache_that_cannot_be_written(files, monkeypatch, call, number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    early = jit.kernel(half)
    with monkeypatch.context() as patch:
        patch.setattr(call, fail)
        assert early(3) == 1.5
        assert compiles()
    assert not files()


def test_each_width_has_its_file_and_a_new_version_replaces_the_old(files, monkeypatch):
    assert compiles()
    for module, name, value in [(jit, "VECTOR_BYTES", 128), (cache, "_SOURCES", ""), (numba, "__version__", "")]:
        monkeypatch.setattr(module, name, value)
        assert (compiles(), compiles(), len(files())) == (True, False, 2)


def test_a_change_to_a_module_that_is_inlined(tmp_path):
    shutil.copytree(Path(tb.__file__).parent, tmp_path / "tnbayes", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "probe.py").write_text(
        "from tnbayes.kernels.cpu.jit import kernel\n"
        "from tnbayes.kernels.cpu.simd import lanes_of\n"
        "lanes = kernel(lambda x: lanes_of(x))"
    )
    code = f"""if 1:
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import numpy, probe
        print(probe.lanes(numpy.ones(1)), len(probe.lanes.stats.cache_hits))
    """
    lanes = jit.VECTOR_BYTES // 8
    assert [run_python(code), run_python(code)] == [f"{lanes} 0", f"{lanes} 1"]
    simd = tmp_path / "tnbayes/kernels/cpu/simd.py"
    simd.write_text(simd.read_text().replace("registers: int = 1", "registers: int = 10"))
    assert run_python(code) == f"{10 * lanes} 0"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86's")
@pytest.mark.parametrize(
    ("settings", "width"),
    [
        ({"CPU_NAME": "generic"}, 32),
        ({"ENABLE_AVX": "0"}, 32),
        ({"CPU_NAME": "x86-64-v4", "CPU_FEATURES": ""}, 64),
        ({"CPU_NAME": "generic", "CPU_FEATURES": "+avx512f,-avx2"}, 32),
    ],
)
def test_the_width_is_that_of_numba_s_target(settings, width):
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    env |= {f"NUMBA_{name}": value for name, value in settings.items()}
    assert run_python("from tnbayes.kernels.cpu import simd; print(simd.VECTOR_BYTES)", env) == str(width)
