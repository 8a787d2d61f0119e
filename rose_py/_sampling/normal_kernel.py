"""The normal kernel, the smoothed bootstrap of Menardi and Torelli (2014), and its bounds."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from rose_py._sampling.strategy import ClassIndices, SampleIndices, Variables
from rose_py._utils.checks import check_real, format_values
from rose_py._utils.columns import check_finite, get_array, is_integer_column, to_numeric_array
from rose_py._utils.threads import BATCH_SIZE, generate_batches, map_threads
from rose_py._utils.typing import Column, FloatArray, IndexArray
from rose_py.stream import RStream, WordPairs, compute_normal_deviates

Dtype: TypeAlias = np.dtype | pd.api.extensions.ExtensionDtype
Range = tuple[float | None, float | None] | Literal["observed"]
Bounds = Literal["observed"] | Mapping[Hashable, Range] | None


class Moments(NamedTuple):
    """Statistics of the non-missing values, each of shape (2, n_variables): one row per class."""

    n: FloatArray
    mean: FloatArray
    sum_of_squares: FloatArray  # of the deviations from the mean
    minimum: FloatArray
    maximum: FloatArray

    def merge(self, other: "Moments") -> "Moments":
        """Combine the moments of two sets of rows, without catastrophic cancellation."""
        n = self.n + other.n
        difference = other.mean - self.mean
        weight = other.n / np.maximum(n, 1)
        between_sets = difference**2 * self.n * weight
        return Moments(
            n=n,
            mean=self.mean + difference * weight,
            sum_of_squares=self.sum_of_squares + other.sum_of_squares + between_sets,
            minimum=np.minimum(self.minimum, other.minimum),
            maximum=np.maximum(self.maximum, other.maximum),
        )

    def get_ranges(self) -> list[tuple[float, float]]:
        """Return each variable's minimum and maximum, over both classes."""
        minima = np.minimum(*self.minimum).tolist()
        maxima = np.maximum(*self.maximum).tolist()
        return list(zip(minima, maxima, strict=True))


def compute_class_moments(
    names: Sequence[str], variables: Variables, class_indices: ClassIndices
) -> Moments:
    """Compute each variable's moments in each class. Raise if a variable has infinite values."""
    variable_count = len(variables)
    row_count = len(class_indices[0]) + len(class_indices[1])
    statistics = np.zeros((len(Moments._fields), 2, variable_count))

    def compute_batch(batch: slice) -> None:
        columns = variables[batch]
        if not isinstance(columns, np.ndarray):
            columns = [to_numeric_array(column) for column in columns]
        values = np.asarray(columns[0][None] if len(columns) == 1 else columns, dtype=float)
        for class_index, row_indices in enumerate(class_indices):
            class_values = values.take(row_indices, axis=1, mode="wrap")
            statistics[:, class_index, batch] = _compute_moments(class_values)

    batches = generate_batches(variable_count, BATCH_SIZE // max(row_count, 1))
    map_threads(compute_batch, batches, variable_count * row_count)
    # The minimum and maximum are left out, because they are infinite for an empty class.
    is_finite = np.isfinite(statistics[:3].sum(axis=(0, 1)))
    for j in np.flatnonzero(~is_finite).tolist():
        check_finite(names[j], to_numeric_array(variables[j]))
    return Moments(*statistics)


@np.errstate(over="ignore", invalid="ignore")  # the caller reports the cause
def _compute_moments(x: FloatArray) -> tuple[FloatArray, ...]:
    """Return the fields of `Moments`, each of shape (n_variables,).

    `x` has shape (n_variables, n_rows), and is overwritten.
    """
    minimum = np.fmin.reduce(x, axis=1, initial=np.inf)
    maximum = np.fmax.reduce(x, axis=1, initial=-np.inf)
    origin = np.where(minimum <= maximum, minimum, 0)  # so that a constant's variance is exactly 0
    x -= origin[:, None]
    n = np.full(len(x), float(x.shape[1]))
    total = x.sum(axis=1)
    is_missing = None
    if np.isnan(total).any():
        is_missing = np.isnan(x)
        x[is_missing] = 0
        n = n - is_missing.sum(axis=1)
        total = x.sum(axis=1)
    center = total / np.maximum(n, 1)
    x -= center[:, None]
    if is_missing is not None:
        x[is_missing] = 0
    return n, origin + center, np.square(x, out=x).sum(axis=1), minimum, maximum


class NoiseTask(NamedTuple):
    """The operands of ``out = values[row_indices] + bandwidth * deviates``, for one variable."""

    out: FloatArray
    values: np.ndarray
    row_indices: IndexArray
    bandwidth: float


def run_noise_tasks(
    run_task: Callable[[NoiseTask, FloatArray], None],
    tasks: Iterable[NoiseTask],
    stream: RStream,
    deviate_count: int,
) -> None:
    """Call `run_task` on each task with the stream's next deviates, `deviate_count` in total."""

    def run_batch(batch: tuple[list[NoiseTask], WordPairs]) -> None:
        batch_tasks, words = batch
        deviates = compute_normal_deviates(words)
        start = 0
        for task in batch_tasks:
            stop = start + len(task.row_indices)
            run_task(task, deviates[start:stop])
            start = stop

    map_threads(run_batch, _generate_task_batches(tasks, stream), deviate_count)


def _generate_task_batches(
    tasks: Iterable[NoiseTask], stream: RStream
) -> Iterator[tuple[list[NoiseTask], WordPairs]]:
    """Split and group tasks to fit the CPU cache, and draw each batch's random words.

    This is the only step that must run sequentially.
    """
    batch = []
    size = 0
    for out, values, row_indices, bandwidth in tasks:
        for chunk in generate_batches(len(row_indices), BATCH_SIZE):
            batch.append(NoiseTask(out[chunk], values, row_indices[chunk], bandwidth))
            size += chunk.stop - chunk.start
            if size > BATCH_SIZE // 2:
                yield batch, stream.pairs(size)
                batch = []
                size = 0
    yield batch, stream.pairs(size)


@dataclass(frozen=True)
class ColumnBounds:
    """The valid range of one variable, and its rounding."""

    low: float = -np.inf
    high: float = np.inf
    uses_observed_range: bool = False  # take the range from the rows being sampled
    integer_dtype: Dtype | None = None  # the dtype to round to

    def apply(self, values: FloatArray, observed_range: tuple[float, float]) -> None:
        """Reflect and round, in place. A value in range is only rounded."""
        low, high = observed_range if self.uses_observed_range else (self.low, self.high)
        if self.integer_dtype is not None:
            dtype_info = np.iinfo(_get_numpy_integer_dtype(self.integer_dtype))
            low = max(low, dtype_info.min)
            # As a float, the largest 64-bit integer would round up and overflow.
            high = min(high, dtype_info.max - (dtype_info.max >> 53))
        outside = np.flatnonzero((values < low) | (values > high))
        values[outside] = reflect_into_range(values[outside], low, high)
        if self.integer_dtype is not None:
            np.clip(np.rint(values, out=values), np.ceil(low), np.floor(high), out=values)

    def restore_dtype(self, values: FloatArray) -> Column:
        """Cast rounded values to their column's original dtype."""
        if self.integer_dtype is None:
            return values
        series = pd.Series(values).astype(
            "Int64" if self.integer_dtype.kind == "O" else self.integer_dtype
        )
        return get_array(series.astype(self.integer_dtype))


def reflect_into_range(values: FloatArray, low: float, high: float) -> FloatArray:
    """Reflect out-of-range values at the bounds, repeatedly, until they are in range."""
    if low == high:
        return np.full_like(values, low)
    is_below = values < low
    width = high - low
    distance = np.where(is_below, low - values, values - high) % (2 * width)
    distance = np.minimum(distance, 2 * width - distance)
    return np.clip(np.where(is_below, low + distance, high - distance), low, high)


def apply_bounds(bounds: Mapping[int, ColumnBounds], sample: FloatArray, moments: Moments) -> None:
    """Reflect and round the bounded variables of `sample`, (n_variables, n_rows), in place."""
    if bounds:
        ranges = moments.get_ranges()
        value_count = len(bounds) * sample.shape[1]
        map_threads(lambda j: bounds[j].apply(sample[j], ranges[j]), bounds, value_count)


def resolve_bounds(
    bounds: Bounds, round_integers: bool, columns: Mapping[str, Column]
) -> dict[int, ColumnBounds]:
    """Return the bounds of each bounded or rounded numeric predictor, keyed by its index."""
    names = list(columns)
    if bounds is None or (isinstance(bounds, str) and bounds == "observed"):
        bounds = dict.fromkeys(names, "observed") if bounds else {}
    if not isinstance(bounds, Mapping):
        raise ValueError(
            f'bounds must be "observed" or a dict such as {{"age": (18, None)}}; got {bounds!r}.'
        )
    ranges = {str(name): value for name, value in bounds.items()}
    if unknown := ranges.keys() - set(names):
        raise ValueError(
            f"bounds has the keys {format_values(sorted(unknown))}, but only the numeric "
            f"predictors can be bounded: {format_values(names)}."
        )
    resolved = {}
    for index, name in enumerate(names):
        is_rounded = round_integers and is_integer_column(columns[name])
        if is_rounded or name in ranges:
            integer_dtype = columns[name].dtype if is_rounded else None
            resolved[index] = _parse_range(name, ranges.get(name, (None, None)), integer_dtype)
    return resolved


def _parse_range(name: str, value_range: Range, integer_dtype: Dtype | None) -> ColumnBounds:
    if isinstance(value_range, str) and value_range == "observed":
        return ColumnBounds(uses_observed_range=True, integer_dtype=integer_dtype)
    if np.array(value_range, object).shape != (2,):
        raise ValueError(
            f'bounds for {name!r} must be (low, high) or "observed"; got {value_range!r}.'
        )
    low = -np.inf
    if value_range[0] is not None:
        low = check_real(f"The lower bound of {name!r}", value_range[0])
    high = np.inf
    if value_range[1] is not None:
        high = check_real(f"The upper bound of {name!r}", value_range[1], low)
    if low == np.inf or high == -np.inf or (integer_dtype is not None and np.ceil(low) > high):
        raise ValueError(
            f"bounds {value_range!r} leave no possible value for {name!r}. Widen them."
        )
    return ColumnBounds(low=low, high=high, integer_dtype=integer_dtype)


def _get_numpy_integer_dtype(dtype: Dtype) -> np.dtype:
    """Return the NumPy dtype of an integer column: int64 for Python integers."""
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return dtype
    return getattr(dtype, "numpy_dtype", np.dtype(np.int64))


def compute_silverman_bandwidth(n: FloatArray | int, q: int) -> FloatArray | float:
    """Return the optimal bandwidth for `n` standard normal points in `q` dimensions."""
    return (4 / ((q + 2) * n)) ** (1 / (q + 4))


@dataclass(frozen=True)
class NormalKernel:
    """Independent normal noise, scaled to each class's standard deviations."""

    moments: Moments
    bandwidths: FloatArray
    bounds: Mapping[int, ColumnBounds]

    @classmethod
    def fit(
        cls, moments: Moments, hmult: tuple[float, float], bounds: Mapping[int, ColumnBounds]
    ) -> "NormalKernel":
        """Compute a bandwidth for each class and variable."""
        n = np.maximum(moments.n, 2)
        variable_count = moments.n.shape[1]
        std = np.sqrt(moments.sum_of_squares / (n - 1))
        bandwidths = np.array(hmult)[:, None] * compute_silverman_bandwidth(n, variable_count) * std
        return cls(moments=moments, bandwidths=bandwidths, bounds=bounds)

    def draw(self, variables: Variables, indices: SampleIndices, stream: RStream) -> Variables:
        """Copy the source rows, and add noise in R's order: by class, then by variable."""
        sample = np.empty((len(variables), indices.size))
        majority_size = len(indices.majority)
        class_outputs = sample[:, :majority_size], sample[:, majority_size:]
        class_indices = indices.majority, indices.minority

        def generate_tasks() -> Iterator[NoiseTask]:
            for outputs, row_indices, bandwidths in zip(
                class_outputs, class_indices, self.bandwidths.tolist(), strict=True
            ):
                for out, column, bandwidth in zip(outputs, variables, bandwidths, strict=True):
                    values = np.ascontiguousarray(to_numeric_array(column))
                    yield NoiseTask(out, values, row_indices, bandwidth)

        run_noise_tasks(_add_noise, generate_tasks(), stream, sample.size)
        apply_bounds(self.bounds, sample, self.moments)
        return sample


def _add_noise(task: NoiseTask, deviates: FloatArray) -> None:
    """Write `task.out`. `deviates` has the same shape, (n_rows,), and is scaled in place."""
    out, values, row_indices, bandwidth = task
    deviates *= bandwidth
    np.add(values.take(row_indices, mode="wrap"), deviates, out=out)  # "wrap" is the fastest mode
