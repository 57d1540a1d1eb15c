import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning

import tnbayes as tb
from tests.decomposition.cases import P, X, error, observed, planted
from tests.helpers import assert_close, normal

GRID = np.linspace(0, 1, 30)[:, None]
PEAKS = np.exp(-(((GRID - [0.3, 0.6]) / 0.12) ** 2))
SPECTRA = tb.CPTensor((None, [np.abs(normal(8, 2)) * [[1, 0], [0, 1], *[[1, 1]] * 6], PEAKS, np.abs(normal(5, 2))]))
NOISY = SPECTRA.to_tensor() + 0.1 * normal(8, 30, 5)


def is_unimodal(factor):
    steps = np.diff(tb.to_numpy(factor), axis=0)
    return not (np.maximum.accumulate(steps < 0) & (steps > 0)).any()


@pytest.mark.parametrize("init", ["svd", "random"])
def test_non_negative_fits_neither_die_nor_stop_early(init):
    for seed in range(40):
        cp = tb.non_negative_parafac(planted(seed=seed, positive=True), 2, init=init, random_state=seed)
        assert cp.errors[-1] < 1e-4
        assert min(factor.min() for factor in cp.factors) >= 0


def test_a_dead_component_is_revived(xp):
    start = tb.random_cp(P.shape, 2, random_state=0)
    start.factors[0][:, 1] = start.factors[1][:, 1] = 0
    assert tb.non_negative_parafac(xp.asarray(P), 2, init=start, random_state=0).errors[-1] < 1e-5


def test_a_non_negative_mode_is_scipys_solution():
    tensor, cp = normal(6, 7, 8), tb.random_cp((6, 7, 8), 3, random_state=0, normalise_factors=False)
    tensor += cp.to_tensor()
    expected = [nnls(tb.khatri_rao(cp.factors[1:]), row)[0] for row in tb.unfold(tensor, 0)]
    assert np.min(expected) == 0
    assert_close(tb.project(cp, tensor, 0, non_negative=True), np.array(expected), 1e-5)


def test_only_the_named_modes_are_constrained():
    tensor = tb.cp_to_tensor((None, [normal(6, 2), np.abs(normal(7, 2)), np.abs(normal(8, 2))]))
    cp = tb.parafac(tensor, 2, non_negative={1: True, -1: True, 0: False})
    assert cp.errors[-1] < 1e-6
    assert [factor.min() >= 0 for factor in cp.factors] == [False, True, True]


@pytest.mark.parametrize("mask", [None, observed(NOISY.shape, 0.3)])
@pytest.mark.parametrize("n_iter_max", [1, 7, 30])
def test_constraints_combine_and_hold_whenever_the_fit_stops(xp, mask, n_iter_max):
    options = {"non_negative": True, "unimodal": [1], "smoothness": {1: 0.2}, "l1_reg": {0: 0.02}, "simplex": [1, 2]}
    cp = tb.parafac(xp.asarray(NOISY), 2, mask=mask, n_iter_max=n_iter_max, tol=0, random_state=0, **options)
    assert all(factor.min() >= 0 for factor in cp.factors)
    assert is_unimodal(cp.factors[1])
    assert_close(cp.factors[1].sum(axis=0) + cp.factors[2].sum(axis=0), np.full(2, 2.0))
    assert cp.errors[-1] == pytest.approx(error(cp, NOISY, 1 if mask is None else mask), rel=1e-8)
    assert n_iter_max < 30 or tb.factor_match_score(cp, SPECTRA) > 0.9


def test_unimodality_brings_a_noisy_fit_nearer_the_truth():
    free, shaped = (tb.parafac(NOISY, 2, non_negative=[0, 2], unimodal=modes) for modes in ([], [1]))
    assert not is_unimodal(free.factors[1])
    assert is_unimodal(shaped.factors[1])
    assert error(shaped, SPECTRA.to_tensor()) < error(free, SPECTRA.to_tensor())


@pytest.mark.parametrize("normalize_factors", [False, True])
def test_with_every_mode_on_the_simplex_the_weights_are_a_mixtures(normalize_factors):
    cp = tb.parafac(P / P.sum(), 2, simplex=True, normalize_factors=normalize_factors)
    assert_close(np.array([factor.sum(axis=0) for factor in cp.factors]), np.ones((3, 2)))
    assert cp.weights.sum() == pytest.approx(1)
    assert error(cp, P / P.sum()) < 1e-5


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_penalties_reach_the_minimum_of_the_stated_objective_in_any_units(scale):
    def objective(factors):
        weights, (_, u, v) = tb.cp_normalize((None, factors))
        weights = weights / np.linalg.norm(NOISY)
        rough, mass = (np.diff(u, axis=0) ** 2).sum(axis=0), np.abs(v).sum(axis=0) / np.sqrt(len(v))
        return error((np.ones(2), factors), NOISY) ** 2 + 0.5 * weights**2 @ rough + 2 * 0.05 * weights @ mass

    cp = tb.parafac(scale * NOISY, 2, smoothness={1: 0.5}, l1_reg={2: 0.05}, tol=1e-13)
    factors = [factor / scale ** (1 / 3) for factor in cp.factors]
    for factor in factors:
        for index in np.ndindex(factor.shape):
            least = objective(factors)
            for step in (1e-4, -2e-4):
                factor[index] += step
                assert objective(factors) > least - 1e-13
            factor[index] += 1e-4


def test_l1_gives_exact_zeros_where_the_truth_has_them():
    cp = tb.parafac(NOISY, 2, l1_reg={0: 0.05})
    _, order = tb.factor_match_score(SPECTRA, cp, return_permutation=True)
    assert not cp.factors[0][:, order][SPECTRA.factors[0] == 0].any()
    assert (cp.factors[0] != 0).sum() >= 10


def test_smoothness_fills_in_a_missing_slice():
    tensor = SPECTRA.to_tensor()
    tensor[:, 12] = np.nan
    model = tb.parafac(tensor, 2, smoothness={1: 0.01}).to_tensor()
    assert_close(model[:, 12], (tensor[:, 11] + tensor[:, 13]) / 2, 0.02)


@pytest.mark.parametrize("options", [{"l1_reg": 10}, {"l2_reg": 1e4}, {"non_negative": True}])
def test_a_model_of_zeros_is_no_success(options):
    with pytest.warns(ConvergenceWarning, match="zero"):
        assert not tb.parafac(-np.abs(X), 2, **options).converged


def test_a_component_that_dwindles_or_repeats_another_is_revived(xp):
    for seed in range(30 if xp is np else 5):
        generator = np.random.default_rng(seed)
        blocks = tb.cp_to_tensor((None, [np.eye(3)[generator.permutation(np.arange(9) % 3)] for _ in range(3)]))
        assert tb.non_negative_parafac(blocks, 3, random_state=seed).errors[-1] < 1e-5
