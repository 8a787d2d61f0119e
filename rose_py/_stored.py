"""The registry of serializable types, and the two functions that pickles call.

A stored object is a format version, a tag and a dict of fields. It names no class, so classes and
attributes can be renamed and moved. Pickles import `restore` and `blank_estimator` from this
module by name, so those two must stay here.
"""

import importlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ClassVar, NoReturn, TypeAlias

FORMAT_VERSION = 3
TYPE_REGISTRY: dict[str, type["Serializable"]] = {}
# These types need an optional dependency, so they register only when their module is imported.
_OPTIONAL_MODULES = {
    "CrossCheck": "rose_py.r",
    "EstimatorPredictor": "rose_py._model.estimator_learner",
    "FittedEstimator": "rose_py._model.estimator_learner",
    "FrameInput": "rose_py._model.estimator_learner",
    "MatrixInput": "rose_py._model.estimator_learner",
    "LazySample": "rose_py.dask",
    "ROSESampler": "rose_py.sklearn",
    "ResampledClassifier": "rose_py.sklearn",
}

StoredFields: TypeAlias = dict[str, Any]


class Serializable:
    """A dataclass that is stored as a tag and its fields.

    A concrete subclass declares its `tag`, and `stored_names` maps each attribute to its name in
    stored files wherever the two differ. Neither a tag nor a stored name may change. A new field
    needs a default value, or an entry in `_FORMAT2_UPGRADES`.
    """

    _tag: ClassVar[str]
    _stored_names: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(
        cls, tag: str | None = None, stored_names: Mapping[str, str] | None = None
    ) -> None:
        cls._stored_names = {**cls._stored_names, **(stored_names or {})}
        if tag is not None:
            cls._tag = tag
            TYPE_REGISTRY.setdefault(tag, cls)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[int, str, StoredFields]]:
        return restore, (FORMAT_VERSION, self._tag, get_stored_fields(self))

    def __setstate__(self, state: object) -> NoReturn:
        raise ValueError(
            f"This {type(self).__name__} was pickled by rose_py 0.1. Open it with "
            "rose_py.load(path, allow_pickle=True)."
        )


def map_stored_names(stored_type: Any) -> dict[str, str]:
    """Map each stored field name of a `Serializable` type to its attribute."""
    attributes = [field.name for field in fields(stored_type)]
    return {stored_type._stored_names.get(name, name): name for name in attributes}


def get_stored_fields(instance: Serializable) -> StoredFields:
    """Return the field values of `instance`, keyed by their stored names."""
    names = map_stored_names(type(instance))
    return {stored_name: getattr(instance, name) for stored_name, name in names.items()}


def restore(version: int, tag: str, stored_fields: StoredFields) -> Any:
    """Rebuild an object from the fields that format `version` stored for `tag`."""
    check_format_version(version)
    if version < 3 and tag in _FORMAT2_UPGRADES:
        stored_fields = _FORMAT2_UPGRADES[tag](stored_fields)
    if tag in _OPTIONAL_MODULES:
        importlib.import_module(_OPTIONAL_MODULES[tag])
    stored_type = TYPE_REGISTRY[tag]
    names = map_stored_names(stored_type)
    return stored_type(**{names[name]: value for name, value in stored_fields.items()})


def blank_estimator(name: str) -> object:
    """Create an uninitialized scikit-learn estimator, whose state the pickle then sets."""
    package = importlib.import_module(_OPTIONAL_MODULES[name])
    return object.__new__(getattr(package, name))


def check_format_version(version: int) -> None:
    """Raise if `version` is that of a later release."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The file has format {version}, but this rose_py reads up to format "
            f"{FORMAT_VERSION}. Upgrade rose_py."
        )


def _upgrade_node(old: StoredFields) -> StoredFields:
    """Format 2 rounded ties and took logarithms differently from R."""
    if old["kind"] == "call" and old["value"] in ("log", "round") and len(old["args"]) == 2:
        return old | {"value": f"{old['value']} (format 2)"}
    return old


def _upgrade_case_control_fit(old: StoredFields) -> StoredFields:
    """Format 2 took a prevalence within 2% of the sample's to be a cohort's."""
    method = get_stored_fields(old["_method"])
    size = method["n_cases"] + method["n_controls"]
    is_cohort = math.isclose(old["prevalence"] or 0, method["n_cases"] / size, rel_tol=0.02)
    new = {"_cohort_size": size if is_cohort and not method["n_groups"] else None}
    if old["_withheld"]:  # it held the whole message
        duplicates = re.search(r"look over-sampled \((.*?)\)", old["_withheld"])
        new["_withheld"] = duplicates[1] if duplicates else "resampled"
    return old | new


def _upgrade_comparison(old: StoredFields) -> StoredFields:
    """Format 2 averaged every metric over equally weighted folds."""
    results = old["results"]
    metrics = results.drop(columns=["repeat", "fold", "error"])
    means = metrics.groupby(["learner", "remedy"], sort=False).mean()
    estimates = means.loc[results["learner"].unique()]
    return old | {"_estimates": estimates, "_fold_metrics": results.assign(weight=1.0)}


_FORMAT2_UPGRADES: dict[str, Callable[[StoredFields], StoredFields]] = {
    "CaseControlFit": _upgrade_case_control_fit,
    "Comparison": _upgrade_comparison,
    "Node": _upgrade_node,
    "CrossValidation": lambda old: (
        old | {"_is_time_ordered": "in time order" in old["_design"]["folds"]}
    ),
    "RocAccuracy": lambda old: old | {"_is_format2": True},
    "Scorer": lambda old: old | {"is_format2": True},
}
