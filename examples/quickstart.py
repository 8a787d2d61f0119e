"""Compare rebalancing strategies on the raw loans, then fit, save and apply a model."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

import rose_py

loans = pd.read_csv(Path(__file__).parents[1] / "data" / "lending_club.csv")
new_loans = loans.sample(1000, random_state=1)  # held out to represent next month's applications
past_loans = loans.drop(new_loans.index)
formula = "Class ~ ."

# 1. Is any rebalancing better than none? For a logit, seldom.
print(rose_py.compare(formula, past_loans, repeats=1, seed=1), end="\n\n")

# 2. How good is the model on rows that it hasn't seen?
evaluation = rose_py.evaluate(formula, past_loans, seed=1)
print(evaluation, end="\n\n")
evaluation.plot(kind="decision").figure.savefig("quickstart.png", dpi=150)

# 3. Which threshold minimizes cost, if a missed default costs as much as 12 false positives?
threshold = evaluation.best_threshold(cost_fp=1, cost_fn=12)

# 4. Fit the same model on all the past rows, and save it.
model = rose_py.fit_model(formula, past_loans, threshold=threshold, seed=1)
model.save("loans.json")
print(model, end="\n\n", flush=True)

# 5. Score the new rows in another process, which needs only the file.
SCORING_SCRIPT = """
import sys, pandas, rose_py
model = rose_py.load("loans.json")
rows = pandas.read_csv(sys.stdin)
print(rose_py.roc_accuracy(rows["Class"], model.predict(rows), model.threshold))
"""
subprocess.run(
    [sys.executable, "-c", SCORING_SCRIPT], input=new_loans.to_csv(), text=True, check=True
)
print("\nThe model is in loans.json, and its decision curve in quickstart.png.")
