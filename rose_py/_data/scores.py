"""Validation of a response and its predictions, aligned row by row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from rose_py._data.frames import RowValues, is_indexed, read_vector
from rose_py._data.labels import ClassCounts, ClassSummary, count_classes, encode_response
from rose_py._data.leakage import check_sampling_weights
from rose_py._stored import Serializable
from rose_py._utils.checks import check_real, emit_warning, format_values, is_number
from rose_py._utils.columns import (
    factorize_column,
    is_numeric_column,
    mask_missing,
    to_labels,
    to_numeric_array,
)
from rose_py._utils.typing import BoolArray, Column, FloatArray, IndexArray, Label, Vector


@dataclass(frozen=True)
class ScoreEncoding(Serializable, tag="Scale"):
    """The original type of the predictions, which determines how a threshold is interpreted."""

    are_labels: bool = False
    dtype: str = "float64"
    ratings: tuple[Label, ...] = ()  # of an ordered category, which are scored 1, 2, ...

    def to_score(self, threshold: object) -> float:
        """Return the lowest score that is predicted positive at `threshold`."""
        if threshold in self.ratings:
            return self.ratings.index(threshold) + 1
        value = check_real("threshold", threshold)
        if self.are_labels and 0 < value <= 1:
            return 1
        return round_to_dtype(self.dtype, value)

    def to_threshold(self, score: float) -> Label:
        """Return the threshold at which `score` and all higher scores are predicted positive."""
        return self.ratings[int(score) - 1] if self.ratings and score < np.inf else score


class Scores(NamedTuple):
    """Predictions as numbers. Predicted labels become 1 for the positive class, else 0."""

    values: FloatArray
    scale: ScoreEncoding

    @property
    def are_probabilities(self) -> bool:
        """Whether the scores can be read as probabilities."""
        return not (self.scale.are_labels or self.scale.ratings) and are_probabilities(self.values)


def are_probabilities(scores: FloatArray) -> bool:
    """Return whether all the scores lie in [0, 1]."""
    return bool(scores.min() >= 0 and scores.max() <= 1)


@np.errstate(over="ignore")
def round_to_dtype(dtype: str, threshold: float) -> float:
    """Round a threshold as the scores were rounded: a float32 0.7 is below a float64 0.7."""
    return float(np.array(threshold).astype(dtype))


@dataclass(frozen=True, eq=False)
class RowSelection(Serializable, tag="RowSelection"):
    """The rows of the user's data that a result holds, for reading later per-row arguments."""

    row_count: int
    index: pd.Index | None  # if the data had one
    positions: IndexArray | None  # None for all the rows

    @classmethod
    def from_data(
        cls, data: object, row_count: int, selected: slice | IndexArray
    ) -> "RowSelection":
        """Record the `selected` rows of a frame or vector."""
        index = data.index if isinstance(data, pd.Series | pd.DataFrame) else None
        return cls(row_count, index, None if isinstance(selected, slice) else selected)

    def read(self, name: str, values: Vector) -> Column:
        """Read one value for each row of the data, and return those of the selected rows."""
        reference = None if self.index is None else pd.DataFrame(index=self.index)
        column = read_vector(name, values, reference)
        if len(column) != self.row_count:
            raise ValueError(f"{name} has {len(column):,} values for {self.row_count:,} rows.")
        return column if self.positions is None else column.take(self.positions)


class ValidatedScores(NamedTuple):
    """The response, scores, weights and groups of the rows whose response is not missing."""

    class_summary: ClassSummary
    y: BoolArray
    scores: list[Scores]
    weights: FloatArray | None
    groups: IndexArray | None
    counts: FloatArray | None
    is_positive_inferred_from_minority: bool
    rows: RowSelection

    def check_direction(self, compute_auc: Callable[[], float]) -> None:
        """Raise if the positive class was inferred by rarity and the scores favor the other one."""
        are_labels = all(scores.scale.are_labels for scores in self.scores)
        if (
            self.is_positive_inferred_from_minority
            and not are_labels
            and (auc := compute_auc()) < 0.5
        ):
            minority = self.class_summary.positive
            raise ValueError(
                f"With the minority class, {minority!r}, as the positive class the AUC is "
                f"{auc:.3f}, so the scores may be for the other class. Pass positive={minority!r} "
                f"or positive={self.class_summary.negative!r}."
            )


def read_predictions(
    response: Vector,
    predictions: Mapping[str, Vector],
    positive: Label | None,
    r_compat: bool = False,
    weights: Vector | None = None,
    groups: Vector | None = None,
    freq_weights: Vector | None = None,
) -> ValidatedScores:
    """Align each vector of predictions with the response, and drop rows with a missing response.

    The returned weights are the product of `weights` and `freq_weights`.
    """
    codes, labels = encode_response("response", read_vector("response", response))
    row_count = len(codes)
    vectors = response, *predictions.values(), weights, groups, freq_weights
    reference = next(filter(is_indexed, vectors), None)
    selected: slice | IndexArray = slice(None)
    if missing_count := row_count - sum(count_classes(codes)):
        emit_warning(f"Dropped {missing_count:,} rows whose response is missing.")
        selected = np.flatnonzero(codes >= 0)
    counts = RowValues.from_vector("freq_weights", freq_weights, row_count, reference).as_counts(
        selected
    )
    classes = ClassCounts(labels, count_classes(codes[selected], counts))
    class_index = classes.resolve_positive(positive, r_compat=r_compat)
    outcome = classes.summarize(class_index)
    row_weights = RowValues.from_vector("weights", weights, row_count, reference).as_weights(
        selected
    )
    if counts is not None:
        row_weights = counts if row_weights is None else row_weights * counts
    if row_weights is not None:  # a row of weight 0 counts as absent
        selected = np.arange(row_count)[selected][row_weights > 0]
        counts = None if counts is None else counts[row_weights > 0]
        row_weights = row_weights[row_weights > 0]
        if 0 in count_classes(codes[selected]):
            raise ValueError(
                "weights are 0 for a whole class. Each class needs a positive total weight."
            )
    scores = []
    for name, predicted in predictions.items():
        values = read_vector(name, predicted, reference)
        if len(values) != row_count:
            raise ValueError(f"{name} has {len(values):,} values for {row_count:,} responses.")
        scores.append(read_scores(name, values[selected], outcome.negative, outcome.positive))
    y = codes[selected] == class_index
    if row_weights is not None and counts is None:
        columns = (score.values for score in scores)
        check_sampling_weights(row_weights, y, columns, "Pass them as freq_weights= instead.")
    return ValidatedScores(
        class_summary=outcome,
        y=y,
        scores=scores,
        weights=row_weights,
        groups=RowValues.from_vector("groups", groups, row_count, reference).as_groups(selected),
        counts=counts,
        rows=RowSelection.from_data(reference, row_count, selected),
        is_positive_inferred_from_minority=positive is None
        and not r_compat
        and classes.conventional_positive_index is None,
    )


def read_scores(name: str, values: Column, negative: Label, positive: Label) -> Scores:
    """Convert scores, ordered ratings or predicted labels to numeric scores."""
    if missing_count := np.count_nonzero(mask_missing(values)):
        raise ValueError(
            f"{name} has {missing_count:,} missing values. Predict those rows, or drop them."
        )
    if (negative, positive) == (1, 0):
        _check_unambiguous(name, values, positive)
    if values.dtype.kind in "iuf":
        numeric_values = np.asarray(to_numeric_array(values), dtype=float)
        # With labels (0, 1), floats that are all 0 or 1 are equivalent to probabilities.
        may_be_labels = values.dtype.kind != "f" or (negative, positive) != (0, 1)
        if may_be_labels and numeric_values[0].item() in (negative, positive):
            predicted_positive = numeric_values == positive
            if (predicted_positive | (numeric_values == negative)).all():
                return Scores(predicted_positive.astype(float), ScoreEncoding(are_labels=True))
        dtype = getattr(values.dtype, "numpy_dtype", values.dtype)
        dtype_name = dtype.name if dtype.kind == "f" else "float64"
        return Scores(numeric_values, ScoreEncoding(dtype=dtype_name))
    codes, levels = factorize_column(values)
    labels = to_labels(levels)
    if all(label in (negative, positive) for label in labels):
        is_positive = np.array([label == positive for label in labels], float)
        return Scores(is_positive[codes], ScoreEncoding(are_labels=True))
    if isinstance(values, pd.Categorical) and values.ordered:
        ratings = to_labels(values.categories)
        if not all(map(is_number, ratings)) or not values.categories.is_monotonic_increasing:
            return Scores(values.codes + 1.0, ScoreEncoding(ratings=tuple(ratings)))
    are_booleans = all(isinstance(label, bool) for label in labels)
    if are_booleans or all(map(is_number, labels)):
        return Scores(np.array(labels, dtype=float)[codes], ScoreEncoding(are_labels=are_booleans))
    non_numeric = [label for label in labels if not is_number(label)]
    raise ValueError(
        f"{name} must hold numbers or the response's labels "
        f"({format_values([negative, positive])}), but holds {format_values(non_numeric)}. "
        "Convert it, or make a rating scale an ordered category."
    )


def _check_unambiguous(name: str, values: Column, positive: Label) -> None:
    """Raise if class 0 is positive and a predicted 1 could be either a label or a probability."""
    first = to_labels(values[:1])[0]
    is_label = type(first) is type(positive) and not isinstance(first, float)
    if not is_label and ((values == 0) | (values == 1)).all():
        raise ValueError(
            f"{name} holds only 0 and 1, which may be labels or probabilities of class {positive}. "
            "Recode the response so that the positive class is 1."
        )


def read_probabilities(name: str, values: Vector) -> FloatArray:
    """Validate and return one probability per row. Missing values become NaN."""
    column = read_vector(name, values)
    if not is_numeric_column(name, column):
        raise ValueError(
            f"{name} must hold probabilities; got {format_values(column[:9].tolist())}."
        )
    probabilities = np.asarray(to_numeric_array(column), dtype=float)
    if len(out_of_range := probabilities[(probabilities < 0) | (probabilities > 1)]):
        raise ValueError(f"{name} must hold probabilities from 0 to 1; got {out_of_range[0]}.")
    return probabilities
