import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import logit
from scipy.stats import norm

import rose_py as rp
from tests.support import make_factor_table, make_table, run_python

FORMULA = "y ~ g + a + b + g:b"
ESTIMATORS = [("prior", None), ("prior", "king-zeng"), ("prior", "firth")]
ESTIMATORS += [("weighting", None), ("weighting", "king-zeng")]


def fit_case_control(formula=FORMULA, data=None, **options):
    data = make_factor_table() if data is None else data
    return rp.case_control_logit(formula, data, **{"prevalence": 0.03} | options)


def test_prior_correction_shifts_only_intercept():
    glm = smf.glm(FORMULA, make_factor_table(), family=sm.families.Binomial()).fit(tol=1e-14)
    result = fit_case_control()
    names = glm.params.index
    assert_allclose(result.glm.params[names], glm.params)
    assert result.glm.llf == pytest.approx(glm.llf)
    assert "Generalized Linear Model" in str(result.glm.summary())
    assert_allclose(
        (glm.params - result.params)[names], [logit(0.2) - logit(0.03)] + [0] * 6, atol=1e-8
    )
    assert_allclose(result.bse[names], glm.bse, rtol=1e-6)
    assert_allclose(result.pvalues[names[1:]], glm.pvalues[1:], rtol=1e-5)
    limits = result.odds_ratios(0.1).loc[names[1:], ["low", "high"]]
    assert_allclose(limits, np.exp(glm.conf_int(0.1)[1:]), rtol=1e-6)


def test_predictions_and_intervals_match_statsmodels():
    new_data = make_factor_table(seed=1).set_axis(range(500, 700))
    glm = smf.glm(FORMULA, make_factor_table(), family=sm.families.Binomial()).fit(tol=1e-14)
    expected = glm.get_prediction(new_data).summary_frame().drop(columns="mean_se")
    actual = fit_case_control().predict(new_data.drop(columns="y"), interval=True)
    assert_allclose(logit(actual), logit(expected) - logit(0.2) + logit(0.03), atol=1e-6)
    assert actual.index.equals(new_data.index)
    assert_allclose(fit_case_control().predict(), fit_case_control().predict(make_factor_table()))


def test_fitted_values_preserve_index():
    data = make_factor_table().sample(frac=1, random_state=0)
    data.loc[[3, 4], "b"] = None
    with pytest.warns(UserWarning, match="Dropped"):
        result = fit_case_control(data=data)
    pd.testing.assert_series_equal(result.predict(), result.predict(data).dropna())
    assert result.predict(data[:0]).empty


def test_predict_accepts_unseen_dates():
    numeric = make_table().assign(day=np.arange(200) % 9)
    dates = numeric.assign(day=pd.to_datetime(numeric["day"], unit="D"))
    later = dates.assign(day=(dates["day"] + pd.Timedelta(days=30)).dt.date)
    expected = fit_case_control("y ~ .", numeric).predict(numeric.assign(day=numeric["day"] + 30))
    assert_allclose(fit_case_control("y ~ .", dates).predict(later), expected)


def test_weighting_predicts_the_prevalence_on_average():
    result = fit_case_control(method="weighting")
    y = make_factor_table()["y"]
    assert result.predict().groupby(y).mean() @ [0.97, 0.03] == pytest.approx(0.03)
    assert result.glm.cov_type == "HC0"
    assert_allclose(result.glm.bse, result.bse)
    assert "sandwich" in result.summary()
    assert list(fit_case_control("y ~ g - 1", method="weighting").odds_ratios().index) == [
        "g[u]",
        "g[v]",
        "g[w]",
    ]


@pytest.mark.parametrize("size", [math.inf, 5000])
def test_population_size_adjusts_intercept_variance(size):
    change = fit_case_control(population_size=size).cov_params() - fit_case_control().cov_params()
    expected = np.zeros((7, 7))
    expected[0, 0] = 1 / (0.03 * size) + 1 / (0.97 * size) - 1 / 40 - 1 / 160
    assert_allclose(change, expected, atol=1e-10)


def test_sample_supplies_prevalence_size_and_positive_class():
    data = make_table(2000, 100).assign(y=lambda d: d["y"].map({0: "good", 1: "bad"}))
    sample = rp.ovun_sample("y ~ .", data, "under", ratio=1, seed=1)
    expected = fit_case_control(
        "y ~ .", sample.data, prevalence=0.05, population_size=2000, positive="bad"
    )
    assert rp.case_control_logit("y ~ .", sample).summary() == expected.summary()
    assert rp.case_control_logit("y ~ .", sample, positive="good").prevalence == 0.95
    assert fit_case_control("y ~ .", sample).population_size is None
    with pytest.raises(ValueError, match="Name it"):
        fit_case_control("y ~ .", data)
    with pytest.raises(ValueError, match="drawn by 'y', not by 'high'"):
        fit_case_control(
            "high ~ b", rp.ovun_sample("y ~ .", data.assign(high=data["a"] > 99), seed=1)
        )


@pytest.mark.parametrize(("method", "bias"), ESTIMATORS)
def test_with_prevalence_equals_refit(method, bias):
    adjusted = fit_case_control(method=method, bias=bias).with_prevalence(0.1)
    assert (
        adjusted.summary() == fit_case_control(method=method, bias=bias, prevalence=0.1).summary()
    )


@pytest.mark.parametrize("method", ["rose", "over", "both"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda sample: sample,
        lambda sample: sample.data,
        lambda sample: sample.data.iloc[5:].assign(more=1),
        lambda sample: rp.ovun_sample("y ~ .", sample.data, "under", ratio=0.5, seed=1),
    ],
)
def test_inference_raises_for_oversampled_or_synthetic_rows(method, transform):
    arguments = ("y ~ .", make_table()) if method == "rose" else ("y ~ .", make_table(), method)
    sample = (rp.ROSE if method == "rose" else rp.ovun_sample)(*arguments, seed=1)
    result = fit_case_control("y ~ a + b", transform(sample))
    for name in "bse", "pvalues", "conf_int", "cov_params":
        with pytest.raises(ValueError, match="not independent observations"):
            getattr(result, name)()
    with pytest.raises(ValueError, match="withheld"):
        result.predict(interval=True)
    assert result.glm.bse.isna().all()
    assert list(result.odds_ratios()) == ["odds_ratio"]
    assert "withheld" in result.summary()
    assert result.predict(make_table()).mean() < 0.1


def test_separation_raises_unless_firth():
    y = make_table()["y"]
    data = make_table().assign(exposed=y.index.isin(y.index[y == 0][:6]) * 1)
    for options in {}, {"method": "weighting"}, {"bias": "king-zeng"}:
        with pytest.raises(ValueError, match=r"separated by 'exposed':.*bias=\"firth\""):
            fit_case_control("y ~ .", data, **options)
    # In a 2 × 2 table, Firth's estimate adds a half to each cell.
    expected = math.log(0.5 / 6.5 * 154.5 / 40.5)
    assert fit_case_control("y ~ exposed", data, bias="firth").params["exposed"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("method", "bias"), ESTIMATORS)
def test_saturated_outliers_do_not_change_estimates(method, bias):
    data = pd.concat([make_table(), pd.DataFrame({"y": [1] + [0] * 4, "b": [900] + [-2000] * 4})])
    actual, expected = (
        fit_case_control("y ~ b", frame, method=method, bias=bias) for frame in (data, make_table())
    )
    assert_allclose([actual.params, actual.bse], [expected.params, expected.bse], rtol=1e-6)


def test_predict_accepts_missing_values_but_not_unseen_levels():
    new_data = pd.DataFrame({"a": [100, None, 100], "b": 0.0, "g": ["w", "u", None]})
    assert fit_case_control().predict(new_data).isna().tolist() == [False, True, True]
    invalid_inputs = {
        "'g' holds 'z', which the fit never saw": new_data.assign(g="z"),
        "'b' held numbers in the fit": new_data.assign(b="high"),
        "no column 'b'": new_data.drop(columns="b"),
    }
    for message, rows in invalid_inputs.items():
        with pytest.raises(ValueError, match=message):
            fit_case_control().predict(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prevalence": None, "method": "weighting"}, "needs prevalence="),
        ({"prevalence": 0}, "strictly between"),
        ({"population_size": 10}, "population_size must be a number from 200"),
        ({"method": "weighting", "bias": "firth"}, 'needs method="prior"'),
        ({"formula": "y ~ a - 1"}, "the formula has none"),
        ({"formula": "y ~ a + b + I(a - b)"}, r"'I\(a - b\)' can't be estimated"),
        ({"formula": "y ~ .", "data": make_table().assign(one=0.1)}, "'one' can't be estimated"),
    ],
)
def test_fit_raises_for_invalid_specification(options, message):
    with pytest.raises(ValueError, match=message):
        fit_case_control(**options)


def test_pickled_fit_predicts_identically_in_new_process():
    result = fit_case_control("y ~ log(a) + g * b")
    assert result.glm.converged
    payload = pickle.dumps((result, make_factor_table(seed=1))).hex()
    code = "import pickle; f, d = pickle.loads(bytes.fromhex(input())); print(list(f.predict(d)))"
    assert run_python(code, input=payload) == str(list(result.predict(make_factor_table(seed=1))))


@pytest.mark.parametrize(("method", "bias"), ESTIMATORS)
def test_peak_memory_is_linear_in_row_count(method, bias):
    data = make_table(20_000, 900)
    fit_case_control("y ~ .", make_table())  # so that imports aren't counted
    tracemalloc.start()
    fit_case_control("y ~ .", data, method=method, bias=bias).predict(interval=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(data)


def test_intervals_raise_for_level_passed_as_alpha():
    for call in (
        fit_case_control().odds_ratios,
        fit_case_control().conf_int,
        lambda a: fit_case_control().predict(interval=True, alpha=a),
    ):
        with pytest.raises(ValueError, match=r"For a 95% interval, pass 0\.05"):
            call(0.95)


def test_glm_preserves_index_and_formula_terms():
    data = make_factor_table().sample(frac=0.8, random_state=0)
    glm = fit_case_control(data=data).glm
    expected = smf.glm(FORMULA, data, family=sm.families.Binomial()).fit(tol=1e-14)
    pd.testing.assert_series_equal(glm.resid_deviance, expected.resid_deviance)
    assert glm.fit_history["iteration"] > 0
    tests = expected.wald_test_terms(scalar=True).table
    assert_allclose(glm.wald_test_terms().table.loc[tests.index], tests, rtol=1e-5)
    new_data = make_factor_table(seed=1)[::-1].iloc[:, ::-1]
    pd.testing.assert_series_equal(glm.predict(new_data), expected.predict(new_data))
    assert_allclose(
        *(each.get_prediction(new_data).conf_int() for each in (glm, expected)), rtol=1e-6
    )
    assert pickle.loads(pickle.dumps(glm)).predict(new_data).equals(glm.predict(new_data))


@pytest.mark.parametrize(
    "row", [{"b": [0.25], "g": ["v"]}, {"b": 0.25, "g": "v"}, pd.Series({"b": 0.25, "g": "v"})]
)
def test_predict_accepts_dict_or_series(row):
    result = fit_case_control("y ~ b + g")
    assert result.predict(row).equals(result.predict(pd.DataFrame({"b": [0.25], "g": ["v"]})))


def test_interaction_cells_aliased_with_intercept_are_dropped():
    data = make_factor_table().assign(h=lambda d: d["a"] > 100)
    assert_allclose(
        fit_case_control("y ~ g:h", data).predict(), fit_case_control("y ~ g * h", data).predict()
    )


def test_small_pvalues_keep_relative_precision():
    result = fit_case_control("y ~ b", make_table(5000, 2000))
    assert result.pvalues["b"] == pytest.approx(
        2 * norm.sf(result.params["b"] / result.bse["b"]), rel=1e-9, abs=0
    )
