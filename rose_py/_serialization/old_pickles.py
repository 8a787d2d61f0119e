"""The upgrade of pickles that name classes: format 1, and the graphs of Dask samples.

Each upgrade maps the attributes of an old object to the stored fields of format 2. String keys in
this module are names in stored files, and must not follow a rename.
"""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from math import prod
from typing import Any, BinaryIO

import numpy as np
from joblib import numpy_pickle

from rose_py._data.frames import get_resampling_method, read_columns
from rose_py._formula.syntax import SyntaxNode
from rose_py._formula.terms import make_column_node, resolve_names
from rose_py._sampling.resampler import Resampler
from rose_py._stored import StoredFields, restore


def load_pickle(file: BinaryIO) -> Any:
    """Read a pickle or joblib file, and upgrade each old object in it."""
    # joblib.load has no parameter for the unpickler, so its two steps are called here.
    with numpy_pickle._validate_fileobject_and_memmap(file, "") as (decompressed, _):
        return _Unpickler("", decompressed, ensure_native_byte_order=True).load()


class _Unpickler(numpy_pickle.NumpyUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Substitute the classes of version 0.1."""
        if not module.startswith("rose_py."):
            return super().find_class(module, name)
        path = f"{module}.{name}".removeprefix("rose_py.")
        if path in _UPGRADES:
            return _make_upgrading_class(_UPGRADES[path])
        if path in _MOVED:
            new_module, _, new_name = f"rose_py.{_MOVED[path]}".rpartition(".")
            target = super().find_class(new_module, new_name)
            if not is_dataclass(target):
                return target
            return _make_upgrading_class(partial(_rename_attributes, target))
        return _SUBSTITUTES.get(path) or super().find_class(module, name)


class _OldObject(dict[str, Any]):
    """The attributes of an old object, which the upgrade of its container reads."""

    def __setstate__(self, state: StoredFields) -> None:
        self.update(state)


class _OldTuple(tuple[Any, ...]):
    """The values of an old named tuple."""

    def __new__(cls, *values: object) -> "_OldTuple":
        return super().__new__(cls, values)


def _make_upgrading_class(upgrade: Callable[[StoredFields], object]) -> type:
    """Make a class whose instances become their upgrade in place, so references stay valid."""

    def set_state(self: object, state: StoredFields) -> None:
        upgraded = upgrade(state)
        vars(self).update(vars(upgraded))
        self.__class__ = type(upgraded)

    return type("Upgrading", (), {"__setstate__": set_state})


def _rename_attributes(new_type: Any, old: StoredFields) -> object:
    return new_type(**{_RENAMED_ATTRIBUTES.get(name, name): value for name, value in old.items()})


def _build(tag: str, stored_fields: StoredFields) -> Any:
    return restore(2, tag, stored_fields)


def _select(old: StoredFields, *names: str) -> StoredFields:
    return {name: old[name] for name in names}


def _upgrade_outcome(old: StoredFields) -> object:
    counts = {"positives": int(old["y"].sum()), "rows": len(old["y"])}
    return _build("Outcome", _select(old, "positive", "negative") | counts)


def _upgrade_node(old: StoredFields) -> object:
    value = old["value"].removeprefix("np.") if old["kind"] == "call" else old["value"]
    return _build("Node", _select(old, "kind", "args", "operators", "label") | {"value": value})


def _upgrade_formula(old: StoredFields) -> object:
    predictors = old["predictors"]
    terms = tuple(tuple(resolve_names(node, predictors) for node in term) for term in old["terms"])
    new = {"left": make_column_node(old["response"]), "terms": terms}
    return _build("Formula", _select(old, "intercept", "predictors", "factors") | new)


def _upgrade_schema(old: StoredFields) -> object:
    new = {"dtypes": dict.fromkeys(old["integers"], "i8"), "compared": frozenset()}
    return _build(
        "Schema", _select(old, "formula", "labels", "numeric", "levels", "headings") | new
    )


def _add_kernel(old: StoredFields) -> StoredFields:
    return old | {"kernel": "normal" if old["method"] == "rose" else None}


def _upgrade_sample(old: StoredFields) -> object:
    name, classes = old["response"], old["_classes"]
    response = read_columns(old["_source"], {name})[name][old["_used_rows"]]
    new = {
        "_used_are_rare": np.asarray(response == classes.labels[classes.minority_index], bool),
        "_resampled_by": get_resampling_method(old["data"])
        if old["method"] == "under"
        else old["method"],
    }
    return _build("Sample", _add_kernel(old) | new)


def _upgrade_roc_curve(old: StoredFields) -> object:
    scores = _select(old["_ranking"], "positives", "negatives")
    y = np.repeat([True, False], [len(values) for values in scores.values()])
    sides = {name: _build("Side", {"scores": values}) for name, values in scores.items()}
    ranking = _build("Ranking", sides | {"sampling": _build("Sampling", {"y": y})})
    new = {"_ranking": ranking, "_interval": "delong"}
    return _build("RocCurve", _select(old, "_outcome", "auc", "_n_thresholds", "_r_compat") | new)


def _upgrade_accuracy(old: StoredFields) -> object:
    unchanged = _select(old, "_outcome", "threshold", "precision", "recall", "F")
    return _build("Accuracy", unchanged | {"_r_compat": old["_measures"]["r_compat"]})


def _upgrade_roc_accuracy(old: StoredFields) -> object:
    measures = old["_measures"]
    predictions = _select(measures, "scores", "flagged", "probabilities")
    sampling = _build("Sampling", {"y": measures["y"]})
    new = {
        "_scored": _build("Scored", predictions | {"sampling": sampling}),
        "_scale": _build("Scale", {}),
        "_r_compat": measures["r_compat"],
        "_interval": "delong",
    }
    return _build("RocAccuracy", _select(old, "_outcome", "threshold") | new)


def _upgrade_roc_test(old: StoredFields) -> object:
    variance = (old["difference"] / old["statistic"]) ** 2 if old["statistic"] else np.inf
    new = {"_variance": variance, "_df": np.inf, "_paired": True}
    return _build("RocTest", _select(old, "_outcome", "auc_a", "auc_b") | new)


def _describe_imputation(old: StoredFields) -> dict[str, object]:
    count = old["_gaps"]
    return {"missing values": f"{count:,}, imputed with training means and modes"} if count else {}


def _upgrade_comparison(old: StoredFields) -> object:
    repeats, folds = old["results"][["repeat", "fold"]].max()
    design = {"folds": f"{repeats} × {folds}, stratified"} | _describe_imputation(old)
    new = {"_design": design, "_overlap": 1 / (folds - 1)}
    return _build("Comparison", _select(old, "_outcome", "results", "seed") | new)


def _upgrade_ratio_study(old: StoredFields) -> object:
    results = old["results"]
    design: dict[str, object] = {"runs": int(results["run"].max())}
    for name in "ratio", "learner":
        design[f"{name}s"] = ", ".join(map(str, results[name].unique()))
    new = {"_design": design | _describe_imputation(old)}
    return _build("RatioStudy", _select(old, "_outcome", "results", "seed", "baseline") | new)


def _upgrade_design(old: StoredFields, predictors: tuple[str, ...]) -> object:
    """Rebuild the columns that patsy chose, as terms whose factors have contrasts or not."""
    columns, levels = old["columns"], old["levels"]
    nodes: list[SyntaxNode] = list(
        dict.fromkeys(node for *_, parts in columns for node, _ in parts)
    )
    variables = tuple(
        _build(
            "Variable",
            {"node": resolve_names(node, predictors), "states": {}, "levels": levels.get(node)},
        )
        for node in nodes
    )
    terms = []
    fully_coded = []
    start = 0
    while start < len(columns):
        first_levels = {nodes.index(node): level for node, level in columns[start][2]}
        terms.append(tuple(first_levels))
        fully_coded.append({index for index, level in first_levels.items() if level == 0})
        start += prod(
            len(levels[nodes[index]]) - level
            for index, level in first_levels.items()
            if level is not None
        )
    new = {"variables": variables, "terms": tuple(terms), "in_full": tuple(fully_coded)}
    return _build("Design", new)


def _upgrade_case_control_fit(old: StoredFields) -> object:
    model = old["_model"]
    beta, covariance = old["_fit"]
    formula = model["schema"].formula
    intercept = formula.intercept
    design = _upgrade_design(model["design"], formula.predictors)
    basis = np.diag(np.r_[[1.0] * intercept, 1 / model["scale"].ravel()])
    center = model["centre"] if intercept else None
    whitening = _build("Whitening", {"centre": center, "basis": basis})
    estimates = {"whitening": whitening, "beta": beta, "covariance": covariance, "iterations": None}

    x = model["z"][intercept:] * model["scale"] + model["centre"]
    is_indicator = np.isclose(x, x > 0.5, 0, 1e-12).all(axis=1) & (np.ptp(x, axis=1) > 0.5)
    x[is_indicator] = x[is_indicator] > 0.5  # exactly 0 or 1, so that table() can count them
    y = model["y"]
    class_sizes = {"n_cases": float(y.sum()), "n_controls": float(len(y) - y.sum())}
    new = {
        # Weighting made no use of the population size.
        "population_size": old["population_size"] if model["method"] == "prior" else None,
        "_method": _build("Method", {"kind": model["method"], "bias": model["bias"]} | class_sizes),
        "_terms": _build(
            "Terms", {"schema": model["schema"], "design": design, "intercept": intercept}
        ),
        "_fit": _build("Estimates", estimates),
        "_withheld": "resampled" if old["_withheld"] else None,
        "_observed": _build("Observations", {"x": x, "y": y, "index": old["_index"]}),
    }
    return _build("CaseControlFit", _select(old, "_outcome", "prevalence") | new)


_UPGRADES: dict[str, Callable[[StoredFields], object]] = {
    "case_control.result.CaseControlFit": _upgrade_case_control_fit,
    "dask.draws.LazySample": lambda old: _build("LazySample", _add_kernel(old)),
    "evaluation.compare.Comparison": _upgrade_comparison,
    "evaluation.estimate.Evaluation": lambda old: _build("Evaluation", old),
    "evaluation.ratio_study.RatioStudy": _upgrade_ratio_study,
    "evaluation.ratio_study.RatioTests": lambda old: _build("RatioTests", old),
    "inputs.cases.Schema": _upgrade_schema,
    "inputs.classes.Classes": lambda old: _build("Classes", old),
    "inputs.formula.Formula": _upgrade_formula,
    "inputs.scores.Outcome": _upgrade_outcome,
    "inputs.syntax.Node": _upgrade_node,
    "metrics.accuracy.Accuracy": _upgrade_accuracy,
    "metrics.accuracy.RocAccuracy": _upgrade_roc_accuracy,
    "metrics.roc.RocCurve": _upgrade_roc_curve,
    "metrics.roc.RocTest": _upgrade_roc_test,
    "r.check.CrossCheck": lambda old: _build("CrossCheck", old),
    "sampling.sample.Sample": _upgrade_sample,
    "sampling.smoother.Smoother": lambda old: _rename_attributes(
        Resampler, old | {"kernel": "normal"}
    ),
}
_SUBSTITUTES: dict[str, type] = {
    "case_control.model.Estimates": _OldTuple,
    "case_control.model.Model": _OldObject,
    "inputs.design.Design": _OldObject,
    "inputs.design.DesignColumn": _OldTuple,
    "metrics.measures.Measures": _OldObject,
    "metrics.ranking.Curve": _OldTuple,
    "metrics.ranking.Ranking": _OldObject,
}
# The other classes and functions that pickles named, mostly in the graphs of Dask samples.
_MOVED = {
    "case_control.glm.FormulaResults": "_case_control.glm.FormulaResults",
    "case_control.glm.LogitGLM": "_case_control.glm.LogitGLM",
    "dask.census.Census": "dask.draws.DatasetStatistics",
    "dask.census._in_fixed_order": "dask.draws._sort_by_content",
    "dask.draws._draw": "dask.draws._draw_partition",
    "sampling.bounds.Limits": "_sampling.normal_kernel.ColumnBounds",
    "sampling.flags.Flags": "_sampling.rank_kernel.BinaryFeatureSampler",
    "sampling.kernel.Moments": "_sampling.normal_kernel.Moments",
    "sampling.moments.Moments": "_sampling.normal_kernel.Moments",
    "sampling.options.Smoother": "_sampling.resampler.Resampler",
    "sampling.rank.Margin": "_sampling.rank_kernel.MarginalDistribution",
    "sampling.rank.RankKernel": "_sampling.rank_kernel.RankKernel",
    "sampling.scheme.Scheme": "_sampling.strategy.SamplingStrategy",
}
_RENAMED_ATTRIBUTES = {
    "flags": "binary_features",
    "integer": "integer_dtype",
    "largest": "max_partition_size",
    "limits": "bounds",
    "margins": "marginals",
    "model": "formula",
    "observed": "uses_observed_range",
    "parts": "partitions",
    "root": "covariance_factor",
    "scheme": "strategy",
    "sets": "indicator_groups",
    "strength": "probability_scale",
    "wide_root": "wide_covariance_factor",
}
