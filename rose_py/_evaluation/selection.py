"""Selection on out-of-fold predictions, of a candidate or a threshold, without selection bias."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rose_py._evaluation.aggregation import (
    Aggregator,
    FoldPredictions,
    Linearization,
    Repeats,
    is_pooled,
)
from rose_py._metrics.registry import METRICS, tabulate_metrics
from rose_py._metrics.survey_design import compute_log_interval, compute_proportion_interval
from rose_py._metrics.thresholds import ThresholdRule, ThresholdSelector
from rose_py._utils.report import Report, Result
from rose_py._utils.typing import FloatArray

_SELECTION_REPLICATES = 1000
_THRESHOLD_REPLICATES = 200
_LEVEL = 0.95
# The factor lies between 1 and 2 (see `Aggregator.estimate_variance`). An interval can take the
# upper bound, but an estimate would be biased at either end.
_VARIANCE_INFLATION = 1.5


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Result, tag="Selection"):
    """The best candidate of a comparison. See `Comparison.select_best`.

    Attributes
    ----------
    formula, learner, remedy : str
        The winner. Each is its key, if that argument of `compare` was a dict.
    measure : str
    estimate : float
        The winner's measure, corrected for having been selected.
    interval : (float, float)
        The 95% interval of `estimate`.
    uncorrected : float
        The winner's cross-validated measure.
    """

    formula: str
    learner: str
    remedy: str
    measure: str
    estimate: float
    interval: tuple[float, float]
    uncorrected: float

    _exported = ("formula", "learner", "remedy", "measure", "estimate", "interval", "uncorrected")

    def _build_report(self, include_tables: bool) -> Report:
        fields = {
            "formula": self.formula,
            "learner": f"{self.learner}, with the remedy {self.remedy}",
            f"{self.measure}, cross-validated": self.uncorrected,
            "corrected for selection": self.estimate,
            "95% interval": self.interval,
        }
        return Report("Best candidate", fields)


def generate_bootstrap_counts(
    aggregator: Aggregator, replicate_count: int, seed: int
) -> Iterator[FloatArray]:
    """Yield how often each row is drawn, together with its group if it has one.

    Rows that were sampled by class are drawn by class. A sample is drawn again unless it has two
    distinct rows of each class, or all that there are.
    """
    rng = np.random.default_rng(seed % 2**32)
    y = aggregator.y
    units = np.arange(len(y)) if aggregator.groups is None else aggregator.groups
    unit_count = int(units.max()) + 1
    strata = [np.arange(unit_count)]
    if aggregator.prevalence is not None or aggregator.weights is not None:
        has_positive = np.bincount(units, y, unit_count) > 0
        strata = [np.flatnonzero(mask) for mask in (has_positive, ~has_positive) if mask.any()]
    min_counts = np.minimum(np.bincount(y), 2)
    while replicate_count:
        drawn = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in strata])
        counts = np.bincount(drawn, minlength=unit_count).astype(float)[units]
        if (np.bincount(y, counts > 0) >= min_counts).all():
            replicate_count -= 1
            yield counts


def correct_for_selection(
    name: str,
    candidates: Mapping[tuple[str, ...], Repeats],
    aggregator: Aggregator,
    tests_also_train: bool,
    seed: int,
) -> tuple[tuple[str, ...], float, tuple[float, float]]:
    """Return the best candidate, its corrected metric, and the interval of that.

    This is Tsamardinos's BBC-CV: select on a bootstrap sample of the predictions, and score the
    winner on the other rows. Each metric is linearized in the rows' weights, so that a replicate
    is one matrix product. If tested rows also train, the variance is inflated.
    """
    metric = METRICS[name]
    parts = [aggregator.select_parts(x, is_pooled(name)) for x in candidates.values()]
    linearized = [aggregator.linearize(name, candidate_parts) for candidate_parts in parts]
    values = np.array([linearization.value for linearization in linearized])
    if np.isnan(values).all():
        raise ValueError(f"No candidate has a value of measure={name!r} in all of its folds.")
    contributions = np.array([linearization.contributions for linearization in linearized])
    contributions *= math.sqrt(_VARIANCE_INFLATION) if tests_also_train else 1
    class_sizes = np.bincount(aggregator.y)
    estimates = []
    for counts in generate_bootstrap_counts(aggregator, _SELECTION_REPLICATES, seed):
        winner = np.nanargmax(metric.direction * (values + contributions @ (counts - 1)))
        is_out_of_bag = counts == 0
        fractions = np.bincount(aggregator.y, is_out_of_bag) / class_sizes
        if fractions.all():
            changes = contributions @ (is_out_of_bag / fractions.take(aggregator.y) - 1)
            # The candidates' mean change has expectation 0, so removing it only reduces noise.
            estimates.append(values[winner] + changes[winner] - changes.mean())
    best = int(np.nanargmax(metric.direction * values))
    bias = max(metric.direction * (values[best] - np.mean(estimates)), 0)
    estimate = float(max(values[best] - metric.direction * bias, -1 if name == "gini" else 0))
    variance = aggregator.estimate_variance(parts[best], linearized[best], tests_also_train)
    return list(candidates)[best], estimate, metric.compute_interval(estimate, variance, _LEVEL)


def cross_validate_threshold(
    rule: ThresholdRule,
    repeats: Repeats,
    reported: Repeats,
    aggregator: Aggregator,
    periods: Sequence[Sequence[int]] | None,
    seed: int,
) -> pd.DataFrame:
    """Select the threshold on the other folds of each repeat, or earlier ones, and score it.

    Only the rows of `reported`, some or all of `repeats`, are scored. Any per-row costs in `rule`
    follow the rows of `aggregator`. `periods` holds each fold's rank in time, if there is one.
    """
    if min(map(len, repeats)) < 2:
        raise ValueError(
            "evaluate_threshold needs two or more folds in each repeat: some to select the "
            "threshold on, and one to score it."
        )
    pooled = FoldPredictions.concatenate(fold for folds in reported for fold in folds)
    parts = []
    for index, folds in enumerate(repeats):
        classified = _classify_folds(rule, folds, aggregator, periods[index] if periods else None)
        scored = [
            fold for fold in classified if np.isin(fold.row_indices, pooled.row_indices).all()
        ]
        parts += [FoldPredictions.concatenate(scored)] if scored else []
    if not parts:
        raise ValueError(
            f"No fold has {'earlier' if periods else 'other'} folds with both classes to select a "
            "threshold on. Use more folds."
        )
    threshold, low, high = _bootstrap_threshold(rule, pooled, aggregator, seed)
    table = _tabulate_decisions(rule, parts, aggregator)
    # The folds' thresholds differ from the one to deploy, so the intervals cover its rates too.
    deployed = [replace(part, predicted_positive=part.responses >= threshold) for part in parts]
    deployed_table = _tabulate_decisions(rule, deployed, aggregator)
    table["low"] = np.fmin(table["low"], deployed_table["low"])
    table["high"] = np.fmax(table["high"], deployed_table["high"])
    return pd.concat([tabulate_metrics({"threshold": (threshold, low, high)}), table])


def _tabulate_decisions(
    rule: ThresholdRule, parts: Sequence[FoldPredictions], aggregator: Aggregator
) -> pd.DataFrame:
    """Return the cost and the rates of classified predictions, with one part for each repeat."""
    rows = {}
    pooled = FoldPredictions.concatenate(parts)
    costs = rule.take(pooled.row_indices).compute_costs(
        aggregator.y[pooled.row_indices], pooled.predicted_positive
    )
    for name, values, compute_interval in (
        ("cost", costs, compute_log_interval),
        ("predicted_positive_rate", pooled.predicted_positive, compute_proportion_interval),
    ):
        errors = _linearize_mean(values.astype(float), pooled, aggregator, len(parts))
        variance = aggregator.estimate_variance(parts, errors, tests_also_train=True)
        rows[name] = errors.value, *compute_interval(errors.value, variance, _LEVEL)
    for name in "sensitivity", "specificity", "precision":
        rows[name] = aggregator.compute_interval(name, parts, _LEVEL, tests_also_train=True)
    return tabulate_metrics(rows)


def _build_selector(
    rule: ThresholdRule, part: FoldPredictions, aggregator: Aggregator
) -> ThresholdSelector:
    design = aggregator.build_metric_input(part).design
    return ThresholdSelector(rule.take(part.row_indices), part.responses, design)


def _classify_folds(
    rule: ThresholdRule,
    folds: Sequence[FoldPredictions],
    aggregator: Aggregator,
    periods: Sequence[int] | None,
) -> list[FoldPredictions]:
    """Classify one repeat's folds, each by a threshold from the other or the earlier folds."""
    pooled = FoldPredictions.concatenate(folds)
    selector = _build_selector(rule, pooled, aggregator)
    fold_indices = np.repeat(np.arange(len(folds)), [len(fold.row_indices) for fold in folds])
    classified = []
    for index, fold in enumerate(folds):
        is_used = fold_indices != index
        if periods is not None:
            is_used = np.take(periods, fold_indices) < periods[index]
        if len(np.unique(aggregator.y[pooled.row_indices[is_used]])) == 2:
            threshold = selector.select(is_used.astype(float))
            classified.append(replace(fold, predicted_positive=fold.responses >= threshold))
    return classified


def _bootstrap_threshold(
    rule: ThresholdRule, pooled: FoldPredictions, aggregator: Aggregator, seed: int
) -> tuple[float, float, float]:
    """Return the threshold that all the predictions select, and its percentile interval."""
    selector = _build_selector(rule, pooled, aggregator)
    replicates = generate_bootstrap_counts(aggregator, _THRESHOLD_REPLICATES, seed)
    thresholds = np.sort([selector.select(counts[pooled.row_indices]) for counts in replicates])
    tail_count = int(len(thresholds) * (1 - _LEVEL) / 2)
    estimate = selector.select()
    low = min(thresholds[tail_count], estimate)
    return estimate, float(low), float(max(thresholds[-1 - tail_count], estimate))


def _linearize_mean(
    values: FloatArray, pooled: FoldPredictions, aggregator: Aggregator, repeat_count: int
) -> Linearization:
    """Linearize the weighted mean of `values`, which follow the rows of `pooled`."""
    design = aggregator.build_metric_input(pooled).design
    mean = design.compute_mean(values)
    errors = design.compute_contributions((values - mean) / design.class_totals.sum())
    contributions = np.bincount(pooled.row_indices, errors, len(aggregator.y)).astype(float)
    return Linearization(mean, contributions, len(values) / repeat_count)
