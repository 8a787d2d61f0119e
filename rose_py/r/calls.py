"""A call of a function that has a counterpart in R, run in both languages."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from rose_py._case_control.api import case_control_logit
from rose_py._case_control.design import find_first_occurrences
from rose_py._case_control.result import CaseControlFit
from rose_py._data.frames import get_column_positions, read_columns, read_vector
from rose_py._data.model_frame import resolve_formula, resolve_subset
from rose_py._data.scores import read_predictions
from rose_py._evaluation.rose_eval import (
    ROSE_eval,
    resolve_assessment_method,
    resolve_rose_controls,
)
from rose_py._formula.syntax import SyntaxNode, parse_formula
from rose_py._formula.terms import Formula, make_column_node, resolve_names
from rose_py._metrics.api import accuracy_meas
from rose_py._metrics.roc import roc_curve, roc_test
from rose_py._sampling.api import ROSE, ovun_sample
from rose_py._utils.checks import check_choice
from rose_py._utils.columns import factorize_column, to_labels, to_numeric_array
from rose_py._utils.typing import Column, FloatArray
from rose_py.learners.logit import Logit
from rose_py.learners.tree import ClassificationTree
from rose_py.r import bridge
from rose_py.stream import RStream, as_stream

NamedArrays = dict[str, FloatArray]

_FUNCTIONS = ROSE, ovun_sample, roc_curve, accuracy_meas, ROSE_eval, roc_test, case_control_logit
_FUNCTIONS_BY_NAME: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in _FUNCTIONS
}
_SOURCE_ROWS = "(source rows)"
_THRESHOLD_METRICS = ("precision", "recall", "F")
_COMPARED_ATTRIBUTES = {
    "roc_curve": ("auc", "false_positive_rate", "true_positive_rate", "thresholds"),
    "accuracy_meas": _THRESHOLD_METRICS,
    "ROSE_eval": ("acc",),
    "roc_test": ("auc_a", "auc_b", "statistic", "pvalue"),
}


def get_regression_values(fit: CaseControlFit) -> NamedArrays:
    """Return the estimates before prior correction, which is what R's functions return."""
    estimates = fit._estimates
    values = {"params": estimates.params, "bse": np.sqrt(estimates.cov_params.diagonal())}
    return {"params": values["params"]} if fit._inference_unavailable_reason else values


def fit_regression_in_r(fit: CaseControlFit) -> NamedArrays:
    """Fit the same rows and terms in R."""
    specification = fit._specification
    observations = fit._require_observations("crosscheck")
    if specification.kind == "weighting" and specification.bias == "king-zeng":
        raise ValueError('R has no counterpart of method="weighting" with bias="king-zeng".')
    assert observations.dataset is not None
    design = fit._terms.design
    dataset = observations.dataset
    if observations.row_indices is not None:
        dataset = dataset.take(find_first_occurrences(observations.row_indices))
    for variable, refitted in zip(design.variables, design.refit(dataset).variables, strict=True):
        if variable.has_knots and not np.allclose(
            variable.compute_values(dataset), refitted.compute_values(dataset)
        ):
            raise ValueError(
                f"The knots or center of {variable.node.label} depend on rows that the fit left "
                "out, which crosscheck can't send to R. Drop those rows from the data first."
            )
    formula = dataset.schema.formula
    aliases = {name: f"v{index}" for index, name in enumerate(formula.predictors)}
    columns = {}
    for name, values in read_columns(dataset.to_frame(), aliases).items():
        if isinstance(values, pd.Categorical):  # R would give an ordered one polynomial contrasts
            values = values.as_unordered()
        columns[aliases[name]] = values
    options: dict[str, object] = {
        "design": specification.kind,
        "bias": specification.bias or "none",
        "dropped": np.array(observations.dropped_sizes),
    }
    weights = specification.compute_weights(observations, fit.prevalence)
    if observations.counts is not None and specification.covariance_type != "nonrobust":
        raise ValueError(
            "R's sandwich has no counterpart of counts or freq_weights=. Expand the data to one "
            "row per observation."
        )
    if observations.row_indices is None and observations.counts is not None:
        weights = observations.counts
    if weights is not None:
        options["weights"] = weights
    if observations.groups is not None:
        if specification.uses_jackknife and specification.kind == "survey":
            raise ValueError(
                "R's svyglm has no counterpart of the jackknife over "
                f"{specification.n_groups} clusters."
            )
        covariance_type = "jackknife" if specification.uses_jackknife else "sandwich"
        options["groups"] = [observations.groups, observations.groups_are_nested, covariance_type]
    responses: NamedArrays = {"class": observations.y.astype(float)}
    left_side = make_column_node("class")
    if observations.row_indices is not None:
        responses = observations.get_counts_by_row()
        left_side = SyntaxNode("call", "cbind", tuple(map(make_column_node, responses)))
    options["data"] = columns | responses
    tree = [
        bridge.serialize_syntax_tree(left_side, {name: name for name in responses}),
        bridge.serialize_syntax_tree(_build_right_side(formula), aliases),
    ]
    r_values = bridge.call_function("case.control.logit", options, tree)
    return {name: r_values[name] for name in get_regression_values(fit)}


def _build_right_side(formula: Formula) -> SyntaxNode:
    """Build the right side of `formula` from its expanded terms."""

    def join_nodes(nodes: list[SyntaxNode], operator: str) -> SyntaxNode:
        operators = (operator,) * (len(nodes) - 1)
        return SyntaxNode("chain", "", tuple(nodes), operators) if operators else nodes[0]

    has_intercept = formula.intercept or bool(formula.strata)
    summands = [SyntaxNode("number", "1" if has_intercept else "0")]
    summands += [join_nodes(list(term), ":") for term in formula.terms]
    summands += formula.offsets
    if formula.strata:
        summands.append(SyntaxNode("call", "strata", tuple(map(make_column_node, formula.strata))))
    right_side = join_nodes(summands, "+")
    interactions = [term for term in formula.terms if len(term) > 1]
    if not interactions:
        return right_side
    # R orders an interaction's variables by first mention, so a term that lists them in our order
    # is added and subtracted at the start.
    sorter: TopologicalSorter[SyntaxNode] = TopologicalSorter()
    for term in interactions:
        for index, node in enumerate(term):
            sorter.add(node, *term[:index])
    ordering_term = join_nodes(list(sorter.static_order()), ":")
    return SyntaxNode("chain", "", (ordering_term, ordering_term, right_side), ("-", "+"))


@dataclass(frozen=True)
class Call:
    """A function and all its arguments, with a seed that both Python and R can start from."""

    name: str
    arguments: dict[str, Any]
    seed: int
    sample_kind: Any

    @classmethod
    def from_arguments(
        cls, function: Callable[..., Any] | str, *args: Any, **kwargs: Any
    ) -> "Call":
        """Bind the arguments to the function's signature, and apply its defaults."""
        name = getattr(function, "__name__", function)
        if name not in _FUNCTIONS_BY_NAME or function not in (name, _FUNCTIONS_BY_NAME[name]):
            raise ValueError(
                f"function must be one of rose_py's {', '.join(_FUNCTIONS_BY_NAME)}; got {name!r}."
            )
        bound = inspect.signature(_FUNCTIONS_BY_NAME[name]).bind(*args, **kwargs)
        bound.apply_defaults()
        stream = as_stream(bound.arguments.get("seed"))  # R can only restart it from its seed
        return cls(
            name=name, arguments=bound.arguments, seed=stream.seed, sample_kind=stream.sample_kind
        )

    def run_in_python(self, **overrides: Any) -> Any:
        """Run the call in Python."""
        if "seed" in self.arguments:
            overrides["seed"] = RStream(self.seed, self.sample_kind)
        return _FUNCTIONS_BY_NAME[self.name](**self.arguments | overrides)

    def extract_values(self, result: Any) -> NamedArrays:
        """Return the numeric values of a Python result, under the names that `run_in_r` uses."""
        if self.name in ("ROSE", "ovun_sample"):
            source_columns = self.read_columns()
            encoded = {
                name: _encode_column(column, source_columns[name])
                for name, column in read_columns(result.data, source_columns).items()
            }
            return {_SOURCE_ROWS: result.source_rows.astype(float), **encoded}
        if self.name == "case_control_logit":
            return get_regression_values(result)
        names = _COMPARED_ATTRIBUTES[self.name]
        return {name: np.atleast_1d(getattr(result, name)) for name in names}

    def run_in_r(self) -> NamedArrays:
        """Run the call in R."""
        arguments = self.arguments
        if self.name == "case_control_logit":
            return fit_regression_in_r(self.run_in_python())
        if "formula" not in arguments:
            r_values = bridge.call_function(self._r_name, _build_metric_arguments(arguments))
            return {
                name.replace(".", "_"): r_values[name] for name in r_values if name != "threshold"
            }
        data = arguments["data"]
        columns = self.read_columns()
        right_side = parse_formula(arguments["formula"])[1]
        right_side = resolve_names(right_side, get_column_positions(data))
        formula, _ = resolve_formula(arguments["formula"], data)
        if formula.left.kind != "name":
            raise ValueError(
                "R's ROSE has no counterpart of the computed response in "
                f"{arguments['formula']!r}. Make it a column."
            )
        response = formula.response
        if self.name == "ROSE_eval":
            options = _build_evaluation_options(arguments)
            columns[response] = _encode_response(columns[response], arguments["positive"])
        else:
            options = self._build_sampler_options()
            # R doesn't report its source rows, but it does copy a factor.
            columns[_SOURCE_ROWS] = pd.Categorical(np.arange(len(data)))
            right_side = SyntaxNode(
                "chain", args=(right_side, SyntaxNode("name", _SOURCE_ROWS)), operators=("+",)
            )
        if arguments["na_action"].lower() == "keep":
            raise ValueError('R has no counterpart of na_action="keep".')
        if arguments["subset"] is not None:
            options["subset"] = resolve_subset(arguments["subset"], data, len(data)) + 1
        aliases = {name: f"v{index}" for index, name in enumerate(columns)}
        options["data"] = {aliases[name]: values for name, values in columns.items()}
        tree = [
            bridge.serialize_syntax_tree(SyntaxNode("name", response), aliases),
            bridge.serialize_syntax_tree(right_side, aliases),
        ]
        r_values = bridge.call_function(self._r_name, options, tree, self.seed, self.sample_kind)
        if self.name == "ROSE_eval":
            return {"acc": r_values["acc"]}
        r_values[aliases[_SOURCE_ROWS]] -= 1
        return {name: r_values[alias] for name, alias in aliases.items() if alias in r_values}

    @property
    def _r_name(self) -> str:
        return self.name.replace("_", ".")

    def _build_sampler_options(self) -> dict[str, Any]:
        options = _build_rose_options(self.arguments)
        if self.name == "ovun_sample":
            options["method"] = self.arguments["method"].lower()
        if (ratio := self.arguments.get("ratio")) is not None:
            if options["method"] == "both":
                raise ValueError(
                    f'R has no counterpart of ratio={ratio!r} with method="both". Use p=.'
                )
            options["N"] = len(self.run_in_python().data)
        return options

    def read_columns(self) -> dict[str, Column]:
        """Return the columns that the formula mentions, even if only to subtract them."""
        formula = self.arguments["formula"]
        data = self.arguments["data"]
        parsed, _ = resolve_formula(formula, data, self.arguments.get("carry", ()))
        mentioned_names = parse_formula(formula)[1].get_column_names()
        return read_columns(data, {parsed.response, *parsed.predictors, *mentioned_names})


def _select_r_arguments(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return the named arguments that are not None, under R's dotted names."""
    return {
        name.replace("_", "."): arguments[name] for name in names if arguments.get(name) is not None
    }


def _build_rose_options(arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments.get("bounds") is not None or arguments.get("round_integers"):
        raise ValueError("R has no counterpart of bounds= or round_integers=. Check without them.")
    if str(arguments.get("kernel", "normal")).lower() != "normal":
        raise ValueError(f"R has no counterpart of kernel={arguments['kernel']!r}.")
    return _select_r_arguments(arguments, "N", "p", "hmult_majo", "hmult_mino")


def _build_metric_arguments(arguments: dict[str, Any]) -> dict[str, object]:
    unsupported = ("weights", "freq_weights", "groups", "paired")
    if any(arguments.get(name) is not None for name in unsupported):
        raise ValueError(
            "R has no counterpart of weights=, freq_weights= or groups=, and only the paired "
            "test is checked."
        )
    response = arguments["response"]
    positive = arguments["positive"]
    if "predicted_b" in arguments:
        predictions = {name: arguments[name] for name in ("predicted_a", "predicted_b")}
        _, y, (scores_a, scores_b), *_ = read_predictions(response, predictions, positive)
        return {"response": y.astype(float), "a": scores_a.values, "b": scores_b.values}
    # R gets the labels unchanged, and so makes its own choice of the positive class.
    r_arguments: dict[str, object] = {
        "response": _encode_response(read_vector("response", response), positive),
        "predicted": read_vector("predicted", arguments["predicted"], reference=response),
    }
    if "threshold" in arguments:
        return r_arguments | {"threshold": arguments["threshold"]}
    return r_arguments | {"plotit": False} | _select_r_arguments(arguments, "n_thresholds")


def _build_evaluation_options(arguments: dict[str, Any]) -> dict[str, Any]:
    learner_options = _build_learner_options(arguments["learner"], arguments["predict_type"])
    metric = check_choice(
        "For R, acc_measure", arguments["acc_measure"], ("auc", *_THRESHOLD_METRICS)
    )
    method = resolve_assessment_method(arguments["method_assess"], r_compat=True)
    if method == "CV":
        raise ValueError(
            'R has no counterpart of method_assess="CV". Use "holdout", "BOOT" or "LKOCV".'
        )
    metric_options = (
        {"plotit": False} if metric == "auc" else _select_r_arguments(arguments, "threshold")
    )
    return (
        _select_r_arguments(arguments, "K", "B")
        | learner_options
        | {
            "acc.measure": metric,
            "method.assess": method,
            "control.rose": _build_rose_options(resolve_rose_controls(arguments["control_rose"])),
            "control.accuracy": metric_options,
        }
    )


def _build_learner_options(learner: object, predict_type: str | None) -> dict[str, Any]:
    """Return the arguments of `glm` or `rpart`, and of their `predict`."""
    if learner in ("logit", Logit()):
        return {"control.predict": {"type": (predict_type or "link").lower()}}
    tree = ClassificationTree() if learner == "rpart" else learner
    if not isinstance(tree, ClassificationTree):
        raise ValueError(
            f'Only the learners "logit" and "rpart" have a counterpart in R; got {learner!r}.'
        )
    if (predict_type or "response").lower() != "response":
        raise ValueError(f"R's rpart has no counterpart of predict_type={predict_type!r}.")
    control = {"cp": tree.cp, "minsplit": tree.min_split, "maxdepth": tree.max_depth}
    if tree.min_bucket is not None:
        control["minbucket"] = tree.min_bucket
    return {"control.learner": {"method": "class", "control": control}}


def _encode_response(values: Column, positive: object) -> Column:
    """Encode the `positive` class as 1 and the other as 0. If it is None, return `values`."""
    if positive is None:
        return values
    codes, levels = factorize_column(values)
    return np.where(codes < 0, np.nan, codes == to_labels(levels).index(positive))


def _encode_column(values: Column, source: Column) -> FloatArray:
    """Return numbers as floats, and each label as the 1-based index of its first row in `source`.

    The result has the shape of `values`, (n_sample_rows,).
    """
    if bridge.is_numeric(source):
        return np.asarray(to_numeric_array(values), dtype=float)
    source_codes, source_levels = factorize_column(source)
    codes, levels = factorize_column(values)
    _, first_indices = np.unique(source_codes, return_index=True)
    first_rows = first_indices[-len(source_levels) :] + 1.0  # skips the code of missing values
    first_row_by_label = dict(zip(to_labels(source_levels), first_rows, strict=True))
    return np.array([first_row_by_label[label] for label in to_labels(levels)])[codes]
