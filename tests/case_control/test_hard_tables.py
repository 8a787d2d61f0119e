"""Ill-conditioned data on which an undamped Newton's method fails."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import rose_py as rp


def make_exposed_cases(case_count, control_count):
    """Return data in which only the first three cases are exposed."""
    y = np.repeat([1, 0], [case_count, control_count])
    return pd.DataFrame({"y": y, "x": 1 * (np.arange(len(y)) < 3)})


def test_separation_by_rare_exposure_raises_unless_firth():
    data = make_exposed_cases(13, 50_000)
    with pytest.raises(ValueError, match="separated by 'x'"):
        rp.case_control_logit("y ~ x", data, prevalence=0.001)
    firth = rp.case_control_logit("y ~ x", data, prevalence=0.001, bias="firth")
    assert firth.params["x"] == pytest.approx(np.log(3.5 / 0.5 * 50_000.5 / 10.5))


@pytest.mark.parametrize("prevalence", [0.01, 1e-5])
@pytest.mark.parametrize("controls", [50, 500])
def test_weighting_does_not_hide_separation(controls, prevalence):
    with pytest.raises(ValueError, match="separated by 'x'"):
        rp.case_control_logit(
            "y ~ x", make_exposed_cases(50, controls), prevalence=prevalence, method="weighting"
        )


def test_calibration_slope_converges_with_small_high_risk_group():
    y = [1] * 100 + [0] + [1] * 100 + [0] * 50_000
    report = rp.roc_accuracy(y, [100 / 101] * 101 + [100 / 50_100] * 50_100)
    assert report.calibration_slope == pytest.approx(1)


def make_nearly_collinear(kind):
    """Return a formula, its data, and well-scaled columns that span the same space."""
    rng = np.random.RandomState(0)
    row_count = 3000
    u = rng.randint(-5, 5, row_count)
    v = rng.normal(size=row_count).round(3)
    if kind == "years":
        formula = "a + I(a^2) + I(a^3)"
        columns = {"a": 2020 + u}
        well_scaled = [u, u**2, u**3]
        signal = (u**3 - 16 * u) / 20
    elif kind == "timestamps":
        start = 1.7e9 + rng.randint(0, 10**8, row_count)
        formula = "a + b"
        columns = {"a": start, "b": start + 60 + 10 * u}
        well_scaled = [start / 1e8 - 17, u]
        signal = u / 3
    else:
        is_sentinel = np.arange(row_count) % 50 == 0
        a = np.where(is_sentinel, 99_999_999, u)
        b = np.where(is_sentinel, 99_999_999, v)
        formula = "a + b"
        columns = {"a": a, "b": b}
        well_scaled = [a / 1e7, a - b]
        signal = (a - b) / 3
    y = 1 * (rng.rand(row_count) < expit(signal - 2.5))
    return (
        f"y ~ {formula}",
        pd.DataFrame(columns | {"y": y}),
        sm.add_constant(np.transpose(well_scaled)),
    )


@pytest.mark.parametrize("kind", ["years", "timestamps", "codes"])
def test_nearly_collinear_columns_are_fitted(kind):
    formula, data, well_scaled = make_nearly_collinear(kind)
    glm = sm.GLM(data["y"], well_scaled, sm.families.Binomial()).fit(tol=1e-13)
    fit = rp.case_control_logit(formula, data, prevalence=data["y"].mean())
    expected = glm.get_prediction().summary_frame().drop(columns="mean_se")
    assert_allclose(fit.predict(data, interval=True), expected, rtol=1e-5)
    expected_auc = rp.roc_curve(data["y"], glm.predict()).auc
    for learner in "logit", "forward_logit":
        comparison = rp.compare(formula, data, learners=learner, remedies="none", repeats=1, seed=1)
        assert comparison.results["error"].isna().all()
        assert learner != "logit" or comparison.results["auc"].mean() == pytest.approx(
            expected_auc, abs=0.01
        )


def test_large_sentinel_value_in_controls_does_not_change_slope():
    rng = np.random.RandomState(0)
    y = 1 * (np.arange(2000) < 100)
    data = pd.DataFrame({"y": y, "x": rng.normal(-y)})
    with_sentinels = pd.concat([data, pd.DataFrame({"y": [0] * 40, "x": 99_999_999.0})])
    slopes = [
        rp.case_control_logit("y ~ x", frame, prevalence=0.1).params["x"]
        for frame in (data, with_sentinels)
    ]
    assert slopes[1] == pytest.approx(slopes[0], rel=1e-6)


def test_firth_finds_the_higher_of_two_maxima():
    data = pd.DataFrame(
        {
            "a": [2, 12.2, 0.7, 0.2, 1.1, 9.7, 1.7, 0.6, 0.3, 0.5, 1.5, 0, 0.4, 0.1, 1.4, 6.4],
            "b": [0.4, 0.7, 0.4, 1.9, 0.9, 0.3, 0.8, 1.3, 3, 2.8, 0.3, 1.8, 1.2, 0.6, 0.4, 1.1],
            "y": [1, 1, 1, 0, 0, 1, 1, 0, 1, 0, 1, 0, 0, 0, 0, 1],
        }
    )
    fit = rp.case_control_logit("y ~ a + b", data, prevalence=0.5, bias="firth")
    assert_allclose(fit.params, [-0.46183019, 0.33592880, -0.19937098], atol=1e-7)  # from brglm2


def test_separation_by_nearly_collinear_terms_raises():
    for seed in range(60):  # a cubic separates three years, regardless of rounding error
        rng = np.random.default_rng(seed)
        year = rng.integers(2015, 2025, 800)
        data = pd.DataFrame({"a": year, "y": (year > 2021) & (rng.random(800) < 0.3)})
        with pytest.raises(ValueError, match="separated"):
            rp.case_control_logit("y ~ a + I(a^2) + I(a^3)", data)


def test_firth_tie_between_maxima_is_independent_of_row_order():
    rng = np.random.default_rng(0)
    u = np.r_[-2, 2, rng.normal(size=2000)]
    y = np.r_[0, 1, rng.random(2000) < expit(2 * u[2:] - 6)]
    data = pd.DataFrame({"y": y, "exposed": np.arange(len(y)) < 2, "u": u})
    fits = [
        rp.case_control_logit("y ~ .", data.sample(frac=1, random_state=seed), bias="firth")
        for seed in range(12)
    ]
    assert_allclose([fit.params for fit in fits], [fits[0].params] * 12, atol=1e-6)
