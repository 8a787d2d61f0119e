"""Ill-conditioned tables against R's glm and brglm2: `python -m validation.ill_conditioned`.

rose_py fits the raw columns. R fits well-scaled columns of the same model, for its best accuracy.
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.special import expit

import rose_py
from validation.oracles import call_r

KINDS = ("low prevalence", "rare exposure", "few rows", "years", "timestamps", "sentinel value")
ESTIMATORS = (("prior", None), ("weighting", None), ("prior", "firth"))
TOLERANCE = 1e-4  # in standard errors: R's own accuracy on the worst-conditioned columns


def simulate_table(kind: str, random: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table, and well-scaled columns that span the same space as its predictors."""
    n = int(random.integers(12, 45) if kind == "few rows" else random.integers(100, 2500))
    positive_count = int(random.integers(3, max(n // 8, 8)))
    if kind == "low prevalence":
        n = int(10 ** random.uniform(3, 5.5))
        positive_count = int(random.integers(3, 15))
    u, v = random.normal(size=(2, n))
    step = random.integers(-5, 5, n).astype(float)
    if kind == "years":
        x = np.power.outer(2020 + step, [1, 2, 3]).T
        scaled = [step, step**2, step**3]
    elif kind == "timestamps":
        start = 1.7e9 + random.integers(0, 10**8, n)
        x = [start, start + 60 + 10 * step]
        scaled = [start / 1e8 - 17, step]
    elif kind == "sentinel value":
        x = np.where(np.arange(n) % 50 == 0, 99_999_999, [step, v.round(2)])
        scaled = [x[0] - x[1], x[0]]
    else:
        exposed = np.arange(n) < random.integers(2, 12)
        x = scaled = [1.0 * exposed, u, np.exp(v * random.uniform(0.1, 2))]
    risk = np.exp(random.normal(0, 1.5) * np.clip(scaled[0], -3, 3) + random.uniform(0, 2) * u)
    if kind in KINDS[:2]:
        risk[exposed] *= (n / positive_count) ** random.random()
    y = np.zeros(n, int)
    y[random.choice(n, positive_count, replace=False, p=risk / risk.sum())] = 1
    return pd.DataFrame(np.transpose(x)).add_prefix("x").assign(y=y), np.array(
        [np.ones(n), *scaled]
    )


def is_separated(z: np.ndarray, y: np.ndarray) -> bool:
    """Test for separation with Konis's (2007) linear program, on all rows."""
    signed = np.unique((z * (2 * y - 1) / np.linalg.norm(z, axis=0)).T, axis=0)
    is_constrained = np.arange(len(signed)) % (len(signed) // 500 + 1) == 0
    while True:  # add the constraints that the last solution violates
        solution = linprog(
            -signed.sum(axis=0),
            -signed[is_constrained],
            np.zeros(is_constrained.sum()),
            bounds=(-1, 1),
        )
        is_violated = (signed @ solution.x < -1e-9) & ~is_constrained
        if not is_violated.any():
            return solution.fun < -1e-5
        is_constrained[
            np.flatnonzero(is_violated)[np.argsort((signed @ solution.x)[is_violated])[:500]]
        ] = True


@np.errstate(all="ignore")
def compute_objective(
    z: np.ndarray, y: np.ndarray, weights: np.ndarray, log_odds: np.ndarray, firth: bool
) -> float:
    """Return the deviance, with Firth's penalty if `firth` is true."""
    if not np.isfinite(log_odds).all():
        return np.inf
    deviance = 2 * weights @ np.logaddexp(0, np.where(y, -log_odds, log_odds))
    triangular_factor = np.linalg.qr((z * np.sqrt(expit(log_odds) * expit(-log_odds))).T, mode="r")
    return deviance - (2 * np.log(np.abs(triangular_factor.diagonal())).sum() if firth else 0)


def classify_fit(seed: int) -> str:
    """Fit one table in Python and R, and return the outcome. Uppercase outcomes are failures."""
    random = np.random.default_rng(seed)
    method, bias = ESTIMATORS[seed // len(KINDS) % len(ESTIMATORS)]
    data, z = simulate_table(KINDS[seed % len(KINDS)], random)
    y = data["y"].to_numpy()
    sample_prevalence = data["y"].mean()
    prevalence = 10 ** random.uniform(-5, -1) if method == "weighting" else sample_prevalence
    weights = np.where(
        y, prevalence / sample_prevalence, (1 - prevalence) / (1 - sample_prevalence)
    )
    is_infinite = not bias and is_separated(z, y)
    try:
        options = {"prevalence": prevalence, "method": method, "bias": bias, "groups": False}
        fit = rose_py.case_control_logit("y ~ .", data, **options)
    except ValueError as error:
        return "separation error" if is_infinite and "separated" in str(error) else f"ERROR {error}"
    if is_infinite:
        return "MISSED SEPARATION"
    x = np.c_[np.ones(len(y)), data.drop(columns="y")].astype(np.longdouble)
    python_log_odds = (x @ fit.params.to_numpy()).astype(float)

    def fit_in_r(start: np.ndarray | bool) -> np.ndarray:
        columns = {f"z{j}": column for j, column in enumerate(z)}
        return call_r("hard_fit", columns, y, weights, bool(bias), start)["params"] @ z

    def is_close(r_log_odds: np.ndarray) -> bool:
        return (weights * expit(python_log_odds) * expit(-python_log_odds)) @ (
            python_log_odds - r_log_odds
        ) ** 2 < TOLERANCE**2

    r_log_odds = fit_in_r(False)
    if is_close(r_log_odds):
        return "equal to R"
    objective_difference = compute_objective(
        z, y, weights, r_log_odds, bool(bias)
    ) - compute_objective(z, y, weights, python_log_odds, bool(bias))
    is_tie = (
        bool(bias) and abs(objective_difference) < 1e-11
    )  # Firth's likelihood can have mirrored maxima
    if objective_difference <= 0 and not is_tie:
        return "WORSE THAN R"
    # R diverged or found a lower maximum. Started at rose_py's estimates, it must converge to them.
    scale = np.linalg.norm(z, axis=1)
    is_confirmed = is_close(
        fit_in_r(np.linalg.lstsq(z.T / scale, python_log_odds, rcond=None)[0] / scale)
    )
    if not is_confirmed:
        return "NOT CONFIRMED"
    return f"equal to R started there, and {'as good as' if is_tie else 'better than'} R by itself"


def is_failure(outcome: str) -> bool:
    return outcome[:2].isupper()


def count_outcomes(seeds: range) -> Counter:
    outcomes = {seed: classify_fit(seed) for seed in seeds}
    return Counter(
        f"{outcome} (table {seed})" if is_failure(outcome) else outcome
        for seed, outcome in outcomes.items()
    )


if __name__ == "__main__":
    table_count = int(sys.argv[1]) if sys.argv[1:] else 2000
    for outcome, count in count_outcomes(range(table_count)).most_common():
        print(f"{count:5} {outcome}")
