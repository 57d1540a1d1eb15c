import errno
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import tnbayes as tb
from tnbayes import checkpoint

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
TOLERANCE = {"float32": 2e-4, "float64": 1e-10}


def slow(value):
    """A case of a parametrised test that is left to `pytest -m slow`."""
    return pytest.param(value, marks=pytest.mark.slow)


def assert_close(actual, expected, tolerance=None):
    """Equal in shape and, relative to the largest expected value, to the tolerance of the actual precision."""
    actual, expected = tb.to_numpy(actual), tb.to_numpy(expected)
    tolerance = tolerance or TOLERANCE[actual.real.dtype.name]
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1e-300))


def normal(*shape, seed=0, dtype=float):
    generator = np.random.default_rng([seed, *shape])
    values = generator.normal(size=shape)
    return (values + 1j * generator.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def rmse(predicted, actual):
    return float(np.sqrt(np.mean((tb.to_numpy(predicted) - actual) ** 2)))


def table(n_rows=400, n_columns=3, noise=0.1, seed=0):
    """Rows, noisy targets and the noiseless function."""
    generator = np.random.default_rng(seed)
    X = generator.uniform(-2, 2, (n_rows, n_columns))
    f = np.sin(X[:, 0]) + 0.5 * X[:, 1] * X[:, 2]
    return X, f + noise * generator.normal(size=n_rows), f


@contextmanager
def filling_disk(monkeypatch, path, after):
    """Checkpoints fail after so many writes. That must warn once, and leave the last good one, and no other file."""
    found = []

    def fsync(_):
        found.append(path.read_bytes() if path.exists() else None)
        if len(found) > after:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    monkeypatch.setattr("os.fsync", fsync)
    with pytest.warns(UserWarning, match="could not be written.*No space") as caught:
        yield
    assert [Path(warning.filename).name[:5] for warning in caught if warning.category is UserWarning] == ["test_"]
    assert len(found[after:]) > 1
    assert set(found[after:]) == {found[after]} != {None}
    assert not list(path.parent.iterdir())


def run_python(code, env=None):
    """The output of a fresh interpreter."""
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env, cwd=root, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
