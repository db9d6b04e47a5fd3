"""Passes over many known trees at once, in NumPy. A step takes one node from each tree."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_NODES_AT_ONCE = 250_000


class Clades(NamedTuple):
    """What lies below each node. The last two axes are (trees, nodes)."""

    parent: np.ndarray
    sizes: np.ndarray
    starts: np.ndarray  # The place of its first tip, in an order that keeps every clade together.
    keys: np.ndarray  # Two words. The lowest bit of the first is set by taxon 0 alone.

    @classmethod
    def of(cls, parent: np.ndarray, num_taxa: int) -> Clades:
        tips = _offsets(parent) + np.arange(num_taxa)
        sizes, starts = np.zeros((2, parent.size + 1), dtype=np.int32)
        low, high = keys = np.zeros((2, parent.size + 1), dtype=np.uint64)
        sizes[tips], keys[:, tips] = 1, _taxon_keys(num_taxa)[:, None]
        steps = _steps_up(parent)
        for node, up in steps:
            starts[node] = before = sizes[up]
            sizes[up] = before + sizes[node]
            low[up] ^= low[node]
            high[up] ^= high[node]
        for node, up in reversed(steps):
            starts[node] += starts[up]

        sizes, starts = sizes[:-1].reshape(parent.shape), starts[:-1].reshape(parent.shape)
        if (sizes[:, -1] != num_taxa).any():
            raise ValueError(f"The parent array is not a tree on {num_taxa} taxa.")
        return cls(parent, sizes, starts, keys[:, :-1].reshape(2, *parent.shape))

    @property
    def holds_first_taxon(self) -> np.ndarray:
        return (self.keys[0] & np.uint64(1)).astype(bool)

    def common_ancestors(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Shape (trees, pairs): the lowest node above each pair of taxa."""
        offsets, sizes = _offsets(self.parent), self.sizes.ravel()
        above, found = (self.parent + offsets).ravel(), (first + offsets).ravel()
        pairs, lower, upper = np.arange(len(found)), found.copy(), (second + offsets).ravel()
        while len(pairs):
            lower = above[lower]
            found[pairs] = lower
            pairs, lower, upper = (each[lower != upper] for each in (pairs, lower, upper))
            lower, upper = np.where(sizes[lower] <= sizes[upper], (lower, upper), (upper, lower))
        return found.reshape(len(offsets), -1) - offsets


def depths(parent: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The sum of the lengths from the last node down to each, for a tree or a batch."""
    sums: np.ndarray = np.zeros(parent.shape)
    sums[..., :-1] = lengths
    parents, flat = (np.reshape(each, (-1, sums.shape[-1])) for each in (parent, sums))
    for rows in chunks(*parents.shape):
        part = np.append(flat[rows], 0.0)
        for node, up in reversed(_steps_up(parents[rows])):
            part[node] += part[up]
        flat[rows] = part[:-1].reshape(-1, flat.shape[1])
    return sums


def walk_down(parents: list[int]) -> tuple[list[list[int]], list[int]]:
    """Of one tree: each node's children, and the nodes in an order with parents first."""
    children: list[list[int]] = [[] for _ in parents]
    for node, above in enumerate(parents[:-1]):
        if above >= 0:
            children[above].append(node)
    downwards = [len(parents) - 1]
    for node in downwards:
        downwards += children[node]
    return children, downwards


def chunks(num_trees: int, num_nodes: int) -> Iterator[slice]:
    """Few enough trees at a time to stay in the cache."""
    step = max(_NODES_AT_ONCE // num_nodes, 64)
    return (slice(start, start + step) for start in range(0, num_trees, step))


def _offsets(parent: np.ndarray) -> np.ndarray:
    """Nodes are numbered through the whole batch, and one more takes the place of "no parent"."""
    return np.arange(0, parent.size, parent.shape[1])[:, None]


def _steps_up(parent: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Nodes and their parents, children first. No two nodes of a step have the same parent."""
    above = np.append(np.where(parent < 0, parent.size, parent + _offsets(parent)), parent.size)
    nodes = np.ascontiguousarray((_children_first(parent, above) + _offsets(parent)).T)
    return list(zip(nodes, above[nodes], strict=True))


def _children_first(parent: np.ndarray, above: np.ndarray) -> np.ndarray:
    nodes = np.arange(parent.shape[1])
    if ((parent > nodes) | (parent < 0)).all():
        return nodes
    levels = (above < parent.size).astype(np.int32)
    for _ in range(len(nodes).bit_length()):
        levels, above = levels + levels[above], above[above]
    return np.argsort(-levels[:-1].reshape(parent.shape))


def _taxon_keys(num_taxa: int) -> np.ndarray:
    keys = np.random.default_rng(0).integers(2**64, size=(2, num_taxa), dtype=np.uint64)
    keys[0] <<= np.uint64(1)
    keys[0, 0] += np.uint64(1)
    return keys
