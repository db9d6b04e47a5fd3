"""The log probability of a topology, traceable and differentiable in those of the choices."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.subsplits.keys import KeyIndex, choice_keys, subsplit_keys, taxon_keys
from numpyro_phylo.subsplits.layout import Kinds, family, lay_out
from numpyro_phylo.subsplits.tables import Tables
from numpyro_phylo.trees.traversal import reduce_subtrees, sum_paths


def index_choices(tables: Tables) -> KeyIndex:
    clades = tables.over_clades(taxon_keys(tables.num_taxa))
    subsplits = subsplit_keys(*clades[tables.subsplits.T])
    above = tables.contexts.above[tables.context]
    return KeyIndex.of(choice_keys(subsplits[above], subsplits[tables.subsplit], above >= 0))


@partial(jax.jit, static_argnames=("by_sister", "all_rootings"))
def score(
    index: KeyIndex, log_probs: Array, parents: Array, by_sister: bool, all_rootings: bool
) -> Array:
    """For rooted binary parent arrays of shape (trees, 2n - 1)."""

    def score_one(parent: Array) -> Array:
        choices, is_made = find_choices(index, parent, by_sister, all_rootings)
        terms = jnp.where(is_made, jnp.where(choices < 0, -jnp.inf, log_probs[choices]), 0.0)
        return sum_over_rootings(terms, parent) if all_rootings else terms.sum()

    return jax.vmap(score_one)(parents)


def find_choices(
    index: KeyIndex, parent: Array, by_sister: bool, all_rootings: bool
) -> tuple[Array, Array]:
    """For each place of a tree's Layout, its choice or -1, and whether one is made there."""
    num_taxa, layout = len(parent) // 2 + 1, lay_out(parent, all_rootings)
    tips = np.pad(taxon_keys(num_taxa), ((0, num_taxa - 1), (0, 0)))
    below = reduce_subtrees(parent, jnp.asarray(tips))
    clades = jnp.concatenate([below, below[-1] - below])
    subsplits = subsplit_keys(clades[layout.left], clades[layout.right])
    has_above = (layout.above >= 0) & by_sister
    keys = choice_keys(subsplits[layout.above], subsplits[layout.chosen], has_above)
    return index.find(keys), layout.chosen >= 0


def sum_over_rootings(terms: Array, parent: Array) -> Array:
    """log Σ P(rooting), from the log probability at each place of a Layout, in two passes.

    Nothing is subtracted, so an impossible choice spoils only the rootings that make it.
    """
    term, sibling = Kinds(*terms.reshape(-1, len(parent))), family(parent)[2]
    of_children = jnp.zeros_like(term.down).at[parent[:-1]].add(term.down[:-1])
    inside = reduce_subtrees(parent, of_children)
    is_deep = (parent >= 0) & (parent < len(parent) - 1)
    outside = sum_paths(parent, jnp.where(is_deep, term.across + term.up + inside[sibling], 0.0))
    rootings = (term.root + term.root_down + term.root_up + inside + outside)[1:-1]
    # The gradient outside the support is zero, where logsumexp alone would give NaN.
    is_impossible = (rootings == -jnp.inf).all()
    total = jax.nn.logsumexp(jnp.where(is_impossible, 0.0, rootings))
    return jnp.where(is_impossible, -jnp.inf, total)
