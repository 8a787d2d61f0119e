"""One pass gathers a Dask frame's statistics, and then each partition draws part of the sample."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from rose_py._data.frames import (
    build_frame,
    get_resampling_method,
    mark_resampled,
    read_columns,
    take_rows,
)
from rose_py._data.labels import ClassCounts, check_two_labels, count_classes
from rose_py._data.model_frame import (
    Carry,
    NaAction,
    find_incomplete_rows,
    find_numeric_predictors,
    read_response,
    resolve_formula,
    warn_dropped_rows,
)
from rose_py._formula.terms import Formula
from rose_py._sampling.api import BaseSample, warn_empty_class
from rose_py._sampling.normal_kernel import Moments, NormalKernel, compute_class_moments
from rose_py._sampling.rank_kernel import RankKernel, sample_systematic, sample_weighted
from rose_py._sampling.resampler import Resampler, RoseOptions, warn_bandwidth_mismatch
from rose_py._sampling.strategy import Kernel, SampleIndices, SamplingStrategy
from rose_py._utils.checks import format_values, import_optional
from rose_py._utils.columns import factorize_column, get_array, to_labels
from rose_py._utils.typing import BoolArray, Column, IndexArray, Label
from rose_py.stream import MAX_SEED, Seed, as_stream, draw_seed

if TYPE_CHECKING:
    import dask
    import dask.dataframe as dd
else:
    dask, dd = import_optional("dask", "dask"), import_optional("dask.dataframe", "dask")

MAX_PARTITIONS = 100_000
_MAX_KERNEL_ROWS = 8192  # of each class, to fit the rank kernel to
_SUBSAMPLE_ROWS = 200_000  # of each class, over all the partitions
_SHUFFLE_STEP_PATTERN = re.compile("Shuffle|P2P|FromDelayed")
_READ_TASK_PREFIXES = "frompandas", "frommap", "read"


class PartitionStatistics(NamedTuple):
    """One partition's statistics, for its classes in the order of `labels`."""

    labels: list[Label]
    counts: IndexArray  # of shape (2, 2): complete rows by class, then dropped rows by class
    size: int
    columns_with_missing: list[str]
    numeric_names: tuple[str, ...]
    moments: Moments
    subsamples: list[pd.DataFrame]  # one for each class, to fit the rank kernel to

    def reorder_classes(self, labels: tuple[Label, ...]) -> "PartitionStatistics":
        """Order the classes as in `labels`. A class that is absent here has zero counts."""
        order = [0, 1] if not self.labels or self.labels[0] == labels[0] else [1, 0]
        moments = Moments(*(statistic[order] for statistic in self.moments))
        subsamples = [self.subsamples[class_index] for class_index in order]
        return self._replace(counts=self.counts[:, order], moments=moments, subsamples=subsamples)


def read_partition(
    partition: pd.DataFrame, formula: Formula, na_action: NaAction
) -> tuple[dict[str, Column], list[Label], IndexArray, BoolArray, list[str]]:
    """Read the columns that `formula` uses.

    Returns the columns, the class labels, each row's class code, a mask of the rows to drop, and
    the names of the columns with missing values.
    """
    columns = read_columns(partition, formula.columns)
    columns[formula.response] = read_response(formula, columns)
    codes, levels = factorize_column(columns[formula.response])
    labels = to_labels(levels[:100])
    is_incomplete, columns_with_missing = find_incomplete_rows(formula, columns, na_action)
    return columns, labels, codes, is_incomplete, columns_with_missing


def _get_stable_partitions(data: "dd.DataFrame") -> "list[dask.delayed]":
    """Return the partitions, sorted if their row order may differ between runs."""
    partitions = data.to_delayed()
    steps = list(data.expr.lower_completely().walk())
    # Delayed partitions hide how they were made, and persisted ones keep only their last task.
    if any(_SHUFFLE_STEP_PATTERN.search(type(step).__name__) for step in steps):
        return [dask.delayed(_sort_by_content)(partition) for partition in partitions]
    last_tasks = [str(step.keys[0][0]) for step in steps if type(step).__name__ == "FromGraph"]
    if all(task.startswith(_READ_TASK_PREFIXES) for task in last_tasks):
        return partitions
    sort_rows = _sort_by_index if data.known_divisions else _sort_by_content
    return [dask.delayed(sort_rows)(partition) for partition in partitions]


def _sort_by_content(partition: pd.DataFrame) -> pd.DataFrame:
    try:
        hashes = pd.util.hash_pandas_object(partition, index=False)
    except (TypeError, NotImplementedError):  # a column of lists
        hashes = pd.util.hash_pandas_object(partition.map(repr), index=False)
    return partition.take(hashes.to_numpy().argsort())


def _sort_by_index(partition: pd.DataFrame) -> pd.DataFrame:
    """Sort by the index, and break ties by content. Rows that were never shuffled stay in order."""
    return _sort_by_content(partition).sort_index(kind="stable")


def _compute_partition_statistics(
    partition: pd.DataFrame,
    formula: Formula,
    na_action: NaAction,
    kernel: str | None,
    subsample_size: int,
) -> PartitionStatistics:
    columns, labels, codes, is_incomplete, columns_with_missing = read_partition(
        partition, formula, na_action
    )
    complete_codes = codes[~is_incomplete]
    if columns_with_missing:
        columns = {name: values[~is_incomplete] for name, values in columns.items()}
    names = find_numeric_predictors(formula, columns) if kernel and len(complete_codes) else []
    class_indices = np.flatnonzero(complete_codes == 0), np.flatnonzero(complete_codes == 1)
    return PartitionStatistics(
        labels=labels,
        counts=np.array([count_classes(complete_codes), count_classes(codes[is_incomplete])]),
        size=len(partition),
        columns_with_missing=columns_with_missing,
        numeric_names=tuple(names),
        moments=compute_class_moments(names, [columns[name] for name in names], class_indices),
        subsamples=[
            _build_subsample(columns, names, sample_systematic(indices, subsample_size))
            for indices in class_indices
        ],
    )


def _build_subsample(
    columns: dict[str, Column], names: list[str], row_indices: IndexArray
) -> pd.DataFrame:
    return build_frame([columns[name].take(row_indices) for name in names], names, len(row_indices))


def _fit_rank_kernel(partition_stats: list[PartitionStatistics], hmult: float) -> RankKernel:
    """Fit the kernel to the subsamples, each row weighted by the number of rows it represents."""
    class_frames = []
    class_weights = []
    for class_index in 1, 0:  # the kernel expects the minority class first
        subsamples = [
            (stats.subsamples[class_index], stats.counts[0, class_index])
            for stats in partition_stats
            if stats.counts[0, class_index]
        ]
        frame = pd.concat([rows for rows, _ in subsamples])
        weights = np.concatenate(
            [np.full(len(rows), count / len(rows)) for rows, count in subsamples]
        )
        if len(frame) > _MAX_KERNEL_ROWS:  # every worker gets the kernel, so keep it small
            frame = frame.take(sample_weighted(weights, _MAX_KERNEL_ROWS))
            weights = np.full(_MAX_KERNEL_ROWS, weights.sum() / _MAX_KERNEL_ROWS)
        class_frames.append(frame)
        class_weights.append(weights)
    columns = [get_array(column) for _, column in pd.concat(class_frames).items()]
    return RankKernel.from_weighted_rows(
        columns, np.concatenate(class_weights), len(class_frames[0]), hmult
    )


@dataclass(frozen=True)
class DatasetStatistics:
    """The whole frame's statistics, with the majority class first."""

    formula: Formula
    na_action: NaAction
    meta: pd.DataFrame
    classes: ClassCounts
    dropped: tuple[int, int]
    numeric: tuple[str, ...]  # the names of the numeric predictors
    moments: Moments
    partitions: "list[dask.delayed]"
    counts: IndexArray  # of the complete rows, with shape (n_partitions, 2)
    max_partition_size: int
    rank_kernel: RankKernel | None = None

    @classmethod
    def from_frame(
        cls,
        formula: str,
        data: "dd.DataFrame",
        na_action: NaAction,
        carry: Carry,
        options: RoseOptions | None,
    ) -> "DatasetStatistics":
        """Compute and merge the statistics of every partition, in one pass."""
        if not isinstance(data, dd.DataFrame):
            raise TypeError(f"data must be a Dask DataFrame; got {type(data).__name__}.")
        parsed, column_names = resolve_formula(formula, dd.utils.make_meta(data), carry)
        data = data[[name for name in data.columns if str(name) in column_names]]
        partitions = _get_stable_partitions(data)  # the same for this pass and the sampling pass
        kernel = options and options.kernel_name
        subsample_size = max(_SUBSAMPLE_ROWS // len(partitions), 200) if kernel == "rank" else 0
        delayed_formula = dask.delayed(parsed, traverse=False)
        tasks = [
            dask.delayed(_compute_partition_statistics)(
                partition, delayed_formula, na_action, kernel, subsample_size
            )
            for partition in partitions
        ]
        partition_stats = dask.compute(*tasks)

        labels = _resolve_labels(parsed.response, partition_stats)
        counts = [stats.reorder_classes(labels).counts for stats in partition_stats]
        complete, dropped = np.sum(counts, axis=0).tolist()
        columns_with_missing = dict.fromkeys(
            name for stats in partition_stats for name in stats.columns_with_missing
        )
        if columns_with_missing:
            labeled = ClassCounts(labels, (complete[0] + dropped[0], complete[1] + dropped[1]))
            unlabeled_count = sum(stats.size for stats in partition_stats) - sum(labeled.counts)
            warn_dropped_rows(labeled, tuple(dropped), unlabeled_count, columns_with_missing)
        classes = ClassCounts(labels, tuple(complete))
        sorted_labels = classes.sort_majority_first(labels)
        partition_stats = [stats.reorder_classes(sorted_labels) for stats in partition_stats]
        nonempty_stats = [stats for stats in partition_stats if stats.counts[0].any()]
        _check_numeric_columns_match(nonempty_stats)
        moments = reduce(Moments.merge, (stats.moments for stats in nonempty_stats))
        rank_kernel = None
        if options and subsample_size:
            rank_kernel = _fit_rank_kernel(nonempty_stats, options.hmult[1])
        return cls(
            formula=parsed,
            na_action=na_action,
            meta=dd.utils.make_meta(data),
            classes=classes,
            dropped=classes.sort_majority_first(dropped),
            numeric=nonempty_stats[0].numeric_names,
            moments=moments,
            partitions=partitions,
            counts=np.array([stats.counts[0] for stats in partition_stats]),
            max_partition_size=max(stats.size for stats in partition_stats),
            rank_kernel=rank_kernel,
        )


def _resolve_labels(
    response: str, partition_stats: Sequence[PartitionStatistics]
) -> tuple[Label, Label]:
    """Return the two class labels, in the order of the first partition that has both, if any."""
    unique_labels = dict.fromkeys(label for stats in partition_stats for label in stats.labels)
    _, levels = factorize_column(np.array(list(unique_labels), object))
    labels = check_two_labels(response, to_labels(levels))
    for stats in partition_stats:
        if len(stats.labels) == 2:
            return stats.labels[0], stats.labels[1]
    return labels


def _check_numeric_columns_match(partition_stats: Sequence[PartitionStatistics]) -> None:
    name_sets = [set(names) for names in {stats.numeric_names for stats in partition_stats}]
    if len(name_sets) > 1:
        mixed_names = sorted(set.union(*name_sets) - set.intersection(*name_sets))
        raise ValueError(
            f"Column {format_values(mixed_names)} is numeric in only some partitions. Convert it "
            "to one dtype."
        )


class LazySample(BaseSample, tag="LazySample"):
    """A `Sample` whose `data` is a Dask frame. It has no `source_rows` or `plot`."""


def build_lazy_sample(
    statistics: DatasetStatistics,
    strategy: SamplingStrategy,
    resampler: Resampler | None,
    seed: Seed,
) -> LazySample:
    """Allocate the draws to the partitions, and build one task for each output partition."""
    stream = as_stream(seed)
    rng = np.random.default_rng(draw_seed(stream))
    majority_count, minority_count = statistics.counts.sum(axis=0).tolist()
    sizes = strategy.compute_class_sizes(majority_count, minority_count, rng.binomial)
    if sum(sizes) > MAX_PARTITIONS * statistics.max_partition_size:
        raise ValueError(
            f"A sample of {sum(sizes):,} rows would exceed the limit of {MAX_PARTITIONS:,} "
            "partitions. Check N, p and ratio, or use larger partitions."
        )
    warn_empty_class(statistics.classes, sizes)
    kernel = None
    if resampler:
        kernel = _resolve_kernel(statistics, resampler)
        warn_bandwidth_mismatch(resampler, kernel, None)
    outputs = list(_plan_output_partitions(statistics, strategy.method, sizes, rng))
    seeds = stream.sample(MAX_SEED, len(outputs)).tolist()
    plan = dask.delayed((replace(statistics, partitions=[]), strategy, resampler), traverse=False)
    tasks = [
        dask.delayed(_draw_partition)(partition, plan, *counts, task_seed, is_all_synthetic)
        for (partition, counts, is_all_synthetic), task_seed in zip(outputs, seeds, strict=True)
    ]
    meta = statistics.meta
    if resampler is not None and resampler.kernel == "normal":
        empty_columns = resampler.to_named_columns(np.empty((len(statistics.numeric), 0)))
        meta = take_rows(meta, np.empty(0, np.intp), empty_columns)
    with dask.config.set({"dataframe.convert-string": False}):  # keeps object columns as they are
        data = dd.from_delayed(tasks, meta=meta.reset_index(drop=True), verify_meta=False)
    return LazySample(
        data=data,
        method=strategy.method if resampler is None else "rose",
        seed=stream.seed,
        response=statistics.formula.response,
        _classes=statistics.classes,
        _sizes=sizes,
        _dropped=statistics.dropped,
        _bandwidths=kernel.bandwidths if kernel else np.empty((2, 0)),
        _smoothed=statistics.numeric,
        kernel=resampler.kernel if resampler else None,
    )


def _resolve_kernel(statistics: DatasetStatistics, resampler: Resampler) -> Kernel:
    """Return the fitted rank kernel, or else fit the normal kernel to the moments."""
    if statistics.rank_kernel:
        return statistics.rank_kernel
    return NormalKernel.fit(statistics.moments, resampler.hmult, resampler.bounds)


def _plan_output_partitions(
    statistics: DatasetStatistics, method: str, sizes: tuple[int, int], rng: np.random.Generator
) -> Iterator[tuple[object, tuple[int, int], bool]]:
    """Yield each output partition's source, its class sizes, and whether it is all synthetic."""

    def allocate_with_replacement(counts: IndexArray, size: int) -> IndexArray:
        # multinomial gives any rounding error to the last category, so leave out empty partitions.
        is_nonempty = counts > 0
        allocation = np.zeros_like(counts)
        allocation[is_nonempty] = rng.multinomial(size, counts[is_nonempty] / counts.sum())
        return allocation

    majority_size, minority_size = sizes
    majority_counts, minority_counts = statistics.counts.T  # each of shape (n_partitions,)
    if method == "under" or (method == "add" and majority_size < majority_counts.sum()):
        majority_counts = rng.multivariate_hypergeometric(majority_counts, majority_size)
    elif method == "both":
        majority_counts = allocate_with_replacement(majority_counts, majority_size)
    if method == "add":
        added = allocate_with_replacement(minority_counts, minority_size - minority_counts.sum())
        minority_counts = minority_counts + added
    elif method != "under":
        minority_counts = allocate_with_replacement(minority_counts, minority_size)
    for partition, majority_count, minority_count in zip(
        statistics.partitions, majority_counts.tolist(), minority_counts.tolist(), strict=True
    ):
        row_count = majority_count + minority_count
        for start in range(0, row_count, statistics.max_partition_size):
            output_size = min(statistics.max_partition_size, row_count - start)
            output_majority = min(max(majority_count - start, 0), output_size)
            # A partition's original rows all fit in its first output partition.
            is_all_synthetic = method == "add" and start > 0
            yield partition, (output_majority, output_size - output_majority), is_all_synthetic


def _draw_partition(
    partition: pd.DataFrame,
    plan: tuple[DatasetStatistics, SamplingStrategy, Resampler | None],
    majority_size: int,
    minority_size: int,
    seed: int,
    is_all_synthetic: bool = False,
) -> pd.DataFrame:
    """Draw one output partition. Pickled graphs depend on this name and parameter order."""
    statistics, strategy, resampler = plan
    columns, labels, codes, is_incomplete, _ = read_partition(
        partition, statistics.formula, statistics.na_action
    )
    minority_label = statistics.classes.labels[statistics.classes.minority_index]
    is_minority = np.array([label == minority_label for label in labels])[codes]
    majority = np.flatnonzero(~is_minority & ~is_incomplete)
    minority = np.flatnonzero(is_minority & ~is_incomplete)
    stream = as_stream(seed)
    if is_all_synthetic:
        source_indices = minority.take(stream.sample(len(minority), minority_size, replace=True))
        indices = SampleIndices(majority=majority[:0], minority=source_indices)
    else:
        sizes = majority_size, minority_size
        indices = strategy.draw_indices((majority, minority), sizes, stream)
    smoothed_columns = {}
    if resampler:
        variables = [columns[name] for name in statistics.numeric]
        values = _resolve_kernel(statistics, resampler).draw(variables, indices, stream)
        smoothed_columns = resampler.to_named_columns(values)
    frame = take_rows(partition, indices.concatenate(), smoothed_columns)
    method = strategy.method if resampler is None else "rose"
    # Under-sampling keeps the provenance mark of any earlier resampling.
    earlier_method = get_resampling_method(partition) if method == "under" else None
    mark_resampled(frame, earlier_method or method)
    return frame
