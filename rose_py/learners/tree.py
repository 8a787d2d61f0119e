"""The classification tree of R's rpart (Therneau and Atkinson, 1997), for two classes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rose_py._data.dataset import Dataset
from rose_py._formula.design import DesignSpec
from rose_py._stored import Serializable
from rose_py._utils.checks import check_integer, check_real
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray, Label
from rose_py.learners.base import FoldData, Learner, ModelOutput, Predictor
from rose_py.stream import RStream

_LEFT, _UNDECIDED, _RIGHT = -1, 0, 1
_RELATIVE_TOLERANCE = 1e-11  # scores that differ by less are tied, and the first split wins
_MAX_SURROGATES = 5


@dataclass(frozen=True)
class Feature(Serializable, tag="TreeFeature"):
    """A column that the tree can split on. A factor's values are codes of its `levels`."""

    name: str
    levels: list[Label] | None
    is_unordered: bool


@dataclass(frozen=True, eq=False)
class SplitRule(Serializable, tag="TreeSplit"):
    """Sends each row left or right, by a threshold or by a factor's level.

    `directions` has one entry for each level, or else two: below the threshold, and from it.
    """

    feature_index: int
    directions: IndexArray
    threshold: float | None = None

    def apply(self, matrix: FloatArray, row_indices: IndexArray) -> IndexArray:
        """Return each row's direction. `matrix` has shape (n_features, n_rows)."""
        values = matrix[self.feature_index].take(row_indices)
        keys = values if self.threshold is None else values >= self.threshold
        return self.directions.take(keys.astype(np.intp))

    def describe(self, feature: Feature, direction: int) -> str:
        """Write the condition for going in `direction`."""
        if feature.levels is None:
            operator = "<" if self.directions[0] == direction else ">="
            return f"{feature.name} {operator} {self.threshold:.6g}"
        codes = np.arange(len(feature.levels))
        keys = codes if self.threshold is None else (codes >= self.threshold).astype(np.intp)
        labels = [str(feature.levels[code]) for code in codes[self.directions[keys] == direction]]
        return f"{feature.name} in {{{', '.join(labels)}}}"


@dataclass(frozen=True, eq=False)
class TreeNode(Serializable, tag="TreeNode"):
    """A node. Unless it is a leaf, `rules` holds its split and then any surrogates."""

    positive_rate: float
    row_count: int
    rules: tuple[SplitRule, ...] = ()
    children: tuple["TreeNode", ...] = ()


@dataclass(frozen=True, eq=False)
class TreePredictor(Predictor, tag="TreePredictor"):
    """A fitted tree."""

    design: DesignSpec
    features: tuple[Feature, ...]
    root: TreeNode

    def predict(self, rows: Dataset) -> ModelOutput:
        """Return the positive rate of each row's leaf."""
        matrix = _build_feature_matrix(self.design, rows)
        probabilities = np.empty(len(rows))
        pending = [(self.root, np.arange(len(rows)))]
        while pending:
            node, indices = pending.pop()
            probabilities[indices] = node.positive_rate
            if not node.children or not len(indices):
                continue
            left, right = node.children
            directions = np.full(len(indices), _UNDECIDED)
            for rule in node.rules:
                is_undecided = directions == _UNDECIDED
                directions[is_undecided] = rule.apply(matrix, indices[is_undecided])
            # Any other row follows the majority, or stays at this node in a tie.
            directions[directions == _UNDECIDED] = np.sign(right.row_count - left.row_count)
            pending += [
                (left, indices[directions == _LEFT]),
                (right, indices[directions == _RIGHT]),
            ]
        return ModelOutput(probabilities, "probability")

    def iter_nodes(self) -> Iterator[tuple[int, str, TreeNode]]:
        """Yield each node's depth, the condition that leads to it, and the node, depth first."""
        pending = [(0, "all rows", self.root)]
        while pending:
            depth, condition, node = pending.pop()
            yield depth, condition, node
            if node.children:
                rule = node.rules[0]
                feature = self.features[rule.feature_index]
                for direction, child in zip((_RIGHT, _LEFT), node.children[::-1], strict=True):
                    pending.append((depth + 1, rule.describe(feature, direction), child))


@dataclass(frozen=True)
class ClassificationTree(Learner):
    """The tree of R's `rpart` with the Gini index: the learner "rpart".

    Parameters
    ----------
    cp : float
        The complexity parameter: the fraction of the root's misclassified rows that each split
        must remove, on average, to be kept.
    min_split : int
        The fewest rows in a node that is split.
    min_bucket : int, optional
        The fewest rows in a leaf. By default a third of `min_split`.
    max_depth : int

    Examples
    --------
    >>> ClassificationTree(cp=0.001).name
    'rpart'
    """

    cp: float = 0.01
    min_split: int = 20
    min_bucket: int | None = None
    max_depth: int = 30
    name = "rpart"

    def __post_init__(self) -> None:
        check_real("cp", self.cp, 0, 1)
        check_integer("min_split", self.min_split, 2, 10**9)
        check_integer("max_depth", self.max_depth, 1, 30)
        if self.min_bucket is not None:
            check_integer("min_bucket", self.min_bucket, 1, 10**9)

    def fit(self, fold: FoldData) -> TreePredictor:
        """Grow and prune a tree on `fold.train`."""
        design = fold.design
        if interactions := [design.format_term(term) for term in design.terms if len(term) > 1]:
            raise ValueError(
                f'learner="rpart" finds interactions itself; remove the term {interactions[0]}.'
            )
        train = fold.train
        features = _list_features(design, train)
        weights = np.ones(len(train)) if train.weights is None else train.weights
        matrix = _build_feature_matrix(design, train)
        builder = _TreeBuilder(self, features, matrix, weights * train.y, weights)
        return TreePredictor(design, features, builder.build())

    def advance_stream(self, stream: RStream, row_count: int) -> None:
        """Draw the permutation that rpart uses for its own cross-validation."""
        stream.sample(row_count)


class _Subtree(NamedTuple):
    """A grown node, with the misclassified weight and the splits that count towards its parent."""

    node: TreeNode
    own_risk: float
    leaf_risk: float
    split_count: int
    complexity: float  # the cost of a split at which it would be pruned

    def collapse(self) -> "_Subtree":
        return self._replace(leaf_risk=self.own_risk, split_count=0)


class _TreeBuilder:
    """Grows a tree depth first, and prunes each subtree as soon as it is complete."""

    def __init__(
        self,
        options: ClassificationTree,
        features: tuple[Feature, ...],
        matrix: FloatArray,
        positive_weights: FloatArray,
        weights: FloatArray,
    ) -> None:
        self.options = options
        self.min_bucket = int(options.min_bucket or round(options.min_split / 3))
        self.features = features
        self.matrix = matrix
        self.positive_weights = positive_weights
        self.weights = weights
        self.ordered_indices = np.flatnonzero([not feature.is_unordered for feature in features])
        self.root_risk = min(positive_weights.sum(), (weights - positive_weights).sum())
        self.split_cost = options.cp * self.root_risk

    def build(self) -> TreeNode:
        order = self.matrix[self.ordered_indices].argsort(axis=1, kind="stable")
        return self.grow_subtree(np.arange(len(self.weights)), order, self.root_risk, depth=0).node

    def grow_subtree(
        self, rows: IndexArray, order: IndexArray, max_complexity: float, depth: int
    ) -> _Subtree:
        """Grow the node of `rows`, which `order` sorts by each ordered feature.

        `order` has shape (n_ordered_features, len(rows)). As in rpart, a branch isn't grown if
        the gain that its ancestors leave possible, `max_complexity`, can't pay for a split.
        """
        total = self.weights[rows].sum()
        positives = self.positive_weights[rows].sum()
        risk = min(positives, total - positives)
        node = TreeNode(float(positives / total), len(rows))
        leaf = _Subtree(node, risk, risk, 0, self.split_cost)
        is_small = len(rows) < self.options.min_split or depth == self.options.max_depth
        if is_small or min(risk, max_complexity) <= self.split_cost:
            return leaf
        rule = self.find_best_split(rows, order, positives, total)
        if rule is None:
            return leaf
        is_left = np.zeros(len(self.weights), bool)
        is_left[rows] = rule.apply(self.matrix, rows) == _LEFT

        def grow_child(mask: BoolArray, gain: float) -> _Subtree:
            child_rows = rows[mask[rows]]
            child_order = order[mask[order]].reshape(len(order), len(child_rows))
            bound = min(gain, max_complexity) - self.split_cost
            return self.grow_subtree(child_rows, child_order, bound, depth + 1)

        left = grow_child(is_left, risk)
        gain_per_split = (risk - left.leaf_risk) / (left.split_count + 1)
        right = grow_child(~is_left, max(gain_per_split, risk - left.own_risk))
        subtree = _join_subtrees(node, risk, left, right)
        if subtree.complexity <= self.split_cost:
            return leaf
        rules = [rule]
        if _UNDECIDED in rule.directions:
            rules += self.find_surrogates(rows, is_left, rule.feature_index)
        return subtree._replace(
            node=replace(node, rules=tuple(rules), children=(left.node, right.node))
        )

    def find_best_split(
        self, rows: IndexArray, order: IndexArray, positives: float, total: float
    ) -> SplitRule | None:
        """Return the split with the largest Gini improvement. The lower rate goes left."""
        counts = np.arange(1, len(rows))
        values = self.matrix[self.ordered_indices[:, None], order]
        improvements = self.compute_improvements(
            self.positive_weights[order].cumsum(axis=1)[:, :-1],
            self.weights[order].cumsum(axis=1)[:, :-1],
            counts,
            (positives, total, len(rows)),
        )
        improvements[values[:, 1:] == values[:, :-1]] = 0
        best = np.zeros(len(self.features))
        best[self.ordered_indices] = improvements.max(axis=1, initial=0)
        factor_rules = {}
        for index in (i for i, feature in enumerate(self.features) if feature.is_unordered):
            best[index], factor_rules[index] = self.split_factor(index, rows, positives, total)
        if not best.max(initial=0) > _RELATIVE_TOLERANCE * total:
            return None
        index = _find_first_maximum(best)
        if index in factor_rules:
            return factor_rules[index]
        position = int(self.ordered_indices.searchsorted(index))
        count = _find_first_maximum(improvements[position]) + 1
        below = order[position, :count]
        has_lower_rate = (
            self.positive_weights[below].sum() * total < positives * self.weights[below].sum()
        )
        directions = np.array([_LEFT, _RIGHT] if has_lower_rate else [_RIGHT, _LEFT])
        return SplitRule(index, directions, _compute_midpoint(values[position], count))

    def split_factor(
        self, index: int, rows: IndexArray, positives: float, total: float
    ) -> tuple[float, SplitRule]:
        """Order a factor's levels by their positive rate, and split them like numbers."""
        codes = self.matrix[index, rows].astype(np.intp)
        level_count = len(self.features[index].levels or ())
        counts = np.bincount(codes, minlength=level_count)
        level_positives = np.bincount(codes, self.positive_weights[rows], level_count)
        level_weights = np.bincount(codes, self.weights[rows], level_count)
        present = np.flatnonzero(counts)
        # Levels are tried from the highest rate down, which decides ties as in rpart.
        rates = level_positives[present] / level_weights[present]
        present = present[(-rates).argsort(kind="stable")]
        improvements = self.compute_improvements(
            level_positives[present].cumsum()[:-1],
            level_weights[present].cumsum()[:-1],
            counts[present].cumsum()[:-1],
            (positives, total, len(rows)),
        )
        directions = np.full(level_count, _UNDECIDED)
        directions[present] = _LEFT
        if len(improvements):
            directions[present[: _find_first_maximum(improvements) + 1]] = _RIGHT
        return improvements.max(initial=0), SplitRule(index, directions)

    def compute_improvements(
        self,
        positives: FloatArray,
        weights: FloatArray,
        counts: IndexArray,
        totals: tuple[float, float, int],
    ) -> FloatArray:
        """Return half the fall in Gini impurity, given the sums on one side of each split."""
        total_positives, total_weight, row_count = totals
        excess = positives - weights * (total_positives / total_weight)
        improvements = excess**2 * total_weight / (weights * (total_weight - weights))
        return improvements * (np.minimum(counts, row_count - counts) >= self.min_bucket)

    def find_surrogates(
        self, rows: IndexArray, is_left: BoolArray, primary: int
    ) -> list[SplitRule]:
        """Return the splits on other features that best imitate one, for levels that it lacks."""
        signs = np.where(is_left[rows], _LEFT, _RIGHT) * self.weights[rows]
        majority = int(np.sign(signs.sum())) or _LEFT
        candidates = []
        for index, feature in enumerate(self.features):
            values = self.matrix[index, rows]
            if index == primary:
                continue
            if feature.is_unordered:
                codes = values.astype(np.intp)
                level_count = len(feature.levels or ())
                votes = np.bincount(codes, signs, level_count)
                directions = np.where(votes == 0, majority, np.sign(votes)).astype(np.intp)
                directions[np.bincount(codes, minlength=level_count) == 0] = _UNDECIDED
                if min(np.count_nonzero(directions[codes] == side) for side in (_LEFT, _RIGHT)) > 1:
                    candidates.append((np.abs(votes).sum(), SplitRule(index, directions)))
                continue
            order = values.argsort(kind="stable")
            # Agreeing minus disagreeing weight, if the rows below the threshold go left.
            margins = signs.sum() - 2 * signs[order].cumsum()[:-1]
            margins[np.diff(values[order]) == 0] = 0
            margins[[0, -1]] = 0  # each side needs two rows
            count = _find_first_maximum(np.abs(margins)) + 1
            directions = np.array([_LEFT, _RIGHT]) * int(np.sign(margins[count - 1]))
            rule = SplitRule(index, directions, _compute_midpoint(values[order], count))
            candidates.append((abs(margins[count - 1]), rule))
        candidates.sort(key=lambda candidate: -candidate[0])
        return [rule for margin, rule in candidates[:_MAX_SURROGATES] if margin > abs(signs.sum())]


def _join_subtrees(node: TreeNode, risk: float, left: _Subtree, right: _Subtree) -> _Subtree:
    """Return the parent, whose complexity leaves out a child that would be pruned before it."""

    def join(first: _Subtree, second: _Subtree) -> _Subtree:
        leaf_risk = first.leaf_risk + second.leaf_risk
        split_count = first.split_count + second.split_count + 1
        return _Subtree(node, risk, leaf_risk, split_count, (risk - leaf_risk) / split_count)

    weaker, stronger = sorted((right, left), key=lambda child: child.complexity)
    parent = join(weaker, stronger)
    if parent.complexity > weaker.complexity:
        parent = join(weaker.collapse(), stronger)
        if parent.complexity > stronger.complexity:
            parent = join(weaker.collapse(), stronger.collapse())
    return parent


def _find_first_maximum(scores: FloatArray) -> int:
    return int(np.argmax(scores >= scores.max() * (1 - _RELATIVE_TOLERANCE)))


def _compute_midpoint(sorted_values: FloatArray, count: int) -> float:
    """Return a threshold that has exactly the first `count` of `sorted_values` below it."""
    below = sorted_values[count - 1]
    midpoint = (below + sorted_values[count]) / 2
    return float(midpoint if midpoint > below else sorted_values[count])


def _list_features(design: DesignSpec, dataset: Dataset) -> tuple[Feature, ...]:
    features = []
    for variable in design.variables:
        name = variable.node.label
        if variable.width is not None:
            features += [
                Feature(f"{name}[{index}]", None, False) for index in range(variable.width)
            ]
            continue
        is_ordered = getattr(dataset.schema.levels.get(name), "ordered", False)
        features.append(Feature(name, variable.levels, bool(variable.levels) and not is_ordered))
    return tuple(features)


def _build_feature_matrix(design: DesignSpec, dataset: Dataset) -> FloatArray:
    """Return numbers and level codes, of shape (n_features, n_rows)."""
    blocks = [np.empty((0, len(dataset)))]
    for variable in design.variables:
        values = variable.compute_values(dataset, replaces_unseen_levels=True)
        if (np.isnan(values) if variable.levels is None else values < 0).any():
            raise ValueError(
                f'The term {variable.node.label} has missing values, which learner="rpart" does '
                "not take. Drop or impute them."
            )
        blocks.append(np.atleast_2d(values))
    return np.vstack(blocks)
