"""Formulas with R's functions, against `glm`'s coefficients and its predictions of new rows."""

import numpy as np
import pandas as pd

import rose_py
from validation import tables

RIGHT_SIDES = [
    "ns(a, 3)",
    "ns(a, df = 1) + b",
    "splines::ns(b, df = 5) + g",
    "ns(a, knots = c(-0.5, 0.5))",
    "ns(a, knots = 0, Boundary.knots = c(-1, 2))",
    "ns(a, df = 4, Boundary.knots = c(-1.5, 1.5))",
    "ns(log(b), 2) * h",
    "ns(a, 2):ns(b, 2)",
    "bs(a)",
    "bs(a, df = 5) + k",
    "bs(b, degree = 1, knots = c(97, 101))",
    "bs(a, 4, degree = 2) + h",
    "bs(a, knots = 0.2, Boundary.knots = c(-1, 1.5))",
    "poly(a, 2)",
    "poly(b, degree = 4) + g",
    "poly(a, 3, raw = TRUE)",
    "poly(k, 2) * h",
    "scale(b)",
    "scale(b, center = FALSE) + scale(k, scale = FALSE)",
    "scale(b, center = 100, scale = 5) * g",
    "scale(log(b)):a",
    "cut(a, c(-Inf, -0.5, 0.5, Inf))",
    "cut(k, breaks = c(0, 2, 4, 7), include.lowest = TRUE, labels = c('lo', 'mid', 'hi')) + a",
    "cut(k, c(0, 3, 5, 99), right = FALSE) * h",
    "relevel(g, ref = 'v')",
    "relevel(h, 'west') * a",
    "relevel(factor(pmin(k, 4)), ref = '3')",
    "relevel(g, 2) + b",
    "ifelse(a > 0, a, 0) + b",
    "ifelse(g == 'u', 'this', 'other') * a",
    "ifelse(k > 2, a > 0, b > 100)",
    "ifelse(test = h == 'east', yes = b, no = 100)",
    "is.na(incomplete) + ifelse(is.na(incomplete), 0, incomplete)",
    "I(!is.na(incomplete) & incomplete > 0) + b",
    "is.na(incomplete) * h + ifelse(is.na(incomplete), a, incomplete)",
    "I(g %in% c('u', 'w')) + a",
    "I(k %in% c(0, 1, 5)) * h",
    "I(!(k %in% 2:4) & a > 0)",
    "C(g, contr.sum)",
    "C(g, contr.helmert) * a",
    "C(factor(pmin(pmax(k, 1), 5)), contr.poly)",
    "C(g, contr.SAS) + C(h, sum)",
    "C(g, contr.treatment, base = 2)",
    "C(g, contr.sum) * C(h, contr.sum)",
    "factor(g, levels = c('v', 'w', 'u')) + b",
    "log(b, base = 2) + round(a, digits = 1) + pmax(k, 2L, a)",
    "ifelse(h == 'east', incomplete, 0) + I(incomplete > 1 | a > 0)",
    "ns(a, 3) + scale(b) + incomplete",
    "factor(pmin(k, 3), levels = 0:3, labels = c('few', 'few', 'two', 'many'))",
    "cut(a, c(-99, 0, 1, 99), labels = FALSE)",
    "C(g, contr.treatment(3, base = 3))",
    "a:g + g:h",
    "g:h",
    "a:g:h + b",
    "g + g:h + a:h",
    "h / g + a %in% g",
    "a + offset(log(b) - 4)",
    "round(k / 10 + 0.05, 1) + a",
    "floor(log(10^k, 10)) + a",
    "C(factor(pmin(pmax(k, 1), 5)), contr.treatment, 2)",
    "ns(pmax(a, 0), df = 3) - 1",
    "bs(pmax(a, 0), df = 5) - 1",
]
FORMULAS = [f"y ~ {right_side}" for right_side in RIGHT_SIDES]
FORMULAS += ['I(status == "bad") ~ a + g', "I(k > 3) ~ ns(b, 2)", "I(g %in% c('u', 'v')) ~ a + b"]


def make_formula_data(n: int, seed: int, scale: float = 1) -> pd.DataFrame:
    data = tables.make_mixed_table(n, n // 3, seed).drop(columns=["far", "flat"])
    incomplete_column = np.random.RandomState(seed + 1).normal(data["y"] / 2)
    return data.assign(
        a=scale * data["a"],
        b=100 + scale * (data["b"] - 100),
        incomplete=np.where(np.arange(n) % 5 == 0, np.nan, incomplete_column),
        status=np.where(data["y"], "bad", "good"),
    )


def make_training_and_new_data(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The new rows extend well beyond the range of the training rows."""
    training = make_formula_data(900, seed % 2**30)
    return training.assign(k=training["k"].clip(upper=7)), make_formula_data(
        60, seed % 2**30 + 7, scale=2.5
    )


def fit_and_predict(formula: str, training: pd.DataFrame, new: pd.DataFrame) -> dict:
    fit = rose_py.case_control_logit(formula, training, prevalence="cohort")
    return {"params": fit.params, "predicted": fit.predict(new)}
