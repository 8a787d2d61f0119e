"""Fit a scikit-learn classifier with weights and groups, and read its output."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import config_context
from sklearn.metrics import check_scoring
from sklearn.model_selection import (
    FixedThresholdClassifier,
    TunedThresholdClassifierCV,
)
from sklearn.utils.validation import has_fit_parameter

from rose_py._data.frames import take_array_like_rows
from rose_py._data.scores import are_probabilities
from rose_py._model.estimator_adapter import (
    get_children,
    get_final_step,
    is_estimator,
    is_search,
    iter_subestimators,
)
from rose_py._model.inner_cv import InnerSplitter
from rose_py._sampling.rank_kernel import sample_systematic
from rose_py._utils.typing import (
    BoolArray,
    FloatArray,
    SklearnObject,
)
from rose_py.learners.base import ModelOutput, Predictor, ResponseScale

_TRIAL_ROWS = 50  # of each class
_THRESHOLD_CLASSIFIERS = FixedThresholdClassifier, TunedThresholdClassifierCV


@dataclass(frozen=True, eq=False)
class FittedEstimator(Predictor, tag="FittedEstimator"):
    """A fitted classifier, the `method` that gives its output, and that output's `scale`."""

    estimator: SklearnObject
    method: str
    scale: ResponseScale
    positive_column: int = 1
    is_builtin = False

    @classmethod
    def from_predictions(cls, estimator: SklearnObject, X: Any) -> "FittedEstimator":
        """Choose the method and the scale from the predictions for a few rows, `X`."""
        column = 0 if list(getattr(estimator, "classes_", ())) == [1, 0] else 1
        has_decision_function = hasattr(estimator, "decision_function")
        final = _get_fitted_final_step(estimator)
        method = final.response_method if isinstance(final, _THRESHOLD_CLASSIFIERS) else None
        if not hasattr(estimator, "predict_proba") and not has_decision_function:
            return cls(estimator, "predict", "score")
        decision_predictor = cls(estimator, "decision_function", "margin")
        if not hasattr(estimator, "predict_proba"):
            return decision_predictor
        probabilities = cls(estimator, "predict_proba", "probability", column)
        p = probabilities.predict(X).values
        if not (are_probabilities(p) or np.isnan(p).any()):  # raw scores of a custom objective
            return cls(estimator, "predict_proba", "log-odds", column)
        if has_decision_function:
            # Probabilities saturate, so the decision function is the better source of log-odds.
            decisions = decision_predictor.predict(X).values
            is_saturated = method is None and len(np.unique(p)) < len(np.unique(decisions)) / 2
            if is_saturated or np.allclose(expit(decisions), p, rtol=0, atol=1e-6):
                return cls(estimator, "decision_function", "log-odds")
        return decision_predictor if method == "decision_function" else probabilities

    def predict(self, rows: Any) -> ModelOutput:
        """Return the output for the positive class."""
        output = np.asarray(getattr(self.estimator, self.method)(rows))
        values = output[:, self.positive_column] if output.ndim == 2 else output
        preserves_dtype = self.scale == "probability" and output.dtype.kind == "f"
        dtype = output.dtype.name if preserves_dtype else "float64"
        return ModelOutput(values.astype(float), self.scale, dtype)

    def get_estimator(self) -> SklearnObject:
        """Return the fitted estimator."""
        return self.estimator

    def get_threshold(self) -> ModelOutput | None:
        """Return the threshold of scikit-learn's threshold classifiers."""
        final = _get_fitted_final_step(self.estimator)
        if not isinstance(final, _THRESHOLD_CLASSIFIERS):
            return None
        is_tuned = isinstance(final, TunedThresholdClassifierCV)
        threshold = final.best_threshold_ if is_tuned else final.threshold
        if getattr(final, "pos_label", None) == 0:
            raise ValueError(
                f"The pos_label of this {type(final).__name__} is not the positive class. Leave it "
                "out, or pass that class as positive=."
            )
        is_margin = final.response_method == "decision_function" or self.scale == "margin"
        if threshold == "auto":
            threshold = 0.0 if is_margin else 0.5
        return ModelOutput(np.array([float(threshold)]), self.scale if is_margin else "probability")


def fit_estimator(
    estimator: SklearnObject,
    X: Any,
    y: BoolArray,
    weights: FloatArray | None,
    splitter: InnerSplitter,
    fit_params: Mapping[str, object] | None = None,
) -> FittedEstimator:
    """Fit `estimator`, a clone that may be modified, to a response of 0 and 1."""
    metadata = splitter.set_inner_cv(estimator)
    if weights is not None:
        _prepare_for_weights(estimator, y, weights)
        metadata["sample_weight"] = weights
    prefixes = {name: _find_prefix(estimator, name) for name in metadata}
    uses_routing = None in prefixes.values()
    if uses_routing:
        arguments = metadata
    else:
        arguments = {f"{prefixes[name]}{name}": value for name, value in metadata.items()}
    arguments |= fit_params or {}
    # A user's own routing setting would make every step ask for our arguments.
    with config_context(enable_metadata_routing=uses_routing if arguments else None):
        if uses_routing:
            _request_metadata(estimator, list(metadata))
        estimator.fit(X, y.astype(int), **arguments)
    _check_search_scores(estimator)
    classes = [
        sample_systematic(np.flatnonzero(y == label), _TRIAL_ROWS) for label in (False, True)
    ]
    return FittedEstimator.from_predictions(
        estimator, take_array_like_rows(X, np.concatenate(classes))
    )


def supports_weights(estimator: SklearnObject) -> bool:
    """Return whether `sample_weight` can be routed to every classifier in `estimator`."""
    if any(hasattr(step, "fit_resample") for _, step in getattr(estimator, "steps", [])):
        return False
    _, final = get_final_step(estimator)
    if has_fit_parameter(final, "sample_weight"):
        return True
    classifiers = _find_nested_classifiers(final)
    return bool(classifiers) and all(map(supports_weights, classifiers))


def _find_nested_classifiers(parent: SklearnObject) -> list[SklearnObject]:
    """Return the outermost estimators within `parent` that predict."""
    classifiers = []
    for child in get_children(parent):
        if is_estimator(child) and hasattr(get_final_step(child)[1], "fit"):
            classifiers += [] if _is_transformer(child) else [child]
        else:
            classifiers += _find_nested_classifiers(child)
    return classifiers


def _is_transformer(estimator: SklearnObject) -> bool:
    _, final = get_final_step(estimator)
    is_wrapper = isinstance(final, _THRESHOLD_CLASSIFIERS)
    return not (hasattr(type(final), "predict") or is_wrapper)


def _find_prefix(estimator: SklearnObject, name: str) -> str | None:
    """Return the prefix that takes the fit argument `name` to its consumer, if one does.

    Prefixes work with any estimator at the end of a pipeline or search. Metadata routing also
    reaches into other meta-estimators, but only works with estimators that implement it.
    """
    prefix, final = get_final_step(estimator)
    if is_search(final):
        inner_prefix = _find_prefix(final.estimator, name)
        is_consumed_by_search = name == "groups" and inner_prefix == ""
        return None if inner_prefix is None or is_consumed_by_search else prefix + inner_prefix
    if isinstance(final, _THRESHOLD_CLASSIFIERS):
        return None
    if has_fit_parameter(final, "groups"):
        return prefix  # a ResampledClassifier, which passes weights on itself
    nested = _find_nested_classifiers(final)
    is_direct = name != "groups" and all(
        _find_prefix(subestimator, name) == "" for subestimator in nested
    )
    return prefix if is_direct else None


def _request_metadata(estimator: SklearnObject, names: list[str]) -> None:
    """Route `names` to the classifiers and scorers that take them, and to no transformer."""
    for subestimator in filter(is_estimator, list(iter_subestimators(estimator))):
        for method in "fit", "score":
            set_request = getattr(subestimator, f"set_{method}_request", None)
            accepted = inspect.signature(set_request).parameters if set_request else {}
            accepted_names = [name for name in names if name in accepted]
            if set_request and accepted_names:
                set_request(**dict.fromkeys(accepted_names, not _is_transformer(subestimator)))
        if "sample_weight" in names and isinstance(getattr(subestimator, "scoring", None), str):
            subestimator.scoring = check_scoring(subestimator, subestimator.scoring)
        scorer = getattr(subestimator, "scoring", None)
        if "sample_weight" in names and hasattr(scorer, "set_score_request"):
            subestimator.scoring = scorer.set_score_request(sample_weight=True)  # type: ignore[union-attr]


def _prepare_for_weights(estimator: SklearnObject, y: BoolArray, weights: FloatArray) -> None:
    """Weight a search's scorer, and compute class_weight="balanced" from the weighted totals."""
    _, final = get_final_step(estimator)
    class_totals = np.bincount(y, weights)
    if is_search(final):
        _prepare_for_weights(final.estimator, y, weights)
        if _find_prefix(final.estimator, "sample_weight"):  # a scorer gets no prefixed argument
            scorer = check_scoring(final.estimator, final.scoring)
            final.scoring = _ClassWeightedScorer(scorer, class_totals / np.bincount(y))
    elif str(getattr(final, "class_weight", "")).startswith("balanced"):
        # Some libraries balance the row counts, and others the weights.
        final.set_params(class_weight=dict(enumerate(class_totals.mean() / class_totals)))


@dataclass(frozen=True)
class _ClassWeightedScorer:
    scorer: Callable[..., object]
    class_weights: FloatArray

    def __call__(self, estimator: SklearnObject, X: object, y: np.ndarray) -> object:
        parameters = inspect.signature(self.scorer).parameters.values()
        if any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in parameters):
            return self.scorer(estimator, X, y, sample_weight=self.class_weights[y])
        return self.scorer(estimator, X, y)


def _check_search_scores(estimator: SklearnObject) -> None:
    """Raise if a search had no finite score, in which case it picks its first candidate."""
    for subestimator in filter(is_search, iter_subestimators(estimator)):
        if np.isnan(getattr(subestimator, "best_score_", 0)):
            raise ValueError(
                f"{type(subestimator).__name__} has no finite score with "
                f"scoring={subestimator.scoring!r}. Its "
                'response is coded as 0 and 1; pass error_score="raise" to see the cause.'
            )


def _get_fitted_final_step(estimator: SklearnObject) -> SklearnObject:
    _, final = get_final_step(estimator)
    return _get_fitted_final_step(final.best_estimator_) if is_search(final) else final
