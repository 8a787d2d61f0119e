"""Calibration of ResampledClassifier on new rows: `python -m validation.calibration`."""

import itertools

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from rose_py import roc_accuracy
from rose_py.sklearn import ResampledClassifier, ROSESampler
from validation.tables import make_shifted_normals

REPLICATE_COUNT = 30
PREVALENCE = 0.04
ESTIMATORS = {
    "logit": LogisticRegression(),
    "boosting": HistGradientBoostingClassifier(random_state=0),
}


def run_replicate(seed: int, estimator: str, calibration: str, kernel: str) -> list[float]:
    X = make_shifted_normals(5000, 200, 20, 1.5, seed)
    X_new = make_shifted_normals(50_000, 2000, 20, 1.5, seed + 10**6)
    y = X.pop("y")
    y_new = X_new.pop("y")
    sampler = ROSESampler(kernel=kernel, random_state=seed)
    model = ResampledClassifier(ESTIMATORS[estimator], sampler, calibration=calibration).fit(X, y)
    probabilities = model.predict_proba(X_new)[:, 1]
    return [roc_accuracy(y_new, probabilities).calibration_slope, probabilities.mean() / PREVALENCE]


def tabulate_calibration() -> pd.DataFrame:
    rows = {}
    for key in itertools.product(ESTIMATORS, ["sigmoid", "prior"], ["rank", "normal"]):
        jobs = (delayed(run_replicate)(seed, *key) for seed in range(REPLICATE_COUNT))
        rows[key] = np.mean(Parallel(-1)(jobs), axis=0)
    return pd.DataFrame(rows, ["slope", "mean / prevalence"]).T


if __name__ == "__main__":
    print(tabulate_calibration().round(3).to_string())
