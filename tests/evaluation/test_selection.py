"""Ranking and selecting candidates, thresholds, segments and importance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import precision_recall_curve, roc_auc_score

import rose_py as rp
from tests.support import make_factor_table
from validation.selection import run_winner_replicate

DATA = make_factor_table(600, 90).set_axis(np.arange(600)[::-1] * 2)
FORMULAS = {"noise": "y ~ g", "full": "y ~ a + b"}
RESULT = rp.evaluate("y ~ a + b + g", DATA, repeats=2, importance=True, seed=1)
COMPARISON = rp.compare(FORMULAS, DATA, remedies=["none", "under"], repeats=2, seed=1)
REPORT = rp.roc_accuracy(DATA["y"], 1 / (1 + np.exp(2 - DATA["b"])), 0.2)


def get_auc(formula, **options):
    result = rp.evaluate(formula, DATA, repeats=2, seed=1, **options)
    return result.table().loc["auc", "estimate"]


def test_difference_between_formulas_equals_that_of_evaluate():
    differences = COMPARISON.differences(baseline=("noise", "logit", "none"))
    expected = get_auc(FORMULAS["full"], remedy="under") - get_auc(FORMULAS["noise"])
    assert differences.loc[("full", "logit", "under"), "difference"] == pytest.approx(expected)
    assert differences["conclusion"]["full"].tolist() == ["better", "better"]


def test_baseline_without_formula_is_within_each_formula():
    flipped = COMPARISON.differences(baseline=("logit", "under"))["difference"]
    assert_allclose(flipped, -COMPARISON.differences()["difference"])


def test_summary_and_plot_rank_the_candidates():
    ranking = repr(COMPARISON).split("ranked by auc")[1]
    assert ranking.index("full") < ranking.index("noise")
    ax = COMPARISON.plot()
    assert ax.get_title() == "Ranking against noise, logit, none"
    assert ax.get_yticklabels()[-1].get_text() == "noise, logit, under"


@pytest.mark.parametrize("measure", ["auc", "brier", "average_precision"])
def test_clear_winner_needs_no_correction(measure):
    best = rp.compare(FORMULAS, DATA, remedies="none", seed=1).select_best(measure)
    assert (best.formula, best.learner, best.remedy) == ("full", "logit", "none")
    assert best.estimate == pytest.approx(best.uncorrected, abs=0.01)
    assert best.interval[0] < best.estimate < best.interval[1]


def test_winner_on_noise_is_corrected_towards_chance():
    means = pd.DataFrame([run_winner_replicate(seed, 0) for seed in range(8)]).mean()
    assert means["uncorrected"] > 0.57
    assert means["estimate"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: COMPARISON.differences(baseline=("tree", "none")), "baseline must be one of"),
        (lambda: rp.compare({"y": "y ~ a", "b": "I(b > 1) ~ a"}, DATA), "same response"),
        (lambda: RESULT.best_threshold(precision=0.5, capacity=0.1), "one rule"),
        (lambda: RESULT.best_threshold(cost_fp=1, cost_fn=[1, 2]), "2 values for 600 rows"),
        (lambda: RESULT.best_threshold(cost_fp=1, cost_fn=-DATA["a"]), "at least 0"),
        (lambda: RESULT.evaluate_threshold(recall=0.5), "recall"),
        (lambda: RESULT.table(by="g"), "one value per row"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("capacity", [None, 0.1])
def test_per_row_costs_equal_exhaustive_search(capacity):
    predictions = RESULT.predictions
    amounts = DATA["a"] ** 2 / 1000
    cost_fn = amounts.to_numpy()[predictions["row"]]
    is_positive = predictions["response"] == 1
    costs = {}
    for threshold in np.unique(predictions["predicted"]):
        predicted = predictions["predicted"] >= threshold
        if predicted.mean() <= (capacity or 1):
            costs[threshold] = (predicted & ~is_positive).sum() + cost_fn @ (
                ~predicted & is_positive
            )
    shuffled = amounts.sample(frac=1, random_state=0)  # it is aligned by its index
    threshold = RESULT.best_threshold(cost_fp=1, cost_fn=shuffled, capacity=capacity)
    assert threshold == min(costs, key=costs.get)


def test_threshold_table_and_precision_target_match_sklearn():
    precision, recall, thresholds = precision_recall_curve(DATA["y"], REPORT._input.scores)
    table = REPORT.tabulate_thresholds().loc[thresholds]
    assert_allclose(table[["precision", "sensitivity"]].T, [precision[:-1], recall[:-1]])
    selected = table.loc[REPORT.best_threshold(precision=0.4)]
    assert selected["precision"] >= 0.4
    assert selected["sensitivity"] == recall[precision >= 0.4].max()


def test_threshold_is_selected_on_the_other_folds():
    rule = {"cost_fp": 1, "cost_fn": 6}
    predictions = RESULT.predictions
    costs = []
    for _, repeat in predictions.groupby("repeat"):
        for fold, rows in repeat.groupby("fold"):
            others = repeat[repeat["fold"] != fold]
            report = rp.roc_accuracy(others["response"], others["predicted"])
            is_error = (rows["predicted"] >= report.best_threshold(**rule)) != rows["response"]
            costs.extend(is_error * (1 + 5 * rows["response"]))
    table = RESULT.evaluate_threshold(**rule)
    assert table.loc["cost", "estimate"] == pytest.approx(np.mean(costs))
    assert table.loc["threshold", "estimate"] == RESULT.best_threshold(**rule)
    assert table["estimate"].between(table["low"], table["high"]).all()


def test_threshold_with_times_is_selected_on_earlier_folds():
    result = rp.evaluate("y ~ a + b", DATA, time=np.arange(600), folds=2, seed=1)
    first, second = (rows for _, rows in result.predictions.groupby("fold"))
    threshold = rp.roc_accuracy(first["response"], first["predicted"]).best_threshold(capacity=0.2)
    rate = result.evaluate_threshold(capacity=0.2).loc["predicted_positive_rate", "estimate"]
    assert rate == pytest.approx((second["predicted"] >= threshold).mean())


def test_segment_equals_report_on_its_rows():
    rows = DATA["g"] == "v"
    expected = rp.roc_accuracy(DATA["y"][rows], REPORT._input.scores[rows], 0.2).table()
    pd.testing.assert_frame_equal(REPORT.table(by=DATA["g"]).loc["v"], expected)


def test_segment_counts_each_row_once_over_repeats():
    def get_width(repeats):
        table = rp.evaluate("y ~ b", DATA, repeats=repeats, seed=1).table(by=DATA["g"])
        return table.loc[("u", "brier"), "high"] - table.loc[("u", "brier"), "low"]

    assert get_width(4) == pytest.approx(get_width(1), rel=0.05)


@pytest.mark.parametrize("prevalence", [None, 0.01])
def test_segments_of_one_class_give_the_overall_rates(prevalence):
    results = [
        rp.evaluate("y ~ b", DATA, prevalence=prevalence, seed=1),
        rp.roc_accuracy(DATA["y"], REPORT._input.scores, 0.2, prevalence=prevalence),
    ]
    for result in results:
        estimates = result.table(by=DATA["y"].replace(1, np.nan))["estimate"]
        overall = result.table()["estimate"]
        assert estimates.loc[0, "specificity"] == pytest.approx(overall["specificity"])
        assert estimates.loc["(missing)", "sensitivity"] == pytest.approx(overall["sensitivity"])
        assert estimates.loc[0][["auc", "sensitivity", "calibration_slope"]].isna().all()


def test_fold_table_matches_sklearn():
    result = rp.evaluate("y ~ b", DATA, repeats=1, seed=1)
    folds = result.predictions.groupby("fold")
    expected = [roc_auc_score(rows["response"], rows["predicted"]) for _, rows in folds]
    assert_allclose(result.table(by="fold").xs("auc", level="measure")["estimate"], expected)
    assert len(RESULT.table(by="fold").index.unique("segment")) == 10


def test_importance_separates_signal_from_noise():
    assert (RESULT.importance.loc[["a", "b"], "low"] > 0).all()
    assert RESULT.importance.loc["g", "low"] < 0
    assert "permuted" in RESULT.summary()


def test_permuting_the_only_predictor_leaves_chance():
    result = rp.evaluate("y ~ b", DATA, importance=True, seed=1)
    expected = result.table().loc["auc", "estimate"] - 0.5
    assert result.importance.loc["b", "estimate"] == pytest.approx(expected, abs=0.06)
