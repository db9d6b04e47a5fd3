"""The lengths, scores and messages of a growing DAG, under generalized or top pruning."""

from typing import Any

import jax
import numpy as np

from numpyro_phylo.compiled.arrays import pad_to_multiple
from numpyro_phylo.compiled.direct import allocate, from_python
from numpyro_phylo.compiled.vectors import TILE
from numpyro_phylo.dag_pruning import passes
from numpyro_phylo.dag_pruning.edge_fit import Basis
from numpyro_phylo.dag_pruning.graph import Graph
from numpyro_phylo.dag_pruning.inputs import Problem
from numpyro_phylo.dag_pruning.messages import LANES, Memory, slot_bytes
from numpyro_phylo.dag_pruning.passes import CHOOSE, KEEP, MIX, EdgeState, Pass, SlotState
from numpyro_phylo.dag_pruning.wiring import (
    ABOVE,
    LEAFWARD,
    LEFT,
    RIGHT,
    ROOT,
    ROOTWARD,
    first_slot,
    wire,
)
from numpyro_phylo.evolution.spectrum import decompose
from numpyro_phylo.evolution.substitution import state_frequencies
from numpyro_phylo.pruning.by_site import Data
from numpyro_phylo.pruning.evolution import checked_categories

MAX_BYTES = 4 * 2**30
_FIRST_LENGTH = 0.1
_BOTH_WAYS = ROOTWARD, LEAFWARD


def most_nodes(problem: Problem, at_least: int) -> int:
    """How many have room for their messages."""
    each = 3 * slot_bytes(*_shape(problem))
    if at_least * each > MAX_BYTES:
        raise ValueError(
            f"The DAG's partial likelihoods would take {at_least * each / 2**30:.1f} GB, and the "
            f"limit is {MAX_BYTES >> 30}. Use fewer trees, taxa, sites or rate categories."
        )
    return int(MAX_BYTES // each)


def _shape(problem: Problem) -> tuple[int, int, int]:
    """Categories, tiles and columns."""
    categories, patterns = len(checked_categories(problem.site_rates)[0]), problem.patterns.codes
    return categories, -(-problem.substitution.num_states // TILE), -(-patterns.shape[1] // LANES)


class Scorer:
    """:param num_nodes: the most that the graph will have."""

    def __init__(self, graph: Graph, problem: Problem, is_top: bool, num_nodes: int) -> None:
        most_nodes(problem, at_least=len(graph.sides))
        self.graph = graph
        self._rule, self._held_rule = (CHOOSE, KEEP) if is_top else (MIX, MIX)
        num_slots, patterns = first_slot(num_nodes), problem.patterns
        data = Data.of(np.zeros(0), patterns._replace(codes=np.ascontiguousarray(patterns.codes)))
        data = data._replace(indicators=np.ascontiguousarray(data.indicators))
        self._basis, at_root = _basis(problem, data.weights)
        self._memory = jax.tree.map(allocate, Memory.of(num_slots, *_shape(problem)))
        self.slots = SlotState(np.zeros(num_slots), np.full(num_slots, -1))
        self.edges = EdgeState(np.zeros((0, 6), np.int32), np.zeros(0, bool), *np.zeros((2, 0)))
        self._orders: dict[int, np.ndarray] = {}
        from_python(passes.begin)(self._memory, data, at_root)
        self._extend(np.full(len(graph.edges), _FIRST_LENGTH))
        # The first choices are those of the trees that are known to be good.
        weights = np.array([graph.weights.get(pair, 1.0) for pair in graph.sides] + [1.0])
        self.edges.scores[:] = np.log(weights + 1e-300)[np.array(graph.edges)[:, ::2]].sum(axis=1)
        self._run(self._whole_orders(), self._rule, fits=False)
        for _ in range(2):
            self.sweep(may_choose=False)

    def absorb(self, lengths: np.ndarray) -> None:
        """Fit the graph's new edges from these lengths, and fill the new nodes' slots alone."""
        first_edge, oldest = len(self.edges.lengths), first_slot(self._num_nodes)
        wiring = self._extend(lengths)
        orders = {way: first_edge + self._order(wiring, way, oldest) for way in _BOTH_WAYS}
        self._run(orders, MIX, fits=False)  # Nothing can be scored before its slots are filled.
        for _ in range(2):
            self._run(orders, self._rule, fits=True)

    def reconsider(self) -> None:
        """Make top pruning's choices afresh, since those of a lower peak can lock each other in."""
        self._run(self._whole_orders(), MIX, fits=False)
        for _ in range(2):
            self._run(self._whole_orders(), MIX, fits=True)
        self.sweep()

    def sweep(self, may_choose: bool = True) -> float:
        """Fit every edge. Return the largest move of a length, in about its standard errors."""
        before = np.sqrt(self.edges.lengths)
        self._run(self._whole_orders(), self._rule if may_choose else self._held_rule, fits=True)
        moves, wiring = abs(np.sqrt(self.edges.lengths) - before), self.edges.wiring
        if self.graph.rooted:  # Only the sum of a root's two lengths matters, and each can drift.
            moves[np.isin(wiring[:, ABOVE], wiring[wiring[:, ABOVE] == ROOT, LEAFWARD])] = 0.0
        return 2 * moves.max() * np.sqrt(self._basis.weights.sum())

    def settle(self) -> None:
        """Make every score that of the lengths and choices as they now stand."""
        self._run(self._whole_orders(), self._held_rule, fits=False)
        held = self.edges._replace(is_free=np.zeros_like(self.edges.is_free))
        from_python(passes.fit_each)(self._memory, self._basis, held)

    def try_edges(self, wiring: np.ndarray, lengths: np.ndarray) -> EdgeState:
        """Fit edges between any four messages."""
        edges = EdgeState(wiring, np.ones(len(wiring), bool), lengths, np.zeros(len(wiring)))
        from_python(passes.fit_each)(self._memory, self._basis, edges)
        return edges

    def log_counts(self) -> np.ndarray:
        """Of the trees below each edge that its score speaks for."""
        below = self.slots.log_counts[self.edges.wiring[:, [LEFT, RIGHT]]].sum(axis=1)
        return below * (self._rule == MIX)

    def _extend(self, lengths: np.ndarray) -> np.ndarray:
        """Return the wiring of the new edges."""
        graph, rows = self.graph, self.graph.edges[len(self.edges.lengths) :]
        is_free = np.array([graph.has_length(parent, side) for parent, side, _ in rows])
        parent, side, child = np.array(rows).T
        wiring = wire(parent, side, child, len(graph.taxa))
        new = EdgeState(wiring, is_free, lengths * is_free, np.zeros(len(rows)))
        self.edges = EdgeState(*map(np.concatenate, zip(self.edges, new, strict=True)))
        self._num_nodes, self._orders = len(graph.sides), {}
        return wiring

    def _whole_orders(self) -> dict[int, np.ndarray]:
        if not self._orders:
            self._orders = {x: self._order(self.edges.wiring, x, 0) for x in _BOTH_WAYS}
        return self._orders

    def _order(self, wiring: np.ndarray, direction: int, oldest: int) -> np.ndarray:
        """The edges that add to slots from this one on, each after those that it waits for."""
        sizes = np.append(np.full(first_slot(0), np.inf), np.repeat(self.graph.sizes, 3))
        (edges,) = np.nonzero(wiring[:, direction] >= oldest)
        outs = wiring[edges, direction]
        return edges[np.lexsort((outs, sizes[outs] * (1 if direction == ROOTWARD else -1)))]

    def _run(self, orders: dict[int, np.ndarray], rule: int, fits: bool) -> None:
        for direction, order in orders.items():
            plan = Pass(order, direction, rule, fits)
            from_python(passes.run_pass)(self._memory, self._basis, self.edges, self.slots, plan)


def _basis(problem: Problem, weights: np.ndarray) -> tuple[Basis, np.ndarray]:
    """With the distribution of category and state at the root."""
    _, substitution, site_rates = problem
    rates, mixture = map(np.asarray, checked_categories(site_rates))
    freqs = np.asarray(state_frequencies(substitution.freqs))
    values, right, left = decompose(np.asarray(substitution.rate_matrix()), freqs)

    def padded(array: Any, axes: int) -> np.ndarray:
        return np.array(pad_to_multiple(array, (TILE,) * axes), order="C")

    exponents = padded(rates[:, None] * np.minimum(values, 0.0), 1)
    terms = np.zeros((3, *exponents.shape))
    basis = Basis(exponents, padded(left, 2), padded(right.T, 2), weights, terms)
    return basis, padded(mixture[:, None] * freqs, 1)
