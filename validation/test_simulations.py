"""The claims that only a simulation can check."""

import pytest

from validation import (
    calibration,
    compare_false_positives,
    cv_interval,
    design_coverage,
    groups_and_time,
    ill_conditioned,
    intervals,
)


def test_cv_is_unbiased_on_noise_and_has_nominal_coverage():
    results = cv_interval.tabulate_coverage(cv_interval.MAIN_DESIGNS)
    assert results.xs(0, level="distance")["estimate"].between(0.485, 0.515).all(), results
    assert results["coverage"].between(0.9, 0.99).all(), results


def test_case_control_intervals_have_nominal_coverage():
    results = design_coverage.estimate_coverage()
    assert results.between(0.93, 0.97).all(), results


@pytest.mark.parametrize("design", intervals.DESIGNS)
@pytest.mark.parametrize("positives", [20, 200])
def test_metric_intervals_have_nominal_coverage(design, positives):
    results = intervals.estimate_coverage(design, positives, distance=1.4, replicate_count=600)
    assert (results >= 0.9).all(), results


@pytest.mark.parametrize("distance", [0, 1.5])
def test_grouped_cv_is_unbiased_and_has_nominal_coverage(distance):
    true_auc, estimate, coverage = groups_and_time.average_replicates(
        groups_and_time.run_grouped_replicate, "logit", distance
    )
    assert abs(estimate - true_auc) < 0.02
    assert coverage >= 0.9


def test_ill_conditioned_fits_match_r_or_raise_for_separation():
    results = ill_conditioned.count_outcomes(range(90))
    assert not [outcome for outcome in results if ill_conditioned.is_failure(outcome)]
    assert results["separation error"] > 5


def test_sigmoid_calibrates_classifier_fitted_on_rose():
    results = calibration.tabulate_calibration().xs("sigmoid", level=1)
    assert results["slope"].between(0.9, 1.15).all(), results
    assert results["mean / prevalence"].between(0.95, 1.05).all(), results


def test_compare_has_low_false_positive_rate_on_noise():
    assert (
        compare_false_positives.count_false_positives()
        <= 0.1 * compare_false_positives.REPLICATE_COUNT
    )
