"""ROSE's options, validated once and then applied to any number of sets of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

import numpy as np

from rose_py._data.labels import ClassCounts
from rose_py._sampling.normal_kernel import (
    Bounds,
    ColumnBounds,
    NormalKernel,
    compute_class_moments,
    resolve_bounds,
)
from rose_py._sampling.rank_kernel import RankKernel, sample_systematic
from rose_py._sampling.strategy import (
    ClassIndices,
    Kernel,
    SampleIndices,
    SamplingStrategy,
    Variables,
)
from rose_py._utils.checks import (
    check_choice,
    check_fraction,
    check_real,
    emit_warning,
    format_values,
)
from rose_py._utils.columns import check_finite, to_numeric_array
from rose_py._utils.threads import run_concurrently
from rose_py._utils.typing import Column
from rose_py.stream import RStream

KernelName = Literal["normal", "rank"]
_MAX_BANDWIDTH_RATIO = 3  # between the classes; a tree can detect more around a frequent value


@dataclass(frozen=True)
class RoseOptions:
    """The options of `ROSE` that determine the sample, not yet validated."""

    N: int | None = None
    p: float = 0.5
    hmult_majo: float = 1.0
    hmult_mino: float = 1.0
    bounds: Bounds = None
    round_integers: bool = False
    kernel: KernelName = "normal"

    @property
    def kernel_name(self) -> KernelName:
        """The validated kernel name."""
        return check_choice("kernel", self.kernel, ("normal", "rank"))

    @property
    def hmult(self) -> tuple[float, float]:
        """The validated bandwidth multipliers of the majority and the minority class."""
        return (
            check_real("hmult_majo", self.hmult_majo, 0, 1e6),
            check_real("hmult_mino", self.hmult_mino, 0, 1e6),
        )

    def build_resampler(self, columns: Mapping[str, Column]) -> "Resampler":
        """Validate the options against the numeric predictors `columns`, and build a resampler."""
        hmult = self.hmult
        bounds = resolve_bounds(self.bounds, self.round_integers, columns)
        strategy = SamplingStrategy.from_parameters("both", self.N, self.p)
        names = list(columns)
        if self.kernel_name == "normal":
            return Resampler(
                kernel="normal", names=names, strategy=strategy, hmult=hmult, bounds=bounds
            )
        if hmult[0] != 1:
            raise ValueError(
                f'hmult_majo={self.hmult_majo!r} can\'t be used with kernel="rank", which never '
                'smooths the majority class. For R\'s kernel, pass kernel="normal".'
            )
        # The rank kernel already satisfies bounds="observed" and round_integers=True.
        ranges = self.bounds.values() if isinstance(self.bounds, Mapping) else ()
        if any(value_range != "observed" for value_range in ranges):
            raise ValueError(
                f'bounds={self.bounds!r} can\'t be used with kernel="rank", which generates only '
                'observed values. For R\'s kernel, pass kernel="normal".'
            )
        strategy = SamplingStrategy(method="add", N=strategy.N, p=check_fraction("p", self.p))
        return Resampler(kernel="rank", names=names, strategy=strategy, hmult=hmult, bounds={})


OPTION_NAMES = tuple(field.name for field in fields(RoseOptions))


class HasRoseOptions:
    """A mixin for a sampler that has ROSE's options as attributes."""

    def get_rose_options(self) -> RoseOptions:
        """Return the attributes as `RoseOptions`."""
        return RoseOptions(**{name: getattr(self, name) for name in OPTION_NAMES})


@dataclass(frozen=True)
class Resampler:
    """A strategy that draws rows, and the settings of the kernel that smooths their values."""

    kernel: KernelName
    names: Sequence[str]
    strategy: SamplingStrategy
    hmult: tuple[float, float]
    bounds: Mapping[int, ColumnBounds]

    @property
    def rounded_columns(self) -> set[str]:
        """The variables that are rounded to integers."""
        return {
            self.names[j] for j, bounds in self.bounds.items() if bounds.integer_dtype is not None
        }

    @property
    def smoothed_columns(self) -> set[str]:
        """The variables whose values in a sample never equal those in the data."""
        adds_noise = self.kernel == "normal" and any(self.hmult)
        return set(self.names) - self.rounded_columns if adds_noise else set()

    def count_random_words(self, indices: SampleIndices) -> int:
        """Count the random words that the kernel consumes from the stream."""
        return 1 if self.kernel == "rank" else 2 * indices.size * len(self.names)

    def fit(self, variables: Variables, class_indices: ClassIndices) -> Kernel:
        """Fit the kernel."""
        if self.kernel == "rank":
            for name, column in zip(self.names, variables, strict=True):
                check_finite(name, to_numeric_array(column))
            return RankKernel.fit(variables, class_indices, self.hmult[1])
        moments = compute_class_moments(self.names, variables, class_indices)
        return NormalKernel.fit(moments, self.hmult, self.bounds)

    def resample(
        self,
        variables: Variables,
        class_indices: ClassIndices,
        stream: RStream,
        column_count: int,
        kernel: Kernel | None = None,
    ) -> "SmoothedSample":
        """Draw rows and smooth their `variables`, for a sample of `column_count` columns.

        A `kernel` that was fitted to the same rows is reused.
        """
        indices, fitted_kernel = run_concurrently(
            lambda: self.strategy.draw(class_indices, stream, column_count),
            lambda: kernel or self.fit(variables, class_indices),
            sum(map(len, class_indices)),
        )
        values = fitted_kernel.draw(variables, indices, stream)
        return SmoothedSample(indices=indices, resampler=self, kernel=fitted_kernel, values=values)

    def to_named_columns(self, sample: Variables) -> dict[str, Column]:
        """Key a kernel's output by column name, and restore the dtypes of rounded integers."""
        columns = dict(zip(self.names, sample, strict=True))
        for j, bounds in self.bounds.items():
            columns[self.names[j]] = bounds.restore_dtype(sample[j])
        return columns


class SmoothedSample(NamedTuple):
    """A ROSE sample, before its conversion to a frame."""

    indices: SampleIndices
    resampler: Resampler
    kernel: Kernel
    values: Variables


def check_class_sizes(classes: ClassCounts) -> None:
    """Raise if a class is too small to have a standard deviation."""
    if min(classes.counts) < 2:
        raise ValueError(
            "ROSE needs two rows of each class to estimate its variance, but class "
            f"{classes.labels[classes.minority_index]!r} has {min(classes.counts)}. "
            "Add rows, or use ovun_sample."
        )


def warn_bandwidth_mismatch(
    resampler: Resampler, kernel: Kernel | None, variables: Variables | None
) -> None:
    """Warn of unequal bandwidths in columns that are constant in a class or mostly one value."""
    if not isinstance(kernel, NormalKernel):
        return
    bandwidths = kernel.bandwidths
    is_mismatched = bandwidths.max(axis=0) > _MAX_BANDWIDTH_RATIO * bandwidths.min(axis=0)
    is_constant = (kernel.moments.sum_of_squares == 0).any(axis=0)
    names = [
        resampler.names[j]
        for j in np.flatnonzero(is_mismatched).tolist()
        if is_constant[j] or (variables is not None and _is_mostly_one_value(variables[j]))
    ]
    if names:
        # Users filter on the first three words.
        emit_warning(
            f"ROSE's noise gives one class over {_MAX_BANDWIDTH_RATIO} times the other's bandwidth "
            f"in {format_values(names)}. A tree or other flexible learner can separate the classes "
            "by the noise alone, and then fails on real rows. For such a learner, use "
            'kernel="rank".'
        )


def _is_mostly_one_value(column: Column) -> bool:
    """Return whether the mode makes up over half of a subsample's non-missing values."""
    values = to_numeric_array(column.take(sample_systematic(np.arange(len(column)), 1000)))
    _, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return bool(2 * counts.max(initial=0) > counts.sum())
