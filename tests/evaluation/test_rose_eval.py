import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_array_equal

import rose_py as rp
from rose_py._metrics.registry import METRIC_NAMES, METRICS
from tests.support import (
    EVALUATORS,
    make_factor_table,
    make_table,
    make_tiny_table,
    parametrize_calls,
)


@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_holdout_matches_manual_computation(metric):
    data = make_factor_table()
    sample = rp.ROSE("y ~ a + b + g", data, p=0.4, seed=3)
    glm = smf.glm("y ~ a + b + g", sample.data, family=sm.families.Binomial()).fit(tol=1e-12)
    p = glm.predict(data)
    if METRICS[metric].required_input == "probabilities":
        p = rp.correct_probabilities(p, sample_prevalence=sample.sample_prevalence, prevalence=0.2)
    options = {"method_assess": "HOLDOUT", "control_rose": {"p": 0.4}, "seed": 3}
    if METRICS[metric].required_input == "threshold":
        options["threshold"] = 0.3
    evaluation = rp.ROSE_eval("y ~ .", data, acc_measure=metric, **options)
    assert evaluation.estimate == pytest.approx(getattr(rp.roc_accuracy(data["y"], p, 0.3), metric))
    assert evaluation.interval is None
    assert "in-sample" in repr(evaluation)


def test_folds_are_stratified_and_disjoint_from_training_rows():
    test_ids = []

    def record_test_ids(data, newdata):
        assert not set(data["id"]) & set(newdata["id"])
        test_ids.append(newdata["id"].tolist())
        return newdata["b"]

    data = make_table(203, 42).assign(id=[f"row {index}" for index in range(203)])
    evaluation = rp.ROSE_eval(
        "y ~ .", data, record_test_ids, acc_measure=lambda y, p: y.sum(), seed=1
    )
    assert set(evaluation.acc) == {8, 9}
    for repeat in range(3):
        assert sorted(np.concatenate(test_ids[5 * repeat : 5 * repeat + 5])) == sorted(data["id"])
    assert test_ids[0] != test_ids[5]
    assert "in-sample" not in repr(evaluation)


def test_interval_width_depends_on_positive_count_not_repeats():
    def compute_interval_width(minority_count, **options):
        result = rp.ROSE_eval("y ~ .", make_table(2000, minority_count), seed=1, **options)
        assert result.interval[0] < result.estimate < result.interval[1]
        return np.ptp(result.interval)

    assert compute_interval_width(25, repeats=12) == pytest.approx(
        compute_interval_width(25), rel=0.1
    )
    assert compute_interval_width(25, method_assess="LKOCV", K=200) == pytest.approx(
        compute_interval_width(25), rel=0.2
    )
    assert compute_interval_width(25) > 3 * compute_interval_width(400)


def test_interval_is_wilson_with_doubled_variance():
    # The positives' scores are scaled up so that DeLong's variance is the larger estimate.
    data = make_table(320, 20).assign(b=lambda d: d["b"] * (1 + 3 * d["y"]))
    options = {"method_assess": "LKOCV", "K": 32, "seed": 1}
    evaluation = rp.ROSE_eval("y ~ b", data, lambda _, new: new["b"], **options)
    variance = 2 * (np.ptp(rp.roc_curve(data["y"], data["b"]).ci(method="delong")) / 3.919928) ** 2
    for bound in evaluation.interval:
        standard_error = np.sqrt(
            variance * bound * (1 - bound) / (evaluation.estimate * (1 - evaluation.estimate))
        )
        assert abs(bound - evaluation.estimate) / standard_error == pytest.approx(
            2.093024
        )  # t, on 19 df


def test_score_equal_to_threshold_is_predicted_positive():
    options = {"acc_measure": "recall", "seed": 1}
    evaluation = rp.ROSE_eval("y ~ .", make_table(), lambda _, new: [0.5] * len(new), **options)
    assert evaluation.estimate == 1


def test_perfect_auc_has_nondegenerate_interval():
    data = make_table(100, 10).assign(b=lambda d: d["y"])
    low, high = rp.ROSE_eval("y ~ b", data, lambda _, new: new["b"], seed=1).interval
    fixed_test_set_low = rp.roc_accuracy(data["y"], data["b"]).table().loc["auc", "low"]
    assert 0.6 < low < fixed_test_set_low < high == 1


def test_bootstrap_interval_is_labeled_as_percentiles():
    result = rp.ROSE_eval("y ~ .", make_table(), method_assess="boot", B=20, seed=1)
    assert_array_equal(result.interval, np.percentile(result.acc, [2.5, 97.5]))
    assert "percentile" in result.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": 10}, "folds=10"),
        ({"K": 10, "method_assess": "cv"}, "folds=10"),
        ({"B": 20}, 'method_assess="BOOT"'),
    ],
)
def test_cv_raises_for_r_options_k_and_b(options, message):
    with pytest.raises(ValueError, match=message):
        rp.ROSE_eval("y ~ .", make_table(), seed=1, **options)


def test_r_compat_ignores_options_of_other_methods():
    evaluation = rp.ROSE_eval("y ~ .", make_table(), K=10, B=20, seed=1, r_compat=True)
    assert evaluation.method == "holdout"


def test_few_positives_reduce_fold_count_or_raise():
    with pytest.warns(UserWarning, match="4 folds instead of 5"):
        assert len(rp.ROSE_eval("y ~ .", make_tiny_table(), seed=1).acc) == 12
    with pytest.raises(ValueError, match="has 2 rows, too few"):
        rp.ROSE_eval("y ~ .", make_tiny_table().iloc[:18], seed=1)
    with pytest.raises(ValueError, match="Lower K"):
        rp.ROSE_eval("y ~ .", make_tiny_table().iloc[:18], method_assess="LKOCV", seed=1)


def test_summary_counts_undefined_estimates():
    result = rp.ROSE_eval("y ~ .", make_table(), acc_measure="precision", threshold=1, seed=1)
    assert np.isnan(result.estimate)
    assert "undefined in 3 of 3 estimates" in repr(result)


def test_single_class_sample_predicts_constant():
    assert rp.ROSE_eval("y ~ .", make_table(), control_rose={"p": 0}, seed=1).estimate == 0.5


def test_control_rose_accepts_dotted_r_names():
    def compute_scores(control):
        return rp.ROSE_eval("y ~ .", make_table(), control_rose=control, seed=1).acc.tolist()

    assert (
        compute_scores({"hmult.mino": 3})
        == compute_scores({"hmult_mino": 3})
        != compute_scores(None)
    )
    with pytest.raises(ValueError, match="A key of control_rose must be one of"):
        compute_scores({"seed": 1})
    with pytest.raises(TypeError, match="must be a dict"):
        compute_scores([0.3])


@parametrize_calls(EVALUATORS)
def test_already_resampled_data_raises(call):
    with pytest.raises(ValueError, match="Pass the original rows"):
        call("y ~ .", rp.ROSE("y ~ .", make_table(), seed=1).data)


@pytest.mark.parametrize(
    "options",
    [
        {"method_assess": "BOOT", "folds": 10},
        {"method_assess": "holdout", "repeats": 3},
        {"method_assess": "LKOCV", "B": 10},
        {"method_assess": "BOOT", "K": 10},
        {"B": 100},
        {"threshold": 0.3},
        {"predict_type": "link"},
    ],
    ids=str,
)
def test_unused_option_raises(options):
    with pytest.raises(ValueError, match=f"^{list(options)[-1]}"):
        rp.ROSE_eval("y ~ .", make_table(), **options)


@pytest.mark.parametrize("term", ["I(a == 100)", "I(a != 100):b", "I((a + 1) %in% c(99, 100))"])
def test_equality_term_on_smoothed_column_raises_unless_rounded(term):
    with pytest.raises(ValueError, match=r"tests for exact values.*round_integers=True"):
        rp.ROSE_eval(f"y ~ {term}", make_table(), seed=1)
    control = {"round_integers": True}
    assert rp.ROSE_eval(f"y ~ {term}", make_table(), control_rose=control, seed=1).estimate != 0.5
