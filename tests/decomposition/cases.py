import numpy as np

import tnbayes as tb


def planted(shape=(6, 7, 8), rank=2, seed=0, *, positive=False, noise=0.0):
    """A dense tensor of known rank, plus noise that is a share of its standard deviation."""
    generator = np.random.default_rng([seed, *shape])
    draw = generator.random if positive else generator.standard_normal
    tensor = tb.cp_to_tensor((None, [draw((size, rank)) for size in shape]))
    return tensor + noise * tensor.std() * generator.standard_normal(shape)


def observed(shape, missing, seed=0):
    return np.random.default_rng([seed, 1]).random(shape) >= missing


def error(cp, tensor, weights=1.0):
    """The relative error of the cells that are not NaN, in float64."""
    model = tb.cp_to_tensor((tb.to_numpy(cp[0]) * np.float64(1), [tb.to_numpy(f) * np.float64(1) for f in cp[1]]))
    tensor = tensor * np.float64(1)
    return np.sqrt(np.nansum(weights * np.abs(model - tensor) ** 2) / np.nansum(weights * np.abs(tensor) ** 2))


def slow_als(tensor, weights, factors, n_sweeps, l2_reg=0.0, modes=None):
    """Weighted ALS by the book: one least-squares problem for each row."""
    factors = [factor.copy() for factor in factors]
    ridge = np.sqrt(l2_reg) * np.eye(factors[0].shape[1])
    for mode in list(modes or range(tensor.ndim)) * n_sweeps:
        design = tb.khatri_rao(factors, skip_matrix=mode)
        for i, (x, root) in enumerate(zip(tb.unfold(tensor, mode), tb.unfold(np.sqrt(weights), mode), strict=True)):
            factors[mode][i] = np.linalg.lstsq(np.r_[root[:, None] * design, ridge], np.r_[root * x, 0 * ridge[0]])[0]
    return tb.cp_to_tensor((None, factors))


X, P = planted(), planted(positive=True)
