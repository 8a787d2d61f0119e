"""The table of odds ratios, with reference levels and counts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rose_py._case_control.design import ModelTerms, Observations
from rose_py._formula.coding import get_reference_level
from rose_py._formula.design import DesignSpec
from rose_py._utils.typing import FloatArray, Label

_ODDS_RATIO = "odds ratio"


class TableRow(NamedTuple):
    """One row of `CaseControlFit.table`."""

    name: str
    term: str
    level: Label | None
    reference: bool
    cases: float
    controls: float
    measure: str = _ODDS_RATIO


def build_table_rows(terms: ModelTerms, observations: Observations) -> list[TableRow]:
    """List each slope with its case and control counts, after its factor's reference level.

    An indicator counts the observations where it is 1. Any other column counts all of them. A
    spline or polynomial has one row, since the odds ratios of its columns mean nothing.
    """
    rows = []
    first_slope = int(terms.intercept)
    names = terms.names
    basis_terms = terms.list_basis_terms()
    variables_by_term = {terms.design.format_term(term): set(term) for term in terms.design.terms}
    for term, indices in list(terms.get_term_indices().items())[first_slope:]:
        columns = observations.x[[index - first_slope for index in indices]]
        reference, levels = _split_reference_level(terms, term)
        measure, is_counted = _describe_condition(
            terms.design, variables_by_term[term], observations
        )
        if term in basis_terms:
            rows.append(
                TableRow(term, term, None, False, *observations.sum_by_class(is_counted), measure)
            )
            continue
        if reference is not None and len(levels) == len(indices):
            cases, controls = observations.sum_by_class((1 - columns.sum(axis=0)) * is_counted)
            rows.append(
                TableRow(
                    name=f"{term}[{reference}]",
                    term=term,
                    level=reference,
                    reference=True,
                    cases=cases,
                    controls=controls,
                    measure=measure,
                )
            )
        for level_index, (index, column) in enumerate(zip(indices, columns, strict=True)):
            is_indicator = ((column == 0) | (column == 1)).all()
            cases, controls = observations.sum_by_class(
                column * is_counted if is_indicator else is_counted
            )
            level = levels[level_index] if len(levels) == len(indices) else None
            rows.append(
                TableRow(
                    name=names[index],
                    term=term,
                    level=level,
                    reference=False,
                    cases=cases,
                    controls=controls,
                    measure=measure,
                )
            )
    return rows


def tabulate_odds_ratios(rows: list[TableRow], odds_ratios: pd.DataFrame) -> pd.DataFrame:
    """Join `rows` with their odds ratios. A reference level has an odds ratio of 1."""
    table = pd.DataFrame(rows, columns=TableRow._fields, dtype=object)
    table = table.set_index("name").rename_axis(None)
    table = table.astype({"reference": bool, "cases": int, "controls": int}).join(odds_ratios)
    if (table["measure"] == _ODDS_RATIO).all():
        table = table.drop(columns="measure")
    return table.assign(odds_ratio=np.where(table["reference"], 1.0, table["odds_ratio"]))


def _split_reference_level(terms: ModelTerms, term: str) -> tuple[Label | None, list[Label]]:
    """Return a main effect's reference level and other levels, if it has a reference level."""
    for variable in terms.design.variables:
        if variable.node.label == term and variable.levels is not None:
            reference = get_reference_level(variable.levels, variable.contrast, variable.reference)
            if reference is not None:
                return reference, [level for level in variable.levels if level != reference]
    return None, []


def _describe_condition(
    design: DesignSpec, term: set[int], observations: Observations
) -> tuple[str, FloatArray]:
    """Return the name of a term's effect measure, and a 0/1 mask of the rows that it applies to.

    A term within an interaction applies where the interaction's other variables are 0, or at
    their reference level.
    """
    interactions = _find_interactions(design, term)
    interacting_indices = {index for other in interactions for index in other} - term
    # A factor with an indicator for every level only selects the stratum of an odds ratio.
    fully_coded = design.fully_coded[list(map(set, design.terms)).index(term)]
    measure = "ratio of odds ratios" if len(term - fully_coded) > 1 else _ODDS_RATIO
    is_counted = np.ones(len(observations.y))
    conditions = []
    for variable in (design.variables[index] for index in sorted(interacting_indices)):
        values = (
            None if observations.dataset is None else variable.compute_values(observations.dataset)
        )
        name = variable.node.label
        if variable.levels is None:
            conditions.append(f"{name} = 0")
            if values is not None and np.isin(values, (0, 1)).all():
                is_counted *= ~values.any(axis=0)
            continue
        level = get_reference_level(variable.levels, variable.contrast, variable.reference)
        if level is None:
            conditions.append(f"the mean over {name}")
        else:
            conditions.append(f"{name} = {level}")
            if values is not None:
                is_counted *= values == variable.levels.index(level)
    if conditions:
        measure = f"{measure} at {', '.join(conditions)}"
    if fixed_terms := _find_implicit_interactions(design, term):
        measure = f"{measure} with {', '.join(fixed_terms)} held fixed"
    return measure, is_counted


def _find_interactions(design: DesignSpec, term: set[int]) -> list[tuple[int, ...]]:
    """Return the terms that contain `term`, and are 0 at a reference value of their other parts."""
    return [
        other
        for other, fully_coded in zip(design.terms, design.fully_coded, strict=True)
        if term < set(other) and fully_coded <= term
    ]


def _find_implicit_interactions(design: DesignSpec, term: set[int]) -> list[str]:
    """Return the other terms that contain a term's columns, such as I(a * b) for a."""
    interactions = _find_interactions(design, term)
    columns = design.get_input_columns(term)
    return [
        design.format_term(other)
        for other in design.terms
        if columns < design.get_input_columns(other) and other not in interactions
    ]
