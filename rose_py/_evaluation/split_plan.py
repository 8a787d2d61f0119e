"""The rows that each fit trains on and is tested on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from rose_py._data.dataset import Dataset
from rose_py._data.model_frame import resolve_subset
from rose_py._data.splitters import (
    MIN_MINORITY_COUNT,
    TrainTest,
    count_feasible_folds,
    count_minority_groups,
    generate_splits,
    generate_time_splits,
    split_by_mask,
)
from rose_py._model.arguments import TrainingData
from rose_py._utils.checks import check_integer, emit_warning, is_given, is_number
from rose_py._utils.columns import mask_missing
from rose_py._utils.typing import BoolArray, IndexArray, SklearnObject, Vector
from rose_py.stream import MAX_SEED, RStream, draw_seed

Folds: TypeAlias = int | Iterable[tuple[Vector, Vector]] | SklearnObject


@dataclass(frozen=True)
class Split:
    """The row indices of one fit. None stands for all the rows."""

    label: dict[str, object]  # such as {"repeat": 1, "fold": 3}
    train: IndexArray | None
    test: IndexArray | None
    seed: int
    validation: IndexArray | None = None
    stream: RStream | None = None  # for R's methods, in which one stream serves every replicate
    period: int | None = None  # the rank of the test rows' time, if the folds are in time order

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.label.items())


class SplitPlan(NamedTuple):
    """Splits, which may be generated lazily."""

    splits: Iterable[Split]
    split_count: int
    description: str = ""
    test_train_ratio: float = 0.0  # of the numbers of rows, on average
    tests_also_train: bool = True  # whether a row that is tested trains another fit
    fixed_splits: Sequence[TrainTest] = ()  # of folds in time order, or the user's own


def plan_folds(data: TrainingData, folds: Folds, repeats: int, stream: RStream) -> SplitPlan:
    """Plan a cross-validation, and raise for folds that would leak data."""
    dataset = data.dataset
    if is_number(folds) and dataset.time is None:
        data.check_leakage()
        fold_count = check_integer("folds", folds, 2)
        return _plan_random_folds(dataset, fold_count, check_integer("repeats", repeats, 1), stream)
    if is_given(repeats) and repeats != 1:
        raise ValueError(
            f"repeats={repeats!r} can't be used with time= or your own folds, which are fixed."
        )
    if is_number(folds):
        pairs, periods = _split_by_time(dataset, check_integer("folds", folds, 1), stream)
        kind = "in time order"
    else:
        pairs = _read_user_folds(data, folds, stream)
        periods = _rank_periods(dataset, pairs)
        kind = "as given"
    data.check_leakage(pairs)
    splits = list(_label_splits(pairs, periods, len(dataset), stream))
    is_trained_on = np.zeros(len(dataset), bool)
    for split, (train, test) in zip(splits, pairs, strict=True):
        _check_split(dataset, train, test, split)
        is_trained_on[train] = True
    return SplitPlan(
        splits,
        split_count=len(splits),
        description=f"{len(splits):,}, {kind}{_describe_groups(dataset)}",
        test_train_ratio=float(np.mean([len(test) / len(train) for train, test in pairs])),
        tests_also_train=any(is_trained_on[test].any() for _, test in pairs),
        fixed_splits=pairs,
    )


def plan_bootstrap(B: int, stream: RStream) -> SplitPlan:
    """Plan R's BOOT replicates, which train and test on all the rows."""
    splits = (_make_replicate(number, None, None, stream) for number in range(1, B + 1))
    return SplitPlan(splits, B, f"{B:,} × in-sample")


def plan_leave_k_out(y: BoolArray, K: int, stream: RStream) -> SplitPlan:
    """Plan R's LKOCV replicates. `K` is the number of rows in a group."""
    full_group_count, remainder = divmod(len(y), K)
    labels = np.r_[np.tile(np.arange(full_group_count), K), np.full(remainder, full_group_count)]
    labels = labels[stream.sample(len(y))]
    for class_labels in labels[y], labels[~y]:
        if len(class_labels) - np.bincount(class_labels).max() < 2:
            raise ValueError(
                f"With K={K}, leaving out one group leaves a class with under two rows, too few "
                'for ROSE. Lower K, or use method_assess="CV", which is stratified.'
            )
    count = full_group_count + bool(remainder)
    splits = (
        _make_replicate(index + 1, *split_by_mask(labels == index), stream)
        for index in range(count)
    )
    return SplitPlan(splits, count, f"{count:,} groups of {K}")


def equalize_class_counts(plan: SplitPlan, y: BoolArray, stream: RStream) -> SplitPlan | None:
    """Subsample leave-one-out training sets until all have the same class counts.

    Leaving out a positive lowers its fit's predictions, so pooled scores would rank it too low.
    """
    pairs = plan.fixed_splits
    if not pairs or any(len(train) + len(test) < len(y) for train, test in pairs):
        return None
    counts = np.min([np.bincount(y[train]) for train, _ in pairs], axis=0).tolist()

    def subsample_rows(train: IndexArray) -> IndexArray:
        classes = zip(split_by_mask(y[train]), counts, strict=True)
        selected = [indices[stream.sample(len(indices), count)] for indices, count in classes]
        return np.sort(train[np.concatenate(selected)])

    splits = [
        replace(split, train=subsample_rows(train))
        for split, (train, _) in zip(plan.splits, pairs, strict=True)
    ]
    return plan._replace(splits=splits)


def _make_replicate(
    number: int, train: IndexArray | None, test: IndexArray | None, stream: RStream
) -> Split:
    # A learner's seed can't come from the stream, or the later samples would not be R's.
    seed = (stream.seed * 69069 + number) % MAX_SEED
    return Split({"replicate": number}, train, test, seed, stream=stream)


def _plan_random_folds(
    dataset: Dataset, requested: int, repeats: int, stream: RStream
) -> SplitPlan:
    minority_count = count_minority_groups(dataset.y, dataset.groups)
    fold_count = count_feasible_folds(minority_count, requested)
    found = (
        f"The minority class has {minority_count} {'rows' if dataset.groups is None else 'groups'}"
    )
    if not 0 < fold_count <= requested:
        raise ValueError(
            f"{found}, too few for folds={requested}: each fold needs one to test on and two to "
            f"train on. That takes {MIN_MINORITY_COUNT} of them and {MIN_MINORITY_COUNT} folds."
        )
    if fold_count < requested:
        emit_warning(f"{found}, so there are {fold_count} folds instead of {requested}.")

    def iter_repeats() -> Iterator[Split]:
        for repeat in range(1, repeats + 1):
            pairs = generate_splits(dataset.y, dataset.groups, fold_count, stream)
            for fold, (train, test) in enumerate(pairs, 1):
                yield Split({"repeat": repeat, "fold": fold}, train, test, draw_seed(stream))

    return SplitPlan(
        iter_repeats(),
        split_count=fold_count * repeats,
        description=f"{repeats} × {fold_count}, stratified{_describe_groups(dataset)}",
        test_train_ratio=1 / (fold_count - 1),
    )


def _split_by_time(
    dataset: Dataset, requested: int, stream: RStream
) -> tuple[list[TrainTest], list[int | None]]:
    """Return the splits, and the index of each one's period."""
    assert dataset.time is not None
    periods = generate_time_splits(dataset.y, dataset.groups, dataset.time, requested, stream)
    if not periods:
        raise ValueError("time has one value, so no row is earlier than another. Leave it out.")
    if len(periods) < requested:
        emit_warning(
            f"The rows of one time stay together, so there are {len(periods)} folds, not "
            f"{requested}."
        )
    indices: list[int | None] = [index for index, pairs in enumerate(periods) for _ in pairs]
    return [pair for pairs in periods for pair in pairs], indices


def _rank_periods(dataset: Dataset, pairs: list[TrainTest]) -> list[int | None]:
    if dataset.time is None:
        return [None] * len(pairs)
    ends = [dataset.time[test].max(initial=0) for _, test in pairs]
    return np.unique(ends, return_inverse=True)[1].tolist()


def _read_user_folds(data: TrainingData, folds: Folds, stream: RStream) -> list[TrainTest]:
    """Convert a splitter, or pairs of positions in the frame, to indices of the dataset."""
    row_count = len(data.frame)
    used = data.model_frame.selected_indices
    if hasattr(folds, "split") and not isinstance(folds, str):
        from rose_py._model.inner_cv import run_splitter

        y = np.zeros(row_count, int)
        y[used] = data.dataset.y
        labels = data.group_labels
        if labels is not None:  # a row that is not used may have none
            labels = np.where(mask_missing(labels), labels[used][0], labels)
        folds = run_splitter(folds, data.frame, y, labels, draw_seed(stream))
    pairs: list[Sequence[Vector]] = list(folds) if isinstance(folds, Iterable) else []
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            "folds must be a number, a scikit-learn splitter, or a list of (train, test) "
            f"positions; got {folds!r:.80}."
        )
    dataset_indices = np.full(row_count, -1)
    dataset_indices[used] = np.arange(len(data.dataset))

    def to_dataset_indices(positions: Vector) -> IndexArray:
        rows = resolve_subset(positions, data.frame, row_count, "Each side of a fold")
        return dataset_indices[rows][dataset_indices[rows] >= 0]

    return [(to_dataset_indices(train), to_dataset_indices(test)) for train, test in pairs]


def _label_splits(
    pairs: list[TrainTest], periods: list[int | None], row_count: int, stream: RStream
) -> Iterator[Split]:
    """Label the folds, and start a new repeat whenever a row is tested again."""
    was_tested = np.zeros(row_count, bool)
    repeat = 1
    fold = 0
    for (train, test), period in zip(pairs, periods, strict=True):
        if was_tested[test].any():
            was_tested[:] = False
            repeat += 1
            fold = 0
        was_tested[test] = True
        fold += 1
        yield Split({"repeat": repeat, "fold": fold}, train, test, draw_seed(stream), period=period)


def _check_split(dataset: Dataset, train: IndexArray, test: IndexArray, split: Split) -> None:
    groups = dataset.groups
    time = dataset.time
    if not len(test) or np.bincount(test).max() > 1:
        problem = "has no rows to test, or tests one twice"
    elif np.isin(test, train).any():
        problem = "tests rows that it trains on. Give each row to one side"
    elif (count := count_minority_groups(dataset.y[train], None)) < 2:
        problem = f"has {count} training rows of one class, and needs two. Use fewer or other folds"
    elif groups is not None and np.isin(groups[test], groups[train]).any():
        problem = "has rows of one group on both sides. Give a number of folds, or a group splitter"
    elif time is not None and time[train].max() >= time[test].min():
        problem = "trains on rows that aren't earlier than those it tests. Give a number of folds"
    else:
        return
    raise ValueError(f"The split ({split}) {problem}.")


def _describe_groups(dataset: Dataset) -> str:
    return "" if dataset.groups is None else f", of {dataset.groups.max() + 1:,} groups"
