"""The value types of formula expressions. NaN, or a code of -1, represents R's NA."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd

from rose_py._utils.columns import (
    EncodedColumn,
    factorize_column,
    get_time_kind,
    to_days,
    to_labels,
)
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray, Label


class ColumnSource(Protocol):
    """The interface through which expressions look up columns."""

    def __len__(self) -> int: ...

    def get_variable(self, name: str) -> FloatArray | EncodedColumn:
        """Return a column's numeric values, or its codes and levels."""


class LabelError(TypeError):
    """A label was used as a number."""


@dataclass(frozen=True)
class Logical:
    """True, false or missing, as 1, 0 or NaN."""

    values: FloatArray


@dataclass(frozen=True)
class Factor:
    """Categorical values, as indices into `levels`, and their contrast settings."""

    codes: IndexArray
    levels: list[Label]
    contrast: str = "treatment"
    reference: Label | None = None  # of treatment contrasts, if not the first level
    unseen_level_count: int = 0  # the number of trailing levels that training didn't see
    max_contrasts: int | None = None  # R's how.many

    def recode(self, levels: list[Label]) -> IndexArray:
        """Return each row's index into `levels`, or -1 if its label is missing or unknown."""
        if levels == self.levels:
            return self.codes
        code_by_level = {level: code for code, level in enumerate(levels)}
        new_codes = [code_by_level.get(level, -1) for level in self.levels]
        return np.array([*new_codes, -1])[self.codes]


@dataclass(frozen=True)
class Basis:
    """A basis expansion of one column, such as a spline, of shape (n_columns, n_rows)."""

    values: FloatArray


Value: TypeAlias = FloatArray | Logical | Factor | Basis


def to_value(variable: FloatArray | EncodedColumn) -> Value:
    """Convert a column to an expression value: booleans to 0 and 1, and dates to days."""
    if not isinstance(variable, EncodedColumn):
        return variable
    codes, levels = variable
    if get_time_kind(levels):
        return np.append(to_days(levels), np.nan)[codes]
    labels = to_labels(levels)
    kind = pd.api.types.infer_dtype(labels)
    # A categorical is never numeric: R would use its codes, while most users mean its labels.
    if isinstance(levels, pd.Categorical) or kind not in ("integer", "floating", "boolean"):
        return Factor(codes, labels)
    values = np.array([*labels, np.nan], dtype=float)[codes]
    return Logical(values) if kind == "boolean" else values


def to_numeric(value: Value) -> FloatArray:
    """Convert `value` to a float array. Raise LabelError for a factor."""
    if isinstance(value, Factor):
        raise LabelError
    if isinstance(value, Basis) and len(value.values) > 1:
        raise ValueError("a basis of several columns must be a term by itself")
    return value.values.reshape(-1) if isinstance(value, Logical | Basis) else value


def as_factor(value: Value) -> Factor:
    """Convert `value` to a factor."""
    if isinstance(value, Factor):
        return value
    if isinstance(value, Logical):
        codes = np.where(np.isnan(value.values), -1, value.values).astype(np.intp)
        return Factor(codes, [False, True])
    values = np.ravel(to_numeric(value))
    codes, levels = factorize_column(np.where(np.isfinite(values), values, np.nan))
    return Factor(codes, to_labels(levels))


def make_logical(is_true: BoolArray, is_unknown: BoolArray) -> Logical:
    """Build a `Logical` that is NA where `is_unknown`, and `is_true` elsewhere."""
    return Logical(np.where(is_unknown, np.nan, is_true))


def is_missing(value: Value) -> BoolArray:
    """Return the mask of missing values."""
    if isinstance(value, Factor):
        return value.codes < 0
    return np.isnan(value.values[0] if isinstance(value, Basis) else to_numeric(value))


def count_rows(value: Value) -> int:
    """Return the number of rows in `value`."""
    if isinstance(value, Factor):
        return len(value.codes)
    return (value if isinstance(value, np.ndarray) else value.values).shape[-1]
