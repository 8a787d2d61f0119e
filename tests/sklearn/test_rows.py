"""Weights and fit parameters, which are resampled with their rows."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, SMOTENC
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from rose_py.sklearn import ResampledClassifier, ROSESampler
from tests.support import make_factor_table, make_table
from validation.tables import make_shifted_normals

X = make_table()[["a", "b"]]
Y = make_table()["y"]


def test_synthetic_row_inherits_source_weight_and_fit_params():
    class Spy(LogisticRegression):
        def fit(self, X, y, sample_weight, tag, note):
            assert (note, tag.tolist()) == ("as given", sample_weight.tolist())
            assert_array_equal(X["id"], sample_weight)
            return super().fit(X, y, sample_weight)

    x = X[["b"]].assign(id=np.arange(1.0, 201))
    weights = np.arange(1.0, 201)
    model = ResampledClassifier(Spy(max_iter=999), ROSESampler(carry="id", random_state=0))
    p = model.fit(x, Y, weights, tag=weights, note="as given").predict_proba(x)[:, 1]
    assert np.average(p, weights=weights) == pytest.approx(np.average(Y, weights=weights), rel=0.1)


def test_prior_calibration_uses_weights_without_sample_indices():
    model = ResampledClassifier(LogisticRegression(), SMOTE(random_state=0), calibration="prior")
    p = model.fit(X, Y, sample_weight=np.where(Y, 1, 10)).predict_proba(X)[:, 1]
    assert np.average(p, weights=np.where(Y, 1, 10)) == pytest.approx(40 / 1640, rel=0.25)


@pytest.mark.parametrize("labels", [(1, 2), ("fine", "ill")])
def test_xgboost_early_stopping_is_independent_of_labels(labels):
    xgboost = pytest.importorskip("xgboost")
    data = make_shifted_normals(1000, 100, 2, 1, seed=0).sample(frac=1, random_state=0)
    x = data.drop(columns="y")

    def find_best_iteration(y):
        booster = xgboost.XGBClassifier(max_depth=2, early_stopping_rounds=5, n_jobs=1)
        model = ResampledClassifier(booster, calibration="prior")
        model.fit(x[:700], y[:700], eval_set=[(x[700:], y[700:])], verbose=False)
        return model.estimator_.best_iteration

    codes = data["y"].to_numpy(int)
    assert find_best_iteration(np.array(labels)[codes]) == find_best_iteration(codes) > 0


def test_validation_set_of_training_length_is_not_resampled():
    class ValidationSpy(LogisticRegression):
        def fit(self, X, y, y_val):
            self.y_val_ = y_val
            return super().fit(X, y)

    data = make_table()
    y = data["y"].to_numpy()
    model = ResampledClassifier(ValidationSpy()).fit(data.drop(columns="y"), y, y_val=y[::-1])
    assert_array_equal(model.estimator_.y_val_, y[::-1])


def test_calibration_uses_weights_routed_to_pipeline_step():
    weights = np.where(Y, 1, 10.0)
    model = ResampledClassifier(make_pipeline(SimpleImputer(), LogisticRegression(max_iter=999)))
    expected = clone(model).fit(X, Y, sample_weight=weights).predict_proba(X)
    actual = model.fit(X, Y, logisticregression__sample_weight=weights).predict_proba(X)
    assert_allclose(actual, expected)


@pytest.mark.parametrize("input_type", ["text", "sparse"])
def test_weights_apply_to_text_and_sparse_input_without_sample_indices(input_type):
    x = sparse.csr_matrix(X)
    weights = np.where(Y, 1, 10.0)
    model = ResampledClassifier(LogisticRegression(max_iter=999), SMOTE(random_state=0))
    if input_type == "text":
        x = make_factor_table(len(Y), Y.sum())[["b", "g"]]
        encoder = make_column_transformer((OneHotEncoder(), ["g"]), remainder="passthrough")
        model = ResampledClassifier(make_pipeline(encoder, model.estimator), SMOTENC(["g"]))
        model.set_params(sampler__random_state=0)
    p = model.fit(x, Y, sample_weight=weights).predict_proba(x)[:, 1]
    assert np.average(p, weights=weights) == pytest.approx(np.average(Y, weights=weights), rel=0.2)
