"""Summary trees, with support, lengths, ages and traits by clade."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args

import numpy as np

from numpyro_phylo.diagnostics.consensus import (
    Method,
    Topology,
    consensus_topology,
    summary_topology,
)
from numpyro_phylo.diagnostics.node_statistics import Annotations, Matches
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.trees.clades import Clades
from numpyro_phylo.trees.splits import Splits
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree, stack_trees

Heights = Literal["common_ancestor", "median", "mean"]

_SUPPORT_DECIMALS = 4
# A log's own records of whole trees, and what is worked out again here.
_NOT_TRAITS = {
    "label",
    "posterior",
    "lnP",
    "joint",
    "weight",
    "clockrate",
    "index",
    "height",
    "length",
}


def consensus(trees: Draws, threshold: float = 0.5, *, rooted: bool | None = None) -> Tree:
    """The tree of the splits that most of the trees have, with no annotation but their support.

    A branch's frequency is the annotation "label" of the node below it, which is where tree viewers
    look for support. Lengths and heights are as in `summary_tree`.

    :param trees: a tree, a batch of any shape, a sequence of trees on the same taxa, or a run.
    :param threshold: the least frequency of a split, up to 1 for the strict consensus. At 0.5, a
        split in exactly half of the trees is left out, since two of those may conflict. Below that,
        splits are added in order of frequency unless they conflict.
    :param rooted: whether roots count. By default they do for dated trees.

    >>> from numpyro_phylo import parse_newick
    >>> texts = ["(a:1,b:1,(c:1,d:1):2);", "(a:1,b:1,(c:1,d:1):3);", "(a:4,c:1,(b:1,d:1):9);"]
    >>> consensus(map(parse_newick, texts)).to_newick()
    '(a:2.0,b:1.0,(c:1.0,d:1.0)0.6667:2.5);'
    """
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be from 0 to 1, found {threshold}.")
    trees = stack_trees(trees) if isinstance(trees, list | tuple | Iterator) else trees
    splits = Posterior.of(trees).splits(rooted=rooted)
    summary = _Summary(splits, consensus_topology(splits, threshold))
    return summary.tree("common_ancestor", {})


def summary_tree(
    draws: Draws,
    method: Method | None = None,
    *,
    heights: Heights = "common_ancestor",
    traits: Mapping[str, Any] | None = None,
    rooted: bool | None = None,
) -> Tree:
    """One tree for a posterior, annotated with what the draws say of each clade.

    A branch's length is its mean over the trees that have it. Annotations of the trees and the
    rates of a model's clocks are summarised too.

    :param draws: a run or its trees, as `Posterior.of` takes them.
    :param method: "majority" or "greedy" consensus, "mcc" for the draw of maximum clade
        credibility, or "ccd0" for the most credible tree that the draws' clades can form. By
        default the first for unrooted trees and "mcc" for rooted ones.
    :param heights: for dated trees, the mean over all draws of the height of a clade's
        "common_ancestor", or its "median" or "mean" over those that have the clade. Only the first
        never puts a node above its parent.
    :param traits: further arrays with a value for each node or branch of each draw. Floats are
        quantities, and anything else is a state.
    :param rooted: whether roots count. By default they do for dated trees, and for others that
        have roots and traits, since a trait belongs to an ancestor.
    """
    for name, value, options in ("method", method or "mcc", Method), ("heights", heights, Heights):
        if value not in get_args(options):
            raise ValueError(f"{name} must be in {get_args(options)}, found {value!r}.")
    posterior = Posterior.of(draws)
    if rooted is None and (traits or posterior.trees.annotations.keys() - _NOT_TRAITS):
        rooted = posterior.trees.has_root or None
    splits = posterior.splits(rooted=rooted)
    topology = summary_topology(splits, method or usual_method(splits))
    summary = _Summary(splits, topology)
    found = {key: x for key, x in splits.trees.annotations.items() if key not in _NOT_TRAITS}
    for key, values in (_clock_rates(posterior) | dict(traits or {})).items():
        found[key] = _by_node(key, np.asarray(values), posterior.trees)
    annotations: Annotations = {}
    for key, values in found.items():
        annotations |= summary.matches.annotations(key, values)
    return summary.tree(heights, summary.statistics() | annotations)


def usual_method(splits: Splits) -> Method:
    return "mcc" if splits.rooted else "majority"


class _Summary:
    def __init__(self, splits: Splits, topology: Topology) -> None:
        self._splits, self._topology, self._trees = splits, topology, splits.trees
        root = self._trees.num_branches if splits.rooted else -1
        nodes = np.pad(splits.branches(topology.splits), ((0, 0), (0, 1)), constant_values=root)
        self._lengths = Matches(nodes).spread(splits.lengths())
        # The half of a root's branch that counts need not be the tip's.
        nodes[:, : len(self._trees.taxa)] = np.arange(len(self._trees.taxa))
        self.matches = Matches(nodes)
        self._heights = None
        if splits.rooted and isinstance(self._trees, TimeTree):
            self._heights = self.matches.spread(self._trees.heights)

    def tree(self, heights: Heights, annotations: Annotations) -> Tree:
        parent, trees, source = self._topology.parent, self._trees, "the summary tree"
        annotations = {"label": self._support(_SUPPORT_DECIMALS)} | annotations
        if self._heights is None or not isinstance(trees, TimeTree):
            return Tree(parent, self._lengths.mean[:-1], trees.taxa, annotations, source)
        if heights == "common_ancestor":
            times = self._common_ancestor_heights(trees)
        else:
            times = getattr(self._heights, heights)
        return TimeTree(parent, times, trees.taxa, trees.present, annotations, source)

    def statistics(self) -> Annotations:
        found = {"posterior": self._support(17)} | self._lengths.annotations("length")
        if self._splits.rooted:
            found["posterior"][-1] = 1.0
        if self._heights is not None:
            found |= self._heights.annotations("height")
            if present := getattr(self._trees, "present", 0.0):
                found |= self._heights.before(present).annotations("date")
        return found

    def _support(self, decimals: int) -> np.ndarray:
        num_taxa, support = len(self._trees.taxa), np.full(len(self._topology.parent), None)
        frequencies = self._splits.frequencies[self._topology.splits[num_taxa:]]
        support[num_taxa:-1] = [round(each, decimals) for each in frequencies.tolist()]
        return support

    def _common_ancestor_heights(self, trees: TimeTree) -> np.ndarray:
        """Heled and Bouckaert (2013). Put the summary's tips in a row: the ancestor of a clade is
        then the oldest among those of its pairs of neighbours."""
        parent, num_taxa = self._topology.parent, len(trees.taxa)
        own = Clades.of(parent[None], num_taxa)
        row = np.argsort(own.starts[0, :num_taxa])
        (forks,) = own.common_ancestors(row[:-1], row[1:])
        totals = np.zeros(len(parent))
        for rows in self._splits.chunks():
            ancestors = Clades.of(trees.parent[rows], num_taxa).common_ancestors(row[:-1], row[1:])
            heights = np.full((len(parent), len(ancestors)), -np.inf)
            heights[:num_taxa] = trees.heights[rows, :num_taxa].T
            pairs = np.take_along_axis(trees.heights[rows], ancestors, axis=1).T
            inner = zip(heights[num_taxa:-1], parent[num_taxa:-1], strict=True)
            for below, node in (*zip(pairs, forks, strict=True), *inner):
                np.maximum(heights[node], below, out=heights[node])
            totals += heights.sum(axis=1)
        return totals / len(trees)


def _clock_rates(posterior: Posterior) -> dict[str, Any]:
    """The sites that `relaxed_clock` and its kin add."""
    shape = *posterior.shape, posterior.trees.num_branches
    names = [name for name in posterior.samples if f"{name}_deviations" in posterior.samples]
    return {name: posterior[name] for name in names if np.shape(posterior[name]) == shape}


def _by_node(key: str, values: np.ndarray, trees: Tree) -> np.ndarray:
    """With one axis for the draws, and then one for the nodes."""
    size, sizes = int(np.prod(trees.batch_shape)), (trees.num_branches, trees.num_nodes)
    if values.shape[:2] == trees.batch_shape and values.ndim > 2:
        values = values.reshape(size, *values.shape[2:])
    if values.ndim < 2 or len(values) != size or values.shape[1] not in sizes:
        raise ValueError(
            f"The trait {key!r} has shape {values.shape}. Expected a value for each of {sizes[0]} "
            f"branches or {sizes[1]} nodes, in each of {size} draws."
        )
    return values
