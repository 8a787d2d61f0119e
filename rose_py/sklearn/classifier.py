"""`ResampledClassifier`, and the alignment of its fit arguments through folds and samples."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, assert_all_finite, check_array, get_tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from rose_py._data.dataset import compute_prevalence
from rose_py._data.frames import RowValues, is_frame, take_array_like_rows
from rose_py._data.splitters import MIN_MINORITY_COUNT, count_minority_groups
from rose_py._model.calibration import Calibration, FitSteps
from rose_py._model.estimator_adapter import (
    clone_with_seed,
    recode_class_parameters,
    requires_frame,
)
from rose_py._model.estimator_fitting import FittedEstimator, fit_estimator
from rose_py._model.inner_cv import InnerSplitter, has_inner_splits
from rose_py._model.sampler_adapter import find_source_indices
from rose_py._utils.checks import check_choice, check_integer, format_values
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray, SklearnObject, Vector
from rose_py.sklearn.base import VersionedEstimator
from rose_py.sklearn.sampler import (
    Matrix,
    ROSESampler,
    as_matrix,
    find_text_columns,
    record_features,
    reorder_columns,
)

# A validation set may have as many rows as the training set, but must not be resampled with it.
_VALIDATION_PARAMETER = re.compile(r"(^|_)eval_|_val$|_eval_set$")


@dataclass(frozen=True)
class FitArguments:
    """X, a mask of the second of the `classes`, and the other arguments of `fit`."""

    X: Matrix
    y: BoolArray
    classes: np.ndarray
    sample_weight: FloatArray | None
    groups: IndexArray | None
    fit_params: dict[str, Any]
    source_indices: IndexArray  # the row of the original X that each row came from
    source_count: int
    time = None

    @classmethod
    def from_arguments(
        cls,
        X: Matrix,
        y: Vector,
        sample_weight: Vector | None,
        groups: Vector | None,
        fit_params: dict[str, Any],
    ) -> FitArguments:
        """Validate the arguments, and drop the rows of weight 0."""
        if y is None:
            raise ValueError("This classifier requires y to be passed, but the target y is None.")
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        target_type = type_of_target(labels, "y", raise_unknown=True)
        if target_type != "binary":
            raise ValueError(f"Only binary classification is supported, but y is {target_type}.")
        row_count = X.shape[0]
        if len(labels) != row_count:
            raise ValueError(f"X has {row_count:,} rows, but y has {len(labels):,}.")
        weight_values = RowValues.from_vector("sample_weight", sample_weight, row_count)
        weights = weight_values.as_weights(slice(None))
        if weights is not None and not weights.any():
            raise ValueError("Every sample_weight is zero. At least one must be positive.")
        classes = np.unique(labels if weights is None else labels[weights > 0])
        arguments = cls(
            X=X,
            y=labels == classes[-1],
            classes=classes,
            sample_weight=weights,
            groups=RowValues.from_vector("groups", groups, row_count).as_groups(slice(None)),
            fit_params={
                name: _encode_validation_labels(name, value, classes[-1])
                for name, value in fit_params.items()
            },
            source_indices=np.arange(row_count),
            source_count=row_count,
        )
        if weights is None or weights.all():
            return arguments
        return arguments.take(weights.nonzero()[0])

    @property
    def weights(self) -> FloatArray | None:
        """The sample weights, even if they are passed as `<step>__sample_weight`."""
        routed = [name for name in self._row_parameters if name.endswith("__sample_weight")]
        if self.sample_weight is None and routed:
            return np.asarray(self.fit_params[routed[-1]], dtype=float)
        return self.sample_weight

    def take(self, indices: IndexArray) -> FitArguments:
        """Select the rows at `indices`."""
        return replace(
            self._take_metadata(indices), X=take_array_like_rows(self.X, indices), y=self.y[indices]
        )

    def resample(self, sampler: SklearnObject, needs_sources: bool) -> FitArguments:
        """Draw a sample, in which each row has the weight, group and parameters of its source."""
        is_documents = len(self.X.shape) == 1
        labels = self.classes[self.y.astype(np.intp)]
        X, y = sampler.fit_resample(self.X[:, None] if is_documents else self.X, labels)
        X = X[:, 0] if is_documents else X
        y = np.asarray(y) == self.classes[-1]
        has_metadata = self.sample_weight is not None or self.groups is not None
        if not (needs_sources or has_metadata or self._row_parameters):
            return replace(self, X=X, y=y)
        indices = find_source_indices(sampler, self.X, self.y, X, y)
        return replace(self._take_metadata(indices), X=X, y=y)

    @property
    def _row_parameters(self) -> list[str]:
        """The names of the fit parameters that hold one value for each row."""
        return [
            name
            for name, value in self.fit_params.items()
            if isinstance(value, Sized) and not isinstance(value, str | tuple | dict)
            if len(value) == len(self.y) and not _VALIDATION_PARAMETER.search(name)
        ]

    def _take_metadata(self, indices: IndexArray) -> FitArguments:
        """Select rows of everything but X and y."""
        selected = {
            name: take_array_like_rows(self.fit_params[name], indices)
            for name in self._row_parameters
        }
        return replace(
            self,
            source_indices=self.source_indices[indices],
            sample_weight=None if self.sample_weight is None else self.sample_weight[indices],
            groups=None if self.groups is None else self.groups[indices],
            fit_params=self.fit_params | selected,
        )


def _encode_validation_labels(name: str, value: Any, positive: object) -> object:
    """Encode the response of a validation set as 0 and 1, like that of the training set."""

    def encode_labels(labels: Vector) -> IndexArray:
        return (np.asarray(labels) == positive).astype(np.intp)

    name = name.rpartition("__")[2]
    if name == "eval_set" and isinstance(value, list | tuple):
        if value and not isinstance(value[0], list | tuple):  # a single (X, y)
            return value[0], encode_labels(value[1])
        return [(X, encode_labels(y)) for X, y in value]
    if name in ("y_val", "eval_y") and value is not None:
        if isinstance(value, tuple):
            return tuple(map(encode_labels, value))
        return encode_labels(value)
    return value


class ResampledClassifier(ClassifierMixin, MetaEstimatorMixin, VersionedEstimator):
    """A classifier that is fitted on a sampler's output and calibrated to the population.

    Parameters
    ----------
    estimator : classifier
    sampler : object with `fit_resample`, optional
        By default ``ROSESampler(random_state=0)``, whose parameters can be set as ``sampler__p``
        and so on.
    calibration : {"sigmoid", "prior"}
        "sigmoid" refits the intercept and slope of the log-odds on out-of-fold predictions of real
        rows. "prior" only shifts the intercept, so it can't undo the slopes that a sampler's noise
        shrinks. It takes one fit if the mean prediction on the training rows is then near their
        prevalence, and otherwise estimates the shift from out-of-fold predictions.
    folds : int
        The number of folds for "sigmoid". They are fitted until 200 minority rows were held out.
    ensemble : bool
        Fit one estimator without each fold, to the minority rows and a random part of the majority
        rows, and average their calibrated probabilities. They run through joblib, so
        ``joblib.parallel_config(n_jobs=-1)`` fits them in parallel.

    Attributes
    ----------
    classes_ : ndarray
    estimator_ : classifier
        The estimator, fitted on a sample of all the rows, with `classes_` coded as 0 and 1.
    estimators_ : list of classifier
        In place of `estimator_`, if `ensemble` is true.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from rose_py.datasets import make_hacide
    >>> data = make_hacide(seed=1)
    >>> model = ResampledClassifier(LogisticRegression()).fit(data[["x1", "x2"]], data["cls"])
    >>> print(model.predict_proba(data[["x1", "x2"]])[:, 1].mean().round(2))
    0.02
    """

    def __init__(
        self,
        estimator: SklearnObject,
        sampler: SklearnObject = None,
        *,
        calibration: Literal["sigmoid", "prior"] = "sigmoid",
        folds: int = 5,
        ensemble: bool = False,
    ) -> None:
        self.estimator = estimator
        self.sampler = sampler
        self.calibration = calibration
        self.folds = folds
        self.ensemble = ensemble

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return the parameters, with those of the default sampler."""
        params = super().get_params(deep)
        if deep and self.sampler is None:
            defaults = ROSESampler(random_state=0).get_params()
            params |= {f"sampler__{name}": value for name, value in defaults.items()}
        return params

    def set_params(self, **params: object) -> Self:
        """Set parameters. Setting a `sampler__` parameter instantiates the default sampler."""
        sets_sampler = any(name.startswith("sampler__") for name in params)
        if sets_sampler and params.get("sampler", self.sampler) is None:
            params["sampler"] = ROSESampler(random_state=0)
        return super().set_params(**params)

    def fit(
        self,
        X: Matrix,
        y: Vector,
        sample_weight: Vector | None = None,
        groups: Vector | None = None,
        **fit_params: object,
    ) -> Self:
        """Resample, fit and calibrate.

        Parameters
        ----------
        X, y
            Any input that the estimator accepts. `y` must have two classes.
        sample_weight : array_like, optional
            A new row inherits the weight of its source.
        groups : array_like, optional
            Each row's group, so that the inner folds never split a group.
        **fit_params
            For the estimator's `fit`. Those with one value per row are resampled with the rows.
        """
        calibration = check_choice("calibration", self.calibration, ("sigmoid", "prior"))
        folds = check_integer("folds", self.folds, 2)
        if self.ensemble and calibration != "sigmoid":
            raise ValueError(f'ensemble=True needs calibration="sigmoid"; got {calibration!r}.')
        if calibration == "prior" and folds != 5:
            raise ValueError(f'folds={folds} can\'t be used with calibration="prior".')
        X = self._validate_input(X)
        record_features(self, X)
        train = FitArguments.from_arguments(X, y, sample_weight, groups, fit_params)
        self.classes_ = train.classes
        minority_count = 0
        if len(self.classes_) == 2:
            minority_count = count_minority_groups(train.y, train.groups)
        min_count = MIN_MINORITY_COUNT if calibration == "sigmoid" else 1
        if minority_count < min_count:
            raise ValueError(
                f"calibration={calibration!r} needs {min_count} or more rows (or groups) of each "
                f"of two classes, but y has {len(self.classes_)} class(es), the smallest with "
                f"{minority_count}."
            )
        sampler = self._resolve_sampler(X)

        def rebalance(rows: FitArguments) -> Iterator[FitArguments]:
            sample = rows.resample(clone(sampler, safe=False), has_inner_splits(self.estimator))
            if not count_minority_groups(sample.y, None):
                raise ValueError(f"sampler={sampler!r} drew rows of only one class.")
            yield sample

        steps = FitSteps(
            rebalance=rebalance,
            fit_learner=self._fit_estimator,
            prevalence=compute_prevalence(train.y, train.weights),
            seed=0,
            inner_fold_count=folds,
            get_features=lambda rows: rows.X,
        )
        for stale_attribute in "estimator_", "estimators_":  # from a fit with the other setting
            self.__dict__.pop(stale_attribute, None)
        if self.ensemble:
            self._ensemble = steps.fit_cross_fitted(train, "sigmoid")
            self.estimators_ = [member.get_estimator() for member in self._ensemble.predictors]
            return self
        method: Calibration = "sigmoid" if calibration == "sigmoid" else "intercept"
        self._ensemble = steps.fit(train, method, tries_prior=True)
        self.estimator_ = self._ensemble.predictors[0].get_estimator()
        return self

    def predict_proba(self, X: Matrix) -> FloatArray:
        """Return each class's probability in the population, in the order of `classes_`."""
        check_is_fitted(self)
        X = reorder_columns(self._validate_input(X), getattr(self, "feature_names_in_", None))
        _, output = self._ensemble.predict(X)
        probabilities = output.to_response()
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Matrix) -> np.ndarray:
        """Return the more probable class. That is seldom the minority, so consider a threshold."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _resolve_sampler(self, X: Matrix) -> SklearnObject:
        if self.sampler is None:
            # A pipeline that encodes text may treat digits, such as postcodes, as categories.
            carry = find_text_columns(X) if requires_frame(self.estimator) else ()
            return ROSESampler(carry=carry, random_state=0)
        if not hasattr(self.sampler, "fit_resample"):
            raise TypeError(
                f"sampler, the second argument, must have fit_resample; got {self.sampler}."
            )
        return self.sampler

    def _fit_estimator(self, sample: FitArguments) -> FittedEstimator:
        estimator = clone_with_seed(self.estimator, None)
        recode_class_parameters(estimator, sample.classes.tolist())
        splitter = InnerSplitter(
            sample.y, sample.groups, sample.source_indices, sample.source_count
        )
        try:
            fitted = fit_estimator(
                estimator, sample.X, sample.y, sample.sample_weight, splitter, sample.fit_params
            )
        except ValueError as error:
            if requires_frame(estimator) or not (names := find_text_columns(sample.X)):
                raise
            raise ValueError(
                f"{type(estimator).__name__} failed on X, which has text or categories in "
                f"{format_values(names)}. Encode them in a pipeline, or use rose_py.fit_model. "
                f"({error})"
            ) from error
        if self.calibration == "prior" and fitted.scale in ("margin", "score"):
            raise ValueError(
                'calibration="prior" needs predict_proba to return probabilities, but '
                f"{type(estimator).__name__} returns a {fitted.scale}. "
                'Use calibration="sigmoid".'
            )
        return fitted

    def _validate_input(self, X: Matrix) -> Matrix:
        """Check X's shape, and leave its values to the sampler and the estimator."""
        if is_frame(X):
            return X
        supports_text = requires_frame(self.estimator)
        if supports_text and np.asarray(X).ndim == 1:
            return np.asarray(X, dtype=object)  # documents, for a pipeline that starts from text
        dtype = None if supports_text else "numeric"
        return check_array(as_matrix(X), accept_sparse="csr", dtype=dtype, ensure_all_finite=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        estimator_input_tags = get_tags(self.estimator).input_tags
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = estimator_input_tags.allow_nan
        tags.input_tags.sparse = estimator_input_tags.sparse
        return tags
