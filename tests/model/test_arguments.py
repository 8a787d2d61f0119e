from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, SMOTENC, RandomOverSampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import rose_py as rp
from tests.support import make_factor_table

DATA = make_factor_table().assign(y=lambda data: data["y"].map({0: "good", 1: "bad"}))
UNPENALIZED_LOGIT = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12)
ENCODER = make_column_transformer((OneHotEncoder(drop="first"), ["g"]), remainder=StandardScaler())


def compute_scores(learner, formula="y ~ .", **options):
    return rp.ROSE_eval(formula, DATA, learner, repeats=1, seed=1, **options).acc


@pytest.mark.parametrize(
    "learner",
    [
        UNPENALIZED_LOGIT,
        make_pipeline(StandardScaler(copy=False), UNPENALIZED_LOGIT),
        make_pipeline(ENCODER, UNPENALIZED_LOGIT),
    ],
    ids=["estimator", "numeric pipeline", "pipeline on the frame"],
)
def test_unpenalized_estimator_equals_builtin_logit(learner):
    assert_allclose(
        compute_scores(learner, acc_measure="brier"),
        compute_scores("logit", acc_measure="brier"),
        atol=1e-7,
    )
    assert not hasattr(learner, "classes_")


@pytest.mark.parametrize(
    "learner",
    [
        make_pipeline(ENCODER, UNPENALIZED_LOGIT),
        GridSearchCV(
            make_pipeline(ENCODER, UNPENALIZED_LOGIT), {"logisticregression__C": [1e12]}, cv=2
        ),
        make_pipeline(ENCODER, GridSearchCV(UNPENALIZED_LOGIT, {"C": [1e12]}, cv=2)),
    ],
    ids=["pipeline", "search over a pipeline", "search in a pipeline"],
)
def test_weights_are_routed_to_final_step(learner):
    learners = {"builtin": "logit", "sklearn": learner}
    comparison = rp.compare(
        "y ~ .", DATA, learners=learners, remedies="weights", calibration="prior", repeats=1, seed=1
    )
    brier = comparison.results.pivot(index="learner", columns="fold")["brier"]
    assert_allclose(brier.loc["builtin"], brier.loc["sklearn"], atol=1e-7)


def test_estimator_is_seeded_unless_random_state_is_set():
    def score_tree(**options):
        return compute_scores(DecisionTreeClassifier(splitter="random", **options))

    assert_array_equal(score_tree(), score_tree())
    assert (score_tree(random_state=1) != score_tree(random_state=2)).any()


def test_class_weight_accepts_original_labels():
    by_label = {"bad": 9}
    by_code = {1: 9}
    recall = [
        compute_scores(RidgeClassifier(class_weight=weights), acc_measure="recall")
        for weights in (by_label, by_code)
    ]
    assert_array_equal(*recall)
    assert recall[0].mean() > compute_scores(RidgeClassifier(), acc_measure="recall").mean()


def test_callable_learner_receives_original_columns_and_labels():
    def score_by_b(data, newdata):
        assert list(data) == ["y", "b", "g"]
        assert list(newdata) == ["b", "g"]
        assert set(data["y"]) == {"good", "bad"}
        return newdata["b"].sort_values()

    scores = compute_scores(score_by_b, "y ~ g + b", method_assess="holdout")
    assert scores.tolist() == [rp.roc_curve(DATA["y"], DATA["b"]).auc]


def test_predicted_labels_are_compared_as_labels():
    class ThresholdClassifier(BaseEstimator):
        def fit(self, X, y):
            return self

        def predict(self, X):
            return X[:, 0] > 0.5

    def predict_labels(data, newdata):
        return np.where(newdata["b"] > 0.5, "bad", "good")

    expected = rp.accuracy_meas(DATA["y"], DATA["b"]).F
    for learner in predict_labels, ThresholdClassifier():
        assert (
            compute_scores(learner, "y ~ b", method_assess="holdout", acc_measure="F") == expected
        )


@pytest.mark.parametrize(
    ("learner", "options", "error", "message"),
    [
        ("glm", {}, ValueError, "learner must be one of 'logit'"),
        (LogisticRegression, {}, TypeError, r"write LogisticRegression\(\)"),
        (3, {}, TypeError, "a scikit-learn classifier"),
        (lambda data, new: [0.5], {}, ValueError, "1 values for 40 rows"),
        (lambda data, new: make_pipeline(UNPENALIZED_LOGIT), {}, ValueError, "got one Pipeline"),
        (RidgeClassifier(), {"acc_measure": "brier"}, ValueError, "needs probabilities"),
        (
            make_pipeline(ENCODER, UNPENALIZED_LOGIT),
            {"formula": "y ~ a * g"},
            ValueError,
            "would miss 'a:g'",
        ),
    ],
)
def test_invalid_learner_raises(learner, options, error, message):
    with pytest.raises(error, match=message):
        compute_scores(learner, **options)


@pytest.mark.parametrize("remedy", ["none", "rose"])
@pytest.mark.parametrize("dtype", ["int64", "int16", "float32", "Int64"])
def test_pipeline_selects_columns_by_dtype(dtype, remedy):
    data = make_factor_table().assign(late=lambda d: (9 * d["y"] + d.index % 3).astype(dtype))
    if dtype == "Int64":
        data.loc[data["y"].argmin(), "late"] = None
    imputer = SimpleImputer(strategy="constant", fill_value=0)
    selector = make_column_transformer((imputer, make_column_selector(dtype_include=dtype.lower())))
    model = make_pipeline(selector, LogisticRegression())
    result = rp.evaluate("y ~ b + late", data, model, remedy=remedy, folds=2, repeats=1, seed=1)
    assert result.table().loc["auc", "estimate"] == 1


@pytest.mark.parametrize(("remedy", "dtype"), [("over", "int64"), ("rose", "float64")])
def test_callable_learner_receives_integers_unless_smoothed(remedy, dtype):
    def check_dtypes(data, newdata):
        assert data["k"].dtype == newdata["k"].dtype == dtype
        return newdata["b"]

    data = make_factor_table().assign(k=np.resize([1, 2, 5], 200))
    result = rp.evaluate("y ~ b + k", data, check_dtypes, remedy=remedy, seed=1)
    assert len(result.predictions) == 3 * len(data)


class ShapeRecorder(SMOTE):
    column_counts: ClassVar[list] = []

    def fit_resample(self, X, y):
        self.column_counts.append(X.shape[1])
        return super().fit_resample(X, y)


@pytest.mark.parametrize("sampler", [ShapeRecorder(), SMOTENC(["g"]), RandomOverSampler()], ids=str)
def test_sampler_treats_a_date_as_a_number_of_days(sampler):
    data = make_factor_table().assign(day=lambda frame: (100 * frame["b"]).round())
    with_dates = data.assign(day=pd.to_datetime(data["day"], unit="D"))
    options = {"remedy": sampler, "calibration": "prior", "seed": 1}
    expected = rp.fit_model("y ~ day + g", data, **options).params
    assert_allclose(rp.fit_model("y ~ day + g", with_dates, **options).params, expected, rtol=0.02)
    assert set(ShapeRecorder.column_counts) <= {4}
