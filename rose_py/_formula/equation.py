"""A fitted logit as an equation that can be computed by hand."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from rose_py._formula.coding import TermComponent
from rose_py._formula.design import DesignSpec, Variable
from rose_py._formula.expressions import evaluate_expression
from rose_py._formula.functions import State
from rose_py._formula.syntax import SyntaxNode
from rose_py._formula.values import Basis
from rose_py._utils.columns import quote_name, to_days
from rose_py._utils.typing import FloatArray, Label

_MAX_DEGREE = 12
_TOLERANCE = 1e-9  # of a basis column's largest value


def format_equation(
    design: DesignSpec, coefficients: Mapping[str, float], intercept_text: str
) -> str:
    """Write the log-odds as `intercept_text` plus each term, and then define the fitted transforms.

    `coefficients` is keyed by the names of the design's columns and offsets. A column without an
    entry is omitted, and an offset without one has the coefficient 1.
    """
    lines = ["log(p / (1 - p)) =", f"  {intercept_text}"]
    for name, (_, selections) in zip(design.column_names, design.iter_columns(), strict=True):
        if coefficients.get(name):
            product = _format_column(design, selections)
            lines.append(f"  {format_sum([(coefficients[name], product)])}")
    for offset in design.offsets:
        coefficient = coefficients.get(offset.node.label, 1.0)
        lines.append(f"  {format_sum([(coefficient, _format_operand(offset.node))])}")
    definitions = dict.fromkeys(
        line
        for variable in design.variables + design.offsets
        for line in _format_call_definitions(variable)
    )
    if definitions:
        lines += ["where", *(f"  {line}" for line in definitions)]
    return "\n".join(lines)


def format_imputations(
    design: DesignSpec,
    by_input: Mapping[str, Label],
    by_column: FloatArray | None,
    time_columns: Collection[str],
) -> Iterator[str]:
    """Yield the value that replaces each missing input, and then each term that is still missing.

    `by_column`, of shape (n_columns, 1), applies to the terms whose inputs are not imputed.
    """
    for name, value in by_input.items():
        text = _format_level(value)
        if name in time_columns:
            text = f"{to_days(np.array([value]))[0]:.12g} days ({value})"
        yield f"if {_format_name(name)} is missing, it is {text}"
    if by_column is None:
        return
    for [value], (term, selections) in zip(by_column, design.iter_columns(), strict=True):
        if design.get_input_columns(term) - by_input.keys():
            yield f"if {_format_column(design, selections)} is missing, it is {value:.12g}"


def format_sum(terms: Iterable[tuple[float, str]]) -> str:
    """Join the signed products of coefficients and expressions. An empty expression is 1."""
    return " ".join(
        f"{'-' if value < 0 else '+'} {abs(value):.12g}" + (f" * {text}" if text else "")
        for value, text in terms
    )


def _format_operand(node: SyntaxNode) -> str:
    if node.is_call_to("I", "offset"):
        return _format_operand(_split_arguments(node)[0])
    if node.kind == "name":
        return _format_name(node.value)
    return node.label if node.kind == "call" else f"({node.label})"


def _format_name(name: str) -> str:
    """Quote a column's name if R would need to. An imputer's indicator is written as a call."""
    if indicator := re.fullmatch(r"is\.na\((.*)\)", name):
        return f"is.na({_format_name(indicator[1])})"
    return quote_name(name)


def _split_arguments(call: SyntaxNode) -> tuple[SyntaxNode, list[SyntaxNode]]:
    """Return a call's argument x, whether it is named or positional, and its other arguments."""
    named = [arg for arg in call.args if arg.kind == "keyword" and arg.value == "x"]
    x, *_ = named + [arg for arg in call.args if arg.kind != "keyword"]
    return x.args[0] if named else x, [arg for arg in call.args if arg is not x]


def _format_level(level: object) -> str:
    text = json.dumps(level, ensure_ascii=False, default=str)
    return text.upper() if isinstance(level, bool) else text


def _format_column(design: DesignSpec, selections: list[tuple[TermComponent, int]]) -> str:
    return " * ".join(_format_component(design, *selection) for selection in selections)


def _format_component(design: DesignSpec, component: TermComponent, column_index: int) -> str:
    variable = design.variables[component.variable]
    if variable.levels is None or component.by_level is None:
        return _format_operand(variable.node) + component.suffixes[column_index]
    node = variable.node
    # The other arguments of factor() may relabel the levels.
    if node.is_call_to("C") or (node.is_call_to("factor") and len(node.args) == 1):
        node, _ = _split_arguments(node)
    indicators = [
        (weight, f"({_format_operand(node)} == {_format_level(level)})")
        for weight, level in zip(component.get_contrast(column_index), variable.levels, strict=True)
        if weight
    ]
    if len(indicators) == 1 and indicators[0][0] == 1:
        return indicators[0][1]
    return f"({format_sum(indicators)})"


def _format_call_definitions(variable: Variable) -> Iterator[str]:
    """Yield the definition of each call in `variable` that was fitted to the training rows."""
    for node in variable.node.walk():
        state = variable.states.get(node.label, {})
        if node.is_call_to("poly", "bs", "ns"):
            yield from _format_basis_definition(node, state)
        elif "centre" in state:
            shift = format_sum([(-state["centre"], "")])
            operand = _format_operand(_split_arguments(node)[0])
            yield f"{node.label} = ({operand} {shift}) / {state['scale']:.12g}"
        elif "breaks" in state:
            inner_breaks = ", ".join(f"{value:.12g}" for value in state["breaks"][1:-1])
            yield f"{node.label} has the breaks -Inf, {inner_breaks}, Inf"


@dataclass(frozen=True)
class _Grid:
    """A stub of the data, which returns `values` for any column name."""

    values: FloatArray

    def __len__(self) -> int:
        return len(self.values)

    def get_variable(self, name: str) -> FloatArray:
        return self.values


def _format_basis_definition(node: SyntaxNode, state: State) -> Iterator[str]:
    """Restate each column of a spline or polynomial in powers and truncated powers.

    Both bases span the same functions, so a regression on a grid finds the exact coefficients.
    """
    knots = np.unique(state.get("knots", []))
    origin = 0.0
    span = 1.0
    if len(knots):
        origin = knots[0]
        span = knots[-1] - origin
    elif "alpha" in state:  # poly()'s recurrence centers, and its squared norms
        origin = state["alpha"][0]
        span = np.sqrt(state["norms2"][1] / state["norms2"][0])
    unit_knots = (knots - origin) / span
    edges = np.r_[-1, unit_knots, 2]
    grid = np.linspace(edges[:-1], edges[1:], 2 * _MAX_DEGREE).ravel()
    x, options = _split_arguments(node)
    call = replace(node, args=(SyntaxNode("name", "x"), *options))
    basis = evaluate_expression(call, _Grid(origin + span * grid), {call.label: state})
    assert isinstance(basis, Basis)
    tolerances = _TOLERANCE * np.abs(basis.values).max(axis=1)
    for degree in range(1, _MAX_DEGREE + 1):
        powers = np.r_[np.arange(degree + 1), np.full(len(knots), degree)]
        truncated = np.maximum(grid[:, None] - unit_knots, 0) ** degree
        matrix = np.hstack([np.vander(grid, degree + 1, increasing=True), truncated])
        solution = np.linalg.lstsq(matrix, basis.values.T, rcond=None)[0]
        if (np.abs(matrix @ solution - basis.values.T) <= tolerances).all():
            break
    else:
        raise ValueError(
            f"The term {node.label} can't be written out: it has repeated knots, or a degree above "
            f"{_MAX_DEGREE}."
        )
    operand = _format_operand(x)
    shifted = f"({operand} {format_sum([(-origin, '')])})" if origin else operand
    expressions = ["", shifted, *(f"{shifted}^{power}" for power in range(2, degree + 1))]
    expressions += [f"pmax({operand} {format_sum([(-knot, '')])}, 0)^{degree}" for knot in knots]
    for index, column in enumerate(solution.T):
        terms = [
            (value / span**power, text)
            for value, power, text in zip(column, powers, expressions, strict=True)
            if abs(value) > tolerances[index] / 10
        ]
        yield f"{node.label}[{index}] = {format_sum(terms)}"
