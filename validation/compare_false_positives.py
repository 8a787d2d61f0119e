"""False positive rate of `compare` on noise: `python -m validation.compare_false_positives`."""

from joblib import Parallel, delayed

from rose_py import compare
from validation.tables import make_shifted_normals

REPLICATE_COUNT = 100


def has_significant_improvement(seed: int) -> bool:
    data = make_shifted_normals(1000, 50, 10, 0, seed)
    return bool(compare("y ~ .", data, seed=seed).differences()["better"].any())


def count_false_positives() -> int:
    return sum(
        Parallel(-1)(delayed(has_significant_improvement)(seed) for seed in range(REPLICATE_COUNT))
    )


if __name__ == "__main__":
    print(f"A significant improvement in {count_false_positives()} of {REPLICATE_COUNT} data sets")
