import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn import metrics

import rose_py as rp
from validation.tables import make_scores


@pytest.mark.parametrize(
    "arguments", [(50, 9, 0, 1, 12), (3000, 90, 1, 1, 2), (900, 600, 2, -0.3, 1)]
)
def test_metrics_match_sklearn(arguments):
    y, p, _ = make_scores(*arguments)
    p = p.clip(0.01, 0.99)
    report = rp.roc_accuracy(y, p, 0.6)
    predicted_positive = p >= 0.6
    expected = {
        "auc": metrics.roc_auc_score(y, p),
        "precision": metrics.precision_score(y, predicted_positive),
        "recall": metrics.recall_score(y, predicted_positive),
        "F": metrics.f1_score(y, predicted_positive),
        "specificity": metrics.recall_score(y, predicted_positive, pos_label=0),
        "average_precision": metrics.average_precision_score(y, p),
        "brier": metrics.brier_score_loss(y, p),
        "deviance": 2 * metrics.log_loss(y, p),
        "calibration_slope": sm.Logit(y, sm.add_constant(logit(p))).fit(disp=0).params[1],
    }
    assert {name: getattr(report, name) for name in expected} == pytest.approx(expected, abs=1e-10)
    assert rp.accuracy_meas(y, p, 0.6).F == report.F


def test_score_equal_to_threshold_is_predicted_positive():
    assert rp.accuracy_meas([0, 1], [0.2, 0.5]).recall == 1


def test_top_decile_rate_prorates_ties():
    y = np.arange(20) % 4 == 3
    assert rp.roc_accuracy(y, np.arange(20)).top_decile_rate == 0.5
    assert rp.roc_accuracy(y, np.full(20, 0.3)).top_decile_rate == 0.25
    assert rp.roc_accuracy(y, [0] * 15 + [1, 1, 1, 1, 2]).top_decile_rate == (1 + 1 / 4) / 2


@pytest.mark.parametrize("predicted", [[-1.0, 0.2, 3], [0, 1, 1], [False, True, True]])
def test_probability_metrics_are_none_for_scores_and_labels(predicted):
    report = rp.roc_accuracy([0, 0, 1], predicted)
    assert report.brier is report.deviance is report.calibration_slope is None
    assert "brier" not in repr(report)


@pytest.mark.parametrize("p", [[0.1, 0.2, 0.9], [0.3, 0.3, 0.3]])
def test_calibration_slope_is_nan_without_class_overlap(p):
    assert np.isnan(rp.roc_accuracy([0, 0, 1], p).calibration_slope)
