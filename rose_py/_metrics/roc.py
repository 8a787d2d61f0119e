"""`roc_curve` and `roc_test`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
from scipy.special import ndtr, stdtr

from rose_py._data.labels import ClassResult
from rose_py._data.scores import read_predictions
from rose_py._metrics.ranking import Curve, SortedScores
from rose_py._metrics.registry import estimate_auc_from_sorted
from rose_py._metrics.survey_design import (
    SurveyDesign,
    VarianceEstimate,
    compute_proportion_interval,
    compute_wald_interval,
)
from rose_py._utils.checks import (
    MAX_VALUES,
    DefaultString,
    check_choice,
    check_integer,
    check_real,
    check_unused_parameters,
    is_given,
)
from rose_py._utils.report import Report
from rose_py._utils.typing import FloatArray, Label, Vector

if TYPE_CHECKING:
    from matplotlib.axes import Axes

R_COMPAT_NOTE = "These are R's values (r_compat=True), including its known bugs."
R_COMPAT_CONFLICT = "with r_compat=True, since R's ROSE has no such option."


@dataclass(frozen=True, repr=False, eq=False)
class RocCurve(
    ClassResult,
    tag="RocCurve",
    stored_names={"_sorted_scores": "_ranking", "_interval_method": "_interval"},
):
    """An ROC curve and the area under it, `auc`. See `roc_curve`."""

    auc: float
    _sorted_scores: SortedScores
    _n_thresholds: int | None
    _r_compat: bool
    _interval_method: str  # the method that `ci` uses by default

    _exported = ("positive", "auc", "ci", "thresholds", "false_positive_rate", "true_positive_rate")

    @property
    def thresholds(self) -> FloatArray:
        """The thresholds in ascending order: -inf, the midpoints of the scores, and inf."""
        return self._curve.thresholds

    @property
    def false_positive_rate(self) -> FloatArray:
        """The fraction of negatives predicted positive at each threshold."""
        return self._curve.false_positive_rate

    @property
    def true_positive_rate(self) -> FloatArray:
        """The fraction of positives predicted positive at each threshold."""
        return self._curve.true_positive_rate

    def ci(
        self, level: float = 0.95, *, method: str = DefaultString("score")
    ) -> tuple[float, float]:
        """Return an interval for the AUC.

        Parameters
        ----------
        level : float
        method : {"score", "delong"}
            "delong" is pROC's method, and the default under `r_compat`. Its interval is too narrow
            when there are few positives and the AUC is high.
        """
        method = method if is_given(method) else self._interval_method
        method = check_choice("method", method, ("score", "delong"))
        design = self._sorted_scores.design
        contributions, effective_sample_size = self._compute_contributions()
        if method == "score":
            variance_estimate = VarianceEstimate.from_contributions(
                design, contributions, effective_sample_size
            )
            return compute_proportion_interval(self.auc, variance_estimate, level)
        variance_estimate = VarianceEstimate(
            variance=design.compute_variance(contributions),
            effective_sample_size=effective_sample_size,
            df=np.inf,
        )
        low, high = np.clip(compute_wald_interval(self.auc, variance_estimate, level), 0, 1)
        return float(low), float(high)

    def partial_auc(
        self, specificity: tuple[float, float] = (0.9, 1.0), *, standardised: bool = False
    ) -> float:
        """Return the area under the curve between two specificities.

        `standardised` rescales it to 0.5 for chance and 1 for a perfect ranking (McClish, 1989).
        """
        specificities = np.ravel(specificity).tolist()
        limits = sorted(1 - check_real("specificity", limit, 0, 1) for limit in specificities)
        if len(limits) != 2 or limits[0] == limits[1]:
            raise ValueError(f"specificity must be a range, such as (0.9, 1); got {specificity!r}.")
        low, high = limits
        curve = self._curve if self._r_compat else self._sorted_scores.compute_curve()
        area = curve.compute_area(low, high)
        chance_area = (high**2 - low**2) / 2
        max_area = high - low
        return (1 + (area - chance_area) / (max_area - chance_area)) / 2 if standardised else area

    def plot(self, ax: Axes | None = None, *, label: str | None = None) -> Axes:
        """Draw the curve. Pass the same axes to several curves to compare them."""
        from rose_py import _plotting

        return _plotting.plot_roc(
            ax, self.false_positive_rate, self.true_positive_rate, self.auc, self.positive, label
        )

    @cached_property
    def _curve(self) -> Curve:
        if self._r_compat:
            return self._sorted_scores.compute_r_curve(self._n_thresholds)[0]
        return self._sorted_scores.compute_curve(self._n_thresholds)

    def _compute_contributions(self) -> tuple[FloatArray, float]:
        """Return the AUC's error terms, of shape (n_rows,), and Newcombe's effective size."""
        _, compute_influence, effective_sample_size = estimate_auc_from_sorted(self._sorted_scores)
        return self._sorted_scores.design.compute_contributions(
            compute_influence()
        ), effective_sample_size

    def _build_report(self, include_tables: bool) -> Report:
        fields = self._class_summary.get_fields() | {"AUC": self.auc, "95% interval": self.ci()}
        notes = [R_COMPAT_NOTE] if self._r_compat else []
        notes += self._class_summary.get_notes(self.auc)
        return Report("ROC curve", fields, notes=notes)


def roc_curve(
    response: Vector,
    predicted: Vector,
    *,
    positive: Label | None = None,
    n_thresholds: int | None = None,
    r_compat: bool = False,
    weights: Vector | None = None,
    groups: Vector | None = None,
    freq_weights: Vector | None = None,
) -> RocCurve:
    """Compute the ROC curve and its exact area, with ties counted half and no flipping.

    Parameters
    ----------
    response : array_like
        The true classes.
    predicted : array_like
        Scores that are higher for the positive class, an ordered category, or predicted labels.
        Two pandas Series are matched by their index.
    positive : label, optional
        By default a conventional positive label, such as True, 1 or "yes"; otherwise the minority
        class, if it is under 40% of the rows and its AUC is not below 0.5.
    n_thresholds : int, optional
        Subsample the curve to this number of scores. That changes the AUC only under `r_compat`.
    r_compat : bool
        Reproduce R's values: the second level is positive, there are 100 thresholds, and the AUC
        is never below 0.5.
    weights : array_like, optional
        Sampling weights: the inverse of each row's inclusion probability.
    groups : array_like, optional
        Each row's group, such as a patient. Intervals then treat groups, not rows, as independent.
    freq_weights : array_like, optional
        The number of observations that each row represents.

    Returns
    -------
    RocCurve

    Examples
    --------
    >>> roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).auc
    0.75
    """
    if n_thresholds is not None:
        n_thresholds = check_integer("n_thresholds", n_thresholds, 2, MAX_VALUES)
    if r_compat:
        check_unused_parameters(
            R_COMPAT_CONFLICT, weights=weights, groups=groups, freq_weights=freq_weights
        )
    validated = read_predictions(
        response, {"predicted": predicted}, positive, r_compat, weights, groups, freq_weights
    )
    design = SurveyDesign(
        y=validated.y,
        sampling_weights=validated.weights,
        groups=validated.groups,
        counts=validated.counts,
    )
    sorted_scores = SortedScores.from_scores(design, validated.scores[0].values)
    if r_compat:
        _, auc = sorted_scores.compute_r_curve(n_thresholds)
    else:
        auc = estimate_auc_from_sorted(sorted_scores).value
    validated.check_direction(lambda: auc)
    return RocCurve(
        _class_summary=validated.class_summary,
        auc=auc,
        _sorted_scores=sorted_scores,
        _n_thresholds=n_thresholds,
        _r_compat=r_compat,
        _interval_method=get_default_interval(r_compat),
    )


def get_default_interval(r_compat: bool) -> str:
    """Return the name of the default interval method for the AUC."""
    return "delong" if r_compat else "score"


@dataclass(frozen=True, repr=False, eq=False)
class RocTest(ClassResult, tag="RocTest"):
    """Two AUCs, their `difference` (a − b), its `statistic` and `pvalue`. See `roc_test`."""

    auc_a: float
    auc_b: float
    _variance: float
    _df: float
    _paired: bool

    _exported = ("positive", "auc_a", "auc_b", "difference", "statistic", "pvalue", "ci")

    @property
    def difference(self) -> float:
        """`auc_a` minus `auc_b`."""
        return self.auc_a - self.auc_b

    @property
    def statistic(self) -> float:
        """The difference divided by its standard error."""
        if self._variance == 0:
            return math.copysign(math.inf, self.difference) if self.difference else 0.0
        return self.difference / math.sqrt(self._variance)

    @property
    def pvalue(self) -> float:
        """The two-sided p-value."""
        tail = -abs(self.statistic)
        return float(2 * (ndtr(tail) if self._df == np.inf else stdtr(self._df, tail)))

    def ci(self, level: float = 0.95) -> tuple[float, float]:
        """Return an interval for the difference."""
        variance_estimate = VarianceEstimate(
            variance=self._variance, effective_sample_size=np.inf, df=self._df
        )
        low, high = np.clip(compute_wald_interval(self.difference, variance_estimate, level), -1, 1)
        return float(low), float(high)

    def _build_report(self, include_tables: bool) -> Report:
        fields = self._class_summary.get_fields() | {
            "AUC of a": self.auc_a,
            "AUC of b": self.auc_b,
            "difference": self.difference,
            "95% interval": self.ci(),
            "z" if self._df == np.inf else "t": self.statistic,
            "p-value": self.pvalue,
        }
        pairing = "paired" if self._paired else "unpaired"
        return Report(f"DeLong's {pairing} test of two AUCs", fields)


@runtime_checkable
class ComparableResult(Protocol):
    """A result of `evaluate`, whose AUC can be tested against another's."""

    def _test_auc(self, other: object) -> RocTest: ...


def roc_test(
    response: Vector | RocCurve | ComparableResult,
    predicted_a: Vector | RocCurve | ComparableResult,
    predicted_b: Vector | None = None,
    *,
    positive: Label | None = None,
    groups: Vector | None = None,
    paired: bool | None = None,
) -> RocTest:
    """Test whether two AUCs are equal (DeLong, two-sided).

    For two scores of the same rows, call ``roc_test(response, predicted_a, predicted_b)``. For two
    sets of rows, call ``roc_test(curve_a, curve_b, paired=False)`` with results of `roc_curve`.
    For two results of `evaluate` on the same rows, call ``roc_test(result_a, result_b)``.

    Parameters
    ----------
    response, predicted_a, predicted_b, positive, groups
        As in `roc_curve`.
    paired : bool, optional
        Must be False for two curves, to confirm that they share no rows.

    Returns
    -------
    RocTest

    Examples
    --------
    >>> test = roc_test([0, 0, 0, 1, 1], [1, 2, 3, 4, 5], [1, 4, 5, 2, 6])
    >>> round(test.difference, 3), round(test.pvalue, 3)
    (0.333, 0.371)
    """
    if isinstance(response, ComparableResult):
        check_unused_parameters(
            "with results of evaluate.",
            paired=None if paired else paired,
            predicted_b=predicted_b,
            positive=positive,
            groups=groups,
        )
        return response._test_auc(predicted_a)
    if isinstance(response, RocCurve) and isinstance(predicted_a, RocCurve):
        if paired is None or paired:
            raise ValueError(
                "Comparing two curves requires paired=False, to confirm that they share no rows; "
                f"got paired={paired!r}. For the same rows, call "
                "roc_test(response, predicted_a, predicted_b)."
            )
        check_unused_parameters(
            "with two curves.", predicted_b=predicted_b, positive=positive, groups=groups
        )
        return _test_unpaired_curves(response, predicted_a)
    if predicted_b is None or (paired is not None and not paired):
        received = "predicted_b=None" if predicted_b is None else f"paired={paired!r} with scores"
        raise ValueError(
            "roc_test takes response, predicted_a and predicted_b for the same rows or, with "
            f"paired=False, two results of roc_curve; got {received}."
        )
    predictions = {"predicted_a": predicted_a, "predicted_b": predicted_b}
    validated = read_predictions(response, predictions, positive, groups=groups)
    design = SurveyDesign(validated.y, groups=validated.groups)
    a, b = (
        estimate_auc_from_sorted(SortedScores.from_scores(design, scores.values, track_rows=True))
        for scores in validated.scores
    )
    validated.check_direction(lambda: max(a.value, b.value))
    variance = design.compute_variance(a.compute_influence() - b.compute_influence())
    return RocTest(
        _class_summary=validated.class_summary,
        auc_a=a.value,
        auc_b=b.value,
        _variance=variance,
        _df=design.df,
        _paired=True,
    )


def _test_unpaired_curves(a: RocCurve, b: RocCurve) -> RocTest:
    """Compare independent curves, with Welch's degrees of freedom as pROC computes them."""
    if a.positive != b.positive:
        raise ValueError(
            f"The curves have different positive classes, {a.positive!r} and {b.positive!r}. Use "
            "the same labels in both responses, or pass positive=."
        )
    designs = [curve._sorted_scores.design for curve in (a, b)]
    contributions = [curve._compute_contributions()[0] for curve in (a, b)]
    variances = np.array(
        [
            design.compute_variance(terms)
            for design, terms in zip(designs, contributions, strict=True)
        ]
    )
    dfs = np.array([min(design.df, design.group_counts.sum() - 1) for design in designs])
    df = variances.sum() ** 2 / (variances**2 / dfs).sum() if variances.sum() > 0 else np.inf
    return RocTest(
        _class_summary=a._class_summary,
        auc_a=a.auc,
        auc_b=b.auc,
        _variance=float(variances.sum()),
        _df=float(df),
        _paired=False,
    )
