"""Under-sample the loans, fit a logit, and see its calibration before and after correction."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from rose_py import case_control_logit, ovun_sample, roc_accuracy

loans = pd.read_csv(Path(__file__).parents[1] / "data" / "lending_club.csv")
test = loans.groupby("Class").sample(frac=0.5, random_state=1)

formula = "Class ~ I(int_rate / 5) + term + verification_status + inq_last_6mths + open_il_12m"
sample = ovun_sample(formula, loans.drop(test.index), "under", ratio=1, seed=1)
fit = case_control_logit(formula, sample)
print(fit.summary())

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
uncorrected = fit.with_prevalence(fit.sample_prevalence)
for label, model in ("uncorrected", uncorrected), ("corrected", fit):
    roc_accuracy(test["Class"], model.predict(test)).plot(left, kind="calibration", label=label)
fit.plot(right)
figure.savefig("case_control.png", dpi=110)
