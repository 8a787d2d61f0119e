"""Published data sets, which R supplies, against a reference implementation for each."""

import numpy as np
import pandas as pd
import pytest
from dcurves import dca
from firthmodels import FirthLogisticRegression
from numpy.testing import assert_allclose

import rose_py as rp
from rose_py.r import bridge
from validation import designs
from validation.cases import to_columns
from validation.effects import make_effect_runners
from validation.oracles import call_r
from validation.tables import make_scores


def load_r_dataset(name, package):
    return pd.DataFrame(call_r("data_set", name, package))


def load_two_phase_wilms():
    """Sample all patients with a relapse or unfavorable local histology, and 10% of the rest."""
    data = load_r_dataset("nwtco", "survival")
    is_always_sampled = (data["rel"] == 1) | (data["instit"] == 2)
    data = data.assign(y=data["rel"], w=np.where(is_always_sampled, 1, 10))
    return data[is_always_sampled | (data.index % 10 == 0)]


STUDIES = {
    "esoph": ("cbind(ncases, ncontrols) ~ factor(agegp) + factor(alcgp) + tobgp", {}),
    "infert": ("case ~ induced + spontaneous + strata(stratum)", {}),
    "nwtco": ("y ~ factor(histol) + factor(stage) + age", {"weights": "w"}),
    "bacteria": ("y ~ factor(trt) + I(week > 2)", {"groups": "id"}),
}
LOADERS = {
    "esoph": lambda: load_r_dataset("esoph", "datasets"),
    "infert": lambda: load_r_dataset("infert", "datasets"),
    "nwtco": load_two_phase_wilms,
    "bacteria": lambda: (
        load_r_dataset("bacteria", "MASS").eval("y = y - 1").rename(columns={"ID": "id"})
    ),
}


@pytest.mark.parametrize("name", STUDIES)
def test_published_study_matches_r(name):
    formula, options = STUDIES[name]
    data = LOADERS[name]()
    expected = call_r(
        "design", formula, to_columns(data), "weights" in options, "groups" in options, False
    )
    for key, actual in designs.compute_estimates(formula, data, **options).items():
        assert_allclose(actual, expected[key], rtol=1e-6)


def test_matched_sets_as_factor_raise():
    with pytest.raises(ValueError, match=r"strata\(stratum\)"):
        rp.case_control_logit("case ~ spontaneous + factor(stratum)", LOADERS["infert"]())


def test_profile_intervals_match_r_mass():
    data = LOADERS["esoph"]()
    fit = rp.case_control_logit(STUDIES["esoph"][0], data)
    with bridge.open_session() as (robjects, _):
        robjects.globalenv["rows"] = bridge.to_r(to_columns(data))
        code = f"suppressMessages(confint(glm({STUDIES['esoph'][0]}, binomial, data.frame(rows))))"
        expected = np.reshape(list(robjects.r(code)), (2, -1)).T[1:]
    assert_allclose(fit.conf_int(method="profile"), expected, atol=1e-3)  # MASS interpolates


def test_predictive_margins_equal_svypredmeans():
    data = load_two_phase_wilms()
    fit = rp.case_control_logit(STUDIES["nwtco"][0], data, weights="w")
    with bridge.open_session() as (robjects, _):
        robjects.globalenv["rows"] = bridge.to_r(to_columns(data))
        expected = robjects.r("""
            library(survey)
            design <- svydesign(~1, strata = ~y, weights = ~w, data = data.frame(rows))
            others <- svyglm(y ~ factor(stage) + age, design, family = quasibinomial)
            as.numeric(svypredmeans(others, ~factor(histol)))
        """)
    actual = fit.contrast({"histol": 1.0}, {"histol": 2.0})["estimate"].iloc[:2]
    assert_allclose(sorted(actual), sorted(expected), rtol=1e-6)


def test_firth_intervals_and_pvalues_equal_firthmodels():
    data = load_r_dataset("endometrial", "brglm2")
    fit = rp.case_control_logit("HG ~ NV + PI + EH", data, bias="firth")
    tolerances = {"gtol": 1e-6, "xtol": 1e-6, "max_iter": 200}
    expected = FirthLogisticRegression(**tolerances).fit(data[["NV", "PI", "EH"]], data["HG"]).lrt()
    assert_allclose(fit.params, expected.coef_, rtol=1e-6)
    assert_allclose(fit.pvalues, expected.lrt_pvalues_[:3], rtol=1e-5)
    assert_allclose(fit.conf_int(), expected.conf_int(method="pl")[:3], rtol=1e-4)
    brglm2 = call_r(
        "case_control",
        "y ~ NV + PI + EH",
        to_columns(data.assign(y=data["HG"])),
        0.1,
        "prior",
        "firth",
    )
    assert_allclose(fit.bse, brglm2["bse"][1:], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("prevalence", [None, 0.03])
def test_net_benefit_equals_dcurves(prevalence):
    y, p, _ = make_scores(2000, 200, 0, 1, 1)
    thresholds = [0.05, 0.3, 0.6, 0.75]
    expected = dca(
        pd.DataFrame({"y": y, "model": p}), "y", ["model"], thresholds, prevalence=prevalence
    )
    actual = rp.roc_accuracy(y, p, prevalence=prevalence).net_benefit(thresholds)
    assert_allclose(
        actual,
        expected.pivot(index="threshold", columns="model")["net_benefit"][actual.columns],
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("name", "formula", "a", "b", "at"),
    [
        (
            "esoph",
            "cbind(ncases, ncontrols) ~ ns(agegp, 2) + factor(alcgp) * tobgp",
            {"alcgp": 4},
            {"alcgp": 1},
            {"tobgp": 2},
        ),
        (
            "infert",
            "case ~ induced * spontaneous + strata(stratum)",
            {"spontaneous": 2},
            {"spontaneous": 0},
            {"induced": 1},
        ),
        (
            "nwtco",
            "y ~ factor(histol) * ns(age, 3) + stage",
            {"histol": 2},
            {"histol": 1},
            {"age": 60},
        ),
    ],
)
def test_effect_measures_match_r(name, formula, a, b, at):
    _, options = STUDIES[name]
    run_in_python, run_in_r = make_effect_runners(formula, LOADERS[name](), a, b, at, **options)
    expected = run_in_r()
    for key, actual in run_in_python().items():
        assert_allclose(actual, expected[key], rtol=1e-6)
