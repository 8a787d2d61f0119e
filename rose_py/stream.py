"""R's default random number generator, vectorized on NumPy's Mersenne Twister."""

import math
import secrets
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray
from scipy.special import ndtri

from rose_py._utils.checks import MAX_VALUES, check_choice, check_integer, check_real
from rose_py._utils.threads import BATCH_SIZE, generate_batches
from rose_py._utils.typing import FloatArray, IndexArray

Words = NDArray[np.int64]
WordPairs = NDArray[np.uint64]

MAX_SEED = 2**31 - 1

# R scrambles a seed by x <- 69069 x + 1. After k steps that is 69069^k x + (1 + ... + 69069^(k-1)),
# and 32-bit arithmetic supplies the modulus.
_POWERS = np.cumprod(np.r_[1, np.full(675, 69069)], dtype=np.uint32)
_SEED_SLOPES = _POWERS[-624:]
_SEED_OFFSETS = np.cumsum(_POWERS[:-1], dtype=np.uint32)[-624:]

# The lookup table of the normal quantile function divides (0, 1) into cells of equal width.
_CELL_COUNT = 2**15
_CELL_BITS = 44  # each cell spans 2**44 of the 2**59 uniforms
_TAIL_THRESHOLD = 2.42  # beyond this |z|, the expansion below is too inaccurate

# From a cell's center z, the normal density falls off as exp(-zs - s²/2). Without the s², a step du
# in probability moves the quantile by s = -log(1 - z du / φ(z)) / z. The s² adds s³/6.
_CELL_CENTERS = ndtri((np.arange(_CELL_COUNT) + 0.5) / _CELL_COUNT)
_CELL_SLOPES = -_CELL_CENTERS * np.sqrt(2 * np.pi) * np.exp(_CELL_CENTERS**2 / 2) * 2.0**-59


def compute_normal_deviates(pairs: WordPairs) -> FloatArray:
    """Convert each word pair to a normal deviate, from 27 bits of one word and 32 of the other."""
    bits = (pairs >> 37 << 32 | pairs & 2**32 - 1).view(np.int64)
    cell = bits >> _CELL_BITS
    center = _CELL_CENTERS.take(cell, mode="wrap")
    step = _CELL_SLOPES.take(cell, mode="wrap")
    step *= (bits & 2**_CELL_BITS - 1) - 2 ** (_CELL_BITS - 1)
    np.log1p(step, out=step)
    step /= center  # this is -s
    z = step * step
    z *= step
    z *= -1 / 6
    z -= step
    z += center
    tail_indices = (np.abs(center, out=center) > _TAIL_THRESHOLD).nonzero()[0]
    z[tail_indices] = ndtri(bits[tail_indices] * 2.0**-59)
    return z


class _NoSeed(ISeedSequence):
    """Skips NumPy's seeding, which costs as much as a small sample and would be overwritten."""

    def generate_state(self, n_words: int, dtype: Any = None) -> Any:
        return [0] * n_words


class RStream:
    """The random numbers that R gives after ``set.seed(seed)``.

    Pass one stream as `seed=` to several calls, and each continues the sequence, as in R.

    Parameters
    ----------
    seed : int
        Any seed that R accepts.
    sample_kind : {"rejection", "rounding"}
        R's ``sample.kind``. "rounding" is R before version 3.6.

    Examples
    --------
    >>> RStream(1).rnorm(2)
    array([-0.62645381,  0.18364332])
    >>> (RStream(1).sample(10) + 1).tolist()
    [9, 4, 7, 1, 2, 5, 3, 10, 6, 8]
    """

    def __init__(
        self, seed: int, sample_kind: Literal["rejection", "rounding"] = "rejection"
    ) -> None:
        self.seed = check_integer("seed", seed, -MAX_SEED, MAX_SEED)
        self.sample_kind = check_choice("sample_kind", sample_kind, ("rejection", "rounding"))
        key = _SEED_SLOPES * np.uint32(self.seed % 2**32) + _SEED_OFFSETS
        self._twister = np.random.MT19937(_NoSeed())  # type: ignore[arg-type]
        self._twister.state = {
            "bit_generator": "MT19937",
            "state": {"key": key.tolist(), "pos": 624},
        }
        self._unread: Words = np.empty(0, np.int64)

    def __repr__(self) -> str:
        return f"RStream({self.seed}, sample_kind={self.sample_kind!r})"

    def words(self, size: int) -> Words:
        """Draw raw 32-bit words, from which all other variates are derived."""
        buffered = self._unread[:size]
        self._unread = self._unread[size:]
        generated = self._twister.random_raw(size - len(buffered)).view(np.int64)
        return np.concatenate([buffered, generated]) if len(buffered) else generated

    def pairs(self, size: int) -> WordPairs:
        """Draw pairs of words as 64-bit integers, for speed. The first word is the high half."""
        words = self.words(2 * min(size, (len(self._unread) + 1) // 2)).view(np.uint64)
        buffered = words[::2] << 32 | words[1::2]
        generator = np.random.Generator(self._twister)
        generated = generator.integers(2**64, size=size - len(buffered), dtype=np.uint64)
        return np.concatenate([buffered, generated]) if len(buffered) else generated

    def skip(self, size: int) -> None:
        """Discard the next `size` words."""
        for batch in generate_batches(size, BATCH_SIZE):
            self.words(batch.stop - batch.start)

    def runif(self, size: int) -> FloatArray:
        """Draw R's ``runif(size)``."""
        words = self.words(check_integer("size", size, 0, MAX_VALUES))
        return np.maximum(words * 2.0**-32, 0.5 / (2**32 - 1))  # R never returns 0

    def rnorm(self, size: int) -> FloatArray:
        """Draw R's ``rnorm(size)``."""
        deviates = np.empty(check_integer("size", size, 0, MAX_VALUES))
        for batch in generate_batches(len(deviates), BATCH_SIZE):
            deviates[batch] = compute_normal_deviates(self.pairs(len(deviates[batch])))
        return deviates

    def successes(self, size: int, p: float) -> int:
        """Draw R's ``sum(rbinom(size, 1, p))``."""
        size = check_integer("size", size, 0, 10**11)
        p = check_real("p", p, 0, 1)
        if p in (0, 1):
            return size * int(p)
        threshold = math.ceil((1 - min(p, 1 - p)) * 2**32)
        count = sum(
            int(np.count_nonzero(self.words(batch.stop - batch.start) >= threshold))
            for batch in generate_batches(size, BATCH_SIZE)
        )
        return size - count if p > 0.5 else count

    def sample(self, n: int, size: int | None = None, replace: bool = False) -> IndexArray:
        """Draw R's ``sample(n, size, replace)``, as 0-based indices."""
        n = check_integer("n", n, 1, MAX_SEED)
        size = n if size is None else check_integer("size", size, 0, MAX_VALUES if replace else n)
        if replace:
            return self._draw_indices(n, size, is_decreasing=False)
        if n <= 10**7 or size > n / 2:
            return _select_without_replacement(n, self._draw_indices(n, size, is_decreasing=True))
        drawn = np.empty(0, np.intp)
        while len(drawn) < size:  # for large n, R draws with replacement and discards duplicates
            candidates = self._draw_indices(n, size - len(drawn), is_decreasing=False)
            drawn = pd.unique(np.concatenate([drawn, candidates]))
        return drawn

    def _draw_indices(self, n: int, size: int, is_decreasing: bool) -> IndexArray:
        """Draw indices below n or, if `is_decreasing`, below n, n - 1, n - 2 and so on."""
        if self.sample_kind == "rounding":
            return ((n - is_decreasing * np.arange(size)) * self.runif(size)).astype(np.intp)
        indices = np.empty(size, np.intp)
        drawn_count = 0
        while drawn_count < size:
            limit = n - is_decreasing * drawn_count
            bit_count = (limit - 1).bit_length()
            batch_size = min(size - drawn_count, BATCH_SIZE // 4)
            if is_decreasing:  # stop where the limit needs one bit fewer
                batch_size = min(batch_size, limit - 2**bit_count // 2)
            words_per_draw = bit_count // 16 + 1
            candidate_count = int(1.1 * batch_size * 2**bit_count / limit) + 16
            words = self.words(words_per_draw * candidate_count)
            candidates = words[::words_per_draw] >> 16
            if words_per_draw == 2:
                candidates = candidates << 16 | words[1::2] >> 16
            candidates &= 2**bit_count - 1
            accepted = _find_accepted(candidates, limit, is_decreasing)[:batch_size]
            indices[drawn_count : drawn_count + len(accepted)] = candidates.take(accepted)
            drawn_count += len(accepted)
            if len(accepted) == batch_size:  # R would stop here, so buffer the unused words
                unused_words = words[words_per_draw * (accepted[-1] + 1) :]
                self._unread = np.concatenate([unused_words, self._unread])
        return indices


Seed = int | RStream | np.random.Generator | np.random.RandomState | None


def as_stream(seed: Seed) -> RStream:
    """Convert any supported seed to an `RStream`. An `RStream` is returned unchanged."""
    if isinstance(seed, RStream):
        return seed
    if isinstance(seed, np.random.Generator):
        return RStream(int(seed.integers(MAX_SEED)))
    if isinstance(seed, np.random.RandomState):
        return RStream(int(seed.randint(MAX_SEED)))
    return RStream(secrets.randbelow(MAX_SEED) if seed is None else seed)


def draw_seed(stream: RStream) -> int:
    """Draw the seed of a child stream, for a task that may run in any worker and in any order."""
    return int(stream.words(1)[0]) >> 1


def _find_accepted(candidates: Words, limit: int, is_decreasing: bool) -> IndexArray:
    """Return the indices of the candidates below `limit`.

    If `is_decreasing`, the limit decreases by one after each accepted candidate.
    """
    is_accepted = candidates < limit
    # Each iteration fixes a longer prefix, so the fixed point equals a sequential loop's result.
    has_converged = not is_decreasing
    while not has_converged:
        previous = is_accepted
        is_accepted = candidates < limit - previous.cumsum() + previous
        has_converged = previous.tobytes() == is_accepted.tobytes()
    return is_accepted.nonzero()[0]


def _select_without_replacement(n: int, slots: IndexArray) -> IndexArray:
    """Vectorize R's partial Fisher-Yates shuffle of range(n).

    Step t selects the item in `slots[t]`, and moves the last remaining item into that slot. `slots`
    and the result have shape (size,).
    """
    size = len(slots)
    # Step t moves the item in slot n - 1 - t, which an earlier step may have put there.
    # Follow those links back to the step that first moved it.
    first_move = np.arange(size)
    near_end = np.flatnonzero(slots >= n - size)
    np.put(first_move, n - 1 - slots[near_end], near_end)
    while ((earlier := first_move[first_move]) != first_move).any():
        first_move = earlier
    # A slot drawn again holds the item that was moved in when it was last drawn.
    sorted_keys = np.sort(slots << 32 | np.arange(size))
    steps = sorted_keys & (2**32 - 1)
    repeats = np.flatnonzero(np.diff(sorted_keys >> 32) == 0)
    items = slots.copy()
    items[steps[repeats + 1]] = n - 1 - first_move[steps[repeats]]
    return items
