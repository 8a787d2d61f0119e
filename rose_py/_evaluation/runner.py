"""`run_splits`, which fits every candidate on every split, and the tables of its results."""

import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from rose_py._data.dataset import Dataset
from rose_py._data.labels import ClassResult
from rose_py._evaluation.aggregation import Aggregator, FoldPredictions
from rose_py._evaluation.split_plan import Split, SplitPlan
from rose_py._model.arguments import FunctionLearner
from rose_py._model.procedure import FitProcedure, PipelineOutput
from rose_py._model.rebalancing import RebalancingStrategy, RoseSampling
from rose_py._utils.checks import check_integer, emit_warning
from rose_py._utils.threads import limit_blas_threads, map_jobs
from rose_py._utils.typing import FloatArray
from rose_py.learners.base import Learner

Item = TypeVar("Item")
Candidate: TypeAlias = tuple[str, ...]  # the names of any formula, a learner and a remedy


class FitResult(NamedTuple):
    """The outcome of one candidate on one split: its predictions, or else an error message."""

    label: dict[str, object]
    period: int | None
    candidate: Candidate
    predictions: FoldPredictions | None
    default_threshold: float
    fit_settings: dict[str, str]  # see FittedPipeline.describe
    error: str | None
    permuted: dict[str, FoldPredictions]  # the predictions with each column permuted, if requested


class _RawResult(NamedTuple):
    candidate: Candidate
    output: PipelineOutput | None
    fit_settings: dict[str, str]
    error: str | None = None
    permuted: tuple[tuple[str, PipelineOutput], ...] = ()


@dataclass(frozen=True, eq=False)
class _SplitJob:
    """What a worker needs to fit the candidates on any split."""

    dataset: Dataset
    procedures: Mapping[Candidate, FitProcedure]
    records_errors: bool
    permutes_columns: bool

    def __sizeof__(self) -> int:
        # joblib's Dask back end sends an argument only once if it sees that it is large.
        return 4096 + self.dataset.numeric_values.nbytes + self.dataset.category_codes.nbytes

    def run(self, split: Split) -> tuple[Split, list[_RawResult]]:
        train = self.dataset.take(split.train)
        test = self.dataset.take(split.test)
        validation = None if split.validation is None else self.dataset.take(split.validation)
        # Only a ratio study has validation rows, and only there do learners share their sample.
        cache: dict[Learner, list[FloatArray]] | None = None if validation is None else {}
        results = []
        for candidate, procedure in self.procedures.items():
            try:
                pipeline = procedure.fit(
                    train, split.seed, stream=split.stream, validation=validation, cache=cache
                )
                variants = _permute_columns(test, split.seed) if self.permutes_columns else ()
                permuted = tuple((name, pipeline.predict(rows)) for name, rows in variants)
                output = pipeline.predict(test)
                results.append(_RawResult(candidate, output, pipeline.describe(), None, permuted))
            except Exception as error:
                if not self.records_errors:
                    _add_split_to_message(error, split)
                    raise
                results.append(_RawResult(candidate, None, {}, f"{type(error).__name__}: {error}"))
        return replace(split, train=None, stream=None), results


def _permute_columns(rows: Dataset, seed: int) -> Iterator[tuple[str, Dataset]]:
    """Yield each predictor's name, and `rows` with the values of that column permuted."""
    rng = np.random.default_rng(seed % 2**32)
    for index, name in enumerate(rows.schema.numeric):
        values = rows.numeric_values.copy()
        values[index] = rng.permutation(values[index])
        yield name, replace(rows, numeric_values=values)
    for index, name in enumerate(rows.schema.levels):
        codes = rows.category_codes.copy()
        codes[index] = rng.permutation(codes[index])
        yield name, replace(rows, category_codes=codes)


def run_splits(
    dataset: Dataset,
    procedures: Mapping[Candidate, FitProcedure],
    plan: SplitPlan,
    aggregator: Aggregator,
    *,
    n_jobs: int | None,
    progress: bool | None,
    records_errors: bool = False,
    permutes_columns: bool = False,
) -> Iterator[FitResult]:
    """Yield the result of each split and candidate, in that order.

    A failed fit raises, unless `records_errors`.
    """
    if n_jobs is not None and not check_integer("n_jobs", n_jobs, -1000, 10_000):
        raise ValueError("n_jobs can't be 0. Use 1 for one process, or -1 for every core.")
    job = _SplitJob(dataset, procedures, records_errors, permutes_columns)
    with limit_blas_threads(), closing(_map_splits(job, plan.splits, n_jobs)) as completed:
        by_split = _add_progress_bar(completed, plan.split_count, progress)
        if any(isinstance(procedure.learner, FunctionLearner) for procedure in procedures.values()):
            by_split = _unify_response_scale(list(by_split))
        for split, results in by_split:
            for candidate, output, fit_settings, error, permuted in results:
                yield FitResult(
                    label=split.label,
                    period=split.period,
                    candidate=candidate,
                    predictions=output and aggregator.read_output(output, split.test),
                    default_threshold=output.default_threshold if output else np.nan,
                    fit_settings=fit_settings,
                    error=error,
                    permuted={name: aggregator.read_output(x, split.test) for name, x in permuted},
                )


def group_by_repeat(results: Iterable[FitResult]) -> list[list[FoldPredictions]]:
    """Return the predictions of each repeat's successful fits."""
    repeats: dict[object, list[FoldPredictions]] = {}
    for result in results:
        if result.predictions is not None:
            repeats.setdefault(result.label.get("repeat"), []).append(result.predictions)
    return list(repeats.values())


def select_reported(results: Sequence[FitResult], aggregator: Aggregator) -> list[int]:
    """Return the indices of all the results or, if any AUC has a trend, of the latest period's."""
    periods: dict[Candidate, dict[int, list[FoldPredictions]]] = {}
    for result in results:
        if result.period is not None and result.predictions is not None:
            by_period = periods.setdefault(result.candidate, {})
            by_period.setdefault(result.period, []).append(result.predictions)
    if not any(map(aggregator.has_trend, periods.values())):
        return list(range(len(results)))
    latest = max(
        period
        for by_period in periods.values()
        for period, folds in by_period.items()
        if np.isfinite(aggregator.linearize("auc", folds).value)
    )
    return [index for index, result in enumerate(results) if result.period == latest]


def summarize_fit_settings(results: Iterable[FitResult]) -> dict[str, object]:
    """Describe what the fits decided, with the number of fits wherever they differ."""
    fit_settings = [result.fit_settings for result in results]
    fields: dict[str, object] = {}
    for name in dict.fromkeys(name for decision in fit_settings for name in decision):
        counts = Counter(decision[name] for decision in fit_settings if name in decision)
        fields[name] = "; ".join(
            value
            if count == len(fit_settings)
            else f"{value} ({count} of {len(fit_settings)} fits)"
            for value, count in counts.most_common()
        )
    return fields


def _map_splits(
    job: _SplitJob, splits: Iterable[Split], n_jobs: int | None
) -> Generator[tuple[Split, list[_RawResult]], None, None]:
    import joblib

    if joblib.effective_n_jobs(n_jobs) > 1:
        splits = (_copy_stream(job, split) for split in splits)
    return map_jobs(_SplitJob.run, ((job, split) for split in splits), n_jobs)


def _copy_stream(job: _SplitJob, split: Split) -> Split:
    """Give `split` its own copy of R's stream, and advance the original to the next replicate."""
    if split.stream is None:
        return split
    stream_copy = deepcopy(split.stream)
    [procedure] = job.procedures.values()
    assert isinstance(procedure.strategy, RoseSampling)
    size = procedure.strategy.skip_sample(job.dataset.take(split.train), split.stream)
    procedure.learner.advance_stream(split.stream, size)
    return replace(split, stream=stream_copy)


def _unify_response_scale(
    by_split: list[tuple[Split, list[_RawResult]]],
) -> Iterator[tuple[Split, list[_RawResult]]]:
    """Read a learner's output as scores in every fit, if it isn't probabilities in one of them.

    A function's scores for a small fold can lie between 0 and 1 by chance.
    """
    scoring_learners = {
        result.candidate[0]
        for _, results in by_split
        for result in results
        if result.output and result.output.corrected.scale == "score"
    }

    def convert_result(result: _RawResult) -> _RawResult:
        if result.output is None or result.candidate[0] not in scoring_learners:
            return result
        fit_settings = {
            key: text for key, text in result.fit_settings.items() if key != "calibration"
        }
        return result._replace(output=result.output.as_scores(), fit_settings=fit_settings)

    return ((split, list(map(convert_result, results))) for split, results in by_split)


def _add_split_to_message(error: Exception, split: Split) -> None:
    """Name the split in `error`, which keeps its type and traceback."""
    note = f"(in {split})"
    if note in str(error) or note in getattr(error, "__notes__", ()):
        return
    if error.args == (str(error),):
        error.args = (f"{error} {note}",)
    if note not in str(error):
        error.add_note(note)


def _add_progress_bar(items: Iterator[Item], count: int, progress: bool | None) -> Iterable[Item]:
    """Show a bar if requested, or else after two seconds in a terminal or notebook."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_interactive if progress is None else progress):
        return items
    from tqdm import tqdm

    return tqdm(items, total=count, unit="split", delay=0 if progress else 2, leave=bool(progress))


Named = TypeVar("Named", Learner, RebalancingStrategy)


@dataclass(frozen=True, repr=False, eq=False)
class Study(ClassResult, stored_names={"_report_fields": "_design"}):
    """A table of `results`, with one row for each fit, and the `seed` that gave it."""

    results: pd.DataFrame
    seed: int
    _report_fields: dict[str, object]

    def _get_fields(self) -> dict[str, object]:
        return self._class_summary.get_fields() | self._report_fields | {"seed": str(self.seed)}

    def _get_notes(self) -> list[str]:
        aucs = self.results.groupby("learner", sort=False)["auc"].mean().items()
        notes = [
            note for name, auc in aucs for note in self._class_summary.get_notes(auc, f"{name}'s")
        ]
        return notes + _describe_failures(self.results)


def resolve_named(
    parameter: str, argument: object, resolve: Callable[[object], Named]
) -> dict[str, Named]:
    """Read one learner or remedy, a list of them, or a dict that names them."""
    if isinstance(argument, Mapping):
        named = {str(name): resolve(item) for name, item in argument.items()}
    else:
        is_single = isinstance(argument, str) or hasattr(argument, "fit")
        items = argument if isinstance(argument, Iterable) and not is_single else [argument]
        named = {}
        for item in map(resolve, items):
            names = chain([item.name], (f"{item.name} {number}" for number in count(2)))
            named[next(name for name in names if name not in named)] = item
    if not named:
        raise ValueError(f"{parameter} is empty. Give at least one.")
    return named


def tabulate_results(
    results: Iterable[FitResult], aggregator: Aggregator, keys: list[str], metrics: Sequence[str]
) -> pd.DataFrame:
    """Make one row for each fit, and warn if any failed."""
    rows = []
    for result in results:
        values = [np.nan] * len(metrics)
        if result.predictions is not None:
            values = aggregator.compute_metrics(metrics, result.predictions)
        *_, learner, remedy = result.candidate
        row = result.label | {"learner": learner, "remedy": remedy, "error": result.error}
        rows.append(row | dict(zip(metrics, values, strict=True)))
    table = pd.DataFrame(rows, columns=[*keys, *metrics, "error"])
    for message in _describe_failures(table):
        emit_warning(message)
    return table


def _describe_failures(results: pd.DataFrame) -> list[str]:
    failed = results[results["error"].notna()]
    if failed.empty:
        return []
    first = ", ".join(failed.iloc[0].filter(["remedy", "learner"]))
    return [
        f'{len(failed):,} of {len(results):,} fits failed; see results["error"]. '
        f"The first ({first}) raised {failed['error'].iloc[0]}"
    ]
