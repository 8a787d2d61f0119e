"""`accuracy_meas` and `roc_accuracy`."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from rose_py._data.labels import ClassResult
from rose_py._data.scores import RowSelection, ScoreEncoding, read_predictions
from rose_py._metrics.calibration import describe_excluded_predictions
from rose_py._metrics.ranking import MetricInput
from rose_py._metrics.registry import (
    METRIC_NAMES,
    METRICS,
    TARGET,
    compute_metric_interval,
    compute_r_metric,
    format_metrics,
    tabulate_metrics,
    tabulate_single_class,
)
from rose_py._metrics.roc import R_COMPAT_CONFLICT, R_COMPAT_NOTE, RocCurve, get_default_interval
from rose_py._metrics.survey_design import SurveyDesign
from rose_py._metrics.thresholds import ThresholdAnalysisMixin, describe_extreme_threshold
from rose_py._utils.checks import check_fraction, check_unused_parameters
from rose_py._utils.report import Report, format_number
from rose_py._utils.threads import limit_blas_threads
from rose_py._utils.typing import BoolArray, FloatArray, Label, Vector

_R_F_LABEL = "F (half of F1)"


@dataclass(frozen=True, repr=False, eq=False)
class Accuracy(ClassResult, tag="Accuracy"):
    """`precision`, `recall` and `F` at a `threshold`. See `accuracy_meas`."""

    threshold: float
    precision: float
    recall: float
    F: float
    _r_compat: bool

    _exported = ("positive", "threshold", "precision", "recall", "F")

    @property
    def sensitivity(self) -> float:
        """Another name for `recall`."""
        return self.recall

    def _build_report(self, include_tables: bool) -> Report:
        fields = {
            "threshold": self.threshold,
            "precision (PPV)": self.precision,
            "recall": self.recall,
            _R_F_LABEL if self._r_compat else "F1": self.F,
        }
        notes = [R_COMPAT_NOTE] if self._r_compat else []
        if np.isnan(self.precision):
            notes.append(
                "No row is predicted positive at this threshold. To choose another, see "
                "roc_accuracy's best_threshold()."
            )
        return Report("Accuracy", self._class_summary.get_fields() | fields, notes=notes)


def _make_metric_property(name: str) -> property:
    def get_value(self: RocAccuracy) -> float | None:
        return self._compute_metric(name) if METRICS[name].is_applicable(self._input) else None

    return property(get_value, doc=f"The metric {name}.")


@dataclass(frozen=True, repr=False, eq=False)
class RocAccuracy(
    ThresholdAnalysisMixin,
    tag="RocAccuracy",
    stored_names={"_input": "_scored", "_encoding": "_scale", "_interval_method": "_interval"},
):
    """The full report on a set of predictions. See `roc_accuracy`.

    Attributes
    ----------
    auc, auc_ci, gini, ks : float
        The AUC, its 95% interval, 2 × AUC − 1, and the Kolmogorov-Smirnov statistic.
    average_precision, top_decile_rate : float
        The area under the precision-recall steps, and the prevalence in the top decile.
    sensitivity, recall, specificity, precision, npv, F : float
        At `threshold`. The first two are the same.
    brier, deviance, observed_expected, calibration_intercept, calibration_slope : float or None
        None unless the predictions are probabilities. The last three are ideally 1, 0 and 1.
    roc : RocCurve
    """

    threshold: float
    _input: MetricInput
    _encoding: ScoreEncoding
    _r_compat: bool
    _interval_method: str  # for the AUC
    _is_format2: bool = False
    _rows: RowSelection | None = None

    _exported = ("positive", "threshold", "counts", "table")

    auc = _make_metric_property("auc")
    gini = _make_metric_property("gini")
    ks = _make_metric_property("ks")
    average_precision = _make_metric_property("average_precision")
    top_decile_rate = _make_metric_property("top_decile_rate")
    sensitivity = _make_metric_property("sensitivity")
    recall = _make_metric_property("recall")
    specificity = _make_metric_property("specificity")
    precision = _make_metric_property("precision")
    npv = _make_metric_property("npv")
    F = _make_metric_property("F")
    brier = _make_metric_property("brier")
    deviance = _make_metric_property("deviance")
    observed_expected = _make_metric_property("observed_expected")
    calibration_intercept = _make_metric_property("calibration_intercept")
    calibration_slope = _make_metric_property("calibration_slope")

    @cached_property
    def roc(self) -> RocCurve:
        """The ROC curve."""
        return RocCurve(
            _class_summary=self._class_summary,
            auc=self.auc,
            _sorted_scores=self._input.sorted_scores,
            _n_thresholds=None,
            _r_compat=self._r_compat,
            _interval_method=self._interval_method,
        )

    @property
    def auc_ci(self) -> tuple[float, float]:
        """The AUC's 95% interval."""
        return self.roc.ci()

    @property
    def counts(self) -> pd.DataFrame:
        """The confusion matrix of rows or sampling weights, with the positive class first."""
        cells = np.bincount(self._input.cells, self._input.design.sampling_weights, 4)
        labels = pd.Index([self._class_summary.positive, self._class_summary.negative])
        return pd.DataFrame(
            cells[::-1].reshape(2, 2),
            index=labels.rename("actual"),
            columns=labels.rename("predicted"),
        )

    def table(self, level: float = 0.95, by: Vector | None = None) -> pd.DataFrame:
        """Return each metric's `estimate`, and the `low` and `high` limits of its interval.

        `by` has one value for each row, and adds the index level `segment`. A segment of one class
        has no intervals, and NaN for the metrics that it doesn't define.
        """

        def tabulate_segment(mask: BoolArray) -> pd.DataFrame:
            segment = self._input.take(np.flatnonzero(mask))
            if not segment.design.has_both_classes:
                return tabulate_single_class(segment)
            return replace(self, _input=segment).table(level)

        if by is not None:
            return self._tabulate_segments(by, tabulate_segment)
        names = [name for name in METRIC_NAMES if METRICS[name].is_applicable(self._input)]
        with limit_blas_threads():
            return tabulate_metrics({name: self._compute_table_row(name, level) for name in names})

    @property
    def _metric_input(self) -> MetricInput:
        return self._input

    def _compute_metric(self, name: str) -> float:
        if self._r_compat:
            return compute_r_metric(name, self._input)
        fits_logit = METRICS[name].direction == TARGET
        with limit_blas_threads() if fits_logit else nullcontext():
            return METRICS[name].estimate(self._input).value

    def _compute_table_row(self, name: str, level: float) -> tuple[float, float, float]:
        if name == "auc":
            return self.auc, *self.roc.ci(level)
        estimate = METRICS[name].estimate(self._input)
        low, high = compute_metric_interval(name, estimate, self._input, level, self._is_format2)
        if name == "F" and self._r_compat:
            return self.F, low / 2, high / 2
        return estimate.value, low, high

    def _compute_roc(self) -> tuple[FloatArray, FloatArray, float]:
        return self.roc.false_positive_rate, self.roc.true_positive_rate, self.auc

    def _to_threshold(self, score: float) -> float:
        # For an ordered category, the threshold is one of its levels.
        return cast(float, self._encoding.to_threshold(score))

    def _to_scores(self, thresholds: FloatArray) -> FloatArray:
        return np.array([self._encoding.to_score(threshold) for threshold in thresholds.tolist()])

    def _build_report(self, include_tables: bool) -> Report:
        design = self._input.design
        table = self.table()
        (tp, fn), (fp, tn) = (map(format_number, row) for row in self.counts.to_numpy().tolist())
        fields = self._class_summary.get_fields()
        has_weights = not np.array_equal(design.sampling_weights, design.counts)  # type: ignore[arg-type]
        adjustments = ["sampling weights"] if has_weights else []
        if design.prevalence is not None:
            adjustments.append(f"a prevalence of {format_number(design.prevalence)}")
        if design.groups is not None:
            adjustments.append(f"{design.groups.max() + 1:,} groups")
        if adjustments:
            fields["adjusted for"] = ", ".join(adjustments)
        fields["threshold"] = f"{format_number(self.threshold)}: TP {tp}, FP {fp}, FN {fn}, TN {tn}"
        if self._r_compat:
            table = table.rename(index={"F": _R_F_LABEL})
        fields |= format_metrics(table, brief=not include_tables)
        notes = [R_COMPAT_NOTE] if self._r_compat else []
        notes += self._class_summary.get_notes(self.auc)
        notes += describe_extreme_threshold(self._input.predicted_positive)
        notes += describe_excluded_predictions(self._input)
        notes += _describe_miscalibration(table)
        return Report("Accuracy, with 95% intervals", fields, notes=notes)


def _describe_miscalibration(table: pd.DataFrame) -> list[str]:
    """Return a note if the observed / expected ratio is clearly below 0.8 or above 1.25."""
    if "observed_expected" not in table.index:
        return []
    ratio, low, high = table.loc["observed_expected"]
    if high < 0.8:
        advice = "After resampling, see correct_probabilities."
        return [f"The predictions are {1 / ratio:.2g} times too high. {advice}"]
    if low > 1.25:
        advice = "If the rows were sampled by class, pass prevalence=."
        return [f"The predictions are {ratio:.2g} times too low. {advice}"]
    return []


def accuracy_meas(
    response: Vector,
    predicted: Vector,
    threshold: float = 0.5,
    *,
    positive: Label | None = None,
    r_compat: bool = False,
) -> Accuracy:
    """Compute precision, recall and their harmonic mean, the F1 score.

    Parameters
    ----------
    response, predicted, positive
        As in `roc_curve`.
    threshold : float
        The lowest score that is predicted positive. For an ordered category it is one of the
        levels. Predicted labels need no threshold.
    r_compat : bool
        Reproduce R's values: the second level is positive, and `F` is half the F1 score.

    Returns
    -------
    Accuracy

    Examples
    --------
    >>> result = accuracy_meas([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.8])
    >>> result.recall, result.F
    (1.0, 0.8)
    """
    validated = read_predictions(response, {"predicted": predicted}, positive, r_compat)
    [(values, encoding)] = validated.scores
    metric_input = MetricInput(
        design=SurveyDesign(validated.y),
        scores=values,
        predicted_positive=values >= encoding.to_score(threshold),
    )
    validated.check_direction(lambda: METRICS["auc"].estimate(metric_input).value)
    precision, recall, F = (
        compute_r_metric(name, metric_input)
        if r_compat
        else METRICS[name].estimate(metric_input).value
        for name in ("precision", "recall", "F")
    )
    return Accuracy(
        _class_summary=validated.class_summary,
        threshold=threshold,
        precision=precision,
        recall=recall,
        F=F,
        _r_compat=r_compat,
    )


def roc_accuracy(
    response: Vector,
    predicted: Vector,
    threshold: float = 0.5,
    *,
    positive: Label | None = None,
    r_compat: bool = False,
    prevalence: float | None = None,
    weights: Vector | None = None,
    groups: Vector | None = None,
    freq_weights: Vector | None = None,
) -> RocAccuracy:
    """Report ranking, threshold and calibration metrics, each with an interval.

    Parameters
    ----------
    response, predicted, threshold, positive, r_compat, weights, groups, freq_weights
        As in `roc_curve` and `accuracy_meas`.
    prevalence : float, optional
        The positive class's fraction of the population, if the rows were sampled by class. The
        classes are weighted to it. The predictions are not corrected.

    Returns
    -------
    RocAccuracy

    Examples
    --------
    >>> report = roc_accuracy(["good", "good", "good", "bad"], [0.1, 0.2, 0.6, 0.9])
    >>> report.positive, report.auc, report.precision
    ('bad', 1.0, 0.5)
    >>> report.best_threshold(cost_fp=1, cost_fn=10)
    0.9
    """
    if r_compat:
        check_unused_parameters(
            R_COMPAT_CONFLICT,
            prevalence=prevalence,
            weights=weights,
            groups=groups,
            freq_weights=freq_weights,
        )
    prevalence = None if prevalence is None else check_fraction("prevalence", prevalence)
    validated = read_predictions(
        response, {"predicted": predicted}, positive, r_compat, weights, groups, freq_weights
    )
    [scores] = validated.scores
    values = scores.values.copy()  # the result must not change if the caller's array does
    metric_input = MetricInput(
        design=SurveyDesign(
            y=validated.y,
            sampling_weights=validated.weights,
            groups=validated.groups,
            prevalence=prevalence,
            counts=validated.counts,
        ),
        scores=values,
        predicted_positive=values >= scores.scale.to_score(threshold),
        probabilities=values if scores.are_probabilities else None,
    )
    validated.check_direction(lambda: METRICS["auc"].estimate(metric_input).value)
    return RocAccuracy(
        _class_summary=validated.class_summary,
        threshold=threshold,
        _input=metric_input,
        _encoding=scores.scale,
        _r_compat=r_compat,
        _interval_method=get_default_interval(r_compat),
        _rows=validated.rows,
    )
