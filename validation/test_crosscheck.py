"""crosscheck against a live R, including each known bug of R's ROSE."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rose_py as rp
from rose_py._sampling import normal_kernel
from rose_py.r import bridge, crosscheck
from validation import designs, formulas
from validation.tables import load_loans, make_mixed_table, make_table, make_tiny_table

pytestmark = pytest.mark.filterwarnings(
    "ignore:The sample has no rows", "ignore:ROSE's noise gives"
)


@pytest.mark.parametrize("function", [rp.ROSE, rp.ovun_sample])
def test_samplers_match_r_on_loans(function, random_seed):
    assert crosscheck(function, "Class ~ .", load_loans(), seed=random_seed).agrees


def test_metrics_match_r_on_loans_with_r_compat():
    data = load_loans()
    assert crosscheck(rp.roc_curve, data["Class"], data["int_rate"], r_compat=True).agrees
    assert crosscheck(rp.accuracy_meas, data["Class"], data["int_rate"], 15, r_compat=True).agrees
    assert crosscheck(rp.ROSE_eval, "Class ~ .", data, seed=1, r_compat=True).agrees


def test_crosscheck_reports_bandwidth_mismatch(monkeypatch):
    compute_bandwidth = normal_kernel.compute_silverman_bandwidth
    monkeypatch.setattr(
        normal_kernel,
        "compute_silverman_bandwidth",
        lambda *args: 1.000001 * compute_bandwidth(*args),
    )
    result = crosscheck(rp.ROSE, "Class ~ .", load_loans(), seed=1)
    assert (result.agrees, result.faults) == (False, ())


def test_names_and_labels_are_not_evaluated_as_r_code():
    injection = '"); stop("run"); `x` <- größe'
    data = make_table().rename(columns={"a": injection}).assign(g=np.resize([injection, "NA"], 200))
    data = data.assign(k=pd.Categorical(np.resize([3, 1], 200)), b=data["b"].astype("Float64"))
    data.loc[3, "b"] = None
    with pytest.warns(UserWarning, match="Dropped"):
        assert crosscheck(rp.ROSE, "y ~ .", data, seed=1).agrees


def test_crosscheck_preserves_r_random_state():
    with bridge.open_session() as (robjects, _):
        robjects.r("set.seed(5)")
        crosscheck(rp.ROSE, "y ~ .", make_tiny_table(), seed=rp.RStream(1, "rounding"))
        assert robjects.r("sample(1000, 1)")[0] == rp.RStream(5).sample(1000, 1)[0] + 1


@pytest.mark.parametrize(
    ("fault", "function", "arguments", "options"),
    [
        ("half of the true F", rp.accuracy_meas, ([0, 0, 1], [0.1, 0.2, 0.9]), {}),
        ("1 - AUC", rp.roc_curve, ([0, 0, 1, 1], [0.9, 0.8, 0.2, 0.1]), {}),
        ("100 thresholds", rp.roc_curve, (load_loans()["Class"], load_loans()["total_bal_il"]), {}),
        (
            "second level",
            rp.accuracy_meas,
            (load_loans()["Class"], load_loans()["int_rate"], 15),
            {},
        ),
        (
            "rounding decides",
            rp.ROSE_eval,
            ("Class ~ int_rate + revol_util", load_loans()),
            {"method_assess": "BOOT", "B": 10, "seed": 1, "r_compat": True},
        ),
        ("infinite", rp.roc_curve, ([0, 0, 1, 1], [0.5, np.inf, 0.7, np.inf]), {}),
        ("trained from", rp.ROSE_eval, ("y ~ .", make_table()), {"seed": 1}),
        (
            "log-odds",
            rp.ROSE_eval,
            ("y ~ .", make_table()),
            {"method_assess": "holdout", "acc_measure": "recall", "seed": 1},
        ),
        ("equal size", rp.ROSE, ("y ~ .", make_tiny_table()[12:]), {"seed": 1}),
        (
            "one minority row",
            rp.ovun_sample,
            ("y ~ .", make_tiny_table()[:17], "over"),
            {"seed": 1},
        ),
        ("draws no rows", rp.ROSE, ("y ~ .", make_tiny_table()), {"p": 0, "seed": 1}),
        ("by chance", rp.ovun_sample, ("y ~ .", make_table(100, 48), "under"), {"seed": 4}),
        ("subtracted x", rp.ROSE, ("y ~ . - a", make_tiny_table()), {"seed": 1}),
        ("subtracted x", rp.ROSE, ("y ~ I(a/b)", make_tiny_table()), {"seed": 1}),
        ("subtracted x", rp.ROSE, ("y ~ factor(a) + b", make_tiny_table()), {"seed": 1}),
    ],
)
def test_crosscheck_reproduces_and_reports_known_r_bug(fault, function, arguments, options):
    result = crosscheck(function, *arguments, **options)
    assert not result.agrees
    assert any(fault in description for description in result.faults), result


def test_crosscheck_uses_unmodified_arguments():
    options = {"acc_measure": "recall", "r_compat": True, "seed": 1}
    result = crosscheck(
        rp.ROSE_eval, "Class ~ int_rate + term", pl.from_pandas(load_loans()), **options
    )
    assert result.agrees
    assert result.result.acc == rp.ROSE_eval("Class ~ int_rate + term", load_loans(), **options).acc
    for column in pd.Categorical(["u", "v"] * 10, ordered=True), [True, False] * 10:
        result = crosscheck(rp.ROSE, "y ~ .", make_tiny_table().assign(g=column), seed=1)
        assert (result.agrees, result.faults) == (
            False,
            ("it rejects ordered, boolean and date columns",),
        )
    result = crosscheck(rp.accuracy_meas, ["-", "-", "+"], [0.1, 0.7, 0.9], r_compat=True)
    assert result.agrees == bridge.is_sorted_in_r(["-", "+"]) == (not result.faults)


def test_roc_test_matches_r():
    assert crosscheck(
        rp.roc_test, load_loans()["Class"], load_loans()["int_rate"], load_loans()["inq_fi"]
    ).agrees


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        *designs.DESIGNS.values(),
        ("y ~ g + incomplete", {"weights": "w", "groups": np.arange(400)}),
        ("y ~ g:a + h:g", {"prevalence": 0.02, "method": "weighting"}),
        ("y ~ a * g", {"bias": "firth"}),
        ("y ~ a + g", {"bias": "king-zeng"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped rows")
def test_study_design_matches_r(formula, options):
    result = crosscheck(rp.case_control_logit, formula, designs.make_study_data(1), **options)
    assert result.agrees, result


@pytest.mark.filterwarnings("ignore:Dropped rows")
@pytest.mark.parametrize("formula", formulas.FORMULAS)
def test_formula_matches_r(formula):
    data = formulas.make_training_and_new_data(1)[0]
    if formula == "y ~ ns(a, 3) + scale(b) + incomplete":
        with pytest.raises(ValueError, match="rows that the fit left out"):
            crosscheck(rp.case_control_logit, formula, data)
        data = data.dropna(subset="incomplete")
    prevalence = (
        "cohort" if formula.endswith("- 1") else None
    )  # prior correction needs an intercept
    result = crosscheck(rp.case_control_logit, formula, data, prevalence=prevalence)
    assert result.agrees, result


@pytest.mark.parametrize("term", ["grade", "C(g, Treatment('v'))", "I(short > 0.2)"])
def test_crosscheck_passes_column_encoding_to_r(term):
    data = make_table().assign(
        g=np.resize(["u", "v", "w"], 200), short=np.resize(np.float32([0.1, 0.2, 0.7]), 200)
    )
    data["grade"] = pd.Categorical(data["g"], ordered=True)
    assert crosscheck(rp.case_control_logit, f"y ~ {term}", data).agrees


def test_crosscheck_reports_that_r_rejects_ordered_scores():
    grades = pd.Categorical(["a", "b", "b", "c"], ordered=True)
    assert "rejects ordered" in crosscheck(rp.roc_curve, [0, 0, 1, 1], grades).faults[0]


@pytest.mark.parametrize("options", [{"groups": "site"}, {"freq_weights": "k"}], ids=str)
def test_few_clusters_and_frequency_weights_match_r(options):
    data = make_mixed_table(400, 130, seed=1).assign(site=lambda frame: frame.index % 8)
    result = crosscheck(rp.case_control_logit, "y ~ a + g", data, **options)
    assert result.agrees, result
