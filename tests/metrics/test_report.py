"""Intervals, survey designs and threshold analysis. The golden files test agreement with R."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import rose_py as rp
from rose_py._metrics.ranking import MetricInput
from rose_py._metrics.registry import METRIC_NAMES, METRICS
from rose_py._metrics.survey_design import SurveyDesign
from validation.tables import make_scores

Y, P, B = make_scores(600, 60, seed=0, shift=1.2, digits=2)
P = P.clip(0.01, 0.99)
W = np.random.RandomState(0).randint(1, 5, 600)


def test_integer_weights_equal_repeated_rows():
    weighted = rp.roc_accuracy(Y, P, weights=W)
    repeated = rp.roc_accuracy(Y.repeat(W), P.repeat(W))
    assert_allclose(weighted.table()["estimate"], repeated.table()["estimate"])
    assert_allclose(weighted.gains(), repeated.gains())
    assert_allclose(
        weighted.counts, metrics.confusion_matrix(Y, P >= 0.5, sample_weight=W)[::-1, ::-1]
    )
    assert weighted.average_precision == pytest.approx(
        metrics.average_precision_score(Y, P, sample_weight=W)
    )
    assert_allclose(rp.roc_accuracy(Y, P, weights=W / 77).table(), weighted.table())
    assert rp.roc_curve(Y, P, weights=W - 1).auc == pytest.approx(
        metrics.roc_auc_score(Y, P, sample_weight=W - 1)
    )


@pytest.mark.parametrize("name", [name for name in METRIC_NAMES if name != "top_decile_rate"])
def test_influence_matches_finite_difference(name):
    def estimate_metric(weights):
        return METRICS[name].estimate(MetricInput(SurveyDesign(Y == 1, weights), P, P >= 0.5, P))

    perturbation = 1e-5 * np.random.RandomState(1).normal(size=600)
    change = estimate_metric(W + perturbation).value - estimate_metric(W - perturbation).value
    assert estimate_metric(1.0 * W).compute_influence() @ perturbation == pytest.approx(
        change / 2, rel=1e-4
    )


def test_prevalence_changes_only_dependent_metrics():
    unadjusted = rp.roc_accuracy(Y, P)
    adjusted = rp.roc_accuracy(Y, P, prevalence=0.01)
    invariant_metrics = ["auc", "ks", "sensitivity", "specificity"]
    assert_allclose(
        adjusted.table().loc[invariant_metrics], unadjusted.table().loc[invariant_metrics]
    )
    true_positives = 0.01 * unadjusted.sensitivity
    false_positives = 0.99 * (1 - unadjusted.specificity)
    assert adjusted.precision == pytest.approx(true_positives / (true_positives + false_positives))
    assert adjusted.net_benefit([0.5]).loc[0.5].tolist() == pytest.approx(
        [true_positives - false_positives, -0.98, 0]
    )
    assert "a prevalence of 0.01" in repr(adjusted)


def test_duplicates_within_group_do_not_narrow_intervals():
    original = rp.roc_accuracy(Y, P)
    triplicated = rp.roc_accuracy(Y.repeat(3), P.repeat(3), groups=np.arange(600).repeat(3))
    assert_allclose(triplicated.table(), original.table(), atol=0.012)
    test = rp.roc_test(Y.repeat(3), P.repeat(3), B.repeat(3), groups=np.arange(600).repeat(3))
    assert test.statistic == pytest.approx(rp.roc_test(Y, P, B).statistic)


@pytest.mark.parametrize("capacity", [0, 0.003, 0.05, 0.1, 1])
def test_best_threshold_respects_capacity_with_ties(capacity):
    rounded = P.round(1)
    threshold = rp.roc_accuracy(Y, rounded).best_threshold(capacity=capacity)
    assert (rounded >= threshold).mean() <= capacity
    assert capacity == 1 or (rounded >= rounded[rounded < threshold].max()).mean() > capacity


def test_best_threshold_requires_single_complete_rule():
    report = rp.roc_accuracy(Y, P)
    assert report.best_threshold(cost_fp=1, cost_fn=0) == np.inf
    with pytest.raises(ValueError, match="one rule"):
        report.best_threshold(capacity=0.1, sensitivity=0.9)
    with pytest.raises(ValueError, match="cost_fn must be a number"):
        report.best_threshold(cost_fp=1)


def test_gains_prorates_ties():
    gains = rp.roc_accuracy([1, 0, 1, 0, 0, 0], [3, 2, 2, 2, 2, 1]).gains(3)
    assert gains["positives"].tolist() == [1.25, 0.5, 0.25]
    assert gains["lowest_score"].tolist() == [2, 2, 1]
    assert gains["cumulative_lift"].iloc[-1] == 1


def test_report_notes_miscalibration_and_extreme_threshold():
    report = rp.roc_accuracy(Y, P / 2)
    assert report.observed_expected == pytest.approx(60 / (P / 2).sum())
    assert "times too high" in repr(report)
    assert "best_threshold" in repr(report)
    assert len(report.summary().splitlines()) <= 24


def test_roc_test_of_curves_requires_paired_false():
    a = rp.roc_curve(Y[:300], P[:300])
    b = rp.roc_curve(Y[300:], B[300:])
    for options in {}, {"paired": True}:
        with pytest.raises(ValueError, match="paired=False"):
            rp.roc_test(a, b, **options)
    with pytest.raises(ValueError, match="two results of roc_curve"):
        rp.roc_test(Y, P, B, paired=False)


@pytest.mark.parametrize("kind", ["roc", "precision_recall", "calibration", "gains", "decision"])
def test_report_plots_share_axes(kind):
    ax = rp.roc_accuracy(Y, P, weights=W).plot(kind=kind, label="first")
    assert rp.roc_accuracy(Y, B.clip(0.01, 0.99)).plot(ax, kind=kind, label="second") is ax
    entries = [text.get_text().split(",")[0] for text in ax.get_legend().get_texts()]
    assert entries[-2:] == ["first", "second"]


def test_report_notes_all_rows_predicted_positive():
    y = [0, 0, 0, 1, 0, 1]
    ratings = [1, 1, 2, 2, 3, 4]
    assert "Every row is predicted positive" in str(rp.roc_accuracy(y, ratings, threshold=0.5))
    assert "predicted positive" not in str(rp.roc_accuracy(y, ratings, threshold=2.5))


@pytest.mark.parametrize("groups", [None, np.arange(100) // 2])
def test_perfect_ranking_intervals_tolerate_weight_rounding(groups):
    y = np.arange(100) < 16
    p = np.linspace(0.99, 0.01, 100)
    names = ["auc", "ks", "average_precision", "top_decile_rate"]
    expected = rp.roc_accuracy(y, p, groups=groups).table().loc[names]
    for seed in range(20):
        weights = np.random.default_rng(seed).uniform(0.99, 1.01, 100)
        actual = rp.roc_accuracy(y, p, weights=weights, groups=groups).table().loc[names]
        assert_allclose(actual, expected, atol=0.01)


def test_gains_reports_levels_of_ordered_category():
    grades = pd.Categorical(list("AABBCCDD"), list("ABCD"), ordered=True)
    gains = rp.roc_accuracy([0, 0, 0, 0, 0, 1, 0, 1], grades, "C").gains(4)
    assert gains["lowest_score"].tolist() == list("DCBA")
