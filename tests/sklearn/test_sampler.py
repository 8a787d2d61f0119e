"""`ROSESampler`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from imblearn.ensemble import BalancedBaggingClassifier
from imblearn.pipeline import make_pipeline
from imblearn.utils import estimator_checks
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import rose_py as rp
from rose_py.sklearn import ROSESampler
from tests.support import make_table

X = make_table()[["a", "b"]]
Y = make_table()["y"]


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, Y),
        (X.set_axis([0, "y"], axis=1), Y.to_frame()),
        (np.ascontiguousarray(X), Y.to_numpy()),
        (np.asfortranarray(X), Y.to_numpy()),
        (pl.from_pandas(X), pl.from_pandas(Y)),
        (pa.Table.from_pandas(X), Y.to_numpy()),
    ],
    ids=["pandas", "mixed names", "C array", "Fortran array", "Polars", "Arrow"],
)
@pytest.mark.parametrize("kernel", ["normal", "rank"])
def test_sampler_matches_rose_and_preserves_container_type(x, y, kernel):
    sampler = ROSESampler(p=0.4, kernel=kernel, random_state=5)
    expected = rp.ROSE("y ~ .", make_table(), p=0.4, kernel=kernel, seed=5)
    x_resampled, y_resampled = clone(sampler).fit_resample(x, y)
    assert (type(x_resampled), type(y_resampled)) == (type(x), type(y))
    assert_array_equal(x_resampled, expected.data[["a", "b"]])
    assert_array_equal(np.ravel(y_resampled), expected.data["y"])
    assert_array_equal(sampler.fit(x, y).sample_indices_, expected.source_rows)
    assert not isinstance(x, pd.DataFrame) or x_resampled.columns.equals(x.columns)


def test_array_columns_are_named_by_index():
    sampler = ROSESampler(carry=[0], bounds={1: (0, None)}, kernel="normal", random_state=1)
    x_resampled, _ = sampler.fit_resample(X.to_numpy(), Y)
    assert_array_equal(x_resampled[:, 0], X["a"][sampler.sample_indices_])
    assert x_resampled[:, 1].min() >= 0


def test_single_integer_column_keeps_shape_and_dtype():
    sampler = ROSESampler(round_integers=True, kernel="normal", random_state=1)
    x_resampled, _ = sampler.fit_resample(X[["a"]].values, Y)
    assert (x_resampled.shape, x_resampled.dtype) == ((200, 1), X["a"].dtype)


@pytest.mark.parametrize(
    ("x", "message"),
    [(X["a"], "2-dimensional"), (X.values[1:], "199 rows")],
)
def test_sampler_raises_for_invalid_shape(x, message):
    with pytest.raises(ValueError, match=message):
        ROSESampler().fit_resample(x, Y)


def test_sampler_works_in_grid_search():
    pipeline = make_pipeline(ROSESampler(random_state=1), LogisticRegression())
    search = GridSearchCV(pipeline, {"rosesampler__p": [0.1, 0.6]}, scoring="recall", cv=2)
    assert search.fit(X, Y).best_params_ == {"rosesampler__p": 0.6}


def test_masked_values_are_treated_as_missing():
    masked = np.ma.masked_less(X.to_numpy(), 0)
    sampler = ROSESampler(na_action="keep", random_state=1)
    assert_array_equal(*(sampler.fit_resample(x, Y)[0] for x in (masked, masked.filled(np.nan))))


def test_large_ids_are_carried_exactly():
    x = np.c_[2**60 + np.arange(200), X["a"]]
    sampler = ROSESampler(carry=[0], kernel="normal", random_state=1)
    assert sampler.fit_resample(x, Y)[0][:, 0].tolist() == x[sampler.sample_indices_, 0].tolist()


def test_sampler_works_in_bagging_and_with_extra_attributes():
    bagging = BalancedBaggingClassifier(sampler=ROSESampler(), n_estimators=3, random_state=0)
    assert rp.roc_curve(Y, bagging.fit(X, Y).predict_proba(X)[:, 1]).auc > 0.8
    sampler = ROSESampler(random_state=0)
    sampler._left_by_a_pipeline = None
    assert sampler.fit(X, Y).feature_names_in_.tolist() == ["a", "b"]


EXPECTED_FAILURES = {"check_samplers_multiclass_ova": "ROSE takes two classes, and y as one column"}
SAMPLER_CHECKS = estimator_checks.estimator_checks_generator(
    ROSESampler(random_state=0), expected_failed_checks=EXPECTED_FAILURES, mark="xfail"
)


@pytest.mark.parametrize(("estimator", "check"), list(SAMPLER_CHECKS))
def test_imblearn_estimator_checks_pass(estimator, check, monkeypatch):
    x, y = estimator_checks.sample_dataset_generator()
    monkeypatch.setattr(estimator_checks, "sample_dataset_generator", lambda: (x, 1 * (y == 0)))
    check(estimator)
