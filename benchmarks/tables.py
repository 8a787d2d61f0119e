"""Input data for the benchmarks."""

from functools import lru_cache

import numpy as np
import pandas as pd

from validation.tables import load_loans, load_r_table

# Rows, numeric columns, text columns and prevalence.
SHAPES = {
    "small": (1_000, 2, 0, 0.02),
    "medium": (100_000, 20, 0, 0.05),
    "medium, 30%": (100_000, 20, 0, 0.3),
    "large": (1_000_000, 20, 0, 0.02),
    "large, 0.1%": (1_000_000, 20, 0, 0.001),
    "wide": (5_000, 2_000, 0, 0.1),
    "text": (200_000, 3, 12, 0.01),
    "odd": (37_123, 7, 0, 0.13),
    "factors": (5_000, 4, 2, 0.1),
    "firth": (5_000, 10, 0, 0.03),
    "matched": (100_000, 5, 0, 0.2),
    "few events": (600, 15, 0, 0.05),
    "boosting": (200_000, 20, 0, 0.02),
    "more columns than rows": (200, 2_000, 0, 0.2),
    "100 terms": (3_000, 99, 0, 0.1),
    "huge": (10_000_000, 20, 0, 0.02),
}
R_TABLES = {"ames": ("modeldata", "Central_Air"), "ticdata": ("kernlab", "CARAVAN")}


@lru_cache(maxsize=2)
def make_table(shape: str) -> pd.DataFrame:
    n, numeric_count, text_count, prevalence = SHAPES[shape]
    random = np.random.default_rng(n + numeric_count)
    y = (random.permutation(n) < prevalence * n).astype(int)
    x = random.normal(size=(numeric_count, n))
    x += 1.5 * y / np.sqrt(numeric_count)
    frame = pd.DataFrame(x.T, copy=False).add_prefix("x")
    for j in range(text_count):
        levels = np.array([f"level {j}-{k}" for k in range(4 + 3 * j * j)])
        frame[f"g{j}"] = random.choice(levels, n)
    return pd.concat([frame, pd.Series(y, name="y")], axis=1)


def make_xy(shape: str) -> tuple[pd.DataFrame, pd.Series]:
    return make_table(shape).drop(columns="y"), make_table(shape)["y"]


def make_arrays(shape: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = make_xy(shape)
    return np.ascontiguousarray(x), y.to_numpy()


def make_scores(n: int, prevalence: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(n)
    y = (random.permutation(n) < prevalence * n).astype(int)
    log_odds = random.normal(y, size=(2, n)) + np.log(prevalence)
    return y, *(1 / (1 + np.exp(-log_odds)))


def load_real_table(name: str) -> pd.DataFrame:
    """Return all the columns of a public table, with the response renamed to `y`."""
    if name == "loans":
        return load_loans().rename(columns={"Class": "y"})
    package, response = R_TABLES[name]
    return load_r_table(package, name).rename(columns={response: "y"})


def make_category_table(row_count: int, level_count: int, numeric_count: int = 5) -> pd.DataFrame:
    """Return numeric columns and one category, each with some signal, and about 5% positives."""
    random = np.random.default_rng(row_count + level_count)
    x = random.normal(size=(row_count, numeric_count))
    codes = random.integers(level_count, size=row_count)
    log_odds = x[:, 0] + random.normal(0, 0.5, level_count)[codes] - 3.5
    levels = [f"level {code}" for code in range(level_count)]
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(
            g=pd.Categorical.from_codes(codes, levels),
            y=(random.logistic(size=row_count) < log_odds).astype(int),
        )
    )
