"""Column type inference, missing values, and the encoding of factor levels."""

import datetime as dt
import re
import unicodedata
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from rose_py._utils.checks import is_number
from rose_py._utils.typing import BoolArray, Column, FloatArray, IndexArray, Label

MAX_MAGNITUDE = 1e140  # above this, a sum of squares can overflow
MISSING_LEVEL = "(missing)"  # the label of missing values, where they need one
_NUMBER_AS_TEXT = re.compile(
    r"\s*+[-+−(<>]?[$€£]?\s*+[-+]?[.,]?\d[\d\s.,'’]*+([eE][-+]?\d++)?\s*+[%€$£)]?\s*"
)
_DATE_AS_TEXT = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\w{1,3}[-/]\d{2,4}\b")
_ACCENTS = re.compile("[\u0300-\u036f]")
# In Unicode's collation, which R follows, these symbols sort before the digits, in this order.
_SYMBOLS = " _-–—,;:!?.'’\"()[]{}@*/\\&#%`^°+±<=>|~−≤≥$£€"
_COLLATION_TABLE = str.maketrans(
    {symbol: chr(rank) for rank, symbol in enumerate(_SYMBOLS)}
    | {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i"}
)


class EncodedColumn(NamedTuple):
    """A column's distinct values, and each row's index into them (-1 for a missing value)."""

    codes: IndexArray
    levels: Column


def get_array(series: pd.Series) -> Column:
    """Return the array that backs `series`, without a copy. Sparse data is made dense."""
    is_numpy_or_sparse = isinstance(series.dtype, np.dtype | pd.SparseDtype)
    return series.to_numpy() if is_numpy_or_sparse else series.array


def mask_missing(values: Column) -> BoolArray:
    """Return the mask of missing values. Nullable and Arrow floats can hold NaN as well as NA."""
    if values.dtype.kind == "f":
        return np.isnan(to_numeric_array(values))
    return np.asarray(pd.isna(values))


def is_numeric_column(name: str, values: Column) -> bool:
    """Return whether a column is numeric. Raise if it holds numbers as text."""
    if values.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers. Split it into two real columns.")
    if values.dtype.kind in "iufbmM":
        return values.dtype.kind in "iuf"
    if pd.api.types.is_numeric_dtype(values.dtype):  # Arrow's decimals
        return True
    if not pd.api.types.is_string_dtype(values.dtype):
        return False
    distinct = _sample_distinct_values(values)
    if distinct and all(map(is_number, distinct)):
        distinct = [value for value in values[~mask_missing(values)] if not is_number(value)]
        if not distinct:
            return True
    elif not _are_mostly_numbers(distinct):
        return False
    texts = [value for value in distinct if not is_number(value)]
    irregular_texts = [text for text in texts if not re.fullmatch(r"-?\d+\.?\d*", str(text))]
    example = (irregular_texts or texts)[0]
    raise ValueError(
        f"Column {name!r} holds numbers as text, such as {example!r}. Convert it to "
        "a numeric dtype, or set the file reader's missing-value markers and decimal separator. "
        f"If the values are labels, use a categorical dtype or write factor({quote_name(name)})."
    )


def is_factor_in_r(values: Column) -> bool:
    """Return whether a column is categorical or text, rather than numbers, booleans or dates."""
    if isinstance(values, pd.Categorical):
        return True
    return values.dtype.kind in "OUS" and pd.api.types.infer_dtype(values) in ("string", "mixed")


def is_integer_column(values: Column) -> bool:
    """Return whether a column has an integer dtype, or holds only integer objects."""
    return values.dtype.kind in "iu" or pd.api.types.infer_dtype(values) == "integer"


def get_time_kind(values: Column) -> str | None:
    """Return "M" for dates and "m" for durations, as NumPy does, even if they are objects."""
    if values.dtype == object:
        kinds = {"date": "M", "datetime": "M", "timedelta": "m"}
        return kinds.get(pd.api.types.infer_dtype(values))
    return values.dtype.kind if values.dtype.kind in "mM" else None


def is_time_column(name: str, levels: Column) -> bool:
    """Return whether `levels` are dates or durations. Raise if they are dates as text."""
    if pd.api.types.is_string_dtype(levels.dtype):
        dates = [text for text in levels if isinstance(text, str) and _DATE_AS_TEXT.match(text)]
        if 2 * len(dates) > len(levels):
            raise ValueError(
                f"Column {name!r} holds dates as text, such as {dates[0]!r}. Convert it (see "
                f"pandas.to_datetime), or write factor({quote_name(name)}) if they are labels."
            )
    return get_time_kind(levels) is not None


def to_numeric_array(values: Column) -> np.ndarray:
    """Convert to a NumPy array, with NaN for missing values. A numeric ndarray is not copied."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iufb":
        return values
    return pd.Series(values, dtype=values.dtype, copy=False).to_numpy(float, na_value=np.nan)


def to_decimal_values(values: Column) -> np.ndarray:
    """Convert to a NumPy array, widening float32 values through their decimal representation.

    This is for comparisons with constants: after a plain cast, a float32 5.7 is below 5.7.
    """
    if getattr(values.dtype, "numpy_dtype", values.dtype) != np.float32:
        return to_numeric_array(values)
    distinct, inverse = np.unique(to_numeric_array(values).astype(np.float32), return_inverse=True)
    return distinct.astype(str).astype(float)[inverse]


def check_finite(name: str, values: np.ndarray) -> None:
    """Raise if `values` has an infinite value, or one that exceeds `MAX_MAGNITUDE`."""
    if values.dtype.kind == "f" and len(values):
        for extreme in np.fmin.reduce(values), np.fmax.reduce(values):
            if abs(float(extreme)) > MAX_MAGNITUDE:
                raise ValueError(
                    f"Column {name!r} holds {extreme}, which is infinite or too large (the limit "
                    f"is {MAX_MAGNITUDE:g}). Clip such values, or replace them with NaN."
                )


def factorize_column(values: Column) -> EncodedColumn:
    """Return the codes (-1 for a missing value) and the observed levels, in the column's dtype.

    A categorical keeps its order. Text sorts as in R under an English locale, where letter case
    only breaks ties.
    """
    if values.dtype.kind == "f" and not isinstance(values, np.ndarray):
        values = to_numeric_array(values)
    codes, levels = pd.factorize(values, size_hint=64)
    if levels.dtype.kind in "OUS" and not isinstance(levels, pd.Categorical):
        keys = [_make_collation_key(level) for level in levels.tolist()]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)
    else:
        order = levels.argsort()
    if (order[1:] < order[:-1]).any():
        codes = np.append(order.argsort(), -1)[codes]
    return EncodedColumn(codes, levels.take(order))


def encode_levels(name: str, values: Column) -> EncodedColumn:
    """Factorize a column. Raise ValueError if its values are unhashable or unsortable."""
    try:
        return factorize_column(values)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(
            f"Column {name!r} holds lists or other values ({values.dtype}) that can't be levels. "
            "Convert it to scalar columns, or remove it from the formula."
        ) from error


def to_labels(levels: Column) -> list[Label]:
    """Convert `levels` to a list of Python scalars."""
    if levels.dtype.kind in "mM":  # Python has no scalar for nanoseconds
        return list(levels)
    labels = levels.tolist()
    return [label.item() if isinstance(label, np.number | np.bool_) else label for label in labels]


def append_levels(levels: Column, labels: list[Label]) -> Column:
    """Return `levels` followed by `labels`. A categorical keeps the order of its categories."""
    combined = [*to_labels(levels), *labels]
    if get_time_kind(levels):
        return _combine_times(combined, levels)
    if not isinstance(levels, pd.Categorical):
        return get_array(pd.Series(combined))
    new_categories = [label for label in labels if label not in levels.categories]
    return pd.Categorical(combined, dtype=levels.add_categories(new_categories).dtype)


def _combine_times(labels: list[Label], reference: Column) -> Column:
    """Return `labels` in the dtype of `reference` or, if one doesn't fit it, as objects."""
    # Unlike NumPy's scalars, pandas' can share a column with Python's dates and durations.
    converters = {np.datetime64: pd.Timestamp, np.timedelta64: pd.Timedelta}
    times = np.array(
        [converters[type(x)](x) if type(x) in converters else x for x in labels], object
    )
    if get_time_kind(times):
        converted = convert_times("", times, reference)
        if converted.dtype == reference.dtype:
            return converted
    return np.array(labels, object)


def decode_categories(levels: Column) -> Column:
    """Return a categorical's values in the dtype of its categories, and other columns unchanged."""
    if not isinstance(levels, pd.Categorical):
        return levels
    return get_array(pd.Series(levels.categories.take(levels.codes)))


def convert_times(name: str, levels: Column, reference: Column) -> Column:
    """Convert dates or durations to the time zone of `reference` and, if exact, to its type."""
    kind = get_time_kind(reference)
    if get_time_kind(levels) != kind:
        raise ValueError(f"Column {name!r} held dates or durations, but is now {levels.dtype}.")
    if not len(reference) or (levels.dtype == reference.dtype and levels.dtype != object):
        return levels
    first = reference[0]
    times = pd.Series(_to_naive_times(levels))
    if kind == "M":
        time_zone = getattr(first, "tzinfo", None)
        if (getattr(levels[0], "tzinfo", None) is None) != (time_zone is None):
            raise ValueError(
                f"Column {name!r} had {'a' if time_zone else 'no'} time zone in the fit, but now "
                f"holds {levels[0]}. Add or remove the time zone (see pandas' tz_localize)."
            )
        if time_zone is not None:
            times = times.dt.tz_localize("UTC").dt.tz_convert(time_zone)
    with suppress(ValueError, OverflowError):  # a time is out of the type's range, or too precise
        converted = times.dt.date if type(first) is dt.date else times
        converted = get_array(converted.astype(reference.dtype))
        if np.array_equal(to_days(converted), to_days(levels)):
            return converted
    return get_array(times)


def make_epoch_like(levels: Column) -> Column:
    """Return the date or duration 0, in the type and time zone of `levels`, unless it is empty."""
    if not len(levels):
        return levels
    epoch = pd.Timedelta(0)
    if get_time_kind(levels) == "M":
        epoch = pd.Timestamp(0, tz=getattr(levels[0], "tzinfo", None))
    return convert_times("", np.array([epoch], object), levels)


def to_days(levels: Column) -> FloatArray:
    """Convert durations to days, and dates to days since 1970, as R does."""
    return _to_naive_times(levels).astype(float) / 86_400e6


def _to_naive_times(levels: Column) -> np.ndarray:
    """Convert dates or durations to NumPy's. A time with a time zone is converted to UTC."""
    kind = get_time_kind(levels)
    times = np.asarray(levels)
    if times.dtype == object:
        scalar_type = pd.Timestamp if kind == "M" else pd.Timedelta
        times = np.array([scalar_type(time).asm8.astype(f"{kind}8[us]") for time in times])
    # Microsecond resolution can represent the year 9999, which overflows in nanoseconds.
    return times.astype(f"{kind}8[us]")


def _make_collation_key(level: object) -> tuple[float, str, str, str]:
    """Order numbers first, then text by its letters, then by its accents, then by its case."""
    text = unicodedata.normalize("NFKD", str(level))
    letters = _ACCENTS.sub("", text.casefold()).translate(_COLLATION_TABLE)
    value = float(level) if is_number(level) else np.inf
    return value, letters, text.casefold(), text.swapcase()


def _sample_distinct_values(values: Column) -> list[object]:
    """Return the distinct non-missing values of about 1,000 evenly spaced rows.

    If those rows have fewer than two distinct values, all the rows are used.
    """
    for sample in values[:: len(values) // 1000 + 1], values:
        non_missing = np.asarray(sample[~mask_missing(sample)], dtype=object)
        distinct = list(dict(zip(map(str, non_missing), non_missing, strict=True)).values())
        if len(distinct) > 1:
            break
    return distinct


def _are_mostly_numbers(values: list[object]) -> bool:
    """Return whether half of `values` are numbers, as text or not. Bounds alone label bands."""
    numbers = [
        str(value)
        for value in values
        if is_number(value) or (isinstance(value, str) and _NUMBER_AS_TEXT.fullmatch(value))
    ]
    are_bounds = all(number.lstrip().startswith(("<", ">")) for number in numbers)
    return 2 * len(numbers) >= len(values) and not are_bounds


def quote_name(name: str) -> str:
    """Put a column's name in backticks, unless it is an identifier, which in R may have dots."""
    if name.replace(".", "_").isidentifier():
        return name
    return "`" + name.replace("`", "\\`") + "`"
