"""Odds ratios, attributable fractions and equations. R's values are in the golden "effects"."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import rose_py as rp
from tests.support import make_factor_table
from validation.effects import estimate_coverage

DATA = make_factor_table(400, 120)
FIT = rp.case_control_logit("y ~ ns(a, 3) + g * b", DATA)


def evaluate_equation(text, data):
    """Compute the log-odds from the printed equation, with Python's arithmetic alone."""
    equation, _, definitions = text.partition("\nif ")[0].partition("\nwhere\n")
    expression = " ".join(equation.splitlines()[1:])
    for line in definitions.splitlines():
        name, definition = line.strip().rsplit(" = ", 1)
        expression = expression.replace(name, f"({definition})")
    functions = {"pmax": np.maximum, "log": np.log, "TRUE": True}
    return eval(expression.replace("^", "**").strip(), functions | dict(data.items()))


@pytest.mark.parametrize(
    "terms",
    [
        "ns(a, 4) + g * b",
        "bs(b, 5) + poly(a, 3):g",
        "bs(b, df = 4, degree = 1) + poly(a, 2, raw = TRUE)",
        "I(scale(a)^2) + C(g, sum) + I(b > 0) + offset(log(a) / 2)",
        "ns(df = 3, x = a) + scale(x = b) + factor(x = g)",
        "I(poly(a, 2)) + I(b)",
    ],
)
def test_equation_reproduces_predictions(terms):
    new = make_factor_table(seed=1).assign(b=lambda frame: 1.3 * frame["b"])
    fits = [
        rp.case_control_logit(f"y ~ {terms}", DATA, prevalence=0.02, bias="firth"),
        rp.fit_model(
            f"y ~ {terms}", DATA, "ridge_logit", remedy="under", calibration="sigmoid", seed=1
        ),
    ]
    for fit in fits:
        assert_allclose(
            expit(evaluate_equation(fit.format_equation(), new)), fit.predict(new), 1e-6
        )


def test_equation_quotes_unusual_names():
    data = DATA.assign(**{"a-b": DATA["b"].mask((DATA["y"] == 1) & (DATA.index % 2 == 0))})
    equation = rp.fit_model("y ~ `a-b`", data).format_equation()
    assert " * `a-b`\n" in equation
    assert " * is.na(`a-b`)\n" in equation


def test_equation_without_prevalence_has_no_intercept():
    assert "an unknown intercept" in FIT.format_equation()


@pytest.mark.parametrize("options", [{}, {"bias": "firth"}, {"groups": np.arange(400) % 12}])
def test_odds_ratio_of_one_level_equals_the_table(options):
    fit = rp.case_control_logit("y ~ g + b", DATA, **options)
    expected = fit.table().loc["g[T.w]", ["odds_ratio", "low", "high", "pvalue"]].astype(float)
    assert_allclose(fit.compute_odds_ratio({"g": "w"}, {"g": "u"}), expected, rtol=1e-6)


def test_saved_fit_gives_the_same_odds_ratio_and_table(tmp_path):
    fit = rp.case_control_logit("y ~ ns(a, 3) + g * b", DATA, bias="firth")
    fit.save(tmp_path / "fit.json")
    loaded = rp.load(tmp_path / "fit.json")
    first, second = (
        x.compute_odds_ratio({"a": 110}, {"a": 95}, method="wald") for x in (fit, loaded)
    )
    assert first.equals(second)
    pd.testing.assert_frame_equal(loaded.table(), fit.table())


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"b": 1}, {"b": 0}, "depends on 'g'"),
        ({"a": 99}, {}, "depends on 'a'"),
        ({"age": 1}, {"age": 0}, "got 'age'"),
        ({"g": "x", "b": 0}, {"g": "u", "b": 0}, "'x'"),
    ],
)
def test_incomplete_or_invalid_settings_raise(a, b, message):
    with pytest.raises(ValueError, match=message):
        FIT.compute_odds_ratio(a, b)


def test_spline_is_one_tested_row():
    table = FIT.table()
    assert [name for name in table.index if "ns" in name] == ["ns(a, 3)"]
    assert np.isnan(table.loc["ns(a, 3)", "odds_ratio"])
    profiled = FIT.table(method="profile").loc["ns(a, 3)", "pvalue"]
    assert profiled == pytest.approx(FIT.drop1().loc["ns(a, 3)", "pvalue"])
    constraints = np.eye(len(FIT.glm.params))[FIT.glm.params.index.str.startswith("ns")]
    wald = FIT.glm.wald_test(constraints, scalar=True)
    assert table.loc["ns(a, 3)", "pvalue"] == pytest.approx(wald.pvalue)


def test_forest_plot_prints_references_and_values():
    [values_axis] = FIT.plot().child_axes
    labels = [label.get_text() for label in values_axis.get_yticklabels()]
    assert labels[0].startswith("whole term")
    assert labels[1] == "reference"
    assert re.fullmatch(r"[\d.]+ \([\d.]+ to [\d.]+\)", labels[2])


def test_curve_is_the_odds_ratio_against_the_median():
    x, y = FIT.plot(term="b", at={"g": "v"}).lines[-1].get_data()
    expected = FIT.compute_odds_ratio({"b": x[-1]}, {"b": DATA["b"].median()}, at={"g": "v"})
    assert y[-1] == pytest.approx(expected["estimate"])


def test_attributable_fraction_of_one_exposure_has_walters_variance():
    counts = pd.DataFrame({"x": [1, 0], "cases": [600, 400], "controls": [900, 2100]})
    fit = rp.case_control_logit("cbind(cases, controls) ~ x", counts)
    remaining = 0.4 / 0.7
    standard_error = np.sqrt(600 / (400 * 1000) + 900 / (2100 * 3000))  # Walter (1975), of the log
    expected = 1 - remaining * np.exp(1.959964 * standard_error * np.array([0, 1, -1]))
    assert_allclose(fit.compute_attributable_fraction({"x": 0}), expected, rtol=1e-3)


def test_matched_attributable_fraction_has_nominal_coverage():
    assert estimate_coverage(is_matched=True, case_count=100, replicate_count=100) >= 0.9
