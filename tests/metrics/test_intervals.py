"""Intervals under ties and noise, frequency weights, and the inferred positive class."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit
from scipy.stats import norm

import rose_py as rp
from tests.support import METRIC_FUNCTIONS, make_table, parametrize_calls
from validation.intervals import estimate_discrete_coverage
from validation.tables import make_scores


def test_top_decile_interval_covers_with_three_scores():
    assert estimate_discrete_coverage("three scores", 100, 200)["top_decile_rate"] >= 0.9


def test_ks_interval_covers_on_noise():
    assert estimate_discrete_coverage("noise", 40, 200)["ks"] >= 0.9


def test_calibration_excludes_probabilities_of_zero_and_one():
    y, p, _ = make_scores(500, 100, 0, shift=1, digits=6)
    expected = rp.roc_accuracy(y, p)
    actual = rp.roc_accuracy(np.r_[y, 1, 0, 0], np.r_[p, 0, 0, 1])
    assert actual.calibration_slope == pytest.approx(expected.calibration_slope)
    assert actual.calibration_intercept == pytest.approx(expected.calibration_intercept)
    assert "exclude 3 rows" in repr(actual)


@pytest.mark.parametrize(
    "names", [(), ("prevalence",), ("weights",), ("groups",), ("weights", "groups")], ids=str
)
def test_frequency_weights_equal_the_expanded_rows(names):
    y, p, _ = make_scores(300, 60, 0, shift=1, digits=2)
    counts = np.arange(300) % 5
    per_row = {"weights": np.where(y, 1.0, 4.5) + p, "groups": np.arange(300) // 3}

    def compute_report(indices, **options):
        options |= {name: per_row[name][indices] if name in per_row else 0.02 for name in names}
        return rp.roc_accuracy(y[indices], p[indices], 0.6, **options)

    actual = compute_report(np.arange(300), freq_weights=counts)
    expected = compute_report(np.arange(300).repeat(counts))
    assert_frame_equal(actual.table(), expected.table())
    assert_allclose(actual.counts, expected.counts)


def test_contingency_counts_require_frequency_weights():
    y = [1, 1, 0, 0]
    x = [2.0, 1, 2, 1]
    counts = [30, 70, 100, 900]
    expected = rp.roc_curve(np.repeat(y, counts), np.repeat(x, counts)).ci()
    assert rp.roc_curve(y, x, freq_weights=counts).ci() == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"look like counts.*freq_weights="):
        rp.roc_curve(y, x, weights=counts)
    with pytest.raises(ValueError, match=r"freq_weights must hold counts; got 0\.5"):
        rp.roc_curve(y, x, freq_weights=[0.5, 1, 1, 1])


@parametrize_calls(METRIC_FUNCTIONS)
def test_reversed_auc_of_an_inferred_positive_class_raises(call):
    is_bad = np.arange(100) < 63
    risk = expit(np.random.RandomState(0).normal(is_bad))
    labels = np.where(is_bad, "bad", "good")
    with pytest.raises(ValueError, match="Pass positive='good' or positive='bad'"):
        call(labels, risk)
    assert_allclose(call(labels, risk, positive="bad"), call(is_bad, risk))


def test_roc_test_counts_each_row_of_two_evaluations_once():
    data = make_table(600, 90)
    results = [
        rp.roc_test(*(rp.evaluate(f"y ~ {x}", data, repeats=repeats, seed=1) for x in "ab"))
        for repeats in (1, 5)
    ]
    assert results[1].statistic == pytest.approx(results[0].statistic, abs=0.25)
    direct = rp.roc_test(data["y"], data["a"], data["b"])
    assert results[1].difference == pytest.approx(direct.difference, abs=0.01)
    assert np.ptp(results[1].ci()) == pytest.approx(2**0.5 * np.ptp(direct.ci()), rel=0.1)
    with pytest.raises(ValueError, match="differ in their rows"):
        rp.roc_test(rp.evaluate("y ~ a", data, seed=1), rp.evaluate("y ~ a", data[1:], seed=1))


def test_plot_raises_for_kind_passed_as_axes():
    with pytest.raises(TypeError, match="pass kind='calibration'"):
        rp.roc_accuracy(*make_scores(300, 60, 0, 1, 6)[:2]).plot("calibration")


def test_net_benefit_raises_for_threshold_of_one():
    with pytest.raises(ValueError, match=r"thresholds must lie strictly between 0 and 1.*got 1"):
        rp.roc_accuracy(*make_scores(300, 60, 0, 1, 6)[:2]).net_benefit(pd.Series([0.5, 1]))


@pytest.mark.parametrize("is_cross_validated", [False, True])
def test_average_precision_interval_covers_with_few_controls(is_cross_validated):
    thresholds = np.linspace(-6, 9, 3001)
    true_positives = 0.001 * norm.sf(thresholds, 1.5)
    precisions = true_positives / (true_positives + 0.999 * norm.sf(thresholds))
    expected = np.average(precisions, weights=norm.pdf(thresholds, 1.5))
    y = np.repeat([1, 0], 200)
    covered_count = 0
    for seed in range(20):
        data = pd.DataFrame({"y": y, "x": np.random.default_rng(seed).normal(1.5 * y)})
        result = rp.roc_accuracy(y, data["x"], prevalence=0.001)
        if is_cross_validated:
            result = rp.evaluate("y ~ x", data, prevalence=0.001, repeats=1, seed=1)
        _, low, high = result.table().loc["average_precision"]
        covered_count += low < expected < high
    assert covered_count >= 18
