"""The splits that a scikit-learn estimator makes itself, kept free of data leakage."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
import sklearn
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    LeaveOneGroupOut,
    LeavePGroupsOut,
    PredefinedSplit,
    ShuffleSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    StratifiedShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.validation import has_fit_parameter

from rose_py._data.splitters import (
    TrainTest,
    assign_partitions,
    count_minority_groups,
    generate_splits,
)
from rose_py._model.estimator_adapter import (
    clone_with_seed,
    get_children,
    is_estimator,
    is_search,
    iter_subestimators,
)
from rose_py._utils.typing import (
    BoolArray,
    Column,
    Frame,
    IndexArray,
    SklearnObject,
    Vector,
)
from rose_py.stream import RStream

_GROUP_SPLITTERS = (
    GroupKFold,
    GroupShuffleSplit,
    LeaveOneGroupOut,
    LeavePGroupsOut,
    StratifiedGroupKFold,
)
_SKLEARN_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))


def run_splitter(
    splitter: SklearnObject, X: Frame, y: IndexArray, groups: Column | None, seed: int
) -> list[TrainTest]:
    """Return the splits of a seeded copy of `splitter`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        labels = None if groups is None else np.asarray(groups)
        return list(clone_with_seed(splitter, seed).split(X, y, labels))


def has_inner_splits(estimator: SklearnObject) -> bool:
    """Return whether any subestimator of `estimator` cross-validates."""
    return any(
        _has_cv(subestimator) or _takes_groups(subestimator)
        for subestimator in iter_subestimators(estimator)
    )


@dataclass(frozen=True)
class InnerSplitter:
    """Builds an estimator's inner splits from its rows' classes, groups and source indices."""

    y: BoolArray
    groups: IndexArray | None
    source_indices: IndexArray
    source_count: int  # the number of rows before any was held out or resampled

    @cached_property
    def _has_original_rows(self) -> bool:
        """Whether the rows are independent and in their original order, as splitters assume."""
        return self.groups is None and bool((np.diff(self.source_indices) > 0).all())

    @property
    def _group_labels(self) -> IndexArray:
        """The label of the rows that must stay together: the group, or else the source row."""
        return self.source_indices if self.groups is None else self.groups

    def set_inner_cv(
        self, subestimator: SklearnObject, is_nested: bool = False
    ) -> dict[str, object]:
        """Set the folds of each subestimator in place, and return any metadata that `fit` needs.

        A subestimator `is_nested` if it is fitted to only some of the rows, or to a sample of them.
        """
        if _takes_groups(subestimator):
            return {} if self._has_original_rows else {"groups": self._group_labels}
        has_cv = _has_cv(subestimator)
        if has_cv and is_nested:
            if self.groups is None or isinstance(subestimator, TargetEncoder):
                return {}  # this can make the model worse, but doesn't bias its evaluation
            raise ValueError(
                f"groups= can't be routed to the folds of this {type(subestimator).__name__}, "
                "which lies inside another step that splits or samples rows. Make it the outer "
                "step."
            )
        metadata: dict[str, object] = {}
        is_nested = is_nested or has_cv or hasattr(subestimator, "bootstrap")
        is_pipeline = hasattr(subestimator, "steps")
        children = dict(subestimator.steps).values() if is_pipeline else get_children(subestimator)
        for child in children:
            child_metadata = self.set_inner_cv(child, is_nested)
            # After a pipeline's sampler, the rows don't correspond to the source indices.
            if not (is_pipeline and is_nested and self.groups is None):
                metadata |= child_metadata
            is_nested = is_nested or hasattr(child, "fit_resample")
        if has_cv:
            subestimator.cv = self._split(subestimator.cv)
        return metadata

    def _split(self, cv: SklearnObject) -> SklearnObject:
        if isinstance(cv, PredefinedSplit | Iterable) and not isinstance(cv, str):
            splits = self._select_sources(cv.split() if isinstance(cv, PredefinedSplit) else cv)
            if self._has_original_rows and len(self.y) == self.source_count:
                return cv  # it may repeat or reorder rows
            return splits if self.groups is None else self._purge_groups(splits, cv)
        if self._has_original_rows:
            return cv
        if self.groups is None:
            return self._split_sources(cv)
        if isinstance(cv, TimeSeriesSplit):
            return self._purge_groups(self._split_sources(cv), cv)
        if isinstance(cv, _GROUP_SPLITTERS):
            return list(cv.split(self.y, self.y, self.groups))
        if isinstance(cv, float):
            cv = ShuffleSplit(1, test_size=cv)
        if isinstance(cv, ShuffleSplit | StratifiedShuffleSplit):
            return self._shuffle_groups(cv, self.groups)
        fold_count = self._limit_folds(_get_fold_count(cv))
        return list(generate_splits(self.y, self.groups, fold_count, RStream(0)))

    def _shuffle_groups(self, cv: SklearnObject, groups: IndexArray) -> list[TrainTest]:
        """Draw `cv`'s number of splits, with its fractions of the rows, from whole groups."""
        train, test = next(clone_with_seed(cv, 0).split(self.y, self.y))
        sizes = len(train), len(test), len(self.y) - len(train) - len(test)
        fractions = [size / len(self.y) for size in sizes]
        stream = RStream(0)
        draws = (assign_partitions(self.y, groups, fractions, stream) for _ in range(cv.n_splits))
        return [(np.flatnonzero(draw == 0), np.flatnonzero(draw == 1)) for draw in draws]

    def _purge_groups(self, splits: list[TrainTest], cv: SklearnObject) -> list[TrainTest]:
        """Keep the user's splits, but test only the groups that are not in the training rows."""
        purged = []
        for train, test in splits:
            unseen = test[~np.isin(self._group_labels[test], self._group_labels[train])]
            if not count_minority_groups(self.y[unseen], None):
                raise ValueError(
                    f"A fold of cv={type(cv).__name__} has no test rows of one class outside the "
                    "groups that it trains on. Use a group splitter, or pass groups=False."
                )
            purged.append((train, unseen))
        return purged

    def _split_sources(self, cv: SklearnObject) -> list[TrainTest]:
        """Split the distinct source rows as the estimator would."""
        if cv is None or isinstance(cv, Integral):
            cv = StratifiedKFold(self._limit_folds(_get_fold_count(cv)))
        elif isinstance(cv, float):
            cv = StratifiedShuffleSplit(1, test_size=cv, random_state=0)
        sources, first_indices = np.unique(self.source_indices, return_index=True)
        y = self.y[first_indices]
        return self._select_sources(
            (sources[train], sources[test]) for train, test in cv.split(y, y)
        )

    def _select_sources(self, splits: Iterable[tuple[Vector, Vector]]) -> list[TrainTest]:
        """Convert splits of source indices to splits of the rows that came from them."""

        def select_rows(sources: Vector) -> IndexArray:
            is_selected = np.zeros(self.source_count, bool)
            try:
                is_selected[np.asarray(sources)] = True
            except IndexError as error:
                raise ValueError(
                    f"The indices in cv must refer to the fit's {self.source_count:,} training "
                    f"rows, after any without a response are dropped: {error}."
                ) from error
            return np.flatnonzero(is_selected[self.source_indices])

        return [(select_rows(train), select_rows(test)) for train, test in splits]

    def _limit_folds(self, fold_count: int) -> int:
        return max(min(fold_count, count_minority_groups(self.y, self._group_labels)), 2)


def _get_fold_count(cv: SklearnObject) -> int:
    if isinstance(cv, Integral):
        return int(cv)
    # A repeated splitter keeps its number of folds in `cvargs`.
    return getattr(cv, "cvargs", {}).get("n_splits") or getattr(cv, "n_splits", 5)


def _takes_groups(subestimator: SklearnObject) -> bool:
    return (
        is_estimator(subestimator)
        and not is_search(subestimator)
        and has_fit_parameter(subestimator, "groups")
    )


def _has_cv(subestimator: SklearnObject) -> bool:
    if isinstance(subestimator, TargetEncoder) and _SKLEARN_VERSION < (1, 9):
        return False  # it takes only a number of folds
    if getattr(subestimator, "store_cv_results", False):
        return False  # a ridge classifier then allows only its own leave-one-out
    return is_estimator(subestimator) and getattr(subestimator, "cv", "prefit") != "prefit"
