"""The calibration of `ResampledClassifier` to the population's prevalence."""

import pytest
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier

import rose_py as rp
from rose_py.sklearn import ResampledClassifier
from tests.support import make_table
from validation.tables import make_shifted_normals

X = make_table()[["a", "b"]]
Y = make_table()["y"]


@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()])
def test_sigmoid_corrects_shrunken_slopes(estimator):
    x = make_shifted_normals(20_000, 1000, 10, 1.5, 0)
    x_test = make_shifted_normals(60_000, 3000, 10, 1.5, 1)
    y = x.pop("y").map({0: "good", 1: "bad"})
    y_test = x_test.pop("y")
    model = ResampledClassifier(estimator).fit(x, y)
    p = model.predict_proba(x_test)[:, 0]
    assert model.classes_.tolist() == ["bad", "good"]
    assert rp.roc_accuracy(y_test, p).calibration_slope == pytest.approx(1, abs=0.1)
    assert p.mean() == pytest.approx(0.05, rel=0.05)


def test_prior_calibration_matches_closed_form():
    sampler = RandomUnderSampler(random_state=0)
    model = ResampledClassifier(LogisticRegression(), sampler, calibration="prior").fit(X, Y)
    uncorrected = model.estimator_.predict_proba(X)[:, 1]
    expected = rp.correct_probabilities(uncorrected, sample_prevalence=0.5, prevalence=0.2)
    assert_allclose(model.predict_proba(X)[:, 1], expected)
    assert_array_equal(model.predict(X), expected > 0.5)
    with pytest.raises(ValueError, match="needs predict_proba"):
        ResampledClassifier(RidgeClassifier(), calibration="prior").fit(X, Y)


def test_probabilities_of_0_and_1_do_not_dominate_sigmoid():
    x = make_shifted_normals(3000, 300, 4, 2, 0)
    x_test = make_shifted_normals(10_000, 1000, 4, 2, 1)
    y = x.pop("y")
    y_test = x_test.pop("y")
    p = ResampledClassifier(KNeighborsClassifier()).fit(x, y).predict_proba(x_test)[:, 1]
    assert y_test[p == p.max()].mean() == pytest.approx(p.max(), rel=0.15)


def test_calibration_never_reverses_ranking():
    for seed in range(10):  # on noise, about half of the out-of-fold slopes are negative
        data = make_shifted_normals(200, 6, 4, 0, seed)
        x = data.drop(columns="y")
        model = ResampledClassifier(LogisticRegression()).fit(x, data["y"])
        p = model.predict_proba(x)[:, 1]
        assert_array_equal(p.argsort(), model.estimator_.decision_function(x).argsort())
        assert p.mean() == pytest.approx(0.03, abs=0.015)


def test_prior_calibration_does_not_inflate_overfitted_forest():
    data = make_shifted_normals(1000, 50, 4, 1, seed=0)
    x = data.drop(columns="y")
    forest = RandomForestClassifier(10, random_state=0)
    unweighted, balanced = (
        ResampledClassifier(estimator, calibration="prior").fit(x, data["y"]).predict_proba(x + 0.1)
        for estimator in (forest, clone(forest).set_params(class_weight={0: 1, 1: 1}))
    )
    assert balanced[:, 1].mean() <= 1.1 * unweighted[:, 1].mean()


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(class_weight="balanced"),
        BaggingClassifier(LogisticRegression(class_weight={0: 1, 1: 9}), 3, random_state=0),
        make_pipeline(RandomUnderSampler(random_state=0), LogisticRegression()),
    ],
    ids=["logit", "bagging", "pipeline"],
)
def test_prior_calibration_corrects_estimators_own_rebalancing(estimator):
    data = make_shifted_normals(3000, 150, 2, 1, seed=0)
    test = make_shifted_normals(3000, 150, 2, 1, seed=1)
    sampler = RandomUnderSampler(sampling_strategy=0.2, random_state=0)
    model = ResampledClassifier(estimator, sampler, calibration="prior")
    model.fit(data[["x0", "x1"]], data["y"])
    assert model.predict_proba(test[["x0", "x1"]])[:, 1].mean() == pytest.approx(0.05, rel=0.1)
