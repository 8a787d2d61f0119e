"""`estimate_optimism`: Harrell's bootstrap of the whole fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rose_py._data.dataset import Dataset
from rose_py._data.frames import Groups, RowArgument, get_row_index
from rose_py._data.labels import ClassResult
from rose_py._evaluation.aggregation import Aggregator, FoldPredictions
from rose_py._evaluation.runner import run_splits
from rose_py._evaluation.selection import generate_bootstrap_counts
from rose_py._evaluation.split_plan import Split, SplitPlan
from rose_py._metrics.ranking import MetricInput
from rose_py._metrics.registry import METRICS, TARGET
from rose_py._metrics.survey_design import VarianceEstimate
from rose_py._model.arguments import (
    LearnerLike,
    RemedyLike,
    read_population_sample,
)
from rose_py._sampling.api import Sample
from rose_py._sampling.rank_kernel import sample_systematic
from rose_py._utils.checks import check_integer
from rose_py._utils.report import Report
from rose_py._utils.threads import limit_blas_threads
from rose_py._utils.typing import FloatArray, Frame, Label
from rose_py.stream import MAX_SEED, Seed, as_stream, draw_seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METRIC_NAMES = ("auc", "brier", "calibration_intercept", "calibration_slope")
_PLOTTED_ROWS = 1000
_PLOTTED_REPLICATES = 25
_EARLY_CHECK_COUNT = 10  # replicates, after which a learner that memorizes is first rejected
_MAX_AUC_EXCESS = 0.005  # of the corrected AUC over the .632 estimate, beyond Monte Carlo error


@dataclass(frozen=True, repr=False, eq=False)
class Optimism(ClassResult, tag="Optimism", stored_names={"_report_fields": "_design"}):
    """A model's accuracy, corrected for optimism. See `estimate_optimism`.

    Attributes
    ----------
    instability : Series
        Each row's mean absolute difference between its prediction and the bootstrap models'.
    learner, remedy : str
    seed : int
    """

    instability: pd.Series
    learner: str
    remedy: str
    seed: int
    _table: pd.DataFrame
    _report_fields: dict[str, object]
    _provenance: dict[str, object]
    _plotted: FloatArray  # some rows' predictions: the model's, then those of some replicates

    _exported = ("positive", "learner", "remedy", "seed", "table", "_mean_instability")

    def table(self) -> pd.DataFrame:
        """Return each measure's `apparent` value, `optimism` and `corrected` value.

        `low` and `high` are the limits of a 95% interval, from the variance of the optimism.
        """
        return self._table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the bootstrap models' predictions against the model's."""
        from rose_py import _plotting

        return _plotting.plot_instability(ax, self._plotted[0], self._plotted[1:], self.positive)

    @property
    def _mean_instability(self) -> float:
        return float(self.instability.mean())

    def _build_report(self, include_tables: bool) -> Report:
        fields = self._class_summary.get_fields() | self._report_fields
        fields |= {"seed": str(self.seed), "mean instability": self._mean_instability}
        if include_tables:
            fields |= self._provenance
        return Report("Accuracy corrected for optimism", fields, {"Measures": self._table})


def estimate_optimism(
    formula: str,
    data: Frame | Sample,
    learner: LearnerLike = "logit",
    *,
    B: int = 200,
    remedy: RemedyLike = "none",
    calibration: str = "auto",
    prevalence: float | None = None,
    weights: RowArgument = None,
    groups: Groups = None,
    positive: Label | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Optimism:
    """Correct the in-sample accuracy of `fit_model`'s model by Harrell's bootstrap.

    The whole fit, with imputation and any selection of terms, is repeated on each bootstrap sample.
    The optimism is the mean of a measure on that sample minus the measure on the original rows.
    The method overrates a learner that memorizes rows, such as a random forest, and then raises.

    Parameters
    ----------
    formula, data, learner, remedy, calibration, prevalence, weights, groups, positive, seed
        As in `fit_model`. Groups are resampled whole, and rows that were sampled by class
        are resampled by class.
    B : int
        The number of bootstrap samples.
    n_jobs, progress
        As in `evaluate`.

    Returns
    -------
    Optimism

    Examples
    --------
    >>> from rose_py.datasets import make_hacide
    >>> table = estimate_optimism("cls ~ .", make_hacide(seed=1), B=20, seed=1).table()
    >>> table.columns.tolist()
    ['apparent', 'optimism', 'corrected', 'low', 'high']
    """
    B = check_integer("B", B, _EARLY_CHECK_COUNT)
    training_data = read_population_sample(
        formula,
        data,
        positive=positive,
        groups=groups,
        time=None,
        weights=weights,
        prevalence=prevalence,
    )
    training_data.check_leakage()
    dataset = training_data.dataset
    procedure = training_data.build_procedure(learner, remedy, calibration)
    procedures = {procedure.names: procedure}
    aggregator = Aggregator.from_training_data(training_data)
    stream = as_stream(seed)
    fit_seed = draw_seed(stream)
    with limit_blas_threads():
        model = procedure.fit(dataset, fit_seed)
        apparent = aggregator.read_output(model.predict(dataset), None)
    metric_input = aggregator.build_metric_input(apparent)
    names = [name for name in _METRIC_NAMES if METRICS[name].is_applicable(metric_input)]
    [apparent_auc] = aggregator.compute_metrics(["auc"], apparent)

    plan = SplitPlan(_generate_splits(aggregator, B, fit_seed), B)
    results = run_splits(
        _group_copies(dataset), procedures, plan, aggregator, n_jobs=n_jobs, progress=progress
    )
    plotted_rows = sample_systematic(apparent.responses.argsort(), _PLOTTED_ROWS)
    plotted = [apparent.responses[plotted_rows]]
    total_instability = np.zeros(len(dataset))
    optimisms = []
    auc_excesses = []
    for result, split in zip(results, _generate_splits(aggregator, B, fit_seed), strict=True):
        predictions = result.predictions
        assert predictions is not None
        assert split.train is not None
        in_sample = aggregator.compute_metrics(names, predictions.take(split.train))
        optimisms.append(np.subtract(in_sample, aggregator.compute_metrics(names, predictions)))
        total_instability += np.abs(predictions.responses - apparent.responses)
        if len(plotted) <= _PLOTTED_REPLICATES:
            plotted.append(predictions.responses[plotted_rows])
        if not procedure.learner.is_logit:
            out_of_bag_auc = _compute_out_of_bag_auc(predictions, split, aggregator)
            auc_excesses.append(0.632 * (apparent_auc - out_of_bag_auc) - optimisms[-1][0])
            if len(auc_excesses) in (_EARLY_CHECK_COUNT, B):
                _check_memorization(np.array(auc_excesses), procedure.learner.name)

    index = get_row_index(training_data.frame)[training_data.model_frame.selected_indices]
    learner_name, remedy_name = procedure.names
    design = {"formula": formula, "learner": f"{learner_name}, with the remedy {remedy_name}"}
    return Optimism(
        _class_summary=training_data.class_summary,
        instability=pd.Series(total_instability / B, index, name="instability"),
        learner=procedure.learner.name,
        remedy=procedure.strategy.name,
        seed=stream.seed,
        _table=_tabulate_optimism(names, metric_input, np.array(optimisms)),
        _report_fields=design
        | {"bootstrap samples": B}
        | training_data.describe()
        | model.describe(),
        _provenance=training_data.describe_provenance({procedure.learner.name: procedure.learner}),
        _plotted=np.array(plotted),
    )


def _generate_splits(aggregator: Aggregator, B: int, seed: int) -> Iterator[Split]:
    for number, counts in enumerate(generate_bootstrap_counts(aggregator, B, seed), 1):
        train = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
        yield Split({"bootstrap sample": number}, train, None, (seed + number) % MAX_SEED)


def _group_copies(dataset: Dataset) -> Dataset:
    """Make each row a group, so that a fit's inner splits keep its bootstrap copies together."""
    if dataset.groups is not None:
        return dataset
    return replace(dataset, groups=np.arange(len(dataset)))


def _compute_out_of_bag_auc(
    predictions: FoldPredictions, split: Split, aggregator: Aggregator
) -> float:
    assert split.train is not None
    out_of_bag = np.setdiff1d(predictions.row_indices, split.train)
    [auc] = aggregator.compute_metrics(["auc"], predictions.take(out_of_bag))
    return auc


def _check_memorization(auc_excesses: FloatArray, learner_name: str) -> None:
    """Raise if the corrected AUC is above Efron's .632 estimate in the mean over replicates."""
    excesses = auc_excesses[np.isfinite(auc_excesses)]
    if len(excesses) < 2:
        return
    standard_error = excesses.std(ddof=1) / np.sqrt(len(excesses))
    if excesses.mean() - 2 * standard_error > _MAX_AUC_EXCESS:
        raise ValueError(
            f"The bootstrap would overrate learner={learner_name!r}, which memorizes its training "
            f"rows: its corrected AUC is {excesses.mean():.3f} above the .632 estimate. Use "
            "evaluate, which scores only rows that a fit has not seen."
        )


def _tabulate_optimism(
    names: list[str], metric_input: MetricInput, optimisms: FloatArray
) -> pd.DataFrame:
    """Summarize `optimisms`, of shape (n_replicates, n_metrics), over its finite values."""
    replicates = pd.DataFrame(np.where(np.isfinite(optimisms), optimisms, np.nan), columns=names)
    rows = []
    for name in names:
        metric = METRICS[name]
        apparent, _, sample_size = metric.estimate(metric_input)
        optimism = replicates[name].mean()
        corrected = apparent - optimism
        if metric.direction != TARGET:
            corrected = float(np.clip(corrected, 0, 1))
        variance = VarianceEstimate(replicates[name].var(), sample_size, np.inf)
        rows.append(
            (apparent, optimism, corrected, *metric.compute_interval(corrected, variance, 0.95))
        )
    columns = ["apparent", "optimism", "corrected", "low", "high"]
    return pd.DataFrame(rows, pd.Index(names, name="measure"), columns)
