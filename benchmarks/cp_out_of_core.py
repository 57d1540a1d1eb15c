"""`parafac` of a tensor in a file, by a process that may not hold it; of a Dask array; and of the same in memory.

Each fit runs in a process of its own. Linux only.
"""

import argparse
import multiprocessing
import resource
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tnbayes as tb

SHAPE, RANK, SWEEPS = (620, 640, 660), 16, 8
LIMIT = 500 * 10**6  # bytes of private memory, reserved or used
KINDS = {"float64": ("f8", "C"), "fortran": ("f8", "F"), "int16": ("i2", "C"), "holes": ("f8", "C")}


def write(path, kind):
    """A planted tensor with noise, a slice at a time. "holes" has 10% of NaN."""
    (dtype, order), generator = KINDS[kind], np.random.default_rng(0)
    tensor = np.lib.format.open_memmap(path, "w+", dtype, SHAPE, fortran_order=order == "F")
    tensor = tensor.T if order == "F" else tensor
    a, b, c = (generator.normal(size=(size, RANK)) for size in tensor.shape)
    noise = generator.normal(size=2 * tensor[0].size)
    if kind == "holes":
        noise[generator.random(noise.shape) < 0.1] = np.nan
    for cells, row in zip(tensor, a, strict=True):
        own = noise[generator.integers(cells.size) :][: cells.size]
        cells[...] = 100 * ((b * row) @ c.T + own.reshape(cells.shape))


def anonymous_mb():
    """Resident memory that no file backs."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6


def measure(tensor, rank):
    peak, times = [0], []

    def note(*_):
        times.append(time.perf_counter())

    def poll():
        while True:
            peak[0] = max(peak[0], anonymous_mb())
            time.sleep(0.005)

    threading.Thread(target=poll, daemon=True).start()
    tb.parafac(tensor[:100], rank, n_iter_max=2, tol=0)  # loads the kernels
    note()
    cp = tb.parafac(tensor, rank, n_iter_max=SWEEPS, tol=0, random_state=0, callback=note)
    start, sweep = times[1] - times[0], (times[-1] - times[1]) / SWEEPS
    return {"start s": start, "sweep s": sweep, "peak MB": peak[0], "factors": np.vstack(cp.factors)}


def in_memory(path, rank):
    return measure(np.load(path), rank)


def mapped(path, rank):
    resource.setrlimit(resource.RLIMIT_DATA, (LIMIT, LIMIT))
    return measure(np.load(path, mmap_mode="r"), rank)


def on_dask(path, rank):
    """Two worker processes of one thread, which hold the blocks. The peak is the client's and scheduler's."""
    import dask.array as da
    from distributed import Client, wait

    def read(block_info):
        return np.array(np.load(path, mmap_mode="r")[*(slice(*ends) for ends in block_info[None]["array-location"])])

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        chunks = da.core.normalize_chunks((310, 320, 165), SHAPE)
        tensor = da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0, 0), np.load(path, mmap_mode="r").dtype))
        wait(tensor := tensor.persist())
        return measure(tensor, rank)


if __name__ == "__main__":
    from common import show

    ways = {way.__name__: way for way in (in_memory, mapped, on_dask)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    arguments.add_argument("--ways", nargs="+", choices=ways, default=ways)
    options, rows = arguments.parse_args(), []
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / "tensor.npy", kind)
            first, rank = None, 5 if kind == "holes" else RANK
            for way in options.ways:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    row = pool.submit(ways[way], path, rank).result()
                factors = row.pop("factors")
                first = factors if first is None else first
                gap = np.abs(factors - first).max() / np.abs(first).max()
                rows.append({"kind": kind, "file MB": path.stat().st_size / 1e6, "way": way, **row, "difference": gap})
    show(rows)
