"""The GPU benchmark's parts on tensors. Each yields rows of the table."""

from functools import partial

import numpy as np
from gpu_common import ON_GPU, TORCH_DEVICE, has, row, seconds, xp

import tnbayes as tb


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
