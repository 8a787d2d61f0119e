"""The structure of scikit-learn objects: their parts, seeds, class labels and input types.

Importing this module imports scikit-learn, so other packages import it on first use.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rose_py._utils.checks import format_values, import_optional
from rose_py._utils.typing import Label, SklearnObject

if not TYPE_CHECKING:
    import_optional("sklearn", "sklearn")

from sklearn.base import TransformerMixin, clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.model_selection._search import BaseSearchCV
from sklearn.preprocessing import FunctionTransformer, TargetEncoder
from sklearn.utils import get_tags

# The parameters whose values, or keys, are class labels. Estimators are given 0 and 1 instead.
_CLASS_VALUED_PARAMETERS = (
    "class_weight",
    "class_weights",
    "sampling_strategy",
    "pos_label",
    "constant",
    "labels",
)


def get_parameters(part: SklearnObject) -> dict[str, Any]:
    """Return an estimator's own parameters, or the mutable dict of a grid, scorer or partial."""
    if isinstance(part, dict):
        return part
    if isinstance(part, partial):
        return part.keywords
    if hasattr(part, "get_params") and not isinstance(part, type):
        return part.get_params(deep=False)
    # make_scorer has no public accessor for its keyword arguments.
    return getattr(part, "_kwargs", {}) if callable(part) else {}


def get_children(part: SklearnObject) -> list[SklearnObject]:
    """Return the items of a list, or the parameter values of anything else."""
    return list(part if isinstance(part, list | tuple) else get_parameters(part).values())


def iter_subestimators(root: SklearnObject) -> Iterator[SklearnObject]:
    """Yield `root` and all that is nested in it: steps, splitters, scorers, grids and values."""
    yield root
    for child in get_children(root):
        yield from iter_subestimators(child)


def is_estimator(part: SklearnObject) -> bool:
    """Return whether `part` is an instance with a `fit` method."""
    return hasattr(part, "fit") and not isinstance(part, type)


def is_search(subestimator: SklearnObject) -> bool:
    """Return whether `subestimator` is a search over parameters."""
    return isinstance(subestimator, BaseSearchCV)


def clone_with_seed(original: SklearnObject, seed: int | None) -> SklearnObject:
    """Clone an estimator, sampler or splitter, and seed every part that has no seed.

    A part that survives cloning is already fitted. It is never modified, and it is an error if it
    predicts, because it may have seen the rows that it is tested on.
    """
    try:
        copy = clone(original, safe=False)
    except RuntimeError:  # CatBoost copies its list parameters, which clone rejects
        copy = deepcopy(original)
    original_ids = {id(part) for part in iter_subestimators(original)}
    for part in iter_subestimators(copy):
        if id(part) not in original_ids:
            if getattr(part, "random_state", 0) is None and seed is not None:
                part.random_state = seed
        elif is_estimator(part) and hasattr(part, "predict"):
            raise ValueError(
                f"The estimator is or contains a {type(part).__name__}, which is already fitted "
                "and may have seen the test rows. Pass an unfitted estimator, or score this one's "
                "predictions for new rows with roc_accuracy."
            )
    return copy


def recode_class_parameters(estimator: SklearnObject, labels: list[Label]) -> None:
    """Rewrite parameters that name `labels`, in place, for a response coded as 0 and 1."""
    for part in list(iter_subestimators(estimator)):
        parameters = get_parameters(part)
        for name, value in list(parameters.items()):
            if str(name).rpartition("__")[2] not in _CLASS_VALUED_PARAMETERS or value is None:
                continue
            recoded = _recode_value(value, labels)
            if is_estimator(part):
                part.set_params(**{name: recoded})
            else:
                parameters[name] = recoded


def _recode_value(value: object, labels: list[Label]) -> object:
    if isinstance(value, list | tuple):  # labels, or the candidates of a grid
        return type(value)(_recode_value(item, labels) for item in value)
    if isinstance(value, dict):
        return dict(zip(_recode_labels(list(value), labels, value), value.values(), strict=True))
    if isinstance(value, str | Integral | np.bool_) and value in labels:
        return _recode_labels([value], labels, value)[0]
    return value


def _recode_labels(keys: list[Any], labels: list[Label], value: object) -> list[Any]:
    are_labels = set(keys) <= set(labels)
    are_codes = set(keys) <= {0, 1}
    codes = [labels.index(key) for key in keys if key in labels]
    if are_labels and (not are_codes or set(labels) == {0, 1} or codes == keys):
        return codes
    if are_codes and not are_labels:
        return keys
    raise ValueError(
        f"The classes that {value!r} refers to are ambiguous: the labels are "
        f"{format_values(labels)}, and estimators get them as 0 and 1. Give a key for each label, "
        "or recode the response."
    )


def get_final_step(estimator: SklearnObject) -> tuple[str, SklearnObject]:
    """Return the parameter prefix of a pipeline's final estimator, and that estimator."""
    prefix = ""
    while hasattr(estimator, "steps"):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def accepts_strings(part: SklearnObject) -> bool:
    """Return whether the tags of `part` allow text as input."""
    return hasattr(part, "__sklearn_tags__") and get_tags(part).input_tags.string


def requires_frame(estimator: SklearnObject) -> bool:
    """Return whether any step selects or encodes columns itself, and so needs the plain ones."""
    transformers = (
        part
        for part in iter_subestimators(estimator)
        if hasattr(part, "fit_transform") and hasattr(part, "transform")
        if part is not estimator and not hasattr(part, "steps")
    )
    return not all(map(_is_numeric_transformer, transformers))


def _is_numeric_transformer(transformer: SklearnObject) -> bool:
    """Return whether `transformer` derives from one of scikit-learn's that take only numbers."""
    if isinstance(transformer, ColumnTransformer | FunctionTransformer | TargetEncoder):
        return False
    is_derived = any(
        base.__module__.startswith("sklearn.") and "transform" in vars(base)
        for base in type(transformer).__mro__
        if base is not TransformerMixin
    )
    if not is_derived:
        return False
    tags = get_tags(transformer).input_tags
    return tags.two_d_array and not (tags.categorical or tags.string)


def requires_documents(estimator: SklearnObject) -> bool:
    """Return whether the first step takes one column of text, as a vectorizer does."""
    first = _get_first_step(estimator)
    return accepts_strings(first) and not get_tags(first).input_tags.two_d_array


def resolve_column_selectors(
    estimator: SklearnObject, frame: pd.DataFrame, dtypes: Mapping[Label, str]
) -> None:
    """Replace the first step's selectors, in place, by the columns that they select in `dtypes`."""
    transformers = getattr(_get_first_step(estimator), "transformers", [])
    for index, (name, step, selector) in enumerate(transformers):
        if isinstance(selector, make_column_selector):
            transformers[index] = name, step, selector(frame.astype(dtypes))


def _get_first_step(estimator: SklearnObject) -> SklearnObject:
    while True:
        if hasattr(estimator, "steps"):
            _, estimator = estimator.steps[0]
        elif (inner := get_parameters(estimator).get("estimator")) is not None:
            estimator = inner
        else:
            return estimator


def find_listed_names(estimator: SklearnObject) -> set[str]:
    """Return the strings that any parameter lists, or uses as keys. They may name columns."""
    names: set[str] = set()
    for part in iter_subestimators(estimator):
        if isinstance(part, list | tuple | set | dict | np.ndarray | pd.Index):
            is_named_step = any(map(is_estimator, part))
            names.update(item for item in part if isinstance(item, str) and not is_named_step)
    return names
