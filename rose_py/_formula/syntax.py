"""Parse an R formula into a syntax tree. The text is never executed as code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NoReturn

from rose_py._stored import Serializable
from rose_py._utils.checks import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH

_NAME_CHARACTER = r"""[^-+*/:^~(),<>=!&|%`"'\s]"""
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?(?!{_NAME_CHARACTER}))
    | (?P<name>(?:(?:base|stats|splines|survival)::)?{_NAME_CHARACTER}+)
    | (?P<quoted>`(?:[^`\\]|\\.)*+`)
    | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
    | (?P<symbol>%[a-z/*]*%|\*\*|[<>=!]=|\S)""",
    re.VERBOSE | re.DOTALL,
)
# The precedence of R's operators: a higher value binds more tightly.
_BINARY_PRECEDENCE = {"|": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, "%in%": 7, ":": 8, "^": 10}
_BINARY_PRECEDENCE |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 4)
_UNARY_PRECEDENCE = {"!": 3, "-": 9, "+": 9}


@dataclass(frozen=True)
class SyntaxNode(Serializable, tag="Node"):
    """A node of a formula. A "chain" joins operators of equal precedence, such as a + b - c.

    The parser reads an R constant such as TRUE as a "name", which `resolve_names` then converts.
    """

    kind: Literal["name", "dot", "number", "constant", "text", "call", "keyword", "unary", "chain"]
    value: str = ""  # the name, literal, function, argument's name or unary operator
    args: tuple["SyntaxNode", ...] = ()
    operators: tuple[str, ...] = ()
    label: str = field(default="", compare=False)  # as the user typed it

    def walk(self) -> Iterator["SyntaxNode"]:
        """Yield this node and its descendants, in pre-order."""
        yield self
        for arg in self.args:
            yield from arg.walk()

    def get_column_names(self) -> list[str]:
        """Return the names of the columns that this subtree references."""
        return [node.value for node in self.walk() if node.kind == "name"]

    def is_call_to(self, *functions: str) -> bool:
        """Return whether this node is a call to any of `functions`."""
        return self.kind == "call" and self.value in functions


def parse_formula(formula: str) -> tuple[SyntaxNode, SyntaxNode]:
    """Return the syntax trees of the left and right sides of `formula`."""
    if not isinstance(formula, str):
        raise TypeError(f'formula must be a string such as "y ~ ."; got {type(formula).__name__}.')
    if len(formula) > MAX_FORMULA_LENGTH:
        raise ValueError(
            f"The formula has {len(formula):,} characters, which exceeds the limit of "
            f'{MAX_FORMULA_LENGTH:,}. Select the columns first and write "y ~ .".'
        )
    parser = _Parser(formula)
    left = parser.parse_expression()
    parser.expect_token("~")
    right = parser.parse_expression()
    parser.expect_token("")
    return left, right


class _Parser:
    """A precedence-climbing parser."""

    def __init__(self, formula: str) -> None:
        self.formula = formula
        self.tokens = _TOKEN.finditer(formula)
        self.depth = 0
        self.token = ""  # the current token, which is empty at the end of the formula
        self.kind = ""  # its group in _TOKEN
        self.start = 0  # its offset in the formula
        self.end = 0  # the offset just after the previous token
        self.read_token()

    def read_token(self) -> str:
        """Return the current token, and advance to the next."""
        consumed = self.token
        self.end = self.start + len(self.token)
        if match := next(self.tokens, None):
            self.kind = str(match.lastgroup)
            self.token = match[0]
            self.start = match.start()
        else:
            self.kind = ""
            self.token = ""
            self.start = len(self.formula)
        return consumed

    @property
    def operator(self) -> str:
        return "^" if self.token == "**" else self.token

    def expect_token(self, token: str) -> None:
        if self.token.startswith("%") and len(self.token) > 1:
            raise ValueError(
                f"The operator {self.token} isn't supported in a formula. Compute the term as a "
                "column."
            )
        if self.token != token:
            self.raise_syntax_error(repr(token) if token else "an operator")
        self.read_token()

    def raise_syntax_error(self, expected: str) -> NoReturn:
        location = repr(self.formula[self.start : self.start + 20]) if self.token else "its end"
        raise ValueError(
            f"The formula needs {expected} at {location}. Write it as in R, such as "
            '"y ~ ." or "y ~ x + `loan amt`", with backticks around unusual names.'
        )

    def parse_expression(self, min_precedence: int = 0) -> SyntaxNode:
        """Parse an expression, consuming only operators that bind above `min_precedence`."""
        self.depth += 1
        if self.depth > MAX_FORMULA_DEPTH:
            raise ValueError(
                f"The formula is nested deeper than the limit of {MAX_FORMULA_DEPTH} levels. "
                "Compute the term as a column instead."
            )
        start = self.start
        node = self.parse_operand()
        while (precedence := _BINARY_PRECEDENCE.get(self.operator, 0)) > min_precedence:
            args = [node]
            operators = []
            while _BINARY_PRECEDENCE.get(self.operator) == precedence:
                operators.append(self.operator)
                self.read_token()
                is_right_associative = operators[-1] == "^"
                args.append(
                    self.parse_expression(precedence - 1 if is_right_associative else precedence)
                )
            node = SyntaxNode(
                "chain",
                args=tuple(args),
                operators=tuple(operators),
                label=self.formula[start : self.end],
            )
        self.depth -= 1
        return node

    def parse_operand(self) -> SyntaxNode:
        start = self.start
        kind = self.kind
        if self.token == "(":
            self.read_token()
            node = self.parse_expression()
            self.expect_token(")")
            return node
        if self.token in _UNARY_PRECEDENCE:
            operator = self.read_token()
            arg = self.parse_expression(_UNARY_PRECEDENCE[operator])
            return SyntaxNode("unary", operator, (arg,), label=self.formula[start : self.end])
        if kind in ("symbol", ""):
            self.raise_syntax_error("a column")
        token = self.read_token()
        if kind == "name" and self.token == "(":
            function = token.removeprefix("np.").rpartition("::")[2]  # np.log is statsmodels' log
            return SyntaxNode(
                "call", function, self.parse_arguments(), label=self.formula[start : self.end]
            )
        if kind == "number":
            return SyntaxNode("number", token, label=token)
        if kind == "name":
            return SyntaxNode("dot" if token == "." else "name", token, label=token)
        unquoted = re.sub(r"""\\([\\`"'])""", r"\1", token[1:-1])
        return SyntaxNode("text" if kind == "text" else "name", unquoted, label=unquoted)

    def parse_arguments(self) -> tuple[SyntaxNode, ...]:
        args: list[SyntaxNode] = []
        while not args or self.token == ",":
            self.read_token()
            arg = self.parse_expression()
            if arg.kind == "name" and self.token == "=":
                self.read_token()
                arg = SyntaxNode("keyword", arg.value, (self.parse_expression(),))
            args.append(arg)
        self.expect_token(")")
        return tuple(args)
