import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.calibration import calibration_curve

import rose_py as rp
from tests.support import make_factor_table, make_table
from validation.tables import make_scores

Y, A, B = make_scores(300, 40, seed=0, shift=1, digits=12)


def get_legend_labels(ax):
    return [text.get_text().strip() for text in ax.get_legend().get_texts()]


def get_tick_labels(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def test_roc_plots_share_axes():
    first = rp.roc_curve(Y, A)
    second = rp.roc_accuracy(Y, B)
    ax = first.plot(label="_a")
    assert second.plot(ax) is ax
    assert get_legend_labels(ax) == [f"_a, AUC {first.auc:.3f}", f"AUC {second.auc:.3f}"]
    assert_array_equal(
        ax.lines[1].get_data(), [first.false_positive_rate, first.true_positive_rate]
    )


def test_precision_recall_plot_area_equals_average_precision():
    recall, precision = rp.roc_accuracy(Y, A).plot(kind="precision_recall").lines[1].get_data()
    assert -np.diff(recall) @ precision[:-1] == pytest.approx(metrics.average_precision_score(Y, A))


def test_calibration_plot_shows_decile_means():
    points = rp.roc_accuracy(Y, A).plot(kind="calibration").lines[-1].get_data()
    expected = calibration_curve(Y, A, n_bins=10, strategy="quantile")[::-1]
    assert_allclose(np.array(points, float), expected)
    with pytest.raises(ValueError, match="needs probabilities"):
        rp.roc_accuracy(Y, 9 * A).plot(kind="calibration")


def test_sample_plot_shows_original_and_resampled_rows():
    data = make_table()
    sample = rp.ROSE("y ~ .", data, seed=1)
    right, left = sample.plot(y="a").figure.axes
    assert (right.get_xlabel(), right.get_ylabel(), get_legend_labels(left)) == (
        "b",
        "a",
        ["0", "1"],
    )
    assert_array_equal(left.collections[1].get_offsets(), data.query("y == 1")[["b", "a"]])
    assert_array_equal(right.collections[0].get_offsets(), sample.data.query("y == 0")[["b", "a"]])


def test_sample_plot_validates_predictors_and_axes():
    assert rp.ovun_sample("y ~ b", make_table(), seed=1).plot().get_ylabel() == "row"
    with pytest.raises(ValueError, match="needs a numeric predictor"):
        rp.ROSE("y ~ g", make_factor_table(), seed=1).plot()
    with pytest.raises(ValueError, match="among the numeric predictors, 'a', 'b'"):
        rp.ROSE("y ~ .", make_factor_table(), seed=1).plot(x="g")
    with pytest.raises(ValueError, match="grid of subplots"):
        rp.ROSE("y ~ .", make_table(), seed=1).plot(plt.figure().add_axes((0, 0, 1, 1)))


def test_evaluation_plot_labels_each_evaluation():
    cv, boot = (
        rp.ROSE_eval("y ~ .", make_table(), method_assess=method, seed=1)
        for method in ("CV", "BOOT")
    )
    assert get_tick_labels(cv.plot(beside=[boot]).xaxis) == ["logit\nCV", "logit\nBOOT"]
    with pytest.raises(ValueError, match="1 entries for 2 evaluations"):
        cv.plot(beside=[boot], labels=["one"])


def test_forest_plot_shows_odds_ratios():
    fit = rp.case_control_logit("y ~ .", make_factor_table(), prevalence=0.1)
    ax = fit.plot()
    assert (get_tick_labels(ax.yaxis), ax.get_xscale()) == (list(fit.table().index), "log")
    intervals = [segment[:, 0] for segment in ax.collections[0].get_segments() if len(segment)]
    assert_allclose(intervals, fit.odds_ratios()[["low", "high"]])
    resampled_fit = rp.case_control_logit(
        "y ~ I(b / 99) + a", rp.ROSE("y ~ .", make_table(), seed=1)
    )
    assert not resampled_fit.plot().collections


def test_comparison_plot_shows_differences():
    comparison = rp.compare("y ~ .", make_table(), remedies=["none", "under", "rose"], seed=1)
    ax = comparison.plot(measure="brier")
    assert get_tick_labels(ax.yaxis) == ["under", "rose"]
    assert_allclose(ax.lines[1].get_xdata(), comparison.differences("brier")["difference"])


def test_ratio_study_plot_has_box_per_ratio_and_learner():
    options = {"learners": ["logit", "forward_logit"], "runs": 3, "truth": np.full(200, 0.1)}
    ax = rp.ratio_study("y ~ .", make_table(), seed=1, **options).plot()
    assert (get_tick_labels(ax.xaxis), len(ax.patches)) == (["1", "2", "full"], 6)
    assert get_legend_labels(ax) == ["logit", "forward_logit", "baseline"]


def test_forest_plot_prints_enough_digits_for_a_small_effect():
    data = make_factor_table().assign(b=lambda frame: frame["b"] * 1e4)
    fit = rp.case_control_logit("y ~ b", data)
    [label] = fit.plot().child_axes[0].get_yticklabels()
    printed_ratio = float(label.get_text().split()[0])
    assert np.log(printed_ratio) == pytest.approx(fit.params["b"], rel=0.1)
