"""The two classes of a response, and the rule for which one is positive."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from rose_py._stored import Serializable
from rose_py._utils.checks import format_values
from rose_py._utils.columns import factorize_column, to_labels
from rose_py._utils.report import Result
from rose_py._utils.typing import Column, FloatArray, IndexArray, Label

Item = TypeVar("Item")
MAX_MINORITY_FRACTION = 0.4
_POSITIVE_LABELS = {"yes", "true", "positive", "pos", "+", "case", "cases", "event", "present"}
_NEGATIVE_LABELS = {"no", "false", "negative", "neg", "-", "−", "control", "controls", "absent"}
_POSITIVE_NEGATIVE_PAIRS = {("y", "n"), ("t", "f"), ("1", "0"), ("1", "-1")}


@dataclass(frozen=True)
class ClassCounts(
    Serializable, tag="Classes", stored_names={"minority_index_in_tie": "rare_in_a_tie"}
):
    """The two labels in R's level order, and their row counts. A class index is 0 or 1."""

    labels: tuple[Label, Label]
    counts: tuple[int, int]
    minority_index_in_tie: int = 1

    @property
    def minority_index(self) -> int:
        """The index of the minority class."""
        first, second = self.counts
        return self.minority_index_in_tie if first == second else int(second < first)

    @property
    def conventional_positive_index(self) -> int | None:
        """The index of the class whose label names the event, such as 1 or "yes", if one does."""
        first, second = map(_normalize_label, self.labels)
        if _is_positive_label(first, second) == _is_positive_label(second, first):
            return None
        return int(_is_positive_label(second, first))

    def sort_majority_first(self, pair: Sequence[Item]) -> tuple[Item, Item]:
        """Reorder one value per class so that the majority class comes first, as in samples."""
        return pair[1 - self.minority_index], pair[self.minority_index]

    def summarize(self, positive: int) -> "ClassSummary":
        """Return the summary in which the class at index `positive` is the positive class."""
        negative = 1 - positive
        return ClassSummary(
            positive=self.labels[positive],
            negative=self.labels[negative],
            positive_count=self.counts[positive],
            row_count=sum(self.counts),
        )

    def get_prevalence(self, class_index: int) -> float:
        """Return the fraction of rows in a class."""
        return self.counts[class_index] / sum(self.counts)

    def resolve_positive(
        self,
        label: Label | None = None,
        *,
        allow_minority_default: bool = True,
        r_compat: bool = False,
    ) -> int:
        """Return the positive class index: `label`, else by convention, else the minority."""
        if label is not None:
            if pd.api.types.is_list_like(label) or label not in self.labels:
                raise ValueError(
                    f"positive must be one of {format_values(self.labels)}; got {label!r}."
                )
            return self.labels.index(label)
        if r_compat:
            return 1
        if self.conventional_positive_index is not None:
            return self.conventional_positive_index
        if (
            allow_minority_default
            and self.get_prevalence(self.minority_index) < MAX_MINORITY_FRACTION
        ):
            return self.minority_index
        raise ValueError(
            f"It isn't clear which of {format_values(self.labels)} is the positive class. "
            f"Name it: positive={self.labels[0]!r} or positive={self.labels[1]!r}."
        )


@dataclass(frozen=True)
class ClassSummary(
    Serializable, tag="Outcome", stored_names={"positive_count": "positives", "row_count": "rows"}
):
    """The positive and negative labels and the counts that every result reports."""

    positive: Label
    negative: Label
    positive_count: int
    row_count: int

    def get_fields(self) -> dict[str, object]:
        """Return the report field with the positive class and its row count."""
        count_text = f"{self.positive_count:,} of {self.row_count:,} rows"
        return {"positive class": f"{self.positive} ({count_text}), against {self.negative}"}

    def get_notes(self, auc: float, prefix: str = "The") -> list[str]:
        """Return a report note if `auc` is below 0.5. `prefix` starts its sentence."""
        hint = f"the scores may be for the other class, {self.negative}, or be mere noise"
        return [f"{prefix} AUC is below 0.5: {hint}."] if auc < 0.5 else []


@dataclass(frozen=True, repr=False, eq=False)
class ClassResult(Result, stored_names={"_class_summary": "_outcome"}):
    """A result that depends on which class is positive."""

    _class_summary: ClassSummary

    @property
    def positive(self) -> Label:
        """The label of the class that counts as positive."""
        return self._class_summary.positive


def encode_response(name: str, values: Column) -> tuple[IndexArray, tuple[Label, Label]]:
    """Return each row's class index (-1 for a missing value), and the two labels."""
    codes, levels = factorize_column(values)
    return codes, check_two_labels(name, to_labels(levels[:100]))


def check_two_labels(name: str, labels: Sequence[Label]) -> tuple[Label, Label]:
    """Return the two labels of a response. Raise unless there are exactly two distinct ones."""
    if len(labels) == 0:
        description = "has no labels"
    elif len(labels) == 1:
        description = f"has only the label {format_values(labels)}"
    else:
        description = f"has the labels {format_values(labels)}"
    message = f"The response {name!r} must have two classes, but {description}."
    if len(set(map(_normalize_label, labels))) < len(labels):
        raise ValueError(f"{message} Some differ only in letter case, spaces or type: unify them.")
    if len(labels) != 2:
        raise ValueError(f"{message} Recode it, or choose rows that hold two classes.")
    return labels[0], labels[1]


def resolve_minority_tie(values: Column, labels: tuple[Label, Label]) -> int:
    """Return the index of the class that is treated as the minority if the counts are equal.

    This is the second level. Text is compared by code point, so that the collation order can't
    affect a sample.
    """
    if isinstance(values, pd.Categorical) or not all(isinstance(label, str) for label in labels):
        return 1
    return int(str(labels[0]).casefold() < str(labels[1]).casefold())


def count_classes(codes: IndexArray, counts: FloatArray | None = None) -> tuple[int, int]:
    """Count the rows of each class or, given each row's `counts`, its observations."""
    if counts is not None:
        return int(counts[codes == 0].sum()), int(counts[codes == 1].sum())
    return int(np.count_nonzero(codes == 0)), int(np.count_nonzero(codes == 1))


def _is_positive_label(label: str, other_label: str) -> bool:
    """Return whether `label` denotes the event, given the other label. Both are normalized."""
    if (
        label in _POSITIVE_LABELS
        or other_label in _NEGATIVE_LABELS
        or (label, other_label) in _POSITIVE_NEGATIVE_PAIRS
    ):
        return True
    if label == "1":  # paired with a number such as 2, it is an arbitrary code
        return other_label[:1].isalpha()
    return bool(re.fullmatch(rf"(no|non|not)[-_ ]?{re.escape(label)}", other_label))


def _normalize_label(label: Label) -> str:
    return str(label).strip().casefold().removesuffix(".0")
