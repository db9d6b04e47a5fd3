"""A subsplit DAG that can grow. Clades are integers, with one bit for each taxon."""

from collections import defaultdict

import numpy as np

from numpyro_phylo.subsplits.dag import SubsplitDAG, Support
from numpyro_phylo.subsplits.edges import SOURCE, Key, node_sides
from numpyro_phylo.subsplits.summaries import choice_probabilities
from numpyro_phylo.subsplits.tables import Contexts, Tables

Subsplit = tuple[int, int]


def subsplit(one: int, other: int) -> Subsplit:
    return (one, other) if one < other else (other, one)


class Graph:
    """Nodes are the taxa and then the subsplits. An unrooted tree hangs from the first taxon."""

    def __init__(self, taxa: tuple[str, ...], rooted: bool) -> None:
        self.taxa, self.rooted = taxa, rooted
        self.sides: list[Subsplit] = [(1 << taxon, 0) for taxon in range(len(taxa))]
        self.sizes = [1] * len(taxa)
        self.nodes: dict[Subsplit, int] = {}
        #: Parent, side and child.
        self.edges: list[tuple[int, int, int]] = []
        #: How often each subsplit was seen, where that is known.
        self.weights: dict[Subsplit, float] = {}
        self._everything = (1 << len(taxa)) - 1
        self._children = defaultdict(list, {x: [node] for node, (x, _) in enumerate(self.sides)})
        self._parents = defaultdict(list, {self._everything: [(SOURCE, 0)]})

    @classmethod
    def of(cls, dag: SubsplitDAG) -> Graph:
        """With the DAG's own edges."""
        graph, sides = cls(dag.taxa, dag.rooted), node_sides(dag.support.tables).tolist()
        reached = {SOURCE: SOURCE} | {taxon: taxon for taxon in range(len(dag.taxa))}
        for parent, side, child in np.stack(dag.support.edges[:3], axis=1)[::-1].tolist():
            is_other_rooting = parent == SOURCE and not dag.rooted and sides[child][0] != 1
            if parent not in reached or is_other_rooting:
                continue
            if child not in reached:
                reached[child] = graph._add_alone(subsplit(*sides[child]))
            side ^= parent != SOURCE and sides[parent][0] > sides[parent][1]
            graph.edges.append((reached[parent], side, reached[child]))
        tables, num_taxa = dag.support.tables, len(dag.taxa)
        made = np.bincount(tables.subsplit, choice_probabilities(tables, np.asarray(dag.log_probs)))
        nodes = (node for node in reached if node >= num_taxa)
        graph.weights = {subsplit(*sides[node]): made[node - num_taxa] for node in nodes}
        return graph

    @classmethod
    def spanning(cls, taxa: tuple[str, ...], weights: dict[Subsplit, float]) -> Graph:
        """Of all the unrooted trees that these subsplits can make."""
        graph, divisions = cls(taxa, rooted=False), defaultdict(list)
        for pair in sorted(weights, key=lambda pair: (sum(pair), pair)):  # Parts come first.
            if all(clade in divisions or clade.bit_count() == 1 for clade in pair):
                divisions[sum(pair)].append(pair)
        graph.weights, pending = weights, [graph._everything]
        while pending:
            for pair in divisions.pop(pending.pop(), ()):
                graph.add(pair)
                pending += pair
        return graph

    def add(self, pair: Subsplit) -> int:
        """A subsplit, with edges to every parent and child that fits it."""
        if pair in self.nodes:
            return self.nodes[pair]
        node = self._add_alone(pair)
        self.edges += [(parent, side, node) for parent, side in self._parents[sum(pair)]]
        for side, clade in enumerate(pair):
            self.edges += [(node, side, child) for child in self._children[clade]]
        return node

    def _add_alone(self, pair: Subsplit) -> int:
        node = self.nodes[pair] = len(self.sides)
        self.sides.append(pair)
        self.sizes.append(sum(pair).bit_count())
        self._children[sum(pair)].append(node)
        for side, clade in enumerate(pair):
            self._parents[clade].append((node, side))
        return node

    def has_length(self, parent: int, side: int) -> bool:
        return parent != SOURCE and (self.rooted or self.sides[parent][side] != 1)

    def key(self, edge: tuple[int, int, int]) -> Key:
        """An edge from the source has all the taxa for its clade, and no sister."""
        parent, side, child = edge
        sides = (self._everything, 0) if parent == SOURCE else self.sides[parent]
        return sides[side], sides[1 - side], min(self.sides[child])

    def to_dag(self, logits: np.ndarray) -> SubsplitDAG:
        """An edge's probability is the softmax of these among the edges from its side."""
        num_taxa, pairs = len(self.taxa), self.sides[len(self.taxa) :]
        clades = sorted({*map(sum, self.sides)}, key=lambda clade: (clade.bit_count(), clade))
        number = {clade: i for i, clade in enumerate(clades)}
        sides = np.array([[number[one], number[other]] for one, other in pairs], np.int32)
        subsplits, sizes = np.sort(sides, axis=1), np.array([x.bit_count() for x in clades])
        contexts = Contexts.of_sides(subsplits, len(clades), num_taxa)

        edges = np.array(self.edges)
        is_choice = edges[:, 2] >= num_taxa
        (parent, side, child), logits = edges[is_choice].T, logits[is_choice]
        upper = np.maximum(parent - num_taxa, 0)
        context = contexts.below[upper, side ^ (sides[upper, 0] > sides[upper, 1])]
        context[parent == SOURCE] = len(contexts.clade) - 1
        order = np.lexsort((child, context))
        context, chosen, logits = context[order], child[order] - num_taxa, logits[order]
        tables = Tables(sizes, subsplits, contexts, context, chosen.astype(np.int32))
        totals = np.logaddexp.reduceat(logits, tables.starts()[num_taxa:-1])
        support = Support(self.taxa, tables, self.rooted, all_rootings=False)
        return SubsplitDAG(support, logits - totals[context - num_taxa])
