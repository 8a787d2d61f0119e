"""The functions that a formula can call, with R's names and arguments.

A parameter's annotation determines how its argument is converted: see `expressions.py`. A function
with a `state` parameter fits knots, centers or breaks to the training rows, and stores them there.
Error messages are fragments, which `evaluate_expression` prefixes with the term's label.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from rose_py._formula.values import (
    Basis,
    Factor,
    Logical,
    Value,
    as_factor,
    is_missing,
    make_logical,
    to_numeric,
)
from rose_py._utils.checks import MAX_DENSE_LEVELS, check_choice, check_integer, format_values
from rose_py._utils.columns import factorize_column
from rose_py._utils.typing import FloatArray, Label

State: TypeAlias = dict[str, Any]

CONTRASTS = ("treatment", "sum", "helmert", "poly", "SAS")


def scale_values(
    state: State, x: FloatArray, center: float | bool = True, scale: float | bool = True
) -> FloatArray:
    """Subtract the mean and divide by the root mean square, unless other values are given."""
    if not state:
        finite_values = _select_finite(x)
        state["centre"] = float(finite_values.mean() if center is True else center)
        mean_square = np.square(finite_values - state["centre"]).sum() / max(
            len(finite_values) - 1, 1
        )
        state["scale"] = float(np.sqrt(mean_square) if scale is True else scale) or 1.0
    return (x - state["centre"]) / state["scale"]


def compute_polynomial_basis(
    state: State, x: FloatArray, degree: int = 1, raw: bool = False
) -> Basis:
    """Return polynomials that are orthonormal over the training rows, or raw powers."""
    degree = check_integer("degree", degree, 1, 25)
    if raw:
        return Basis(x ** np.arange(1, degree + 1)[:, None])
    is_fitted = bool(state)
    if not is_fitted:
        if degree >= (distinct_count := len(np.unique(_select_finite(x)))):
            raise ValueError(
                f"its degree, {degree}, must be below its {distinct_count} distinct values"
            )
        state |= {"alpha": {}, "norms2": {}}
    # The three-term recurrence of Kennedy and Gentle (1980), whose coefficients R also stores.
    centers = state["alpha"]
    squared_norms = state["norms2"]
    polynomials = np.ones((degree + 1, len(x)))
    is_finite = np.isfinite(x)
    for order, values in enumerate(polynomials):
        if not is_fitted:
            squares = values[is_finite] ** 2
            squared_norms[order] = float(squares.sum())
            centers[order] = float(x[is_finite] @ squares) / squared_norms[order]
        if order < degree:
            polynomials[order + 1] = (x - centers[order]) * values
        if 0 < order < degree:
            ratio = squared_norms[order] / squared_norms[order - 1]
            polynomials[order + 1] -= ratio * polynomials[order - 1]
    norms = np.sqrt([squared_norms[order] for order in range(1, degree + 1)])
    return Basis(polynomials[1:] / norms[:, None])


def compute_b_spline_basis(
    state: State,
    x: FloatArray,
    df: int | None = None,
    knots: FloatArray | None = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: FloatArray | None = None,
) -> Basis:
    """Return B-splines. Beyond the boundary knots, the outer polynomials are extrapolated."""
    from scipy.interpolate import BSpline

    degree = check_integer("degree", degree, 1, 10)
    if not state:
        state["knots"] = _compute_knots(x, df, degree + bool(intercept), knots, boundary_knots)
    all_knots, columns = _select_b_splines(state["knots"], degree, intercept)
    return Basis(BSpline(all_knots, columns, degree)(x).T)


def compute_natural_spline_basis(
    state: State,
    x: FloatArray,
    df: int | None = None,
    knots: FloatArray | None = None,
    intercept: bool = False,
    boundary_knots: FloatArray | None = None,
) -> Basis:
    """Return natural cubic splines, which are straight lines beyond the boundary knots."""
    from scipy.interpolate import BSpline

    if not state:
        state["knots"] = _compute_knots(x, df, 1 + bool(intercept), knots, boundary_knots)
    all_knots, columns = _select_b_splines(state["knots"], 3, intercept)
    boundary = state["knots"][[0, -1]]
    # Of the cubic splines, keep the combinations that have no curvature at either end.
    curvatures = BSpline(all_knots, columns, 3)(boundary, nu=2)
    null_space = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    spline = BSpline(all_knots, columns @ null_space, 3)
    clipped = x.clip(*boundary)
    return Basis(spline(clipped).T + spline(clipped, nu=1).T * (x - clipped))


def assign_intervals(
    state: State,
    x: FloatArray,
    breaks: FloatArray,
    labels: list[Label] | None = None,
    include_lowest: bool = False,
    right: bool = True,
) -> Factor | FloatArray:
    """Bin `x` as R's cut() does. `breaks` holds the edges, or the number of equal-width bins."""
    if len(breaks) > 1:
        edges = label_edges = np.sort(breaks)
    else:
        if not state:
            finite_values = _select_finite(x)
            interval_count = check_integer("breaks", float(breaks[0]), 2, MAX_DENSE_LEVELS)
            state["breaks"] = np.linspace(
                finite_values.min(), finite_values.max(), interval_count + 1
            )
        label_edges = state["breaks"].copy()
        label_edges[[0, -1]] += np.ptp(label_edges) * np.array([-0.001, 0.001])
        edges = np.r_[-np.inf, label_edges[1:-1], np.inf]  # so that every new row has an interval
    if not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"breaks must be distinct; got {format_values(label_edges.tolist())}")
    codes = edges.searchsorted(x, "left" if right else "right") - 1
    if include_lowest:
        codes = np.where(x == edges[0 if right else -1], 0 if right else len(edges) - 2, codes)
    if labels == [False]:  # as in R, return 1-based interval indices
        return np.where((codes >= 0) & (codes < len(edges) - 1), codes + 1, np.nan)
    labels = _format_intervals(label_edges, right, include_lowest) if labels is None else labels
    if not len(edges) - 1 == len(labels) == len(set(labels)):
        raise ValueError(
            f"labels must have {len(edges) - 1} distinct values; got {format_values(labels)}"
        )
    return Factor(np.where(codes < len(labels), codes, -1), labels)


def _format_intervals(breaks: FloatArray, right: bool, include_lowest: bool) -> list[Label]:
    for digits in range(3, 18):
        edge_texts = [f"{value:.{digits}g}".replace("inf", "Inf") for value in breaks]
        if len(set(edge_texts)) == len(edge_texts):
            break
    labels = [
        f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(edge_texts)
    ]
    if include_lowest:
        closed_index = 0 if right else -1
        labels[closed_index] = f"[{labels[closed_index][1:-1]}]"
    return list(labels)


def _select_b_splines(
    knots: FloatArray, degree: int, intercept: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the knot vector, and the B-splines to use, of shape (n_splines, n_columns).

    As in R, each inner knot at the left boundary adds a first column of zeros.
    """
    tied_count = int(np.count_nonzero(knots[1:] == knots[0]))
    all_knots = np.pad(knots[tied_count:], degree, "edge")
    spline_count = len(all_knots) - degree - 1
    columns = np.eye(spline_count, spline_count + tied_count, k=tied_count)
    return all_knots, columns[:, 0 if intercept else 1 :]


def _compute_knots(
    x: FloatArray,
    df: int | None,
    min_df: int,
    inner: FloatArray | None,
    boundary: FloatArray | None,
) -> FloatArray:
    """Return the sorted knots, including the boundary knots. Inner knots default to quantiles."""
    finite_values = _select_finite(x)
    bounds = (
        np.array([finite_values.min(), finite_values.max()])
        if boundary is None
        else np.sort(boundary)
    )
    if len(bounds) != 2:
        raise ValueError(
            f"Boundary.knots must be two numbers; got {format_values(bounds.tolist())}"
        )
    if inner is None:
        inner_count = (
            0 if df is None else check_integer("df", df, min_df, MAX_DENSE_LEVELS) - min_df
        )
        in_range = _select_finite(np.where((x >= bounds[0]) & (x <= bounds[1]), x, np.nan))
        inner = np.quantile(in_range, np.arange(1, inner_count + 1) / (inner_count + 1))
        inner = inner[inner < bounds[1]]  # R has no basis for a quantile at the right boundary
    knots = np.r_[bounds[0], np.sort(inner), bounds[1]]
    if not (np.isfinite(bounds).all() and knots[0] <= knots[1] and knots[-2] < knots[-1]):
        raise ValueError(
            f"its knots, {format_values(knots[1:-1].tolist())}, must lie within the boundary "
            f"knots, {bounds[0]:g} and {bounds[1]:g}, which must differ"
        )
    return knots


def _select_finite(x: FloatArray) -> FloatArray:
    if not len(finite_values := x[np.isfinite(x)]):
        raise ValueError("x has no finite values in the training rows")
    return finite_values


def _identity(x: Value) -> Value:
    return x


def _compute_log(x: FloatArray, base: float = np.e) -> FloatArray:
    """Use the dedicated function for base 2 or 10, as R does, which is exact at the powers."""
    if base in (2, 10):
        return np.log2(x) if base == 2 else np.log10(x)
    return _divide_logs(x, base)


def _divide_logs(x: FloatArray, base: float = np.e) -> FloatArray:
    return np.log(x) / np.log(base)


def _round_half_even(x: FloatArray, digits: int = 0) -> FloatArray:
    """Round to the nearer floating-point candidate, with ties to even, as R 4 does."""
    digits = check_integer("digits", digits, -15, 15)
    scale = 10.0**digits
    lower = np.floor(np.abs(x) * scale)
    down = lower / scale
    up = np.ceil(np.abs(x) * scale) / scale
    excess = (up - np.abs(x)) - (np.abs(x) - down)
    rounds_up = (excess < 0) | ((excess == 0) & (lower % 2 == 1))
    rounded = np.copysign(np.where(rounds_up, up, down), x)
    return np.where(np.abs(x) * scale < 1e15, rounded, x)


def _round_scaled(x: FloatArray, digits: int = 0) -> FloatArray:
    return np.round(x, int(digits))


def _compute_pmin(x: FloatArray, *others: FloatArray) -> FloatArray:
    return reduce(np.minimum, others, x)


def _compute_pmax(x: FloatArray, *others: FloatArray) -> FloatArray:
    return reduce(np.maximum, others, x)


def _is_na(x: Value) -> Logical:
    return Logical(is_missing(x).astype(float))


def _concatenate_constants(*items: Value) -> Value:
    """Concatenate constants into a vector, as R's c() does."""
    if any(isinstance(item, Factor) for item in items):
        factors = [as_factor(item) for item in items]
        labels = [factor.levels[code] for factor in factors for code in factor.codes if code >= 0]
        codes = list(range(len(labels)))
        if any(is_missing(factor).any() for factor in factors):
            codes.append(-1)
        return Factor(np.array(codes), labels)
    return np.concatenate([np.ravel(to_numeric(item)) for item in items])


def _select_by_condition(test: FloatArray, yes: Value, no: Value) -> Value:
    is_unknown = np.isnan(test)
    if isinstance(yes, Factor) or isinstance(no, Factor):
        yes = as_factor(yes)
        no = as_factor(no)
        levels = list(factorize_column(np.array([*yes.levels, *no.levels], object)).levels)
        codes = np.where(test, yes.recode(levels), no.recode(levels))
        return Factor(np.where(is_unknown, -1, codes), levels)
    selected = np.where(is_unknown, np.nan, np.where(test, to_numeric(yes), to_numeric(no)))
    return Logical(selected) if isinstance(yes, Logical) and isinstance(no, Logical) else selected


def _make_factor(
    x: Factor, levels: list[Label] | None = None, labels: list[Label] | None = None
) -> Factor:
    if levels is not None:
        level_by_text = {_format_label(level): level for level in x.levels}
        levels = list(
            dict.fromkeys(level_by_text.get(_format_label(level), level) for level in levels)
        )
        x = Factor(x.recode(levels), levels)
    if labels is None:
        return x
    level_count = len(x.levels) - x.unseen_level_count
    if len(labels) != level_count:
        raise ValueError(f"labels must have {level_count} values; got {len(labels)}")
    relabeled = Factor(x.codes, [*labels, *x.levels[len(labels) :]])
    merged_levels = list(dict.fromkeys(relabeled.levels))
    return Factor(relabeled.recode(merged_levels), merged_levels)


def _move_level_first(x: Factor, ref: Label) -> Factor:
    """Move level `ref` to the front. As in R, a number is a 1-based index, and text is a label."""
    first = (
        _get_level_by_label(ref, x)
        if isinstance(ref, str)
        else _get_level_by_position("ref", ref, x)
    )
    levels = [first, *(level for level in x.levels if level != first)]
    return Factor(x.recode(levels), levels)


def _set_contrasts(
    x: Factor,
    contr: Label = "treatment",
    how_many: int | None = None,
    *,
    base: int | None = None,
    reference: Label = None,
) -> Factor:
    """Set a factor's contrasts. R's `base` is a 1-based index; patsy's `reference` is a label."""
    contrast = check_choice("the contrast", str(contr).removeprefix("contr."), CONTRASTS)
    if (base, reference) != (None, None) and contrast != "treatment":
        raise ValueError(f"base= and reference= require contr.treatment; got contr.{contrast}")
    if base is not None:
        reference = _get_level_by_position("base", base, x)
    elif reference is not None:
        reference = _get_level_by_label(_format_label(reference), x)
    max_contrasts = (
        None if how_many is None else check_integer("how.many", how_many, 1, MAX_DENSE_LEVELS)
    )
    return replace(x, contrast=contrast, reference=reference, max_contrasts=max_contrasts)


def _get_level_by_label(text: str, x: Factor) -> Label:
    level_by_text = {_format_label(level): level for level in x.levels}
    if text not in level_by_text:
        raise ValueError(f"{text!r} is not among its levels, {format_values(level_by_text)}")
    return level_by_text[text]


def _get_level_by_position(name: str, position: object, x: Factor) -> Label:
    return x.levels[check_integer(name, position, 1, len(x.levels)) - 1]


def _format_label(label: Label) -> str:
    """Format a label as R does."""
    return str(label).upper() if isinstance(label, bool) else str(label).removesuffix(".0")


def _wrap_ufunc(function: np.ufunc) -> Callable[[FloatArray], FloatArray]:
    def apply_ufunc(x: FloatArray) -> FloatArray:
        return function(x)

    return apply_ufunc


def is_in(x: Value, table: Value) -> Logical:
    """Evaluate R's `x %in% table`. A missing value matches only if `table` contains NA."""
    if isinstance(x, Factor) or isinstance(table, Factor):
        x = as_factor(x)
        members = set(map(_format_label, as_factor(table).levels))
        level_matches = [_format_label(level) in members for level in x.levels]
        missing_matches = 1.0 * is_missing(table).any()  # selected by code -1
        return Logical(np.array([*level_matches, missing_matches])[x.codes])
    found = np.isin(to_numeric(x), to_numeric(table)) | (is_missing(x) & is_missing(table).any())
    return make_logical(found, np.asarray(False))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "I": _identity,
    "offset": _identity,
    "log": _compute_log,
    "log2": _wrap_ufunc(np.log2),
    "log10": _wrap_ufunc(np.log10),
    "log1p": _wrap_ufunc(np.log1p),
    "exp": _wrap_ufunc(np.exp),
    "sqrt": _wrap_ufunc(np.sqrt),
    "abs": _wrap_ufunc(np.abs),
    "sin": _wrap_ufunc(np.sin),
    "cos": _wrap_ufunc(np.cos),
    "floor": _wrap_ufunc(np.floor),
    "ceiling": _wrap_ufunc(np.ceil),
    "as.numeric": _wrap_ufunc(np.positive),
    "round": _round_half_even,
    "pmin": _compute_pmin,
    "pmax": _compute_pmax,
    "is.na": _is_na,
    "ifelse": _select_by_condition,
    "c": _concatenate_constants,
    "factor": _make_factor,
    "as.factor": _make_factor,
    "relevel": _move_level_first,
    "C": _set_contrasts,
    "scale": scale_values,
    "poly": compute_polynomial_basis,
    "bs": compute_b_spline_basis,
    "ns": compute_natural_spline_basis,
    "cut": assign_intervals,
}
# A fit in format 1 or 2 keeps the definitions that its coefficients were estimated with.
STORED_FUNCTIONS: dict[str, Callable[..., Value]] = FUNCTIONS | {
    "log (format 2)": _divide_logs,
    "round (format 2)": _round_scaled,
}
