"""Design matrices: a specification is fitted to the training rows, and then encodes any rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
from scipy.sparse import csc_array

from rose_py._formula.coding import (
    Entries,
    TermComponent,
    build_factor_coding,
    find_fully_coded_factors,
)
from rose_py._formula.expressions import LEVELS_STATE_KEY, evaluate_expression
from rose_py._formula.functions import State
from rose_py._formula.syntax import SyntaxNode
from rose_py._formula.terms import Formula
from rose_py._formula.values import (
    Basis,
    ColumnSource,
    Factor,
    Logical,
    as_factor,
    count_rows,
    to_numeric,
)
from rose_py._stored import Serializable
from rose_py._utils.checks import (
    MAX_DENSE_LEVELS,
    MAX_DESIGN_COLUMNS,
    MAX_LEVELS,
    check_size,
    format_values,
)
from rose_py._utils.columns import (
    MAX_MAGNITUDE,
    MISSING_LEVEL,
    EncodedColumn,
    check_finite,
    is_time_column,
    to_labels,
)
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray, Label

_MIN_IDENTIFIER_LEVELS = 30
# A smaller or denser matrix is faster as a dense array.
_MIN_SPARSE_COLUMNS = 100
_MAX_SPARSE_DENSITY = 1 / 16


@dataclass(frozen=True)
class Variable(Serializable, tag="Variable"):
    """One variable of a term, with its fitted levels and transform state."""

    node: SyntaxNode
    states: dict[str, State]  # the knots and centers of its functions
    levels: list[Label] | None = None  # if it is a factor
    contrast: str = "treatment"
    reference: Label | None = None
    width: int | None = None  # if it is a basis
    modal_code: int = 0  # of the most frequent level
    max_contrasts: int | None = None

    @classmethod
    def fit(
        cls,
        node: SyntaxNode,
        rows: ColumnSource,
        all_rows: ColumnSource | None = None,
        keep_empty_levels: bool = False,
    ) -> "Variable":
        """Fit a variable to the training `rows`. Knots come from `all_rows`, if it is given."""
        if node.kind == "name":
            column = rows.get_variable(node.value)
            if not isinstance(column, EncodedColumn) or is_time_column(node.value, column.levels):
                return cls(node, {})
        states: dict[str, State] = {}
        if all_rows is not None and node.args:
            evaluate_expression(node, all_rows, states)
        value = evaluate_expression(node, rows, states)
        if count_rows(value) != len(rows):
            raise ValueError(
                f"The term {node.label} must have one value per row; "
                f"got {count_rows(value):,} values for {len(rows):,} rows."
            )
        if not isinstance(value, Factor | Logical):
            return cls(node, states, width=len(value.values) if isinstance(value, Basis) else None)
        factor = as_factor(value)
        counts = np.bincount(factor.codes + 1, minlength=len(factor.levels) + 1)[1:]
        retained = np.flatnonzero(counts + keep_empty_levels)
        if not len(retained):  # every value is missing, so the factor has no effect
            return cls(node, states, levels=[MISSING_LEVEL])
        levels = [factor.levels[code] for code in retained]
        if len(levels) > MAX_LEVELS:
            raise ValueError(
                f"{node.label!r} has {len(levels):,} levels ({format_values(levels, 3)}), but a "
                f"factor must have 1 to {MAX_LEVELS:,}. If it is an identifier, remove it from the "
                "formula with a minus sign; otherwise merge some levels."
            )
        modal_code = int(counts[retained].argmax())
        return cls(
            node=node,
            states=states,
            levels=levels,
            contrast=factor.contrast,
            reference=factor.reference,
            modal_code=modal_code,
            max_contrasts=factor.max_contrasts,
        )

    @property
    def has_knots(self) -> bool:
        """Whether it has knots, centers or breaks, which depend on the training rows."""
        return bool(self.states.keys() - {LEVELS_STATE_KEY})

    def compute_values(
        self, rows: ColumnSource, strict: bool = True, replaces_unseen_levels: bool = False
    ) -> FloatArray | IndexArray:
        """Return a factor's codes, of shape (n_rows,), or values of shape (n_columns, n_rows).

        If `strict`, raise where the value is undefined although no input column is missing.
        """
        value = evaluate_expression(self.node, rows, self.states)
        values: FloatArray | IndexArray
        if self.levels is not None:
            factor = as_factor(value)
            values = factor.recode(self.levels)
            if replaces_unseen_levels and values is not factor.codes:
                values = np.where((values < 0) & (factor.codes >= 0), self.modal_code, values)
            is_undefined = values < 0
        else:
            values = value.values if isinstance(value, Basis) else to_numeric(value)[None]
            if self.node.kind == "name":
                return values
            is_undefined = ~(np.abs(values).max(axis=0) < MAX_MAGNITUDE)
        if not is_undefined.any():
            return values
        if strict and (mask := is_undefined & ~_mask_missing_inputs(self.node, rows)).any():
            raise ValueError(
                f"The term {self.node.label} is undefined, infinite or a new level in "
                f"{np.count_nonzero(mask):,} rows, such as where "
                f"{_describe_inputs(self.node, rows, int(mask.argmax()))}. Correct those values or "
                'the term. (For values from ROSE\'s noise, use bounds= or kernel="rank".)'
            )
        return values if self.levels is not None else np.where(is_undefined, np.nan, values)


@dataclass(frozen=True)
class DesignSpec(Serializable, tag="Design", stored_names={"fully_coded": "in_full"}):
    """The fitted specification of a formula's design matrix, excluding the intercept."""

    variables: tuple[Variable, ...]
    terms: tuple[tuple[int, ...], ...]  # indices into `variables`
    fully_coded: tuple[set[int], ...]  # each term's factors that have an indicator for every level
    offsets: tuple[Variable, ...] = ()
    replaces_unseen_levels: bool = False  # by the most frequent level

    @classmethod
    def fit(
        cls, formula: Formula, rows: ColumnSource, all_rows: ColumnSource | None = None
    ) -> "DesignSpec":
        """Fit the levels, knots and centers of a formula's variables."""
        index_by_node = {node: index for index, node in enumerate(formula.variables)}
        variables = tuple(Variable.fit(node, rows, all_rows) for node in index_by_node)
        terms = tuple(tuple(index_by_node[node] for node in term) for term in formula.terms)
        offsets = tuple(Variable.fit(node, rows, all_rows) for node in formula.offsets)
        for offset in offsets:
            if offset.levels or offset.width:
                raise ValueError(
                    "An offset must be one number per row, such as offset(log(time)); "
                    f"got {offset.node.label}."
                )
        factors = {index for index, variable in enumerate(variables) if variable.levels is not None}
        design = cls(
            variables=variables,
            terms=terms,
            fully_coded=tuple(find_fully_coded_factors(terms, factors, formula.intercept)),
            offsets=offsets,
        )
        if design.column_count > MAX_DESIGN_COLUMNS:
            raise ValueError(
                f"The formula produces about {design.column_count:,} model columns, which exceeds "
                f"the limit of {MAX_DESIGN_COLUMNS:,}. Use fewer terms, or merge some levels."
            )
        return design

    @property
    def has_state(self) -> bool:
        """Whether any variable has knots or centers, which depend on the training rows."""
        return any(variable.has_knots for variable in self.variables + self.offsets)

    def get_fitted_constants(self) -> dict[str, State]:
        """Return the knots and centers of each function call, by its label."""
        return {
            label: state
            for variable in self.variables + self.offsets
            for label, state in variable.states.items()
            if state and label != LEVELS_STATE_KEY
        }

    def refit(self, rows: ColumnSource) -> "DesignSpec":
        """Refit the knots and centers. Levels are kept, so that every row can be predicted."""

        def refit_variables(variables: tuple[Variable, ...]) -> tuple[Variable, ...]:
            return tuple(
                Variable.fit(variable.node, rows, keep_empty_levels=True)
                if variable.has_knots
                else variable
                for variable in variables
            )

        return replace(
            self, variables=refit_variables(self.variables), offsets=refit_variables(self.offsets)
        )

    @cached_property
    def column_count(self) -> int:
        """The number of columns."""

        def count_columns(index: int, is_fully_coded: bool) -> int:
            variable = self.variables[index]
            if variable.levels is None:
                return variable.width or 1
            if is_fully_coded:
                return len(variable.levels)
            return min(max(len(variable.levels) - 1, 1), variable.max_contrasts or MAX_LEVELS)

        pairs = zip(self.terms, self.fully_coded, strict=True)
        return sum(
            prod(count_columns(index, index in fully_coded) for index in term)
            for term, fully_coded in pairs
        )

    @cached_property
    def column_names(self) -> list[str]:
        """The columns' names, as statsmodels writes them."""
        return [
            ":".join(
                self.variables[component.variable].node.label + component.suffixes[column_index]
                for component, column_index in selections
            )
            for _, selections in self.iter_columns()
        ]

    @cached_property
    def column_terms(self) -> list[str]:
        """The name of each column's term."""
        return [self.format_term(term) for term, _ in self.iter_columns()]

    def format_term(self, term: tuple[int, ...]) -> str:
        """Return a term's label, such as "a:b"."""
        return ":".join(self.variables[index].node.label for index in term)

    def get_input_columns(self, term: Iterable[int]) -> set[str]:
        """Return the columns of the data that a term is computed from."""
        return {name for index in term for name in self.variables[index].node.get_column_names()}

    def find_nested_terms(self) -> set[str]:
        """Return the labels of the terms that are part of an interaction."""
        interactions = [set(term) for term in self.terms if len(term) > 1]
        return {
            self.format_term(term)
            for term in self.terms
            if any(set(term) < interaction for interaction in interactions)
        }

    @cached_property
    def untransformed_columns(self) -> list[str] | None:
        """The matrix's column names, if every column is an untransformed input column."""
        nodes = [variable.node for variable in self.variables if variable.levels is None]
        are_plain = all(node.kind == "name" for node in nodes)
        is_additive = self.terms == tuple((index,) for index in range(len(nodes)))
        return [node.value for node in nodes] if are_plain and is_additive else None

    @cached_property
    def is_sparse(self) -> bool:
        """Whether most entries are 0, as with a factor of many levels."""
        return (
            self.column_count >= _MIN_SPARSE_COLUMNS
            and self._entry_count <= _MAX_SPARSE_DENSITY * self.column_count
        )

    def build_matrix(self, rows: ColumnSource, strict: bool = True) -> FloatArray:
        """Return the design matrix, of shape (n_columns, n_rows). Missing values give NaN."""
        _check_matrix_size(len(rows), self.column_count)
        for variable in self.variables:
            if (level_count := len(variable.levels or ())) > MAX_DENSE_LEVELS:
                raise ValueError(
                    f"{variable.node.label!r} has {level_count:,} levels, which exceeds the limit "
                    f"of {MAX_DENSE_LEVELS:,} for a dense design matrix. Merge some levels, or "
                    'use a learner that takes a sparse one, such as "ridge_logit" or LightGBM.'
                )
        return self.build_term_columns(self._compute_values(rows, strict), len(rows))

    def build_sparse_matrix(self, rows: ColumnSource) -> csc_array:
        """Return `build_matrix` as a sparse array. A missing level has NaN only in one column."""
        self.check_size(len(rows))
        indices = np.empty((len(rows), self._entry_count), np.int32)
        data = np.empty(indices.shape)
        start = 0
        for columns, entries in self._iter_entries(self._compute_values(rows, strict=True)):
            stop = start + len(entries.values)
            indices[:, start:stop] = columns.start + entries.columns.T
            data[:, start:stop] = entries.values.T
            start = stop
        row_starts = np.arange(len(rows) + 1, dtype=np.int32) * self._entry_count
        shape = self.column_count, len(rows)
        return csc_array((data.ravel(), indices.ravel(), row_starts), shape)

    def get_factor_coding(self, label: str) -> tuple[list[Label], FloatArray]:
        """Return a main effect's levels, and its contrasts of shape (n_columns, n_levels)."""
        for term, (component, *_) in zip(self.terms, self._components, strict=True):
            levels = self.variables[term[0]].levels
            if self.format_term(term) == label and len(term) == 1 and levels:
                contrasts = map(component.get_contrast, range(len(component.suffixes)))
                return levels, np.array(list(contrasts))
        raise ValueError(f"{label!r} is not a factor among the main effects.")

    def check_identifiers(self, row_count: int) -> None:
        """Raise for a factor that has a level for most of `row_count` rows."""
        for variable in self.variables:
            levels = variable.levels or []
            if len(levels) > max(row_count / 2, _MIN_IDENTIFIER_LEVELS):
                raise ValueError(
                    f"{variable.node.label!r} has {len(levels):,} levels "
                    f"({format_values(levels, 3)}) in {row_count:,} rows, so it looks like an "
                    "identifier. Remove it from the formula with a minus sign, or merge some "
                    "levels."
                )

    def check_values(self, rows: ColumnSource) -> None:
        """Raise if a term is undefined in some of `rows`, or their matrix would be too large."""
        self.check_size(len(rows))
        for variable in self.variables + self.offsets:
            variable.compute_values(rows)

    def build_term_columns(self, values: Sequence[np.ndarray], row_count: int) -> FloatArray:
        """Build the matrix, of shape (n_columns, n_rows), from each variable's `compute_values`."""
        matrix = np.empty((self.column_count, row_count))
        for columns, entries in self._iter_entries(values):
            block = matrix[columns]
            if len(entries.values) == len(block):
                block[:] = entries.values
            else:
                block[:] = 0
                np.put_along_axis(block, entries.columns, entries.values, axis=0)
                block[:, np.isnan(entries.values).any(axis=0)] = np.nan
        return matrix

    def compute_offset(self, rows: ColumnSource, strict: bool = True) -> FloatArray | None:
        """Return the sum of the offsets, if there are any."""
        if not self.offsets:
            return None
        return np.sum([offset.compute_values(rows, strict)[0] for offset in self.offsets], axis=0)

    def check_levels(self, rows: ColumnSource) -> None:
        """Raise if a computed factor, such as factor(round(x)), has an unseen level in `rows`."""
        for variable in self.variables:
            if variable.levels is not None and variable.node.args:
                factor = as_factor(evaluate_expression(variable.node, rows, variable.states))
                is_unseen = (factor.recode(variable.levels) < 0) & (factor.codes >= 0)
                if unseen := [factor.levels[code] for code in np.unique(factor.codes[is_unseen])]:
                    raise ValueError(
                        f"The term {variable.node.label} is {format_values(unseen)} in some rows, "
                        'which the fit never saw. Recode those rows, or predict with unknown="nan".'
                    )

    def check_size(self, row_count: int) -> None:
        """Raise if a matrix with `row_count` rows would exceed the size limit."""
        _check_matrix_size(row_count, self._entry_count if self.is_sparse else self.column_count)

    def _compute_values(self, rows: ColumnSource, strict: bool) -> list[np.ndarray]:
        return [
            variable.compute_values(rows, strict, self.replaces_unseen_levels)
            for variable in self.variables
        ]

    def _iter_entries(self, values: Sequence[np.ndarray]) -> Iterator[tuple[slice, Entries]]:
        """Yield each term's columns of the matrix, and its entries."""
        start = 0
        for term, (first, *others) in zip(self.terms, self._components, strict=True):
            entries = first.encode(values[first.variable])
            width = len(first.suffixes)
            for component in others:
                entries = entries.multiply(component.encode(values[component.variable]), width)
                width *= len(component.suffixes)
                check_finite(self.format_term(term), entries.values.ravel())
            yield slice(start, start + width), entries
            start += width

    @cached_property
    def _entry_count(self) -> int:
        """The number of entries in each row of the sparse matrix."""
        return sum(
            prod(len(x.by_level.values if x.by_level else x.suffixes) for x in components)
            for components in self._components
        )

    @cached_property
    def _components(self) -> list[list[TermComponent]]:
        pairs = zip(self.terms, self.fully_coded, strict=True)
        return [
            [self._build_component(index, index in fully_coded) for index in term]
            for term, fully_coded in pairs
        ]

    def _build_component(self, index: int, is_fully_coded: bool) -> TermComponent:
        variable = self.variables[index]
        if variable.levels is None:
            basis_suffixes = [f"[{k}]" for k in range(variable.width or 0)]
            return TermComponent(index, basis_suffixes or [""])
        contrast = None if is_fully_coded else variable.contrast
        suffixes, by_level = build_factor_coding(
            variable.levels, contrast, variable.reference, variable.max_contrasts
        )
        return TermComponent(index, suffixes, by_level)

    def iter_columns(self) -> Iterator[tuple[tuple[int, ...], list[tuple[TermComponent, int]]]]:
        """Yield each matrix column's term, and its column index in each component of the term."""
        for term, components in zip(self.terms, self._components, strict=True):
            # As in R, the first variable's column changes fastest.
            ranges = [range(len(component.suffixes)) for component in reversed(components)]
            for reversed_indices in product(*ranges):
                yield term, list(zip(components, reversed(reversed_indices), strict=True))


def _check_matrix_size(row_count: int, column_count: int) -> None:
    check_size("The design matrix", row_count, column_count, "Use fewer terms, or fewer rows.")


def _mask_missing_inputs(node: SyntaxNode, rows: ColumnSource) -> BoolArray:
    """Return the mask, of shape (n_rows,), of rows where a column that `node` uses is missing."""
    mask = np.zeros(len(rows), bool)
    for column in map(rows.get_variable, set(node.get_column_names())):
        mask |= column.codes < 0 if isinstance(column, EncodedColumn) else np.isnan(column)
    return mask


def _describe_inputs(node: SyntaxNode, rows: ColumnSource, row_index: int) -> str:
    """List the values of the columns that `node` uses, in a row where none is missing."""
    descriptions = []
    for name in dict.fromkeys(node.get_column_names()):
        column = rows.get_variable(name)
        if isinstance(column, EncodedColumn):
            value = to_labels(column.levels)[column.codes[row_index]]
        else:
            value = column[row_index].item()
        descriptions.append(f"{name} is {value!r}")
    return " and ".join(descriptions)
