"""The terms of a dated tree's prior that depend on its topology, as tables for compiled moves.

They are those of calibrations, and of rates that pass from a node to its children.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from numpyro_phylo.distributions.calibrations import Calibration
from numpyro_phylo.distributions.clocks import RateChanges
from numpyro_phylo.target.priors import LOG_GRID, finite
from numpyro_phylo.target.sites import Trace, is_latent

# Offsets from the reference tree's age, as shares of its root's height. They are finest near zero.
_OFFSETS = 1e-4 * np.sinh(np.linspace(-14.0, 14.0, 384))
# Past a bound, the log density falls by one in this share of the root's height.
_WALL = 1e-9


class CladeTable(NamedTuple):
    """A row for each calibration."""

    members: Any  # Those of all rows, one after another.
    ends: Any  # Where each row's members end.
    is_monophyletic: Any
    grid: Any
    terms: Any


class RateTable(NamedTuple):
    """A row for each clock."""

    log_rates: Any  # By node.
    time_power: Any
    terms: Any  # At each point of LOG_GRID, for the size of a step.


def calibrations_on(trace: Trace, name: str) -> list[Calibration]:
    return [*_on_tree(trace, name, Calibration).values()]


def rate_changes_on(trace: Trace, name: str) -> dict[str, RateChanges]:
    found = _on_tree(trace, name, RateChanges)
    return {site: fn for site, fn in found.items() if is_latent(trace[site])}


def _on_tree(trace: Trace, name: str, kind: type) -> dict[str, Any]:
    found = {key: site["fn"] for key, site in trace.items() if isinstance(site.get("fn"), kind)}
    return {key: fn for key, fn in found.items() if fn.tree.parent is trace[name]["value"].parent}


def clade_table(calibrations: list[Calibration], power: Any = 1.0) -> CladeTable:
    rows = jnp.array([_age_terms(each) for each in calibrations], float)
    grid, terms = rows.reshape(-1, 2, len(_OFFSETS) + 2).swapaxes(0, 1)
    return CladeTable(
        np.array([tip for each in calibrations for tip in each.members], np.int64),
        np.cumsum([len(each.members) for each in calibrations], dtype=np.int64),
        np.array([each.is_monophyletic for each in calibrations], np.int64),
        grid,
        terms * power,
    )


def _age_terms(calibration: Calibration) -> tuple[Any, Any]:
    tree, size = calibration.tree, len(_OFFSETS) + 2
    if calibration.age is None:
        return np.arange(size), np.zeros(size)
    grid = tree.mrca_height(calibration.taxa) + tree.root_height * _OFFSETS
    grid = jnp.clip(grid, *calibration.height_bounds())
    terms, wall = calibration.height_log_prob(grid), _WALL * tree.root_height
    # A density may be highest just within a bound at which it is zero.
    beside = jnp.maximum(jnp.append(terms[1:], -np.inf), jnp.append(-np.inf, terms[:-1]))
    terms = finite(jnp.where(jnp.isfinite(terms), terms, beside))
    return jnp.hstack([grid[0] - wall, grid, grid[-1] + wall]), jnp.hstack(
        [terms[0] - 1, terms, terms[-1] - 1]
    )


def rate_table(clocks: list[tuple[RateChanges, Any]], num_nodes: int) -> RateTable:
    """Each clock comes with its log rates."""
    terms = [finite(clock.step_log_prob(np.exp(LOG_GRID))) for clock, _ in clocks]
    return RateTable(
        jnp.array([log_rates for _, log_rates in clocks], float).reshape(-1, num_nodes),
        np.array([clock.time_power for clock, _ in clocks], float),
        jnp.array(terms, float).reshape(-1, len(LOG_GRID)),
    )
