"""Finding the splits of many trees at once, in time linear in their nodes.

A split is known by the exclusive or of random 128-bit keys, one for each taxon on one side. Among a
billion distinct splits, the chance that any two share a key is under 1e-20.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from numpyro_phylo.trees.tree import Tree, stack_trees

_NODES_AT_ONCE = 250_000


class Splits:
    """The distinct splits of some trees, trivial ones included, numbered from zero.

    :param trees: a tree, a batch of any shape, or a sequence of trees on the same taxa.
    """

    def __init__(self, trees: Tree | Iterable[Tree]) -> None:
        #: The trees, as a batch with one axis.
        self.trees = stack_trees(trees)
        if not len(self.trees):
            raise ValueError("Expected at least one tree, found an empty batch.")
        shape = len(self.trees), self.trees.num_branches
        #: Shape (trees, branches): the split that each branch makes, or -1 if it makes none.
        self.of_branch = np.full(shape, -1, dtype=np.int32)
        #: Whether a branch is the one that counts, of all in its tree that make the same split.
        self.is_counted = np.zeros(shape, dtype=bool)

        found, total = [], 0
        for rows in self._chunks(len(self.trees)):
            clades = _clades(self.trees.parent[rows], len(self.trees.taxa))
            is_split, self.is_counted[rows] = _branches_that_split(clades)
            keys, sizes = (values[..., is_split] for values in _far_sides(clades))
            first, numbers = _distinct(keys)
            self.of_branch[rows][is_split] = numbers + total
            branches = np.flatnonzero(is_split)[first] + rows.start * shape[1]
            found.append((keys[:, first], sizes[first], branches))
            total += len(first)
        keys, sizes, branches = (np.concatenate(part, -1) for part in zip(*found, strict=True))
        first, numbers = _distinct(keys)
        self.of_branch = np.append(numbers, np.int32(-1))[self.of_branch]
        self._examples = branches[first]

        #: For each split, how many taxa lie on the side without the first taxon.
        self.sizes = sizes[first]
        #: For each split, how many trees have it.
        self.counts = self._sums(self.is_counted)

    @property
    def frequencies(self) -> np.ndarray:
        return self.counts / len(self.trees)

    @property
    def is_trivial(self) -> np.ndarray:
        return (self.sizes == 1) | (self.sizes == len(self.trees.taxa) - 1)

    def mean_lengths(self) -> np.ndarray:
        """For each split, its length averaged over the trees that have it."""
        return self._sums(self.trees.branch_lengths) / self.counts

    def sides(self, splits: np.ndarray) -> list[np.ndarray]:
        """For each of these splits, the taxa on the side without the first taxon, by number."""
        num_taxa = len(self.trees.taxa)
        trees, nodes = np.divmod(self._examples[splits], self.trees.num_branches)
        trees, row_of_split = np.unique(trees, return_inverse=True)
        tips = np.empty((len(trees), num_taxa), dtype=np.int32)
        starts = np.empty(len(splits), dtype=np.int64)
        for rows in self._chunks(len(trees)):
            clades = _clades(self.trees.parent[trees[rows]], num_taxa)
            # Around the circle of tips each side of a split is an arc, so cut it at taxon 0.
            places = (clades.starts - clades.starts[:, :1]) % num_taxa
            tips[rows] = np.argsort(places[:, :num_taxa])
            arcs = np.where(_holds_first_taxon(clades), (places + clades.sizes) % num_taxa, places)
            (here,) = np.nonzero((rows.start <= row_of_split) & (row_of_split < rows.stop))
            starts[here] = arcs[row_of_split[here] - rows.start, nodes[here]]
        starts += row_of_split * num_taxa
        spans = zip(starts.tolist(), (starts + self.sizes[splits]).tolist(), strict=True)
        flat = tips.ravel()
        return [flat[start:stop] for start, stop in spans]

    def _sums(self, of_branches: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(self.sizes) + 1)  # The last is for the branches that make no split.
        for rows in self._chunks(len(self.trees)):
            np.add.at(sums, self.of_branch[rows].ravel(), of_branches[rows].astype(float).ravel())
        return sums[:-1]

    def _chunks(self, num_trees: int) -> Iterator[slice]:
        step = max(_NODES_AT_ONCE // self.trees.num_nodes, 64)
        return (slice(start, start + step) for start in range(0, num_trees, step))


class _Clades(NamedTuple):
    """What lies below each node. The last two axes are (trees, nodes)."""

    parent: np.ndarray
    sizes: np.ndarray
    starts: np.ndarray  # The place of its first tip, in an order that keeps every clade together.
    keys: np.ndarray  # Two words. The lowest bit of the first is set by taxon 0 alone.


def _clades(parent: np.ndarray, num_taxa: int) -> _Clades:
    # Nodes are numbered through the whole batch, and a spare one takes the place of "no parent".
    spare = parent.size
    offsets = np.arange(0, spare, parent.shape[1])[:, None]
    above = np.append(np.where(parent < 0, spare, parent + offsets), spare)
    tips = offsets + np.arange(num_taxa)
    sizes, starts = np.zeros((2, spare + 1), dtype=np.int32)
    low, high = keys = np.zeros((2, spare + 1), dtype=np.uint64)
    sizes[tips], keys[:, tips] = 1, _taxon_keys(num_taxa)[:, None]

    # A step takes one node from each tree, so no two of its nodes have the same parent.
    nodes = np.ascontiguousarray((_children_first(parent, above) + offsets).T)
    steps = list(zip(nodes, above[nodes], strict=True))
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
    return _Clades(parent, sizes, starts, keys[:, :-1].reshape(2, *parent.shape))


def _taxon_keys(num_taxa: int) -> np.ndarray:
    keys = np.random.default_rng(0).integers(2**64, size=(2, num_taxa), dtype=np.uint64)
    keys[0] <<= np.uint64(1)
    keys[0, 0] += np.uint64(1)
    return keys


def _children_first(parent: np.ndarray, above: np.ndarray) -> np.ndarray:
    nodes = np.arange(parent.shape[1])
    if ((parent > nodes) | (parent < 0)).all():
        return nodes
    depths = (above < parent.size).astype(np.int32)
    for _ in range(len(nodes).bit_length()):
        depths, above = depths + depths[above], above[above]
    return np.argsort(-depths[:-1].reshape(parent.shape))


def _holds_first_taxon(clades: _Clades) -> np.ndarray:
    return (clades.keys[0] & np.uint64(1)).astype(bool)


def _branches_that_split(clades: _Clades) -> tuple[np.ndarray, np.ndarray]:
    """Which branches have taxa on both sides, and one of them for each split of each tree."""
    sizes, num_taxa = clades.sizes[:, :-1], clades.sizes[:, -1:]
    sizes_above = np.take_along_axis(clades.sizes, clades.parent[:, :-1], axis=1)
    is_split = (sizes > 0) & (sizes < num_taxa)
    is_counted = is_split & (sizes < sizes_above)
    at_root = is_counted & (sizes_above == num_taxa)
    is_half = at_root & (at_root.sum(axis=1, keepdims=True) == 2)
    return is_split, is_counted & ~(is_half & _holds_first_taxon(clades)[:, :-1])


def _far_sides(clades: _Clades) -> tuple[np.ndarray, np.ndarray]:
    """For each branch, the key and size of the side without the first taxon."""
    flip = _holds_first_taxon(clades)
    keys = np.where(flip, clades.keys ^ clades.keys[..., -1:], clades.keys)
    sizes = np.where(flip, clades.sizes[:, -1:] - clades.sizes, clades.sizes)
    return keys[..., :-1], sizes[:, :-1]


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position of one column of each kind, and the number of each column's kind."""
    order = np.argsort(keys[0])
    low_differs, high_differs = (np.diff(word[order]) != 0 for word in keys)
    if (high_differs & ~low_differs).any():  # Rare, and sorting by both words is much slower.
        order = np.lexsort(keys)
        low_differs, high_differs = np.diff(keys[:, order]) != 0
    is_new = np.append(True, low_differs | high_differs)
    numbers = np.empty(len(order), dtype=np.int32)
    numbers[order] = np.cumsum(is_new) - 1
    return order[is_new], numbers


def distinct_sets(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row of each kind, ignoring the order within rows, and the number of each row's kind."""
    rows = np.ascontiguousarray(np.sort(rows, axis=1))
    whole_rows = rows.view(f"V{rows[0].nbytes}").ravel()
    return np.unique(whole_rows, return_index=True, return_inverse=True)[1:]


def split_frequencies(
    trees: Tree | Iterable[Tree], min_frequency: float = 0.0
) -> dict[frozenset[str], float]:
    """The share of the trees that have each non-trivial split, most frequent first.

    A split is named by its side without the first of ``trees.taxa``. Roots are ignored.

    :param trees: a tree, a batch of any shape, or a sequence of trees on the same taxa.
    :param min_frequency: leave out rarer splits, which can run to millions.

    >>> from numpyro_phylo import parse_newick
    >>> trees = map(parse_newick, ["((a,b),(c,d));", "(a,b,(c,d));", "(a,c,(b,d));", "(a,b,c,d);"])
    >>> [(sorted(side), share) for side, share in split_frequencies(trees).items()]
    [(['c', 'd'], 0.5), (['b', 'd'], 0.25)]
    """
    if not 0 <= min_frequency <= 1:
        raise ValueError(f"min_frequency must be from 0 to 1, found {min_frequency}.")
    splits = Splits(trees)
    frequencies, names = splits.frequencies, np.array(splits.trees.taxa, dtype=object)
    (kept,) = np.nonzero(~splits.is_trivial & (frequencies >= min_frequency))
    kept = kept[np.lexsort((splits.sizes[kept], -frequencies[kept]))]
    sides = (frozenset(names[side].tolist()) for side in splits.sides(kept))
    return dict(zip(sides, frequencies[kept].tolist(), strict=True))
