"""The same jobs done with R, imbalanced-learn, scikit-learn and statsmodels."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
import sklearn
import statsmodels.api as sm
from firthmodels import FirthLogisticRegression
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from joblib import Parallel, delayed
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import (
    LeaveOneOut,
    RepeatedStratifiedKFold,
    TunedThresholdClassifierCV,
    cross_validate,
    train_test_split,
)
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from rose_py._data.frames import read_columns
from rose_py.r import bridge

_r_state: dict[str, object] = {}  # "owner" is the runner whose values are in R's global environment
REMEDIES = "none", "weights", "under", "over", "both", "rose"  # as in `compare_strategies`


def make_r_runner(code: str, **values: object) -> Callable[[], object]:
    """Return a function that runs `code` in R, with `values` as global variables.

    The first call sends the values. It is never the fastest call, so the transfer isn't timed.
    """

    @cache
    def define_r_function() -> Callable[[], object]:
        with bridge.open_session() as (robjects, _):
            robjects.r("suppressMessages({library(ROSE); library(pROC)})")
            return robjects.r(f"function() {{ suppressMessages(suppressWarnings({code})); NULL }}")

    def run_code() -> object:
        if _r_state.get("owner") is not run_code:
            _r_state["owner"] = run_code
            with bridge.open_session() as (robjects, _):
                for name, value in values.items():
                    if isinstance(value, pd.DataFrame):
                        columns = bridge.to_r(read_columns(value, value.columns))
                        robjects.globalenv[name] = robjects.r["as.data.frame"](columns)
                    else:
                        robjects.globalenv[name] = bridge.to_r(value)
        return define_r_function()()

    return run_code


def resample_smoothed(x: object, y: object, seed: int = 1) -> tuple:
    return RandomOverSampler(shrinkage=1, random_state=seed).fit_resample(x, y)


def resample_random(method: str, x: object, y: object) -> tuple:
    if method == "both":
        x, y = RandomOverSampler(sampling_strategy={1: len(y) // 2}).fit_resample(x, y)
    return (RandomOverSampler if method == "over" else RandomUnderSampler)().fit_resample(x, y)


def compute_metrics(y: np.ndarray, p: np.ndarray, threshold: float = 0.5) -> list:
    """Compute the point estimates of those roc_accuracy metrics that scikit-learn provides."""
    predicted_positive = p >= threshold
    slope = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(logit(p)[:, None], y)
    return [
        metrics.roc_auc_score(y, p),
        metrics.average_precision_score(y, p),
        metrics.confusion_matrix(y, predicted_positive),
        metrics.precision_recall_fscore_support(y, predicted_positive),
        metrics.brier_score_loss(y, p),
        metrics.log_loss(y, p),
        slope.coef_,
    ]


def cross_validate_estimator(estimator: object, x: object, y: object, **options: object) -> dict:
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=1)
    return cross_validate(estimator, x, y, cv=folds, scoring="roc_auc", **options)


def cross_validate_logit(x: np.ndarray, y: np.ndarray, solver: str) -> dict:
    return cross_validate_estimator(LogisticRegression(C=np.inf, solver=solver), x, y)


def make_encoder(**options: object) -> object:
    text = make_column_selector(dtype_exclude="number")
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), text), remainder=StandardScaler(), **options
    )


def make_encoded_logit(solver: str = "newton-cholesky") -> object:
    return make_pipeline(make_encoder(), LogisticRegression(solver=solver))


def fit_calibrated_smote(estimator: object, x: object, y: object) -> object:
    pipeline = make_pipeline(SMOTE(random_state=1), estimator)
    return CalibratedClassifierCV(pipeline, ensemble=False).fit(x, y)


def compare_calibrated(estimator: object, x: pd.DataFrame, y: pd.Series) -> list[dict]:
    """Cross-validate a counterpart of each of `compare`'s default remedies, on encoded columns."""
    encoded = make_encoder(sparse_threshold=0).fit_transform(x)
    samplers = [
        [RandomUnderSampler()],
        [RandomOverSampler()],
        [RandomOverSampler(sampling_strategy=0.5), RandomUnderSampler()],
        [RandomOverSampler(shrinkage=1)],
        [SMOTE()],
    ]
    rebalanced = [make_pipeline(*steps, estimator) for steps in samplers]
    rebalanced.append(clone(estimator).set_params(class_weight="balanced"))
    candidates = [
        estimator,
        *(CalibratedClassifierCV(candidate, ensemble=False) for candidate in rebalanced),
        CalibratedClassifierCV(make_pipeline(SMOTE(), estimator), ensemble=True),
    ]
    return [cross_validate_estimator(candidate, encoded, y) for candidate in candidates]


def compute_importances(x: np.ndarray, y: np.ndarray) -> list:
    fits = cross_validate_estimator(
        LogisticRegression(C=np.inf), x, y, return_estimator=True, return_indices=True
    )
    return [
        permutation_importance(model, x[test], y[test], scoring="roc_auc", n_repeats=1)
        for model, test in zip(fits["estimator"], fits["indices"]["test"], strict=True)
    ]


def cross_validate_threshold(x: np.ndarray, y: np.ndarray) -> dict:
    tuned = TunedThresholdClassifierCV(LogisticRegression(C=np.inf))
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=1)
    return cross_validate(tuned, x, y, cv=folds, scoring="balanced_accuracy")


def compute_firth_intervals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return FirthLogisticRegression().fit(x, y).conf_int(method="pl")


def evaluate_smoothed_bootstrap(
    x: np.ndarray, y: np.ndarray, method: str, B: int, solver: str
) -> list[float]:
    """A loop on bare arrays, with scikit-learn's checks turned off."""

    def fit_and_predict(train: object, test: object, seed: int) -> np.ndarray:
        model = LogisticRegression(C=np.inf, solver=solver)
        return model.fit(*resample_smoothed(x[train], y[train], seed)).decision_function(x[test])

    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        if method == "BOOT":
            return [metrics.roc_auc_score(y, fit_and_predict(..., ..., seed)) for seed in range(B)]
        if method == "LKOCV":
            pooled = [
                fit_and_predict(*split, seed) for seed, split in enumerate(LeaveOneOut().split(x))
            ]
            return [metrics.roc_auc_score(y, np.concatenate(pooled))]
        folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=1).split(x, y)
        return [
            metrics.roc_auc_score(y[test], fit_and_predict(train, test, 1)) for train, test in folds
        ]


def compare_strategies(x: np.ndarray, y: np.ndarray) -> list:
    rows = []
    for train, test in RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=1).split(x, y):
        original = x[train], y[train]
        samples = [resample_random(method, *original) for method in ("under", "over", "both")]
        fits = [
            (original, None),
            (original, "balanced"),
            *((sample, None) for sample in [*samples, resample_smoothed(*original)]),
        ]
        for index, (sample, weights) in enumerate(fits):
            model = LogisticRegression(C=np.inf, class_weight=weights).fit(*sample)
            p = expit(model.decision_function(x[test]) + bool(index) * logit(y.mean()))
            rows.append(compute_metrics(y[test], p, y.mean()))
    return rows


def run_ratio_study(data: pd.DataFrame, n_jobs: int) -> list:
    """One scenario: forward selection on statsmodels, and one lbfgs MLP for rose_py's two."""
    x = data[["x1", "x2"]].to_numpy()
    y = data["y"].to_numpy()
    true_probabilities = data["true_prob"].to_numpy()

    def undersample_rows(
        indices: np.ndarray, ratio: int, random: np.random.Generator
    ) -> np.ndarray:
        minority_indices = indices[y[indices] == 1]
        majority_indices = indices[y[indices] == 0]
        return np.r_[
            random.choice(majority_indices, ratio * len(minority_indices), replace=False),
            minority_indices,
        ]

    def predict_forward_selection(
        train: np.ndarray, validation: np.ndarray, test: np.ndarray
    ) -> np.ndarray:
        z = sm.add_constant(x)
        selected = [0]
        steps = [(selected, sm.Logit(y[train], z[train][:, selected]).fit(disp=0))]
        while candidates := [j for j in (1, 2) if j not in selected]:
            fits = {
                j: sm.Logit(y[train], z[train][:, [*selected, j]]).fit(disp=0) for j in candidates
            }
            best = min(fits, key=lambda j: fits[j].pvalues[-1])
            if fits[best].pvalues[-1] >= 0.05:
                break
            selected = [*selected, best]
            steps.append((selected, fits[best]))
        terms, fit = min(
            steps,
            key=lambda step: metrics.log_loss(
                y[validation], step[1].predict(z[validation][:, step[0]])
            ),
        )
        return fit.predict(z[test][:, terms])

    def run_replicate(seed: int) -> list:
        random = np.random.default_rng(seed)
        rows = []
        non_test, test = train_test_split(
            np.arange(len(y)), test_size=0.81, stratify=y, random_state=seed
        )
        parts = train_test_split(
            non_test, test_size=9 / 19, stratify=y[non_test], random_state=seed
        )
        for ratio in 1, 2, 4, 8, 16:
            train, validation = (undersample_rows(part, ratio, random) for part in parts)
            z = StandardScaler().fit(x[train]).transform(x)
            network = MLPClassifier(
                (2,), "tanh", solver="lbfgs", alpha=0, max_iter=400, random_state=seed
            )
            network.fit(z[train], y[train])
            for p in (
                predict_forward_selection(train, validation, test),
                network.predict_proba(z[test])[:, 1],
            ):
                p = expit(logit(p) - logit(y[train].mean()) + logit(y.mean()))
                y_test = y[test]
                top_decile_rate = y_test[np.argsort(p)[-len(p) // 10 :]].mean()
                errors = np.mean((p - y_test) ** 2), np.mean((p - true_probabilities[test]) ** 2)
                rows.append(
                    [
                        metrics.roc_auc_score(y_test, p),
                        top_decile_rate,
                        metrics.log_loss(y_test, p),
                        *errors,
                    ]
                )
        return rows

    return Parallel(n_jobs)(delayed(run_replicate)(seed) for seed in range(30))


def fit_ridge_cv(x: np.ndarray, y: np.ndarray, solver: str) -> object:
    return LogisticRegressionCV(solver=solver, scoring="neg_log_loss").fit(x, y)
