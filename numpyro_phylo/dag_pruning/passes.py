"""Passes over a DAG whose messages are all kept, so that any part can be brought up to date alone.

Generalized pruning fills a slot with the mean message of all its trees. Top pruning (Jennings-
Shaffer et al. 2025) fills it from the one edge that scores best. Nothing else differs.
"""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled.language import by_reference, compiled
from numpyro_phylo.compiled.memory import broadcast_tile, scalars_of
from numpyro_phylo.compiled.vectors import TILE
from numpyro_phylo.dag_pruning import messages
from numpyro_phylo.dag_pruning.edge_fit import Basis, fit_edge, transitions
from numpyro_phylo.dag_pruning.messages import Memory
from numpyro_phylo.dag_pruning.wiring import ABOVE, LEFT, ROOT, ROOTWARD

#: How a slot is filled: from all its edges, from the best, or from that which was best before.
MIX, CHOOSE, KEEP = range(3)
# A rival must be this much better, so that ties do not keep changing hands.
_MARGIN = 1e-6


class EdgeState(NamedTuple):
    wiring: Any
    is_free: Any
    lengths: Any
    scores: Any


class SlotState(NamedTuple):
    log_counts: Any  # How many trees its message is the mean of.
    chosen: Any  # Its best edge, or -1.


class Pass(NamedTuple):
    order: Any  # Edges. Those that add to one slot are adjacent.
    direction: int  # `ROOTWARD` or `LEAFWARD`
    rule: int
    fits: bool  # Whether to fit and score each edge on the way.


@compiled
def begin(memory: Memory, data: Any, at_root: Any) -> None:
    pool = by_reference(messages.pool_of(memory))
    messages.load_tips(pool, data, 0)
    for category in range(pool.categories):
        out = messages.block(pool, ROOT, category)
        for i in range(pool.tiles * pool.columns):
            out[i] = broadcast_tile(scalars_of(at_root[category]) + TILE * (i // pool.columns))


@compiled
def fit_each(memory: Memory, basis: Basis, edges: EdgeState) -> None:
    """The messages stay as they are, so the edges need not be in the DAG."""
    pool, shared = by_reference(messages.pool_of(memory)), by_reference(basis)
    for edge in range(len(edges.lengths)):
        _fit(pool, shared, edges, edge)


@compiled
def _fit(pool: Any, basis: Any, edges: EdgeState, edge: int) -> None:
    found = fit_edge(pool, basis, edges.wiring[edge], edges.lengths[edge], edges.is_free[edge])
    edges.lengths[edge], edges.scores[edge] = found


@compiled
def run_pass(memory: Memory, basis: Basis, edges: EdgeState, slots: SlotState, plan: Pass) -> None:
    pool, shared = by_reference(messages.pool_of(memory)), by_reference(basis)
    order, start = plan.order, 0
    for stop in range(1, len(order) + 1):
        out = edges.wiring[order[start], plan.direction]
        if stop < len(order) and edges.wiring[order[stop], plan.direction] == out:
            continue
        group, start = order[start:stop], stop
        for edge in group[: len(group) * plan.fits]:
            _fit(pool, shared, edges, edge)
        if plan.rule == CHOOSE:
            slots.chosen[out] = _best(edges.scores, group, slots.chosen[out])
        if plan.rule == MIX:
            _mix(pool, shared, edges, slots.log_counts, group, plan.direction)
        else:
            _send(pool, shared, edges, slots.chosen[out], plan.direction, 1.0, False)


@compiled
def _best(scores: Any, group: Any, best: int) -> int:
    for edge in group:
        if best < 0 or scores[edge] > scores[best] + _MARGIN:
            best = edge
    return best


@compiled
def _mix(
    pool: Any, basis: Any, edges: EdgeState, log_counts: Any, group: Any, direction: int
) -> None:
    wiring, source = edges.wiring, LEFT if direction == ROOTWARD else ABOVE
    total = -math.inf
    for edge in group:
        count = log_counts[wiring[edge, source]] + log_counts[wiring[edge, source + 1]]
        total = max(total, count) + math.log1p(math.exp(-abs(total - count)))
    for edge in group:
        count = log_counts[wiring[edge, source]] + log_counts[wiring[edge, source + 1]]
        _send(pool, basis, edges, edge, direction, math.exp(count - total), edge != group[0])
    log_counts[wiring[group[0], direction]] = total


@compiled
def _send(
    pool: Any, basis: Any, edges: EdgeState, edge: int, direction: int, weight: float, adds: bool
) -> None:
    slots, source = edges.wiring[edge], LEFT if direction == ROOTWARD else ABOVE
    matrices = transitions(pool, basis, edges.lengths[edge], weight, direction != ROOTWARD)
    messages.send(pool, slots[direction], matrices, slots[source], slots[source + 1], adds)
