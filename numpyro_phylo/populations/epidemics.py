"""Links from epidemic models to tree priors. Rates must be in the unit of the tree's heights."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from numpyro_phylo.compiled.arrays import as_floats
from numpyro_phylo.populations.birth_death import Rates


def coalescent_size(incidence: ArrayLike, prevalence: ArrayLike) -> Array:
    """The population size I² / (2 f), which is one over the rate at which two lineages meet.

    It holds while the infected far outnumber the lineages, and are alike (Volz et al. 2009).

    :param incidence: f, new infections in a unit of time.
    :param prevalence: I, the number infected, those not yet infectious included.

    >>> float(coalescent_size(incidence=5000.0, prevalence=100.0))
    1.0
    """
    return as_floats(prevalence) ** 2 / (2 * as_floats(incidence))


def birth_death_rates(
    reproduction_number: ArrayLike,
    become_uninfectious_rate: ArrayLike,
    sampling_proportion: ArrayLike,
) -> Rates:
    """The rates of transmission, of recovery without being sampled, and of sampling.

    >>> [float(rate) for rate in birth_death_rates(2.0, 4.0, 0.25)]
    [8.0, 3.0, 1.0]
    """
    number, rate, share = map(
        as_floats, (reproduction_number, become_uninfectious_rate, sampling_proportion)
    )
    return Rates(number * rate, (1 - share) * rate, share * rate)


def renewal(reproduction_number: ArrayLike, generation_time: ArrayLike, seeds: ArrayLike) -> Array:
    """Infections in each step of time: R(t) times the earlier ones, weighted by their age.

    :param reproduction_number: one for each step, the earliest first.
    :param generation_time: the probability that it is 1, 2, ... steps.
    :param seeds: infections in the steps before the first, the earliest first, or one number.

    >>> renewal([2.0, 2.0, 1.0], [1.0], 5.0).tolist()
    [10.0, 20.0, 20.0]
    """
    weights = jnp.asarray(generation_time, float)[::-1]
    start = jnp.append(jnp.zeros_like(weights), jnp.asarray(seeds, float))[-len(weights) :]

    def advance(recent: Array, number: Array) -> tuple[Array, Array]:
        new = number * (recent @ weights)
        return jnp.append(recent[1:], new), new

    return lax.scan(advance, start, jnp.asarray(reproduction_number, float))[1]


def prevalence_of(infections: Any, still_infected: ArrayLike) -> Array:
    """The number infected at each step.

    :param infections: in each step, the earliest first.
    :param still_infected: the probability of being so 0, 1, ... steps after infection.

    >>> prevalence_of([4.0, 8.0, 0.0], [1.0, 0.5]).tolist()
    [4.0, 10.0, 4.0]
    """
    return jnp.convolve(as_floats(infections), as_floats(still_infected))[: len(infections)]
