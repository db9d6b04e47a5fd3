"""Finding the splits of many trees at once, in time linear in their nodes.

A split is known by the exclusive or of random 128-bit keys, one for each taxon on one side. Among a
billion distinct splits, the chance that any two share a key is under 1e-20.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from numpyro_phylo.trees.clades import Clades, chunks
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree, stack_trees


class Splits:
    """The distinct splits of some trees, trivial ones included, numbered from zero.

    A split's *side* is that without the first taxon or, if roots count, the clade below the branch.

    :param trees: a tree, a batch of any shape, or a sequence of trees on the same taxa.
    :param rooted: whether roots count. With None, they do for dated trees.
    """

    def __init__(self, trees: Tree | Iterable[Tree], rooted: bool | None = False) -> None:
        #: The trees, as a batch with one axis.
        self.trees = stack_trees(trees)
        if not len(self.trees):
            raise ValueError("Expected at least one tree, found an empty batch.")
        self.rooted = isinstance(self.trees, TimeTree) if rooted is None else rooted
        shape = len(self.trees), self.trees.num_branches
        #: Shape (trees, branches): the split that each branch makes, or -1 if it makes none.
        self.of_branch = np.full(shape, -1, dtype=np.int32)
        #: Whether a branch is the one that counts, of all in its tree that make the same split.
        self.is_counted = np.zeros(shape, dtype=bool)

        found, total = [], 0
        for rows in self.chunks():
            clades = Clades.of(self.trees.parent[rows], len(self.trees.taxa))
            is_split, self.is_counted[rows] = self._branches_that_split(clades)
            keys, sizes = (values[..., is_split] for values in self._sides_of(clades))
            first, numbers = _distinct(keys)
            self.of_branch[rows][is_split] = numbers + total
            branches = np.flatnonzero(is_split)[first] + rows.start * shape[1]
            found.append((keys[:, first], sizes[first], branches))
            total += len(first)
        keys, sizes, branches = (np.concatenate(part, -1) for part in zip(*found, strict=True))
        del found
        first, numbers = _distinct(keys)
        self.of_branch = np.append(numbers, np.int32(-1))[self.of_branch]
        self._examples, self._low_keys = branches[first], keys[0, first]

        #: For each split, how many taxa lie on its side.
        self.sizes = sizes[first]
        #: For each split, how many trees have it.
        self.counts = self.counts_in(slice(None))

    @property
    def frequencies(self) -> np.ndarray:
        return self.counts / len(self.trees)

    @property
    def is_trivial(self) -> np.ndarray:
        leaves_one = self.sizes == len(self.trees.taxa) - 1
        return (self.sizes == 1) | (leaves_one & (not self.rooted))

    def of_trees(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """As `of_branch`, but with each split of a tree just once."""
        return np.where(self.is_counted[rows], self.of_branch[rows], np.int32(-1))

    def counts_in(self, rows: slice) -> np.ndarray:
        return np.bincount(self.of_branch[rows][self.is_counted[rows]], minlength=len(self.sizes))

    @cached_property
    def topologies(self) -> tuple[np.ndarray, np.ndarray]:
        """The first tree of each topology, and the number of each tree's topology."""
        return distinct_sets(self.of_trees())

    def of_tree(self, tree: Tree) -> np.ndarray:
        """The split at each branch of another tree, all of whose splits are among these."""
        clades = Clades.of(np.asarray(tree.parent)[None], len(tree.taxa))
        return np.searchsorted(self._low_keys, self._sides_of(clades)[0][0, 0])

    def branches(self, splits: np.ndarray) -> np.ndarray:
        """Shape (trees, these splits): the branch that makes each, or -1 if none does."""
        column = np.full(len(self.sizes) + 1, len(splits), np.int32)
        column[splits] = np.arange(len(splits))
        found = np.full((len(self.trees), len(splits) + 1), -1, np.int32)
        for rows in self.chunks():
            branches = np.arange(self.trees.num_branches)
            np.put_along_axis(found[rows], column[self.of_trees(rows)], branches, axis=1)
        return found[:, :-1]

    def lengths(self) -> np.ndarray:
        """Shape (trees, branches). One that counts also has the length of the others like it."""
        lengths = np.array(self.trees.branch_lengths)
        trees, nodes = np.nonzero((self.of_branch >= 0) & ~self.is_counted)
        for start in range(0, len(trees), 1000):
            tree, node = trees[start : start + 1000], nodes[start : start + 1000]
            counted = (self.of_trees(tree) == self.of_branch[tree, node, None]).argmax(axis=1)
            np.add.at(lengths, (tree, counted), lengths[tree, node])
        return lengths

    def sides(self, splits: np.ndarray) -> list[np.ndarray]:
        """For each of these splits, the taxa on its side, by number."""
        num_taxa = len(self.trees.taxa)
        trees, nodes = np.divmod(self._examples[splits], self.trees.num_branches)
        trees, row_of_split = np.unique(trees, return_inverse=True)
        tips = np.empty((len(trees), num_taxa), dtype=np.int32)
        starts = np.empty(len(splits), dtype=np.int64)
        for rows in chunks(len(trees), self.trees.num_nodes):
            clades = Clades.of(self.trees.parent[trees[rows]], num_taxa)
            arcs = places = clades.starts
            if not self.rooted:
                # Around the circle of tips each side of a split is an arc, so cut it at taxon 0.
                places = (places - places[:, :1]) % num_taxa
                arcs = (places + clades.holds_first_taxon * clades.sizes) % num_taxa
            tips[rows] = np.argsort(places[:, :num_taxa])
            (here,) = np.nonzero((rows.start <= row_of_split) & (row_of_split < rows.stop))
            starts[here] = arcs[row_of_split[here] - rows.start, nodes[here]]
        starts += row_of_split * num_taxa
        spans = zip(starts.tolist(), (starts + self.sizes[splits]).tolist(), strict=True)
        flat = tips.ravel()
        return [flat[start:stop] for start, stop in spans]

    def names(self, splits: np.ndarray) -> list[frozenset[str]]:
        taxa = np.array(self.trees.taxa, dtype=object)
        return [frozenset(taxa[side].tolist()) for side in self.sides(splits)]

    def ranked(self, is_wanted: np.ndarray) -> np.ndarray:
        """The non-trivial ones among some splits, most frequent first, and then smallest."""
        (kept,) = np.nonzero(is_wanted & ~self.is_trivial)
        return kept[np.lexsort((self.sizes[kept], -self.counts[kept]))]

    def chunks(self) -> Iterator[slice]:
        return chunks(*self.trees.parent.shape)

    def _branches_that_split(self, clades: Clades) -> tuple[np.ndarray, np.ndarray]:
        """Which branches have taxa on both sides, and one of them for each split of each tree."""
        sizes, num_taxa = clades.sizes[:, :-1], clades.sizes[:, -1:]
        sizes_above = np.take_along_axis(clades.sizes, clades.parent[:, :-1], axis=1)
        is_split = (sizes > 0) & (sizes < num_taxa)
        is_counted = is_split & (sizes < sizes_above)
        if self.rooted:
            return is_split, is_counted
        at_root = is_counted & (sizes_above == num_taxa)
        is_half = at_root & (at_root.sum(axis=1, keepdims=True) == 2)
        return is_split, is_counted & ~(is_half & clades.holds_first_taxon[:, :-1])

    def _sides_of(self, clades: Clades) -> tuple[np.ndarray, np.ndarray]:
        """For each branch, the key and size of its side."""
        keys, sizes = clades.keys, clades.sizes
        if not self.rooted:
            keys = np.where(clades.holds_first_taxon, keys ^ keys[..., -1:], keys)
            sizes = np.where(clades.holds_first_taxon, sizes[:, -1:] - sizes, sizes)
        return keys[..., :-1], sizes[:, :-1]


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position of one column of each kind, and the number of each column's kind."""
    order = np.argsort(keys[0])
    low_differs, high_differs = (np.diff(word[order]) != 0 for word in keys)
    if (high_differs & ~low_differs).any():  # Rare, and sorting by both words is much slower.
        order = np.lexsort(keys[::-1])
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
    return _frequencies(Splits(trees), min_frequency)


def clade_frequencies(
    trees: Tree | Iterable[Tree], min_frequency: float = 0.0
) -> dict[frozenset[str], float]:
    """As `split_frequencies`, for the clades of rooted trees."""
    return _frequencies(Splits(trees, rooted=True), min_frequency)


def _frequencies(splits: Splits, least: float) -> dict[frozenset[str], float]:
    if not 0 <= least <= 1:
        raise ValueError(f"min_frequency must be from 0 to 1, found {least}.")
    kept = splits.ranked(splits.frequencies >= least)
    return dict(zip(splits.names(kept), splits.frequencies[kept].tolist(), strict=True))
