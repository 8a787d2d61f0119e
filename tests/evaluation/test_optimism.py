"""`estimate_optimism`. Its agreement with rms is in validation/test_optimism.py."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import rose_py as rp
from tests.support import make_factor_table
from validation.learners import simulate_few_events
from validation.tables import make_shifted_normals

DATA = simulate_few_events(seed=0, event_count=30)


@pytest.mark.parametrize("learner", ["logit", LogisticRegression()], ids=str)
def test_apparent_values_are_those_of_the_model(learner):
    table = rp.estimate_optimism("y ~ .", DATA, learner, B=20, seed=1).table()
    predicted = rp.fit_model("y ~ .", DATA, learner, seed=1).predict(DATA)
    expected = rp.roc_accuracy(DATA["y"], predicted).table().loc[table.index, "estimate"]
    assert table["apparent"].tolist() == pytest.approx(expected.tolist())
    assert table.loc["auc", "optimism"] > 0 > table.loc["brier", "optimism"]
    assert table["corrected"].between(table["low"], table["high"]).all()


def test_selection_of_terms_is_repeated_in_each_sample():
    def get_instability(formula, learner):
        return rp.estimate_optimism(formula, DATA, learner, B=15, seed=1).instability.mean()

    selected = rp.fit_model("y ~ .", DATA, "forward_logit", seed=1).params.drop("Intercept")
    fixed = "y ~ " + " + ".join(["1", *selected.index[selected != 0]])
    assert get_instability("y ~ .", "forward_logit") > 1.2 * get_instability(fixed, "logit")


def test_forest_raises_and_points_to_evaluate():
    with pytest.raises(ValueError, match=r"would overrate.*Use evaluate"):
        rp.estimate_optimism("y ~ .", DATA, RandomForestClassifier(10), seed=1)


def test_instability_has_the_index_of_raw_rows():
    data = make_factor_table().set_axis(np.arange(200) + 1000)
    data["b"] = data["b"].mask(data.index % 7 == 0)
    options = {"B": 10, "groups": np.arange(200) // 2, "seed": 1}
    result = rp.estimate_optimism("y ~ .", data, **options)
    assert result.instability.index.equals(data.index)
    assert result.instability.between(1e-5, 0.5).all()
    parallel = rp.estimate_optimism("y ~ .", data, n_jobs=2, **options)
    pd.testing.assert_frame_equal(parallel.table(), result.table())


def test_auc_interval_with_few_positives_is_as_wide_as_a_test_sets():
    data = make_shifted_normals(400, 12, 1, 2.5, seed=0)
    row = rp.estimate_optimism("y ~ x0", data, B=50, seed=1).table().loc["auc"]
    low, _ = rp.roc_curve(data["y"], data["x0"]).ci()
    assert row["low"] < low + 0.005
