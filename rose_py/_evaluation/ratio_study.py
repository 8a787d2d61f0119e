"""`ratio_study`: the experiment of Hirschowitz (2008) on how far to under-sample."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rose_py._data.dataset import Dataset
from rose_py._data.frames import Groups, RowArgument, RowValues
from rose_py._data.scores import read_probabilities
from rose_py._data.splitters import (
    assign_partitions,
    compute_partition_sizes,
    count_minority_groups,
    shuffle_classes,
    split_by_mask,
)
from rose_py._evaluation.aggregation import Aggregator
from rose_py._evaluation.runner import Candidate, Study, resolve_named, run_splits, tabulate_results
from rose_py._evaluation.split_plan import Split, SplitPlan
from rose_py._metrics.registry import METRICS
from rose_py._model.arguments import LearnerLike, TrainingData, read_training_data, resolve_learner
from rose_py._model.procedure import FitProcedure, PipelineOutput
from rose_py._model.rebalancing import NoRebalancing
from rose_py._utils.checks import check_choice, check_fraction, check_integer, check_real
from rose_py._utils.report import Report, Result
from rose_py._utils.typing import BoolArray, FloatArray, Frame, IndexArray, Label
from rose_py.learners.base import ModelOutput
from rose_py.stream import RStream, Seed, as_stream, draw_seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ALPHA = 0.05
Ratio = float | str
_TEST_COLUMNS = ("levene_F", "levene_p", "welch_F", "welch_p")


@dataclass(frozen=True, repr=False, eq=False)
class RatioTests(Result, tag="RatioTests"):
    """Whether the ratio matters. See `RatioStudy.tests`.

    Attributes
    ----------
    overall : DataFrame
        Levene's and Welch's F and p across all ratios, by criterion and learner.
    adjacent : DataFrame
        The same for each ratio against the next.
    until : DataFrame
        The highest ratio that significantly improves on the one before it, in `variance` and in
        `mean`, provided that the overall test is significant too; otherwise None.
    """

    overall: pd.DataFrame
    adjacent: pd.DataFrame
    until: pd.DataFrame

    _exported = ("overall", "adjacent", "until")

    def _build_report(self, include_tables: bool) -> Report:
        summary_tables = {"Improves until ratio": self.until.map(lambda ratio: str(ratio or "-"))}
        if include_tables:
            summary_tables |= {"All ratios": self.overall, "Adjacent ratios": self.adjacent}
        return Report(
            "Levene's and Welch's tests of the ratios", {"level": f"{ALPHA:.0%}"}, summary_tables
        )


def compute_ratio_tests(values: Mapping[tuple[str, str], Mapping[Ratio, FloatArray]]) -> RatioTests:
    """Test each criterion and learner across all the ratios, and between adjacent ratios."""
    overall = []
    adjacent = []
    until = []
    for (criterion, learner), by_ratio in values.items():
        key = {"criterion": criterion, "learner": learner}
        omnibus = compute_one_way_tests(list(by_ratio.values()))
        last_improvement: dict[str, Ratio | None] = {"variance": None, "mean": None}
        for (lower_ratio, before), (higher_ratio, after) in pairwise(by_ratio.items()):
            pair = compute_one_way_tests([before, after])
            adjacent.append(key | {"from": lower_ratio, "to": higher_ratio} | pair)
            variances_differ = omnibus["levene_p"] < ALPHA and pair["levene_p"] < ALPHA
            if variances_differ and after.var() < before.var():
                last_improvement["variance"] = higher_ratio
            means_differ = omnibus["welch_p"] < ALPHA and pair["welch_p"] < ALPHA
            if means_differ and METRICS[criterion].direction * (after.mean() - before.mean()) > 0:
                last_improvement["mean"] = higher_ratio
        overall.append(key | omnibus)
        until.append(key | last_improvement)
    keys = ["criterion", "learner"]
    return RatioTests(
        pd.DataFrame(overall).set_index(keys),
        pd.DataFrame(adjacent, columns=[*keys, "from", "to", *_TEST_COLUMNS]).set_index(keys),
        pd.DataFrame(until, dtype=object).set_index(keys),
    )


@np.errstate(all="ignore")  # a criterion may be constant
def compute_one_way_tests(groups: Sequence[FloatArray]) -> dict[str, float]:
    """Return Levene's test of the variances, about the means, and Welch's test of the means."""
    from scipy.stats import levene
    from statsmodels.stats.oneway import anova_oneway

    if len(groups) < 2 or min(map(len, groups)) < 2:
        return dict.fromkeys(_TEST_COLUMNS, np.nan)
    variance_test = levene(*groups, center="mean")
    mean_test = anova_oneway(groups, use_var="unequal")
    values = variance_test.statistic, variance_test.pvalue, mean_test.statistic, mean_test.pvalue
    return dict(zip(_TEST_COLUMNS, map(float, values), strict=True))


CRITERIA = ("auc", "top_decile_rate", "deviance", "brier")


@dataclass(frozen=True, repr=False, eq=False)
class RatioStudy(Study, tag="RatioStudy"):
    """Accuracy at each sampling ratio. See `ratio_study`.

    Attributes
    ----------
    results : DataFrame
        One row per fit: `run`, `ratio`, `learner`, `auc`, `top_decile_rate`, `deviance`, `brier`,
        `msd` if there is a truth, and `error`, the reason if the fit failed.
    baseline : Series
        Each criterion for a model that predicts the prevalence for every row.
    seed : int
    """

    baseline: pd.Series

    _exported = ("positive", "seed", "baseline", "results", "tests")

    def tests(self) -> RatioTests:
        """Test whether each criterion's variance (Levene) and mean (Welch) depend on the ratio."""
        return compute_ratio_tests(
            {
                (criterion, learner): by_ratio
                for criterion in self.baseline.index
                for learner, by_ratio in self._group_values(criterion).items()
            }
        )

    def plot(self, ax: Axes | None = None, *, measure: str | None = None) -> Axes:
        """Draw box plots by ratio and learner, with the baseline: of MSD if known, else Brier."""
        from rose_py import _plotting

        criteria = self.baseline.index
        measure = check_choice("measure", criteria[-1] if measure is None else measure, criteria)
        return _plotting.plot_ratios(
            ax, self._group_values(measure), self.baseline[measure], measure
        )

    def _group_values(self, criterion: str) -> dict[str, dict[Ratio, FloatArray]]:
        """Return a criterion's values by learner and ratio, without the fits that failed."""
        values: dict[str, dict[Ratio, FloatArray]] = {}
        for (learner, ratio), group in self.results.groupby(["learner", "ratio"], sort=False):
            values.setdefault(learner, {})[ratio] = group[criterion].dropna().to_numpy()
        return values

    def _build_report(self, include_tables: bool) -> Report:
        results = self.results
        summary_tables = {}
        if include_tables:
            means = results.groupby(["learner", "ratio"], sort=False)[self.baseline.index].mean()
            by_learner = {name: means.xs(name) for name in results["learner"].unique()}
            summary_tables["Means"] = pd.concat(by_learner)
            summary_tables["Baseline"] = self.baseline.to_frame("the prevalence for every row").T
            summary_tables |= self.tests()._build_report(include_tables=False).tables
        return Report(
            "Study of sampling ratios", self._get_fields(), summary_tables, self._get_notes()
        )


def ratio_study(
    formula: str,
    data: Frame,
    *,
    ratios: Sequence[Ratio] = (1, 2, 4, 8, 16, "full"),
    learners: LearnerLike | Iterable[LearnerLike] | Mapping[str, LearnerLike] = (
        "forward_logit",
        "mlp",
        "mlp_early_stop",
    ),
    runs: int = 30,
    split: Sequence[float] = (0.4, 0.3, 0.3),
    truth: RowArgument = None,
    groups: Groups = None,
    positive: Label | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> RatioStudy:
    """Measure how accuracy depends on the number of negatives kept for each positive.

    Each run splits the rows, stratified, into training, validation and test rows, and
    under-samples the first two at each ratio. Predictions are prior-corrected before they are
    scored.

    Parameters
    ----------
    formula, data, groups, positive, seed, n_jobs, progress
        As in `evaluate`.
    ratios : list
        Negatives to each positive. "full", or a ratio beyond the data's own, keeps them all.
    learners : list or dict
        Any that `evaluate` takes. A dict gives them names.
    runs : int
        The number of splits.
    split : (float, float, float)
        The fractions for training, validation and test.
    truth : str or array_like, optional
        The true probabilities, or their column, which the dot of the formula then leaves out.
        They add the criterion `msd`, the mean squared difference from them.

    Returns
    -------
    RatioStudy

    Examples
    --------
    >>> from rose_py.datasets import make_bivariate
    >>> data = make_bivariate("equal", seed=1)
    >>> study = ratio_study("y ~ .", data, learners=["logit"], runs=2, truth="true_prob", seed=1)
    >>> study.results["ratio"].unique().tolist()
    [1, 2, 4, 8, 16, 'full']
    """
    true_probabilities = RowValues.from_argument("truth", truth, data)
    training_data = read_training_data(
        formula, data, positive, groups, excluded_columns=true_probabilities.columns
    )
    training_data.check_leakage()
    dataset = training_data.dataset
    aggregator = Aggregator(dataset.y, truth=_read_truth(true_probabilities, training_data))
    criteria = CRITERIA if truth is None else (*CRITERIA, "msd")
    named = resolve_named(
        "learners", learners, lambda x: resolve_learner(x, dataset.schema.formula)
    )
    procedures: dict[Candidate, FitProcedure] = {
        (name, "none"): FitProcedure.from_paper(
            learner, NoRebalancing(), dataset, imputation="plain", prevalence=dataset.prevalence
        )
        for name, learner in named.items()
    }
    ratios = _resolve_ratios(ratios, dataset.y)
    runs = check_integer("runs", runs, 1)
    stream = as_stream(seed)
    fractions = _check_split_fractions(split, dataset)
    splits = generate_ratio_splits(dataset, fractions, ratios, runs, stream)
    results = run_splits(
        dataset,
        procedures,
        SplitPlan(splits, runs * len(ratios)),
        aggregator,
        n_jobs=n_jobs,
        progress=progress,
        records_errors=True,
    )
    table = tabulate_results(results, aggregator, ["run", "ratio", "learner"], criteria)

    constant = ModelOutput(np.full(len(dataset), dataset.prevalence), "probability")
    baseline = aggregator.read_output(PipelineOutput(constant, constant, dataset.prevalence), None)
    design = {"runs": runs, "ratios": ", ".join(map(str, ratios)), "learners": ", ".join(named)}
    if missing_count := sum(int(mask.sum()) for mask in dataset.missing_masks.values()):
        design["missing values"] = f"{missing_count:,}, imputed for a learner that needs it"
    return RatioStudy(
        _class_summary=training_data.class_summary,
        results=table,
        seed=stream.seed,
        _report_fields=design,
        baseline=pd.Series(aggregator.compute_metrics(criteria, baseline), list(criteria)),
    )


def generate_ratio_splits(
    dataset: Dataset, fractions: list[float], ratios: Sequence[Ratio], runs: int, stream: RStream
) -> Iterator[Split]:
    """Yield stratified training, validation and test rows, the first two under-sampled."""

    def subsample_rows(classes: Sequence[IndexArray], ratio: Ratio) -> IndexArray:
        negatives, positives = classes
        if not isinstance(ratio, str):
            size = min(max(round(ratio * len(positives)), 1), len(negatives))
            negatives = negatives[stream.sample(len(negatives), size)]
        return np.concatenate([negatives, positives])

    for run in range(1, runs + 1):
        train, validation, test = zip(*_partition_classes(dataset, fractions, stream), strict=True)
        test_indices = np.sort(np.concatenate(test))
        for ratio in ratios:
            train_indices = subsample_rows(train, ratio)
            validation_indices = subsample_rows(validation, ratio)
            label: dict[str, object] = {"run": run, "ratio": ratio}
            yield Split(label, train_indices, test_indices, draw_seed(stream), validation_indices)


def _partition_classes(
    dataset: Dataset, fractions: list[float], stream: RStream
) -> list[list[IndexArray]]:
    """Return the training, validation and test indices of the negatives and of the positives."""
    if dataset.groups is None:
        return [
            np.split(indices, np.cumsum(compute_partition_sizes(len(indices), fractions))[:2])
            for indices in shuffle_classes(dataset.y, stream)
        ]
    partitions = assign_partitions(dataset.y, dataset.groups, fractions, stream)
    return [
        [indices[partitions[indices] == partition] for partition in range(3)]
        for indices in split_by_mask(dataset.y)
    ]


def _resolve_ratios(ratios: Sequence[Ratio], y: BoolArray) -> list[Ratio]:
    """Sort the ratios, and merge into "full" all that would keep every negative."""
    values = {
        math.inf if ratio == "full" else check_real('A ratio other than "full"', ratio, 1e-9)
        for ratio in ([ratios] if np.isscalar(ratios) else ratios)
    }
    if not values:
        raise ValueError("ratios is empty. Give at least one.")
    data_ratio = (~y).sum() / y.sum()
    resolved: list[Ratio] = [x if x % 1 else int(x) for x in sorted(values) if x < data_ratio]
    return [*resolved, "full"] if max(values) >= data_ratio else resolved


def _check_split_fractions(split: Sequence[float], dataset: Dataset) -> list[float]:
    fractions = [check_fraction("Each fraction of split", x) for x in np.ravel(split).tolist()]
    if len(fractions) != 3 or not math.isclose(sum(fractions), 1):
        raise ValueError(f"split must be three fractions that add up to 1; got {split!r}.")
    minority_count = count_minority_groups(dataset.y, dataset.groups)
    units = "rows" if dataset.groups is None else "groups"
    if min(compute_partition_sizes(minority_count, fractions)) < 1:
        raise ValueError(
            f"The minority class has {minority_count} {units}, too few to give each part of "
            f"split={split!r} one."
        )
    return fractions


def _read_truth(truth: RowValues, data: TrainingData) -> FloatArray | None:
    if (values := truth.select_complete(data.model_frame.selected_indices)) is None:
        return None
    probabilities = read_probabilities("truth", values)
    if (data.dataset.numeric_values == probabilities).all(axis=1).any():
        raise ValueError("truth is also a predictor. Pass its column's name, or leave it out.")
    return probabilities
