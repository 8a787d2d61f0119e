"""The benchmark jobs, each with the peer implementations that it is compared with."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression

import rose_py as rp
import rose_py.dask
from benchmarks import peers
from benchmarks.peers import make_r_runner
from benchmarks.tables import make_arrays, make_scores, make_table, make_xy
from rose_py.sklearn import ResampledClassifier, ROSESampler

SOLVERS = "lbfgs", "newton-cholesky"


class Peer(NamedTuple):
    name: str  # of peers with the same name, only the fastest is reported
    run: Callable[[], object]


class Job(NamedTuple):
    name: str
    data: str
    run: Callable[[], object]
    peers: list[Peer]


def generate_rose_jobs() -> Iterator[Job]:
    for shape in "small", "odd", "medium", "medium, 30%", "large", "large, 0.1%", "wide", "text":
        data = make_table(shape)
        job_peers = [Peer("R", make_r_runner("ROSE(y ~ ., d, seed = 1)", d=data))]
        if shape != "text":  # imbalanced-learn can't smooth a table with text
            job_peers.append(Peer("imblearn", partial(peers.resample_smoothed, *make_xy(shape))))
        yield Job("ROSE", shape, partial(rp.ROSE, "y ~ .", data, seed=1), job_peers)
        if shape in ("small", "medium", "large", "wide", "text"):
            run = partial(rp.ROSE, "y ~ .", pl.from_pandas(data), seed=1)
            yield Job("ROSE, Polars", shape, run, job_peers)
        if shape in ("small", "medium", "large", "wide"):
            x, y = make_arrays(shape)
            run = partial(ROSESampler(kernel="normal", random_state=1).fit_resample, x, y)
            peer = Peer("imblearn", partial(peers.resample_smoothed, x, y))
            yield Job("ROSESampler, R's kernel, arrays", shape, run, [peer])
        if shape == "medium":
            run = partial(rp.ROSE, "y ~ .", data, seed=1, bounds="observed")
            yield Job("ROSE, bounds", shape, run, job_peers)
        if shape == "large":
            run = partial(run_dask_rose, dd.from_pandas(data, npartitions=8))
            yield Job("ROSE, Dask threads", shape, run, job_peers)


def generate_rank_jobs() -> Iterator[Job]:
    for shape in "small", "odd", "medium", "medium, 30%", "large", "wide":
        peer = Peer("SMOTE", partial(SMOTE(random_state=1).fit_resample, *make_xy(shape)))
        run = partial(rp.ROSE, "y ~ .", make_table(shape), kernel="rank", seed=1)
        yield Job("ROSE, rank kernel", shape, run, [peer])
        run = partial(run.func, "y ~ .", pl.from_pandas(make_table(shape)), **run.keywords)
        yield Job("ROSE, rank kernel, Polars", shape, run, [peer])
        peer = Peer("SMOTE", partial(SMOTE(random_state=1).fit_resample, *make_arrays(shape)))
        run = partial(ROSESampler(random_state=1).fit_resample, *make_arrays(shape))
        yield Job("ROSESampler, arrays", shape, run, [peer])
    for shape in "small", "odd", "medium":
        estimator = LogisticRegression()
        peer = Peer("SMOTE", partial(peers.fit_calibrated_smote, estimator, *make_arrays(shape)))
        run = partial(ResampledClassifier(estimator).fit, *make_arrays(shape))
        yield Job("ResampledClassifier", shape, run, [peer])
        run = partial(rp.fit_model, "y ~ .", make_table(shape), estimator, remedy="rose_rank")
        yield Job("fit_model, rank kernel", shape, run, [peer])


def generate_stream_jobs() -> Iterator[Job]:
    peer = Peer("R", make_r_runner("rnorm(2e7)"))
    yield Job("RStream.rnorm", "20,000,000 values", partial(rp.RStream(1).rnorm, 2 * 10**7), [peer])
    peer = Peer("R", make_r_runner("sample(1e6)"))
    yield Job("RStream.sample", "1,000,000 values", partial(rp.RStream(1).sample, 10**6), [peer])
    yield Job("make_hacide", "1,000,000 rows", partial(rp.datasets.make_hacide, 10**6), [])
    yield Job("make_bivariate", "20,000 rows", partial(rp.datasets.make_bivariate, "equal"), [])


def run_dask_rose(frame: dd.DataFrame) -> object:
    return rose_py.dask.ROSE("y ~ .", frame, seed=1).data.compute()


def generate_ovun_jobs() -> Iterator[Job]:
    for shape in "small", "medium, 30%", "large", "wide", "text":
        for method in "over", "under", "both":
            data = make_table(shape)
            job_peers = [
                Peer("R", make_r_runner(f"ovun.sample(y ~ ., d, '{method}', seed = 1)", d=data)),
                Peer("imblearn", partial(peers.resample_random, method, *make_xy(shape))),
            ]
            run = partial(rp.ovun_sample, "y ~ .", data, method, seed=1)
            yield Job(f"ovun_sample, {method}", shape, run, job_peers)
        if shape in ("large", "text"):
            run = partial(rp.ovun_sample, "y ~ .", pl.from_pandas(data), method, seed=1)
            yield Job(f"ovun_sample, {method}, Polars", shape, run, job_peers)


def generate_metric_jobs() -> Iterator[Job]:
    for n, prevalence in (1000, 0.02), (10**6, 0.001), (10**6, 0.02), (10**6, 0.3):
        yield from generate_score_jobs(
            f"{n:,} scores, {prevalence:.1%}", *make_scores(n, prevalence)
        )


def generate_score_jobs(
    data_label: str, y: np.ndarray, a: np.ndarray, b: np.ndarray
) -> Iterator[Job]:
    peer = Peer("sklearn", lambda: metrics.roc_auc_score(y, a))
    yield Job("AUC", data_label, lambda: rp.roc_curve(y, a).auc, [peer])
    peer = Peer("pROC", make_r_runner("ci.auc(roc(y, a, direction = '<'))", y=y, a=a, b=b))
    yield Job("AUC and interval", data_label, lambda: rp.roc_curve(y, a).ci(), [peer])
    peer = Peer("sklearn", lambda: peers.compute_metrics(y, a, 0.1))
    yield Job(
        "roc_accuracy, whole table", data_label, lambda: rp.roc_accuracy(y, a, 0.1).table(), [peer]
    )
    run = partial(rp.roc_accuracy, y, a, 0.1, groups=np.arange(len(y)) // 3, prevalence=0.01)
    yield Job("roc_accuracy, groups and prevalence", data_label, lambda: run().table(), [peer])
    peer = Peer("sklearn", lambda: metrics.roc_curve(y, a))
    yield Job("best_threshold", data_label, lambda: rp.roc_accuracy(y, a).best_threshold(), [peer])
    if y.mean() == 0.02:
        peer = Peer("pROC", make_r_runner("roc.test(roc(y, a), roc(y, b))", y=y, a=a, b=b))
        yield Job("roc_test", data_label, lambda: rp.roc_test(y, a, b), [peer])
        peer = Peer("sklearn", lambda: metrics.precision_recall_fscore_support(y, a >= 0.1))
        yield Job("accuracy_meas", data_label, lambda: rp.accuracy_meas(y, a, 0.1), [peer])
        run = partial(rp.correct_probabilities, a, sample_prevalence=0.5, prevalence=0.02)
        yield Job(
            "correct_probabilities", data_label, run, [Peer("SciPy", lambda: expit(logit(a) - 3.9))]
        )


def generate_evaluation_jobs() -> Iterator[Job]:
    code = (
        "ROSE.eval({}, d, glm, method.assess = m, B = B, "
        "control.learner = list(family = binomial), "
        "control.accuracy = list(plotit = FALSE), seed = 1)"
    )
    runs = [("small", "BOOT", 100), ("small", "LKOCV", 1), ("medium", "BOOT", 10)]
    runs += [("odd", "BOOT", 10), ("small", "CV", 1), ("medium", "CV", 1)]
    for shape, method, B in runs:
        loop = partial(peers.evaluate_smoothed_bootstrap, *make_arrays(shape), method, B)
        job_peers = [Peer("loop", partial(loop, solver)) for solver in SOLVERS]
        if method != "CV":
            job_peers.insert(
                0,
                Peer("R", make_r_runner(code.format("y ~ ."), d=make_table(shape), m=method, B=B)),
            )
        options = {"method_assess": method} | ({"B": B} if method == "BOOT" else {})
        run = partial(rp.ROSE_eval, "y ~ .", make_table(shape), seed=1, **options)
        name = f"ROSE_eval, {method} × {B}" if B > 1 else f"ROSE_eval, {method}"
        yield Job(name, shape, run, job_peers)
    formula = "y ~ x0 * g0 + g1 + I(x1^2) + x1 + exp(x2) + x3"
    data = make_table("factors")
    run = partial(rp.ROSE_eval, formula, data, method_assess="BOOT", seed=1)
    peer = Peer("R", make_r_runner(code.format(formula), d=data, m="BOOT", B=100))
    yield Job("ROSE_eval, BOOT × 100, terms", "factors", run, [peer])
    run = partial(rp.ROSE_eval, formula, pl.from_pandas(data), **run.keywords)
    yield Job("ROSE_eval, BOOT × 100, terms, Polars", "factors", run, [peer])


def generate_learner_jobs() -> Iterator[Job]:
    code = (
        "{library(rpart); ROSE.eval(y ~ ., d, rpart, method.assess = 'BOOT', B = B, seed = 1, "
        "control.learner = list(method = 'class'), extr.pred = function(p) p[, 2], "
        "control.accuracy = list(plotit = FALSE))}"
    )
    for shape, B in ("small", 100), ("factors", 20), ("odd", 3):
        data = make_table(shape)
        run = partial(rp.ROSE_eval, "y ~ .", data, "rpart", method_assess="BOOT", B=B, seed=1)
        peer = Peer("R", make_r_runner(code, d=data, B=B))
        yield Job(f"ROSE_eval, rpart, BOOT × {B}", shape, run, [peer])
    for shape in "few events", "odd":
        job_peers = [
            Peer("LogisticRegressionCV", partial(peers.fit_ridge_cv, *make_arrays(shape), solver))
            for solver in SOLVERS
        ]
        run = partial(rp.fit_model, "y ~ .", make_table(shape), "ridge_logit")
        yield Job("fit_model, ridge", shape, run, job_peers)
    booster = LGBMClassifier(verbose=-1)
    pipeline = make_pipeline(SMOTE(random_state=1), booster)
    arrays = make_arrays("boosting")
    peer = Peer("SMOTE", partial(CalibratedClassifierCV(pipeline).fit, *arrays))
    run = partial(ResampledClassifier(booster, ensemble=True).fit, *arrays)
    yield Job("ResampledClassifier, ensemble of LightGBM", "boosting", run, [peer])
    run = partial(rp.fit_model, "y ~ .", make_table("boosting"), booster, remedy="rose_ensemble")
    yield Job("fit_model, ensemble of LightGBM", "boosting", run, [peer])


def generate_cross_validation_jobs() -> Iterator[Job]:
    for shape in "small", "odd", "medium":
        job_peers = [
            Peer("cross_validate", partial(peers.cross_validate_logit, *make_arrays(shape), solver))
            for solver in SOLVERS
        ]
        run = partial(rp.evaluate, "y ~ .", make_table(shape), seed=1)
        yield Job("evaluate", shape, run, job_peers)
        yield Job("evaluate, whole table", shape, lambda run=run: run().table(), job_peers)
        run = partial(rp.evaluate, "y ~ .", pl.from_pandas(make_table(shape)), seed=1)
        yield Job("evaluate, Polars", shape, run, job_peers)
        yield Job(
            "evaluate, groups",
            shape,
            partial(run, groups=np.arange(len(make_table(shape))) // 3),
            job_peers,
        )


def generate_design_jobs() -> Iterator[Job]:
    data = make_table("firth")
    peer = Peer("firthmodels", partial(peers.compute_firth_intervals, *make_arrays("firth")))
    fit = partial(rp.case_control_logit, "y ~ .", data, prevalence=0.01, bias="firth")
    yield Job("Firth, with profile intervals", "5,000 × 10", lambda: fit().conf_int(), [peer])
    sets = make_table("matched").sort_values("y").assign(s=np.arange(100_000) % 20_000)
    formula = "y ~ x0 + x1 + x2 + x3 + x4 + strata(s)"
    peer = Peer("R's clogit", make_r_runner(f"{{library(survival); clogit({formula}, d)}}", d=sets))
    yield Job(
        "matched sets", "20,000 sets of 5", partial(rp.case_control_logit, formula, sets), [peer]
    )


def fit_statsmodels_glm(formula: str, data: object) -> object:
    return smf.glm(formula, data, family=sm.families.Binomial()).fit().bse


def generate_case_control_jobs() -> Iterator[Job]:
    fits = [("small", {}), ("medium", {}), ("medium", {"method": "weighting"})]
    fits += [("medium", {"bias": "king-zeng"}), ("medium", {"bias": "firth"})]
    for shape, options in [*fits, ("large", {}), ("factors", {})]:
        formula = "y ~ " + " + ".join(make_xy(shape)[0])
        if shape == "factors":
            formula += " + x0:g0 + np.exp(x1)"
        fit = partial(rp.case_control_logit, formula, make_table(shape), prevalence=0.01, **options)
        peer = Peer("smf.glm", partial(fit_statsmodels_glm, formula, make_table(shape)))
        name = ", ".join(["case_control_logit", *options.values()])
        yield Job(name, shape, lambda fit=fit: fit().bse, [peer])
    fit = partial(
        rp.case_control_logit, formula, pl.from_pandas(make_table(shape)), prevalence=0.01
    )
    yield Job("case_control_logit, Polars", shape, lambda: fit().bse, [peer])


def generate_study_jobs() -> Iterator[Job]:
    data = rp.datasets.make_bivariate("smaller", seed=7)
    design = {"ratios": (1, 2, 4, 8, 16), "split": (0.1, 0.09, 0.81), "truth": "true_prob"}
    for n_jobs in 1, 2:
        run = partial(rp.ratio_study, "y ~ .", data, seed=1, n_jobs=n_jobs, **design)
        peer = Peer("script", partial(peers.run_ratio_study, data, n_jobs))
        yield Job(f"ratio_study, n_jobs={n_jobs}", "one scenario", run, [peer])
    for shape in "small", "odd":
        peer = Peer("loop", partial(peers.compare_strategies, *make_arrays(shape)))
        yield Job(
            "compare",
            shape,
            partial(rp.compare, "y ~ .", make_table(shape), remedies=peers.REMEDIES, seed=1),
            [peer],
        )


GROUPS = {
    "rose": generate_rose_jobs,
    "rank": generate_rank_jobs,
    "ovun": generate_ovun_jobs,
    "stream": generate_stream_jobs,
    "measures": generate_metric_jobs,
    "evaluation": generate_evaluation_jobs,
    "learners": generate_learner_jobs,
    "cross_validation": generate_cross_validation_jobs,
    "case_control": generate_case_control_jobs,
    "designs": generate_design_jobs,
    "studies": generate_study_jobs,
}
