"""One topology to stand for many: by consensus, clade credibility or CCD0."""

from typing import Literal, NamedTuple

import numpy as np

from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.trees.splits import Splits

Method = Literal["majority", "greedy", "mcc", "ccd0"]

_SIDES_AT_ONCE, _COMPARED_AT_ONCE = 200_000, 500


class Topology(NamedTuple):
    """Children are numbered before their parents."""

    parent: np.ndarray
    splits: np.ndarray  # The number of the split that each branch makes.

    @classmethod
    def of(cls, splits: Splits, chosen: np.ndarray) -> Topology:
        """The tree of some compatible splits, and all the trivial ones."""
        num_taxa = len(splits.trees.taxa)
        if num_taxa == 2 and not splits.rooted:
            return cls(np.array([1, -1], np.int32), np.zeros(1, int))
        inner = np.unique(chosen[chosen >= 0])
        inner = inner[~splits.is_trivial[inner]]
        inner = inner[np.argsort(splits.sizes[inner], kind="stable")]
        parent = np.full(num_taxa + len(inner) + 1, -1, dtype=np.int32)
        largest_clade = np.arange(num_taxa)
        for node, side in enumerate([*splits.sides(inner), np.arange(num_taxa)], start=num_taxa):
            parent[largest_clade[side]] = node
            largest_clade[side] = node
        return cls(parent, np.r_[splits.of_branch[0, :num_taxa], inner])


def summary_topology(splits: Splits, method: Method) -> Topology:
    if method == "mcc":
        return Topology.of(splits, splits.of_branch[most_credible_tree(splits)])
    if method == "ccd0":
        dag = SubsplitDAG.from_trees(splits.trees, estimator="ccd0", rooted=splits.rooted)
        return Topology.of(splits, splits.of_tree(dag.most_probable_tree()))
    return consensus_topology(splits, 0.5 if method == "majority" else 0.0)


def most_credible_tree(splits: Splits) -> int:
    """The draw whose splits have the highest product of frequencies."""
    logs = np.append(np.log(splits.frequencies), 0.0)
    scores = [logs[splits.of_trees(rows)].sum(axis=1) for rows in splits.chunks()]
    return int(np.concatenate(scores).argmax())


def consensus_topology(splits: Splits, threshold: float) -> Topology:
    """The majority rule (Margush and McMorris 1981), and under a half its greedy extension."""
    frequencies = splits.frequencies
    if threshold >= 0.5:
        return Topology.of(splits, splits.ranked((frequencies > 0.5) & (frequencies >= threshold)))
    return Topology.of(splits, _greedily(splits, splits.ranked(frequencies >= threshold)))


def _greedily(splits: Splits, candidates: np.ndarray) -> np.ndarray:
    """Take each split in turn, unless it conflicts with one already taken."""
    num_taxa = len(splits.trees.taxa)
    chosen: list[int] = []
    members = np.zeros((num_taxa - 3 + splits.rooted if len(candidates) else 0, num_taxa), "f4")
    for start in range(0, len(candidates), _COMPARED_AT_ONCE):
        if len(chosen) == len(members):
            break
        if (offset := start % _SIDES_AT_ONCE) == 0:
            sides = splits.sides(candidates[start : start + _SIDES_AT_ONCE])
        block = np.zeros((min(_COMPARED_AT_ONCE, len(sides) - offset), num_taxa), "f4")
        for row in range(len(block)):
            block[row, sides[offset + row]] = 1
        fits = _are_compatible(block, members[: len(chosen)])
        while fits.any():
            members[len(chosen)] = block[row := int(fits.argmax())]
            chosen.append(candidates[start + row])
            fits[row] = False
            fits[fits] = _are_compatible(block[fits], block[row, None])
    return np.array(chosen, int)


def _are_compatible(sides: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each side lies within, around or apart from every one of the others."""
    shared, smaller = sides @ others.T, np.minimum(sides.sum(axis=1)[:, None], others.sum(axis=1))
    return ((shared == 0) | (shared == smaller)).all(axis=1)
