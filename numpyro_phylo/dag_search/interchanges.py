"""Growing a DAG by nearest-neighbour interchanges (Jennings-Shaffer et al. 2025)."""

import heapq
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from numpyro_phylo.dag_pruning.graph import Graph, Subsplit, subsplit
from numpyro_phylo.dag_pruning.inputs import Problem
from numpyro_phylo.dag_pruning.scorer import Scorer, most_nodes
from numpyro_phylo.dag_pruning.wiring import ABOVE, LEFT, RIGHT, SISTER
from numpyro_phylo.subsplits.dag import SubsplitDAG

# A round adds at most this share of the subsplits so far.
_SHARE_IN_A_ROUND = 0.05
# Old scores go stale. All are renewed after so much growth, or so great a gain in the best.
_GROWTH_TO_RENEW, _GAIN_TO_RENEW = 1.5, 1.0
# A renewal that lets in less than this share of new edges is the last.
_LEAST_GROWTH = 1.01
# Scores on lower peaks are too low, so the result keeps those within this many times the depth.
_KEPT_DEPTHS = 2
_MOST_SWEEPS, _TOLERANCE = 3, 0.5
# The four messages around the new edge, if the sister changes places with the left or the right.
_SWAPS = np.array([[ABOVE, LEFT, SISTER, RIGHT], [ABOVE, RIGHT, SISTER, LEFT]])


class Neighbour(NamedTuple):
    """A pair of subsplits that the DAG lacks. The least comes first."""

    minus_score: float
    upper: Subsplit
    lower: Subsplit
    length: float


class InterchangeSearch:
    """:param depth: how far below the best a neighbour's score may be."""

    def __init__(
        self, graph: Graph, problem: Problem, is_top: bool, depth: float, max_edges: int
    ) -> None:
        self.graph = graph
        size = len(graph.sides)
        self._max_nodes = min(most_nodes(problem, at_least=size), size + max_edges + 2)
        self._scorer = Scorer(self.graph, problem, is_top, self._max_nodes)
        self._is_top, self._depth, self._max_edges = is_top, depth, max_edges
        self._earlier = np.zeros(0)  # The scores under top pruning's first choices.
        self._queue: list[Neighbour] = []
        self._lengths: dict[int, float] = {}  # A first guess for the edges above each clade.
        self.best = -np.inf

    @property
    def is_full(self) -> bool:
        has_room = len(self.graph.sides) + 2 <= self._max_nodes
        return len(self.graph.edges) >= self._max_edges or not has_room

    def rounds(self) -> Iterator[None]:
        """Until no neighbour is good enough, or the DAG is full."""
        yield from self._grow()
        if self._is_top:
            self._earlier = self._final_scores()
            self._scorer.reconsider()
            yield from self._grow()

    def dag(self) -> SubsplitDAG:
        """Without the subsplits whose scores are hopeless, such as scouts bring."""
        graph, scores, count = self.graph, self._final_scores(), len(self._earlier)
        scores[:count] = np.maximum(scores[:count], self._earlier)
        of_edges = scores + self._scorer.log_counts()
        logits = dict(zip(map(graph.key, graph.edges), of_edges, strict=True))
        good = scores > scores.max() - _KEPT_DEPTHS * self._depth
        pairs = {graph.sides[child] for _, _, child in compress(graph.edges, good)}
        kept = Graph.spanning(graph.taxa, dict.fromkeys(pairs & graph.nodes.keys(), 1.0))
        kept = kept if kept.edges else graph
        return kept.to_dag(np.array([logits[kept.key(edge)] for edge in kept.edges]))

    def _grow(self) -> Iterator[None]:
        while not self.is_full:
            self._renew()
            size, best = len(self.graph.edges), self.best
            while self._add_best():
                yield
                has_grown = len(self.graph.edges) > _GROWTH_TO_RENEW * size
                if has_grown or self.best > best + _GAIN_TO_RENEW:
                    break
            else:
                if len(self.graph.edges) < _LEAST_GROWTH * size:
                    return

    def _final_scores(self) -> np.ndarray:
        self._scorer.sweep()
        self._scorer.settle()
        return self._scorer.edges.scores.copy()

    def _renew(self) -> None:
        for _ in range(_MOST_SWEEPS):
            if self._scorer.sweep() < _TOLERANCE:
                break
        graph, (_, _, lengths, scores) = self.graph, self._scorer.edges
        self.best, self._queue = scores.max(), []
        for edge in scores.argsort().tolist():
            self._lengths[sum(graph.sides[graph.edges[edge][2]])] = lengths[edge]
        self._list_neighbours(0)

    def _add_best(self) -> bool:
        graph, queue = self.graph, self._queue
        first, enough = len(graph.edges), len(graph.sides) + _SHARE_IN_A_ROUND * len(graph.nodes)
        while queue and len(graph.sides) < enough and not self.is_full:
            _, upper, lower, length = heapq.heappop(queue)
            self._lengths.setdefault(sum(lower), length)
            graph.add(upper)
            graph.add(lower)
        if len(graph.edges) == first:
            return False
        clades = (sum(graph.sides[child]) for _, _, child in graph.edges[first:])
        self._scorer.absorb(np.array([self._lengths[clade] for clade in clades]))
        self.best = max(self.best, self._scorer.edges.scores[first:].max())
        self._list_neighbours(first)
        return True

    def _list_neighbours(self, first: int) -> None:
        """Score those of the edges from this one on, and queue the good ones."""
        graph, sources, swaps, pairs = self.graph, [], [], []
        for edge, (parent, side, child) in enumerate(graph.edges[first:], first):
            # Neither a taxon's branch nor the first taxon's has neighbours.
            if child < len(graph.taxa) or parent < 0 or graph.sides[parent][0] == 1:
                continue
            sister, parts = graph.sides[parent][1 - side], graph.sides[child]
            for swap in range(2):
                stays = parts[1 - swap]
                upper, lower = subsplit(parts[swap], sister + stays), subsplit(sister, stays)
                if upper not in graph.nodes or lower not in graph.nodes:
                    sources.append(edge)
                    swaps.append(swap)
                    pairs.append((upper, lower))
        edges = self._scorer.edges
        wiring = edges.wiring[np.array(sources, int)[:, None], _SWAPS[swaps]]
        tried = self._scorer.try_edges(wiring, edges.lengths[sources])
        for i in np.flatnonzero(tried.scores > self.best - self._depth):
            heapq.heappush(self._queue, Neighbour(-tried.scores[i], *pairs[i], tried.lengths[i]))
