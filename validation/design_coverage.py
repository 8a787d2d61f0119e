"""Coverage of 95% intervals in each study design: `python -m validation.design_coverage`.

The population risk is a logit, with known coefficients, in a binary exposure x and a normal z.
"""

import math

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

from rose_py import case_control_logit

REPLICATE_COUNT = 2000
INTERCEPT = -4.0
EXPOSURE_COEFFICIENT = 0.8
Z_COEFFICIENT = 0.6
COHORT_SIZE = 10_000
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
# The marginal risks of exposed and unexposed rows.
RISKS = [
    np.average(
        expit(INTERCEPT + EXPOSURE_COEFFICIENT * x + Z_COEFFICIENT * _QUADRATURE_NODES),
        weights=_QUADRATURE_WEIGHTS,
    )
    for x in (1, 0)
]
PREVALENCE = 0.3 * RISKS[0] + 0.7 * RISKS[1]
TRUE_CONTRASTS = np.array([*RISKS, RISKS[0] - RISKS[1], RISKS[0] / RISKS[1]])


def simulate_population(n: int, random: np.random.Generator) -> pd.DataFrame:
    x = 1.0 * (random.random(n) < 0.3)
    z = random.normal(size=n)
    y = random.logistic(INTERCEPT + EXPOSURE_COEFFICIENT * x + Z_COEFFICIENT * z) > 0
    return pd.DataFrame({"x": x, "z": z, "y": y})


def simulate_matched_sets(random: np.random.Generator) -> pd.DataFrame:
    set_effect = random.normal(size=(150, 1))
    x = 1.0 * (random.logistic(set_effect - 0.8, size=(150, 3)) > 0)
    z = random.normal(set_effect, size=(150, 3))
    case_index = random.gumbel(EXPOSURE_COEFFICIENT * x + Z_COEFFICIENT * z).argmax(axis=1)
    columns = {
        "x": x,
        "z": z,
        "y": np.arange(3) == case_index[:, None],
        "set": np.indices((150, 3))[0],
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def simulate_clusters(random: np.random.Generator) -> pd.DataFrame:
    """Groups of four rows with one exposure, and correlated latent errors with logistic margins."""
    group_ids = np.arange(200).repeat(4)
    x = 1.0 * (random.random(200) < 0.3)[group_ids]
    z = random.normal(size=800)
    error = np.where(
        random.random(800) < 0.7, random.logistic(size=200)[group_ids], random.logistic(size=800)
    )
    y = error + EXPOSURE_COEFFICIENT * x + Z_COEFFICIENT * z > 1.5
    return pd.DataFrame({"x": x, "z": z, "y": y, "id": group_ids})


def run_replicate(seed: int) -> dict[str, float]:
    random = np.random.default_rng(seed)
    covered = {}

    def record_coverage(name: str, interval: pd.Series, true_value: float) -> None:
        covered[name] = interval.iloc[-2] <= true_value <= interval.iloc[-1]

    def fit_and_record(
        name: str, data: pd.DataFrame, formula: str = "y ~ x + z", **options: object
    ) -> object:
        fit = case_control_logit(formula, data, **options)
        record_coverage(f"{name}: odds ratio", fit.conf_int().loc["x"], EXPOSURE_COEFFICIENT)
        return fit

    def record_population_coverage(name: str, fit: object) -> None:
        record_coverage(f"{name}: intercept", fit.conf_int().loc["Intercept"], INTERCEPT)
        contrasts = fit.contrast({"x": 1}, {"x": 0})
        for (row, interval), true_value in zip(contrasts.iterrows(), TRUE_CONTRASTS, strict=True):
            record_coverage(f"{name}: {row}", interval, true_value)

    cohort = simulate_population(COHORT_SIZE, random)
    cases, controls = cohort[cohort["y"]], cohort[~cohort["y"]]
    study = pd.concat([cases[:200], controls[:600]])
    known_prevalence = {"prevalence": PREVALENCE, "population_size": math.inf}
    cohort_prevalence = {"prevalence": cohort["y"].mean(), "population_size": COHORT_SIZE}
    for method in "prior", "weighting":
        record_population_coverage(
            method, fit_and_record(method, study, method=method, **known_prevalence)
        )
    nested = pd.concat([cases, controls[:600]])
    record_population_coverage(
        "weighting, in a cohort",
        fit_and_record("weighting, in a cohort", nested, method="weighting", **cohort_prevalence),
    )
    small = pd.concat([cases[:20], controls[:60]])
    fit_and_record("Firth, 20 cases", small, bias="firth")
    record_coverage(
        "profile: odds ratio",
        case_control_logit("y ~ x + z", study).conf_int(method="profile").loc["x"],
        EXPOSURE_COEFFICIENT,
    )

    sampling_probability = np.where(cohort["y"], 1, np.where(cohort["z"] > 0.5, 0.15, 0.04))
    sampled = cohort.assign(w=1 / sampling_probability)[
        random.random(COHORT_SIZE) < sampling_probability
    ]
    fit_and_record("sampling weights", sampled, weights="w")
    binned = study.groupby("x")["y"].agg(cases="sum", n="size").reset_index()
    crude_log_odds_ratio = math.log(RISKS[0] / (1 - RISKS[0]) * (1 - RISKS[1]) / RISKS[1])
    record_coverage(
        "counts: odds ratio",
        case_control_logit("cbind(cases, n - cases) ~ x", binned).conf_int().loc["x"],
        crude_log_odds_ratio,
    )
    fit_and_record("offset", study, f"y ~ x + offset({Z_COEFFICIENT} * z)")
    fit_and_record("matched sets", simulate_matched_sets(random), "y ~ x + z + strata(set)")
    fit_and_record("clusters", simulate_clusters(random), groups="id")
    return covered


def estimate_coverage(replicate_count: int = REPLICATE_COUNT) -> pd.Series:
    return pd.DataFrame(
        Parallel(-1)(delayed(run_replicate)(seed) for seed in range(replicate_count))
    ).mean()


if __name__ == "__main__":
    print(estimate_coverage().round(4).to_string())
