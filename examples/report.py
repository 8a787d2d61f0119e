"""Draw the curves of a cross-validated model of the loans."""

from pathlib import Path

import pandas as pd
from matplotlib import pyplot

from rose_py import evaluate

loans = pd.read_csv(Path(__file__).parents[1] / "data" / "lending_club.csv")
result = evaluate("Class ~ int_rate + term + inq_last_6mths + open_il_12m", loans, seed=1)
print(result.gains())

figure, panels = pyplot.subplots(2, 2, figsize=(9, 7.5), layout="constrained")
kinds = ["precision_recall", "calibration", "gains", "decision"]
for ax, kind in zip(panels.flat, kinds, strict=True):
    result.plot(ax, kind=kind)
figure.savefig("report.png", dpi=90)
