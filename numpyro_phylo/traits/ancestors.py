"""Joint draws of the discrete states at all nodes, given those at the tips."""

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.trees.traversal import postorder

_NUMBERS_AT_ONCE = 2**22


@jax.jit
def draw_ancestors(key: Array, process: Process, parent: Array, patterns: SitePatterns) -> Array:
    """Shape (sites, nodes). Each site draws its category, its root, and then each node below."""
    transition, freqs, weights = process
    order, shape = postorder(parent), (len(parent), len(weights), len(freqs))

    def send_up(log_partials: Array, node: Array) -> tuple[Array, None]:
        top = jnp.maximum(log_partials[node].max(axis=1, keepdims=True), -1e300)
        message = (transition[node] * jnp.exp(log_partials[node] - top)[:, None]).sum(axis=2)
        return log_partials.at[parent[node]].add(jnp.log(message) + top), None

    def draw_site(site: tuple[Array, Array]) -> Array:
        root_key, branch_key = random.split(site[0])
        observed = jnp.where(patterns.allowed[patterns.codes[:, site[1]]], 0.0, -jnp.inf)
        start = jnp.zeros(shape).at[: len(observed)].set(observed[:, None])
        log_partials = lax.scan(send_up, start, order)[0]
        at_root = log_partials[-1] + jnp.log(weights[:, None] * freqs)
        category, root = jnp.divmod(random.categorical(root_key, at_root.ravel()), len(freqs))

        def descend(states: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            node, noise = step
            logits = jnp.log(transition[node, category, states[parent[node]]])
            return states.at[node].set(
                jnp.argmax(logits + log_partials[node, category] + noise)
            ), None

        steps = order, random.gumbel(branch_key, (len(order), len(freqs)))
        return lax.scan(descend, jnp.full(len(parent), root), steps, reverse=True)[0].astype(
            "uint8"
        )

    sites = random.split(key, len(patterns.pattern_of_site)), patterns.pattern_of_site
    at_once = min(max(_NUMBERS_AT_ONCE // (shape[0] * shape[1] * shape[2]), 1), len(sites[1]))
    return lax.map(draw_site, sites, batch_size=at_once)
