"""Menardi and Torelli's (2010) ordering: `python -m validation.menardi_torelli`."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from examples.menardi_torelli import run_experiment, simulate_credit_data

REPLICATE_COUNT = 30


def run_replicate(seed: int) -> dict[tuple[str, ...], float]:
    evaluations = run_experiment("y ~ .", simulate_credit_data(seed), seed, B=30)
    return {key: np.median(evaluation.acc) for key, evaluation in evaluations.items()}


def tabulate_median_aucs() -> pd.DataFrame:
    rows = Parallel(-1)(delayed(run_replicate)(seed) for seed in range(REPLICATE_COUNT))
    return pd.DataFrame([pd.Series(row) for row in rows])


if __name__ == "__main__":
    medians = tabulate_median_aucs()
    print(medians.median().unstack().round(3))
    is_higher = medians.xs("balanced", axis=1, level=2) > medians.xs("unbalanced", axis=1, level=2)
    print(f"\nData sets, of {REPLICATE_COUNT}, in which balanced has the higher AUC")
    print(is_higher.sum().to_string())
