"""`evaluate`: cross-validate the fit that `fit_model` makes."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, groupby

import numpy as np
import pandas as pd

from rose_py._data.frames import Groups, RowArgument
from rose_py._data.scores import RowSelection
from rose_py._evaluation.aggregation import Aggregator, FoldPredictions, Repeats, is_pooled
from rose_py._evaluation.runner import (
    FitResult,
    group_by_repeat,
    run_splits,
    select_reported,
    summarize_fit_settings,
)
from rose_py._evaluation.selection import cross_validate_threshold
from rose_py._evaluation.split_plan import Folds, equalize_class_counts, plan_folds
from rose_py._metrics.calibration import describe_excluded_predictions
from rose_py._metrics.ranking import MetricInput
from rose_py._metrics.registry import (
    METRIC_NAMES,
    METRICS,
    format_metrics,
    tabulate_metrics,
    tabulate_single_class,
)
from rose_py._metrics.roc import RocTest
from rose_py._metrics.survey_design import compute_wald_interval
from rose_py._metrics.thresholds import ThresholdAnalysisMixin, describe_extreme_threshold
from rose_py._model.arguments import (
    LearnerLike,
    RemedyLike,
    read_population_sample,
)
from rose_py._sampling.api import Sample
from rose_py._utils.checks import DefaultInt, check_choice, check_confidence_level, check_real
from rose_py._utils.report import Report
from rose_py._utils.threads import limit_blas_threads
from rose_py._utils.typing import BoolArray, Column, FloatArray, Frame, IndexArray, Label, Vector
from rose_py.stream import Seed, as_stream

TREND_NOTE = (
    "The AUC has a significant trend over time, so the measures are those of the latest period."
)
_ROC_GRID = np.linspace(0, 1, 4001)


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(
    ThresholdAnalysisMixin,
    tag="CrossValidation",
    stored_names={"_aggregator": "_scorer", "_report_fields": "_design"},
):
    """A learner's out-of-fold predictions, and their accuracy. See `evaluate`.

    Attributes
    ----------
    learner, remedy : str
    threshold : float
        The one given, or else the mean of the folds' defaults: for probabilities, the prevalence.
    seed : int
    importance : DataFrame or None
        If requested, the decrease in AUC when each column is permuted among the held-out rows: its
        `estimate`, and the `low` and `high` limits of its 95% interval.
    """

    learner: str
    remedy: str
    threshold: float
    seed: int
    _report_fields: dict[str, object]
    _aggregator: Aggregator
    _repeats: Repeats
    _tests_also_train: bool
    _labels: Column  # of the negative and the positive class
    _positions: IndexArray  # of the dataset's rows in the user's frame
    _is_time_ordered: bool
    _latest_period: Repeats | None = None  # if the AUC has a trend
    importance: pd.DataFrame | None = None
    _rows: RowSelection | None = None
    _provenance: dict[str, object] = field(default_factory=dict)
    _periods: Sequence[Sequence[int]] | None = None  # of each repeat's folds, with time=

    _exported = ("positive", "learner", "remedy", "threshold", "seed", "table", "importance")

    @property
    def predictions(self) -> pd.DataFrame:
        """A table of the data's `row` from 0, `repeat`, `fold`, `response`, `predicted`."""
        y = self._aggregator.y.astype(np.intp)
        frames = [
            pd.DataFrame(
                {
                    "row": self._positions[fold.row_indices],
                    "repeat": repeat_number,
                    "fold": fold_number,
                    "response": self._labels.take(y[fold.row_indices]),
                    "predicted": fold.responses,
                }
            )
            for repeat_number, folds in enumerate(self._repeats, 1)
            for fold_number, fold in enumerate(folds, 1)
        ]
        return pd.concat(frames).sort_values(["repeat", "row"], ignore_index=True)

    def table(self, level: float = 0.95, by: Vector | str | None = None) -> pd.DataFrame:
        """Return each measure's `estimate`, and the `low` and `high` ends of its interval.

        The AUC and Gini are means over the folds. The others are taken from each repeat's pooled
        predictions, and then averaged.

        Parameters
        ----------
        level : float
        by : array_like or "fold", optional
            One value for each row of the data. It adds the index level `segment`. A segment of one
            class has no intervals, and NaN for the measures that it doesn't define.
        """
        level = check_confidence_level(level)
        if isinstance(by, str):
            if by.lower() != "fold":
                raise ValueError(f'by must be "fold" or have one value per row; got {by!r}.')
            return self._tabulate_folds(level)
        if by is not None:
            return self._tabulate_segments(by, partial(self._tabulate_segment, level))
        aggregator = self._aggregator
        parts = {pools: aggregator.select_parts(self._reported, pools) for pools in (False, True)}
        with limit_blas_threads():
            rows = {
                name: aggregator.compute_interval(
                    name, parts[is_pooled(name)], level, self._tests_also_train
                )
                for name in METRIC_NAMES
                if METRICS[name].is_applicable(self._metric_input)
            }
        return tabulate_metrics(rows)

    def evaluate_threshold(self, **rule: float | Vector) -> pd.DataFrame:
        """Cross-validate the selection of a threshold, given the arguments of `best_threshold`.

        Each fold is classified by the threshold that the other folds of its repeat select or, with
        times, the earlier folds.

        Returns
        -------
        DataFrame
            The `estimate` and 95% limits of the `threshold` that `best_threshold` returns, the mean
            `cost` per row (the error rate, if the rule has no costs), `predicted_positive_rate`,
            `sensitivity`, `specificity` and `precision`.
        """
        parameters = list(inspect.signature(self.best_threshold).parameters)
        rule = {
            check_choice("An argument of evaluate_threshold", name, parameters): value
            for name, value in rule.items()
        }
        periods = self._periods
        if self._is_time_ordered and periods is None:  # format 2 has only the folds' order
            periods = [range(len(folds)) for folds in self._repeats]
        return cross_validate_threshold(
            self._read_rule(**rule),  # type: ignore[arg-type]
            self._repeats,
            self._reported,
            self._aggregator,
            periods,
            self.seed,
        )

    def _tabulate_segment(self, level: float, mask: BoolArray) -> pd.DataFrame:
        """Tabulate the rows in `mask`, of shape (n_rows,)."""
        repeats = [
            [fold.take(np.flatnonzero(mask[fold.row_indices])) for fold in folds]
            for folds in self._reported
        ]
        return self._tabulate_part(level, repeats, self._tests_also_train)

    def _tabulate_folds(self, level: float) -> pd.DataFrame:
        tables = {}
        for repeat, folds in enumerate(self._repeats, 1):
            for number, fold in enumerate(folds, 1):
                key = number if len(self._repeats) == 1 else f"repeat {repeat}, fold {number}"
                tables[key] = self._tabulate_part(level, [[fold]], tests_also_train=False)
        return pd.concat(tables, names=["segment", "measure"])

    def _tabulate_part(
        self, level: float, repeats: Repeats, tests_also_train: bool
    ) -> pd.DataFrame:
        """Tabulate some of the predictions, whose rows keep their weights in the population."""
        aggregator = self._aggregator.with_population_weights()
        pooled = FoldPredictions.concatenate(chain.from_iterable(repeats))
        metric_input = aggregator.build_metric_input(pooled)
        if not metric_input.design.has_both_classes:
            return tabulate_single_class(metric_input)
        nonempty = ([fold for fold in folds if len(fold.row_indices)] for folds in repeats)
        part = replace(
            self,
            _aggregator=aggregator,
            _repeats=list(filter(None, nonempty)),
            _latest_period=None,
            _tests_also_train=tests_also_train,
        )
        return part.table(level)

    def _get_row_indices(self) -> IndexArray:
        return np.concatenate([fold.row_indices for fold in chain.from_iterable(self._reported)])

    @property
    def _reported(self) -> Repeats:
        return self._latest_period or self._repeats

    @cached_property
    def _metric_input(self) -> MetricInput:
        """All the repeats together, weighted so that a row counts once on average."""
        pooled = FoldPredictions.concatenate(chain.from_iterable(self._reported))
        pooled = replace(pooled, scores=pooled.responses)
        metric_input = self._aggregator.build_metric_input(pooled, tracks_rows=True)
        design = metric_input.design
        weights = np.full(len(design.y), 1 / len(self._reported))
        if design.sampling_weights is not None:
            weights *= design.sampling_weights
        return replace(metric_input, design=replace(design, sampling_weights=weights))

    def _compute_metric(self, measure: str) -> float:
        return self._aggregator.aggregate_metrics([measure], self._reported)[measure].value

    def _test_auc(self, other: object) -> RocTest:
        """Compare the AUC with that of another cross-validation of the same rows."""
        if not isinstance(other, CrossValidation):
            raise TypeError(
                f"predicted_a must be another result of evaluate; got {type(other).__name__}."
            )
        if self._latest_period and not other._latest_period:
            return self._test_auc(other._restrict_to(self._latest_period))
        if other._latest_period and not self._latest_period:
            return self._restrict_to(other._latest_period)._test_auc(other)
        aggregator = self._aggregator
        parts = [x._aggregator.select_parts(x._reported, pools=False) for x in (self, other)]
        tested = [np.unique(FoldPredictions.concatenate(x).row_indices) for x in parts]
        comparisons = {
            "rows": np.array_equal(self._positions, other._positions),
            "tested rows": np.array_equal(tested[0], tested[1]),
            "positive class": self.positive == other.positive,
            "response": np.array_equal(aggregator.y, other._aggregator.y),
            "groups": np.array_equal(aggregator.groups, other._aggregator.groups),  # type: ignore[arg-type]
            "weights": np.array_equal(aggregator.weights, other._aggregator.weights),  # type: ignore[arg-type]
        }
        different = [name for name, is_equal in comparisons.items() if not is_equal]
        if different:
            raise ValueError(
                f"The two results differ in their {', '.join(different)}. Evaluate both on the "
                "same data, with the same groups, weights and time."
            )
        tests_also_train = self._tests_also_train or other._tests_also_train
        paired = aggregator.compare_paired("auc", parts[0], parts[1], tests_also_train)
        aucs = self._compute_metric("auc"), other._compute_metric("auc")
        return RocTest(self._class_summary, *aucs, paired.variance, paired.df, True)

    def _restrict_to(self, period: Repeats) -> CrossValidation:
        """Report only the folds that test the rows of another result's latest period."""
        rows = FoldPredictions.concatenate(chain.from_iterable(period)).row_indices
        repeats = [
            [fold for fold in folds if np.isin(fold.row_indices, rows).all()]
            for folds in self._repeats
        ]
        latest_period = list(filter(None, repeats)) or self._repeats  # if none, the rows differ
        return replace(self, _latest_period=latest_period, _tests_also_train=False)

    def _compute_roc(self) -> tuple[FloatArray, FloatArray, float]:
        """Average the folds' curves vertically, so that the area is the reported AUC."""
        parts = self._aggregator.select_parts(self._reported, pools=False)
        curves = []
        weights = []
        for part, weight in zip(parts, self._aggregator.compute_part_weights(parts), strict=True):
            metric_input = self._aggregator.build_metric_input(part)
            if metric_input.design.group_counts.all():
                _, false_rates, true_rates = metric_input.sorted_scores.compute_curve()
                curves.append(np.interp(_ROC_GRID, false_rates[::-1], true_rates[::-1]))
                weights.append(weight)
        true_rates = np.average(curves, axis=0, weights=weights)
        return np.r_[0, _ROC_GRID], np.r_[0, true_rates], self._compute_metric("auc")

    def _build_report(self, include_tables: bool) -> Report:
        table = self.table()
        fields = self._class_summary.get_fields()
        fields["learner"] = f"{self.learner}, with the remedy {self.remedy}"
        fields |= self._report_fields | {"seed": str(self.seed), "threshold": self.threshold}
        fields |= format_metrics(table, brief=not include_tables)
        if self._is_time_ordered:
            latest = self._repeats[0][-8:]
            aucs = [self._aggregator.compute_metrics(["auc"], fold)[0] for fold in latest]
            fields["AUC of the latest folds"] = ", ".join(f"{auc:.3f}" for auc in aucs)
            if self._aggregator.threshold is None:
                fields["threshold"] = f"each training period's own, {self.threshold:.3g} on average"
        notes = [TREND_NOTE] * bool(self._latest_period)
        notes += self._class_summary.get_notes(table.loc["auc", "estimate"])
        notes += describe_extreme_threshold(self._metric_input.predicted_positive)
        notes += describe_excluded_predictions(self._metric_input, len(self._reported))
        summary_tables = {}
        if include_tables:
            fields |= self._provenance
            if self.importance is not None:
                summary_tables["Decrease in AUC when a column is permuted"] = self.importance
        return Report("Cross-validated accuracy, with 95% intervals", fields, summary_tables, notes)


def _list_periods(results: list[FitResult]) -> list[list[int]]:
    by_repeat = groupby(results, lambda result: result.label["repeat"])
    return [[result.period or 0 for result in repeat] for _, repeat in by_repeat]


def _tabulate_importance(
    results: list[FitResult], aggregator: Aggregator, tests_also_train: bool
) -> pd.DataFrame:
    """Return the decrease in AUC for each permuted column, from the largest."""
    folds = list(chain.from_iterable(group_by_repeat(results)))
    if aggregator.needs_pooling(folds):
        raise ValueError(
            "importance=True permutes within each fold, so most folds must test both classes. Use "
            "fewer folds."
        )
    auc = aggregator.linearize("auc", folds).value
    rows = {}
    for name in results[0].permuted:
        permuted = [result.permuted[name] for result in results]
        decrease = auc - aggregator.linearize("auc", permuted).value
        variance = aggregator.compare_paired("auc", folds, permuted, tests_also_train)
        rows[name] = decrease, *compute_wald_interval(decrease, variance, 0.95)
    table = pd.DataFrame.from_dict(rows, "index", columns=["estimate", "low", "high"])
    return table.rename_axis("column").sort_values("estimate", ascending=False, kind="stable")


def evaluate(
    formula: str,
    data: Frame | Sample,
    learner: LearnerLike = "logit",
    *,
    remedy: RemedyLike = "none",
    calibration: str = "auto",
    folds: Folds = 5,
    repeats: int = DefaultInt(3),
    prevalence: float | None = None,
    weights: RowArgument = None,
    groups: Groups = None,
    time: RowArgument = None,
    threshold: float | None = None,
    importance: bool = False,
    positive: Label | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Cross-validate the model that `fit_model` gives for the same arguments.

    Parameters
    ----------
    formula, data, learner, remedy, calibration, threshold, positive, seed
        As in `fit_model`, which is applied to each training set.
    folds : int, splitter or list
        A number of stratified folds, a scikit-learn splitter, or pairs of (train, test) positions.
    repeats : int
        How often random folds are drawn.
    prevalence, weights, groups, time
        As in `fit_model`. The measures and their intervals account for them too.
    importance : bool
        Also permute each column among each fold's held-out rows, for the result's `importance`.
    n_jobs : int, optional
        The number of joblib workers. It doesn't change the result.
    progress : bool, optional
        By default a bar appears after two seconds, in a terminal or a notebook.

    Returns
    -------
    CrossValidation

    Examples
    --------
    >>> from rose_py.datasets import make_hacide
    >>> result = evaluate("cls ~ .", make_hacide(seed=1), seed=1)
    >>> result.predictions.shape, result.threshold
    ((3000, 5), 0.02)
    """
    threshold = None if threshold is None else check_real("threshold", threshold)
    training_data = read_population_sample(
        formula,
        data,
        positive=positive,
        groups=groups,
        time=time,
        weights=weights,
        prevalence=prevalence,
    )
    dataset = training_data.dataset
    stream = as_stream(seed)
    plan = plan_folds(training_data, folds, repeats, stream)
    training_data = training_data.with_splits(plan.fixed_splits)
    procedure = training_data.build_procedure(learner, remedy, calibration)
    aggregator = Aggregator.from_training_data(training_data, threshold)
    run = partial(run_splits, dataset, aggregator=aggregator, n_jobs=n_jobs, progress=progress)
    results = list(run({procedure.names: procedure}, plan, permutes_columns=importance))

    needs_pooling = aggregator.needs_pooling(list(chain.from_iterable(group_by_repeat(results))))
    if needs_pooling and (equalized := equalize_class_counts(plan, dataset.y, stream)):
        if dataset.weights is not None:  # the classes' total weights must be equal too
            procedure = replace(procedure, prevalence=procedure.prevalence or dataset.prevalence)
        for index, refit in enumerate(run({procedure.names: procedure}, equalized)):
            original = results[index].predictions
            assert original is not None
            assert refit.predictions is not None
            predictions = replace(original, scores=refit.predictions.scores)
            results[index] = results[index]._replace(predictions=predictions)
    reported = [results[index] for index in select_reported(results, aggregator)]
    if threshold is None:
        threshold = round(float(np.mean([result.default_threshold for result in reported])), 12)
    tests_also_train = plan.tests_also_train and len(reported) == len(results)
    selected = training_data.model_frame.selected_indices
    report_fields: dict[str, object] = {"formula": formula, "folds": plan.description}
    report_fields |= training_data.describe() | summarize_fit_settings(results)
    importance_table = None
    if importance:
        importance_table = _tabulate_importance(reported, aggregator, tests_also_train)
    return CrossValidation(
        _class_summary=training_data.class_summary,
        learner=procedure.learner.name,
        remedy=procedure.strategy.name,
        threshold=threshold,
        seed=stream.seed,
        _report_fields=report_fields,
        _aggregator=aggregator,
        _repeats=group_by_repeat(results),
        _tests_also_train=tests_also_train,
        _labels=dataset.schema.labels,
        _positions=np.arange(len(training_data.frame))[selected],
        _is_time_ordered=dataset.time is not None,
        _latest_period=group_by_repeat(reported) if len(reported) < len(results) else None,
        importance=importance_table,
        _periods=None if dataset.time is None else _list_periods(results),
        _rows=RowSelection.from_data(training_data.frame, len(training_data.frame), selected),
        _provenance=training_data.describe_provenance({procedure.learner.name: procedure.learner}),
    )
