"""The engine of ALS and Gibbs, against the dense N x dR design."""

import numpy as np
import pytest

from tests.helpers import assert_close, normal
from tnbayes.backend.threads import Workers
from tnbayes.features import Categorical, FeatureMap, Fourier, GaussianBasis, Polynomial, Spline
from tnbayes.features.base import evaluate, windows
from tnbayes.inference import design as design_module
from tnbayes.inference.design import Design, Network
from tnbayes.kernels import form


class Steps(FeatureMap):
    def basis(self, u):
        return np.stack([u > -0.3, np.abs(u), np.sin(3 * u)], axis=1)


X = normal(700, 8)
X[:, 5:] = X[:, 5:].round()
MAPS = [Spline(9), Spline(12, degree=3), Polynomial(6), Fourier(5), Steps(3), Categorical(), Spline(), GaussianBasis(7)]
MAPS = [feature_map.fit(x) for feature_map, x in zip(MAPS, X.T, strict=True)]
MAPS[1].fit(X[:60, 1])  # as in a warm start, some rows lie beyond its knots
PHI = [*(feature_map.transform(x) for feature_map, x in zip(MAPS, X.T, strict=True)), np.ones((700, 1))]
Y, WEIGHTS = normal(700), np.exp(normal(700, seed=1))


def dense_of(band):
    dim, rank, width, _ = band.shape
    dense = np.zeros((dim, rank, dim, rank))
    for i in range(dim):
        for j in range(min(width, dim - i)):
            dense[i, :, i + j], dense[i + j, :, i] = band[i, :, j], band[i, :, j].T
    return dense.reshape(dim * rank, -1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rank", "threads", "groups"), [(1, 1, 1), (5, 3, 1), (37, 1, 1), (5, 3, 3)])
def test_equations_solves_and_values(any_form, rank, threads, groups, dtype, monkeypatch):
    xp = any_form
    monkeypatch.setattr("tnbayes.kernels.gpu.normal_equations._BATCH_BYTES", 2**15)
    monkeypatch.setattr(design_module, "_WORK_PER_SHARD", 1)
    tolerance = 1e-8 if dtype == "float64" else 1e-4
    factors = [0.5 * normal(phi.shape[1], rank, seed=p) for p, phi in enumerate(PHI)]
    g = np.array([phi @ factor for phi, factor in zip(PHI, factors, strict=True)])
    y, weights, banded = xp.asarray(Y, dtype), xp.asarray(WEIGHTS, dtype), form("banded", xp)
    with Workers(threads) as workers:
        network = Network(Design(xp.asarray(X), MAPS, dtype, groups), rank, workers)
        for p, factor in enumerate(factors):
            network.set_factor(p, xp.asarray(factor))
        assert_close(network.values(), g.prod(0).sum(1), tolerance)
        assert_close(network.components(xp.arange(9))[:, :rank], g.prod(0)[:9], tolerance)
        for p, phi in enumerate(PHI):
            design = (phi[:, :, None] * np.delete(g, p, axis=0).prod(0)[:, None]).reshape(700, -1)
            matrix, side = (design.T * WEIGHTS) @ design, design.T @ (WEIGHTS * (Y - g.prod(0).sum(1)))
            prior = MAPS[p % 8].prior_precisions(np.array([0.1, 0.6])) if p < 8 else np.ones((2, 1, 1))
            prior = prior[:, None] * np.linspace(1, 2, rank)[:, None, None] * matrix.max()
            band, right = network.normal_equations(p, y, weights, prior.shape[3])
            assert_close(dense_of(getattr(band, "get", band.copy)()[:, :rank, :, :rank]), matrix, tolerance)
            assert_close(right[:, :rank].ravel(), side, tolerance)

            roots, halves, evidence = banded.factorise(band, right, xp.asarray(prior), xp.asarray(factors[p]))
            for h in range(2):
                own = dense_of(prior[h].transpose(1, 0, 2)[..., None] * np.eye(rank)[:, None])
                total, pull = matrix + own, own @ factors[p].ravel()
                solution, noise = np.linalg.solve(total, side - pull), normal(*factors[p].shape)
                draw = solution + np.linalg.solve(np.linalg.cholesky(total).T, noise.ravel())
                assert_close(banded.substitute(roots[h], halves[h] + xp.asarray(noise)).ravel(), draw, tolerance)
                twice = (side - pull) @ solution - pull @ factors[p].ravel() - np.linalg.slogdet(total)[1]
                assert_close(evidence[h], twice / 2, tolerance)


def test_a_rank_that_outgrows_the_groups_keeps_no_product_for_each_row():
    design = Design(np.c_[X, X], 2 * MAPS, float, 3)
    assert [len(design.network(rank, Workers(1)).design.groups) for rank in (64, 65)] == [3, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_draws_at_once(any_form, dtype):
    xp = any_form
    maps, x = MAPS[:4] + MAPS[5:], 2 * np.delete(X, 4, axis=1)[:50]
    features = evaluate(maps, x, float)
    factors, weights = normal(7, features.shape[2], 3, 53, dtype=dtype), normal(3, 53, dtype=dtype)
    actual = form("draws", xp).evaluate_draws(windows(maps, xp.asarray(x)), xp.asarray(factors), xp.asarray(weights))
    expected = (np.einsum("npk,pkrs->pnrs", features, factors).prod(0) * weights).sum(1)
    assert_close(actual, expected, 1e-10 if dtype == "float64" else 1e-5)
