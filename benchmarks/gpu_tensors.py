"""The GPU benchmark's parts on tensors. Each yields rows of the table."""

import math
from functools import partial
from itertools import product

import numpy as np
import tensorly
from gpu_common import ON_GPU, TORCH_DEVICE, has, on_cpu, release_memory, row, seconds, seconds_a_sweep, xp
from scipy.sparse import coo_array
from tensorly.decomposition import parafac

import tnbayes as tb
from tnbayes.decomposition.sweep import Sweep


def dense():
    """A plain ALS sweep. The floor is order / (order - 1) passes, at the rates of a sum and a square product."""
    for dtype, shape in product(("float32", "float64"), [(1000,) * 3, (180,) * 4] if ON_GPU else [(20,) * 3]):
        tensor, side = xp.random.default_rng(0).standard_normal(shape, dtype=dtype), 8192 if ON_GPU else 64
        square = tensor.reshape(-1)[: side**2].reshape(side, side)
        read, rate = seconds(tensor.sum), 2 * side**3 / seconds(partial(xp.matmul, square, square))
        for rank in (16, 64, 256) if ON_GPU else (3,):
            ours = seconds_a_sweep(Sweep, "__call__", partial(_ours, tensor, rank), 25)
            peers = {name: _one_more(partial(fit, rank)) for name, fit in _tensorly_fits(tensor)}
            floor = len(shape) / (len(shape) - 1) * max(read, 2 * tensor.size * rank / rate)
            note = f"{ours / floor:.2f} x floor ({tensor.nbytes / read / 1e12:.1f} TB/s, {rate / 1e12:.0f} TFLOP/s)"
            yield row(f"{shape[0]}^{len(shape)}, rank {rank}, {dtype}", ours, peers, note=note)
            release_memory()


def batched():
    """20 sweeps at rank 4 in float64, from the call. TensorLy's loop is its best time for one, times their number."""
    tensors = xp.random.default_rng(0).standard_normal((10_000 if ON_GPU else 20, 16, 16, 16))
    ours = seconds(partial(tb.batched_parafac, tensors, 4, n_iter_max=20, tol=0, init="random", linesearch=False))
    fits = [*_tensorly_fits(tensors[0]), ("TensorLy on NumPy", partial(_tensorly, "numpy", tb.to_numpy(tensors[0])))]
    peers = {name: len(tensors) * seconds(partial(fit, 4, 20), 20 if ON_GPU else 1) for name, fit in fits}
    yield row(f"{len(tensors):,} tensors of 16^3", ours, peers)


def sparse():
    """A sweep at rank 32 over uniformly random cells of a tensor of 100,000 x 20,000 x 2,000."""
    shape, generator = (100_000, 20_000, 2000) if ON_GPU else (100, 50, 20), xp.random.default_rng(0)
    cells = tb.to_numpy(xp.unique(generator.integers(0, math.prod(shape), 50_000_000 if ON_GPU else 2000)))
    for dtype in ("float32", "float64"):
        values = np.random.default_rng(0).standard_normal(len(cells), dtype=dtype)
        fit = partial(_ours, coo_array((values, np.unravel_index(cells, shape)), shape), 32)
        ours, peer = seconds_a_sweep(Sweep, "__call__", fit, 8), on_cpu(seconds_a_sweep)(Sweep, "__call__", fit, 4)
        yield row(f"sparse sweep, {len(cells):,} non-zeros, {dtype}", ours, {"our CPU path": peer})


def _ours(tensor, rank, sweeps):
    return tb.parafac(tensor, rank, n_iter_max=sweeps, tol=0, init="random", linesearch=False)


def _one_more(fit):
    """What a further sweep adds to the time of a fit."""
    one = seconds(partial(fit, 1), 1)
    return (seconds(partial(fit, 3), 1, warm_up=False) - one) / 2


def _tensorly_fits(tensor):
    if ON_GPU:
        yield "TensorLy on CuPy", partial(_tensorly, "cupy", tensor)
        release_memory()
    if has("torch"):
        import torch

        yield "TensorLy on PyTorch", partial(_tensorly, "pytorch", torch.from_dlpack(tensor))


def _tensorly(backend, tensor, rank, sweeps):
    with tensorly.backend_context(backend):
        return parafac(tensor, rank, n_iter_max=sweeps, tol=0, init="random")


def tensor_normal():
    """Draws of a tensor with a full covariance in each mode. PyTorch's are white noise and three matrix products."""
    size = 64 if ON_GPU else 8
    covariance = 0.5 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    for dtype in ("float32", "float64"):
        mean = np.random.default_rng(0).normal(size=(size,) * 3).astype(dtype)
        distribution = tb.TensorNormal(xp.asarray(mean), [covariance] * 3)
        for n in (1, 256):
            peers = {"PyTorch": seconds(_torch_sampler(mean, covariance, n), 20)} if has("torch") else {}
            yield row(f"TensorNormal, {n} of {size}^3, {dtype}", seconds(partial(distribution.sample, n, 0), 20), peers)


def _torch_sampler(mean, covariance, n):
    import torch

    mean, size = torch.from_numpy(mean).to(TORCH_DEVICE), len(mean)
    root = torch.from_numpy(np.linalg.cholesky(covariance)).to(mean)

    def sample():
        noise = torch.randn((n, size, size * size), dtype=mean.dtype, device=mean.device)
        return mean + root @ (root @ noise).view(n, *mean.shape) @ root.T

    return sample
