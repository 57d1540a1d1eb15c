import subprocess
import sys
from pathlib import Path

import numpy as np

import tnbayes as tb

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
TOLERANCE = {"float32": 2e-4, "float64": 1e-10}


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


def run_python(code, env=None):
    """The output of a fresh interpreter."""
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env, cwd=root, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
