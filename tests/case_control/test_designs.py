"""Study designs. The golden files test agreement with R."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import rose_py as rp
from tests.support import make_factor_table

DATA = make_factor_table().assign(w=lambda d: 1 + d.index % 3, id=lambda d: d.index // 4)
COUNTS = pd.DataFrame(
    {"x": [0, 1, 0, 1], "z": [0, 0, 1, 1], "ill": [3, 9, 0, 12], "well": [40, 21, 7, 5]}
)


def fit_terms(terms, data=DATA, **options):
    return rp.case_control_logit(f"y ~ {terms}", data, **options)


def make_matched_sets(set_count=60):
    """Return matched sets of one case and two controls."""
    rng = np.random.RandomState(0)
    y = np.tile([1, 0, 0], set_count)
    level = rng.normal(size=set_count).repeat(3)
    return pd.DataFrame(
        {"y": y, "x": level + rng.normal(y), "level": level, "set": np.arange(3 * set_count) // 3}
    )


def test_odds_ratios_need_no_prevalence():
    result = fit_terms("g + b")
    assert_frame_equal(result.odds_ratios(), fit_terms("g + b", prevalence=0.1).odds_ratios())
    assert "Intercept" not in result.params
    assert "needs prevalence=" in repr(result)
    assert "g[T.v]" in repr(result)
    for call in result.predict, lambda: result.contrast({"b": 1}, {"b": 0}):
        with pytest.raises(ValueError, match="needs prevalence="):
            call()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": "firth"},
        {"bias": "king-zeng"},
        {"method": "weighting", "population_size": 9999},
    ],
    ids=str,
)
def test_counts_equal_their_expanded_rows(options):
    long = COUNTS.melt(["x", "z"], var_name="y")
    long = long.loc[long.index.repeat(long["value"])].assign(y=lambda d: d["y"] == "ill")
    options = options | {"prevalence": 0.02}
    aggregated = rp.case_control_logit("cbind(ill, well) ~ .", COUNTS, **options)
    expanded = fit_terms("x + z", long, **options)
    assert_frame_equal(aggregated.table(), expanded.table(), rtol=1e-6)
    assert_allclose(aggregated.cov_params(), expanded.cov_params(), rtol=1e-6)
    assert_allclose(
        *(result.contrast({"x": 1}, {"x": 0}) for result in (aggregated, expanded)), rtol=1e-6
    )
    assert_allclose(aggregated.predict(), expanded.predict(COUNTS), rtol=1e-6)


def test_large_counts_are_not_expanded():
    formula = "cbind(1e6 * ill, 1e6 * well) ~ x + z"
    large, small = (rp.case_control_logit(f, COUNTS) for f in (formula, "cbind(ill, well) ~ x + z"))
    assert_allclose([large.params, 1000 * large.bse], [small.params, small.bse])
    assert "of 97,000,000 rows" in repr(large)


def test_weights_column_sets_prevalence_and_is_not_a_predictor():
    result = fit_terms(". - id", weights="w")
    assert list(result.params.index) == ["Intercept", "a", "b", "g[T.v]", "g[T.w]"]
    assert result.prevalence == pytest.approx(np.average(DATA["y"], weights=DATA["w"]))
    assert_allclose(fit_terms("a + b + g", weights=1e6 * DATA["w"].to_numpy()).bse, result.bse)
    adjusted = result.with_prevalence(0.01)
    assert adjusted.contrast({}, {}).loc["risk_a", "estimate"] == pytest.approx(0.01)


def test_conditional_fit_matches_statsmodels():
    sets = DATA["id"] % 11
    # Set 11 has more cases than controls.
    sets[np.flatnonzero(DATA["y"])[:9]] = 11
    sets[np.flatnonzero(DATA["y"] == 0)[:2]] = 11
    expected = ConditionalLogit(DATA["y"], DATA[["b"]], groups=sets).fit(method="newton")
    result = fit_terms("b + strata(id)", DATA.assign(id=sets))
    assert_allclose([result.params, result.bse], [expected.params, expected.bse], rtol=1e-6)


def test_matched_fit_supports_only_odds_ratios(tmp_path):
    result = fit_terms("x + strata(set)", make_matched_sets())
    result.save(tmp_path / "fit")
    assert rp.load(tmp_path / "fit").summary() == result.summary()
    assert "60 informative matched sets" in repr(result)
    for call in result.predict, lambda: result.glm, lambda: result.with_prevalence(0.1):
        with pytest.raises(ValueError, match="no intercept, risks or GLM"):
            call()


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x + factor(set)", {}, r"Write strata\(set\)"),
        ("x + level + strata(set)", {}, "'level' can't be estimated: constant within"),
        ("x + I(x > 2.5 & x - level > 2.5) + strata(set)", {}, r"separated by 'I\(x > 2.5"),
        ("x + strata(x)", {}, "No matched set .* contains both"),
        ("strata(set)", {}, "needs a term"),
        ("x + strata(set)", {"prevalence": 0.1}, "^prevalence= can't be used with strata"),
        ("x + strata(set)", {"bias": "firth"}, "^bias= can't be used with strata"),
        ("x + strata(set)", {"weights": "set"}, "^weights= can't be used with strata"),
        ("x", {"weights": "set", "bias": "firth"}, "^bias= can't be used with weights"),
        ("x", {"weights": "set", "method": "prior"}, "^weights= can't be used with method"),
        ("x", {"groups": "set", "bias": "firth"}, "^bias= can't be used with groups"),
        ("x", {"groups": np.arange(180) % 2}, "too few for the standard errors"),
        ("x", {"weights": "level"}, "can't be negative"),
    ],
)
def test_unsupported_designs_raise(terms, options, message):
    with pytest.raises(ValueError, match=message):
        fit_terms(terms, make_matched_sets(), **options)


def test_firth_defaults_to_profile_intervals():
    data = DATA.assign(exposed=1 * DATA.index.isin(DATA.index[DATA["y"] == 1][:4]))
    result = fit_terms("exposed + b", data, bias="firth")
    assert_frame_equal(result.conf_int(), result.conf_int(method="profile"))
    assert (
        result.conf_int().loc["exposed", 1] > result.conf_int(method="wald").loc["exposed", 1] + 1
    )
    assert_allclose(result.drop1()["pvalue"], result.pvalues)
    # At a level of one minus its p-value, an interval's limit is 0.
    assert result.conf_int(result.pvalues["exposed"]).loc["exposed", 0] == pytest.approx(
        0, abs=1e-5
    )
    assert "penalized likelihood ratio" in result.summary()
    with pytest.raises(ValueError, match=r"incompatible with .*weights="):
        fit_terms("b", weights="w").conf_int(method="profile")


def test_table_has_reference_levels_and_counts():
    table = fit_terms("relevel(g, 'v') + b").table()
    counts = pd.crosstab(DATA["g"], DATA["y"]).loc[["v", "u", "w"], [1, 0]]
    assert table["level"].tolist() == ["v", "u", "w", None]
    assert table["reference"].tolist() == [True, False, False, False]
    assert table[["cases", "controls"]].to_numpy().tolist() == [
        *counts.to_numpy().tolist(),
        [40, 160],
    ]
    assert (table["odds_ratio"].iloc[0], table["pvalue"].count()) == (1, 3)


def test_saturated_contrast_ratio_matches_woolf_interval():
    data = DATA.assign(x=1 * (DATA["b"] > 0))
    ratio = fit_terms("x", data, prevalence=1e-7).contrast({"x": 1}, {"x": 0}).loc["ratio"]
    # At a very low prevalence, the risk ratio equals the odds ratio.
    cells = pd.crosstab(data["x"], data["y"]).to_numpy()
    limits = stats.norm.interval(
        0.95,
        np.log(stats.contingency.odds_ratio(cells, kind="sample").statistic),
        np.sqrt((1 / cells).sum()),
    )
    assert_allclose(ratio[["low", "high"]], np.exp(limits), rtol=0.015)
    with pytest.raises(ValueError, match=r"must map predictors \('x'\)"):
        fit_terms("x", data, prevalence=0.1).contrast({"z": 1}, {"z": 0})


def test_predict_returns_nan_for_unknown_level_on_request():
    result = fit_terms("g + b", prevalence=0.1)
    new = {"g": ["u", "new"], "b": [0, 0]}
    assert result.predict(new, unknown="nan").isna().tolist() == [False, True]


def test_glm_has_one_row_per_cbind_row():
    glm = rp.case_control_logit("cbind(ill, well) ~ x + z", COUNTS).glm
    expected = smf.glm("ill + well ~ x + z", COUNTS, family=sm.families.Binomial()).fit()
    assert (glm.deviance, glm.aic, glm.df_resid) == pytest.approx(
        (expected.deviance, expected.aic, 1)
    )
    assert_allclose(glm.resid_pearson, expected.resid_pearson, rtol=1e-6)


def test_zero_weight_rows_do_not_mask_separation():
    weights = 1.0 * ((DATA["g"] != "w") | (DATA["y"] == 0))
    with pytest.raises(ValueError, match=r"separated by 'g\[T.w\]'"):
        fit_terms("b + g", weights=weights)


def test_zero_weight_rows_are_not_counted():
    has_weight = DATA["g"] != "w"
    actual = fit_terms("b", weights=1.0 * has_weight).table()
    expected = fit_terms("b", DATA[has_weight]).table()
    assert_frame_equal(actual[["cases", "controls"]], expected[["cases", "controls"]])
    with pytest.raises(ValueError, match="groups has 2 values, too few"):
        fit_terms("b", weights=1.0 * DATA["id"].isin([0, 49]), groups="id")


def test_sample_with_weights_requires_prevalence():
    sample = rp.ovun_sample("y ~ b", DATA, "under", carry="w", seed=1)
    with pytest.raises(ValueError, match="Give prevalence= too"):
        fit_terms("b", sample, weights="w")
    assert fit_terms("b", sample, weights="w", prevalence=0.2).prevalence == 0.2


def test_cohort_mean_risk_has_binomial_standard_error():
    p = DATA["y"].mean()
    n = len(DATA)
    _, low, high = fit_terms("g", prevalence="cohort").contrast({}, {}).loc["risk_a"]
    half_width = stats.norm.ppf(0.975) / np.sqrt(n * p * (1 - p))
    assert_allclose(special.logit([low, high]) - special.logit(p), [-half_width, half_width])


@pytest.mark.parametrize("seed", [34, 62, 69])  # tables whose profile has two branches
def test_firth_profile_follows_highest_maximum(seed):
    rng = np.random.default_rng(seed)
    y = np.r_[np.ones(5), np.zeros(60)]
    x = np.exp(rng.normal(y, 1)).round(1)
    f = rng.random(65) < 0.15 + 0.4 * y
    matrix = np.column_stack([np.ones(65), x, f])

    def compute_deviance(beta):
        p = special.expit(matrix @ beta)
        penalty = np.linalg.slogdet((matrix.T * p * (1 - p)) @ matrix)[1]
        return 2 * np.logaddexp(0, (1 - 2 * y) * (matrix @ beta)).sum() - penalty

    def compute_profile_deviance(value):
        starts = [-6, 1], [-3, 0.1]
        return min(
            optimize.minimize(lambda b: compute_deviance([*b, value]), start).fun
            for start in starts
        )

    result = fit_terms(
        "x + f", pd.DataFrame({"y": y, "x": x, "f": f}), bias="firth", prevalence=5 / 65
    )
    increases = [
        compute_profile_deviance(value) - compute_deviance(result.params)
        for value in result.conf_int().iloc[2]
    ]
    assert_allclose(increases, stats.chi2.ppf(0.95, 1), atol=1e-4)


def make_incomplete_study(seed):
    rng = np.random.default_rng(seed)
    y = np.repeat([1, 0], 200)
    x = np.where(rng.random(400) < 0.4, np.nan, rng.normal(0.5 * y))
    return pd.DataFrame({"y": y, "x": x, "w": np.where(y, 1, 19.0)})


@pytest.mark.filterwarnings("ignore:Dropped rows")
@pytest.mark.parametrize(
    "options", [{"prevalence": 0.05}, {"prevalence": 0.05, "method": "weighting"}, {"weights": "w"}]
)
def test_risk_interval_covers_with_incomplete_rows(options):
    risk = special.expit(special.logit(0.05) - 0.125)
    covered_count = 0
    for seed in range(100):
        fit = fit_terms("x", make_incomplete_study(seed), groups=False, **options)
        _, low, high = fit.contrast({"x": 0}, {"x": 1}).loc["risk_a"]
        covered_count += low < risk < high
    assert covered_count >= 90


@pytest.mark.filterwarnings("ignore:Dropped rows")
def test_groups_of_one_row_equal_rows_when_some_are_incomplete():
    data = make_incomplete_study(0)
    grouped = fit_terms("x", data, weights="w", groups=np.arange(400))
    assert_allclose(grouped.bse, fit_terms("x", data, weights="w").bse)


@pytest.mark.filterwarnings("ignore:Dropped rows")
def test_incomplete_rows_without_a_weight_were_not_sampled():
    data = make_incomplete_study(0)
    fit = fit_terms("x", data.assign(w=data["w"].where(data["x"].notna())), weights="w")
    assert_frame_equal(fit.cov_params(), fit_terms("x", data.dropna(), weights="w").cov_params())


@pytest.mark.filterwarnings("ignore:Dropped rows")
@pytest.mark.parametrize(
    ("original", "options"), [({"prevalence": "cohort"}, {}), ({}, {"weights": "w"})]
)
def test_with_prevalence_equals_a_new_fit_with_incomplete_rows(original, options):
    data = make_incomplete_study(0)
    fit = fit_terms("x", data, **original, **options)
    assert fit.sample_prevalence == 0.5
    expected = fit_terms("x", data, prevalence=0.02, **options)
    assert_allclose(fit.with_prevalence(0.02).params, expected.params)


@pytest.mark.parametrize("parameter", ["weights", "freq_weights"])
def test_sample_with_row_weights_needs_a_prevalence(parameter):
    sample = rp.ovun_sample("y ~ .", DATA, "under", seed=1)
    with pytest.raises(ValueError, match=f"^{parameter}= can't be used with a Sample alone"):
        fit_terms("b", sample, **{parameter: "w"})
