"""Rebalance, fit and calibrate: the steps that every model shares, whatever its input type."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

import numpy as np
from scipy.special import expit, logit

from rose_py._data.dataset import compute_prevalence
from rose_py._data.splitters import (
    MIN_MINORITY_COUNT,
    TrainTest,
    count_feasible_folds,
    count_minority_groups,
    generate_splits,
    generate_time_splits,
    split_by_mask,
)
from rose_py._metrics.calibration import compute_prior_shift, solve_log_odds_shift
from rose_py._metrics.survey_design import scale_to_prevalence
from rose_py._sampling.rank_kernel import sample_systematic
from rose_py._sampling.strategy import split_classes
from rose_py._solvers.binomial import BinomialLikelihood, fit_logit
from rose_py._solvers.linalg import add_intercept
from rose_py._stored import Serializable
from rose_py._utils.threads import map_jobs
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray
from rose_py.learners.base import ModelOutput, Predictor
from rose_py.stream import RStream

_MAX_MEAN_RATIO = 1.2  # between the mean prediction and the prevalence, in either direction
_MAX_SATURATED_FRACTION = 0.01
_MIN_LOG_ODDS_SPREAD = 1e-3  # negligible, but enough to preserve the ranking


@dataclass(frozen=True)
class Sigmoid(Serializable, tag="Sigmoid"):
    """A linear map from prior-corrected log-odds, or from scores, to calibrated log-odds."""

    intercept: float
    slope: float
    max_abs_log_odds: float = math.inf  # the value given to probabilities of 0 and 1
    uses_log_odds: bool = True

    def transform(self, output: ModelOutput, log_odds_shift: float) -> FloatArray:
        """Return the calibrated log-odds of an output that has no prior correction yet."""
        values = output.values
        if self.uses_log_odds:
            # A function's output may leave the interval from 0 to 1 only on new rows.
            scale = output.scale if output.is_probabilistic else "probability"
            log_odds = ModelOutput(values, scale).to_link()
            values = log_odds.clip(-self.max_abs_log_odds, self.max_abs_log_odds) - log_odds_shift
        return self.intercept + self.slope * values


def is_calibrated_in_the_large(output: ModelOutput, y: BoolArray, weights: FloatArray) -> bool:
    """Return whether the mean prediction is near the prevalence, and few log-odds saturate."""
    probabilities = output.to_response()
    is_saturated = (probabilities == 0) | (probabilities == 1)
    if output.scale == "log-odds" and is_saturated.mean() > _MAX_SATURATED_FRACTION:
        return False
    positives = weights @ y
    minority_total = min(positives, weights.sum() - positives)
    excess = weights @ probabilities - positives
    ratio = 1 + (excess if minority_total == positives else -excess) / minority_total
    return bool(1 / _MAX_MEAN_RATIO <= ratio <= _MAX_MEAN_RATIO)


def fit_sigmoid(
    outputs: Sequence[tuple[ModelOutput, float]],
    y: BoolArray,
    weights: FloatArray,
    fits_slope: bool = True,
) -> Sigmoid:
    """Fit a sigmoid with a positive slope (Platt, 1999), or only its intercept.

    `outputs` holds each inner fold's uncorrected output and log-odds shift. `y` and `weights`, of
    shape (n_rows,), follow their concatenation. The weighted mean of the calibrated probabilities
    equals that of `y`.
    """
    uses_log_odds = all(output.is_probabilistic for output, _ in outputs)
    max_abs_log_odds = _find_max_abs_log_odds([output for output, _ in outputs])
    identity = Sigmoid(0.0, 1.0, max_abs_log_odds, uses_log_odds)
    x = np.concatenate([identity.transform(output, shift) for output, shift in outputs])
    intercept, slope = _fit_platt(x, y, weights) if fits_slope else (0.0, 1.0)
    intercept -= solve_log_odds_shift(expit(intercept + slope * x), y, weights)
    return Sigmoid(intercept, slope, max_abs_log_odds, uses_log_odds)


def _find_max_abs_log_odds(outputs: Sequence[ModelOutput]) -> float:
    """Place 0 and 1 half a vote from the ends, as their log-odds would dominate the fit."""
    if any(output.scale != "probability" for output in outputs):
        return math.inf
    probabilities = np.concatenate([output.values for output in outputs])
    tails = np.minimum(probabilities, 1 - probabilities)
    return float(-logit(tails.min(where=tails > 0, initial=0.5) / 2))


def _fit_platt(x: FloatArray, y: BoolArray, weights: FloatArray) -> tuple[float, float]:
    """Return the intercept and slope of a logit of `y` on `x`. All have shape (n_rows,)."""
    # Platt's targets lie just inside 0 and 1, so the fit is finite even under separation.
    is_minority = y if 2 * np.count_nonzero(y) <= len(y) else ~y
    weights = weights / weights[is_minority].mean()
    negatives, positives = np.bincount(y, weights)
    targets = np.where(y, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    center = x.mean(keepdims=True)
    result, _ = fit_logit(
        BinomialLikelihood(add_intercept(x[None], center), targets, weights), center
    )
    value_at_center, slope = result.beta
    # With few positives the slope can be negative by chance, which would reverse the ranking.
    min_slope = _MIN_LOG_ODDS_SPREAD / max(x.std(), 1)
    if slope < min_slope:
        value_at_center = logit(np.average(targets, weights=weights))
        slope = min_slope
    return float(value_at_center - slope * center[0]), float(slope)


# "intercept" is prior correction, with the intercept refitted if the mean prediction is wrong.
Calibration = Literal["auto", "sigmoid", "prior", "none", "intercept"]

_TARGET_HELD_OUT_COUNT = 200  # minority rows, after which no more inner folds are fitted
_MAX_PROBE_ROWS = 20_000  # of each class, for the mean prediction on the training rows
_TRANSFER_ROWS = 2_000
_MAX_OPTIMISM_SHIFT = 0.1  # in log-odds; chosen with validation/calibration.py
_MIN_MEMBER_MAJORITY_COUNT = 2_000  # with fewer rows, boosters underfit
_CERTAIN_LOG_ODDS = 36.0


class TrainingRows(Protocol):
    """Rows with their classes, and optionally weights, groups and times."""

    @property
    def y(self) -> BoolArray: ...
    @property
    def weights(self) -> FloatArray | None: ...
    @property
    def groups(self) -> IndexArray | None: ...
    @property
    def time(self) -> IndexArray | None: ...
    def take(self, indices: IndexArray, /) -> Self: ...


Rows = TypeVar("Rows", bound=TrainingRows)


@dataclass(frozen=True)
class ConstantPredictor(Predictor, tag="ConstantPredictor"):
    """The fit to a sample that drew only one class."""

    log_odds: float

    def predict(self, rows: Any) -> ModelOutput:
        """Return the same log-odds for every row."""
        return ModelOutput(np.full(len(rows), self.log_odds), "log-odds")


@dataclass(frozen=True, eq=False)
class CalibratedEnsemble(Serializable, tag="CalibratedEnsemble"):
    """One predictor for each sample, usually just one, and the calibration of their mean.

    `log_odds_shifts` holds what prior correction subtracts from each predictor's log-odds. If
    `is_cross_fitted`, the sigmoid applies to each predictor's output, and not to their mean.
    """

    predictors: tuple[Predictor, ...]
    log_odds_shifts: tuple[float, ...]
    sigmoid: Sigmoid | None = None
    is_cross_fitted: bool = False

    @property
    def mean_shift(self) -> float:
        """The mean of `log_odds_shifts`."""
        return math.fsum(self.log_odds_shifts) / len(self.log_odds_shifts)

    def predict(self, rows: Any) -> tuple[ModelOutput, ModelOutput]:
        """Return the uncorrected and the calibrated output."""
        return self.combine(predictor.predict(rows) for predictor in self.predictors)

    def get_threshold(self) -> ModelOutput | None:
        """Return the predictors' own decision threshold, calibrated, if they have one."""
        thresholds = [predictor.get_threshold() for predictor in self.predictors]
        if None in thresholds:
            return None
        _, calibrated = self.combine(filter(None, thresholds))
        return calibrated

    def combine(self, outputs: Iterable[ModelOutput]) -> tuple[ModelOutput, ModelOutput]:
        """Return the uncorrected and the calibrated mean of one output from each predictor."""
        totals: tuple[ModelOutput, ...] = ()
        for output, shift in zip(outputs, self.log_odds_shifts, strict=True):
            if missing_count := np.count_nonzero(np.isnan(output.values)):
                raise ValueError(f"The learner's output has {missing_count:,} missing values.")
            if self.is_cross_fitted and self.sigmoid is not None:
                pair = output, ModelOutput(self.sigmoid.transform(output, shift), "log-odds")
            else:
                pair = output, output.subtract_log_odds(shift)
            totals = tuple(map(_add_outputs, totals, pair)) if totals else pair
        if (count := len(self.predictors)) > 1:
            totals = tuple(replace(total, values=total.values / count) for total in totals)
        uncorrected, corrected = totals
        if self.sigmoid is None or self.is_cross_fitted:
            return uncorrected, corrected
        return uncorrected, ModelOutput(
            self.sigmoid.transform(uncorrected, self.mean_shift), "log-odds"
        )


@dataclass(frozen=True)
class FitSteps(Generic[Rows]):
    """How to rebalance rows and fit a learner, and the prevalence to calibrate to."""

    rebalance: Callable[[Rows], Iterable[Rows]]
    fit_learner: Callable[[Rows], Predictor]
    prevalence: float
    seed: int
    inner_fold_count: int = 5
    get_features: Callable[[Rows], Any] = lambda rows: rows

    def fit(self, train: Rows, calibration: Calibration, tries_prior: bool) -> CalibratedEnsemble:
        """Fit to `train` and calibrate.

        If `tries_prior`, "auto" and "intercept" keep prior correction when the mean prediction on
        `train` confirms it. Otherwise they fit a sigmoid to held-out predictions.
        """
        ensemble = self.fit_with_prior_correction(train)
        if calibration in ("none", "prior"):
            return ensemble
        if calibration == "sigmoid":
            return replace(
                ensemble, sigmoid=self._fit_held_out_sigmoid(ensemble, train, calibration)
            )
        if tries_prior:
            probe = select_probe_rows(train)
            _, output = ensemble.predict(self.get_features(probe))
            weights = scale_to_prevalence(probe.y, probe.weights, self.prevalence)
            if not output.is_probabilistic or is_calibrated_in_the_large(output, probe.y, weights):
                return ensemble
        try:
            sigmoid = self._fit_held_out_sigmoid(ensemble, train, calibration)
        except ValueError:  # too few minority rows to hold any out, for us or for a sampler
            sigmoid = self._fit_in_sample_intercept(ensemble, train)
        return replace(ensemble, sigmoid=sigmoid)

    def fit_cross_fitted(self, train: Rows, calibration: Calibration) -> CalibratedEnsemble:
        """Fit one member without each fold, and calibrate them on the folds that they left out.

        With times, the members still share all the rows, and further fits to earlier periods
        supply the predictions to calibrate on.
        """
        splits = list(self._generate_folds(train))
        if not splits:  # too few minority rows to hold any out
            return self.fit(train, calibration, tries_prior=False)
        members = self._fit_members(train, splits)
        ensemble = CalibratedEnsemble(
            predictors=tuple(member.predictors[0] for member, _ in members),
            log_odds_shifts=tuple(member.mean_shift for member, _ in members),
            is_cross_fitted=True,
        )
        has_scores = any(output.scale == "score" for _, output in members)
        if calibration in ("none", "prior") or (has_scores and calibration != "sigmoid"):
            return ensemble
        forward_splits = [] if train.time is None else list(self._generate_inner_splits(train))
        if any(count_minority_groups(train.y[test], None) for _, test in forward_splits):
            splits = forward_splits
            members = self._fit_members(train, splits)
        outputs = [(output, member.mean_shift) for member, output in members]
        held_out = np.concatenate([test_indices for _, test_indices in splits])
        return replace(ensemble, sigmoid=self._fit_sigmoid(outputs, train, held_out, calibration))

    def fit_with_prior_correction(self, train: Rows) -> CalibratedEnsemble:
        """Fit the learner to each sample that rebalancing draws from `train`."""
        predictors: list[Predictor] = []
        shifts = []
        for sample in self.rebalance(train):
            sample_prevalence = compute_prevalence(sample.y, sample.weights)
            if 0 < sample_prevalence < 1:
                predictors.append(self.fit_learner(sample))
                shifts.append(compute_prior_shift(sample_prevalence, self.prevalence))
            else:
                log_odds = math.copysign(_CERTAIN_LOG_ODDS, sample_prevalence - 0.5)
                predictors.append(ConstantPredictor(log_odds))
                shifts.append(log_odds + compute_prior_shift(0.5, self.prevalence))
        return CalibratedEnsemble(tuple(predictors), tuple(shifts))

    def _fit_held_out_sigmoid(
        self, final: CalibratedEnsemble, train: Rows, calibration: Calibration
    ) -> Sigmoid | None:
        """Return None for scores of unknown scale, unless a sigmoid was requested."""
        inner_fits = []
        outputs = []
        held_out = np.zeros(0, np.intp)
        for train_indices, test_indices in self._generate_inner_splits(train):
            inner = self.fit_with_prior_correction(train.take(train_indices))
            output, _ = inner.predict(self.get_features(train.take(test_indices)))
            if output.scale == "score" and calibration != "sigmoid":
                return None
            inner_fits.append((inner, train_indices))
            outputs.append((output, inner.mean_shift))
            held_out = np.concatenate([held_out, test_indices])
            if count_minority_groups(train.y[held_out], None) >= _TARGET_HELD_OUT_COUNT:
                break
        sigmoid = self._fit_sigmoid(outputs, train, held_out, calibration)
        if any(predictor.refits_to_predict for predictor in final.predictors):
            return sigmoid
        return self._transfer_sigmoid(sigmoid, final, inner_fits, train)

    def _fit_sigmoid(
        self,
        outputs: Sequence[tuple[ModelOutput, float]],
        train: Rows,
        held_out: IndexArray,
        calibration: Calibration,
    ) -> Sigmoid:
        """Fit to `outputs`, whose concatenation predicts the rows `held_out` of `train`."""
        y = train.y[held_out]
        if not count_minority_groups(y, None):
            raise ValueError(
                f"calibration={calibration!r} needs {MIN_MINORITY_COUNT} or more rows (or groups) "
                "of each class, so that some can be held out; the minority class has "
                f"{count_minority_groups(train.y, train.groups)}."
            )
        weights = None if train.weights is None else train.weights[held_out]
        weights = scale_to_prevalence(y, weights, self.prevalence)
        return fit_sigmoid(outputs, y, weights, fits_slope=calibration != "intercept")

    def _fit_members(
        self, train: Rows, splits: Sequence[TrainTest]
    ) -> list[tuple[CalibratedEnsemble, ModelOutput]]:
        """Return each split's fit, and its uncorrected output on the test rows."""

        def fit_member(index: int, split: TrainTest) -> tuple[CalibratedEnsemble, ModelOutput]:
            train_indices, test_indices = split
            random = np.random.default_rng([self.seed % 2**32, index])
            retained = train_indices[_subsample_majority(train.y[train_indices], random)]
            member = self.fit_with_prior_correction(train.take(retained))
            output, _ = member.predict(self.get_features(train.take(test_indices)))
            return member, output

        return list(map_jobs(fit_member, enumerate(splits), n_jobs=None))

    def _transfer_sigmoid(
        self,
        sigmoid: Sigmoid,
        final: CalibratedEnsemble,
        inner_fits: list[tuple[CalibratedEnsemble, IndexArray]],
        train: Rows,
    ) -> Sigmoid:
        """Move the intercept so that `final` has about the inner fits' mean prediction.

        The final fit has more rows and another sample, so its level differs from theirs. They are
        compared on majority rows that both were trained on, where both are optimistic.
        """
        majority, _ = split_classes(train.y)
        probe = sample_systematic(majority, _TRANSFER_ROWS)

        def predict_probabilities(ensemble: CalibratedEnsemble, indices: IndexArray) -> FloatArray:
            rows = self.get_features(train.take(indices))
            _, output = replace(ensemble, sigmoid=sigmoid).predict(rows)
            return output.to_response()

        shared_masks = []
        in_sample: list[float] = []
        held_out: list[float] = []
        for inner, train_indices in inner_fits:
            is_shared = np.isin(probe, train_indices)
            shared_masks.append(is_shared)
            in_sample.extend(predict_probabilities(inner, probe[is_shared]))
            if not is_shared.all():
                held_out.extend(predict_probabilities(inner, probe[~is_shared]))
        _, shared = np.nonzero(shared_masks)
        weights = None if train.weights is None else train.weights[probe[shared]]
        probabilities = predict_probabilities(final, probe)[shared]
        shift = solve_log_odds_shift(probabilities, np.array(in_sample), weights)
        # Part of the difference is only that a fit to more rows memorizes each of them less.
        if held_out:
            optimism = 1 - np.mean(in_sample) / np.mean(held_out)
            limit = np.clip(optimism, 0, _MAX_OPTIMISM_SHIFT)
            shift -= float(np.clip(shift / 2, -limit, limit))
        return replace(sigmoid, intercept=sigmoid.intercept - shift)

    def _fit_in_sample_intercept(self, ensemble: CalibratedEnsemble, train: Rows) -> Sigmoid | None:
        probe = select_probe_rows(train)
        output, _ = ensemble.predict(self.get_features(probe))
        if not output.is_probabilistic:
            return None
        weights = scale_to_prevalence(probe.y, probe.weights, self.prevalence)
        return fit_sigmoid([(output, ensemble.mean_shift)], probe.y, weights, fits_slope=False)

    def _generate_folds(self, train: Rows) -> Iterable[TrainTest]:
        """Return stratified splits that respect groups, or none if there are too few rows."""
        minority_count = count_minority_groups(train.y, train.groups)
        if fold_count := count_feasible_folds(minority_count, self.inner_fold_count):
            return generate_splits(train.y, train.groups, fold_count, RStream(self.seed))
        return ()

    def _generate_inner_splits(self, train: Rows) -> Iterator[TrainTest]:
        """Yield splits that respect groups and time, the latest period first."""
        if train.time is None:
            yield from self._generate_folds(train)
            return
        if count_minority_groups(train.y, train.groups) < MIN_MINORITY_COUNT:
            return
        stream = RStream(self.seed)
        periods = generate_time_splits(
            train.y, train.groups, train.time, self.inner_fold_count, stream
        )
        for splits in reversed(periods):
            yield from (
                split for split in splits if count_minority_groups(train.y[split[0]], None) >= 2
            )


def select_probe_rows(rows: Rows, max_rows: int = _MAX_PROBE_ROWS) -> Rows:
    """Return all the rows or, if there are over 2 * `max_rows`, `max_rows` of each class."""
    if len(rows.y) <= 2 * max_rows:
        return rows
    classes = [sample_systematic(indices, max_rows) for indices in split_by_mask(rows.y)]
    return rows.take(np.concatenate(classes))


def _subsample_majority(y: BoolArray, random: np.random.Generator) -> IndexArray:
    """Return the sorted indices of the minority rows, and of the majority rows of one member."""
    majority, minority = split_classes(y)
    size = max(5 * len(minority), _MIN_MEMBER_MAJORITY_COUNT, len(majority) // 5)
    retained = random.choice(majority, min(size, len(majority)), replace=False)
    return np.sort(np.concatenate([retained, minority]))


def _add_outputs(first: ModelOutput, second: ModelOutput) -> ModelOutput:
    total = first.to_response() + second.to_response()
    if first.is_probabilistic and second.is_probabilistic:
        return ModelOutput(total, "probability")
    return ModelOutput(total, first.scale if first.scale == second.scale else "score")
