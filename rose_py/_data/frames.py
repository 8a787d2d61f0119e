"""Reading of pandas, Polars and Arrow frames and vectors, and of per-row parameters."""

import weakref
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from rose_py._formula.terms import check_column_name
from rose_py._utils.checks import format_values, import_optional
from rose_py._utils.columns import (
    check_finite,
    encode_levels,
    factorize_column,
    get_array,
    get_time_kind,
    is_numeric_column,
    mask_missing,
    to_numeric_array,
)
from rose_py._utils.threads import map_threads
from rose_py._utils.typing import Column, FloatArray, Frame, IndexArray, Label, Vector

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

RowArgument: TypeAlias = str | Vector | None  # a column name, or one value per row
Groups: TypeAlias = RowArgument | Literal[False]  # False declares that the rows are independent

_RESAMPLED_ATTR = "rose_py.resampled"
_resampling_methods: dict[int, str] = {}  # keyed by id(frame), for frames that have no attrs
_MAX_BLOCKS = 100  # above this number of blocks, pandas warns that a frame is fragmented
_TYPE_ERROR_HINTS = {
    "str": " The formula comes first, and pandas reads files.",
    "Sample": " Its rows are in .data.",
    "LazyFrame": " Collect it first.",
}


def get_column_positions(data: Frame, parameter: str = "data") -> dict[str, int]:
    """Map each column's name, as text, to its position."""
    if isinstance(data, pd.DataFrame):
        names = list(map(str, data.columns.tolist()))
    elif nw.dependencies.is_polars_dataframe(data):
        names = data.columns
    elif nw.dependencies.is_pyarrow_table(data):
        names = data.column_names
    else:
        type_name = type(data).__name__
        hint = (
            " For Dask, see rose_py.dask."
            if hasattr(data, "dask")
            else _TYPE_ERROR_HINTS.get(type_name, "")
        )
        raise TypeError(
            f"{parameter} must be a pandas or Polars DataFrame or an Arrow table; "
            f"got {type_name}.{hint}"
        )
    positions = {name: position for position, name in enumerate(names)}
    if len(positions) < len(names):
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(
            f"{parameter} has several columns named {format_values(duplicates)}. Rename them."
        )
    return positions


def get_row_index(data: Frame) -> pd.Index:
    """Return a pandas frame's index, or a RangeIndex for other frame types."""
    return data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))


def read_columns(data: Frame, names: Collection[str]) -> dict[str, Column]:
    """Return the arrays of the columns in `names`, in the frame's order."""
    if isinstance(data, pd.DataFrame):
        if len(names) < data.shape[1] / 2:
            return {str(name): get_array(data[name]) for name in data if str(name) in names}
        return {str(name): get_array(series) for name, series in data.items() if str(name) in names}
    import_optional("pyarrow", "polars")
    frame = select_columns(data, names)
    if nw.dependencies.is_polars_dataframe(frame):
        return {series.name: _from_polars(series) for series in frame}
    return dict(zip(frame.column_names, map(_from_arrow, frame.columns), strict=True))


def find_index_columns(data: Frame, columns: Collection[str]) -> set[str]:
    """Return the columns in which an Arrow table, or a copy of one, stores a pandas index."""
    names = {name for name in columns if name.startswith("__index_level_")}
    if nw.dependencies.is_pyarrow_table(data) and data.schema.pandas_metadata:
        index_columns = data.schema.pandas_metadata["index_columns"]
        names |= {name for name in index_columns if isinstance(name, str)}
    return names


def select_columns(data: Frame, names: Collection[str]) -> Frame:
    """Select the columns in `names`, in the frame's order. A pandas frame's index is reset."""
    positions = [position for name, position in get_column_positions(data).items() if name in names]
    selects_all = len(positions) == data.shape[1]
    if nw.dependencies.is_pyarrow_table(data):
        return _cast_view_types(data.select(positions))
    if not isinstance(data, pd.DataFrame):
        if "" in names:
            raise ValueError(
                "The column '' has no name, and may be the row numbers of a CSV file. Drop it, or "
                "rename it."
            )
        return data if selects_all else nw.from_native(data)[:, positions].to_native()
    frame = data.copy(deep=False) if selects_all else data.iloc[:, positions]
    frame.index = pd.RangeIndex(len(frame))
    return frame


def take_rows(data: Frame, row_indices: IndexArray, replacements: Mapping[str, Column]) -> Frame:
    """Copy rows into a frame of the same type, substituting the columns in `replacements`."""
    names = get_column_positions(data)
    copied_names = names.keys() - replacements.keys()
    if not isinstance(data, pd.DataFrame):
        ordered_names = [name for name in names if name in copied_names]
        taken = nw.from_native(data, eager_only=True)[:, ordered_names][row_indices]
        if not replacements:
            return taken.to_native()
        arrow = import_optional("pyarrow", "polars")
        arrays = {
            name: arrow.array(values, from_pandas=bool(mask_missing(values).any()))
            for name, values in replacements.items()
        }
        parts = [taken, nw.from_arrow(arrow.table(arrays), backend=taken.implementation)]
        return nw.concat(parts, how="horizontal")[:, list(names)].to_native()
    if not replacements:
        frame = data.take(row_indices)
        frame.index = pd.RangeIndex(len(row_indices))
        return frame
    originals = read_columns(data, copied_names)
    value_count = len(row_indices) * (len(originals) - 1)
    copies = map_threads(lambda values: values.take(row_indices), originals.values(), value_count)
    columns = dict(zip(originals, copies, strict=True)) | dict(replacements)
    for name, dtype in zip(names, data.dtypes, strict=True):
        if isinstance(dtype, pd.SparseDtype):  # it was read as dense
            columns[name] = pd.arrays.SparseArray(columns[name], fill_value=dtype.fill_value)
    frame = build_frame([columns[name] for name in names], data.columns, len(row_indices))
    frame.attrs = data.attrs
    return frame


def is_frame(X: object) -> bool:
    """Return whether `X` is a data frame rather than an array."""
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def take_array_like_rows(data: Any, row_indices: IndexArray) -> Any:
    """Take rows by position from X or y. A pandas object's index is reset."""
    if is_indexed(data):
        return data.take(row_indices).reset_index(drop=True)
    if is_frame(data):
        return take_rows(select_columns(data, get_column_positions(data)), row_indices, {})
    if hasattr(data, "tocsr"):
        return data[row_indices]
    if not isinstance(data, np.ndarray) and nw.dependencies.is_into_series(data):
        return nw.from_native(data, series_only=True)[row_indices].to_native()
    return np.asarray(data).take(row_indices, axis=0)


def build_frame(columns: list[Column], names: Sequence[Label], row_count: int) -> pd.DataFrame:
    """Build a pandas frame that preserves every column's dtype, including object."""
    arrays = (
        pd.Series(values, dtype=object, copy=False) if values.dtype == object else values
        for values in columns
    )
    frame = pd.DataFrame(
        dict(enumerate(arrays)), pd.RangeIndex(row_count), copy=len(columns) > _MAX_BLOCKS
    )
    frame.columns = names
    return frame


def mark_resampled(frame: Frame, method: str) -> None:
    """Record the sampling method that produced `frame`."""
    if isinstance(frame, pd.DataFrame):
        frame.attrs[_RESAMPLED_ATTR] = method
    else:
        _resampling_methods[id(frame)] = method
        weakref.finalize(frame, _resampling_methods.pop, id(frame), None)


def get_resampling_method(frame: Frame) -> str | None:
    """Return the recorded method, if it repeats or synthesizes rows."""
    return None if is_undersampled(frame) else _get_recorded_method(frame)


def is_undersampled(frame: Frame) -> bool:
    """Return whether `frame` is marked as an under-sample of real rows."""
    return _get_recorded_method(frame) == "under"


def _get_recorded_method(frame: Frame) -> str | None:
    return (
        frame.attrs.get(_RESAMPLED_ATTR)
        if isinstance(frame, pd.DataFrame)
        else _resampling_methods.get(id(frame))
    )


def as_frame(newdata: "Frame | pd.Series | Mapping[Label, object]") -> Frame:
    """Accept a frame, a dict of columns or of one row's values, or one row as a Series."""
    if isinstance(newdata, pd.Series):
        return pd.DataFrame([newdata.to_dict()], index=[newdata.name or 0])
    if not isinstance(newdata, Mapping):
        return newdata
    is_one_row = not any(map(pd.api.types.is_list_like, newdata.values()))
    return pd.DataFrame([dict(newdata)] if is_one_row else dict(newdata))


def _cast_view_types(table: "pa.Table") -> "pa.Table":
    """Cast view types to ordinary strings and binaries, since Arrow's take lacks view support."""
    target_types = {"string_view": "large_string", "binary_view": "large_binary"}
    for position, field in enumerate(table.schema):
        if target_type := target_types.get(str(field.type)):
            table = table.set_column(position, field.name, table[position].cast(target_type))
    return table


def _from_polars(series: "pl.Series") -> Column:
    type_name = series.dtype.base_type().__name__
    if type_name in ("Int128", "UInt128", "Object"):  # Arrow has none of these
        return get_array(pd.Series(series.to_list()))
    values = _from_arrow(series.to_arrow())
    if type_name == "Enum" and not isinstance(values, np.ndarray):
        return values.as_ordered()  # older Polars versions don't export the ordered flag
    # Unlike an Enum, a Categorical lists its levels in order of appearance, so sort them.
    if type_name == "Categorical" and not isinstance(values, np.ndarray):
        return values.reorder_categories(factorize_column(values.categories.to_numpy()).levels)
    return values


def _from_arrow(values: "pa.Array | pa.ChunkedArray") -> Column:
    arrow = import_optional("pyarrow", "polars")
    types = arrow.types
    arrow_type = values.type
    if types.is_floating(arrow_type) or (types.is_integer(arrow_type) and not values.null_count):
        return np.asarray(values)
    if types.is_dictionary(arrow_type):
        combined = values.combine_chunks() if isinstance(values, arrow.ChunkedArray) else values
        codes = combined.indices.cast("int32").fill_null(-1).to_numpy()
        # A dictionary may itself hold nulls or repeated values.
        level_codes, levels = combined.dictionary.to_pandas().factorize()
        codes = np.append(level_codes, -1)[codes]
        return pd.Categorical.from_codes(codes, pd.Index(levels), arrow_type.ordered)
    if isinstance(arrow_type, arrow.BaseExtensionType) or types.is_interval(arrow_type):
        return get_array(values.to_pandas())  # pandas' own intervals and periods
    return pd.arrays.ArrowExtensionArray(values)


def read_vector(name: str, values: Any, reference: Any = None) -> Column:
    """Convert a list, array, Series or single column to an array, aligned to `reference`."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, list | tuple) and np.ndim(values[:1]) == 1:
        return get_array(pd.Series(values))  # NumPy would turn a NaN among strings into "nan"
    if not isinstance(values, np.ndarray | pd.Series | pd.DataFrame):
        if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
            return get_array(pd.Series(values, dtype=values.dtype))
        if nw.dependencies.is_into_series(values):
            frame = nw.from_native(values, series_only=True).alias(name).to_frame()
            return read_columns(frame.to_native(), {name})[name]
        if hasattr(values, "fit") or np.asarray(values).ndim == 0:
            raise ValueError(
                f"{name} must have one value per row; got one {type(values).__name__}."
            )
        values = np.asarray(values)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else np.asarray(values)[:, 0]
    if values.ndim != 1:
        raise ValueError(
            f"{name} must have one value per row, but has shape {values.shape}. Pick one column; "
            "from predict_proba, that of the positive class in the model's classes_."
        )
    if isinstance(values, pd.Series):
        return get_array(align_by_index(name, values, reference))
    return values


def is_indexed(values: Any) -> bool:
    """Return whether `values` is a pandas object, which has an index to align on."""
    return isinstance(values, pd.Series | pd.DataFrame)


def align_by_index(
    name: str, values: Any, reference: Any, is_derived_from_reference: bool = False
) -> Any:
    """Reorder `values` to match the index of `reference`, if both are pandas objects.

    Raise if the indexes differ and can't be aligned unambiguously.
    """
    if not (is_indexed(values) and is_indexed(reference)) or values.index.equals(reference.index):
        return values
    # A default index, as from pd.Series(array), may hold positions rather than the other's labels.
    is_ambiguous = _is_default_index(values.index) or (
        _is_default_index(reference.index) and not is_derived_from_reference
    )
    are_unique = values.index.is_unique and reference.index.is_unique
    if len(values) == len(reference) and are_unique and not is_ambiguous:
        row_indices = values.index.get_indexer(reference.index)
        if (row_indices >= 0).all():
            return values.iloc[row_indices]
    raise ValueError(
        f"The index of {name} doesn't match that of the rows it belongs to. Reindex it to pair "
        "them by label, or use its .to_numpy() to pair them by position."
    )


def _is_default_index(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


@dataclass(frozen=True)
class RowValues:
    """A per-row argument, and the columns that it excludes from a formula's dot."""

    parameter: str
    values: Column | None = None
    columns: tuple[str, ...] = ()

    @classmethod
    def from_argument(cls, argument: str, value: Groups, data: Frame) -> "RowValues":
        """Read `value`, which is a column name in `data` or has one value per row."""
        if value is None or (value is False and argument == "groups"):
            return cls(argument)
        names = get_column_positions(data)
        if isinstance(value, str | int | np.integer):
            name = check_column_name(str(value), names)
            return cls(argument, read_columns(data, {name})[name], (name,))
        values = cls.from_vector(argument, value, len(data), reference=data).values
        # A column passed as a Series, as in groups=data["id"], is also excluded from the dot.
        name = str(getattr(value, "name", None))
        return cls(argument, values, (name,) if name in names else ())

    @classmethod
    def from_vector(
        cls, argument: str, vector: Vector | None, row_count: int, reference: object = None
    ) -> "RowValues":
        """Read a vector that must have `row_count` values."""
        if vector is None:
            return cls(argument)
        values = read_vector(argument, vector, reference)
        if len(values) != row_count:
            raise ValueError(f"{argument} has {len(values):,} values for {row_count:,} rows.")
        return cls(argument, values)

    def select_complete(self, selected_indices: IndexArray | slice) -> Column | None:
        """Return the values of the selected rows. Raise if any is missing."""
        if self.values is None:
            return None
        values = self.values[selected_indices]
        if missing_count := np.count_nonzero(mask_missing(values)):
            column_note = f" ({format_values(self.columns)})" if self.columns else ""
            raise ValueError(
                f"{self.parameter}{column_note} has {missing_count:,} missing values. "
                "Impute them, or drop those rows."
            )
        return values

    def as_groups(self, selected_indices: IndexArray | slice) -> IndexArray | None:
        """Return 0-based group codes, in order of first appearance."""
        values = self.select_complete(selected_indices)
        return None if values is None else pd.factorize(values)[0]

    def as_time(self, selected_indices: IndexArray | slice) -> IndexArray | None:
        """Return the 0-based dense rank of each row's time."""
        if (values := self.select_complete(selected_indices)) is None:
            return None
        is_ordered = isinstance(values, pd.arrays.PeriodArray) or getattr(values, "ordered", False)
        is_numeric = pd.api.types.infer_dtype(values) in ("integer", "floating", "decimal")
        if not (is_ordered or is_numeric or get_time_kind(values)):
            raise ValueError(
                "time must hold dates, numbers or an ordered category; got "
                f"{format_values(values[:3])}, whose order isn't certain. Convert it (see "
                "pandas.to_datetime)."
            )
        if values.dtype == object:  # these would be sorted as text
            return np.unique(values, return_inverse=True)[1]
        return encode_levels("time", values).codes

    def as_weights(self, selected_indices: IndexArray | slice) -> FloatArray | None:
        """Return weights, which must be finite and not negative."""
        if (values := self.select_complete(selected_indices)) is None:
            return None
        if not is_numeric_column(self.parameter, values):
            raise ValueError(
                f"{self.parameter} must hold numbers; got {format_values(values[:3])}."
            )
        weights = np.array(to_numeric_array(values), dtype=float)
        check_finite(self.parameter, weights)
        if weights.min() < 0:
            raise ValueError(f"{self.parameter} can't be negative; got {weights.min():g}.")
        return weights

    def as_counts(self, selected_indices: IndexArray | slice) -> FloatArray | None:
        """Return frequency weights, which must be non-negative integers."""
        counts = self.as_weights(selected_indices)
        if counts is not None and len(non_integers := counts[counts % 1 > 0]):
            raise ValueError(
                f"{self.parameter} must hold counts; got {non_integers[0]:g}. For sampling "
                "weights, use weights=."
            )
        return counts
