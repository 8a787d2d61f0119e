"""Effect measures against R, and their coverage: `python -m validation.effects`."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

import rose_py
from validation.oracles import call_r, to_columns

_ODDS_RATIO = 3.0


def make_effect_runners(
    formula: str, data: pd.DataFrame, a: dict, b: dict, at: dict, **options: object
) -> tuple[Callable, Callable]:
    """Compute the odds ratio of `a` against `b`, and the fraction attributable to not being `b`."""

    def run_in_python() -> dict:
        fit = rose_py.case_control_logit(formula, data, **options)
        return {
            "odds_ratio": fit.compute_odds_ratio(a, b, at=at),
            "fraction": fit.compute_attributable_fraction(b)["estimate"],
        }

    settings = [{name: [value] for name, value in x.items()} for x in (at | a, at | b, b)]
    arrays = [{name: np.array(value) for name, value in x.items()} for x in settings]
    return run_in_python, lambda: call_r(
        "effects", formula, to_columns(data), "weights" in options, *arrays
    )


def simulate_population(random: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Simulate a rare outcome, an exposure, and a confounder that sets can be matched on."""
    stratum = random.integers(20, size=row_count)
    z = random.normal(size=row_count)
    exposed = random.random(row_count) < expit(-1.5 + 0.5 * z + stratum / 20)
    risks = expit(-5 + np.log(_ODDS_RATIO) * exposed + 0.4 * z + stratum / 20)
    columns = {"exposed": 1 * exposed, "z": z, "stratum": stratum, "risk": risks}
    return pd.DataFrame(columns).assign(y=1 * (random.random(row_count) < risks))


def estimate_coverage(is_matched: bool, case_count: int, replicate_count: int = 1000) -> float:
    """Return the coverage of the attributable fraction's interval, with two controls per case."""
    random = np.random.default_rng(case_count)
    population = simulate_population(random, 2_000_000)
    cases, controls = (population[population["y"] == label] for label in (1, 0))
    true_fraction = cases["exposed"].mean() * (1 - 1 / _ODDS_RATIO)
    controls = controls.sort_values("stratum")
    starts = controls["stratum"].searchsorted(np.arange(21))
    is_covered = []
    for _ in range(replicate_count):
        sampled = cases.iloc[random.choice(len(cases), case_count, replace=False)]
        strata = np.tile(sampled["stratum"], 2)
        indices = random.integers(len(controls), size=len(strata))
        if is_matched:
            indices = random.integers(starts[strata], starts[strata + 1])
        data = pd.concat([sampled, controls.iloc[indices]], ignore_index=True)
        data["set"] = data.index % case_count
        formula = "y ~ exposed + z + " + ("strata(set)" if is_matched else "stratum")
        fit = rose_py.case_control_logit(formula, data, groups=None if is_matched else False)
        _, low, high = fit.compute_attributable_fraction({"exposed": 0})
        is_covered.append(low <= true_fraction <= high)
    return float(np.mean(is_covered))


if __name__ == "__main__":
    for is_matched in False, True:
        print("matched" if is_matched else "unmatched", end=" ")
        print({count: estimate_coverage(is_matched, count) for count in (50, 300)})
