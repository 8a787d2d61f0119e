"""Cross-validation by group and in time order: `python -m validation.groups_and_time`."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from rose_py import compare, evaluate, roc_accuracy, roc_curve
from validation.tables import make_panel, make_shifted_normals

REPLICATE_COUNT = 200
LEARNERS = {
    "logit": LogisticRegression(C=np.inf),
    "forest": RandomForestClassifier(20, random_state=0),
    "15-NN": KNeighborsClassifier(15),
}


def fit_and_predict(learner_name: str, data: pd.DataFrame, new_data: pd.DataFrame) -> np.ndarray:
    model = LEARNERS[learner_name].fit(data.filter(like="x"), data["y"])
    return model.predict_proba(new_data.filter(like="x"))[:, 1]


def run_grouped_replicate(seed: int, learner_name: str, distance: float) -> list[float]:
    """The true AUC is estimated on 3,000 new groups."""
    data = make_panel(seed, distance)
    new_data = make_panel(seed + 10**6, distance, 3000)
    learner = "logit" if learner_name == "logit" else LEARNERS[learner_name]
    auc, low, high = evaluate("y ~ .", data, learner, groups="id", seed=seed).table().loc["auc"]
    true_auc = (
        roc_curve(new_data["y"], fit_and_predict(learner_name, data, new_data)).auc
        if distance
        else 0.5
    )
    return [true_auc, auc, low <= true_auc <= high]


def has_false_positive(seed: int) -> list[bool]:
    comparison = compare("y ~ .", make_panel(seed), groups="id", seed=seed)
    return [comparison.differences()["better"].any()]


def run_drift_replicate(seed: int, is_steady: bool) -> list[float]:
    """Predict period 13 from 12. The coefficients rotate steadily, or randomly every 3 periods."""
    random = np.random.default_rng(seed)
    period = np.repeat(range(13), 500)
    x = random.normal(size=(2, len(period)))
    angle = period * np.pi / 14
    if not is_steady:
        angle = random.normal(0, 0.9, 6).cumsum()[(period + seed % 3) // 3]
    y = random.logistic(1.5 * (np.cos(angle) * x[0] + np.sin(angle) * x[1]) - 3) > 0
    all_periods = pd.DataFrame({"y": y, "x0": x[0], "x1": x[1], "period": period})
    data, new_data = all_periods[period < 12], all_periods[period == 12]
    predictions = evaluate("y ~ x0 + x1", data, time="period", folds=11).predictions
    period_aucs = predictions.groupby("fold")[["response", "predicted"]].apply(
        lambda fold: roc_curve(*fold.T.values.astype(float)).auc
    )
    shuffled_auc = evaluate("y ~ x0 + x1", data, seed=seed).table().loc["auc", "estimate"]
    return [
        roc_curve(new_data["y"], fit_and_predict("logit", data, new_data)).auc,
        period_aucs.iloc[-1],
        period_aucs.mean(),
        shuffled_auc,
    ]


def run_slope_replicate(seed: int, distance: float) -> list[float]:
    """25 positives in 500 rows, and six predictors."""
    data = make_shifted_normals(500, 25, 6, distance, seed)
    new_data = make_shifted_normals(40_000, 2000, 6, distance, seed + 10**6)
    reported = evaluate("y ~ .", data, seed=seed).table().loc["calibration_slope"]
    true_slope = roc_accuracy(
        new_data["y"], fit_and_predict("logit", data, new_data)
    ).calibration_slope
    return [true_slope, reported["estimate"], reported["low"] <= true_slope <= reported["high"]]


def average_replicates(
    function: object, *args: object, replicate_count: int = REPLICATE_COUNT
) -> np.ndarray:
    jobs = (delayed(function)(seed, *args) for seed in range(replicate_count))
    return np.mean(Parallel(-1)(jobs), axis=0)


if __name__ == "__main__":
    for distance in 1.0, 1.5, 2.0:
        print(
            f"distance {distance}: slope on new rows, reported, coverage",
            average_replicates(run_slope_replicate, distance).round(3),
        )
    for is_steady in True, False:
        means = average_replicates(run_drift_replicate, is_steady).round(3)
        print(f"steady drift {is_steady}: next period, last fold, all folds, shuffled folds", means)
    print("false positive rate of compare", average_replicates(has_false_positive))
    rows = {
        (learner_name, distance): average_replicates(run_grouped_replicate, learner_name, distance)
        for learner_name in LEARNERS
        for distance in (0, 1.5)
    }
    print(pd.DataFrame(rows, ["truth", "estimate", "coverage"]).T.round(3))
