"""Correct results for the calls in which R's ROSE is wrong or raises an error.

Bugs that concern an input type are covered by the tests of that type.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import rose_py as rp
from tests.support import (
    EVALUATORS,
    MODELS,
    ROSE_SAMPLERS,
    SAMPLERS,
    make_table,
    make_tiny_table,
    parametrize_calls,
)
from validation.tables import load_loans, make_shifted_normals


@pytest.mark.parametrize("function", [rp.accuracy_meas, rp.roc_accuracy])
def test_perfect_classifier_has_f1_of_one(function):
    assert function([0, 0, 1], [0.1, 0.2, 0.9]).F == 1
    assert function([0, 0, 1], [0.1, 0.2, 0.9], r_compat=True).F == 0.5


def test_mean_auc_of_noise_is_one_half():
    y = np.arange(200) < 10
    noise = np.random.RandomState(0).normal(size=(400, 200))
    assert np.mean([rp.roc_curve(y, x).auc for x in noise]) == pytest.approx(0.5, abs=0.015)
    assert np.mean([rp.roc_curve(y, x, r_compat=True).auc for x in noise]) > 0.55


def test_auc_is_exact_under_heavy_ties():
    data = load_loans()
    exact = roc_auc_score(data["Class"] == "bad", data["total_bal_il"])
    result = rp.roc_curve(data["Class"], data["total_bal_il"], n_thresholds=5)
    assert (result.positive, result.auc) == ("bad", pytest.approx(exact, abs=1e-12))
    assert rp.roc_curve(data["Class"], data["total_bal_il"], r_compat=True).positive == "good"


def test_default_estimate_is_out_of_sample():
    noise = [make_shifted_normals(1000, 20, 30, 0, seed) for seed in range(12)]
    estimates = [rp.ROSE_eval("y ~ .", data, repeats=1, seed=1).estimate for data in noise]
    r_estimates = [rp.ROSE_eval("y ~ .", data, seed=1, r_compat=True).estimate for data in noise]
    assert np.mean(estimates) == pytest.approx(0.5, abs=0.06)
    assert np.mean(r_estimates) > 0.75


def test_threshold_applies_to_probabilities():
    def estimate_recall(**options):
        defaults = {"acc_measure": "recall", "method_assess": "holdout", "seed": 1}
        return rp.ROSE_eval("y ~ .", make_table(), **defaults, **options).estimate

    recall = estimate_recall()
    assert recall == estimate_recall(predict_type="link", threshold=0)
    assert recall > estimate_recall(r_compat=True)


@parametrize_calls(SAMPLERS)
def test_second_level_is_minority_for_tied_classes(call):
    data = make_tiny_table().assign(y=pd.Categorical(["p", "q"] * 10, ["q", "p"]))
    sample = call("y ~ .", data, p=0.8)
    assert set(sample["y"]) == {"p", "q"}
    assert (sample["y"] == "p").mean() > 0.5


@parametrize_calls(SAMPLERS, exclude=[*ROSE_SAMPLERS, "rank", "under"])
def test_single_minority_row_is_repeated(call):
    sample = call("y ~ .", make_tiny_table().iloc[:17])
    assert set(sample.loc[sample["y"] == 1, "a"]) == {17}


@parametrize_calls(ROSE_SAMPLERS)
def test_rose_raises_for_single_minority_row(call):
    with pytest.raises(ValueError, match="two rows of each class"):
        call("y ~ .", make_tiny_table().iloc[:17])


@parametrize_calls(ROSE_SAMPLERS)
@pytest.mark.parametrize("p", [0, 1])
def test_rose_warns_for_class_with_no_sampled_rows(call, p):
    with pytest.warns(UserWarning, match=f"no rows of class {1 - p}"):
        assert call("y ~ .", make_tiny_table(), p=p)["y"].tolist() == [p] * 20


def test_under_sampling_never_exceeds_available_rows():
    data = make_table(100, 48)
    samples = [rp.ovun_sample("y ~ .", data, "under", seed=seed) for seed in range(40)]
    assert max(len(sample.data) for sample in samples) == 100
    assert all(len(set(sample.source_rows)) == len(sample.data) for sample in samples)


@parametrize_calls(SAMPLERS, exclude=["ROSESampler"])
def test_samplers_select_columns_from_formula(call):
    assert list(call("y ~ . - a", make_tiny_table())) == ["y", "b"]
    assert list(call("y ~ I(a/b)", make_tiny_table())) == ["y", "a", "b"]
    sample = call("y ~ factor(a) + b", make_tiny_table())
    assert sample["a"].dtype == np.int64
    assert_array_equal(sample["a"] > 16, sample["y"])


@parametrize_calls(MODELS)
def test_models_accept_subset_of_columns(call):
    expected = call("y ~ .", make_table()[["y", "b"]])
    assert_allclose(call("y ~ b", make_table()), expected)
    assert_allclose(call("y ~ . - a", make_table()), expected)


def test_term_undefined_after_smoothing_suggests_bounds():
    data = make_table().assign(x=lambda data: np.exp(2 * data["b"]))
    with pytest.raises(ValueError, match=r"log\(x\) is undefined.*bounds="):
        rp.ROSE_eval("y ~ log(x)", data, seed=1)
    assert EVALUATORS["ROSE_eval"]("y ~ log(x)", data, control_rose={"bounds": "observed"}).all()
    with pytest.warns(UserWarning, match=r"3 of 24 fits failed.*rose, logit.*log\(x\)"):
        result = rp.compare("y ~ log(x)", data, folds=3, repeats=1, seed=1)
    assert "rose (too few fits)" in repr(result).replace("\n", " ")
