"""The majority-rule consensus tree (Margush and McMorris 1981)."""

from collections.abc import Iterable

import numpy as np

from numpyro_phylo.trees.splits import Splits
from numpyro_phylo.trees.tree import Tree

_SUPPORT_DECIMALS = 4


def consensus(trees: Tree | Iterable[Tree], threshold: float = 0.5) -> Tree:
    """The unrooted tree of the splits that most of the trees have, hung beside the first taxon.

    A branch's length is its mean over the trees that have it. Its frequency is the annotation
    "label" of the node below it, which is where tree viewers look for support.

    :param trees: a tree, a batch of any shape, or a sequence of trees on the same taxa.
    :param threshold: the least frequency of a split, from 0.5 to 1 (the strict consensus). A split
        in exactly half of the trees is always left out, since two of those may conflict.

    >>> from numpyro_phylo import parse_newick
    >>> texts = ["(a:1,b:1,(c:1,d:1):2);", "(a:1,b:1,(c:1,d:1):3);", "(a:4,c:1,(b:1,d:1):9);"]
    >>> consensus(map(parse_newick, texts)).to_newick()
    '(a:2.0,b:1.0,(c:1.0,d:1.0)0.6667:2.5);'
    """
    if not 0.5 <= threshold <= 1:
        raise ValueError(
            f"threshold must be from 0.5 to 1, found {threshold}. Rarer splits may conflict, so "
            "use split_frequencies to see them."
        )
    splits = Splits(trees)
    taxa, frequencies, lengths = splits.trees.taxa, splits.frequencies, splits.mean_lengths()
    if len(taxa) == 2:
        return Tree(np.array([1, -1], dtype=np.int32), lengths, taxa, source="the consensus")

    (tips,) = np.nonzero(splits.is_trivial)
    tips = tips[np.argsort([side[0] if len(side) == 1 else 0 for side in splits.sides(tips)])]
    (inner,) = np.nonzero(~splits.is_trivial & (frequencies > 0.5) & (frequencies >= threshold))
    inner = inner[np.argsort(splits.sizes[inner], kind="stable")]

    parent = np.full(len(taxa) + len(inner) + 1, -1, dtype=np.int32)
    largest_clade = np.arange(len(taxa))
    for node, side in enumerate([*splits.sides(inner), np.arange(len(taxa))], start=len(taxa)):
        parent[largest_clade[side]] = node
        largest_clade[side] = node
    support = np.full(len(parent), None)
    support[len(taxa) : -1] = frequencies[inner].round(_SUPPORT_DECIMALS)
    return Tree(parent, lengths[[*tips, *inner]], taxa, {"label": support}, "the consensus")
