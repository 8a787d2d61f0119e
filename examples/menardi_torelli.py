"""Menardi and Torelli's (2010) experiment: a balanced smoothed bootstrap against an unbalanced one.

They scored in-sample, on the rows that they sampled from ("BOOT"). Cross-validation estimates how
much of the gain remains on new rows.
"""

from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from rose_py import ROSE, Evaluation, ROSE_eval

LEARNERS = {"logit": "logit", "tree": "rpart"}


def simulate_credit_data(seed: int) -> pd.DataFrame:
    """500 negatives and 5 positives, in place of the paper's private credit data."""
    y = np.repeat([0, 1], [500, 5])
    x = np.random.RandomState(seed).normal(1.35 / np.sqrt(8) * y[:, None], size=(505, 8))
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def run_experiment(formula: str, data: pd.DataFrame, seed: int, B: int) -> dict[tuple, Evaluation]:
    prevalences = {"balanced": 0.5, "unbalanced": ROSE(formula, data, seed=seed).prevalence}
    return {
        (method, learner, balance): ROSE_eval(
            formula,
            data,
            LEARNERS[learner],
            method_assess=method,
            control_rose={"p": prevalences[balance]},
            seed=seed,
            **({"B": B} if method == "BOOT" else {}),
        )
        for method, learner, balance in product(["BOOT", "CV"], LEARNERS, prevalences)
    }


if __name__ == "__main__":
    loans = pd.read_csv(Path(__file__).parents[1] / "data" / "lending_club.csv")
    tables = {
        "Stand-in": ("y ~ .", simulate_credit_data(seed=1)),
        "Loans": ("Class ~ int_rate + term + annual_inc + inq_last_6mths + open_il_12m", loans),
    }
    figure, grid = plt.subplots(2, 2, figsize=(9, 6.5), sharey="row", layout="constrained")
    for axes, (name, (formula, data)) in zip(grid, tables.items(), strict=True):
        evaluations = pd.Series(run_experiment(formula, data, seed=1, B=50))
        print(
            name,
            evaluations.map(lambda evaluation: evaluation.estimate).unstack(0).round(3),
            sep="\n",
        )
        titles = {"BOOT": "in-sample", "CV": "on new rows"}
        for ax, (method, title) in zip(axes, titles.items(), strict=True):
            first, *others = evaluations[method]
            first.plot(ax, beside=others, labels=evaluations[method].index.map("\n".join))
            ax.set_title(f"{name}, {title} ({method})")
    figure.savefig("menardi_torelli.png", dpi=110)
