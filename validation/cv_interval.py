"""Bias and coverage of ROSE_eval's default estimate: `python -m validation.cv_interval`.

The true AUC is that, on 20,000 new rows, of the learner fitted on a ROSE sample of the data set.
"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from rose_py import ROSE, ROSE_eval, roc_curve
from validation.tables import make_shifted_normals

REPLICATE_COUNT = 200
# Rows, positives, columns, and the distance between the classes' means.
MAIN_DESIGNS = [(1000, 20, 30, 0.0), (1000, 20, 30, 1.5)]
OTHER_DESIGNS = [(300, 10, 5, 0.0), (300, 10, 5, 1.5), (1000, 20, 2, 0.0), (1000, 20, 2, 2.5)]
OTHER_DESIGNS += [(2000, 100, 30, 0.0), (2000, 100, 30, 0.7), (4000, 400, 5, 1.5)]


def run_replicate(
    seed: int, learner: str, n: int, minority_count: int, feature_count: int, distance: float
) -> list:
    data = make_shifted_normals(n, minority_count, feature_count, distance, seed)
    is_logit = learner == "logit"
    model = LogisticRegression(C=np.inf) if is_logit else KNeighborsClassifier(5)
    result, r_compat_result = (
        ROSE_eval("y ~ .", data, "logit" if is_logit else model, seed=seed, r_compat=r_compat)
        for r_compat in (False, True)
    )
    true_auc = 0.5
    if distance:
        sample = ROSE("y ~ .", data, seed=seed).data
        new_data = make_shifted_normals(20_000, 10_000, feature_count, distance, seed + 10**6)
        model.fit(sample.drop(columns="y"), sample["y"])
        true_auc = roc_curve(
            new_data["y"], model.predict_proba(new_data.drop(columns="y"))[:, 1]
        ).auc
    return [
        true_auc,
        r_compat_result.estimate,
        result.estimate,
        result.interval[0] <= true_auc <= result.interval[1],
    ]


def tabulate_coverage(designs: list[tuple]) -> pd.DataFrame:
    rows = {}
    for design in designs:
        for learner in "logit", "5-NN":
            jobs = (
                delayed(run_replicate)(seed, learner, *design) for seed in range(REPLICATE_COUNT)
            )
            rows[*design, learner] = np.mean(Parallel(-1)(jobs), axis=0)
    table = pd.DataFrame(rows, ["truth", "R's default", "estimate", "coverage"]).T
    return table.rename_axis(["rows", "positives", "columns", "distance", "learner"])


if __name__ == "__main__":
    print(tabulate_coverage(MAIN_DESIGNS + OTHER_DESIGNS).round(3).to_string())
