"""Robinson-Foulds distances between the draws of a chain, exact and without a matrix of them."""

from functools import cached_property

import numpy as np
from scipy import sparse

from numpyro_phylo.trees.splits import Splits

#: Distances between up to this many distinct topologies are stored.
MAX_STORED = 5_000

_DISTANCES_AT_ONCE = 2_000_000


class Distances:
    """The number of splits that are in just one of two trees."""

    def __init__(self, splits: Splits, chain: slice) -> None:
        examples, of_draw = splits.topologies
        seen, topology = np.unique(of_draw[chain], return_inverse=True)
        #: For each draw, the number of its topology.
        self.topology = topology
        self.num_topologies = len(seen)
        self._marks = differences_from_majority(splits, examples[seen])
        self._num_marks = np.diff(self._marks.indptr).astype(np.float32)

    def at_lag(self, lag: int) -> np.ndarray:
        """From each draw to the one that is `lag` later."""
        early, late = self.topology[:-lag], self.topology[lag:]
        if self.num_topologies <= MAX_STORED:
            return self._matrix[early, late].astype(float)
        is_new = np.r_[True, (np.diff(early) != 0) | (np.diff(late) != 0)]  # Chains repeat a lot.
        early, late = early[is_new], late[is_new]
        shared = np.diff(self._marks[early].multiply(self._marks[late]).indptr)
        return (self._num_marks[early] + self._num_marks[late] - 2.0 * shared)[is_new.cumsum() - 1]

    def from_topologies(self, topologies: np.ndarray) -> np.ndarray:
        """Shape (these topologies, all topologies)."""
        marks = self._marks[topologies]
        columns = np.unique(marks.indices)
        shared = self._by_split[:, columns] @ marks[:, columns].T.toarray(order="C")
        return self._num_marks[topologies, None] + self._num_marks - 2 * shared.T

    def in_blocks(self, topologies: np.ndarray) -> list[np.ndarray]:
        """Few enough at a time to hold their distances to all the draws."""
        step = min(max(_DISTANCES_AT_ONCE // len(self.topology), 1), 64)
        return np.split(topologies, range(step, len(topologies), step))

    @cached_property
    def _by_split(self) -> sparse.csc_array:
        return self._marks.tocsc().astype(np.float32)

    @cached_property
    def _matrix(self) -> np.ndarray:
        dtype = np.min_scalar_type(2 * int(self._num_marks.max()))
        blocks = self.in_blocks(np.arange(self.num_topologies))
        return np.concatenate([self.from_topologies(block).astype(dtype) for block in blocks])


def differences_from_majority(splits: Splits, trees: np.ndarray) -> sparse.csr_array:
    """Mark the rare splits that a tree has and the common ones that it lacks, which are few."""
    of_tree, is_common = splits.of_trees(trees), splits.frequencies > 0.5
    is_split = of_tree >= 0
    columns, starts = of_tree[is_split], np.r_[0, is_split.sum(axis=1).cumsum()]
    starts = starts.astype(np.int32 if len(columns) < 2**31 else np.int64)
    shape = len(of_tree), len(is_common)
    has = sparse.csr_array((np.ones(len(columns), bool), columns, starts), shape)
    lacks = sparse.csr_array(~has[:, is_common].toarray())
    marks = sparse.hstack([has[:, ~is_common], lacks], format="csr")
    marks.sort_indices()
    return marks
