"""One aggregation for each metric, in every function that cross-validates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, PredefinedSplit

import rose_py as rp
from validation.tables import make_shifted_normals

DATA = make_shifted_normals(1000, 50, 3, 1.5, seed=0)


def score_by_x0(data, newdata):
    return newdata["x0"]


@pytest.mark.parametrize("options", [{}, {"groups": np.arange(1000) % 170}], ids=["rows", "groups"])
def test_compare_reports_same_estimates_as_evaluate(options):
    expected = rp.evaluate("y ~ .", DATA, remedy="rose", seed=1, **options).table()["estimate"]
    baseline = rp.evaluate("y ~ .", DATA, seed=1, **options).table()["estimate"]
    comparison = rp.compare("y ~ .", DATA, remedies=["none", "rose"], seed=1, **options)
    for name in expected.index[:-3]:  # for calibration metrics, neither higher nor lower is better
        difference = comparison.differences(name)["difference"].item()
        assert difference == pytest.approx(expected[name] - baseline[name], abs=1e-12)
    assert f"{expected['average_precision']:.4g}" in repr(comparison)
    by_fit = comparison.results.query("remedy == 'rose'")
    assert_allclose(by_fit["average_precision"].mean(), expected["average_precision"])
    precision = rp.ROSE_eval("y ~ .", DATA, acc_measure="average_precision", seed=1, **options)
    assert precision.estimate == pytest.approx(expected["average_precision"], abs=0.03)


def test_folds_are_weighted_by_their_class_counts():
    large = make_shifted_normals(1000, 200, 1, 1, seed=0).assign(year=lambda data: data.index % 2)
    # In each small fold the one positive has the highest score.
    small = pd.DataFrame(
        {"x0": np.tile([9, 0, 1], 6), "y": [1, 0, 0] * 6, "year": np.arange(6, 24) // 3}
    )
    data = pd.concat([large, small], ignore_index=True)
    options = {"folds": LeaveOneGroupOut(), "groups": "year", "seed": 1}
    evaluation = rp.evaluate("y ~ x0", data, score_by_x0, **options)
    auc = evaluation.table().loc["auc", "estimate"]
    assert auc == pytest.approx(rp.roc_curve(large["y"], large["x0"]).auc, abs=0.01)
    assert rp.ROSE_eval("y ~ x0", data, score_by_x0, **options).estimate == pytest.approx(auc)
    false_positive_rates, true_positive_rates = evaluation.plot().lines[-1].get_data()
    area = np.diff(false_positive_rates) @ (true_positive_rates[1:] + true_positive_rates[:-1]) / 2
    assert area == pytest.approx(auc, abs=5e-4)


def test_uncertain_gain_is_inconclusive_within_the_range_of_the_metric():
    def score_unstably(data, newdata):
        is_reversed = data["y"].mean() < 0.3 and data["id"].min() > 0
        return -newdata["x0"] if is_reversed else newdata["x0"]

    data = make_shifted_normals(600, 60, 1, 4, seed=0).assign(id=np.arange(600))
    options = {"learners": score_unstably, "remedies": ["none", "under"], "repeats": 1, "seed": 1}
    comparison = rp.compare("y ~ .", data, folds=3, **options)
    row = comparison.differences().iloc[0]
    assert (row["conclusion"], row["high"]) == ("inconclusive", 1)
    assert row["low"] >= -1
    assert "Inconclusive: under (+0.33)" in repr(comparison)


def simulate_periods(drift):
    random = np.random.RandomState(0)
    day = np.arange(6000)
    y = random.rand(6000) < 0.1
    return pd.DataFrame({"y": y, "x0": random.normal(y * (1.8 - drift * day / 6000)), "day": day})


def test_latest_period_is_reported_under_a_trend():
    data = simulate_periods(drift=1.8)
    evaluation = rp.evaluate("y ~ x0", data, time="day")
    expected = rp.roc_curve(data["y"][5000:], data["x0"][5000:]).auc
    assert evaluation.table().loc["auc", "estimate"] == pytest.approx(expected)
    assert len(evaluation.predictions) == 5000
    comparison = rp.compare("y ~ x0", data, remedies="none", time="day")
    assert f"{expected:.4g}" in repr(comparison)
    assert rp.ROSE_eval("y ~ x0", data, time="day", seed=1).estimate == pytest.approx(expected)
    assert "latest period" in repr(evaluation).replace("\n", " ")


def test_all_periods_are_reported_without_a_trend():
    data = simulate_periods(drift=0)
    auc = rp.evaluate("y ~ x0", data, time="day").table().loc["auc", "estimate"]
    assert auc == pytest.approx(rp.roc_curve(data["y"][1000:], data["x0"][1000:]).auc, abs=0.002)


def test_ratio_study_uses_one_response_scale_for_all_runs():
    def score_rows(data, newdata):
        return newdata["x0"] if len(data) > 100 else 1 / (1 + np.exp(-newdata["x0"]))

    study = rp.ratio_study("y ~ .", DATA, learners=score_rows, ratios=[1, 8], runs=2, seed=1)
    assert study.results["brier"].isna().all()
    assert study.results["auc"].notna().all()


@pytest.mark.parametrize("uses_time", [True, False])
def test_sample_shows_drift_in_the_prevalence_as_the_whole_table_does(uses_time):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40_000), "day": np.arange(40_000) // 5000})
    data["y"] = rng.random(40_000) < expit(data["x"] + 0.2 * data["day"] - 4.5)
    sample = rp.ovun_sample("y ~ .", data, "under", ratio=3, seed=1)

    def compute_ratios(source, frame):
        options = {"folds": PredefinedSplit(np.where(frame["day"] < 6, -1, 0))}
        if uses_time:
            options = {"folds": 7, "time": "day"}
        result = rp.evaluate("y ~ x", source, groups=False, **options)
        by_fold = result.table(by="fold").xs("observed_expected", level="measure")["estimate"]
        return [result.table().loc["observed_expected", "estimate"], *by_fold]

    expected = compute_ratios(data, data)
    assert expected[0] > 1.5
    assert compute_ratios(sample, sample.data) == pytest.approx(expected, rel=0.15)


def test_threshold_from_earlier_periods_is_scored_on_the_latest_under_a_trend():
    evaluation = rp.evaluate("y ~ x0", simulate_periods(drift=1.8), time="day")
    earlier = evaluation.predictions.query("fold < 5")
    latest = evaluation.predictions.query("fold == 5")
    threshold = rp.roc_accuracy(earlier["response"], earlier["predicted"]).best_threshold(
        capacity=0.2
    )
    table = evaluation.evaluate_threshold(capacity=0.2)["estimate"]
    assert table["predicted_positive_rate"] == pytest.approx(
        (latest["predicted"] >= threshold).mean()
    )
    assert table["threshold"] == evaluation.best_threshold(capacity=0.2)


def test_segment_without_scored_rows_is_nan():
    data = simulate_periods(drift=0)
    table = rp.evaluate("y ~ x0", data, time="day").table(by=data["day"] // 1000)
    assert table.loc[0].isna().all(axis=None)
    assert table.loc[1, "estimate"].notna().all()


def test_row_without_a_response_may_lack_its_group_and_weight():
    data = DATA.assign(id=DATA.index % 40, w=1.5).astype(float)
    data.loc[0, ["y", "id", "w"]] = np.nan
    options = {"groups": "id", "weights": "w", "folds": LeaveOneGroupOut(), "seed": 1}
    with pytest.warns(UserWarning, match="Dropped"):
        actual = rp.evaluate("y ~ .", data, **options)
    assert actual.table().equals(rp.evaluate("y ~ .", data[1:], **options).table())


def test_threshold_is_selected_on_earlier_periods_whatever_the_folds_order():
    data = simulate_periods(drift=0).eval("day = day // 1000")
    folds = [(data["day"] < day, data["day"] == day) for day in range(1, 6)]
    forward, backward = (
        rp.evaluate("y ~ x0", data, time="day", folds=x, seed=1).evaluate_threshold(capacity=0.1)
        for x in (folds, folds[::-1])
    )
    assert_allclose(backward, forward)


def test_other_groups_of_the_same_period_are_not_earlier():
    data = simulate_periods(drift=0)
    evaluation = rp.evaluate("y ~ x0", data, time="day", groups=data.index % 500, folds=1, seed=1)
    with pytest.raises(ValueError, match="No fold has earlier folds"):
        evaluation.evaluate_threshold(capacity=0.1)


def test_roc_test_compares_the_latest_period_if_one_result_has_a_trend():
    data = simulate_periods(drift=1.8).assign(noise=np.random.default_rng(0).normal(size=6000))
    trending, constant = (rp.evaluate(f"y ~ {x}", data, time="day") for x in ("x0", "noise"))
    expected = [x.table(by="fold").loc[(5, "auc"), "estimate"] for x in (trending, constant)]
    assert rp.roc_test(trending, constant).difference == pytest.approx(expected[0] - expected[1])
    assert rp.roc_test(constant, trending).difference == pytest.approx(expected[1] - expected[0])


def test_weighted_leave_one_out_scores_do_not_reveal_the_left_out_class():
    data = DATA[::20].assign(y=np.arange(50) < 12, w=np.random.default_rng(0).lognormal(size=50))
    result = rp.evaluate("y ~ 1", data, weights="w", folds=LeaveOneOut(), seed=1)
    scores = np.concatenate([fold.scores for fold in result._repeats[0]])
    assert np.ptp(scores) < 1e-9
