"""ROSE on a cluster that loses a worker: `python -m validation.out_of_core [kernel]`."""

import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster

from rose_py.dask import ROSE
from validation.tables import make_shifted_normals

WORKER_COUNT = 2
WORKER_BYTES = 800 * 10**6
PARTITION_COUNT = 300
ROWS_PER_PARTITION = 100_000
COLUMN_COUNT = 20


@contextmanager
def start_cluster() -> Iterator[Client]:
    # Even without a dashboard the scheduler serves HTTP, by default on a port that may be taken.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "scheduler_kwargs": scheduler, "silence_logs": logging.CRITICAL}
    resources = {"n_workers": WORKER_COUNT, "threads_per_worker": 1, "memory_limit": WORKER_BYTES}
    with LocalCluster(**options, **resources) as cluster, Client(cluster) as client:
        yield client


def make_partition(index: int, rows: int) -> pd.DataFrame:
    """The first partition holds every minority row."""
    return make_shifted_normals(rows, rows // 2 * (index == 0), COLUMN_COUNT, 1.5, index)


def hash_partition(partition: pd.DataFrame) -> pd.Series:
    return pd.Series([(len(partition), int(pd.util.hash_pandas_object(partition).sum()))])


def run_sampling(
    client: Client, directory: Path, partitions: int, rows: int, kernel: str = "normal"
) -> list[list]:
    """Return the partitions' hashes from a normal run, and from one in which a worker is killed."""
    dd.from_map(make_partition, range(partitions), rows=rows).to_parquet(directory / "in")
    hashes = []
    for name in "baseline", "worker_failure":
        sample = ROSE("y ~ .", dd.read_parquet(directory / "in"), kernel=kernel, seed=1)
        output_directory = directory / name
        worker_pid = next(iter(client.run(os.getpid).values()))
        write_future = client.compute(sample.data.to_parquet(output_directory, compute=False))
        if name == "worker_failure":
            while not any(output_directory.glob("*.parquet")) and not write_future.done():
                time.sleep(0.001)
            assert not write_future.done(), "the run ended before a worker could be killed"
            os.kill(worker_pid, signal.SIGKILL)
        write_future.result()
        written = dd.read_parquet(output_directory).map_partitions(
            hash_partition, meta=(None, object)
        )
        hashes.append(written.compute().tolist())
    return hashes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, start_cluster() as client:
        start = time.perf_counter()
        baseline, with_failure = run_sampling(
            client, Path(directory), PARTITION_COUNT, ROWS_PER_PARTITION, *sys.argv[1:]
        )
    size = PARTITION_COUNT * ROWS_PER_PARTITION * (COLUMN_COUNT + 1) * 8
    print(
        f"{size / 1e9:.1f} GB, {size / (WORKER_COUNT * WORKER_BYTES):.2f} times the workers' memory"
    )
    print(f"{sum(rows for rows, _ in baseline):,} rows out, in {len(baseline)} partitions")
    print(f"unchanged after losing a worker: {baseline == with_failure}")
    print(f"{time.perf_counter() - start:.0f} s for making the table, both runs and the checks")
