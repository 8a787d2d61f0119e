"""One instance of every type that users can pickle, with its expected outputs.

In a checkout of a release, `python tests/serialization/stored.py <file>` writes that release's
file in data/stored, with the outputs that the release computes.
"""

import pickle
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from imblearn.pipeline import make_pipeline
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier

import rose_py as rp
import rose_py.dask
from rose_py.r import CrossCheck
from rose_py.sklearn import ResampledClassifier, ROSESampler

RANDOM = np.random.RandomState(0)
Y = 1 * (RANDOM.permutation(120) < 40)
TEXT = pd.DataFrame(
    {"g": np.resize(list("uvw"), 120), "h": np.resize(list("ppqq"), 120)}, dtype=object
)
DATA = TEXT.assign(y=Y, a=RANDOM.normal(Y), k=RANDOM.poisson(3 + Y) + 1)
X = DATA[["a", "k"]]
P = 1 / (1 + np.exp(1 - DATA["a"]))
OUTPUT_EXPRESSIONS = {
    "Sample": "data source_rows bandwidths dropped prevalence sample_prevalence seed",
    "LazySample": "data bandwidths prevalence",
    "RocCurve": "auc ci() thresholds true_positive_rate positive",
    "Accuracy": "precision recall F threshold",
    "RocAccuracy": "auc auc_ci F specificity average_precision top_decile_rate "
    "brier deviance calibration_slope",
    "RocTest": "auc_a auc_b difference statistic pvalue",
    "Evaluation": "acc estimate interval",
    "CrossValidation": "predictions table()",
    "Comparison": "results differences()",
    "RatioStudy": "results baseline",
    "RatioTests": "overall adjacent",
    "CaseControlFit": "params odds_ratios() predict() predict(DATA) sample_prevalence",
    "Model": "predict(DATA) predict_class(DATA) threshold",
    "Optimism": "table() instability",
    "Selection": "learner estimate interval",
    "CrossCheck": "agrees differences",
    "RStream": "runif(2)",
    "MLP": "hidden",
    "Pipeline": "predict_proba(X)",
    "ROSESampler": "sample_indices_ fit_resample(X,Y)[0]",
    "ResampledClassifier": "predict_proba(X) classes_",
}
INFERENCE_EXPRESSIONS = (
    "bse pvalues conf_int() predict(DATA,interval=True) with_prevalence(0.2).params "
)
INFERENCE_EXPRESSIONS += "glm.resid_deviance"


def compute_outputs(name, stored):
    expressions = OUTPUT_EXPRESSIONS[type(stored).__name__].split()
    if name.startswith("fit"):
        expressions += INFERENCE_EXPRESSIONS.split()
    outputs = {
        expression: eval(f"stored.{expression}", globals(), {"stored": stored})
        for expression in expressions
    }
    for expression, value in outputs.items():
        value = value.compute() if hasattr(value, "compute") else value
        if isinstance(value, pd.DataFrame | pl.DataFrame):
            value = {str(column): np.array(value[column]).tolist() for column in value.columns}
        outputs[expression] = value if isinstance(value, dict) else np.array(value).tolist()
    return outputs


def build_objects():
    def fit_logit(formula, **options):
        return rp.case_control_logit(formula, DATA, prevalence=0.05, **options)

    def fit_classifier(estimator, **options):
        return ResampledClassifier(estimator, **options).fit(X, Y)

    study = rp.ratio_study("y ~ a", DATA, learners="logit", ratios=[1, 1.5], runs=3, seed=1)
    curve = rp.roc_curve(Y, P)
    dask_frame = dd.from_pandas(X.assign(y=Y), npartitions=2)
    return {
        "ROSE": rp.ROSE("y ~ .", DATA, seed=1),
        "ROSE by ranks": rp.ROSE("y ~ .", DATA, kernel="rank", seed=1),
        "cross-validation": rp.evaluate("y ~ a + g", DATA, groups=np.arange(120) // 2, seed=1),
        "fit with a spline": fit_logit("y ~ ns(a, 3) + offset(log(k))"),
        "Polars": rp.ovun_sample("y ~ a", pl.from_pandas(X.assign(y=Y)), "over", seed=1),
        "lazy": rose_py.dask.ROSE("y ~ .", dask_frame, seed=1),
        "lazy by ranks": rose_py.dask.ROSE("y ~ .", dask_frame, kernel="rank", seed=1),
        "lazy with bounds": rose_py.dask.ROSE(
            "y ~ .", dask_frame.shuffle("k"), bounds="observed", seed=1
        ),
        "curve": curve,
        "R's curve": rp.roc_curve(Y, -P, r_compat=True),
        "accuracy": rp.accuracy_meas(Y, P, r_compat=True),
        "report": rp.roc_accuracy(Y, P, 0.3),
        "test": rp.roc_test(Y, P, DATA["k"]),
        "evaluation": rp.ROSE_eval("y ~ .", DATA, seed=1),
        "comparison": rp.compare("y ~ a", DATA, remedies=["none", "rose"], repeats=1, seed=1),
        "selection": rp.compare("y ~ a", DATA, remedies=["none", "over"], seed=1).select_best(),
        "optimism": rp.estimate_optimism("y ~ a + g", DATA, B=10, seed=1),
        "model": rp.fit_model("y ~ ns(a, 2) + g", DATA, "ridge_logit", remedy="under", seed=1),
        "model of trees": rp.fit_model("y ~ .", DATA, "rpart", remedy="rose_ensemble", seed=1),
        "model of a network": rp.fit_model("y ~ .", DATA, "mlp", seed=1),
        "model of an estimator": rp.fit_model("y ~ .", DATA, LogisticRegression(), seed=1),
        "study": study,
        "tests": study.tests(),
        "fit": fit_logit("y ~ a + g", population_size=5000),
        "fit with patsy's coding": fit_logit("y ~ g:h + a:g + np.log(k) + I(k > 4 & TRUE)"),
        "fit by weighting": fit_logit("y ~ g + a - 1", method="weighting", population_size=5000),
        "fit by Firth": fit_logit("y ~ a * h + factor(k > 3)", bias="firth"),
        "withheld": rp.case_control_logit("y ~ a", rp.ROSE("y ~ a", DATA, seed=1)),
        "crosscheck": CrossCheck(
            True, pd.Series([0.0]), (), None, curve, {"function": "roc_curve"}
        ),
        "stream": rp.RStream(1),
        "learner": rp.learners.MLP(3),
        "sampler": ROSESampler(random_state=1).fit(X, Y),
        "pipeline": make_pipeline(ROSESampler(random_state=1), LogisticRegression()).fit(X, Y),
        "classifier": fit_classifier(LogisticRegression()),
        "classifier of votes": fit_classifier(KNeighborsClassifier()),
        "classifier of margins": fit_classifier(RidgeClassifier()),
        "classifier by prior": fit_classifier(
            LogisticRegression(class_weight={1: 2}), calibration="prior"
        ),
    }


if __name__ == "__main__":
    pickles = {}
    for name, stored in build_objects().items():
        initial_pickle = pickle.dumps(stored)
        expected = compute_outputs(name, stored)  # also populates cached attributes
        # Computing a stream's outputs advances its state, so store its initial pickle.
        contents = initial_pickle if name == "stream" else pickle.dumps(stored)
        pickles[name] = contents, expected
    with open(sys.argv[1], "wb") as file:
        pickle.dump(pickles, file)
