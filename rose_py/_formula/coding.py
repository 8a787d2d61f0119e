"""The coding of factors and interactions as columns, by R's rules."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from rose_py._utils.typing import FloatArray, IndexArray, Label


def find_fully_coded_factors(
    terms: Sequence[Sequence[int]], factors: Collection[int], intercept: bool
) -> list[set[int]]:
    """Return, for each term, the factors that get an indicator per level instead of contrasts.

    A factor is fully coded if no earlier term contains the term's other variables.
    """
    terms_by_variable: dict[int, set[int]] = defaultdict(set)  # among the earlier terms
    fully_coded: list[set[int]] = []
    for term_index, term in enumerate(terms):
        fully_coded.append(set())
        for factor in (variable for variable in term if variable in factors):
            containing_terms = [
                terms_by_variable[variable] for variable in term if variable != factor
            ]
            if containing_terms and not set.intersection(*containing_terms):
                fully_coded[-1].add(factor)
            if not intercept:  # the first factor's indicators replace the intercept
                fully_coded[-1].add(factor)
                intercept = True
        for variable in term:
            terms_by_variable[variable].add(term_index)
    return fully_coded


def get_reference_level(
    levels: list[Label], contrast: str, reference: Label | None
) -> Label | None:
    """Return the level that the others are compared with, if the contrast has one."""
    if contrast == "SAS":
        return levels[-1]
    if contrast != "treatment":
        return None
    return reference if reference in levels else levels[0]


class Entries(NamedTuple):
    """The entries of a term that can be nonzero: for an indicator coding, one in each row."""

    columns: IndexArray  # within the term; (n_entries, n_rows), or (n_entries, 1) if constant
    values: FloatArray  # (n_entries, n_rows)

    @classmethod
    def from_dense(cls, values: FloatArray) -> "Entries":
        """Return every entry of `values`, which has shape (n_columns, n_rows)."""
        return cls(np.arange(len(values))[:, None], values)

    def multiply(self, other: "Entries", column_count: int) -> "Entries":
        """Return the interaction of these `column_count` columns with `other`'s.

        As in R, the first variable's column changes fastest.
        """
        columns = self.columns + column_count * other.columns[:, None]
        values = self.values * other.values[:, None]
        return Entries(np.concatenate(columns), np.concatenate(values))


class TermComponent(NamedTuple):
    """The encoding of a variable within one term."""

    variable: int
    suffixes: list[str]  # one for each of its columns
    by_level: Entries | None = None  # for a factor; a last level of NaN is for missing values

    def encode(self, values: np.ndarray) -> Entries:
        """Encode a factor's codes, of shape (n_rows,), or values of shape (n_columns, n_rows)."""
        if self.by_level is None:
            return Entries.from_dense(values)
        columns = self.by_level.columns
        if len(columns) < len(self.suffixes):
            columns = columns.take(values, axis=1)
        return Entries(columns, self.by_level.values.take(values, axis=1))

    def get_contrast(self, column_index: int) -> FloatArray:
        """Return a factor column's value at each level."""
        assert self.by_level is not None
        columns, values = self.by_level
        return np.sum(values * (columns == column_index), axis=0)[:-1]


def build_factor_coding(
    levels: list[Label], contrast: str | None, reference: Label | None, max_columns: int | None
) -> tuple[list[str], Entries]:
    """Return the suffixes and `by_level` of a `TermComponent`.

    If `contrast` is None, there is one indicator column per level.
    """
    # A factor with one level keeps it, and is reported as a constant term.
    if contrast is None or len(levels) == 1:
        return [f"[{level}]" for level in levels], _build_indicators(range(len(levels)), levels)
    if contrast in ("treatment", "SAS"):
        reference_level = get_reference_level(levels, contrast, reference)
        codes = [code for code, level in enumerate(levels) if level != reference_level]
        codes = codes[:max_columns]
        return [f"[T.{levels[code]}]" for code in codes], _build_indicators(codes, levels)
    import patsy

    contrast_type = {"sum": patsy.Sum, "helmert": patsy.Helmert, "poly": patsy.Poly}[contrast]
    coding = contrast_type().code_without_intercept(list(map(str, levels)))
    values = np.pad(coding.matrix.T[:max_columns], [(0, 0), (0, 1)], constant_values=np.nan)
    return coding.column_suffixes[:max_columns], Entries.from_dense(values)


def _build_indicators(codes: Sequence[int], levels: list[Label]) -> Entries:
    """Give each of `codes` a column. Any other level has a 0 in the first column."""
    values = np.zeros((1, len(levels) + 1))
    values[0, codes] = 1
    values[0, -1] = np.nan
    if len(codes) == 1:
        return Entries.from_dense(values)
    columns = np.zeros(values.shape, np.intp)
    columns[0, codes] = np.arange(len(codes))
    return Entries(columns, values)
