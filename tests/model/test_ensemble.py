"""The remedy "rose_ensemble", and `ResampledClassifier(ensemble=True)`."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import rose_py as rp
from rose_py.sklearn import ResampledClassifier
from tests.support import make_factor_table, make_table


def record_fits(formula, data, **options):
    """Return the training and test frames of each call that `fit_model` makes to a learner."""
    calls = []

    def predict_and_record(train, test):
        calls.append((train, test))
        return test["a"].rank() / (len(test) + 1)

    rp.fit_model(formula, data, predict_and_record, remedy="rose_ensemble", seed=1, **options)
    return calls


def add_row_identifier(data):
    """Make the values of `a` distinct, so that they identify the rows that a learner receives."""
    return data.assign(a=data["a"] + np.linspace(0, 0.9, len(data)))


def get_majority_values(frame):
    return set(frame.loc[frame["y"] == 0, "a"])


def test_five_fits_give_the_members_and_their_calibration(monkeypatch):
    fitted = []
    fit = LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda *args: fitted.append(1) or fit(*args))
    data = make_table()
    classifier = ResampledClassifier(LogisticRegression(), ensemble=True)
    classifier.fit(data[["a", "b"]], data["y"])
    assert len(fitted) == len(classifier.estimators_) == 5
    classifier.set_params(ensemble=False).fit(data[["a", "b"]], data["y"])
    assert not hasattr(classifier, "estimators_")


def test_members_keep_at_least_2000_majority_rows_and_are_balanced():
    for train, _ in record_fits("y ~ a + b", make_table(5000, 50))[:5]:
        assert train["y"].value_counts().tolist() == [2000, 2000]


def test_members_never_train_on_the_groups_that_calibrate_them():
    data = add_row_identifier(make_table(400, 80)).assign(site=lambda frame: frame.index % 20)
    sites = data.set_index("a")["site"]
    for train, test in record_fits("y ~ a + b", data, groups="site")[:5]:
        assert set(sites[list(get_majority_values(train))]).isdisjoint(sites[test["a"]])


def test_calibration_with_times_trains_only_on_earlier_rows():
    data = add_row_identifier(make_table(600, 120))
    data["day"] = np.random.RandomState(1).permutation(600)
    days = data.set_index("a")["day"]
    calibration_calls = record_fits("y ~ a + b", data, time="day")[5:-5]
    assert calibration_calls
    for train, test in calibration_calls:
        assert days[list(get_majority_values(train))].max() < days[test["a"]].min()


def test_calibration_uses_the_folds_if_no_later_period_has_both_classes():
    data = make_table(600, 60).sort_values("y", ascending=False).assign(day=range(600))
    model = rp.fit_model("y ~ a + b", data, remedy="rose_ensemble", time="day", seed=1)
    assert model.predict(data).mean() == pytest.approx(0.1, rel=0.1)


def test_synthetic_rows_get_levels_that_only_the_majority_has():
    data = add_row_identifier(make_factor_table(600, 60))
    data["g"] = data["g"].where(data["y"] == 0, "u")
    train, _ = record_fits("y ~ a + g", data)[0]
    # A fifth of the synthetic rows are wide, and 30% of those take a majority row's level.
    assert 0.01 < (train.loc[train["y"] == 1, "g"] != "u").mean() < 0.08
    majority = train[train["y"] == 0]
    assert_array_equal(majority["g"], data.set_index("a").loc[majority["a"], "g"])


@pytest.mark.parametrize("learner", ["logit", "rpart", RandomForestClassifier(10)], ids=str)
def test_mean_prediction_is_near_the_prevalence(learner):
    model = rp.fit_model("y ~ .", make_table(4000, 120), learner, remedy="rose_ensemble", seed=1)
    assert 0.8 < model.predict(make_table(10_000, 300, seed=1)).mean() / 0.03 < 1.25


def test_parallel_members_equal_serial_ones():
    data = make_factor_table()
    expected = rp.fit_model("y ~ .", data, remedy="rose_ensemble", seed=1).predict(data)
    with joblib.parallel_config("loky", n_jobs=2):
        model = rp.fit_model("y ~ .", data, remedy="rose_ensemble", seed=1)
    pd.testing.assert_series_equal(model.predict(data), expected, check_exact=True)


def test_saved_json_predicts_the_same(tmp_path):
    data = make_factor_table()
    model = rp.fit_model("y ~ .", data, remedy="rose_ensemble", seed=1)
    model.save(tmp_path / "model.json")
    assert_array_equal(rp.load(tmp_path / "model.json").predict(data), model.predict(data))


def test_two_minority_rows_fall_back_to_one_fit():
    data = make_table(100, 2)
    model = rp.fit_model("y ~ a", data, remedy="rose_ensemble", seed=1)
    assert_allclose(model.predict(data).mean(), 0.02)


def test_ensemble_with_prior_calibration_raises():
    classifier = ResampledClassifier(LogisticRegression(), calibration="prior", ensemble=True)
    with pytest.raises(ValueError, match="ensemble=True needs"):
        classifier.fit(make_table()[["a", "b"]], make_table()["y"])
