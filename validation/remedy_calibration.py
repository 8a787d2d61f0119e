"""Observed/expected for each rebalancing strategy: `python -m validation.remedy_calibration`."""

import warnings

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rose_py
from validation.tables import load_loans, make_shifted_normals

REMEDIES = ["weights", "under", "over", "both", "rose", "rose_rank", "rose_ensemble", "ensemble"]
LEARNERS = {
    "logit": "logit",
    "forest": RandomForestClassifier(50),
    "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
    "15-NN": make_pipeline(StandardScaler(), KNeighborsClassifier(15)),
}


def tabulate_ratios(formula: str, data: pd.DataFrame, **options: object) -> pd.DataFrame:
    """Score each learner under each strategy. 15-NN does not support sample weights."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ROSE's noise|.*remedy='weights' is incompatible")
        comparison = rose_py.compare(
            formula, data, learners=LEARNERS, remedies=REMEDIES, repeats=1, seed=1, **options
        )
    return comparison.results.pivot_table("observed_expected", "remedy", "learner", sort=False)


if __name__ == "__main__":
    ratios = tabulate_ratios("Class ~ .", load_loans(), n_jobs=-1)
    print("The loans, all columns", ratios.round(2), sep="\n", flush=True)
    halves = [make_shifted_normals(25_000, 50, 5, 1.5, seed) for seed in (0, 1)]
    split = range(25_000), range(25_000, 50_000)
    ratios = tabulate_ratios("y ~ .", pd.concat(halves, ignore_index=True), folds=[split])
    print("50 positives in 25,000 rows, scored on as many new rows", ratios.round(2), sep="\n")
