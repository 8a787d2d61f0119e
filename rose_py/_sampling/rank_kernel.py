"""The rank kernel: a smoothed bootstrap of the minority class, on normal scores.

Most synthetic rows are m + (z - m + hε) / √(1 + h²), where z is a minority row's scores, m the
minority mean, and ε normal with the minority covariance. A fifth use a wider kernel: z + η, where
η has the majority class's covariance. Each score is then mapped back to an observed value.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from rose_py._sampling.normal_kernel import compute_silverman_bandwidth
from rose_py._sampling.strategy import ClassIndices, SampleIndices, Variables
from rose_py._utils.columns import mask_missing, to_numeric_array
from rose_py._utils.threads import BATCH_SIZE, generate_batches, limit_blas_threads, map_threads
from rose_py._utils.typing import BoolArray, Column, FloatArray, IndexArray
from rose_py.stream import RStream, draw_seed

# The probabilities that a binary feature takes a donor row's value.
_MINORITY_DONOR_PROBABILITY = 0.4  # in any synthetic row
_MAJORITY_DONOR_PROBABILITY = 0.3  # in a row from the wider kernel
_MIN_EXPECTED_COOCCURRENCES = 5  # of two indicators, for their absence to be significant
_MAX_DONOR_ROWS = 512  # of each class
_MAX_MAJORITY_ROWS = 4096  # used for ranking; more would hardly change a rank
_WIDE_KERNEL_FRACTION = 0.2  # of the synthetic rows; they cover regions far from any minority row
# Beyond this many columns the total noise variance is capped, lest it alone separate the classes.
_FULL_NOISE_COLUMNS = 8
_BIN_COUNT = 4096  # of the lookup table from normal scores to values
_NORMAL_QUANTILES = ndtri((np.arange(_BIN_COUNT) + 0.5) / _BIN_COUNT).astype(np.float32)


class SyntheticValues(NamedTuple):
    """One variable in the synthetic rows: `lookup_table[indices]`, except where `keeps_source`."""

    lookup_table: Column
    indices: np.ndarray
    keeps_source: BoolArray | None  # the rows that keep their source row's value


@dataclass(frozen=True)
class BinaryFeatureSampler:
    """A sampler for columns with at most two values.

    The indicators of one factor come from the same donor row, so they remain a valid encoding.
    """

    donors: dict[int, Column]  # by variable index: minority donors' values, then majority donors'
    sizes: tuple[int, int]  # the minority and the majority donor count
    indicator_groups: list[list[int]]  # groups of variable indices that share a donor
    probability_scale: float  # a multiplier of the donor probabilities

    @classmethod
    def from_donors(
        cls, features: dict[int, Column], minority: IndexArray, majority: IndexArray, hmult: float
    ) -> "BinaryFeatureSampler":
        """Store the rows at the indices `minority` and `majority` as donors."""
        donors = {j: column.take(np.r_[minority, majority]) for j, column in features.items()}
        return cls(
            donors=donors,
            sizes=(len(minority), len(majority)),
            indicator_groups=_group_indicators(donors),
            probability_scale=min(hmult, 1),
        )

    def sample_values(
        self,
        variables: Variables,
        source_indices: IndexArray,
        wide_kernel_rows: slice,
        rng: np.random.Generator,
    ) -> dict[int, SyntheticValues]:
        """Choose a donor row or the source row, for each indicator group and synthetic row."""
        minority_count, majority_count = self.sizes
        row_count = len(source_indices)
        minority_probability = _MINORITY_DONOR_PROBABILITY * self.probability_scale
        majority_probability = _MAJORITY_DONOR_PROBABILITY * self.probability_scale
        synthetic: dict[int, SyntheticValues] = {}
        for group in self.indicator_groups:
            donor_indices = rng.integers(minority_count, size=row_count, dtype=np.uint16)
            keeps_source = rng.random(row_count, np.float32) >= minority_probability
            uses_majority = rng.random(len(donor_indices[wide_kernel_rows])) < majority_probability
            majority_donors = rng.integers(majority_count, size=uses_majority.sum())
            donor_indices[wide_kernel_rows][uses_majority] = minority_count + majority_donors
            keeps_source[wide_kernel_rows][uses_majority] = False
            for j in group:
                keeps_source |= _mask_missing_at(self.donors[j], donor_indices)
                keeps_source |= _mask_missing_at(variables[j], source_indices)
            for j in group:
                synthetic[j] = SyntheticValues(self.donors[j], donor_indices, keeps_source)
        return synthetic


def _mask_missing_at(column: Column, indices: np.ndarray) -> BoolArray | bool:
    """Return a mask with the shape of `indices`, or False if `column` has no missing values."""
    is_missing = mask_missing(column)
    return is_missing[indices] if is_missing.any() else False


def _group_indicators(features: dict[int, Column]) -> list[list[int]]:
    """Group the binary features that seem to one-hot encode the same factor.

    Two mutually exclusive features are grouped if they are adjacent, or if their exclusivity is
    unlikely under independence.
    """
    if len(features) < 2:
        return [[j] for j in features]
    from scipy.sparse.csgraph import connected_components

    values = np.array([to_numeric_array(column) for column in features.values()], dtype=float)
    is_active = (values > np.fmin.reduce(values, axis=1, keepdims=True)).astype(np.float32)
    cooccurrences = is_active @ is_active.T
    is_exclusive = cooccurrences == 0
    _, run_labels = connected_components(is_exclusive & np.eye(len(features), k=1, dtype=bool))
    is_same_run = run_labels[:, None] == run_labels
    # A run of adjacent features with a constant row sum is a complete encoding. Any other run may
    # have non-adjacent members.
    is_incomplete = np.ptp(is_same_run @ is_active, axis=1) > 0
    expected_cooccurrences = np.outer(cooccurrences.diagonal(), is_active.mean(axis=1))
    is_significant = is_exclusive & (expected_cooccurrences > _MIN_EXPECTED_COOCCURRENCES)
    is_linked = is_same_run | (is_significant & np.outer(is_incomplete, is_incomplete))
    group_count, group_labels = connected_components(is_linked)
    variable_indices = np.array(list(features))
    return [variable_indices[group_labels == label].tolist() for label in range(group_count)]


class MarginalDistribution(NamedTuple):
    """One variable's distinct values in ascending order, with their normal scores."""

    values: Column  # in the column's own dtype
    numeric_values: FloatArray
    scores: FloatArray

    @classmethod
    def from_column(cls, column: Column, weights: FloatArray) -> "MarginalDistribution":
        """Compute normal scores from weighted mid-ranks."""
        numeric_values = np.asarray(to_numeric_array(column), dtype=float)
        order = numeric_values.argsort()[: np.count_nonzero(~np.isnan(numeric_values))]
        sorted_values = numeric_values[order]
        is_last_occurrence = np.ones(len(order), bool)
        is_last_occurrence[:-1] = sorted_values[1:] > sorted_values[:-1]
        cumulative_weights = np.append(0, weights[order].cumsum()[is_last_occurrence])
        total_weight = cumulative_weights[-1]
        mid_ranks = (cumulative_weights[1:] + cumulative_weights[:-1]) / (2 * total_weight)
        return cls(
            values=column.take(order[is_last_occurrence]),
            numeric_values=sorted_values[is_last_occurrence],
            scores=ndtri(mid_ranks),
        )

    def compute_scores(self, column: Column) -> FloatArray:
        """Return the normal scores of `column`, with NaN for missing values."""
        numeric_values = to_numeric_array(column)
        scores = np.empty(len(column))
        order = numeric_values.argsort()  # interpolation is several times faster on sorted input
        scores[order] = np.interp(numeric_values[order], self.numeric_values, self.scores)
        return scores

    @property
    def bin_width(self) -> float:
        """The width of a bin of the lookup table, which spans the range of `scores`."""
        return float(self.scores[-1] - self.scores[0]) / _BIN_COUNT

    def build_lookup_table(self) -> Column:
        """Return, for each bin, the value whose score is nearest to the bin's center."""
        bin_centers = self.scores[0] + self.bin_width * (np.arange(_BIN_COUNT) + 0.5)
        score_midpoints = (self.scores[1:] + self.scores[:-1]) / 2
        return self.values.take(score_midpoints.searchsorted(bin_centers))


@dataclass(frozen=True)
class RankKernel:
    """Correlated noise on normal scores, for the variables with more than two values."""

    marginals: dict[int, MarginalDistribution]  # by variable index
    binary_features: BinaryFeatureSampler  # for the other variables
    mean: FloatArray  # of the minority rows' scores
    covariance_factor: FloatArray  # R such that R.T @ R is their covariance, which may be singular
    wide_covariance_factor: FloatArray  # the same, for the covariance of η
    h: float  # the bandwidth

    @classmethod
    def fit(cls, variables: Variables, class_indices: ClassIndices, hmult: float) -> "RankKernel":
        """Rank each variable over both classes, and estimate the minority class's moments."""
        majority, minority = class_indices
        majority_subsample = sample_systematic(majority, _MAX_MAJORITY_ROWS)
        majority_weight = len(majority) / len(majority_subsample)
        weights = np.repeat([1, majority_weight], [len(minority), len(majority_subsample)])
        row_indices = np.concatenate([minority, majority_subsample])
        columns = [column.take(row_indices) for column in variables]
        return cls.from_weighted_rows(columns, weights, len(minority), hmult)

    @classmethod
    @limit_blas_threads()
    def from_weighted_rows(
        cls, columns: list[Column], weights: FloatArray, minority_count: int, hmult: float
    ) -> "RankKernel":
        """Fit to rows with frequency `weights`. The first `minority_count` are minority rows."""
        all_marginals = map_threads(
            lambda column: MarginalDistribution.from_column(column, weights),
            columns,
            len(weights) * len(columns),
        )
        marginals = {
            j: marginal for j, marginal in enumerate(all_marginals) if len(marginal.scores) > 2
        }
        minority_weights = weights[:minority_count]
        majority_weights = weights[minority_count:]
        minority_donors = sample_weighted(minority_weights, _MAX_DONOR_ROWS)
        majority_donors = minority_count + sample_weighted(majority_weights, _MAX_DONOR_ROWS)
        binary_columns = {j: column for j, column in enumerate(columns) if j not in marginals}
        binary_features = BinaryFeatureSampler.from_donors(
            binary_columns, minority_donors, majority_donors, hmult
        )
        minority_scores = _compute_normal_scores(marginals, columns, np.arange(minority_count))
        majority_scores = _compute_normal_scores(marginals, columns, majority_donors)
        mean, minority_factor = _compute_mean_and_covariance_factor(minority_scores)
        _, majority_factor = _compute_mean_and_covariance_factor(majority_scores)
        scale = hmult * np.sqrt(_FULL_NOISE_COLUMNS / max(len(marginals), _FULL_NOISE_COLUMNS))
        h = scale * compute_silverman_bandwidth(minority_weights.sum(), len(marginals))
        return cls(
            marginals=marginals,
            binary_features=binary_features,
            mean=mean,
            covariance_factor=minority_factor,
            wide_covariance_factor=scale * majority_factor,
            h=float(h),
        )

    @property
    def bandwidths(self) -> FloatArray:
        """The standard deviation of hε, in normal scores. The majority class gets no noise."""
        bandwidths = np.zeros((2, len(self.marginals) + len(self.binary_features.donors)))
        bandwidths[1, list(self.marginals)] = self.h * np.linalg.norm(
            self.covariance_factor, axis=0
        )
        return bandwidths

    def draw(self, variables: Variables, indices: SampleIndices, stream: RStream) -> Variables:
        """Copy the original rows, and generate the synthetic rows from their source rows."""
        row_indices = indices.concatenate()
        rng = np.random.default_rng(draw_seed(stream))
        original_indices = row_indices[: indices.original_count]
        source_indices = row_indices[indices.original_count :]
        synthetic: dict[int, SyntheticValues] = {}
        if self.h and len(source_indices):
            wide_kernel_rows = slice(
                rng.binomial(len(source_indices), 1 - _WIDE_KERNEL_FRACTION), None
            )
            synthetic |= self._sample_smoothed_values(
                variables, source_indices, wide_kernel_rows, rng
            )
            synthetic |= self.binary_features.sample_values(
                variables, source_indices, wide_kernel_rows, rng
            )
        output_array = None
        if isinstance(variables, np.ndarray):
            output_array = np.empty((len(variables), len(row_indices)), variables.dtype)

        def build_column(j: int) -> Column:
            column = variables[j]
            out = None if output_array is None else output_array[j]
            if j not in synthetic:
                return _take_and_concatenate([(column, row_indices)], out)
            lookup_table, lookup_indices, keeps_source = synthetic[j]
            selections = [(column, original_indices), (lookup_table, lookup_indices)]
            values = _take_and_concatenate(selections, out)
            if keeps_source is not None:
                unchanged = np.flatnonzero(keeps_source)
                values[len(original_indices) + unchanged] = column.take(source_indices[unchanged])
            return values

        value_count = len(variables) * len(row_indices)
        columns = map_threads(build_column, range(len(variables)), value_count)
        return columns if output_array is None else output_array

    def _sample_smoothed_values(
        self,
        variables: Variables,
        source_indices: IndexArray,
        wide_kernel_rows: slice,
        rng: np.random.Generator,
    ) -> dict[int, SyntheticValues]:
        """Sample the variables in `marginals`. `source_indices` has shape (n_synthetic_rows,)."""
        if not self.marginals:
            return {}
        source_codes, unique_sources = pd.factorize(source_indices)
        scores = _compute_normal_scores(self.marginals, variables, unique_sources)
        is_missing = np.isnan(scores)
        deviations = np.nan_to_num(scores - self.mean)
        min_scores = np.array([marginal.scores[0] for marginal in self.marginals.values()])
        bin_widths = np.array([marginal.bin_width for marginal in self.marginals.values()])
        shrinkage = 1 / np.sqrt(1 + self.h**2)
        bin_indices = np.empty((len(self.marginals), len(source_indices)), np.uint16)

        def fill_rows(rows: slice, centers: FloatArray, covariance_factor: FloatArray) -> None:
            _sample_bin_indices(
                centers=(centers - min_scores) / bin_widths,
                center_indices=source_codes[rows],
                covariance_factor=covariance_factor / bin_widths,
                seed=int(rng.integers(2**32)),
                out=bin_indices[:, rows],
            )

        fill_rows(
            slice(wide_kernel_rows.start),
            self.mean + shrinkage * deviations,
            shrinkage * self.h * self.covariance_factor,
        )
        fill_rows(wide_kernel_rows, self.mean + deviations, self.wide_covariance_factor)
        has_missing = np.count_nonzero(is_missing, axis=0) > 0
        return {
            j: SyntheticValues(
                lookup_table=marginal.build_lookup_table(),
                indices=bin_indices[k],
                keeps_source=is_missing[source_codes, k] if has_missing[k] else None,
            )
            for k, (j, marginal) in enumerate(self.marginals.items())
        }


def sample_systematic(indices: IndexArray, size: int) -> IndexArray:
    """Select at most `size` of `indices`, evenly. The step varies, in case the data is periodic."""
    if len(indices) <= size:
        return indices
    return indices[(_generate_stratified_points(size) * len(indices)).astype(np.intp)]


def _generate_stratified_points(size: int) -> FloatArray:
    """Return one point in each of `size` equal subintervals of [0, 1), with shape (size,)."""
    offsets = np.arange(size) * (5**0.5 - 1) / 2  # the golden ratio sequence
    offsets -= np.floor(offsets)  # much faster than the % operator
    return (np.arange(size) + offsets) / max(size, 1)


def sample_weighted(weights: FloatArray, size: int) -> IndexArray:
    """Select at most `size` row indices systematically, in proportion to `weights`."""
    cumulative_weights = weights.cumsum()
    points = _generate_stratified_points(min(len(weights), size))
    return cumulative_weights.searchsorted(points * cumulative_weights[-1], "right")


def _compute_mean_and_covariance_factor(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean of `scores`, and a factor R such that R.T @ R is their covariance.

    `scores` has shape (n_rows, n_variables) and may contain NaN. The mean has shape (n_variables,),
    and R has shape (min(n_rows, n_variables), n_variables).
    """
    observed_counts = np.count_nonzero(~np.isnan(scores), axis=0)
    mean = np.nansum(scores, axis=0) / np.maximum(observed_counts, 1)
    deviations = np.nan_to_num(scores - mean) / np.sqrt(np.maximum(observed_counts - 1, 1))
    return mean, np.asarray(np.linalg.qr(deviations, mode="r"))


def _compute_normal_scores(
    marginals: dict[int, MarginalDistribution], variables: Variables, row_indices: IndexArray
) -> FloatArray:
    """Return the normal scores of the given rows, with shape (len(row_indices), len(marginals))."""
    scores = map_threads(
        lambda j: marginals[j].compute_scores(variables[j].take(row_indices)),
        marginals,
        len(row_indices) * len(marginals),
    )
    return np.reshape(scores, (len(marginals), len(row_indices))).T


def _sample_bin_indices(
    centers: FloatArray,
    center_indices: IndexArray,
    covariance_factor: FloatArray,
    seed: int,
    out: np.ndarray,
) -> None:
    """Add correlated noise to `centers[center_indices]`, and write the bin indices to `out`.

    `centers`, of shape (n_sources, n_variables), and `covariance_factor`, of shape (n_components,
    n_variables), are in units of bins. `center_indices` has shape (n_rows,), and `out` has shape
    (n_variables, n_rows). Each batch has its own seed, so the thread count has no effect.
    """
    centers = np.ascontiguousarray(centers, np.float32)
    covariance_factor = covariance_factor.astype(np.float32)
    component_count = len(covariance_factor)

    def fill_batch(batch: slice) -> None:
        bit_generator = np.random.SFC64([seed, batch.start])
        row_count = batch.stop - batch.start
        deviate_count = row_count * component_count
        # Each 64-bit word yields four 16-bit values, whose top 12 bits select a quantile.
        words = bit_generator.random_raw((deviate_count + 3) // 4)
        quantile_indices = words.view(np.uint16)[:deviate_count] >> 4
        deviates = _NORMAL_QUANTILES.take(quantile_indices, mode="wrap")
        scores = deviates.reshape(row_count, component_count) @ covariance_factor
        scores += centers.take(center_indices[batch], axis=0, mode="wrap")
        out[:, batch] = scores.clip(0, _BIN_COUNT - 1, out=scores).astype(np.uint16).T

    batches = generate_batches(len(center_indices), max(BATCH_SIZE // len(out), 256))
    with limit_blas_threads():
        map_threads(fill_batch, batches, out.size)


def _take_and_concatenate(
    selections: list[tuple[Column, np.ndarray]], out: np.ndarray | None
) -> Column:
    """Concatenate `column[indices]` over (column, indices) pairs whose columns share a dtype.

    For NumPy columns the result is written to `out`, of shape (n_selected_rows,), if it is given.
    """
    first_column = selections[0][0]
    if not isinstance(first_column, np.ndarray):
        arrays = [column.take(indices.astype(np.intp)) for column, indices in selections]
        return type(first_column)._concat_same_type(arrays)
    if out is None:
        out = np.empty(sum(len(indices) for _, indices in selections), first_column.dtype)
    start = 0
    for column, indices in selections:
        for batch in generate_batches(len(indices), BATCH_SIZE):
            column.take(indices[batch], out=out[start:][batch], mode="wrap")
        start += len(indices)
    return out


def smooth_category_codes(
    codes: IndexArray, classes: ClassIndices, indices: SampleIndices, stream: RStream
) -> IndexArray:
    """Return a sample's categories, drawn as the kernel would draw their indicator columns.

    `codes` has shape (n_columns, n_rows), and the result (n_columns, indices.size).
    """
    row_indices = indices.concatenate()
    sampled = codes.take(row_indices, axis=1)
    sources = row_indices[indices.original_count :]
    majority, minority = (sample_systematic(rows, _MAX_DONOR_ROWS) for rows in classes)
    sampler = BinaryFeatureSampler(
        donors=dict(enumerate(codes[:, np.r_[minority, majority]])),
        sizes=(len(minority), len(majority)),
        indicator_groups=[[index] for index in range(len(codes))],
        probability_scale=1,
    )
    wide_kernel_rows = slice(round(len(sources) * (1 - _WIDE_KERNEL_FRACTION)), None)
    rng = np.random.default_rng(draw_seed(stream))
    for index, synthetic in sampler.sample_values(codes, sources, wide_kernel_rows, rng).items():
        out = sampled[index, indices.original_count :]
        donated = synthetic.lookup_table[synthetic.indices]
        assert synthetic.keeps_source is not None
        np.copyto(out, donated, where=~synthetic.keeps_source)
    return sampled
