"""Calibration, which is decided from predictions."""

import numpy as np
import pytest
from imblearn.under_sampling import InstanceHardnessThreshold
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import rose_py as rp
from rose_py.sklearn import ResampledClassifier
from validation.tables import load_loans, make_shifted_normals

FORMULA = "Class ~ int_rate + term + inq_last_6mths + open_il_12m"
DATA = make_shifted_normals(3000, 120, 4, 1.2, seed=0).sample(
    frac=1, random_state=0, ignore_index=True
)
NEW = make_shifted_normals(10_000, 400, 4, 1.2, seed=1)


def make_booster(**options):
    return LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1, **options)


def estimate_metric(name, *args, **options):
    return rp.evaluate(*args, folds=3, repeats=1, seed=1, **options).table().loc[name, "estimate"]


def test_capacity_threshold_from_evaluate_holds_for_the_fitted_model():
    past = load_loans()[::2]
    arguments = {"learner": make_booster(), "remedy": "rose_rank", "seed": 1}
    threshold = rp.evaluate(FORMULA, past, repeats=1, **arguments).best_threshold(capacity=0.1)
    model = rp.fit_model(FORMULA, past, threshold=threshold, **arguments)
    assert (model.predict_class(load_loans()[1::2]) == "bad").mean() == pytest.approx(
        0.1, abs=0.025
    )


@pytest.mark.parametrize(
    ("formula", "learner", "remedy"),
    [
        (FORMULA, RandomForestClassifier(10), "under"),
        (FORMULA, RandomForestClassifier(2), "ensemble"),
        (FORMULA, KNeighborsClassifier(15), "over"),
        ("Class ~ .", "logit", "under"),
        (FORMULA, "logit", InstanceHardnessThreshold(estimator=GaussianNB())),
        (FORMULA, make_booster(neg_bagging_fraction=0.1, bagging_freq=1), "none"),
        (FORMULA, GaussianNB(priors=[0.5, 0.5]), "none"),
    ],
    ids=["forest", "ensemble", "neighbors", "wide logit", "hardness", "bagging", "priors"],
)
def test_expected_positives_match_those_observed(formula, learner, remedy):
    assert (
        0.8
        < estimate_metric("observed_expected", formula, load_loans(), learner, remedy=remedy)
        < 1.25
    )


def test_rose_warns_of_unequal_noise_and_is_calibrated():
    with pytest.warns(UserWarning, match="ROSE's noise"):
        ratio = estimate_metric(
            "observed_expected", "Class ~ .", load_loans(), make_booster(), remedy="rose"
        )
    assert 0.8 < ratio < 1.25


def test_prior_calibration_of_a_class_weighted_forest_gives_the_prevalence():
    forest = RandomForestClassifier(20, class_weight="balanced", random_state=0)
    model = ResampledClassifier(forest, calibration="prior").fit(DATA.drop(columns="y"), DATA["y"])
    assert 0.8 < model.predict_proba(NEW.drop(columns="y"))[:, 1].mean() / 0.04 < 1.25


def test_prior_calibration_is_the_closed_form():
    uncorrected, corrected = (
        rp.fit_model("y ~ .", DATA, make_booster(), remedy="under", calibration=method, seed=1)
        for method in ("none", "prior")
    )
    expected = rp.correct_probabilities(
        uncorrected.predict(NEW), sample_prevalence=0.5, prevalence=0.04
    )
    assert_allclose(corrected.predict(NEW), expected)
    assert (uncorrected.threshold, corrected.threshold) == pytest.approx((0.5, 0.04))


def test_large_table_takes_one_calibration_fit():
    class Counter(LogisticRegression):
        def fit(self, X, y):
            row_counts.append(len(y))
            return super().fit(X, y)

    row_counts = []
    rp.fit_model(
        "y ~ .", make_shifted_normals(5000, 1000, 2, 1, 0), Counter(), remedy="under", seed=1
    )
    assert row_counts == [2000, 1600]


@pytest.mark.parametrize("parameter", ["groups", "time"])
def test_inner_folds_respect_groups_and_time(parameter):
    splits = []

    def record_split(data, newdata):
        splits.append((set(data["key"]), set(newdata["key"])))
        return 1 / (1 + np.exp(-newdata["x0"]))

    data = DATA.assign(key=DATA.index // 5)
    rp.fit_model("y ~ x0 + key", data, record_split, remedy="over", seed=1, **{parameter: "key"})
    assert len(splits) == 6  # the last call predicts the training rows
    for train, test in splits[:-1]:
        assert not train & test
        assert parameter == "groups" or max(train) < min(test)


def test_saturated_probabilities_are_ranked_by_the_decision_function():
    data = DATA.assign(**{name: DATA[name] * 100 for name in DATA.columns.drop("y")})
    learner = SGDClassifier(loss="log_loss", random_state=0)
    folds = KFold(3)
    X = data.drop(columns="y")
    margins = cross_val_predict(learner, X, data["y"], cv=folds, method="decision_function")
    expected = [
        rp.roc_curve(data["y"].values[test], margins[test]).auc for _, test in folds.split(X)
    ]
    predictions = rp.evaluate("y ~ .", data, learner, folds=folds, seed=1).predictions
    actual = [
        rp.roc_curve(x["response"], x["predicted"]).auc for _, x in predictions.groupby("fold")
    ]
    assert_allclose(actual, expected)


def test_sigmoid_needs_three_minority_rows():
    with pytest.raises(ValueError, match="the minority class has 2"):
        rp.fit_model("y ~ .", make_shifted_normals(50, 2, 2, 1, 0), calibration="sigmoid")


@pytest.fixture(scope="module")
def undersample():
    return rp.ovun_sample(FORMULA, load_loans(), "under", ratio=1, seed=1)


def test_sample_supplies_its_prevalence(undersample):
    expected = rp.evaluate(FORMULA, load_loans(), seed=1).table().loc["precision", "estimate"]
    evaluation = rp.evaluate(FORMULA, undersample, seed=1)
    assert evaluation.table().loc["precision", "estimate"] == pytest.approx(expected, abs=0.02)
    comparison = rp.compare(FORMULA, undersample, remedies="none", seed=1)
    assert comparison.results["precision"].mean() == pytest.approx(expected, abs=0.02)
    fit = rp.case_control_logit(FORMULA, undersample)
    assert_allclose(rp.fit_model(FORMULA, undersample).params, fit.params, atol=1e-7)


@pytest.mark.parametrize("function", [rp.fit_model, rp.evaluate, rp.compare])
def test_undersampled_frame_needs_a_prevalence(undersample, function):
    with pytest.raises(ValueError, match="give prevalence="):
        function(FORMULA, undersample.data, positive="bad")


@pytest.mark.parametrize("learner", ["logit", KNeighborsClassifier(15), make_booster()], ids=str)
@pytest.mark.parametrize("remedy", ["none", "both"])
def test_sampling_weights_restore_the_population(learner, remedy):
    inclusion = np.where(DATA["y"] == 1, 1, np.where(DATA["x0"] > 0, 0.3, 0.1))
    is_sampled = np.random.RandomState(0).rand(len(DATA)) < inclusion
    extract = DATA.assign(w=1 / inclusion)[is_sampled]
    model = rp.fit_model("y ~ .", extract, learner, remedy=remedy, weights="w", seed=1)
    assert 0.8 < model.predict(NEW).mean() / 0.04 < 1.25


def test_evaluate_weights_its_metrics_like_roc_accuracy():
    data = DATA.assign(w=DATA.index % 4)
    options = {"prevalence": 0.01, "threshold": 0.02}
    folds = [(range(2000), range(2000, 3000))]
    evaluation = rp.evaluate("y ~ .", data, weights="w", folds=folds, **options)
    tested = evaluation.predictions
    weights = data["w"].to_numpy()[tested["row"]]
    expected = rp.roc_accuracy(tested["response"], tested["predicted"], weights=weights, **options)
    assert weights.all()
    assert_allclose(evaluation.table()["estimate"], expected.table()["estimate"])


@pytest.mark.parametrize("remedy", ["over", "under"])
def test_booster_is_calibrated_with_very_few_positives(remedy):
    new = make_shifted_normals(10_000, 20, 5, 1.5, seed=9)
    for seed in range(2):
        data = make_shifted_normals(10_000, 20, 5, 1.5, seed)
        model = rp.fit_model("y ~ .", data, make_booster(), remedy=remedy, seed=1)
        assert 0.8 < 0.002 / model.predict(new).mean() < 1.25


@pytest.mark.parametrize("folds", [KFold(5), list(KFold(5).split(range(1034)))], ids=["cv", "list"])
def test_class_order_of_a_sample_is_not_taken_for_drift(undersample, folds):
    table = rp.evaluate(FORMULA, undersample, folds=folds, seed=1).table()
    assert table.loc["observed_expected", "estimate"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("function", [rp.fit_model, rp.case_control_logit])
def test_sample_of_a_sample_needs_a_prevalence(function):
    first = rp.ovun_sample(FORMULA, load_loans(), "under", ratio=5, seed=1)
    second = rp.ovun_sample(FORMULA, first.data, "under", seed=1)
    with pytest.raises(ValueError, match="drawn from another sample"):
        function(FORMULA, second)
    risks = function(FORMULA, second, prevalence=first.prevalence).predict(load_loans())
    assert risks.mean() == pytest.approx(first.prevalence, rel=0.15)
