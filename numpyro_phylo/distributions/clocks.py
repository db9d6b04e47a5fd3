"""Rates that differ among the branches of a dated tree."""

import jax.numpy as jnp
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Normal

from numpyro_phylo.trees.tree import Tree


def relaxed_clock(name: str, tree: Tree, mean_rate: ArrayLike, sigma: ArrayLike) -> Array:
    """Independent log-normal rates for `clock_rate` (Drummond et al. 2006).

    It adds the deterministic site `name`, and a standard normal one, `name` plus "_deviations", so
    that NUTS has no funnel where the clock is nearly strict.

    :param sigma: the standard deviation of a log rate.
    """
    shape = (tree.num_branches,)
    deviations = numpyro.sample(f"{name}_deviations", Normal().expand(shape).to_event())
    return numpyro.deterministic(name, mean_rate * jnp.exp(sigma * (deviations - sigma / 2)))
