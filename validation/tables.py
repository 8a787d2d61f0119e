"""Test data. The generators use RandomState, whose stream is stable across NumPy versions."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from rose_py._data.dataset import Dataset
from rose_py._data.model_frame import read_model_frame, resolve_formula

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@cache
def load_loans() -> pd.DataFrame:
    return pd.read_csv(DATA_DIRECTORY / "lending_club.csv")


def make_mixed_table(
    n: int, minority_count: int, seed: int, *, labels: tuple = (0, 1), with_missing: bool = False
) -> pd.DataFrame:
    """Numeric columns of several scales, a count, a constant and two factors, with some signal.

    With `with_missing=True`, about 5% of columns a and g are missing values.
    """
    random = np.random.RandomState(seed)
    y = random.permutation(n) < minority_count
    frame = pd.DataFrame(
        {
            "a": random.normal(0.8 * y),
            "g": pd.Categorical.from_codes(random.binomial(2, 0.45 + 0.1 * y), ["w", "u", "v"]),
            "y": np.array(labels)[y.astype(int)],
            "b": random.normal(100 - 3 * y, 5),
            "k": random.poisson(3 + y),
            "h": np.where(random.rand(n) < 0.5, "east", "west"),
            "far": 1e9 + random.normal(size=n),
            "flat": 0.1,
        }
    )
    if with_missing:
        for name in "a", "g":
            frame.loc[random.rand(n) < 0.05, name] = np.nan
    return frame


def make_scores(
    n: int, minority_count: int, seed: int, shift: float, digits: int
) -> tuple[np.ndarray, ...]:
    """A response and two correlated scores, rounded so that some tie."""
    random = np.random.RandomState(seed)
    y = (random.permutation(n) < minority_count).astype(int)
    first = random.normal(shift * y)
    second = 0.6 * first + random.normal(size=n)
    return y, *(np.round(1 / (1 + np.exp(-log_odds)), digits) for log_odds in (first, second))


def make_shifted_normals(
    n: int, minority_count: int, feature_count: int, distance: float, seed: int
) -> pd.DataFrame:
    """Independent standard normals, with the positives' mean `distance` away from the origin."""
    y = (np.arange(n) < minority_count).astype(int)
    x = np.random.RandomState(seed).normal(
        y[:, None] * distance / np.sqrt(feature_count), size=(n, feature_count)
    )
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def build_dataset(formula: str, data: pd.DataFrame, **options: str) -> Dataset:
    parsed_formula, _ = resolve_formula(formula, data)
    return Dataset.from_frame(
        read_model_frame(parsed_formula, data, is_model_fit=True, **options), 1, data
    )


def make_panel(seed: int, distance: float = 0, group_count: int = 200) -> pd.DataFrame:
    """Groups with one outcome each, and 1 to 8 similar rows."""
    random = np.random.RandomState(seed)
    y = (random.permutation(group_count) < 0.2 * group_count).astype(int)
    ids = np.repeat(np.arange(group_count), random.randint(1, 9, group_count))
    x = random.normal(y[:, None] * distance / np.sqrt(5), size=(group_count, 5))[ids]
    return pd.DataFrame(x + random.normal(0, 0.2, x.shape)).add_prefix("x").assign(y=y[ids], id=ids)


def make_tiny_table() -> pd.DataFrame:
    return pd.DataFrame({"y": [0] * 16 + [1] * 4, "a": range(1, 21), "b": range(101, 121)})


def make_table(n: int = 200, minority_count: int = 40, seed: int = 0) -> pd.DataFrame:
    """An integer predictor and a float predictor, each with some signal."""
    random = np.random.RandomState(seed)
    y = (random.permutation(n) < minority_count).astype(int)
    return pd.DataFrame({"y": y, "a": random.binomial(200, 0.5 + y / 30), "b": random.normal(y)})


def load_r_table(package: str, name: str) -> pd.DataFrame:
    """Read a data set from an installed R package."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        code = (
            f"suppressWarnings(data({name}, package = '{package}')); "
            f"table <- if (exists('{name}', inherits = FALSE)) {name} else {package}::{name}; "
            f"write.csv(table, '{path}', row.names = FALSE)"
        )
        subprocess.run(["Rscript", "-e", code], check=True, capture_output=True)
        return pd.read_csv(path)
