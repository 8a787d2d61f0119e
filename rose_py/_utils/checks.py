"""Argument validation, size limits, and helpers for error and warning messages."""

import importlib
import inspect
import math
import warnings
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
from numbers import Real
from types import ModuleType
from typing import TypeGuard, TypeVar

MAX_VALUES = 2 * 10**9  # cells of a sample or of a design matrix: 16 GB
MAX_FORMULA_LENGTH = 100_000
MAX_FORMULA_DEPTH = 50
MAX_TERMS = 100_000
MAX_LEVELS = 10_000
MAX_DENSE_LEVELS = 1_000  # of a factor in a dense matrix; also the columns of a formula function
MAX_DESIGN_COLUMNS = 10_000
MAX_REPLICATES = 1_000_000

Option = TypeVar("Option", bound=str)


class _Default:
    """Marks a default value, to distinguish it from an equal value that the user passed."""


class DefaultInt(_Default, int):
    """An int that is a parameter's default value."""


class DefaultFloat(_Default, float):
    """A float that is a parameter's default value."""


class DefaultString(_Default, str):
    """A str that is a parameter's default value."""


def is_given(value: object) -> bool:
    """Return whether the user passed `value`, which is neither None nor a marked default."""
    return value is not None and not isinstance(value, _Default)


def check_unused_parameters(reason: str, **options: object) -> None:
    """Raise if the user passed any of `options`. `reason` completes the error message."""
    for name, value in options.items():
        if is_given(value):
            raise ValueError(f"{name}= can't be used {reason}")


def check_choice(name: str, value: object, options: Iterable[Option]) -> Option:
    """Return the option that equals `value`, ignoring letter case."""
    options_by_lowercase = {option.lower(): option for option in options}
    if isinstance(value, str) and value.lower() in options_by_lowercase:
        return options_by_lowercase[value.lower()]
    raise ValueError(
        f"{name} must be one of {format_values(options_by_lowercase.values(), 12)}; got {value!r}."
    )


def is_number(value: object) -> TypeGuard[float]:
    """Return whether `value` is a real number. Booleans are excluded."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def check_real(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Validate that `value` is in [low, high], and return it as a float."""
    if not is_number(value) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}; got {value!r}.")
    return float(value)


def check_fraction(name: str, value: object) -> float:
    """Validate that `value` is in (0, 1), and return it as a float."""
    if not is_number(value) or not 0 < float(value) < 1:
        raise ValueError(
            f"{name} must lie strictly between 0 and 1, such as 0.05 for 5%; got {value!r}."
        )
    return float(value)


def check_confidence_level(level: object) -> float:
    """Validate a confidence level. A value below 0.5 is probably an alpha, and raises."""
    if (value := check_fraction("level", level)) < 0.5:
        raise ValueError(
            f"level is the interval's coverage, not its alpha; got {level!r}. For a "
            f"{1 - value:.0%} interval, pass {1 - value:g}."
        )
    return value


def convert_alpha_to_level(alpha: object) -> float:
    """Return 1 - alpha. A value above 0.5 is probably a confidence level, and raises."""
    if (value := check_fraction("alpha", alpha)) > 0.5:
        raise ValueError(
            f"alpha is one minus the interval's level; got {alpha!r}. For a {value:.0%} interval, "
            f"pass {1 - value:g}."
        )
    return 1 - value


def check_integer(name: str, value: object, low: int, high: int = MAX_REPLICATES) -> int:
    """Validate that `value` is an integer in [low, high], and return it as an int."""
    if not is_number(value) or math.isnan(value) or not low <= value <= high or value % 1:
        raise ValueError(f"{name} must be an integer from {low:,} to {high:,}; got {value!r}.")
    return int(value)


def check_size(description: str, row_count: int, column_count: int, advice: str) -> None:
    """Raise before allocating an array of more than `MAX_VALUES` values."""
    if row_count * column_count > MAX_VALUES:
        raise ValueError(
            f"{description} would have about {row_count:,} rows and {column_count:,} columns, "
            f"which exceeds the limit of {MAX_VALUES:,} values. {advice}"
        )


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Join the reprs of the first `max_count` values, for use in a message."""
    reprs = [repr(value) for value in islice(values, max_count + 1)]
    return ", ".join([*reprs[:max_count], "..."] if len(reprs) > max_count else reprs)


def emit_warning(message: str) -> None:
    """Emit a UserWarning that is attributed to the first caller outside rose_py."""
    frame = inspect.currentframe()
    stacklevel = 1
    while frame and frame.f_globals.get("__name__", "").startswith("rose_py."):
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, UserWarning, stacklevel=stacklevel)


def import_optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise ImportError with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs {module.split(".")[0]}: run pip install ".[{extra}]" in your clone of '
            "rose_py."
        ) from error
