"""Rendering of results as text and as HTML, from one `Report`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from textwrap import fill
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from rose_py._stored import Serializable


def format_number(value: object) -> str:
    """Format a number to four significant digits, or an interval as "lower to upper"."""
    if isinstance(value, tuple):
        return " to ".join(map(format_number, value))
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


@dataclass(frozen=True)
class Report:
    """The content of a result's summary, independent of the output format."""

    title: str
    fields: Mapping[str, object]
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def to_text(self) -> str:
        """Render the report as plain text."""
        width = max(map(len, self.fields))
        field_lines = [
            f"  {name:<{width}}  {format_number(value)}" for name, value in self.fields.items()
        ]
        tables = [
            f"{caption}\n{table.to_string(float_format=format_number, na_rep='-')}"
            for caption, table in self.tables.items()
        ]
        notes = [fill(note, 88, break_on_hyphens=False) for note in self.notes]
        return "\n\n".join(["\n".join([self.title, *field_lines]), *tables, *notes])

    def to_html(self) -> str:
        """Render the report as HTML."""
        style = 'style="text-align: left"'
        field_rows = "".join(
            f"<tr><th {style}>{escape(name)}</th>"
            f"<td {style}>{escape(format_number(value))}</td></tr>"
            for name, value in self.fields.items()
        )
        parts = [f"<p><strong>{escape(self.title)}</strong></p><table>{field_rows}</table>"]
        for caption, table in self.tables.items():
            parts.append(f"<p><em>{escape(caption)}</em></p>")
            parts.append(table.to_html(float_format=format_number, na_rep="-", border=0))
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        # These classes stop MathJax from interpreting dollar signs in users' labels.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Summary(str):
    """A report's text, which a notebook shows as HTML."""

    _html: str

    @classmethod
    def from_report(cls, report: Report) -> "Summary":
        """Render `report` as both text and HTML."""
        summary = cls(report.to_text())
        summary._html = report.to_html()
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def to_json_types(value: Any) -> Any:
    """Convert a result, table, array or label. NaN becomes None, and an infinity a string."""
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, pd.DataFrame | pd.Series):
        return to_json_types(_convert_pandas(value))
    if nw.dependencies.is_into_dataframe(value):
        return to_json_types(nw.from_native(value).to_dict(as_series=False))
    if isinstance(value, Mapping):
        keys = (", ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in value)
        return dict(zip(keys, map(to_json_types, value.values()), strict=True))
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return to_json_types(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(to_json_types, value))
    if pd.isna(value):
        return None
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def _convert_pandas(table: pd.DataFrame | pd.Series) -> object:
    """Key the values by their row labels or, if the rows are only numbered, list each column."""
    if isinstance(table, pd.Series):
        return table.to_dict()
    if isinstance(table.index, pd.RangeIndex):
        return table.to_dict("list")
    return table.to_dict("index") if table.index.is_unique else table.reset_index().to_dict("list")


class Result(Serializable, ABC):
    """Base class of results, which derives `repr`, `summary` and HTML from `_build_report`."""

    _exported: ClassVar[tuple[str, ...]]  # the attributes and methods whose values `to_dict` holds

    def to_dict(self) -> dict[str, Any]:
        """Return the result's values in JSON's types, for `rose_py.testing`.

        NaN becomes None, and an infinity "inf" or "-inf". Only a sample includes rows of data.
        """
        values = {"type": type(self).__name__}
        for name in self._list_exported():
            value = getattr(self, name)
            values[name.lstrip("_")] = to_json_types(value() if callable(value) else value)
        return values

    def _list_exported(self) -> tuple[str, ...]:
        """Return the names in `_exported`, and any others that this instance defines."""
        return self._exported

    @abstractmethod
    def _build_report(self, include_tables: bool) -> Report:
        """Build the result's report, including its tables only if `include_tables` is true."""

    def _list_plots(self) -> list[dict[str, str]]:
        """Return the keyword arguments of `plot` for each figure in a written report."""
        return [{}] if hasattr(self, "plot") else []

    def summary(self) -> Summary:
        """Return the full description, to print or to show in a notebook."""
        return Summary.from_report(self._build_report(include_tables=True))

    def __repr__(self) -> str:
        return self._build_report(include_tables=False).to_text()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
