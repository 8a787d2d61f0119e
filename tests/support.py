"""Test data, and adapters that give the public functions a common signature."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import rose_py as rp
import rose_py.dask
from rose_py.sklearn import ResampledClassifier, ROSESampler
from validation.tables import make_table as make_table
from validation.tables import make_tiny_table as make_tiny_table

ROOT = Path(__file__).parents[1]


def make_factor_table(n=200, minority_count=40, seed=0):
    return make_table(n, minority_count, seed).assign(g=np.resize(["u", "v", "w"], n))


def run_python(code, **options):
    """Run code in a new interpreter, and return what it prints."""
    command = [sys.executable, "-c", code]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def make_dask_frame(data, partitions=3):
    """Partition a frame by position, whatever its index, and preserve its dtypes."""
    parts = [data.iloc[rows] for rows in np.array_split(range(len(data)), partitions)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(lambda index: parts[index], range(partitions), meta=data.iloc[:0])


def _draw_sample(function, formula, data, **options):
    return function(formula, data, seed=1, **options).data


def _draw_dask_sample(function, formula, data, **options):
    return function(formula, make_dask_frame(data), seed=1, **options).data.compute(
        scheduler="sync"
    )


def _run_sklearn_sampler(formula, data, **options):
    assert formula == "y ~ ."
    options = {"kernel": "normal", "na_action": "omit"} | options
    X, y = ROSESampler(random_state=1, **options).fit_resample(data.drop(columns="y"), data["y"])
    return pd.concat([y, X], axis=1)


def _run_sklearn_classifier(formula, data):
    X = data.drop(columns="y")
    return ResampledClassifier(LogisticRegression()).fit(X, data["y"]).predict_proba(X)


def _compute_result_metrics(function, formula, data, **options):
    results = function(formula, data, seed=1, **options).results
    assert results["error"].isna().all()
    return results[["auc", "brier", "top_decile_rate"]].to_numpy()


ROSE_SAMPLERS = {
    "ROSE": partial(_draw_sample, rp.ROSE),
    "ROSESampler": _run_sklearn_sampler,
    "dask.ROSE": partial(_draw_dask_sample, rose_py.dask.ROSE),
}
SAMPLERS = ROSE_SAMPLERS | {
    "rank": partial(_draw_sample, rp.ROSE, kernel="rank"),
    "over": partial(_draw_sample, rp.ovun_sample, method="over"),
    "under": partial(_draw_sample, rp.ovun_sample, method="under"),
    "both": partial(_draw_sample, rp.ovun_sample, method="both"),
    "dask.ovun_sample": partial(_draw_dask_sample, rose_py.dask.ovun_sample),
}
EVALUATORS = {
    "ROSE_eval": lambda *args, **options: rp.ROSE_eval(*args, repeats=1, seed=1, **options).acc,
    "evaluate": lambda *args, **options: (
        rp.evaluate(*args, repeats=1, seed=1, **options).predictions["predicted"].to_numpy()
    ),
    "compare": partial(_compute_result_metrics, rp.compare, repeats=1, folds=3),
    "ratio_study": partial(
        _compute_result_metrics, rp.ratio_study, runs=2, ratios=[1, 2], learners=["logit"]
    ),
}
MODELS = EVALUATORS | {
    "case_control_logit": lambda *args, **options: rp.case_control_logit(
        *args, prevalence=0.05, **options
    ).params.to_numpy()
}
CLASSIFIER = {"ResampledClassifier": _run_sklearn_classifier}
METRIC_FUNCTIONS = {
    "roc_curve": lambda *args, **options: [rp.roc_curve(*args, **options).auc],
    "accuracy_meas": lambda *args, **options: [rp.accuracy_meas(*args, **options).F],
    "roc_accuracy": lambda *args, **options: rp.roc_accuracy(*args, **options).auc_ci,
    "roc_test": lambda y, score, **options: [rp.roc_test(y, score, score, **options).auc_b],
}


def parametrize_calls(*groups, exclude=()):
    """Parametrize `call` over the functions in `groups`, except those named in `exclude`."""
    calls = {name: call for group in groups for name, call in group.items() if name not in exclude}
    return pytest.mark.parametrize("call", calls.values(), ids=calls)


def to_floats(result):
    """Return a model's numeric results, or a sample's predictors, as floats."""
    return np.asarray(result.iloc[:, 1:] if isinstance(result, pd.DataFrame) else result, float)
