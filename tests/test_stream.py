import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

from rose_py import ROSE, RStream
from rose_py.stream import compute_normal_deviates
from tests.support import make_tiny_table


def test_first_draws_match_r_for_seed_1():
    assert RStream(1).runif(2).tolist() == [0.26550866314209998, 0.37212389963679016]
    assert_allclose(RStream(1).rnorm(2), [-0.62645381074233242, 0.18364332422208224], atol=1e-14)
    assert (RStream(1).sample(70_000, 3, replace=True) + 1).tolist() == [24388, 59521, 43307]
    assert RStream(1).successes(1000, 0.5) == 480


def test_normal_deviates_match_ndtri_including_tails():
    pairs = np.random.default_rng(0).integers(2**64, size=10**6, dtype=np.uint64)
    pairs[:40] >>= np.arange(40, dtype=np.uint64)
    uniforms = ((pairs >> 37) + (pairs & 2**32 - 1) / 2**32) / 2**27
    assert_allclose(compute_normal_deviates(pairs), ndtri(uniforms), rtol=0, atol=1e-13)


@given(st.integers(1, 300), st.integers(0, 1000))
def test_sample_without_replacement_matches_reference_loop(n, seed):
    reference_stream = RStream(seed)
    items = list(range(n))
    expected = []
    while items:
        [slot] = reference_stream.sample(len(items), 1, replace=True)
        expected.append(items[slot])
        items[slot] = items[-1]
        items.pop()
    stream = RStream(seed)
    assert stream.sample(n).tolist() == expected
    assert_array_equal(stream.rnorm(30), reference_stream.rnorm(30))


def test_stream_state_persists_across_calls():
    stream = RStream(4)
    first, second = (ROSE("y ~ .", make_tiny_table(), seed=stream).data for _ in range(2))
    assert first.equals(ROSE("y ~ .", make_tiny_table(), seed=4).data)
    assert not second.equals(first)
    assert repr(stream) == "RStream(4, sample_kind='rejection')"


@pytest.mark.parametrize(
    "make_seed", [np.random.default_rng, np.random.RandomState, np.int64, float]
)
def test_other_seed_types_reduce_to_reproducible_int(make_seed):
    first, second = (ROSE("y ~ .", make_tiny_table(), seed=make_seed(3)) for _ in range(2))
    assert first.data.equals(second.data)
    assert first.data.equals(ROSE("y ~ .", make_tiny_table(), seed=first.seed).data)


def test_omitted_seed_is_generated_and_recorded():
    first, *others = (ROSE("y ~ .", make_tiny_table(), N=200) for _ in range(3))
    assert {first.seed} != {other.seed for other in others}
    assert first.data.equals(ROSE("y ~ .", make_tiny_table(), N=200, seed=first.seed).data)


@pytest.mark.parametrize("seed", [2**31, -(2**31), 1.5, "1", True])
def test_stream_raises_for_invalid_seed(seed):
    with pytest.raises(ValueError, match="seed must be an integer"):
        RStream(seed)
