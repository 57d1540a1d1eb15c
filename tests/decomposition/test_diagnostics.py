import numpy as np
import pytest
from scipy.sparse import coo_array
from tensorly.datasets import load_kinetic

import tnbayes as tb
from tests.decomposition.cases import P, X, observed, planted
from tests.helpers import assert_close, normal


def model(shape=(6, 7, 8), rank=3, dtype=float):
    return tb.CPTensor((1 + np.arange(rank), [normal(n, rank, seed=m, dtype=dtype) for m, n in enumerate(shape)]))


def test_the_match_score_ignores_order_signs_and_scaling():
    cp, order = model(), [2, 0, 1]
    other = (
        cp.weights[order],
        [factor[:, order] * scale for factor, scale in zip(cp.factors, (-2, 0.25, -2), strict=True)],
    )
    score, permutation = tb.factor_match_score(other, cp, return_permutation=True)
    assert (score, permutation.tolist()) == (pytest.approx(1), order)
    assert tb.factor_match_score(cp, 2 * cp) == pytest.approx(0.5)
    assert tb.factor_match_score(cp, 2 * cp, consider_weights=False) == pytest.approx(1)
    assert tb.factor_match_score((None, [[[1], [0]], [[1]]]), (None, [[[0.6], [0.8]], [[1]]])) == pytest.approx(0.6)


def test_the_match_score_skips_modes_missing_rows_and_spare_components():
    cp, holes = model(), X.copy()
    assert tb.factor_match_score(cp, model((9, 7, 8)), skip_mode=0) == pytest.approx(1)
    assert tb.factor_match_score(cp + model(rank=1), cp, return_permutation=True)[1].tolist() == [0, 1, 2, -1]
    holes[2] = np.nan
    with pytest.warns(UserWarning, match="missing"):
        assert tb.factor_match_score(tb.parafac(holes, 2), tb.parafac(X, 2)) == pytest.approx(1, abs=1e-5)
    with pytest.raises(ValueError, match="same shape"):
        tb.factor_match_score(cp, model((9, 7, 8)))


@pytest.mark.parametrize(("shape", "dtype"), [((6, 7, 8), float), ((5, 2, 4, 6), float), ((6, 7, 8), complex)])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_core_consistency_is_that_of_the_least_squares_core(xp, shape, dtype, missing):
    cp, seen = model(shape, dtype=dtype), observed(shape, missing)
    tensor = (cp.to_tensor() + 3 * normal(*shape)) * observed(shape, 0.2, seed=1)
    weights, factors = tb.cp_normalize(cp)
    design = tb.kronecker([factor * weights ** (1 / len(shape)) for factor in factors])[seen.ravel()]
    change = np.linalg.lstsq(design, (tensor - cp.to_tensor())[seen])[0]
    expected, holes = 100 * (1 - np.linalg.norm(change) ** 2 / 3), np.where(seen, tensor, np.nan)
    assert tb.core_consistency(cp, xp.asarray(holes)) == pytest.approx(expected, abs=0.01)
    assert tb.core_consistency(1e-9 * cp, coo_array(1e-9 * holes)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("mode", [0, 1, -1])
def test_project_recovers_new_rows_from_their_observed_cells(xp, mode):
    cp, rows = model(), normal(4, 3, seed=7)
    factors = list(cp.factors)
    factors[mode] = rows
    tensor = tb.cp_to_tensor((cp.weights, factors))
    seen = observed(tensor.shape, 0.4)
    assert_close(tb.project(cp, xp.asarray(np.where(seen, tensor, np.nan)), mode), rows, 1e-9)
    assert_close(tb.project(cp, xp.asarray(tensor.take(1, mode)), mode, mask=seen.take(1, mode)), rows[1], 1e-9)


def test_project_gives_nan_for_a_missing_slice_and_names_a_wrong_shape():
    cp, tensor = tb.parafac(X, 2), X.copy()
    tensor[3] = np.nan
    with pytest.warns(UserWarning, match="missing"):
        assert np.isnan(tb.project(cp, tensor)).any(axis=1).tolist() == [False, False, False, True, False, False]
    assert_close(tb.project(cp, coo_array(X)), cp.factors[0], 1e-6)
    with pytest.raises(ValueError, match="new_tensor"):
        tb.project(cp, X[:, 1:])


@pytest.mark.parametrize(("noise", "convert"), [(0, np.asarray), (0.2, np.asarray), (0.2, coo_array)])
def test_select_rank_finds_a_planted_rank(noise, convert):
    tensor = planted((12, 13, 14), 3, noise=noise) * (np.arange(14) % 3 > 0)
    tensor[~observed(tensor.shape, 0.2)] = np.nan
    found = tb.select_rank(convert(tensor), [4, 1, 2, 3], random_state=0, n_starts=3, n_iter_max=300)
    assert (found.best_rank, list(found.models)) == (3, [1, 2, 3, 4])
    row = found.table[2]
    assert row["error"] == found.models[3].errors[-1]
    assert row["held_out_error"] == pytest.approx(row["error"], rel=0.25, abs=1e-6)
    assert (row["converged"], row["degenerate"], row["agreement"] > 0.99, row["core_consistency"] > 99) == (1, 0, 1, 1)
    assert repr(found).splitlines()[0].split() == list(row)


def test_select_rank_is_not_lured_by_an_artefact_that_no_rank_fits():
    grid = np.linspace(0, 1, 30)
    peaks = [np.exp(-(((grid[:, None] - centres) / 0.15) ** 2)) for centres in ([0.3, 0.6], [0.7, 0.4])]
    ridge = 0.2 * (np.abs(grid[:, None] - grid) < 0.02)  # like the scatter in a fluorescence spectrum
    tensor = tb.cp_to_tensor((None, [np.abs(normal(5, 2)), *peaks])) + ridge
    assert tb.select_rank(tensor, range(1, 5), random_state=0, n_iter_max=300).best_rank == 2


def test_select_rank_is_not_put_off_by_collinear_components():
    data = load_kinetic()
    tensor = np.ma.masked_array(data.tensor, data.missing_values_position)[::3, :, :, ::3]
    found = tb.select_rank(tensor, [1, 2], non_negative=True, random_state=0)
    assert (found.best_rank, found.table[1]["core_consistency"] < 90) == (2, True)


@pytest.mark.parametrize("convert", [np.asarray, coo_array])
def test_select_rank_runs_on_the_device(xp, convert):
    assert tb.select_rank(convert(X), [1, 2], n_starts=2, random_state=0).best_rank == 2


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"ranks": 3}, TypeError, "range"),
        ({"ranks": []}, ValueError, "empty"),
        ({"ranks": [1.5]}, TypeError, "ranks"),
        ({"holdout": 10}, ValueError, "holdout"),
        ({"holdout": 0.001}, ValueError, "too few"),
        ({"solver": "sgd", "loss": "poisson"}, ValueError, "gaussian"),
        ({"rank": 2}, TypeError, "rank"),
    ],
)
def test_select_rank_names_bad_input(options, kind, message):
    with pytest.raises(kind, match=message):
        tb.select_rank(P, **{"ranks": [1, 2], **options})


@pytest.mark.parametrize("key", ["mask", "weights"])
@pytest.mark.parametrize("mode", range(3))
def test_a_mask_broadcasts_against_a_single_slice(key, mode):
    cp, is_seen = tb.random_cp((6, 6, 6), 2, random_state=0), np.arange(6) < 4
    for mask in (is_seen, is_seen[:, None]):
        cells = np.where(mask, cp.to_tensor().take(0, axis=mode), -999)
        assert tb.project(cp, cells, mode, **{key: mask}) == pytest.approx(cp.factors[mode][0])


def test_projecting_nothing_gives_nan_and_options_that_cannot_hold_are_refused():
    cp = tb.random_cp((4, 5, 6), 2, random_state=0)
    assert np.isnan(tb.project(cp, np.full((5, 6), np.nan))).tolist() == [True, True]
    for key in ("simplex", "return_errors"):
        with pytest.raises(TypeError, match=key):
            tb.project(cp, cp.to_tensor(), **{key: True})


def test_select_rank_goes_on_without_a_core_that_does_not_fit(monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr("tnbayes.decomposition.diagnostics.require_memory", refuse)
    selection = tb.select_rank(tb.random_cp((6, 7, 8), 2, full=True, random_state=0), [1, 2], random_state=0)
    assert selection.best_rank == 2
