"""The array representation of a data frame, which models and resampling loops work on."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rose_py._data.frames import build_frame, get_column_positions, read_columns
from rose_py._data.model_frame import ModelFrame
from rose_py._formula.design import DesignSpec
from rose_py._formula.terms import Formula, check_column_name
from rose_py._stored import Serializable
from rose_py._utils.checks import format_values
from rose_py._utils.columns import (
    EncodedColumn,
    append_levels,
    check_finite,
    convert_times,
    decode_categories,
    encode_levels,
    get_time_kind,
    is_numeric_column,
    make_epoch_like,
    to_days,
    to_decimal_values,
    to_labels,
    to_numeric_array,
)
from rose_py._utils.typing import BoolArray, Column, FloatArray, Frame, IndexArray, Label


@dataclass(frozen=True)
class Schema(
    Serializable,
    tag="Schema",
    stored_names={"column_labels": "headings", "decimal_columns": "compared"},
):
    """The metadata that converts a `Dataset` back to the user's columns, and encodes new frames."""

    formula: Formula
    labels: Column  # of the negative and the positive class
    numeric: dict[str, int]  # each numeric predictor's index in `Dataset.numeric_values`
    dtypes: dict[str, str]  # each numeric predictor's original dtype, such as "i8"
    levels: dict[str, Column]  # of the other predictors, in the order of `Dataset.category_codes`
    column_labels: dict[str, Label]  # the original column labels, in the frame's order
    decimal_columns: frozenset[str]  # the columns that are converted by `to_decimal_values`

    def encode(self, data: Frame, allow_new_levels: bool = False) -> "Dataset":
        """Encode new rows. Their response is unknown, so `y` is all False."""
        names = get_column_positions(data, "newdata")
        required_names = {
            check_column_name(name, names, "newdata") for name in self.formula.predictors
        }
        columns = read_columns(data, required_names)
        row_count = len(data)
        for name in self.numeric:
            _check_numeric(name, columns[name])
        numeric_columns = _to_numeric_columns(
            self.decimal_columns, {name: columns[name] for name in self.numeric}
        )
        encoded = {
            name: self.encode_column(name, columns[name], allow_new_levels) for name in self.levels
        }
        return Dataset(
            schema=replace(self, levels={name: column.levels for name, column in encoded.items()}),
            y=np.zeros(row_count, bool),
            numeric_values=_stack_columns(list(numeric_columns.values()), row_count, float),
            category_codes=_stack_columns(
                [column.codes for column in encoded.values()], row_count, np.intp
            ),
            source_indices=np.arange(row_count),
        )

    def list_time_columns(self) -> list[str]:
        """Return the predictors that are dates or durations, and not written as factors."""
        return [
            name
            for name, levels in self.levels.items()
            if name not in self.formula.factors and get_time_kind(levels)
        ]

    def drop_row_values(self) -> "Schema":
        """Return a copy without the dates and matched-set labels, which are row-level data."""
        levels = dict(self.levels)
        levels |= {name: levels[name][:0] for name in self.formula.strata}
        levels |= {name: make_epoch_like(levels[name]) for name in self.list_time_columns()}
        return replace(self, levels=levels)

    def encode_column(
        self, name: str, values: Column, allow_new_levels: bool = False
    ) -> EncodedColumn:
        """Encode new values of a non-numeric predictor.

        Unseen dates are always accepted, and unseen levels only if `allow_new_levels`.
        """
        known_levels = self.levels[name]
        codes, levels = encode_levels(name, values)
        if not len(levels):  # every value is missing
            return EncodedColumn(codes, known_levels)
        levels = decode_categories(levels)
        known_values = decode_categories(known_levels)
        if get_time_kind(known_values):
            levels = convert_times(name, levels, known_values)
        if name not in self.formula.factors and get_time_kind(known_levels):
            return EncodedColumn(codes, levels)
        code_by_level = {level: code for code, level in enumerate(to_labels(known_values))}
        labels = _match_labels(levels, known_values)
        unseen = list(dict.fromkeys(level for level in labels if level not in code_by_level))
        if unseen and not allow_new_levels:
            raise ValueError(
                f"Column {name!r} holds {format_values(unseen)}, which the fit never saw. "
                f"The levels are {format_values(code_by_level)}. Use one of those or, in predict, "
                'pass unknown="nan".'
            )
        if unseen:  # they follow the known levels, and have no column in the design matrix
            code_by_level |= {level: code for code, level in enumerate(unseen, len(known_levels))}
            known_levels = append_levels(known_levels, unseen)
        return EncodedColumn(np.array([*map(code_by_level.get, labels), -1])[codes], known_levels)


@dataclass(frozen=True, eq=False)
class Dataset(
    Serializable,
    tag="Cases",
    stored_names={"numeric_values": "numbers", "category_codes": "codes", "source_indices": "rows"},
):
    """Original or resampled rows, as arrays.

    `numeric_values` and `category_codes` have shape (n_predictors, n_rows), for the numeric and the
    other predictors respectively. The remaining arrays have shape (n_rows,).
    """

    schema: Schema
    y: BoolArray
    numeric_values: FloatArray
    category_codes: IndexArray
    source_indices: IndexArray  # the row of the model frame that each row came from
    weights: FloatArray | None = None
    groups: IndexArray | None = None  # each row's 0-based group code
    time: IndexArray | None = None  # the rank of each row's time

    @classmethod
    def from_frame(cls, model_frame: ModelFrame, positive: int, data: Frame) -> "Dataset":
        """Convert a model frame of `data` to arrays. `y` is true for the class index `positive`."""
        formula = model_frame.formula
        row_count = len(model_frame)
        decimal_columns = formula.find_decimal_columns()
        columns = model_frame.columns
        numeric_columns = _to_numeric_columns(
            decimal_columns, {name: columns[name] for name in model_frame.get_numeric_predictors()}
        )
        other_names = [name for name in formula.predictors if name not in numeric_columns]
        encoded = {name: encode_levels(name, columns[name]) for name in other_names}
        y = model_frame.mask_class(positive)
        frame_labels = (
            data.columns if isinstance(data, pd.DataFrame) else get_column_positions(data)
        )
        column_labels = {str(name): name for name in frame_labels if str(name) in columns}
        column_labels.setdefault(formula.response, formula.response)
        schema = Schema(
            formula=formula,
            labels=columns[formula.response].take([y.argmin(), y.argmax()]),
            numeric={name: index for index, name in enumerate(numeric_columns)},
            dtypes={
                name: _get_dtype_code(columns[name], name in decimal_columns)
                for name in numeric_columns
            },
            levels={name: column.levels for name, column in encoded.items()},
            column_labels=column_labels,
            decimal_columns=decimal_columns,
        )
        return cls(
            schema=schema,
            y=y,
            numeric_values=_stack_columns(list(numeric_columns.values()), row_count, float),
            category_codes=_stack_columns(
                [column.codes for column in encoded.values()], row_count, np.intp
            ),
            source_indices=np.arange(row_count),
        )

    def __len__(self) -> int:
        return len(self.y)

    @property
    def prevalence(self) -> float:
        """The fraction of rows in the positive class, weighted if there are weights."""
        return compute_prevalence(self.y, self.weights)

    def take(
        self, indices: IndexArray | None, numeric_values: FloatArray | None = None
    ) -> "Dataset":
        """Select the rows at `indices` (all if None), optionally with new numeric values."""
        if indices is None:
            return self

        def take_optional(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values.take(indices)

        if numeric_values is None:
            numeric_values = self.numeric_values.take(indices, axis=1)
        return Dataset(
            schema=self.schema,
            y=self.y.take(indices),
            numeric_values=numeric_values,
            category_codes=self.category_codes.take(indices, axis=1),
            source_indices=self.source_indices.take(indices),
            weights=take_optional(self.weights),
            groups=take_optional(self.groups),
            time=take_optional(self.time),
        )

    def get_variable(self, name: str) -> FloatArray | EncodedColumn:
        """Return a predictor's numeric values, or its codes and levels."""
        schema = self.schema
        if name in schema.numeric:
            return self.numeric_values[schema.numeric[name]]
        return self.get_encoded_column(name)

    def get_encoded_column(self, name: str) -> EncodedColumn:
        """Return the codes and levels of a predictor that isn't numeric."""
        levels = self.schema.levels
        return EncodedColumn(self.category_codes[list(levels).index(name)], levels[name])

    def iter_columns(self) -> Iterator[np.ndarray]:
        """Yield the values of each numeric predictor, and then the codes of each other one."""
        yield from self.numeric_values
        yield from self.category_codes

    @cached_property
    def missing_masks(self) -> dict[str, BoolArray]:
        """The mask of missing values of each predictor that has any."""
        masks: dict[str, BoolArray] = {}
        for names, is_missing in (
            (list(self.schema.numeric), np.isnan(self.numeric_values)),
            (list(self.schema.levels), self.category_codes < 0),
        ):
            masks |= {names[i]: is_missing[i] for i in np.flatnonzero(is_missing.any(axis=1))}
        return masks

    def assign_level(self, name: str, mask: BoolArray, label: Label) -> "Dataset":
        """Return a copy in which the predictor `name` is `label` in the rows of `mask`."""
        levels = self.schema.levels[name]
        labels = to_labels(levels)
        if label not in labels:
            levels = append_levels(levels, [label])
            labels.append(label)
        codes = self.category_codes.copy()
        codes[list(self.schema.levels).index(name), mask] = labels.index(label)
        schema = replace(self.schema, levels=self.schema.levels | {name: levels})
        return replace(self, schema=schema, category_codes=codes)

    def reset_coding(self) -> "Dataset":
        """Recode rows, levels, groups and times as if these rows had been the whole table."""
        codes = self.category_codes.copy()
        levels = dict(self.schema.levels)
        for column_codes, name in zip(codes, levels, strict=True):
            is_present = np.bincount(column_codes + 1, minlength=len(levels[name]) + 1)[1:] > 0
            if not is_present.all():
                levels[name] = levels[name][is_present]
                column_codes[:] = np.append(is_present.cumsum() - 1, -1)[column_codes]
        return replace(
            self,
            schema=replace(self.schema, levels=levels),
            category_codes=codes,
            source_indices=np.arange(len(self)),
            groups=None if self.groups is None else pd.factorize(self.groups)[0],
            time=None if self.time is None else np.unique(self.time, return_inverse=True)[1],
        )

    def build_matrix(self, design: DesignSpec, strict: bool = True) -> FloatArray:
        """Return the design matrix. Do not modify it: it may be `numeric_values` itself."""
        if design.untransformed_columns == list(self.schema.numeric):
            return self.numeric_values
        return design.build_matrix(self, strict)

    def to_frame(self, response: bool = False) -> pd.DataFrame:
        """Rebuild a data frame, with the user's own names, labels and column order."""
        schema = self.schema
        columns = {}
        for name in schema.formula.predictors:
            values = self.get_variable(name)
            if isinstance(values, EncodedColumn):
                columns[name] = pd.api.extensions.take(values.levels, values.codes, allow_fill=True)
            else:
                columns[name] = cast_if_lossless(values, schema.dtypes.get(name, "f8"))
        if response:
            columns[schema.formula.response] = schema.labels.take(self.y.astype(np.intp))
        names = [name for name in schema.column_labels if name in columns]
        column_labels = [schema.column_labels[name] for name in names]
        return build_frame([columns[name] for name in names], column_labels, len(self))


def compute_prevalence(y: BoolArray, weights: FloatArray | None) -> float:
    """Return the positive class's fraction of the rows, or of their weight."""
    if weights is None:
        return int(np.count_nonzero(y)) / len(y)
    return float(weights[y].sum() / weights.sum())


def _match_labels(levels: Column, known_levels: Column) -> list[Label]:
    """Return the labels of `levels`, each replaced by a known one that is written the same.

    A file reader infers types from the rows that it sees, so "1" is 1 in a batch of digits.
    """
    labels = to_labels(levels)
    known_labels = to_labels(known_levels)
    known_set = set(known_labels)
    if known_set.issuperset(labels):
        return labels
    label_by_text = dict(zip(_format_levels(known_levels), known_labels, strict=True))
    return [
        label if label in known_set else label_by_text.get(text, label)
        for label, text in zip(labels, _format_levels(levels), strict=True)
    ]


def _format_levels(levels: Column) -> list[str]:
    """Format each level, alike in any precision or date type, and without a final ".0"."""
    if get_time_kind(levels):
        return list(map(str, to_days(levels).tolist()))
    if levels.dtype.kind == "f":
        return [str(value).removesuffix(".0") for value in to_decimal_values(levels).tolist()]
    return list(map(str, to_labels(levels)))


def _stack_columns(columns: list[np.ndarray], row_count: int, dtype: type) -> np.ndarray:
    """Stack `columns` into shape (n_columns, n_rows), even if there are none."""
    return np.array(columns, dtype=dtype).reshape(len(columns), row_count)


def _get_dtype_code(values: Column, is_widened: bool) -> str:
    """Return the NumPy dtype code, such as "i8", that `Dataset.to_frame` restores."""
    dtype = getattr(values.dtype, "numpy_dtype", values.dtype)
    return dtype.str[1:] if dtype.kind in ("iu" if is_widened else "iuf") else "f8"


def cast_if_lossless(values: FloatArray, dtype: str) -> np.ndarray:
    """Return a copy cast to `dtype`, unless that would lose missing values or fractional parts."""
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype)
    return cast if cast.dtype.kind == "f" or (cast == values).all() else values.copy()


def _to_numeric_columns(
    decimal_columns: Collection[str], columns: dict[str, Column]
) -> dict[str, np.ndarray]:
    arrays = {}
    for name, values in columns.items():
        convert = to_decimal_values if name in decimal_columns else to_numeric_array
        arrays[name] = convert(values)
        check_finite(name, arrays[name])
    return arrays


def _check_numeric(name: str, values: Column) -> None:
    if not is_numeric_column(name, values) and not pd.isna(values).all():
        raise ValueError(f"Column {name!r} held numbers in the fit, but is now {values.dtype}.")
