"""Pruning in plain JAX: any device, and derivatives of any order."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.trees.traversal import postorder


def site_log_likelihoods(process: Process, data: tuple[Array, SitePatterns]) -> Array:
    parent, (codes, allowed, pattern_of_site) = jax.tree.map(jnp.asarray, data)
    transition, freqs, category_weights = jax.tree.map(jnp.asarray, process)
    num_taxa, num_patterns = codes.shape
    shape = len(category_weights), len(freqs), num_patterns

    def send_up(carry: tuple[Array, Array], step: tuple[Array, Array]) -> tuple[tuple, None]:
        partials, log_scales = carry
        node, matrices = step
        message = jnp.where(parent[node] < 0, 1.0, matrices @ partials[node])
        product = partials[parent[node]] * message
        scale = lax.stop_gradient(product.max(axis=1))
        scale = jnp.where(scale > 0, scale, 1.0)
        partials = partials.at[parent[node]].set(product / scale[:, None])
        return (partials, log_scales + jnp.log(scale)), None

    codes = lax.optimization_barrier(codes)  # Or XLA expands the data slowly, as it compiles.
    tips = allowed[codes].swapaxes(1, 2)[:, None].astype(transition.dtype)
    partials = jnp.ones((len(parent), *shape)).at[:num_taxa].set(tips)
    order = postorder(parent)
    start = partials, jnp.zeros(shape[::2])
    (partials, log_scales), _ = lax.scan(send_up, start, (order, transition[order]))

    likelihoods = freqs @ partials[-1]
    counted = category_weights[:, None] * likelihoods > 0
    top = jnp.where(counted, log_scales, -1e300).max(axis=0)
    units = jnp.where(likelihoods > 0, jnp.exp(jnp.minimum(log_scales - top, 300.0)), 0.0)
    total = category_weights @ (likelihoods * units)
    impossible = total == 0
    values = jnp.where(impossible, -jnp.inf, jnp.log(jnp.where(impossible, 1.0, total)) + top)
    return values[pattern_of_site]
