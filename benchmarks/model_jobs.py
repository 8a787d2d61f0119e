"""Benchmark jobs on real, wide and high-cardinality tables, and on fitted models and results."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import polars as pl
from lightgbm import LGBMClassifier

import rose_py as rp
from benchmarks import peers
from benchmarks.jobs import SOLVERS, Job, Peer
from benchmarks.tables import load_real_table, make_arrays, make_category_table, make_table


def generate_real_table_jobs() -> Iterator[Job]:
    tables = {name: load_real_table(name) for name in ("loans", "ames", "ticdata")}
    tables["more columns than rows"] = make_table("more columns than rows")
    tables["1,000 levels"] = make_category_table(100_000, 1_000)
    for name, data in tables.items():
        cross_validate = partial(
            peers.cross_validate_estimator, x=data.drop(columns="y"), y=data["y"]
        )
        job_peers = [
            Peer(solver, partial(cross_validate, peers.make_encoded_logit(solver)))
            for solver in SOLVERS
        ]
        yield Job("evaluate", name, partial(rp.evaluate, "y ~ .", data, seed=1), job_peers)
        run = partial(rp.evaluate, "y ~ .", pl.from_pandas(data), seed=1)
        yield Job("evaluate, Polars", name, run, job_peers)


def generate_boosting_jobs() -> Iterator[Job]:
    booster = LGBMClassifier(verbose=-1)
    for level_count in 1_000, 5_000:
        data = make_category_table(100_000, level_count)
        arguments = booster, data.drop(columns="y"), data["y"]
        peer = Peer("cross_validate", partial(peers.cross_validate_estimator, *arguments))
        run = partial(rp.evaluate, "y ~ .", data, booster, seed=1)
        yield Job("evaluate, LightGBM", f"{level_count:,} levels", run, [peer])
    loans = load_real_table("loans")
    peer = Peer(
        "loop", partial(peers.compare_calibrated, booster, loans.drop(columns="y"), loans["y"])
    )
    run = partial(rp.compare, "y ~ .", loans, learners=booster, seed=1)
    yield Job("compare, LightGBM", "loans", run, [peer])


def generate_prediction_jobs() -> Iterator[Job]:
    loans = load_real_table("loans")
    fit_peer = partial(peers.make_encoded_logit().fit, loans.drop(columns="y"), loans["y"])
    fit = partial(rp.fit_model, "y ~ .", loans, seed=1)
    yield Job("fit_model", "loans", fit, [Peer("pipeline", fit_peer)])
    model = fit()
    pipeline = fit_peer()
    for label, row_count in ("1 loan", 1), ("200,000 loans", 200_000):
        rows = loans.drop(columns="y").sample(
            row_count, replace=True, ignore_index=True, random_state=1
        )
        peer = Peer("pipeline", partial(pipeline.predict_proba, rows))
        inputs = {"": rows, ", Polars": pl.from_pandas(rows), ", dict": dict(rows.items())}
        inputs[", Arrow"] = inputs[", Polars"].to_arrow()
        for suffix, newdata in inputs.items():
            yield Job(f"Model.predict{suffix}", label, partial(model.predict, newdata), [peer])
        lazy = model.predict(dd.from_pandas(rows, npartitions=4))
        yield Job("Model.predict, Dask", label, lazy.compute, [peer])


def generate_validation_jobs() -> Iterator[Job]:
    code = (
        "{library(rms); validate(lrm(as.formula(paste('y ~', paste(setdiff(names(d), 'y'), "
        "collapse = '+'))), d, x = TRUE, y = TRUE), B = 200)}"
    )
    for shape in "few events", "factors":
        peer = Peer("rms", peers.make_r_runner(code, d=make_table(shape)))
        run = partial(rp.estimate_optimism, "y ~ .", make_table(shape), seed=1)
        yield Job("estimate_optimism", shape, run, [peer])
    evaluate = partial(rp.evaluate, "y ~ .", make_table("odd"), seed=1)
    peer = Peer("sklearn", partial(peers.compute_importances, *make_arrays("odd")))
    yield Job("evaluate, importance", "odd", partial(evaluate, importance=True), [peer])
    peer = Peer("sklearn", partial(peers.cross_validate_threshold, *make_arrays("odd")))
    yield Job("evaluate_threshold", "odd", lambda: evaluate().evaluate_threshold(), [peer])
    result = evaluate()
    peer = Peer("evaluate", evaluate)
    yield Job("table, by fold", "odd", partial(result.table, by="fold"), [peer])
    yield Job("tabulate_thresholds", "odd", result.tabulate_thresholds, [peer])
    yield Job("to_dict", "odd", result.to_dict, [peer])
    compare = partial(rp.compare, "y ~ .", make_table("odd"), seed=1)
    yield Job("select_best", "odd", compare().select_best, [Peer("compare", compare)])
    with tempfile.TemporaryDirectory() as directory:
        run = partial(rp.write_report, Path(directory) / "report.html", result)
        yield Job("write_report", "odd", run, [peer])


def generate_output_jobs() -> Iterator[Job]:
    """Each job includes the fit, because a fit caches its intervals."""
    with tempfile.TemporaryDirectory() as directory:
        outputs = {
            "display": lambda fit: (repr(fit), fit._repr_html_()),
            "summary": lambda fit: fit.summary(),
            "save": lambda fit: fit.save(Path(directory) / "fit.json"),
            "odds ratio": lambda fit: fit.compute_odds_ratio({"x0": 1}, {"x0": 0}),
            "attributable fraction": lambda fit: fit.compute_attributable_fraction({"x0": 0}),
        }
        for bias in None, "firth":
            data = make_table("100 terms")
            fit = partial(rp.case_control_logit, "y ~ .", data, prevalence=0.01, bias=bias)
            peer = Peer("the fit alone", fit)
            for name, output in outputs.items():
                label = f"{'Firth' if bias else 'Logit'} fit and {name}"
                yield Job(label, "100 terms", lambda f=fit, output=output: output(f()), [peer])


GROUPS = {
    "real": generate_real_table_jobs,
    "boosting": generate_boosting_jobs,
    "prediction": generate_prediction_jobs,
    "validation": generate_validation_jobs,
    "output": generate_output_jobs,
}
