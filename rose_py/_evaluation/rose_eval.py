"""`ROSE_eval` and its result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from rose_py._data.dataset import Dataset
from rose_py._data.frames import Groups, RowArgument
from rose_py._data.labels import ClassResult
from rose_py._data.model_frame import NaAction
from rose_py._evaluation.aggregation import (
    WITHIN_FOLD_METRICS,
    Aggregator,
    FoldPredictions,
    MetricLike,
    average_finite,
    get_metric_name,
    is_biased_in_a_fold,
)
from rose_py._evaluation.runner import Candidate, group_by_repeat, run_splits, select_reported
from rose_py._evaluation.split_plan import Folds, plan_bootstrap, plan_folds, plan_leave_k_out
from rose_py._metrics.registry import METRIC_NAMES, METRICS
from rose_py._metrics.roc import R_COMPAT_NOTE
from rose_py._model.arguments import LearnerLike, read_training_data, resolve_learner
from rose_py._model.procedure import FitProcedure
from rose_py._model.rebalancing import RoseSampling
from rose_py._sampling.resampler import OPTION_NAMES, RoseOptions, check_class_sizes
from rose_py._utils.checks import (
    DefaultFloat,
    DefaultInt,
    check_choice,
    check_integer,
    check_real,
    check_unused_parameters,
    is_given,
)
from rose_py._utils.columns import is_factor_in_r
from rose_py._utils.report import Report
from rose_py._utils.typing import FloatArray, Frame, Label, Vector
from rose_py.learners.logit import Logit
from rose_py.stream import Seed, as_stream

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(
    ClassResult,
    tag="Evaluation",
    stored_names={"_description": "_detail", "_cv_interval": "_cross_validated"},
):
    """An estimate of accuracy. See `ROSE_eval`.

    Attributes
    ----------
    acc : ndarray
        As R's ``$acc``: one value for "holdout" and "LKOCV", or else one per replicate or fold.
        Under "CV", a measure that one fold would bias has one for each repeat.
    method, measure, learner : str
    seed : int
    """

    acc: FloatArray
    method: str
    measure: str
    learner: str
    seed: int
    _description: str
    _cv_interval: tuple[float, float] | None
    _r_compat: bool
    _weights: FloatArray | None = None  # of the values in `acc`, if the folds differ in size

    _exported = ("positive", "method", "measure", "learner", "seed", "estimate", "interval", "acc")

    @property
    def estimate(self) -> float:
        """The mean of `acc`, over the values that are defined. Unequal folds are weighted."""
        weights = np.ones(len(self.acc)) if self._weights is None else self._weights
        return average_finite(self.acc, weights)

    @property
    def interval(self) -> tuple[float, float] | None:
        """A cross-validated AUC's 95% interval, the middle 95% of BOOT's replicates, or None."""
        if self.method == "BOOT" and len(self._defined_values):
            low, high = np.percentile(self._defined_values, [2.5, 97.5])
            return float(low), float(high)
        return self._cv_interval

    def plot(
        self,
        ax: Axes | None = None,
        *,
        beside: Sequence[Evaluation] = (),
        labels: Sequence[str] | None = None,
    ) -> Axes:
        """Draw a box plot of `acc`, and of any other evaluations `beside` it."""
        from rose_py import _plotting

        results = [self, *beside]
        if labels is None:
            labels = [f"{result.learner}\n{result.method}" for result in results]
        measure = ", ".join(dict.fromkeys(result.measure for result in results))
        values = [result._defined_values for result in results]
        return _plotting.plot_estimates(ax, values, labels, measure)

    @property
    def _defined_values(self) -> FloatArray:
        return self.acc[~np.isnan(self.acc)]

    def _build_report(self, include_tables: bool) -> Report:
        fields = self._class_summary.get_fields() | {
            "learner": self.learner,
            "method": f"{self.method}, {self._description}",
            self.measure: self.estimate,
        }
        if self.interval is not None:
            name = "2.5th to 97.5th percentile" if self.method == "BOOT" else "95% interval"
            fields[name] = self.interval
        fields["seed"] = str(self.seed)
        notes = [R_COMPAT_NOTE] * self._r_compat
        if self.measure == "auc":
            notes += self._class_summary.get_notes(self.estimate)
        if self.method in ("holdout", "BOOT"):
            notes.append(
                "This estimate is in-sample: it scores the rows that ROSE drew from, so it is "
                'optimistic. Use method_assess="CV" to judge accuracy on new rows.'
            )
        if undefined_count := len(self.acc) - len(self._defined_values):
            notes.append(
                f"The measure is undefined in {undefined_count} of {len(self.acc)} estimates."
            )
        summary_tables = {}
        if include_tables and len(self._defined_values) > 1:
            statistics = pd.Series(self._defined_values).describe().drop("count")
            summary_tables["Over the fits"] = statistics.to_frame(self.measure).T
        return Report("ROSE evaluation", fields, summary_tables, notes)


PredictType = Literal["link", "response"]


def ROSE_eval(
    formula: str,
    data: Frame,
    learner: LearnerLike = "logit",
    *,
    acc_measure: MetricLike = "auc",
    method_assess: str | None = None,
    K: int = DefaultInt(1),
    B: int = DefaultInt(100),
    folds: Folds = DefaultInt(5),
    repeats: int = DefaultInt(3),
    groups: Groups = None,
    time: RowArgument = None,
    control_rose: Mapping[str, object] | None = None,
    threshold: float = DefaultFloat(0.5),
    predict_type: PredictType | None = None,
    positive: Label | None = None,
    subset: Vector | None = None,
    na_action: NaAction = "omit",
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    r_compat: bool = False,
) -> Evaluation:
    """Estimate the accuracy of a learner that is trained on ROSE samples.

    Parameters
    ----------
    formula, data, subset, na_action, seed
        As in `ROSE`. ROSE is drawn on the plain columns, and the learner gets the terms.
    learner : str, estimator or callable
        As in `evaluate`.
    acc_measure : str or callable
        Any measure of `roc_accuracy`, or a function ``measure(y, predicted)`` with y 1 for the
        positive class and else 0. Measures of probabilities are taken after prior correction.
    method_assess : {"CV", "holdout", "BOOT", "LKOCV"}, optional
        "CV", the default, averages over repeated stratified folds. The others are R's: "holdout"
        and "BOOT" score the same rows that they sampled from, and "LKOCV" pools the predictions
        of groups that are left out in turn.
    K : int
        The size of a group, for "LKOCV".
    B : int
        The number of replicates, for "BOOT".
    folds, repeats, groups, time
        For "CV", as in `evaluate`.
    control_rose : dict, optional
        `ROSE`'s `N`, `p`, `hmult_majo`, `hmult_mino`, `bounds`, `round_integers` and `kernel`.
    threshold : float
        The threshold for precision, recall, F and specificity, on the learner's own output.
    predict_type : {"response", "link"}, optional
        Whether that output is probabilities, the default, or log-odds.
    positive, n_jobs, progress
        As in `evaluate`.
    r_compat : bool
        Give R's figures: "holdout" by default, a logit's log-odds, and R's measures.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> from rose_py.datasets import make_hacide
    >>> result = ROSE_eval("cls ~ .", make_hacide(seed=1), seed=1)
    >>> result.method, len(result.acc)
    ('CV', 15)
    """
    method = resolve_assessment_method(method_assess, r_compat)
    metric = (
        acc_measure
        if callable(acc_measure)
        else check_choice("acc_measure", acc_measure, METRIC_NAMES)
    )
    if method != "CV":
        check_unused_parameters(
            f'with method_assess="{method}". It is for "CV".',
            folds=folds,
            repeats=None if repeats == 1 else repeats,
            groups=None if groups is False else groups,
            time=time,
        )
    if method == "CV" or not r_compat:  # R ignores its own unused arguments
        _check_method_parameters(method, K, B)
        _check_metric_parameters(metric, threshold, None if r_compat else predict_type)
    options = RoseOptions(**resolve_rose_controls(control_rose))  # type: ignore[arg-type]
    training_data = read_training_data(
        formula, data, positive, groups, time, subset=subset, na_action=na_action, r_compat=r_compat
    )
    model_frame = training_data.model_frame
    check_class_sizes(model_frame.classes)
    dataset = training_data.dataset
    response = model_frame.columns[model_frame.formula.response]
    if r_compat and positive is None and is_factor_in_r(response):
        # R's sample reorders a factor's levels, so glm models the minority, whichever is measured.
        minority_coded = Dataset.from_frame(model_frame, model_frame.classes.minority_index, data)
        dataset = replace(minority_coded, groups=dataset.groups)
    resolved = resolve_learner(learner, model_frame.formula)
    if predict_type is None:
        predict_type = "link" if r_compat and isinstance(resolved, Logit) else "response"
    aggregator = Aggregator(
        training_data.dataset.y,
        groups=dataset.groups,
        threshold=check_real("threshold", threshold),
        scale=check_choice("predict_type", predict_type, ("link", "response")),
        r_compat=r_compat,
    )
    strategy = RoseSampling.from_options("rose", options, model_frame)
    strategy = replace(strategy, checks_terms=not r_compat).with_cached_kernel(dataset)
    strategy.warn_bandwidth_mismatch(dataset)

    stream = as_stream(seed)
    if method == "CV":
        plan = plan_folds(training_data, folds, repeats, stream)
    elif method == "LKOCV":
        training_data.check_leakage()
        plan = plan_leave_k_out(aggregator.y, check_integer("K", K, 1, len(dataset)), stream)
    else:
        training_data.check_duplicates()
        plan = plan_bootstrap(check_integer("B", B, 1) if method == "BOOT" else 1, stream)
    if method in ("CV", "LKOCV"):
        strategy = replace(strategy, cached_kernel=None)  # each split has other rows
    procedure = FitProcedure.from_paper(resolved, strategy, dataset, imputation="none")
    procedures: dict[Candidate, FitProcedure] = {(resolved.name, strategy.name): procedure}
    results = run_splits(dataset, procedures, plan, aggregator, n_jobs=n_jobs, progress=progress)

    interval = None
    weights = None
    description = plan.description
    if method in ("holdout", "BOOT"):
        acc = [_compute_metric(metric, result.predictions, aggregator) for result in results]
    else:
        fits = list(results)
        reported = [fits[index] for index in select_reported(fits, aggregator)]
        has_trend = len(reported) < len(fits)
        description += "; the latest period only, as the AUC has a trend" * has_trend
        is_pooled = method == "LKOCV" or is_biased_in_a_fold(metric)
        parts = aggregator.select_parts(group_by_repeat(reported), is_pooled)
        acc = [_compute_metric(metric, part, aggregator) for part in parts]
        weights = aggregator.compute_part_weights(parts)
        if metric in WITHIN_FOLD_METRICS and not r_compat:
            tests_also_train = plan.tests_also_train and not has_trend
            interval = aggregator.compute_interval(str(metric), parts, 0.95, tests_also_train)[1:]
    return Evaluation(
        _class_summary=training_data.class_summary,
        acc=np.array(acc),
        method=method,
        measure=get_metric_name(metric),
        learner=resolved.name,
        seed=stream.seed,
        _description=description,
        _cv_interval=interval,
        _r_compat=r_compat,
        _weights=weights,
    )


def resolve_assessment_method(method: str | None, r_compat: bool) -> str:
    """Return the method asked for, or the default, which in R is the holdout."""
    if method is None:
        return "holdout" if r_compat else "CV"
    return check_choice("method_assess", method, ("CV", "holdout", "BOOT", "LKOCV"))


def resolve_rose_controls(control_rose: Mapping[str, object] | None) -> dict[str, object]:
    """Check the names of ROSE's options, which may have R's dots."""
    if not isinstance(control_rose, Mapping | None):
        raise TypeError(f'control_rose must be a dict such as {{"p": 0.3}}; got {control_rose!r}.')
    return {
        check_choice("A key of control_rose", str(name).replace(".", "_"), OPTION_NAMES): value
        for name, value in (control_rose or {}).items()
    }


def _check_method_parameters(method: str, K: int, B: int) -> None:
    if method != "LKOCV" and is_given(K):
        hint = f" Did you mean folds={K}?" if method == "CV" else ""
        raise ValueError(f'K is a group size, for method_assess="LKOCV"; got K={K}.{hint}')
    if method != "BOOT" and is_given(B):
        raise ValueError(f'B is for method_assess="BOOT"; got B={B}. To repeat folds, use repeats.')


def _check_metric_parameters(
    metric: MetricLike, threshold: float, predict_type: PredictType | None
) -> None:
    if callable(metric) or METRICS[metric].required_input != "threshold":
        check_unused_parameters(
            f"with {get_metric_name(metric)}, which has none.", threshold=threshold
        )
    if isinstance(metric, str) and METRICS[metric].required_input != "threshold":
        check_unused_parameters(
            f"with {metric}, which it doesn't change.", predict_type=predict_type
        )


def _compute_metric(
    metric: MetricLike, part: FoldPredictions | None, aggregator: Aggregator
) -> float:
    assert part is not None
    needs_probabilities = (
        isinstance(metric, str) and METRICS[metric].required_input == "probabilities"
    )
    if needs_probabilities and part.probabilities is None:
        raise ValueError(f"acc_measure={metric!r} needs probabilities, but the learner gives none.")
    [value] = aggregator.compute_metrics([metric], part)
    return value
