"""Metropolis coupling: replicas that see the observed sites less and less, and swap their values.

Even and odd pairs of neighbours take turns, so that a value tends to keep going up or down the
ladder (Syed et al. 2022). Each rung keeps its own tuning.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.mcmc.replica import ReplicaKernel
from numpyro_phylo.mcmc.state import Coupling, Replica
from numpyro_phylo.mcmc.tuning import phase_at
from numpyro_phylo.target.coordinates import Unit, in_larger_unit

_FIRST_GAP, _TARGET_SWAP_PROB = 0.2, 0.4
# Of log powers. Where the data say little every swap is accepted, and the gaps must not run away.
_NARROWEST_GAP, _WIDEST_GAP = 1e-3, 2.0


def start_coupling(replica: Replica, num_temperatures: int) -> tuple[Replica, Coupling]:
    rungs = jax.tree.map(lambda x: jnp.stack([x] * num_temperatures), replica)
    powers = jnp.exp(-_FIRST_GAP * jnp.arange(num_temperatures))
    return _parted(_at_powers(rungs, powers), *jnp.zeros((2, num_temperatures - 1)))


def coupled_step(
    rng_key: Array, kernel: ReplicaKernel, cold: Replica, coupling: Coupling
) -> tuple[Replica, Coupling]:
    def advance(arguments: tuple[Array, Replica]) -> tuple[Replica, Array]:
        key, replica = arguments
        energy = kernel.model.potential(replica.hmc.z, replica.context)  # Swaps leave it stale.
        replica = replica._replace(hmc=replica.hmc._replace(potential_energy=energy))
        replica = kernel.step(key, replica)
        # The energy is linear in the power, and its slope is minus the log likelihood.
        half = replica.context._replace(power=replica.context.power / 2)
        rise = kernel.model.potential(replica.hmc.z, half) - replica.hmc.potential_energy
        return replica, rise / half.power

    rungs = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), cold, coupling.heated)
    powers, phase = rungs.context.power, phase_at(cold.hmc.i, kernel.num_warmup)
    keys = random.split(rng_key, len(powers) + 1)
    rungs, log_likelihoods = lax.map(advance, (keys[1:], rungs))

    log_ratios = -jnp.diff(powers) * jnp.diff(log_likelihoods)
    swap_probs = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratios, 0.0)))
    is_tried = np.arange(len(swap_probs)) % 2 == cold.hmc.i % 2
    is_swapped = is_tried & (random.uniform(keys[0], swap_probs.shape) < swap_probs)
    source = jnp.arange(len(powers)) + jnp.diff(jnp.pad(is_swapped.astype(int), 1))

    gaps = -jnp.diff(jnp.log(powers)) * jnp.exp(phase.rate * (swap_probs - _TARGET_SWAP_PROB))
    ladder = jnp.exp(-jnp.pad(jnp.clip(gaps, _NARROWEST_GAP, _WIDEST_GAP), (1, 0)).cumsum())
    rungs = _at_powers(with_values_from(rungs, source), jnp.where(phase.is_tuning, ladder, powers))
    sums = jnp.stack([coupling.swap_attempts + is_tried, coupling.swaps + is_swapped])
    cold, coupling = _parted(rungs, *sums * ~phase.is_last)
    energy = kernel.model.potential(cold.hmc.z, cold.context)
    return cold._replace(hmc=cold.hmc._replace(potential_energy=energy)), coupling


def with_values_from(rungs: Replica, source: Array) -> Replica:
    position, context = jax.tree.map(lambda x: x[source], (rungs.hmc.z, rungs.context))
    for name, units in rungs.context.units.items():
        new, old = (jax.vmap(Unit.at)(each, position) for each in (units, context.units[name]))
        position[name] = in_larger_unit(position[name], (new / old)[:, None])
    values = {field: getattr(context, field) for field in ("parents", "discrete", "spacings")}
    context = rungs.context._replace(**values)
    return rungs._replace(hmc=rungs.hmc._replace(z=position), context=context)


def _at_powers(rungs: Replica, powers: Array) -> Replica:
    return rungs._replace(context=rungs.context._replace(power=powers))


def _parted(rungs: Replica, swap_attempts: Array, swaps: Array) -> tuple[Replica, Coupling]:
    heated = jax.tree.map(lambda x: x[1:], rungs)
    return jax.tree.map(lambda x: x[0], rungs), Coupling(heated, swap_attempts, swaps)
