"""The nodes of a dated tree in order of height, and the prior's terms for their heights."""

from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour.links import is_tip

ORIGIN = 0


class Timeline(NamedTuple):
    """All but the first are by position. The first and last positions are beyond every node."""

    positions: Any
    nodes: Any
    heights: Any
    levels: Any  # The coalescent intensity so far.
    met: Any  # The inner nodes so far. The other nodes are tips, so that gives the lineages.


def timeline_memory(num_nodes: int) -> Timeline:
    whole, real = (jax.ShapeDtypeStruct((num_nodes + 1,), t) for t in (np.int64, np.float64))
    return Timeline(whole, whole, real, real, whole)


@compiled
def locate(grid: Any, height: float) -> tuple[int, float]:
    """The cell, and the share of the way along it. Beyond the ends, the lines go on."""
    cell, size = 0, len(grid) - 1
    while size > 1:
        half = size // 2
        cell += half * (grid[cell + half] <= height)
        size -= half
    return cell, (height - grid[cell]) / (grid[cell + 1] - grid[cell])


@inlined
def read(table: Any, at: tuple[int, float]) -> float:
    return table[at[0]] + at[1] * (table[at[0] + 1] - table[at[0]])


@compiled
def fill(walk: Any) -> None:
    line, order = walk.timeline, walk.prior.order
    line.heights[0], line.heights[len(order) + 1], line.met[0] = -np.inf, np.inf, 0
    for position in range(1, len(order) + 1):
        node = order[position - 1] + 1
        _put(walk, position, node, walk.prior.heights[node - 1])
        line.met[position] = line.met[position - 1] + (not is_tip(walk.links, node))


@inlined
def _put(walk: Any, position: int, node: int, height: float) -> None:
    line = walk.timeline
    line.positions[node], line.nodes[position] = position, node
    line.heights[position] = walk.clock.heights[node] = height
    line.levels[position] = read(walk.prior.terms.intensity, locate(walk.prior.grid, height))


@compiled
def set_height(walk: Any, node: int, height: float) -> None:
    line, is_inner = walk.timeline, not is_tip(walk.links, node)
    position = line.positions[node]
    while line.heights[position + 1] < height:
        _shift(line, position + 1, position)
        line.met[position] = line.met[position + 1] - is_inner
        position += 1
    while line.heights[position - 1] > height:
        _shift(line, position - 1, position)
        position -= 1
        line.met[position] = line.met[position - 1] + is_inner
    _put(walk, position, node, height)


@inlined
def _shift(line: Any, source: int, target: int) -> None:
    line.nodes[target], line.positions[line.nodes[source]] = line.nodes[source], target
    line.heights[target], line.levels[target] = line.heights[source], line.levels[source]


@compiled
def node_prior(walk: Any, node: int, height: float, above: int) -> float:
    """The log prior if this node were at this height and under `above`, up to a constant."""
    terms, at = walk.prior.terms, locate(walk.prior.grid, height)
    pairs = _pairs_gain(walk, node, height, read(terms.intensity, at))
    if is_tip(walk.links, node):
        return read(terms.tip, at) + pairs
    return read(terms.inner, at) + (read(terms.root, at) if above == ORIGIN else 0.0) + pairs


@inlined
def _pairs_gain(walk: Any, node: int, height: float, level: float) -> float:
    """Between its old and new heights, one node more or fewer has been passed."""
    line, position, gain = walk.timeline, walk.timeline.positions[node], 0.0
    way = 1 if height > line.heights[position] else -1
    change, last = way * (not is_tip(walk.links, node)), line.levels[position]
    while True:
        is_last = (line.heights[position + way] - height) * way >= 0
        passed = position - (way < 0)
        met, reached = line.met[passed], level if is_last else line.levels[position + way]
        rates = _rate(walk, passed, met) - _rate(walk, passed - way, met - change)
        gain += rates * (reached - last) * way
        if is_last:
            return gain
        position, last = position + way, reached


@inlined
def _rate(walk: Any, passed: int, met: int) -> float:
    lineages = passed - 2 * met
    return lineages * (lineages - 1) * walk.prior.pair_rates[met] / 2
