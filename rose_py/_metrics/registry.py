"""The registry of metrics, and the estimators of those that don't need probabilities."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rose_py._metrics import calibration
from rose_py._metrics.ranking import MetricEstimate, MetricInput, SortedScores
from rose_py._metrics.survey_design import (
    VarianceEstimate,
    compute_format2_ks_interval,
    compute_gini_interval,
    compute_ks_interval,
    compute_log_interval,
    compute_proportion_interval,
    compute_wald_interval,
)
from rose_py._utils.checks import check_confidence_level
from rose_py._utils.report import format_number
from rose_py._utils.typing import FloatArray

_SEARCH_SIDES: tuple[Literal["left", "right"], ...] = "right", "left"
IntervalMethod = Callable[[float, VarianceEstimate, float], tuple[float, float]]
# Which direction is better. A calibration metric has a target value instead.
HIGHER_IS_BETTER = 1
LOWER_IS_BETTER = -1
TARGET = 0
_OUTLIER_SENSITIVE_METRICS = (
    "average_precision",
    "brier",
    "observed_expected",
    "calibration_intercept",
)
_DISPLAY_NAMES = {
    "auc": "AUC",
    "ks": "KS",
    "precision": "precision (PPV)",
    "npv": "NPV",
    "F": "F1",
    "deviance": "mean deviance",
    "observed_expected": "observed / expected",
}
_SUMMARY_ONLY_METRICS = ("gini", "ks", "top_decile_rate", "deviance")


def estimate_auc_from_sorted(sorted_scores: SortedScores) -> MetricEstimate:
    """Return the probability that a positive outscores a negative. A tie counts as 0.5."""
    positives = sorted_scores.positives
    negatives = sorted_scores.negatives
    pair_weight = positives.total * negatives.total
    before_ties, after_ties = map(negatives.sum_weight_from, sorted_scores.ranks_among_negatives)
    negatives_below = negatives.total - (before_ties + after_ties) / 2  # per positive
    value = _snap_to_bounds(positives.apply_weights(negatives_below).sum() / pair_weight)

    def compute_influence() -> FloatArray:
        half_weights = positives.apply_weights(np.full(len(negatives_below), 0.5 / pair_weight))
        at_or_below = sorted_scores.accumulate_to_negatives(half_weights)
        below = sorted_scores.accumulate_to_negatives(half_weights, include_ties=False)
        positive_influence = negatives_below / pair_weight - value / positives.total
        negative_influence = (1 - value) / negatives.total - (at_or_below + below)
        return sorted_scores.restore_row_order(positive_influence, negative_influence)

    # Newcombe's (2006) model variance is value * (1 - value) / effective_sample_size.
    negative_size, positive_size = sorted_scores.design.effective_sizes.tolist()
    correlation_sum = (1 - value) / (2 - value) + value / (1 + value)
    effective_sample_size = (
        positive_size
        * negative_size
        / (1 + ((positive_size + negative_size) / 2 - 1) * correlation_sum)
    )
    return MetricEstimate(value, compute_influence, effective_sample_size)


def estimate_auc(metric_input: MetricInput) -> MetricEstimate:
    """Return the area under the ROC curve."""
    return estimate_auc_from_sorted(metric_input.sorted_scores)


def estimate_gini(metric_input: MetricInput) -> MetricEstimate:
    """Return the Gini coefficient, 2 × AUC − 1."""
    auc, compute_auc_influence, effective_sample_size = estimate_auc(metric_input)
    return MetricEstimate(2 * auc - 1, lambda: 2 * compute_auc_influence(), effective_sample_size)


def estimate_ks(metric_input: MetricInput) -> MetricEstimate:
    """Return the Kolmogorov-Smirnov distance between the two classes' score distributions."""
    sorted_scores = metric_input.sorted_scores
    positives = sorted_scores.positives
    negatives = sorted_scores.negatives
    true_positives, false_positives = sorted_scores.count_predicted_positives()
    true_positives_above, false_positives_above = sorted_scores.count_predicted_positives(
        include_ties=False
    )
    positive_differences = true_positives / positives.total - false_positives / negatives.total
    negative_differences = (
        false_positives_above / negatives.total - true_positives_above / positives.total
    )
    is_positive_higher = positive_differences.max() >= negative_differences.max()
    differences = positive_differences if is_positive_higher else negative_differences

    def compute_influence() -> FloatArray:
        threshold = positives.scores[differences.argmax()]
        predicted_positive = (
            metric_input.scores >= threshold
            if is_positive_higher
            else metric_input.scores <= threshold
        )
        thresholded = MetricInput(metric_input.design, metric_input.scores, predicted_positive)
        tn, fp, fn, tp = thresholded.cell_weights
        derivatives = (
            np.array([fp, -tn, -tp, fn]) / np.repeat(metric_input.design.class_totals, 2) ** 2
        )
        return derivatives.take(thresholded.cells)

    # Selecting the threshold also favors a small variance, so that of two equal rates is a floor.
    effective_sample_size = 4 / (1 / metric_input.design.effective_sizes).sum()
    return MetricEstimate(
        _snap_to_bounds(differences.max()), compute_influence, effective_sample_size
    )


def estimate_average_precision(metric_input: MetricInput) -> MetricEstimate:
    """Return the mean precision with the threshold at each positive's score."""
    sorted_scores = metric_input.sorted_scores
    positives = sorted_scores.positives
    true_positives, false_positives = sorted_scores.count_predicted_positives()
    precisions = true_positives / (true_positives + false_positives)
    value = _snap_to_bounds(positives.apply_weights(precisions).sum() / positives.total)

    def compute_influence() -> FloatArray:
        # A row also changes the precision at every positive that scores no higher.
        scaled_weights = (
            positives.apply_weights(1 / (true_positives + false_positives)) / positives.total
        )
        precision_changes = (scaled_weights * (1 - precisions)).cumsum()[
            sorted_scores.ranks_among_positives[1] - 1
        ]
        positive_influence = (precisions - value) / positives.total + precision_changes
        negative_influence = sorted_scores.accumulate_to_negatives(-scaled_weights * precisions)
        return sorted_scores.restore_row_order(positive_influence, negative_influence)

    return MetricEstimate(
        value, compute_influence, effective_sample_size=metric_input.design.effective_sizes[1]
    )


def estimate_top_decile_rate(metric_input: MetricInput) -> MetricEstimate:
    """Return the prevalence in the top decile of scores. Ties at its boundary are prorated."""
    sorted_scores = metric_input.sorted_scores
    design = metric_input.design
    decile_weight = design.class_totals.sum() / 10
    top_5_positives, top_10_positives, top_15_positives = sorted_scores.count_top_positives(
        np.array([0.05, 0.1, 0.15])
    )
    value = _snap_to_bounds(top_10_positives / decile_weight)

    [threshold] = sorted_scores.find_scores_at_depths(np.array([decile_weight]))
    positives_above, negatives_above, positives_at_least, negatives_at_least = (
        float(class_scores.sum_weight_above(np.array([threshold]), side)[0])
        for side in _SEARCH_SIDES
        for class_scores in (sorted_scores.positives, sorted_scores.negatives)
    )
    weight_above = positives_above + negatives_above
    tied_weight = positives_at_least + negatives_at_least - weight_above
    tied_fraction = (decile_weight - weight_above) / tied_weight  # tied rows in the decile
    has_many_ties = tied_weight > max(decile_weight / 4, 2 * design.mean_weight_by_class.max())

    def compute_influence() -> FloatArray:
        # A row that enters the decile displaces one at its boundary, where the rate is lower.
        if has_many_ties:
            boundary_rate = (positives_at_least - positives_above) / tied_weight
            weights = (
                (metric_input.scores > threshold)
                + (metric_input.scores == threshold) * tied_fraction
            ) / decile_weight
        else:
            boundary_rate = (top_15_positives - top_5_positives) / decile_weight
            weights = (metric_input.scores >= threshold) / (weight_above + tied_weight)
        influence = weights * (design.y - boundary_rate)
        return influence - design.compute_mean(influence)

    # Kish's effective size, for when too few positives are in the decile to estimate a variance.
    row_weight = design.mean_weight_by_class[0 if value else 1]
    if has_many_ties:
        effective_weight = decile_weight**2 / (weight_above + tied_weight * tied_fraction**2)
    else:
        effective_weight = decile_weight if value in (0, 1) else np.inf
    return MetricEstimate(value, compute_influence, effective_weight / row_weight)


def make_rate_estimator(
    numerator: Sequence[int], denominator: Sequence[int]
) -> Callable[[MetricInput], MetricEstimate]:
    """Return the estimator of a ratio of two weighted sums of the cells TN, FP, FN and TP."""
    numerator_weights = np.array(numerator)
    denominator_weights = np.array(denominator)

    def estimate_rate(metric_input: MetricInput) -> MetricEstimate:
        total = float(denominator_weights @ metric_input.cell_weights)
        if not total:
            return MetricEstimate(np.nan)
        value = float(numerator_weights @ metric_input.cell_weights) / total
        effective_sample_size = np.inf
        if value in (0, 1):  # the variance is 0, so the trials are counted in row weights
            opposing_cells = denominator_weights - numerator_weights if value else numerator_weights
            effective_sample_size = (
                total / (metric_input.design.mean_weight_by_class.repeat(2) * opposing_cells).max()
            )
        return MetricEstimate(
            value,
            lambda: ((numerator_weights - value * denominator_weights) / total).take(
                metric_input.cells
            ),
            effective_sample_size,
        )

    return estimate_rate


def _snap_to_bounds(fraction: float) -> float:
    """Round `fraction` to 0 or 1 if it differs from them only by rounding error."""
    if fraction < 1e-13:
        return 0.0
    if fraction > 1 - 1e-13:
        return 1.0
    return float(fraction)


class Metric(NamedTuple):
    """A metric's direction, required input, estimator and interval method."""

    direction: int
    required_input: Literal["ranking", "threshold", "probabilities", "truth"]
    estimate: Callable[[MetricInput], MetricEstimate]
    compute_interval: IntervalMethod

    @property
    def compares_classes(self) -> bool:
        """Whether the metric needs rows of both classes."""
        return self.required_input == "ranking" or self.direction == TARGET

    def is_applicable(self, metric_input: MetricInput) -> bool:
        """Return whether the predictions are of the kind that this metric needs."""
        return (
            self.required_input in ("ranking", "threshold")
            or metric_input.probabilities is not None
        )


# A rate's cells are in the order TN, FP, FN, TP.
_RECALL = Metric(
    HIGHER_IS_BETTER,
    "threshold",
    make_rate_estimator([0, 0, 0, 1], [0, 0, 1, 1]),
    compute_proportion_interval,
)
METRICS = {
    "auc": Metric(HIGHER_IS_BETTER, "ranking", estimate_auc, compute_proportion_interval),
    "gini": Metric(HIGHER_IS_BETTER, "ranking", estimate_gini, compute_gini_interval),
    "ks": Metric(HIGHER_IS_BETTER, "ranking", estimate_ks, compute_ks_interval),
    "average_precision": Metric(
        HIGHER_IS_BETTER, "ranking", estimate_average_precision, compute_proportion_interval
    ),
    "top_decile_rate": Metric(
        HIGHER_IS_BETTER, "ranking", estimate_top_decile_rate, compute_proportion_interval
    ),
    "sensitivity": _RECALL,
    "recall": _RECALL,
    "specificity": Metric(
        HIGHER_IS_BETTER,
        "threshold",
        make_rate_estimator([1, 0, 0, 0], [1, 1, 0, 0]),
        compute_proportion_interval,
    ),
    "precision": Metric(
        HIGHER_IS_BETTER,
        "threshold",
        make_rate_estimator([0, 0, 0, 1], [0, 1, 0, 1]),
        compute_proportion_interval,
    ),
    "npv": Metric(
        HIGHER_IS_BETTER,
        "threshold",
        make_rate_estimator([1, 0, 0, 0], [1, 0, 1, 0]),
        compute_proportion_interval,
    ),
    "F": Metric(
        HIGHER_IS_BETTER,
        "threshold",
        make_rate_estimator([0, 0, 0, 2], [0, 1, 1, 2]),
        compute_proportion_interval,
    ),
    "brier": Metric(
        LOWER_IS_BETTER, "probabilities", calibration.estimate_brier_score, compute_log_interval
    ),
    "deviance": Metric(
        LOWER_IS_BETTER, "probabilities", calibration.estimate_mean_deviance, compute_log_interval
    ),
    "observed_expected": Metric(
        TARGET, "probabilities", calibration.estimate_observed_expected, compute_log_interval
    ),
    "calibration_intercept": Metric(
        TARGET, "probabilities", calibration.estimate_intercept, compute_wald_interval
    ),
    "calibration_slope": Metric(
        TARGET, "probabilities", calibration.estimate_slope, compute_wald_interval
    ),
    "msd": Metric(LOWER_IS_BETTER, "truth", calibration.estimate_msd, compute_log_interval),
}
METRIC_NAMES = tuple(name for name, metric in METRICS.items() if metric.required_input != "truth")


def compute_if_defined(name: str, metric_input: MetricInput) -> float:
    """Return a metric, or NaN if it needs a class or a kind of prediction that is absent."""
    metric = METRICS[name]
    design = metric_input.design
    needs_both_classes = metric.compares_classes or design.prevalence is not None
    has_required_rows = design.has_both_classes if needs_both_classes else len(design.y) > 0
    if not (has_required_rows and metric.is_applicable(metric_input)):
        return np.nan
    return metric.estimate(metric_input).value


def tabulate_single_class(metric_input: MetricInput) -> pd.DataFrame:
    """Return the metrics that rows of one class define, without intervals."""
    names = [name for name in METRIC_NAMES if METRICS[name].is_applicable(metric_input)]
    return tabulate_metrics(
        {name: (compute_if_defined(name, metric_input), np.nan, np.nan) for name in names}
    )


def compute_r_metric(name: str, metric_input: MetricInput) -> float:
    """Return a metric as R's ROSE computes it."""
    if name == "auc":
        return metric_input.sorted_scores.compute_r_curve()[1]
    value = METRICS[name].estimate(metric_input).value
    if name == "F":  # R reports half the F1 score, or NaN if there are no true positives
        return value / 2 if value else np.nan
    return value


def get_interval_method(name: str, is_format2: bool) -> IntervalMethod:
    """Return a metric's interval method. A result stored in format 2 keeps its original one."""
    if is_format2 and name == "ks":
        return compute_format2_ks_interval
    return METRICS[name].compute_interval


def compute_metric_interval(
    name: str, estimate: MetricEstimate, metric_input: MetricInput, level: float, is_format2: bool
) -> tuple[float, float]:
    """Return a metric's confidence interval."""
    check_confidence_level(level)
    if not np.isfinite(estimate.value):
        return np.nan, np.nan
    contributions = metric_input.design.compute_contributions(estimate.compute_influence())
    is_binomial = METRICS[name].required_input == "threshold"
    variance_estimate = VarianceEstimate.from_contributions(
        metric_input.design, contributions, estimate.effective_sample_size, is_binomial
    )
    return compute_widened_interval(
        name, estimate.value, variance_estimate, [metric_input], level, is_format2
    )


def compute_widened_interval(
    name: str,
    value: float,
    variance_estimate: VarianceEstimate,
    inputs: Iterable[MetricInput],
    level: float,
    is_format2: bool,
) -> tuple[float, float]:
    """Return the interval of `value`, a mean over `inputs`, covering an extreme negative too."""
    compute_interval = get_interval_method(name, is_format2)
    low, high = compute_interval(value, variance_estimate, level)
    if name not in _OUTLIER_SENSITIVE_METRICS:
        return low, high
    extended = filter(None, (x.add_extreme_negative(is_format2) for x in inputs))
    if extended_values := [METRICS[name].estimate(x).value for x in extended]:
        extended_value = float(np.mean(extended_values))
        extended_low, extended_high = compute_interval(extended_value, variance_estimate, level)
        return min(low, extended_low), max(high, extended_high)
    return low, high


def tabulate_metrics(rows: dict[str, tuple[float, float, float]]) -> pd.DataFrame:
    """Return a table of `rows`, which maps each metric's name to (estimate, low, high)."""
    index = pd.Index(list(rows), name="measure")
    return pd.DataFrame(
        np.array(list(rows.values())), index=index, columns=["estimate", "low", "high"]
    )


def format_metrics(table: pd.DataFrame, brief: bool) -> dict[str, object]:
    """Return each metric's display name and its formatted estimate and interval."""
    omitted = ["recall", *(_SUMMARY_ONLY_METRICS if brief else ())]
    fields: dict[str, object] = {}
    for name, value, low, high in table.drop(omitted, errors="ignore").itertuples():
        interval = "" if np.isnan(low) else f"({format_number((low, high))})"
        display_name = _DISPLAY_NAMES.get(name, name.replace("_", " "))
        fields[display_name] = f"{format_number(value):<9} {interval}".rstrip()
    return fields
