"""The trees that an embedding starts from, and the values of the other sites."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro.distributions import biject_to

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.distances import distances_over
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.distributions.uniform_tree import UniformTree
from numpyro_phylo.mcmc.first_trees import Clues, any_tree, given_trees, within_bounds
from numpyro_phylo.mcmc.start import Wishes, find_start, refuse_bad_start
from numpyro_phylo.target.model import Model
from numpyro_phylo.target.sites import (
    Site,
    Trace,
    alignments_of,
    is_latent,
    is_latent_tree,
    latent_values,
    unwrap,
)
from numpyro_phylo.trees.joining import checked_distances, neighbor_joining
from numpyro_phylo.trees.tree import Tree

# A step holds several matrices of this size squared.
_MOST_TAXA = 6000


class Start(NamedTuple):
    trace: Trace
    per_length: dict[str, float]  # For each tree, the changes on a branch of unit length.


def find_first_values(
    rng_key: Array, model: Model, distances: Any, init_tree: Any, strategy: Any
) -> Start:
    trace = model.trace_with(rng_key, partial(_plain_value, strategy))
    names = [name for name, site in trace.items() if is_latent_tree(site)]
    if not names:
        raise ValueError("The model samples no tree, so use one of NumPyro's own guides.")
    trees, changes = given_trees(init_tree, trace), {}
    needs_search = bool(trees) or any(map(_may_forbid, trace.values()))
    for name in names:
        clues = Clues.find(trace, name, None)
        num_sites = 1 + sum(float(each.weights.sum()) for each in clues.partitions)
        joined = _joined(trace, clues, distances, num_sites)
        changes[name] = num_sites * float(joined.total_length)
        if clues.clades.size:  # Parsimony can keep to given clades, and neighbour joining cannot.
            needs_search = True
        elif name not in trees:
            trees[name] = _in_own_unit(joined, clues)
    if needs_search:
        wishes = Wishes(strategy, trees, {}, {})
        start = jax.jit(lambda key: find_start(key, model, wishes))(rng_key)
        refuse_bad_start(model, start)
        trees = start.values
    trace = model.trace(latent_values(trace) | jax.device_get(trees))
    return Start(trace, {k: changes[k] / float(trace[k]["value"].total_length) for k in names})


def _may_forbid(site: Site) -> bool:
    """Whether it might rule out a tree from neighbour joining, as dates or a factor can."""
    if is_latent_tree(site):
        return not isinstance(unwrap(site["fn"]), UniformTree)
    return site.get("is_observed", False) and not any(alignments_of(site))


def _plain_value(strategy: Callable[[Site], Any] | None, site: Site) -> Any:
    """By default the middle of a support, which takes no sampler to be compiled."""
    if not is_latent(site):
        return None
    if is_latent_tree(site):
        if (size := len(unwrap(site["fn"]).taxa)) > _MOST_TAXA:
            raise InputError(
                f"EmbeddingGuide takes up to {_MOST_TAXA:,} taxa, and site {site['name']!r} has "
                f"{size:,}. For an epidemic, use VBSKY."
            )
        return within_bounds(site, any_tree(site))
    if strategy is not None or site["fn"].support.is_discrete:
        return strategy and strategy(site)
    transform, shape = biject_to(site["fn"].support), site["kwargs"].get("sample_shape") or ()
    return jax.jit(transform.__call__)(np.zeros(transform.inverse_shape(site["fn"].shape(shape))))


def _joined(trace: Trace, clues: Clues, distances: Any, num_sites: float) -> Tree:
    """The tree of neighbour joining, with at least a little length on every branch."""
    tree = clues.site["value"]
    if callable(distances):
        distances = distances(_alignment_on(trace, tree))
    parts = [(each.patterns, np.asarray(each.weights)) for each in clues.partitions]
    own = distances_over(parts, len(tree.taxa))
    distances = own if distances is None else checked_distances(distances, tree.taxa)[0]
    if parts and distances.sum() > 0:  # A user's may be in any unit.
        distances = distances * (own.sum() / distances.sum())
    joined = jax.device_get(neighbor_joining(distances, tree.taxa))
    return Tree(joined.parent, np.maximum(joined.branch_lengths, 0.1 / num_sites), tree.taxa)


def _in_own_unit(tree: Tree, clues: Clues) -> Tree:
    """An unrooted tree's lengths are substitutions over the clock rate. Dates scale the others."""
    if unwrap(clues.site["fn"]).is_rooted or not clues.partitions:
        return tree
    rate = np.mean([np.asarray(each.evolution.clock_rate)[0] for each in clues.partitions])
    return Tree(tree.parent, tree.branch_lengths / rate, tree.taxa)


def _alignment_on(trace: Trace, tree: Tree) -> Alignment:
    """The first that is observed on the tree, with its taxa in the tree's order."""
    for site in trace.values():
        is_on_tree = any(fn.evolution.tree.parent is tree.parent for fn, _ in alignments_of(site))
        if is_on_tree and isinstance(site["value"], Alignment):
            return site["value"].select_taxa(tree.taxa)
    raise ValueError("A function for distances needs an Alignment to be observed on the tree.")
