import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import tnbayes as tb
from tests.decomposition.cases import error, observed, planted
from tests.helpers import assert_close

SCALES = np.array([1, 1e-9, 0, 1e9, 1, 3])[:, None, None, None]
TENSORS = SCALES * np.stack([planted(seed=seed, positive=seed % 2, noise=0.02 * seed) for seed in range(6)])


@pytest.mark.parametrize(
    "options",
    [{}, {"non_negative": True, "l2_reg": {2: 1e-20}}, {"mask": observed(TENSORS.shape, 0.2)}, {"init": "random"}],
)
def test_each_fit_is_what_parafac_gives_alone(xp, options):
    options = {"random_state": 0, "tol": 1e-5, **options}
    fits = tb.batched_parafac(xp.asarray(TENSORS), 2, **options)
    assert isinstance(fits.factors[0], xp.ndarray)
    assert len(fits) == 6
    assert len(set(fits.n_iter)) > 2
    for index, fit in enumerate(fits):
        own = options | ({"mask": options["mask"][index]} if "mask" in options else {})
        with tb.use_backend("numpy"):
            alone = tb.parafac(TENSORS[index], 2, n_starts=1, **own)
        assert (fit.n_iter, fit.converged) == (alone.n_iter, True)
        assert_close(np.array(fit.errors), np.array(alone.errors), 1e-6)
        assert_close(fit.to_tensor(), alone.to_tensor(), 1e-6)


def test_sgd_fits_stop_on_their_own_too():
    fits = tb.batched_parafac(TENSORS, 2, solver="sgd", random_state=0)
    assert len(set(fits.n_iter)) > 2
    assert fits.converged.all()
    assert fits.final_errors == pytest.approx(tb.batched_parafac(TENSORS, 2).final_errors, abs=2e-3)
    assert_close(fits[-1].to_tensor(), tb.parafac(TENSORS[-1], 2, solver="sgd", random_state=0).to_tensor(), 1e-6)


def test_a_large_batch_in_a_list_of_masked_arrays():
    tensors = [planted((9, 9, 9), 3, seed) for seed in range(300)]
    fits = tb.batched_parafac([np.ma.masked_array(t, ~observed(t.shape, 0.1)) for t in tensors], 3, n_jobs=2)
    assert max(error(fit, tensor) for fit, tensor in zip(fits[:], tensors, strict=True)) < 1e-5


def test_trouble_names_the_tensor():
    with pytest.warns(ConvergenceWarning, match=r"5 of 6 fits.*tensors\[0\]"):
        tb.batched_parafac(TENSORS, 2, n_iter_max=4)
    with pytest.raises(ValueError, match=r"tensors\[2\] has no observed"):
        tb.batched_parafac(TENSORS, 2, mask=SCALES > 0)
    with pytest.raises(ValueError, match="one shape"):
        tb.batched_parafac([TENSORS[0], TENSORS[0, 1:]], 2)
    for keyword in ("n_starts", "callback"):
        with pytest.raises(TypeError, match=keyword):
            tb.batched_parafac(TENSORS, 2, **{keyword: 2})
