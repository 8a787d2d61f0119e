"""Assignment of rows to folds, stratified by class and keeping each group's rows together."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rose_py._utils.typing import BoolArray, IndexArray
from rose_py.stream import RStream

TrainTest = tuple[IndexArray, IndexArray]
MIN_MINORITY_COUNT = 3  # rows or groups: one to test on and two to train on
_GROUP_SETS_PER_PERIOD = 3  # when groups span several periods


def shuffle_classes(y: BoolArray, stream: RStream) -> list[IndexArray]:
    """Return the row indices of the negative and of the positive class, each shuffled."""
    return [indices[stream.sample(len(indices))] for indices in split_by_mask(y)]


def split_by_mask(mask: BoolArray) -> TrainTest:
    """Return the indices where `mask` is false, and those where it is true."""
    return (~mask).nonzero()[0], mask.nonzero()[0]


def count_minority_groups(y: BoolArray, groups: IndexArray | None) -> int:
    """Count the groups in the class that has fewer, or the rows if `groups` is None."""
    if groups is None:
        return int(min(np.count_nonzero(y), np.count_nonzero(~y)))
    return int(min(np.count_nonzero(np.bincount(groups[mask])) for mask in (y, ~y)))


def count_feasible_folds(minority_count: int, requested: int) -> int:
    """Return the nearest number of folds that leaves enough minority rows on both sides, or 0."""
    if minority_count <= MIN_MINORITY_COUNT:
        return minority_count if minority_count == MIN_MINORITY_COUNT else 0
    return min(requested, minority_count)


def generate_time_splits(
    y: BoolArray, groups: IndexArray | None, time: IndexArray, max_periods: int, stream: RStream
) -> list[list[TrainTest]]:
    """Return the splits of each period but the first, which train on all the earlier periods.

    `time` holds ranks from 0. The periods have about equal numbers of rows.
    """
    cumulative_counts = np.bincount(time).cumsum()
    starts = np.arange(1, len(cumulative_counts))
    if len(starts) > max_periods:
        targets = len(time) * np.arange(1, max_periods + 1) / (max_periods + 1)
        starts = np.unique(np.rint(np.interp(targets, cumulative_counts[:-1], starts)).astype(int))
    periods = []
    for start, stop in pairwise([*starts, len(cumulative_counts)]):
        is_past = time < start
        is_current = (time >= start) & (time < stop)
        if groups is None or not np.isin(groups[is_current], groups[is_past]).any():
            periods.append([(is_past.nonzero()[0], is_current.nonzero()[0])])
            continue
        # Each set of groups is tested on the past of the other groups.
        set_indices = assign_folds(y & is_current, groups, _GROUP_SETS_PER_PERIOD, stream)
        masks = [set_indices == index for index in np.unique(set_indices[is_current])]
        periods.append(
            [((is_past & ~mask).nonzero()[0], (is_current & mask).nonzero()[0]) for mask in masks]
        )
    return periods


def assign_folds(
    y: BoolArray, groups: IndexArray | None, fold_count: int, stream: RStream
) -> IndexArray:
    """Return each row's 0-based fold index."""
    if groups is None:
        row_folds = np.empty(len(y), np.intp)
        row_folds[np.concatenate(shuffle_classes(y, stream))] = np.arange(len(y)) % fold_count
        return row_folds
    is_minority = y if 2 * np.count_nonzero(y) <= len(y) else ~y
    group_sizes = np.bincount(groups)
    minority_counts = np.bincount(groups, is_minority)
    # Sort the groups by minority count and then by size, breaking ties at random. Each block of
    # `fold_count` consecutive groups is then similar, and gets a random permutation of the folds.
    order = stream.sample(len(group_sizes))
    order = order[np.lexsort((-group_sizes[order], -minority_counts[order]))]
    block_count = math.ceil(len(order) / fold_count)
    uniforms = stream.runif(block_count * fold_count).reshape(block_count, fold_count)
    permuted_folds = uniforms.argsort(axis=1).ravel()
    group_folds = np.empty(len(order), np.intp)
    group_folds[order] = permuted_folds[: len(order)]
    return group_folds[groups]


def generate_splits(
    y: BoolArray, groups: IndexArray | None, fold_count: int, stream: RStream
) -> Iterator[TrainTest]:
    """Assign the folds, and return an iterator of each fold's (train, test) indices."""
    row_folds = assign_folds(y, groups, fold_count, stream)
    return (split_by_mask(row_folds == fold) for fold in range(fold_count))


def assign_partitions(
    y: BoolArray, groups: IndexArray, fractions: list[float], stream: RStream
) -> IndexArray:
    """Return each row's partition index, splitting whole groups in the given `fractions`."""
    is_minority = y if 2 * np.count_nonzero(y) <= len(y) else ~y
    group_partitions = np.zeros(groups.max() + 1, np.intp)
    has_minority = np.bincount(groups, is_minority) > 0
    for group_indices in filter(len, split_by_mask(has_minority)):
        sizes = compute_partition_sizes(len(group_indices), fractions)
        shuffled = group_indices[stream.sample(len(group_indices))]
        group_partitions[shuffled] = np.repeat(range(len(fractions)), sizes)
    return group_partitions[groups]


def compute_partition_sizes(total: int, fractions: list[float]) -> list[int]:
    """Return integer sizes that are proportional to `fractions` and sum to `total`."""
    return np.diff(np.rint(np.cumsum([0, *fractions]) * total)).astype(int).tolist()
