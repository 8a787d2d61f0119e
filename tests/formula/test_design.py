import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import rose_py as rp
from rose_py._formula.design import DesignSpec
from validation.tables import build_dataset, make_mixed_table

DATA = make_mixed_table(60, 20, seed=0).assign(
    flag=lambda d: d["k"] > 3, coded=pd.Categorical([3, 1] * 30)
)


def build_design_frame(right_side, data=DATA, **options):
    dataset = build_dataset(f"y ~ {right_side}", data, **options)
    design = DesignSpec.fit(dataset.schema.formula, dataset)
    return pd.DataFrame(design.build_matrix(dataset).T, columns=design.column_names)


@pytest.mark.parametrize(
    "right",
    ["g + h", "g * h", "g + h - 1", "a:g", "a * g * h", "g / a", "C(k) + flag", "np.log(b)"],
)
def test_design_matrix_matches_patsy(right):
    expected = patsy.dmatrix(right, DATA.astype({"h": object}), return_type="dataframe")
    expected = expected.drop(columns="Intercept", errors="ignore")
    actual = build_design_frame(right)
    assert sorted(actual) == sorted(expected)
    assert_allclose(actual, expected[actual.columns])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(-a^2 + 2^-1 * k^2^0.5)", -(DATA["a"] ** 2) + DATA["k"] ** 2**0.5 / 2),
        ("I(b / 2 / 5 - k - 1)", DATA["b"] / 10 - DATA["k"] - 1),
        ("I(a > 0 & !flag | g == 'u')", (DATA["a"] > 0) & ~DATA["flag"] | (DATA["g"] == "u")),
        ("I(flag == TRUE)", DATA["flag"]),
        ("I(coded == 3)", DATA["coded"] == 3),
        ("pmax(a, 0)", DATA["a"].clip(0)),
        ("factor(k > 2)", DATA["k"] > 2),
    ],
)
def test_expressions_follow_r_semantics(term, expected):
    assert_allclose(build_design_frame(term).squeeze(), expected)


def test_durations_are_converted_to_days():
    assert_allclose(
        build_design_frame("t", DATA.assign(t=pd.to_timedelta(DATA["k"], "D")))["t"], DATA["k"]
    )


def test_missing_inputs_propagate_to_terms():
    data = make_mixed_table(200, 50, seed=0, with_missing=True)
    actual = build_design_frame("I(a > 0) + g", data, na_action="keep").isna().to_numpy()
    assert (actual == data[["a", "g", "g"]].isna()).all(axis=None)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lspline(a, 2)", "function lspline isn't supported"),
        ("eval(a)", "isn't supported"),
        ("log(h)", "mixes labels with arithmetic"),
        ("I(g >= 'u')", "mixes labels with arithmetic or order"),
        ("as.numeric(coded)", "mixes labels with arithmetic"),
        ("I(coded == '1')", "mixes labels with arithmetic"),
        ("I(h > 1)", "mixes labels with arithmetic"),
        ("exp(4 * b)", "undefined, infinite"),
        ("exp(2 * b):exp(b + b)", "too large"),
        ("I(TRUE)", "not a term"),
        ("log(a)", f"undefined, infinite or a new level in {np.sum(DATA['a'] < 0)} rows"),
    ],
)
def test_invalid_term_raises(term, message):
    with pytest.raises(ValueError, match=message):
        build_design_frame(term)


@pytest.mark.parametrize(
    "term", ["I(k / k > 0.5)", "I(!(k / k > 0.5))", "factor(k / k == 1 & b > 0)"]
)
def test_undefined_values_propagate_through_comparisons(term):
    with pytest.raises(ValueError, match=f"undefined.* in {np.sum(DATA['k'] == 0)} rows"):
        rp.case_control_logit(f"y ~ {term}", DATA, prevalence=0.1)


def test_oversized_interaction_raises_before_encoding():
    binary_features = pd.DataFrame(np.random.RandomState(0).rand(60, 16) < 0.5).add_prefix("f")
    with pytest.raises(ValueError, match="65,536 model columns"):
        build_design_frame(":".join(binary_features), binary_features.assign(y=DATA["y"]))
