"""How splits differ between two posteriors, among the taxa that both have."""

from typing import Any

import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import find_taxa
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.trees.splits import Splits
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree, stack_trees


def changed_splits(before: Draws, after: Draws, min_change: float = 0.1) -> Any:
    """A pandas table of the splits whose probability has moved so much, the furthest first.

    Only the taxa that both have count. Each row has the `taxa` on the smaller side or, if both sets
    of trees are dated, in the clade; its probability `before` and `after`; and the `change`.

    >>> from numpyro_phylo import parse_newick
    >>> old, new = map(parse_newick, ["((a,b),c,(d,e));", "((a,(b,x)),d,(c,e));"])
    >>> changed_splits(old, new)[["taxa", "change"]].values.tolist()
    [[('d', 'e'), -1.0], [('c', 'e'), 1.0]]
    """
    import pandas as pd

    if not 0 <= min_change <= 1:
        raise ValueError(f"min_change must be from 0 to 1, found {min_change}.")
    old, new = (stack_trees(Posterior.of(each).trees) for each in (before, after))
    known = set(new.taxa)
    if len(shared := [name for name in old.taxa if name in known]) < 3:
        raise InputError(f"The two sets of trees have only {len(shared)} taxa in common.")
    rooted = isinstance(old, TimeTree) and isinstance(new, TimeTree)
    splits = Splits([_among(old, shared), _among(new, shared)], rooted)
    was = splits.counts_in(slice(len(old))) / len(old)
    now = splits.counts_in(slice(len(old), None)) / len(new)
    (moved,) = np.nonzero((abs(now - was) >= min_change) & ~splits.is_trivial)
    moved = moved[np.lexsort((now[moved], -abs(now - was)[moved]))]
    sides = [
        side if rooted or 2 * len(side) <= len(shared) else set(shared) - side
        for side in splits.names(moved)
    ]
    table = {"taxa": [tuple(sorted(x)) for x in sides], "before": was[moved], "after": now[moved]}
    return pd.DataFrame(table | {"change": (now - was)[moved]})


def _among(trees: Tree, taxa: list[str]) -> Tree:
    """The other tips become inner nodes with nothing below, whose branches make no split."""
    kept = find_taxa(taxa, trees.taxa, trees.source)
    order = np.r_[kept, np.setdiff1d(np.arange(trees.num_nodes), kept)]
    return Tree(trees.parent[:, order], np.zeros((len(trees), trees.num_branches)), taxa)
