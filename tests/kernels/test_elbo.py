import numpy as np
import pytest

from tests.helpers import assert_close, normal
from tnbayes.backend import Stream
from tnbayes.backend.threads import Workers
from tnbayes.kernels.cpu import elbo as fused
from tnbayes.kernels.elbo import ArraySteps, Objective, Parameters, function_moments, gradient
from tnbayes.kernels.formulas import adam_rates
from tnbayes.kernels.gpu import elbo as graph
from tnbayes.kernels.gpu import products

ROWS = np.arange(3, 14)


def make(shape, mean_rank, dtype="float64"):
    q = Parameters.zeros(shape, mean_rank, dtype)
    q.flat[:] = 0.2 * normal(len(q.flat))
    q.log_variance[...] -= 3 + np.log(shape[0] * shape[1])
    q.component_log_variance[...] -= 3 + np.log(shape[0] * shape[1])
    features = normal(40, *shape[:2]) / np.sqrt(shape[0] * shape[1])
    features[:, :, 0], prior_mean = 1, np.eye(shape[1])[[0] * shape[0]]
    arrays = features, normal(40), np.exp(normal(40, seed=1)), prior_mean, np.exp(normal(*shape[:2]))
    return q, Objective(*(array.astype(dtype) for array in arrays), 2.0, 0.05)


def loss(q, objective, noise):
    """The docstring's formula, written the obvious way."""
    (shift, variance), phi = q.dense(), objective.features[ROWS]
    weights = objective.prior_mean[:, :, None] + shift + (0 if noise is None else np.sqrt(variance) * noise)
    mu, v = np.einsum("npk,pkr->pnr", phi, weights), np.einsum("npk,pkr->pnr", phi**2, variance) * (noise is None)
    residual = objective.targets[ROWS] - q.intercept - mu.prod(0) @ q.weights
    error = residual**2 + ((mu**2 + v).prod(0) - (mu**2).prod(0)) @ q.weights**2
    precision = objective.prior_precision[:, :, None]
    kl = np.sum(precision * (shift**2 + variance) - 1 - np.log(precision * variance)) / 2 + q.weights @ q.weights / 2
    return objective.noise_precision / 2 * np.mean(objective.row_weights[ROWS] * error) + objective.kl_weight * kl


def gradient_of(q, objective, noise=None):
    out = q.like(np.zeros_like(q.flat))
    gradient(q, objective, ROWS, out, noise)
    return out.flat


@pytest.mark.parametrize("mean_rank", [None, 3])
@pytest.mark.parametrize("noise", [None, normal(3, 4, 2)], ids=["exact", "sampled"])
def test_gradients_match_finite_differences(mean_rank, noise):
    q, objective = make((3, 4, 2), mean_rank)
    steps = 1e-6 * np.eye(len(q.flat))
    up, down = ([loss(q.like(q.flat + sign * step), objective, noise) for step in steps] for sign in (1, -1))
    assert_close(gradient_of(q, objective, noise), (np.array(up) - down) / 2e-6, 1e-7)


@pytest.mark.parametrize("mean_rank", [None, 3])
def test_the_sampled_gradient_averages_to_the_exact_one(mean_rank):
    q, objective = make((3, 4, 2), mean_rank)
    samples = np.array([gradient_of(q, objective, noise) for noise in normal(3000, 3, 4, 2)])
    assert np.all(np.abs(samples.mean(0) - gradient_of(q, objective)) < 4 * samples.std(0) / np.sqrt(3000))


def test_a_tiny_variance_does_not_cancel_in_float32():
    ones = np.ones((4, 1, 1), np.float32)
    assert_close(function_moments(ones.reshape(1, 4, 1), ones, 1e-12 * ones, ones[0, 0])[1], [4e-12])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("mean_rank", [None, 1, 37])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 19, 7), (2, 5, 117), (150, 3, 3)])
def test_the_fused_steps_match_the_array_steps(shape, mean_rank, threads, dtype, monkeypatch):
    monkeypatch.setattr(fused, "_WORK_PER_THREAD", 1)
    q, objective = make(shape, mean_rank, dtype)
    q.flat[1:] *= 1 if shape[0] < 100 else 0.3
    copy, batches = q.like(q.flat.copy()), np.random.default_rng(0).integers(40, size=(3, 23))
    with Workers(threads) as workers:
        ours, oracle = fused.FusedSteps(q, shape, 23, workers), ArraySteps(copy)
        ours.slowness[:] = oracle.slowness[:] = np.arange(len(q.flat)) % 3
        for rates in (adam_rates(1e-4, 0, 3), adam_rates(1e-4, 3, 3)):
            assert ours(objective, batches, rates) == pytest.approx(oracle(objective, batches, rates), rel=1e-3)
    for actual, expected in zip((*ours._gradient, q.flat), (*oracle._gradient, copy.flat), strict=True):
        assert_close(actual, expected, 2e-3 if dtype == "float32" else None)


@pytest.mark.parametrize(
    ("shape", "mean_rank", "batch_size", "dtype"),
    [
        ((1, 1, 1), 1, 1, "float64"),
        ((3, 19, 7), None, 70, "float64"),
        ((2, 5, 300), 37, 70, "float32"),
        ((30, 3, 3), 2, 23, "float64"),
    ],
)
def test_the_graph_matches_the_array_steps(gpu, shape, mean_rank, batch_size, dtype, monkeypatch):
    monkeypatch.setattr(graph, "_ROW_BLOCKS", 33)
    monkeypatch.setattr(products, "_LARGE", 10**5)
    q, objective = make(shape, mean_rank, dtype)
    copy, batches = q.like(gpu.asarray(q.flat)), np.random.default_rng(0).integers(40, size=(3, batch_size))
    ours, oracle = graph.FusedSteps(copy, shape, batch_size, None), ArraySteps(q)
    oracle.added_gradient[:] = 0.01 * normal(len(q.flat), seed=1)
    oracle.slowness[:] = np.arange(len(q.flat)) % 3
    ours.moments[...] = gpu.asarray(oracle.moments)
    moved = Objective(*map(gpu.asarray, objective[:5]), *objective[5:])
    for rates in (adam_rates(1e-4, 0, 3), adam_rates(1e-4, 3, 3)):
        assert float(ours(moved, batches, rates)) == pytest.approx(oracle(objective, batches, rates), rel=1e-3)
    gradients = (q.like(steps.moments[0]) for steps in (ours, oracle))  # their running means
    for actual, expected in [*zip(*gradients, strict=True), (copy.flat, q.flat)]:
        assert_close(actual, expected, 2e-3 if dtype == "float32" else None)


@pytest.mark.parametrize("stream", [None, Stream.from_seed(0)], ids=["exact", "sampled"])
def test_devices_agree(xp, stream):
    q, objective = make((3, 4, 2), 3)
    copy, batches, rates = q.like(xp.asarray(q.flat.copy())), np.arange(40).reshape(4, 10), adam_rates(0.01, 0, 4)
    ArraySteps(copy, stream)(Objective(*map(xp.asarray, objective[:5]), *objective[5:]), batches, rates)
    ArraySteps(q, stream)(objective, batches, rates)
    assert_close(copy.flat, q.flat)
