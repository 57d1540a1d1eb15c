"""Convergence diagnostics of Markov chains. Each takes draws of shape (chains, draws, quantities)."""

import numpy as np


def _halves(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The chains cut in two, their mean variance, and the estimate of the target's variance."""
    n = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :n], draws[:, -n:]])
    within = halves.var(axis=1, ddof=1).mean(axis=0) + 1e-300
    return halves, within, within * (n - 1) / n + halves.mean(axis=1).var(axis=0, ddof=1)


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Split R-hat: near 1 if all halves of all chains cover the same ground."""
    _, within, total = _halves(draws)
    return np.sqrt(total / within)


def effective_sample_size(draws: np.ndarray) -> np.ndarray:
    """The number of independent draws that would estimate the mean as well, by Geyer's initial monotone sequence."""
    halves, within, total = _halves(draws)
    n_halves, n, _ = halves.shape
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * n, axis=1)
    covariance = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=0), axis=0)[: n - n % 2] / (n - 1)
    correlation = 1 - (within - covariance) / total
    pairs = np.minimum.accumulate(np.maximum(correlation[::2] + correlation[1::2], 0))
    return n_halves * n / np.maximum(2 * pairs.sum(axis=0) - 1, 1)
