"""Type I error of a cluster-level effect: `python -m validation.few_clusters`."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit

import rose_py


def simulate_clusters(
    cluster_count: int, predictor: str, random: np.random.Generator
) -> pd.DataFrame:
    """Clusters of 20 to 80 rows with a random intercept, and a predictor that has no effect."""
    clusters = np.repeat(np.arange(cluster_count), random.integers(20, 81, cluster_count))
    x = random.normal(size=cluster_count) if predictor == "normal" else np.arange(cluster_count) % 2
    risk = expit(random.normal(-1.5, 0.7, cluster_count))[clusters]
    return pd.DataFrame({"y": random.random(len(risk)) < risk, "x": x[clusters], "id": clusters})


def estimate_rejection_rate(cluster_count: int, predictor: str, replicate_count: int) -> float:
    random = np.random.default_rng(cluster_count)
    tables = (simulate_clusters(cluster_count, predictor, random) for _ in range(replicate_count))
    pvalues = [
        rose_py.case_control_logit("y ~ x", data, groups="id").pvalues["x"] for data in tables
    ]
    return float(np.mean(np.array(pvalues) < 0.05))


if __name__ == "__main__":
    for cluster_count, predictor in itertools.product([8, 15, 30, 50], ["normal", "binary"]):
        rate = estimate_rejection_rate(cluster_count, predictor, replicate_count=1000)
        print(f"{cluster_count} clusters, {predictor} predictor: {rate:.1%}")
