"""Handling of estimators' weights, labels, seeds, column names and missing values."""

import joblib
import numpy as np
import pytest
import sklearn
import statsmodels.formula.api as smf
from imblearn.ensemble import BalancedBaggingClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import rose_py as rp
from tests.support import make_factor_table, make_table
from validation.tables import make_shifted_normals


def run_compare(learner, data=None, remedies="none", **options):
    data = make_table(1000, 60) if data is None else data
    options = {"repeats": 1, "folds": 3, "seed": 1} | options
    return rp.compare("y ~ .", data, learners=[learner], remedies=remedies, **options).results


class FakeBooster(ClassifierMixin, BaseEstimator):
    """A test double for LightGBM and XGBoost, with their parameter names."""

    def __init__(self, scale_pos_weight=None, is_unbalance=False, objective=None):
        self.scale_pos_weight = scale_pos_weight
        self.is_unbalance = is_unbalance
        self.objective = objective

    def fit(self, X, y):
        weight = (1 - y.mean()) / y.mean() if self.is_unbalance else self.scale_pos_weight or 1
        self.model_ = LogisticRegression(class_weight={0: 1, 1: weight}, max_iter=999).fit(X, y)
        return self

    def predict_proba(self, X):
        margin = self.model_.decision_function(X)
        return np.c_[1 - margin, margin] if self.objective else self.model_.predict_proba(X)


@pytest.mark.parametrize(
    "learner",
    [
        LogisticRegression(class_weight="balanced", max_iter=999),
        make_pipeline(StandardScaler(), LogisticRegression(class_weight={0: 1, 1: 10})),
        GridSearchCV(LogisticRegression(max_iter=999), {"class_weight": ["balanced"]}, cv=2),
        FakeBooster(scale_pos_weight=15),
        FakeBooster(is_unbalance=True),
    ],
    ids=["balanced", "dict", "grid", "scale_pos_weight", "is_unbalance"],
)
def test_learner_class_weights_are_corrected(learner):
    assert run_compare(learner)["brier"].mean() == pytest.approx(
        run_compare("logit")["brier"].mean(), rel=0.05
    )


def test_balanced_class_weight_is_not_applied_twice():
    unweighted, balanced = (
        run_compare(
            DecisionTreeClassifier(max_depth=2, class_weight=class_weight), remedies="weights"
        )
        for class_weight in (None, "balanced")
    )
    assert_allclose(balanced["brier"], unweighted["brier"])


def test_raw_margins_are_not_treated_as_probabilities():
    assert_allclose(*(run_compare(FakeBooster(objective=name))["brier"] for name in ("raw", None)))


def test_class_weight_keys_may_be_codes_or_labels():
    def compute_recall(data, weights):
        learner = LogisticRegression(class_weight=weights, max_iter=999)
        return rp.ROSE_eval("y ~ .", data, learner, acc_measure="recall", seed=1).acc

    shifted = make_table().assign(y=make_table()["y"] + 1)
    expected = compute_recall(make_table(), {0: 1, 1: 10})
    assert_array_equal(compute_recall(shifted, {0: 1, 1: 10}), expected)
    assert_array_equal(compute_recall(shifted, {1: 1, 2: 10}), expected)
    with pytest.raises(ValueError, match="refers to are ambiguous"):
        compute_recall(shifted, {1: 10})


@pytest.mark.parametrize("routing", [False, True])
def test_search_uses_sample_weights_for_scoring(routing):
    grid = {"ccp_alpha": [0.005, 0.9]}  # without weights, the tree with no split scores best
    tree_search = GridSearchCV(DecisionTreeClassifier(max_depth=2), {"ccp_alpha": [0.005]}, cv=3)
    pipeline = Pipeline([("tree", tree_search.estimator)])
    search = GridSearchCV(
        pipeline, {"tree__ccp_alpha": grid["ccp_alpha"]}, cv=3, scoring="accuracy"
    )
    expected = run_compare(tree_search.estimator.set_params(ccp_alpha=0.005), remedies="weights")
    with sklearn.config_context(enable_metadata_routing=routing):
        assert_allclose(run_compare(search, remedies="weights")["auc"], expected["auc"])


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(DecisionTreeClassifier(), {"max_depth": range(2, 7)}, cv=ShuffleSplit(1)),
        GridSearchCV(
            Pipeline([("m", LogisticRegression())]), {"m": [RandomForestClassifier(3)]}, cv=2
        ),
    ],
    ids=["splitter", "grid of forests"],
)
def test_search_is_reproducible_with_seed(search):
    assert run_compare(search, make_table(), ["none", "over"]).equals(
        run_compare(search, make_table(), ["none", "over"])
    )


@pytest.mark.filterwarnings("ignore:ROSE's noise")
@pytest.mark.parametrize(
    "learner",
    [
        HistGradientBoostingClassifier(max_iter=5),
        make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression(max_iter=999)),
    ],
    ids=["boosting", "imputer"],
)
def test_missing_values_are_passed_to_learner_that_supports_them(learner):
    data = make_table(600, 120)[["y", "b"]].assign(
        b=lambda d: d["b"].sample(frac=1, random_state=0).values
    )
    data.loc[data["y"] == 1, "b"] = np.nan
    study = rp.ratio_study("y ~ .", data, learners=[learner], ratios=[2], runs=1, seed=1)
    assert (
        run_compare(learner, data, ["none", "rose"])["auc"].min() == study.results["auc"].min() == 1
    )


def test_workers_inherit_sklearn_config():
    scaler = make_column_transformer(
        (StandardScaler(), ["a", "b"]), verbose_feature_names_out=False
    )
    learner = make_pipeline(
        scaler, make_column_transformer(("passthrough", ["b"])), LogisticRegression()
    )
    with sklearn.config_context(transform_output="pandas"):
        assert run_compare(learner, n_jobs=2).equals(run_compare(learner))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_multiprocessing_backend_matches_serial_run():
    with joblib.parallel_config("multiprocessing"):
        assert run_compare("logit", n_jobs=2).equals(run_compare("logit"))


def test_learner_parameters_may_refer_to_column_names():
    options = {"monotonic_cst": {"b": -1}, "categorical_features": ["g"], "max_iter": 5}
    data = make_factor_table(600, 120).drop(columns="a")
    assert run_compare(HistGradientBoostingClassifier(**options), data)["auc"].mean() < 0.6
    options["monotonic_cst"] = {"b": 1}
    assert run_compare(HistGradientBoostingClassifier(**options), data)["auc"].mean() > 0.65


@pytest.mark.parametrize(
    ("learner", "suggestion"),
    [
        ("randomForest", "RandomForestClassifier"),
        (smf.logit("y ~ b", make_table()), "lambda data, newdata"),
        (smf.glm, "lambda"),
    ],
    ids=["randomForest", "model", "from_formula"],
)
def test_r_and_statsmodels_learners_raise_with_suggestion(learner, suggestion):
    with pytest.raises((TypeError, ValueError), match=suggestion):
        rp.ROSE_eval("y ~ .", make_table(), learner)


@pytest.mark.parametrize(
    "learner",
    [
        make_sampling_pipeline(StandardScaler(), SMOTE(), LogisticRegression()),
        make_sampling_pipeline(SMOTE(sampling_strategy=0.5), LogisticRegression()),
        BalancedBaggingClassifier(LogisticRegression(), 3),
        BalancedBaggingClassifier(LogisticRegression(), 3, sampling_strategy=0.5),
        BaggingClassifier(LogisticRegression(class_weight="balanced"), 3),
        VotingClassifier([("a", LogisticRegression(class_weight="balanced"))], voting="soft"),
        RFE(LogisticRegression(class_weight="balanced")),
        BaggingClassifier(make_sampling_pipeline(SMOTE(), LogisticRegression()), 3),
        RandomForestClassifier(10, class_weight="balanced_subsample"),
        HistGradientBoostingClassifier(max_iter=20, class_weight="balanced"),
    ],
)
def test_internal_rebalancing_is_corrected_to_population_prevalence(learner):
    data = make_shifted_normals(2000, 160, 2, 1, seed=0)
    result = rp.evaluate("y ~ .", data, learner, folds=2, repeats=1, seed=1)
    assert result.predictions["predicted"].mean() == pytest.approx(0.08, abs=0.015)


def test_lightgbm_balanced_weights_are_corrected_once():
    lightgbm = pytest.importorskip("lightgbm")
    learner = lightgbm.LGBMClassifier(class_weight="balanced", num_leaves=2, verbose=-1, n_jobs=1)
    data = make_shifted_normals(2000, 160, 2, 1, seed=0)
    result = rp.evaluate("y ~ .", data, learner, remedy="weights", repeats=1, seed=1)
    assert result.predictions["predicted"].mean() == pytest.approx(0.08, abs=0.015)


def predict_with_forest(data, newdata):
    model = RandomForestClassifier(10, random_state=0).fit(data[newdata.columns], data["y"])
    return model.predict_proba(newdata)[:, 1]


@pytest.mark.parametrize(
    ("learner", "remedy"),
    [
        (RandomForestClassifier(10), "weights"),
        (RandomForestClassifier(10), "over"),
        (predict_with_forest, "over"),
        (BaggingClassifier(LogisticRegression(class_weight="balanced"), 3), "weights"),
    ],
)
def test_correction_matches_actual_log_odds_shift(learner, remedy):
    data = make_shifted_normals(2000, 160, 4, 1, seed=0)
    result = rp.evaluate("y ~ .", data, learner, remedy=remedy, repeats=1, seed=1)
    assert result.predictions["predicted"].mean() == pytest.approx(0.08, rel=0.25)


def test_rebalancing_is_corrected_at_minimum_positive_count():
    data = make_shifted_normals(450, 9, 2, 1, seed=0)
    folds = StratifiedKFold(3)
    # SMOTE needs 6 positives, which is exactly what each training fold has.
    learner = make_sampling_pipeline(SMOTE(random_state=0), LinearDiscriminantAnalysis())
    result = rp.evaluate("y ~ .", data, learner, folds=folds)
    assert "refitted intercept" in repr(result)
    assert result.predictions["predicted"].mean() == pytest.approx(0.02, rel=0.25)


@pytest.mark.parametrize("method", ["CV", "holdout"])
def test_rose_eval_applies_only_prior_correction(method):
    data = make_shifted_normals(2000, 160, 2, 1, seed=0)
    options = {"acc_measure": "calibration_intercept", "method_assess": method, "seed": 1}
    unweighted, weighted = (
        rp.ROSE_eval("y ~ .", data, LogisticRegression(class_weight=weights), **options).estimate
        for weights in (None, {0: 1, 1: 10})
    )
    assert unweighted - weighted == pytest.approx(np.log(10), abs=0.1)


@pytest.mark.parametrize("remedy", ["under", RandomUnderSampler()], ids=str)
def test_overconfident_learner_shift_is_bounded_by_prior_correction(remedy):
    data = make_shifted_normals(1500, 15, 4, 3, seed=0)
    result = rp.evaluate("y ~ .", data, LinearDiscriminantAnalysis(), remedy=remedy, seed=1)
    assert result.table().loc["sensitivity", "estimate"] > 0.7


def test_sampler_with_absolute_counts_is_corrected():
    learner = make_sampling_pipeline(SMOTE(sampling_strategy={1: 600}), LogisticRegression())
    result = rp.evaluate("y ~ .", make_shifted_normals(1500, 200, 2, 1.5, seed=0), learner, seed=1)
    assert result.table().loc["observed_expected", "estimate"] == pytest.approx(1, abs=0.05)
