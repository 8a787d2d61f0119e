"""Expand an R formula into its response, its terms, and the columns that they use."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import chain

from rose_py._formula.syntax import SyntaxNode, parse_formula
from rose_py._stored import Serializable
from rose_py._utils.checks import MAX_TERMS, format_values

CONSTANTS = {"TRUE": 1, "T": 1, "FALSE": 0, "F": 0, "NA": math.nan, "Inf": math.inf, "pi": math.pi}
_FACTOR_FUNCTIONS = ("factor", "as.factor", "C", "relevel")  # their first argument is categorical

Term = tuple[SyntaxNode, ...]  # the variables of one main effect or interaction
TermSet = dict[frozenset[SyntaxNode], None]  # an ordered set, in which a:b is b:a


@dataclass(frozen=True)
class Formula(Serializable, tag="Formula"):
    """A formula with its dot and operators expanded. Column names are strings."""

    left: SyntaxNode
    terms: tuple[Term, ...]
    intercept: bool
    predictors: tuple[str, ...]  # in order of first mention, the order in which R adds noise
    factors: frozenset[str] = frozenset()  # the predictors written as factor(x)
    offsets: tuple[SyntaxNode, ...] = ()
    strata: tuple[str, ...] = ()  # the columns that identify the matched sets

    @classmethod
    def from_columns(cls, response: str, predictors: Iterable[str]) -> "Formula":
        """Return the formula with one main effect for each predictor."""
        names = tuple(predictors)
        return cls(
            left=make_column_node(response),
            terms=tuple((make_column_node(name),) for name in names),
            intercept=True,
            predictors=names,
        )

    @property
    def response(self) -> str:
        """The response's column, or else its expression as it was typed."""
        return self.left.label

    @property
    def columns(self) -> set[str]:
        """Every column that is used, on either side."""
        return {*self.left.get_column_names(), *self.predictors}

    @property
    def variables(self) -> list[SyntaxNode]:
        """The distinct variables of the terms, such as x and log(k) in x:log(k)."""
        return list(dict.fromkeys(chain.from_iterable(self.terms)))

    def find_decimal_columns(self) -> frozenset[str]:
        """Return the columns that are compared with a threshold, where rounding error matters."""
        subnodes = (subnode for node in chain(*self.terms, self.offsets) for subnode in node.walk())
        return frozenset(
            name
            for subnode in filter(_has_threshold, subnodes)
            for name in subnode.get_column_names()
        )

    def find_missingness_tests(self) -> list[SyntaxNode]:
        """Return the variables that can have a value in rows where an input is missing."""
        compound = (node for node in chain(*self.terms, self.offsets) if node.args)
        return [node for node in compound if any(map(_can_absorb_missing, node.walk()))]


def read_formula(
    text: str, columns: Collection[str], excluded_columns: Collection[str] = ()
) -> Formula:
    """Parse and expand a formula against `columns`. The dot omits `excluded_columns`."""
    left, right = parse_formula(text)
    left = _resolve_response(left, columns)
    right = resolve_names(right, columns)
    strata = [
        name
        for node in right.walk()
        if node.is_call_to("strata")
        for name in node.get_column_names()
    ]
    excluded = {*left.get_column_names(), *strata, *excluded_columns}
    dot_columns = [name for name in columns if name not in excluded]
    expander = _Expander(dot_columns)
    terms = [expander.sort_variables(term) for term in sorted(expander.expand_node(right), key=len)]

    variables = list(dict.fromkeys(chain.from_iterable(terms)))
    used_columns = {name for node in variables for name in node.get_column_names()}
    if overlap := used_columns.intersection(left.get_column_names()):
        raise ValueError(
            f"{format_values(overlap)} is on both sides of the formula. Remove it from one."
        )
    mentions = (
        dot_columns if node.kind == "dot" else node.get_column_names()
        for node in right.walk()
        if not node.args
    )
    predictors = tuple(name for name in dict.fromkeys(chain(*mentions)) if name in used_columns)
    factors = frozenset(filter(None, map(get_factor_column, variables))).union(strata)

    specials = [node for node in variables if node.is_call_to("offset", "strata")]
    terms = _remove_specials(specials, terms)
    offsets = tuple(node for node in specials if node.is_call_to("offset"))
    return Formula(
        left=left,
        terms=tuple(terms),
        intercept=expander.intercept,
        predictors=predictors,
        factors=factors,
        offsets=offsets,
        strata=tuple(strata),
    )


def find_dot_columns(text: str, formula: Formula) -> set[str]:
    """Return the predictors that enter `formula` only through the dot in `text`."""
    return set(formula.predictors).difference(parse_formula(text)[1].get_column_names())


def make_column_node(name: str) -> SyntaxNode:
    """Return the syntax node that references column `name`."""
    return SyntaxNode("name", name, label=name)


def check_column_name(name: str, columns: Collection[str], parameter: str = "data") -> str:
    """Return `name` if it is in `columns`. Otherwise raise, suggesting the closest matches."""
    if name in columns:
        return name
    if close_matches := get_close_matches(name[:100], list(columns)):
        hint = f"Did you mean {format_values(close_matches)}?"
    else:
        hint = f"It has {format_values(columns)}."
    raise ValueError(f"{parameter} has no column {name!r}. {hint}")


def get_factor_column(node: SyntaxNode) -> str | None:
    """Return the x of factor(x), C(x, ...) or relevel(x, ...), if it is a plain column."""
    if not node.is_call_to(*_FACTOR_FUNCTIONS):
        return None
    inner = node.args[0]
    return inner.value if inner.kind == "name" else get_factor_column(inner)


def _has_threshold(node: SyntaxNode) -> bool:
    is_comparison = any(operator[0] in "<>=!%" for operator in node.operators)
    return is_comparison or node.is_call_to("cut", "floor", "ceiling")


def _can_absorb_missing(node: SyntaxNode) -> bool:
    return node.is_call_to("is.na", "ifelse") or not {"%in%", "&", "|"}.isdisjoint(node.operators)


def _resolve_response(left: SyntaxNode, columns: Collection[str]) -> SyntaxNode:
    if left.is_call_to("factor", "as.factor", "C") and len(left.args) == 1:
        return _resolve_response(left.args[0], columns)
    if left.kind in ("name", "number"):
        return make_column_node(check_column_name(left.value, columns))
    left = resolve_names(left, columns)
    is_comparison = left.kind == "chain" and left.operators[0] not in ("+", "-", "*", "/", "^", ":")
    if (left.kind != "call" and not is_comparison) or not _is_column_expression(left):
        raise ValueError(
            "The left side of the formula must be one column, or a condition such as "
            f'I(status == "bad"); got {left.label!r}.'
        )
    return left


def resolve_names(node: SyntaxNode, columns: Collection[str]) -> SyntaxNode:
    """Resolve each name to a column or an R constant. Subtracted names are validated too."""
    if node.kind == "name" and node.value not in columns:
        if node.value in CONSTANTS:
            return replace(node, kind="constant")
        if re.fullmatch("[0-9]+L", node.value):
            return replace(node, kind="number", value=node.value[:-1])
        check_column_name(node.value, columns)
    if not node.args:
        return node
    args = list(node.args)
    if node.is_call_to("C"):
        if len(args) == 2 and args[1].kind == "call":
            args[1:] = _unpack_contrast_call(args[1])
        args[1:] = map(_convert_contrast_to_text, args[1:])
    return replace(node, args=tuple(resolve_names(arg, columns) for arg in args))


def _unpack_contrast_call(call: SyntaxNode) -> list[SyntaxNode]:
    """Convert R's contr.treatment(3, base = 2), or patsy's Treatment("b"), to arguments of C()."""
    options = list(call.args)
    if options and options[0].kind != "keyword":
        if call.value.startswith("contr."):
            options = [  # the first argument is the number of levels
                arg
                if arg.kind == "keyword"
                else SyntaxNode("keyword", "base", (arg,), label=arg.label)
                for arg in options[1:]
            ]
        else:
            options[0] = SyntaxNode("keyword", "reference", (options[0],), label=options[0].label)
    return [replace(call, kind="text", args=()), *options]


def _convert_contrast_to_text(node: SyntaxNode) -> SyntaxNode:
    """Convert the contr.sum of C(x, contr.sum) to a string, since it is not a column."""
    if node.kind == "keyword" and node.value == "contr":
        return replace(node, args=(_convert_contrast_to_text(node.args[0]),))
    return replace(node, kind="text") if node.kind == "name" else node


def _remove_specials(specials: list[SyntaxNode], terms: list[Term]) -> list[Term]:
    """Remove offset() and strata() from `terms`, since they have no coefficient."""
    for node in specials:
        if any(node in term and len(term) > 1 for term in terms):
            raise ValueError(f"{node.label} can't be part of an interaction. Add it with '+'.")
        if node.is_call_to("strata") and any(arg.kind != "name" for arg in node.args):
            raise ValueError(f"strata() takes only columns; got {node.label}.")
    return [term for term in terms if term[0] not in specials]


class _Expander:
    """Expands the operators of a formula into terms, by R's rules."""

    def __init__(self, dot_columns: list[str]) -> None:
        self.dot_variables = list(map(make_column_node, dot_columns))
        self.intercept = True
        self.term_count = 0  # of all the terms generated, including intermediate ones
        self.mention_order: dict[SyntaxNode, int] = {}

    def sort_variables(self, term: frozenset[SyntaxNode]) -> Term:
        """List an interaction's variables as R does, in order of first mention."""
        return tuple(sorted(term, key=self.mention_order.__getitem__))

    def expand_node(self, node: SyntaxNode, is_added: bool = True) -> TermSet:
        """Return the terms of `node`. `is_added` is false within a subtracted expression."""
        if node.kind == "dot":
            return self.build_main_effects(self.dot_variables)
        if node.kind == "name" or (node.kind == "call" and _is_column_expression(node)):
            return self.build_main_effects([node])
        if node.kind == "number" and node.value in ("0", "1"):
            self.intercept = is_added == (node.value == "1")
            return {}
        if node.kind == "unary" and node.value != "!":
            return self.apply_operator({}, node.value, node.args[0], is_added)
        if node.kind == "chain" and node.operators[0] in ("+", "-", ":", "*", "/", "%in%", "^"):
            terms = self.expand_node(node.args[0], is_added)
            for operator, arg in zip(node.operators, node.args[1:], strict=True):
                terms = self.apply_operator(terms, operator, arg, is_added)
            return terms
        raise ValueError(
            f"{node.label!r} is not a term of a formula. Name a column, with backticks if "
            "necessary, and put arithmetic and comparisons inside I()."
        )

    def apply_operator(
        self, left: TermSet, operator: str, node: SyntaxNode, is_added: bool
    ) -> TermSet:
        if operator == "^":
            return self.expand_power(left, node)
        right = self.expand_node(node, is_added != (operator == "-"))
        if operator == "+":
            left |= right
            return left
        if operator == "-":
            for term in right:
                left.pop(term, None)
            return left
        if not left or not right:
            raise ValueError(f"{operator!r} needs a column on each side, near {node.label!r}.")
        if operator == ":":
            return self.build_interactions(left, right)
        if operator == "*":
            return left | right | self.build_interactions(left, right)
        if operator == "/":
            return left | self.build_interactions(_merge_terms(left), right)
        return self.build_interactions(left, _merge_terms(right))

    def expand_power(self, base: TermSet, exponent: SyntaxNode) -> TermSet:
        if exponent.kind != "number" or float(exponent.value) % 1 or float(exponent.value) < 1:
            raise ValueError(
                f"A power of terms must be a positive integer; got {exponent.label!r}. "
                "For arithmetic write I(x^2)."
            )
        terms = base
        for _ in range(min(int(float(exponent.value)), len(base)) - 1):
            terms = self.build_interactions(terms, base)
        return terms

    def build_interactions(self, left: TermSet, right: TermSet) -> TermSet:
        # Weight each interaction by its length, so that an oversized formula fails quickly.
        self.record_term_count(
            (len(right) * sum(map(len, left)) + len(left) * sum(map(len, right))) // 2
        )
        return dict.fromkeys(a | b for a in left for b in right)

    def build_main_effects(self, variables: list[SyntaxNode]) -> TermSet:
        self.record_term_count(len(variables))
        for node in variables:
            self.mention_order.setdefault(node, len(self.mention_order))
        return dict.fromkeys(frozenset([node]) for node in variables)

    def record_term_count(self, count: int) -> None:
        self.term_count += count
        if self.term_count > MAX_TERMS:
            raise ValueError(
                f"The formula expands beyond the limit of {MAX_TERMS:,} terms. "
                "Use fewer columns or fewer interactions."
            )


def _merge_terms(terms: TermSet) -> TermSet:
    return {frozenset(chain.from_iterable(terms)): None}


def _is_column_expression(node: SyntaxNode) -> bool:
    """Return whether `node` references at least one column, and contains no dot."""
    kinds = {subnode.kind for subnode in node.walk()}
    return "name" in kinds and "dot" not in kinds
