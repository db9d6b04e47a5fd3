"""The birth-death skyline (Stadler et al. 2013).

Lay a tree's tips in a row. Between each two neighbours is one inner node, older than both, with a
density proportional to λ q. So sums over all trees on given tips are sums over such rows.
"""

import math
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn, random
from jax.scipy.special import xlogy
from jax.typing import ArrayLike

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.distributions.time_tree_distribution import (
    HeightTerms,
    TimeTreeDistribution,
    Tips,
)
from numpyro_phylo.evolution.parameters import positive, proportion, single
from numpyro_phylo.populations.birth_death import Epochs
from numpyro_phylo.populations.curves import checked_change_times
from numpyro_phylo.populations.epidemics import birth_death_rates
from numpyro_phylo.populations.numerics import solve_increasing

Conditioning = Literal["sampled", "none", "dates"]

_NEVER = -1e300  # A log of zero whose gradient is finite.


class BirthDeathSkyline(TimeTreeDistribution):
    """An epidemic that starts from one infection, and whose cases are sampled as they end.

    The first three parameters are each a number, or one for each epoch from the present backwards.
    `sample` draws a tree given the dates of its tips, and uncertain dates uniformly.

    :param tips: a `TipDates`, or as `TimeTreeDistribution` describes.
    :param sampling_proportion: the probability that an infection ends in a sample.
    :param origin: the height of the first infection.
    :param change_times: the increasing heights between epochs, or the last of evenly spaced ones.
    :param rho: if given, the probability that each lineage alive at the present is sampled then.
        The tips whose date is exactly the present are those samples.
    :param conditioning: the density is that of the tree and its dates, given that something is
        "sampled" or given "none"; or it is that of the tree alone, given its "dates".
    """

    pytree_data_fields = ("rates", "origin", "change_times", "rho")
    pytree_aux_fields = ("conditioning",)

    def __init__(
        self,
        tips: Tips,
        reproduction_number: ArrayLike,
        become_uninfectious_rate: ArrayLike,
        sampling_proportion: ArrayLike,
        origin: ArrayLike,
        change_times: ArrayLike = (),  # type: ignore[assignment]
        *,
        rho: ArrayLike | None = None,
        conditioning: Conditioning = "sampled",
        validate_args: bool | None = None,
    ) -> None:
        if conditioning not in get_args(Conditioning):
            raise ValueError(f"conditioning is one of {get_args(Conditioning)}: {conditioning!r}.")
        values = (
            positive("reproduction_number", reproduction_number),
            positive("become_uninfectious_rate", become_uninfectious_rate),
            proportion("sampling_proportion", sampling_proportion),
        )
        shapes = {value.shape for value in values} - {(), (1,)} or {(np.size(change_times) + 1,)}
        if len(shapes) > 1 or len(shape := shapes.pop()) > 1:
            found = [value.shape for value in values]
            raise ValueError(f"Expected a number or one for each epoch, found shapes {found}.")
        self.rates, self.conditioning = birth_death_rates(*values), conditioning
        self.change_times = checked_change_times(change_times, shape[0])
        self.origin = single("origin", positive("origin", origin))
        self.rho = None if rho is None else single("rho", proportion("rho", rho))
        if is_concrete(self.rho) and not self.rho:
            self.rho = None
        super().__init__(tips, validate_args=validate_args)

    @property
    def highest(self) -> Any:
        return self.origin

    def _epochs(self) -> Epochs:
        return Epochs.solve(self.rates, self.change_times, 0.0 if self.rho is None else self.rho)

    def heights_log_prob(self, tips: Array, inner: Array) -> Array:
        epochs = self._epochs()
        births = jnp.log(epochs.rates_at(inner).birth) + epochs.at(inner)[1]
        total = births.sum() + len(inner) * math.log(2)  # Each node can be laid either way round.
        if self.conditioning == "dates":
            total -= _rows(epochs.log_mass(jnp.sort(tips), self.origin))[-1, 1]
            total += self.uncertain_dates_log_prob
        else:
            sampled, log_q = epochs.at(self.origin)
            total += log_q - math.lgamma(len(tips) + 1) + self._tips_log_prob(epochs, tips)
            total -= jnp.log(sampled) if self.conditioning == "sampled" else 0.0
        return jnp.where(inner[-1] < self.origin, total, -jnp.inf)

    def _tips_log_prob(self, epochs: Epochs, tips: Array) -> Array:
        at_present = (self.tips.earliest == self.tips.present) & (self.rho is not None)
        serial = tips[~at_present]
        total = (jnp.log(epochs.rates_at(serial).sampling) - epochs.at(serial)[1]).sum()
        return total if self.rho is None else total + xlogy(float(at_present.sum()), self.rho)

    def sample_inner_heights(self, key: Array, tips: Array) -> Array:
        row_key, height_key = random.split(key)
        epochs, tips = self._epochs(), jnp.sort(tips)
        log_masses = epochs.log_mass(tips, self.origin)
        owners = jnp.repeat(
            jnp.arange(len(tips)),
            _draw_joins(row_key, log_masses),
            total_repeat_length=len(tips) - 1,
        )
        lowest, shares = tips[owners], -random.exponential(height_key, owners.shape)

        def log_share(rise: Array) -> Array:
            end = jnp.minimum(lowest + rise, self.origin)
            return epochs.log_mass(lowest, end) - log_masses[owners]

        return lowest + solve_increasing(log_share, shares)

    def height_terms(self, heights: Array) -> HeightTerms:
        epochs, terms = self._epochs(), super().height_terms(heights)
        rates, log_q = epochs.rates_at(heights), epochs.at(heights)[1]
        tip = terms.tip if self.conditioning == "dates" else jnp.log(rates.sampling) - log_q
        return terms._replace(inner=jnp.log(rates.birth) + log_q, tip=tip)

    def steps(self) -> tuple[Any, Any]:
        births = jnp.broadcast_to(self.rates.birth, (len(self.change_times) + 1,))
        return self.change_times, jnp.diff(jnp.log(births))


def _options(before: Array, log_mass: Array) -> Array:
    """Ways to end with j runs of neighbours, by adding a tip that joins 0, 1 or 2 of them."""
    j, padded = np.arange(len(before)), jnp.pad(before, 1, constant_values=_NEVER)
    log_j = np.where(j > 0, np.log(np.maximum(j, 1)), _NEVER)
    ways = padded[:-2], before + math.log(2) + log_mass, padded[2:] + 2 * log_mass
    return jnp.maximum(jnp.stack(ways) + log_j, _NEVER)


def _rows(log_masses: Array) -> Array:
    """Shape (tips + 1, runs): the log weight of laying the youngest tips in so many runs.

    Tips come youngest first, so each bounds the nodes between it and the runs that it joins.
    """

    def add_tip(before: Array, log_mass: Array) -> tuple[Array, Array]:
        after = nn.logsumexp(_options(before, log_mass), axis=0)
        return after, after

    empty = jnp.full(len(log_masses) // 2 + 2, _NEVER).at[0].set(0.0)
    return jnp.vstack([empty, lax.scan(add_tip, empty, log_masses)[1]])


def _draw_joins(key: Array, log_masses: Array) -> Array:
    """How many inner nodes each tip bounds."""

    def remove_tip(runs: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        joins = random.categorical(step[0], _options(step[1], step[2])[:, runs])
        return runs + joins - 1, joins

    steps = random.split(key, len(log_masses)), _rows(log_masses)[:-1], log_masses
    return lax.scan(remove_tip, jnp.ones((), int), steps, reverse=True)[1]
