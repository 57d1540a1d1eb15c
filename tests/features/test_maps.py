import numpy as np
import pytest
from scipy.interpolate import BSpline

import tnbayes as tb
from tests.helpers import assert_close, normal, rmse, table
from tnbayes.features import Categorical, FeatureMap, Fourier, GaussianBasis, Polynomial, Spline

X = np.exp(normal(3000))


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_splines_match_scipy_and_add_up_to_one(xp, degree):
    spline = Spline(14, degree=degree).fit(xp.asarray(X))
    knots, steps = spline.knots_, np.arange(1, degree + 1)
    extended = np.r_[knots[0] - np.diff(knots)[0] * steps[::-1], knots, knots[-1] + np.diff(knots)[-1] * steps]
    expected = BSpline.design_matrix(spline.standardise(X), extended, degree).toarray()
    assert_close(spline.transform(xp.asarray(X)), np.pad(expected, ((0, 0), (1, 1))))
    assert_close(spline.transform(np.linspace(-1e3, 1e3, 50)) @ spline.constant_, np.ones(50))


def test_ramps_grow_without_a_jump_and_stay_finite():
    spline, distance = Spline().fit(X), np.array([1e-9, 1, 10, 1e300])
    for edge, side, ramp in [(X.min(), -1, 0), (X.max(), 1, -1)]:
        features = spline.transform(edge + side * distance)
        assert_close(features[0], spline.transform(np.array([edge]))[0], 1e-6)
        assert np.all(np.diff(features[:, ramp]) > 0)
        assert np.abs(features).max() < 1e3


def test_few_distinct_values_get_a_knot_each():
    assert Spline(20, degree=1).fit(np.array([1.0, 2, 2, 50])).dim_ == 5


def test_a_period_is_in_the_columns_units():
    hours = np.arange(3.0, 20)
    daily = Fourier(7, period=24).fit(hours)
    assert_close(daily.transform(hours + 24), daily.transform(hours))
    assert_close(Fourier(7, relative_period=1.5).fit(hours).transform(hours), daily.transform(hours))
    day = daily.transform(np.arange(24.0))
    assert_close(day.T @ day / 24, np.eye(7))


@pytest.mark.parametrize("length_scale", [0.3, 1, 3])
def test_the_gaussian_basis_gives_the_rbf_kernel(length_scale):
    u = np.linspace(-1, 1, 60) / np.linspace(-1, 1, 60).std()
    features = GaussianBasis(int(8 + 1.2 * np.ptp(u) / length_scale), length_scale=length_scale).fit(u).transform(u)
    assert_close(features @ features.T, np.exp(-0.5 * ((u[:, None] - u) / length_scale) ** 2), 1e-3)


def test_an_unseen_category_has_its_own_indicator(xp):
    categorical = Categorical().fit(np.array([7.0, 3, 7, 10]))
    assert_close(categorical.transform(xp.asarray([3.0, 10, 5, 99, -1])), np.eye(4)[[0, 2, 3, 3, 3]])
    shrunk = Categorical(amplitude=0.5).fit(np.array([7.0, 3]))
    assert_close(shrunk.transform(xp.asarray([7.0, np.nan])), [[1, 0, 0.5, 0], [1, 0, 0, 0.5]])


def test_a_category_is_the_same_in_float32():
    codes = np.array([0.1, 0.2, 0.3])
    assert_close(Categorical().fit(codes.astype("float32").astype(float)).transform(codes), np.eye(4)[:3])
    assert_close(Categorical().fit(1e9 + np.array([0, 500])).transform(1e9 + np.array([0, 1])), np.eye(3)[[0, 2]])


def test_a_map_that_only_comes_near_a_constant_still_has_an_intercept():
    class Powers(FeatureMap):
        def basis(self, u):
            return (u[:, None] + 3) ** np.arange(1, self.dim + 1)

    x = normal(300, 1)
    y = 50 + (x[:, 0] + 3) ** 2
    assert rmse(tb.BTNRegressor(features=Powers(2), random_state=0).fit(x, y + 0.1 * normal(300)).predict(x), y) < 0.05


@pytest.mark.parametrize("feature_map", [Polynomial(25), Polynomial(9, unit_norm=False), Fourier(20), Spline(30)])
def test_pieces_match_the_basis(feature_map):
    first, coefficients, interval, t = feature_map.fit(X).pieces(X)
    local = np.einsum("na,nab->nb", np.vander(t, coefficients.shape[1], increasing=True), coefficients[interval])
    window = first[interval, None] + np.arange(coefficients.shape[2])
    assert len(first) < 300
    assert_close(local, np.take_along_axis(feature_map.transform(X), window, axis=1), 2e-10)


class Hinges(FeatureMap):
    def basis(self, u):
        return np.maximum(u[:, None] - np.linspace(-2, 1.5, self.dim), 0) + (np.arange(self.dim) == 0)


@pytest.mark.parametrize("model", [tb.BTNRegressor(), tb.BTNRegressor(inference="mean_field"), tb.KernelCPRegressor(4)])
def test_a_users_own_map_works_with_every_solver(model):
    x, y, f = table()
    assert rmse(model.set_params(features=Hinges(8), random_state=0).fit(x, y).predict(x), f) < 0.1


@pytest.mark.parametrize(
    ("feature_map", "message"),
    [
        (Polynomial(0), "dim of Polynomial"),
        (Spline(4, degree=2), "at least 5"),
        (Fourier(4, period=0), "period"),
        (Fourier(4, period=1, relative_period=2), "not both"),
        (GaussianBasis(length_scale=-1), "length_scale"),
        (Categorical(5), "3000 distinct"),
    ],
)
def test_a_bad_setting_is_named(feature_map, message):
    with pytest.raises(ValueError, match=message):
        feature_map.fit(X)
