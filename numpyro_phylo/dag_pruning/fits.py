"""Fitting the edges of a given DAG, by generalized or top pruning."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from numpyro_phylo.dag_pruning.graph import Graph
from numpyro_phylo.dag_pruning.inputs import Problem, check_dag
from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.evolution.site_rates import SiteRates
from numpyro_phylo.evolution.substitution import SubstitutionModel
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.subsplits.edges import Key, keys_of_tree
from numpyro_phylo.subsplits.rooting import rooted_parents
from numpyro_phylo.trees.tree import Tree, stack_trees

# A fit has converged once no length moves by this many standard errors in a sweep.
_TOLERANCE, _MOST_SWEEPS = 0.01, 100
# After so many, top pruning keeps its choices, some of which could otherwise take turns for ever.
_SWEEPS_TO_CHOOSE = 10


@dataclass(frozen=True, repr=False, eq=False)
class DAGFit:
    """A DAG with fitted probabilities. Each array has an entry for each of its `edges()`.

    Those are the edges of the DAG that was given, unless that summed over rootings.
    """

    dag: SubsplitDAG
    branch_lengths: np.ndarray
    edge_log_likelihoods: np.ndarray

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.dag.taxa)} taxa, {self.dag.num_edges} edges)"

    def with_lengths(self, trees: Tree | Iterable[Tree]) -> Tree:
        """Trees of the DAG, such as its draws, with the fitted length on each branch."""
        trees = trees if isinstance(trees, Tree) else stack_trees(trees)
        trees = trees.with_taxa(self.dag.taxa, "the DAG")
        given = rooted_parents(trees, keep_root=self.dag.rooted)
        size = given.shape[1] - (not self.dag.rooted)
        parents, lengths = np.empty((len(given), size), np.int32), np.empty((len(given), size - 1))
        for i, parent in enumerate(given.tolist()):
            keys = keys_of_tree(parent, self.dag.rooted)
            if not all(key in self._numbers for key in keys):
                raise InputError(f"Tree {i + 1} of {trees.source} is not in the fitted DAG.")
            parents[i], lengths[i] = self._arrays([self._numbers[key] for key in keys])
        parents, lengths = (x.reshape(*trees.batch_shape, x.shape[1]) for x in (parents, lengths))
        return Tree(parents, lengths, self.dag.taxa)

    @cached_property
    def _numbers(self) -> dict[Key, int]:
        return {key: edge for edge, key in enumerate(self.dag.support.edges.keys)}

    def _arrays(self, edges: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The parents and lengths of the tree that these make, numbered as the sampler's are."""
        keys, everything = self.dag.support.edges.keys, (1 << len(self.dag.taxa)) - 1
        branches = {keys[edge][0]: edge for edge in edges}
        above = {clade: clade + keys[edge][1] for clade, edge in branches.items()}
        top = everything if self.dag.rooted else everything - 1
        if not self.dag.rooted:  # The branch above all the others is that of the first taxon.
            branches[1], above[1] = branches.pop(top), top
        clades = sorted(branches, key=lambda clade: (clade.bit_count(), clade & -clade))
        node = {clade: i for i, clade in enumerate([*clades, top])}
        parent = np.array([*(node[above[clade]] for clade in clades), -1], np.int32)
        return parent, self.branch_lengths[[branches[clade] for clade in clades]]


@dataclass(frozen=True, repr=False, eq=False)
class TopTrees(DAGFit):
    """An edge's log likelihood is that of its top tree."""

    #: Shape (edges, 4): the parent, sister and two child edges that each chooses, or -1.
    choices: np.ndarray

    def tree(self, edge: int | None = None) -> Tree:
        """The best known tree through an edge or, by default, through any."""
        edge = int(self.edge_log_likelihoods.argmax()) if edge is None else edge
        edges, pending = [], self.choices[edge, 2:].tolist()
        edge = range(len(self.choices))[edge]
        while edge >= 0:
            edges.append(edge)
            edge, sister = self.choices[edge, :2]
            pending.append(sister)
        while pending:
            if (edge := pending.pop()) >= 0:
                edges.append(edge)
                pending += self.choices[edge, 2:].tolist()
        return Tree(*self._arrays(edges), self.dag.taxa)


def generalized_pruning(
    dag: SubsplitDAG,
    alignment: Alignment,
    substitution: SubstitutionModel,
    site_rates: SiteRates | None = None,
) -> DAGFit:
    """Fit each edge's length to the composite likelihood of the trees that have it.

    The DAG's trees count equally, and each site may lie on another. An edge's probability is then
    weighted by its likelihood. These are not posterior probabilities: see `CompositeCTMC`.
    """
    scorer, fitted, edges = _fit(dag, alignment, substitution, site_rates, is_top=False)
    return DAGFit(fitted, scorer.edges.lengths[edges], scorer.edges.scores[edges])


def top_pruning(
    dag: SubsplitDAG,
    alignment: Alignment,
    substitution: SubstitutionModel,
    site_rates: SiteRates | None = None,
) -> TopTrees:
    """Find a good tree through each edge, and fit the edge's length to that tree.

    Each edge chooses its four neighbours greedily, so its tree need not be the very best. Its
    probability is in proportion to that tree's likelihood.
    """
    scorer, fitted, edges = _fit(dag, alignment, substitution, site_rates, is_top=True)
    numbers = np.full(len(scorer.edges.lengths) + 1, -1)
    numbers[edges] = np.arange(len(edges))
    choices = numbers[scorer.slots.chosen[scorer.edges.wiring[edges, :4]]]
    return TopTrees(fitted, scorer.edges.lengths[edges], scorer.edges.scores[edges], choices)


def _fit(
    dag: SubsplitDAG, alignment: Any, substitution: Any, site_rates: Any, is_top: bool
) -> tuple[Any, SubsplitDAG, list[int]]:
    """The scorer, the fitted DAG, and where each of its edges is in the scorer."""
    from numpyro_phylo.dag_pruning.scorer import Scorer  # Loads Numba.

    check_dag(dag)
    problem, graph = Problem.of(alignment, substitution, site_rates, dag), Graph.of(dag)
    scorer = Scorer(graph, problem, is_top, len(graph.sides))
    if not any(scorer.sweep(i < _SWEEPS_TO_CHOOSE) < _TOLERANCE for i in range(_MOST_SWEEPS)):
        warnings.warn(f"Some lengths were still moving after {_MOST_SWEEPS} sweeps.", stacklevel=3)
    scorer.settle()
    fitted = graph.to_dag(scorer.edges.scores + scorer.log_counts())
    places = {graph.key(edge): i for i, edge in enumerate(graph.edges)}
    return scorer, fitted, [places[key] for key in fitted.support.edges.keys]
