import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn import metrics

import rose_py as rp
from validation.tables import make_scores

Y, A, B = make_scores(300, 40, seed=0, shift=1, digits=2)


def test_roc_curve_matches_sklearn():
    curve = rp.roc_curve(Y, A)
    false_positive_rate, true_positive_rate, _ = metrics.roc_curve(Y, A, drop_intermediate=False)
    assert_allclose(curve.false_positive_rate[::-1], false_positive_rate)
    assert_allclose(curve.true_positive_rate[::-1], true_positive_rate)


def test_n_thresholds_does_not_change_auc():
    subsampled = rp.roc_curve(Y, A, n_thresholds=5)
    assert (len(subsampled.thresholds), subsampled.auc) == (6, rp.roc_curve(Y, A).auc)


def test_roc_curve_distinguishes_adjacent_floats():
    curve = rp.roc_curve([0, 1], [0.3, np.nextafter(0.3, 1)])
    assert (curve.false_positive_rate[1], curve.true_positive_rate[1]) == (0, 1)


def test_delong_interval_is_nan_for_single_positive():
    curve = rp.roc_curve([0, 0, 1], [1, 3, 2])
    assert curve.auc == 0.5
    assert np.isnan(curve.ci(method="delong")).all()
    assert np.ptp(curve.ci()) > 0.8


def test_paired_roc_test_is_antisymmetric():
    forward = rp.roc_test(Y, A, B)
    reverse = rp.roc_test(Y, B, A)
    equivalent = rp.roc_test(Y, A, 2 * A)
    assert forward.difference == pytest.approx(rp.roc_curve(Y, A).auc - rp.roc_curve(Y, B).auc)
    assert (forward.statistic, forward.pvalue) == (-reverse.statistic, reverse.pvalue)
    assert (equivalent.statistic, equivalent.pvalue) == (0, 1)


def test_ci_raises_for_alpha_passed_as_level():
    with pytest.raises(ValueError, match=r"For a 95% interval, pass 0\.95"):
        rp.roc_curve([0, 0, 1, 1], [1, 3, 2, 4]).ci(0.05)


def test_score_interval_is_wide_for_three_separated_positives():
    curve = rp.roc_curve([0] * 500 + [1] * 3, range(503))
    trial_count = 1500 / (1 + 250.5 / 2)  # Newcombe's model, at an AUC of 1
    assert curve.ci() == pytest.approx((trial_count / (trial_count + 1.959964**2), 1))
    assert rp.roc_curve([0] * 500 + [1] * 3, range(503), r_compat=True).ci()[0] > 0.99


@pytest.mark.parametrize("positive_std", [1, 2])
def test_score_interval_covers_high_auc_with_ten_positives(positive_std):
    rng = np.random.RandomState(0)
    y = np.arange(510) < 10
    shift = norm.ppf(0.97) * np.hypot(1, positive_std)
    draws = (rng.normal(shift * y, np.where(y, positive_std, 1)) for _ in range(400))
    low, high = np.transpose([rp.roc_curve(y, scores).ci() for scores in draws])
    assert np.mean((low <= 0.97) & (high >= 0.97)) >= 0.9
