"""The interface of a learner: it is fitted to a `FoldData`, and returns a `Predictor`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.special import expit

from rose_py._data.dataset import Dataset
from rose_py._data.splitters import assign_partitions
from rose_py._formula.design import DesignSpec
from rose_py._metrics.calibration import shift_probabilities
from rose_py._metrics.ranking import to_log_odds
from rose_py._stored import Serializable
from rose_py._utils.typing import FloatArray, Matrix
from rose_py.stream import RStream

VALIDATION_FRACTION = 0.3
# A "margin" predicts the positive class from 0 upwards. A "score" has no known scale.
ResponseScale = Literal["log-odds", "probability", "margin", "score"]


@dataclass(frozen=True)
class ModelOutput:
    """A predictor's output, of shape (n_rows,), and the dtype that it was computed in."""

    values: FloatArray
    scale: ResponseScale
    dtype: str = "float64"

    @property
    def is_probabilistic(self) -> bool:
        """Whether the values are probabilities or log-odds."""
        return self.scale in ("log-odds", "probability")

    def to_link(self) -> FloatArray:
        """Return log-odds if the output is probabilistic, and otherwise its values."""
        return to_log_odds(self.values) if self.scale == "probability" else self.values

    def to_response(self) -> FloatArray:
        """Return probabilities if the output is probabilistic, and otherwise its values."""
        return expit(self.values) if self.scale == "log-odds" else self.values

    def subtract_log_odds(self, shift: float) -> "ModelOutput":
        """Lower the log-odds by `shift`. Margins and scores are returned unchanged."""
        if not (shift and self.is_probabilistic):
            return self
        if self.scale == "probability":
            return ModelOutput(shift_probabilities(self.values, shift), self.scale)
        return ModelOutput(self.values - shift, self.scale)


@dataclass(frozen=True, eq=False)
class MatrixEncoder(Serializable, tag="MatrixEncoder"):
    """A design, and the values that replace missing entries of its matrix.

    Columns of the data are imputed before this step, unless the formula tests them with `is.na`
    or the like. `fill_values`, of shape (n_columns, 1), imputes the terms made from those.
    """

    design: DesignSpec
    fill_values: FloatArray | None = None

    @property
    def is_sparse(self) -> bool:
        """Whether a learner that takes a sparse matrix should get one."""
        return self.design.is_sparse and self.fill_values is None

    def transform(
        self, dataset: Dataset, allow_missing: bool = False, allow_sparse: bool = False
    ) -> Matrix:
        """Return the design matrix, of shape (n_columns, n_rows). It must not be modified."""
        if allow_sparse and self.is_sparse:
            matrix = self.design.build_sparse_matrix(dataset)
        else:
            matrix = dataset.build_matrix(self.design)
        if allow_missing and self.fill_values is None:
            return matrix
        has_missing = np.isnan(matrix.sum(axis=1))
        if not has_missing.any():
            return matrix
        if self.fill_values is None:
            term = self.design.column_terms[has_missing.argmax()]
            raise ValueError(
                f'The term {term} has missing values. Pass na_action="omit", or impute them.'
            )
        return np.where(np.isnan(matrix), self.fill_values, matrix)


@dataclass(frozen=True, eq=False)
class FoldData:
    """The rows and the settings of one fit."""

    train: Dataset
    design: DesignSpec
    seed: int
    source_count: int  # the number of rows that `train.source_indices` refer to
    validation: Dataset | None = None
    imputes_missing: bool = False
    passes_missing: bool = False  # if so, rows to predict may have missing values
    penalizes_separation: bool = False
    # Learners that are fitted to the same rows may share intermediate results here.
    cache: dict["Learner", list[FloatArray]] = field(default_factory=dict)

    @cached_property
    def encoder(self) -> MatrixEncoder:
        """The encoder of the training rows and of any later rows."""
        if not (self.imputes_missing and self.train.schema.formula.find_missingness_tests()):
            return MatrixEncoder(self.design)
        return MatrixEncoder(
            self.design, compute_row_means(self.train.build_matrix(self.design))[:, None]
        )

    def split_validation(self) -> tuple["FoldData", Dataset]:
        """Return the rows to fit and the validation rows, held out now if there are none."""
        if self.validation is not None:
            return self, self.validation
        train = self.train
        stream = RStream(self.seed)
        if train.groups is not None:
            fractions = [1 - VALIDATION_FRACTION, VALIDATION_FRACTION]
            is_held_out = assign_partitions(train.y, train.groups, fractions, stream) == 1
        else:
            is_held_out = np.zeros(len(train), bool)
            for label in False, True:
                # Splitting by source row keeps the copies of a row on one side.
                sources = np.unique(train.source_indices[train.y == label])
                size = max(round(VALIDATION_FRACTION * len(sources)), 1)
                is_held_out |= np.isin(
                    train.source_indices, sources[stream.sample(len(sources), size)]
                )
        if any(len(np.unique(train.y[side])) < 2 for side in (is_held_out, ~is_held_out)):
            raise ValueError(
                "A learner with a validation set needs two rows of each class; the training set "
                f"has {np.count_nonzero(train.y):,} positive rows of {len(train):,}."
            )
        remaining = replace(self, train=train.take(np.flatnonzero(~is_held_out)), cache={})
        return remaining, train.take(np.flatnonzero(is_held_out))


class Predictor(Serializable, ABC):
    """A fitted learner."""

    is_builtin: ClassVar[bool] = True  # if so, it can be saved as JSON
    refits_to_predict: ClassVar[bool] = False

    @abstractmethod
    def predict(self, rows: Any) -> ModelOutput:
        """Predict the positive class for rows of the kind that it was fitted to."""

    def describe(self) -> dict[str, str]:
        """Return any decisions made in the fit, as fields of a summary."""
        return {}

    def describe_unseen_levels(self) -> str:
        """Say how a level that the training rows lack is predicted."""
        return "replaced by the most frequent training level"

    def get_estimator(self) -> object | None:
        """Return the fitted third-party estimator, if there is one."""
        return None

    def get_threshold(self) -> ModelOutput | None:
        """Return the decision threshold as an output of length 1, if it has its own."""
        return None


class Learner(ABC):
    """A method of fitting a `Predictor`."""

    needs_design: ClassVar[bool] = True  # if not, it reads the plain columns
    supports_offset: ClassVar[bool] = False
    is_logit: ClassVar[bool] = False  # if so, prior correction is valid for it

    @property
    @abstractmethod
    def name(self) -> str:
        """The learner's name in results."""

    @property
    def has_inner_splits(self) -> bool:
        """Whether it holds out training rows, and so needs each sampled row's source."""
        return False

    @property
    def supports_weights(self) -> bool:
        """Whether it takes a weight for each row."""
        return True

    @abstractmethod
    def fit(self, fold: FoldData) -> Predictor:
        """Fit to `fold.train`."""

    def format_parameters(self) -> str:
        """Return the call that would create the learner."""
        return repr(self)

    def advance_stream(self, stream: RStream, row_count: int) -> None:  # noqa: B027
        """Draw what R's version of the learner would draw, in a fit to `row_count` rows."""

    def supports_missing(self, trial: FoldData) -> bool:
        """Return whether it can be fitted to `trial`, a few rows that have missing values."""
        return False


def compute_row_means(matrix: FloatArray) -> FloatArray:
    """Return the mean of the non-missing values in each row of `matrix`, or 0 if it has none."""
    means = matrix.mean(axis=1)
    for index in np.flatnonzero(np.isnan(means)):
        present = matrix[index][~np.isnan(matrix[index])]
        means[index] = present.mean() if len(present) else 0
    return means
