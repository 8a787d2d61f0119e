import tracemalloc

import numpy as np
import pandas as pd
import pytest
from imblearn import FunctionSampler
from imblearn.over_sampling import SMOTE, SMOTENC, KMeansSMOTE, RandomOverSampler
from imblearn.under_sampling import OneSidedSelection, RandomUnderSampler
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import rose_py as rp
from rose_py.sklearn import ROSESampler
from tests.support import make_factor_table, make_table
from validation.tables import make_mixed_table

REMEDIES = ["none", "weights", "under", "over", "both", "rose", "ensemble"]


def test_every_strategy_is_scored_at_population_prevalence():
    comparison = rp.compare("y ~ .", make_table(3000, 150), remedies=REMEDIES, repeats=1, seed=1)
    means = comparison.results.groupby("remedy")[["brier", "recall", "specificity"]].mean()
    assert_allclose(means / means.loc["none"], 1, rtol=0.06)
    assert list(comparison.results)[:5] == ["repeat", "fold", "remedy", "learner", "auc"]
    assert set(comparison.differences()["conclusion"]) == {"equivalent", "inconclusive"}


def test_strategy_results_are_independent_of_other_strategies():
    all_strategies, rose_only = (
        rp.compare("y ~ .", make_table(), remedies=remedies, seed=1)
        for remedies in (REMEDIES, "rose")
    )
    assert (
        all_strategies.results.query("remedy == 'rose'")["auc"].tolist()
        == rose_only.results["auc"].tolist()
    )
    assert "For a conclusion" in repr(rose_only)
    with pytest.raises(ValueError, match='or the remedy "none"'):
        rose_only.differences()


def test_differences_use_the_corrected_resampled_t():
    comparison = rp.compare("y ~ .", make_table(), remedies=["none", "under", "rose"], seed=1)
    wide = comparison.results.pivot(index=["repeat", "fold"], columns="remedy", values="brier")
    differences = wide["under"] - wide["none"]
    expected_interval = stats.t.interval(
        0.975, 14, differences.mean(), differences.std() * np.sqrt(1 / 15 + 1 / 4)
    )
    assert_allclose(
        comparison.differences("brier").loc[("logit", "under"), ["low", "high"]].tolist(),
        expected_interval,
    )


def test_summary_names_better_strategy():
    data = make_table(2000, 100)
    comparison = rp.compare(
        "y ~ .", data, learners=RidgeClassifier(), remedies=REMEDIES[:2], seed=1
    )
    assert "Differences in recall from no rebalancing. Better: weights" in comparison.summary(
        "recall"
    )
    assert "There is no conclusion" in comparison.summary("brier")


@pytest.mark.parametrize(
    "sampler",
    [
        SMOTE(),
        KMeansSMOTE(cluster_balance_threshold=0.01, kmeans_estimator=2),
        OneSidedSelection(),
        SMOTENC("auto"),
        RandomOverSampler(),
        ROSESampler(bounds="observed"),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_third_party_samplers_accept_unencoded_table(sampler):
    data = make_mixed_table(400, 80, seed=0, with_missing=True)
    options = {"remedies": ["none", sampler], "folds": 3, "repeats": 1, "seed": 1}
    comparison = rp.compare("y ~ .", data, **options)
    assert comparison.results.equals(rp.compare("y ~ .", data, **options).results)
    assert 0 < comparison.differences()["difference"].abs().item() < 0.05


def collect_training_sets(data, sampler, **options):
    training_sets = []

    def record_training_set(train, new):
        training_sets.append(train)
        return new["b"]

    options |= {"calibration": "prior", "repeats": 1, "seed": 1}
    rp.compare("y ~ .", data, learners=record_training_set, remedies=sampler, **options)
    return pd.concat(training_sets)


def test_identity_sampler_equals_no_rebalancing():
    data = make_factor_table()
    assert collect_training_sets(data, FunctionSampler()).equals(
        collect_training_sets(data, "none")
    )


def test_sampler_parameters_apply_to_original_labels_and_values():
    data = make_table().assign(y=lambda d: 1 - d["y"])
    training_sets = collect_training_sets(
        data, RandomUnderSampler(sampling_strategy={1: 50}), positive=0
    )
    assert training_sets["y"].value_counts().to_dict() == {1: 5 * 50, 0: 4 * 40}
    assert (
        collect_training_sets(make_table(), ROSESampler(round_integers=True))["a"] % 1 == 0
    ).all()


def test_constant_model_has_same_recall_under_every_strategy():
    comparison = rp.compare("y ~ .", make_table(203), learners=DummyClassifier(), repeats=1, seed=1)
    assert set(comparison.results["recall"]) == {1}


def test_ensemble_uses_each_majority_row_once():
    training_sets = []

    def record_training_set(data, newdata):
        training_sets.append(data)
        return newdata["b"]

    rp.compare(
        "y ~ .",
        make_table(),
        learners=record_training_set,
        remedies="ensemble",
        calibration="prior",
        folds=2,
        repeats=1,
        seed=1,
    )
    first_fold = pd.concat(training_sets[:4])
    assert len(training_sets) == 8
    assert first_fold.groupby("y")["b"].value_counts().groupby("y").agg(set).tolist() == [{1}, {4}]


def test_missing_values_are_imputed_from_training_rows_only():
    data = make_factor_table().assign(id=[f"row {index}" for index in range(200)])
    data.loc[::5, ["b", "g"]] = None
    original = data.set_index("id")

    def check_imputation(train, new):
        original_train = original.loc[train["id"]]
        is_missing = original.loc[new["id"], "b"].isna().to_numpy()
        assert_allclose(new["b"][is_missing], original_train["b"].mean())
        assert set(new["g"][is_missing]) == {original_train["g"].mode()[0]}
        return new["b"]

    comparison = rp.compare("y ~ .", data, learners=check_imputation, remedies="none", seed=1)
    assert comparison.results["auc"].notna().all()
    assert "imputed with training means and modes" in repr(comparison)


def test_reversed_scores_are_not_reported_as_better():
    def score_reversed(data, newdata):
        return -newdata["b"] * (1 if data["y"].mean() < 0.3 else newdata["a"] > 105)

    comparison = rp.compare(
        "y ~ .", make_table(900, 90), learners=score_reversed, remedies=REMEDIES[::2], seed=1
    )
    assert (comparison.differences()["low"] > 0).any()
    assert not comparison.differences()["better"].any()
    assert "score_reversed's AUC is below 0.5" in repr(comparison)
    assert "AUC is below 0.5" in repr(
        rp.ROSE_eval("y ~ b", make_table(), lambda _, new: -new["b"], seed=1)
    )


def test_failed_fits_record_error_message():
    class NanClassifier(LogisticRegression):
        def decision_function(self, X):
            return np.full(len(X), np.nan)

    learners = ["logit", lambda data, newdata: newdata["b"], NanClassifier()]
    with pytest.warns(UserWarning, match="15 of 30 fits failed"):
        comparison = rp.compare(
            "y ~ b",
            make_table(),
            learners=learners,
            remedies=REMEDIES[:2],
            calibration="prior",
            repeats=1,
            seed=1,
        )
    assert set(comparison.results["error"].dropna()) == {
        "ValueError: remedy='weights' is incompatible with learner <lambda>, which takes no "
        "sample_weight or has a pipeline step that resamples the rows. Choose another remedy.",
        "ValueError: The learner's output has 40 missing values.",
    }
    assert (comparison.results["auc"].isna() == comparison.results["error"].notna()).all()


def test_learners_get_distinct_names():
    comparison = rp.compare(
        "y ~ .", make_table(), learners=["logit", "logit"], remedies="none", seed=1
    )
    assert comparison.results["learner"].unique().tolist() == ["logit", "logit 2"]
    with pytest.raises(ValueError, match="remedies is empty"):
        rp.compare("y ~ .", make_table(), remedies=[])


def test_calibration_slope_pools_predictions_within_repeat():
    data = make_table(400, 23)
    options = {"learners": lambda _, new: 1 / (1 + np.exp(3 - new["b"]))}
    expected = rp.roc_accuracy(data["y"], options["learners"](None, data)).calibration_slope
    comparison = rp.compare("y ~ .", data, remedies="none", calibration="none", seed=1, **options)
    assert_allclose(comparison.results["calibration_slope"], expected)
    evaluation = rp.ROSE_eval("y ~ .", data, acc_measure="calibration_slope", seed=1)
    assert len(evaluation.acc) == 3


def test_ensemble_memory_is_linear_in_row_count():
    def measure_peak_memory(n):
        data = make_table(n, 20)
        tracemalloc.start()
        rp.compare(
            "y ~ .", data, remedies="ensemble", calibration="prior", folds=2, repeats=1, seed=1
        )
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert measure_peak_memory(8000) < 6 * measure_peak_memory(2000)
