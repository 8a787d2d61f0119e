"""The design matrix and the training rows of a case-control fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rose_py._data.dataset import Dataset, Schema
from rose_py._data.frames import RowValues
from rose_py._data.model_frame import ModelFrame
from rose_py._formula.design import DesignSpec
from rose_py._solvers.linalg import add_intercept, compute_qr_factor, find_independent_columns
from rose_py._stored import Serializable
from rose_py._utils.columns import mask_missing
from rose_py._utils.threads import BATCH_SIZE, generate_batches
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray

_MAX_ALIAS_CHECK_COLUMNS = 1500  # wider designs are not checked for aliased columns


@dataclass(frozen=True)
class ModelTerms(Serializable, tag="Terms", stored_names={"retained_indices": "kept"}):
    """The columns of a fit's design matrix."""

    schema: Schema
    design: DesignSpec
    intercept: bool
    retained_indices: IndexArray | None = None  # of the design's columns, if some are aliased

    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return self._select_labels(self.design.column_names)

    def get_term_indices(self) -> dict[str, list[int]]:
        """Return the indices of each term's coefficients."""
        indices: dict[str, list[int]] = {}
        for index, term in enumerate(self._select_labels(self.design.column_terms)):
            indices.setdefault(term, []).append(index)
        return indices

    def list_basis_terms(self) -> list[str]:
        """Return the terms that hold a spline or polynomial of several columns."""
        design = self.design
        return [
            design.format_term(term)
            for term in design.terms
            if any((design.variables[index].width or 1) > 1 for index in term)
            if design.format_term(term) in self.get_term_indices()
        ]

    def build_matrix(self, dataset: Dataset, strict: bool = True) -> FloatArray:
        """Return the design matrix, of shape (n_columns, n_rows), without the intercept."""
        x = dataset.build_matrix(self.design, strict)
        return x if self.retained_indices is None else x[self.retained_indices]

    def _select_labels(self, labels: list[str]) -> list[str]:
        """Return the retained columns' `labels`, after "Intercept" if there is one."""
        if self.retained_indices is not None:
            labels = [labels[index] for index in self.retained_indices]
        return ["Intercept", *labels] if self.intercept else list(labels)


def find_distinct_columns(design: DesignSpec, intercept: bool) -> IndexArray | None:
    """Return the indices of the columns that are not structurally aliased, or None for all.

    Without main effects, R codes f:g with an indicator for every cell. One of them is aliased with
    the intercept, and R reports NA for it. Random rows that cover every cell reveal such columns.
    """
    if (
        max(map(len, design.fully_coded), default=0) < 2
        or design.column_count > _MAX_ALIAS_CHECK_COLUMNS
    ):
        return None
    rng = np.random.default_rng(0)
    row_count = 20 * design.column_count
    values = [
        rng.normal(size=(variable.width or 1, row_count))
        if variable.levels is None
        else rng.integers(len(variable.levels), size=row_count)
        for variable in design.variables
    ]
    z = add_intercept(design.build_term_columns(values, row_count))
    cholesky_factor = compute_qr_factor(z if intercept else z[1:])
    retained = find_independent_columns(cholesky_factor, np.linalg.norm(cholesky_factor, axis=0))
    return retained[1:] - 1 if intercept else retained


@dataclass(frozen=True)
class Whitening(Serializable, tag="Whitening", stored_names={"center": "centre"}):
    """The transform z = basis @ (1, x - center), which keeps any intercept first."""

    center: FloatArray | None  # None without an intercept
    basis: FloatArray

    @classmethod
    def from_factor(cls, center: FloatArray | None, cholesky_factor: FloatArray) -> "Whitening":
        """Build the transform from the Cholesky factor of the centered columns' information."""
        if center is not None:  # so that the intercept's column stays 1
            cholesky_factor = cholesky_factor / cholesky_factor[0, 0]
        return cls(center=center, basis=np.linalg.inv(cholesky_factor).T.copy())

    def whiten(self, z: FloatArray) -> FloatArray:
        """Whiten the centered columns `z`, of shape (n_columns, n_rows), in place."""
        for batch in generate_batches(z.shape[1], BATCH_SIZE // len(z)):
            z[:, batch] = self.basis @ z[:, batch]
        return z

    def transform(self, x: FloatArray) -> FloatArray:
        """Return a centered and whitened copy of `x`."""
        return self.whiten(center_columns(x, self.center))

    @property
    def to_original_units(self) -> FloatArray:
        """The matrix that maps whitened coefficients to those of the original columns."""
        matrix = self.basis.T.copy()
        if self.center is not None:
            matrix[0] -= self.center.ravel() @ matrix[1:]
        return matrix


def center_columns(x: FloatArray, center: FloatArray | None) -> FloatArray:
    """Return a copy of `x`, centered and with an intercept unless `center` is None."""
    return x.copy() if center is None else add_intercept(x, center)


@dataclass(frozen=True, eq=False)
class Observations(
    Serializable, tag="Observations", stored_names={"dataset": "cases", "row_indices": "rows"}
):
    """The training rows, which a saved fit omits."""

    x: FloatArray  # (n_columns, n_rows), without the intercept
    y: BoolArray
    index: pd.Index  # the rows' labels in `data`
    dataset: Dataset | None = None  # the source of `x`
    offset: FloatArray | None = None
    counts: FloatArray | None = None  # the number of observations that each row represents
    row_indices: IndexArray | None = None  # with cbind(), each row's index in `data`
    sampling_weights: FloatArray | None = None
    groups: IndexArray | None = None
    matched_sets: IndexArray | None = None
    # The numbers of cases and of controls, or of their groups, dropped for missing values.
    dropped_sizes: tuple[float, float] = (0.0, 0.0)

    @property
    def groups_are_nested(self) -> bool:
        """Whether there are groups, and each contains only one class."""
        if self.groups is None:
            return False
        case_counts = np.bincount(self.groups, self.y)
        return bool(((case_counts == 0) | (case_counts == np.bincount(self.groups))).all())

    def get_counts_by_row(self) -> dict[str, FloatArray]:
        """Return the cases and the controls in each original row of a cbind() response."""
        assert self.row_indices is not None
        _, original_indices = np.unique(self.row_indices, return_inverse=True)
        masks = {"cases": self.y, "controls": ~self.y}
        return {
            name: np.bincount(original_indices, self.apply_counts(1.0 * mask)).astype(float)
            for name, mask in masks.items()
        }

    def count_classes(self) -> tuple[float, float]:
        """Count the cases and the controls."""
        return self.sum_by_class(np.ones(len(self.y)))

    def sum_by_class(self, values: FloatArray) -> tuple[float, float]:
        """Sum per-observation `values` over the cases and the controls with nonzero weight."""
        if self.sampling_weights is not None:
            values = values * (self.sampling_weights > 0)
        totals = np.bincount(self.y, self.apply_counts(values), 2)
        return float(totals[1]), float(totals[0])

    def apply_counts(self, values: FloatArray) -> FloatArray:
        """Multiply per-observation `values` by each row's frequency weight."""
        return values if self.counts is None else values * self.counts

    def compute_population_weights(self, prevalence: float) -> FloatArray:
        """Return each observation's weight in a population with `prevalence`. The mean is 1."""
        weights = np.ones(len(self.y)) if self.sampling_weights is None else self.sampling_weights
        case_weight, control_weight = self.sum_by_class(weights)
        size = sum(self.count_classes())
        return weights * np.where(
            self.y, size * prevalence / case_weight, size * (1 - prevalence) / control_weight
        )

    def estimate_total_variance(self, values: FloatArray, fixed_sizes: bool) -> FloatArray:
        """Estimate the covariance of the total of `values`, of shape (n_values, n_rows).

        With `fixed_sizes` the classes are strata, as in R's survey package. Clusters that contain
        both classes can't be stratified, and get the usual correction of G / (G - 1). A stratum's
        size was fixed before incomplete rows were dropped, so those count as values of 0.
        """
        counts = self.apply_counts(np.ones(len(self.y)))
        strata = self.y
        if self.groups is not None:
            values = np.array(
                [np.bincount(self.groups, column) for column in self.apply_counts(values)]
            )
            has_cases = np.bincount(self.groups, self.y) > 0
            counts = np.ones(len(has_cases))
            strata = has_cases & self.groups_are_nested & fixed_sizes
        elif not fixed_sizes:
            return (values * counts) @ values.T
        covariance = np.zeros((len(values), len(values)))
        dropped_sizes = self.dropped_sizes if strata.any() else (0.0, 0.0)
        for stratum, dropped_size in zip((strata, ~strata), dropped_sizes, strict=True):
            if not stratum.any():
                continue
            size = counts[stratum].sum()
            stratum_values = values[:, stratum]
            if size < 2:
                raise ValueError(
                    "Design-based standard errors need at least 2 observations (or groups) of "
                    f"each class; one class has {size:g}."
                )
            size += dropped_size
            # Without strata the scores sum to 0, and R's jackknife is not centered.
            mean = stratum_values @ counts[stratum] / size * strata.any()
            stratum_values -= mean[:, None]
            squares = (stratum_values * counts[stratum]) @ stratum_values.T
            covariance += size / (size - 1) * (squares + dropped_size * np.outer(mean, mean))
        return covariance


@dataclass(frozen=True, eq=False)
class DroppedRows:
    """The sampled rows that have a missing predictor. Each array has shape (n_dropped,)."""

    positions: IndexArray  # in the frame
    y: BoolArray
    counts: FloatArray
    weights: FloatArray | None = None

    @classmethod
    def from_model_frame(
        cls, model_frame: ModelFrame, class_index: int, weights: RowValues
    ) -> "DroppedRows":
        """Collect the incomplete rows, but none without a sampling weight: it wasn't sampled."""
        no_rows = cls(np.zeros(0, np.intp), np.zeros(0, bool), np.zeros(0))
        if model_frame.incomplete_rows is None:
            return no_rows
        positions, class_indices, counts = model_frame.incomplete_rows
        is_sampled = np.ones(len(positions), bool)
        if weights.values is not None:
            is_sampled = ~mask_missing(weights.values[positions])
        if not is_sampled.any():
            return no_rows
        return cls(
            positions=positions[is_sampled],
            y=class_indices[is_sampled] == class_index,
            counts=(np.ones(len(positions)) if counts is None else counts)[is_sampled],
            weights=weights.as_weights(positions[is_sampled]),
        )

    def compute_retained_fractions(self, observations: Observations) -> tuple[float, float]:
        """Return the fraction of the cases' weight, and of the controls', that was retained."""
        weights = observations.sampling_weights
        cases, controls = observations.sum_by_class(
            np.ones(len(observations.y)) if weights is None else weights
        )
        dropped_cases, dropped_controls = self._sum_by_class(
            self.counts if self.weights is None else self.counts * self.weights
        )
        return cases / (cases + dropped_cases), controls / (controls + dropped_controls)

    def count_classes(self) -> tuple[float, float]:
        """Count the cases and the controls."""
        return self._sum_by_class(self.counts)

    def count_units(self, groups: RowValues, retained: IndexArray | slice) -> tuple[float, float]:
        """Count each class's rows or, with `groups`, its groups that have no `retained` row."""
        if groups.values is None:
            return self.count_classes()
        labels = pd.Series(groups.values[self.positions])
        is_lost = labels.notna() & ~labels.isin(groups.values[retained]) & ~labels.duplicated()
        return self._sum_by_class(is_lost.to_numpy(float))

    def _sum_by_class(self, values: FloatArray) -> tuple[float, float]:
        return float(values[self.y].sum()), float(values[~self.y].sum())


def find_first_occurrences(row_indices: IndexArray) -> IndexArray:
    """Return the index of one row for each original row, which cbind() splits in two."""
    return np.unique(row_indices, return_index=True)[1]
