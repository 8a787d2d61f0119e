"""Ask whether to resample the loans at all, and how far to under-sample a simulated table."""

from pathlib import Path

import pandas as pd

from rose_py import compare, datasets, ratio_study

loans = pd.read_csv(Path(__file__).parents[1] / "data" / "lending_club.csv")
comparison = compare("Class ~ .", loans, repeats=1, seed=1)
print(comparison.summary(), end="\n\n")

study = ratio_study(
    "y ~ .",
    datasets.make_bivariate("smaller", seed=1),
    ratios=(1, 2, 4, 8, 16),
    split=(0.1, 0.09, 0.81),
    truth="true_prob",
    seed=1,
)
print(study.tests())

comparison.plot().figure.savefig("compare.png", dpi=100)
study.plot().figure.savefig("ratio_study.png", dpi=100)
