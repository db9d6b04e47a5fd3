"""The trees that a chain starts from."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.distributions.branch_lengths import length_bounds
from numpyro_phylo.distributions.calibrations import Calibration
from numpyro_phylo.mcmc.dated_start import (
    above_children,
    calibrated,
    rooted_by_dates,
    rough_heights,
    speed_by_dates,
)
from numpyro_phylo.mcmc.tree_update import information
from numpyro_phylo.target.coordinates import Unit
from numpyro_phylo.target.relations import calibrations_on
from numpyro_phylo.target.sites import Site, Trace, is_latent_tree, unwrap
from numpyro_phylo.target.surrogate import Partition, find_partitions
from numpyro_phylo.trees.dating import rooted_binary
from numpyro_phylo.trees.reshaping import unrooted
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_LENGTH_WITHOUT_DATA = 0.1


class Clues(NamedTuple):
    """What the model and the user say of one tree."""

    site: Site
    partitions: list[Partition]
    calibrations: list[Calibration]
    given: Tree | None

    @classmethod
    def find(cls, trace: Trace, name: str, given: Tree | None) -> Clues:
        return cls(trace[name], find_partitions(trace, name), calibrations_on(trace, name), given)

    @property
    def clades(self) -> np.ndarray:
        """Shape (taxa, clades): the members of each that the tree must have."""
        taxa = np.arange(len(self.site["value"].taxa))
        rows = [np.isin(taxa, each.members) for each in self.calibrations if each.is_monophyletic]
        return np.array([row for row in rows if not row.all()], bool).reshape(-1, len(taxa)).T


def first_tree(rng_key: Array, clues: Clues, number: Array) -> tuple[Tree, Unit | None]:
    """The tree for the try of this number and, if it is unrooted, its first unit of length."""
    if unwrap(clues.site["fn"]).is_rooted:
        return _first_dated_tree(rng_key, clues, number), None
    per_length = information(clues.partitions, _LENGTH_WITHOUT_DATA)
    tree = clues.given or _own_tree(rng_key, clues, per_length, number)
    unit = Unit(jnp.asarray(1 / (4 * per_length)), {}, {})
    return Tree(tree.parent, _changes(tree, per_length) / per_length, tree.taxa), unit


def _changes(tree: Tree, per_length: Any) -> Array:
    """A length that is zero, negative or missing counts as half a change."""
    return jnp.where(tree.branch_lengths > 0, tree.branch_lengths * per_length, 0.5)


def _first_dated_tree(rng_key: Array, clues: Clues, number: Array) -> TimeTree:
    site, partitions, calibrations, given = clues
    prior = unwrap(site["fn"])
    (lowest, highest), num_taxa = prior.tips.height_bounds, len(prior.taxa)
    targets = [
        (each, each.likely_height(random.fold_in(rng_key, i), number == 0))
        for i, each in enumerate(calibrations)
        if each.age is not None
    ]
    if isinstance(given, TimeTree):
        parent, heights = jnp.asarray(given.parent), jnp.asarray(given.heights)
        tips = jnp.clip(heights[:num_taxa], lowest, highest)
        inner = above_children(parent, heights.at[:num_taxa].set(tips), 1e-6 * given.root_height)
        kept = TimeTree(parent, jnp.append(tips, inner), prior.taxa, prior.tips.present)
        return jax.tree.map(partial(jnp.where, number == 0), kept, calibrated(kept, targets))
    num_sites = 1 + sum(partition.weights.sum() for partition in partitions)
    tree = given or _own_tree(rng_key, clues, num_sites, number)
    parent, changes = jnp.asarray(tree.parent), _changes(tree, num_sites)
    if prior.highest is not None:
        highest = jnp.clip(prior.highest, lowest, highest)
    tips = jnp.asarray(lowest + highest) / 2
    for each, target in targets:
        members = np.array(each.members)
        younger = jnp.where(tips < target, tips, (lowest + target) / 2)
        tips = tips.at[members].set(target if len(members) == 1 else younger[members])
        tips = jnp.clip(tips, lowest, highest)
    if len(parent) < 2 * num_taxa - 1:
        parent, changes = rooted_by_dates(parent, changes, tips, clues.clades)
    speed = speed_by_dates(
        parent, changes, tips, information(partitions, site["value"].root_height)
    )
    inner = rough_heights(parent, changes, tips, speed * 2 ** (number / 4))  # Ever younger.
    tree = TimeTree(parent, jnp.append(tips, inner), prior.taxa, prior.tips.present)
    return calibrated(tree, targets)


def _binary(tree: Tree, site: Site) -> Tree:
    """A tree with no lengths only lists clades, so its top is its root."""
    prior, lists_clades = unwrap(site["fn"]), np.isnan(np.asarray(tree.branch_lengths)).all()
    if not (prior.is_rooted and (tree.has_root or lists_clades)):
        return unrooted(tree, binary=True)
    if isinstance(tree, TimeTree):
        return prior.conform(tree)
    return rooted_binary(tree)


def _own_tree(rng_key: Array, clues: Clues, per_length: Any, number: Array) -> Tree:
    """A parsimony tree or, after the first try, what the prior proposes, if it does."""
    from numpyro_phylo.mcmc.parsimony import parsimony_tree  # Loads Numba.

    site = clues.site
    taxa, propose = site["value"].taxa, getattr(unwrap(site["fn"]), "propose", None)
    if len(taxa) == 2:
        return site["value"]
    parent, changes = parsimony_tree(rng_key, clues.partitions, clues.clades)
    tree = Tree(parent, (changes + 0.5) / per_length, taxa)
    if propose is None:
        return tree
    proposed = propose(random.fold_in(rng_key, 1), tree)[0]
    return jax.tree.map(partial(jnp.where, number == 0), tree, proposed)


def any_tree(site: Site) -> Tree:
    if site["fn"].batch_shape or site["kwargs"].get("sample_shape"):
        raise ValueError(
            f"Site {site['name']!r} is a batch of trees, which TreeNUTS cannot move. "
            "Sample each tree at a site of its own, outside any plate."
        )
    taxa = unwrap(site["fn"]).taxa
    root = 2 * len(taxa) - 3
    ladder = [root, len(taxa), *range(len(taxa), root + 1), *range(len(taxa) + 1, root + 1), -1]
    parent = np.array(ladder if len(taxa) > 2 else [1, -1], dtype=np.int32)
    if not unwrap(site["fn"]).is_rooted:
        return Tree(parent, np.full(root, _LENGTH_WITHOUT_DATA), taxa)
    dates, inner = unwrap(site["fn"]).tips, np.arange(len(taxa), root + 2, dtype=np.int32)
    tips = dates.present - dates.midpoints
    heights = np.r_[tips, tips.max() + _LENGTH_WITHOUT_DATA * np.arange(1, len(taxa))]
    parent = np.r_[inner[:1], inner, inner[1:], np.int32(-1)]
    return TimeTree(jnp.asarray(parent, np.int32), jnp.asarray(heights), taxa, dates.present)


def within_bounds(site: Site, tree: Tree) -> Tree:
    prior = unwrap(site["fn"])
    if isinstance(tree, TimeTree):
        if prior.highest is None:
            return tree
        # Squeeze all that is above the oldest tip.
        floor = tree.heights[: len(tree.taxa)].max()
        share = jnp.minimum(0.9 * (prior.highest - floor) / (tree.root_height - floor), 1.0)
        heights = jnp.minimum(tree.heights, floor + jnp.maximum(share * (tree.heights - floor), 0))
        return TimeTree(tree.parent, heights, tree.taxa, tree.present)
    lowest, highest = length_bounds(prior.length_support)
    lengths = tree.branch_lengths
    lengths = jnp.where(lengths > lowest, lengths, lowest + lengths)
    if highest is not None:
        lengths = jnp.minimum(lengths, lowest + 0.95 * (highest - lowest))
    return Tree(tree.parent, lengths, tree.taxa)


def given_trees(trees: Tree | dict[str, Tree] | None, trace: Trace) -> dict[str, Tree]:
    names = [name for name, site in trace.items() if is_latent_tree(site)]
    trees = dict.fromkeys(names, trees) if isinstance(trees, Tree) else trees or {}
    if unknown := sorted(set(trees) - set(names)):
        raise InputError(f"init_tree names the sites {unknown}, but the trees are {names}.")
    if not is_concrete(trees):  # These are draws, and have the form of the sites' own.
        return trees
    with jax.ensure_compile_time_eval():
        return {
            name: _binary(tree.with_taxa(trace[name]["value"].taxa, f"site {name!r}"), trace[name])
            for name, tree in trees.items()
        }
