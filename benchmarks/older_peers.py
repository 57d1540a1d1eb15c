"""The peers that run under Python 3.14, through `worker.call`. Each is a function from training rows to a predictor."""

from ngboost import NGBClassifier, NGBRegressor
from ngboost.distns import k_categorical


def ngboost_regressor(X, y):
    model = NGBRegressor(verbose=False, random_state=0).fit(X, y)
    return lambda X: model.pred_dist(X).dist


def ngboost_classifier(X, y):
    return NGBClassifier(k_categorical(y.max() + 1), verbose=False, random_state=0).fit(X, y).predict_proba
