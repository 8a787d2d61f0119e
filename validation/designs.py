"""Case-control designs, against glm, survey, sandwich and survival."""

import numpy as np
import pandas as pd
from scipy.special import expit

import rose_py
from validation import tables

# Each design's formula and options.
DESIGNS = {
    "counts": ("cbind(cases, controls) ~ g + ns(a, 2)", {}),
    "offset": ("y ~ g + a + offset(log(b) - 4)", {}),
    "weights": ("y ~ g * a + k", {"weights": "w"}),
    "weights, missing values": ("y ~ g + incomplete", {"weights": "w"}),
    "clusters": ("y ~ g + a", {"groups": "id"}),
    "weighted clusters": ("y ~ g + a", {"weights": "w", "groups": "id"}),
    "matched": ("y ~ g + a + strata(id)", {}),
    "matched, large sets": ("y ~ a * h + offset(k / 9) + strata(g, flag)", {}),
}


def make_study_data(seed: int) -> pd.DataFrame:
    data = tables.make_mixed_table(400, 130, seed % 2**31)
    random = np.random.RandomState(seed % 2**31)
    cases = random.binomial(12, expit(data["a"] - 1))
    weights = np.where(data["y"], 1, 8) * random.choice([1, 2.5], 400)
    ids = random.randint(70, size=400)
    data = data.assign(incomplete=data["a"].mask(random.rand(400) < 0.3))
    return data.assign(cases=cases, controls=12 - cases, w=weights, id=ids, flag=data["k"] % 2)


def compute_estimates(
    formula: str, data: pd.DataFrame, contrast: tuple = (), **options: object
) -> dict:
    fit = rose_py.case_control_logit(formula, data, **options)
    if "strata" not in formula and "weights" not in options:
        fit = fit.with_prevalence(fit.sample_prevalence)
    estimates = {"params": fit.params, "bse": fit.bse, "drop1": fit.drop1()["statistic"]}
    if not options:
        estimates["limits"] = fit.conf_int(method="profile").iloc[-1]
    if contrast:
        estimates["risks"] = fit.contrast(*contrast)["estimate"].iloc[:2]
    return estimates
