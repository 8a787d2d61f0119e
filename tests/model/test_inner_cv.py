from typing import ClassVar

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import (
    GridSearchCV,
    PredefinedSplit,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier

import rose_py as rp
from rose_py.sklearn import ResampledClassifier
from validation.tables import make_shifted_normals

DATA = make_shifted_normals(1500, 90, 3, 1.5, seed=0).sample(
    frac=1, random_state=0, ignore_index=True
)
# If copies of a row are in both training and validation folds, the search selects the overfit tree.
DEPTH_SEARCH = GridSearchCV(
    DecisionTreeClassifier(), {"max_depth": [2, None]}, scoring="roc_auc", cv=3
)


def compute_auc(learner, **options):
    result = rp.evaluate("y ~ .", DATA, learner, folds=3, repeats=1, seed=1, **options)
    return result.table().loc["auc", "estimate"]


@pytest.mark.parametrize("remedy", ["over", SMOTE()], ids=str)
def test_search_does_not_score_copies_of_training_rows(remedy):
    assert compute_auc(DEPTH_SEARCH, remedy=remedy) == compute_auc(
        DecisionTreeClassifier(max_depth=2), remedy=remedy
    )


@pytest.mark.parametrize("sampler", [RandomOverSampler(random_state=0), SMOTE(random_state=0)])
def test_search_in_resampled_classifier_does_not_score_copies(sampler):
    model = ResampledClassifier(DEPTH_SEARCH, sampler, calibration="prior")
    assert model.fit(DATA.drop(columns="y"), DATA["y"]).estimator_.best_params_["max_depth"] == 2


@pytest.mark.parametrize("remedy", ["under", "over", "rose_rank"])
def test_time_series_search_receives_rows_in_original_order(remedy):
    grid = {"min_impurity_decrease": [1.0, 0.02]}  # the first never splits
    search = GridSearchCV(DecisionTreeClassifier(), grid, scoring="roc_auc", cv=TimeSeriesSplit(2))
    assert compute_auc(search, remedy=remedy, time=np.arange(len(DATA))) > 0.65


@pytest.mark.parametrize("use_search", [False, True])
def test_target_encoder_is_accepted_with_groups(use_search):
    data = DATA.assign(g=np.resize(["u", "v", "w"], len(DATA)), id=np.arange(len(DATA)) // 3)
    encoder = make_column_transformer((TargetEncoder(), ["g"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression())
    model = GridSearchCV(model, {}, cv=2) if use_search else model
    result = rp.evaluate("y ~ .", data, model, groups="id", folds=2, repeats=1, seed=1)
    assert result.table().loc["auc", "estimate"] > 0.8


def test_weights_raise_for_pipeline_with_sampler():
    with pytest.raises(ValueError, match="pipeline step that resamples the rows"):
        compute_auc(make_pipeline(SMOTE(), LogisticRegression()), remedy="weights")


def test_ridge_with_store_cv_results_keeps_leave_one_out_cv():
    assert compute_auc(RidgeClassifierCV(store_cv_results=True), remedy="under") > 0.8


@pytest.mark.parametrize(
    ("cv", "split_count"),
    [(RepeatedStratifiedKFold(n_splits=3, n_repeats=2), 3), (((range(90), range(90, 180)),), 1)],
)
def test_search_keeps_its_number_of_folds_under_groups(cv, split_count):
    search = GridSearchCV(LogisticRegression(), {}, cv=cv)
    model = rp.fit_model("y ~ .", DATA, search, groups=np.arange(len(DATA)) // 3)
    assert model.estimators[0].n_splits_ == split_count


@pytest.mark.parametrize("splitter", [ShuffleSplit, StratifiedShuffleSplit])
def test_shuffle_split_keeps_its_sizes_under_groups(splitter):
    groups = np.arange(len(DATA)) // 3
    search = GridSearchCV(LogisticRegression(), {}, cv=splitter(3, train_size=0.5, test_size=0.2))
    splits = rp.fit_model("y ~ .", DATA, search, groups=groups).estimators[0].cv
    assert len({tuple(test) for _, test in splits}) == 3
    for train, test in splits:
        assert (len(train), len(test)) == pytest.approx((750, 300), abs=3)
        assert not np.isin(groups[test], groups[train]).any()


@pytest.mark.parametrize("options", [{"remedy": "over"}, {"groups": np.arange(1500) // 3}])
def test_numpy_integer_cv_equals_python_integer(options):
    searches = (GridSearchCV(LogisticRegression(), {}, cv=cv) for cv in (3, np.int64(3)))
    first, second = (rp.fit_model("y ~ .", DATA, x, seed=1, **options) for x in searches)
    assert first.estimators[0].best_score_ == second.estimators[0].best_score_


class RowRecorder(DummyClassifier):
    fitted_rows: ClassVar[list] = []

    def fit(self, X, y, sample_weight=None):
        self.fitted_rows.append(X[:, 0])
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("remedy", ["none", "weights", "under", "over"])
@pytest.mark.parametrize("convert", [lambda cv: cv, lambda cv: list(cv.split())])
def test_fixed_splits_refer_to_rows_before_resampling(remedy, convert):
    cv = convert(PredefinedSplit(np.where(DATA.index < 1000, -1, 0)))
    RowRecorder.fitted_rows.clear()
    search = GridSearchCV(RowRecorder(), {}, cv=cv, error_score="raise")
    rp.fit_model(
        "y ~ row", DATA.assign(row=DATA.index), search, remedy=remedy, groups=False, seed=1
    )
    # Each search fits its one split, and then refits to all of its rows.
    fits = RowRecorder.fitted_rows
    assert fits
    for split_rows, all_rows in zip(fits[::2], fits[1::2], strict=True):
        assert_array_equal(split_rows, all_rows[all_rows < 1000])


@pytest.mark.parametrize("remedy", ["none", "over"])
def test_fixed_splits_beyond_the_training_rows_raise(remedy):
    search = GridSearchCV(LogisticRegression(), {}, cv=[(range(1000), range(1000, 1501))])
    with pytest.raises(ValueError, match="must refer to the fit's 1,500 training rows"):
        rp.fit_model("y ~ .", DATA, search, remedy=remedy)


def test_resampled_classifier_applies_fixed_splits_to_its_original_rows():
    RowRecorder.fitted_rows.clear()
    search = GridSearchCV(RowRecorder(), {}, cv=[(range(1000), range(-500, 0))])
    classifier = ResampledClassifier(search, RandomOverSampler(random_state=0))
    classifier.fit(np.arange(1500)[:, None], DATA["y"])
    assert max(rows.max() for rows in RowRecorder.fitted_rows[::2]) == 999
