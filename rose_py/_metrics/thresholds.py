"""Threshold analysis: threshold selection, the gains table and net benefit."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rose_py._data.labels import ClassResult
from rose_py._data.scores import RowSelection
from rose_py._metrics import calibration
from rose_py._metrics.ranking import MetricInput
from rose_py._metrics.survey_design import SurveyDesign
from rose_py._utils.checks import (
    check_choice,
    check_fraction,
    check_integer,
    check_real,
    format_values,
)
from rose_py._utils.columns import (
    MISSING_LEVEL,
    factorize_column,
    is_numeric_column,
    to_labels,
    to_numeric_array,
)
from rose_py._utils.typing import BoolArray, Column, FloatArray, IndexArray, Vector

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOT_KINDS = ("roc", "precision_recall", "calibration", "gains", "decision")
_MAX_COST = 1e140
_MAX_SEGMENTS = 1000
_TOLERANCE = 1e-12  # so that rounding error doesn't put a rate of exactly 0.9 below 0.9


@dataclass(frozen=True, eq=False)
class ThresholdRule:
    """The arguments of `best_threshold`. A cost is one number, or has shape (n_rows,)."""

    costs: tuple[FloatArray, FloatArray] | None  # of a false positive and of a false negative
    capacity: float | None
    targets: dict[str, float]  # at most one minimum rate

    def take(self, indices: IndexArray) -> ThresholdRule:
        """Select the costs of some rows."""
        if self.costs is None:
            return self
        cost_fp, cost_fn = (cost[indices] if cost.ndim else cost for cost in self.costs)
        return replace(self, costs=(cost_fp, cost_fn))

    def compute_costs(self, y: BoolArray, predicted_positive: BoolArray) -> FloatArray:
        """Return each row's cost. If none were given, every error costs 1."""
        cost_fp, cost_fn = self.costs or (1.0, 1.0)
        return np.where(y, cost_fn, cost_fp) * (y != predicted_positive)


class ThresholdSelector:
    """Applies a rule to scores that are sorted once, under any multipliers of the rows' weights."""

    def __init__(self, rule: ThresholdRule, scores: FloatArray, design: SurveyDesign) -> None:
        self.rule = rule
        distinct, codes = np.unique(scores, return_inverse=True)
        self.thresholds = np.append(np.inf, distinct[::-1])
        self.cell_codes = 2 * (len(distinct) - codes) + design.y
        self.weights = np.ones(len(scores)) if design.weights is None else design.weights
        self.error_costs = rule.compute_costs(design.y, ~design.y)

    def sum_from_threshold(self, values: FloatArray) -> FloatArray:
        """Sum `values` over the negatives and over the positives at or above each threshold.

        `values` has shape (n_rows,), and the result (2, n_thresholds).
        """
        sums = np.bincount(self.cell_codes, values, 2 * len(self.thresholds))
        return sums.reshape(-1, 2).cumsum(axis=0, dtype=float).T

    def select(self, multipliers: FloatArray | float = 1.0) -> float:
        """Return the best threshold. Of equally good ones, it is the highest."""
        rule = self.rule
        weights = self.weights * multipliers
        false_positives, true_positives = self.sum_from_threshold(weights)
        predicted_counts = true_positives + false_positives
        negatives = false_positives[-1]
        positives = true_positives[-1]
        is_feasible = np.ones(len(self.thresholds), bool)
        if rule.costs is not None:
            incurred, avoided = self.sum_from_threshold(weights * self.error_costs)
            losses = incurred + (avoided[-1] - avoided)
        elif "sensitivity" in rule.targets:
            is_feasible = true_positives >= (rule.targets["sensitivity"] - _TOLERANCE) * positives
            losses = false_positives
        elif "specificity" in rule.targets:
            max_rate = 1 - rule.targets["specificity"] + _TOLERANCE
            is_feasible = false_positives <= max_rate * negatives
            losses = positives - true_positives
        elif "precision" in rule.targets:
            min_rate = rule.targets["precision"] - _TOLERANCE
            is_feasible = true_positives >= min_rate * predicted_counts
            losses = positives - true_positives
        elif rule.capacity is not None:
            losses = predicted_counts[-1] - predicted_counts
        else:  # Youden's index weights the two error rates equally
            losses = false_positives * positives + (positives - true_positives) * negatives
        if rule.capacity is not None:
            is_feasible &= predicted_counts <= (rule.capacity + _TOLERANCE) * predicted_counts[-1]
        is_best = is_feasible & (losses <= losses[is_feasible].min() * (1 + _TOLERANCE))
        return float(self.thresholds[is_best.argmax()])


class ThresholdAnalysisMixin(ClassResult):
    """Threshold analysis and plots, for a result that stores its predictions."""

    _rows: RowSelection | None

    @property
    @abstractmethod
    def _metric_input(self) -> MetricInput:
        """The predictions, with scores on the scale of a threshold."""

    def best_threshold(
        self,
        *,
        cost_fp: float | Vector | None = None,
        cost_fn: float | Vector | None = None,
        capacity: float | None = None,
        sensitivity: float | None = None,
        specificity: float | None = None,
        precision: float | None = None,
    ) -> float:
        """Select the lowest score to predict positive, by one rule or else by Youden's index.

        Parameters
        ----------
        cost_fp, cost_fn : float or array_like
            The costs of a false positive and of a false negative, each one number or one for each
            row of the data. Their total is minimized, within any `capacity`.
        capacity : float
            The maximum fraction of rows predicted positive. Tied rows get the same prediction.
        sensitivity : float
            The minimum sensitivity. The specificity is maximized.
        specificity, precision : float
            The minimum for this rate. The sensitivity is maximized.

        Returns
        -------
        float
            One of the scores, or infinity if it is best to predict no row positive.
        """
        rule = self._read_rule(cost_fp, cost_fn, capacity, sensitivity, specificity, precision)
        metric_input = self._metric_input
        rule = rule.take(self._get_row_indices())
        return self._to_threshold(
            ThresholdSelector(rule, metric_input.scores, metric_input.design).select()
        )

    def tabulate_thresholds(self) -> pd.DataFrame:
        """Tabulate the confusion matrix and its rates at each distinct score, from the highest.

        The columns are `TP`, `FP`, `FN`, `TN`, `predicted_positive_rate`, `sensitivity`,
        `specificity`, `precision` and `npv`.
        """
        sorted_scores = self._metric_input.sorted_scores
        scores = sorted_scores.get_distinct_scores()[::-1]
        table = pd.DataFrame(
            {
                "TP": sorted_scores.positives.sum_weight_above(scores),
                "FP": sorted_scores.negatives.sum_weight_above(scores),
            },
            pd.Index(list(map(self._to_threshold, scores.tolist())), name="threshold"),
        )
        positives = sorted_scores.positives.total
        negatives = sorted_scores.negatives.total
        table["FN"] = positives - table["TP"]
        table["TN"] = negatives - table["FP"]
        table["predicted_positive_rate"] = (table["TP"] + table["FP"]) / (positives + negatives)
        table["sensitivity"] = table["TP"] / positives
        table["specificity"] = table["TN"] / negatives
        table["precision"] = table["TP"] / (table["TP"] + table["FP"])
        table["npv"] = table["TN"] / (table["TN"] + table["FN"])
        return table

    def gains(self, bins: int = 10) -> pd.DataFrame:
        """Tabulate equal-sized bins of rows, in descending order of score. Ties are prorated.

        The columns are each bin's `lowest_score`, `rows`, `positives`, `rate` and `lift`, and then
        the `cumulative_rows`, `cumulative_positives` (both as fractions) and `cumulative_lift`.
        """
        sorted_scores = self._metric_input.sorted_scores
        bins = check_integer("bins", bins, 1, 10_000)
        positives = sorted_scores.positives.total
        total_weight = positives + sorted_scores.negatives.total
        fractions = np.arange(1, bins + 1) / bins
        cumulative_positives = sorted_scores.count_top_positives(fractions)
        bin_positives = np.diff(cumulative_positives, prepend=0)
        lowest_scores = sorted_scores.find_scores_at_depths(fractions * total_weight)
        columns = {
            "lowest_score": list(map(self._to_threshold, lowest_scores.tolist())),
            "rows": total_weight / bins,
            "positives": bin_positives,
            "rate": bin_positives * bins / total_weight,
            "lift": bin_positives * bins / positives,
            "cumulative_rows": fractions,
            "cumulative_positives": cumulative_positives / positives,
            "cumulative_lift": cumulative_positives / positives / fractions,
        }
        return pd.DataFrame(columns, pd.RangeIndex(1, bins + 1, name="bin"))

    def net_benefit(self, thresholds: Vector | None = None) -> pd.DataFrame:
        """Tabulate the net benefit of treating by the `model`, treating `all` and treating `none`.

        At a threshold t it is (TP − FP × t / (1 − t)) / n (Vickers and Elkin, 2006). By default
        the thresholds cover the range of the predictions.
        """
        metric_input = self._metric_input
        probabilities = metric_input.require_probabilities("Net benefit")
        sorted_scores = metric_input.sorted_scores
        if thresholds is None:
            max_threshold = np.clip(
                np.quantile(probabilities[metric_input.design.y], 0.95), 1e-6, 0.95
            )
            thresholds = np.linspace(0, max_threshold, 101)[1:]
        requested = np.ravel(thresholds).tolist()
        threshold_values = np.array(
            [0.0 if value == 0 else check_fraction("thresholds", value) for value in requested]
        )
        positives = sorted_scores.positives.total
        negatives = sorted_scores.negatives.total
        odds = threshold_values / (1 - threshold_values)
        score_thresholds = self._to_scores(threshold_values)
        true_positives = sorted_scores.positives.sum_weight_above(score_thresholds)
        false_positives = sorted_scores.negatives.sum_weight_above(score_thresholds)
        columns = {
            "model": true_positives - false_positives * odds,
            "all": positives - negatives * odds,
            "none": 0.0,
        }
        return pd.DataFrame(columns, pd.Index(threshold_values, name="threshold")) / (
            positives + negatives
        )

    def plot(self, ax: Axes | None = None, *, kind: str = "roc", label: str | None = None) -> Axes:
        """Draw "roc", "precision_recall", "calibration", "gains" or "decision".

        Pass the same axes to several results to compare them.
        """
        from rose_py import _plotting

        kind = check_choice("kind", kind, _PLOT_KINDS)
        metric_input = self._metric_input
        sorted_scores = metric_input.sorted_scores
        prevalence = sorted_scores.positives.total / metric_input.design.class_totals.sum()
        if kind == "roc":
            return _plotting.plot_roc(ax, *self._compute_roc(), self.positive, label)
        if kind == "precision_recall":
            true_positives, false_positives = sorted_scores.count_predicted_positives()
            recall = true_positives / sorted_scores.positives.total
            precision = true_positives / (true_positives + false_positives)
            average_precision = self._compute_metric("average_precision")
            return _plotting.plot_precision_recall(
                ax, recall, precision, average_precision, prevalence, self.positive, label
            )
        if kind == "calibration":
            decile_means = calibration.compute_decile_means(metric_input)
            ratio = self._compute_metric("observed_expected")
            curve = calibration.fit_calibration_curve(metric_input)
            slope = self._compute_metric("calibration_slope")
            return _plotting.plot_calibration(
                ax,
                curve,
                decile_means,
                risks=(metric_input.probabilities, metric_input.design.weights),
                entry=(label, f"observed / expected {ratio:.2f}, slope {slope:.2f}"),
                positive=self.positive,
            )
        if kind == "gains":
            fractions = np.linspace(0, 1, 501)
            recall = sorted_scores.count_top_positives(fractions) / sorted_scores.positives.total
            return _plotting.plot_gains(ax, fractions, recall, prevalence, self.positive, label)
        return _plotting.plot_decision_curve(ax, self.net_benefit(), self.positive, label)

    def _list_plots(self) -> list[dict[str, str]]:
        has_probabilities = self._metric_input.probabilities is not None
        omitted = () if has_probabilities else ("calibration", "decision")
        return [{"kind": kind} for kind in _PLOT_KINDS if kind not in omitted]

    def _get_row_indices(self) -> IndexArray:
        """Return each prediction's index among the rows that `_read_row_values` returns."""
        return np.arange(len(self._metric_input.scores))

    def _read_row_values(self, name: str, values: Vector) -> Column:
        if self._rows is None:
            raise ValueError(
                f"{name} has one value per row, but this result from an earlier version of rose_py "
                "doesn't record its rows. Compute it again."
            )
        return self._rows.read(name, values)

    def _read_rule(
        self,
        cost_fp: float | Vector | None = None,
        cost_fn: float | Vector | None = None,
        capacity: float | None = None,
        sensitivity: float | None = None,
        specificity: float | None = None,
        precision: float | None = None,
    ) -> ThresholdRule:
        rates = {"sensitivity": sensitivity, "specificity": specificity, "precision": precision}
        targets = {name: check_real(name, x, 0, 1) for name, x in rates.items() if x is not None}
        costs = None
        if cost_fp is not None or cost_fn is not None:
            costs = self._read_cost("cost_fp", cost_fp), self._read_cost("cost_fn", cost_fn)
        if capacity is not None:
            capacity = check_real("capacity, a fraction of the rows,", capacity, 0, 1)
        given = ["costs"] * bool(costs) + ["capacity"] * (capacity is not None) + list(targets)
        if targets and len(given) > 1:
            raise ValueError(
                f"A threshold takes one rule, or costs and a capacity; got {format_values(given)}."
            )
        return ThresholdRule(costs, capacity, targets)

    def _read_cost(self, name: str, cost: float | Vector | None) -> FloatArray:
        if np.ndim(cost) == 0:  # type: ignore[arg-type]
            return np.array(check_real(name, cost, 0, _MAX_COST))
        column = self._read_row_values(name, cost)
        if not is_numeric_column(name, column):
            raise ValueError(
                f"{name} must hold numbers; got {format_values(to_labels(column[:3]))}."
            )
        costs = np.asarray(to_numeric_array(column), dtype=float)
        if len(invalid := costs[~((costs >= 0) & (costs <= _MAX_COST))]):
            raise ValueError(f"{name} must hold finite numbers of at least 0; got {invalid[0]}.")
        return costs

    def _tabulate_segments(
        self, by: Vector, tabulate: Callable[[BoolArray], pd.DataFrame]
    ) -> pd.DataFrame:
        """Concatenate the tables that `tabulate` gives for each segment's mask of the rows."""
        codes, levels = factorize_column(self._read_row_values("by", by))
        check_integer("The number of segments in by", len(levels), 0, _MAX_SEGMENTS)
        labels = [*to_labels(levels), MISSING_LEVEL]  # a missing value has the code -1
        present = sorted(np.unique(codes).tolist(), key=lambda code: code % len(labels))
        tables = [tabulate(codes == code) for code in present]
        keys = pd.Index([labels[code] for code in present], tupleize_cols=False)
        return pd.concat(tables, keys=keys, names=["segment", "measure"])

    @abstractmethod
    def _compute_metric(self, name: str) -> float:
        """Return the value of the metric called `name`."""

    def _compute_roc(self) -> tuple[FloatArray, FloatArray, float]:
        """Return the false and true positive rates, and the AUC."""
        _, false_positive_rate, true_positive_rate = (
            self._metric_input.sorted_scores.compute_curve()
        )
        return false_positive_rate, true_positive_rate, self._compute_metric("auc")

    def _to_threshold(self, score: float) -> float:
        """Return the threshold at which `score` is the lowest score predicted positive."""
        return score

    def _to_scores(self, thresholds: FloatArray) -> FloatArray:
        """Return the lowest score predicted positive at each of `thresholds`."""
        return thresholds


def describe_extreme_threshold(predicted_positive: BoolArray) -> list[str]:
    """Return a note that suggests `best_threshold` if all rows have the same prediction."""
    if predicted_positive.any() and not predicted_positive.all():
        return []
    quantifier = "Every" if predicted_positive.any() else "No"
    return [
        f"{quantifier} row is predicted positive at this threshold. To choose another, see "
        "best_threshold()."
    ]
