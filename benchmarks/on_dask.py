"""Fits on a local Dask cluster of one-thread worker processes, from Parquet files of 10 columns that this writes."""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from common import show, synthetic_table, timed
from distributed import Client, LocalCluster

import tnbayes as tb
from tnbayes.distributed.futures import Futures
from tnbayes.inference import Gibbs
from tnbayes.inference.als import Sweeps
from tnbayes.inference.ensemble import Ensemble

FILE_ROWS, N_COLUMNS, RANK = 500_000, 10, 31
SPAWN, CLUSTERS = multiprocessing.get_context("spawn"), []
MODELS = {
    "Gibbs": lambda sweeps: tb.BTNRegressor(
        RANK, inference=Gibbs(warm_up=sweeps // 2, max_iter=sweeps), random_state=0
    ),
    "ALS": lambda sweeps: tb.KernelCPRegressor(
        RANK, tb.features.Spline(), 1e-18, max_iter=sweeps, tol=0, random_state=0
    ),
}


def write(folder, n_rows):
    for k in range(n_rows // FILE_ROWS):
        X, y = synthetic_table(FILE_ROWS, N_COLUMNS, seed=k + 1)
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(folder / f"{k:03}.parquet")


def peak_megabytes():
    """Of this process alone: `getrusage` would count the parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def fit(name, sweeps, table):
    """The seconds of a whole fit and of a sweep of all chains, the round trips of that, and the error on new rows."""
    owner, method = (Ensemble, "advance") if name == "Gibbs" else (Sweeps, "sweep")
    step, fetch, steps, trips = getattr(owner, method), Futures.fetch, [], []

    def watched(self, *arguments):
        before, start, fetched = len(self.samplers[0].errors) if name == "Gibbs" else 0, time.perf_counter(), len(trips)
        result = step(self, *arguments)
        count = self.n_sweeps - before if name == "Gibbs" else 1
        steps.append(((time.perf_counter() - start) / count, (len(trips) - fetched) / count))
        return result

    setattr(owner, method, watched)
    Futures.fetch = lambda *arguments: trips.append(None) or fetch(*arguments)
    with warnings.catch_warnings(action="ignore"):  # so few sweeps do not converge
        model, seconds = timed(MODELS[name](sweeps).fit, table.drop(columns="y"), table["y"])
    setattr(owner, method, step)
    Futures.fetch = fetch
    X, y = synthetic_table(10_000, N_COLUMNS)
    sweep, n_trips = steps[-1] if name == "Gibbs" else map(statistics.median, zip(*steps, strict=True))
    error = ((model.predict(pd.DataFrame(X).add_prefix("x")) - y) ** 2).mean() ** 0.5
    return {"fit, s": seconds, "sweep, s": sweep, "round trips": n_trips, "RMSE": error}


def run(name, sweeps, files, n_workers):
    """No workers is the fit in memory, on all cores."""
    row = {"model": name, "rows": len(files) * FILE_ROWS, "workers": n_workers}
    if not n_workers:
        fit("ALS", 1, pd.read_parquet(files[0])[:2000])  # load the kernels
        return row | fit(name, sweeps, pd.read_parquet(files)) | {"client, MB": peak_megabytes()}
    with ProcessPoolExecutor(1, SPAWN) as host, Client(host.submit(start_cluster, n_workers).result()) as client:
        fit("ALS", 1, dd.read_parquet(files[0]).head(2000, compute=False))  # load the kernels on the workers
        row |= fit(name, sweeps, dd.read_parquet(files)) | {"client, MB": peak_megabytes()}
        row["scheduler, MB"] = client.run_on_scheduler(peak_megabytes)
        row["workers, MB"] = " ".join(f"{peak:.0f}" for peak in client.run(peak_megabytes).values())
        client.close()
        host.submit(stop_cluster).result()
    return row


def start_cluster(n_workers):
    """The scheduler runs in the process that calls this."""
    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    CLUSTERS.append(LocalCluster(n_workers=n_workers, threads_per_worker=1, **address))
    return CLUSTERS[0].scheduler_address


def stop_cluster():
    CLUSTERS.pop().close()


def alone(function, *arguments):
    """In a fresh process, whose peak memory is its own."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rows", type=int, default=5_000_000)
    arguments.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2], help="0 is the fit in memory")
    arguments.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments.add_argument("--sweeps", type=int, default=10)
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), options.rows)
        files = sorted(map(str, Path(folder).iterdir()))
        show([alone(run, name, options.sweeps, files, n) for name in options.models for n in options.workers])
