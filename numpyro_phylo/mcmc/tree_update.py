"""Updating one tree: blocks of moves on the surrogate, each corrected by the whole model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from numpyro_phylo.mcmc.moves import MoveMix
from numpyro_phylo.mcmc.state import Tuning
from numpyro_phylo.target.model import Context, Model, Values, coordinates_of
from numpyro_phylo.target.surrogate import Partition, UnseenSites, find_partitions, length_table
from numpyro_phylo.trees.tree import Tree

_SWEEPS_PER_ITERATION = 4
# Each block costs one evaluation of the whole model.
_MAX_BLOCKS = 128
_TARGET_ACCEPT_PROB = 0.6


class Point(NamedTuple):
    position: Values
    context: Context
    potential_energy: Array


def default_num_moves(num_taxa: int) -> int:
    return _SWEEPS_PER_ITERATION * 2 * (2 * num_taxa - 3)


def information(partitions: list[Partition], typical_length: Any) -> Any:
    """About a quarter of the precision of √t on a branch. The last term is for want of data."""
    return sum(partition.expected_changes for partition in partitions) + 1 / typical_length


def update_tree(
    rng_key: Array, model: Model, name: str, point: Point, tuning: Tuning, mix: MoveMix, steps: int
) -> tuple[Point, Array]:
    """Take about `steps` steps of the tour. Return the new point and the mean acceptance.

    The surrogate is traced at a fixed reference tree, so it does not depend on the current one. A
    block is reversible under it, and accepting with π(t′) π*(t) / (π(t) π*(t′)) then keeps π.
    """
    from numpyro_phylo.mcmc.packing import pack  # These load Numba.
    from numpyro_phylo.mcmc.tour import Plan, run_block

    reference = tuning.reference
    trace = model.trace(model.constrain(point.position, point.context, {name: reference}))
    coordinates = coordinates_of(trace[name], point.context.units[name])
    partitions, prior = find_partitions(trace, name), length_table(trace[name])

    def tree_at(point: Point) -> Tree:
        lengths = coordinates.lengths(point.position[name])
        return Tree(point.context.parents[name], lengths, reference.taxa)

    unseen_key, block_key = random.split(rng_key)
    # One call for all blocks, since each call for random numbers is slow to compile.
    seeds, thresholds = random.bits(block_key, (2, _MAX_BLOCKS), jnp.uint64)
    unseen = [
        UnseenSites.draw(random.fold_in(unseen_key, i), partition, tree_at(point))
        for i, partition in enumerate(partitions)
        if partition.variable_only
    ]
    partitions += [sites.partition for sites in unseen]
    data = pack(partitions, len(reference.taxa))
    step_size = information(partitions, reference.branch_lengths.mean()) ** -0.5
    plan = Plan(mix, jnp.round(tuning.block_length).astype(int), step_size)

    def log_density(point: Point) -> Array:
        """π, by branch length and not by coordinate."""
        value = -point.potential_energy - coordinates.log_jacobian(point.position[name])
        return value + sum(sites.log_prob(tree_at(point)) for sites in unseen)

    def take_block(i: Array, carry: tuple[Point, Array]) -> tuple[Point, Array]:
        old, total_accept_prob = carry
        tree, gain = run_block(seeds[i], tree_at(old), plan, prior, data)
        position = old.position | {name: coordinates.of(tree.branch_lengths)}
        context = old.context._replace(parents=old.context.parents | {name: tree.parent})
        new = Point(position, context, model.potential(position, context))
        log_ratio = log_density(new) - log_density(old) - gain
        accept_prob = jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0.0)), 0.0)
        accept = (thresholds[i] >> 11) * 2.0**-53 < accept_prob
        point = jax.tree.map(lambda new, old: jnp.where(accept, new, old), new, old)
        return point, total_accept_prob + accept_prob

    num_blocks = jnp.clip(steps // plan.num_steps, 1, _MAX_BLOCKS)
    point, total_accept_prob = lax.fori_loop(0, num_blocks, take_block, (point, jnp.array(0.0)))
    return point, total_accept_prob / num_blocks


def adapted_block_length(length: Array, accept_prob: Array, rate: Array, longest: int) -> Array:
    """Shorten blocks that the model often rejects, as it does when it has factors of its own."""
    return jnp.clip(length * jnp.exp(2 * rate * (accept_prob - _TARGET_ACCEPT_PROB)), 1, longest)
