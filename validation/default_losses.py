"""AUC of tree ensembles under the default sampler: `python -m validation.default_losses`."""

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

from rose_py import evaluate
from rose_py.sklearn import ResampledClassifier
from validation.oracles import call_r
from validation.tables import load_loans

LEARNERS = {"LightGBM": LGBMClassifier(verbose=-1, n_jobs=1), "forest": RandomForestClassifier()}

if __name__ == "__main__":
    tables = {"Class ~ .": load_loans(), "CARAVAN ~ .": pd.DataFrame(call_r("coil"))}
    for formula, data in tables.items():
        for name, learner in LEARNERS.items():
            # The sigmoid doesn't change a fold's ranking, so its five extra fits are skipped.
            variants = learner, ResampledClassifier(learner, calibration="prior")
            evaluations = [
                evaluate(formula, data, model, repeats=2, seed=1, n_jobs=-1) for model in variants
            ]
            aucs = [evaluation.table().loc["auc", "estimate"] for evaluation in evaluations]
            print(formula, name, *(f"{auc:.3f}" for auc in aucs))
