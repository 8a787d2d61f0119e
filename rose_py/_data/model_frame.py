"""R's model frame: a formula's response and columns, restricted to the usable rows."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from itertools import chain, compress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rose_py._data.frames import find_index_columns, get_column_positions, read_columns, read_vector
from rose_py._data.labels import ClassCounts, count_classes, encode_response, resolve_minority_tie
from rose_py._formula.expressions import evaluate_expression
from rose_py._formula.terms import Formula, check_column_name, read_formula
from rose_py._formula.values import Factor, Logical, is_missing, to_numeric
from rose_py._utils.checks import check_choice, emit_warning, format_values
from rose_py._utils.columns import (
    EncodedColumn,
    encode_levels,
    is_numeric_column,
    mask_missing,
    to_decimal_values,
)
from rose_py._utils.threads import map_threads
from rose_py._utils.typing import BoolArray, Column, FloatArray, Frame, IndexArray, Vector

NaAction = Literal["omit", "fail", "keep"]
Carry = Hashable | Iterable[Hashable]


@dataclass(frozen=True)
class ColumnMapping:
    """A `ColumnSource` that is backed by a dict of columns."""

    columns: dict[str, Column]
    factors: Collection[str] = ()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def get_variable(self, name: str) -> FloatArray | EncodedColumn:
        """Return a column's numeric values, or its codes and levels."""
        values = self.columns[name]
        if name not in self.factors and is_numeric_column(name, values):
            return np.asarray(to_decimal_values(values), dtype=float)
        if isinstance(values, pd.Categorical):  # as in R, an unused level keeps its index
            return EncodedColumn(values.codes.astype(np.intp), pd.Categorical(values.categories))
        return encode_levels(name, values)


def read_response(formula: Formula, columns: dict[str, Column]) -> Column:
    """Evaluate the left side of `formula`, with one value per row."""
    if formula.left.kind == "name":
        return columns[formula.response]
    if formula.left.is_call_to("cbind"):
        raise ValueError(
            f"Only case_control_logit takes counts in cbind(); got {formula.response}. "
            "Pass one row per observation."
        )
    value = evaluate_expression(formula.left, ColumnMapping(columns), {})
    if isinstance(value, Logical):
        return pd.arrays.BooleanArray(value.values == 1, np.isnan(value.values))
    if isinstance(value, Factor):
        return pd.Categorical.from_codes(value.codes, value.levels)
    return to_numeric(value)


def read_counts(
    formula: Formula, columns: dict[str, Column]
) -> tuple[IndexArray, Column, FloatArray]:
    """Expand each row of cbind(cases, controls) into one row per class with a nonzero count.

    Return each new row's source index, class and count.
    """
    arguments = [arg.args[0] if arg.kind == "keyword" else arg for arg in formula.left.args]
    values = [
        evaluate_expression(argument, ColumnMapping(columns), {})
        for argument in arguments
        if argument.get_column_names()
    ]
    if (
        len(arguments) != 2
        or len(values) != 2
        or any(isinstance(value, Factor) for value in values)
    ):
        raise ValueError(f"cbind() takes two columns, cases and controls; got {formula.response}.")
    counts = np.column_stack([to_numeric(value) for value in values])
    is_unknown = np.isnan(counts.sum(axis=1))
    known_counts = counts[~is_unknown]
    is_invalid = (
        (known_counts < 0) | (known_counts > 2**53) | (known_counts != np.rint(known_counts))
    )
    if is_invalid.any():
        raise ValueError(
            f"{formula.response} must hold counts (non-negative integers); "
            f"got {known_counts[is_invalid][0]:g}."
        )
    counts[is_unknown] = 1, 0  # one row with no response, which is then reported as dropped
    row_indices, column_indices = counts.nonzero()
    response = pd.arrays.IntegerArray(1 - column_indices, is_unknown[row_indices])
    return row_indices, response, counts[row_indices, column_indices]


class IncompleteRows(NamedTuple):
    """The rows that have a response but were dropped for a missing predictor."""

    positions: IndexArray  # in the frame
    class_indices: IndexArray
    counts: FloatArray | None


@dataclass(frozen=True)
class ModelFrame:
    """The rows of a frame that a formula can use, with the columns in their original dtypes."""

    formula: Formula
    columns: dict[str, Column]  # the response and the predictors
    row_indices: IndexArray | None  # positions in the frame, or None for all the rows
    is_second_class: BoolArray
    classes: ClassCounts
    dropped_counts: tuple[int, int]  # the number of incomplete rows dropped from each class
    counts: FloatArray | None = None  # the number of observations that each row represents
    incomplete_rows: IncompleteRows | None = None

    def __len__(self) -> int:
        return len(self.is_second_class)

    @property
    def selected_indices(self) -> IndexArray | slice:
        """The indexer that selects these rows from a column of the original frame."""
        return slice(None) if self.row_indices is None else self.row_indices

    def mask_class(self, class_index: int) -> BoolArray:
        """Return the mask of the rows in one class."""
        return self.is_second_class if class_index else ~self.is_second_class

    def get_numeric_predictors(self) -> list[str]:
        """Return the names of the numeric predictors, in the formula's order."""
        return find_numeric_predictors(self.formula, self.columns)


def resolve_formula(
    formula: str, data: Frame, carry: Carry = (), excluded_columns: Collection[str] = ()
) -> tuple[Formula, set[str]]:
    """Return the expanded formula, and the names of all the columns that a sample keeps."""
    names = get_column_positions(data)
    carried = resolve_carried_columns(carry, names)
    excluded = {*carried, *excluded_columns, *find_index_columns(data, names)}
    expanded = read_formula(formula, names, excluded)
    if overlap := carried.intersection(expanded.predictors):
        raise ValueError(
            f"{format_values(sorted(overlap))} is both a predictor and in carry. "
            "Remove it from one of them."
        )
    return expanded, expanded.columns | carried


def resolve_carried_columns(carry: Carry, names: Collection[str]) -> set[str]:
    """Validate `carry`, which is one column name or several, and return the set of names."""
    requested = carry if isinstance(carry, Iterable) and not isinstance(carry, str) else [carry]
    return {check_column_name(str(name), names) for name in requested}


def read_model_frame(
    formula: Formula,
    data: Frame,
    subset: Vector | None = None,
    na_action: NaAction = "omit",
    *,
    is_model_fit: bool = False,
) -> ModelFrame:
    """Apply `subset`, select the formula's columns, and apply `na_action`, as R does."""
    row_indices = None if subset is None else resolve_subset(subset, data, len(data))
    return build_model_frame(
        formula, read_columns(data, formula.columns), row_indices, na_action, is_model_fit
    )


def build_model_frame(
    formula: Formula,
    columns: dict[str, Column],
    row_indices: IndexArray | None,
    na_action: NaAction,
    is_model_fit: bool = False,
) -> ModelFrame:
    """Build the model frame from the rows at `row_indices`, or from all the rows for None."""
    if row_indices is not None:
        columns = _take_rows(columns, row_indices)
    counts = None
    if formula.left.is_call_to("cbind") and is_model_fit:
        source_indices, response, counts = read_counts(formula, columns)
        columns = _take_rows(columns, source_indices)
        row_indices = source_indices if row_indices is None else row_indices[source_indices]
    else:
        response = read_response(formula, columns)
    columns = columns | {formula.response: response}
    codes, labels = encode_response(formula.response, response)
    is_incomplete, columns_with_missing = find_incomplete_rows(
        formula, columns, na_action, is_model_fit
    )
    dropped = 0, 0
    incomplete_rows = None
    if columns_with_missing:
        indices = np.flatnonzero(is_incomplete & (codes >= 0))
        incomplete_rows = IncompleteRows(
            positions=indices if row_indices is None else row_indices[indices],
            class_indices=codes[indices],
            counts=None if counts is None else counts[indices],
        )
        dropped = count_classes(codes[is_incomplete])
        unlabeled_count = int((codes < 0).sum())
        original_classes = ClassCounts(labels, count_classes(codes))
        warn_dropped_rows(original_classes, dropped, unlabeled_count, columns_with_missing)
        complete_indices = np.flatnonzero(~is_incomplete)
        columns = _take_rows(columns, complete_indices)
        row_indices = complete_indices if row_indices is None else row_indices[complete_indices]
        codes = codes[complete_indices]
        counts = None if counts is None else counts[complete_indices]
    classes = ClassCounts(labels, count_classes(codes), resolve_minority_tie(response, labels))
    return ModelFrame(
        formula=formula,
        columns=columns,
        row_indices=row_indices,
        is_second_class=codes == 1,
        classes=classes,
        dropped_counts=dropped,
        counts=counts,
        incomplete_rows=incomplete_rows,
    )


def find_numeric_predictors(formula: Formula, columns: dict[str, Column]) -> list[str]:
    """Return the names of the numeric predictors, in the formula's order."""
    candidates = (name for name in formula.predictors if name not in formula.factors)
    return [name for name in candidates if is_numeric_column(name, columns[name])]


def find_incomplete_rows(
    formula: Formula, columns: dict[str, Column], na_action: NaAction, is_model_fit: bool = False
) -> tuple[BoolArray, list[str]]:
    """Return the mask of the rows to drop, and the columns with missing values.

    The columns are sorted by decreasing number of missing values.
    """
    na_action = check_choice("na_action", na_action, ("omit", "fail", "keep"))
    is_incomplete = np.zeros(len(columns[formula.response]), bool)
    required_names = [formula.response]
    # As in R, a model keeps a row with a missing input if a term such as ifelse() has a value.
    missingness_tests = (
        formula.find_missingness_tests() if is_model_fit and na_action != "keep" else []
    )
    if missingness_tests:
        nodes = chain(formula.variables, formula.offsets)
        other_columns = (node.get_column_names() for node in nodes if node not in missingness_tests)
        required_names += dict.fromkeys(chain(formula.strata, *other_columns))
    elif na_action != "keep":
        required_names += formula.predictors
    has_missing = map_threads(
        lambda name: mask_missing(columns[name]).any(), required_names, len(is_incomplete)
    )
    missing_masks = {
        name: mask_missing(columns[name]) for name in compress(required_names, has_missing)
    }
    for node in missingness_tests:
        has_missing_input = np.any(
            [mask_missing(columns[name]) for name in node.get_column_names()], axis=0
        )
        value = evaluate_expression(node, ColumnMapping(columns, formula.factors), {})
        is_undefined = has_missing_input & is_missing(value)
        if is_undefined.any():
            missing_masks[node.label] = is_undefined
    columns_with_missing = sorted(
        missing_masks, key=lambda name: -np.count_nonzero(missing_masks[name])
    )
    for name in columns_with_missing:
        is_incomplete |= missing_masks[name]
    if columns_with_missing and na_action == "fail":
        raise ValueError(
            f"{is_incomplete.sum():,} rows have missing values, in "
            f"{format_values(columns_with_missing)}. "
            'Impute them, or use na_action="omit" or "keep".'
        )
    return is_incomplete, columns_with_missing


def warn_dropped_rows(
    original_classes: ClassCounts,
    dropped: tuple[int, int],
    unlabeled_count: int,
    columns_with_missing: Iterable[str],
) -> None:
    """Warn with the number of rows dropped from each class. Raise if a class has none left."""
    descriptions = []
    for label, dropped_count, total_count in zip(
        original_classes.labels, dropped, original_classes.counts, strict=True
    ):
        if dropped_count == total_count:
            raise ValueError(
                f"Every row of class {label!r} has a missing value, in "
                f"{format_values(columns_with_missing)}. Impute them, or remove the columns with "
                "the most missing values from the formula."
            )
        descriptions.append(f"{dropped_count:,} of {total_count:,} in class {label!r}")
    if unlabeled_count:
        descriptions.append(f"{unlabeled_count:,} with no response")
    emit_warning(
        f"Dropped rows with missing values in {format_values(columns_with_missing)}: "
        f"{', '.join(descriptions)}."
    )


def resolve_subset(
    subset: Vector, data: Frame | None, row_count: int, name: str = "subset"
) -> IndexArray:
    """Convert a boolean mask, or a list of positions, to row indices."""
    if isinstance(subset, str):
        raise ValueError(f"{name} must be a boolean mask, such as data.eval({subset!r}).")
    values = read_vector(name, subset)
    if (missing_mask := mask_missing(values)).any():
        raise ValueError(
            f"{name} has {missing_mask.sum():,} missing values. Replace them, e.g. with False."
        )
    if np.asarray(values[:1].tolist()).dtype == bool:
        if len(values) != row_count:
            raise ValueError(
                f"{name} has {len(values):,} values for {row_count:,} rows. Pass one value per row."
            )
        return np.flatnonzero(np.asarray(read_vector(name, subset, reference=data), dtype=bool))
    are_integers = values.dtype.kind in "iu" and len(values) > 0
    if not (are_integers and 0 <= values.min() <= values.max() < row_count):
        raise ValueError(
            f"{name} must be a boolean mask, or row positions from 0 to {row_count - 1:,}; "
            f"got {format_values(values[:9].tolist()) or 'nothing'}."
        )
    if len(values) == row_count > 2 and values.max() == 1:
        raise ValueError(f"{name} holds only 0 and 1. If it is a mask, pass subset.astype(bool).")
    return np.array(values, dtype=np.intp)


def _take_rows(columns: dict[str, Column], row_indices: IndexArray) -> dict[str, Column]:
    return {name: values[row_indices] for name, values in columns.items()}
