"""Probabilistic path HMC (Dinh, Bilge, Zhang and Matsen 2017).

Lengths move on their own scale. Where an inner one reaches zero, three topologies meet, and the
path may go on in another. Every branch keeps its number, length and momentum through that.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.compiled.arrays import bin_sums
from numpyro_phylo.mcmc.custom import try_custom_move
from numpyro_phylo.mcmc.moves import CustomMove, PathHMC
from numpyro_phylo.mcmc.tree_update import Progress, Surrogate, information
from numpyro_phylo.pruning.evolution import log_variable
from numpyro_phylo.target.priors import LOG_GRID
from numpyro_phylo.trees.tree import Tree

# The first step, as a share of one substitution in all the sites, and what warm-up aims for.
_FIRST_STEP, _TARGET_ACCEPT_PROB = 0.2, 0.6


class Particle(NamedTuple):
    parent: Array
    lengths: Array
    momentum: Array


def take_paths(
    rng_key: Array,
    surrogate: Surrogate,
    move: PathHMC,
    progress: Progress,
    reference: Tree,
    tuning_rate: Array,
) -> tuple[Progress, Array]:
    """With the sum of the acceptance probabilities."""
    proposal = CustomMove(
        PathProposal(surrogate, move, reference, progress.path_scale), move.repeats
    )
    point, accepted = try_custom_move(rng_key, surrogate.site, proposal, progress.point)
    change = (
        tuning_rate * (accepted / move.repeats - _TARGET_ACCEPT_PROB) * (move.step_size is None)
    )
    return progress._replace(
        point=point, path_scale=progress.path_scale * jnp.exp(change)
    ), accepted


def require_crossings(surrogate: Surrogate) -> None:
    """Paths alone would hardly leave their first topology if inner branches shun zero."""

    def refuse(shuns_zero: Any) -> None:
        if shuns_zero:  # Under vmap, both branches of a condition run.
            raise ValueError(
                "PathHMC changes the topology where a branch has length zero, but this prior has "
                "no density there. Add Walker() or Regraft() to the moves."
            )

    shortest, short = jnp.interp(np.log([1e-12, 1e-8]), LOG_GRID, surrogate.prior.terms.inner)
    shuns_zero = (surrogate.prior.lowest > 0) | ~(shortest > short - 0.1)
    lax.cond(shuns_zero, partial(jax.debug.callback, refuse, shuns_zero), lambda: None)


def smoothed(lengths: Array, width: Any) -> Array:
    """Flat at zero, so that the gradient does not jump where topologies meet."""
    bent = (lengths**2 + width**2) / (2 * jnp.where(width > 0, width, 1.0))
    return jnp.where(lengths < width, bent, lengths)


def refracted(speed: Array, rise: Array) -> tuple[Array, Array]:
    """Whether a branch that arrives at zero can climb so far, and the speed that it leaves with."""
    can_climb = speed**2 > 2 * rise
    return can_climb, jnp.where(can_climb, jnp.sqrt(speed**2 - 2 * rise), speed)


def interchanged(parent: Array, node: Array, takes_last: Array) -> Array:
    """Swap one of an inner node's two children with a sibling of the node."""
    is_child, nodes = parent == node, jnp.arange(len(parent))
    child = jnp.argmax(is_child * jnp.where(takes_last, nodes + 1, 1))
    sibling = jnp.argmax((parent == parent[node]) & (nodes != node))
    return parent.at[child].set(parent[node]).at[sibling].set(node.astype(parent.dtype))


class PathProposal:
    """Paths follow the smoothed surrogate. The whole model then accepts or rejects their ends."""

    def __init__(self, surrogate: Surrogate, move: PathHMC, reference: Tree, scale: Array) -> None:
        self._surrogate, self._num_steps, self._taxa = surrogate, move.num_steps, reference.taxa
        per_length = information(surrogate.partitions, reference.branch_lengths.mean())
        self._step_size = move.step_size or scale * _FIRST_STEP / per_length
        self._width = move.smoothing * self._step_size

    def __call__(self, rng_key: Array, tree: Tree) -> tuple[Tree, Array]:
        momentum_key, length_key, path_key = random.split(rng_key, 3)
        momentum, half = random.normal(momentum_key, (tree.num_branches,)), self._step_size / 2
        gradient_at = jax.jit(jax.grad(self._energy, argnums=1))

        def leapfrog(step: Array, carry: tuple[Particle, Array]) -> tuple[Particle, Array]:
            particle, gradient = carry
            particle = particle._replace(momentum=particle.momentum - half * gradient)
            particle = self._drift(random.fold_in(path_key, step), particle)
            gradient = gradient_at(particle.parent, particle.lengths)
            return particle._replace(momentum=particle.momentum - half * gradient), gradient

        start = Particle(tree.parent, tree.branch_lengths, momentum)
        num_steps = random.randint(length_key, (), 1, self._num_steps + 1)
        end, _ = lax.fori_loop(0, num_steps, leapfrog, (start, gradient_at(*start[:2])))
        log_ratio = (momentum @ momentum - end.momentum @ end.momentum) / 2
        return Tree(end.parent, end.lengths, self._taxa), log_ratio

    def _drift(self, rng_key: Array, particle: Particle) -> Particle:
        """Move for one step. A branch turns back at zero, so it gets there at most once."""

        def arrivals(particle: Particle) -> Array:
            return jnp.where(particle.momentum < 0, -particle.lengths / particle.momentum, jnp.inf)

        def to_next_zero(carry: tuple[Particle, Array]) -> tuple[Particle, Array]:
            (parent, lengths, momentum), time_left = carry
            times = arrivals(carry[0])
            node = times.argmin()
            lengths = jnp.maximum(lengths + times[node] * momentum, 0.0).at[node].set(0.0)
            turned = Particle(parent, lengths, momentum.at[node].multiply(-1))
            is_inner = node >= len(self._taxa)
            turned = lax.cond(is_inner, self._cross, lambda x, *_: x, turned, node, coins[node])
            return turned, time_left - times[node]

        coins = random.bernoulli(rng_key, shape=particle.lengths.shape)
        start = particle, jnp.asarray(self._step_size, float)
        end, time_left = lax.while_loop(lambda x: arrivals(x[0]).min() < x[1], to_next_zero, start)
        return end._replace(lengths=end.lengths + time_left * end.momentum)

    def _cross(self, particle: Particle, node: Array, coin: Array) -> Particle:
        parent, lengths, momentum = particle
        both = jnp.stack([parent, interchanged(parent, node, coin)])
        before, after = lax.map(lambda each: self._energy(each, lengths), both)
        can_climb, speed = refracted(momentum[node], after - before)
        return Particle(both[can_climb.astype(int)], lengths, momentum.at[node].set(speed))

    def _energy(self, parent: Array, lengths: Array) -> Array:
        tree = Tree(parent, smoothed(lengths, self._width), self._taxa)
        tips, inner = jnp.split(tree.branch_lengths, [len(self._taxa)])
        terms = self._surrogate.prior.terms
        tables = (tips, terms.tip), (inner, terms.inner), (tree.total_length, terms.total)
        total: Any = 0.0
        for values, table in tables:
            total += jnp.interp(jnp.log(jnp.maximum(values, 1e-100)), LOG_GRID, table).sum()
        for partition in self._surrogate.partitions:
            evolution, patterns = partition.evolution._replace(tree=tree), partition.patterns
            # By site, since the kernel is quickest where all sites count equally.
            sites = patterns.pattern_of_site
            counts = bin_sums(sites, np.ones(len(sites)), len(partition.weights))
            shares = partition.weights[sites] / counts[sites]
            total += jnp.where(shares > 0, evolution.log_likelihoods(patterns), 0.0) @ shares
            if partition.variable_only:
                total -= partition.weights.sum() * log_variable(evolution.log_constant())
        return -total
