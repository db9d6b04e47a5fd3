"""One iteration at one temperature: each tree, then the discrete sites, then NUTS."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from numpyro.infer.hmc import HMCState

from numpyro_phylo.mcmc import tuning as warmup
from numpyro_phylo.mcmc.continuous import NUTSStep
from numpyro_phylo.mcmc.custom import try_custom_move
from numpyro_phylo.mcmc.discrete import update_discrete
from numpyro_phylo.mcmc.moves import CustomMove, MoveSet, PathHMC
from numpyro_phylo.mcmc.path_hmc import require_crossings, take_paths
from numpyro_phylo.mcmc.start import Start
from numpyro_phylo.mcmc.state import Point, Replica, Split, Tally, Tuning
from numpyro_phylo.mcmc.tree_update import Progress, Surrogate, num_ends, take_blocks
from numpyro_phylo.target.model import Context, Model
from numpyro_phylo.trees.tree import Tree


class ReplicaKernel:
    def __init__(
        self,
        model: Model,
        moves: MoveSet,
        num_moves: int | None,
        settings: dict[str, Any],
        num_warmup: int,
        lessons: Mapping[str, Tree],
    ) -> None:
        self.model, self.num_warmup = model, num_warmup
        self.nuts = NUTSStep(model, settings, num_warmup)
        self._moves, self._num_moves, self._lessons = moves, num_moves, lessons

    def init(self, rng_key: Array, start: Start) -> Replica:
        from numpyro_phylo.mcmc.tour.guide import empty_guide  # Loads Numba.

        hmc, context, moments = self.nuts.init(rng_key, start.point, start.gradient)
        num_taxa = max((len(start.values[name].taxa) for name in context.parents), default=0)
        may_anneal = num_taxa <= warmup.MOST_TAXA_TO_ANNEAL and not self._lessons
        if may_anneal and not context.has_only_lengths(hmc.z):
            context = context._replace(alignment_power=jnp.ones(()))
        tuning, tallies = {}, {}
        for name in context.parents:
            tree = start.values[name]
            moves = self._moves.on(tree)
            if name in context.spacings and not moves.moves_lengths:
                raise ValueError("A dated tree needs Walker(lengths=True), which moves its dates.")
            tallies[name] = Tally.empty(len(moves.names))
            rates = warmup.adapted_rates(moves.steps, tallies[name])
            path_scale = jnp.ones(()) if moves.has_paths else None
            guide = empty_guide(num_ends(tree))
            tuning[name] = Tuning(tree, jnp.ones(()), rates, guide, path_scale)
        split = Split(jnp.ones(()), jnp.ones((), int), jnp.ones(()))
        return Replica(hmc, context, tuning, split, moments, tallies, jnp.ones(()))

    def step(self, rng_key: Array, replica: Replica) -> Replica:
        hmc, context, tunings, split, moments, tallies, _ = replica
        discrete_key, nuts_key, *keys = random.split(rng_key, 2 + len(tunings))
        phase = warmup.phase_at(hmc.i, self.num_warmup, knows_peaks=bool(self._lessons))
        point, done, cost = Point(hmc.z, context, hmc.potential_energy), {}, 0
        for key, name in zip(keys, sorted(tunings), strict=True):
            guide, path_scale = tunings[name].guide, tunings[name].path_scale
            done[name] = Progress(point, guide, tallies[name], jnp.ones(()), path_scale)
            if num_ends(tunings[name].reference) > 2:
                surrogate = Surrogate(self.model, name, point, tunings[name].reference)
                done[name] = self._move_tree(key, surrogate, done[name], replica, phase)
                cost += sum(partition.pruning_cost for partition in surrogate.partitions)
            point = done[name].point
        if context.discrete:
            point = update_discrete(discrete_key, self.model, point)

        is_due = self._is_nuts_due(replica)
        if context.alignment_power is not None:
            # A chain that is resumed under a longer warm-up must stay cold.
            is_cooling = (hmc.i == 0) | (context.alignment_power < 1)
            power = jnp.exp(-phase.heat * is_cooling)
            point = point._replace(context=point.context._replace(alignment_power=power))
            is_due |= is_cooling  # NUTS brings the energy up to date.
        take, skip = partial(self.nuts.step, nuts_key, phase), _skip_nuts_step
        hmc, context, moments = lax.cond(is_due, take, skip, hmc, point, moments)

        accept_prob = jnp.mean(jnp.array([tree.accept_prob for tree in done.values()] or [1.0]))
        tunings = {
            name: tunings[name]._replace(guide=tree.guide, path_scale=tree.path_scale)
            for name, tree in done.items()
        }
        tallies = {name: done[name].tally for name in done}
        replica = Replica(hmc, context, tunings, split, moments, tallies, accept_prob)
        return self._tuned(replica, done, cost, phase)

    def _move_tree(
        self,
        rng_key: Array,
        surrogate: Surrogate,
        progress: Progress,
        replica: Replica,
        phase: warmup.Phase,
    ) -> Progress:
        tuning = replica.tuning[surrogate.site.name]
        moves = self._moves.on(tuning.reference)
        has_others = moves.custom or surrogate.prior_proposal
        keys = random.split(rng_key, 2 + len(moves.custom)) if has_others else [rng_key]
        if moves.needs_paths and len(tuning.reference.taxa) > 3:
            require_crossings(surrogate)
        if moves.steps:
            sweeps = jnp.maximum(replica.split.sweeps, phase.fewest_sweeps)
            steps = self._num_moves or sweeps * warmup.steps_in_sweep(num_ends(tuning.reference))
            earlier = self._lessons.get(surrogate.site.name) if moves.is_guided else None
            progress = take_blocks(
                keys[0], surrogate, progress, moves, tuning, steps, phase, earlier
            )
        for i, move in enumerate(moves.custom):
            work = move.repeats * len(tuning.reference.taxa)
            if isinstance(move, PathHMC):
                arguments = surrogate, move, progress, tuning.reference, phase.rate
                progress, accepted = take_paths(keys[1 + i], *arguments)
                work *= 2 * move.num_steps  # Half as many gradients, of four passes each.
            else:
                point, accepted = try_custom_move(keys[1 + i], surrogate.site, move, progress.point)
                progress = progress._replace(point=point)
            sums = zip(progress.tally, (move.repeats, move.repeats, accepted, work, 0), strict=True)
            tally = Tally(*(total.at[len(moves.steps) + i].add(more) for total, more in sums))
            progress = progress._replace(tally=tally)
        if surrogate.prior_proposal:
            move = CustomMove(surrogate.prior_proposal)
            point, _ = try_custom_move(keys[-1], surrogate.site, move, progress.point)
            progress = progress._replace(point=point)
        return progress

    def _is_nuts_due(self, replica: Replica) -> Array:
        i, interval = replica.hmc.i, replica.split.nuts_interval
        in_warmup = warmup.TREE_NUTS_INTERVAL
        if not replica.context.has_only_lengths(replica.hmc.z):
            # NumPyro's own estimates of masses are made at set iterations.
            in_warmup = 1 if replica.moments is None else warmup.METRIC_NUTS_INTERVAL
        interval = jnp.where(i < self.num_warmup, jnp.minimum(interval, in_warmup), interval)
        return (i % interval == 0) | (i < min(20, self.num_warmup)) | (i == self.num_warmup - 1)

    def _tuned(
        self, replica: Replica, done: dict[str, Progress], cost: int, phase: warmup.Phase
    ) -> Replica:
        values, tunings = self.model.constrain(replica.hmc.z, replica.context), {}
        if_tuning = partial(jax.tree.map, partial(jnp.where, phase.is_tuning))
        for name, (reference, block_length, rates, *learnt) in replica.tuning.items():
            if self._num_moves is None:
                accept_prob = done[name].accept_prob
                block_length = warmup.adapted_block_length(block_length, accept_prob, phase.rate)
            steps = self._moves.on(reference).steps
            new = values[name], warmup.adapted_rates(steps, replica.tallies[name])
            reference, rates = if_tuning(new, (reference, rates))
            tunings[name] = Tuning(reference, block_length, rates, *learnt)
        split = replica.split
        if tunings and self._moves.is_compiled and self._num_moves is None:
            demand = self._demand(replica, cost)
            split = warmup.adapted_split(split, replica.hmc.num_steps, demand, phase.rate)
        return replica._replace(
            tuning=tunings,
            split=if_tuning(split, replica.split),
            tallies=jax.tree.map(lambda total: total * ~phase.is_last, replica.tallies),
        )

    def _demand(self, replica: Replica, cost: int) -> warmup.Demand:
        """The tour moves lengths well, unless the rest of the model makes its blocks short."""
        tunings = replica.tuning.values()
        tour_moves_all = (
            self._moves.moves_lengths
            and replica.context.has_only_lengths(replica.hmc.z)
            and all(num_ends(tuning.reference) > 2 for tuning in tunings)
        )
        num_blocks = 1 / jnp.array([tuning.block_length for tuning in tunings]).min()
        time = jnp.array([warmup.relaxation_time(tuning.guide) for tuning in tunings]).max()
        return warmup.Demand((num_blocks > 2) | (not tour_moves_all), time, num_blocks, cost)


def _skip_nuts_step(hmc: HMCState, point: Point, moments: Any) -> tuple[HMCState, Context, Any]:
    """The gradient goes stale, but a step refreshes it first."""
    idle = {"num_steps": 0 * hmc.num_steps, "diverging": jnp.zeros_like(hmc.diverging)}
    moved = {"z": point.position, "potential_energy": point.potential_energy}
    return hmc._replace(i=hmc.i + 1, **moved, **idle), point.context, moments
