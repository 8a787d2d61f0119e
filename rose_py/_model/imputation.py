"""Imputation of missing values, learned from the training rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from rose_py._data.dataset import Dataset
from rose_py._formula.terms import make_column_node
from rose_py._stored import Serializable
from rose_py._utils.columns import MISSING_LEVEL, EncodedColumn, get_time_kind, to_days, to_labels
from rose_py._utils.typing import BoolArray, Label
from rose_py.learners.base import compute_row_means

_MIN_INDICATOR_ROWS = 5  # both missing and present
_INDICATOR_ALPHA = 0.05


@dataclass(frozen=True)
class Imputer(Serializable, tag="Imputer"):
    """The mean, mode or median date of each imputed column, and those with an indicator."""

    fill_values: dict[str, Any]
    indicator_columns: tuple[str, ...] = ()

    @classmethod
    def fit(
        cls, train: Dataset, excluded: Collection[str], adds_indicators: bool, keeps_dtypes: bool
    ) -> "Imputer":
        """Learn a value for every column but those `excluded`, as new rows may lack any.

        If `keeps_dtypes`, a complete integer column gets an integer, so that one missing value
        doesn't change the dtype of the other new rows.
        """
        schema = train.schema
        means = compute_row_means(train.numeric_values).tolist()
        values: dict[str, Label] = dict(zip(schema.numeric, means, strict=True))
        for name in schema.numeric.keys() - train.missing_masks.keys() if keeps_dtypes else ():
            if np.dtype(schema.dtypes[name]).kind in "iu":
                values[name] = float(round(means[schema.numeric[name]]))
        time_columns = schema.list_time_columns()
        for name in schema.levels:
            find_value = _find_median_time if name in time_columns else find_mode
            values[name] = find_value(train.get_encoded_column(name))
        fill_values = {name: value for name, value in values.items() if name not in excluded}
        masks = train.missing_masks if adds_indicators else {}
        indicator_columns = tuple(
            name
            for name, is_missing in masks.items()
            if name in fill_values and _is_associated(is_missing, train.y)
        )
        return cls(fill_values, indicator_columns)

    def transform(self, dataset: Dataset) -> Dataset:
        """Impute missing values, and append the indicators as numeric predictors."""
        masks = dataset.missing_masks
        imputed = [name for name in masks if name in self.fill_values]
        if imputed:
            dataset = replace(dataset, numeric_values=dataset.numeric_values.copy())
        for name in imputed:
            if name in dataset.schema.numeric:
                dataset.numeric_values[dataset.schema.numeric[name], masks[name]] = (
                    self.fill_values[name]
                )
            else:
                dataset = dataset.assign_level(name, masks[name], self.fill_values[name])
        if not self.indicator_columns:
            return dataset
        none_missing = np.zeros(len(dataset), bool)
        indicators = {
            f"is.na({name})": masks.get(name, none_missing) for name in self.indicator_columns
        }
        return _append_predictors(dataset, indicators)


def find_mode(encoded: EncodedColumn) -> Label:
    """Return the most frequent level, or a placeholder if every value is missing."""
    counts = np.bincount(encoded.codes + 1)[1:]
    if not counts.any():
        return MISSING_LEVEL
    [mode] = to_labels(encoded.levels.take([counts.argmax()]))
    return mode


def _find_median_time(encoded: EncodedColumn) -> Label:
    """Return the lower median of dates or durations, or a placeholder if all are missing."""
    codes = encoded.codes[encoded.codes >= 0]
    if not len(codes):
        return pd.Timestamp(0) if get_time_kind(encoded.levels) == "M" else pd.Timedelta(0)
    order = to_days(encoded.levels)[codes].argsort()
    [median] = to_labels(encoded.levels.take([codes[order[(len(codes) - 1) // 2]]]))
    return median


def _is_associated(is_missing: BoolArray, y: BoolArray) -> bool:
    """Test the 2 × 2 table of missingness against the class, by its likelihood ratio."""
    observed = np.bincount(2 * is_missing + y, minlength=4).reshape(2, 2)
    if observed.sum(axis=1).min() < _MIN_INDICATOR_ROWS:
        return False
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(y)
    statistic = 2 * xlogy(observed, observed / expected).sum()
    return bool(chdtrc(1, max(statistic, 0)) < _INDICATOR_ALPHA)


def _append_predictors(dataset: Dataset, columns: dict[str, BoolArray]) -> Dataset:
    schema = dataset.schema
    formula = replace(
        schema.formula,
        terms=(*schema.formula.terms, *((make_column_node(name),) for name in columns)),
        predictors=(*schema.formula.predictors, *columns),
    )
    indices = {name: index for index, name in enumerate(columns, len(schema.numeric))}
    schema = replace(
        schema,
        formula=formula,
        numeric=schema.numeric | indices,
        column_labels=schema.column_labels | {name: name for name in columns},
    )
    return replace(
        dataset,
        schema=schema,
        numeric_values=np.vstack([dataset.numeric_values, *columns.values()]),
    )
