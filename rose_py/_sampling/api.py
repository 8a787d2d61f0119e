"""`ROSE`, `ovun_sample` and their result."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rose_py._data.frames import (
    get_column_positions,
    get_resampling_method,
    is_undersampled,
    mark_resampled,
    read_columns,
    select_columns,
    take_rows,
)
from rose_py._data.labels import ClassCounts
from rose_py._data.model_frame import Carry, ModelFrame, NaAction, read_model_frame, resolve_formula
from rose_py._sampling.normal_kernel import Bounds, NormalKernel
from rose_py._sampling.resampler import (
    KernelName,
    RoseOptions,
    SmoothedSample,
    check_class_sizes,
    warn_bandwidth_mismatch,
)
from rose_py._sampling.strategy import (
    ResamplingMethod,
    SampleIndices,
    SamplingStrategy,
    split_classes,
)
from rose_py._utils.checks import emit_warning, format_values
from rose_py._utils.columns import to_numeric_array
from rose_py._utils.report import Report, Result
from rose_py._utils.typing import BoolArray, Column, FloatArray, Frame, IndexArray, Label, Vector
from rose_py.stream import RStream, Seed, as_stream

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BANDWIDTH_RATIO = 10  # between the classes; above it, the summary adds a note
UNKNOWN_SAMPLING = (
    "with a Sample alone, since they may or may not account for its sampling. Give prevalence= "
    "too, to which the classes are then scaled."
)
_TITLES = {
    "rose": "ROSE sample",
    "over": "Over-sample",
    "under": "Under-sample",
    "both": "Over- and under-sample",
}


def warn_empty_class(classes: ClassCounts, sizes: tuple[int, int]) -> None:
    """Warn if either of `sizes`, the majority and the minority row count, is 0."""
    for label, size in zip(classes.sort_majority_first(classes.labels), sizes, strict=True):
        if size == 0:
            emit_warning(
                f"The sample has no rows of class {label!r}. Increase N, or move p toward 0.5."
            )


@dataclass(frozen=True, repr=False, eq=False)
class BaseSample(Result):
    """The base class of in-memory and lazy samples."""

    data: Frame
    method: str
    seed: int
    response: str
    _classes: ClassCounts  # of the rows used
    _sizes: tuple[int, int]  # this and the next two list the majority class first
    _dropped: tuple[int, int]
    _bandwidths: FloatArray
    _smoothed: tuple[str, ...]
    kernel: str | None

    _exported = (
        "method",
        "kernel",
        "seed",
        "response",
        "prevalence",
        "sample_prevalence",
        "dropped",
        "bandwidths",
    )

    @property
    def prevalence(self) -> float:
        """The minority class's fraction of the rows used."""
        return self._classes.get_prevalence(self._classes.minority_index)

    @property
    def sample_prevalence(self) -> float:
        """The minority class's fraction of the sample."""
        return self._sizes[1] / sum(self._sizes)

    @property
    def dropped(self) -> pd.Series:
        """The number of rows of each class that were dropped for missing values."""
        return pd.Series(self._dropped, index=self._index, name="dropped")

    @property
    def bandwidths(self) -> pd.DataFrame:
        """The standard deviation of the noise, by class and column; for ranks, in normal scores."""
        return pd.DataFrame(self._bandwidths, self._index, list(self._smoothed), copy=True)

    @property
    def _title(self) -> str:
        suffix = ", by the rank kernel" if self.kernel == "rank" else ""
        return _TITLES[self.method] + suffix

    @property
    def _labels(self) -> tuple[Label, Label]:
        return self._classes.sort_majority_first(self._classes.labels)

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self._labels, name=self.response)

    def _build_column_table(self) -> pd.DataFrame:
        return self.bandwidths.rename(index="bandwidth, {}".format).rename_axis(None).T

    def _build_report(self, include_tables: bool) -> Report:
        fields = {
            "rows": sum(self._sizes),
            "minority class": self._labels[1],
            "prevalence": f"{self.prevalence:.2%} before, {self.sample_prevalence:.2%} after",
            "seed": str(self.seed),
        }
        if not include_tables:
            return Report(title=self._title, fields=fields)
        counts = {
            "dropped": self._dropped,
            "before": self._classes.sort_majority_first(self._classes.counts),
            "after": self._sizes,
        }
        report_tables = {"Rows": pd.DataFrame(counts, self._index)}
        if self._smoothed:
            report_tables["Smoothed columns"] = self._build_column_table()
        return Report(
            title=self._title, fields=fields, tables=report_tables, notes=self._build_notes()
        )

    def _build_notes(self) -> list[str]:
        bandwidths = self._bandwidths
        is_mismatched = bandwidths.max(axis=0) > _MAX_BANDWIDTH_RATIO * bandwidths.min(axis=0)
        if self.kernel == "rank" or not is_mismatched.any():
            return []
        names = format_values(compress(self._smoothed, is_mismatched))
        return [
            f"In {names}, one class has over {_MAX_BANDWIDTH_RATIO} times the other's bandwidth. "
            "A tree or other flexible learner can separate the classes by the noise alone, and "
            'then fails on real rows. For such a learner, use kernel="rank".'
        ]


@dataclass(frozen=True, repr=False, eq=False)
class Sample(
    BaseSample,
    tag="Sample",
    stored_names={
        "_selected_indices": "_used_rows",
        "_is_minority": "_used_are_rare",
        "_resampling_method": "_resampled_by",
    },
):
    """A resampled table, and how it was drawn.

    Attributes
    ----------
    data : DataFrame
        The sample, of the same type as the input, with the majority class first.
    source_rows : ndarray
        For each row, the zero-based index of its source row in the input.
    method : {"rose", "over", "under", "both"}
    kernel : {"normal", "rank"} or None
    seed : int
        The seed used, which is generated if none was given.
    response : str
        The name of the response column.

    Examples
    --------
    >>> from rose_py import ROSE, datasets
    >>> ROSE("cls ~ .", datasets.make_hacide(seed=1), seed=1)
    ROSE sample
      rows            1,000
      minority class  1
      prevalence      2.00% before, 48.00% after
      seed            1
    """

    source_rows: IndexArray
    _source: Frame
    _selected_indices: IndexArray | slice
    _is_minority: BoolArray
    _ranges: dict[str, tuple[float, float]]  # observed, in the smoothed columns
    _resampling_method: str | None  # the method that duplicated or synthesized rows, now or before
    _has_sampled_source: bool = False

    def _list_exported(self) -> tuple[str, ...]:
        return *self._exported, "source_rows", "data"

    def __post_init__(self) -> None:
        mark_resampled(self.data, self._resampling_method or self.method)

    def _resolve_positive(self, formula: str, positive: Label | None) -> Label:
        """Return the positive label, judged by the rows that were sampled from."""
        parsed, _ = resolve_formula(formula, self.data)
        if parsed.response != self.response:
            raise ValueError(
                f"The sample was drawn by {self.response!r}, not by {parsed.response!r}. Use "
                f"{self.response!r} as the response, or pass sample.data with prevalence=."
            )
        return self._classes.labels[self._classes.resolve_positive(positive)]

    def _get_population_prevalence(self, positive: Label) -> float:
        """Return the prevalence of `positive` in the rows that were sampled from."""
        if self._has_sampled_source:
            raise ValueError(
                "The Sample was drawn from another sample, so it doesn't know the population. Give "
                "prevalence=."
            )
        return self._classes.get_prevalence(self._classes.resolve_positive(positive))

    def plot(self, ax: Axes | None = None, *, x: str | None = None, y: str | None = None) -> Axes:
        """Plot the sample beside its source data, and return the sample's axes.

        `x` and `y` are numeric columns: by default the first two. If there is only one, it is
        plotted against the row number.
        """
        from rose_py import _plotting

        source = read_columns(self._source, get_column_positions(self._source))
        numeric_names = self._smoothed or [
            name for name, values in source.items() if values.dtype.kind in "iuf"
        ]
        numeric_names = [name for name in numeric_names if name != self.response]
        if not numeric_names:
            raise ValueError(
                f"The plot needs a numeric predictor, but the columns are {format_values(source)}. "
                "Tabulate sample.data instead."
            )
        requested = [str(name) for name in (x, y) if name is not None]
        if not set(requested) <= set(numeric_names):
            raise ValueError(
                f"x and y must be among the numeric predictors, {format_values(numeric_names)}; "
                f"got x={x!r}, y={y!r}."
            )
        defaults = [name for name in numeric_names if name not in requested]
        names = [*requested, *defaults][:2]
        if x is None and y is not None:
            names.reverse()

        def read_points(
            frame: Frame, row_indices: IndexArray | slice, is_minority: BoolArray
        ) -> tuple[FloatArray, FloatArray, BoolArray]:
            columns = read_columns(frame, names)
            coordinates = [to_numeric_array(columns[name][row_indices]) for name in names]
            coordinates.append(np.arange(len(is_minority)))  # used if there is only one name
            return coordinates[0], coordinates[1], is_minority

        sample_is_minority = np.repeat([False, True], self._sizes)
        panels = {
            "Source data": read_points(self._source, self._selected_indices, self._is_minority),
            self._title: read_points(self.data, slice(None), sample_is_minority),
        }
        return _plotting.plot_sample(ax, panels, [*names, "row"], self._labels)

    def _build_column_table(self) -> pd.DataFrame:
        table = super()._build_column_table()
        if not self._ranges:
            return table
        outside_fractions = {}
        for name, column in read_columns(self.data, self._ranges).items():
            values = to_numeric_array(column)
            low, high = self._ranges[name]
            outside_fractions[name] = np.mean((values < low) | (values > high))
        table["fraction outside observed range"] = pd.Series(outside_fractions)
        return table


def ROSE(
    formula: str,
    data: Frame,
    *,
    N: int | None = None,
    p: float = 0.5,
    hmult_majo: float = 1.0,
    hmult_mino: float = 1.0,
    subset: Vector | None = None,
    na_action: NaAction = "omit",
    seed: Seed = None,
    carry: Carry = (),
    bounds: Bounds = None,
    round_integers: bool = False,
    kernel: KernelName = "normal",
) -> Sample:
    """Draw a synthetic, balanced sample by a smoothed bootstrap: R's seeded sample.

    Each new row is a random row of its class, with normal noise added to its numeric predictors.
    Categories, text, booleans and dates are copied.

    Parameters
    ----------
    formula : str
        An R formula, such as ``"y ~ ."``. It selects the columns; its terms are not evaluated.
    data : DataFrame
        A pandas or Polars frame, or an Arrow table.
    N : int, optional
        The size of the sample. By default, the number of rows used.
    p : float
        The probability that a new row is of the minority class.
    hmult_majo, hmult_mino : float
        Bandwidth multipliers for the majority and the minority class. 0 adds no noise.
    subset : array_like, optional
        The rows to use: a boolean mask, or zero-based indices.
    na_action : {"omit", "fail", "keep"}
        Drop rows with missing predictors and warn, raise an error, or pass them through.
    seed : int, RStream, Generator or RandomState, optional
        An int is R's ``set.seed``.
    carry : list of str
        Further columns to copy unchanged, such as ids and weights.
    bounds : "observed" or dict, optional
        Reflect values into their observed range, or into ranges such as ``{"age": (18, None)}``.
    round_integers : bool
        Round the integer columns and keep their dtype.
    kernel : {"normal", "rank"}
        "normal" is R's. "rank" is rose_py's own, and suits trees: it keeps the original rows,
        adds minority rows until their prevalence is `p`, and generates only values that occur in
        the data. Given `N`, it also under-samples the majority class.

    Returns
    -------
    Sample

    Examples
    --------
    >>> from rose_py.datasets import make_hacide
    >>> sample = ROSE("cls ~ .", make_hacide(seed=1), seed=1)
    >>> sample.data["cls"].value_counts().to_dict()
    {0: 520, 1: 480}
    """
    options = RoseOptions(
        N=N,
        p=p,
        hmult_majo=hmult_majo,
        hmult_mino=hmult_mino,
        bounds=bounds,
        round_integers=round_integers,
        kernel=kernel,
    )
    parsed, column_names = resolve_formula(formula, data, carry)
    model_frame = read_model_frame(parsed, data, subset, na_action)
    stream = as_stream(seed)
    smoothed = draw_rose(model_frame, options, stream, len(column_names))
    return _build_sample(
        "rose", data, column_names, model_frame, smoothed.indices, stream.seed, smoothed
    )


def ovun_sample(
    formula: str,
    data: Frame,
    method: ResamplingMethod = "both",
    *,
    N: int | None = None,
    p: float | None = None,
    ratio: float | None = None,
    subset: Vector | None = None,
    na_action: NaAction = "omit",
    seed: Seed = None,
    carry: Carry = (),
) -> Sample:
    """Over-sample the minority class, under-sample the majority, or both: R's seeded sample.

    Parameters
    ----------
    formula, data
        As in `ROSE`.
    method : {"both", "over", "under"}
        "over" keeps the majority rows and draws minority rows with replacement. "under" keeps the
        minority rows and draws majority rows without replacement. "both" draws each class with
        replacement.
    N : int, optional
        The size of the sample. Only "both" takes it together with `p` or `ratio`.
    p : float, optional
        The expected minority prevalence: 0.5 unless the size is given another way.
    ratio : float, optional
        The exact number of majority rows per minority row.
    subset, na_action, seed, carry
        As in `ROSE`.

    Returns
    -------
    Sample

    Examples
    --------
    >>> from rose_py.datasets import make_hacide
    >>> sample = ovun_sample("cls ~ .", make_hacide(seed=1), "under", ratio=4, seed=1)
    >>> sample.data["cls"].value_counts().to_dict()
    {0: 80, 1: 20}
    """
    strategy = SamplingStrategy.from_parameters(method, N, p, ratio)
    parsed, column_names = resolve_formula(formula, data, carry)
    model_frame = read_model_frame(parsed, data, subset, na_action)
    stream = as_stream(seed)
    class_indices = split_classes(model_frame.mask_class(model_frame.classes.minority_index))
    indices = strategy.draw(class_indices, stream, len(column_names))
    return _build_sample(strategy.method, data, column_names, model_frame, indices, stream.seed)


def draw_rose(
    model_frame: ModelFrame, options: RoseOptions, stream: RStream, column_count: int
) -> SmoothedSample:
    """Draw rows and smooth their numeric predictors, for a sample of `column_count` columns."""
    check_class_sizes(model_frame.classes)
    columns = {name: model_frame.columns[name] for name in model_frame.get_numeric_predictors()}
    resampler = options.build_resampler(columns)
    variables = list(columns.values())
    class_indices = split_classes(model_frame.mask_class(model_frame.classes.minority_index))
    smoothed = resampler.resample(variables, class_indices, stream, column_count)
    warn_bandwidth_mismatch(resampler, smoothed.kernel, variables)
    return smoothed


def get_source_indices(model_frame: ModelFrame, indices: SampleIndices) -> IndexArray:
    """Return each sampled row's index in the input frame, and warn if a class has no rows."""
    warn_empty_class(model_frame.classes, (len(indices.majority), len(indices.minority)))
    if model_frame.row_indices is None:
        return indices.concatenate()
    return model_frame.row_indices[indices.concatenate()]


def _build_sample(
    method: str,
    data: Frame,
    column_names: set[str],
    model_frame: ModelFrame,
    indices: SampleIndices,
    seed: int,
    smoothed: SmoothedSample | None = None,
) -> Sample:
    smoothed_columns: dict[str, Column] = {}
    ranges = {}
    bandwidths: FloatArray = np.empty((2, 0))
    if smoothed is not None:
        smoothed_columns = smoothed.resampler.to_named_columns(smoothed.values)
        bandwidths = smoothed.kernel.bandwidths
        if isinstance(smoothed.kernel, NormalKernel):
            ranges = dict(zip(smoothed_columns, smoothed.kernel.moments.get_ranges(), strict=True))
    source = select_columns(data, column_names)
    source_rows = get_source_indices(model_frame, indices)
    return Sample(
        data=take_rows(source, source_rows, smoothed_columns),
        method=method,
        seed=seed,
        response=model_frame.formula.response,
        _classes=model_frame.classes,
        _sizes=(len(indices.majority), len(indices.minority)),
        _dropped=model_frame.classes.sort_majority_first(model_frame.dropped_counts),
        _bandwidths=bandwidths,
        _smoothed=tuple(smoothed_columns),
        kernel=smoothed.resampler.kernel if smoothed else None,
        source_rows=source_rows,
        _source=source,
        _selected_indices=model_frame.selected_indices,
        _is_minority=model_frame.mask_class(model_frame.classes.minority_index),
        _ranges=ranges,
        _resampling_method=get_resampling_method(data) if method == "under" else method,
        _has_sampled_source=is_undersampled(data),
    )
