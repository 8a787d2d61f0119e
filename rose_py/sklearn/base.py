"""The base class of both estimators, and the upgrade of their old pickles."""

from typing import Any

from sklearn.base import BaseEstimator

from rose_py._model.calibration import CalibratedEnsemble, Sigmoid
from rose_py._model.estimator_fitting import FittedEstimator
from rose_py._stored import FORMAT_VERSION, blank_estimator, check_format_version


class VersionedEstimator(BaseEstimator):
    """An estimator whose pickle records its format version."""

    def __reduce__(self) -> tuple[object, tuple[str], dict[str, object]]:
        """Pickle the class by its public name, which is stable across releases."""
        if not type(self).__module__.startswith("rose_py."):
            return super().__reduce__()
        return blank_estimator, (type(self).__name__,), self.__getstate__()

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_format": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format", 1)
        check_format_version(version)
        if version == 1:
            state = _upgrade_format1(state)
        if version <= 2 and "calibration" in state:
            state["ensemble"] = False
        if version <= 2 and "_offset" in state:
            state = _upgrade_format2_classifier(state)
        super().__setstate__(state)


def _upgrade_format2_classifier(state: dict[str, Any]) -> dict[str, Any]:
    estimator = state["estimator_"]
    fitted = FittedEstimator(estimator, "predict", "score")
    if hasattr(estimator, "predict_proba"):
        returns_log_odds = str(getattr(estimator, "objective", "")).endswith("logitraw")
        fitted = FittedEstimator(
            estimator, "predict_proba", "log-odds" if returns_log_odds else "probability"
        )
    elif hasattr(estimator, "decision_function"):
        fitted = FittedEstimator(estimator, "decision_function", "margin")
    sigmoid = state.pop("_sigmoid")
    if sigmoid is not None:
        intercept, slope, max_abs_log_odds = sigmoid
        sigmoid = Sigmoid(intercept, slope, max_abs_log_odds, fitted.method == "predict_proba")
    state["_ensemble"] = CalibratedEnsemble((fitted,), (state.pop("_offset"),), sigmoid)
    return state


def _upgrade_format1(state: dict[str, Any]) -> dict[str, object]:
    if "calibration" not in state:
        return state | {"kernel": "normal"}
    state["folds"] = 5
    if (model := state.pop("model_", None)) is not None:
        state["_sigmoid"] = None
        if hasattr(model, "calibrated_classifiers_"):
            [calibrated] = model.calibrated_classifiers_
            model = calibrated.estimator
            [sigmoid] = calibrated.calibrators
            state["_sigmoid"] = -float(sigmoid.b_), -float(sigmoid.a_), float(model.reach_)
        state["_offset"] = model.offset_
    return state
