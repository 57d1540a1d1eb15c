"""What the parts of the GPU benchmark share."""

import sys
import time
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np

import tnbayes as tb


def _array_module():
    try:
        with tb.use_backend("cupy"):
            import cupy

            return cupy
    except RuntimeError:
        return np


xp = _array_module()
ON_GPU = xp is not np
TORCH_DEVICE = "cuda" if ON_GPU else "cpu"


def has(*peers):
    """Peers that are not installed are left out."""
    return all(map(find_spec, peers))


def seconds(function, repeats=3, warm_up=True):
    """The best time of a function, with the device idle before and after."""
    times = []
    for _ in range(repeats + warm_up):
        synchronise()
        start = time.perf_counter()
        function()
        synchronise()
        times.append(time.perf_counter() - start)
    return min(times[warm_up:])


def seconds_a_sweep(owner, method, fit, sweeps):
    """The mean time from one call of a method to the next in `fit(sweeps)`: all that a sweep costs, and no set-up.

    The first half of the sweeps warms up.
    """
    sweep, times = getattr(owner, method), []

    def timed(*arguments, **keywords):
        if len(times) in (sweeps // 2, sweeps - 1):
            synchronise()
        times.append(time.perf_counter())
        return sweep(*arguments, **keywords)

    with patch.object(owner, method, timed):
        fit(sweeps)
    assert len(times) == sweeps
    return np.diff(times[sweeps // 2 :]).mean()


def release_memory():
    if ON_GPU:
        xp.get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


def synchronise():
    if ON_GPU:
        xp.cuda.runtime.deviceSynchronize()


def on_cpu(function):
    return tb.use_backend("numpy")(function)


def row(work, ours, peers, **more):
    """A line of the table, against the fastest of some peers' times."""
    line = {"work": work, "ours ms": 1e3 * ours}
    if peers:
        peer = min(peers, key=peers.get)
        line |= {"peer": peer, "peer ms": 1e3 * peers[peer], "peer / ours": peers[peer] / ours}
    return line | more | {"all peers ms": {name: 1e3 * value for name, value in peers.items()}}
