"""Updating one tree: blocks of moves on the surrogate, each corrected by the whole model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from numpyro_phylo.distributions.clocks import RateChanges
from numpyro_phylo.mcmc.moves import MoveSet
from numpyro_phylo.mcmc.state import Point, Tally, Tuning
from numpyro_phylo.mcmc.tuning import Phase
from numpyro_phylo.target.model import Model, Values, coordinates_of, with_tree
from numpyro_phylo.target.priors import HeightTable, height_table, length_table
from numpyro_phylo.target.relations import calibrations_on, clade_table, rate_changes_on, rate_table
from numpyro_phylo.target.sites import Trace, unwrap
from numpyro_phylo.target.surrogate import (
    Partition,
    UnseenSites,
    find_partitions,
    shared_branch_rates,
)
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

# Each block costs one evaluation of the whole model.
_MAX_BLOCKS = 128


def num_ends(tree: Tree) -> int:
    """The tour sees a dated tree's origin as one more tip."""
    return len(tree.taxa) + isinstance(tree, TimeTree)


def information(partitions: list[Partition], typical_length: Any) -> Any:
    """About a quarter of the precision of √t on a branch. The last term is for want of data."""
    return sum(partition.expected_changes for partition in partitions) + 1 / typical_length


class TreeSite(NamedTuple):
    """One tree of a model, as moves see it. They keep the rates of its `clocks` as they are."""

    model: Model
    name: str
    coordinates: Any
    clocks: dict[str, RateChanges]

    def tree_at(self, point: Point) -> Tree:
        return self._built(point)[0]

    def log_rates(self, point: Point) -> Values:
        tree = self.tree_at(point)
        return {k: clock.log_rates(point.position[k], tree) for k, clock in self.clocks.items()}

    def deviations_on(self, tree: Tree, point: Point) -> Values:
        return {k: self.clocks[k].deviations(x, tree) for k, x in self.log_rates(point).items()}

    def moved(self, point: Point, tree: Tree) -> Point:
        position = point.position | self.deviations_on(tree, point)
        position, context = with_tree(position, point.context, self.name, self.coordinates, tree)
        return Point(position, context, self.model.potential(position, context))

    def log_density(self, point: Point) -> Array:
        """π, by branch length or height and by log rate, and not by coordinate."""
        tree, log_jacobian = self._built(point)
        for name, clock in self.clocks.items():
            log_jacobian += clock.log_jacobian(point.position[name], tree)
        return -point.potential_energy - log_jacobian

    def _built(self, point: Point) -> tuple[Tree, Array]:
        return self.coordinates.tree(point.position[self.name], *point.context.frame(self.name))


def metropolis(bits: Array, old: Point, new: Point, log_ratio: Array) -> tuple[Point, Array]:
    """The point that 64 random bits choose, and the probability of the new one."""
    accept_prob = jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0.0)), 0.0)
    accept = (bits >> 11) * 2.0**-53 < accept_prob
    return jax.tree.map(lambda new, old: jnp.where(accept, new, old), new, old), accept_prob


class Progress(NamedTuple):
    point: Point
    guide: Any
    tally: Tally
    accept_prob: Array
    path_scale: Any


class Surrogate:
    """It is traced at a fixed reference tree, so it does not depend on the current one."""

    def __init__(self, model: Model, name: str, point: Point, reference: Tree) -> None:
        def trace_with(changes: Values) -> Trace:
            position = point.position | changes
            return model.trace(model.constrain(position, point.context, {name: reference}))

        trace = trace_with({})
        # Moves change the deviations of inherited rates, so nothing may depend on the current ones.
        if clocks := rate_changes_on(trace, name):
            trace = trace_with({k: jnp.zeros(reference.num_branches) for k in clocks})
        coordinates = coordinates_of(trace[name], point.position, point.context)
        self.site = TreeSite(model, name, coordinates, rate_changes_on(trace, name))
        if clocks:
            trace = trace_with(self.site.deviations_on(reference, point))
        self.partitions = find_partitions(trace, name)
        self.prior: Any
        if isinstance(reference, TimeTree):
            self.prior = self._height_table(trace, point)
        else:
            self.prior = length_table(trace[name])
        self.prior_proposal = getattr(unwrap(trace[name]["fn"]), "propose", None)
        for power in point.context.powers(of_alignment=True):
            self.partitions = [p._replace(weights=p.weights * power) for p in self.partitions]

    def _height_table(self, trace: Trace, point: Point) -> HeightTable:
        site, powers = trace[self.site.name], point.context.powers(of_alignment=False)
        clocks = [(self.site.clocks[k], x) for k, x in self.site.log_rates(point).items()]
        return height_table(
            site,
            shared_branch_rates(self.partitions, site["value"]),
            clade_table(calibrations_on(trace, self.site.name), *powers),
            rate_table(clocks, site["value"].num_nodes),
        )


def take_blocks(
    rng_key: Array,
    surrogate: Surrogate,
    start: Progress,
    moves: MoveSet,
    tuning: Tuning,
    num_steps: Any,
    phase: Phase,
    earlier: Tree | None,
) -> Progress:
    """Take about so many steps of the tour.

    A block is reversible under the surrogate π*, and accepting with π(t′) π*(t) / (π(t) π*(t′))
    then keeps π. The guide learns any `earlier` trees when it starts learning.
    """
    from numpyro_phylo.mcmc.lessons import taught_by_dag, taught_by_trees  # These load Numba.
    from numpyro_phylo.mcmc.tour.block import Plan, run_block
    from numpyro_phylo.mcmc.tour.packing import pack

    site = surrogate.site
    # One call for all blocks, since each call for random numbers is slow to compile.
    seeds, thresholds = random.bits(rng_key, (2, _MAX_BLOCKS), jnp.uint64)
    unseen = [
        UnseenSites.draw(random.fold_in(rng_key, 2**31 + i), partition, site.tree_at(start.point))
        for i, partition in enumerate(surrogate.partitions)
        if partition.variable_only
    ]
    partitions = surrogate.partitions + [sites.partition for sites in unseen]
    if isinstance(tuning.reference, TimeTree):
        partitions = [p._replace(patterns=p.patterns.with_blank_taxon()) for p in partitions]
    tables = surrogate.prior, *pack(partitions, num_ends(tuning.reference))
    block_length = jnp.maximum(jnp.round(tuning.block_length * num_steps), 1).astype(int)
    step_size = information(partitions, tuning.reference.branch_lengths.mean()) ** -0.5
    settings = tuple(step.settings for step in moves.steps)
    plan = Plan(settings, tuning.rates, block_length, step_size, phase.is_learning)
    for i, dag in enumerate(moves.dags):
        key, tree = random.fold_in(rng_key, 2**30 + i), site.tree_at(start.point)
        guide = taught_by_dag(key, dag, tree, tables, step_size, start.guide, phase.starts_learning)
        start = start._replace(guide=guide)
    if earlier is not None:
        key = random.fold_in(rng_key, 2**29)
        guide = taught_by_trees(key, earlier, plan, tables, start, phase.starts_learning)
        start = start._replace(guide=guide)

    def log_density(point: Point) -> Array:
        return site.log_density(point) + sum(s.log_prob(site.tree_at(point)) for s in unseen)

    def take_block(i: Array, before: Progress) -> Progress:
        old, guide, tally, total_accept_prob, path_scale = before
        own_plan = plan._replace(num_scouts=phase.num_scouts * (i == 0) * moves.is_guided)
        tree, gain, guide, tally = run_block(
            seeds[i], site.tree_at(old), own_plan, tables, guide, tally
        )
        new = site.moved(old, tree)
        log_ratio = log_density(new) - log_density(old) - gain
        point, accept_prob = metropolis(thresholds[i], old, new, log_ratio)
        return Progress(point, guide, tally, total_accept_prob + accept_prob, path_scale)

    num_blocks = jnp.clip(jnp.round(num_steps / block_length).astype(int), 1, _MAX_BLOCKS)
    end = lax.fori_loop(0, num_blocks, take_block, start._replace(accept_prob=jnp.zeros(())))
    return end._replace(accept_prob=end.accept_prob / num_blocks)
