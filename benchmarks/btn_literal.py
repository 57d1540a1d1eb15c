"""The BTN paper's SP-BTN as the paper states it, in JAX, for several splits side by side.

Unit-norm powers of standardised inputs; a prior of N(0, 1); parameters that start from N(0, 0.5^2); no intercept and no
weights of the components; one sample a step; the full KL term; Adam at 0.001 on batches of 128. The paper is silent on
the noise and the variances' start: the noise is learned, and standard deviations start at 0.1.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax


def features(X, X_train, dim):
    u = (X - X_train.mean(axis=0)) / np.where(X_train.std(axis=0) > 0, X_train.std(axis=0), 1)
    powers = u[..., None] ** np.arange(dim)
    return powers / np.linalg.norm(powers, axis=2, keepdims=True)


def moments(q):
    return jnp.einsum("pm,km,rm->pkr", *q["mean"]), jnp.einsum("p,k,r->pkr", *map(jnp.exp, q["log variance"]))


def train(key, phi, y, rank, mean_rank, n_steps):
    sizes, optimiser = (*phi.shape[1:], rank), optax.adam(1e-3)

    def loss(q, key):
        rows, (mean, variance) = jax.random.randint(key, (128,), 0, len(y)), moments(q)
        weights = mean + jnp.sqrt(variance) * jax.random.normal(jax.random.fold_in(key, 1), sizes)
        squares = (jnp.einsum("npk,pkr->npr", phi[rows], weights).prod(axis=1).sum(axis=1) - y[rows]) ** 2
        kl = (mean**2 + variance - 1 - jnp.log(variance)).sum()
        return (squares.mean() * jnp.exp(-q["log noise"]) + q["log noise"] + kl / len(y)) / 2

    def step(state, key):
        updates, moments = optimiser.update(jax.grad(loss)(state[0], key), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    *starts, steps = jax.random.split(key, 4)
    q = {
        "mean": [0.5 * jax.random.normal(start, (size, mean_rank)) for start, size in zip(starts, sizes, strict=True)],
        "log variance": [jnp.full(size, np.log(0.01) / 3, jnp.float32) for size in sizes],
        "log noise": jnp.zeros(()),
    }
    return moments(jax.lax.scan(step, (q, optimiser.init(q)), jax.random.split(steps, n_steps))[0][0])[0]


def predictions(splits, size, mean_rank, n_steps):
    """For each split, the predictive mean at its test rows."""
    phi = np.array([features(X, X, size) for X, *_ in splits], np.float32)
    targets = np.array([(y - y.mean()) / y.std() for _, y, *_ in splits], np.float32)
    keys = jax.random.split(jax.random.key(0), len(splits))
    means = np.array(jax.vmap(lambda *data: train(*data, size, mean_rank, n_steps))(keys, phi, targets))
    for mean, (X, y, X_test, _) in zip(means, splits, strict=True):
        yield y.mean() + y.std() * np.einsum("npk,pkr->npr", features(X_test, X, size), mean).prod(axis=1).sum(axis=1)
