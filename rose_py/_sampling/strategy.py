"""The selection of a sample's rows, and the interface of the kernels that smooth them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from rose_py._utils.checks import (
    check_choice,
    check_fraction,
    check_integer,
    check_real,
    check_size,
    emit_warning,
)
from rose_py._utils.typing import BoolArray, Column, FloatArray, IndexArray
from rose_py.stream import RStream

ResamplingMethod = Literal["over", "under", "both"]
ClassIndices = tuple[IndexArray, IndexArray]  # row indices of the majority, then the minority class
# A sequence of numeric columns, or one array of shape (n_variables, n_rows).
Variables: TypeAlias = np.ndarray | Sequence[Column]


class SampleIndices(NamedTuple):
    """The indices of a sample's source rows, by class."""

    majority: IndexArray
    minority: IndexArray
    original_count: int = 0  # the number of leading rows that a kernel must copy unchanged

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.majority) + len(self.minority)

    def concatenate(self) -> IndexArray:
        """Return all the indices, with the majority class first."""
        return np.concatenate([self.majority, self.minority])


class Kernel(Protocol):
    """A fitted kernel."""

    @property
    def bandwidths(self) -> FloatArray:
        """The standard deviation of the noise, of shape (2, n_variables), majority class first."""

    def draw(self, variables: Variables, indices: SampleIndices, stream: RStream) -> Variables:
        """Return each variable's values in the sample, as one array if `variables` is one."""


def split_classes(mask: BoolArray) -> ClassIndices:
    """Return the majority and the minority row indices. In a tie, True is the minority."""
    false_indices = (~mask).nonzero()[0]
    true_indices = mask.nonzero()[0]
    if len(true_indices) <= len(false_indices):
        return false_indices, true_indices
    return true_indices, false_indices


@dataclass(frozen=True)
class SamplingStrategy:
    """A resampling method and its target size."""

    # "add" keeps the original rows and adds minority rows.
    method: ResamplingMethod | Literal["add"]
    N: int | None = None
    p: float = 0.5
    ratio: float | None = None

    @classmethod
    def from_parameters(
        cls, method: ResamplingMethod, N: int | None, p: float | None, ratio: float | None = None
    ) -> "SamplingStrategy":
        """Validate a user's arguments and build a strategy from them."""
        method = check_choice("method", method, ("over", "under", "both"))
        exclusive_options = {"N": None if method == "both" else N, "p": p, "ratio": ratio}
        given = {name: value for name, value in exclusive_options.items() if value is not None}
        if len(given) > 1:
            arguments = ", ".join(f"{name}={value!r}" for name, value in given.items())
            raise ValueError(
                f"method={method!r} accepts only one of {' and '.join(given)}; got {arguments}."
            )
        if p is not None:
            p = check_real("p", p, 0, 1) if method == "both" else check_fraction("p", p)
        return cls(
            method=method,
            N=None if N is None else check_integer("N", N, 1, 10**11),
            p=0.5 if p is None else p,
            ratio=None if ratio is None else check_real("ratio", ratio, 1e-9, 1e9),
        )

    def compute_class_sizes(
        self, n_majority: int, n_minority: int, draw_binomial: Callable[[int, float], int]
    ) -> tuple[int, int]:
        """Return the sample's majority and minority row counts, given those of the data."""
        N = self.N
        p = self.p
        ratio = self.ratio
        n_rows = n_majority + n_minority
        if self.method == "add":
            return self._compute_sizes_for_add(n_majority, n_minority)
        if self.method == "both":
            N = n_rows if N is None else N
            minority_size = draw_binomial(N, p) if ratio is None else round(N / (1 + ratio))
            return N - minority_size, minority_size
        if N is None and ratio is None:
            # R's exact expressions: another order of operations can round differently.
            if self.method == "over":
                if p < n_minority / n_rows:
                    emit_warning(
                        f"p={p} is below the minority prevalence, {n_minority / n_rows:.4g}, so "
                        "over-sampling shrinks the minority class. Increase p."
                    )
                return n_majority, draw_binomial(round(p * n_majority / (1 - p)) + n_majority, p)
            target_size = round((1 - p) * n_minority / p)
            majority_size = draw_binomial(n_minority + target_size, 1 - p)
            if min(majority_size, target_size) > n_majority:
                raise ValueError(
                    "Under-sampling can't lower the minority prevalence from "
                    f"{n_minority / n_rows:.4g} to p={p}. Increase p."
                )
            return min(majority_size, n_majority), n_minority
        if ratio is not None:
            if self.method == "over":
                N = n_majority + round(n_majority / ratio)
            else:
                N = n_minority + round(ratio * n_minority)
        assert N is not None
        requested = f"N={N:,}" if ratio is None else f"ratio={ratio:g}, which implies N={N:,}"
        if self.method == "over":
            if n_rows > N:
                raise ValueError(f"Over-sampling needs N of at least {n_rows:,}; got {requested}.")
            return n_majority, N - n_majority
        if not n_minority <= N <= n_rows:
            raise ValueError(
                f"Under-sampling needs N from {n_minority:,} to {n_rows:,}; got {requested}."
            )
        return N - n_minority, n_minority

    def _compute_sizes_for_add(self, n_majority: int, n_minority: int) -> tuple[int, int]:
        """Return class sizes that keep every minority row and repeat no majority row."""
        N = self.N
        p = self.p
        if N is None:
            return n_majority, max(round(p * n_majority / (1 - p)), n_minority)
        minority_size = round(N * p)
        if minority_size >= n_minority and N - minority_size <= n_majority:
            return N - minority_size, minority_size
        if p * n_majority < (1 - p) * n_minority:
            raise ValueError(
                'kernel="rank" only adds minority rows, so it can\'t lower their prevalence from '
                f"{n_minority / (n_majority + n_minority):.4g} to p={p}. Increase p, or use "
                'kernel="normal".'
            )
        raise ValueError(
            f'kernel="rank" keeps the {n_minority:,} minority rows and generates no majority rows, '
            f"so at p={p} N must be from {math.ceil(n_minority / p):,} to "
            f"{math.floor(n_majority / (1 - p)):,}; got N={N:,}. Change N or p, or use "
            'kernel="normal".'
        )

    def draw_indices(
        self, class_indices: ClassIndices, sizes: tuple[int, int], stream: RStream
    ) -> SampleIndices:
        """Draw `sizes[0]` majority rows, then `sizes[1]` minority rows."""

        def sample_rows(indices: IndexArray, size: int, replace: bool) -> IndexArray:
            return indices.take(stream.sample(len(indices), size, replace)) if size else indices[:0]

        majority, minority = class_indices
        majority_size, minority_size = sizes
        if self.method == "add":
            if majority_size != len(majority):
                majority = np.sort(sample_rows(majority, majority_size, replace=False))
            added = sample_rows(minority, minority_size - len(minority), replace=True)
            return SampleIndices(
                majority=majority,
                minority=np.concatenate([minority, added]),
                original_count=majority_size + len(minority),
            )
        if self.method == "over":
            majority = majority[:majority_size]
        else:
            majority = sample_rows(majority, majority_size, replace=self.method == "both")
        if self.method == "under":
            minority = minority[:minority_size]
        else:
            minority = sample_rows(minority, minority_size, replace=True)
        return SampleIndices(majority=majority, minority=minority)

    def draw(
        self, class_indices: ClassIndices, stream: RStream, column_count: int
    ) -> SampleIndices:
        """Compute the class sizes and draw the rows. `column_count` is for the size limit."""
        advice = "Check N, p and ratio, or use rose_py.dask."

        def draw_binomial(size: int, p: float) -> int:
            check_size("The sample", size, column_count, advice)
            return stream.successes(size, p)

        majority, minority = class_indices
        sizes = self.compute_class_sizes(len(majority), len(minority), draw_binomial)
        check_size("The sample", sum(sizes), column_count, advice)
        return self.draw_indices(class_indices, sizes, stream)
