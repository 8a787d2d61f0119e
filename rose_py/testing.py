"""Regression tests of your own analyses."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rose_py._utils.checks import check_real
from rose_py._utils.report import Result, to_json_types

__all__ = ["assert_results_close"]


def assert_results_close(
    actual: Result | Mapping[str, Any],
    expected: Result | Mapping[str, Any] | str | os.PathLike[str],
    *,
    rtol: float = 1e-9,
) -> None:
    """Raise an `AssertionError` that names the first field in which two results differ.

    Parameters
    ----------
    actual : result or dict
    expected : result, dict or path
        A result, what its `to_dict()` returned, or a JSON file of that.
    rtol : float
        The relative tolerance for floats. Everything else must be equal.

    Examples
    --------
    >>> from rose_py import accuracy_meas
    >>> result = accuracy_meas([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.8])
    >>> assert_results_close(result, result.to_dict() | {"F": 0.9})
    Traceback (most recent call last):
    AssertionError: result['F'] is 0.8, but 0.9 was expected.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    check_real("rtol", rtol, 0, 1)
    if isinstance(expected, str | os.PathLike):
        expected = json.loads(Path(expected).read_bytes())
    for message in _find_differences(
        to_json_types(actual), to_json_types(expected), "result", rtol
    ):
        raise AssertionError(message)


def _find_differences(actual: Any, expected: Any, path: str, rtol: float) -> Iterator[str]:
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in expected | actual:
            if key not in actual:
                yield f"{path}[{key!r}] is missing, but {expected[key]!r:.200} was expected."
            elif key not in expected:
                yield f"{path}[{key!r}] is {actual[key]!r:.200}, but no such field was expected."
            else:
                yield from _find_differences(actual[key], expected[key], f"{path}[{key!r}]", rtol)
    elif isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            yield f"{path} has {len(actual):,} values, but {len(expected):,} were expected."
        for index, (value, expected_value) in enumerate(zip(actual, expected, strict=False)):
            yield from _find_differences(value, expected_value, f"{path}[{index}]", rtol)
    elif not _is_close(actual, expected, rtol):
        yield f"{path} is {actual!r:.200}, but {expected!r:.200} was expected."


def _is_close(actual: Any, expected: Any, rtol: float) -> bool:
    types = {type(actual), type(expected)}
    if types in ({float}, {float, int}):
        return math.isclose(actual, expected, rel_tol=rtol)
    return len(types) == 1 and bool(actual == expected)
