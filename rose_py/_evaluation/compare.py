"""`compare`: formulas, learners and rebalancing strategies on the same folds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rose_py._data.frames import Groups, RowArgument
from rose_py._data.splitters import count_minority_groups
from rose_py._evaluation.aggregation import (
    AggregateMetric,
    Aggregator,
    FoldPredictions,
    MetricLike,
    average_finite,
    get_metric_name,
    is_biased_in_a_fold,
)
from rose_py._evaluation.evaluate import TREND_NOTE
from rose_py._evaluation.runner import (
    Candidate,
    FitResult,
    Study,
    group_by_repeat,
    resolve_named,
    run_splits,
    select_reported,
    summarize_fit_settings,
    tabulate_results,
)
from rose_py._evaluation.selection import Selection, correct_for_selection
from rose_py._evaluation.split_plan import Folds, plan_folds
from rose_py._metrics.registry import HIGHER_IS_BETTER, LOWER_IS_BETTER, METRIC_NAMES, METRICS
from rose_py._model.arguments import (
    LearnerLike,
    RemedyLike,
    read_population_sample,
    resolve_learner,
    resolve_remedy,
)
from rose_py._sampling.api import Sample
from rose_py._utils.checks import DefaultInt, check_choice, format_values
from rose_py._utils.report import Report, Summary
from rose_py._utils.typing import Frame, Label
from rose_py.stream import Seed, as_stream

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COMPARABLE_METRICS = [name for name in METRIC_NAMES if METRICS[name].direction]
_CONCLUSIONS = "better", "worse", "equivalent", "inconclusive"
_EQUIVALENCE_MARGIN = 0.01  # of the metric's range or, if it has none, of its baseline value
_ROUNDING_ERROR = 1e-12
_CandidateMetrics = dict[Candidate, dict[str, AggregateMetric]]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(
    Study,
    tag="Comparison",
    stored_names={
        "_test_train_ratio": "_overlap",
        "_aggregator": "_scorer",
        "_predictions": "_outputs",
    },
):
    """Remedies and learners, scored on the same folds. See `compare`.

    Attributes
    ----------
    results : DataFrame
        One row for each fit: `repeat`, `fold`, `formula` if a dict of them was given, `remedy`,
        `learner`, the measures of `roc_accuracy`, and `error`, the reason if the fit failed. A
        measure that one fold would bias, such as the average precision or calibration, is that of
        the fit's whole repeat.
    seed : int
    """

    _test_train_ratio: float
    _estimates: pd.DataFrame  # evaluate's figures, by learner and remedy
    _fold_metrics: pd.DataFrame  # the reported rows of `results`, by fold alone and with a weight
    _aggregator: Aggregator | None = None
    _predictions: tuple[FoldPredictions | None, ...] = ()  # one for each row of `results`
    _tests_also_train: bool = True
    _provenance: dict[str, object] = field(default_factory=dict)

    _exported = ("positive", "seed", "_estimates", "results")

    def differences(
        self, measure: MetricLike = "auc", baseline: Candidate | None = None
    ) -> pd.DataFrame:
        """Return each candidate's `difference` from a baseline, with `low` and `high` limits.

        The intervals allow for overlapping training rows (Nadeau and Bengio, 2003), and hold
        together at 95% (Bonferroni). The `conclusion` is "better" or "worse" if the interval
        excludes 0, "equivalent" if it lies within ±0.01, and otherwise "inconclusive". For the
        Brier score, the deviance or a function that margin is 1% of the baseline value. A
        candidate whose AUC is below 0.5 is never `better`.

        Parameters
        ----------
        measure : str or callable
            A measure of `roc_accuracy`, or ``measure(y, predicted)``, which is higher when better.
        baseline : (learner, remedy) or (formula, learner, remedy), optional
            By default, the candidate's own formula and learner with the remedy "none". Without a
            formula, it is the candidate's own.
        """
        fold_metrics, estimates = self._select_metric(measure)
        baselines = self._pair_with_baselines(baseline)
        candidates = estimates.index[estimates.index.isin(list(baselines))]
        rows = [
            self._estimate_difference(measure, fold_metrics, estimates, *pair)
            for pair in baselines.items()
        ]
        difference, variance, df = np.transpose(rows)
        half_width = stdtrit(df, 1 - 0.025 / len(candidates)) * np.sqrt(variance)
        direction = _get_direction(measure)
        limit = np.inf if callable(measure) or measure == "deviance" else 1 + (measure == "gini")
        low = np.maximum(difference - half_width, -limit)
        high = np.minimum(difference + half_width, limit)

        margin = np.full(len(candidates), _EQUIVALENCE_MARGIN * limit)
        if callable(measure) or direction == LOWER_IS_BETTER:
            margin = _EQUIVALENCE_MARGIN * np.abs([estimates[x] for x in baselines.values()])
        is_above_chance = self._estimates["auc"][candidates].to_numpy() >= 0.5
        better = (np.minimum(direction * low, direction * high) > _ROUNDING_ERROR) & is_above_chance
        worse = np.maximum(direction * low, direction * high) < -_ROUNDING_ERROR
        is_equivalent = (low >= -margin) & (high <= margin)
        conclusion = np.select([better, worse, is_equivalent], _CONCLUSIONS[:3], _CONCLUSIONS[3])
        columns = {"difference": difference, "low": low, "high": high}
        columns |= {"better": better, "worse": worse, "conclusion": conclusion}
        return pd.DataFrame(columns, candidates)

    def summary(self, measure: MetricLike = "auc") -> Summary:
        """Return the measures, the differences in one of them, and the conclusions."""
        return Summary.from_report(self._build_report(include_tables=True, measure=measure))

    def select_best(self, measure: str = "auc") -> Selection:
        """Return the best candidate by a measure of `roc_accuracy`, with an unbiased estimate.

        The winner's own figure is optimistic, because it was selected for it. The bootstrap of
        Tsamardinos et al. (2018) corrects that, without refitting. A candidate that failed in any
        fold is not eligible.
        """
        name = check_choice("measure", measure, _COMPARABLE_METRICS)
        candidates = {}
        for candidate, rows in self._fold_metrics.groupby(self._candidate_columns, sort=False):
            if rows["error"].isna().all():
                by_repeat = rows.groupby("repeat").groups.values()
                candidates[candidate] = [self._get_predictions(indices) for indices in by_repeat]
        if not candidates:
            raise ValueError('Every candidate failed in some fold; see results["error"].')
        assert self._aggregator is not None
        best, estimate, interval = correct_for_selection(
            name, candidates, self._aggregator, self._tests_also_train, self.seed
        )
        formula, learner, remedy = (str(self._report_fields.get("formula", "")), *best)[-3:]
        uncorrected = float(self._estimates[name][best])
        return Selection(formula, learner, remedy, name, estimate, interval, uncorrected)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        measure: MetricLike = "auc",
        baseline: Candidate | None = None,
    ) -> Axes:
        """Draw each candidate's difference from `baseline`, with its interval, the best first.

        The default baseline is the first formula and learner, with the remedy "none" if present.
        """
        from rose_py import _plotting

        if baseline is None:
            first = self._estimates.index[0]
            unbalanced = (*first[:-1], "none")
            baseline = unbalanced if unbalanced in self._estimates.index else first
        table = self.differences(measure, baseline)
        table = table.sort_values("difference", ascending=_get_direction(measure) < 0)
        return _plotting.plot_differences(ax, table, get_metric_name(measure), baseline)

    @property
    def _candidate_columns(self) -> list[str]:
        return list(self._estimates.index.names)

    @property
    def _has_default_baselines(self) -> bool:
        remedies = set(self.results["remedy"])
        return "none" in remedies and len(remedies) > 1

    def _list_exported(self) -> tuple[str, ...]:
        return self._exported + ("differences",) * self._has_default_baselines

    def _pair_with_baselines(self, baseline: Candidate | None) -> dict[Candidate, Candidate]:
        """Map each candidate to its baseline, whose missing leading names are its own."""
        candidates = self._estimates.index.tolist()
        suffix = ("none",) if baseline is None else tuple(np.ravel(baseline).tolist())
        baselines = {candidate: candidate[: -len(suffix)] + suffix for candidate in candidates}
        pairs = {key: value for key, value in baselines.items() if key != value}
        if pairs and set(baselines.values()) <= set(candidates):
            return pairs
        if baseline is None:
            raise ValueError(
                'Differences need baseline=, or the remedy "none" and at least one other; got '
                f"{self.results['remedy'].unique().tolist()}."
            )
        raise ValueError(
            f"baseline must be one of two or more candidates, {format_values(candidates)}; got "
            f"{baseline!r}."
        )

    def _get_predictions(self, result_indices: Iterable[int]) -> list[FoldPredictions]:
        """Return the predictions of some rows of `results`, whose fits succeeded."""
        if self._aggregator is None:
            raise ValueError(
                "This needs predictions, and a comparison from rose_py 0.1 has none. Run compare "
                "again."
            )
        return list(filter(None, (self._predictions[index] for index in result_indices)))

    def _select_metric(self, metric: MetricLike) -> tuple[pd.DataFrame, pd.Series]:
        """Return the folds with the metric in the column `value`, and each candidate's estimate."""
        folds = self._fold_metrics[[*self._candidate_columns, "weight"]]
        if not callable(metric):
            available = [name for name in _COMPARABLE_METRICS if name in self._estimates]
            name = check_choice("measure", metric, available)
            return folds.assign(value=self._fold_metrics[name]), self._estimates[name]
        is_fitted = self._fold_metrics["error"].isna()
        parts = self._get_predictions(folds.index[is_fitted])
        assert self._aggregator is not None
        values = [self._aggregator.compute_metrics([metric], part)[0] for part in parts]
        folds = folds.assign(value=pd.Series(values, folds.index[is_fitted], float))
        estimates = {
            candidate: average_finite(rows["value"].to_numpy(), rows["weight"].to_numpy())
            for candidate, rows in folds.groupby(self._candidate_columns)
        }
        name = get_metric_name(metric)
        name += " (function)" * (name in self._estimates)
        return folds, pd.Series(estimates, name=name).reindex(self._estimates.index)

    def _estimate_difference(
        self,
        metric: MetricLike,
        folds: pd.DataFrame,
        estimates: pd.Series,
        candidate: Candidate,
        reference: Candidate,
    ) -> tuple[float, float, float]:
        """Return a candidate's difference from `reference`, the variance, and its df."""
        by_candidate = folds.groupby(self._candidate_columns)
        treated = by_candidate.get_group(candidate)
        baseline = by_candidate.get_group(reference)
        differences = treated["value"].to_numpy() - baseline["value"].to_numpy()
        weights = treated["weight"].to_numpy()
        mean = average_finite(differences, weights)
        # If one side failed in some folds, the two estimates are not of the same rows.
        has_failures = self.results["error"][[*treated.index, *baseline.index]].notna().any()
        difference = mean if has_failures else estimates[candidate] - estimates[reference]
        is_usable = np.isfinite(differences) & (weights > 0)
        if is_usable.sum() > 1:
            weights = weights[is_usable] / weights[is_usable].sum()
            fold_count = 1 / (weights @ weights)
            spread = weights @ (differences[is_usable] - mean) ** 2 / (1 - 1 / fold_count)
            return difference, spread * (1 / fold_count + self._test_train_ratio), fold_count - 1
        if len(differences) > 1 or not is_usable.any() or callable(metric) or not self._aggregator:
            return difference, np.nan, np.nan
        # A single test set has no spread between folds, so the variance comes from its rows.
        first, second = self._get_predictions([treated.index[0], baseline.index[0]])
        paired = self._aggregator.compare_paired(str(estimates.name), [first], [second], False)
        return difference, paired.variance, paired.df

    def _build_report(self, include_tables: bool, measure: MetricLike = "auc") -> Report:
        _, estimates = self._select_metric(measure)
        name = str(estimates.name)
        columns = [name, "auc", "average_precision", "brier"]
        if include_tables:
            columns += ["F", "calibration_slope"]
        means = self._estimates.assign(**{name: estimates})[list(dict.fromkeys(columns))]
        ranking = means.sort_values(name, ascending=_get_direction(measure) < 0, kind="stable")
        summary_tables = {f"Estimates, ranked by {name}": ranking}
        notes = ['For a conclusion, compare the remedy "none" with another, or use differences.']
        if self._has_default_baselines:
            differences = self.differences(measure)
            notes = [_describe_conclusions(differences, name)]
            if include_tables:
                caption = f"Difference in {name} from none, with joint 95% intervals"
                summary_tables[caption] = differences.drop(columns=["better", "worse"])
        notes += [TREND_NOTE] * (len(self._fold_metrics) < len(self.results))
        fields = self._get_fields() | (self._provenance if include_tables else {})
        return Report("Comparison of models", fields, summary_tables, notes + self._get_notes())


def _get_direction(metric: MetricLike) -> int:
    if callable(metric):
        return HIGHER_IS_BETTER
    return METRICS[check_choice("measure", metric, _COMPARABLE_METRICS)].direction


def _describe_conclusions(differences: pd.DataFrame, metric_name: str) -> str:
    if differences["low"].isna().all():
        return f"There is no conclusion, because too few fits have a value of {metric_name}."
    has_several_models = differences.index.droplevel("remedy").nunique() > 1
    sentences = [f"Differences in {metric_name} from no rebalancing."]
    for conclusion in _CONCLUSIONS:
        selected = differences.loc[differences["conclusion"] == conclusion, "difference"]
        entries = [
            remedy
            + f" with {', '.join(model)}" * has_several_models
            + (" (too few fits)" if np.isnan(value) else f" ({value:+.2g})")
            for (*model, remedy), value in selected.sort_values(key=abs, ascending=False).items()
        ]
        if entries:
            sentences.append(f"{conclusion.capitalize()}: {', '.join(entries)}.")
    return " ".join(sentences)


def compare(
    formula: str | Mapping[str, str],
    data: Frame | Sample,
    *,
    learners: LearnerLike | Iterable[LearnerLike] | Mapping[str, LearnerLike] = ("logit",),
    remedies: RemedyLike | Iterable[RemedyLike] | Mapping[str, RemedyLike] = (
        "none",
        "weights",
        "under",
        "over",
        "both",
        "rose",
        "rose_rank",
        "rose_ensemble",
    ),
    calibration: str = "auto",
    folds: Folds = 5,
    repeats: int = DefaultInt(3),
    prevalence: float | None = None,
    weights: RowArgument = None,
    groups: Groups = None,
    time: RowArgument = None,
    positive: Label | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Score each formula and learner under each remedy, on the same folds.

    Each candidate gets the figures that `evaluate` gives it for the same seed.

    Parameters
    ----------
    formula : str or dict
        A formula, or a dict of named formulas with the same response.
    data, calibration, folds, repeats, prevalence, weights, groups, time, positive
        As in `evaluate`.
    learners, remedies : list or dict
        Any that `evaluate` takes. A dict gives them names.
    seed, n_jobs, progress
        As in `evaluate`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from rose_py.datasets import make_hacide
    >>> result = compare("cls ~ .", make_hacide(seed=1), remedies=["none", "rose"], seed=1)
    >>> len(result.results), result.differences().index.tolist()
    (30, [('logit', 'rose')])
    """
    formulas = dict(formula) if isinstance(formula, Mapping) else {"": formula}
    if not formulas:
        raise ValueError("formula is an empty dict. Give at least one.")
    read_data = partial(
        read_population_sample,
        data=data,
        positive=positive,
        groups=groups,
        time=time,
        weights=weights,
        prevalence=prevalence,
    )
    data_by_formula = {str(name): read_data(text) for name, text in formulas.items()}
    training_data, *other_data = data_by_formula.values()
    dataset = training_data.dataset
    if not all(np.array_equal(other.dataset.y, dataset.y) for other in other_data):
        raise ValueError(f"The formulas must have the same response; got {formula!r}.")
    stream = as_stream(seed)
    plan = plan_folds(training_data, folds, repeats, stream)
    for other in other_data:
        other.check_leakage(list(plan.fixed_splits) or None)
        plan = plan._replace(splits=list(plan.splits))
    tested_counts = [count_minority_groups(dataset.y[test], None) for _, test in plan.fixed_splits]
    if tested_counts and not any(tested_counts):
        raise ValueError(
            "Remedies are compared fold by fold, and no fold tests both classes. Give a number of "
            "folds, or use evaluate, which pools them."
        )
    data_by_formula = {
        name: x.with_splits(plan.fixed_splits) for name, x in data_by_formula.items()
    }
    training_data, *_ = data_by_formula.values()
    learners, remedies = (list(x) if isinstance(x, Iterator) else x for x in (learners, remedies))
    named_learners = {
        name: resolve_named(
            "learners", learners, partial(resolve_learner, formula=x.dataset.schema.formula)
        )
        for name, x in data_by_formula.items()
    }
    procedures = {
        name: x.build_procedures(
            named_learners[name],
            resolve_named("remedies", remedies, partial(resolve_remedy, model_frame=x.model_frame)),
            calibration,
        )
        for name, x in data_by_formula.items()
    }
    aggregator = Aggregator.from_training_data(training_data)
    run = partial(run_splits, n_jobs=n_jobs, progress=progress, records_errors=True)
    results = []
    for name, formula_data in data_by_formula.items():
        prefix = (name,) if isinstance(formula, Mapping) else ()
        for result in run(formula_data.dataset, procedures[name], plan, aggregator):
            label = result.label | {"formula": name}
            results.append(result._replace(label=label, candidate=prefix + result.candidate))
    formula_fields = {f"formula {name}".strip(): text for name, text in formulas.items()}
    reported = select_reported(results, aggregator)
    has_trend = len(reported) < len(results)
    fold_metrics = _tabulate_folds(results, aggregator)
    metrics = _aggregate_by_candidate(results, aggregator)
    reported_metrics = metrics
    if has_trend:
        reported_metrics = _aggregate_by_candidate([results[i] for i in reported], aggregator)
    fit_settings = summarize_fit_settings(results)
    fit_settings.pop("calibration", None)  # it differs between the remedies by design
    report_fields = formula_fields | {"folds": plan.description} | training_data.describe()
    return Comparison(
        _class_summary=training_data.class_summary,
        results=_pool_biased_metrics(fold_metrics.drop(columns="weight"), results, metrics),
        seed=stream.seed,
        _report_fields=report_fields | fit_settings,
        _test_train_ratio=plan.test_train_ratio,
        _estimates=_tabulate_estimates(reported_metrics, _list_candidate_columns(results)),
        _fold_metrics=fold_metrics.iloc[reported],
        _aggregator=aggregator,
        _predictions=tuple(result.predictions for result in results),
        _tests_also_train=plan.tests_also_train and not has_trend,
        _provenance=training_data.describe_provenance(next(iter(named_learners.values()))),
    )


def _list_candidate_columns(results: list[FitResult]) -> list[str]:
    return ["formula", "learner", "remedy"][-len(results[0].candidate) :]


def _tabulate_folds(results: list[FitResult], aggregator: Aggregator) -> pd.DataFrame:
    """Measure each fit on its own fold, and give it the weight of that fold."""
    keys = ["repeat", "fold", *_list_candidate_columns(results)[:-2], "remedy", "learner"]
    table = tabulate_results(results, aggregator, keys, _COMPARABLE_METRICS)
    table = table.reindex(columns=[*keys, *METRIC_NAMES, "error"]).assign(weight=0.0)
    parts = {index: x.predictions for index, x in enumerate(results) if x.predictions}
    if parts:
        table.loc[list(parts), "weight"] = aggregator.compute_part_weights(list(parts.values()))
    return table


def _aggregate_by_candidate(results: list[FitResult], aggregator: Aggregator) -> _CandidateMetrics:
    """Return the metrics of each candidate, with none if all its fits failed."""
    by_model: dict[Candidate, dict[Candidate, list[FitResult]]] = {}
    for result in results:
        model = result.candidate[:-1]
        by_model.setdefault(model, {}).setdefault(result.candidate, []).append(result)
    metrics = {}
    for by_candidate in by_model.values():
        for candidate, fits in by_candidate.items():
            repeats = group_by_repeat(fits)
            metrics[candidate] = (
                aggregator.aggregate_metrics(METRIC_NAMES, repeats) if repeats else {}
            )
    return metrics


def _pool_biased_metrics(
    table: pd.DataFrame, results: list[FitResult], metrics: _CandidateMetrics
) -> pd.DataFrame:
    """Replace the metrics that one fold would bias by those of the fit's whole repeat."""
    names = list(filter(is_biased_in_a_fold, METRIC_NAMES))
    values = np.full((len(names), len(table)), np.nan)
    successful = table[table["error"].isna()]
    for candidate, rows in successful.groupby(_list_candidate_columns(results)):
        repeat_indices, _ = pd.factorize(rows["repeat"])
        values[:, rows.index] = [metrics[candidate][name].by_part[repeat_indices] for name in names]
    return table.assign(**dict(zip(names, values, strict=True)))


def _tabulate_estimates(metrics: _CandidateMetrics, index_names: list[str]) -> pd.DataFrame:
    rows = [{name: x.value for name, x in by_name.items()} for by_name in metrics.values()]
    index = pd.MultiIndex.from_tuples(metrics, names=index_names)
    return pd.DataFrame(rows, index, METRIC_NAMES, dtype=float)
