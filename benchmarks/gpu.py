"""The tests on the GPU, and then its benchmarks: `parity.txt`, a table, `gpu.json` and `gpu.png`.

Without a GPU, only the benchmarks run, on the CPU and at small sizes.
Every time is warm and synchronised, and peers use the same precision: no TF32.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import gpu_learning
import gpu_tensors
from common import show
from gpu_common import ON_GPU, xp
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

import tnbayes as tb

PARTS = [gpu_learning.default_fit, gpu_learning.variational, gpu_learning.sweeps, gpu_learning.feature_learning]
PARTS += [gpu_tensors.dense, gpu_tensors.batched, gpu_tensors.sparse, gpu_tensors.tensor_normal, gpu_learning.crossover]
PARTS = {part.__name__: part for part in PARTS}


def parity(path):
    """Run every test that takes a device on CuPy. Returns whether all passed."""
    with path.open("w") as log:
        command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "-k", "cupy", "-m", ""]
        code = subprocess.call(command, stdout=log, stderr=log, cwd=Path(__file__).parents[1])
    print("parity:", path.read_text().splitlines()[-1], flush=True)
    return code == 0


def run(name, data):
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_DEFAULT_MATMUL_PRECISION="highest")
    warnings.simplefilter("ignore", ConvergenceWarning)
    with tb.use_backend(xp.__name__):
        return [{"part": name, **line} for line in PARTS[name](*[data] * (name in ("default_fit", "feature_learning")))]


def plot(lines, title, path):
    lines = [line for line in reversed(lines) if "peer" in line]
    figure = Figure(figsize=(10, 1 + 0.22 * len(lines)), layout="constrained")
    axes = figure.subplots()
    ratios = [line["peer / ours"] for line in lines]
    axes.barh([f"{line['work']} ({line['peer']})" for line in lines], [ratio - 1 for ratio in ratios], left=1)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="the peer's time over ours", title=title, ymargin=0.01)
    axes.tick_params(axis="y", labelsize=8)
    figure.savefig(path)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--parts", nargs="+", choices=["parity", *PARTS], default=["parity", *PARTS])
    arguments.add_argument("--out", type=Path, default=Path(), help="the folder for the files")
    arguments.add_argument("--data", type=Path, help="the data folder that docs/benchmarks.md describes")
    options, lines = arguments.parse_args(), []
    options.out.mkdir(parents=True, exist_ok=True)
    card = xp.cuda.runtime.getDeviceProperties(xp.cuda.Device().id)["name"].decode() if ON_GPU else "no GPU"
    print(f"{card}, {os.cpu_count()} CPU cores")
    agrees = parity(options.out / "parity.txt") if ON_GPU and "parity" in options.parts else True
    # A process for each part: JAX and PyTorch keep the GPU memory that they have used.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in filter(PARTS.get, options.parts):
            print(f"\n{name}: {PARTS[name].__doc__}")
            lines += (new := pool.submit(run, name, options.data).result() if ON_GPU else run(name, options.data))
            show([{key: line[key] for key in line if key not in ("part", "all peers ms")} for line in new])
            (options.out / "gpu.json").write_text(json.dumps({"card": card, "rows": lines}, indent=1), "utf-8")
    plot(lines, card, options.out / "gpu.png")
    sys.exit(0 if agrees else "The GPU's results differ from the CPU's: see parity.txt.")
