"""Third-party samplers, such as imbalanced-learn's, as rebalancing strategies."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from rose_py._data.dataset import Dataset
from rose_py._formula.values import to_numeric, to_value
from rose_py._model.estimator_adapter import (
    accepts_strings,
    clone_with_seed,
    iter_subestimators,
    recode_class_parameters,
)
from rose_py._model.rebalancing import RebalancingStrategy
from rose_py._solvers.linalg import compute_center_and_scale
from rose_py._utils.checks import check_size, format_values
from rose_py._utils.columns import to_days, to_labels
from rose_py._utils.typing import FloatArray, IndexArray, SklearnObject
from rose_py.stream import RStream, draw_seed


@dataclass(frozen=True)
class SamplerAdapter(RebalancingStrategy):
    """Any object with `fit_resample`."""

    name: str
    sampler: SklearnObject

    def resample(self, train: Dataset, stream: RStream, needs_sources: bool) -> Iterator[Dataset]:
        """Yield the sampler's output."""
        if (missing := train.missing_masks) and not self.supports_missing(train):
            raise ValueError(
                f"{self.name} does not support missing values, and {format_values(missing)} can't "
                "be imputed, as the formula tests for them. Compute those terms as columns, or use "
                'remedy="rose_rank".'
            )
        sampler, sample = self._fit_resample(train, draw_seed(stream))
        if not needs_sources and train.groups is None and train.weights is None:
            yield sample
            return
        source_indices = find_source_indices(
            sampler, _stack_columns(train), train.y, _stack_columns(sample), sample.y
        )
        yield replace(
            train.take(source_indices, sample.numeric_values),
            y=sample.y,
            category_codes=sample.category_codes,
        )

    def supports_missing(self, trial: Dataset) -> bool:
        """Return whether the sampler only copies rows, so that missing values stay in place."""
        try:
            sampler, sample = self._fit_resample(trial, seed=0)
            sources = trial.take(sampler.sample_indices_)
        except (ValueError, TypeError, AttributeError):
            return False
        return np.array_equal(_stack_columns(sources), _stack_columns(sample), equal_nan=True)

    def _fit_resample(self, train: Dataset, seed: int) -> tuple[SklearnObject, Dataset]:
        sampler = self.sampler
        if hasattr(sampler, "get_params"):
            sampler = clone_with_seed(sampler, seed)
            recode_class_parameters(sampler, to_labels(train.schema.labels))
        sample = _apply_sampler(sampler, _convert_times_to_days(train))
        return sampler, _restore_times(sample, train)


def _apply_sampler(sampler: SklearnObject, train: Dataset) -> Dataset:
    """Pass a frame if the sampler accepts one, and otherwise a numeric matrix."""
    steps = [
        step
        for step in iter_subestimators(sampler)
        if hasattr(step, "fit_resample") and not hasattr(step, "steps")
    ]
    takes_strings = list(map(accepts_strings, steps))
    if not train.schema.levels and all(takes_strings):
        return _resample_frame(sampler, train)
    if train.schema.levels and any(takes_strings):
        with suppress(ValueError, TypeError):  # a tag describes the class, not its parameters
            return _resample_frame(sampler, train)
    return _resample_matrix(sampler, train)


def _convert_times_to_days(train: Dataset) -> Dataset:
    """Make each date or duration a numeric column, as it is in a model."""
    schema = train.schema
    names = schema.list_time_columns()
    if not names:
        return train
    days = [to_value(train.get_encoded_column(name)) for name in names]
    numeric = schema.numeric | {
        name: index for index, name in enumerate(names, len(schema.numeric))
    }
    levels = {name: values for name, values in schema.levels.items() if name not in names}
    return replace(
        train,
        schema=replace(schema, numeric=numeric, levels=levels),
        numeric_values=np.vstack([train.numeric_values, *map(to_numeric, days)]),
        category_codes=train.category_codes[[name in levels for name in schema.levels]],
    )


def _restore_times(sample: Dataset, train: Dataset) -> Dataset:
    """Invert `_convert_times_to_days`. A synthetic date becomes the nearest one in `train`."""
    schema = train.schema
    if not (names := schema.list_time_columns()):
        return sample
    codes = []
    for name, levels in schema.levels.items():
        if name not in names:
            codes.append(sample.get_encoded_column(name).codes)
            continue
        days = sample.numeric_values[sample.schema.numeric[name]]
        _, nearest = KDTree(to_days(levels)[:, None]).query(np.nan_to_num(days)[:, None])
        codes.append(np.where(np.isnan(days), -1, nearest))
    return replace(
        sample,
        schema=replace(schema, levels=schema.levels | sample.schema.levels),
        numeric_values=sample.numeric_values[: len(schema.numeric)],
        category_codes=np.array(codes),
    )


def find_source_indices(
    sampler: SklearnObject, X: Any, y: np.ndarray, sample_X: Any, sample_y: np.ndarray
) -> IndexArray:
    """Return each sampled row's source: as `sampler` reports it, else its class's nearest row."""
    reported = getattr(sampler, "sample_indices_", None)
    if reported is not None and len(reported) == len(sample_y):
        return reported
    points = _to_coordinates(X)
    sample_points = _to_coordinates(sample_X)
    source_indices = np.empty(len(sample_y), np.intp)
    for label in np.unique(y):
        candidates = np.flatnonzero(y == label)
        _, nearest = KDTree(points[candidates]).query(sample_points[sample_y == label])
        source_indices[sample_y == label] = candidates[nearest]
    return source_indices


def _stack_columns(dataset: Dataset) -> FloatArray:
    return np.vstack([dataset.numeric_values, dataset.category_codes]).T


def _to_coordinates(X: Any) -> FloatArray:
    """Map a frame, array or sparse matrix to points, so that equal rows coincide."""
    if hasattr(X, "tocsr"):
        return X @ np.random.default_rng(0).normal(size=(X.shape[1], 16))

    def encode_column(values: pd.Series) -> FloatArray:
        if pd.api.types.is_numeric_dtype(values):
            return values.to_numpy(float, na_value=0)
        return pd.util.hash_array(values.to_numpy(object).astype(str).astype(object)) % 2**20

    if isinstance(X, np.ndarray):
        frame = pd.DataFrame(X).infer_objects()
    else:
        frame = nw.from_native(X).to_pandas()
    return np.column_stack([encode_column(values) for _, values in frame.items()])


def _resample_frame(sampler: SklearnObject, train: Dataset) -> Dataset:
    """Pass a frame, to a sampler that handles categories itself, as SMOTENC does."""
    schema = train.schema
    # Integers are passed as floats, or a synthetic value would be truncated.
    dtypes = dict.fromkeys(schema.numeric, "float64") | dict.fromkeys(schema.levels, "category")
    frame = train.to_frame().astype(
        {schema.column_labels[name]: dtype for name, dtype in dtypes.items()}
    )
    X, y = sampler.fit_resample(frame, train.y.astype(int))
    return replace(schema.encode(X), y=np.asarray(y) == 1)


def _resample_matrix(sampler: SklearnObject, train: Dataset) -> Dataset:
    """Pass standardized numbers and indicators, so that no unit dominates a distance."""
    center, scale = compute_center_and_scale(train.numeric_values)
    level_counts = [len(levels) for levels in train.schema.levels.values()]
    check_size(
        "The sampler's input", len(train), sum(level_counts), "Leave ids out of the formula."
    )
    indicators = [
        np.arange(count)[:, None] == codes
        for count, codes in zip(level_counts, train.category_codes, strict=True)
    ]
    matrix = np.vstack([(train.numeric_values - center) / scale, *indicators])
    X, y = sampler.fit_resample(matrix.T.copy(), train.y.astype(int))
    boundaries = np.cumsum([len(center), *level_counts])[:-1]
    standardized, *indicators = np.split(np.asarray(X).T, boundaries)
    # A synthetic row that lies between two levels takes the nearer one.
    codes = np.array([block.argmax(axis=0) for block in indicators], np.intp).reshape(-1, len(y))
    values = np.ascontiguousarray(standardized * scale + center)
    for index, original in enumerate(train.numeric_values):
        _restore_copied_values(values[index], standardized[index], matrix[index], original)
    return Dataset(train.schema, np.asarray(y) == 1, values, codes, np.arange(len(y)))


def _restore_copied_values(
    out: FloatArray, resampled: FloatArray, standardized: FloatArray, original: FloatArray
) -> None:
    """Undo the rounding error of standardization, in the values that were only copied.

    `out` and `resampled` have shape (n_sampled_rows,), and the other two (n_rows,).
    """
    distinct, first_indices = np.unique(standardized, return_index=True)
    nearest = distinct.searchsorted(resampled).clip(max=len(distinct) - 1)
    is_copy = distinct[nearest] == resampled
    out[is_copy] = original[first_indices[nearest[is_copy]]]
