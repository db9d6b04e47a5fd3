"""Brownian motion along a tree, in linear time (Felsenstein 1973; Pybus et al. 2012).

Values are whitened, so each dimension gains a variance of one in a unit of length. What the tips
below a node say of its value is then a mean, and one variance for all dimensions.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from numpyro_phylo.trees.traversal import Visits, depth_first, sum_paths


class _Message(NamedTuple):
    mean: Any
    variance: Any
    is_known: Any  # Whether any tip below has values.


def _joined(one: _Message, other: _Message) -> tuple[_Message, Array]:
    """Their product, and the log density of their difference."""
    are_both = one.is_known & other.is_known
    total = jnp.where(are_both, one.variance + other.variance, 1.0)
    gap = other.mean - one.mean
    share = jnp.where(are_both, one.variance / total, other.is_known)
    variance = jnp.where(other.is_known, share * other.variance, one.variance)
    density = -(gap @ gap / total + len(gap) * jnp.log(2 * math.pi * total)) / 2
    joined = _Message(one.mean + share * gap, variance, one.is_known | other.is_known)
    return joined, jnp.where(are_both, density, 0.0)


def _ascend(parent: Array, lengths: Array, tips: Array) -> tuple[Visits, _Message, _Message, Array]:
    """The visits, the message below each, that at the root, and the density of all contrasts."""
    visits, is_known = depth_first(parent), ~jnp.isnan(tips[:, 0])
    values = jnp.where(is_known[:, None], tips, 0.0)

    def send_up(stack: _Message, step: tuple[Visits, _Message, Array]) -> tuple[_Message, Any]:
        visit, own, length = step
        below = jax.tree.map(lambda x, y: jnp.where(visit.is_leaf, x, y[visit.slot]), own, stack)
        target = jnp.where(visit.is_first, visit.slot, visit.slot - 1)
        earlier = jax.tree.map(lambda x: x[target], stack)
        earlier = earlier._replace(is_known=earlier.is_known & ~visit.is_first)
        joined, density = _joined(earlier, below._replace(variance=below.variance + length))
        return jax.tree.map(lambda x, y: x.at[target].set(y), stack, joined), (below, density)

    own = _Message(values[visits.node], jnp.zeros(len(lengths)), is_known[visits.node])
    depth = len(parent).bit_length()  # A short stack keeps the gradient linear too.
    empty = jax.tree.map(lambda x: jnp.zeros((depth, *x.shape[1:]), x.dtype), own)
    stack, (below, densities) = lax.scan(send_up, empty, (visits, own, lengths[visits.node]))
    return visits, below, jax.tree.map(lambda x: x[0], stack), densities.sum()


@jax.jit
def log_density(parent: Array, lengths: Array, tips: Array) -> Array:
    """Of the tips that are not NaN, given a root at zero."""
    _, _, at_root, contrasts = _ascend(parent, lengths, tips)
    return contrasts + _joined(_Message(0 * at_root.mean, 0.0, jnp.array(True)), at_root)[1]


def draw_from_prior(key: Array, parent: Array, lengths: Array, num_traits: int) -> Array:
    """Shape (nodes, traits)."""
    steps = jnp.sqrt(lengths)[:, None] * random.normal(key, (len(lengths), num_traits))
    return sum_paths(parent, jnp.pad(steps, ((0, 1), (0, 0))))


@jax.jit
def draw_given_tips(key: Array, parent: Array, lengths: Array, tips: Array) -> Array:
    """Shape (nodes, traits)."""
    visits, below, _, _ = _ascend(parent, lengths, tips)

    def descend(values: Array, step: tuple[Array, _Message, Array]) -> tuple[Array, None]:
        node, message, noise = step
        above = _Message(values[parent[node]], lengths[node], jnp.array(True))
        mean, variance, _ = _joined(above, message)[0]
        value = jnp.where(lengths[node] > 0, mean + jnp.sqrt(variance) * noise, above.mean)
        return values.at[node].set(value), None

    steps = visits.node, below, random.normal(key, below.mean.shape)
    return lax.scan(descend, jnp.zeros((len(parent), tips.shape[1])), steps, reverse=True)[0]
