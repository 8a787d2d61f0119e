"""Rebalancing strategies. Each turns the training rows into one or more samples to fit."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from rose_py._data.dataset import Dataset
from rose_py._data.model_frame import ModelFrame
from rose_py._formula.design import DesignSpec
from rose_py._formula.syntax import SyntaxNode
from rose_py._metrics.survey_design import scale_to_prevalence
from rose_py._sampling.rank_kernel import smooth_category_codes
from rose_py._sampling.resampler import Resampler, RoseOptions, warn_bandwidth_mismatch
from rose_py._sampling.strategy import Kernel, SampleIndices, SamplingStrategy, split_classes
from rose_py.learners.base import Learner
from rose_py.stream import RStream


class RebalancingStrategy(ABC):
    """What the parameter `remedy` selects."""

    name: str
    is_cross_fitted: ClassVar[bool] = False  # if so, it resamples each of several folds' complement

    @abstractmethod
    def resample(self, train: Dataset, stream: RStream, needs_sources: bool) -> Iterator[Dataset]:
        """Yield the samples to fit, whose predictions are averaged.

        If `needs_sources`, each sampled row must record the training row that it came from.
        """

    def supports_missing(self, trial: Dataset) -> bool:
        """Return whether it can resample `trial`, a few rows that have missing values."""
        return True

    def check(self, design: DesignSpec, learner: Learner) -> None:  # noqa: B027
        """Raise if the strategy is incompatible with `design` or `learner`."""

    def warn_bandwidth_mismatch(self, dataset: Dataset) -> None:  # noqa: B027
        """Warn if the amount of noise in a column would reveal the class."""


class NoRebalancing(RebalancingStrategy):
    """The training rows as they are."""

    name = "none"

    def resample(self, train: Dataset, stream: RStream, needs_sources: bool) -> Iterator[Dataset]:
        """Yield `train`."""
        yield train


class ClassWeighting(RebalancingStrategy):
    """Weights that give each class half of the total."""

    name = "weights"

    def resample(self, train: Dataset, stream: RStream, needs_sources: bool) -> Iterator[Dataset]:
        """Yield the weighted rows."""
        yield replace(train, weights=scale_to_prevalence(train.y, train.weights, 0.5))

    def check(self, design: DesignSpec, learner: Learner) -> None:
        """Raise if `learner` takes no weights."""
        if not learner.supports_weights:
            raise ValueError(
                f"remedy='weights' is incompatible with learner {learner.name}, which takes no "
                "sample_weight or has a pipeline step that resamples the rows. Choose another "
                "remedy."
            )


@dataclass(frozen=True)
class RandomSampling(RebalancingStrategy):
    """Over- or under-sampling, as in `ovun_sample`."""

    name: str
    strategy: SamplingStrategy

    def resample(self, train: Dataset, stream: RStream, needs_sources: bool) -> Iterator[Dataset]:
        """Yield one sample."""
        indices = self.strategy.draw(
            split_classes(train.y), stream, len(train.schema.column_labels)
        )
        yield train.take(indices.concatenate())


class MajorityPartitioning(RebalancingStrategy):
    """Chan and Stolfo (1998): pair each part of the majority class with the minority class."""

    name = "ensemble"

    def resample(self, train: Dataset, stream: RStream, needs_sources: bool) -> Iterator[Dataset]:
        """Yield as many balanced samples as it takes to use every row."""
        majority, minority = split_classes(train.y)
        shuffled = majority[stream.sample(len(majority))]
        for part in np.array_split(shuffled, round(len(majority) / len(minority))):
            yield train.take(SampleIndices(part, minority).concatenate())


@dataclass(frozen=True)
class RoseSampling(RebalancingStrategy):
    """`ROSE`, on the numeric predictors that `resampler` names."""

    name: str
    resampler: Resampler
    checks_terms: bool = True
    seed: int | None = None  # the sampler's own, if the user set one
    cached_kernel: tuple[Dataset, Kernel] | None = None

    @classmethod
    def from_options(
        cls, name: str, options: RoseOptions, model_frame: ModelFrame, carry: Collection[str] = ()
    ) -> "RoseSampling":
        """Validate `options` against the columns of `model_frame`."""
        smoothed = [
            column for column in model_frame.get_numeric_predictors() if column not in carry
        ]
        return cls(
            name, options.build_resampler({key: model_frame.columns[key] for key in smoothed})
        )

    def with_cached_kernel(self, train: Dataset) -> "RoseSampling":
        """Fit the kernel once, for repeated samples of `train`."""
        return replace(self, cached_kernel=(train, self._fit_kernel(train)))

    def resample(self, train: Dataset, stream: RStream, needs_sources: bool) -> Iterator[Dataset]:
        """Yield one sample."""
        stream = stream if self.seed is None else RStream(self.seed)
        smoothed = self._get_smoothed_indices(train)
        sample = self.resampler.resample(
            train.numeric_values[smoothed],
            split_classes(train.y),
            stream,
            column_count=len(train.schema.column_labels),
            kernel=self._get_cached_kernel(train),
        )
        source_indices = sample.indices.concatenate()
        values = np.asarray(sample.values)
        if len(values) < len(train.numeric_values):
            smoothed_values = values
            values = train.numeric_values.take(source_indices, axis=1)
            values[smoothed] = smoothed_values
        yield self._smooth_categories(
            train, train.take(source_indices, values), sample.indices, stream
        )

    def skip_sample(self, train: Dataset, stream: RStream) -> int:
        """Advance `stream` as `resample` would, and return only the sample's size."""
        indices = self.resampler.strategy.draw(
            split_classes(train.y), stream, len(train.schema.column_labels)
        )
        stream.skip(self.resampler.count_random_words(indices))
        return indices.size

    def check(self, design: DesignSpec, learner: Learner) -> None:
        """Raise for too large a sample, or for an equality test on a smoothed column."""
        design.check_size(self.resampler.strategy.N or 0)
        for variable in design.variables if self.checks_terms else ():
            operations = [node for node in variable.node.walk() if node.operators]
            if any(_is_equality_test(node, self.resampler.smoothed_columns) for node in operations):
                raise ValueError(
                    f"The term {variable.node.label} tests for exact values, and ROSE's noise "
                    'leaves none. Use kernel="rank" or, for a count, round_integers=True; or '
                    "compute the test as a column first."
                )

    def warn_bandwidth_mismatch(self, dataset: Dataset) -> None:
        """Warn if the amount of noise in a column would reveal the class."""
        if self.resampler.kernel == "normal":
            values = dataset.numeric_values[self._get_smoothed_indices(dataset)]
            warn_bandwidth_mismatch(self.resampler, self._fit_kernel(dataset), values)

    def _smooth_categories(
        self, train: Dataset, sample: Dataset, indices: SampleIndices, stream: RStream
    ) -> Dataset:
        return sample  # `ROSE` copies them

    def _get_cached_kernel(self, train: Dataset) -> Kernel | None:
        if self.cached_kernel is None or self.cached_kernel[0] is not train:
            return None
        return self.cached_kernel[1]

    def _fit_kernel(self, train: Dataset) -> Kernel:
        values = train.numeric_values[self._get_smoothed_indices(train)]
        return self._get_cached_kernel(train) or self.resampler.fit(values, split_classes(train.y))

    def _get_smoothed_indices(self, train: Dataset) -> slice | list[int]:
        numeric = train.schema.numeric
        if len(self.resampler.names) == len(numeric):
            return slice(None)  # avoids a copy
        return [numeric[name] for name in self.resampler.names]


class RoseEnsemble(RoseSampling):
    """One rank-kernel sample without each fold, in which categories are smoothed too."""

    is_cross_fitted = True

    def _smooth_categories(
        self, train: Dataset, sample: Dataset, indices: SampleIndices, stream: RStream
    ) -> Dataset:
        codes = smooth_category_codes(train.category_codes, split_classes(train.y), indices, stream)
        return replace(sample, category_codes=codes)


def _is_equality_test(node: SyntaxNode, smoothed_columns: set[str]) -> bool:
    is_test = any(operator in ("==", "!=", "%in%") for operator in node.operators)
    return is_test and any(_has_noise(argument, smoothed_columns) for argument in node.args)


def _has_noise(node: SyntaxNode, smoothed_columns: set[str]) -> bool:
    """Return whether noise reaches an expression's value. Rounding or a comparison removes it."""
    if node.kind == "name":
        return node.value in smoothed_columns
    is_arithmetic = all(operator in "+-*/^" for operator in node.operators)
    is_discrete = node.is_call_to("round", "floor", "ceiling", "cut", "is.na", "pmin", "pmax")
    if is_discrete or not is_arithmetic:
        return False
    return any(_has_noise(argument, smoothed_columns) for argument in node.args)
