"""The whole fit to a `Dataset`, which `fit_model` and every training set of a study share."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from rose_py._data.dataset import Dataset
from rose_py._data.scores import round_to_dtype
from rose_py._formula.design import DesignSpec
from rose_py._metrics.calibration import compute_prior_shift, shift_probabilities
from rose_py._metrics.survey_design import scale_to_prevalence
from rose_py._model.calibration import CalibratedEnsemble, Calibration, FitSteps
from rose_py._model.imputation import Imputer
from rose_py._model.rebalancing import NoRebalancing, RebalancingStrategy
from rose_py._stored import Serializable
from rose_py._utils.typing import BoolArray, FloatArray
from rose_py.learners.base import FoldData, Learner, ModelOutput, Predictor
from rose_py.stream import RStream

_TRIAL_ROWS = 300  # of each class
_NEGLIGIBLE_SHIFT = 1e-9  # in log-odds: rounding, and not a correction


class PipelineOutput(NamedTuple):
    """A fitted pipeline's predictions, and the threshold to use if none is given."""

    uncorrected: ModelOutput
    corrected: ModelOutput
    default_threshold: float

    def as_scores(self) -> "PipelineOutput":
        """Reinterpret the uncorrected output as scores of unknown scale."""
        scores = replace(self.uncorrected, scale="score")
        return PipelineOutput(scores, scores, 0.5)

    def classify(self, values: FloatArray, threshold: float | None) -> BoolArray:
        """Mark the `values` at or above `threshold`, or else the default threshold."""
        if threshold is None:
            # The tolerance puts a constant model's predictions on one side despite rounding.
            return values >= self.default_threshold - 1e-9 * abs(self.default_threshold)
        return values >= round_to_dtype(self.corrected.dtype, threshold)


@dataclass(frozen=True, eq=False)
class FittedPipeline(Serializable, tag="FittedPipeline"):
    """An imputer and a calibrated ensemble, whose predictions average about `prevalence`."""

    imputer: Imputer | None
    ensemble: CalibratedEnsemble
    prevalence: float
    missing_counts: dict[str, int]  # in the training rows

    def predict(self, dataset: Dataset) -> PipelineOutput:
        """Predict rows that may have missing values and unseen levels."""
        if self.imputer is not None:
            dataset = self.imputer.transform(dataset)
        uncorrected, corrected = self.ensemble.predict(dataset)
        if (own_threshold := self.ensemble.get_threshold()) is not None:
            threshold = float(own_threshold.to_response()[0])
        elif corrected.is_probabilistic:
            threshold = self.prevalence
        else:
            threshold = 0.0 if corrected.scale == "margin" else 0.5
        return PipelineOutput(uncorrected, corrected, threshold)

    def describe(self) -> dict[str, str]:
        """Return the decisions that were learned from the training rows, as summary fields."""
        fields = {}
        if self.imputer is not None and self.missing_counts:
            is_imputed = not self.missing_counts.keys().isdisjoint(self.imputer.fill_values)
            fields["missing values"] = "passed to the learner"
            if is_imputed:
                fields["missing values"] = "imputed with training means and modes"
            if self.imputer.indicator_columns:
                fields["missing values"] += ", with indicators"
        if (sigmoid := self.ensemble.sigmoid) is not None:
            fields["calibration"] = "refitted intercept" if sigmoid.slope == 1 else "sigmoid"
        elif abs(self.ensemble.mean_shift) > _NEGLIGIBLE_SHIFT:
            fields["calibration"] = "prior correction"
        for predictor in self.ensemble.predictors:
            fields |= predictor.describe()
        return fields


@dataclass(frozen=True, eq=False)
class FitProcedure:
    """A learner and a rebalancing strategy, with the settings of the steps around them.

    The defaults are those of `fit_model`. A given `design` fixes the levels for every fit, and
    only its knots are learned again. Given `table_prevalence`, that of the rows which represent
    `prevalence`, a training set represents the population at the same sampling rates.
    """

    learner: Learner
    strategy: RebalancingStrategy
    calibration: Calibration = "auto"
    prevalence: float | None = None
    table_prevalence: float | None = None
    imputation: Literal["with_indicators", "plain", "none"] = "with_indicators"
    penalizes_separation: bool = True
    design: DesignSpec | None = None
    _trial_results: dict[tuple[str, ...], bool] = field(default_factory=dict)

    @classmethod
    def from_paper(
        cls,
        learner: Learner,
        strategy: RebalancingStrategy,
        dataset: Dataset,
        imputation: Literal["plain", "none"],
        prevalence: float | None = None,
    ) -> "FitProcedure":
        """Return the papers' procedure: plain prior correction, and `glm` under separation."""
        design = DesignSpec((), (), ())
        if learner.needs_design:
            design = fit_design(dataset)
            check_design(design, dataset)
        return cls(
            learner,
            strategy,
            calibration="prior",
            prevalence=prevalence,
            imputation=imputation,
            penalizes_separation=False,
            design=design,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the learner and of the strategy."""
        return self.learner.name, self.strategy.name

    def is_rebalanced(self, train: Dataset) -> bool:
        """Return whether the learner's rows are not a simple random sample of the population."""
        is_sampled = self.prevalence is not None or train.weights is not None
        return is_sampled or not isinstance(self.strategy, NoRebalancing)

    def tries_prior(self, train: Dataset) -> bool:
        """Return whether prior correction may be enough, which predictions must then confirm."""
        return self.learner.is_logit or not self.is_rebalanced(train)

    def holds_out_rows(self, train: Dataset) -> bool:
        """Return whether the fit is certain to split `train`."""
        if self.strategy.is_cross_fitted:
            return True
        always_calibrates = self.calibration == "auto" and not self.tries_prior(train)
        return always_calibrates or self.calibration == "sigmoid" or self.learner.has_inner_splits

    def fit(
        self,
        train: Dataset,
        seed: int,
        *,
        stream: RStream | None = None,
        validation: Dataset | None = None,
        cache: dict[Learner, list[FloatArray]] | None = None,
    ) -> FittedPipeline:
        """Impute, rebalance, fit the design and the learner, and calibrate.

        `stream` is R's stream, if it is shared between fits. `validation` and `cache` are passed
        to the learner.
        """
        if self.design is None:
            train = train.reset_coding()
        imputer = None
        missing_counts = {}
        if self.imputation != "none":
            missing_counts = {name: int(mask.sum()) for name, mask in train.missing_masks.items()}
            imputer = self._fit_imputer(train, tuple(missing_counts))
            train = imputer.transform(train)
            validation = validation and imputer.transform(validation)
        passes_missing = self._trial_results.get(tuple(missing_counts), False)
        design = self._fit_design(train)
        self.strategy.check(design, self.learner)
        prevalence = self._compute_population_prevalence(train)

        def rebalance(rows: Dataset) -> Iterator[Dataset]:
            # Each candidate gets a new stream, so that none depends on which others are run.
            rows = self._scale_weights(rows, prevalence)
            return self.strategy.resample(
                rows, stream or RStream(seed), self.learner.has_inner_splits
            )

        def fit_learner(sample: Dataset) -> Predictor:
            needs_refit = design.has_state and (sample is not train or self.design is not None)
            fold = FoldData(
                train=sample,
                design=design.refit(sample) if needs_refit else design,
                seed=seed,
                source_count=int(train.source_indices.max()) + 1,
                validation=validation,
                imputes_missing=imputer is not None and not passes_missing,
                passes_missing=passes_missing,
                penalizes_separation=self.penalizes_separation,
                cache={} if cache is None else cache,
            )
            if stream is not None:
                self.learner.advance_stream(stream, len(sample))
            return self.learner.fit(fold)

        calibration = self.calibration
        if calibration == "auto" and self.learner.is_logit and not self.is_rebalanced(train):
            calibration = "prior"  # the likelihood equations already calibrate it
        steps = FitSteps(rebalance, fit_learner, prevalence, seed)
        if self.strategy.is_cross_fitted:
            ensemble = steps.fit_cross_fitted(train, calibration)
        else:
            ensemble = steps.fit(train, calibration, self.tries_prior(train))
        if calibration == "none":
            prevalence = float(shift_probabilities(np.array(prevalence), -ensemble.mean_shift))
            ensemble = replace(ensemble, log_odds_shifts=(0.0,) * len(ensemble.predictors))
        return FittedPipeline(imputer, ensemble, prevalence, missing_counts)

    def _compute_population_prevalence(self, train: Dataset) -> float:
        """Return the prevalence in the population that `train` represents."""
        if self.prevalence is None:
            return train.prevalence
        if self.table_prevalence is None or self.table_prevalence == train.prevalence:
            return self.prevalence
        shift = compute_prior_shift(self.table_prevalence, self.prevalence)
        return float(shift_probabilities(np.array(train.prevalence), shift))

    def _fit_design(self, train: Dataset) -> DesignSpec:
        if self.design is not None:
            return self.design
        return fit_design(train) if self.learner.needs_design else DesignSpec((), (), ())

    def _scale_weights(self, rows: Dataset, prevalence: float) -> Dataset:
        """Keep sampling weights from undoing the rebalancing, which sets the class proportions."""
        if rows.weights is None:
            return rows
        if not self.learner.supports_weights:
            return replace(rows, weights=None)
        if not isinstance(self.strategy, NoRebalancing):
            prevalence = float(rows.y.mean())
        weights = scale_to_prevalence(rows.y, rows.weights, prevalence)
        return replace(rows, weights=weights / weights.mean())

    def _fit_imputer(self, train: Dataset, columns_with_missing: tuple[str, ...]) -> Imputer:
        """Impute all columns but those that the formula tests, or the learner handles itself."""
        excluded = {
            name
            for node in train.schema.formula.find_missingness_tests()
            for name in node.get_column_names()
        }
        if columns_with_missing and self._supports_missing(train, columns_with_missing):
            excluded.update(columns_with_missing)
        adds_indicators = self.imputation == "with_indicators" and self.learner.needs_design
        return Imputer.fit(train, excluded, adds_indicators, not self.learner.needs_design)

    def _supports_missing(self, train: Dataset, columns_with_missing: tuple[str, ...]) -> bool:
        """Try a few rows of each class, with a missing value from each column that has any."""
        if columns_with_missing not in self._trial_results:
            indices = [np.flatnonzero(train.y == label)[:_TRIAL_ROWS] for label in (False, True)]
            first_missing = [mask.argmax() for mask in train.missing_masks.values()]
            rows = replace(train, weights=None).take(
                np.unique(np.concatenate([*indices, first_missing]))
            )
            trial = FoldData(rows, self._fit_design(rows), 0, int(train.source_indices.max()) + 1)
            is_supported = self.learner.supports_missing(trial)
            is_supported = is_supported and self.strategy.supports_missing(rows)
            self._trial_results[columns_with_missing] = is_supported
        return self._trial_results[columns_with_missing]


def fit_design(dataset: Dataset) -> DesignSpec:
    """Fit a design that treats an unseen level as the most frequent one."""
    return replace(DesignSpec.fit(dataset.schema.formula, dataset), replaces_unseen_levels=True)


def check_design(design: DesignSpec, dataset: Dataset) -> None:
    """Raise for a term that is invalid on the whole table, before any fit."""
    design.check_identifiers(len(dataset))
    design.check_values(dataset)
