"""`write_report`: results, their tables and their plots in one HTML file."""

import base64
import io
import platform
from html import escape
from importlib.metadata import version

import pandas as pd

from rose_py._serialization.files import FilePath, write_atomically
from rose_py._utils.checks import import_optional
from rose_py._utils.report import Report, Result, format_number

_LIBRARIES = ("rose_py", "numpy", "pandas", "scipy", "statsmodels")
_HEADER = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>Model report</title><style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em; }
section { border-top: 1px solid #bbb; margin-top: 1.5em; overflow-x: auto; }
strong { font-size: 1.25em; }
table { border-collapse: collapse; margin: 0.5em 0; }
th, td { padding: 0.15em 0.7em; text-align: right; vertical-align: top; }
tbody th { text-align: left; font-weight: 600; }
tbody tr:nth-child(odd) { background: #f4f4f4; }
img { max-width: 100%; }
</style></head><body><h1>Model report</h1>
"""


def write_report(path: FilePath, *results: Result | pd.DataFrame) -> None:
    """Write the summaries and plots of `results` to one self-contained HTML file.

    If anything fails, an existing file at `path` is left unchanged. Needs the extra `plot`.

    Parameters
    ----------
    path : str or Path
    *results
        Any results of this package, and any pandas tables, in the order to show them.

    Examples
    --------
    >>> from rose_py import datasets, evaluate
    >>> path = getfixture("tmp_path") / "report.html"
    >>> write_report(path, evaluate("cls ~ .", datasets.make_hacide(seed=1), seed=1))
    >>> path.read_text("utf-8").count("<img")
    5
    """
    if not results:
        raise ValueError("results is empty. Pass at least one, after the path.")
    versions = {"Python": platform.python_version()} | {x: version(x) for x in _LIBRARIES}
    sections = [*map(_render_section, results), Report("Versions", versions).to_html()]
    body = "\n".join(f"<section>{section}</section>" for section in sections)
    write_atomically(path, f"{_HEADER}{body}\n</body></html>\n".encode())


def _render_section(result: object) -> str:
    if isinstance(result, pd.DataFrame):
        return str(result.to_html(float_format=format_number, na_rep="-", border=0))
    if not isinstance(result, Result):
        raise TypeError(
            f"results must be rose_py results or pandas DataFrames; got {type(result).__name__}."
        )
    images = [_render_plot(result, options) for options in result._list_plots()]
    return result._repr_html_() + "".join(images)


def _render_plot(result: Result, options: dict[str, str]) -> str:
    """Return an image element that holds the plot, or else the reason that there is none."""
    import_optional("matplotlib.pyplot", "plot")
    from matplotlib import pyplot

    open_figures = set(pyplot.get_fignums())
    buffer = io.BytesIO()
    try:
        ax = result.plot(**options)  # type: ignore[attr-defined]
        ax.figure.savefig(buffer, format="png", dpi=96)
    except ValueError as error:  # such as a calibration curve of constant predictions
        return f"<p>A plot was omitted. {escape(str(error))}</p>"
    finally:
        for number in set(pyplot.get_fignums()) - open_figures:
            pyplot.close(number)
    contents = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(ax.get_title())}" src="data:image/png;base64,{contents}">'
