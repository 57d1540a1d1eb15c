"""The engine of the feature-learning model, against its dense design."""

import numpy as np
import pytest

from tests.helpers import assert_close, normal
from tnbayes.backend import memory
from tnbayes.backend.threads import Workers
from tnbayes.features import Cosine, Polynomial, QuantizedFourier, Spline
from tnbayes.features.candidates import Candidates
from tnbayes.inference import shared_design
from tnbayes.inference.shared_design import SharedDesign, SharedNetwork
from tnbayes.inference.shared_values import shared_values

N = 900
X, Y, WEIGHTS, LAMBDAS = normal(N, 3), normal(N), np.exp(normal(N, seed=1)), np.array([0.7, -1.2, 0.0])
X[:, 2] = X[:, 2].round()
REAL = [Polynomial(5), Spline(5), Polynomial(5, unit_norm=False)]
COSINES = [Cosine(4, decay=decay) for decay in (0, 1, 2)]
QUANTIZED = [QuantizedFourier(8, relative_period=period) for period in (2, 3, 50)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rank", "threads"), [(1, 1), (5, 3), (37, 1)])
@pytest.mark.parametrize("specs", [(REAL, COSINES, REAL), (QUANTIZED, REAL, QUANTIZED)], ids=["real", "complex"])
def test_equations_and_values(xp, specs, rank, threads, dtype, monkeypatch):
    monkeypatch.setattr(shared_design, "_WORK_PER_SHARD", 1)
    monkeypatch.setattr("tnbayes.features.candidates._MOST_POINTS", 100)
    monkeypatch.setitem(memory._BLOCK_VALUES, "numpy", 2**13)
    columns = [Candidates([type(s)(**s.get_params()).fit(x) for s in own]) for own, x in zip(specs, X.T, strict=True)]
    design, tolerance = SharedDesign(X, columns, xp, dtype), 1e-8 if dtype == "float64" else 2e-4
    assert design.rows.order.tolist() == [8, 8, 1, 1]
    phi = [mode for column, x in zip(columns, X.T, strict=True) for mode in column.transform(x).transpose(2, 0, 1, 3)]
    phi.append(np.ones((N, 3, 1)))
    factors = [0.5 * normal(mode.shape[2], rank, seed=m, dtype=design.wide) for m, mode in enumerate(phi)]
    g = np.array([mode @ factor for mode, factor in zip(phi, factors, strict=True)])
    with Workers(threads) as workers:
        network = SharedNetwork(design, rank, workers)
        network.set_lambdas(xp.asarray(LAMBDAS))
        for m, factor in enumerate(factors):
            network.set_factor(m, xp.asarray(factor))
        assert_close(network.candidate_values(xp.asarray(factors[-1][0])), g.prod(0).sum(2), tolerance)
        for m, mode in enumerate(phi):
            rows = (mode.transpose(0, 2, 1) * LAMBDAS) @ np.delete(g, m, axis=0).prod(0)
            rows = rows.reshape(N, -1).view(float)
            matrix, right = network.gram(m, xp.asarray(Y, dtype), xp.asarray(WEIGHTS, dtype))
            assert_close(matrix, (rows.T * WEIGHTS) @ rows, tolerance)
            assert_close(right, (WEIGHTS * Y) @ rows, tolerance)

    stacked = np.array([np.pad(factor, ((0, 5 - len(factor)), (0, 0))) for factor in factors[:-1]])
    draws = (xp.asarray(np.stack([part, 0 * part], axis=-1)) for part in (LAMBDAS, np.ones(rank), stacked))
    assert_close(shared_values(columns, xp.asarray(X), *draws), np.c_[g[:-1].prod(0).sum(2).real @ LAMBDAS, 0 * Y])
