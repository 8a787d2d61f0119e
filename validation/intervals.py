"""Coverage of the metrics' 95% intervals: `python -m validation.intervals`."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

import rose_py

PREVALENCE = 0.04
DESIGNS = ("independent", "prevalence", "weights", "groups")


def estimate_auc_coverage(
    positives: int, auc: float, scale_ratio: float, replicate_count: int
) -> dict[str, float]:
    """Simulate normal scores for 500 negatives, and positives with `scale_ratio` times their SD."""
    random = np.random.default_rng([positives, int(scale_ratio)])
    y = np.arange(500 + positives) < positives
    shift = ndtri(auc) * np.hypot(1, scale_ratio)
    curves = [
        rose_py.roc_curve(y, random.normal(shift * y, np.where(y, scale_ratio, 1)))
        for _ in range(replicate_count)
    ]
    score_intervals, delong_intervals = (
        np.array([curve.ci(method=method) for curve in curves]) for method in ("score", "delong")
    )
    coverages = {
        name: np.mean((bounds[:, 0] <= auc) & (auc <= bounds[:, 1]))
        for name, bounds in [("score", score_intervals), ("delong", delong_intervals)]
    }
    return coverages | {
        "width ratio": np.ptp(score_intervals, axis=1).mean()
        / np.ptp(delong_intervals, axis=1).mean()
    }


def predict_risks(y: np.ndarray, noise: np.ndarray, distance: float) -> np.ndarray:
    """Return slightly inflated and overconfident probabilities from a normal marker."""
    true_log_odds = logit(PREVALENCE) + distance * (distance * y + noise) - distance**2 / 2
    return expit(1.2 * true_log_odds + 0.8)


def simulate_scores(
    design: str, positives: int, distance: float, random: np.random.Generator
) -> tuple:
    """Return a response, probabilities, a weaker model's scores, and the design's options."""
    n = round(positives / PREVALENCE)
    options = {}
    y = random.random(n) < PREVALENCE
    noise = random.normal(size=(2, n))
    if design == "prevalence":
        y = np.arange(4 * positives) < positives
        options = {"prevalence": PREVALENCE}
        noise = noise[:, : len(y)]
    elif design == "weights":  # all positives, and negatives sampled by strata of the marker
        sampling_probability = np.where(y, 1, np.where(noise[0] > 0.5, 0.5, 0.1))
        is_sampled = random.random(n) < sampling_probability
        y = y[is_sampled]
        noise = noise[:, is_sampled]
        options = {"weights": 1 / sampling_probability[is_sampled]}
    elif design == "groups":  # 1 to 4 rows per group, with one outcome and similar markers
        groups = np.repeat(np.arange(n), random.integers(1, 5, n))[:n]
        y = y[groups]
        options = {"groups": groups}
        noise = 0.6 * noise + 0.8 * random.normal(size=(2, n))[:, groups]
    return y, predict_risks(y, noise[0], distance), distance * y + noise[0] + noise[1], options


def estimate_coverage(
    design: str, positives: int, distance: float, replicate_count: int
) -> pd.Series:
    """The true values are estimated from 2,000,000 rows."""
    random = np.random.default_rng([positives, DESIGNS.index(design)])
    y, probabilities, baseline_scores, _ = simulate_scores("independent", 80_000, distance, random)
    true_values = rose_py.roc_accuracy(y, probabilities, 0.06).table()["estimate"].drop("recall")
    true_values["difference"] = true_values["auc"] - rose_py.roc_curve(y, baseline_scores).auc
    covered = []
    while len(covered) < replicate_count:
        y, probabilities, baseline_scores, options = simulate_scores(
            design, positives, distance, random
        )
        if len(np.unique(options.get("groups", np.arange(len(y)))[y])) >= 2:
            table = rose_py.roc_accuracy(y, probabilities, 0.06, **options).table()
            if design != "weights":
                test = rose_py.roc_test(
                    y, probabilities, baseline_scores, groups=options.get("groups")
                )
                table.loc["difference"] = [test.difference, *test.ci()]
            table = table.drop("recall")
            covered.append(true_values[table.index].between(table["low"], table["high"]))
    return pd.DataFrame(covered).mean()


# The scores' values, their probabilities, and each one's risk relative to the lowest.
DISCRETE_DESIGNS = {
    "two scores": ([0.03, 0.08], [0.8, 0.2], [1, 3]),
    "three scores": ([0.02, 0.06, 0.2], [0.7, 0.25, 0.05], [1, 3, 10]),
    "three scores, noise": ([0.02, 0.06, 0.2], [0.7, 0.25, 0.05], [1, 1, 1]),
    "noise": (expit(np.linspace(-5, -1.5, 10_000)), np.full(10_000, 1e-4), np.ones(10_000)),
}


def estimate_discrete_coverage(design: str, positives: int, replicate_count: int) -> pd.Series:
    """The true values come from the design's exact cell probabilities, given as weights."""
    values, fractions, relative_risks = map(np.asarray, DISCRETE_DESIGNS[design])
    risks = PREVALENCE * relative_risks / (fractions @ relative_risks)
    cells = np.r_[fractions * risks, fractions * (1 - risks)]
    labels = np.repeat([1, 0], len(values))
    population = rose_py.roc_accuracy(labels, np.tile(values, 2), 0.05, weights=cells)
    true_values = population.table()["estimate"]
    random = np.random.default_rng(positives)
    covered = []
    for _ in range(replicate_count):
        indices = random.choice(len(values), round(positives / PREVALENCE), p=fractions)
        y = random.random(len(indices)) < risks[indices]
        table = rose_py.roc_accuracy(y, values[indices], 0.05).table()
        covered.append(true_values.between(table["low"] - 1e-9, table["high"] + 1e-9))
    return pd.DataFrame(covered).mean().drop("recall")


if __name__ == "__main__":
    grid = list(itertools.product([10, 20, 50, 200], [0.7, 0.9, 0.97], [1, 2]))
    print(
        pd.DataFrame([estimate_auc_coverage(*cell, 4000) for cell in grid], grid)
        .round(3)
        .to_string()
    )
    grid = list(itertools.product(DESIGNS, [20, 200], [0.8, 2.0]))
    print(
        pd.DataFrame({cell: estimate_coverage(*cell, 1000) for cell in grid}).round(3).to_string()
    )
    grid = list(itertools.product(DISCRETE_DESIGNS, [20, 40, 200]))
    table = pd.DataFrame({cell: estimate_discrete_coverage(*cell, 1000) for cell in grid})
    print(table.round(3).to_string())
