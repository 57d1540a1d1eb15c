"""Geweke's joint-distribution test, as in `test_sampler_is_exact`, of the feature-learning chain and of probit."""

import numpy as np
import pytest
from scipy import stats

from tests.helpers import normal
from tests.inference.test_sampler_is_exact import assert_uniform
from tnbayes.backend import Stream
from tnbayes.backend.threads import Workers
from tnbayes.features import Cosine, QuantizedFourier
from tnbayes.features.candidates import Candidates
from tnbayes.inference.chain import N_LEVELS, Priors
from tnbayes.inference.noise import Targets
from tnbayes.inference.probit import LATENT_STD, ProbitNoise
from tnbayes.inference.shared_chain import SharedChain, as_complex, real_modes
from tnbayes.inference.shared_design import SharedDesign

QUANTIZED = [(QuantizedFourier, 4, {"relative_period": period}) for period in (1, 3)]
COSINES = [(Cosine, 3, {"decay": decay}) for decay in (0, 2)]


@pytest.mark.parametrize("specs", [(COSINES, COSINES), (QUANTIZED, COSINES)], ids=["real", "complex"])
def test_the_sweep_leaves_the_posterior_invariant(specs):
    """The priors' own parameters are held. `Chain` draws them, and is tested on its own."""
    random, rank, x, row_precision = np.random.default_rng(0), 2, normal(12, 2), 4 * np.exp(normal(12))
    columns = [Candidates([kind(d, **more).fit(u) for kind, d, more in own]) for own, u in zip(specs, x.T, strict=True)]
    phi = [mode for column, u in zip(columns, x.T, strict=True) for mode in column.transform(u).transpose(2, 0, 1, 3)]
    design, modes = SharedDesign(x, columns, np, np.dtype(float)), real_modes(columns)
    chain = SharedChain(design, Priors(modes, np), rank, Workers(1), random)
    chain.variance[...] = 0.5
    stds = [(m.prior_precisions(np.linspace(0, 1, N_LEVELS))[N_LEVELS // 2] / 0.5) ** -0.5 for m in modes]

    def f():
        factors = as_complex(chain.factors, 1) if design.wide.kind == "c" else chain.factors
        g = [mode @ factor[: mode.shape[2], 1:] for mode, factor in zip(phi, factors, strict=True)]
        return chain.weights[0] + (np.prod(g, axis=0) @ chain.weights[1:]).real @ chain.lambdas

    samples = []
    for _ in range(600):
        chain.weights = random.normal(0, np.sqrt([100, *chain.weight_variance]))
        chain.lambdas = random.normal(0.5, 0.5**0.5, 2)
        for m, std in enumerate(stds):
            chain.shift[m, : len(std), 1:] = std * random.normal(size=(len(std), rank))
        chain.resize(np.arange(rank), 0, random)
        y = f() + random.normal(size=12) / np.sqrt(row_precision)
        for _ in range(3):
            chain.sweep(y, row_precision, random, adapt=False)
        assert chain.network.values() == pytest.approx(f())
        sample = {
            "residual": stats.chi2.cdf(row_precision @ (y - f()) ** 2, 12),
            "weights": stats.chi2.cdf(np.sum(chain.weights[1:] ** 2 / chain.weight_variance), rank),
            "lambda": stats.norm.cdf(chain.lambdas[0], 0.5, 0.5**0.5),
            "lambdas": stats.chi2.cdf(2 * np.sum((chain.lambdas - 0.5) ** 2), 2),
        }
        for m, std in enumerate(stds):
            sample[f"shift {m}"] = stats.chi2.cdf(np.sum((chain.shift[m, : len(std), 1:] / std) ** 2), rank * len(std))
        samples.append(sample)
    assert_uniform(samples)


def test_the_latent_response_is_gaussian_and_has_its_classs_sign():
    f = 2 * LATENT_STD * normal(5000)
    signs = np.sign(f + LATENT_STD * normal(5000, seed=1))
    noise = ProbitNoise(rows := Targets(signs, *[np.ones(5000)] * 2))
    noise.update(rows, f, None, Stream((0, 0)))
    assert np.array_equal(np.sign(noise.response), signs)
    assert stats.kstest((noise.response - f) / LATENT_STD, "norm").pvalue > 1e-3


@pytest.mark.parametrize("f", [-20, 0.2, 20])
def test_a_weighted_rows_response_has_the_moments_of_an_average(f):
    noise = ProbitNoise(rows := Targets(np.ones(n := 20_000), *[np.full(n, 4.0)] * 2))
    noise.update(rows, np.full(n, f), None, Stream((0, 0)))
    one = stats.truncnorm(-f / LATENT_STD, np.inf, f, LATENT_STD)
    assert noise.response.mean() == pytest.approx(one.mean(), abs=2 * one.std() / n**0.5)
    assert noise.response.std() == pytest.approx(one.std() / 2, rel=0.05)
