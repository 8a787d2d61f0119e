"""Cohorts, counts, few clusters, incomplete rows, and interactions in the odds ratio table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import rose_py as rp
from tests.support import make_factor_table
from validation.few_clusters import estimate_rejection_rate

DATA = make_factor_table(300, 75).assign(flag=lambda data: (data.index % 4 == 0).astype(int))
TWO_BY_TWO = pd.DataFrame({"y": [1, 1, 0, 0], "x": [1, 0, 1, 0], "n": [30, 70, 100, 900]})


@pytest.mark.parametrize("cluster_count", [4, 8])
def test_type_i_error_is_controlled_with_few_clusters(cluster_count):
    assert estimate_rejection_rate(cluster_count, "normal", replicate_count=150) < 0.1


def test_effect_that_one_cluster_determines_raises():
    data = DATA.assign(site=DATA.index % 6, treated=DATA.index % 6 == 0)
    with pytest.raises(ValueError, match="6 clusters, too few"):
        rp.case_control_logit("y ~ treated", data, groups="site")


def test_few_clusters_widen_every_interval_and_test():
    fit = rp.case_control_logit("y ~ b", DATA, prevalence=0.1, groups=DATA.index.to_numpy() % 5)
    assert_allclose(fit.conf_int().diff(axis=1)[1] / (2 * fit.bse), 2.776445, rtol=1e-6)
    assert_allclose(fit.drop1().loc["b", "pvalue"], fit.pvalues["b"])
    assert_allclose(fit.glm.pvalues["b"], fit.pvalues["b"])


@pytest.mark.parametrize("options", [{}, {"method": "weighting"}], ids=str)
def test_sample_prevalence_is_counted_before_incomplete_rows_are_dropped(options):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 20_000))
    y = rng.random(20_000) < expit(-3 + x)
    data = pd.DataFrame({"y": y, "x": x, "z": np.where(x < rng.normal(size=20_000), np.nan, z)})
    with pytest.warns(UserWarning, match="Dropped rows"):
        fit = rp.case_control_logit("y ~ x + z", data, prevalence=y.mean(), **options)
    expected = smf.logit("y ~ x + z", data.astype(float)).fit(disp=0).params
    assert_allclose(fit.params, expected, atol=1e-7)


@pytest.mark.parametrize("formula", ["y ~ g + b", "y ~ b - 1"])
def test_cohort_is_an_ordinary_logit(formula):
    expected = smf.logit(formula, DATA).fit(disp=0)
    labeled = DATA.assign(y=DATA["y"].map({0: "good", 1: "bad"}))
    fit = rp.case_control_logit(formula, labeled, prevalence="cohort")
    assert_allclose(fit.params, expected.params, atol=1e-7)
    assert_allclose(fit.bse, expected.bse, atol=1e-7)
    assert_allclose(fit.predict(), expected.predict(), atol=1e-7)


def test_prevalence_has_variance_only_for_cohort():
    def compute_width(prevalence):
        fit = rp.case_control_logit("y ~ b", DATA, prevalence=prevalence)
        return fit.contrast({}, {"b": 0}).loc["risk_a", ["low", "high"]].diff()["high"]

    assert compute_width("cohort") == pytest.approx(3.92 * np.sqrt(0.25 * 0.75 / 300), rel=0.02)
    assert compute_width(0.25) < 0.01


def test_firth_risks_average_to_the_prevalence():
    data = make_factor_table(100, 5)
    fit = rp.case_control_logit("y ~ a + b + g", data, bias="firth", prevalence=0.05)
    assert fit.predict().mean() == pytest.approx(0.05)
    assert fit.contrast({}, {"b": 0}).loc["risk_a", "estimate"] == pytest.approx(0.05)


def test_frequency_weights_give_woolfs_standard_error():
    fit = rp.case_control_logit("y ~ x", TWO_BY_TWO, freq_weights="n")
    assert fit.bse["x"] == pytest.approx(np.sqrt((1 / TWO_BY_TWO["n"]).sum()))


@pytest.mark.parametrize(
    "options",
    [{}, {"bias": "firth"}, {"method": "weighting"}, {"weights": "w"}, {"groups": "id"}],
    ids=str,
)
def test_frequency_weights_equal_the_expanded_rows(options):
    data = DATA.assign(n=DATA.index % 4 + DATA["y"], w=1.5 + DATA.index % 2, id=DATA.index % 20)
    options = {"prevalence": 0.05, "groups": False} | options
    actual = rp.case_control_logit("y ~ ns(b, 2) + g", data, freq_weights="n", **options)
    expanded = data.loc[data.index.repeat(data["n"])]
    expected = rp.case_control_logit("y ~ ns(b, 2) + g", expanded, **options)
    assert_frame_equal(actual.table(), expected.table(), rtol=1e-6)
    contrast = {"g": "u"}, {"g": "v"}
    assert_frame_equal(actual.contrast(*contrast), expected.contrast(*contrast), rtol=1e-6)


@pytest.mark.parametrize("function", [rp.case_control_logit, rp.fit_model, rp.evaluate])
def test_counts_given_as_sampling_weights_raise(function):
    with pytest.raises(ValueError, match=r"look like counts.*freq_weights="):
        function("y ~ x", TWO_BY_TWO, weights="n")


def test_table_counts_reference_rows_for_main_effect_in_interaction():
    table = rp.case_control_logit("y ~ g * flag", DATA).table()
    reference_rows = DATA.query("flag == 0 and g == 'v'")["y"]
    expected = [reference_rows.sum(), (1 - reference_rows).sum(), "odds ratio at flag = 0"]
    assert table.loc["g[T.v]", ["cases", "controls", "measure"]].tolist() == expected
    assert table.loc["flag", "cases"] == DATA.query("flag == 1 and g == 'u'")["y"].sum()
    assert table.loc["g[T.v]:flag", "measure"] == "ratio of odds ratios"


def test_glm_predicts_with_the_offset_and_no_intercept():
    data = DATA.assign(c=DATA["a"] / 100)
    options = {"prevalence": 0.25, "method": "weighting"}
    glm = rp.case_control_logit("y ~ flag + b + offset(c) - 1", data, **options).glm
    expected = smf.glm("y ~ flag + b - 1", data, offset=data["c"], family=sm.families.Binomial())
    assert_allclose(glm.predict(data), expected.fit().fittedvalues, atol=1e-7)


def test_glm_tests_levels_pairwise():
    actual = rp.case_control_logit("y ~ g + b", DATA).glm.t_test_pairwise("g").result_frame
    expected = smf.glm("y ~ g + b", DATA, family=sm.families.Binomial()).fit(tol=1e-12)
    assert_frame_equal(actual, expected.t_test_pairwise("g").result_frame, rtol=1e-5)


def test_matching_variable_may_modify_an_effect():
    sets = DATA.index // 5
    data = DATA.assign(y=DATA.index % 5 == 0, set=sets, sex=np.where(sets % 2, "M", "F"))
    fit = rp.case_control_logit("y ~ b * sex + strata(set)", data)
    women, men = (
        rp.case_control_logit("y ~ b + strata(set)", rows).params["b"]
        for _, rows in data.groupby("sex")
    )
    assert fit.params.to_dict() == pytest.approx({"b": women, "b:sex[T.M]": men - women})
    assert fit.table().index.tolist() == ["b", "b:sex[T.M]"]


def test_firth_with_strata_is_reported_as_not_supported():
    with pytest.raises(ValueError, match="not supported"):
        rp.case_control_logit("y ~ b + strata(g)", DATA, bias="firth")


@pytest.mark.parametrize(
    ("terms", "name", "measure"),
    [
        ("flag + flag:g", "flag:g[T.v]", "ratio of odds ratios"),
        ("a + g:factor(flag):a", "a", "odds ratio with a:g:factor(flag) held fixed"),
        ("g + g:flag", "g[v]:flag", "odds ratio"),
        ("flag + a + I(flag * a)", "flag", "odds ratio with I(flag * a) held fixed"),
        ("factor(flag) + a + flag:a", "factor(flag)[T.1]", "odds ratio with a:flag held fixed"),
    ],
)
def test_table_names_the_measure_under_any_form_of_interaction(terms, name, measure):
    assert rp.case_control_logit(f"y ~ {terms}", DATA).table().loc[name, "measure"] == measure
