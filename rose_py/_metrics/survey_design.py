"""The sampling design of scored rows, and the variances and intervals that follow from it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import kolmogi, ndtr, ndtri, stdtrit

from rose_py._stored import Serializable
from rose_py._utils.checks import check_confidence_level
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class SurveyDesign(
    Serializable, tag="Sampling", stored_names={"sampling_weights": "given_weights"}
):
    """The true classes, with any sampling weights, groups and population prevalence."""

    y: BoolArray
    sampling_weights: FloatArray | None = None
    groups: IndexArray | None = None
    prevalence: float | None = None  # if given, the class sizes are treated as fixed
    # The frequency weights. `sampling_weights` is already multiplied by them.
    counts: FloatArray | None = None

    @property
    def is_exchangeable(self) -> bool:
        """Whether the rows of a class are exchangeable: they have no weights or groups."""
        return self.sampling_weights is None and self.groups is None

    @cached_property
    def has_both_classes(self) -> bool:
        """Whether there are both positive and negative rows."""
        return bool(self.y.any() and not self.y.all())

    def take(self, indices: IndexArray) -> "SurveyDesign":
        """Select a subpopulation, whose rows keep their weights in the whole population."""
        return SurveyDesign(
            y=self.y[indices],
            sampling_weights=None if self.weights is None else self.weights[indices],
            groups=None if self.groups is None else self.groups[indices],
            counts=None if self.counts is None else self.counts[indices],
        )

    @cached_property
    def weights(self) -> FloatArray | None:
        """Each row's weight in the population, or None if all are 1."""
        if self.prevalence is None:
            return self.sampling_weights
        return scale_to_prevalence(self.y, self.sampling_weights, self.prevalence)

    @cached_property
    def class_totals(self) -> FloatArray:
        """The total weight of the negatives and of the positives."""
        if self.weights is not None:
            return np.bincount(self.y, self.weights, 2).astype(float)
        positives = np.count_nonzero(self.y)
        return np.array([len(self.y) - positives, positives], dtype=float)

    @cached_property
    def mean_weight_by_class(self) -> FloatArray:
        """The weighted mean of the observations' weights, for negatives and for positives."""
        if self.weights is None:
            return np.ones(2)
        squares = self.weights**2 if self.counts is None else self.weights**2 / self.counts
        totals = self.class_totals
        return np.divide(np.bincount(self.y, squares, 2), totals, out=np.ones(2), where=totals > 0)

    @property
    def effective_sizes(self) -> FloatArray:
        """Kish's effective sample sizes of the negatives and of the positives."""
        return (
            self.class_totals
            if self.weights is None
            else self.class_totals / self.mean_weight_by_class
        )

    @cached_property
    def group_counts(self) -> IndexArray:
        """The numbers of groups (or, without groups, rows) with a negative and with a positive."""
        if self.groups is not None:
            return np.count_nonzero(self._sum_by_class_and_group(np.ones(len(self.y))), axis=1)
        if self.counts is not None:
            return np.bincount(self.y, self.counts, 2).astype(np.intp)
        positives = np.count_nonzero(self.y)
        return np.array([len(self.y) - positives, positives])

    @property
    def df(self) -> float:
        """The degrees of freedom of a variance."""
        return np.inf if self.groups is None else float(self.group_counts.min() - 1)

    @property
    def max_design_effect(self) -> float:
        """The design effect if the rows of a group were perfectly correlated."""
        if self.groups is None:
            return 1.0
        row_counts = self._sum_by_class_and_group(
            np.ones(len(self.y)) if self.counts is None else self.counts
        )
        return float((np.square(row_counts).sum(axis=1) / row_counts.sum(axis=1)).max())

    def compute_mean(self, values: FloatArray | BoolArray) -> float:
        """Return a weighted mean."""
        if self.weights is None:
            return float(values.mean())
        return float(np.average(values, weights=self.weights))

    def compute_contributions(self, influence: FloatArray) -> FloatArray:
        """Convert `influence`, a derivative by each row's weight, to weighted influence values."""
        if self.weights is None:
            return influence
        if self.prevalence is not None:
            class_means = np.bincount(self.y, influence * self.weights) / self.class_totals
            influence = influence - class_means.take(self.y)
        return influence * self.weights

    def compute_variance(
        self, contributions: FloatArray, *, by_group: bool = True, binomial: bool = False
    ) -> float:
        """Sum the squared contributions of rows, or of groups (Obuchowski, 1997).

        For the AUC of independent rows this is DeLong's variance. `binomial` omits the factor
        n / (n - 1), so that an unweighted proportion gets its usual p (1 - p) / n.
        """
        if self.counts is not None and (self.groups is None or not by_group):
            # The replicates that a frequency weight stands for share the contribution equally.
            contributions = contributions / np.sqrt(self.counts)
        if binomial and self.groups is None:
            return float(contributions @ contributions)
        if self.group_counts.min() < 2:
            return np.nan
        corrections = self.group_counts / (self.group_counts - 1)
        if self.groups is None or not by_group:
            positive_contributions = contributions.compress(self.y)
            positive_sum_squares = positive_contributions @ positive_contributions
            negative_sum_squares = max(contributions @ contributions - positive_sum_squares, 0)
            return float(corrections @ [negative_sum_squares, positive_sum_squares])
        totals = self._sum_by_class_and_group(contributions)
        group_count = np.count_nonzero(np.bincount(self.groups))
        class_variances = corrections @ np.square(totals).sum(axis=1)
        covariance = (totals[0] @ totals[1]) * group_count / (group_count - 1)
        return max(float(class_variances + 2 * covariance), 0.0)

    def _sum_by_class_and_group(self, values: FloatArray) -> FloatArray:
        """Sum `values`, of shape (n_rows,), into an array of shape (2, n_groups)."""
        assert self.groups is not None
        size = 2 * (int(self.groups.max()) + 1)
        totals = np.bincount(2 * self.groups + self.y, values, size).astype(float, copy=False)
        return totals.reshape(-1, 2).T


def scale_to_prevalence(y: BoolArray, weights: FloatArray | None, prevalence: float) -> FloatArray:
    """Scale each class's weights, 1 by default, to give `prevalence` with the same total."""
    weights = np.ones(len(y)) if weights is None else weights
    totals = np.bincount(y, weights, 2)
    targets = totals.sum() * np.array([1 - prevalence, prevalence])
    return weights * targets.take(y) / totals.take(y)


def compute_critical_value(level: float, df: float = np.inf) -> float:
    """Return the two-sided normal quantile for `level`, or Student's if `df` is finite."""
    upper = (1 + check_confidence_level(level)) / 2
    return float(ndtri(upper) if df == np.inf else stdtrit(df, upper))


def compute_wilson_interval(
    proportion: float, trial_count: float, quantile: float
) -> tuple[float, float]:
    """Return Wilson's score interval for a `proportion` of `trial_count` trials."""
    adjustment = quantile**2 / trial_count
    center = proportion + adjustment / 2
    half_width = np.sqrt(adjustment * (proportion * (1 - proportion) + adjustment / 4))
    low = (center - half_width) / (1 + adjustment)
    high = (center + half_width) / (1 + adjustment)
    return (0.0 if proportion == 0 else float(low)), (1.0 if proportion == 1 else float(high))


class VarianceEstimate(NamedTuple):
    """A metric's variance, with the effective sample size and degrees of freedom."""

    variance: float
    effective_sample_size: float  # for a proportion, an upper bound on the number of trials
    df: float

    @classmethod
    def from_contributions(
        cls,
        design: SurveyDesign,
        contributions: FloatArray,
        effective_sample_size: float,
        binomial: bool = False,
    ) -> "VarianceEstimate":
        """Estimate the variance. The groups' design effect is at least 1."""
        variance = design.compute_variance(contributions, binomial=binomial)
        if design.groups is None:
            return cls(variance=variance, effective_sample_size=effective_sample_size, df=design.df)
        row_variance = design.compute_variance(contributions, by_group=False)
        if not row_variance > 1e-24:  # with no variance, assume perfect within-group correlation
            return cls(
                variance=variance,
                effective_sample_size=effective_sample_size / design.max_design_effect,
                df=design.df,
            )
        design_effect = max(variance / row_variance, 1)
        return cls(
            variance=row_variance * design_effect,
            effective_sample_size=effective_sample_size / design_effect,
            df=design.df,
        )


def compute_wald_interval(
    value: float, variance_estimate: VarianceEstimate, level: float
) -> tuple[float, float]:
    """Return Wald's interval."""
    half_width = compute_critical_value(level, variance_estimate.df) * math.sqrt(
        variance_estimate.variance
    )
    return value - half_width, value + half_width


def compute_log_interval(
    value: float, variance_estimate: VarianceEstimate, level: float
) -> tuple[float, float]:
    """Return Wald's interval for the logarithm, transformed back."""
    low, high = compute_wald_interval(0, variance_estimate, level)
    with np.errstate(all="ignore"):
        low, high = value * np.exp(np.divide([low, high], value))
    return float(low), float(high)


def compute_proportion_interval(
    value: float, variance_estimate: VarianceEstimate, level: float
) -> tuple[float, float]:
    """Return Wilson's score interval, with the number of trials that the variance implies."""
    variance, trial_count, df = variance_estimate
    if 0 < value < 1 and variance > 0:
        trial_count = min(trial_count, value * (1 - value) / variance)
    return compute_wilson_interval(value, trial_count, compute_critical_value(level, df))


def compute_gini_interval(
    value: float, variance_estimate: VarianceEstimate, level: float
) -> tuple[float, float]:
    """Return the interval of a metric from -1 to 1, treated as 2 × a proportion − 1."""
    halved = variance_estimate._replace(variance=variance_estimate.variance / 4)
    low, high = compute_proportion_interval((1 + value) / 2, halved, level)
    return 2 * low - 1, 2 * high - 1


def compute_ks_interval(
    value: float, variance_estimate: VarianceEstimate, level: float
) -> tuple[float, float]:
    """Return the interval of the largest of many differences, which is biased upwards.

    The lower limit takes Kolmogorov's quantile in place of the normal one, so it is 0 whenever
    the two-sample test does not reject.
    """
    _, high = compute_gini_interval(value, variance_estimate, level)
    simultaneous_level = 2 * ndtr(2 * kolmogi(1 - level)) - 1
    low, _ = compute_gini_interval(value, variance_estimate, simultaneous_level)
    return max(low, 0.0), high


def compute_format2_ks_interval(
    value: float, variance_estimate: VarianceEstimate, level: float
) -> tuple[float, float]:
    """Return the pointwise interval that a result stored in format 1 or 2 reported."""
    low, high = compute_gini_interval(value, variance_estimate, level)
    return max(low, 0.0), high
