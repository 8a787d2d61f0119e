import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RepeatedStratifiedKFold,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rose_py as rp
from rose_py.sklearn import ResampledClassifier
from tests.support import EVALUATORS, make_table, parametrize_calls
from validation.tables import load_loans, make_panel, make_shifted_normals

DATA = make_table(300, 45).assign(
    day=lambda d: d.index // 10, id=lambda d: "s" + (d.index * 7 % 60).astype(str)
)
PANEL = make_panel(0)


def make_recording_learner(splits):
    def record_split(data, newdata):
        splits.append((data, newdata))
        return np.full(len(newdata), data["y"].mean())

    return record_split


@pytest.mark.parametrize(
    "splitter", [KFold(4, shuffle=True, random_state=0), GroupKFold(3)], ids=str
)
def test_predictions_equal_cross_val_predict(splitter):
    forest = RandomForestClassifier(5, random_state=0)
    groups = DATA["id"] if "Group" in str(splitter) else None
    expected = cross_val_predict(
        forest, DATA[["a", "b"]], DATA["y"], groups=groups, cv=splitter, method="predict_proba"
    )
    predictions = rp.evaluate("y ~ a + b", DATA, forest, folds=splitter, groups=groups).predictions
    assert_array_equal(predictions["predicted"], expected[:, 1])
    assert_array_equal(predictions["response"], DATA["y"])


def test_evaluate_matches_compare_and_rose_eval():
    evaluation = rp.evaluate("y ~ a + b", DATA, remedy="rose", seed=1)
    auc = evaluation.table().loc["auc"].tolist()
    rose_evaluation = rp.ROSE_eval("y ~ a + b", DATA, seed=1)
    assert auc == pytest.approx([rose_evaluation.estimate, *rose_evaluation.interval])
    fit_results = rp.compare("y ~ a + b", DATA, remedies="rose", seed=1).results
    assert_allclose(
        evaluation.table()["estimate"][["auc", "brier", "calibration_slope"]],
        fit_results[["auc", "brier", "calibration_slope"]].mean(),
    )
    assert evaluation.predictions["predicted"].mean() == pytest.approx(0.15, rel=0.1)
    assert evaluation.gains()["positives"].sum() == pytest.approx(45)


def test_fixed_test_set_metrics_match_roc_accuracy():
    data = DATA.assign(y=DATA["y"].where(DATA.index != 3))
    with pytest.warns(UserWarning, match="Dropped"):
        evaluation = rp.evaluate(
            "y ~ a + b", data, folds=[(range(150), range(200, 300))], threshold=0.2
        )
    assert evaluation.predictions["row"].tolist() == list(range(200, 300))
    report = rp.roc_accuracy(DATA["y"][200:], evaluation.predictions["predicted"].to_numpy(), 0.2)
    assert_allclose(evaluation.table()["estimate"], report.table()["estimate"])
    assert_allclose(evaluation.table().loc["auc"], report.table().loc["auc"], atol=0.03)
    assert evaluation.best_threshold(capacity=0.1) == report.best_threshold(capacity=0.1)
    assert_allclose(evaluation.net_benefit([0.1]), report.net_benefit([0.1]))


def test_compare_gives_interval_for_single_test_set():
    options = {"remedies": ["none", "under"], "folds": [(range(150), range(150, 300))], "seed": 1}
    low, high = rp.compare("y ~ a + b", DATA, **options).differences().iloc[0][["low", "high"]]
    assert -0.1 < low < high < 0.1


def test_repeated_splitter_is_split_into_repeats():
    evaluation = rp.evaluate(
        "y ~ b", DATA, folds=RepeatedStratifiedKFold(n_splits=2, n_repeats=3), seed=1
    )
    assert evaluation.predictions.groupby("repeat")["fold"].max().to_dict() == {1: 2, 2: 2, 3: 2}


def test_stateful_transforms_are_fitted_on_training_rows():
    class StandardizationChecker(LogisticRegression):
        def fit(self, X, y):
            assert_allclose([X.mean(), X.std(ddof=1)], [0, 1], atol=1e-9)
            return super().fit(X, y)

    assert (
        rp.evaluate("y ~ scale(b)", DATA, StandardizationChecker(), seed=1)
        .table()
        .loc["auc", "estimate"]
        > 0.6
    )


def test_grouped_folds_are_disjoint_and_stratified():
    splits = []
    rp.evaluate(
        "y ~ b + id", DATA, make_recording_learner(splits), calibration="none", groups="id", seed=1
    )
    assert all(not set(train["id"]) & set(test["id"]) for train, test in splits)
    assert {train["y"].sum() for train, _ in splits} <= set(range(34, 39))
    assert len({frozenset(test["id"]) for _, test in splits}) == 15


def test_grouped_folds_remove_optimistic_bias_on_noise():
    knn = KNeighborsClassifier(15)
    grouped, leaky = (
        rp.evaluate("y ~ . - id", PANEL, knn, groups=groups, seed=1).table().loc["auc"]
        for groups in ("id", False)
    )
    assert grouped["low"] < 0.5 < grouped["high"] < leaky["estimate"]
    assert grouped["high"] - grouped["low"] > 1.5 * (leaky["high"] - leaky["low"])


class GroupLeakageChecker(LogisticRegression):
    """Fails if its test rows mix training groups with new ones. The first column is the group."""

    def fit(self, X, y):
        self.groups_ = set(np.asarray(X)[:, 0])
        return super().fit(np.asarray(X)[:, 1:], y)

    def decision_function(self, X):
        is_known = np.isin(np.asarray(X)[:, 0], list(self.groups_))
        assert is_known.all() or not is_known.any()
        return super().decision_function(np.asarray(X)[:, 1:])


def make_resampled_classifier():
    return ResampledClassifier(GroupLeakageChecker(), rp.sklearn.ROSESampler(carry=[0]), folds=2)


@pytest.mark.parametrize(
    "learner",
    [
        GridSearchCV(GroupLeakageChecker(), {"C": [1, 2]}, cv=2, error_score="raise"),
        make_pipeline(
            StandardScaler(), CalibratedClassifierCV(GroupLeakageChecker(), cv=2, ensemble=False)
        ),
        make_resampled_classifier(),
        make_pipeline(StandardScaler(), make_resampled_classifier()),
        GridSearchCV(make_resampled_classifier(), {"sampler__p": [0.4]}, cv=2, error_score="raise"),
    ],
    ids=["search", "calibration", "classifier", "pipeline", "search of classifiers"],
)
def test_inner_splits_keep_groups_together(learner):
    options = {"groups": "id", "folds": 2, "repeats": 1, "remedy": "under", "seed": 1}
    evaluation = rp.evaluate("y ~ id + x0", PANEL, learner, calibration="prior", **options)
    assert len(evaluation.predictions) == len(PANEL)


def test_evaluate_raises_if_inner_cv_cannot_receive_groups():
    nested = GridSearchCV(CalibratedClassifierCV(LogisticRegression()), {"method": ["sigmoid"]})
    with pytest.raises(ValueError, match="the folds of this CalibratedClassifierCV"):
        rp.evaluate("y ~ x0", PANEL, nested, groups="id")


def test_single_class_folds_are_pooled():
    small_panel = PANEL[PANEL["id"] < 40]
    evaluation = rp.evaluate(
        "y ~ x0", small_panel, lambda _, new: new["x0"], folds=LeaveOneGroupOut(), groups="id"
    )
    assert evaluation.table().loc["auc", "estimate"] == pytest.approx(
        rp.roc_curve(small_panel["y"], small_panel["x0"]).auc
    )


@pytest.mark.parametrize("groups", [None, "id"])
def test_time_folds_train_only_on_earlier_rows(groups):
    data = DATA.sample(frac=1, random_state=0).assign(
        when=lambda d: pd.to_datetime(d["day"], unit="D")
    )
    splits = []
    evaluation = rp.evaluate(
        "y ~ day + id",
        data,
        make_recording_learner(splits),
        calibration="none",
        time="when",
        groups=groups,
    )
    assert all(train["day"].max() < test["day"].min() for train, test in splits)
    assert not groups or all(not set(train["id"]) & set(test["id"]) for train, test in splits)
    assert sorted(data["day"].iloc[evaluation.predictions["row"]]) == sorted(DATA["day"][50:])
    assert "AUC of the latest folds  0.500" in repr(evaluation)
    by_fold = evaluation.predictions.groupby("fold")["predicted"].first()
    assert_allclose(by_fold, [train["y"].mean() for train, _ in splits])


def test_later_rows_do_not_affect_earlier_predictions():
    modified = DATA.assign(
        y=DATA["y"].mask(DATA["day"] >= 25, DATA.index % 2), b=DATA["b"].mask(DATA["day"] >= 25)
    )
    options = {"remedy": "weights", "time": "day", "seed": 1}
    expected = rp.evaluate("y ~ a + ns(b, 2)", DATA, **options).predictions
    actual = rp.evaluate("y ~ a + ns(b, 2)", modified, **options).predictions
    assert_allclose(expected["predicted"][:200], actual["predicted"][:200])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": DATA["id"].where(DATA.index > 1)}, r"groups \('id'\) has 2 missing"),
        ({"time": DATA["day"].where(DATA.index > 1)}, r"time \('day'\) has 2 missing"),
        ({"groups": np.arange(300) % 2}, "has 2 groups, too few"),
        ({"time": "id"}, "order isn't certain"),
        ({"time": np.zeros(300)}, "time has one value"),
        (
            {"time": DATA["y"].to_numpy() + DATA["b"].to_numpy() / 99},
            "0 training rows of one class",
        ),
        ({"time": "day", "repeats": 3}, "repeats=3 can't be used"),
        ({"folds": KFold(3), "groups": "id"}, "one group on both sides"),
        ({"folds": KFold(3), "time": "day"}, "aren't earlier"),
        ({"folds": [(range(200), range(150, 300))]}, "tests rows that it trains on"),
        ({"folds": [(range(200), DATA.index[200:][DATA["y"][200:] == 0])]}, "all of one class"),
        ({"folds": [1, 2]}, "folds must be a number"),
    ],
)
def test_invalid_fold_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        rp.evaluate("y ~ b", DATA, **options)


@parametrize_calls(EVALUATORS)
@pytest.mark.parametrize(
    "encode_ids",
    [lambda d: d["id"], lambda d: "p" + d["id"].astype(str), lambda d: d["id"] + 1000 * d["y"]],
)
def test_undeclared_group_column_raises(call, encode_ids):
    data = PANEL.assign(id=encode_ids)
    with pytest.raises(ValueError, match="groups='id', or groups=False"):
        call("y ~ . - id", data)
    assert np.isfinite(call("y ~ .", data, groups="id")).all()


def test_ordinary_columns_are_not_detected_as_groups():
    random = np.random.RandomState(0)
    n = 6000
    postcode, day, amount = random.randint(900, size=(3, n))
    log_odds = random.normal(size=900)[postcode] * 0.7 + day / 300 + amount / 100 - 9
    data = pd.DataFrame(
        {"postcode": postcode, "region": postcode // 100, "day": day, "amount": amount}
    )
    data = data.assign(
        date=pd.to_datetime(day, unit="D"), x=random.normal(size=n), y=random.logistic(log_odds) > 0
    )
    assert rp.evaluate("y ~ x", data, repeats=1, seed=1).table().loc["auc", "high"] < 0.6
    assert rp.evaluate("Class ~ term", load_loans(), repeats=1, seed=1).positive == "bad"


def test_is_na_term_is_evaluated_before_imputation():
    data = DATA.assign(b=DATA["b"].mask((DATA["y"] == 1) & (DATA.index % 2 == 0)))
    predictions = rp.evaluate("y ~ b + is.na(b)", data, seed=1).predictions
    assert predictions["predicted"][data["b"].isna()[predictions["row"]].to_numpy()].min() > 0.99


def test_compare_reports_worse_strategy_for_callable_metric():
    def compute_recall(y, predicted):
        return y[predicted > 0.3].sum() / y.sum()

    remedies = ["none", rp.sklearn.ROSESampler(kernel="normal", hmult_mino=50)]
    comparison = rp.compare("y ~ a + b", make_table(2000, 200), remedies=remedies, seed=1)
    assert "average_precision" in repr(comparison)
    assert comparison.differences(compute_recall)["worse"].all()
    conclusion = (
        "in compute_recall from no rebalancing. Worse: ROSESampler(hmult_mino=50, kernel='normal')"
    )
    assert conclusion in comparison.summary(compute_recall).replace("\n", " ")


def test_time_folds_summary_reports_threshold_per_period():
    data = make_shifted_normals(2000, 200, 2, 1, seed=0).sample(frac=1, random_state=0)
    options = {"time": np.arange(2000), "seed": 1}
    assert "each training period's own" in str(rp.evaluate("y ~ .", data, **options))
    assert "period's own" not in str(rp.evaluate("y ~ .", data, threshold=0.1, **options))


def test_threshold_applies_to_decision_function_scale():
    model = RidgeClassifier(class_weight="balanced")
    folds = KFold(3, shuffle=True, random_state=0)
    margins = cross_val_predict(model, DATA[["b"]], DATA["y"], cv=folds, method="decision_function")
    for threshold in None, 0.3:
        evaluation = rp.evaluate("y ~ b", DATA, model, folds=folds, threshold=threshold)
        assert_allclose(evaluation.predictions["predicted"], margins)
        recall = np.mean(margins[DATA["y"] == 1] >= (threshold or 0))
        assert evaluation.table().loc["recall", "estimate"] == pytest.approx(recall)


@pytest.mark.parametrize("learner", ["logit", DummyClassifier(), KNeighborsClassifier(15)], ids=str)
def test_leave_one_group_out_auc_is_unbiased_on_noise(learner):
    aucs = []
    for seed in range(25):
        data = (
            make_shifted_normals(120, 24, 1, 0, seed)
            .sort_values("y")
            .assign(id=np.arange(120) // 6)
        )
        evaluation = rp.evaluate(
            "y ~ x0", data, learner, groups="id", folds=LeaveOneGroupOut(), seed=seed
        )
        aucs.append(evaluation.table().loc["auc", "estimate"])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.1)


def test_compare_raises_for_leave_one_out():
    with pytest.raises(ValueError, match="no fold tests both classes"):
        rp.compare("y ~ b", DATA, folds=KFold(len(DATA)))


def test_is_na_term_raises_if_sampler_needs_imputation():
    data = DATA.assign(b=DATA["b"].mask(DATA.index % 9 == 0))
    with pytest.raises(ValueError, match="SMOTE does not support missing values, and 'b' can't"):
        rp.evaluate("y ~ b + is.na(b)", data, remedy=SMOTE())
