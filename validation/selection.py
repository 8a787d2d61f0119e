"""The bias and coverage of selected models and thresholds: `python -m validation.selection`."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import rose_py
from validation.tables import make_shifted_normals

CANDIDATE_COUNT = 20
COSTS = {"cost_fp": 1, "cost_fn": 10}


def run_winner_replicate(seed: int, distance: float) -> dict[str, float]:
    """Select among 20 formulas, of two of 40 predictors each, with 40 positives in 400 rows."""
    data = make_shifted_normals(400, 40, 2 * CANDIDATE_COUNT, distance, seed)
    new_data = make_shifted_normals(10_000, 3_000, 2 * CANDIDATE_COUNT, distance, seed + 10**6)
    formulas = {
        str(index): f"y ~ x{2 * index} + x{2 * index + 1}" for index in range(CANDIDATE_COUNT)
    }
    best = rose_py.compare(formulas, data, remedies="none", repeats=1, seed=seed).select_best()
    predicted = rose_py.fit_model(formulas[best.formula], data).predict(new_data)
    true_auc = rose_py.roc_curve(new_data["y"], predicted, positive=1).auc
    low, high = best.interval
    return {
        "uncorrected": best.uncorrected,
        "estimate": best.estimate,
        "on new rows": true_auc,
        "coverage": low <= true_auc <= high,
    }


def run_threshold_replicate(seed: int, positive_count: int) -> dict[str, float]:
    """Compare `evaluate_threshold` with the deployed model and threshold, at 5% prevalence."""
    data = make_shifted_normals(20 * positive_count, positive_count, 4, 1.5, seed)
    new_data = make_shifted_normals(40_000, 2_000, 4, 1.5, seed + 10**6)
    table = rose_py.evaluate("y ~ .", data, seed=seed).evaluate_threshold(**COSTS)
    model = rose_py.fit_model("y ~ .", data, threshold=table.loc["threshold", "estimate"])
    predicted = model.predict_class(new_data) == 1
    is_positive = new_data["y"] == 1
    costs = np.where(is_positive, COSTS["cost_fn"], COSTS["cost_fp"]) * (predicted != is_positive)
    truth = {
        "cost": costs.mean(),
        "predicted_positive_rate": predicted.mean(),
        "sensitivity": predicted[is_positive].mean(),
        "specificity": 1 - predicted[~is_positive].mean(),
        "precision": is_positive[predicted].mean(),
    }
    coverage = {
        f"coverage of {name}": table.loc[name, "low"] <= value <= table.loc[name, "high"]
        for name, value in truth.items()
    }
    return {"estimate": table.loc["cost", "estimate"], "on new rows": truth["cost"]} | coverage


def average_replicates(
    run_replicate: Callable, parameter: float, replicate_count: int = 200
) -> pd.Series:
    jobs = (delayed(run_replicate)(seed, parameter) for seed in range(1000, 1000 + replicate_count))
    return pd.DataFrame(Parallel(-1)(jobs)).mean()


if __name__ == "__main__":
    for distance in 0, 3:
        print(f"Winner, distance {distance}", average_replicates(run_winner_replicate, distance))
    for count in 30, 300:
        print(f"Threshold, {count} positives", average_replicates(run_threshold_replicate, count))
