"""The regressors that the default model is compared with. Each is a function from training rows to a predictor."""

import warnings

import numpy as np
import worker
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tnbayes as tb


def ours(X, y, **settings):
    return tb.BTNRegressor(random_state=0, verbose=False, **settings).fit(X, y).predict_distribution


def exact_gp(X, y):
    """An RBF kernel with a length scale per column, fitted by maximum marginal likelihood."""
    kernel = ConstantKernel() * RBF(np.full(X.shape[1], 2.0)) + WhiteKernel(0.1, (1e-8, 10))
    model = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X, y)
    return lambda X: stats.norm(*model.predict(X, return_std=True))


def ngboost(X, y):
    """With its defaults."""
    return worker.call("ngboost_regressor", X, y)


def lightgbm(X, y):
    """Up to 2,000 trees, stopped early on a tenth of the rows, whose error is then the noise."""
    import lightgbm

    X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=0)
    held = {"valid_sets": [lightgbm.Dataset(X_held, y_held)], "callbacks": [lightgbm.early_stopping(50, verbose=False)]}
    model = lightgbm.train({"objective": "l2", "verbose": -1}, lightgbm.Dataset(X, y), 2000, **held)
    noise = np.sqrt(np.mean((model.predict(X_held) - y_held) ** 2))
    return lambda X: stats.norm(model.predict(X), noise)
