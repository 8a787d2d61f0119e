"""The inputs that `ResampledClassifier` accepts, and scikit-learn's conventions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from rose_py.sklearn import ResampledClassifier, ROSESampler
from tests.support import make_factor_table, make_table

X = make_table()[["a", "b"]]
Y = make_table()["y"]


def test_x_and_y_pair_by_position():
    shuffled = make_table().sample(frac=1, random_state=0)
    x = pd.DataFrame(shuffled[["a", "b"]].to_numpy())
    y = shuffled["y"]
    samples = [ROSESampler(random_state=1).fit_resample(x, labels) for labels in (y, y.to_numpy())]
    assert_array_equal(samples[0][0], samples[1][0])
    model = ResampledClassifier(LogisticRegression())
    assert_array_equal(model.fit(x, y).predict_proba(x), model.fit(x, y.values).predict_proba(x))


def test_missing_values_reach_estimator_by_default():
    model = ResampledClassifier(make_pipeline(SimpleImputer(), LogisticRegression()))
    assert model.fit(X.where(X > 0), Y).estimator_[0].statistics_[1] > 0


def test_swapped_estimator_and_sampler_raise():
    with pytest.raises(TypeError, match="sampler, the second argument"):
        ResampledClassifier(ROSESampler(), LogisticRegression()).fit(X, Y)


def test_text_columns_reach_estimator():
    data = make_factor_table()
    encoder = make_column_transformer((OneHotEncoder(), ["g"]))
    model = ResampledClassifier(make_pipeline(encoder, LogisticRegression()))
    p = model.fit(data[["b", "g"]], data["y"]).predict_proba(data[["b", "g"]])
    assert_allclose(p.mean(axis=0), [0.8, 0.2], atol=0.01)


XFAIL_REASON = "a row of weight 2 is drawn as often as any other, and two copies twice as often"


@parametrize_with_checks(
    [
        ResampledClassifier(LogisticRegression(), **options)
        for options in ({"folds": 2}, {"calibration": "prior"}, {"folds": 2, "ensemble": True})
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{layout}_data": XFAIL_REASON
        for layout in ("dense", "sparse")
    },
)
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)


def test_explicit_sampler_keeps_rows_with_missing_values():
    data = make_table(2000, 200)
    x = data[["b"]].mask((data["y"] == 1) & (data.index % 2 == 0), axis=0)
    y = data["y"]
    model = ResampledClassifier(
        HistGradientBoostingClassifier(max_iter=20), ROSESampler(random_state=1)
    )
    assert model.fit(x, y).predict_proba(x[x["b"].isna()])[:, 1].mean() > 0.8


def make_supported_inputs():
    data = make_factor_table()
    logit = LogisticRegression(max_iter=999)
    encoded = make_pipeline(OneHotEncoder(handle_unknown="ignore"), logit)
    digits = data[["g"]].assign(zip=(data["b"] > 0.5).map({True: "02139", False: "10001"}))
    dense = np.c_[OneHotEncoder().fit_transform(data[["g"]]).toarray(), data["b"]]
    return {
        "sparse": (logit, sparse.csr_matrix(dense)),
        "sparse array": (logit, sparse.coo_array(dense)),
        "NaN": (make_pipeline(SimpleImputer(), logit), X.where(X > -1).to_numpy()),
        "text array": (encoded, digits.to_numpy().astype(str)),
        "digits as text": (encoded, digits),
        "documents": (make_pipeline(CountVectorizer(), logit), digits["zip"].tolist()),
        "Arrow": (logit, pa.table(X)),
        "Polars": (logit, pl.from_pandas(X)),
        "lists": (logit, X.to_numpy().tolist()),
    }


SUPPORTED_INPUTS = make_supported_inputs()


@pytest.mark.parametrize(("estimator", "x"), SUPPORTED_INPUTS.values(), ids=SUPPORTED_INPUTS)
def test_classifier_accepts_same_inputs_as_its_estimator(estimator, x):
    baseline = clone(estimator).fit(x, Y).predict_proba(x)[:, 1]
    resampled = ResampledClassifier(estimator).fit(x, Y).predict_proba(x)[:, 1]
    assert np.corrcoef(resampled, baseline)[0, 1] > 0.9


def test_predict_proba_accepts_reordered_columns():
    model = ResampledClassifier(LogisticRegression()).fit(X, Y)
    assert_array_equal(model.predict_proba(X[["b", "a"]]), model.predict_proba(X))


def test_estimator_receives_labels_encoded_as_0_and_1():
    def fit(self, X, y):
        assert set(y) == {0, 1}
        return LogisticRegression.fit(self, X, y)

    strict_classifier = type(
        "XGBClassifier", (LogisticRegression,), {"__module__": "xgboost", "fit": fit}
    )
    model = ResampledClassifier(strict_classifier()).fit(X, Y.map({0: "good", 1: "bad"}))
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx(0.2, abs=0.02)


def test_grid_search_tunes_default_sampler():
    model = ResampledClassifier(LogisticRegression())
    search = GridSearchCV(model, {"sampler__p": [0.3, 0.6]}, scoring="neg_log_loss", cv=2).fit(X, Y)
    assert search.best_estimator_.sampler.p == search.best_params_["sampler__p"]
    assert len(set(search.cv_results_["mean_test_score"])) == 2
