"""Factors with many levels, whose design matrix is sparse."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rose_py as rp
from rose_py._formula import design
from validation.tables import build_dataset


def make_table(row_count=6_000, level_count=110, intercept=0.0):
    """Each region holds several towns. With an intercept of 0, every town has both classes."""
    rng = np.random.default_rng(0)
    towns = rng.permutation(row_count) % level_count
    x = rng.normal(size=row_count)
    log_odds = intercept + x + rng.normal(0, 0.3, level_count)[towns]
    return pd.DataFrame(
        {
            "y": (rng.logistic(size=row_count) < log_odds).astype(int),
            "x": 1_000 + x,
            "town": [f"t{town:04}" for town in towns],
            "region": [f"r{town % 3}" for town in towns],
            "sex": rng.choice(["f", "m"], row_count),
        }
    )


@pytest.fixture
def predict_both_ways(monkeypatch):
    def predict(formula, data, learner, newdata=None, **options):
        newdata = data if newdata is None else newdata
        sparse = rp.fit_model(formula, data, learner, positive=1, seed=1, **options).predict(
            newdata
        )
        with monkeypatch.context() as patch:
            patch.setattr(design, "_MIN_SPARSE_COLUMNS", 10**6)
            dense = rp.fit_model(formula, data, learner, positive=1, seed=1, **options)
            return sparse, dense.predict(newdata)

    return predict


@pytest.mark.parametrize(
    "terms", ["x + town", "town - 1", "x * town", "sex * town", "town:C(region, contr.sum) + x"]
)
def test_sparse_matrix_equals_dense_matrix(terms):
    dataset = build_dataset(f"y ~ {terms}", make_table(500))
    spec = design.DesignSpec.fit(dataset.schema.formula, dataset)
    assert spec.is_sparse
    assert_array_equal(spec.build_sparse_matrix(dataset).toarray(), spec.build_matrix(dataset))


@pytest.mark.parametrize("terms", ["x + town", "x + town - 1", "x + region + town"])
def test_logit_equals_statsmodels(terms):
    data = make_table()
    expected = smf.logit("y ~ x + town", data).fit(disp=0).predict(data)
    model = rp.fit_model(f"y ~ {terms}", data, positive=1)
    assert_allclose(model.predict(data), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("learner", "remedy"),
    [("logit", "none"), ("logit", "over"), ("ridge_logit", "weights"), ("firth_logit", "under")],
)
def test_levels_without_events_give_the_dense_fit(predict_both_ways, learner, remedy):
    data = make_table(1_000, intercept=-3)
    assert_allclose(*predict_both_ways("y ~ .", data, learner, remedy=remedy, calibration="prior"))


def test_separation_by_two_columns_is_found(predict_both_ways):
    data = make_table(3_000)
    data["u"] = data["x"] + 5 * (data["y"] == 1) * (data.index % 10 == 0)
    assert "because of separation" in repr(rp.fit_model("y ~ x + u + town", data, positive=1))
    assert_allclose(*predict_both_ways("y ~ x + u + town", data, "logit"))


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMClassifier(n_estimators=10, verbose=-1),
        GaussianNB(),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
    ids=["takes sparse input", "needs dense input", "centers its input"],
)
def test_estimator_gives_the_dense_predictions(predict_both_ways, estimator):
    assert_allclose(*predict_both_ways("y ~ .", make_table(), estimator))


def test_forest_predicts_missing_values_that_its_sample_lacked():
    data = make_table(1_000, intercept=-3)
    data.loc[data["y"].idxmin(), "x"] = np.nan
    model = rp.fit_model("y ~ .", data, RandomForestClassifier(5), remedy="under", seed=1)
    assert model.predict(data).between(0, 1).all()


def test_saved_model_scores_unseen_and_missing_levels(tmp_path):
    data = make_table(intercept=-3)
    rp.fit_model("y ~ x + town", data).save(tmp_path / "model.json")
    mode = data["town"].value_counts().sort_index().idxmax()
    newdata = {"x": [1_000] * 3, "town": [mode, "elsewhere", None]}
    assert rp.load(tmp_path / "model.json").predict(newdata).nunique() == 1


@pytest.mark.parametrize(
    ("learner", "level_count"),
    [("logit", 300), (LGBMClassifier(n_estimators=2, verbose=-1), 5_000)],
    ids=["logit", "LightGBM"],
)
def test_memory_is_far_below_that_of_a_dense_matrix(learner, level_count):
    data = make_table(50_000, level_count, intercept=-5)
    tracemalloc.start()
    rp.fit_model("y ~ x + town", data, learner, groups=False).predict(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(data) * level_count / 3


@pytest.mark.parametrize("learner", ["firth_logit", GaussianNB()], ids=str)
def test_dense_learner_raises_for_too_many_levels(learner):
    with pytest.raises(ValueError, match=r"'town' has 1,001 levels.*limit of 1,000"):
        rp.fit_model("y ~ x + town", make_table(level_count=1_001), learner)
