"""A tree's prior as tables, which is all that compiled moves know of it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.distributions.branch_lengths import length_bounds
from numpyro_phylo.distributions.time_tree_distribution import HeightTerms
from numpyro_phylo.distributions.tree_distribution import LengthTerms
from numpyro_phylo.target.sites import Site, unwrap, weight_of

#: An unrooted tree's is tabulated at these logs of lengths, and interpolated linearly between them.
LOG_GRID = np.linspace(-30.0, 20.0, 1024)
# A dated tree's is at these multiples of a reference tree's height, and on each side of a step.
_HEIGHT_GRID = np.r_[1.25 * np.linspace(0, 1, 160) ** 1.5, np.geomspace(1.27, 1e3, 96)]
_MOST_INTENSITY_IN_A_CELL = 1e9


class LengthTable(NamedTuple):
    terms: LengthTerms  # At each point of LOG_GRID.
    lowest: Any
    highest: Any


class HeightTable(NamedTuple):
    terms: HeightTerms
    grid: Any
    highest: Any  # for the root
    root_scale: Any  # About how far above the root a regraft should look.
    lowest_tips: Any
    highest_tips: Any
    rates: Any  # Of the branch above each node, relative to the partitions' clock rates.
    pair_rates: Any  # What multiplies the intensity, by the number of coalescences so far.
    clades: Any  # These two are in `relations`.
    changes: Any
    heights: Any = None  # Of the tree that a block starts from.
    order: Any = None  # Its nodes, by height.


def length_table(site: Site) -> LengthTable:
    prior = unwrap(site["fn"])
    lowest, highest = length_bounds(prior.length_support)
    highest = np.inf if highest is None else highest
    grid = jnp.clip(np.exp(LOG_GRID), lowest * (1 + 1e-12), highest * (1 - 1e-12))
    terms = LengthTerms(*(finite(term) * weight_of(site) for term in prior.length_terms(grid)))
    return LengthTable(terms, jnp.asarray(lowest, float), jnp.asarray(highest, float))


def height_table(site: Site, rates: Any, clades: Any, changes: Any) -> HeightTable:
    """The site's value is the reference tree."""
    prior, reference = unwrap(site["fn"]), site["value"]
    grid, steps = reference.root_height * _HEIGHT_GRID, prior.steps()[0]
    if len(steps):
        beside = jnp.append(steps, steps * (1 + 1e-12))
        grid = jnp.sort(jnp.append(grid, jnp.clip(beside, grid[1] / 2, grid[-2])))
    *by_node, in_cells = prior.height_terms(grid)
    in_cells = jnp.clip(jnp.nan_to_num(in_cells), 0.0, _MOST_INTENSITY_IN_A_CELL)
    terms = *map(finite, by_node), jnp.append(0.0, in_cells.cumsum())
    lowest_tips, highest_tips = prior.tips.height_bounds
    return HeightTable(
        HeightTerms(*(term * weight_of(site) for term in terms)),
        grid,
        jnp.asarray(np.inf if prior.highest is None else prior.highest, float),
        reference.root_height / 8,
        lowest_tips,
        highest_tips,
        jnp.append(rates, 1.0),
        prior.pair_rates(),
        clades,
        changes,
    )


def finite(term: Array) -> Array:
    """The surrogate must be positive wherever the prior is, also between grid points."""
    floor = jnp.where(jnp.isfinite(term), term, 0.0).min()
    return jnp.where(jnp.isfinite(term), term, floor)
