"""Print the timings as Markdown: `python -m benchmarks.run [--full] [group ...]`."""

import argparse
import ctypes
import gc
import os
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import rose_py as rp
from benchmarks import jobs, model_jobs
from benchmarks.jobs import Job
from benchmarks.tables import make_category_table, make_table

GROUPS = jobs.GROUPS | model_jobs.GROUPS
LONG_SECONDS = 5  # a longer job runs once
# The rows of the table in docs/performance.md, by job name and data label.
DOCUMENTED_JOBS = {
    "ROSE": ["small", "medium", "large"],
    "ROSESampler, R's kernel, arrays": ["large"],
    "ROSE, rank kernel": ["small", "medium", "large"],
    "ResampledClassifier": ["medium"],
    "fit_model, rank kernel": ["medium"],
    "ovun_sample, both": ["large"],
    "AUC and interval": ["1,000,000 scores, 2.0%"],
    "roc_accuracy, whole table": ["1,000,000 scores, 2.0%"],
    "ROSE_eval, BOOT × 100": ["small"],
    "ROSE_eval, BOOT × 10": ["medium"],
    "ROSE_eval, LKOCV": ["small"],
    "ROSE_eval, rpart, BOOT × 100": ["small"],
    "fit_model, ridge": ["few events"],
    "fit_model, ensemble of LightGBM": ["boosting"],
    "evaluate": [
        "small",
        "medium",
        "loans",
        "ames",
        "ticdata",
        "more columns than rows",
        "1,000 levels",
    ],
    "case_control_logit": ["small", "medium"],
    "case_control_logit, firth": ["medium"],
    "Firth, with profile intervals": ["5,000 × 10"],
    "matched sets": ["20,000 sets of 5"],
    "compare": ["odd"],
    "evaluate, LightGBM": ["1,000 levels"],
    "compare, LightGBM": ["loans"],
    "Model.predict": ["1 loan", "200,000 loans"],
    "estimate_optimism": ["factors"],
    "Firth fit and save": ["100 terms"],
}


def measure_seconds(run: Callable[[], object], first_seconds: float | None = None) -> float:
    """Take the best of at least three runs, and of as many more as fit in a second."""
    times = [time_call(run) if first_seconds is None else first_seconds]
    while min(times) < LONG_SECONDS and (len(times) < 3 or sum(times) < 1):
        times.append(time_call(run))
    return min(times)


def time_call(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure_job(run: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds and the peak megabytes.

    The peak is the increase in resident memory (Linux) or, if larger, Python's traced peak.
    """

    def read_peak_rss() -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    def measure_rss_increase() -> tuple[float, int]:
        gc.collect()
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or memory that earlier jobs freed would hide it
        Path("/proc/self/clear_refs").write_text("5")
        before = read_peak_rss()
        return time_call(run), read_peak_rss() - before

    seconds, peak = measure_rss_increase()
    if seconds < LONG_SECONDS:
        _, peak = measure_rss_increase()  # the first run includes any imports
        tracemalloc.start()
        run()
        peak = max(peak, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return measure_seconds(run, seconds), peak / 1e6


def format_duration(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def run_job(job: Job, measure_peer_seconds: Callable[[Callable], float]) -> str:
    job_seconds, megabytes = measure_job(job.run)
    speedups = []
    for name in dict.fromkeys(peer.name for peer in job.peers):
        peer_seconds = min(
            measure_peer_seconds(peer.run) for peer in job.peers if peer.name == name
        )
        speedups.append(f"{peer_seconds / job_seconds:.3g}× {name}")
    return format_row(job.name, job.data, job_seconds, megabytes, "; ".join(speedups))


def format_row(name: str, data: str, elapsed: float, megabytes: float, note: str) -> str:
    return f"| {name} | {data} | {format_duration(elapsed)} | {megabytes:,.1f} | {note} |"


def make_timed_estimator(
    estimator_class: type, durations: list[float], **options: object
) -> object:
    """Make an estimator that appends the duration of each fit and predict_proba to `durations`."""

    def wrap_method(name: str) -> Callable:
        def call_timed(self: object, *args: object, **kwargs: object) -> object:
            start = time.perf_counter()
            result = getattr(estimator_class, name)(self, *args, **kwargs)
            durations.append(time.perf_counter() - start)
            return result

        return call_timed

    methods = {name: wrap_method(name) for name in ("fit", "predict_proba")}
    return type(estimator_class.__name__, (estimator_class,), methods)(**options)


def measure_overhead() -> Iterator[str]:
    learners = [(RandomForestClassifier, "small"), (HistGradientBoostingClassifier, "odd")]
    for estimator_class, shape in [*learners, (LogisticRegression, "odd")]:
        for function in rp.ROSE_eval, rp.compare:
            durations = []
            learner = make_timed_estimator(estimator_class, durations)
            options = {"learner" if function is rp.ROSE_eval else "learners": learner}
            run = partial(function, "y ~ .", make_table(shape), repeats=1, seed=1, **options)
            _, memory = measure_job(run)
            durations.clear()
            total = time_call(run)
            overhead_fraction = 1 - sum(durations) / total
            note = f"rose_py overhead {overhead_fraction:.1%}"
            yield format_row(
                f"{function.__name__}, {estimator_class.__name__}", shape, total, memory, note
            )


def measure_scaling() -> Iterator[str]:
    """Time jobs at ten times the rows, the columns and the levels."""
    functions = {
        "ROSE": partial(rp.ROSE, "y ~ .", seed=1),
        "ovun_sample, both": partial(rp.ovun_sample, "y ~ .", seed=1),
        "AUC": lambda data: rp.roc_curve(data["y"], data["x0"]),
        "ROSE_eval, holdout": partial(rp.ROSE_eval, "y ~ .", method_assess="holdout", seed=1),
        "case_control_logit": partial(rp.case_control_logit, "y ~ .", prevalence=0.01),
    }
    for name, function in functions.items():
        yield measure_growth(
            name, "10× large's rows", function, make_table("large"), make_table("huge")
        )
    sizes = {
        "100,000 to 1,000,000 rows": [(100_000, 900, 5), (1_000_000, 900, 5)],
        "20 to 200 columns": [(100_000, 4, 20), (100_000, 4, 200)],
        "100 to 1,000 levels": [(100_000, 100, 5), (100_000, 1_000, 5)],
    }
    for label, shapes in sizes.items():
        tables = [make_category_table(*shape) for shape in shapes]
        for name, learner in ("logit", "logit"), ("LightGBM", LGBMClassifier(verbose=-1)):
            function = partial(rp.fit_model, "y ~ .", learner=learner, seed=1)
            yield measure_growth(f"fit_model, {name}", label, function, *tables)


def measure_growth(name: str, label: str, function: Callable, small: object, large: object) -> str:
    small_seconds, small_megabytes = measure_job(partial(function, small))
    seconds, megabytes = measure_job(partial(function, large))
    note = f"{seconds / small_seconds:.1f}× the time, {megabytes / small_megabytes:.1f}× the memory"
    return format_row(name, label, seconds, megabytes, note)


def run_group(group: str, full: bool) -> Iterator[str]:
    if group not in GROUPS:
        return {"overhead": measure_overhead, "scaling": measure_scaling}[group]()
    measure_peer_seconds = cache(measure_seconds)
    return (
        run_job(job, measure_peer_seconds)
        for job in GROUPS[group]()
        if full or job.data in DOCUMENTED_JOBS.get(job.name, ())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="every interface and size")
    parser.add_argument("groups", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers' convergence warnings
    os.environ["PYTHONWARNINGS"] = "ignore"  # and those in their workers
    print("| Job | Data | Time | Peak MB | Speed |\n|---|---|--:|--:|---|")
    default_groups = [*GROUPS, "overhead", "scaling"] if arguments.full else list(GROUPS)
    for group in arguments.groups or default_groups:
        for text in run_group(group, arguments.full):
            print(text, flush=True)
