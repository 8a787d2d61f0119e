import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.stats import chisquare, ks_2samp

import rose_py as rp
from rose_py import dask as rp_dask
from tests.support import EVALUATORS, make_dask_frame, make_factor_table, make_table
from validation.out_of_core import run_sampling, start_cluster

# The last of eight partitions holds every minority row, and no other rows.
SORTED = make_table(4000, 500).sort_values("y", ignore_index=True).assign(id=range(4000))


def test_rose_matches_in_memory_distribution():
    options = {"N": 40_000, "p": 0.4, "carry": "id", "seed": 1}
    lazy = rp_dask.ROSE("y ~ .", make_dask_frame(SORTED, 8), **options)
    in_memory = rp.ROSE("y ~ .", SORTED, **options)
    data = lazy.data.compute()
    assert_allclose(lazy.bandwidths, in_memory.bandwidths, rtol=1e-12)
    assert data["y"].mean() == lazy.sample_prevalence == pytest.approx(0.4, abs=0.01)
    assert lazy.data.dtypes.equals(data.dtypes)
    assert lazy.data.map_partitions(len).compute().max() <= 500
    assert data["b"].is_unique  # no two output partitions share a seed
    for label, rows in data.groupby("y"):
        assert chisquare(rows["id"].value_counts()).pvalue > 0.001
        assert ks_2samp(rows["b"], in_memory.data.query(f"y == {label}")["b"]).pvalue > 0.001
    assert "bandwidth" in lazy.summary()


@pytest.mark.parametrize(("method", "kept_label"), [("over", 0), ("under", 1)])
def test_over_and_under_sampling_keep_one_class_unchanged(method, kept_label):
    data = rp_dask.ovun_sample(
        "y ~ .", make_dask_frame(SORTED, 8), method, ratio=2, seed=1
    ).data.compute()
    assert_array_equal(data.query(f"y == {kept_label}"), SORTED.query(f"y == {kept_label}"))
    assert data["y"].mean() == 1 / 3
    assert data["id"].is_unique == (method == "under")


def test_seed_gives_same_rows_on_any_scheduler():
    frame = dd.from_pandas(make_factor_table(), npartitions=5)
    first, repeated, other = (rp_dask.ROSE("y ~ .", frame, seed=seed).data for seed in (1, 1, 2))
    assert_frame_equal(first.compute(scheduler="sync"), repeated.compute(scheduler="threads"))
    assert not first.compute().equals(other.compute())


def test_rose_handles_empty_partitions_and_reversed_label_order():
    data = SORTED.assign(y=SORTED["y"].map({0: "good", 1: "bad"}))
    frame = dd.from_pandas(data, npartitions=8)
    sample = rp_dask.ROSE("y ~ a + b", frame[frame["id"] >= 1000], seed=1)
    assert_allclose(sample.bandwidths, rp.ROSE("y ~ a + b", data[1000:], seed=1).bandwidths)
    assert len(sample.data.compute()) == 3000


def test_rose_raises_for_unsupported_input():
    with pytest.raises(TypeError, match="must be a Dask DataFrame"):
        rp_dask.ROSE("y ~ .", make_table())
    with pytest.raises(ValueError, match="limit of 100,000 partitions"):
        rp_dask.ROSE("y ~ .", make_dask_frame(make_table()), N=10**10)
    mixed_types = make_table().assign(a=pd.Series([1, 2] * 50 + ["p", "q"] * 50, dtype=object))
    with pytest.raises(ValueError, match="'a' is numeric in only some partitions"):
        rp_dask.ROSE("y ~ .", make_dask_frame(mixed_types, 2))


def test_cluster_results_are_unchanged_by_worker_loss(tmp_path):
    data = make_factor_table(3000, 300)
    with start_cluster() as client:
        with joblib.parallel_config("dask"):
            results = [call("y ~ .", data, n_jobs=-1) for call in EVALUATORS.values()]
        baseline, after_worker_loss = run_sampling(client, tmp_path, partitions=12, rows=2000)
    assert baseline == after_worker_loss
    for call, result in zip(EVALUATORS.values(), results, strict=True):
        assert np.array_equal(result, call("y ~ .", data))


@pytest.mark.parametrize("sampler", [rp_dask.ROSE, rp_dask.ovun_sample])
@pytest.mark.parametrize("step", ["shuffle", "merge", "drop_duplicates"])
def test_shuffled_frame_gives_deterministic_sample(sampler, step):
    frame = dd.from_pandas(SORTED, npartitions=8)
    other = dd.from_pandas(SORTED[["id"]], npartitions=8)
    frame = {
        "shuffle": frame.shuffle("a"),
        "merge": frame.merge(other, on="id"),
        "drop_duplicates": frame.drop_duplicates(split_out=4),
    }[step]
    sample = sampler("y ~ b", frame, carry=["id", "a"], seed=1).data
    ids = sample["id"].compute()
    values = sample["a"].compute()
    assert_array_equal(SORTED["a"][ids], values)
    assert_frame_equal(
        sample.compute(), sampler("y ~ b", frame, carry=["id", "a"], seed=1).data.compute()
    )


@pytest.mark.parametrize("N", [None, 3000])
def test_rank_kernel_matches_in_memory_distribution(N):
    options = {"kernel": "rank", "N": N, "carry": "id", "seed": 1}
    lazy = rp_dask.ROSE("y ~ .", make_dask_frame(SORTED, 8), **options)
    in_memory = rp.ROSE("y ~ .", SORTED, **options)
    data = lazy.data.compute()
    assert lazy.data.dtypes.equals(data.dtypes)
    assert data.dtypes.equals(SORTED.dtypes)
    assert lazy.data.map_partitions(len).compute().max() <= 500
    assert data["y"].value_counts().equals(in_memory.data["y"].value_counts())
    assert len(data.merge(SORTED.query("y == 1")).drop_duplicates()) == 500
    assert data.query("y == 0")["id"].is_unique
    assert data["b"].isin(SORTED["b"]).all()
    assert_allclose(lazy.bandwidths, in_memory.bandwidths)
    expected = in_memory.data.query("y == 1")
    for name in "ab":
        assert ks_2samp(data.query("y == 1")[name], expected[name]).pvalue > 0.001
    assert_frame_equal(data, lazy.data.compute(scheduler="sync"))


def test_rank_kernel_subsampling_preserves_bandwidths():
    data = make_table(60_000, 12_000).sort_values("b")
    lazy = rp_dask.ROSE("y ~ .", make_dask_frame(data, 7), kernel="rank", seed=1)
    assert_allclose(
        lazy.bandwidths, rp.ROSE("y ~ .", data, kernel="rank", seed=1).bandwidths, rtol=0.03
    )


@pytest.mark.parametrize(
    "step",
    [
        lambda d: d[d["y"].isin([0, 1])],
        lambda d: d.assign(b=d["b"] + 0 * d["b"].mean()),
        lambda d: d.assign(b=d["b"] + 0 * d["b"].cumsum()),
        lambda d: d.partitions[:],
    ],
    ids=["isin", "mean", "cumsum", "partitions"],
)
def test_order_preserving_step_does_not_change_sample(step):
    frame = dd.from_pandas(SORTED, npartitions=4)
    expected = rp_dask.ROSE("y ~ b", frame, seed=1).data
    actual = rp_dask.ROSE("y ~ b", step(frame), seed=1).data
    assert_frame_equal(actual.compute(), expected.compute())


def test_shuffled_frame_supports_list_columns():
    frame = make_dask_frame(SORTED.assign(tags=[[row_id] for row_id in SORTED["id"]])).shuffle("a")
    sample = rp_dask.ovun_sample("y ~ b", frame, "under", carry=["id", "tags"], seed=1)
    rows = sample.data.compute()
    assert rows["tags"].str[0].tolist() == rows["id"].tolist()


@pytest.mark.parametrize("step", ["shuffle", "merge"])
def test_persisted_shuffle_gives_deterministic_sample(step):
    def draw_sample(order_seed):
        frame = dd.from_pandas(SORTED, npartitions=4)
        frame = frame.shuffle("a") if step == "shuffle" else frame.merge(frame[["id"]], on="id")
        # A shuffle makes the order within each partition nondeterministic.
        frame = frame.map_partitions(
            lambda partition: partition.sample(frac=1, random_state=order_seed)
        )
        return rp_dask.ROSE("y ~ b", frame.persist(), carry="id", seed=1).data.compute()

    assert_frame_equal(draw_sample(0), draw_sample(1))


def test_persisting_unshuffled_frame_does_not_change_sample():
    frame = dd.from_pandas(SORTED, npartitions=4)
    for source in frame, frame.assign(b=frame["b"] * 2):
        samples = [
            rp_dask.ROSE("y ~ b", x, seed=1).data.compute() for x in (source, source.persist())
        ]
        assert_frame_equal(*samples)
