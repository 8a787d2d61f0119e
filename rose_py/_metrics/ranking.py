"""The input of every metric: predictions with their classes, and their sort order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rose_py._metrics.survey_design import SurveyDesign
from rose_py._stored import Serializable
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray

_R_THRESHOLD_COUNT = 100
_MAX_ABS_SCORE = np.finfo(float).max / 2  # so that the sum of two scores is finite
EPSILON = np.finfo(float).eps


class Curve(NamedTuple):
    """An ROC curve, from the lowest threshold to the highest."""

    thresholds: FloatArray
    false_positive_rate: FloatArray
    true_positive_rate: FloatArray

    def compute_area(self, low: float = 0, high: float = 1) -> float:
        """Return the trapezoidal area between the false positive rates `low` and `high`."""
        _, x, y = self
        right = x[:-1].clip(low, high)
        left = x[1:].clip(low, high)
        widths = x[:-1] - x[1:]
        # The position of each clipped segment's midpoint, as a fraction of the whole segment.
        fractions = np.divide(
            (left + right) / 2 - x[1:], widths, out=np.zeros(len(widths)), where=widths > 0
        )
        heights = y[1:] + fractions * (y[:-1] - y[1:])
        return float((right - left) @ heights)


@dataclass(frozen=True, eq=False)
class SortedClassScores(Serializable, tag="Side", stored_names={"row_indices": "rows"}):
    """The scores of one class, in ascending order."""

    scores: FloatArray
    weights: FloatArray | None = None
    row_indices: IndexArray | None = None  # the indices before sorting, if they are needed

    @cached_property
    def _cumulative_weights(self) -> FloatArray | None:
        return None if self.weights is None else np.append(0, self.weights.cumsum())

    @property
    def total(self) -> float:
        """The total weight of the class."""
        return (
            len(self.scores)
            if self._cumulative_weights is None
            else float(self._cumulative_weights[-1])
        )

    def sum_weight_from(self, indices: IndexArray) -> FloatArray:
        """Return the total weight from each of `indices` to the end."""
        return self.total - (
            indices if self._cumulative_weights is None else self._cumulative_weights[indices]
        )

    def sum_weight_above(
        self, thresholds: FloatArray, side: Literal["left", "right"] = "left"
    ) -> FloatArray:
        """Return the weight at or above each threshold or, for "right", strictly above it."""
        return self.sum_weight_from(self.scores.searchsorted(thresholds, side))

    def find_scores_at_depths(self, depths: FloatArray) -> FloatArray:
        """Return the highest scores with each of `depths` of weight at or above them, or -inf."""
        remainders = self.total - depths
        if self._cumulative_weights is None:
            indices = np.floor(remainders).astype(np.intp)
        else:
            indices = self._cumulative_weights.searchsorted(remainders, "right") - 1
        return np.where(indices < 0, -np.inf, self.scores.take(indices, mode="clip"))

    def apply_weights(self, values: FloatArray) -> FloatArray:
        """Multiply `values`, of shape (n_class_rows,), by the rows' weights."""
        return values if self.weights is None else values * self.weights


@dataclass(frozen=True, eq=False)
class SortedScores(Serializable, tag="Ranking", stored_names={"design": "sampling"}):
    """The sorted scores of both classes."""

    design: SurveyDesign
    positives: SortedClassScores
    negatives: SortedClassScores

    @classmethod
    def from_scores(
        cls, design: SurveyDesign, scores: FloatArray, track_rows: bool = False
    ) -> "SortedScores":
        """Split `scores` by class and sort them. `track_rows` always records the row indices."""
        weights = design.weights
        classes = []
        for is_in_class in design.y, ~design.y:
            if design.is_exchangeable and not track_rows:  # sort is faster than argsort
                row_indices = None
                class_scores = scores[is_in_class]
                class_scores.sort()
                class_totals = None if weights is None else weights[is_in_class]
            else:
                row_indices = is_in_class.nonzero()[0]
                row_indices = row_indices[scores[row_indices].argsort()]
                class_scores = scores[row_indices]
                class_totals = None if weights is None else weights[row_indices]
            classes.append(SortedClassScores(class_scores, class_totals, row_indices))
        positives, negatives = classes
        return cls(design, positives, negatives)

    @cached_property
    def ranks_among_negatives(self) -> tuple[IndexArray, IndexArray]:
        """Each positive's left and right insertion index among the negatives."""
        return _find_insertion_indices(self.positives.scores, self.negatives.scores)

    @cached_property
    def ranks_among_positives(self) -> tuple[IndexArray, IndexArray]:
        """Each positive's left and right insertion index among the positives."""
        scores = self.positives.scores
        if (scores[1:] > scores[:-1]).all():
            return np.arange(len(scores)), np.arange(1, len(scores) + 1)
        return _find_insertion_indices(scores, scores)

    def count_predicted_positives(self, include_ties: bool = True) -> tuple[FloatArray, FloatArray]:
        """Return the true and the false positives, with the threshold at each positive's score."""
        side_index = 0 if include_ties else 1
        return (
            self.positives.sum_weight_from(self.ranks_among_positives[side_index]),
            self.negatives.sum_weight_from(self.ranks_among_negatives[side_index]),
        )

    def accumulate_to_negatives(self, values: FloatArray, include_ties: bool = True) -> FloatArray:
        """For each negative, sum the `values` of the positives that score no higher.

        `values` has shape (n_positives,), and the result (n_negatives,).
        """
        ranks = self.ranks_among_negatives[0 if include_ties else 1]
        edges = np.concatenate([[0], ranks, [len(self.negatives.scores)]])
        return np.concatenate([[0], values.cumsum()]).repeat(edges[1:] - edges[:-1])

    def restore_row_order(
        self, positive_values: FloatArray, negative_values: FloatArray
    ) -> FloatArray:
        """Merge both classes' values into row order. Exchangeable rows stay sorted by class."""
        y = self.design.y
        values = np.empty(len(y))
        positive_indices = self.positives.row_indices
        negative_indices = self.negatives.row_indices
        values[y if positive_indices is None else positive_indices] = positive_values
        values[~y if negative_indices is None else negative_indices] = negative_values
        return values

    def count_top_positives(self, fractions: FloatArray) -> FloatArray:
        """Return the positives in each top fraction of the rows. Ties are prorated."""
        true_positives, false_positives = self.count_predicted_positives()
        true_positives_above, false_positives_above = self.count_predicted_positives(
            include_ties=False
        )
        # Each distinct score, in descending order, is a linear segment of the gains curve.
        is_first = np.append(True, np.diff(self.ranks_among_positives[0]) > 0)
        cumulative_positives = np.column_stack([true_positives, true_positives_above])[
            is_first
        ].ravel()[::-1]
        cumulative_rows = (
            cumulative_positives
            + np.column_stack([false_positives, false_positives_above])[is_first].ravel()[::-1]
        )
        return np.interp(
            fractions * (self.positives.total + self.negatives.total),
            cumulative_rows,
            cumulative_positives,
        )

    def find_scores_at_depths(self, depths: FloatArray) -> FloatArray:
        """Return the score at each of `depths`, a cumulative weight from the highest score."""
        depths = depths * (1 - 1e-12)
        true_positives, false_positives = self.count_predicted_positives()
        # Find the highest positive that is deep enough. Only a negative can be higher.
        indices = (-true_positives - false_positives).searchsorted(-depths, "right") - 1
        positive_scores = np.where(indices < 0, -np.inf, self.positives.scores[indices])
        remaining_depths = depths - self.positives.sum_weight_from(indices + 1)
        return np.maximum(positive_scores, self.negatives.find_scores_at_depths(remaining_depths))

    def get_distinct_scores(self) -> FloatArray:
        """Return the distinct scores in ascending order."""
        return np.unique(np.concatenate([self.positives.scores, self.negatives.scores]))

    def compute_curve(self, n_thresholds: int | None = None, r_compat: bool = False) -> Curve:
        """Return the ROC curve, with thresholds midway between distinct scores.

        `n_thresholds` limits the number of scores, which are then evenly spaced in rank.
        """
        positives, negatives = (
            SortedClassScores(
                class_scores.scores.clip(-_MAX_ABS_SCORE, _MAX_ABS_SCORE), class_scores.weights
            )
            for class_scores in (self.positives, self.negatives)
        )
        scores = SortedScores(self.design, positives, negatives).get_distinct_scores()
        if n_thresholds is not None and n_thresholds < len(scores):
            ranks = np.rint(np.linspace(1, len(scores), n_thresholds)).astype(int)
            scores = scores[ranks - 1]
        midpoints = (scores[:-1] + scores[1:]) / 2
        if not r_compat:  # adjacent floats have no number between them
            midpoints = np.where(midpoints > scores[:-1], midpoints, scores[1:])
        thresholds = np.concatenate([[-np.inf], midpoints, [np.inf]])
        # R compares negatives with the threshold by >, but positives by >=.
        false_positives = negatives.sum_weight_above(thresholds, "right" if r_compat else "left")
        true_positives = positives.sum_weight_above(thresholds)
        return Curve(
            thresholds=thresholds,
            false_positive_rate=false_positives / negatives.total,
            true_positive_rate=true_positives / positives.total,
        )

    def compute_r_curve(self, n_thresholds: int | None = None) -> tuple[Curve, float]:
        """Return R's curve and AUC: on a grid, and flipped if the area is below 0.5."""
        curve = self.compute_curve(n_thresholds or _R_THRESHOLD_COUNT, r_compat=True)
        if (area := curve.compute_area()) >= 0.5:
            return curve, area
        flipped = curve._replace(
            false_positive_rate=curve.true_positive_rate,
            true_positive_rate=curve.false_positive_rate,
        )
        return flipped, 1 - area


def _find_insertion_indices(
    scores: FloatArray, sorted_scores: FloatArray
) -> tuple[IndexArray, IndexArray]:
    """Return the left and right insertion indices of `scores` in `sorted_scores`, both 1-D."""
    left = sorted_scores.searchsorted(scores)
    if not (sorted_scores.take(left, mode="clip") == scores).any():
        return left, left
    return left, sorted_scores.searchsorted(scores, "right")


class MetricEstimate(NamedTuple):
    """A metric's value, and the inputs of its confidence interval."""

    value: float
    # Returns the derivative of `value` with respect to each row's weight.
    compute_influence: Callable[[], FloatArray] = lambda: np.empty(0)
    effective_sample_size: float = np.inf  # for a proportion, an upper bound on the trial count


@dataclass(frozen=True, eq=False)
class MetricInput(
    Serializable, tag="Scored", stored_names={"design": "sampling", "predicted_positive": "flagged"}
):
    """The predictions and the design from which every metric is computed."""

    design: SurveyDesign
    scores: FloatArray
    predicted_positive: BoolArray
    probabilities: FloatArray | None = None
    truth: FloatArray | None = None  # the true probabilities, in a simulation

    @cached_property
    def sorted_scores(self) -> SortedScores:
        """The sorted scores."""
        return SortedScores.from_scores(self.design, self.scores)

    @cached_property
    def cells(self) -> np.ndarray:
        """Each row's cell of the confusion matrix: 0 to 3 for TN, FP, FN and TP."""
        return self.design.y.view(np.uint8) * np.uint8(2) + self.predicted_positive.view(np.uint8)

    @cached_property
    def cell_weights(self) -> FloatArray:
        """The weight in each cell."""
        if self.design.weights is not None:
            return np.bincount(self.cells, self.design.weights, 4).astype(float)
        true_positives = np.count_nonzero(self.design.y & self.predicted_positive)
        predicted_count = np.count_nonzero(self.predicted_positive)
        negatives, positives = self.design.class_totals
        true_negatives = negatives - predicted_count + true_positives
        false_positives = predicted_count - true_positives
        false_negatives = positives - true_positives
        return np.array([true_negatives, false_positives, false_negatives, true_positives])

    @cached_property
    def log_odds(self) -> FloatArray:
        """The probabilities' log-odds."""
        return to_log_odds(self.require_probabilities("Calibration"))

    @cached_property
    def has_finite_log_odds(self) -> BoolArray:
        """A mask of the rows whose probability is neither 0 nor 1."""
        probabilities = self.require_probabilities("Calibration")
        return (probabilities > 0) & (probabilities < 1)

    def take(self, indices: IndexArray) -> "MetricInput":
        """Select the rows of a segment."""
        probabilities = None if self.probabilities is None else self.probabilities[indices]
        return MetricInput(
            self.design.take(indices),
            self.scores[indices],
            self.predicted_positive[indices],
            probabilities,
        )

    def add_extreme_negative(self, is_format2: bool) -> "MetricInput | None":
        """Append a negative scored like a high percentile of the positives, as a sensitivity bound.

        When a few controls represent many, the sample often has none with a high score, so neither
        a metric nor its variance reflects them. Return None unless a negative's weight is at least
        twice a positive's. The percentile is 95, or higher if that ratio is over 20.
        """
        design = self.design
        negative_weight, positive_weight = design.mean_weight_by_class
        if design.weights is None or negative_weight < 2 * positive_weight:
            return None
        positive_indices = np.flatnonzero(design.y)
        positive_indices = positive_indices[self.scores[positive_indices].argsort()]
        counts = np.ones(len(design.y)) if design.counts is None else design.counts
        ranks = counts[positive_indices].cumsum()
        level = 0.95 if is_format2 else max(0.95, 1 - positive_weight / negative_weight)
        rank = min(int(level * ranks[-1]), ranks[-1] - 1)
        source_index = positive_indices[ranks.searchsorted(rank, "right")]
        y = np.append(design.y, False)
        weights = np.append(design.weights, negative_weight)
        probabilities = self.probabilities
        if probabilities is not None:
            probabilities = np.append(probabilities, probabilities[source_index])
        return MetricInput(
            design=SurveyDesign(y, weights, prevalence=design.prevalence),
            scores=np.append(self.scores, self.scores[source_index]),
            predicted_positive=np.append(
                self.predicted_positive, self.predicted_positive[source_index]
            ),
            probabilities=probabilities,
        )

    def require_probabilities(self, purpose: str) -> FloatArray:
        """Return the probabilities, or raise an error that names `purpose` if there are none."""
        if self.probabilities is None:
            raise ValueError(
                f"{purpose} needs probabilities, but the predictions are scores or labels."
            )
        return self.probabilities


def to_log_odds(probabilities: FloatArray) -> FloatArray:
    """Return finite log-odds, by clipping the probabilities to [EPSILON, 1 - EPSILON]."""
    p = probabilities.clip(EPSILON, 1 - EPSILON)
    return np.log(p / (1 - p))
