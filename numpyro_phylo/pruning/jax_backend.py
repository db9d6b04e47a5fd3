"""Pruning in plain JAX: any device, and derivatives of any order.

Partial likelihoods wait on a short stack. With an array of them for all nodes, each step of the
reverse pass would copy that array, and a gradient would take quadratic time.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.trees.traversal import Visits, depth_first


def site_log_likelihoods(process: Process, data: tuple[Array, SitePatterns]) -> Array:
    parent, (codes, allowed, pattern_of_site) = jax.tree.map(jnp.asarray, data)
    transition, freqs, category_weights = jax.tree.map(jnp.asarray, process)
    num_taxa, num_patterns = codes.shape
    shape = len(category_weights), len(freqs), num_patterns

    def send_up(carry: tuple[Array, Array], step: tuple[Visits, Array]) -> tuple[Any, None]:
        stack, log_scales = carry
        visit, matrices = step
        observed = jnp.where(visit.node < num_taxa, allowed[codes[visit.node]].T, True)
        message = matrices @ jnp.where(visit.is_leaf, observed, stack[visit.slot])
        target = jnp.where(visit.is_first, visit.slot, visit.slot - 1)
        product = jnp.where(visit.is_first & visit.is_used, 1.0, stack[target])
        product *= jnp.where(visit.is_used, message, 1.0)
        scale = lax.stop_gradient(product.max(axis=1))
        scale = jnp.where(scale > 0, scale, 1.0)
        return (stack.at[target].set(product / scale[:, None]), log_scales + jnp.log(scale)), None

    visits = depth_first(parent)
    start = jnp.ones((len(parent).bit_length(), *shape)), jnp.zeros(shape[::2])
    (stack, log_scales), _ = lax.scan(send_up, start, (visits, transition[visits.node]))
    values = _mix_categories(freqs @ stack[0], log_scales, category_weights)
    is_tree = ((visits.node < num_taxa) & visits.is_used & visits.is_leaf).sum() == num_taxa
    return jnp.where(is_tree, values, jnp.nan)[pattern_of_site]


def _mix_categories(likelihoods: Array, log_scales: Array, weights: Array) -> Array:
    counted = weights[:, None] * likelihoods > 0
    top = jnp.where(counted, log_scales, -1e300).max(axis=0)
    units = jnp.where(likelihoods > 0, jnp.exp(jnp.minimum(log_scales - top, 300.0)), 0.0)
    total = weights @ (likelihoods * units)
    impossible = total == 0
    return jnp.where(impossible, -jnp.inf, jnp.log(jnp.where(impossible, 1.0, total)) + top)
