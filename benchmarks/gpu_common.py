"""What the parts of the GPU benchmark share."""

import time
from importlib.util import find_spec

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


def seconds_each(run, few, many, repeats=2):
    """What each further iteration adds to the time of `run(iterations)`."""
    short = seconds(lambda: run(few), repeats)
    return (seconds(lambda: run(many), repeats, warm_up=False) - short) / (many - few)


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
