"""The ridge and Firth logits. Their parity with R is in the golden group "penalized"."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import rose_py as rp
from rose_py._solvers import ridge
from rose_py.learners import RidgeLogit
from tests.support import make_factor_table
from validation.learners import simulate_few_events, tabulate_deviances
from validation.tables import load_loans, make_shifted_normals

LEARNERS = ["ridge_logit", "firth_logit"]


def test_ridge_has_lower_deviance_on_new_rows_than_the_logit():
    deviances = tabulate_deviances(data_set_count=25)
    assert (deviances["ridge_logit"] < deviances["logit"]).mean() >= 0.8


def test_oversampling_does_not_weaken_the_selected_penalty():
    """Leaving out one copy of a row at a time would select almost no penalty."""
    data = simulate_few_events(seed=0, event_count=30)

    def compute_slope_norm(learner):
        model = rp.fit_model("y ~ .", data, learner, remedy="over", calibration="prior", seed=1)
        return np.linalg.norm(model.params.drop("Intercept"))

    assert compute_slope_norm("ridge_logit") < 0.6 * compute_slope_norm("logit")


@pytest.mark.parametrize("learner", LEARNERS)
def test_separation_and_collinearity_give_the_event_rate(learner):
    data = make_factor_table().assign(flag=lambda frame: frame["y"] * (frame.index % 2), flat=1.0)
    predicted = rp.fit_model("y ~ . + I(2 * a)", data, learner).predict(data)
    assert predicted.between(1e-6, 1 - 1e-6).all()
    assert predicted.mean() == pytest.approx(data["y"].mean(), rel=1e-4)


@pytest.mark.parametrize("learner", LEARNERS)
def test_units_do_not_change_predictions(learner):
    data = make_factor_table()
    rescaled = data.assign(a=1e6 * data["a"] + 3)
    expected = rp.fit_model("y ~ .", data, learner).predict(data)
    assert_allclose(rp.fit_model("y ~ .", rescaled, learner).predict(rescaled), expected, 1e-6)


def test_zero_penalty_raises():
    with pytest.raises(ValueError, match="penalty"):
        RidgeLogit(penalty=0)


def test_ridge_with_more_columns_than_rows_equals_scikit_learn():
    data = make_shifted_normals(40, 10, 100, distance=2, seed=0)
    x = StandardScaler().fit_transform(data.drop(columns="y"))
    oracle = LogisticRegression(C=1 / (0.1 * len(data)), solver="newton-cholesky", tol=1e-12)
    expected = oracle.fit(x, data["y"]).predict_proba(x)[:, 1]
    predicted = rp.fit_model("y ~ .", data, RidgeLogit(penalty=0.1)).predict(data)
    assert_allclose(predicted, expected, rtol=1e-6)


def test_leaving_out_a_sample_selects_the_penalty_that_all_rows_do(monkeypatch):
    loans = load_loans()
    sampled = rp.fit_model("Class ~ .", loans, "ridge_logit").predict(loans)
    monkeypatch.setattr(ridge, "_MAX_LEFT_OUT", len(loans))
    assert_allclose(sampled, rp.fit_model("Class ~ .", loans, "ridge_logit").predict(loans), 1e-3)


def make_wide_table(row_count, seed):
    """Return 60 correlated columns, which separate the classes of about 200 rows."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 60)) + rng.normal(size=(row_count, 1))
    y = rng.random(row_count) < expit(x[:, :5].sum(axis=1) - 3)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("seed", range(4))
def test_selected_penalty_is_near_the_best_for_separable_classes(seed):
    train = make_wide_table(200, seed)
    new = make_wide_table(3000, seed=100)

    def compute_deviance(learner):
        return rp.roc_accuracy(
            new["y"], rp.fit_model("y ~ .", train, learner).predict(new)
        ).deviance

    best = min(compute_deviance(RidgeLogit(x)) for x in (0.001, 0.003, 0.01, 0.03, 0.1))
    assert compute_deviance("ridge_logit") < 1.15 * best
    assert compute_deviance("logit") < 1.15 * best


def test_firth_logit_raises_for_more_columns_than_rows():
    with pytest.raises(ValueError, match=r"61 coefficients for 50 rows.*'ridge_logit'"):
        rp.fit_model("y ~ .", make_wide_table(50, seed=0), "firth_logit")


def test_ridge_without_coefficients_predicts_the_offset_silently(capfd):
    data = make_factor_table()
    model = rp.fit_model("y ~ offset(b) - 1", data, "ridge_logit")
    assert_allclose(model.predict(data), expit(data["b"]))
    assert capfd.readouterr() == ("", "")
