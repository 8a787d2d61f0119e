"""A scikit-learn classifier as a learner: it gets the design matrix, or the plain columns."""

import re
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from rose_py._data.dataset import Dataset, cast_if_lossless
from rose_py._formula.syntax import SyntaxNode
from rose_py._formula.terms import Formula, get_factor_column
from rose_py._model import estimator_fitting, inner_cv
from rose_py._model.estimator_adapter import (
    clone_with_seed,
    find_listed_names,
    get_final_step,
    recode_class_parameters,
    requires_documents,
    requires_frame,
    resolve_column_selectors,
)
from rose_py._model.estimator_fitting import FittedEstimator
from rose_py._model.imputation import find_mode
from rose_py._stored import Serializable
from rose_py._utils.checks import format_values
from rose_py._utils.columns import to_labels
from rose_py._utils.typing import Label, SklearnObject
from rose_py.learners.base import FoldData, Learner, MatrixEncoder, ModelOutput, Predictor

_UNSEEN_LEVEL = "(unseen level)"


@dataclass(frozen=True, eq=False)
class MatrixInput(Serializable, tag="MatrixInput"):
    """The design matrix: as a frame if the estimator's parameters name any `listed_terms`."""

    encoder: MatrixEncoder
    listed_terms: frozenset[str]
    is_sparse: bool = False

    def transform(self, dataset: Dataset) -> Any:
        """Return a copy, which a step with copy=False may modify."""
        matrix = self.encoder.transform(dataset, allow_missing=True, allow_sparse=self.is_sparse)
        if self.is_sparse:
            return csr_matrix(matrix.T)
        if not self.listed_terms:
            return matrix.T.copy("K")
        design = self.encoder.design
        factors = {v.node.label: v for v in design.variables if v.levels is not None}
        columns = {}
        for values, name, term in zip(
            matrix, design.column_names, design.column_terms, strict=True
        ):
            if term in self.listed_terms and term in factors:
                factor = factors[term]
                codes = factor.compute_values(dataset, replaces_unseen_levels=True)
                columns[term] = pd.Categorical.from_codes(codes, range(len(factor.levels or ())))
            elif term in self.listed_terms:  # CatBoost takes a category only as integers
                columns[name] = cast_if_lossless(values, dataset.schema.dtypes.get(name, "f8"))
            else:  # the boosting libraries reject brackets and some other characters
                columns[name if name == term else re.sub(r'[][<>:,{}"]', "_", name)] = values
        return pd.DataFrame(columns)


@dataclass(frozen=True, eq=False)
class FrameInput(Serializable, tag="FrameInput"):
    """The plain columns, in the dtypes that they had in the fit.

    `known_levels` lists the training levels, the most frequent first, of each column in which the
    pipeline rejects others.
    """

    float_columns: tuple[Label, ...]
    is_documents: bool
    known_levels: dict[str, list[Label]]

    def transform(self, dataset: Dataset) -> Any:
        """Return a frame or, for a vectorizer, its only column."""
        for name, known in self.known_levels.items():
            labels = to_labels(dataset.schema.levels[name])
            known_set = set(known)
            unseen_codes = [code for code, label in enumerate(labels) if label not in known_set]
            is_unseen = np.isin(dataset.get_encoded_column(name).codes, unseen_codes)
            if is_unseen.any():
                dataset = dataset.assign_level(name, is_unseen, known[0])
        frame = dataset.to_frame().astype(dict.fromkeys(self.float_columns, float))
        return frame.iloc[:, 0] if self.is_documents else frame


@dataclass(frozen=True, eq=False)
class EstimatorPredictor(Predictor, tag="EstimatorPredictor"):
    """A fitted classifier, and the conversion of rows to its input."""

    input_format: MatrixInput | FrameInput
    fitted: FittedEstimator
    is_builtin = False

    def predict(self, rows: Dataset) -> ModelOutput:
        """Return the output for the positive class."""
        return self.fitted.predict(self.input_format.transform(rows))

    def get_estimator(self) -> SklearnObject:
        """Return the fitted estimator."""
        return self.fitted.estimator

    def get_threshold(self) -> ModelOutput | None:
        """Return the estimator's own decision threshold, if it has one."""
        return self.fitted.get_threshold()

    def describe_unseen_levels(self) -> str:
        """Say how a level that the training rows lack is predicted."""
        if isinstance(self.input_format, MatrixInput):
            return super().describe_unseen_levels()
        if names := self.input_format.known_levels:
            return f"{super().describe_unseen_levels()} in {format_values(names)}"
        return "passed to the learner"


@dataclass(frozen=True)
class EstimatorLearner(Learner):
    """A classifier that gets the design matrix."""

    estimator: SklearnObject

    @property
    def name(self) -> str:
        """The class name of the final step."""
        _, final = get_final_step(self.estimator)
        return type(final).__name__

    def format_parameters(self) -> str:
        """Return the estimator's repr, on one line."""
        return " ".join(repr(self.estimator).split())

    @cached_property
    def has_inner_splits(self) -> bool:
        """Whether any part cross-validates."""
        return inner_cv.has_inner_splits(self.estimator)

    @cached_property
    def supports_weights(self) -> bool:
        """Whether `sample_weight` can reach every classifier in it."""
        return estimator_fitting.supports_weights(self.estimator)

    def fit(self, fold: FoldData) -> EstimatorPredictor:
        """Fit a seeded clone to `fold.train`."""
        listed_terms = find_listed_names(self.estimator).intersection(fold.design.column_terms)
        dense_input = MatrixInput(fold.encoder, frozenset(listed_terms))
        if listed_terms or not fold.encoder.is_sparse:
            return self._fit_matrix(fold, dense_input)
        try:  # only a fit shows whether it takes sparse input
            predictor = self._fit_matrix(fold, replace(dense_input, is_sparse=True))
            if fold.passes_missing:  # scikit-learn's forests take them only in dense input
                predictor.fitted.predict(csr_matrix([[np.nan] * fold.design.column_count]))
        except Exception:  # each library has its own error types
            return self._fit_matrix(fold, dense_input)
        return predictor

    def _fit_matrix(self, fold: FoldData, input_format: MatrixInput) -> EstimatorPredictor:
        estimator = clone_with_seed(self.estimator, fold.seed)
        X = input_format.transform(fold.train)
        return EstimatorPredictor(input_format, _fit_clone(estimator, X, fold))

    def supports_missing(self, trial: FoldData) -> bool:
        """Try a fit, because the tags of a pipeline don't tell."""
        try:
            return bool(np.isfinite(self.fit(trial).predict(trial.train).values).all())
        except Exception:  # each library has its own error types
            return False


@dataclass(frozen=True)
class PipelineLearner(EstimatorLearner):
    """A pipeline that selects and encodes columns itself."""

    needs_design = False

    def fit(self, fold: FoldData) -> EstimatorPredictor:
        """Fit a seeded clone to `fold.train`."""
        train = fold.train
        schema = train.schema
        estimator = clone_with_seed(self.estimator, fold.seed)
        frame = train.to_frame()
        # Noise or a missing value makes an integer a float, which mustn't change the selection.
        dtypes = {schema.column_labels[name]: dtype for name, dtype in schema.dtypes.items()}
        resolve_column_selectors(estimator, frame[:0], dtypes)
        float_columns = tuple(
            label
            for label, dtype in dtypes.items()
            if frame[label].dtype.kind == "f" and np.dtype(dtype).kind != "f"
        )
        input_format = FrameInput(float_columns, requires_documents(estimator), {})
        X = frame.iloc[:, 0] if input_format.is_documents else frame
        predictor = EstimatorPredictor(input_format, _fit_clone(estimator, X, fold))
        if _accepts_unseen_levels(predictor, train, list(schema.levels)):
            return predictor
        time_columns = schema.list_time_columns()
        known_levels = {
            name: _list_training_levels(train, name)
            for name in schema.levels
            if name not in time_columns
            if not _accepts_unseen_levels(predictor, train, [name])
        }
        return replace(predictor, input_format=replace(input_format, known_levels=known_levels))


def wrap_estimator(estimator: SklearnObject, formula: Formula) -> Learner:
    """Return the learner for `estimator`, and raise if it can't be given the terms of `formula`."""
    clone_with_seed(estimator, None)  # rejects a fitted estimator before any work is done
    if not requires_frame(estimator):
        return EstimatorLearner(estimator)
    computed = [term for term in formula.terms if len(term) > 1 or not _is_plain_column(term[0])]
    if computed:
        labels = (":".join(node.label for node in term) for term in computed)
        raise ValueError(
            "A pipeline that selects or encodes columns gets the plain columns, so it would miss "
            f"{format_values(labels)}. Compute those terms in the pipeline, or as columns."
        )
    if requires_documents(estimator) and len(formula.predictors) != 1:
        raise ValueError(
            "A pipeline that starts with a vectorizer takes one column of text, but the formula "
            f"has {format_values(formula.predictors)}. Select the column with a ColumnTransformer."
        )
    return PipelineLearner(estimator)


def _fit_clone(estimator: SklearnObject, X: Any, fold: FoldData) -> FittedEstimator:
    train = fold.train
    recode_class_parameters(estimator, to_labels(train.schema.labels))
    splitter = inner_cv.InnerSplitter(
        train.y, train.groups, train.source_indices, fold.source_count
    )
    return estimator_fitting.fit_estimator(estimator, X, train.y, train.weights, splitter)


def _accepts_unseen_levels(predictor: Predictor, train: Dataset, names: list[str]) -> bool:
    """Predict one row that has an unseen level in each of the columns `names`."""
    if not names:
        return True
    row = train.take(np.zeros(1, np.intp))
    for name in names:
        row = row.assign_level(name, np.ones(1, bool), _UNSEEN_LEVEL)
    try:
        with warnings.catch_warnings(action="ignore"):  # an encoder may warn of the level
            return bool(np.isfinite(predictor.predict(row).values).all())
    except Exception:  # each library has its own error types
        return False


def _list_training_levels(train: Dataset, name: str) -> list[Label]:
    encoded = train.get_encoded_column(name)
    present = to_labels(encoded.levels.take(np.unique(encoded.codes[encoded.codes >= 0])))
    return list(dict.fromkeys([find_mode(encoded), *present]))


def _is_plain_column(node: SyntaxNode) -> bool:
    is_wrapped = get_factor_column(node) is not None and len(node.args) == 1
    return (node.args[0] if is_wrapped else node).kind == "name"
