"""The implementation of every `plot` method, on arrays and tables. Requires matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rose_py._utils.checks import import_optional
from rose_py._utils.typing import BoolArray, FloatArray, Label

import_optional("matplotlib.pyplot", "plot")

from matplotlib import pyplot, ticker  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.axis import Axis  # noqa: E402
from matplotlib.patches import Patch  # noqa: E402
from matplotlib.transforms import ScaledTranslation  # noqa: E402

_DASHED_STYLE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 1, "zorder": 1}
_DOTTED_STYLE: dict[str, Any] = _DASHED_STYLE | {"linestyle": ":"}
_MAX_SCATTER_POINTS = 5000  # per class
_METRIC_LABELS = {
    "auc": "AUC",
    "brier": "Brier score",
    "deviance": "mean deviance",
    "precision": "precision (PPV)",
    "F": "F measure",
    "msd": "mean squared difference from the true probability",
}


def prepare_axes(
    ax: Axes | None,
    x_label: str = "",
    y_label: str = "",
    title: str = "",
    size: tuple[float, float] = (5, 5),
) -> Axes:
    """Label `ax`, or new axes of `size` inches if it is None."""
    if ax is None:
        _, ax = pyplot.subplots(figsize=size, layout="constrained")
    if not isinstance(ax, Axes):
        hint = f" To choose a plot, pass kind={ax!r}." if isinstance(ax, str) else ""
        raise TypeError(f"ax must be matplotlib axes; got {ax!r}.{hint}")
    ax.spines[["top", "right"]].set_visible(False)
    texts = {"xlabel": x_label, "ylabel": y_label, "title": title}
    ax.set(**{name: escape_label(text) for name, text in texts.items() if text})
    return ax


def format_title(subject: str, positive: object) -> str:
    """Return a title that says what a plot shows, and names the positive class."""
    return f"{subject} (positive class: {positive})"


def _add_legend_below(ax: Axes, column_count: int = 1) -> None:
    """Put the legend under the x label, where it can cover no curve."""
    offset = ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + offset,
        ncols=column_count,
        frameon=False,
    )


def format_legend_entry(label: object, statistic: str = "") -> str:
    """Join `label` and `statistic` into a legend entry."""
    parts = [str(part) for part in (label, statistic) if part not in (None, "")]
    entry = escape_label(", ".join(parts))
    # matplotlib hides an entry that starts with an underscore.
    return "\N{HAIR SPACE}" + entry if entry.startswith("_") else entry


def escape_label(label: object) -> str:
    """Escape dollar signs, which matplotlib would parse as mathtext."""
    return str(label).replace("$", r"\$")


def plot_roc(
    ax: Axes | None,
    false_positive_rate: FloatArray,
    true_positive_rate: FloatArray,
    auc: float,
    positive: object,
    label: str | None,
) -> Axes:
    """Draw an ROC curve."""
    ax = prepare_axes(
        ax, "False positive rate", "True positive rate", format_title("ROC curve", positive)
    )
    if not ax.lines:
        ax.plot([0, 1], [0, 1], **_DASHED_STYLE)
    ax.plot(
        false_positive_rate, true_positive_rate, label=format_legend_entry(label, f"AUC {auc:.3f}")
    )
    _add_legend_below(ax)
    return ax


def plot_precision_recall(
    ax: Axes | None,
    recall: FloatArray,
    precision: FloatArray,
    average_precision: float,
    prevalence: float,
    positive: object,
    label: str | None,
) -> Axes:
    """Draw precision against recall, with a reference line at the prevalence."""
    ax = prepare_axes(
        ax, "Recall", "Precision (PPV)", format_title("Precision and recall", positive)
    )
    ax.axhline(prevalence, **_DASHED_STYLE)
    entry = format_legend_entry(label, f"average precision {average_precision:.3f}")
    ax.step(np.r_[recall, 0], np.r_[precision, precision[-1]], where="post", label=entry)
    ax.set_ylim(0, 1.03)
    _add_legend_below(ax)
    return ax


def plot_calibration(
    ax: Axes | None,
    curve: tuple[FloatArray, FloatArray, FloatArray, FloatArray],
    decile_means: FloatArray,
    *,
    risks: tuple[FloatArray | None, FloatArray | None],
    entry: tuple[str | None, str],
    positive: object,
) -> Axes:
    """Draw the smoothed observed rate with its 95% band, the deciles, and a histogram.

    `risks` holds the predictions and any weights, and `entry` the legend's label and statistics.
    """
    ax = prepare_axes(
        ax,
        "Predicted probability",
        "Observed rate, with 95% band",
        format_title("Calibration", positive),
    )
    predicted, observed, low, high = curve
    previous_limit = ax.get_xlim()[1] if ax.lines else 0
    limit = min(max(1.05 * predicted.max(), 1.05 * decile_means.max(), previous_limit), 1)
    ax.axline((0, 0), slope=1, **_DASHED_STYLE)
    [line] = ax.plot(predicted, observed, label=format_legend_entry(*entry))
    color = line.get_color()
    ax.fill_between(predicted, low, high, color=color, alpha=0.2, linewidth=0)
    ax.plot(*decile_means, "o", color=color, markersize=4)
    probabilities, weights = risks
    assert probabilities is not None
    counts, edges = np.histogram(probabilities, 50, (0, limit), weights=weights)
    heights = 0.12 * counts / counts.max()  # as fractions of the axes
    ax.stairs(heights, edges, fill=True, color="0.5", alpha=0.3, transform=ax.get_xaxis_transform())
    ax.set(xlim=(0, limit), ylim=(0, limit), aspect="equal")
    _add_legend_below(ax)
    return ax


def plot_gains(
    ax: Axes | None,
    fractions: FloatArray,
    recall: FloatArray,
    prevalence: float,
    positive: object,
    label: str | None,
) -> Axes:
    """Draw the cumulative gains curve: recall against the fraction predicted positive."""
    ax = prepare_axes(
        ax,
        "Rows predicted positive, highest scores first",
        "Cumulative positives (recall)",
        format_title("Cumulative gains", positive),
    )
    if not ax.lines:
        ax.plot([0, 1], [0, 1], label="chance", **_DASHED_STYLE)
        ax.plot([0, prevalence, 1], [0, 1, 1], label="perfect", **_DOTTED_STYLE)
    top_decile_recall = np.interp(0.1, fractions, recall)
    entry = format_legend_entry(label, f"{top_decile_recall:.0%} in the top 10%")
    ax.plot(fractions, recall, label=entry)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(ticker.PercentFormatter(1))
    _add_legend_below(ax)
    return ax


def plot_decision_curve(
    ax: Axes | None, net_benefit: pd.DataFrame, positive: object, label: str | None
) -> Axes:
    """Draw net benefit against the threshold, with the lines for treat all and treat none."""
    ax = prepare_axes(
        ax, "Threshold probability", "Net benefit", format_title("Decision curve", positive)
    )
    if not ax.lines:
        ax.plot(net_benefit["all"], label="treat all", **_DASHED_STYLE)
        ax.axhline(0, label="treat none", **_DOTTED_STYLE)
        max_benefit = net_benefit.to_numpy().max()
        ax.set_ylim(-0.15 * max_benefit, 1.1 * max_benefit)
    ax.plot(net_benefit["model"], label=format_legend_entry(label or "model"))
    _add_legend_below(ax)
    return ax


def plot_sample(
    ax: Axes | None,
    panels: Mapping[str, tuple[FloatArray, FloatArray, BoolArray]],
    names: Sequence[str],
    labels: Sequence[Label],
) -> Axes:
    """Split `ax` into two scatter plots of (x, y, is_minority), and return the second."""
    right = prepare_axes(ax, size=(9, 4.2))
    if (subplot_spec := right.get_subplotspec()) is None:
        raise ValueError(
            f"ax must belong to a grid of subplots, since the plot has two panels; got {ax!r}."
        )
    grid = subplot_spec.subgridspec(1, 2)
    right.set_subplotspec(grid[1])
    left = right.figure.add_subplot(grid[0], sharex=right, sharey=right)
    for panel, (title, (x, y, is_minority)) in zip((left, right), panels.items(), strict=True):
        prepare_axes(panel, names[0], names[1], title)
        stride = max(is_minority.sum(), (~is_minority).sum()) // _MAX_SCATTER_POINTS + 1
        for mask, label in zip((~is_minority, is_minority), labels, strict=True):
            points = x[mask][::stride], y[mask][::stride]
            panel.scatter(*points, s=8, alpha=0.5, linewidths=0, label=format_legend_entry(label))
    left.legend(markerscale=2)
    return right


def plot_estimates(
    ax: Axes | None, values: Sequence[FloatArray], labels: Sequence[str], metric: str
) -> Axes:
    """Draw a box for each evaluation."""
    if len(labels) != len(values):
        raise ValueError(f"labels has {len(labels)} entries for {len(values)} evaluations.")
    ax = prepare_axes(
        ax,
        y_label=_get_metric_label(metric),
        title="Accuracy over the fits",
        size=(max(5, 1 + 1.7 * len(values)), 4.5),
    )
    _plot_boxes(ax, values, np.arange(len(values)), 0.5, "C0")
    ax.set_xticks(range(len(values)), [escape_label(label) for label in labels])
    return ax


def plot_ratios(
    ax: Axes | None,
    values: Mapping[str, Mapping[float | str, FloatArray]],
    baseline: float,
    metric: str,
) -> Axes:
    """Draw a box for each ratio and learner."""
    ax = prepare_axes(
        ax,
        "Negatives per positive",
        _get_metric_label(metric),
        "Accuracy by sampling ratio",
        (7.5, 4.5),
    )
    width = 0.8 / len(values)
    for index, (learner, by_ratio) in enumerate(values.items()):
        positions = np.arange(len(by_ratio)) - 0.4 + (index + 0.5) * width
        boxes = _plot_boxes(ax, list(by_ratio.values()), positions, 0.8 * width, f"C{index}")
        boxes[0].set_label(format_legend_entry(learner))
    ax.set_xticks(range(len(by_ratio)), [str(ratio) for ratio in by_ratio])
    ax.axhline(baseline, label=format_legend_entry("baseline"), **_DASHED_STYLE)
    if metric == "msd":
        ax.set_yscale("log")
    _add_legend_below(ax, column_count=4)
    return ax


def plot_differences(
    ax: Axes | None, table: pd.DataFrame, metric: str, baseline: Sequence[str]
) -> Axes:
    """Draw each candidate's difference from `baseline`."""
    x_label = f"Difference in {_get_metric_label(metric)}, with joint 95% intervals"
    is_one_model = len({tuple(baseline[:-1]), *(candidate[:-1] for candidate in table.index)}) == 1
    names = [candidate[-1] if is_one_model else ", ".join(candidate) for candidate in table.index]
    ax = _plot_intervals(ax, table[["difference", "low", "high"]].set_axis(names), x_label, 0)
    ax.set_title(escape_label(f"Ranking against {', '.join(baseline)}"))
    return ax


def plot_instability(
    ax: Axes | None, predicted: FloatArray, replicates: FloatArray, positive: object
) -> Axes:
    """Draw `replicates`, of shape (n_replicates, n_rows), against the model's own predictions."""
    title = format_title("Instability", positive)
    ax = prepare_axes(ax, "The model's prediction", "Bootstrap models' predictions", title)
    ax.scatter(
        np.tile(predicted, len(replicates)), replicates.ravel(), s=4, alpha=0.2, linewidths=0
    )
    ax.axline((predicted[0], predicted[0]), slope=1, color="black", linestyle="--", linewidth=1)
    return ax


def plot_odds_ratios(ax: Axes | None, table: pd.DataFrame, positive: Label) -> Axes:
    """Draw the rows of a fit's table on a log scale, and print their values on the right."""
    x_label = "Odds ratio, with 95% interval" if "low" in table else "Odds ratio"
    ax = _plot_intervals(ax, table.filter(["odds_ratio", "low", "high"]), x_label, null_value=1)
    ax.set(xscale="log", title=escape_label(format_title("Odds ratios", positive)))
    _set_log_ticks(ax.xaxis)
    labels = [_format_odds_ratio(row) for _, row in table.iterrows()]
    values_axis = ax.secondary_yaxis("right")
    values_axis.set_yticks(range(len(table)), labels)
    values_axis.tick_params(length=0)
    values_axis.spines[:].set_visible(False)
    return ax


def _format_odds_ratio(row: pd.Series) -> str:
    if row["reference"]:
        return "reference"
    if np.isnan(row["odds_ratio"]):
        return f"whole term: p = {row['pvalue']:.2g}" if "pvalue" in row else ""
    # A ratio near 1, as for a column in small units, needs more digits to show its effect.
    largest_effect = np.abs(row.filter(["odds_ratio", "low", "high"]).to_numpy(float) - 1).max()
    digits = max(3, 2 - int(np.floor(np.log10(np.clip(largest_effect, 1e-10, 1)))))
    interval = f" ({row['low']:.{digits}g} to {row['high']:.{digits}g})" if "low" in row else ""
    return f"{row['odds_ratio']:.{digits}g}{interval}"


def plot_odds_ratio_curve(
    ax: Axes | None, curve: pd.DataFrame, name: str, reference: float, positive: Label
) -> Axes:
    """Draw the `estimate` of `curve` against its index, with the band from `low` to `high`."""
    y_label = f"Odds ratio against {reference:g}, with 95% band"
    ax = prepare_axes(ax, name, y_label, format_title("Odds ratio curve", positive))
    ax.axhline(1, **_DASHED_STYLE)
    [line] = ax.plot(curve["estimate"])
    ax.fill_between(
        curve.index, curve["low"], curve["high"], color=line.get_color(), alpha=0.2, lw=0
    )
    ax.set_yscale("log")
    _set_log_ticks(ax.yaxis)
    return ax


def _set_log_ticks(axis: Axis) -> None:
    if (decades := np.ptp(np.log10(axis.get_view_interval()))) < 0.4:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5]))
    elif decades < 3:
        steps = (1, 2, 5) if decades > 1.2 else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(ticker.LogLocator(subs=steps))
    else:
        axis.set_major_locator(ticker.LogLocator(numticks=6))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _plot_intervals(ax: Axes | None, table: pd.DataFrame, x_label: str, null_value: float) -> Axes:
    """Draw a forest plot of the first column of `table`, with any `low` and `high` limits."""
    width = 6.5 + 0.08 * max(map(len, table.index), default=0)
    height = 1.4 + 0.3 * len(table)
    ax = prepare_axes(ax, x_label, size=(width, height))
    positions = np.arange(len(table))
    ax.axvline(null_value, **_DASHED_STYLE)
    if "low" in table:
        ax.hlines(positions, table["low"], table["high"])
    ax.plot(table.iloc[:, 0], positions, "o")
    ax.set_yticks(positions, [escape_label(name) for name in table.index])
    ax.set_ylim(len(table) - 0.4, -0.6)
    return ax


def _plot_boxes(
    ax: Axes, values: Sequence[FloatArray], positions: np.ndarray, width: float, color: str
) -> list[Patch]:
    """Draw one box for each array in `values`, at `positions`, of shape (n_boxes,)."""
    return ax.boxplot(
        values,
        positions=positions,
        widths=width,
        patch_artist=True,
        boxprops={"facecolor": (color, 0.55), "linewidth": 0.8},
        medianprops={"color": "black"},
        flierprops={"markersize": 3, "markeredgecolor": color},
    )["boxes"]


def _get_metric_label(metric: str) -> str:
    return _METRIC_LABELS.get(metric, metric.replace("_", " "))
