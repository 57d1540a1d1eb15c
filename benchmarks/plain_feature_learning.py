"""The feature-learning model in plain NumPy, the way that its authors run it: the baseline and the tests' oracle.

It recomputes the features at each visit, divides a factor out of the running products, and forms the dense design.
Lambda has the L1 penalty, and is found by accelerated proximal gradient steps.
"""

import numpy as np


def features(x, q, n_bits, period):
    """Mode q of the 2^n_bits frequencies, times its share of the phase that centres them: (n, 2)."""
    angle = 2 * np.pi * x[:, None] / period
    return np.exp(1j * angle * (np.array([0, 2**q]) - 2 ** (n_bits - 1) / n_bits))


def mode_features(X, mode, n_modes, period):
    n_bits = n_modes // X.shape[1]
    return features(X[:, mode // n_bits], mode % n_bits, n_bits, period)


def components(X, factors, period):
    product = 1
    for mode, factor in enumerate(factors):
        product = product * (mode_features(X, mode, len(factors), period) @ factor)
    return product


def candidate_values(X, factors, periods):
    return np.column_stack([components(X, factors, period).sum(axis=1) for period in periods])


def lasso(values, y, lambdas, beta, n_steps):
    gram, right = (values.conj().T @ values).real, values.real.T @ y
    rate, ahead = 1 / np.linalg.norm(gram, 2), lambdas
    for step in range(n_steps):
        moved, before = ahead - rate * (gram @ ahead - right), lambdas
        lambdas = np.sign(moved) * np.maximum(np.abs(moved) - rate * beta, 0)
        ahead = lambdas + step / (step + 3) * (lambdas - before)
    return lambdas


def random_start(n_columns, dim, rank, n_candidates, seed):
    random = np.random.default_rng(seed)
    factors = random.normal(size=(n_columns * int(np.log2(dim)), 2, rank))
    return factors / np.linalg.norm(factors, axis=1, keepdims=True), random.random(n_candidates)


def train(X, y, periods, factors, lambdas, alpha=0.01, beta=0.1, n_epochs=10, n_steps=100):
    """The factors and lambda, for X in [0, 1] and a centred y. With `beta=None`, lambda stays as it is."""
    factors, n_modes = factors.astype(complex), len(factors)
    products = [components(X, factors, period) for period in periods]
    grams = np.prod([factor.conj().T @ factor for factor in factors], axis=0)
    for _ in range(n_epochs):
        for mode, factor in enumerate(factors):
            grams /= factor.conj().T @ factor
            design = 0
            for product, period, weight in zip(products, periods, lambdas, strict=True):
                phi = mode_features(X, mode, n_modes, period)
                product /= phi @ factor
                if weight:
                    design = design + weight * (phi[:, :, None] * product[:, None]).reshape(len(X), -1)
            matrix = design.conj().T @ design + alpha * np.kron(np.eye(2), grams)
            factor[...] = np.linalg.solve(matrix, design.conj().T @ y).reshape(factor.shape)
            grams *= factor.conj().T @ factor
            for product, period in zip(products, periods, strict=True):
                product *= mode_features(X, mode, n_modes, period) @ factor
        if beta is not None:
            lambdas = lasso(candidate_values(X, factors, periods), y, lambdas, beta, n_steps)
    return factors, lambdas


def predict(X, periods, factors, lambdas):
    return candidate_values(X, factors, periods).real @ lambdas
