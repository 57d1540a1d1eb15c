"""Formulas in plain arithmetic, so that the array forms and the Numba forms share one copy of each."""

import numpy as np

from tnbayes.backend import Array


def multiply_moments(mean: Array, variance: Array, mu: Array, v: Array) -> tuple[Array, Array]:
    """The mean and variance of a product of two independent variables, the second with mean `mu` and variance `v`.

    Every term is positive. `E[x^2] - E[x]^2` would cancel in float32.
    """
    return mean * mu, variance * (mu * mu + v) + v * (mean * mean)


def multiply_moments_back(
    mean: Array, variance: Array, mu: Array, v: Array, d_mean: Array, d_variance: Array
) -> tuple[Array, Array, Array, Array]:
    """The gradients of `multiply_moments`' four arguments, from those of its two results."""
    twice = d_variance + d_variance
    return (
        d_mean * mu + twice * v * mean,
        d_variance * (mu * mu + v),
        d_mean * mean + twice * mu * variance,
        d_variance * (variance + mean * mean),
    )


def adam(value: Array, gradient: Array, first: Array, second: Array, rate: float) -> tuple[Array, Array, Array]:
    """The value and the two running moments after one step of Adam. `rate` comes from `adam_rates`."""
    first = 0.9 * first + 0.1 * gradient
    second = 0.999 * second + 0.001 * (gradient * gradient)
    return value - rate * first / (second**0.5 + 1e-8), first, second


def adam_rates(learning_rate: float, steps_done: int, n_steps: int) -> np.ndarray:
    """The learning rate of each of the next steps, with Adam's bias correction folded in."""
    step = np.arange(steps_done + 1, steps_done + n_steps + 1)
    return learning_rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
