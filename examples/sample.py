"""See what ROSE does to two columns of simulated data."""

from rose_py import ROSE, datasets

sample = ROSE("cls ~ .", datasets.make_hacide(seed=1), seed=1)
print(sample.summary())
sample.plot().figure.savefig("sample.png", dpi=100)
