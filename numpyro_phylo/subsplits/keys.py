"""128-bit keys for clades, and a hash table of them.

A clade's key is the sum of random keys of its taxa. Unlike an exclusive or, a sum shows whether two
clades are disjoint.
"""

from typing import Any, NamedTuple

import numpy as np


def taxon_keys(num_taxa: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**32, size=(num_taxa, 4), dtype=np.uint32)


class KeyIndex(NamedTuple):
    """Keys in buckets, by the low bits of their first word."""

    keys: Any  # (keys, 4), in order of bucket.
    numbers: Any  # (keys,): the original position of each.
    starts: Any  # (buckets,)
    window: Any  # 0, 1, ... for each place in the fullest bucket.

    @classmethod
    def of(cls, keys: np.ndarray) -> KeyIndex:
        num_buckets = 2 << len(keys).bit_length()
        buckets = keys[:, 0] & (num_buckets - 1)
        order, counts = np.argsort(buckets), np.bincount(buckets, minlength=num_buckets)
        integers = order, counts.cumsum() - counts, np.arange(counts.max())
        return cls(keys[order], *(values.astype(np.int32) for values in integers))

    def find(self, keys: Any) -> Any:
        """The original position of each key, or -1."""
        starts = self.starts[keys[..., 0] & (len(self.starts) - 1)]
        places = np.minimum(starts[..., None] + self.window, len(self.keys) - 1)
        is_match = (self.keys[places] == keys[..., None, :]).all(axis=-1)
        place = np.where(is_match, places, -1).max(axis=-1)
        return np.where(place < 0, -1, self.numbers[place])
