"""Pruning in plain JAX: any device, and derivatives of any order.

Partial likelihoods wait on a short stack. With an array of them for all nodes, each step of the
reverse pass would copy that array, and a gradient would take quadratic time.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.trees.traversal import Visits, depth_first


class PartialLikelihoods(NamedTuple):
    """Each is an entry of `vectors` times the exponential of that vector's `log_scales`."""

    vectors: Array  # (sites, nodes, categories, states), each with a largest entry of one
    log_scales: Array  # (sites, nodes, categories)


def site_log_likelihoods(process: Process, data: tuple[Array, SitePatterns]) -> Array:
    return _prune(process, data, False)[0]


@jax.jit
def partial_likelihoods(process: Process, parent: Array, patterns: SitePatterns) -> Any:
    nodes, *by_visit = _prune(process, (parent, patterns), True)[1]
    vectors, tops = (jnp.moveaxis(x[nodes.argsort()], -1, 0) for x in by_visit)
    # The scales so far are constants, which would make the derivatives of the two parts wrong.
    largest = vectors.max(axis=-1, keepdims=True)
    largest = jnp.where(largest > 0, largest, 1.0)
    found = PartialLikelihoods(vectors / largest, (tops + jnp.log(largest))[..., 0])
    return jax.tree.map(lambda x: x[patterns.pattern_of_site], found)


def _prune(process: Process, data: tuple[Array, SitePatterns], keeps: bool) -> tuple[Array, Any]:
    """The log likelihoods and, if it `keeps` them, each node with its partials and log scale."""
    parent, (codes, allowed, pattern_of_site) = jax.tree.map(jnp.asarray, data)
    transition, freqs, category_weights = jax.tree.map(jnp.asarray, process)
    num_taxa, num_patterns = codes.shape
    shape = len(category_weights), len(freqs), num_patterns

    def send_up(carry: tuple[Array, Array], step: tuple[Visits, Array]) -> tuple[Any, Any]:
        (stack, log_scales), (visit, matrices) = carry, step
        observed = jnp.where(visit.node < num_taxa, allowed[codes[visit.node]].T, True)
        below, top = _shared_scale(stack[visit.slot], log_scales[visit.slot])
        below, top = jnp.where(visit.is_leaf, observed, below), jnp.where(visit.is_leaf, 0.0, top)
        message = matrices @ below
        target = jnp.where(visit.is_first, visit.slot, visit.slot - 1)
        starts = visit.is_first & visit.is_used
        product = jnp.where(starts, 1.0, stack[target]) * jnp.where(visit.is_used, message, 1.0)
        # Nothing mixes the states among a polytomy's children, so each has a scale of its own.
        scale = lax.stop_gradient(jnp.where(product > 0, product, 1.0))
        log_scale = jnp.where(starts, 0.0, log_scales[target]) + jnp.log(scale)
        log_scale += jnp.where(visit.is_used, top, 0.0)
        carry = stack.at[target].set(product / scale), log_scales.at[target].set(log_scale)
        return carry, (visit.node, below, top) if keeps else None

    visits = depth_first(parent)
    start = jnp.ones((len(parent).bit_length(), *shape))
    steps = visits, transition[visits.node]
    (stack, log_scales), by_visit = lax.scan(send_up, (start, jnp.zeros_like(start)), steps)
    at_root, top = _shared_scale(stack[0], log_scales[0])
    values = mix_categories(freqs @ at_root, top[:, 0], category_weights)
    is_tree = ((visits.node < num_taxa) & visits.is_used & visits.is_leaf).sum() == num_taxa
    root = (jnp.array(len(parent)), at_root, top) if keeps else None
    by_node = jax.tree.map(lambda x, last: jnp.append(x, last[None], axis=0), by_visit, root)
    return jnp.where(is_tree, values, jnp.nan)[pattern_of_site], by_node


def _units(counted: Array, log_scales: Array) -> tuple[Array, Array]:
    """Scales relative to the largest that counts along the last axis but one, and its log."""
    top = jnp.where(counted, log_scales, -jnp.inf).max(axis=-2, keepdims=True)
    top = jnp.where(jnp.isfinite(top), top, 0.0)
    return jnp.exp(jnp.minimum(log_scales - top, 300.0)), top


def _shared_scale(partials: Array, log_scales: Array) -> tuple[Array, Array]:
    units, top = _units(partials > 0, log_scales)
    return partials * units, top


def mix_categories(likelihoods: Array, log_scales: Array, weights: Array) -> Array:
    units, top = _units(weights[:, None] * likelihoods > 0, log_scales)
    total = weights @ (likelihoods * units)
    impossible = total == 0
    return jnp.where(impossible, -jnp.inf, jnp.log(jnp.where(impossible, 1.0, total)) + top[0])
