"""The prior's terms for calibrations and inherited rates, read from `Clock.up` and the heights.

To score a proposal, a move writes it there, and compares the terms with those before.
"""

import math
from typing import Any

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour.timeline import ORIGIN, locate, read
from numpyro_phylo.mcmc.tour.walk import interpolate

# Finite, so that sums and differences of terms are defined.
_RULED_OUT = -1e6


@inlined
def has_relations(walk: Any) -> bool:
    return len(walk.prior.clades.ends) + len(walk.prior.changes.time_power) > 0


@compiled
def relations(walk: Any, nodes: Any) -> float:
    """Those of all calibrations, and of the branches above these nodes."""
    total = rate_changes(walk, nodes)
    for row in range(len(walk.prior.clades.ends)):
        total += _calibration(walk, row)
    return total


@compiled
def rate_changes(walk: Any, nodes: Any) -> float:
    total = 0.0
    for row in range(len(walk.prior.changes.time_power)):
        for node in nodes:
            total += _rate_change(walk, row, node)
    return total


@compiled
def _rate_change(walk: Any, row: int, node: int) -> float:
    clock, table, above = walk.clock, walk.prior.changes, walk.clock.up[node]
    if above == ORIGIN:
        return 0.0
    log_rates = table.log_rates[row]
    change = log_rates[clock.labels[node] - 1] - log_rates[clock.labels[above] - 1]
    spread = (clock.heights[above] - clock.heights[node]) ** table.time_power[row]
    return interpolate(table.terms[row], abs(change) / spread) - math.log(spread)


@compiled
def _calibration(walk: Any, row: int) -> float:
    """Climb from each member to a node that is already marked, the first as far as the root.

    A clade of m taxa has m - 1 inner nodes, and the paths to their ancestor pass more otherwise.
    """
    clock, table = walk.clock, walk.prior.clades
    start, end = table.ends[row - 1] if row else 0, table.ends[row]
    first = clock.marks[ORIGIN] + 1  # Earlier marks are all lower.
    node = ancestor = table.members[start] + 1
    clock.marks[node] = first
    while node != ORIGIN:
        clock.marks[clock.up[node]] = clock.marks[node] + 1
        node = clock.up[node]
    aside = 0
    for member in range(start + 1, end):
        node = clock.up[table.members[member] + 1]
        while clock.marks[node] < first:
            clock.marks[node], node, aside = first, clock.up[node], aside + 1
        if clock.marks[node] > clock.marks[ancestor]:
            ancestor = node
    if table.is_monophyletic[row] and clock.marks[ancestor] - first + aside > end - start - 1:
        return _RULED_OUT
    return read(table.terms[row], locate(table.grid[row], clock.heights[ancestor]))
