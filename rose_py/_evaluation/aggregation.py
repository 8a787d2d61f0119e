"""From out-of-fold predictions to metrics and their intervals: one aggregation for each metric."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, ndtr

from rose_py._data.scores import round_to_dtype
from rose_py._metrics.ranking import MetricInput
from rose_py._metrics.registry import (
    METRICS,
    compute_if_defined,
    compute_r_metric,
    compute_widened_interval,
)
from rose_py._metrics.survey_design import SurveyDesign, VarianceEstimate
from rose_py._model.arguments import TrainingData
from rose_py._model.procedure import PipelineOutput
from rose_py._stored import Serializable
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray

MetricLike: TypeAlias = str | Callable[[IndexArray, FloatArray], float]
Repeats: TypeAlias = Sequence[Sequence["FoldPredictions"]]  # the folds of each repeat

# Ranking the rows of different fits against each other would understate these.
WITHIN_FOLD_METRICS = ("auc", "gini")
# These are means over rows, so a single fold gives an unbiased estimate of the pooled value.
ADDITIVE_METRICS = ("sensitivity", "recall", "specificity", "brier", "deviance")
_TREND_ALPHA = 0.01


@dataclass(frozen=True, eq=False)
class FoldPredictions(
    Serializable,
    tag="Outputs",
    stored_names={"row_indices": "rows", "responses": "shown", "predicted_positive": "flagged"},
):
    """The predictions for some rows. Each array has shape (n_rows,)."""

    row_indices: IndexArray
    scores: FloatArray  # for ranking: extreme log-odds can round to the same probability
    responses: FloatArray  # what is compared with the threshold, and passed to a user's metric
    predicted_positive: BoolArray
    probabilities: FloatArray | None  # calibrated

    @classmethod
    def concatenate(cls, folds: Iterable["FoldPredictions"]) -> "FoldPredictions":
        """Pool the predictions of several fits."""
        folds = list(folds)
        probabilities = [fold.probabilities for fold in folds if fold.probabilities is not None]
        has_probabilities = len(probabilities) == len(folds)
        return cls(
            row_indices=np.concatenate([fold.row_indices for fold in folds]),
            scores=np.concatenate([fold.scores for fold in folds]),
            responses=np.concatenate([fold.responses for fold in folds]),
            predicted_positive=np.concatenate([fold.predicted_positive for fold in folds]),
            probabilities=np.concatenate(probabilities) if has_probabilities else None,
        )

    def take(self, positions: IndexArray) -> "FoldPredictions":
        """Select the predictions at `positions` in these arrays."""
        return FoldPredictions(
            row_indices=self.row_indices[positions],
            scores=self.scores[positions],
            responses=self.responses[positions],
            predicted_positive=self.predicted_positive[positions],
            probabilities=None if self.probabilities is None else self.probabilities[positions],
        )


class AggregateMetric(NamedTuple):
    """A cross-validated metric, and the values that it averages, of shape (n_parts,)."""

    value: float
    by_part: FloatArray


class Linearization(NamedTuple):
    """A metric's aggregate, and each row's contribution to its error, of shape (n_rows,)."""

    value: float
    contributions: FloatArray
    effective_sample_size: float


@dataclass(frozen=True, eq=False)
class Aggregator(Serializable, tag="Scorer"):
    """The true classes and the sampling design of all the rows, and how predictions are read.

    A "part" is a set of predictions that is measured as a whole: a fold, or a pooled repeat.
    """

    y: BoolArray
    groups: IndexArray | None = None
    threshold: float | None = None  # by default each fit's own
    scale: Literal["population", "link", "response"] = "population"  # the last two are R's
    r_compat: bool = False
    truth: FloatArray | None = None
    weights: FloatArray | None = None
    prevalence: float | None = None
    is_format2: bool = False  # if so, it keeps the equal fold weights and intervals that it had

    @classmethod
    def from_training_data(cls, data: TrainingData, threshold: float | None = None) -> "Aggregator":
        """Read calibrated predictions, with the sampling design of `data`."""
        dataset = data.dataset
        aggregator = cls(
            dataset.y,
            groups=dataset.groups,
            threshold=threshold,
            weights=dataset.weights,
            prevalence=data.prevalence,
        )
        return aggregator.with_population_weights() if data.has_constant_rates else aggregator

    def with_population_weights(self) -> "Aggregator":
        """Give each row its weight in the population, so that a part has its own prevalence."""
        design = SurveyDesign(self.y, self.weights, prevalence=self.prevalence)
        return replace(self, weights=design.weights, prevalence=None)

    def read_output(
        self, output: PipelineOutput, row_indices: IndexArray | None
    ) -> FoldPredictions:
        """Convert a fit's output for some rows, or for all if `row_indices` is None."""
        corrected = output.corrected
        probabilities = corrected.to_response() if corrected.is_probabilistic else None
        if self.scale == "population":
            scores = corrected.to_link()
            responses = corrected.values if probabilities is None else probabilities
            predicted_positive = output.classify(responses, self.threshold)
        else:
            assert self.threshold is not None
            raw = output.uncorrected
            responses = scores = raw.to_link()
            if self.scale == "response":
                responses = expit(raw.values) if raw.scale == "margin" else raw.to_response()
            predicted_positive = responses >= round_to_dtype(raw.dtype, self.threshold)
        return FoldPredictions(
            row_indices=np.arange(len(self.y)) if row_indices is None else row_indices,
            scores=responses if self.r_compat else scores,
            responses=responses,
            predicted_positive=predicted_positive,
            probabilities=probabilities,
        )

    def build_metric_input(self, part: FoldPredictions, tracks_rows: bool = False) -> MetricInput:
        """Join predictions with their classes and, if `tracks_rows`, their groups or rows."""
        indices = part.row_indices
        groups = indices if self.groups is None else self.groups[indices]
        design = SurveyDesign(
            self.y[indices],
            None if self.weights is None else self.weights[indices],
            groups if tracks_rows else None,
            self.prevalence,
        )
        truth = None if self.truth is None else self.truth[indices]
        return MetricInput(design, part.scores, part.predicted_positive, part.probabilities, truth)

    def compute_metrics(self, metrics: Sequence[MetricLike], part: FoldPredictions) -> list[float]:
        """Return the metrics of one part, with NaN for any that is undefined in it."""
        metric_input = self.build_metric_input(part)
        design = metric_input.design

        def compute_metric(metric: MetricLike) -> float:
            if not isinstance(metric, str):
                if not design.has_both_classes:
                    return np.nan
                return float(metric(design.y.astype(np.intp), part.responses.copy()))
            value = compute_if_defined(metric, metric_input)
            if self.r_compat and not np.isnan(value):
                return compute_r_metric(metric, metric_input)
            return value

        return list(map(compute_metric, metrics))

    def select_parts(self, repeats: Repeats, pools: bool) -> list[FoldPredictions]:
        """Return the folds or, if `pools` or they can't be ranked, each repeat pooled."""
        folds = list(chain.from_iterable(repeats))
        if self.needs_pooling(folds) or pools:
            return [FoldPredictions.concatenate(repeat) for repeat in repeats]
        return folds

    def needs_pooling(self, folds: Sequence[FoldPredictions]) -> bool:
        """Return whether half of a class is in folds that lack the other class."""
        counts = self._count_classes(folds)
        if not counts.sum(axis=0).all():
            raise ValueError("The rows that are tested are all of one class. Choose other folds.")
        rankable = counts[counts.all(axis=1)]
        return bool((2 * rankable.sum(axis=0) <= counts.sum(axis=0)).any())

    def compute_part_weights(self, parts: Sequence[FoldPredictions]) -> FloatArray:
        """Weight each part by n0 n1 / (n0 + n1), to which its AUC's precision is proportional.

        Stratified folds differ only by rounding, and are weighted equally.
        """
        counts = self._count_classes(parts)
        if self.is_format2 or np.ptp(counts, axis=0).max() <= 1:
            return np.ones(len(parts))
        return counts.prod(axis=1) / counts.sum(axis=1)

    def aggregate_metrics(
        self, names: Sequence[str], repeats: Repeats
    ) -> dict[str, AggregateMetric]:
        """Return each metric's weighted mean over the folds, or over the pooled repeats."""
        metrics = {}
        for pools in False, True:
            selected = [name for name in names if is_pooled(name) == pools]
            parts = self.select_parts(repeats, pools)
            by_part = np.array([self.compute_metrics(selected, part) for part in parts])
            weights = self.compute_part_weights(parts)
            for name, values in zip(selected, by_part.T, strict=True):
                metrics[name] = AggregateMetric(average_finite(values, weights), values)
        return metrics

    def linearize(self, name: str, parts: Sequence[FoldPredictions]) -> Linearization:
        """Return a metric's weighted mean over `parts`, with what its interval needs."""
        usable = [part for part in parts if self._count_classes([part]).all()]
        inputs = [self.build_metric_input(part, tracks_rows=True) for part in usable]
        estimates = [METRICS[name].estimate(metric_input) for metric_input in inputs]
        values = np.array([estimate.value for estimate in estimates])
        contributions = np.zeros(len(self.y))
        if not np.isfinite(values).any():
            return Linearization(np.nan, contributions, np.nan)
        weights = self.compute_part_weights(parts)[self._count_classes(parts).all(axis=1)]
        mean = average_finite(values, weights)
        weights = weights / weights[np.isfinite(values)].sum()

        test_counts = np.zeros(len(self.y))
        inverse_sample_size = 0.0
        variance_if_independent = 0.0
        for index in np.flatnonzero(np.isfinite(values)):
            estimate = estimates[index]
            design = inputs[index].design
            errors = design.compute_contributions(estimate.compute_influence())
            if name in WITHIN_FOLD_METRICS:
                # Center the placements on the overall mean: a fold may have just one positive.
                row_weights = 1 if design.weights is None else design.weights
                errors += (estimate.value - mean) * row_weights / design.class_totals.take(design.y)
            contributions[usable[index].row_indices] += weights[index] * errors
            test_counts[usable[index].row_indices] += 1
            inverse_sample_size += weights[index] ** 2 / estimate.effective_sample_size
            variance_if_independent += weights[index] ** 2 * float(errors @ errors)
        # Another repeat tests the same rows, so it adds information only where its errors differ.
        redundancy = test_counts[test_counts > 0].mean()
        if variance_if_independent > 1e-24:
            variance_ratio = contributions @ contributions / variance_if_independent
            redundancy = np.clip(variance_ratio, 1, redundancy)
        sample_size = 1 / (inverse_sample_size * redundancy) if inverse_sample_size else np.inf
        return Linearization(mean, contributions, sample_size)

    def estimate_variance(
        self, parts: Sequence[FoldPredictions], errors: Linearization, tests_also_train: bool
    ) -> VarianceEstimate:
        """Return the variance of a cross-validated metric.

        The contributions count a row's effect as a test row. If it also trains the models that
        score other rows, that adds a covariance, which is at most the variance itself when the two
        roles are symmetric; hence the factor 2. The effective sample size is not adjusted: it only
        keeps the interval as wide as a fixed test set's.
        """
        tested = np.flatnonzero(np.bincount(np.concatenate([part.row_indices for part in parts])))
        design = SurveyDesign(
            self.y[tested], groups=None if self.groups is None else self.groups[tested]
        )
        variance, sample_size, _ = VarianceEstimate.from_contributions(
            design, errors.contributions[tested], errors.effective_sample_size
        )
        inflation = 2 if tests_also_train else 1
        return VarianceEstimate(inflation * variance, sample_size, design.group_counts.min() - 1)

    def compute_interval(
        self, name: str, parts: Sequence[FoldPredictions], level: float, tests_also_train: bool
    ) -> tuple[float, float, float]:
        """Return a metric's weighted mean over `parts`, and the limits of its interval."""
        errors = self.linearize(name, parts)
        if np.isnan(errors.value):
            return np.nan, np.nan, np.nan
        variance = self.estimate_variance(parts, errors, tests_also_train)
        inputs = (x for x in map(self.build_metric_input, parts) if x.design.has_both_classes)
        return errors.value, *compute_widened_interval(
            name, errors.value, variance, inputs, level, self.is_format2
        )

    def compare_paired(
        self,
        name: str,
        first: Sequence[FoldPredictions],
        second: Sequence[FoldPredictions],
        tests_also_train: bool,
    ) -> VarianceEstimate:
        """Return the variance of a difference in a metric between predictions of the same rows."""
        a = self.linearize(name, first)
        b = self.linearize(name, second)
        difference = Linearization(a.value - b.value, a.contributions - b.contributions, np.inf)
        return self.estimate_variance([*first, *second], difference, tests_also_train)

    def has_trend(self, periods: Mapping[int, Sequence[FoldPredictions]]) -> bool:
        """Test the slope of the AUC over `periods`, by weighted least squares."""
        rows = []
        for period, folds in periods.items():
            errors = self.linearize("auc", folds)
            if np.isfinite(errors.value):
                variance, sample_size, _ = self.estimate_variance(folds, errors, False)
                rows.append((period, errors.value, variance, sample_size))
        if len(rows) < 2:
            return False
        times, aucs, variances, sample_sizes = np.transpose(rows)
        # DeLong's variance is 0 or undefined in a period with very few positives.
        model_variances = max(aucs.mean() * (1 - aucs.mean()), 1e-9) / sample_sizes
        precisions = 1 / np.fmax(variances, model_variances)
        times -= np.average(times, weights=precisions)
        statistic = (precisions * times) @ aucs / np.sqrt(precisions @ times**2)
        return bool(2 * ndtr(-abs(statistic)) < _TREND_ALPHA)

    def _count_classes(self, parts: Sequence[FoldPredictions]) -> IndexArray:
        """Return the numbers of negatives and positives, of shape (n_parts, 2)."""
        return np.array([np.bincount(self.y[part.row_indices], minlength=2) for part in parts])


def is_pooled(name: str) -> bool:
    """Return whether a metric is taken from each repeat's pooled predictions, not fold by fold."""
    return name not in WITHIN_FOLD_METRICS


def is_biased_in_a_fold(metric: MetricLike) -> bool:
    """Return whether one fold has too few positives to estimate the cross-validated value."""
    return isinstance(metric, str) and is_pooled(metric) and metric not in ADDITIVE_METRICS


def average_finite(values: FloatArray, weights: FloatArray) -> float:
    """Return the weighted mean of the finite `values`, or NaN if there are none."""
    is_finite = np.isfinite(values)
    if not weights[is_finite].any():
        return np.nan
    return float(np.average(values[is_finite], weights=weights[is_finite]))


def get_metric_name(metric: MetricLike) -> str:
    """Return a metric's name in results."""
    return metric if isinstance(metric, str) else getattr(metric, "__name__", "measure")
