"""`crosscheck`: run a call in Python and in R, and compare the results. Needs the extra `r`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rose_py._data.frames import read_vector
from rose_py._data.model_frame import resolve_formula
from rose_py._utils.columns import factorize_column, to_labels
from rose_py._utils.report import Report, Result
from rose_py._utils.typing import FloatArray
from rose_py.r import bridge
from rose_py.r.calls import Call, NamedArrays

__all__ = ["CrossCheck", "crosscheck"]

TOLERANCE = 1e-8  # relative to a quantity's scale: R's glm stops iterating at about this accuracy


@dataclass(frozen=True, repr=False, eq=False)
class CrossCheck(Result, tag="CrossCheck"):
    """How a call compares with R's. See `crosscheck`.

    Attributes
    ----------
    agrees : bool
        Whether every difference is within 1e-8 of its quantity's scale.
    differences : Series
        Each quantity's largest difference, relative to its largest value. It is infinite if R
        returned a different number of values, or none.
    faults : tuple of str
        The known bugs in R that explain a disagreement.
    r_error : str or None
        R's error message, if the call failed there.
    result
        What the call returned in Python.
    """

    agrees: bool
    differences: pd.Series
    faults: tuple[str, ...]
    r_error: str | None
    result: Any
    _facts: dict[str, object]  # the report's fields
    _values: pd.DataFrame | None = None  # None if version 0.1 made the check

    _exported = ("agrees", "differences", "values", "faults", "r_error")

    @property
    def values(self) -> pd.DataFrame | None:
        """Each quantity's value in `rose_py` and in `R`: for a vector, where they differ most."""
        return self._values

    def _build_report(self, include_tables: bool) -> Report:
        notes = [f"R raised an error: {self.r_error}"] if self.r_error else []
        notes += [f"Known bug in R: {fault}." for fault in self.faults]
        if not self.agrees and not self.faults and "did not converge" not in (self.r_error or ""):
            notes.append("No known bug in R explains this. Please report it.")
        table = pd.concat([self.values, self.differences.rename("difference")], axis=1)
        largest = table.sort_values("difference", ascending=False).head(10 if include_tables else 4)
        return Report(
            title="rose_py and R " + ("agree" if self.agrees else "differ"),
            fields=self._facts | {"largest difference": self.differences.max()},
            tables={"Values and relative differences": largest},
            notes=notes,
        )


def crosscheck(function: Callable[..., Any], *args: Any, **kwargs: Any) -> CrossCheck:
    """Run the same call in Python and in your own R, and compare the results.

    Parameters
    ----------
    function : callable
        `ROSE`, `ovun_sample`, `roc_curve`, `accuracy_meas`, `roc_test`, `case_control_logit`,
        or `ROSE_eval` with the learner "logit" or "rpart".
    *args, **kwargs
        Its arguments. Both sides start from the same seed; an `RStream` restarts from its seed.

    Returns
    -------
    CrossCheck

    Examples
    --------
    >>> from rose_py import accuracy_meas
    >>> crosscheck(accuracy_meas, [0, 0, 1], [0.1, 0.2, 0.9]).faults
    ('its F is half of the true F',)
    """
    call = Call.from_arguments(function, *args, **kwargs)
    fields: dict[str, object] = {"function": call.name, "against": bridge.get_versions()}
    if "seed" in call.arguments:
        fields["seed"] = str(call.seed)
    result = call.run_in_python()
    r_error = None
    try:
        r_values = call.run_in_r()
    except bridge.RError as error:
        r_values = {}
        r_error = str(error)
    python_values = call.extract_values(result)
    if call.name == "roc_curve" and not call.arguments["r_compat"]:
        # The two curves have different thresholds, so only the AUC is comparable.
        python_values = {name: value for name, value in python_values.items() if name == "auc"}
        r_values = {name: value for name, value in r_values.items() if name == "auc"}
    differences = compute_differences(python_values, r_values)
    agrees = bool(differences.max() <= TOLERANCE)
    faults: list[str] = []
    if not agrees and call.name not in ("roc_test", "case_control_logit"):
        faults += _detect_type_faults(call, r_values)
        if "r_compat" in call.arguments:
            faults += _detect_metric_faults(call, result, r_values)
        else:
            faults += _detect_sampling_faults(call, result, r_values)
    value_pairs = {
        name: _find_most_different_pair(python_values.get(name), r_values.get(name))
        for name in differences.index
    }
    return CrossCheck(
        agrees=agrees,
        differences=differences,
        faults=tuple(faults),
        r_error=r_error,
        result=result,
        _facts=fields,
        _values=pd.DataFrame.from_dict(value_pairs, "index", columns=["rose_py", "R"]),
    )


def compute_differences(python_values: NamedArrays, r_values: NamedArrays) -> pd.Series:
    """Return each quantity's largest difference, relative to its largest finite value."""
    differences = {
        name: _compute_relative_difference(python_values.get(name), r_values.get(name))
        for name in python_values | r_values
    }
    return pd.Series(differences)


def _compute_relative_difference(a: FloatArray | None, b: FloatArray | None) -> float:
    """Compare two 1-D arrays. Return infinity if their shapes or non-finite values differ."""
    if a is None or b is None or a.shape != b.shape:
        return np.inf
    is_finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~is_finite], b[~is_finite], equal_nan=True):
        return np.inf
    scale = np.abs([a[is_finite], b[is_finite]]).max(initial=0)
    return float(np.abs(a[is_finite] - b[is_finite]).max() / scale) if scale else 0.0


def _find_most_different_pair(a: FloatArray | None, b: FloatArray | None) -> list[float]:
    """Return the elements where two 1-D arrays differ most, or the first if their shapes differ."""
    index = 0
    if a is not None and b is not None and a.shape == b.shape:
        with np.errstate(invalid="ignore"):
            index = int(np.nan_to_num(np.abs(a - b)).argmax())
    return [np.nan if array is None or not len(array) else array[index] for array in (a, b)]


def _detect_type_faults(call: Call, r_values: NamedArrays) -> Iterator[str]:
    """Describe the column types that R's ROSE rejects, or interprets differently."""
    arguments = call.arguments
    if "formula" in arguments:
        columns = call.read_columns()
    else:
        columns = {name: read_vector(name, arguments[name]) for name in ("response", "predicted")}
    column_levels = [
        factorize_column(column).levels
        for column in columns.values()
        if not bridge.is_numeric(column)
    ]
    r_types = [bridge.get_r_type(levels) for levels in column_levels]
    if not r_values and set(r_types) & {"ordered", "logical", "Date"}:
        yield "it rejects ordered, boolean and date columns"
    text_labels = [
        to_labels(levels)
        for levels, r_type in zip(column_levels, r_types, strict=True)
        if r_type == "text"
    ]
    if r_values and "r_compat" in arguments and not all(map(bridge.is_sorted_in_r, text_labels)):
        yield "its locale sorts the labels differently from an English locale"


def _detect_sampling_faults(call: Call, sample: Any, r_values: NamedArrays) -> Iterator[str]:
    """Describe the bugs of R's samplers that apply. `r_values` is empty if R raised an error."""
    arguments = call.arguments
    majority_count, minority_count = sorted(sample._classes.counts, reverse=True)
    if majority_count == minority_count:
        yield "with classes of equal size, it drops one class or raises an error"
    if minority_count == 1 and sample.method != "under":
        yield "with one minority row, it gives majority rows the minority label"
    if not r_values and 0 in sample._sizes:
        yield "it raises an error when a class draws no rows"
    if not r_values and sample.method == "under" and sample._sizes[0] == majority_count:
        yield "it raises an error when under-sampling draws, by chance, too many majority rows"
    formula, _ = resolve_formula(arguments["formula"], arguments["data"], arguments["carry"])
    if r_values:
        misreads_formula = r_values.keys() != call.extract_values(sample).keys()
    else:
        misreads_formula = any(node.kind != "name" for term in formula.terms for node in term)
    if misreads_formula or (formula.factors and sample.method == "rose"):
        yield "in formulas it keeps a subtracted x, loses the a of I(a/b) and smooths factor(g)"


def _detect_metric_faults(call: Call, result: Any, r_values: NamedArrays) -> Iterator[str]:
    """Describe only the bugs that are confirmed by reproducing R's values with `r_compat=True`."""
    arguments = call.arguments
    compat_result = call.run_in_python(r_compat=True)
    metric = getattr(result, "measure", "auc" if call.name == "roc_curve" else "F")
    if not _is_equal_to_r(call, compat_result, r_values):
        if call.name == "roc_curve":
            scores = compat_result._sorted_scores.get_distinct_scores()
            if np.isinf(scores).any():
                yield "it misranks infinite scores"
        is_estimated_auc = call.name == "ROSE_eval" and metric == "auc"
        if not (r_values and is_estimated_auc and _is_rounding_error(call)):
            return
        yield "a midpoint of its grid falls on a row's log-odds, so rounding decides the side"
    if arguments["r_compat"]:
        return
    if compat_result.positive != result.positive:
        yield f"it measures the second level, {compat_result.positive}, and not {result.positive}"
    if call.name == "ROSE_eval" and result.method != compat_result.method:
        yield "its default, the holdout, scores the rows that it was trained from"
    elif call.name == "ROSE_eval" and metric != "auc" and arguments["predict_type"] is None:
        yield "it compares log-odds, not probabilities, with the threshold"
    if metric == "F":
        yield "its F is half of the true F"
    if metric == "auc":
        overrides = _get_exact_auc_overrides(call, compat_result)
        exact = call.run_in_python(r_compat=False, positive=compat_result.positive, **overrides)
        aucs = np.atleast_1d(exact.auc if call.name == "roc_curve" else exact.acc)
        is_flipped = aucs < 0.5
        if is_flipped.any():
            yield "it turns an AUC below 0.5 into 1 - AUC"
        r_aucs = r_values.get("auc", r_values.get("acc"))
        if _compute_relative_difference(np.where(is_flipped, 1 - aucs, aucs), r_aucs) > TOLERANCE:
            yield "it takes the AUC from a grid of 100 thresholds"


def _get_exact_auc_overrides(call: Call, compat_result: Any) -> dict[str, object]:
    """Select R's assessment method, and unset `predict_type`, which only `r_compat` uses here."""
    if call.name != "ROSE_eval":
        return {}
    return {"method_assess": compat_result.method, "predict_type": None}


def _is_equal_to_r(call: Call, result: Any, r_values: NamedArrays) -> bool:
    """Return whether R returned values, and `result` matches each within `TOLERANCE`."""
    python_values = call.extract_values(result)
    return bool(r_values) and all(
        _compute_relative_difference(python_values[name], r_values[name]) <= TOLERANCE
        for name in r_values
    )


def _is_rounding_error(call: Call) -> bool:
    """Retry on probabilities: unlike the log-odds of rounded data, they are never midpoints."""
    retry = replace(call, arguments=call.arguments | {"predict_type": "response"})
    return _is_equal_to_r(retry, retry.run_in_python(r_compat=True), retry.run_in_r())
