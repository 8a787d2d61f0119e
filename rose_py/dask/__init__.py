"""`ROSE` and `ovun_sample` for Dask frames. Needs the extra `dask`.

One pass computes each partition's statistics. The draws are then allocated to the partitions, and
each runs the in-memory kernel with its own seed. The distribution is that of the in-memory
functions, but the rows are not R's.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from rose_py._data.frames import read_columns
from rose_py._data.model_frame import Carry, NaAction
from rose_py._sampling.normal_kernel import Bounds
from rose_py._sampling.resampler import KernelName, RoseOptions, check_class_sizes
from rose_py._sampling.strategy import ResamplingMethod, SamplingStrategy
from rose_py.dask.draws import DatasetStatistics, LazySample, build_lazy_sample
from rose_py.stream import Seed

if TYPE_CHECKING:
    import dask.dataframe as dd

__all__ = ["ROSE", "LazySample", "ovun_sample"]


def ROSE(
    formula: str,
    data: dd.DataFrame,
    *,
    N: int | None = None,
    p: float = 0.5,
    hmult_majo: float = 1.0,
    hmult_mino: float = 1.0,
    na_action: NaAction = "omit",
    seed: Seed = None,
    carry: Carry = (),
    bounds: Bounds = None,
    round_integers: bool = False,
    kernel: KernelName = "normal",
) -> LazySample:
    """Draw a lazy ROSE sample from a Dask frame.

    The parameters are those of `rose_py.ROSE`; for a subset, filter the frame. The same seed and
    partitioning give the same rows, and no output partition exceeds the largest input one.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> from rose_py.datasets import make_hacide
    >>> frame = dd.from_pandas(make_hacide(seed=1), npartitions=4)
    >>> len(ROSE("cls ~ .", frame, N=5000, seed=1).data.compute())
    5000
    """
    options = RoseOptions(
        N=N,
        p=p,
        hmult_majo=hmult_majo,
        hmult_mino=hmult_mino,
        bounds=bounds,
        round_integers=round_integers,
        kernel=kernel,
    )
    statistics = DatasetStatistics.from_frame(formula, data, na_action, carry, options)
    check_class_sizes(statistics.classes)
    empty_columns = read_columns(statistics.meta, statistics.numeric)
    resampler = options.build_resampler({name: empty_columns[name] for name in statistics.numeric})
    return build_lazy_sample(statistics, resampler.strategy, resampler, seed)


def ovun_sample(
    formula: str,
    data: dd.DataFrame,
    method: ResamplingMethod = "both",
    *,
    N: int | None = None,
    p: float | None = None,
    ratio: float | None = None,
    na_action: NaAction = "omit",
    seed: Seed = None,
    carry: Carry = (),
) -> LazySample:
    """Over- or under-sample a Dask frame lazily, with the parameters of `rose_py.ovun_sample`.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> from rose_py.datasets import make_hacide
    >>> frame = dd.from_pandas(make_hacide(seed=1), npartitions=4)
    >>> len(ovun_sample("cls ~ .", frame, "under", ratio=4, seed=1).data.compute())
    100
    """
    strategy = SamplingStrategy.from_parameters(method, N, p, ratio)
    statistics = DatasetStatistics.from_frame(formula, data, na_action, carry, None)
    return build_lazy_sample(statistics, strategy, None, seed)
