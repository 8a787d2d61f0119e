"""Formula behavior that the golden files don't cover: fitted transform state, and errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import rose_py as rp
from tests.support import make_factor_table

DATA = make_factor_table()


def fit_logit(right, data=DATA):
    return rp.case_control_logit(f"y ~ {right}", data, prevalence=0.1)


@pytest.mark.parametrize("term", ["ns(b, 3)", "bs(b, 4)", "poly(b, 2)", "scale(b)", "cut(b, 2)"])
def test_prediction_is_independent_of_other_new_rows(term):
    model = fit_logit(term)
    newdata = DATA.assign(b=3 * DATA["b"])
    assert_allclose(model.predict(newdata[:3]), model.predict(newdata)[:3])
    assert model.predict(newdata).notna().all()
    assert np.isnan(model.predict({"b": np.nan})).all()


def test_cut_uses_r_labels_and_is_missing_outside_breaks():
    model = fit_logit("cut(a, c(0, 100, 1234.5), include.lowest = TRUE)")
    assert model.params.index[1].endswith("[T.(100,1.23e+03]]")
    assert model.predict({"a": [0, 2000]}).isna().tolist() == [False, True]


def test_predict_raises_for_unseen_computed_level():
    model = fit_logit("factor(floor(a / 100))")
    newdata = {"a": [50, 250]}
    with pytest.raises(ValueError, match=r"is 2\.0 in some rows"):
        model.predict(newdata)
    assert model.predict(newdata, unknown="nan").isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("ns(b, dof = 3)", "unexpected keyword argument 'dof'"),
        ("ns(b, a)", "options must be constants"),
        ("ns(b, knots = 99)", "must lie within the boundary knots"),
        ("poly(a > 100, 2)", "must be below its 2 distinct values"),
        ("I(g == c('u', 'v'))", "with %in%"),
        ("relevel(g, 'z')", "'z' is not among its levels"),
        ("C(g, contr.mine)", "contrast must be one of"),
        ("cut(b, c(0, 1, 9))", "undefined"),
        ("offset(b):a", "can't be part of an interaction"),
    ],
)
def test_invalid_transform_raises_descriptive_error(term, message):
    with pytest.raises(ValueError, match=message):
        fit_logit(term)


def test_computed_factor_keeps_training_levels():
    model = fit_logit(
        "factor(floor(a / 100), labels = c('low', 'high')) + relevel(factor(sign), 2)",
        DATA.assign(sign=np.sign(DATA["b"])),
    )
    newdata = pd.DataFrame({"a": [50, 150, 250], "sign": 1.0})
    expected = model.predict(newdata[:2])
    assert_allclose(model.predict(newdata[1:], unknown="nan"), [expected[1], np.nan])


def test_unseen_level_is_not_treated_as_missing():
    model = fit_logit(
        "ifelse(is.na(g), 'none', g) + I(g %in% c('u', NA)):b",
        DATA.assign(g=DATA["g"].where(DATA["a"] > 95)),
    )
    newdata = {"g": [None, "new"], "b": 0}
    assert model.predict(newdata, unknown="nan").isna().tolist() == [False, True]


@pytest.mark.parametrize(
    "contrast", ["Treatment('v')", "Treatment(reference='v')", "contr.treatment(base = 2)"]
)
def test_reference_level_accepts_r_and_patsy_syntax(contrast):
    expected = smf.logit("y ~ C(g, Treatment('v'))", DATA).fit(disp=0).params
    assert_allclose(fit_logit(f"C(g, {contrast})").params[1:], expected[1:])


def test_unknown_reference_level_raises():
    with pytest.raises(ValueError, match="'z' is not among its levels"):
        fit_logit("C(g, Treatment('z'))")


@pytest.mark.filterwarnings("ignore:Dropped rows")
@pytest.mark.parametrize(
    ("term", "reference"),
    [
        ("relevel(factor(k), ref = 2)", 2),
        ("C(k, base = 3)", 3),
        ("factor(k, labels = c('A', 'B', 'C', 'D'))", "B"),
        ("factor(k, levels = 4:1)", 4),
        ("relevel(h, ref = 3)", "v"),
    ],
)
def test_empty_level_keeps_its_index(term, reference):
    k = np.resize([1, 2, 3, 4], len(DATA))
    data = DATA.assign(k=k, b=DATA["b"].mask(k == 1), h=pd.Categorical(DATA["g"], list("zuvw")))
    model = fit_logit(f"b + {term}" if "k" in term else term, data)
    assert model.table().query("reference")["level"].tolist() == [reference]
    assert model.predict(data[1:3]).notna().all()


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ I(v >= 5.7)", "y ~ cut(v, c(0, 5.2, 9))", "y ~ I(v %in% 6.1)", "I(v >= 5.7) ~ b"],
)
def test_float32_at_threshold_matches_float64(formula, dtype):
    data = DATA.assign(v=np.resize([5.2, 5.7, 6.1], len(DATA)))
    float32_data = data.astype({"v": dtype})
    model = rp.case_control_logit(formula, float32_data, prevalence=0.1)
    expected = rp.case_control_logit(formula, data, prevalence=0.1)
    assert_allclose(model.predict(float32_data), expected.predict(data))


def test_factor_levels_match_across_float_precisions():
    data = DATA.assign(v=np.resize([5.2, 5.7, 6.1], len(DATA)))
    float32_data = data.astype({"v": "float32"})
    assert_allclose(
        fit_logit("factor(v)", float32_data).predict(data),
        fit_logit("factor(v)", data).predict(float32_data),
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_spline_with_point_mass_at_boundary_fits_in_every_fold(sign):
    data = make_factor_table(300, 60)
    data["debt"] = sign * (data["b"] - data["b"].quantile(0.335)).clip(lower=0)
    evaluation = rp.evaluate("y ~ ns(debt, df = 3)", data, seed=1)
    assert evaluation.table().loc["auc", "estimate"] > 0.65
