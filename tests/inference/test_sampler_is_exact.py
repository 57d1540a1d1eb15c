"""Geweke's joint-distribution test, in independent replicates.

Draw parameters from the prior and data from the model, then run the shipped steps. If they leave the posterior
invariant, the new parameters and the data still have that joint distribution, so each statistic below is uniform.
"""

import numpy as np
import pytest
from scipy import stats

import tnbayes as tb
from tests.helpers import assert_close, normal
from tnbayes.backend import Stream
from tnbayes.backend.threads import Workers
from tnbayes.features import Categorical, Polynomial, Spline
from tnbayes.inference import chain as chain_module
from tnbayes.inference import noise as noise_module
from tnbayes.inference import varying_noise
from tnbayes.inference.chain import N_LEVELS, Chain, Priors
from tnbayes.inference.design import Design
from tnbayes.inference.mixture_noise import MixtureNoise
from tnbayes.inference.noise import ConstantNoise, Targets
from tnbayes.inference.varying_noise import TAIL_SCALES, VaryingNoise, wild_density
from tnbayes.likelihoods import StudentT

REPLICATES, SWEEPS = 1500, 4


def dense_precision(feature_map, level):
    band = feature_map.prior_precisions(np.linspace(0, 1, N_LEVELS))[np.clip(level, 0, N_LEVELS - 1)]
    upper = sum(np.diag(band[: len(band) - j, j], j) for j in range(band.shape[1]))
    return upper + np.triu(upper, 1).T


def smoothed_cdf(index, probabilities, random):
    """Uniform, if the index has those probabilities."""
    return probabilities[:index].sum() + random.random() * probabilities[index]


def assert_uniform(samples):
    p_values = {name: stats.kstest([s[name] for s in samples], "uniform").pvalue for name in samples[0]}
    assert min(p_values.values()) > 1e-3 / len(p_values), p_values


def test_the_sweep_leaves_the_posterior_invariant():
    random, rank, x = np.random.default_rng(0), 2, normal(12, 3)
    x[:, 2] = x[:, 2] > 0
    specs = Spline(7, degree=1), Polynomial(3), Categorical()
    maps = [spec.fit(column) for spec, column in zip(specs, x.T, strict=True)]
    phi = [feature_map.transform(column) for feature_map, column in zip(maps, x.T, strict=True)]
    precisions = [[dense_precision(m, level) for level in range(N_LEVELS)] for m in maps]
    offsets, row_precision = np.arange(-6, 7), np.exp(normal(12))
    offset_prior = stats.norm.pdf(offsets / 3) / stats.norm.pdf(offsets / 3).sum()
    chain = Chain(Design(x, maps, np.dtype(float)), Priors(maps, np), rank, Workers(1), random)

    def precision(p, r):
        return precisions[p][np.clip(chain.level[p, 0] + chain.offset[p, r], 0, N_LEVELS - 1)] / chain.variance[p, r]

    def f():
        products = np.prod([phi[p] @ chain.factors[p, : maps[p].dim_, 1:] for p in range(3)], axis=0)
        return chain.weights[0] + products @ chain.weights[1:]

    samples = []
    for _ in range(REPLICATES):
        chain.column_scale, chain.weight_scale = random.gamma(0.5, 1 / 3, (3, 1)), random.gamma(0.5, 1, 1)
        chain.variance = chain.column_scale / random.exponential(size=(3, rank))
        chain.weight_variance = chain.weight_scale / random.exponential(size=rank)
        chain.level, chain.offset = (
            random.integers(N_LEVELS, size=(3, 1)),
            random.choice(offsets, (3, rank), p=offset_prior),
        )
        chain.weights = random.normal(0, np.sqrt([chain_module._INTERCEPT_VARIANCE, *chain.weight_variance]))
        for p, r in np.ndindex(3, rank):
            root = np.linalg.cholesky(precision(p, r))
            chain.shift[p, : len(root), 1 + r] = np.linalg.solve(root.T, random.normal(size=len(root)))
        chain.resize(np.arange(rank), 0, random)
        y = f() + random.normal(size=12) / np.sqrt(row_precision)
        for _ in range(SWEEPS):
            chain.sweep(y, row_precision, random)
        sample = {
            "residual": stats.chi2.cdf(row_precision @ (y - f()) ** 2, 12),
            "intercept": stats.norm.cdf(chain.weights[0] / 10),
            "weights": stats.chi2.cdf(np.sum(chain.weights[1:] ** 2 / chain.weight_variance), rank),
            "weight variance": np.exp(-chain.weight_scale[0] / chain.weight_variance[0]),
            "weight scale": stats.gamma.cdf(chain.weight_scale[0], 0.5),
        }
        for p in range(3):
            shift = chain.shift[p, : maps[p].dim_, 1]
            sample[f"shift {p}"] = stats.chi2.cdf(shift @ precision(p, 0) @ shift, len(shift))
            sample[f"variance {p}"] = np.exp(-chain.column_scale[p, 0] / chain.variance[p, 0])
            sample[f"scale {p}"] = stats.gamma.cdf(3 * chain.column_scale[p, 0], 0.5)
            sample[f"level {p}"] = (chain.level[p, 0] + random.random()) / N_LEVELS
            sample[f"offset {p}"] = smoothed_cdf(chain.offset[p, 0] + 6, offset_prior, random)
        samples.append(sample)
    assert_uniform(samples)


@pytest.mark.slow
def test_the_noise_steps_leave_the_posterior_invariant(monkeypatch):
    for module in (noise_module, varying_noise):
        monkeypatch.setattr(module, "RATE", 1.0)  # the shipped prior is too vague to draw from
    monkeypatch.setattr(varying_noise, "_WILD_ODDS", 8.0)
    random, tails, stiffness = np.random.default_rng(0), varying_noise._TAIL_WEIGHTS, varying_noise._STIFFNESS
    bins, ones, samples = random.integers(8, size=(2, 30)).astype(np.uint8), np.ones(30), []
    student = StudentT(3)._mixture()
    for replicate in range(REPLICATES):
        concentration, tail, share = random.choice(stiffness, (2, 1)), random.choice(tails), random.beta(1, 8)
        base, factors = random.gamma(0.5), random.gamma(concentration, 1 / concentration, (2, 8))
        precision = base * factors[0, bins[0]] * factors[1, bins[1]]
        tame = random.choice(TAIL_SCALES, 30, p=tail) * random.normal(size=30) / np.sqrt(precision)
        y = np.where(random.random(30) < share, 3 * random.standard_cauchy(30), tame)
        rows = Targets(y, ones, ones, bins, wild_density(y, True))
        varying, constant = VaryingNoise(rows, 2, 0), ConstantNoise(rows)
        chosen, heavy = MixtureNoise(rows, student), random.standard_t(3, 30) / np.sqrt(base)
        chosen.variance = 1 / base
        varying.base, varying.factors = base, factors
        varying.tail, varying.wild_share = tail, share
        for step in range(SWEEPS):
            varying.update(rows, 0, y, Stream((replicate, 0), step=step))
            chosen.update(rows, 0, heavy, Stream((replicate, 2), step=step))
        constant.update(rows, 0, gaussian := random.normal(size=30) / np.sqrt(base), Stream((replicate, 1)))
        assert_close(
            precision := varying.precision(rows),
            varying.base * varying.factors[0, bins[0]] * varying.factors[1, bins[1]],
        )
        tame_cdf = varying.tail @ stats.norm.cdf(abs(y[0]) * precision[0] ** 0.5 / TAIL_SCALES)
        samples.append(
            {
                "base": stats.gamma.cdf(varying.base, 0.5),
                "factor": stats.gamma.cdf(varying.factors[1, 0] * stiffness, stiffness).mean(),
                "tail": (np.argmin(np.abs(tails - varying.tail).sum(axis=1)) + random.random()) / len(tails),
                "wild share": stats.beta.cdf(varying.wild_share, 1, 8),
                "target": 2 * (tame_cdf + varying.wild_share * (stats.cauchy.cdf(abs(y[0]) / 3) - tame_cdf)) - 1,
                "mixture": stats.gamma.cdf(1 / chosen.variance, 0.5),
                "mixture's residual": stats.f.cdf(heavy[0] ** 2 / chosen.variance, 1, 3),
                "mixture's precision": stats.gamma.cdf(chosen.row_precision[0] * heavy[0] ** 2 / 2, 0.5),
                "constant": stats.gamma.cdf(1 / constant.variance, 0.5),
                "constant's residual": stats.chi2.cdf(gaussian @ gaussian / constant.variance, 30),
            }
        )
    assert_uniform(samples)


def test_one_column_gives_the_exact_gaussian_posterior(xp, monkeypatch):
    """With one column and the weights held, the model is linear, and every sweep is an independent exact draw."""
    random, x = np.random.default_rng(0), normal(25, 1)
    y, spline, row_precision = np.sin(2 * x[:, 0]), Spline(8).fit(x[:, 0]), np.exp(3 + normal(25))
    chain = Chain(Design(xp.asarray(x), [spline], np.dtype(float)), Priors([spline], xp), 2, Workers(1), random)
    weights, phi = np.array([0.3, 1.5, -0.7]), spline.transform(x[:, 0])
    chain.weights = xp.asarray(weights)
    chain.resize(np.arange(2), 0, random)
    monkeypatch.setattr(chain, "_draw_weights", lambda *_: None)
    draws = []
    for _ in range(2000 if xp is np else 400):
        chain.sweep(xp.asarray(y), xp.asarray(row_precision), random, adapt=False)
        draws.append(tb.to_numpy(chain.factors[0] @ chain.weights) - weights.sum() * spline.constant_)

    prior = dense_precision(spline, int(chain.level[0, 0])) / (weights[1:] ** 2 @ tb.to_numpy(chain.variance[0]))
    precision = prior + (phi.T * row_precision) @ phi
    mean = np.linalg.solve(precision, phi.T @ (row_precision * (y - weights.sum())))
    white = (np.array(draws) - mean) @ np.linalg.cholesky(precision)
    assert np.abs(white.mean(axis=0)).max() < 4 / np.sqrt(len(draws))
    assert np.cov(white.T) == pytest.approx(np.eye(8), abs=5 / np.sqrt(len(draws)))
