"""Evaluate a variable of a formula, such as log(x) or I(k^2 > 3), by R's rules."""

import inspect
from dataclasses import dataclass
from functools import cache
from typing import get_args

import numpy as np

from rose_py._formula.functions import FUNCTIONS, STORED_FUNCTIONS, State, is_in
from rose_py._formula.syntax import SyntaxNode
from rose_py._formula.terms import CONSTANTS
from rose_py._formula.values import (
    ColumnSource,
    Factor,
    LabelError,
    Logical,
    Value,
    as_factor,
    count_rows,
    is_missing,
    make_logical,
    to_numeric,
    to_value,
)
from rose_py._utils.checks import MAX_DENSE_LEVELS, check_integer
from rose_py._utils.columns import EncodedColumn, to_labels
from rose_py._utils.typing import FloatArray, Label

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
# The key in `states` for the levels of computed factors. Every other key is the label of a call.
LEVELS_STATE_KEY = "levels"
_PER_ROW_PARAMETERS = ("x", "test", "yes", "no")  # any other parameter is a constant option


def evaluate_expression(node: SyntaxNode, rows: ColumnSource, states: dict[str, State]) -> Value:
    """Evaluate `node` on `rows`. A stateful function with no entry in `states` adds one."""
    try:
        with np.errstate(all="ignore"):  # the caller reports values that aren't finite
            return _Evaluator(rows, states).evaluate_node(node)
    except LabelError as error:
        raise ValueError(
            f"The term {node.label} mixes labels with arithmetic or order comparisons. "
            "Compute it as a column."
        ) from error
    except ValueError as error:
        raise ValueError(
            f"The term {node.label} can't be evaluated: {str(error).rstrip('.')}."
        ) from error


@dataclass(frozen=True)
class _Evaluator:
    rows: ColumnSource
    states: dict[str, State]

    def evaluate_node(self, node: SyntaxNode) -> Value:
        if node.kind == "name":
            return to_value(self.rows.get_variable(node.value))
        if node.kind == "text":
            return Factor(np.zeros(1, np.intp), [node.value])
        if node.kind in ("number", "constant"):
            values = np.array([CONSTANTS.get(node.value, node.value)], dtype=float)
            return Logical(values) if node.value in ("TRUE", "T", "FALSE", "F", "NA") else values
        if node.kind == "call":
            return self.evaluate_call(node)
        result = self.evaluate_per_row(node.args[0])
        if node.kind == "unary":
            x = to_numeric(result)
            if node.value == "!":
                return make_logical(x == 0, np.isnan(x))
            return _ARITHMETIC[node.value](0, x)
        for operator, arg in zip(node.operators, node.args[1:], strict=True):
            operand = self.evaluate_node(arg) if operator == "%in%" else self.evaluate_per_row(arg)
            result = _apply_operator(operator, result, operand)
        return result

    def evaluate_per_row(self, node: SyntaxNode) -> Value:
        """Evaluate `node` to one value per row or one constant. Raise where R would recycle."""
        value = self.evaluate_node(node)
        if count_rows(value) != (len(self.rows) if node.get_column_names() else 1):
            raise ValueError(f"{node.label} is a vector. Test for membership with %in%")
        return value

    def evaluate_call(self, node: SyntaxNode) -> Value:
        if node.value not in STORED_FUNCTIONS:
            raise ValueError(
                f"the function {node.value} isn't supported. Compute it as a column, or use "
                f"arithmetic, comparisons, {', '.join(FUNCTIONS)}"
            )
        signature = _get_signature(node.value)
        is_stateful = "state" in signature.parameters
        state_args = [self.states.setdefault(node.label, {})] if is_stateful else []
        positional_args = [arg for arg in node.args if arg.kind != "keyword"]
        keyword_args = {
            _to_python_name(arg.value): arg.args[0] for arg in node.args if arg.kind == "keyword"
        }
        try:
            bound = signature.bind(*state_args, *positional_args, **keyword_args)
        except TypeError as error:
            raise ValueError(f"{node.value}() {error}") from error
        for name, arg in bound.arguments.items():
            annotation = signature.parameters[name].annotation
            if isinstance(arg, tuple):
                bound.arguments[name] = tuple(
                    self.evaluate_argument(item, annotation) for item in arg
                )
            elif isinstance(arg, SyntaxNode):
                bound.arguments[name] = self.evaluate_argument(
                    arg, annotation, is_option=name not in _PER_ROW_PARAMETERS
                )
        if node.value == "c" and node.get_column_names():
            raise ValueError(f"{node.label} must list constants, not columns.")
        return STORED_FUNCTIONS[node.value](*bound.args, **bound.kwargs)

    def apply_training_levels(self, node: SyntaxNode, value: Value) -> Factor:
        """Convert `value` to a factor with the training levels first, whichever rows it has."""
        factor = as_factor(value)
        training_levels = self.states.setdefault(LEVELS_STATE_KEY, {}).setdefault(
            node.label, factor.levels
        )
        levels = list(dict.fromkeys([*training_levels, *factor.levels]))
        return Factor(
            factor.recode(levels), levels, unseen_level_count=len(levels) - len(training_levels)
        )

    def evaluate_argument(
        self, node: SyntaxNode, annotation: object, is_option: bool = False
    ) -> object:
        """Evaluate an argument, and convert it to the type in its parameter's `annotation`."""
        if is_option and node.get_column_names():
            raise ValueError(f"its options must be constants, not {node.label}")
        if annotation is Factor and node.kind == "name":
            variable = self.rows.get_variable(node.value)
            if isinstance(variable, EncodedColumn):
                labels = Factor(variable.codes, to_labels(variable.levels))
                return self.apply_training_levels(node, labels)
        value = self.evaluate_node(node) if is_option else self.evaluate_per_row(node)
        if annotation is Value:
            return value
        if annotation is Factor:
            return value if isinstance(value, Factor) else self.apply_training_levels(node, value)
        if annotation is FloatArray or FloatArray in get_args(annotation):
            return to_numeric(value)
        constants = _to_constants(value)
        if list[Label] in get_args(annotation):
            return constants
        if len(constants) != 1 or (annotation is not Label and isinstance(constants[0], str)):
            expected = "value" if annotation is Label else "number"
            raise ValueError(f"{node.label} must be a single {expected}")
        return constants[0]


def _apply_operator(operator: str, left: Value, right: Value) -> Value:
    if operator == "%in%":
        return is_in(left, right)
    if operator in ("==", "!=") and (isinstance(left, Factor) or isinstance(right, Factor)):
        return _compare_labels(as_factor(left), as_factor(right), operator)
    a = to_numeric(left)
    b = to_numeric(right)
    if operator in _ARITHMETIC:
        return _ARITHMETIC[operator](a, b)
    if operator == ":":
        if len(a) != 1 or len(b) != 1:
            raise ValueError(
                "inside a function, a:b is an integer range, so a and b must be scalars"
            )
        size = check_integer("the length of a:b", abs(float(b[0] - a[0])) + 1, 1, MAX_DENSE_LEVELS)
        return a + np.sign(b - a) * np.arange(size)
    is_unknown = np.isnan(a) | np.isnan(b)
    if operator in _COMPARISONS:
        return make_logical(_COMPARISONS[operator](a, b), is_unknown)
    # Three-valued logic: FALSE & NA is FALSE, and TRUE | NA is TRUE.
    if operator == "&":
        is_false = (a == 0) | (b == 0)
        return make_logical(~is_false, is_unknown & ~is_false)
    is_true = (np.abs(a) > 0) | (np.abs(b) > 0)
    return make_logical(is_true, is_unknown & ~is_true)


def _compare_labels(left: Factor, right: Factor, operator: str) -> Logical:
    if len({isinstance(level, str) for level in (*left.levels[:1], *right.levels[:1])}) > 1:
        raise LabelError
    is_true = _COMPARISONS[operator](left.codes, right.recode(left.levels))
    return make_logical(is_true, is_missing(left) | is_missing(right))


def _to_constants(value: Value) -> list[Label]:
    if isinstance(value, Factor):
        return [value.levels[code] for code in value.codes]
    return [bool(x) if isinstance(value, Logical) else x for x in to_numeric(value).tolist()]


def _to_python_name(r_name: str) -> str:
    return r_name.lower().replace(".", "_")


@cache
def _get_signature(function: str) -> inspect.Signature:
    return inspect.signature(STORED_FUNCTIONS[function])
