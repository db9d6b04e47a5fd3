"""The state that the moves of one block share."""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.links import is_tip
from numpyro_phylo.target.surrogate import LOG_GRID

_FIRST, _SPACING = float(LOG_GRID[0]), float(LOG_GRID[1] - LOG_GRID[0])


class Walk(NamedTuple):
    """Pass it `by_reference`."""

    links: Any
    messages: Any
    prior: Any
    search: Any
    rng: Any
    step_size: float  # of a length's square root
    behind: int  # The focal branch, which the walker crosses from `behind` to `ahead`.
    ahead: int
    total_length: float
    gain: float  # How much the moves so far have raised the surrogate's log density.


@compiled
def _interpolate(table: Any, length: float) -> float:
    """Below the grid the line goes on, since densities near zero are mostly powers."""
    position = (math.log(length if length > 1e-300 else 1e-300) - _FIRST) / _SPACING
    position = min(position, len(table) - 1.0)
    cell = max(min(int(position), len(table) - 2), 0)
    return table[cell] + (position - cell) * (table[cell + 1] - table[cell])


@compiled
def branch_prior(walk: Any, node: int, other: int, length: float) -> float:
    """The prior's term for a branch of this length between these nodes."""
    if not walk.prior.lowest < length < walk.prior.highest:
        return -math.inf
    ends_in_tip = is_tip(walk.links, node) or is_tip(walk.links, other)
    return _interpolate(walk.prior.terms.tip if ends_in_tip else walk.prior.terms.inner, length)


@inlined
def total_length_prior(walk: Any, total_length: float) -> float:
    return _interpolate(walk.prior.terms.total, total_length)
