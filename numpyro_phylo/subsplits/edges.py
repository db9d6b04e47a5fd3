"""The edges of a subsplit DAG, each from a side of a subsplit to a subsplit or a taxon.

*Nodes* are the taxa and then the subsplits. As an integer, a clade has one bit for each taxon.
"""

from typing import NamedTuple

import numpy as np

from numpyro_phylo.subsplits.tables import Tables

#: The parent of the root subsplits.
SOURCE = -1
MAX_EDGES = 5_000_000

#: An edge's clade, its sister, and the lower of the two parts below it, or 0 above a taxon.
Key = tuple[int, int, int]


class Edge(NamedTuple):
    """A branch, known by the clades around it."""

    clade: frozenset[str]
    sister: frozenset[str]
    parts: frozenset[frozenset[str]]  # How the clade is divided. A taxon has none.


class Edges(NamedTuple):
    """In order of the size of the parent's clade. Those from one side are adjacent."""

    parent: np.ndarray
    side: np.ndarray
    child: np.ndarray
    choice: np.ndarray  # -1 above a taxon.
    #: The edges with lengths, in order of key, so that DAGs with the same edges agree on it. At an
    #: unrooted tree's root, the second side has the whole branch.
    measured: np.ndarray
    keys: list[Key]

    @classmethod
    def of(cls, tables: Tables, rooted: bool) -> Edges:
        num_taxa, starts = tables.num_taxa, tables.starts()
        order = np.argsort(tables.sizes[tables.subsplits].sum(axis=1), kind="stable")
        contexts = np.append(tables.contexts.below[order], len(starts) - 2)
        counts = np.maximum(np.diff(starts), 1)[contexts]
        if counts.sum() > MAX_EDGES:
            raise ValueError(
                f"This DAG has {counts.sum():,} edges, and the limit is {MAX_EDGES:,}. Build it "
                'from fewer trees, or with estimator="ccd2".'
            )
        row = np.repeat(np.arange(len(contexts)), counts)
        context, side = contexts[row], row % 2
        choice = starts[context] + np.arange(len(row)) - (counts.cumsum() - counts)[row]
        choice[context < num_taxa] = -1
        parent = np.append(num_taxa + order, SOURCE)[row // 2]
        child = np.where(choice < 0, context, num_taxa + tables.subsplit[choice])
        is_half = np.isin(parent, child[parent == SOURCE]) & (side == 0) & (not rooted)
        (edges,), sides = np.nonzero((parent != SOURCE) & ~is_half), node_sides(tables)
        upper, own = parent[edges], side[edges]
        columns = sides[upper, own], sides[upper, 1 - own], sides.min(axis=1)[child[edges]]
        keys = list(zip(*columns, strict=True))
        ranks = sorted(range(len(keys)), key=keys.__getitem__)
        return cls(parent, side, child, choice, edges[ranks], [keys[i] for i in ranks])


def node_sides(tables: Tables) -> np.ndarray:
    """Shape (nodes, 2): clades as integers. A taxon's second side is empty."""
    taxa = np.array([1 << taxon for taxon in range(tables.num_taxa)], object)
    return np.vstack(
        [np.stack([taxa, 0 * taxa], axis=1), tables.over_clades(taxa)[tables.subsplits]]
    )


def named(keys: list[Key], taxa: tuple[str, ...]) -> list[Edge]:
    clades = {each for clade, sister, part in keys for each in (clade, sister, part, clade - part)}
    names = {x: frozenset(name for i, name in enumerate(taxa) if x >> i & 1) for x in clades}
    return [
        Edge(names[x], names[sister], frozenset([names[part], names[x - part]] if part else []))
        for x, sister, part in keys
    ]


def keys_of_tree(parent: list[int], rooted: bool) -> list[Key]:
    """Those of a tree's branches, from its array as `rooted_parents` gives it."""
    num_taxa = len(parent) // 2 + 1
    clades, parts = [1 << taxon for taxon in range(num_taxa)] + [0] * (num_taxa - 1), {}
    for node in range(num_taxa):
        while (above := parent[node]) >= 0:
            waiting, clades[above] = clades[above], clades[above] + clades[node]
            if not waiting:
                break
            parts[above], node = min(waiting, clades[node]), above
    nodes = range(0 if rooted else 1, len(parent) - 1)
    return [(clades[x], clades[parent[x]] - clades[x], parts.get(x, 0)) for x in nodes]
