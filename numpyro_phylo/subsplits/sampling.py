"""Drawing topologies from the root down, traceably."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.subsplits.rooting import drop_root
from numpyro_phylo.subsplits.tables import Tables
from numpyro_phylo.trees.traversal import canonical_numbering


class Menu(NamedTuple):
    """What sampling needs of the tables."""

    starts: Any  # (contexts + 1,)
    rank: Any  # (choices,): how many of its context's choices come before it.
    children: Any  # (choices, 2)
    num_rounds: Any  # Enough halvings to search the widest context.

    @classmethod
    def of(cls, tables: Tables) -> "Menu":
        starts = tables.starts()
        rank = np.arange(starts[-1]) - starts[tables.context]
        fields = starts, rank, tables.children(slice(None)), int(rank.max()).bit_length()
        return cls(*(np.asarray(field, np.int32) for field in fields))


@partial(jax.jit, static_argnames=("num_draws", "num_taxa", "rooted"))
def draw(
    key: Array, menu: Menu, log_probs: Array, num_draws: int, num_taxa: int, rooted: bool
) -> Array:
    """Parent arrays in canonical numbering, of shape (draws, nodes)."""
    cumulative = _cumulative(menu, jnp.exp(lax.stop_gradient(log_probs)))

    def draw_one(uniforms: Array) -> Array:
        parent = _descend(menu, cumulative, uniforms)
        parent = parent if rooted else drop_root(parent)
        if len(parent) == 2:
            return parent
        return canonical_numbering(parent, jnp.zeros(len(parent)))[0]

    return jax.vmap(draw_one)(random.uniform(key, (num_draws, num_taxa - 1), cumulative.dtype))


def _cumulative(menu: Menu, probs: Array) -> Array:
    """Running sums within each context. One sum over all would round off the small ones."""

    def double(round_: Array, sums: Array) -> Array:
        return sums + jnp.where(menu.rank >> round_ > 0, jnp.roll(sums, 1 << round_), 0.0)

    return lax.fori_loop(jnp.int32(0), menu.num_rounds, double, probs)


def _choose(menu: Menu, cumulative: Array, context: Array, uniform: Array) -> Array:
    """The first choice whose running sum exceeds the draw."""
    first, last = menu.starts[context], menu.starts[context + 1] - 1
    target = uniform * cumulative[last]

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + (high - low) // 2
        is_past = cumulative[middle] > target
        return jnp.where(is_past, low, middle + 1), jnp.where(is_past, middle, high)

    return lax.while_loop(lambda bounds: bounds[0] < bounds[1], halve, (first, last))[1]


def _descend(menu: Menu, cumulative: Array, uniforms: Array) -> Array:
    """Divide contexts in the order reached, and number their nodes down from the root."""
    num_taxa, root = len(uniforms) + 1, 2 * len(uniforms)
    inner = jnp.arange(root, num_taxa - 1, -1, dtype=jnp.int32)

    def divide(carry: tuple[Array, Array], step: tuple[Array, Array]) -> tuple[Any, Array]:
        (contexts, newest), (node, uniform) = carry, step
        below = menu.children[_choose(menu, cumulative, contexts[node], uniform)]
        is_inner = (below >= num_taxa).astype(jnp.int32)
        numbers = newest - jnp.stack([is_inner[0], is_inner[0] + is_inner[1]])
        children = jnp.where(is_inner, numbers, below)
        return (contexts.at[children].set(below), numbers[1]), children

    contexts = jnp.full(root + 1, len(menu.starts) - 2, jnp.int32)
    children = lax.scan(divide, (contexts, jnp.int32(root)), (inner, uniforms))[1]
    return jnp.full(root + 1, -1, jnp.int32).at[children].set(inner[:, None])
