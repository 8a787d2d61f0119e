"""Call the functions of oracles.R, through the package's own bridge."""

from pathlib import Path

import numpy as np
import pandas as pd

from rose_py._data.frames import read_columns
from rose_py.r import bridge


def call_r(name: str, *args: object) -> dict[str, np.ndarray] | list[str]:
    with bridge.open_session() as (robjects, _):
        functions = robjects.r(Path(__file__).with_suffix(".R").read_text())
        result = functions.rx2(name)(*map(bridge.to_r, args))
        if result.rclass[0] == "character":
            return list(result)
        return {key: np.array(values, dtype=float) for key, values in result.items()}


def to_columns(frame: pd.DataFrame) -> dict:
    return read_columns(frame, frame.columns)
