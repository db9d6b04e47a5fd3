"""128-bit keys for clades, subsplits and choices, and a hash table of them, in NumPy or JAX.

A clade's key is the sum of random keys of its taxa. Unlike an exclusive or, a sum can be scattered
in JAX, and shows whether two clades are disjoint. Four 32-bit words need no 64-bit mode.
"""

from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.compiled.arrays import namespace


def taxon_keys(num_taxa: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**32, size=(num_taxa, 4), dtype=np.uint32)


def subsplit_keys(one: Any, other: Any) -> Any:
    """From the keys of the two clades, in either order."""
    return _scramble(one) + _scramble(other)


def choice_keys(above: Any, subsplit: Any, has_above: Any) -> Any:
    """From the keys of a subsplit and, where it matters, of the one above."""
    return subsplit + _scramble(above) * has_above[..., None]


def _scramble(words: Any) -> Any:
    """A bijection that destroys sums, or all subsplits of a clade would have one key."""
    for odd in np.array([0x9E3779B1, 0x85EBCA6B], np.uint32):
        words = (words ^ (words >> 16)) * odd
    return words ^ (words >> 16)


class KeyIndex(NamedTuple):
    """Keys in buckets, by the low bits of their first word."""

    keys: Any  # (keys, 4), in order of bucket.
    numbers: Any  # (keys,): the original position of each.
    starts: Any  # (buckets,)
    window: Any  # 0, 1, ... for each place in the fullest bucket.

    @classmethod
    def of(cls, keys: np.ndarray) -> "KeyIndex":
        num_buckets = 2 << len(keys).bit_length()
        buckets = keys[:, 0] & (num_buckets - 1)
        order, counts = np.argsort(buckets), np.bincount(buckets, minlength=num_buckets)
        integers = order, counts.cumsum() - counts, np.arange(counts.max())
        return cls(keys[order], *(values.astype(np.int32) for values in integers))

    def find(self, keys: Any) -> Any:
        """The original position of each key, or -1."""
        xp = namespace(self, keys)
        starts = self.starts[keys[..., 0] & (len(self.starts) - 1)]
        places = xp.minimum(starts[..., None] + self.window, len(self.keys) - 1)
        is_match = (self.keys[places] == keys[..., None, :]).all(axis=-1)
        place = xp.where(is_match, places, -1).max(axis=-1)
        return xp.where(place < 0, -1, self.numbers[place])
