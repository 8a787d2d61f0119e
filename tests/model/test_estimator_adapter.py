"""Third-party estimators and samplers whose parameters or structure need special handling."""

from functools import partial

import numpy as np
import pytest
import sklearn
from imblearn.over_sampling import SMOTENC, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler, TomekLinks
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer, roc_auc_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    KFold,
    TimeSeriesSplit,
    TunedThresholdClassifierCV,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import rose_py as rp
from rose_py.sklearn import ResampledClassifier, ROSESampler
from tests.support import make_factor_table

DATA = make_factor_table(600, 120).assign(a=lambda data: (data["a"] - 100) / 7)
LABELED = DATA.assign(y=DATA["y"].map({0: "good", 1: "bad"}))
GROUPS = np.arange(600) // 3
TREE_GRID = {"ccp_alpha": [0.9, 0.005]}  # the first candidate never splits


def predict_out_of_fold(learner, data=DATA, formula="y ~ a + b", **options):
    options = {"folds": 2, "repeats": 1, "seed": 1} | options
    return rp.evaluate(formula, data, learner, **options).predictions["predicted"]


def compute_auc(*args, **options):
    return roc_auc_score(DATA["y"], predict_out_of_fold(*args, **options))


def make_scaled_logit():
    return make_pipeline(StandardScaler(), LogisticRegression())


def test_scorer_may_name_the_positive_label():
    def make_search(label):
        scoring = make_scorer(f1_score, pos_label=label)
        return GridSearchCV(DecisionTreeClassifier(), TREE_GRID, scoring=scoring, cv=2)

    search = make_search("bad")
    assert_array_equal(predict_out_of_fold(search, LABELED), predict_out_of_fold(make_search(1)))
    assert "pos_label=bad" in repr(search.scoring)


def test_sampling_strategy_may_list_labels():
    assert_array_equal(
        predict_out_of_fold("logit", LABELED, remedy=TomekLinks(sampling_strategy=[0])),
        predict_out_of_fold("logit", LABELED, remedy=TomekLinks(sampling_strategy=["good"])),
    )


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_search_without_a_finite_score_raises():
    search = GridSearchCV(DecisionTreeClassifier(), TREE_GRID, scoring=lambda *_: np.nan, cv=2)
    with pytest.raises(ValueError, match="GridSearchCV has no finite score"):
        predict_out_of_fold(search)


def score_auc(estimator, X, y, column=1):
    return roc_auc_score(y, estimator.predict_proba(X)[:, column])


def test_partial_scorer_works_under_weights():
    def make_search(scoring):
        grid = {"decisiontreeclassifier__ccp_alpha": TREE_GRID["ccp_alpha"]}
        return GridSearchCV(make_pipeline(DecisionTreeClassifier()), grid, scoring=scoring, cv=2)

    assert_array_equal(
        predict_out_of_fold(make_search(partial(score_auc, column=1)), remedy="weights"),
        predict_out_of_fold(make_search(score_auc), remedy="weights"),
    )


@pytest.mark.parametrize("wrap", [lambda frozen: frozen, make_pipeline], ids=["bare", "pipeline"])
def test_frozen_classifier_is_rejected_and_unmodified(wrap):
    fitted = DecisionTreeClassifier().fit(DATA[["a", "b"]].to_numpy(), DATA["y"])
    with pytest.raises(ValueError, match=r"already fitted.*roc_accuracy"):
        predict_out_of_fold(wrap(FrozenEstimator(fitted)))
    assert fitted.random_state is None


@pytest.mark.parametrize("remedy", ["none", "over"])
@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
def test_threshold_classifier_keeps_its_decisions(method, remedy):
    learner = FixedThresholdClassifier(LogisticRegression(), threshold=0.6, response_method=method)
    model = rp.fit_model("y ~ a + b", DATA, learner, remedy=remedy, seed=1)
    expected = model.estimators[0].predict(DATA[["a", "b"]].to_numpy())
    assert_array_equal(model.predict_class(DATA), expected)


def test_threshold_for_the_negative_class_raises():
    learner = FixedThresholdClassifier(LogisticRegression(), threshold=0.9, pos_label=0)
    with pytest.raises(ValueError, match="pos_label of this FixedThresholdClassifier"):
        rp.fit_model("y ~ a + b", DATA, learner)


def test_evaluate_defaults_to_classifier_threshold():
    learner = FixedThresholdClassifier(LogisticRegression(), threshold=0.6)
    expected = cross_val_predict(learner, DATA[["a", "b"]], DATA["y"], cv=KFold(3))
    default, explicit = (
        rp.evaluate("y ~ a + b", DATA, learner, folds=KFold(3), threshold=threshold).table()
        for threshold in (None, 0.1)
    )
    assert default.loc["sensitivity", "estimate"] == pytest.approx(expected[DATA["y"] == 1].mean())
    assert explicit.loc["sensitivity", "estimate"] > 0.8


def test_search_by_time_keeps_its_order_under_groups():
    def score_order(estimator, X, y):
        assert estimator.latest_ < X[:, 0].min()
        return 1.0

    class Recorder(DecisionTreeClassifier):
        def fit(self, X, y):
            self.latest_ = X[:, 0].max()
            return super().fit(X, y)

    search = GridSearchCV(
        Recorder(), TREE_GRID, scoring=score_order, cv=TimeSeriesSplit(2), error_score="raise"
    )
    data = DATA.assign(day=GROUPS)
    assert len(predict_out_of_fold(search, data, "y ~ day + b", groups=GROUPS)) == len(DATA)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "learner",
    [
        TunedThresholdClassifierCV(LogisticRegression(), cv=2),
        TunedThresholdClassifierCV(make_scaled_logit(), cv=2),
        VotingClassifier([("only", make_scaled_logit())], voting="soft"),
        GridSearchCV(VotingClassifier([("only", make_scaled_logit())], voting="soft"), {}, cv=2),
    ],
    ids=["tuned", "tuned pipeline", "voting", "search of voting"],
)
def test_weights_reach_nested_classifiers(learner, routing):
    options = {"remedy": "weights", "calibration": "none"}
    with sklearn.config_context(enable_metadata_routing=routing):
        actual = predict_out_of_fold(learner, **options)
    assert_allclose(actual, predict_out_of_fold("logit", **options), atol=0.02)


@pytest.mark.parametrize(
    "learner",
    [
        GridSearchCV(AdaBoostClassifier(n_estimators=3), {}, cv=2),
        pytest.param(
            BaggingClassifier(KNeighborsClassifier(15), 3),
            marks=pytest.mark.skipif(
                Version(sklearn.__version__) < Version("1.8"),
                reason="older bagging passes weights to its members, and doesn't resample by them",
            ),
        ),
    ],
    ids=["no routing support", "weights by resampling"],
)
def test_weights_work_without_metadata_routing(learner):
    assert compute_auc(learner, remedy="weights") > 0.65


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (ResampledClassifier(LogisticRegression(), folds=2), {"remedy": "under"}),
        (ResampledClassifier(LogisticRegression(), folds=2), {"remedy": "weights"}),
        (ResampledClassifier(LogisticRegression(), folds=2), {"groups": GROUPS}),
        (LogisticRegression(), {"groups": GROUPS}),
    ],
    ids=["sampled", "weighted", "grouped classifier", "grouped"],
)
@pytest.mark.parametrize("cv", [2, 0.3])
def test_tuned_threshold_works_around_other_estimators(learner, options, cv):
    assert compute_auc(TunedThresholdClassifierCV(learner, cv=cv, thresholds=10), **options) > 0.75


def test_xgboost_takes_weights_for_its_validation_set():
    xgboost = pytest.importorskip("xgboost")
    X = DATA[["a", "b"]]
    model = ResampledClassifier(xgboost.XGBClassifier(n_estimators=3), calibration="prior")
    validation = {"eval_set": [(X, LABELED["y"])], "sample_weight_eval_set": [np.ones(600)]}
    model.fit(X, LABELED["y"], np.ones(600), verbose=False, **validation)
    assert roc_auc_score(DATA["y"], model.predict_proba(X)[:, 0]) > 0.75


def test_catboost_receives_cat_features_as_categories():
    catboost = pytest.importorskip("catboost")
    options = {"iterations": 20, "verbose": 0, "allow_writing_files": False}
    learner = catboost.CatBoostClassifier(cat_features=["g"], **options)
    data = DATA.assign(g=DATA["g"].mask(DATA.index % 9 == 0))
    assert compute_auc(learner, data, "y ~ .", remedy="weights") > 0.7


@pytest.mark.parametrize(
    "sampler",
    [
        RandomOverSampler(shrinkage=1),
        make_sampling_pipeline(SMOTENC(["g"], sampling_strategy=0.5), RandomUnderSampler()),
    ],
    ids=["shrinkage", "pipeline"],
)
def test_samplers_work_with_a_factor_and_missing_values(sampler):
    data = DATA.assign(a=DATA["a"].mask(DATA.index % 9 == 0))
    learner = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    assert compute_auc(learner, data, "y ~ .", remedy=sampler) > 0.7


def test_vectorizer_gets_its_text_column():
    words = np.where(DATA["b"] > 0.5, "late payment", "paid in full")
    data = DATA.assign(note=[f"{text} ref{row}" for row, text in enumerate(words)])
    learner = make_pipeline(TfidfVectorizer(), LogisticRegression())
    assert compute_auc(learner, data, "y ~ note", remedy="under") > 0.6
    with pytest.raises(ValueError, match="takes one column of text"):
        compute_auc(learner, data, "y ~ note + b")


def test_subclass_of_a_numeric_transformer_gets_the_terms():
    class Scaler(StandardScaler):
        pass

    assert_array_equal(
        predict_out_of_fold(make_pipeline(Scaler(), LogisticRegression()), formula="y ~ a * b + g"),
        predict_out_of_fold(make_scaled_logit(), formula="y ~ a * b + g"),
    )


def test_classifier_names_the_text_column_that_its_estimator_rejects():
    model = ResampledClassifier(LGBMClassifier(verbose=-1))
    with pytest.raises(ValueError, match="has text or categories in 'g'"):
        model.fit(DATA.drop(columns="y"), DATA["y"])


def test_sampler_with_na_action_fail_raises_for_missing_values():
    data = DATA.assign(a=DATA["a"].mask(DATA.index == 0))
    with pytest.raises(ValueError, match="na_action='fail', but there are missing values in 'a'"):
        predict_out_of_fold("logit", data, remedy=ROSESampler(na_action="fail"))
