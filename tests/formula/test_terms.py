import linecache
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rose_py as rp
from rose_py._formula.terms import read_formula
from tests.support import make_factor_table

COLUMNS = ["y", "a", "b", "c", "x.1", "loan amt"]


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        (".", "a, b, c, x.1, loan amt"),
        (". - b - `loan amt`", "a, c, x.1"),
        ("a * b", "a, b, a:b"),
        ("b:a + a:b + c", "c, b:a"),
        ("(a + b + c)^2 - a:c", "a, b, c, a:b, b:c"),
        ("(a + b)**9", "a, b, a:b"),
        ("b + a + a:b", "b, a, b:a"),
        ("a / b", "a, a:b"),
        ("a + b %in% c", "a, b:c"),
        ("+a +\n log( b )", "a, log( b )"),
        ("1", ""),
    ],
)
def test_terms_expand_as_in_r(right, terms):
    actual = read_formula(f"y ~ {right}", COLUMNS).terms
    assert ", ".join(":".join(node.label for node in term) for term in actual) == terms


@pytest.mark.parametrize(
    ("right", "intercept"), [("a", True), ("a - 1", False), ("0 + a", False), ("-1 + a + 1", True)]
)
def test_intercept_is_controlled_by_zero_and_one(right, intercept):
    assert read_formula(f"y ~ {right}", COLUMNS).intercept is intercept


def test_predictors_come_in_order_of_first_mention():
    formula = read_formula("factor(y) ~ I(c / a) + C(b) + a", COLUMNS)
    assert (formula.response, formula.predictors, formula.factors) == ("y", ("c", "a", "b"), {"b"})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "needs '~' at its end"),
        ("y ~", "needs a column"),
        ("y ~ loan amt", "backticks"),
        ("y ~ (a", "needs ')'"),
        ("y ~ . - bb", "no column 'bb'. Did you mean 'b'?"),
        ("zzz ~ a", "It has 'y', 'a'"),
        ("y + a ~ b", "left side of the formula must be one column"),
        ("y ~ y + a", "on both sides"),
        ("y ~ a > 2", "inside I()"),
        ("y ~ a^b", "write I(x^2)"),
        ("y ~ a:1", "needs a column on each side"),
        ("y ~ __import__('os')", "not a term"),
    ],
)
def test_invalid_formula_raises_descriptive_error(formula, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read_formula(formula, COLUMNS)


def test_non_string_formula_raises():
    with pytest.raises(TypeError, match="formula must be a string"):
        rp.ROSE(["y", "a"], make_factor_table())


ATOMS = st.sampled_from(["a", "b", "g", "a", "b", "g", ".", "0", "1", "2", "1e999", "'u'", "TRUE"])
ATOMS |= st.sampled_from(["a", "b", "g", "3", "NA", "c(0, 1)", "c('u', 'v')", "1:3", "contr.sum"])
OPERATORS = "+ + - * / : ^ ** %in% < == != & |".split()  # noqa: SIM905
CALLS = ["", "-", "!", "I", "I", "log", "factor", "C", "np.exp", "pmin", "poly", "as.numeric"]
CALLS += ["ns", "bs", "scale", "cut", "relevel", "is.na", "c", "offset", "round", "ifelse"]
KEYWORDS = ["", "", "df = ", "knots = ", "ref = ", "breaks = ", "labels = ", "raw = ", "state = "]
KEYWORDS += ["Boundary.knots = ", "levels = ", "center = ", "base = ", "x = ", "contr.sum, base = "]
WELL_FORMED = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds("{}({})".format, st.sampled_from(CALLS), inner)
        | st.builds("pmax({}, {})".format, inner, inner)
        | st.builds("ifelse({}, {}, {})".format, inner, inner, inner)
        | st.builds(
            "{}({}, {}{})".format,
            st.sampled_from(CALLS[3:]),
            inner,
            st.sampled_from(KEYWORDS),
            inner,
        )
    ),
    max_leaves=6,
)
TOKEN_LISTS = st.lists(ATOMS | st.sampled_from([*OPERATORS, *"()=`\"',~\\ y"]) | st.characters())


FACTOR_TABLE = make_factor_table()


@settings(max_examples=600)
@given(WELL_FORMED | WELL_FORMED.map("I({})".format) | TOKEN_LISTS.map("".join))
def test_arbitrary_formula_fits_or_raises_explicit_value_error(right):
    failure = None
    try:
        fit = rp.case_control_logit(f"y ~ {right}", FACTOR_TABLE, prevalence=0.1)
    except ValueError:
        failure = pytest.ExceptionInfo.from_current().traceback[-1]
    if failure is None:
        assert fit.pvalues.notna().all()
    else:
        assert "rose_py" in failure.path.parts
        assert "raise ValueError" in linecache.getline(str(failure.path), failure.lineno + 1)


def test_c_raises_for_column_arguments():
    with pytest.raises(ValueError, match="must list constants"):
        rp.case_control_logit("y ~ c(g)", make_factor_table(), prevalence=0.1)


@pytest.mark.parametrize("operator", ["%%", "%/%"])
def test_unsupported_operator_is_named(operator):
    with pytest.raises(ValueError, match=f"operator {operator} isn't supported"):
        rp.case_control_logit(f"y ~ I(a {operator} 2)", make_factor_table())
