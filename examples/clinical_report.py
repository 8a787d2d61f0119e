"""Validate a diagnostic model, from a clinical table to an HTML report.

The data are the Wisconsin breast cancer aspirates (Street, Wolberg and Mangasarian, 1993), which
come with scikit-learn.
"""

import pandas as pd
from sklearn.datasets import load_breast_cancer

import rose_py as rp

patients = load_breast_cancer(as_frame=True).frame.rename(columns=lambda x: x.replace(" ", "_"))
patients["diagnosis"] = patients.pop("target").map({0: "malignant", 1: "benign"})
formulas = {
    "size": "diagnosis ~ mean_radius",
    "texture": "diagnosis ~ mean_texture + mean_smoothness + mean_symmetry",
    "both": "diagnosis ~ mean_radius + mean_texture + mean_smoothness + mean_symmetry",
}
options = {"positive": "malignant", "seed": 1}

comparison = rp.compare(
    formulas, patients, learners=["logit", "ridge_logit"], remedies="none", **options
)
best = comparison.select_best()
formula = formulas[best.formula]

evaluation = rp.evaluate(formula, patients, best.learner, importance=True, **options)
decision = evaluation.evaluate_threshold(cost_fp=1, cost_fn=10)
by_size = evaluation.table(by=pd.qcut(patients["mean_radius"], 2, ["smaller", "larger"]))
optimism = rp.estimate_optimism(formula, patients, best.learner, **options)
threshold = decision.loc["threshold", "estimate"]
model = rp.fit_model(formula, patients, best.learner, threshold=threshold, **options)

results = comparison, best, evaluation, decision, by_size, optimism, model
rp.write_report("clinical_report.html", *results)
print(best, decision.round(3), "Wrote clinical_report.html", sep="\n\n")
