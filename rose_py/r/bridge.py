"""Start R, and pass data to it as values, never as code."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from rose_py._formula.functions import CONTRASTS, FUNCTIONS
from rose_py._formula.syntax import SyntaxNode
from rose_py._utils.checks import check_choice
from rose_py._utils.columns import (
    factorize_column,
    get_time_kind,
    is_numeric_column,
    to_days,
    to_labels,
    to_numeric_array,
)
from rose_py._utils.typing import Column, FloatArray, Label

_INSTALL_MESSAGE = (
    'This needs R, its package ROSE and rpy2: install R, run install.packages("ROSE") in it, and '
    'run pip install ".[r]" in your clone of rose_py (with R before 4.5, also rpy2==3.5.17).'
)
_lock = threading.RLock()  # R is single-threaded


class RError(RuntimeError):
    """The call raised an error in R."""


@cache
def _start_r() -> tuple[Any, Any]:
    try:
        from rpy2 import robjects
    except Exception as error:  # rpy2 raises various types if R is missing or too old
        raise ImportError(_INSTALL_MESSAGE) from error
    with robjects.default_converter.context():
        return robjects, robjects.r(files(__package__).joinpath("bridge.R").read_text())


@contextmanager
def open_session() -> Iterator[tuple[Any, Any]]:
    """Yield rpy2's `robjects` and the functions of bridge.R, with no automatic conversions."""
    with _lock:
        robjects, functions = _start_r()
        with robjects.default_converter.context():
            if not functions.rx2("has_rose")()[0]:
                raise ImportError(_INSTALL_MESSAGE)
            yield robjects, functions


def get_versions() -> str:
    """Return the versions of R and of its ROSE package."""
    with open_session() as (_, functions):
        return str(functions.rx2("get_versions")()[0])


def call_function(
    name: str,
    arguments: Mapping[str, object],
    tree: object = (),
    seed: int = 0,
    sample_kind: str = "rejection",
) -> dict[str, FloatArray]:
    """Call a function of R's ROSE or of bridge.R, and return its result's numeric fields."""
    with open_session() as (_, functions):
        call_in_r = functions.rx2("call_function")
        result = call_in_r(name, to_r(arguments), to_r(tree), seed, sample_kind.title())
        if result.rclass[0] == "character":
            raise RError(str(result[0]).strip())
        return {key: np.array(values, dtype=float) for key, values in result.items()}


def to_r(value: object) -> object:
    """Convert a dict or list to an R list, and a column to the corresponding R type."""
    with open_session() as (robjects, functions):
        if isinstance(value, Mapping):
            return robjects.ListVector({name: to_r(item) for name, item in value.items()})
        if isinstance(value, list | tuple):
            return robjects.r["list"](*map(to_r, value))
        if not isinstance(value, np.ndarray | ExtensionArray):
            return value if isinstance(value, str | bool) else float(value)  # type: ignore[arg-type]
        if is_numeric(value):
            return robjects.FloatVector(np.ascontiguousarray(to_numeric_array(value), dtype=float))
        codes, levels = factorize_column(value)
        labels = to_days(levels) if get_time_kind(levels) else to_labels(levels)
        r_labels = robjects.StrVector([str(label) for label in labels])
        r_codes = robjects.IntVector((codes + 1).astype(np.intc))
        return functions.rx2("build_column")(r_codes, r_labels, get_r_type(levels))


def get_r_type(levels: Column) -> str:
    """Return the R type of a non-numeric column. Text becomes a factor that R itself sorts."""
    if isinstance(levels, pd.Categorical):
        return "ordered" if levels.ordered else "factor"
    if get_time_kind(levels):
        return "Date"
    return "logical" if pd.api.types.infer_dtype(levels) == "boolean" else "text"


def is_sorted_in_r(labels: list[Label]) -> bool:
    """Return whether `labels` is sorted in R's locale."""
    with open_session() as (robjects, _):
        return not robjects.r["is.unsorted"](robjects.StrVector(list(map(str, labels))))[0]


def is_numeric(values: Column) -> bool:
    """Return whether a column is passed to R as a numeric vector."""
    with suppress(ValueError):
        return is_numeric_column("", values)
    return False


def serialize_syntax_tree(node: SyntaxNode, aliases: Mapping[str, str]) -> list[object]:
    """Serialize a formula's tree for bridge.R, with safe names and known functions only."""
    value = node.value
    args = node.args
    if node.kind == "name":
        value = aliases[value]
    elif node.kind == "call" and value not in (*FUNCTIONS, "cbind", "strata"):
        raise ValueError(
            f"crosscheck does not support the call {node.label}. Compute it as a column."
        )
    elif node.is_call_to("C") and len(args) == 1:
        value = "factor"
    elif node.is_call_to("C") and (args[-1].kind, args[-1].value) == ("keyword", "reference"):
        label = SyntaxNode("text", args[-1].args[0].value)  # of patsy's Treatment()
        value = "relevel"
        args = SyntaxNode("call", "factor", args[:1]), label
    elif node.is_call_to("C"):  # R needs a factor, and the contrast's full name
        options = [_resolve_contrast_name(arg) for arg in args[1:]]
        args = SyntaxNode("call", "factor", args[:1]), *options
    return [
        node.kind,
        value,
        [serialize_syntax_tree(arg, aliases) for arg in args],
        list(node.operators),
    ]


def _resolve_contrast_name(node: SyntaxNode) -> SyntaxNode:
    if node.kind == "keyword":
        return replace(node, args=(_resolve_contrast_name(node.args[0]),))
    if node.kind != "text":
        return node
    contrast = check_choice("the contrast", node.value.removeprefix("contr."), CONTRASTS)
    return SyntaxNode("constant", "contr." + contrast)
